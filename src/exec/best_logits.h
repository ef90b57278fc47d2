/* best_logits.h: the highest logits of a row, which a device can send in place of all. */
#pragma once
#include "base/common.h"

enum { MAX_BEST_LOGITS = 256 };

/* In no order. Of the tokens that tie with the lowest, any may be missing. */
typedef struct {
    size_t count;
    uint32_t tokens[MAX_BEST_LOGITS];
    float logits[MAX_BEST_LOGITS];
} best_logits;
