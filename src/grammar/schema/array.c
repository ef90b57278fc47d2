/* array.c: items, tuples and their counts. */
#include "grammar/schema/writer.h"

/* Before draft 2020-12, a tuple was a list in `items`. */
static value tuple_of(value schema) {
    const value items = value_get(schema, "items");
    return items.kind == VALUE_LIST ? items : value_get(schema, "prefixItems");
}

static error_code item_at(schema_writer *w, const conjunction *c, size_t index, conjunction *item) {
    *item = (conjunction){0};
    for (size_t i = 0; i < c->count; i++) {
        const value tuple = tuple_of(c->parts[i]);
        const value items = value_get(c->parts[i], "items");
        const value rest =
            items.kind == VALUE_LIST ? value_get(c->parts[i], "additionalItems") : items;
        TRY(conjunction_add(w, item, index < value_count(tuple) ? value_at(tuple, index) : rest));
    }
    return ERROR_NONE;
}

/* Distinct items, where they come from a short list */

static error_code write_distinct(schema_writer *w, conjunction *item, size_t min, size_t max,
                                 bool *is_written) {
    value values;
    TRY(schema_list_values(w, item, GBNF_MAX_SET_MEMBERS, &values));
    const size_t n_values = value_count(values);
    *is_written = n_values > 0;
    if (!*is_written || min > n_values) {
        strbuf_add(w->body, *is_written ? STR("json-none") : STR(""));
        return ERROR_NONE;
    }
    strbuf_printf(w->body, "\"[\" %s @set{%zu,%zu}(%s", w->space, min, size_min(max, n_values),
                  w->comma);
    for (size_t i = 0; i < n_values; i++) {
        strbuf_add(w->body, STR(", ("));
        schema_write_constant(w, w->body, value_at(values, i));
        strbuf_add(w->body, STR(")?"));
    }
    strbuf_printf(w->body, ") %s \"]\"", w->space);
    return ERROR_NONE;
}

static bool is_unique(const conjunction *c) {
    bool found = false;
    for (size_t i = 0; i < c->count; i++) {
        const value flag = value_get(c->parts[i], "uniqueItems");
        found |= flag.kind == VALUE_BOOL && flag.boolean;
    }
    return found;
}

/* Any items */

/* A chain of rules, one for each of the first `n_placed` items; the last takes the others too. */
static error_code write_items(schema_writer *w, const conjunction *c, size_t n_placed, size_t min,
                              size_t max) {
    const char *name = schema_new_name(w);
    strbuf_printf(w->body, "\"[\" %s ( %s %s )%s \"]\"", w->space, name, w->space,
                  min == 0 ? "?" : "");
    for (size_t i = 0; i < n_placed; i++) {
        conjunction item;
        const char *rule = NULL;
        TRY(item_at(w, c, i, &item));
        TRY(schema_rule_for(w, &item, &rule));
        strbuf_printf(w->out, "%s ::= %s", name, rule);
        if (i + 1 < n_placed) {
            name = schema_new_name(w);
            strbuf_printf(w->out, " ( %s %s )%s", w->comma, name, i + 1 < min ? "" : "?");
        } else if (max > n_placed) {
            strbuf_printf(w->out, " ( %s %s )", w->comma, rule);
            gbnf_write_bounds(w->out, min - size_min(min, n_placed), max - n_placed);
        }
        strbuf_add_char(w->out, '\n');
    }
    return ERROR_NONE;
}

error_code schema_write_array(schema_writer *w, const conjunction *c) {
    size_t min = 0, max = 0, n_tuple = 0;
    TRY(conjunction_counts(w, c, "minItems", "maxItems", &min, &max));
    for (size_t i = 0; i < c->count; i++) {
        n_tuple = size_max(n_tuple, value_count(tuple_of(c->parts[i])));
    }
    conjunction rest;
    TRY(item_at(w, c, n_tuple, &rest));
    if (n_tuple > 0 && rest.count == 0 && !w->options.is_loose) {
        /* A tuple that says nothing of further items is meant to be whole, and to have none. */
        max = size_min(max, size_max(min, n_tuple));
        min = value_is_set(conjunction_get(c, "minItems")) ? min : max;
    }
    if (min > max || max == 0) {
        strbuf_add(w->body, min > max ? STR("json-none") : STR("\"[]\""));
        return ERROR_NONE;
    }
    bool is_written = false;
    if (n_tuple == 0 && is_unique(c) && !rest.is_false) {
        TRY(write_distinct(w, &rest, min, max, &is_written));
    }
    return is_written ? ERROR_NONE : write_items(w, c, size_min(n_tuple + 1, max), min, max);
}
