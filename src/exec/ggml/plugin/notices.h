/* notices.h: what ggml says, and what falls off a device's fast path, each once in the log. */
#pragma once
#include "exec/ggml/plugin/backends.h"

/* Before any other call of ggml. From now on, slow paths that ggml reports go on this one's list.
 */
void notices_start(driver *d);
void notices_stop(driver *d);
/* The device lacks this node's op, so the CPU runs it. Adds to the driver's `fallbacks`. */
void notices_fallback(backend_set *set, size_t device, const tensor *node);
