/* fault.c: survives SIGBUS in the mapping of a file that was truncated, or whose disk failed.
 *
 * Any other SIGBUS goes to the handler that was there before. That may be a second copy of this
 * one, since the GPU plug-in has its own. */
#include "base/os/posix/fault.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { MAX_RANGES = 1 << 14 };

/* A range is taken while `has_failed` is set, and complete while `pages` is. */
typedef struct {
    _Atomic(atomic_bool *) has_failed;
    _Atomic(const char *) pages;
    atomic_size_t n_bytes;
} guarded_range;

static guarded_range ranges[MAX_RANGES];
static struct sigaction earlier;

static bool replace_with_zeros(uintptr_t address) {
    for (guarded_range *r = ranges; r < ranges + MAX_RANGES; r++) {
        const char *pages = r->pages;
        if (pages != NULL && address - (uintptr_t)pages < r->n_bytes) {
            atomic_store(atomic_load(&r->has_failed), true);
            return mmap((void *)pages, r->n_bytes, PROT_READ,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
        }
    }
    return false;
}

static void handle(int number, siginfo_t *info, void *context) {
    const int saved_errno = errno;
    if (info->si_code > 0 && replace_with_zeros((uintptr_t)info->si_addr)) {
        errno = saved_errno;
    } else if ((earlier.sa_flags & SA_SIGINFO) != 0) {
        earlier.sa_sigaction(number, info, context);
    } else {
        sigaction(number, &earlier, NULL);
        raise(number);
    }
}

static void install(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = handle, .sa_flags = SA_SIGINFO},
              &earlier);
}

bool os_fault_guard(const void *pages, size_t n_bytes, atomic_bool *has_failed) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    for (guarded_range *r = ranges; r < ranges + MAX_RANGES; r++) {
        atomic_bool *none = NULL;
        if (atomic_compare_exchange_strong(&r->has_failed, &none, has_failed)) {
            r->n_bytes = n_bytes;
            r->pages = pages;
            return true;
        }
    }
    return false;
}

void os_fault_unguard(const void *pages) {
    for (guarded_range *r = ranges; r < ranges + MAX_RANGES; r++) {
        if (r->pages == pages) {
            r->pages = NULL;
            r->has_failed = NULL;
            return;
        }
    }
}
