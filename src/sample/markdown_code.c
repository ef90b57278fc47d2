/* markdown_code.c: a run of backticks or tildes takes effect at the byte after it. */
#include "sample/markdown_code.h"

enum { MIN_FENCE = 3, CODE_INDENT = 4 };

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
    const size_t column = code->column - code->n_run; /* after a list's bullet, or after words */
    code->opening_column = column <= code->indent + CODE_INDENT ? column : code->indent;
    code->is_on_first_line = true;
    code->spans_lines = false;
}

static void end_run(markdown_code *code, char next) {
    const bool begins_line =
        !code->is_mid_line && code->column - code->n_run < code->opening_column + CODE_INDENT;
    if (code->place == MARKDOWN_PROSE) {
        open_code(code, next);
    } else if (code->last != code->delimiter || code->n_run < code->n_delimiters) {
        return;
    } else if (code->place == MARKDOWN_INLINE || code->is_on_first_line) {
        code->place = code->n_run == code->n_delimiters ? MARKDOWN_PROSE : code->place;
    } else if (begins_line && is_letter(next)) {
        code->n_nested++;
    } else if (begins_line && code->n_nested > 0) {
        code->n_nested--;
    } else if (begins_line) {
        code->place = MARKDOWN_PROSE;
    }
}

static bool is_after(const markdown_code *code, const char *text) {
    return str_ends_with((str){code->recent, sizeof code->recent}, str_from(text));
}

/* As with a run, a tag that a space follows is only mentioned. */
static void follow_html(markdown_code *code, char next) {
    if (code->place == MARKDOWN_HTML) {
        if (is_after(code, code->delimiter == 'p' ? "</pre>" : "</code>")) {
            code->place = MARKDOWN_PROSE;
        }
    } else if (code->place == MARKDOWN_PROSE && next != ' ') {
        const bool is_pre = is_after(code, "<pre>") || is_after(code, "<pre ");
        if (is_pre || is_after(code, "<code>") || is_after(code, "<code ")) {
            code->place = MARKDOWN_HTML;
            code->delimiter = is_pre ? 'p' : 'c';
        }
    }
}

bool markdown_code_is_quoting(const markdown_code *code) {
    const char before = code->recent[sizeof code->recent - 2];
    const bool starts_word = before == '\0' || strchr(" \t\n(", before) != NULL;
    return code->is_in_quoted_header || (code->last == '"' && starts_word) ||
           is_after(code, "\xE2\x80\x9C") ||
           (code->is_block_quote && (code->last == ' ' || !code->is_mid_line));
}

static void follow_line(markdown_code *code, char byte) {
    const bool opens_header = code->was_quoting && code->last == '<' && byte == '|';
    code->was_quoting = markdown_code_is_quoting(code);
    code->is_in_quoted_header =
        opens_header || (code->is_in_quoted_header && byte != '"' && byte != '\n');
    if (byte == '\n') {
        code->is_after_blank_line = !code->has_text;
        code->has_text = code->is_block_quote = false;
    } else if (!code->has_text && byte != ' ' && byte != '\t' && byte != '\r') {
        const bool is_deep = code->column >= CODE_INDENT;
        code->is_indented = code->is_after_blank_line
                                ? is_deep
                                : code->is_indented && (is_deep || code->spans_lines);
        code->spans_lines &= code->place != MARKDOWN_PROSE || !code->is_after_blank_line;
        code->is_block_quote = byte == '>';
        code->indent = code->column;
        code->has_text = true;
    }
}

static void remember(markdown_code *code, char byte) {
    code->column = byte == '\n' ? 0 : code->column + (byte == '\t' ? CODE_INDENT : 1);
    memmove(code->recent, code->recent + 1, sizeof code->recent - 1);
    code->last = code->recent[sizeof code->recent - 1] = byte;
}

static void add_byte(markdown_code *code, char byte) {
    follow_html(code, byte);
    follow_line(code, byte);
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
    remember(code, byte);
}

markdown_place markdown_code_place(const markdown_code *code) {
    return code->place == MARKDOWN_PROSE && code->is_indented ? MARKDOWN_INDENTED : code->place;
}

void markdown_code_add(markdown_code *code, str text) {
    for (size_t i = 0; i < text.len; i++) {
        add_byte(code, text.ptr[i]);
    }
}

markdown_place markdown_code_peek(markdown_code code, char next) {
    add_byte(&code, next);
    return markdown_code_place(&code);
}
