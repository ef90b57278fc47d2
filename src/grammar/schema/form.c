/* form.c: checks that each keyword which can decide a value's validity has a value of its type. */
#include <math.h>

#include "grammar/schema/lark.h"
#include "grammar/schema/schema.h"
#include "grammar/schema/validator.h"

typedef enum {
    FORM_NUMBER,
    FORM_BOUND, /* or draft 4's boolean */
    FORM_STEP,
    FORM_COUNT,
    FORM_BOOLEAN,
    FORM_TEXT,
    FORM_PATTERN,
    FORM_LARK,
    FORM_REFERENCE,
    FORM_TYPES,
    FORM_LIST,
    FORM_NAMES,
    FORM_SCHEMA,
    FORM_SCHEMAS,
    FORM_ITEMS,
    FORM_NAMES_OR_SCHEMA,
    FORM_MAP,
} form;

static const char *const WANTED[] = {
    [FORM_NUMBER] = "a number",
    [FORM_BOUND] = "a number",
    [FORM_STEP] = "a number above 0",
    [FORM_COUNT] = "a whole number from 0 up",
    [FORM_BOOLEAN] = "a boolean",
    [FORM_TEXT] = "a string",
    [FORM_PATTERN] = "a string",
    [FORM_LARK] = "a string",
    [FORM_REFERENCE] = "a string",
    [FORM_TYPES] = "a string or an array of strings",
    [FORM_LIST] = "an array",
    [FORM_NAMES] = "an array of strings",
    [FORM_SCHEMA] = "an object or a boolean",
    [FORM_SCHEMAS] = "an array of schemas",
    [FORM_ITEMS] = "an object or a boolean",
    [FORM_NAMES_OR_SCHEMA] = "an array of strings or a schema",
    [FORM_MAP] = "an object",
};

static const struct {
    const char *names[12];
    form own, entries; /* the second for a map */
} KEYWORDS[] = {
    {{"minimum", "maximum"}, .own = FORM_NUMBER},
    {{"exclusiveMinimum", "exclusiveMaximum"}, .own = FORM_BOUND},
    {{"multipleOf"}, .own = FORM_STEP},
    {{"minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains",
      "minProperties", "maxProperties"},
     .own = FORM_COUNT},
    {{"uniqueItems"}, .own = FORM_BOOLEAN},
    {{"format"}, .own = FORM_TEXT},
    {{"pattern"}, .own = FORM_PATTERN},
    {{"x-lark"}, .own = FORM_LARK},
    {{"$ref", "$dynamicRef", "$recursiveRef"}, .own = FORM_REFERENCE},
    {{"type"}, .own = FORM_TYPES},
    {{"enum"}, .own = FORM_LIST},
    {{"required"}, .own = FORM_NAMES},
    {{"not", "if", "then", "else", "contains", "additionalItems", "unevaluatedItems",
      "propertyNames", "additionalProperties", "unevaluatedProperties"},
     .own = FORM_SCHEMA},
    {{"allOf", "anyOf", "oneOf", "prefixItems"}, .own = FORM_SCHEMAS},
    {{"items"}, .own = FORM_ITEMS},
    {{"properties", "patternProperties", "dependentSchemas"}, FORM_MAP, FORM_SCHEMA},
    {{"dependentRequired"}, FORM_MAP, FORM_NAMES},
    {{"dependencies"}, FORM_MAP, FORM_NAMES_OR_SCHEMA},
};

typedef struct {
    arena *mem;
    value root;
    regex_context patterns;
    value references; /* a dict, as a set. Those that have been added are checked in turn. */
    value visited;    /* schemas, by their addresses */
    strbuf place;
    bool is_in_resource; /* below an `$id` other than the root's */
    error_info *err;
} walk;

static bool is_list_of_text(value v) {
    for (size_t i = 0; i < value_count(v); i++) {
        if (value_at(v, i).kind != VALUE_STRING) {
            return false;
        }
    }
    return v.kind == VALUE_LIST;
}

static bool has_form(value v, form wanted) {
    const bool is_schema = v.kind == VALUE_DICT || v.kind == VALUE_BOOL;
    double number = NAN;
    value_to_double(v, &number);
    switch (wanted) {
    case FORM_NUMBER:
    case FORM_BOUND:
        return !isnan(number) || (wanted == FORM_BOUND && v.kind == VALUE_BOOL);
    case FORM_STEP:
        return number > 0 && isfinite(number);
    case FORM_COUNT:
        return number >= 0 && number == floor(number);
    case FORM_BOOLEAN:
        return v.kind == VALUE_BOOL;
    case FORM_TYPES:
        return v.kind == VALUE_STRING || is_list_of_text(v);
    case FORM_LIST:
    case FORM_SCHEMAS:
        return v.kind == VALUE_LIST;
    case FORM_NAMES:
    case FORM_NAMES_OR_SCHEMA:
        return is_list_of_text(v) || (wanted == FORM_NAMES_OR_SCHEMA && is_schema);
    case FORM_SCHEMA:
    case FORM_ITEMS:
        return is_schema || (wanted == FORM_ITEMS && v.kind == VALUE_LIST);
    case FORM_MAP:
        return v.kind == VALUE_DICT;
    default:
        return v.kind == VALUE_STRING;
    }
}

static error_code check_types(walk *w, value types) {
    for (size_t i = 0; i < (types.kind == VALUE_LIST ? value_count(types) : 1); i++) {
        const value name = types.kind == VALUE_LIST ? value_at(types, i) : types;
        if (schema_named_types(name) == 0) {
            return error_set(w->err, ERROR_INPUT, "'%.*s' is not a type", STR_ARG(name.string));
        }
    }
    return ERROR_NONE;
}

static error_code check_lark(walk *w, str source) {
    TRY(lark_check(source, &w->patterns.n_steps, w->err));
    return w->patterns.n_steps <= w->patterns.max_steps
               ? ERROR_NONE
               : error_set(w->err, ERROR_INPUT, "its grammars take more steps than the limit");
}

static error_code add_reference(walk *w, str reference) {
    w->patterns.n_steps += schema_follow_steps(reference);
    if (w->patterns.n_steps > w->patterns.max_steps) {
        return error_set(w->err, ERROR_INPUT, "its references take more steps than the limit");
    }
    if (w->is_in_resource && str_starts_with(reference, STR("#"))) {
        return error_set(w->err, ERROR_INPUT,
                         "$ref '%.*s' is relative to an inner $id, which is not supported",
                         STR_ARG(reference));
    }
    const value target = schema_follow(w->root, reference);
    if (target.kind == VALUE_UNDEFINED) {
        return error_set(w->err, ERROR_INPUT, "$ref '%.*s' points to nothing inside the schema",
                         STR_ARG(reference));
    }
    value_set_str(w->mem, w->references, reference, target);
    return ERROR_NONE;
}

static error_code check_schema(walk *w, value schema);

/* On failure, `place` stays where the fault is. */
static error_code check_value(walk *w, value key, value v, form wanted, form entries) {
    const size_t n_bytes = w->place.len;
    schema_add_to_pointer(&w->place, key);
    if (!has_form(v, wanted)) {
        const bool is_shown = schema_is_number(v) || v.kind == VALUE_LIST;
        char shown[SCHEMA_SHOWN_BYTES];
        return error_set(w->err, ERROR_INPUT, "must be %s, not %s", WANTED[wanted],
                         is_shown ? schema_show(v, shown) : value_kind_name(v));
    }
    const bool is_tuple = v.kind == VALUE_LIST && (wanted == FORM_SCHEMAS || wanted == FORM_ITEMS);
    for (size_t i = 0; (is_tuple || wanted == FORM_MAP) && i < value_count(v); i++) {
        const value own = is_tuple ? value_int((int64_t)i) : value_key_at(v, i);
        if (value_is_text(key, "patternProperties")) {
            TRY(regex_compile(&w->patterns, own.string, w->err));
        }
        TRY(check_value(w, own, value_at(v, i), is_tuple ? FORM_SCHEMA : entries, FORM_SCHEMA));
    }
    TRY(wanted == FORM_TYPES       ? check_types(w, v)
        : wanted == FORM_PATTERN   ? regex_compile(&w->patterns, v.string, w->err)
        : wanted == FORM_LARK      ? check_lark(w, v.string)
        : wanted == FORM_REFERENCE ? add_reference(w, v.string)
        : wanted != FORM_MAP       ? check_schema(w, v)
                                   : ERROR_NONE);
    strbuf_truncate(&w->place, n_bytes);
    return ERROR_NONE;
}

static error_code check_schema(walk *w, value schema) {
    const value address = value_int(schema.kind == VALUE_DICT ? (intptr_t)schema.dict : 0);
    if (schema.kind != VALUE_DICT || value_find_key(w->visited, address) != SIZE_MAX) {
        return ERROR_NONE;
    }
    value_set_key(w->mem, w->visited, address, value_bool(true));
    const value id = value_get(schema, "$id");
    const bool was_in_resource = w->is_in_resource;
    w->is_in_resource |= id.kind == VALUE_STRING && schema.dict != w->root.dict &&
                         !str_starts_with(id.string, STR("#"));
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++) {
        for (const char *const *name = KEYWORDS[i].names; *name != NULL; name++) {
            const value v = value_get(schema, *name);
            if (value_is_set(v)) { /* as in a request's fields, null means absent */
                TRY(check_value(w, value_text(*name), v, KEYWORDS[i].own, KEYWORDS[i].entries));
            }
        }
    }
    w->is_in_resource = was_in_resource;
    return arena_failed(w->mem) ? error_memory(w->err) : ERROR_NONE;
}

static error_code check_all(walk *w) {
    w->references = value_dict_create(w->mem);
    w->visited = value_dict_create(w->mem);
    value_set(w->mem, w->references, "#", w->root);
    for (size_t i = 0; i < value_count(w->references); i++) {
        const value schema = value_at(w->references, i);
        strbuf_truncate(&w->place, 0);
        strbuf_add(&w->place, value_key_at(w->references, i).string);
        if (!has_form(schema, FORM_SCHEMA)) {
            return error_set(w->err, ERROR_INPUT, "must be %s, not %s", WANTED[FORM_SCHEMA],
                             value_kind_name(schema));
        }
        TRY(check_schema(w, schema));
    }
    return arena_failed(w->mem) ? error_memory(w->err) : ERROR_NONE;
}

error_code schema_check_form(value schema, size_t *effort, error_info *err) {
    walk w = {.mem = arena_create(), .root = schema, .err = err};
    w.patterns = (regex_context){.mem = w.mem, .max_steps = SCHEMA_MAX_CHECK_STEPS};
    error_code code = w.mem != NULL ? check_all(&w) : error_memory(err);
    if (code == ERROR_INPUT || code == ERROR_LIMIT) {
        code = error_wrap(err, ERROR_INPUT, "the JSON schema: %s", schema_show_pointer(&w.place));
    }
    *effort += w.patterns.n_steps;
    strbuf_free(&w.place);
    arena_destroy(w.mem);
    return code;
}
