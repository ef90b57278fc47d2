/* best_of_row.h: a device's top-k, which leaves ties at its edge to chance. */
#pragma once
#include "exec/best_logits.h"
#include "sample/candidates.h"

/* `scratch` has room for the row. `shift` picks the tied tokens that stay. */
static inline void best_of_row(const float *logits, size_t n_vocab, size_t count, size_t shift,
                               candidate *scratch, best_logits *out) {
    for (size_t i = 0; i < n_vocab; i++) {
        scratch[i] = (candidate){(uint32_t)i, logits[(i + shift) % n_vocab], 0};
    }
    out->count = candidates_keep(scratch, n_vocab, count, 1);
    for (size_t i = 0; i < out->count; i++) {
        out->tokens[i] = (uint32_t)((scratch[i].token + shift) % n_vocab);
        out->logits[i] = scratch[i].logit;
    }
}
