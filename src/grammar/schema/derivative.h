/* derivative.h: patterns, read one character at a time without backtracking.
 *
 * A term says what the rest of a string must satisfy. Its derivative by a character says the same
 * of what follows that character. Terms are closed under "and" and "not", so they cover look-ahead
 * and several patterns at once, and they are numbered canonically, so they serve as the states of
 * an automaton. */
#pragma once
#include "grammar/schema/pattern.h"

typedef uint32_t term;

enum { TERM_FALSE, TERM_TRUE };

/* Starts as {0} with `max_steps`. Once `is_exhausted` is set, results mean nothing. */
typedef struct {
    size_t n_steps, max_steps;
    bool is_exhausted; /* of steps, depth, room or memory */
    bool is_out_of_memory;

    strbuf places, decisions;
    struct term_entry *table;
    size_t n_entries, n_buckets;
    size_t depth, n_cycles;
} term_store;

void term_store_free(term_store *store);

/* `rest`, and that `tree` is found somewhere in the string; or that it is not. */
term term_require(term_store *store, term rest, const pattern *tree, bool is_negated);
term term_derive(term_store *store, term t, uint32_t point, pattern_context before);
bool term_may_end(term_store *store, term t, pattern_context before);
