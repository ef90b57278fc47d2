/* constant.c: the values of `const` and `enum`, and keys. */
#include "base/json.h"
#include "grammar/schema/writer.h"

static void write_as_json(strbuf *to, value scalar, size_t n_skipped_bytes) {
    strbuf text = {0};
    json_write(&text, scalar);
    gbnf_write_literal(to,
                       str_slice(strbuf_str(&text), size_min(n_skipped_bytes, text.len), text.len));
    to->failed |= text.failed;
    strbuf_free(&text);
}

void schema_write_key(schema_writer *w, strbuf *to, str key) {
    if (w->options.quote.len > 0) {
        gbnf_write_literal(to, key);
    } else {
        write_as_json(to, value_str(key), 0);
    }
    strbuf_printf(to, " %s ", w->colon);
}

void schema_write_constant(schema_writer *w, strbuf *to, value constant) {
    const bool is_object = constant.kind == VALUE_DICT;
    if (is_object || constant.kind == VALUE_LIST) {
        strbuf_add(to, is_object ? STR("\"{\"") : STR("\"[\""));
        for (size_t i = 0; i < value_count(constant); i++) {
            strbuf_printf(to, " %s ", i == 0 ? w->space : w->comma);
            if (is_object) {
                schema_write_key(w, to, value_key_at(constant, i).string);
            }
            schema_write_constant(w, to, value_at(constant, i));
        }
        strbuf_printf(to, " %s \"%c\"", w->space, is_object ? '}' : ']');
    } else if (constant.kind == VALUE_STRING && w->options.quote.len > 0) {
        strbuf_add(to, w->options.quote);
        gbnf_write_literal(to, constant.string);
        strbuf_add(to, w->options.quote);
    } else {
        write_as_json(to, constant, 0);
    }
}

/* Templates print booleans and null as Python does. */
static void write_raw_constant(schema_writer *w, value constant) {
    if (constant.kind == VALUE_STRING && w->spelling != SPELLING_QUOTED) {
        gbnf_write_literal(w->body, constant.string);
        return;
    }
    schema_write_constant(w, w->body, constant);
    if (constant.kind == VALUE_NULL) {
        strbuf_add(w->body, STR(" | \"None\""));
    } else if (constant.kind == VALUE_BOOL && w->spelling == SPELLING_LINES) {
        strbuf_add(w->body, constant.boolean ? STR(" | \"True\"") : STR(" | \"False\""));
    }
}

/* JSON strings share their opening quote. Otherwise each of them would be a place of its own in
 * all the white space before it. */
void schema_write_constants(schema_writer *w, value list) {
    const char *rest = NULL;
    for (size_t i = 0; i < value_count(list); i++) {
        const value constant = value_at(list, i);
        const bool shares_quote = constant.kind == VALUE_STRING && w->spelling == SPELLING_JSON;
        strbuf_add(w->body, i > 0 && !(shares_quote && rest != NULL) ? STR(" | ") : STR(""));
        if (shares_quote && rest == NULL) {
            rest = schema_new_name(w);
            strbuf_printf(w->body, "\"\\\"\" %s", rest);
            strbuf_printf(w->out, "%s ::= json-none", rest);
        }
        if (shares_quote) {
            strbuf_add(w->out, STR(" | "));
            write_as_json(w->out, constant, 1);
        } else if (w->spelling != SPELLING_JSON) {
            write_raw_constant(w, constant);
        } else {
            schema_write_constant(w, w->body, constant);
        }
    }
    strbuf_add(w->out, rest != NULL ? STR("\n") : STR(""));
}
