/* pool.c: the worker pool.
 *
 * A job's tasks are cut into one contiguous share a thread. A thread takes its own share from the
 * front, which keeps its memory reads sequential, and then takes from the back of the others'. */
#include "base/pool.h"

#include <stdatomic.h>

#include "base/mem.h"
#include "base/os.h"

enum {
    SPINS_PER_YIELD = 256,
    IDLE_SPIN_NS = 2000000, /* outlasts the sampling between two steps */
};

typedef struct {
    char apart[2 * CACHE_LINE_BYTES];
    _Atomic uint64_t share; /* unclaimed tasks [begin, end), as begin | end << 32 */
    pool *owner;
    os_thread *thread;
} worker;

struct pool {
    size_t n_threads;
    worker *workers; /* the first is the driving thread */
    os_monitor *sleepers;
    /* Written only between jobs; read only by a thread that holds an unfinished task. */
    pool_task *run;
    void *context;
    atomic_size_t n_jobs;
    atomic_size_t n_sleeping;
    atomic_bool stopping;
    char apart[2 * CACHE_LINE_BYTES];
    atomic_size_t n_unfinished;
};

static void relax(size_t n_spins) {
    if (n_spins % SPINS_PER_YIELD == 0) {
        os_thread_yield();
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool claim(worker *from, bool from_front, size_t *task) {
    uint64_t share = atomic_load_explicit(&from->share, memory_order_relaxed);
    while ((uint32_t)share < share >> 32) {
        const uint64_t rest = from_front ? share + 1 : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&from->share, &share, rest)) {
            *task = from_front ? (uint32_t)share : (size_t)(rest >> 32);
            return true;
        }
    }
    return false;
}

static void work(pool *p, size_t thread) {
    size_t n_done = 0;
    for (size_t i = 0; i < p->n_threads; i++) {
        worker *from = &p->workers[(thread + i) % p->n_threads];
        for (size_t task = 0; claim(from, i == 0, &task); n_done++) {
            p->run(p->context, task, thread);
        }
    }
    if (n_done > 0) {
        atomic_fetch_sub(&p->n_unfinished, n_done);
    }
}

static void await_job(pool *p, size_t n_seen) {
    uint64_t deadline_ns = 0;
    for (size_t n_spins = 1; atomic_load(&p->n_jobs) == n_seen; n_spins++) {
        relax(n_spins);
        if (n_spins == SPINS_PER_YIELD) {
            deadline_ns = os_now_ns() + IDLE_SPIN_NS;
        } else if (n_spins % SPINS_PER_YIELD == 0 && os_now_ns() > deadline_ns) {
            os_monitor_lock(p->sleepers);
            atomic_fetch_add(&p->n_sleeping, 1);
            while (atomic_load(&p->n_jobs) == n_seen) {
                os_monitor_wait(p->sleepers);
            }
            atomic_fetch_sub(&p->n_sleeping, 1);
            os_monitor_unlock(p->sleepers);
        }
    }
}

static void worker_main(void *context) {
    const worker *self = context;
    pool *p = self->owner;
    for (;;) {
        const size_t n_seen = atomic_load(&p->n_jobs);
        if (atomic_load(&p->stopping)) {
            return;
        }
        work(p, (size_t)(self - p->workers));
        await_job(p, n_seen);
    }
}

static void announce(pool *p) {
    atomic_fetch_add(&p->n_jobs, 1);
    if (atomic_load(&p->n_sleeping) > 0) {
        os_monitor_lock(p->sleepers);
        os_monitor_wake_all(p->sleepers);
        os_monitor_unlock(p->sleepers);
    }
}

error_code pool_create(size_t n_threads, pool **out, error_info *err) {
    ASSERT(n_threads > 0);
    pool *p = mem_alloc(1, sizeof *p);
    if (p == NULL) {
        return error_memory(err);
    }
    p->n_threads = n_threads;
    p->workers = mem_alloc(n_threads, sizeof *p->workers);
    p->sleepers = os_monitor_create();
    error_code code = p->workers != NULL && p->sleepers != NULL ? ERROR_NONE : error_memory(err);
    for (size_t i = 1; i < n_threads && code == ERROR_NONE; i++) {
        p->workers[i].owner = p;
        code = os_thread_start(worker_main, &p->workers[i], &p->workers[i].thread, err);
    }
    if (code != ERROR_NONE) {
        pool_destroy(p);
        return code;
    }
    *out = p;
    return ERROR_NONE;
}

void pool_destroy(pool *p) {
    if (p == NULL) {
        return;
    }
    atomic_store(&p->stopping, true);
    announce(p);
    for (size_t i = 1; p->workers != NULL && i < p->n_threads; i++) {
        os_thread_join(p->workers[i].thread);
    }
    os_monitor_destroy(p->sleepers);
    mem_free(p->workers);
    mem_free(p);
}

size_t pool_thread_count(const pool *p) {
    return p->n_threads;
}

void pool_run(pool *p, size_t n_tasks, pool_task *run, void *context) {
    ASSERT(n_tasks <= UINT32_MAX);
    if (n_tasks <= 1 || p->n_threads == 1) {
        for (size_t task = 0; task < n_tasks; task++) {
            run(context, task, 0);
        }
        return;
    }
    p->run = run;
    p->context = context;
    atomic_store_explicit(&p->n_unfinished, n_tasks, memory_order_relaxed);
    for (size_t i = 0; i < p->n_threads; i++) {
        const uint64_t begin = n_tasks * i / p->n_threads;
        const uint64_t end = n_tasks * (i + 1) / p->n_threads;
        atomic_store_explicit(&p->workers[i].share, begin | end << 32, memory_order_release);
    }
    announce(p);
    work(p, 0);
    for (size_t n_spins = 1; atomic_load(&p->n_unfinished) > 0; n_spins++) {
        relax(n_spins);
    }
}
