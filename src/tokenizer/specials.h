/* specials.h: finds control and user-defined tokens in text: the leftmost, then the longest that
 * the origins of its bytes allow. Read-only once built. */
#pragma once
#include "tokenizer/vocab.h"

typedef struct specials specials;

typedef struct {
    size_t begin, end;
    uint32_t id; /* TOKEN_NONE, with an empty range at the text's end, when there is no match */
} special_match;

/* Lives in `mem` and borrows `v`'s bytes. NULL when memory runs out. */
const specials *specials_build(arena *mem, const vocab *v) MUST_USE;
special_match specials_next(const specials *set, str text, size_t from,
                            const encode_options *options);
