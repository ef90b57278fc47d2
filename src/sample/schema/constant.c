/* constant.c: the values of `const` and `enum`, and keys. */
#include "base/json.h"
#include "sample/schema/writer.h"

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

/* JSON strings share their opening quote. Otherwise each of them would be a place of its own in
 * all the white space before it. */
void schema_write_constants(schema_writer *w, value list) {
    const char *rest = schema_new_name(w);
    strbuf_printf(w->body, "\"\\\"\" %s", rest);
    strbuf_printf(w->out, "%s ::= json-none", rest);
    for (size_t i = 0; i < value_count(list); i++) {
        const value constant = value_at(list, i);
        if (constant.kind == VALUE_STRING && w->options.quote.len == 0) {
            strbuf_add(w->out, STR(" | "));
            write_as_json(w->out, constant, 1);
        } else {
            strbuf_add(w->body, STR(" | "));
            schema_write_constant(w, w->body, constant);
        }
    }
    strbuf_add_char(w->out, '\n');
}

bool schema_values_equal(value a, value b) {
    if (a.kind != b.kind) {
        double x = 0, y = 0;
        return value_to_double(a, &x) && value_to_double(b, &y) && x == y;
    }
    switch (a.kind) {
    case VALUE_BOOL:
        return a.boolean == b.boolean;
    case VALUE_INT:
        return a.integer == b.integer;
    case VALUE_FLOAT:
        return a.real == b.real;
    case VALUE_BIGINT:
    case VALUE_STRING:
        return str_equal(a.string, b.string);
    default:
        break;
    }
    bool is_equal = value_count(a) == value_count(b);
    for (size_t i = 0; i < value_count(a) && is_equal; i++) {
        const size_t place = a.kind == VALUE_DICT ? value_find_key(b, value_key_at(a, i)) : i;
        is_equal = schema_values_equal(value_at(a, i), value_at(b, place));
    }
    return is_equal;
}
