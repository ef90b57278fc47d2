/* spelling.h: GBNF for characters as they stand in a JSON string or, with `is_raw`, as they are. */
#pragma once
#include "grammar/schema/pattern.h"

/* One character of these. */
void spell_chars(strbuf *to, const char_range *ranges, size_t n_ranges, bool is_raw);
/* A tree that has only nodes that read. It is incomplete once `to` is too long for a grammar. */
void spell_pattern(strbuf *to, const pattern *node, bool is_raw);
