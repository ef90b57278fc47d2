/* topology.h: the cores and NUMA nodes that this process may use, and placement on them. The system
 * may refuse a placement, which costs only speed. */
#pragma once
#include "base/common.h"

enum { MAX_CPUS = 1024, FULL_SPEED = 100 };

/* Of CPUs, or of nodes. */
typedef struct {
    uint64_t words[MAX_CPUS / 64];
} id_set;

static inline bool id_set_has(const id_set *set, size_t id) {
    return set->words[id / 64] >> id % 64 & 1;
}

/* Speeds are estimates, in percent of the fastest core's. Cores of one kind have the same. */
typedef struct {
    size_t n_cores;
    size_t n_useful_cores; /* the first ones; the others are too slow to be worth a thread */
    uint8_t core_speeds[MAX_CPUS]; /* the fastest first */
    uint8_t cpu_speeds[MAX_CPUS];  /* 0 for a CPU that this process may not use */
    size_t n_nodes;
    id_set nodes; /* that have one of these CPUs, and memory that this process may take */
} topology;

void os_topology_read(topology *out);
/* The same for a list of CPUs such as "0-3,8", with /sys and /proc in the folder `root`. */
void os_topology_read_under(const char *root, const char *cpus, topology *out);

/* Keeps the calling thread on the CPUs of this speed. */
void os_thread_place(const topology *t, uint8_t speed);
/* Keeps the calling thread, and those that it starts, on the node where it now runs. */
void os_thread_keep_to_node(void);
/* Has untouched pages taken from these nodes in turn. False if it leaves them alone, as it does
 * where the process was given a memory policy. */
bool os_pages_interleave(void *pages, size_t n_bytes, const id_set *nodes);
