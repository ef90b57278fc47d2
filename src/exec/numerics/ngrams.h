/* ngrams.h: OP_NGRAMS, which the host runs for every executor. Any thread; it never allocates. */
#pragma once
#include "exec/executor.h"

/* For row `index` of the item. After a failure, `out` holds zeros. */
MUST_USE error_code ngrams_look_up(const op *o, const exec_item *item, size_t index, float *out,
                                   error_info *err);
