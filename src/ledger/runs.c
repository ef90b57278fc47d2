/* runs.c: writes a run's entries, and finds runs among entries. */
#include "ledger/runs.h"

#include "base/random.h"

#define ROW_HASH_BITS (ROW_ENDS_LINE - 1)

void ledger_write_run(const uint64_t key[2], size_t first_row, size_t n_rows, size_t grid_width,
                      ledger_entry *out) {
    for (size_t i = 0; i < n_rows; i++) {
        const uint64_t hash = random_mix(random_mix(key[0] + first_row + i) ^ key[1]);
        out[i] = ROW_TAG | (ledger_entry)(hash & ROW_HASH_BITS) |
                 (i + 1 == n_rows ? ROW_ENDS_RUN : 0) |
                 (grid_width > 0 && (i + 1) % grid_width == 0 ? ROW_ENDS_LINE : 0);
    }
}

/* Entries may come from a file, so a run may lack its end, or have uneven lines. */
static ledger_run read_run(const ledger_entry *entries, size_t n_entries, size_t begin,
                           size_t position) {
    ledger_run run = {{begin, begin}, .position = position};
    do {
        const bool ends_line = (entries[run.range.end++] & ROW_ENDS_LINE) != 0;
        if (ends_line && run.grid_width == 0) {
            run.grid_width = ledger_range_count(run.range);
        }
    } while (run.range.end < n_entries && ledger_cuts_run(entries, run.range.end) &&
             ledger_is_row(entries[run.range.end]));
    const size_t n_rows = ledger_range_count(run.range);
    const size_t width = run.grid_width;
    run.next_position =
        position + (width > 0 ? size_max(width, size_div_up(n_rows, width)) : n_rows);
    return run;
}

size_t ledger_find_runs(const ledger_entry *entries, size_t n_entries, ledger_run *out) {
    ledger_run last = {0};
    size_t n_runs = 0;
    for (size_t i = 0; i < n_entries; i++) {
        if (i >= last.range.end && ledger_is_row(entries[i])) {
            last = read_run(entries, n_entries, i, last.next_position + (i - last.range.end));
            if (out != NULL) {
                out[n_runs] = last;
            }
            n_runs++;
        }
    }
    return n_runs;
}
