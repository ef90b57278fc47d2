/* test_pool.c: the worker pool. */
#include "support/unit.h"

#include <stdatomic.h>

#include "base/os.h"
#include "base/pool.h"

enum { MAX_TASKS = 100, MAX_THREADS = 7 };

typedef struct {
    size_t n_runs[MAX_TASKS]; /* plain, so that ThreadSanitizer checks the pool's ordering */
    size_t n_by_thread[MAX_THREADS];
} tally;

static void count(void *context, size_t task, size_t thread) {
    tally *t = context;
    t->n_runs[task]++;
    t->n_by_thread[thread]++;
}

TEST(test_each_task_runs_once_also_after_the_workers_slept) {
    error_info err;
    uint64_t seed = 1;
    for (size_t n_threads = 1; n_threads <= MAX_THREADS; n_threads += 2) {
        pool *p = NULL;
        assert_ok(pool_create(n_threads, &p, &err));
        for (size_t job = 0; job < 3000; job++) {
            tally t = {0};
            const size_t n_tasks = unit_random_below(&seed, MAX_TASKS);
            pool_run(p, n_tasks, count, &t);
            for (size_t task = 0; task < MAX_TASKS; task++) {
                assert_int_equal(t.n_runs[task], task < n_tasks);
            }
            if (job % 1000 == 0) {
                os_sleep_ms(10);
            }
        }
        pool_destroy(p);
    }
}

/* The first task ends only after all the others, those of its own share included. */
static void hold_first(void *context, size_t task, size_t thread) {
    (void)thread;
    atomic_size_t *n_done = context;
    while (task == 0 && atomic_load(n_done) < MAX_TASKS - 1) {
        os_thread_yield();
    }
    atomic_fetch_add(n_done, 1);
}

TEST(test_a_stalled_thread_holds_up_only_its_own_task) {
    error_info err;
    pool *p = NULL;
    assert_ok(pool_create(2, &p, &err));
    os_sleep_ms(10);
    atomic_size_t n_done = 0;
    pool_run(p, MAX_TASKS, hold_first, &n_done);
    assert_int_equal(atomic_load(&n_done), MAX_TASKS);
    pool_destroy(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_task_runs_once_also_after_the_workers_slept),
        cmocka_unit_test(test_a_stalled_thread_holds_up_only_its_own_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
