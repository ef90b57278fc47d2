/* help.c: --help and the man page, which have the same text. */
#include "cli/commands/help.h"

#include "cli/flags/table.h"
#include "cli/flags/words.h"
#include "lockstep.h"

enum { HELP_COLUMN = 30 };

/* How each of the two forms writes a section's title, and a flag. */
typedef struct {
    void (*title)(const char *text, FILE *out);
    void (*entry)(str names, str text, str variable, FILE *out);
} layout;

static void print_flags(const command *c, const layout *form, FILE *out) {
    const char *heading = NULL;
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        heading = f->kind == FLAG_HEADING ? f->help : heading;
        if ((f->commands & c->id) == 0) {
            continue;
        }
        if (heading != NULL) {
            form->title(heading, out);
            heading = NULL;
        }
        strbuf names = {0};
        strbuf text = {0};
        strbuf_add(&names, str_from(f->names));
        if (f->opposites != NULL || f->argument != NULL) {
            strbuf_printf(&names, f->opposites != NULL ? ", %s" : " %s",
                          f->opposites != NULL ? f->opposites : f->argument);
        }
        strbuf_add(&text, str_from(f->help));
        if (f->fallback != NULL) {
            strbuf_printf(&text, " [%s]", f->fallback);
        }
        flag_variable variable = {""};
        if (c->id == COMMAND_SERVE && f->variables != NULL) {
            str rest = str_from(f->variables);
            variable = flag_variable_name(words_take(&rest, ", "), false);
        }
        form->entry(strbuf_str(&names), strbuf_str(&text), str_from(variable.text), out);
        strbuf_free(&names);
        strbuf_free(&text);
    }
}

static void plain_title(const char *text, FILE *out) {
    fprintf(out, "\n%s:\n", text);
}

static void plain_entry(str names, str text, str variable, FILE *out) {
    int column = fprintf(out, "  %.*s", STR_ARG(names));
    if (column >= HELP_COLUMN - 1) {
        fputc('\n', out);
        column = 0;
    }
    fprintf(out, "%*s%.*s\n", HELP_COLUMN - column, "", STR_ARG(text));
    if (variable.len > 0) {
        fprintf(out, "%*s(env: %.*s)\n", HELP_COLUMN, "", STR_ARG(variable));
    }
}

void help_print_commands(FILE *out) {
    fprintf(out, "Usage: lockstep COMMAND [flags]\n\nCommands:\n");
    for (const command *c = commands; c < commands + commands_count; c++) {
        fprintf(out, "  %-13s%s\n", c->name, c->summary);
    }
    fprintf(out, "\n'lockstep COMMAND --help' lists a command's flags, and 'lockstep --version' "
                 "prints the version.\nThrough a link named llama-server, the command is serve.\n");
}

void help_print_flags(const command *c, FILE *out) {
    fprintf(out, "Usage: lockstep %s %s [flags]\n\n%s\n", c->name, c->usage, c->summary);
    print_flags(c, &(layout){plain_title, plain_entry}, out);
    if (c->id == COMMAND_SERVE) {
        fprintf(out, "\nOther flags of llama-server are ignored with a notice, or refused with the "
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
           "Flags have the names that llama.cpp gives them. Defaults are in brackets. Through a\n"
           "link named\n.BR llama\\-server ,\nthe command is\n.BR serve ,\n"
           "which also reads the variables below for flags that are absent. Other flags of\n"
           "llama\\-server are ignored with a notice, or refused with the reason.\n");
    for (const command *c = commands; c < commands + commands_count; c++) {
        printf(".SH lockstep %s\n", c->name);
        roff_line("", str_from(c->summary), stdout);
        print_flags(c, &(layout){roff_title, roff_entry}, stdout);
    }
    printf(
        ".SH EXIT STATUS\n0 when done, or stopped by a signal; 1 if the command failed; 2 for a\n"
        "bad command line.\n.SH SEE ALSO\nThe manual, in\n.I share/doc/lockstep\n"
        "under the prefix of the installation.\n");
    return ERROR_NONE;
}
