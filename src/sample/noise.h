/* noise.h: the draw by Gumbel-max. The token with the highest logit / temperature + noise is
 * distributed as the softmax, and a token's noise is a hash of a key and its id. */
#pragma once
#include "sample/shortlist.h"

uint64_t noise_key(uint64_t seed, uint32_t choice, size_t index);
double noise_uniform(uint64_t key, uint32_t token); /* in (0, 1) */
double noise_gumbel(uint64_t key, uint32_t token);  /* in (-3.7, 36.8) */

/* The winner among the listed tokens at or above `floor`. Their order does not matter. */
uint32_t noise_draw(uint64_t key, const shortlist *list, double top, double floor);
/* Whether a token that the row has at or below `logit` would beat `winner` if it had that logit. */
bool noise_has_rival(uint64_t key, const shortlist *list, double top, uint32_t winner, float logit);
