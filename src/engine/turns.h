/* turns.h: the little that the engine knows of messages, all of it from the spelling of tokens. */
#pragma once
#include "tokenizer/tokenizer.h"

enum { MAX_TURN_STARTS = 32 };

typedef struct {
    uint32_t ids[MAX_TURN_STARTS];
    size_t count;
} turn_starts;

turn_starts turns_find_starts(const tokenizer *tok);
/* Whether the message that `ids` begin with is a user's, and not a tool's result. */
bool turns_is_users(const tokenizer *tok, const uint32_t *ids, size_t n_ids);
/* The tokens before the first reply to a user; all of them if there is none. */
size_t turns_count_opening(const tokenizer *tok, const uint32_t *ids, size_t n_ids);
/* Whether the message that holds token `index`, or a later one, is a user's. */
bool turns_has_users_from(const tokenizer *tok, const uint32_t *ids, size_t n_ids, size_t index);
/* The spelling of `ids`, as far as it fits in `buffer`. */
str turns_spell(const tokenizer *tok, const uint32_t *ids, size_t n_ids, char *buffer,
                size_t capacity_bytes);
