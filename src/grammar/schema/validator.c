/* validator.c: a function for each keyword, or for each group that is read together. */
#include "grammar/schema/validator.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/mem.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/lark.h"
#include "grammar/schema/schema.h"

/* Of schemas inside each other: a few for each level of the deepest value. */
enum { MAX_DEPTH = 6 * JSON_MAX_DEPTH, STEPS_PER_KEYWORD = 2 };

/* A value, and where it is. */
typedef struct subject {
    value instance;
    value key; /* in its parent */
    const struct subject *parent;
    size_t depth;
    bool *evaluated; /* for each item or property; NULL if no `unevaluated` keyword will ask */
} subject;

/* One keyword, applied to one value. */
typedef struct {
    validator *v;
    value schema;
    const char *name;
    value argument;
    const subject *at;
} use;

static bool test(validator *v, value schema, const subject *at, const char *keyword);

unsigned schema_type_of(value v) {
    static const unsigned BY_KIND[VALUE_OBJECT + 1] = {
        [VALUE_NULL] = TYPE_NULL,      [VALUE_BOOL] = TYPE_BOOLEAN,   [VALUE_INT] = TYPE_INTEGER,
        [VALUE_BIGINT] = TYPE_INTEGER, [VALUE_FLOAT] = TYPE_FRACTION, [VALUE_STRING] = TYPE_STRING,
        [VALUE_LIST] = TYPE_ARRAY,     [VALUE_DICT] = TYPE_OBJECT};
    return v.kind == VALUE_FLOAT && v.real == floor(v.real) ? TYPE_INTEGER : BY_KIND[v.kind];
}

unsigned schema_named_types(value names) {
    static const char *const NAMES[] = {"object", "array",   "string", "integer",
                                        "number", "boolean", "null"};
    unsigned types = 0;
    for (size_t k = 0; k < (names.kind == VALUE_LIST ? value_count(names) : 1); k++) {
        const value name = names.kind == VALUE_LIST ? value_at(names, k) : names;
        for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
            types |= value_is_text(name, NAMES[i]) ? 1U << i : 0;
        }
    }
    return types | (types & TYPE_FRACTION ? TYPE_INTEGER : 0);
}

/* Failures */

/* False once there can be no verdict. Every test then fails, and every loop must end. */
static bool spend(validator *v, size_t n_steps) {
    v->work.n_steps += n_steps;
    if (v->code == ERROR_NONE && v->work.n_steps > v->work.max_steps) {
        v->code =
            error_set(v->err, ERROR_LIMIT, "checking it takes more than the limit of %zu steps",
                      v->work.max_steps);
    }
    return v->code == ERROR_NONE;
}

static void *allocate(validator *v, size_t n_items, size_t item_bytes) {
    void *items = mem_alloc(n_items, item_bytes);
    v->code = items == NULL ? error_memory(v->err) : v->code;
    return items;
}

static void write_pointer(strbuf *out, const subject *at) {
    if (at->parent != NULL) {
        write_pointer(out, at->parent);
        schema_add_to_pointer(out, at->key);
    }
}

static bool fail(const use *u) {
    validator *v = u->v;
    /* These two tell a union's branches apart, so the value was likely meant for another. */
    const bool is_selector = strcmp(u->name, "type") == 0 || strcmp(u->name, "const") == 0;
    v->reach = 2 * u->at->depth + !is_selector;
    if (v->explains && v->code == ERROR_NONE) {
        char instance[SCHEMA_SHOWN_BYTES], argument[SCHEMA_SHOWN_BYTES];
        strbuf pointer = {0};
        write_pointer(&pointer, u->at);
        error_format(v->err, "%s at %s breaks \"%s\": %s", schema_show(u->at->instance, instance),
                     pointer.len > 0 ? schema_show_pointer(&pointer) : "the top level", u->name,
                     schema_show(u->argument, argument));
        strbuf_free(&pointer);
    }
    return false;
}

/* For a schema whose failure need not be the value's. */
static bool passes(validator *v, value schema, const subject *at) {
    const bool explains = v->explains;
    v->explains = false;
    const bool is_valid = test(v, schema, at, "");
    v->explains = explains;
    return is_valid;
}

static use sibling(const use *u, const char *name) {
    return (use){u->v, u->schema, name, value_get(u->schema, name), u->at};
}

static bool is_true(value flag) {
    return flag.kind == VALUE_BOOL && flag.boolean;
}

/* Any value */

static bool check_type(const use *u) {
    const bool is_nullable = u->v->takes_nullable && is_true(value_get(u->schema, "nullable"));
    const unsigned types = schema_named_types(u->argument);
    return spend(u->v, value_count(u->argument)) &&
           (types == 0 ||
            (schema_type_of(u->at->instance) & (types | (is_nullable ? TYPE_NULL : 0))) || fail(u));
}

static bool check_const(const use *u) {
    return schema_values_equal(u->at->instance, u->argument, &u->v->work.n_steps) || fail(u);
}

static bool check_enum(const use *u) {
    const value known = u->v->known_enum;
    if (u->argument.kind != VALUE_LIST ||
        (u->at->depth == 0 && known.kind == VALUE_LIST && known.list == u->argument.list)) {
        return true;
    }
    for (size_t i = 0; i < value_count(u->argument) && spend(u->v, 0); i++) {
        if (schema_values_equal(u->at->instance, value_at(u->argument, i), &u->v->work.n_steps)) {
            return true;
        }
    }
    return fail(u);
}

/* Numbers and counts */

static bool check_bound(const use *u) {
    if (!schema_is_number(u->argument)) {
        return true;
    }
    const bool is_lower = strstr(u->name, "inimum") != NULL;
    const value flag = value_get(u->schema, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
    const int order = schema_compare_numbers(u->at->instance, u->argument) * (is_lower ? 1 : -1);
    return order > 0 || (order == 0 && u->name[0] != 'e' && !is_true(flag)) || fail(u);
}

static bool check_multiple(const use *u) {
    double step = 0;
    value_to_double(u->argument, &step);
    return !(step > 0) || (spend(u->v, 64) && schema_is_multiple(u->at->instance, u->argument)) ||
           fail(u);
}

static bool check_count_of(const use *u, size_t count) {
    double limit = 0;
    return !value_to_double(u->argument, &limit) ||
           (strncmp(u->name, "min", 3) == 0 ? (double)count >= limit : (double)count <= limit) ||
           fail(u);
}

static bool check_count(const use *u) {
    return check_count_of(u, value_count(u->at->instance));
}

/* Strings */

static bool check_length(const use *u) {
    const str text = u->at->instance.string;
    size_t n_chars = 0;
    for (size_t i = 0; i < text.len; i++) {
        n_chars += (text.ptr[i] & 0xC0) != 0x80;
    }
    return spend(u->v, text.len / 32) && check_count_of(u, n_chars);
}

static bool matches(validator *v, str source, str text) {
    bool is_found = false;
    if (v->code == ERROR_NONE) {
        error_info cause; /* a pattern that only PCRE2 reads must not replace an explanation */
        v->code = regex_search(&v->work, source, text, &is_found, &cause);
        if (v->code != ERROR_NONE) {
            *v->err = cause;
        }
    }
    return is_found;
}

static bool check_pattern(const use *u) {
    return u->argument.kind != VALUE_STRING ||
           matches(u->v, u->argument.string, u->at->instance.string) || fail(u);
}

static bool check_lark(const use *u) {
    validator *v = u->v;
    bool is_match = u->argument.kind != VALUE_STRING;
    if (!is_match && v->code == ERROR_NONE) {
        v->code = lark_match(u->argument.string, u->at->instance.string, &v->work.n_steps,
                             v->work.max_steps, &is_match, v->err);
    }
    return is_match || fail(u);
}

/* A pattern beside it says what the format means to the client: zod's times may lack a zone. */
static bool check_format(const use *u) {
    const string_format *format = format_find(u->argument);
    if (format == NULL || value_is_set(value_get(u->schema, "pattern"))) {
        return true;
    }
    const char *source = format->accepted != NULL ? format->accepted : format->written;
    return matches(u->v, str_from(source), u->at->instance.string) || fail(u);
}

/* Items and properties */

static subject child_of(const subject *at, size_t index) {
    const bool has_keys = at->instance.kind == VALUE_DICT;
    return (subject){.instance = value_at(at->instance, index),
                     .key =
                         has_keys ? value_key_at(at->instance, index) : value_int((int64_t)index),
                     .parent = at,
                     .depth = at->depth + 1};
}

static void mark_evaluated(const subject *at, size_t index) {
    if (at->evaluated != NULL) {
        at->evaluated[index] = true;
    }
}

static bool test_child(const use *u, value schema, size_t index) {
    const subject child = child_of(u->at, index);
    mark_evaluated(u->at, index);
    return test(u->v, schema, &child, u->name);
}

static bool check_tuple(const use *u) {
    const size_t n_items = size_min(value_count(u->argument), value_count(u->at->instance));
    for (size_t i = 0; i < n_items; i++) {
        if (!test_child(u, value_at(u->argument, i), i)) {
            return false;
        }
    }
    return true;
}

static bool check_items_from(const use *u, size_t begin) {
    for (size_t i = begin; value_is_set(u->argument) && i < value_count(u->at->instance); i++) {
        if (!test_child(u, u->argument, i)) {
            return false;
        }
    }
    return true;
}

static bool check_items(const use *u) {
    if (u->argument.kind != VALUE_LIST) {
        return check_items_from(u, value_count(value_get(u->schema, "prefixItems")));
    }
    const use rest = sibling(u, "additionalItems");
    return check_tuple(u) && check_items_from(&rest, value_count(u->argument));
}

static bool check_contains(const use *u) {
    size_t n_found = 0;
    for (size_t i = 0; i < value_count(u->at->instance) && spend(u->v, 0); i++) {
        const subject child = child_of(u->at, i);
        if (passes(u->v, u->argument, &child)) {
            mark_evaluated(u->at, i);
            n_found++;
        }
    }
    const use min = sibling(u, "minContains"), max = sibling(u, "maxContains");
    return (value_is_set(min.argument) ? check_count_of(&min, n_found) : n_found > 0 || fail(u)) &&
           check_count_of(&max, n_found);
}

typedef struct {
    uint64_t hash;
    size_t index;
} hashed_item;

static int compare_hashes(const void *a, const void *b) {
    const hashed_item *x = a, *y = b;
    return (x->hash > y->hash) - (x->hash < y->hash);
}

static bool check_unique(const use *u) {
    const value list = u->at->instance;
    const size_t n_items = is_true(u->argument) ? value_count(list) : 0;
    size_t *n_steps = &u->v->work.n_steps;
    hashed_item *items = allocate(u->v, n_items, sizeof *items);
    if (items == NULL) {
        return false;
    }
    for (size_t i = 0; i < n_items; i++) {
        items[i] = (hashed_item){schema_hash_value(value_at(list, i), n_steps), i};
    }
    qsort(items, n_items, sizeof *items, compare_hashes);
    bool has_twins = false;
    for (size_t i = 0; i < n_items && !has_twins && spend(u->v, 4); i++) {
        for (size_t k = i + 1; k < n_items && items[k].hash == items[i].hash && !has_twins; k++) {
            has_twins = schema_values_equal(value_at(list, items[i].index),
                                            value_at(list, items[k].index), n_steps);
        }
    }
    mem_free(items);
    return !has_twins || fail(u);
}

static bool spend_on_key(validator *v, value key) {
    return spend(v, 1 + (key.kind == VALUE_STRING ? key.string.len / 32 : 0));
}

static bool check_property(const use *u, size_t index) {
    const use declared = sibling(u, "properties"), patterns = sibling(u, "patternProperties");
    const use others = sibling(u, "additionalProperties");
    const value key = value_key_at(u->at->instance, index);
    const value own = value_get_str(declared.argument, key.string);
    bool is_other = own.kind == VALUE_UNDEFINED;
    bool is_valid = spend_on_key(u->v, key) && (is_other || test_child(&declared, own, index));
    const size_t n_patterns =
        patterns.argument.kind == VALUE_DICT ? value_count(patterns.argument) : 0;
    for (size_t i = 0; i < n_patterns && is_valid && spend(u->v, 0); i++) {
        if (matches(u->v, value_key_at(patterns.argument, i).string, key.string)) {
            is_other = false;
            is_valid = test_child(&patterns, value_at(patterns.argument, i), index);
        }
    }
    return is_valid && (!is_other || !value_is_set(others.argument) ||
                        test_child(&others, others.argument, index));
}

/* The first of the three keywords that the schema has does the work of all. */
static bool check_properties(const use *u) {
    const char *first = value_is_set(value_get(u->schema, "properties")) ? "properties"
                        : value_is_set(value_get(u->schema, "patternProperties"))
                            ? "patternProperties"
                            : "additionalProperties";
    for (size_t i = 0; strcmp(u->name, first) == 0 && i < value_count(u->at->instance); i++) {
        if (!check_property(u, i)) {
            return false;
        }
    }
    return true;
}

static bool check_names(const use *u) {
    for (size_t i = 0; i < value_count(u->at->instance); i++) {
        subject name = child_of(u->at, i);
        name.instance = name.key;
        if (!passes(u->v, u->argument, &name)) {
            return fail(&(use){u->v, u->schema, u->name, u->argument, &name});
        }
    }
    return true;
}

static bool check_required(const use *u) {
    for (size_t i = 0; u->argument.kind == VALUE_LIST && i < value_count(u->argument); i++) {
        const value key = value_at(u->argument, i);
        if (!spend_on_key(u->v, key) ||
            (key.kind == VALUE_STRING && value_find_key(u->at->instance, key) == SIZE_MAX)) {
            return fail(&(use){u->v, u->schema, u->name, key, u->at});
        }
    }
    return true;
}

static bool check_dependencies(const use *u) {
    for (size_t i = 0; u->argument.kind == VALUE_DICT && i < value_count(u->argument); i++) {
        const use own = {u->v, u->schema, u->name, value_at(u->argument, i), u->at};
        const value key = value_key_at(u->argument, i);
        if (!spend_on_key(u->v, key) ||
            (value_find_key(u->at->instance, key) != SIZE_MAX &&
             !(check_required(&own) && test(u->v, own.argument, u->at, u->name)))) {
            return false;
        }
    }
    return true;
}

static bool check_unevaluated(const use *u) {
    for (size_t i = 0; value_is_set(u->argument) && i < value_count(u->at->instance); i++) {
        if (!u->at->evaluated[i] && !test_child(u, u->argument, i)) {
            return false;
        }
    }
    return true;
}

/* Other schemas for the same value */

static bool check_all(const use *u) {
    for (size_t i = 0; i < value_count(u->argument); i++) {
        if (!test(u->v, value_at(u->argument, i), u->at, u->name)) {
            return false;
        }
    }
    return true;
}

/* If no branch passes, the one that came nearest explains why. */
static bool check_branches(const use *u) {
    validator *v = u->v;
    const bool wants_one = strcmp(u->name, "oneOf") == 0;
    const size_t n_enough = wants_one ? 2 : u->at->evaluated != NULL ? SIZE_MAX : 1;
    size_t n_passed = 0, nearest = SIZE_MAX, reach = 2 * u->at->depth;
    for (size_t i = 0; i < value_count(u->argument) && n_passed < n_enough && spend(v, 0); i++) {
        if (passes(v, value_at(u->argument, i), u->at)) {
            n_passed++;
        } else if (v->reach > reach) {
            reach = v->reach;
            nearest = i;
        }
    }
    if (n_passed > 0 || nearest == SIZE_MAX) {
        return (wants_one ? n_passed == 1 : n_passed > 0) || fail(u);
    }
    if (v->explains && !test(v, value_at(u->argument, nearest), u->at, u->name) && spend(v, 0)) {
        const size_t n_bytes = strlen(v->err->message);
        const bool is_said = strstr(v->err->message, ", in the nearest branch of \"") != NULL;
        snprintf(v->err->message + n_bytes, sizeof v->err->message - n_bytes,
                 is_said ? "%.0s" : ", in the nearest branch of \"%s\"", u->name);
    }
    v->reach = reach;
    return false;
}

static bool check_not(const use *u) {
    subject unmarked = *u->at;
    unmarked.evaluated = NULL;
    return !passes(u->v, u->argument, &unmarked) || fail(u);
}

static bool check_condition(const use *u) {
    const use next = sibling(u, passes(u->v, u->argument, u->at) ? "then" : "else");
    return test(u->v, next.argument, u->at, next.name);
}

/* Verdicts are kept, or a recursive union would take time exponential in the value's depth. */
static bool check_reference(const use *u) {
    validator *v = u->v;
    const value instance = u->at->instance;
    if (u->argument.kind != VALUE_STRING || !spend(v, schema_follow_steps(u->argument.string))) {
        return true;
    }
    const value target = schema_follow(v->root, u->argument.string);
    if (target.kind != VALUE_DICT || value_count(instance) == 0 || v->explains ||
        u->at->evaluated != NULL) {
        return test(v, target, u->at, u->name);
    }
    const void *const addresses[] = {target.dict, instance.object};
    const str key = {(const char *)addresses, sizeof addresses};
    value verdict = value_get_str(v->verdicts, key);
    if (!value_is_set(verdict)) {
        verdict = test(v, target, u->at, u->name) ? value_bool(true) : value_int((int64_t)v->reach);
        v->verdicts = value_is_set(v->verdicts) ? v->verdicts : value_dict_create(v->work.mem);
        value_set_str(v->work.mem, v->verdicts, value_str_copy(v->work.mem, key).string, verdict);
        spend(v, 32);
    }
    v->reach = verdict.kind == VALUE_INT ? (size_t)verdict.integer : v->reach;
    return verdict.kind == VALUE_BOOL;
}

/* Schemas */

enum { TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION };

static const struct {
    const char *name;
    unsigned types; /* of the values that it applies to */
    bool (*check)(const use *u);
} KEYWORDS[] = {
    {"type", TYPE_ANY, check_type},
    {"const", TYPE_ANY, check_const},
    {"enum", TYPE_ANY, check_enum},
    {"minimum", TYPE_NUMBER, check_bound},
    {"maximum", TYPE_NUMBER, check_bound},
    {"exclusiveMinimum", TYPE_NUMBER, check_bound},
    {"exclusiveMaximum", TYPE_NUMBER, check_bound},
    {"multipleOf", TYPE_NUMBER, check_multiple},
    {"minLength", TYPE_STRING, check_length},
    {"maxLength", TYPE_STRING, check_length},
    {"pattern", TYPE_STRING, check_pattern},
    {"x-lark", TYPE_STRING, check_lark},
    {"format", TYPE_STRING, check_format},
    {"minItems", TYPE_ARRAY, check_count},
    {"maxItems", TYPE_ARRAY, check_count},
    {"prefixItems", TYPE_ARRAY, check_tuple},
    {"items", TYPE_ARRAY, check_items},
    {"contains", TYPE_ARRAY, check_contains},
    {"uniqueItems", TYPE_ARRAY, check_unique},
    {"minProperties", TYPE_OBJECT, check_count},
    {"maxProperties", TYPE_OBJECT, check_count},
    {"required", TYPE_OBJECT, check_required},
    {"properties", TYPE_OBJECT, check_properties},
    {"patternProperties", TYPE_OBJECT, check_properties},
    {"additionalProperties", TYPE_OBJECT, check_properties},
    {"propertyNames", TYPE_OBJECT, check_names},
    {"dependentRequired", TYPE_OBJECT, check_dependencies},
    {"dependentSchemas", TYPE_OBJECT, check_dependencies},
    {"dependencies", TYPE_OBJECT, check_dependencies},
    {"not", TYPE_ANY, check_not},
    {"if", TYPE_ANY, check_condition},
    /* A schema is one resource here, and in one resource these two mean what `$ref` does. */
    {"$dynamicRef", TYPE_ANY, check_reference},
    {"$recursiveRef", TYPE_ANY, check_reference},
    /* From here on they are left out of a part. */
    {"$ref", TYPE_ANY, check_reference},
    {"allOf", TYPE_ANY, check_all},
    {"anyOf", TYPE_ANY, check_branches},
    {"oneOf", TYPE_ANY, check_branches},
    {"unevaluatedItems", TYPE_ARRAY, check_unevaluated},
    {"unevaluatedProperties", TYPE_OBJECT, check_unevaluated},
};

enum { N_PART_KEYWORDS = COUNT_OF(KEYWORDS) - 6, STEPS_PER_SCHEMA = 8 };

static bool test_keywords(validator *v, value schema, const subject *at, size_t n_keywords) {
    const unsigned type = schema_type_of(at->instance);
    for (size_t i = 0; i < n_keywords; i++) {
        const value argument =
            KEYWORDS[i].types & type ? value_get(schema, KEYWORDS[i].name) : (value){0};
        const bool is_given = value_is_set(argument) ||
                              (argument.kind == VALUE_NULL && KEYWORDS[i].check == check_const);
        if (is_given && !(KEYWORDS[i].check(&(use){v, schema, KEYWORDS[i].name, argument, at}) &&
                          spend(v, STEPS_PER_KEYWORD))) {
            return false;
        }
    }
    return true;
}

/* What a schema has evaluated counts for the one around it only if it passes. */
static bool test_and_mark(validator *v, value schema, const subject *at) {
    const size_t n_children = value_count(at->instance);
    const char *asker =
        at->instance.kind == VALUE_LIST ? "unevaluatedItems" : "unevaluatedProperties";
    if (n_children == 0 || (at->evaluated == NULL && !value_is_set(value_get(schema, asker)))) {
        return test_keywords(v, schema, at, COUNT_OF(KEYWORDS));
    }
    subject own = *at;
    own.evaluated = spend(v, n_children / 16) ? allocate(v, n_children, sizeof(bool)) : NULL;
    const bool is_valid =
        own.evaluated != NULL && test_keywords(v, schema, &own, COUNT_OF(KEYWORDS));
    for (size_t i = 0; is_valid && at->evaluated != NULL && i < n_children; i++) {
        at->evaluated[i] |= own.evaluated[i];
    }
    mem_free(own.evaluated);
    return is_valid;
}

/* `keyword` is the one that holds the schema, and is named if that is `false`. */
static bool test(validator *v, value schema, const subject *at, const char *keyword) {
    if (v->code == ERROR_NONE && v->depth == MAX_DEPTH) {
        v->code = error_set(v->err, ERROR_LIMIT, "its schemas nest deeper than the limit of %d",
                            MAX_DEPTH);
    }
    if (!spend(v, schema.kind == VALUE_DICT ? STEPS_PER_SCHEMA : 1)) {
        return false;
    }
    if (schema.kind != VALUE_DICT) {
        return schema.kind != VALUE_BOOL || schema.boolean ||
               fail(&(use){v, schema, keyword, schema, at});
    }
    v->depth++;
    const bool is_valid = test_and_mark(v, schema, at);
    v->depth--;
    return is_valid;
}

error_code validator_test_part(validator *v, value schema, value instance, bool *is_valid) {
    v->code = ERROR_NONE;
    *is_valid = test_keywords(v, schema, &(subject){.instance = instance}, N_PART_KEYWORDS);
    return v->code;
}

error_code schema_validate(value schema, value instance, error_info *err) {
    validator v = {.work = {.mem = arena_create(), .max_steps = SCHEMA_MAX_CHECK_STEPS},
                   .root = schema,
                   .err = err};
    if (v.work.mem == NULL) {
        return error_memory(err);
    }
    const subject top = {.instance = instance};
    const bool is_valid = test(&v, schema, &top, "");
    v.explains = true;
    if (!is_valid && v.code == ERROR_NONE) {
        v.work.n_steps = 0;
        test(&v, schema, &top, "the schema");
    }
    const error_code code = arena_failed(v.work.mem) ? error_memory(err)
                            : v.code != ERROR_NONE   ? v.code
                            : is_valid               ? ERROR_NONE
                                                     : ERROR_INPUT;
    arena_destroy(v.work.mem);
    return code;
}
