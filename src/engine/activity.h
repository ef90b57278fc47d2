/* activity.h: what the engine's steps have done, in all and second by second, and whether they
 * fail. The engine's thread writes it, and any thread may read it without waiting for a step. */
#pragma once
#include "base/error.h"
#include "lockstep.h"

typedef struct activity activity;

enum { ACTIVITY_SECONDS = 300 };

typedef struct {
    uint64_t n_tokens;
    uint64_t time_ns; /* of the steps that had such tokens */
} activity_work;

typedef struct {
    uint64_t second; /* of the engine's clock */
    activity_work prompt;
    activity_work reply; /* without first tokens, which come out of the prompt's pass */
} activity_second;

typedef struct {
    uint64_t n_steps;
    uint64_t n_items; /* the requests of each step, summed */
    uint64_t n_failed_steps;
    size_t longest_tokens;
    activity_second seconds[ACTIVITY_SECONDS]; /* a ring, by `second`; idle ones stay stale */
} activity_record;

activity *activity_create(void) MUST_USE; /* NULL on failure */
void activity_destroy(activity *a);

/* The first and the last go around the sampling of a step that has run. None allocates. */
void activity_begin_step(activity *a, ls_request *const *requests, size_t n_requests);
void activity_fail_step(activity *a, const error_info *cause);
void activity_end_step(activity *a, ls_request *const *requests, size_t n_requests,
                       uint64_t begin_ns, uint64_t end_ns);

void activity_read(activity *a, activity_record *out);
void activity_inherit(activity *a, activity *earlier); /* its record */
/* Fails, with the cause, from the second step in a row that has failed until one succeeds,
 * or for a minute: a balancer sends a failing server no request that could show it to work. */
MUST_USE error_code activity_check(activity *a, error_info *err);
