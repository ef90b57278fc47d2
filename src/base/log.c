/* log.c: the log. A line is one write, so that threads do not interleave. */
#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>

static atomic_int threshold = LOG_WARNING;
static FILE *copy;

void log_set_level(log_level level) {
    atomic_store(&threshold, (int)level);
}

void log_set_copy(FILE *file) {
    setvbuf(file, NULL, _IONBF, 0);
    copy = file;
}

bool log_enabled(log_level level) {
    return (int)level <= atomic_load(&threshold);
}

void log_write(log_level level, const char *format, ...) {
    static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
    if (!log_enabled(level)) {
        return;
    }
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "%s%s\n", labels[level], line);
    if (copy != NULL) {
        fprintf(copy, "%s%s\n", labels[level], line);
    }
}
