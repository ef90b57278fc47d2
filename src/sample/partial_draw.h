/* partial_draw.h: a draw from a row's best logits alone, which is either the very token that the
 * whole row gives, or none.
 *
 * Tokens above the row's ceiling are *known*. Of the *hidden* ones it is only known that they do
 * not exceed it, which holds as long as no edit raises a logit. */
#pragma once
#include "sample/shortlist.h"
#include "tokenizer/tokenizer.h"

#define TOKEN_UNPROVEN (TOKEN_NONE - 2)

/* Top-k, top-p and then the draw among the tokens at or above `floor`, at the list's temperature.
 * The row's top must be known. */
uint32_t partial_draw(const ls_sampling *settings, uint64_t key, shortlist *list, double floor);
/* Whether the list has `count` tokens, all known. */
bool partial_is_known(const shortlist *list, size_t count);
