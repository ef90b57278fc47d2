/* os_machine.c: the machine's memory and cores, and the process's surroundings, on Linux. */
#include "base/os.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/random.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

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

size_t os_available_memory_bytes(void) {
    size_t free_kib[2];
    size_t n_bytes = read_numbers("/proc/meminfo", "MemAvailable:", free_kib) > 0
                         ? free_kib[0] * 1024
                         : (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t limit_bytes[2];
    size_t used_bytes[2];
    if (read_numbers("/sys/fs/cgroup/memory.max", "", limit_bytes) > 0 &&
        read_numbers("/sys/fs/cgroup/memory.stat", "anon ", used_bytes) > 0) {
        n_bytes = size_min(n_bytes, limit_bytes[0] - size_min(used_bytes[0], limit_bytes[0]));
    }
    return n_bytes;
}

size_t os_usable_cores(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return (size_t)size_max((size_t)sysconf(_SC_NPROCESSORS_ONLN), 1);
    }
    /* A core goes by the lowest number among its hardware threads. */
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            char path[96];
            size_t first[2] = {cpu, 0};
            snprintf(path, sizeof path,
                     "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
            read_numbers(path, "", first);
            CPU_SET(first[0], &cores);
        }
    }
    size_t n_cores = (size_t)CPU_COUNT(&cores);
    size_t quota_and_period_us[2];
    if (read_numbers("/sys/fs/cgroup/cpu.max", "", quota_and_period_us) == 2) {
        n_cores = size_min(n_cores, size_div_up(quota_and_period_us[0], quota_and_period_us[1]));
    }
    return size_max(n_cores, 1);
}

const char *os_env(const char *name) {
    const char *text = getenv(name);
    return text != NULL && text[0] != '\0' ? text : NULL;
}

bool os_is_terminal(os_stream stream) {
    return isatty((int)stream) == 1;
}
