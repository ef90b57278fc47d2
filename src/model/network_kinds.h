/* network_kinds.h: the kinds of drafter, with a file for each. */
#pragma once
#include "model/network.h"

/* Passes if either file has no tokenizer. */
MUST_USE error_code network_check_vocabulary(const model_file *target, const model_file *file,
                                             error_info *err);
