/* ngram.h: a drafter that finds the end of the context earlier in it, and copies what followed. */
#pragma once
#include "draft/drafter.h"

#define NGRAM_DRAFTER_NAME "ngram-simple"

MUST_USE error_code ngram_drafter_create(drafter **out, error_info *err);
