/* pool.h: threads that share out the tasks of one job after another.
 *
 * Tasks are claimed, not assigned, and a job ends when its tasks do. So a thread that the system
 * has put aside holds up only a task that it has begun. Workers spin briefly between jobs and then
 * sleep. One thread drives a pool, and works too. Where cores differ in speed, threads take the
 * fastest, and get tasks by their speed (base/shares.h). */
#pragma once
#include "base/error.h"
#include "base/topology.h"

typedef struct pool pool;

/* `thread` is below the pool's thread count, and no two running tasks share it. */
typedef void pool_task(void *context, size_t task, size_t thread);

MUST_USE error_code pool_create(size_t n_threads, pool **out, error_info *err);
MUST_USE error_code pool_create_on(const topology *cores, size_t n_threads, pool **out,
                                   error_info *err);
void pool_destroy(pool *p);
size_t pool_thread_count(const pool *p);
/* Keeps the calling thread, which is to drive the pool, on the fastest cores for good. */
void pool_place_driver(const pool *p);

/* Runs tasks [0, n_tasks) and returns when all are done. Never allocates. */
void pool_run(pool *p, size_t n_tasks, pool_task *run, void *context);
