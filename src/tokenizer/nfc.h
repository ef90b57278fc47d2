/* nfc.h: Unicode normalisation form C, in linear time. */
#pragma once
#include "base/str.h"

/* Appends the normal form of `text`, which is valid UTF-8. Failure shows in `out->failed`. */
void nfc_append(strbuf *out, str text);
