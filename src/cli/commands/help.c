/* help.c: --help, --help-all and the man page, which have the same text for a flag. */
#include "cli/commands/help.h"

#include "cli/flags/table.h"
#include "cli/flags/words.h"
#include "lockstep.h"

enum { HELP_COLUMN = 30, HELP_WIDTH = 80 };

/* How each form writes a section's title, and a flag. */
typedef struct {
    void (*title)(const char *text, FILE *out);
    void (*entry)(str names, str text, str variable, FILE *out);
    bool is_brief; /* only the common flags, without sections, variables and further names */
} layout;

static bool is_common(const command *c, const flag *f) {
    str names = str_from(f->names);
    return words_include(c->common_flags, ", ", words_take(&names, ", "));
}

static void add_names(const flag *f, bool is_brief, strbuf *out) {
    for (str rest = str_from(f->names); rest.ptr != NULL;) {
        const str name = words_take(&rest, ", ");
        const bool is_long = str_starts_with(name, STR("--"));
        if (!is_brief || out->len == 0 || is_long) {
            strbuf_printf(out, "%s%.*s", out->len > 0 ? ", " : "", STR_ARG(name));
        }
        if (is_brief && is_long) {
            break;
        }
    }
    if (f->opposites != NULL || f->argument != NULL) {
        strbuf_printf(out, f->opposites != NULL ? ", %s" : " %s",
                      f->opposites != NULL ? f->opposites : f->argument);
    }
}

static void print_flag(const command *c, const flag *f, const layout *form, FILE *out) {
    strbuf names = {0};
    strbuf text = {0};
    add_names(f, form->is_brief, &names);
    strbuf_add(&text, str_from(f->help));
    if (f->fallback != NULL) {
        strbuf_printf(&text, " [%s]", f->fallback);
    }
    flag_variable variable = {""};
    if (c->id == COMMAND_SERVE && f->variables != NULL && !form->is_brief) {
        str rest = str_from(f->variables);
        variable = flag_variable_name(words_take(&rest, ", "), false);
    }
    form->entry(strbuf_str(&names), strbuf_str(&text), str_from(variable.text), out);
    strbuf_free(&names);
    strbuf_free(&text);
}

static void print_flags(const command *c, const layout *form, FILE *out) {
    const char *heading = NULL;
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        heading = f->kind == FLAG_HEADING ? f->help : heading;
        if ((f->commands & c->id) == 0 || (form->is_brief && !is_common(c, f))) {
            continue;
        }
        if (heading != NULL && !form->is_brief) {
            form->title(heading, out);
            heading = NULL;
        }
        print_flag(c, f, form, out);
    }
}

static void plain_title(const char *text, FILE *out) {
    fprintf(out, "\n%s:\n", text);
}

static void plain_entry(str names, str text, str variable, FILE *out) {
    int column = fprintf(out, "  %.*s", STR_ARG(names));
    for (bool is_first = true; text.ptr != NULL; is_first = false) {
        const str word = words_take(&text, " ");
        if (is_first ? column >= HELP_COLUMN - 1 : column + 1 + (int)word.len > HELP_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        column += fprintf(out, "%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "",
                          STR_ARG(word));
    }
    fputc('\n', out);
    if (variable.len > 0) {
        fprintf(out, "%*s(env: %.*s)\n", HELP_COLUMN, "", STR_ARG(variable));
    }
}

void help_print_commands(FILE *out) {
    fprintf(out, "Usage: lockstep COMMAND [flags]\n\nCommands:\n");
    for (const command *c = commands; c < commands + commands_count; c++) {
        fprintf(out, "  %-13s%s\n", c->name, c->summary);
    }
    fprintf(out,
            "\n'lockstep help COMMAND' shows examples and flags, and 'lockstep --version' the\n"
            "version. Through a link named llama-server, the command is serve.\n");
}

void help_print_flags(const command *c, bool shows_all, FILE *out) {
    const layout form = {plain_title, plain_entry, !shows_all && c->common_flags != NULL};
    fprintf(out, "Usage: lockstep %s %s [flags]\n\n%s\n", c->name, c->usage, c->summary);
    if (strstr(c->usage, "MODEL") != NULL) {
        fprintf(out,
                "MODEL is a GGUF file, a Hugging Face folder, or an address on huggingface.co.\n");
    }
    for (size_t i = 0; i < COUNT_OF(c->examples) && c->examples[i] != NULL; i++) {
        fprintf(out, "%s  lockstep %s\n", i == 0 ? "\nExamples:\n" : "", c->examples[i]);
    }
    if (form.is_brief) {
        plain_title("Common flags, with defaults in brackets", out);
    }
    print_flags(c, &form, out);
    if (form.is_brief) {
        fprintf(out, "\n'lockstep %s --help-all' lists every flag.\n", c->name);
    } else if (c->id == COMMAND_SERVE) {
        fprintf(out,
                "\nOther flags of llama-server are ignored with a notice, or refused with the\n"
                "reason.\n");
    }
}

/* One line of text, after `macro`. */
static void roff_line(const char *macro, str text, FILE *out) {
    fprintf(out, "%s\\&", macro);
    for (size_t i = 0; i < text.len; i++) {
        const char letter = text.ptr[i];
        const char *escape = letter == '\\'   ? "\\e"
                             : letter == '-'  ? "\\-"
                             : letter == '"'  ? "\\(dq"
                             : letter == '\'' ? "\\(aq"
                             : letter == ';'  ? ";\\:"
                                              : NULL;
        fprintf(out, "%.*s", escape != NULL ? (int)strlen(escape) : 1,
                escape != NULL ? escape : text.ptr + i);
    }
    fputc('\n', out);
}

static void roff_title(const char *text, FILE *out) {
    roff_line(".SS ", str_from(text), out);
}

static void roff_entry(str names, str text, str variable, FILE *out) {
    roff_line(".TP\n.B ", names, out);
    roff_line("", text, out);
    if (variable.len > 0) {
        roff_line(".br\nVariable:\n.I ", variable, out);
    }
}

error_code manual_main(arena *mem, const flags *f, error_info *err) {
    (void)mem;
    (void)f;
    (void)err;
    printf(".TH LOCKSTEP 1 \"\" \"lockstep %s\"\n.nh\n.ad l\n"
           ".SH NAME\nlockstep \\- an inference server for language models\n.SH SYNOPSIS\n",
           ls_version());
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf("%s.B lockstep %s\n", c > commands ? ".br\n" : "", c->name);
        roff_line("", str_from(c->usage), stdout);
    }
    printf(".SH DESCRIPTION\n"
           "MODEL is a GGUF file, a Hugging Face folder, or an address on huggingface.co.\n"
           "Flags have the names that llama.cpp gives them. Defaults are in brackets. Through a\n"
           "link named\n.BR llama\\-server ,\nthe command is\n.BR serve ,\n"
           "which also reads the variables below for flags that are absent. Other flags of\n"
           "llama\\-server are ignored with a notice, or refused with the reason.\n");
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf(".SH lockstep %s\n", c->name);
        roff_line("", str_from(c->summary), stdout);
        for (size_t i = 0; i < COUNT_OF(c->examples) && c->examples[i] != NULL; i++) {
            roff_line(".IP\nlockstep\n", str_from(c->examples[i]), stdout);
        }
        print_flags(c, &(layout){roff_title, roff_entry, false}, stdout);
    }
    printf(
        ".SH EXIT STATUS\n0 when done, or stopped by a signal; 1 if the command failed; 2 for a\n"
        "bad command line.\n.SH SEE ALSO\nThe manual, in\n.I share/doc/lockstep\n"
        "under the prefix of the installation.\n");
    return ERROR_NONE;
}
