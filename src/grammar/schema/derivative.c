/* derivative.c: a term is a reduced, ordered binary decision diagram. Its variables are places in
 * patterns, each of which is true if the rest of the string matches from there. */
#include "grammar/schema/derivative.h"

#include "base/mem.h"

enum { MIN_BUCKETS = 256, MAX_BUCKETS = 1 << 20, MAX_DEPTH = 1000 };

/* A symbol is a character or the end, with its pattern_context above it. */
enum { SYMBOL_END = CHAR_MAX_POINT + 1, CONTEXT_UNIT = 1 << 24 };

/* Places count from 1. At this one the pattern has matched, whatever follows. */
enum { MATCHED = 0 };

#define WITH_SIBLINGS UINT32_MAX

typedef struct {
    const pattern *node;
    uint32_t count; /* of a repeat's rounds so far; or WITH_SIBLINGS, inside a sequence */
    uint32_t next;  /* the place after it */
    bool is_open;   /* its derivative is being taken */
} place;

typedef struct {
    uint32_t place; /* above those of both branches */
    term yes, no;
} decision;

typedef enum { FREE, PLACE, DECISION, CHOICE, PLACE_DERIVATIVE, TERM_DERIVATIVE } entry_kind;

typedef struct term_entry {
    uint64_t a;
    uint32_t b, c;
    entry_kind kind;
    uint32_t result;
} entry;

/* One table both numbers things and remembers results. */

static entry *bucket_of(const term_store *s, entry key) {
    uint64_t hash = (key.a * 0x9E3779B97F4A7C15 + key.b) * 0xC2B2AE3D27D4EB4F;
    hash = (hash + key.c * 8ULL + key.kind) * 0x9E3779B97F4A7C15;
    for (size_t i = hash >> 40;; i++) {
        entry *e = &s->table[i & (s->n_buckets - 1)];
        if (e->kind == FREE ||
            (e->kind == key.kind && e->a == key.a && e->b == key.b && e->c == key.c)) {
            return e;
        }
    }
}

static bool spend(term_store *s) {
    s->is_out_of_memory |= s->places.failed || s->decisions.failed;
    s->is_exhausted |= ++s->n_steps > s->max_steps || s->depth > MAX_DEPTH || s->is_out_of_memory;
    return !s->is_exhausted;
}

/* Also true, with a result of 0, once the store is exhausted. */
static bool recall(term_store *s, entry key, uint32_t *result) {
    const entry *found = spend(s) && s->table != NULL ? bucket_of(s, key) : &(entry){0};
    *result = found->result;
    return found->kind != FREE || s->is_exhausted;
}

static void grow(term_store *s) {
    const size_t n_old = s->n_buckets, n_new = size_max(2 * n_old, MIN_BUCKETS);
    entry *old = s->table, *table = n_new <= MAX_BUCKETS ? mem_alloc(n_new, sizeof *table) : NULL;
    if (table == NULL) {
        s->is_exhausted = true;
        s->is_out_of_memory |= n_new <= MAX_BUCKETS;
        return;
    }
    s->table = table;
    s->n_buckets = n_new;
    for (size_t i = 0; i < n_old; i++) {
        if (old[i].kind != FREE) {
            *bucket_of(s, old[i]) = old[i];
        }
    }
    mem_free(old);
}

static uint32_t remember(term_store *s, entry key, size_t result) {
    if (spend(s) && 2 * s->n_entries >= s->n_buckets) {
        grow(s);
    }
    if (s->is_exhausted) {
        return 0;
    }
    key.result = (uint32_t)result;
    *bucket_of(s, key) = key;
    s->n_entries++;
    return key.result;
}

void term_store_free(term_store *store) {
    strbuf_free(&store->places);
    strbuf_free(&store->decisions);
    mem_free(store->table);
}

/* Diagrams */

static decision decision_of(const term_store *s, term t) {
    return t > TERM_TRUE ? ((const decision *)(const void *)s->decisions.ptr)[t - 2]
                         : (decision){MATCHED, t, t};
}

static term decide(term_store *s, decision d) {
    const entry key = {d.place, d.yes, d.no, DECISION, 0};
    term known = d.yes;
    if (d.yes == d.no || recall(s, key, &known)) {
        return known;
    }
    strbuf_add(&s->decisions, (str){(const char *)&d, sizeof d});
    return remember(s, key, s->decisions.len / sizeof d + 1);
}

/* `yes` where `test` holds, and `no` elsewhere. */
static term choose(term_store *s, term test, term yes, term no) {
    if (test <= TERM_TRUE || yes == no) {
        return test == TERM_TRUE ? yes : no;
    }
    const entry key = {test, yes, no, CHOICE, 0};
    term known = test;
    if ((yes == TERM_TRUE && no == TERM_FALSE) || recall(s, key, &known)) {
        return known;
    }
    const term terms[] = {test, yes, no};
    decision top = {0}, parts[3];
    for (size_t i = 0; i < 3; i++) {
        top.place = (uint32_t)size_max(top.place, decision_of(s, terms[i]).place);
    }
    for (size_t i = 0; i < 3; i++) {
        parts[i] = decision_of(s, terms[i]);
        parts[i] = parts[i].place == top.place ? parts[i] : (decision){0, terms[i], terms[i]};
    }
    s->depth++;
    top.yes = choose(s, parts[0].yes, parts[1].yes, parts[2].yes);
    top.no = choose(s, parts[0].no, parts[1].no, parts[2].no);
    s->depth--;
    return remember(s, key, decide(s, top));
}

/* Places */

static place *place_at(const term_store *s, uint32_t number) {
    return (place *)(void *)s->places.ptr + (number - 1);
}

static uint32_t place_for(term_store *s, const pattern *node, uint32_t count, uint32_t next) {
    const entry key = {(uintptr_t)node, count, next, PLACE, 0};
    uint32_t known = 0;
    if (recall(s, key, &known)) {
        return known;
    }
    const place p = {node, count, next, false};
    strbuf_add(&s->places, (str){(const char *)&p, sizeof p});
    return remember(s, key, s->places.len / sizeof p);
}

static term term_of(term_store *s, uint32_t number) {
    return number == MATCHED ? TERM_TRUE : decide(s, (decision){number, TERM_TRUE, TERM_FALSE});
}

static term derive_node(term_store *s, place p, uint32_t symbol);

/* A repeat of something empty leads back to its own place, which adds no way to match. What was
 * found inside such a cycle is only a part, and is not remembered. */
static term derive_place(term_store *s, uint32_t number, uint32_t symbol) {
    const entry key = {number, symbol, 0, PLACE_DERIVATIVE, 0};
    term result = TERM_TRUE;
    if (number == MATCHED || recall(s, key, &result)) {
        return result;
    }
    if (place_at(s, number)->is_open) {
        s->n_cycles++;
        return TERM_FALSE;
    }
    const size_t n_cycles = s->n_cycles;
    place_at(s, number)->is_open = true;
    result = derive_node(s, *place_at(s, number), symbol);
    place_at(s, number)->is_open = false;
    return s->n_cycles == n_cycles ? remember(s, key, result) : result;
}

static term derive_repeat(term_store *s, place p, uint32_t symbol) {
    const bool has_enough = p.count >= p.node->min;
    const term left = has_enough ? derive_place(s, p.next, symbol) : TERM_FALSE;
    if (p.count >= p.node->max) {
        return left;
    }
    const uint32_t count = p.count + (!has_enough || p.node->max != SIZE_MAX);
    const place round = {.node = p.node->first, .next = place_for(s, p.node, count, p.next)};
    return choose(s, derive_node(s, round, symbol), TERM_TRUE, left);
}

static term derive_by_kind(term_store *s, place p, uint32_t symbol) {
    const uint32_t point = symbol % CONTEXT_UNIT;
    const pattern_context before = (pattern_context)(symbol / CONTEXT_UNIT);
    const pattern *child = p.node->first;
    term found = TERM_FALSE;
    switch (p.node->kind) {
    case PATTERN_CHARS:
        return pattern_has_char(p.node, point) ? term_of(s, p.next) : TERM_FALSE;
    case PATTERN_SEQUENCE:
        return child != NULL ? derive_node(s, (place){child, WITH_SIBLINGS, p.next, false}, symbol)
                             : derive_place(s, p.next, symbol);
    case PATTERN_CHOICE:
        for (; child != NULL && !s->is_exhausted; child = child->next) {
            const term own = derive_node(s, (place){.node = child, .next = p.next}, symbol);
            found = choose(s, own, TERM_TRUE, found);
        }
        return found;
    case PATTERN_REPEAT:
        return derive_repeat(s, p, symbol);
    case PATTERN_START:
        return before == PATTERN_AT_START ? derive_place(s, p.next, symbol) : TERM_FALSE;
    case PATTERN_END:
        return point == SYMBOL_END ? derive_place(s, p.next, symbol) : TERM_FALSE;
    case PATTERN_BOUNDARY:
    case PATTERN_NOT_BOUNDARY:
        return (pattern_has_char(p.node, point) != (before == PATTERN_AFTER_WORD)) ==
                       (p.node->kind == PATTERN_BOUNDARY)
                   ? derive_place(s, p.next, symbol)
                   : TERM_FALSE;
    default:
        found = derive_node(s, (place){.node = child, .next = MATCHED}, symbol);
        return p.node->kind == PATTERN_AHEAD
                   ? choose(s, found, derive_place(s, p.next, symbol), TERM_FALSE)
                   : choose(s, found, TERM_FALSE, derive_place(s, p.next, symbol));
    }
}

static term derive_node(term_store *s, place p, uint32_t symbol) {
    if (p.count == WITH_SIBLINGS) {
        p.next = p.node->next != NULL ? place_for(s, p.node->next, WITH_SIBLINGS, p.next) : p.next;
        p.count = 0;
    }
    s->depth++;
    const term result = spend(s) ? derive_by_kind(s, p, symbol) : TERM_FALSE;
    s->depth--;
    return result;
}

/* Terms */

static term derive(term_store *s, term t, uint32_t symbol) {
    const entry key = {t, symbol, 0, TERM_DERIVATIVE, 0};
    term known = t;
    if (t <= TERM_TRUE || recall(s, key, &known)) {
        return known;
    }
    const decision d = decision_of(s, t);
    s->depth++;
    const term test = derive_place(s, d.place, symbol);
    const term yes = test != TERM_FALSE ? derive(s, d.yes, symbol) : TERM_FALSE;
    const term no = test != TERM_TRUE ? derive(s, d.no, symbol) : TERM_FALSE;
    s->depth--;
    return remember(s, key, choose(s, test, yes, no));
}

static bool is_anchored(const pattern *tree) {
    return tree->kind == PATTERN_SEQUENCE && tree->first != NULL &&
           tree->first->kind == PATTERN_START;
}

term term_require(term_store *store, term rest, const pattern *tree, bool is_negated) {
    static const char_range everything = {0, CHAR_MAX_POINT};
    static pattern any_char = {.kind = PATTERN_CHARS, .ranges = &everything, .n_ranges = 1};
    static const pattern any_text = {.kind = PATTERN_REPEAT, .max = SIZE_MAX, .first = &any_char};
    const uint32_t own = place_for(store, tree, 0, MATCHED);
    const term found =
        term_of(store, is_anchored(tree) ? own : place_for(store, &any_text, 0, own));
    return choose(store, found, is_negated ? TERM_FALSE : rest, is_negated ? rest : TERM_FALSE);
}

term term_derive(term_store *store, term t, uint32_t point, pattern_context before) {
    return derive(store, t, point + (uint32_t)before * CONTEXT_UNIT);
}

bool term_may_end(term_store *store, term t, pattern_context before) {
    return term_derive(store, t, SYMBOL_END, before) == TERM_TRUE;
}
