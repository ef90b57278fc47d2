/* text_set.h: finds where any of many texts ends, in time linear in what is searched. */
#pragma once
#include "base/arena.h"
#include "base/str.h"
#include "lockstep.h"

typedef struct text_set text_set;

/* It lives in `mem`, and ignores empty texts. NULL when memory runs out. */
const text_set *text_set_build(arena *mem, const ls_text *texts, size_t n_texts) MUST_USE;
/* Whether one of the texts ends in `piece`. `*state` starts as 0, and stands for the pieces before.
 */
bool text_set_search(const text_set *set, uint32_t *state, str piece);
