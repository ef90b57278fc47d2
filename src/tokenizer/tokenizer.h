/* tokenizer.h: text to token ids and back. Once created, any number of threads may use it. */
#pragma once
#include "base/error.h"
#include "base/value.h"

typedef struct tokenizer tokenizer;

#define TOKEN_NONE UINT32_MAX

/* Starts as {0}. */
typedef struct {
    uint32_t *ids;
    size_t n_ids;
    size_t capacity_ids;
} token_list;

MUST_USE error_code token_list_append(token_list *list, const uint32_t *ids, size_t n_ids,
                                      error_info *err);
void token_list_free(token_list *list);

typedef struct {
    bool add_special;   /* BOS and EOS, where the model wants them and the text lacks them */
    bool parse_special; /* control tokens match */
    /* A text_origin for each byte, which narrows what matches; NULL is all ORIGIN_TEMPLATE. */
    const uint8_t *origins;
    /* Unless it is 0: once `out` holds more ids than this, the rest of the text may be left out. */
    size_t enough_tokens;
} encode_options;

/* From a model file's `tokenizer.*` keys. It keeps nothing of `metadata`. */
MUST_USE error_code tokenizer_create(value metadata, tokenizer **out, error_info *err);
void tokenizer_destroy(tokenizer *tok);

/* Appends to `out`, in time linear in the text. Any bytes are accepted. */
MUST_USE error_code tokenizer_encode(const tokenizer *tok, str text, const encode_options *options,
                                     token_list *out, error_info *err);
/* Appends the text of `ids`, undoing the space that encoding puts first. Control tokens are
 * written only with `show_control`. An unknown id is an error. */
MUST_USE error_code tokenizer_decode(const tokenizer *tok, const uint32_t *ids, size_t n_ids,
                                     bool show_control, strbuf *out, error_info *err);

size_t tokenizer_vocab_size(const tokenizer *tok);
/* A token's raw bytes, which may be part of a character; for a control token, its spelling.
 * Empty for an id past the vocabulary. Never allocates. */
str tokenizer_piece(const tokenizer *tok, uint32_t id);
size_t tokenizer_max_piece_bytes(const tokenizer *tok);
/* The control or user-defined token with this spelling, or TOKEN_NONE. */
uint32_t tokenizer_find_special(const tokenizer *tok, str spelling);

bool tokenizer_is_control(const tokenizer *tok, uint32_t id);
/* Whether the model's files ban it from replies. */
bool tokenizer_is_suppressed(const tokenizer *tok, uint32_t id);
bool tokenizer_is_end(const tokenizer *tok, uint32_t id); /* whether it ends a reply */
uint32_t tokenizer_bos(const tokenizer *tok);             /* or TOKEN_NONE */
uint32_t tokenizer_eos(const tokenizer *tok);             /* or TOKEN_NONE */
bool tokenizer_adds_bos(const tokenizer *tok);
