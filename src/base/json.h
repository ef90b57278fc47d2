/* json.h: JSON text to values and back. */
#pragma once
#include "base/error.h"
#include "base/value.h"

enum { JSON_MAX_DEPTH = 256, JSON_DOUBLE_BYTES = 32, JSON_ESCAPE_BYTES = 16 };

/* Strings are copied into `mem`, each with a NUL byte after it. A byte order mark is skipped, and
 * lone surrogates and ill-formed UTF-8 become U+FFFD. An error gives the line and column.
 * Of a repeated key, the last value counts. */
MUST_USE error_code json_parse(arena *mem, str text, value *out, error_info *err);
/* As json_parse; an error names the file. It also takes NaN and Infinity, which Python writes. */
MUST_USE error_code json_parse_file(arena *mem, const char *path, value *out, error_info *err);

/* Appends compact, valid JSON: ill-formed UTF-8 becomes U+FFFD, a float takes its shortest exact
 * form, a non-finite one is null, and a dict's undefined entries are left out. */
void json_write(strbuf *out, value v);

/* How many bytes at the start of `text` are ASCII that a JSON string holds as it is. It counts in
 * steps of eight, so a few more may follow. */
size_t json_plain_bytes(str text);
/* The escape that a character needs inside a JSON string, and its length: 0 if it needs none. */
size_t json_escape(uint32_t code_point, bool ascii_only, char out[JSON_ESCAPE_BYTES]);

/* Numbers, in any locale. */

/* The shortest text that reads back as `real`, laid out as Python's repr: 1.0, 1e+16, inf. */
str json_format_double(double real, char out[JSON_DOUBLE_BYTES]);
/* Reads all of [sign] digits [. digits] [e [sign] digits], where the digits before or after the
 * point may be left out. False, leaving `out` alone, for other text. */
bool json_read_double(str text, double *out);
/* Reads all of [-] digits. False, leaving `out` alone, for other text or a value past int64. */
bool json_read_int(str text, int64_t *out);
