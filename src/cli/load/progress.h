/* progress.h: a download's progress on standard error: a bar in a terminal, or else plain lines. */
#pragma once
#include "base/common.h"

/* Starts as {0}. */
typedef struct {
    bool is_running;
    uint64_t begin_ns;
    uint64_t begin_bytes; /* a resumed download starts past 0 */
    uint64_t shown_ns;
} progress;

/* For hub_options.on_progress, with a `progress` as the context. */
void progress_report(void *context, const char *name, uint64_t done_bytes, uint64_t total_bytes);
/* Ends the line of a bar that did not finish. */
void progress_end(progress *bar);
