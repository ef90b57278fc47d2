/* topology_tool.c: `topology_tool ROOT CPUS` prints, as JSON, what it reads under ROOT.
 * `topology_tool place` prints where the system has put threads and pages that were placed. */
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os.h"
#include "base/pool.h"

static void print_topology(const topology *t) {
    printf("{\"useful\": %zu, \"cores\": [", t->n_useful_cores);
    for (size_t i = 0; i < t->n_cores; i++) {
        printf("%s%d", i > 0 ? ", " : "", t->core_speeds[i]);
    }
    printf("], \"cpus\": [");
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        printf("%s%d", cpu > 0 ? ", " : "", t->cpu_speeds[cpu]);
    }
    printf("], \"nodes\": [");
    for (size_t node = 0, n_printed = 0; n_printed < t->n_nodes; node++) {
        if (id_set_has(&t->nodes, node)) {
            printf("%s%zu", n_printed++ > 0 ? ", " : "", node);
        }
    }
    printf("]}\n");
}

typedef struct {
    atomic_size_t n_begun;
    int only_cpus[2]; /* by thread; -1 if it may use several */
} census;

static void note_cpu(void *context, size_t task, size_t thread) {
    (void)task;
    census *c = context;
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    c->only_cpus[thread] = CPU_COUNT(&allowed) == 1 ? sched_getcpu() : -1;
    for (atomic_fetch_add(&c->n_begun, 1); atomic_load(&c->n_begun) < 2;) {
        os_thread_yield();
    }
}

/* The first usable CPU is called slow, and the second fast. */
static void place_threads(const topology *real) {
    topology made_up = {.n_cores = 2, .core_speeds = {FULL_SPEED, 60}};
    for (size_t cpu = 0, n_left = 2; cpu < MAX_CPUS && n_left > 0; cpu++) {
        made_up.cpu_speeds[cpu] = real->cpu_speeds[cpu] > 0 ? made_up.core_speeds[--n_left] : 0;
    }
    pool *p = NULL;
    error_info err;
    ASSERT(pool_create_on(&made_up, 2, &p, &err) == ERROR_NONE);
    pool_place_driver(p);
    census c = {0};
    pool_run(p, 2, note_cpu, &c);
    pool_destroy(p);
    printf("\"cpus\": [%d, %d]", c.only_cpus[0], c.only_cpus[1]);
}

/* The policy of new pages, or -1 if the system does not tell. */
static int policy_after_interleaving(const topology *t) {
    enum { OF_ADDRESS = 2 };
    void *pages = os_pages_reserve(MIB, true);
    os_pages_interleave(pages, MIB, &t->nodes);
    int policy = 0;
    const long status = syscall(SYS_get_mempolicy, &policy, NULL, 0UL, pages, (long)OF_ADDRESS);
    os_pages_release(pages, MIB);
    return status == 0 && t->n_nodes > 0 ? policy : -1;
}

int main(int argc, char **argv) {
    topology t;
    if (argc == 3) {
        os_topology_read_under(argv[1], argv[2], &t);
        print_topology(&t);
        return 0;
    }
    enum { POLICY_LOCAL = 4 }; /* numactl --localalloc */
    os_topology_read(&t);
    printf("{\"policies\": [%d, ", policy_after_interleaving(&t));
    syscall(SYS_set_mempolicy, (long)POLICY_LOCAL, NULL, 0UL);
    printf("%d], ", policy_after_interleaving(&t));
    place_threads(&t);
    printf("}\n");
    return 0;
}
