/* test_pool.c: the worker pool. */
#include "support/unit.h"

#include <stdatomic.h>

#include "base/os.h"
#include "base/pool.h"
#include "base/shares.h"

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

/* On cores that do not exist, so no thread is moved. */
static pool *create_unequal(size_t n_threads) {
    topology cores = {.n_cores = n_threads};
    for (size_t i = 0; i < n_threads; i++) {
        cores.core_speeds[i] = i < 2 ? FULL_SPEED : i < 4 ? 60 : 30;
    }
    error_info err;
    pool *p = NULL;
    assert_ok(pool_create_on(&cores, n_threads, &p, &err));
    return p;
}

static void count_slowly(void *context, size_t task, size_t thread) {
    os_sleep_ms(1);
    count(context, task, thread);
}

TEST(test_the_slowest_threads_take_no_task_of_a_small_job) {
    pool *p = create_unequal(MAX_THREADS);
    for (size_t job = 0; job < 40; job++) {
        tally t = {0};
        pool_run(p, 6, count_slowly, &t);
        assert_int_equal(t.n_by_thread[4] + t.n_by_thread[5] + t.n_by_thread[6], 0);
    }
    pool_destroy(p);
}

static void count_task(void *context, size_t task, size_t thread) {
    (void)thread;
    ((tally *)context)->n_runs[task]++;
}

TEST(test_each_task_runs_once_on_many_unequal_threads) {
    pool *p = create_unequal(70);
    uint64_t seed = 1;
    for (size_t job = 0; job < 50; job++) {
        tally t = {0};
        const size_t n_tasks = unit_random_below(&seed, MAX_TASKS);
        pool_run(p, n_tasks, count_task, &t);
        for (size_t task = 0; task < MAX_TASKS; task++) {
            assert_int_equal(t.n_runs[task], task < n_tasks);
        }
    }
    pool_destroy(p);
}

/* The naive way gives each task in turn to the thread that would finish it first. */
TEST(test_no_division_of_equal_tasks_is_done_sooner) {
    uint64_t seed = 1;
    for (size_t trial = 0; trial < 2000; trial++) {
        topology cores = {.n_cores = 1 + unit_random_below(&seed, MAX_THREADS)};
        for (size_t i = 0, speed = FULL_SPEED; i < cores.n_cores; i++) {
            cores.core_speeds[i] = (uint8_t)speed;
            speed -= unit_random_below(&seed, 2) * unit_random_below(&seed, speed);
        }
        const size_t n_tasks = unit_random_below(&seed, MAX_TASKS);
        double counts[MAX_THREADS] = {0};
        double soonest = 0;
        for (size_t task = 0; task < n_tasks; task++) {
            size_t best = 0;
            for (size_t i = 1; i < cores.n_cores; i++) {
                const double end = (counts[i] + 1) / cores.core_speeds[i];
                best = end < (counts[best] + 1) / cores.core_speeds[best] ? i : best;
            }
            soonest = ++counts[best] / cores.core_speeds[best];
        }
        const thread_speeds speeds = shares_speeds(&cores, cores.n_cores);
        uint32_t ends[1 + MAX_THREADS] = {0};
        shares_cut(&speeds, n_tasks, ends + 1);
        assert_int_equal(ends[cores.n_cores], n_tasks);
        for (size_t i = 0; i < cores.n_cores; i++) {
            assert_true((double)(ends[i + 1] - ends[i]) / cores.core_speeds[i] <= soonest);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_task_runs_once_also_after_the_workers_slept),
        cmocka_unit_test(test_a_stalled_thread_holds_up_only_its_own_task),
        cmocka_unit_test(test_the_slowest_threads_take_no_task_of_a_small_job),
        cmocka_unit_test(test_each_task_runs_once_on_many_unequal_threads),
        cmocka_unit_test(test_no_division_of_equal_tasks_is_done_sooner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
