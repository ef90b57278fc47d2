/* language.c: explores the conditions' derivatives, and writes a rule for each state and length. */
#include "grammar/schema/language.h"

#include "base/json.h"
#include "grammar/grammar.h"
#include "grammar/schema/derivative.h"

enum { MAX_INTERVALS = 512, MAX_STATES = 4096, MAX_STEPS = 1 << 20, BYTES_PER_EDGE = 48 };

typedef struct {
    size_t target;
    const char *chars; /* a rule */
} edge;

typedef struct {
    term rest;
    bool may_end;
    uint16_t *targets; /* [n_classes] */
    bool is_live;      /* some string leads from here to an end */
    edge *edges;
    size_t n_edges;
} state;

typedef struct {
    schema_writer *w;
    arena *mem;
    term_store store;
    /* Characters that no pattern tells apart form a class. A class is a union of intervals. */
    uint32_t starts[MAX_INTERVALS + 1];
    uint16_t classes[MAX_INTERVALS];
    size_t n_intervals, n_classes;
    state *states[MAX_STATES]; /* the first is the start, which is never entered again */
    size_t n_states, n_edges;
    value numbers; /* of the other states, by their terms */
    value chars;   /* the names of rules, by their text */
} automaton;

static bool needs_escape(uint32_t point) {
    return point < ' ' || point == '"' || point == '\\';
}

static void write_raw_chars(strbuf *to, const char_range *ranges, size_t n_ranges) {
    strbuf_add_char(to, '[');
    for (const char_range *range = ranges; range < ranges + n_ranges; range++) {
        gbnf_write_char(to, range->low);
        strbuf_add_char(to, '-');
        gbnf_write_char(to, range->high);
    }
    strbuf_add_char(to, ']');
}

/* Control characters that have no short escape are offered only if there is nothing else. */
void language_write_chars(strbuf *to, const char_range *ranges, size_t n_ranges, bool is_raw) {
    if (is_raw) {
        write_raw_chars(to, ranges, n_ranges);
        return;
    }
    const bool is_all_control = n_ranges == 0 || ranges[n_ranges - 1].high < ' ';
    strbuf_add(to, STR("( ["));
    for (const char_range *range = ranges; range < ranges + n_ranges; range++) {
        for (uint32_t low = range->low; low <= range->high; low++) {
            const uint32_t stop = low < '"' ? '"' - 1 : low < '\\' ? '\\' - 1 : CHAR_MAX_POINT;
            const uint32_t high = stop < range->high ? stop : range->high;
            if (!needs_escape(low)) {
                gbnf_write_char(to, low);
                if (high > low) {
                    strbuf_add_char(to, '-');
                    gbnf_write_char(to, high);
                }
                low = high;
            }
        }
    }
    strbuf_add_char(to, ']');
    for (const char_range *range = ranges; range < ranges + n_ranges; range++) {
        for (uint32_t point = range->low; point <= range->high && point <= '\\'; point++) {
            char escape[JSON_ESCAPE_BYTES];
            const size_t n_bytes = needs_escape(point) ? json_escape(point, false, escape) : 0;
            if (n_bytes == 2 || (n_bytes > 0 && is_all_control)) {
                strbuf_add(to, STR(" | "));
                gbnf_write_literal(to, (str){escape, n_bytes});
            }
        }
    }
    strbuf_add(to, STR(" )"));
}

/* Classes */

static bool spend(automaton *a, size_t n_steps) {
    a->store.n_steps += n_steps;
    a->store.is_exhausted |= a->store.n_steps > a->store.max_steps || arena_failed(a->mem);
    return !a->store.is_exhausted;
}

static void split_at(automaton *a, uint32_t point) {
    size_t i = a->n_intervals;
    while (a->starts[i] > point) {
        i--;
    }
    a->store.is_exhausted |= a->n_intervals == MAX_INTERVALS;
    if (spend(a, 1 + a->n_intervals / 32) && a->starts[i] != point) {
        memmove(&a->starts[i + 1], &a->starts[i], (a->n_intervals + 1 - i) * sizeof *a->starts);
        memmove(&a->classes[i + 1], &a->classes[i], (a->n_intervals - i) * sizeof *a->classes);
        a->starts[i + 1] = point;
        a->n_intervals++;
    }
}

static void refine_classes(automaton *a, const pattern *node) {
    for (const pattern *child = node->first; child != NULL; child = child->next) {
        refine_classes(a, child);
    }
    if (node->kind != PATTERN_CHARS || !spend(a, 1 + a->n_intervals / 4)) {
        return;
    }
    for (size_t i = 0; i < node->n_ranges; i++) {
        split_at(a, node->ranges[i].low);
        split_at(a, node->ranges[i].high + 1);
    }
    uint16_t numbers[2 * MAX_INTERVALS] = {0}; /* from 1, for each half of each class */
    a->n_classes = 0;
    for (size_t i = 0; i < a->n_intervals; i++) {
        uint16_t *number = &numbers[2 * a->classes[i] + pattern_has_char(node, a->starts[i])];
        *number = *number > 0 ? *number : (uint16_t)++a->n_classes;
        a->classes[i] = *number - 1;
    }
}

/* States */

static size_t add_state(automaton *a, term rest) {
    state *s = arena_alloc(a->mem, 1, sizeof *s);
    uint16_t *targets = arena_alloc(a->mem, a->n_classes, sizeof *targets);
    a->store.is_exhausted |= a->n_states == MAX_STATES;
    if (!spend(a, a->n_intervals / 4) || s == NULL) {
        return 0;
    }
    *s = (state){.rest = rest,
                 .may_end = term_may_end(&a->store, rest, a->n_states == 0),
                 .targets = targets};
    a->states[a->n_states] = s;
    return a->n_states++;
}

static size_t state_for(automaton *a, term rest) {
    const size_t index = value_find_key(a->numbers, value_int(rest));
    if (index != SIZE_MAX) {
        return index + 1;
    }
    value_set_key(a->mem, a->numbers, value_int(rest), value_null());
    return add_state(a, rest);
}

static void explore(automaton *a, const string_language *language) {
    term all = TERM_TRUE;
    for (size_t i = 0; i < language->n_conditions; i++) {
        const string_condition *condition = &language->conditions[i];
        refine_classes(a, condition->tree);
        all = term_require(&a->store, all, condition->tree, condition->is_negated);
    }
    add_state(a, all);
    for (size_t from = 0; from < a->n_states && spend(a, 1); from++) {
        /* Classes are numbered in the order of their first intervals. */
        for (size_t i = 0, n_done = 0; n_done < a->n_classes && spend(a, 0); i++) {
            if (a->classes[i] == n_done) {
                const term rest =
                    term_derive(&a->store, a->states[from]->rest, a->starts[i], from == 0);
                a->states[from]->targets[n_done++] = (uint16_t)state_for(a, rest);
            }
        }
    }
}

static void find_live_states(automaton *a) {
    for (bool has_grown = true; has_grown && spend(a, a->n_states * a->n_classes / 16);) {
        has_grown = false;
        for (size_t i = a->n_states; i-- > 0;) {
            state *s = a->states[i];
            for (size_t k = 0; k < a->n_classes && !s->is_live; k++) {
                s->is_live = s->may_end || a->states[s->targets[k]]->is_live;
                has_grown |= s->is_live;
            }
        }
    }
}

/* Rules */

static const char *chars_leading_to(automaton *a, const state *from, size_t target) {
    schema_writer *w = a->w;
    char_set set = {0};
    strbuf text = {0};
    for (size_t i = 0; i < a->n_intervals; i++) {
        if (from->targets[a->classes[i]] == target) {
            char_set_add(&set, a->starts[i], a->starts[i + 1] - 1);
        }
    }
    char_set_settle(&set, false);
    language_write_chars(&text, char_set_ranges(&set), char_set_count(&set),
                         w->spelling != SPELLING_JSON);
    value name = value_get_str(a->chars, strbuf_str(&text));
    if (!value_is_set(name)) {
        name = value_text(schema_new_name(w));
        value_set_str(a->mem, a->chars, value_str_copy(a->mem, strbuf_str(&text)).string, name);
        strbuf_printf(w->out, "%s ::= %s\n", name.string.ptr, strbuf_str(&text).ptr);
    }
    w->out->failed |= text.failed || set.storage.failed;
    strbuf_free(&text);
    strbuf_free(&set.storage);
    return name.string.ptr;
}

static void list_edges(automaton *a, state *s) {
    s->edges = arena_alloc(a->mem, a->n_classes, sizeof *s->edges);
    for (size_t k = 0; k < a->n_classes && spend(a, 0); k++) {
        size_t i = 0;
        while (i < s->n_edges && s->edges[i].target != s->targets[k]) {
            i++;
        }
        if (i == s->n_edges && a->states[s->targets[k]]->is_live &&
            spend(a, a->n_intervals / 4 + 16)) {
            s->edges[s->n_edges++] = (edge){s->targets[k], chars_leading_to(a, s, s->targets[k])};
        }
    }
    a->n_edges += s->n_edges + 1;
}

/* Lengths are counted up to `max`; without one, only up to `min`. */
static void write_state(const automaton *a, const char *name, size_t index, size_t length,
                        size_t min, size_t max) {
    strbuf *out = a->w->out;
    const state *s = a->states[index];
    const size_t n_edges = length < max ? s->n_edges : 0;
    const size_t next = length + (max < SIZE_MAX || length < min);
    strbuf_printf(out, "%ss%zun%zu ::=", name, index, length);
    for (const edge *e = s->edges; e < s->edges + n_edges; e++) {
        if (e->target == index && next == length) {
            strbuf_printf(out, " %s*", e->chars);
        }
    }
    strbuf_add(out, s->may_end && length >= min ? STR(" (\"\"") : STR(" (json-none"));
    for (const edge *e = s->edges; e < s->edges + n_edges; e++) {
        if (e->target != index || next != length) {
            strbuf_printf(out, "|%s %ss%zun%zu", e->chars, name, e->target, next);
        }
    }
    strbuf_add(out, STR(")\n"));
}

static const char *write_states(automaton *a, size_t min, size_t max, size_t max_lengths) {
    max = max < max_lengths ? max : SIZE_MAX;
    min = min < max_lengths ? min : 0;
    const char *name = schema_new_name(a->w);
    for (size_t length = 0; length <= (max < SIZE_MAX ? max : min); length++) {
        for (size_t i = length > 0; i < a->n_states; i++) {
            if (a->states[i]->is_live) {
                write_state(a, name, i, length, min, max);
            }
        }
    }
    return arena_printf(a->w->mem, "%ss0n0", name);
}

static language_outcome write_automaton(automaton *a, const string_language *language,
                                        const char **rule) {
    const size_t spare_bytes = schema_spare_bytes(a->w), n_bytes = a->w->out->len;
    a->store.max_steps = size_min(MAX_STEPS, 4 * spare_bytes);
    explore(a, language);
    find_live_states(a);
    for (size_t i = 0; i < a->n_states && spend(a, 0); i++) {
        list_edges(a, a->states[i]);
    }
    const size_t max_lengths = spare_bytes / (size_max(a->n_edges, 1) * BYTES_PER_EDGE);
    if (!spend(a, 0) || max_lengths == 0 || a->w->out->len - n_bytes > spare_bytes) {
        return LANGUAGE_TOO_LARGE;
    }
    if (!a->states[0]->is_live) {
        return LANGUAGE_EMPTY;
    }
    *rule = write_states(a, language->min, language->max, max_lengths);
    return LANGUAGE_WRITTEN;
}

error_code language_write(schema_writer *w, const string_language *language, const char **rule,
                          language_outcome *outcome) {
    arena *mem = arena_create();
    automaton *a = mem != NULL ? arena_alloc(mem, 1, sizeof *a) : NULL;
    bool has_failed = a == NULL;
    if (a != NULL) {
        const size_t n_bytes = w->out->len;
        a->w = w;
        a->mem = mem;
        a->starts[1] = CHAR_MAX_POINT + 1;
        a->n_intervals = a->n_classes = 1;
        a->numbers = value_dict_create(mem);
        a->chars = value_dict_create(mem);
        *outcome = write_automaton(a, language, rule);
        strbuf_truncate(w->out, *outcome == LANGUAGE_WRITTEN ? w->out->len : n_bytes);
        *w->options.effort += a->store.n_steps;
        has_failed = a->store.is_out_of_memory || arena_failed(mem) || arena_failed(w->mem);
        term_store_free(&a->store);
    }
    arena_destroy(mem);
    return has_failed ? error_memory(w->err) : ERROR_NONE;
}
