/* analysis.h: the checks and clean-up that make freshly parsed code a grammar. */
#pragma once
#include "grammar/grammar.h"

/* Fills in the routines, cuts off dead ends and skips jumps. Fails on left recursion, and if
 * nothing matches. Linear in the code. */
MUST_USE error_code grammar_analyse(grammar *g, error_info *err);
