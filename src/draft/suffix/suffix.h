/* suffix.h: a drafter that finds the end of a sequence in earlier text, and copies what followed.
 * A step costs the same however long that text is. */
#pragma once
#include "draft/drafter.h"

enum { SUFFIX_HISTORY_TOKENS = 1 << 18 };

/* Besides each sequence's own ledger it searches the last replies of its scope, up to
 * `history_tokens` of them. With 0 it keeps none, and is called "ngram-simple". */
MUST_USE error_code suffix_drafter_create(size_t history_tokens, drafter **out, error_info *err);
