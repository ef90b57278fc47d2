/* idle_unload.h: lets go of the model when the server has been idle, and takes it up again for the
 * next request that needs it. Those that only look are answered meanwhile, and count as idleness.
 */
#pragma once
#include "base/error.h"

typedef struct idle_unload idle_unload;

/* They run on any thread, one at a time. No request is in progress during `sleep` and `resume`. */
typedef struct {
    uint64_t idle_ns;
    void (*sleep)(void *context);
    /* The slow part of waking. After a failure the server sleeps on, and the next request tries. */
    error_code (*prepare)(void *context, error_info *err);
    void (*resume)(void *context);
    void *context;
} idle_unload_options;

MUST_USE error_code idle_unload_create(const idle_unload_options *options, idle_unload **out,
                                       error_info *err);
/* After every request has left. */
void idle_unload_destroy(idle_unload *idle);

/* Around a request. If it fails, the request has not entered. */
MUST_USE error_code idle_unload_enter(idle_unload *idle, bool needs_model, error_info *err);
void idle_unload_leave(idle_unload *idle, bool needs_model);
