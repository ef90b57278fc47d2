/* markdown_code.c: a run of backticks or tildes takes effect at the byte after it. */
#include "sample/markdown_code.h"

enum { MIN_FENCE = 3 };

static bool is_letter(char c) {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

/* A run that is only mentioned, as in "the ` key", opens nothing. */
static void open_code(markdown_code *code, char next) {
    const bool is_fence =
        code->n_run >= MIN_FENCE && (!code->is_mid_line || (code->last == '`' && next != ' '));
    const bool is_inline = code->last == '`' && (next != ' ' || code->n_run == 2);
    code->place = is_fence ? MARKDOWN_FENCE : is_inline ? MARKDOWN_INLINE : MARKDOWN_PROSE;
    code->delimiter = code->last;
    code->n_delimiters = code->n_run;
    code->is_on_first_line = true;
    code->spans_lines = false;
}

static void end_run(markdown_code *code, char next) {
    if (code->place == MARKDOWN_PROSE) {
        open_code(code, next);
    } else if (code->last != code->delimiter || code->n_run < code->n_delimiters) {
        return;
    } else if (code->place == MARKDOWN_INLINE || code->is_on_first_line) {
        code->place = code->n_run == code->n_delimiters ? MARKDOWN_PROSE : code->place;
    } else if (!code->is_mid_line && is_letter(next)) {
        code->n_nested++;
    } else if (!code->is_mid_line && code->n_nested > 0) {
        code->n_nested--;
    } else if (!code->is_mid_line) {
        code->place = MARKDOWN_PROSE;
    }
}

static void add_byte(markdown_code *code, char byte) {
    if (code->n_run > 0 && byte != code->last) {
        end_run(code, byte);
        code->n_run = 0;
        code->is_mid_line = true;
    }
    const bool is_escaped = code->last == '\\' && code->place == MARKDOWN_PROSE;
    if ((byte == '`' || byte == '~') && !is_escaped) {
        code->n_run++;
    } else if (byte == '\n') {
        code->is_mid_line = code->is_on_first_line = false;
        if (code->place == MARKDOWN_INLINE && !code->spans_lines) {
            code->place = MARKDOWN_PROSE;
        }
    } else if (byte != ' ' && byte != '\t' && byte != '>') {
        code->is_mid_line = true;
    }
    code->last = byte;
}

void markdown_code_add(markdown_code *code, str text) {
    for (size_t i = 0; i < text.len; i++) {
        add_byte(code, text.ptr[i]);
    }
}

markdown_place markdown_code_peek(markdown_code code, char next) {
    add_byte(&code, next);
    return code.place;
}
