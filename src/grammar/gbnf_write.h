/* gbnf_write.h: pieces of GBNF text, for code that writes grammars.
 *
 * Beyond llama.cpp's syntax there is `@set(separator, a, b?, c*)`: `a` once, `b` at most once and
 * `c` any number of times, in any order, with the separator between them. `@set{2,5}(...)` bounds
 * the number of members, without those that can repeat.
 *
 * Rules can also be the states of an automaton that counts its steps. `@next{9}name` ends a rule by
 * going on in `name`, and adds 1 to the count unless that is 9. `@within{2,5}` reads nothing, and
 * holds if the count is in these bounds. Such rules have no sets or counted repeats of their own.
 */
#pragma once
#include "base/str.h"

enum { GBNF_MAX_SET_MEMBERS = 64 }; /* besides the separator */

/* `text` in quotes, with escapes. */
void gbnf_write_literal(strbuf *out, str text);
/* One character, as it stands inside quotes or brackets. */
void gbnf_write_char(strbuf *out, uint32_t point);
/* "?", "*", "{2,5}" or nothing. A `max` past the limit on repeats means any number. */
void gbnf_write_bounds(strbuf *out, size_t min, size_t max);
