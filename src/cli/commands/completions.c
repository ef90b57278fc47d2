/* completions.c: `lockstep completions`, from the tables of commands and flags. */
#include "cli/commands/commands.h"
#include "cli/flags/table.h"
#include "cli/flags/words.h"

typedef void name_printer(const command *c, const flag *f, str name);

static void for_each_name(const command *c, name_printer *print) {
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        const char *lists[] = {f->names, f->opposites};
        for (size_t i = 0; i < COUNT_OF(lists) && lists[i] != NULL; i++) {
            for (str rest = str_from(lists[i]); rest.ptr != NULL && (f->commands & c->id) != 0;) {
                print(c, f, words_take(&rest, ", "));
            }
        }
    }
}

static bool takes_a_path(const flag *f) {
    return f->argument != NULL &&
           words_include("PATH|PATH,...|FILE|FOLDER", "|", str_from(f->argument));
}

static bool has_choices(const flag *f) {
    return f->argument != NULL && strchr(f->argument, '|') != NULL;
}

static void print_choices(const flag *f) {
    for (const char *letter = f->argument; *letter != '\0' && *letter != ','; letter++) {
        putchar(*letter == '|' ? ' ' : *letter);
    }
}

/* For the inside of single quotes. Each of `special` gets a backslash. */
static void print_quoted(const char *text, const char *special) {
    for (; *text != '\0'; text++) {
        printf("%s%c", *text == '\'' ? "'\\'" : strchr(special, *text) != NULL ? "\\" : "", *text);
    }
}

static void bash_name(const command *c, const flag *f, str name) {
    (void)c;
    (void)f;
    printf(" %.*s", STR_ARG(name));
}

static void bash_value(const command *c, const flag *f, str name) {
    if (f->argument != NULL) {
        printf("    %s:%.*s) ", c->name, STR_ARG(name));
        if (has_choices(f)) {
            printf("words='");
            print_choices(f);
            printf("' ");
        }
        puts(has_choices(f) ? ";;" : "return ;;"); /* with no words, bash offers files */
    }
}

static void print_bash(void) {
    puts("# shellcheck shell=bash\n_lockstep() {\n"
         "    local command=${COMP_WORDS[1]} words=\n"
         "    if [[ $1 == *llama-server ]]; then\n        command=serve\n"
         "    elif ((COMP_CWORD == 1)); then\n        command=\n    fi\n"
         "    case $command:$3 in");
    printf("    :* | help:help) words='--help --version help");
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf(" %s", c->name);
    }
    puts("' ;;\n    completions:completions) words='bash zsh fish' ;;");
    puts("    launch:launch) words='claude codex opencode aider' ;;");
    for (const command *c = commands; c < commands + commands_count; c++) {
        for_each_name(c, bash_value);
        if (strstr(c->usage, "MODEL") != NULL) {
            printf("    %s:*) [[ $2 == -* ]] && words='", c->name); /* or else the model's file */
        } else {
            printf("    %s:*) words='", c->name);
        }
        for_each_name(c, bash_name);
        puts("' ;;");
    }
    puts("    esac\n    local IFS=$' \\n'\n    # shellcheck disable=SC2207\n"
         "    COMPREPLY=($(compgen -W \"$words\" -- \"$2\"))\n}\n"
         "complete -o default -F _lockstep lockstep llama-server");
}

static void zsh_name(const command *c, const flag *f, str name) {
    (void)c;
    printf(" \\\n    '*%.*s[", STR_ARG(name));
    print_quoted(f->help, "[]\\:");
    printf(has_choices(f)        ? "]:value:("
           : takes_a_path(f)     ? "]:path:_files"
           : f->argument != NULL ? "]:value: "
                                 : "]");
    if (has_choices(f)) {
        print_choices(f);
        putchar(')');
    }
    putchar('\'');
}

static void print_zsh(void) {
    puts("#compdef lockstep\nif ((CURRENT == 2)); then\n    local -a names=(");
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf("        '%s:", c->name);
        print_quoted(c->summary, "");
        puts("'");
    }
    puts("    )\n    _describe command names\n    return\nfi\nshift words\n((CURRENT--))\n"
         "case $words[1] in");
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf("%s) _arguments%s", c->name,
               c->id == COMMAND_COMPLETIONS ? " '1:shell:(bash zsh fish)'"
               : c->id == COMMAND_LAUNCH
                   ? " '1:agent:(claude codex opencode aider)' '*:path:_files'"
               : strstr(c->usage, "MODEL") != NULL ? " '*:path:_files'"
                                                   : "");
        for_each_name(c, zsh_name);
        puts(" ;;");
    }
    puts("esac");
}

static void fish_name(const command *c, const flag *f, str name) {
    const bool is_long = str_strip_prefix(&name, "--");
    str_strip_prefix(&name, "-");
    printf("complete -c lockstep -n '__fish_seen_subcommand_from %s' %s %.*s%s", c->name,
           is_long ? "-l" : "-o", STR_ARG(name),
           takes_a_path(f)       ? " -r"
           : f->argument != NULL ? " -x"
                                 : "");
    if (has_choices(f)) {
        printf(" -a '");
        print_choices(f);
        putchar('\'');
    }
    printf(" -d '");
    print_quoted(f->help, "\\");
    puts("'");
}

static void print_fish(void) {
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf("complete -c lockstep -f -n __fish_use_subcommand -a %s -d '", c->name);
        print_quoted(c->summary, "\\");
        puts("'");
        for_each_name(c, fish_name);
    }
}

error_code completions_main(arena *mem, const flags *f, error_info *err) {
    (void)mem;
    const char *shell = f->completion_bash ? "bash" : f->output;
    if (shell == NULL) {
        return error_set(err, ERROR_INPUT, "name the shell: bash, zsh or fish");
    }
    (strcmp(shell, "bash") == 0  ? print_bash
     : strcmp(shell, "zsh") == 0 ? print_zsh
                                 : print_fish)();
    return ERROR_NONE;
}
