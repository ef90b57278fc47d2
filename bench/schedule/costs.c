/* costs.c: what it costs two threads to meet, and to pass a cache line. */
#include <stdatomic.h>

#include "base/os.h"
#include "schedule.h"

enum { N_TRIALS = 31, N_JOBS = 200, TASK_NS = 3000, N_PASSES = 2000 };

/* Long enough that the first thread does not take the other's task too. */
static void wait_task(void *context, size_t task, size_t thread) {
    (void)context, (void)task, (void)thread;
    for (const uint64_t end_ns = os_now_ns() + TASK_NS; os_now_ns() < end_ns;) {
    }
}

static void pass_task(void *context, size_t task, size_t thread) {
    (void)thread;
    atomic_size_t *turn = context;
    for (size_t mine = task; mine < N_PASSES; mine += 2) {
        for (size_t seen = mine; !atomic_compare_exchange_weak(turn, &seen, mine + 1);) {
            seen = mine;
        }
    }
}

static double time_jobs_ns(pool *p, size_t n_tasks) {
    const uint64_t begin_ns = os_now_ns();
    for (size_t i = 0; i < N_JOBS; i++) {
        real_pool_run(p, n_tasks, wait_task, NULL);
    }
    return (double)(os_now_ns() - begin_ns) / N_JOBS;
}

thread_costs costs_measure(void) {
    pool *p = NULL;
    error_info err;
    ASSERT(real_pool_create(2, &p, &err) == ERROR_NONE);
    double meetings[N_TRIALS];
    double transfers[N_TRIALS];
    for (size_t trial = 0; trial < N_TRIALS; trial++) {
        const double alone_ns = time_jobs_ns(p, 1);
        _Alignas(CACHE_LINE_BYTES) atomic_size_t turn = 0;
        real_pool_run(p, 2, wait_task, NULL); /* wakes the worker */
        meetings[trial] = time_jobs_ns(p, 2) - alone_ns;
        const uint64_t begin_ns = os_now_ns();
        real_pool_run(p, 2, pass_task, &turn);
        transfers[trial] = (double)(os_now_ns() - begin_ns) / N_PASSES;
    }
    pool_destroy(p);
    return (thread_costs){median_of(meetings, N_TRIALS), median_of(transfers, N_TRIALS)};
}
