/* words.h: lists of names, as the flag tables write them, and the nearest one to a typo. */
#pragma once
#include "base/str.h"

/* Cuts `*rest` at its first `separator`. Its `ptr` is NULL once the last part is taken. */
str words_take(str *rest, const char *separator);
/* `words` may be NULL. In `word`, '_' may stand for '-'. One of `words` that ends in '*' stands for
 * all that begin as it does. */
bool words_include(const char *words, const char *separator, str word);
/* llama-server's spellings of on and off. False, leaving `out` alone, for any other word. */
bool words_read_bool(const char *word, bool *out);

/* Starts as {.typed = word}. `nearest.ptr` stays NULL until a name is near enough. */
typedef struct {
    str typed;
    str nearest;
    size_t n_edits;
} words_guess;

/* `names` are separated by ", ", and may be NULL. */
void words_consider(words_guess *guess, const char *names);
