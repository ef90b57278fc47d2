/* input.h: what `run` reads from standard input: a chat's lines, or all of a pipe. */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "base/str.h"

/* A terminal's line editing and history, which it shows on standard error. */
typedef struct input_editor input_editor;

MUST_USE error_code input_editor_create(arena *mem, input_editor **out, error_info *err);
void input_editor_destroy(input_editor *editor);

/* Replaces `line` with the next one, without its end; false if none is left. `editor` is NULL for
 * a file or a pipe. */
bool input_read_line(input_editor *editor, strbuf *line);
/* As load_decode gives it. If the input falls silent, a warning says what is awaited. */
MUST_USE error_code input_read_all(arena *mem, str *out, error_info *err);
