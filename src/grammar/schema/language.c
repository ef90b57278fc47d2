/* language.c: explores the conditions' derivatives, and writes a rule for each state. */
#include "grammar/schema/language.h"

#include "grammar/grammar.h"
#include "grammar/schema/derivative.h"
#include "grammar/schema/spelling.h"

enum { MAX_INTERVALS = 4096, MAX_STATES = 4096, MAX_STEPS = 1 << 20, BYTES_PER_EDGE = 64 };

typedef struct {
    size_t target;
    const char *chars; /* a rule */
} edge;

typedef struct {
    term rest;
    pattern_context before;
    bool may_end;
    uint16_t *targets; /* [n_classes] */
    edge *edges;
    size_t n_edges;
    size_t distance;   /* to the nearest end; SIZE_MAX if there is none */
    const char *guard; /* on the length so far, for an edge that leads here; NULL if none may */
} state;

typedef struct {
    schema_writer *w;
    arena *mem;
    term_store store;
    /* Characters that no pattern tells apart form a class. A class is a union of intervals. */
    uint32_t starts[MAX_INTERVALS + 1];
    uint16_t classes[MAX_INTERVALS];
    uint16_t halves[2 * MAX_INTERVALS]; /* while classes are split: their new numbers, from 1 */
    size_t n_intervals, n_classes;
    state *states[MAX_STATES]; /* the first is the start, which is never entered again */
    size_t n_states, n_edges;
    bool has_boundary;
    value numbers; /* of the other states, by their terms and contexts */
    value chars;   /* the names of rules, by their text */
} automaton;

/* Classes */

static bool spend(automaton *a, size_t n_steps) {
    a->store.n_steps += n_steps;
    a->store.is_exhausted |= a->store.n_steps > a->store.max_steps || arena_failed(a->mem);
    return !a->store.is_exhausted;
}

static void split_at(automaton *a, uint32_t point) {
    size_t i = 0;
    for (size_t stride = MAX_INTERVALS; stride > 0; stride /= 2) {
        i += i + stride <= a->n_intervals && a->starts[i + stride] <= point ? stride : 0;
    }
    a->store.is_exhausted |= a->n_intervals == MAX_INTERVALS;
    if (spend(a, 1) && a->starts[i] != point && spend(a, (a->n_intervals - i) / 32)) {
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
    a->has_boundary |= node->kind == PATTERN_BOUNDARY || node->kind == PATTERN_NOT_BOUNDARY;
    if (node->n_ranges == 0 || !spend(a, 1 + a->n_intervals / 4)) {
        return;
    }
    for (size_t i = 0; i < node->n_ranges; i++) {
        split_at(a, node->ranges[i].low);
        split_at(a, node->ranges[i].high + 1);
    }
    uint16_t *numbers = memset(a->halves, 0, 2 * a->n_classes * sizeof *a->halves);
    a->n_classes = 0;
    for (size_t i = 0; i < a->n_intervals; i++) {
        uint16_t *number = &numbers[2 * a->classes[i] + pattern_has_char(node, a->starts[i])];
        *number = *number > 0 ? *number : (uint16_t)++a->n_classes;
        a->classes[i] = *number - 1;
    }
}

/* States */

static size_t add_state(automaton *a, term rest, pattern_context before) {
    state *s = arena_alloc(a->mem, 1, sizeof *s);
    uint16_t *targets = arena_alloc(a->mem, a->n_classes, sizeof *targets);
    a->store.is_exhausted |= a->n_states == MAX_STATES;
    if (!spend(a, a->n_intervals / 4) || s == NULL) {
        return 0;
    }
    *s = (state){.rest = rest,
                 .before = before,
                 .may_end = term_may_end(&a->store, rest, before),
                 .distance = SIZE_MAX,
                 .targets = targets};
    a->states[a->n_states] = s;
    return a->n_states++;
}

static size_t state_after(automaton *a, const state *from, uint32_t point) {
    const term rest = term_derive(&a->store, from->rest, point, from->before);
    const pattern_context before = a->has_boundary ? pattern_after(point) : PATTERN_AFTER_OTHER;
    const value key = value_int(2 * (int64_t)rest + (before == PATTERN_AFTER_WORD));
    const size_t index = value_find_key(a->numbers, key);
    if (index != SIZE_MAX) {
        return index + 1;
    }
    value_set_key(a->mem, a->numbers, key, value_null());
    return add_state(a, rest, before);
}

static void explore(automaton *a, const string_language *language) {
    term all = TERM_TRUE;
    for (size_t i = 0; i < language->n_conditions; i++) {
        const string_condition *condition = &language->conditions[i];
        refine_classes(a, condition->tree);
        all = term_require(&a->store, all, condition->tree, condition->is_negated);
    }
    add_state(a, all, PATTERN_AT_START);
    for (size_t from = 0; from < a->n_states && spend(a, 1); from++) {
        /* Classes are numbered in the order of their first intervals. */
        for (size_t i = 0, n_done = 0; n_done < a->n_classes && spend(a, 0); i++) {
            if (a->classes[i] == n_done) {
                state *s = a->states[from];
                s->targets[n_done++] = (uint16_t)state_after(a, s, a->starts[i]);
            }
        }
    }
}

static void find_distances(automaton *a) {
    for (bool has_changed = true; has_changed && spend(a, a->n_states * a->n_classes / 16);) {
        has_changed = false;
        for (size_t i = a->n_states; i-- > 0;) {
            state *s = a->states[i];
            for (size_t k = 0; k < a->n_classes; k++) {
                const size_t rest = a->states[s->targets[k]]->distance;
                const size_t distance = s->may_end ? 0 : rest + (rest < SIZE_MAX);
                has_changed |= distance < s->distance;
                s->distance = size_min(s->distance, distance);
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
    spell_chars(&text, char_set_ranges(&set), char_set_count(&set), w->spelling != SPELLING_JSON);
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
        if (i == s->n_edges && a->states[s->targets[k]]->distance < SIZE_MAX &&
            spend(a, a->n_intervals / 4 + 16)) {
            s->edges[s->n_edges++] = (edge){s->targets[k], chars_leading_to(a, s, s->targets[k])};
        }
    }
    a->n_edges += s->n_edges + 1;
}

/* Lengths. A state *fits* a length if, after so many characters, it can end within the bounds. */

typedef struct {
    size_t min, max; /* `max` is SIZE_MAX or at most GRAMMAR_MAX_REPEATS */
    bool *table;     /* [min][n_states]; from `min` on, the distance decides */
} lengths;

static bool fits(const automaton *a, const lengths *l, size_t index, size_t length) {
    const size_t distance = a->states[index]->distance;
    return length < l->min ? l->table[length * a->n_states + index]
                           : distance < SIZE_MAX && length + distance <= l->max;
}

static void fill_table(automaton *a, lengths *l) {
    l->table = arena_alloc(a->mem, l->min, a->n_states);
    a->store.n_steps += l->min * a->n_edges / 4;
    l->min = l->table != NULL ? l->min : 0;
    for (size_t length = l->min; length-- > 0;) {
        for (size_t i = 0; i < a->n_states; i++) {
            const state *s = a->states[i];
            for (const edge *e = s->edges; e < s->edges + s->n_edges; e++) {
                l->table[length * a->n_states + i] |= fits(a, l, e->target, length + 1);
            }
        }
    }
}

/* A choice of the runs of lengths from which one more character may lead to this state. */
static const char *guard_for(automaton *a, const lengths *l, size_t index) {
    strbuf text = {0};
    const size_t top = size_max(l->min, 1);
    for (size_t length = 1; length <= top; length++) {
        if (!fits(a, l, index, length)) {
            continue;
        }
        strbuf_printf(&text, "%s@within{%zu,", text.len > 0 ? "|" : "", length - 1);
        while (length < top && fits(a, l, index, length + 1)) {
            length++;
        }
        if (length < top || l->max < SIZE_MAX) {
            const size_t last = length < top ? length : l->max - a->states[index]->distance;
            strbuf_printf(&text, "%zu", last - 1);
        }
        strbuf_add_char(&text, '}');
    }
    const char *guard = text.len > 0 ? arena_copy(a->mem, text.ptr, text.len) : NULL;
    a->w->out->failed |= text.failed;
    strbuf_free(&text);
    return guard;
}

static void write_counting_state(const automaton *a, const lengths *l, const char *name,
                                 size_t index) {
    strbuf *out = a->w->out;
    const state *s = a->states[index];
    strbuf_printf(out, "%ss%zu ::= json-none", name, index);
    if (s->may_end && (index > 0 || l->min == 0)) {
        strbuf_printf(out, "|@within{%zu,}", l->min);
    }
    for (const edge *e = s->edges; e < s->edges + s->n_edges; e++) {
        const char *guard = a->states[e->target]->guard;
        if (guard != NULL) {
            strbuf_printf(out, "|(%s)%s @next{%zu}%ss%zu", guard, e->chars,
                          l->max < SIZE_MAX ? l->max : l->min, name, e->target);
        }
    }
    strbuf_add_char(out, '\n');
}

static void write_state(const automaton *a, const char *name, size_t index) {
    strbuf *out = a->w->out;
    const state *s = a->states[index];
    strbuf_printf(out, "%ss%zu ::=", name, index);
    for (const edge *e = s->edges; e < s->edges + s->n_edges; e++) {
        if (e->target == index) {
            strbuf_printf(out, " %s*", e->chars);
        }
    }
    strbuf_add(out, s->may_end ? STR(" (\"\"") : STR(" (json-none"));
    for (const edge *e = s->edges; e < s->edges + s->n_edges; e++) {
        if (e->target != index) {
            strbuf_printf(out, "|%s %ss%zu", e->chars, name, e->target);
        }
    }
    strbuf_add(out, STR(")\n"));
}

/* A language with gaps in its lengths, as that of (ab)*, can need many runs below `min`. */
static language_outcome write_states(automaton *a, lengths l, size_t spare_bytes,
                                     const char **rule) {
    const size_t n_bytes = a->w->out->len;
    const char *name = schema_new_name(a->w);
    fill_table(a, &l);
    if (!fits(a, &l, 0, 0)) {
        return LANGUAGE_EMPTY;
    }
    for (size_t i = 0; i < a->n_states; i++) {
        a->states[i]->guard = guard_for(a, &l, i);
    }
    for (size_t i = 0; i < a->n_states; i++) {
        if (l.min > 0 || l.max < SIZE_MAX) {
            write_counting_state(a, &l, name, i);
        } else {
            write_state(a, name, i);
        }
        if (l.min > 0 && a->w->out->len - n_bytes > spare_bytes) {
            strbuf_truncate(a->w->out, n_bytes);
            return write_states(a, (lengths){.max = l.max}, spare_bytes, rule);
        }
    }
    *rule = arena_printf(a->w->mem, "%ss0", name);
    return LANGUAGE_WRITTEN;
}

static language_outcome write_automaton(automaton *a, const string_language *language,
                                        const char **rule) {
    const size_t spare_bytes = schema_spare_bytes(a->w), n_bytes = a->w->out->len;
    a->store.max_steps = size_min(MAX_STEPS, 4 * spare_bytes);
    explore(a, language);
    find_distances(a);
    for (size_t i = 0; i < a->n_states && spend(a, 0); i++) {
        list_edges(a, a->states[i]);
    }
    if (!spend(a, 0) || a->w->out->len - n_bytes + a->n_edges * BYTES_PER_EDGE > spare_bytes) {
        return LANGUAGE_TOO_LARGE;
    }
    const lengths l = {
        .min = language->min <= a->store.max_steps / size_max(a->n_edges, 1) ? language->min : 0,
        .max = language->max <= GRAMMAR_MAX_REPEATS ? language->max : SIZE_MAX,
    };
    return write_states(a, l, spare_bytes, rule);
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
