/* log.c: the log. A line is one write, so that threads do not interleave. */
#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>

#include "base/os.h"

enum { NS_PER_MS = 1000000, TIME_BYTES = 40 };

static atomic_int threshold = LOG_WARNING;
static FILE *copy;
static bool has_times;

void log_set_level(log_level level) {
    atomic_store(&threshold, (int)level);
}

void log_set_copy(FILE *file) {
    setvbuf(file, NULL, _IONBF, 0);
    copy = file;
}

void log_show_times(void) {
    has_times = true;
}

static void format_time(char out[TIME_BYTES]) {
    const uint64_t now_ms = os_unix_ns() / NS_PER_MS;
    const size_t n_bytes =
        os_format_local_time((int64_t)(now_ms / 1000), "%Y-%m-%d %H:%M:%S", out, TIME_BYTES);
    snprintf(out + n_bytes, TIME_BYTES - n_bytes, ".%03u ", (unsigned)(now_ms % 1000));
}

/* Lines quote names from files and requests, which must not steer a terminal. */
static void mask_controls(char *line) {
    for (uint8_t *at = (uint8_t *)line; *at != '\0'; at++) {
        if (at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0) { /* U+0080 to U+009F */
            at[0] = at[1] = '?';
        } else if ((*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7F) {
            *at = '?';
        }
    }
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
    mask_controls(line);
    char moment[TIME_BYTES] = "";
    if (has_times) {
        format_time(moment);
    }
    fprintf(stderr, "%s%s%s\n", moment, labels[level], line);
    if (copy != NULL) {
        fprintf(copy, "%s%s%s\n", moment, labels[level], line);
    }
}
