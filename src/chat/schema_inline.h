/* schema_inline.h: a tool's parameters with their references written out, for a reader that
 * follows none. */
#pragma once
#include "base/value.h"

typedef struct {
    value schema;      /* without its definitions */
    value definitions; /* a dict with `$defs` and `definitions`, if a reference remains */
} inlined_schema;

/* A reference stays inside its own target. If the copies would be several times the size of the
 * whole, all stay but the root's. The result lives in `mem`, and borrows from `root`. */
inlined_schema schema_inline(arena *mem, value root);
