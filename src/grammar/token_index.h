/* token_index.h: a vocabulary, arranged for grammars.
 *
 * Text tokens are split into *slices* by the characters that they hold, and each slice has a trie.
 * Inside a string, a grammar takes whole slices, whose tries then need not be walked.
 * A *mask* has a bit for each token. Once prepared, any number of threads may read the index. */
#pragma once
#include "base/os.h"
#include "grammar/grammar.h"

enum { N_SLICES = 7, SLICE_MAX_CHARS = 16 };

/* In preorder. A second token with the same bytes repeats the last node. */
typedef struct {
    uint32_t token; /* or TOKEN_NONE */
    uint32_t skip;  /* the first node that is not below this one */
    uint32_t depth : 24;
    uint32_t byte : 8;
} trie_node;

typedef struct {
    /* Pairs of first and last ASCII characters; NULL in the last slice, which takes the rest. */
    const char *ranges;
    bool has_wide_chars; /* all those past ASCII */
    trie_node *nodes;
    size_t n_nodes;
    uint64_t *up_to; /* [SLICE_MAX_CHARS][n_words]: the tokens of at most 1, 2, ... characters */
} token_slice;

typedef struct {
    grammar_alphabet alphabet;
    size_t n_vocab;
    size_t n_words; /* of a mask */
    token_slice slices[N_SLICES];
    uint64_t *ongoing; /* the tokens that do not end a reply */
    uint32_t *ends;
    size_t n_ends;
    arena *mem; /* NULL until it is prepared */
    os_monitor *monitor;
} token_index;

/* Quick: the work is left until a grammar needs it. `n_vocab` is the model's. */
MUST_USE error_code token_index_create(const tokenizer *tok, size_t n_vocab, token_index **out,
                                       error_info *err);
void token_index_destroy(token_index *index);
/* Any thread, before it reads the index. */
MUST_USE error_code token_index_prepare(token_index *index, error_info *err);

/* The bytes that a token gives a grammar: none if it is a control token or ends a reply. */
str token_index_text(const token_index *index, uint32_t token);
/* The longest token that `text` begins with, or TOKEN_NONE. */
uint32_t token_index_longest(const token_index *index, str text);

static inline bool mask_has(const uint64_t *mask, uint32_t token) {
    return (mask[token / 64] >> token % 64 & 1) != 0;
}

static inline void mask_add(uint64_t *mask, uint32_t token) {
    mask[token / 64] |= (uint64_t)1 << token % 64;
}

static inline void mask_remove(uint64_t *mask, uint32_t token) {
    mask[token / 64] &= ~((uint64_t)1 << token % 64);
}
