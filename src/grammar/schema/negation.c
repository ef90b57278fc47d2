/* negation.c: what a grammar can use of `not`: types, listed values, and single keywords. */
#include "grammar/schema/writer.h"

enum { MAX_NEGATED = 256 };

static size_t count_assertions(value schema) {
    static const char *const ANNOTATIONS[] = {"title", "description", "default", "examples",
                                              "$comment"};
    size_t n_keywords = value_count(schema);
    for (size_t i = 0; i < COUNT_OF(ANNOTATIONS); i++) {
        n_keywords -= value_get(schema, ANNOTATIONS[i]).kind != VALUE_UNDEFINED;
    }
    return n_keywords;
}

/* Not to be one of several is to be none of them. */
error_code negation_list(schema_writer *w, const conjunction *c, value *out) {
    *out = value_list_create(w->mem);
    for (size_t i = 0; i < c->count; i++) {
        if (value_is_set(value_get(c->parts[i], "not"))) {
            value_push(w->mem, *out, value_get(c->parts[i], "not"));
        }
    }
    for (size_t i = 0; i < value_count(*out) && value_count(*out) < MAX_NEGATED; i++) {
        const value schema = value_at(*out, i);
        const value reference = value_get(schema, "$ref"), branches = value_get(schema, "anyOf");
        if (count_assertions(schema) == 1 && reference.kind == VALUE_STRING) {
            TRY(schema_spend(w, schema_follow_steps(reference.string)));
            value_push(w->mem, *out, schema_follow(w->options.root, reference.string));
        }
        for (size_t k = 0;
             count_assertions(schema) == 1 && k < size_min(value_count(branches), MAX_NEGATED);
             k++) {
            value_push(w->mem, *out, value_at(branches, k));
        }
    }
    return schema_spend(w, 16 * value_count(*out));
}

value negation_sole(value schema, unsigned type, const char *keyword) {
    const value types = value_get(schema, "type");
    const bool has_type = value_count(types) <= 7 && (schema_named_types(types) & type) != 0;
    return count_assertions(schema) == 1U + has_type ? value_get(schema, keyword) : (value){0};
}

error_code negation_types(schema_writer *w, const conjunction *c, unsigned *types) {
    value negated;
    TRY(negation_list(w, c, &negated));
    *types = 0;
    for (size_t i = 0; i < value_count(negated); i++) {
        const value schema = value_at(negated, i), names = value_get(schema, "type");
        const bool is_anything = schema.kind == VALUE_BOOL
                                     ? schema.boolean
                                     : schema.kind == VALUE_DICT && count_assertions(schema) == 0;
        TRY(schema_spend(w, value_count(names)));
        *types |= is_anything                     ? TYPE_ANY
                  : count_assertions(schema) == 1 ? schema_named_types(names)
                                                  : 0;
    }
    return ERROR_NONE;
}

error_code negation_excluded(schema_writer *w, const conjunction *c, unsigned types, value *out) {
    value negated;
    TRY(negation_list(w, c, &negated));
    *out = value_list_create(w->mem);
    for (size_t i = 0; i < value_count(negated); i++) {
        const value only = value_get(value_at(negated, i), "const");
        const value list = value_get(value_at(negated, i), "enum");
        const size_t n_listed = size_min(value_count(list), MAX_NEGATED);
        for (size_t k = 0; k <= n_listed && value_count(*out) < MAX_NEGATED; k++) {
            const value candidate = k < n_listed ? value_at(list, k) : only;
            bool is_allowed = true;
            TRY(schema_type_of(candidate) & types
                    ? conjunction_allows(w, c, (value){0}, candidate, &is_allowed)
                    : schema_spend(w, 1));
            if (!is_allowed) {
                value_push(w->mem, *out, candidate);
            }
        }
    }
    return ERROR_NONE;
}
