/* json.h: JSON text to values and back. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* Strings are copied into `mem`, each with a NUL byte after it. A byte order mark is skipped, and
 * lone surrogates and ill-formed UTF-8 become U+FFFD. An error gives the line and column. */
MUST_USE error_code json_parse(arena *mem, str text, value *out, error_info *err);
/* As json_parse; an error names the file. */
MUST_USE error_code json_parse_file(arena *mem, const char *path, value *out, error_info *err);

/* Appends compact, valid JSON: ill-formed UTF-8 becomes U+FFFD, a float takes its shortest exact
 * form, a non-finite one is null, and a dict's undefined entries are left out. */
void json_write(strbuf *out, value v);
