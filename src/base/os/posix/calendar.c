/* calendar.c: dates as text. */
#include "base/os.h"

#include <pthread.h>
#include <time.h>

/* The C library locks its time zone. A child that was forked meanwhile would hang in its log. */
static pthread_mutex_t zone_mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock_zone(void) {
    pthread_mutex_lock(&zone_mutex);
}

static void unlock_zone(void) {
    pthread_mutex_unlock(&zone_mutex);
}

static void guard_forks(void) {
    pthread_atfork(lock_zone, unlock_zone, unlock_zone);
}

size_t os_format_local_time(int64_t unix_seconds, const char *format, char *out, size_t n_bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    const time_t moment = (time_t)unix_seconds;
    struct tm parts;
    lock_zone();
    const size_t length =
        localtime_r(&moment, &parts) != NULL ? strftime(out, n_bytes, format, &parts) : 0;
    unlock_zone();
    return length;
}

uint64_t os_unix_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}
