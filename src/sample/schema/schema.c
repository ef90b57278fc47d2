/* schema.c: writes a rule for each conjunction: its branches, and in each the types that remain. */
#include <math.h>

#include "base/utf8.h"
#include "sample/grammar/grammar.h"
#include "sample/schema/writer.h"

/* A loose schema gets this much text; all of them together get half of a grammar. */
enum { MAX_LOOSE_BYTES = 256 << 10, RESERVED_BYTES = 4 << 10 };

enum { N_KEYWORDS = 40 }; /* roughly, that are looked up in each part */

/* Bits, in the order of TYPES. A number is an integer or a fraction. */
enum {
    TYPE_OBJECT = 1,
    TYPE_ARRAY = 2,
    TYPE_STRING = 4,
    TYPE_INTEGER = 8,
    TYPE_FRACTION = 16,
    TYPE_BOOLEAN = 32,
    TYPE_NULL = 64,
    TYPE_ANY = 127,
};

static const struct {
    const char *name;
    unsigned bits;
    const char *hints[5]; /* keywords that imply it, where no type is given */
} TYPES[] = {
    {"object",
     TYPE_OBJECT,
     {"properties", "required", "additionalProperties", "patternProperties"}},
    {"array", TYPE_ARRAY, {"items", "prefixItems", "minItems", "maxItems"}},
    {"string", TYPE_STRING, {"pattern", "format", "minLength", "maxLength"}},
    {"integer", TYPE_INTEGER, {NULL}},
    {"number",
     TYPE_INTEGER | TYPE_FRACTION,
     {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}},
    {"boolean", TYPE_BOOLEAN, {NULL}},
    {"null", TYPE_NULL, {NULL}},
};

void schema_write_shared(strbuf *out) {
    strbuf_add(
        out,
        STR("json-none ::= []\n"
            "json-space ::= ( \" \" | \"\\n\" [ \\t]{0,40} )?\n"
            "json-comma ::= \",\" json-space\n"
            "json-colon ::= \":\" \" \"?\n"
            "json-boolean ::= \"true\" | \"false\"\n"
            "json-integer ::= \"-\"? ( \"0\" | [1-9] [0-9]{0,19} )\n"
            "json-number ::= json-integer ( \".\" [0-9]{1,20} )? ( [eE] [-+]? [0-9]{1,2} )?\n"
            "json-hex ::= [0-9a-fA-F]\n"
            "json-unit ::= [0-9a-cefA-CEF] json-hex{3} | [dD] [0-7] json-hex{2}"
            " | [dD] [89abAB] json-hex{2} \"\\\\u\" [dD] [c-fC-F] json-hex{2}\n"
            "json-char ::= [^\"\\\\\\x00-\\x1F] | \"\\\\\" ( [\"\\\\/bfnrt] | \"u\" json-unit )\n"
            "json-bare ::= [^\\x00-\\x1F:{}<\"]\n"
            "json-bare-end ::= ( \":\"+ json-bare-later+ )*\n"
            "json-bare-later ::= [^\\x00-\\x20:,{}<\"'\\[\\]]\n"
            "json-string ::= \"\\\"\" json-char* \"\\\"\"\n"
            "json-member ::= json-string json-colon json-value\n"
            "json-object ::= \"{\" json-space"
            " ( json-member ( json-comma json-member )* json-space )? \"}\"\n"
            "json-array ::= \"[\" json-space"
            " ( json-value ( json-comma json-value )* json-space )? \"]\"\n"
            "json-value ::= json-object | json-array | json-string | json-number | json-boolean"
            " | \"null\"\n"));
}

static error_code add_type(schema_writer *w, value name, unsigned *bits) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (value_is_text(name, TYPES[i].name)) {
            *bits |= TYPES[i].bits;
            return ERROR_NONE;
        }
    }
    const str shown = name.kind == VALUE_STRING ? name.string : str_from(value_kind_name(name));
    return error_set(w->err, ERROR_INPUT, "'%.*s' is not a type", STR_ARG(shown));
}

static error_code allowed_types(schema_writer *w, const conjunction *c, unsigned *types) {
    *types = TYPE_ANY;
    for (size_t i = 0; i < c->count; i++) {
        const value type = value_get(c->parts[i], "type");
        const value nullable = value_get(c->parts[i], "nullable"); /* OpenAPI's */
        unsigned own = type.kind == VALUE_UNDEFINED ? TYPE_ANY : 0;
        for (size_t k = 0; type.kind == VALUE_LIST && k < value_count(type); k++) {
            TRY(schema_spend(w, 1));
            TRY(add_type(w, value_at(type, k), &own));
        }
        if (type.kind != VALUE_UNDEFINED && type.kind != VALUE_LIST) {
            TRY(add_type(w, type, &own));
        }
        own |=
            w->options.is_loose && nullable.kind == VALUE_BOOL && nullable.boolean ? TYPE_NULL : 0;
        *types &= own;
    }
    return ERROR_NONE;
}

static unsigned implied_types(const conjunction *c) {
    unsigned types = 0;
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        for (const char *const *hint = TYPES[i].hints; *hint != NULL; hint++) {
            types |= value_is_set(conjunction_get(c, *hint)) ? TYPES[i].bits : 0;
        }
    }
    return types != 0 ? types : TYPE_ANY;
}

static unsigned type_of(value v) {
    static const unsigned BY_KIND[VALUE_OBJECT + 1] = {
        [VALUE_NULL] = TYPE_NULL,      [VALUE_BOOL] = TYPE_BOOLEAN,   [VALUE_INT] = TYPE_INTEGER,
        [VALUE_BIGINT] = TYPE_INTEGER, [VALUE_FLOAT] = TYPE_FRACTION, [VALUE_STRING] = TYPE_STRING,
        [VALUE_LIST] = TYPE_ARRAY,     [VALUE_DICT] = TYPE_OBJECT};
    return v.kind == VALUE_FLOAT && v.real == floor(v.real) ? TYPE_INTEGER : BY_KIND[v.kind];
}

static void begin_choice(schema_writer *w) {
    strbuf_add(w->body, w->body->len > 0 ? STR(" | ") : STR(""));
}

/* Whether `v`, which is from the list `source`, passes the other lists and the plain bounds. */
static error_code check_constant(schema_writer *w, const conjunction *c, value source, value v,
                                 bool *is_allowed) {
    double number = 0;
    *is_allowed = !value_to_double(v, &number) || schema_allows_number(c, number);
    if (v.kind == VALUE_STRING) {
        size_t min = 0, max = 0, n_chars = 0;
        TRY(conjunction_counts(w, c, "minLength", "maxLength", &min, &max));
        for (size_t at = 0; at < v.string.len; n_chars++) {
            at += utf8_decode(v.string, at, &(uint32_t){0});
        }
        *is_allowed = n_chars >= min && n_chars <= max;
    }
    for (size_t i = 0; i < c->count && *is_allowed; i++) {
        const value only = value_get(c->parts[i], "const"), list = value_get(c->parts[i], "enum");
        bool is_listed = list.kind != VALUE_LIST || list.list == source.list;
        for (size_t k = 0; k < value_count(list) && !is_listed; k++) {
            TRY(schema_spend(w, 1));
            is_listed = schema_values_equal(v, value_at(list, k));
        }
        *is_allowed = is_listed && (only.kind == VALUE_UNDEFINED || schema_values_equal(v, only));
    }
    return schema_spend(w, 4 * c->count);
}

static error_code write_constants(schema_writer *w, const conjunction *c, value list,
                                  unsigned types) {
    if (list.kind != VALUE_LIST) {
        return error_set(w->err, ERROR_INPUT, "enum is %s, but must be an array",
                         value_kind_name(list));
    }
    const value allowed = value_list_create(w->mem);
    for (size_t i = 0; i < value_count(list); i++) {
        bool is_allowed = false;
        TRY(check_constant(w, c, list, value_at(list, i), &is_allowed));
        if (is_allowed && (type_of(value_at(list, i)) & types) != 0) {
            value_push(w->mem, allowed, value_at(list, i));
        }
    }
    if (value_count(allowed) > 0) {
        begin_choice(w);
        schema_write_constants(w, allowed);
    }
    return ERROR_NONE;
}

static error_code write_type(schema_writer *w, const conjunction *c, unsigned type) {
    begin_choice(w);
    switch (type) {
    case TYPE_OBJECT:
        return schema_write_object(w, c);
    case TYPE_ARRAY:
        return schema_write_array(w, c);
    case TYPE_STRING:
        return schema_write_string(w, c);
    case TYPE_INTEGER:
    case TYPE_FRACTION:
        return schema_write_number(w, c, type == TYPE_INTEGER);
    default:
        strbuf_add(w->body, type == TYPE_NULL ? STR("\"null\"") : STR("json-boolean"));
        /* Gemma's template prints it as Python does. */
        strbuf_add(w->body,
                   type == TYPE_NULL && w->options.quote.len > 0 ? STR(" | \"None\"") : STR(""));
        return ERROR_NONE;
    }
}

static error_code write_types(schema_writer *w, const conjunction *c) {
    unsigned types = 0;
    TRY(schema_spend(w, N_KEYWORDS * c->count));
    TRY(allowed_types(w, c, &types));
    value constants = conjunction_get(c, "enum");
    if (conjunction_get(c, "const").kind != VALUE_UNDEFINED) {
        constants = value_list_create(w->mem);
        value_push(w->mem, constants, conjunction_get(c, "const"));
        TRY(schema_spend(w, 1));
    }
    if (value_is_set(constants)) {
        return write_constants(w, c, constants, types);
    }
    types = types == TYPE_ANY ? implied_types(c) : types;
    types &= (types & TYPE_FRACTION) != 0 ? ~(unsigned)TYPE_INTEGER : TYPE_ANY;
    for (unsigned type = 1; type < TYPE_ANY; type *= 2) {
        TRY((types & type) != 0 ? write_type(w, c, type) : ERROR_NONE);
    }
    return ERROR_NONE;
}

/* Each part has two places for branches, `anyOf` and `oneOf`. Those before `place` are chosen. */
static error_code write_branches(schema_writer *w, conjunction *c, size_t place) {
    value branches = {0};
    for (; place < 2 * c->count && branches.kind != VALUE_LIST; place++) {
        branches = value_get(c->parts[place / 2], place % 2 == 0 ? "anyOf" : "oneOf");
    }
    if (branches.kind != VALUE_LIST) {
        return write_types(w, c);
    }
    const size_t n_parts = c->count;
    for (size_t i = 0; i < value_count(branches); i++) {
        TRY(conjunction_add(w, c, value_at(branches, i)));
        TRY(c->is_false ? ERROR_NONE : write_branches(w, c, place));
        c->count = n_parts;
        c->is_false = false;
    }
    return ERROR_NONE;
}

/* All that is kept of a loose schema that fails is its type. */
static error_code write_fallback(schema_writer *w, const conjunction *c) {
    unsigned types = 0;
    if (allowed_types(w, c, &types) != ERROR_NONE || types == 0) {
        types = TYPE_ANY;
    }
    if (types == TYPE_STRING || types == TYPE_INTEGER) {
        return write_type(w, &(conjunction){0}, types);
    }
    const char *rule = types == TYPE_OBJECT ? "json-object" : "json-value";
    if (w->options.quote.len > 0) {
        TRY(schema_rule_for(w, &(conjunction){0}, &rule));
    }
    strbuf_add(w->body, str_from(rule));
    return ERROR_NONE;
}

/* For the few bytes that a loose schema must always get. */
static error_code without_limit(schema_writer *w, const conjunction *c,
                                error_code (*write)(schema_writer *, const conjunction *)) {
    const size_t max_bytes = w->max_bytes;
    w->max_bytes = SIZE_MAX;
    const error_code code = write(w, c);
    w->max_bytes = max_bytes;
    return code;
}

static error_code write_rule(schema_writer *w, value job) {
    conjunction c = {.count = value_count(job) - 1};
    for (size_t i = 0; i < c.count; i++) {
        c.parts[i] = value_at(job, i + 1);
    }
    const size_t n_parts = c.count, n_bytes = w->out->len;
    strbuf_truncate(w->body, 0);
    error_code code = n_parts > 0 ? write_branches(w, &c, 0) : without_limit(w, &c, write_types);
    code = code == ERROR_NONE && n_parts > 0 ? schema_spend(w, 1) : code;
    *w->options.effort += w->out->len - n_bytes + w->body->len;
    const bool is_empty = w->body->len == 0 || str_is(strbuf_str(w->body), "json-none");
    if (w->options.is_loose && (code == ERROR_INPUT || (code == ERROR_NONE && is_empty))) {
        strbuf_truncate(w->out, n_bytes);
        strbuf_truncate(w->body, 0);
        c.count = n_parts;
        code = without_limit(w, &c, write_fallback);
    }
    strbuf_printf(w->out, "%s ::= %s\n", value_at(job, 0).string.ptr,
                  w->body->len > 0 ? w->body->ptr : "json-none");
    return w->body->failed ? error_memory(w->err) : code;
}

static error_code write_all(schema_writer *w, value schema, bool is_fallback) {
    conjunction c = {0};
    const char *rule = NULL;
    w->rules = value_dict_create(w->mem);
    w->pending = value_list_create(w->mem);
    w->n_steps = 0;
    strbuf_truncate(w->out, 0);
    strbuf_truncate(w->body, 0);
    if (is_fallback) {
        c.parts[0] = schema;
        c.count = schema.kind == VALUE_DICT;
        TRY(without_limit(w, &c, write_fallback));
        rule = strbuf_str(w->body).ptr;
    } else {
        TRY(conjunction_add(w, &c, schema));
        TRY(schema_rule_for(w, &c, &rule));
    }
    strbuf_printf(w->out, "%.*s ::= %s\n", STR_ARG(w->name), rule);
    for (size_t i = 0; i < value_count(w->pending); i++) {
        TRY(write_rule(w, value_at(w->pending, i)));
    }
    return w->out->failed || w->body->failed || arena_failed(w->mem) ? error_memory(w->err)
                                                                     : ERROR_NONE;
}

/* Only the whole can show that no value satisfies it, as when every node must have a child. */
static error_code check_rules(const schema_writer *w) {
    strbuf text = {0};
    grammar g = {0};
    strbuf_printf(&text, "root ::= %.*s\n%s", STR_ARG(w->name), w->out->ptr);
    schema_write_shared(&text);
    error_code code =
        text.failed ? error_memory(w->err) : grammar_compile(strbuf_str(&text), NULL, &g, w->err);
    if (code == ERROR_INPUT && strstr(w->err->message, "limit") == NULL) {
        code = error_set(w->err, ERROR_INPUT, "no value satisfies it");
    }
    grammar_free(&g);
    strbuf_free(&text);
    return code;
}

static error_code translate(schema_writer *w, value schema) {
    error_code code = write_all(w, schema, false);
    if (w->options.is_loose && w->out->len > 2 * w->max_bytes + RESERVED_BYTES) {
        code = ERROR_INPUT; /* even the fallbacks of its parts are too many */
    }
    code = code == ERROR_NONE ? check_rules(w) : code;
    return code == ERROR_INPUT && w->options.is_loose ? write_all(w, schema, true) : code;
}

error_code schema_write_rules(strbuf *out, str name, value schema, const schema_options *options,
                              error_info *err) {
    const bool is_json = options->quote.len == 0;
    const size_t room_bytes = options->is_loose ? GRAMMAR_MAX_BYTES / 2 : GRAMMAR_MAX_BYTES;
    strbuf rules = {0}, body = {0};
    schema_writer w = {
        .options = *options,
        .name = name,
        .mem = arena_create(),
        .out = &rules,
        .body = &body,
        .max_bytes = size_min(room_bytes - size_min(room_bytes, out->len + RESERVED_BYTES),
                              options->is_loose ? MAX_LOOSE_BYTES : SIZE_MAX),
        .space = is_json ? "json-space" : "",
        .comma = is_json ? "json-comma" : "\",\"",
        .colon = is_json ? "json-colon" : "\":\"",
        .err = err,
    };
    size_t unread_effort = 0;
    w.options.effort = options->effort != NULL ? options->effort : &unread_effort;
    w.options.root = options->root.kind != VALUE_UNDEFINED ? options->root : schema;
    const error_code code = w.mem != NULL ? translate(&w, schema) : error_memory(err);
    if (code == ERROR_NONE) {
        strbuf_add(out, strbuf_str(&rules));
    }
    strbuf_free(&rules);
    strbuf_free(&body);
    arena_destroy(w.mem);
    return code == ERROR_INPUT ? error_wrap(err, code, "the JSON schema") : code;
}

error_code schema_write_grammar(strbuf *out, value schema, error_info *err) {
    TRY(schema_write_rules(out, STR("value"), schema, &(schema_options){0}, err));
    strbuf_add(out, STR("root ::= json-space value\n"));
    schema_write_shared(out);
    return ERROR_NONE;
}
