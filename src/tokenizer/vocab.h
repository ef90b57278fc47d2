/* vocab.h: the tokens of a model: their bytes, their roles, and which pairs of them merge.
 * Read-only once loaded. It lives in the arena that it was loaded into. */
#pragma once
#include "format/hf/tokenizer_rules.h"
#include "tokenizer/tokenizer.h"

#define RANK_NONE UINT32_MAX

typedef struct {
    const char *bytes;
    uint32_t n_bytes;
    uint8_t type; /* a token_type */
    /* The last text_origin that may give this token. Merges give only ORIGIN_USER's tokens. */
    uint8_t max_origin;
    bool is_end;
    bool is_suppressed;
    bool lstrip, rstrip; /* a special token takes in the white space before, or after, it */
} vocab_token;

/* What two neighbours become. Lower ranks merge first; RANK_NONE never does. */
typedef struct {
    uint32_t rank;
    uint32_t id;
} vocab_merge;

typedef struct vocab_pair vocab_pair;

typedef struct {
    bool byte_level; /* otherwise SentencePiece */
    bool is_gemma4;  /* SentencePiece's spellings, with merges and rules of its own */
    vocab_token *tokens;
    size_t n_tokens;
    size_t max_piece_bytes;
    uint32_t bos, eos, unknown; /* or TOKEN_NONE */
    uint32_t byte_ids[256];     /* or TOKEN_NONE */

    uint64_t *index; /* open addressing: half of the bytes' hash, then id + 1 */
    size_t index_mask;
    vocab_pair *pairs; /* the file's merge list, by open addressing; NULL without one */
    size_t pairs_mask;
    uint32_t *score_ranks; /* [n_tokens], in place of `pairs` */
} vocab;

MUST_USE error_code vocab_load(arena *mem, value metadata, vocab *out, error_info *err);

/* The text token with these bytes, or TOKEN_NONE. */
uint32_t vocab_find(const vocab *v, str bytes);
/* `joined` is the text of both neighbours. Either id may be TOKEN_NONE. */
vocab_merge vocab_merge_of(const vocab *v, uint32_t left, uint32_t right, str joined);

static inline str vocab_piece(const vocab *v, uint32_t id) {
    return (str){v->tokens[id].bytes, v->tokens[id].n_bytes};
}

static inline bool vocab_is_control(const vocab *v, uint32_t id) {
    return v->tokens[id].type == TOKEN_CONTROL || v->tokens[id].type == TOKEN_UNKNOWN;
}
