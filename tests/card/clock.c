/* clock.c: replaces the server's monotonic clock with one that follows the card. So draft depths,
 * and how long CUDA keeps a graph, do not depend on the machine or its load. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "card.h"

static const uint64_t SECOND_NS = 1000000000;
/* Dates lie beyond this, and readings of the monotonic clock do not. */
static const time_t FIRST_DATE = 1000000000;

static _Atomic uint64_t card_ns = 1000 * SECOND_NS;
/* Each reading adds a little, so that no duration is zero and every spin comes to an end. */
static _Atomic uint64_t n_readings;
enum { READING_NS = 20 };

uint64_t card_now_ns(void) {
    return card_ns;
}

void card_sleep_until(uint64_t time_ns) {
    uint64_t now_ns = card_ns;
    while (now_ns < time_ns && !atomic_compare_exchange_weak(&card_ns, &now_ns, time_ns)) {
    }
}

static uint64_t read_ns(void) {
    return card_ns + READING_NS * ++n_readings;
}

static uint64_t to_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec;
}

static struct timespec from_ns(uint64_t time_ns) {
    return (struct timespec){(time_t)(time_ns / SECOND_NS), (long)(time_ns % SECOND_NS)};
}

int clock_gettime(clockid_t clock, struct timespec *out) {
    if (clock != CLOCK_MONOTONIC) {
        return (int)syscall(SYS_clock_gettime, clock, out);
    }
    *out = from_ns(read_ns());
    return 0;
}

/* The system knows only its own clock. */
static struct timespec real_deadline(struct timespec deadline) {
    if (deadline.tv_sec >= FIRST_DATE) {
        return deadline;
    }
    struct timespec real;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &real);
    const uint64_t now_ns = read_ns();
    return from_ns(to_ns(real) + (to_ns(deadline) > now_ns ? to_ns(deadline) - now_ns : 0));
}

int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
                           const struct timespec *deadline) {
    __typeof__(pthread_cond_clockwait) *next = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
    const struct timespec real = real_deadline(*deadline);
    return next(condition, mutex, clock, &real);
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                           const struct timespec *deadline) {
    const clockid_t clock = deadline->tv_sec >= FIRST_DATE ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    return pthread_cond_clockwait(condition, mutex, clock, deadline);
}
