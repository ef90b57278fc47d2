/* machine.c: the machine's memory and cores, and the process's surroundings, on Linux. */
#include "base/os.h"

#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/random.h"
#include "base/topology.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

bool os_random_bytes(void *out, size_t n_bytes) {
    return getentropy(out, n_bytes) == 0;
}

uint64_t os_random_seed(void) {
    uint64_t seed = 0;
    if (getentropy(&seed, sizeof seed) != 0) {
        seed = random_mix(os_now_ns());
    }
    return seed;
}

void *os_pages_reserve(size_t n_bytes, bool huge) {
    if (n_bytes > SIZE_MAX / 2) {
        return NULL;
    }
    /* Take one huge page more than needed, and cut the ends off, to start on a boundary. */
    const size_t kept_bytes = size_round_up(size_max(n_bytes, 1), HUGE_PAGE_BYTES);
    char *raw = mmap(NULL, kept_bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (raw == MAP_FAILED) {
        return NULL;
    }
    const size_t lead_bytes = -(uintptr_t)raw % HUGE_PAGE_BYTES;
    if (lead_bytes > 0) {
        munmap(raw, lead_bytes);
    }
    munmap(raw + lead_bytes + kept_bytes, HUGE_PAGE_BYTES - lead_bytes);
    madvise(raw + lead_bytes, kept_bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return raw + lead_bytes;
}

void *os_pages_share(size_t n_bytes) {
    void *pages = mmap(NULL, size_round_up(size_max(n_bytes, 1), HUGE_PAGE_BYTES),
                       PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages != MAP_FAILED ? pages : NULL;
}

void os_heap_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void os_heap_share(void) {
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
#endif
}

void os_pages_release(void *pages, size_t n_bytes) {
    if (pages != NULL) {
        munmap(pages, size_round_up(size_max(n_bytes, 1), HUGE_PAGE_BYTES));
    }
}

error_code os_pages_lock(const void *pages, size_t n_bytes, error_info *err) {
    if (mlock(pages, n_bytes) != 0) {
        return error_set(err, ERROR_MEMORY, "cannot lock %zu MiB in memory: %s (see ulimit -l)",
                         n_bytes >> 20, strerror(errno));
    }
    return ERROR_NONE;
}

/* Up to two numbers from the first line of `path` that starts with `label`; returns how many. */
static int read_numbers(const char *path, const char *label, size_t numbers[2]) {
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return 0;
    }
    int n_read = 0;
    char line[256];
    while (fgets(line, sizeof line, file) != NULL) {
        if (str_starts_with(str_from(line), str_from(label))) {
            n_read = sscanf(line + strlen(label), "%zu %zu", &numbers[0], &numbers[1]);
            break;
        }
    }
    fclose(file);
    return n_read;
}

/* Control groups. A limit may be set on the process's own group, or on any above it. */

typedef struct {
    const char *controller;
    /* What a group's folder allows, or SIZE_MAX; in cgroup v1 and in v2. */
    size_t (*allowance[2])(const char *folder);
} group_limit;

static size_t number_in(const char *folder, const char *name, const char *label, size_t otherwise) {
    char path[2 * PATH_MAX];
    size_t numbers[2];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return read_numbers(path, label, numbers) > 0 ? numbers[0] : otherwise;
}

/* The page cache counts as used, but is given up on demand. */
static size_t room_under(size_t limit_bytes, size_t used_bytes, size_t cached_bytes) {
    return limit_bytes - size_min(limit_bytes, used_bytes - size_min(used_bytes, cached_bytes));
}

static size_t memory_in_v1(const char *folder) {
    return room_under(number_in(folder, "memory.limit_in_bytes", "", SIZE_MAX),
                      number_in(folder, "memory.usage_in_bytes", "", 0),
                      number_in(folder, "memory.stat", "total_active_file ", 0) +
                          number_in(folder, "memory.stat", "total_inactive_file ", 0));
}

static size_t memory_in_v2(const char *folder) {
    return room_under(size_min(number_in(folder, "memory.max", "", SIZE_MAX),
                               number_in(folder, "memory.high", "", SIZE_MAX)),
                      number_in(folder, "memory.current", "", 0),
                      number_in(folder, "memory.stat", "active_file ", 0) +
                          number_in(folder, "memory.stat", "inactive_file ", 0) +
                          number_in(folder, "memory.stat", "slab_reclaimable ", 0));
}

static size_t cores_in_v1(const char *folder) {
    const size_t quota_us = number_in(folder, "cpu.cfs_quota_us", "", SIZE_MAX); /* also for -1 */
    const size_t period_us = number_in(folder, "cpu.cfs_period_us", "", 0);
    return quota_us != SIZE_MAX && period_us > 0 ? size_div_up(quota_us, period_us) : SIZE_MAX;
}

static size_t cores_in_v2(const char *folder) {
    char path[2 * PATH_MAX];
    size_t quota_and_period_us[2];
    snprintf(path, sizeof path, "%s/cpu.max", folder);
    return read_numbers(path, "", quota_and_period_us) == 2 && quota_and_period_us[1] > 0
               ? size_div_up(quota_and_period_us[0], quota_and_period_us[1])
               : SIZE_MAX;
}

static FILE *open_under(const char *root, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    return fopen(path, "re");
}

/* Cuts up `list`, in which commas separate. */
static bool is_listed(char *list, const char *word) {
    bool found = false;
    while (list != NULL && !found) {
        found = strcmp(strsep(&list, ","), word) == 0;
    }
    return found;
}

/* The process's group for a v1 controller, or for "" in v2. */
static bool find_group(const char *root, const char *controller, char group[PATH_MAX]) {
    FILE *file = open_under(root, "/proc/self/cgroup");
    if (file == NULL) {
        return false;
    }
    bool found = false;
    char line[PATH_MAX];
    while (!found && fgets(line, sizeof line, file) != NULL) {
        char *rest = line; /* "4:cpu,cpuacct:/a/b" */
        strsep(&rest, ":");
        found = is_listed(strsep(&rest, ":"), controller) && rest != NULL;
        if (found) {
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
        }
    }
    fclose(file);
    return found;
}

/* A container sees only its own part of the hierarchy: the group `top` is at `place`. */
static size_t lowest_in_mount(const char *root, const char *top, const char *place,
                              const char *group, size_t (*allowance)(const char *folder)) {
    const size_t n_hidden = strcmp(top, "/") != 0 ? strlen(top) : 0;
    const bool is_inside =
        strncmp(group, top, n_hidden) == 0 && (group[n_hidden] == '/' || group[n_hidden] == '\0');
    char folder[PATH_MAX];
    const int n_written =
        snprintf(folder, sizeof folder, "%s%s%s", root, place, is_inside ? group + n_hidden : "");
    if (n_written < 0 || n_written >= (int)sizeof folder) {
        return SIZE_MAX;
    }
    size_t lowest = allowance(folder);
    for (char *cut; (cut = strrchr(folder + strlen(root) + strlen(place), '/')) != NULL;) {
        *cut = '\0';
        lowest = size_min(lowest, allowance(folder));
    }
    return lowest;
}

static size_t lowest_allowance(const char *root, const group_limit *limit) {
    FILE *mounts = open_under(root, "/proc/self/mountinfo");
    if (mounts == NULL) {
        return SIZE_MAX;
    }
    size_t lowest = SIZE_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, mounts) != NULL) {
        char top[1024], place[1024], type[16], options[256], group[PATH_MAX];
        const char *tail = strstr(line, " - ");
        if (tail == NULL || sscanf(line, "%*s %*s %*s %1023s %1023s", top, place) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2) {
            continue;
        }
        const bool is_v2 = strcmp(type, "cgroup2") == 0;
        const bool is_v1 = strcmp(type, "cgroup") == 0 && is_listed(options, limit->controller);
        if ((is_v1 || is_v2) && find_group(root, is_v2 ? "" : limit->controller, group)) {
            lowest =
                size_min(lowest, lowest_in_mount(root, top, place, group, limit->allowance[is_v2]));
        }
    }
    fclose(mounts);
    return lowest;
}

size_t os_available_memory_under(const char *root) {
    static const group_limit MEMORY = {"memory", {memory_in_v1, memory_in_v2}};
    const size_t all_kib = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 1024;
    return size_min(number_in(root, "proc/meminfo", "MemAvailable:", all_kib) * 1024,
                    lowest_allowance(root, &MEMORY));
}

/* What `ulimit -v` leaves. */
static size_t free_address_bytes(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return SIZE_MAX;
    }
    const size_t used_bytes = number_in("", "proc/self/status", "VmSize:", 0) * 1024;
    return limit.rlim_cur - size_min(limit.rlim_cur, used_bytes);
}

size_t os_available_memory_bytes(void) {
    return size_min(os_available_memory_under(""), free_address_bytes());
}

size_t os_usable_cores(void) {
    topology cores;
    os_topology_read(&cores);
    static const group_limit CORES = {"cpu", {cores_in_v1, cores_in_v2}};
    return size_max(size_min(cores.n_useful_cores, lowest_allowance("", &CORES)), 1);
}

bool os_has_arm_dot_product(void) {
#if defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    return false;
#endif
}

bool os_has_arm_i8mm(void) {
#if defined(__aarch64__)
    return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#else
    return false;
#endif
}

bool os_request_amx(void) {
#if defined(__x86_64__)
    enum { REQUEST_STATE = 0x1023, TILE_DATA = 18 }; /* since Linux 5.16 */
    return syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA) == 0;
#else
    return false;
#endif
}

const char *os_env(const char *name) {
    const char *text = getenv(name);
    return text != NULL && text[0] != '\0' ? text : NULL;
}

bool os_env_is_empty(const char *name) {
    return getenv(name) != NULL && os_env(name) == NULL;
}

bool os_is_terminal(os_stream stream) {
    return isatty((int)stream) == 1;
}
