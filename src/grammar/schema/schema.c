/* schema.c: writes a rule for each conjunction: its branches, and in each the types that remain. */
#include "grammar/grammar.h"
#include "grammar/schema/writer.h"

/* A loose schema gets this much text; all of them together get half of a grammar. */
enum { MAX_LOOSE_BYTES = 256 << 10, RESERVED_BYTES = 4 << 10 };

enum { MAX_TRIED_INTEGERS = 256 };

enum { N_KEYWORDS = 40 }; /* roughly, that are looked up in each part */

static const struct {
    const char *name;
    unsigned bits;
    const char *hints[6]; /* keywords that imply it, where no type is given */
} TYPES[] = {
    {"object",
     TYPE_OBJECT,
     {"properties", "required", "additionalProperties", "patternProperties"}},
    {"array", TYPE_ARRAY, {"items", "prefixItems", "minItems", "maxItems"}},
    {"string", TYPE_STRING, {"pattern", "format", "minLength", "maxLength", "x-lark"}},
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
        unsigned own = value_is_set(type) ? 0 : TYPE_ANY;
        for (size_t k = 0; type.kind == VALUE_LIST && k < value_count(type); k++) {
            TRY(schema_spend(w, 1));
            TRY(add_type(w, value_at(type, k), &own));
        }
        if (value_is_set(type) && type.kind != VALUE_LIST) {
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

static void begin_choice(schema_writer *w) {
    strbuf_add(w->body, w->body->len > 0 ? STR(" | ") : STR(""));
}

/* What one branch allows: the listed values, and any value of the types. */
typedef struct {
    value constants;
    unsigned types;
} branch;

static error_code keep_allowed(schema_writer *w, const conjunction *c, value list, unsigned types,
                               value allowed) {
    for (size_t i = 0; i < value_count(list); i++) {
        bool is_allowed = (schema_type_of(value_at(list, i)) & types) != 0;
        TRY(is_allowed ? conjunction_allows(w, c, list, value_at(list, i), &is_allowed)
                       : schema_spend(w, 1));
        if (is_allowed) {
            value_push(w->mem, allowed, value_at(list, i));
        }
    }
    return ERROR_NONE;
}

static error_code read_branch(schema_writer *w, const conjunction *c, branch *out) {
    unsigned types = 0, barred = 0;
    TRY(schema_spend(w, N_KEYWORDS * c->count));
    TRY(allowed_types(w, c, &types));
    TRY(negation_types(w, c, &barred));
    *out = (branch){.constants = value_list_create(w->mem)};
    const value only = conjunction_get(c, "const");
    value list = conjunction_get(c, "enum");
    if (only.kind != VALUE_UNDEFINED) {
        list = value_list_create(w->mem);
        value_push(w->mem, list, only);
    } else if (!value_is_set(list)) {
        types = types == TYPE_ANY && (implied_types(c) & ~barred) != 0 ? implied_types(c) : types;
        out->types = types & ~barred & ~(unsigned)(TYPE_BOOLEAN | TYPE_NULL);
        list = value_list_create(w->mem);
        value_push(w->mem, list, value_bool(true));
        value_push(w->mem, list, value_bool(false));
        value_push(w->mem, list, value_null());
    } else if (list.kind != VALUE_LIST) {
        return error_set(w->err, ERROR_INPUT, "enum is %s, but must be an array",
                         value_kind_name(list));
    }
    return keep_allowed(w, c, list, types, out->constants);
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
    default:
        return schema_write_number(w, c, type == TYPE_INTEGER);
    }
}

/* `context` is the visitor's own. */
typedef error_code branch_visitor(schema_writer *w, const conjunction *c, void *context);

static error_code write_branch(schema_writer *w, const conjunction *c, void *context) {
    (void)context;
    branch b;
    TRY(read_branch(w, c, &b));
    b.types &= (b.types & TYPE_FRACTION) != 0 ? ~(unsigned)TYPE_INTEGER : TYPE_ANY;
    for (unsigned type = 1; type < TYPE_ANY; type *= 2) {
        TRY((b.types & type) != 0 ? write_type(w, c, type) : ERROR_NONE);
    }
    if (value_count(b.constants) > 0) {
        begin_choice(w);
        schema_write_constants(w, b.constants);
    }
    return ERROR_NONE;
}

/* Each part has two places for branches, `anyOf` and `oneOf`. Those before `place` are chosen. */
static error_code visit_branches(schema_writer *w, conjunction *c, size_t place,
                                 branch_visitor *visit, void *context) {
    value branches = {0};
    for (; place < 2 * c->count && branches.kind != VALUE_LIST; place++) {
        branches = value_get(c->parts[place / 2], place % 2 == 0 ? "anyOf" : "oneOf");
    }
    if (branches.kind != VALUE_LIST) {
        return visit(w, c, context);
    }
    const size_t n_parts = c->count;
    for (size_t i = 0; i < value_count(branches); i++) {
        TRY(conjunction_add(w, c, value_at(branches, i)));
        TRY(c->is_false ? ERROR_NONE : visit_branches(w, c, place, visit, context));
        c->count = n_parts;
        c->is_false = false;
    }
    return ERROR_NONE;
}

typedef struct {
    value values; /* undefined once there are too many */
    size_t max;
} listing;

static error_code list_branch(schema_writer *w, const conjunction *c, void *context) {
    listing *l = context;
    branch b;
    fixed low = 0, high = 0;
    TRY(read_branch(w, c, &b));
    schema_integer_range(c, &low, &high);
    if (b.types == TYPE_INTEGER && high - low < MAX_TRIED_INTEGERS && low >= INT64_MIN &&
        high <= INT64_MAX) {
        const value integers = value_list_create(w->mem);
        for (fixed n = low; n <= high; n++) {
            value_push(w->mem, integers, value_int((int64_t)n));
        }
        TRY(keep_allowed(w, c, integers, TYPE_INTEGER, b.constants));
    } else if (b.types == TYPE_STRING) {
        value texts;
        TRY(schema_list_strings(w, c, &texts));
        TRY(keep_allowed(w, c, texts, TYPE_STRING, b.constants));
        l->values = value_is_set(texts) ? l->values : texts;
    } else if (b.types != 0) {
        l->values = (value){0};
    }
    for (size_t i = 0; i < value_count(b.constants) && value_is_set(l->values); i++) {
        bool is_known = false;
        for (size_t k = 0; k < value_count(l->values) && !is_known; k++) {
            is_known =
                schema_values_equal(value_at(b.constants, i), value_at(l->values, k), &w->n_steps);
        }
        if (!is_known) {
            value_push(w->mem, l->values, value_at(b.constants, i));
        }
        l->values = value_count(l->values) <= l->max ? l->values : (value){0};
        TRY(schema_spend(w, 1));
    }
    return ERROR_NONE;
}

error_code schema_list_values(schema_writer *w, conjunction *c, size_t max, value *out) {
    listing l = {value_list_create(w->mem), max};
    TRY(visit_branches(w, c, 0, list_branch, &l));
    *out = l.values;
    return ERROR_NONE;
}

/* All that is kept of a loose schema that fails is its type. */
static error_code write_fallback(schema_writer *w, const conjunction *c, void *context) {
    (void)context;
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
static error_code without_limit(schema_writer *w, const conjunction *c, branch_visitor *write) {
    const size_t max_bytes = w->max_bytes;
    w->max_bytes = SIZE_MAX;
    const error_code code = write(w, c, NULL);
    w->max_bytes = max_bytes;
    return code;
}

static string_spelling spelling_of(const schema_writer *w, const conjunction *c) {
    bool is_key = false;
    for (size_t i = 0; i < c->count; i++) {
        is_key |= c->parts[i].dict == w->key_part.dict;
    }
    return w->options.quote.len == 0 ? SPELLING_JSON : is_key ? SPELLING_KEY : SPELLING_QUOTED;
}

static error_code write_rule(schema_writer *w, value job) {
    conjunction c = {.count = value_count(job) - 1};
    for (size_t i = 0; i < c.count; i++) {
        c.parts[i] = value_at(job, i + 1);
    }
    const size_t n_parts = c.count, n_bytes = w->out->len;
    strbuf_truncate(w->body, 0);
    w->spelling = spelling_of(w, &c);
    error_code code = n_parts > 0 ? visit_branches(w, &c, 0, write_branch, NULL)
                                  : without_limit(w, &c, write_branch);
    code = code == ERROR_NONE && n_parts > 0 ? schema_spend(w, 1) : code;
    *w->options.effort += w->out->len - n_bytes + w->body->len;
    const bool is_empty = w->body->len == 0 || str_is(strbuf_str(w->body), "json-none") ||
                          str_is(strbuf_str(w->body), "( json-none )");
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

/* Its rule is not shared: the same schema inside an array or an object is spelled as JSON. */
static error_code write_lines(schema_writer *w, conjunction *c, const char **rule) {
    w->spelling = SPELLING_LINES;
    TRY(c->is_false ? ERROR_NONE : visit_branches(w, c, 0, write_branch, NULL));
    *rule = arena_printf(w->mem, "( %s )%s | %s", w->body->len > 0 ? w->body->ptr : "json-none",
                         w->options.is_inline ? "" : " \"\\n\"",
                         w->has_free_text ? w->options.free_lines : "json-none");
    *w->options.effort += w->out->len + w->body->len;
    return schema_spend(w, 1);
}

static error_code write_all(schema_writer *w, value schema, bool is_fallback) {
    conjunction c = {0};
    const char *rule = NULL;
    w->rules = value_dict_create(w->mem);
    w->pending = value_list_create(w->mem);
    w->n_steps = 0;
    w->spelling = spelling_of(w, &c);
    strbuf_truncate(w->out, 0);
    strbuf_truncate(w->body, 0);
    if (is_fallback) {
        c.parts[0] = schema;
        c.count = schema.kind == VALUE_DICT;
        TRY(without_limit(w, &c, write_fallback));
        rule = strbuf_str(w->body).ptr;
    } else {
        TRY(conjunction_add(w, &c, schema));
        TRY(w->options.free_lines != NULL ? write_lines(w, &c, &rule)
                                          : schema_rule_for(w, &c, &rule));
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
    w->key_part = value_dict_create(w->mem);
    value_set(w->mem, w->key_part, "type", value_text("string"));
    w->checker = (validator){.work.mem = w->mem,
                             .root = w->options.root,
                             .takes_nullable = w->options.is_loose,
                             .err = w->err};
    error_code code = write_all(w, schema, false);
    if (w->options.is_loose && w->out->len > 2 * w->max_bytes + RESERVED_BYTES) {
        code = ERROR_INPUT; /* even the fallbacks of its parts are too many */
    }
    code = code == ERROR_NONE && w->options.free_lines == NULL ? check_rules(w) : code;
    return code == ERROR_INPUT && w->options.is_loose ? write_all(w, schema, true) : code;
}

error_code schema_write_rules(strbuf *out, str name, value schema, const schema_options *options,
                              error_info *err) {
    ASSERT(!options->is_loose || options->free_lines == NULL);
    if (!options->is_loose && options->root.kind == VALUE_UNDEFINED) {
        TRY(schema_check_form(schema, &(size_t){0}, err));
    }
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
        .space = "json-space",
        .comma = "json-comma",
        .colon = "json-colon",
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
