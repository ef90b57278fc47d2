/* str.h: Python's strings, as UTF-8 in which each byte keeps its origin.
 * Offsets count bytes; indexes, lengths and widths count code points. */
#pragma once
#include "jinja/vm.h"

#define PYSTR(literal) value_str(STR(literal))

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } pystr_side;
typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,
    CASE_SWAP,
    CASE_FOLD
} pystr_case;

/* Building (str.c) */

/* Copies `piece` to the end of `*s`, in amortised time. Other copies of `*s` do not change. */
void pystr_append(jinja_vm *vm, value *s, value piece);
void pystr_add(jinja_vm *vm, value *s, str bytes, uint8_t origin);
void pystr_add_char(jinja_vm *vm, value *s, uint32_t code_point, uint8_t origin);
void pystr_add_repeated(jinja_vm *vm, value *s, value piece, int64_t n_times);
/* In amortised time proportional to the shorter of the two. The result is not markup. */
value pystr_concat(jinja_vm *vm, value left, value right);
value pystr_copy(jinja_vm *vm, str bytes, uint8_t origin);

/* Reading (str.c) */

value pystr_slice(value s, size_t begin, size_t end); /* offsets; keeps the flavor */
uint8_t pystr_origin_at(value s, size_t offset);
uint8_t pystr_least_trusted(value s); /* of its origins */
size_t pystr_length(jinja_vm *vm, value s);
/* The character at `*offset`, which moves past it; and the one before, which it moves onto. */
uint32_t pystr_next(value s, size_t *offset);
uint32_t pystr_previous(value s, size_t *offset);
/* As a slice bound: a negative index counts from the end, and one out of range is clamped. */
size_t pystr_offset(jinja_vm *vm, value s, int64_t index);
size_t pystr_find(jinja_vm *vm, value s, value needle, size_t from); /* SIZE_MAX if none */
size_t pystr_find_last(jinja_vm *vm, value s, value needle);

/* Whole-string operations (str_edit.c) */

/* Strips white space unless `chars` is a string. */
value pystr_strip(jinja_vm *vm, value s, value chars, pystr_side side);
value pystr_replace(jinja_vm *vm, value s, value old, value fresh, int64_t max_count);
value pystr_lines(jinja_vm *vm, value s, bool keep_ends);
/* Adds `fill` on `side` up to `width`. */
value pystr_pad(jinja_vm *vm, value s, int64_t width, value fill, pystr_side side);
/* Any value as markup: HTML-escaped, unless it is markup already. */
value pystr_escape(jinja_vm *vm, value v);

/* Unicode (str_unicode.c) */

value pystr_change_case(jinja_vm *vm, value s, pystr_case mode);
bool pychar_is_space(uint32_t c);
bool pychar_is_alpha(uint32_t c);
bool pychar_is_decimal(uint32_t c);
bool pychar_is_digit(uint32_t c);
bool pychar_is_numeric(uint32_t c);
bool pychar_is_alnum(uint32_t c);
bool pychar_is_word(uint32_t c);
bool pychar_is_printable(uint32_t c);
/* As str.islower, str.isupper and str.istitle. */
bool pystr_has_case(jinja_vm *vm, value s, pystr_case mode);
/* A digit's value in bases up to 36, or 36 for any other character. */
unsigned pychar_digit_value(uint32_t c);
