/* text_file.h: the text of a file, however its editor saved it. */
#pragma once
#include "base/arena.h"
#include "base/str.h"

typedef struct {
    str text;        /* UTF-8, without a byte order mark, with CRLF as LF; a NUL byte follows */
    size_t bad_line; /* the first, from 1, where bytes became U+FFFD; 0 if there is none */
} text_file;

/* A byte order mark selects UTF-8 or UTF-16. Without one the bytes are UTF-8, or Windows-1252
 * if `is_latin`. A NUL is no text. Running out of memory shows in `arena_failed`. */
text_file text_file_decode(arena *mem, str bytes, bool is_latin);
