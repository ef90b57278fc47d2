/* pool.c: the worker pool.
 *
 * A job's tasks are cut into one contiguous share a thread. A thread takes its own share from the
 * front, which keeps its memory reads sequential, and then takes from the back of the others'.
 * It reports its tasks before it looks for more, so a job's end never waits for a search. A few
 * shares have one tally, which keeps reports from queueing for one cache line, and lets a search
 * pass over the shares whose owners have reported. */
#include "base/pool.h"

#include <stdatomic.h>

#include "base/mem.h"
#include "base/os.h"
#include "base/shares.h"

enum {
    SPINS_PER_YIELD = 256,
    IDLE_SPIN_NS = 2000000, /* outlasts the sampling between two steps */
};

typedef struct {
    char apart[2 * CACHE_LINE_BYTES];
    _Atomic uint64_t share; /* unclaimed tasks [begin, end), as begin | end << 32 */
    pool *owner;
    os_thread *thread;
    uint8_t speed;
} worker;

typedef struct {
    char apart[2 * CACHE_LINE_BYTES];
    /* Of SHARES_PER_TALLY shares: the unfinished tasks, and from bit 32 on, a bit for each share
     * that may have unclaimed ones. */
    _Atomic uint64_t word;
} tally;

struct pool {
    topology cores;
    bool is_placed; /* each thread keeps to the cores of its speed */
    thread_speeds speeds;
    uint32_t *share_ends; /* the driving thread's */
    size_t n_threads;
    worker *workers; /* the first is the driving thread */
    size_t n_tallies;
    tally *tallies;
    os_monitor *sleepers;
    char before_job[2 * CACHE_LINE_BYTES];
    /* Written only between jobs; read only by a thread that holds an unfinished task. */
    pool_task *run;
    void *context;
    atomic_size_t n_jobs;
    atomic_size_t n_sleeping;
    atomic_bool stopping;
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

static bool claim(worker *from, bool from_front, size_t n_least, size_t *task) {
    uint64_t share = atomic_load_explicit(&from->share, memory_order_relaxed);
    while ((uint32_t)share + n_least <= share >> 32) {
        const uint64_t rest = from_front ? share + 1 : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&from->share, &share, rest)) {
            *task = from_front ? (uint32_t)share : (size_t)(rest >> 32);
            return true;
        }
    }
    return false;
}

static uint64_t open_bit(size_t owner) {
    return (uint64_t)1 << (32 + owner % SHARES_PER_TALLY);
}

/* Only a thread with tasks to report closes its share: until it has, no other job can begin. */
static void run_share(pool *p, size_t thread, size_t owner, size_t n_least) {
    const bool is_own = owner == thread;
    size_t n_done = 0;
    for (size_t task = 0; claim(&p->workers[owner], is_own, n_least, &task); n_done++) {
        p->run(p->context, task, thread);
    }
    if (n_done > 0) {
        atomic_fetch_sub(&p->tallies[owner / SHARES_PER_TALLY].word,
                         n_done + (is_own ? open_bit(owner) : 0));
    }
}

static void work(pool *p, size_t thread, size_t job) {
    const size_t n_least = shares_least_to_steal(p->workers[thread].speed);
    run_share(p, thread, thread, 1);
    uint64_t word = 0;
    for (size_t i = 1; i < p->n_threads && atomic_load(&p->n_jobs) == job; i++) {
        const size_t owner = thread + i - (thread + i < p->n_threads ? 0 : p->n_threads);
        if (i == 1 || owner % SHARES_PER_TALLY == 0) {
            word = atomic_load(&p->tallies[owner / SHARES_PER_TALLY].word);
        }
        if ((uint32_t)word > 0 && (word & open_bit(owner)) != 0) {
            run_share(p, thread, owner, n_least);
        }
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
    if (p->is_placed) {
        os_thread_place(&p->cores, self->speed);
    }
    for (;;) {
        const size_t n_seen = atomic_load(&p->n_jobs);
        if (atomic_load(&p->stopping)) {
            return;
        }
        work(p, (size_t)(self - p->workers), n_seen);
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
    topology cores;
    os_topology_read(&cores);
    return pool_create_on(&cores, n_threads, out, err);
}

error_code pool_create_on(const topology *cores, size_t n_threads, pool **out, error_info *err) {
    ASSERT(n_threads > 0);
    pool *p = mem_alloc(1, sizeof *p);
    if (p == NULL) {
        return error_memory(err);
    }
    p->cores = *cores;
    p->is_placed =
        n_threads <= cores->n_cores && cores->core_speeds[cores->n_cores - 1] < FULL_SPEED;
    p->speeds = shares_speeds(cores, n_threads);
    p->n_threads = n_threads;
    p->share_ends = mem_alloc(n_threads, sizeof *p->share_ends);
    p->workers = mem_alloc(n_threads, sizeof *p->workers);
    p->n_tallies = size_div_up(n_threads, SHARES_PER_TALLY);
    p->tallies = mem_alloc(p->n_tallies + 1, sizeof *p->tallies); /* one keeps the last apart */
    p->sleepers = os_monitor_create();
    const bool has_parts =
        p->share_ends != NULL && p->workers != NULL && p->tallies != NULL && p->sleepers != NULL;
    error_code code = has_parts ? ERROR_NONE : error_memory(err);
    for (size_t i = 0; has_parts && i < n_threads && code == ERROR_NONE; i++) {
        p->workers[i].owner = p;
        p->workers[i].speed = shares_speed_of(&p->speeds, i);
        if (i > 0) {
            code = os_thread_start(worker_main, &p->workers[i], &p->workers[i].thread, err);
        }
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
    mem_free(p->tallies);
    mem_free(p->share_ends);
    mem_free(p);
}

size_t pool_thread_count(const pool *p) {
    return p->n_threads;
}

void pool_place_driver(const pool *p) {
    if (p->is_placed) {
        os_thread_place(&p->cores, FULL_SPEED);
    }
}

/* Tallies come first, since a thread may claim a task as soon as its share is written. */
static void share_out(pool *p, size_t n_tasks) {
    shares_cut(&p->speeds, n_tasks, p->share_ends);
    const uint32_t *ends = p->share_ends;
    for (size_t i = 0, begin = 0; begin < n_tasks; i++) {
        const size_t end = ends[size_min((i + 1) * SHARES_PER_TALLY, p->n_threads) - 1];
        atomic_store_explicit(&p->tallies[i].word, (end - begin) | (uint64_t)UINT32_MAX << 32,
                              memory_order_relaxed);
        begin = end;
    }
    for (size_t i = 0, begin = 0; begin < n_tasks; begin = ends[i++]) {
        atomic_store_explicit(&p->workers[i].share, begin | (uint64_t)ends[i] << 32,
                              memory_order_release);
    }
}

static bool is_finished(const pool *p) {
    uint32_t n_unfinished = 0;
    for (size_t i = 0; i < p->n_tallies; i++) {
        n_unfinished += (uint32_t)atomic_load(&p->tallies[i].word);
    }
    return n_unfinished == 0;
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
    share_out(p, n_tasks);
    announce(p);
    work(p, 0, atomic_load(&p->n_jobs));
    for (size_t n_spins = 1; !is_finished(p); n_spins++) {
        relax(n_spins);
    }
}
