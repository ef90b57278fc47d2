/* progress.c: draws a download's progress. */
#include "cli/load/progress.h"

#include <stdio.h>

#include "base/os.h"

enum { BAR_COLUMNS = 20, TERMINAL_PERIOD_MS = 100, PLAIN_PERIOD_MS = 5000 };

void progress_report(void *context, const char *name, uint64_t done_bytes, uint64_t total_bytes) {
    progress *bar = context;
    const bool is_terminal = os_is_terminal(OS_STDERR);
    const bool is_done = done_bytes == total_bytes;
    const uint64_t now_ns = os_now_ns();
    const uint64_t period_ms = is_terminal ? TERMINAL_PERIOD_MS : PLAIN_PERIOD_MS;
    if (!bar->is_running || done_bytes < bar->begin_bytes) {
        *bar = (progress){.is_running = true, .begin_ns = now_ns, .begin_bytes = done_bytes};
    } else if (!is_done && (now_ns - bar->shown_ns) / 1000000 < period_ms) {
        return;
    }
    bar->shown_ns = now_ns;

    const double share = done_bytes < total_bytes ? (double)done_bytes / (double)total_bytes : 1;
    const double mb_per_second =
        (double)(done_bytes - bar->begin_bytes) * 1e3 / (double)(now_ns - bar->begin_ns + 1);
    char figures[96];
    snprintf(figures, sizeof figures, "%3d%% of %.1f MB, %.1f MB/s", (int)(share * 100),
             (double)total_bytes / 1e6, mb_per_second);
    if (is_terminal) {
        char cells[BAR_COLUMNS + 1] = {0};
        memset(cells, '#', (size_t)(share * BAR_COLUMNS));
        fprintf(stderr, "\r%-24.24s [%-*s] %s\033[K", name, BAR_COLUMNS, cells, figures);
    } else {
        fprintf(stderr, "downloading %s: %s\n", name, figures);
    }
    if (is_done) {
        progress_end(bar);
    }
}

void progress_end(progress *bar) {
    if (bar->is_running && os_is_terminal(OS_STDERR)) {
        fputc('\n', stderr);
    }
    bar->is_running = false;
}
