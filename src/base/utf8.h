/* utf8.h: UTF-8 decoding and encoding. */
#pragma once
#include "base/str.h"

enum { UTF8_REPLACEMENT = 0xFFFD, UTF8_MAX_BYTES = 4 };

/* Decodes the character at `offset`, which must be inside `s`, and returns its length in bytes.
 * An ill-formed sequence gives U+FFFD and the length of its longest valid start, at least 1. */
size_t utf8_decode(str s, size_t offset, uint32_t *code_point);
/* Returns the length. Surrogates and values past U+10FFFF encode as U+FFFD. */
size_t utf8_encode(uint32_t code_point, char out[UTF8_MAX_BYTES]);
bool utf8_is_valid(str s);
/* The number of bytes at the end of `s` that further bytes could complete to a character. */
size_t utf8_incomplete_bytes(str s);
