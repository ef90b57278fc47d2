/* topology.c: cores, their speeds and NUMA nodes, as Linux shows them in /sys. */
#include "base/topology.h"

#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CPU_FOLDER "%s/sys/devices/system/cpu/cpu%zu/"
#define NODE_FOLDER "%s/sys/devices/system/node/"

enum {
    LINE_BYTES = 4096,
    SAME_KIND_PERCENT = 85, /* cores of one kind differ a little in their highest clocks */
    LEAST_USEFUL_SPEED = 30,
    POLICY_DEFAULT = 0,
    POLICY_INTERLEAVE = 3,
};

_Static_assert(sizeof(id_set) == sizeof(cpu_set_t), "the system takes an id_set as it is");

static void add(id_set *set, size_t id) {
    set->words[id / 64] |= (uint64_t)1 << id % 64;
}

/* Returns whether any are left. */
static bool intersect(id_set *set, const id_set *other) {
    uint64_t any = 0;
    for (size_t i = 0; i < COUNT_OF(set->words); i++) {
        any |= set->words[i] &= other->words[i];
    }
    return any != 0;
}

static id_set parse_list(const char *text) {
    id_set set = {{0}};
    for (char *end = NULL;; text = end + 1) {
        const size_t first = strtoul(text, &end, 10);
        if (end == text) {
            return set;
        }
        const size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (size_t id = first; id <= last && id < MAX_CPUS; id++) {
            add(&set, id);
        }
        if (*end != ',') {
            return set;
        }
    }
}

/* What follows `label` on a file's first line that starts with it, or else `otherwise`. */
static PRINTF_LIKE(4) const char *read_line(char line[LINE_BYTES], const char *label,
                                            const char *otherwise, const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return otherwise;
    }
    bool found = false;
    while (!found && fgets(line, LINE_BYTES, file) != NULL) {
        found = strncmp(line, label, strlen(label)) == 0;
    }
    fclose(file);
    return found ? line + strlen(label) : otherwise;
}

static size_t number_of_cpu(const char *root, size_t cpu, const char *name, size_t otherwise) {
    char line[LINE_BYTES];
    const char *text = read_line(line, "", NULL, CPU_FOLDER "%s", root, cpu, name);
    return text != NULL ? strtoul(text, NULL, 10) : otherwise;
}

/* Returns whether each CPU has the number, and they differ. */
static bool read_ratings(const char *root, const id_set *cpus, const char *name, size_t *ratings) {
    size_t lowest = SIZE_MAX;
    size_t highest = 0;
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (id_set_has(cpus, cpu)) {
            ratings[cpu] = number_of_cpu(root, cpu, name, 0);
            lowest = size_min(lowest, ratings[cpu]);
            highest = size_max(highest, ratings[cpu]);
        }
    }
    return lowest > 0 && lowest < highest;
}

/* Arm's cores have a capacity. AMD's compact cores differ only in their clocks. Intel's efficient
 * cores also do about half the vector arithmetic in a cycle, which their capacity does not show. */
static void rate_cpus(const char *root, const id_set *cpus, size_t *ratings) {
    char line[LINE_BYTES];
    const char *atom_list = read_line(line, "", NULL, "%s/sys/devices/cpu_atom/cpus", root);
    const id_set atoms = parse_list(atom_list != NULL ? atom_list : "");
    const bool differ = (atom_list == NULL && read_ratings(root, cpus, "cpu_capacity", ratings)) ||
                        read_ratings(root, cpus, "cpufreq/cpuinfo_max_freq", ratings);
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        const size_t n_halves = !id_set_has(cpus, cpu) ? 0 : id_set_has(&atoms, cpu) ? 1 : 2;
        ratings[cpu] = n_halves * (differ ? ratings[cpu] : 1);
    }
}

static size_t highest_of(const size_t *ratings) {
    size_t highest = 0;
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        highest = size_max(highest, ratings[cpu]);
    }
    return highest;
}

/* A kind at a time, the fastest first. A core goes by the lowest of its hardware threads. */
static void list_cores(const char *root, const id_set *cpus, topology *out) {
    size_t ratings[MAX_CPUS] = {0};
    rate_cpus(root, cpus, ratings);
    const size_t best = highest_of(ratings);
    id_set seen = {{0}};
    for (size_t top = best; top > 0; top = highest_of(ratings)) {
        const uint8_t speed = (uint8_t)size_max(top * FULL_SPEED / best, 1);
        for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
            if (ratings[cpu] * 100 < top * SAME_KIND_PERCENT) {
                continue;
            }
            ratings[cpu] = 0;
            out->cpu_speeds[cpu] = speed;
            const size_t core =
                number_of_cpu(root, cpu, "topology/thread_siblings_list", cpu) % MAX_CPUS;
            if (!id_set_has(&seen, core)) {
                add(&seen, core);
                out->core_speeds[out->n_cores++] = speed;
                out->n_useful_cores += speed >= LEAST_USEFUL_SPEED;
            }
        }
    }
}

static id_set cpus_of_node(const char *root, size_t node) {
    char line[LINE_BYTES];
    return parse_list(read_line(line, "", "", NODE_FOLDER "node%zu/cpulist", root, node));
}

static void list_nodes(const char *root, const id_set *cpus, topology *out) {
    char line[LINE_BYTES];
    id_set nodes = parse_list(read_line(line, "", "", NODE_FOLDER "has_memory", root));
    const id_set allowed =
        parse_list(read_line(line, "Mems_allowed_list:", "0-1023", "%s/proc/self/status", root));
    intersect(&nodes, &allowed);
    for (size_t node = 0; node < MAX_CPUS; node++) {
        id_set near = id_set_has(&nodes, node) ? cpus_of_node(root, node) : (id_set){{0}};
        if (intersect(&near, cpus)) {
            add(&out->nodes, node);
            out->n_nodes++;
        }
    }
}

static void read_topology(const char *root, const id_set *cpus, topology *out) {
    *out = (topology){0};
    list_cores(root, cpus, out);
    list_nodes(root, cpus, out);
}

static id_set allowed_cpus(void) {
    id_set cpus = {{0}};
    if (sched_getaffinity(0, sizeof cpus, (cpu_set_t *)&cpus) != 0) {
        char line[LINE_BYTES];
        cpus = parse_list(read_line(line, "", "0", "/sys/devices/system/cpu/online"));
    }
    return cpus;
}

void os_topology_read(topology *out) {
    const id_set cpus = allowed_cpus();
    read_topology("", &cpus, out);
}

void os_topology_read_under(const char *root, const char *cpus, topology *out) {
    const id_set set = parse_list(cpus);
    read_topology(root, &set, out);
}

static void keep_to(id_set cpus) {
    const id_set allowed = allowed_cpus();
    if (intersect(&cpus, &allowed)) {
        sched_setaffinity(0, sizeof cpus, (const cpu_set_t *)&cpus);
    }
}

void os_thread_place(const topology *t, uint8_t speed) {
    id_set cpus = {{0}};
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (t->cpu_speeds[cpu] == speed) {
            add(&cpus, cpu);
        }
    }
    keep_to(cpus);
}

void os_thread_keep_to_node(void) {
    unsigned node = 0;
    if (syscall(SYS_getcpu, NULL, &node, NULL) == 0) {
        keep_to(cpus_of_node("", node));
    }
}

bool os_pages_interleave(void *pages, size_t n_bytes, const id_set *nodes) {
    const unsigned long n_ids = MAX_CPUS + 1; /* the kernel reads one bit less */
    int policy = POLICY_DEFAULT;
    return syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) == 0 &&
           policy == POLICY_DEFAULT &&
           syscall(SYS_mbind, pages, n_bytes, (long)POLICY_INTERLEAVE, nodes->words, n_ids, 0UL) ==
               0;
}
