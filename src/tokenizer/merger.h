/* merger.h: one word to tokens, by merging the best pair of neighbours until none is left.
 * A long word is merged in windows, so time is linear and memory small. */
#pragma once
#include <stdatomic.h>

#include "tokenizer/vocab.h"

enum { MERGER_WINDOW_BYTES = 1 << 13 };

typedef struct merger_symbol merger_symbol;

/* The state of one encoding call. Set the first five fields and zero the rest. */
typedef struct {
    const vocab *vocab;
    /* [n_tokens]: the token's own bytes are known to encode as that token. Most words are one
     * token, so most skip merging. Shared between threads; it never changes a result. */
    atomic_bool *is_whole;
    bool whole_words; /* take that for granted */
    token_list *out;
    size_t window_bytes; /* it never changes a result */

    merger_symbol *symbols;
    uint64_t *heap; /* rank, then the left symbol's index */
    size_t n_heap;
    size_t capacity_symbols;
    size_t unknown_end; /* the length of `out` after its latest unknown token */
} merger;

/* `word` is shorter than 4 GiB. */
MUST_USE error_code merger_encode(merger *m, str word, error_info *err);
void merger_free(merger *m);
