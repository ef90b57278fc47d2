/* os_calendar.c: dates as text. */
#include "base/os.h"

#include <time.h>

size_t os_format_local_time(int64_t unix_seconds, const char *format, char *out, size_t n_bytes) {
    const time_t moment = (time_t)unix_seconds;
    struct tm parts;
    return localtime_r(&moment, &parts) != NULL ? strftime(out, n_bytes, format, &parts) : 0;
}

uint64_t os_unix_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}
