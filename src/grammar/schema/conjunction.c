/* conjunction.c: collects the schemas that apply to one value, and gives each collection a rule. */
#include "grammar/grammar.h"
#include "grammar/schema/writer.h"

enum { MAX_STEPS_PER_BYTE = 2 }; /* of the text that may be written; a step is a look-up */

/* Exact forms take an eighth of the room that is left, and end after this much effort. */
enum { SPARE_SHARE = 8, MAX_SPARE_EFFORT = 2 * GRAMMAR_MAX_BYTES };

error_code schema_spend(schema_writer *w, size_t n_steps) {
    if (arena_failed(w->mem) || w->out->failed || w->body->failed) {
        return error_memory(w->err);
    }
    w->n_steps += n_steps;
    *w->options.effort += n_steps;
    if (w->out->len + w->body->len > w->max_bytes ||
        w->n_steps / MAX_STEPS_PER_BYTE > w->max_bytes) {
        return error_set(w->err, ERROR_INPUT, "its grammar is larger than the limit of %d bytes",
                         GRAMMAR_MAX_BYTES);
    }
    return ERROR_NONE;
}

size_t schema_spare_bytes(const schema_writer *w) {
    const size_t room_bytes = w->max_bytes - size_min(w->max_bytes, w->out->len + w->body->len);
    return *w->options.effort < MAX_SPARE_EFFORT
               ? size_min(room_bytes, GRAMMAR_MAX_BYTES) / SPARE_SHARE
               : 0;
}

/* The validator works within the writer's steps. */
static void begin_check(schema_writer *w) {
    const size_t max_steps = size_min(w->max_bytes, GRAMMAR_MAX_BYTES) * MAX_STEPS_PER_BYTE;
    w->checker.work.n_steps = 0;
    w->checker.work.max_steps = max_steps - size_min(max_steps, w->n_steps);
}

static error_code end_check(schema_writer *w, error_code code) {
    const error_code spent = schema_spend(w, w->checker.work.n_steps);
    return code == ERROR_NONE ? spent : code == ERROR_LIMIT ? ERROR_INPUT : code;
}

error_code conjunction_allows(schema_writer *w, const conjunction *c, value source, value v,
                              bool *is_allowed) {
    error_code code = ERROR_NONE;
    begin_check(w);
    w->checker.known_enum = source;
    *is_allowed = true;
    for (size_t i = 0; i < c->count && *is_allowed && code == ERROR_NONE; i++) {
        code = validator_test_part(&w->checker, c->parts[i], v, is_allowed);
    }
    return end_check(w, code);
}

error_code schema_matches(schema_writer *w, str source, str text, bool *is_found) {
    begin_check(w);
    return end_check(w, regex_search(&w->checker.work, source, text, is_found, w->err));
}

static error_code resolve(schema_writer *w, value reference, value *out) {
    if (reference.kind != VALUE_STRING) {
        return error_set(w->err, ERROR_INPUT, "$ref is %s, but must be a string",
                         value_kind_name(reference));
    }
    TRY(schema_spend(w, schema_follow_steps(reference.string)));
    *out = schema_follow(w->options.root, reference.string);
    if (out->kind == VALUE_UNDEFINED) {
        return error_set(w->err, ERROR_INPUT, "$ref '%.*s' points to nothing inside the schema",
                         STR_ARG(reference.string));
    }
    return ERROR_NONE;
}

/* Whether it says anything itself, beyond bringing in other schemas. */
static bool has_own_keywords(value schema) {
    static const char *const SILENT[] = {"$ref",    "allOf",       "$defs",    "definitions",
                                         "title",   "description", "default",  "examples",
                                         "$schema", "$id",         "$comment", "deprecated"};
    size_t n_silent = 0;
    for (size_t i = 0; i < COUNT_OF(SILENT); i++) {
        n_silent += value_get(schema, SILENT[i]).kind != VALUE_UNDEFINED;
    }
    return n_silent < value_count(schema);
}

static error_code add_at_depth(schema_writer *w, conjunction *c, value schema, size_t depth) {
    TRY(schema_spend(w, 16));
    if (!value_is_set(schema) || schema.kind == VALUE_BOOL) {
        c->is_false |= schema.kind == VALUE_BOOL && !schema.boolean;
        return ERROR_NONE;
    }
    if (schema.kind != VALUE_DICT) {
        return error_set(w->err, ERROR_INPUT, "a schema must be an object or a boolean, not %s",
                         value_kind_name(schema));
    }
    for (size_t i = 0; i < c->count; i++) {
        if (c->parts[i].dict == schema.dict) {
            return ERROR_NONE;
        }
    }
    if (c->count == SCHEMA_MAX_PARTS || depth == SCHEMA_MAX_PARTS) {
        return error_set(w->err, ERROR_INPUT,
                         "$ref, allOf and anyOf join more than the limit of %d schemas",
                         SCHEMA_MAX_PARTS);
    }
    if (has_own_keywords(schema)) {
        c->parts[c->count++] = schema;
    }
    static const char *const REFERENCES[] = {"$ref", "$dynamicRef", "$recursiveRef"};
    for (size_t i = 0; i < COUNT_OF(REFERENCES); i++) {
        if (value_is_set(value_get(schema, REFERENCES[i]))) {
            value target;
            TRY(resolve(w, value_get(schema, REFERENCES[i]), &target));
            TRY(add_at_depth(w, c, target, depth + 1));
        }
    }
    const value all = value_get(schema, "allOf");
    for (size_t i = 0; i < value_count(all); i++) {
        TRY(add_at_depth(w, c, value_at(all, i), depth + 1));
    }
    return ERROR_NONE;
}

error_code conjunction_add(schema_writer *w, conjunction *c, value schema) {
    const size_t n_parts = c->count;
    const error_code code = add_at_depth(w, c, schema, 0);
    if (code == ERROR_INPUT && w->options.is_loose) {
        c->count = n_parts; /* only this schema is left out, not the one around it */
        return schema_spend(w, 0);
    }
    return code;
}

value conjunction_get(const conjunction *c, const char *keyword) {
    value found = {0};
    for (size_t i = 0; i < c->count && found.kind == VALUE_UNDEFINED; i++) {
        found = value_get(c->parts[i], keyword);
    }
    return found;
}

static error_code read_count(schema_writer *w, value schema, const char *key, size_t *count) {
    const value given = value_get(schema, key);
    double number = 0;
    if (value_to_double(given, &number) && number >= 0) {
        *count = number > GRAMMAR_MAX_REPEATS ? SIZE_MAX : (size_t)number;
    } else if (value_is_set(given) && !w->options.is_loose) {
        return error_set(w->err, ERROR_INPUT, "%s must be a number from 0 up", key);
    }
    return ERROR_NONE;
}

error_code conjunction_counts(schema_writer *w, const conjunction *c, const char *min_key,
                              const char *max_key, size_t *min, size_t *max) {
    *min = 0;
    *max = SIZE_MAX;
    for (size_t i = 0; i < c->count; i++) {
        size_t own_min = 0, own_max = SIZE_MAX;
        TRY(read_count(w, c->parts[i], min_key, &own_min));
        TRY(read_count(w, c->parts[i], max_key, &own_max));
        *min = size_max(*min, own_min);
        *max = size_min(*max, own_max);
    }
    return *min < SIZE_MAX ? ERROR_NONE
                           : error_set(w->err, ERROR_INPUT, "%s is above the limit of %d", min_key,
                                       GRAMMAR_MAX_REPEATS);
}

const char *schema_new_name(schema_writer *w) {
    const char *name = arena_printf(w->mem, "%.*s-%zu", STR_ARG(w->name), w->n_rules++);
    return name != NULL ? name : "";
}

error_code schema_rule_for(schema_writer *w, const conjunction *c, const char **name) {
    if (c->is_false || (c->count == 0 && w->options.quote.len == 0)) {
        *name = c->is_false ? "json-none" : "json-value";
        return ERROR_NONE;
    }
    const value_dict *addresses[SCHEMA_MAX_PARTS] = {0};
    for (size_t i = 0; i < c->count; i++) {
        addresses[i] = c->parts[i].dict;
    }
    const str key = {(const char *)addresses, c->count * sizeof *addresses};
    value rule = value_get_str(w->rules, key);
    if (rule.kind == VALUE_UNDEFINED) {
        rule = value_text(schema_new_name(w));
        const value job = value_list_create(w->mem);
        value_push(w->mem, job, rule);
        for (size_t i = 0; i < c->count; i++) {
            value_push(w->mem, job, c->parts[i]);
        }
        value_push(w->mem, w->pending, job);
        value_set_str(w->mem, w->rules, value_str_copy(w->mem, key).string, rule);
    }
    *name = rule.string.ptr;
    return arena_failed(w->mem) ? error_memory(w->err) : ERROR_NONE;
}
