/* vocabulary_match.h: whether a drafter's token ids mean what its target's do. */
#pragma once
#include "format/model_file.h"

/* The error shows an id that differs. Passes if either file has no tokenizer. */
MUST_USE error_code vocabulary_match(const model_file *target, const model_file *file,
                                     error_info *err);
