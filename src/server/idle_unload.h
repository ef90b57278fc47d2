/* idle_unload.h: lets go of the model when the server has been idle, and takes it up again for the
 * next call that needs it. Calls that only look are answered meanwhile, and count as idleness. */
#pragma once
#include "base/error.h"

typedef struct dormancy dormancy;

/* They run on any thread, one at a time. No call is in progress during `sleep` and `resume`. */
typedef struct {
    uint64_t idle_ns;
    void (*sleep)(void *context);
    /* The slow part of waking. After a failure the server sleeps on, and the next call tries. */
    error_code (*prepare)(void *context, error_info *err);
    void (*resume)(void *context);
    void *context;
} dormancy_plan;

MUST_USE error_code dormancy_create(const dormancy_plan *plan, dormancy **out, error_info *err);
/* After every call has left. */
void dormancy_destroy(dormancy *d);

/* Around a call. If it fails, the call has not entered. */
MUST_USE error_code dormancy_enter(dormancy *d, bool needs_model, error_info *err);
void dormancy_leave(dormancy *d, bool needs_model);
