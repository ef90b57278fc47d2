/* runs.h: an image's rows as entries, and the positions of a ledger that has some.
 *
 * A *run* is rows of one image that follow each other. A row's entry is a tag, two flags that give
 * the run's shape, and 29 bits of a hash of the image, its encoder and the row's number. So entries
 * alone tell where runs are, and every position. One entry is too few bits to name an image:
 * whoever matches entries takes a run whole or not at all. */
#pragma once
#include "ledger/range.h"

#define ROW_TAG 0x80000000u
#define ROW_ENDS_RUN 0x40000000u
#define ROW_ENDS_LINE 0x20000000u /* of a grid; other runs have no lines */

static inline bool ledger_is_row(ledger_entry entry) {
    return (entry & ROW_TAG) != 0;
}

/* The rows of a run, of which the first is row `first_row` of the image that `key` names. With a
 * `grid_width`, they have the positions of a grid; with 0, those of text. */
void ledger_write_run(const uint64_t key[2], size_t first_row, size_t n_rows, size_t grid_width,
                      ledger_entry *out);

/* Whether the first `count` entries end inside a run. */
static inline bool ledger_cuts_run(const ledger_entry *entries, size_t count) {
    return count > 0 && (entries[count - 1] & (ROW_TAG | ROW_ENDS_RUN)) == ROW_TAG;
}

/* `count`, or the start of the run that it would cut. */
static inline size_t ledger_cut_before(const ledger_entry *entries, size_t count) {
    while (ledger_cuts_run(entries, count)) {
        count--;
    }
    return count;
}

/* `count`, or the end of the run that it would cut, among `n_entries`. */
static inline size_t ledger_cut_after(const ledger_entry *entries, size_t count, size_t n_entries) {
    while (count < n_entries && ledger_cuts_run(entries, count)) {
        count++;
    }
    return count;
}

typedef struct {
    ledger_range range;
    size_t grid_width;    /* or 0 */
    size_t position;      /* of its first row */
    size_t next_position; /* of the entry after it */
} ledger_run;

/* Counts the runs, and writes them to `out` unless that is NULL. */
size_t ledger_find_runs(const ledger_entry *entries, size_t n_entries, ledger_run *out);

/* What turns indexes into positions, and entries into tokens. {0} is right for text. */
typedef struct {
    const ledger_run *runs;
    size_t n_runs;
    size_t origin;     /* for a follower that leaves the first entries out: its index 0 */
    uint32_t stand_in; /* the token for a row, where one is needed */
} ledger_map;

static inline uint32_t ledger_token(ledger_map map, ledger_entry entry) {
    return ledger_is_row(entry) ? map.stand_in : entry;
}

/* The number of runs that end at or before `index`, which is also the next one's. */
static inline size_t ledger_runs_before(ledger_map map, size_t index) {
    size_t begin = 0;
    for (size_t end = map.n_runs; begin < end;) {
        const size_t middle = begin + (end - begin) / 2;
        if (map.runs[middle].range.end <= map.origin + index) {
            begin = middle + 1;
        } else {
            end = middle;
        }
    }
    return begin;
}

/* The run that holds entry `index`, or NULL. */
static inline const ledger_run *ledger_run_at(ledger_map map, size_t index) {
    const size_t n = ledger_runs_before(map, index);
    return n < map.n_runs && map.runs[n].range.begin <= map.origin + index ? &map.runs[n] : NULL;
}

/* The end of that run, or of the entry if it is in none. */
static inline size_t ledger_run_end(ledger_map map, size_t index) {
    const ledger_run *run = ledger_run_at(map, index);
    return run != NULL ? run->range.end - map.origin : index + 1;
}

/* They differ only in a grid. One that begins at p has its row (y, x) at (p, p + y, p + x), and the
 * next entry is at p plus its longer side. */
typedef struct {
    size_t time, height, width;
} ledger_axes;

static inline ledger_axes ledger_axes_from_zero(ledger_map map, size_t index) {
    const ledger_run *run = ledger_run_at(map, index);
    const size_t at = map.origin + index;
    if (run != NULL && run->grid_width > 0) {
        const size_t row = at - run->range.begin;
        return (ledger_axes){run->position, run->position + row / run->grid_width,
                             run->position + row % run->grid_width};
    }
    const size_t n = ledger_runs_before(map, index);
    const size_t position =
        n > 0 ? map.runs[n - 1].next_position + (at - map.runs[n - 1].range.end) : at;
    return (ledger_axes){position, position, position};
}

/* Where the model sees entry `index`. Nothing else maps one to the other. */
static inline ledger_axes ledger_axes_at(ledger_map map, size_t index) {
    const size_t first = ledger_axes_from_zero(map, 0).time;
    const ledger_axes axes = ledger_axes_from_zero(map, index);
    return (ledger_axes){axes.time - first, axes.height - first, axes.width - first};
}

/* For what knows only one axis. */
static inline size_t ledger_position(ledger_map map, size_t index) {
    return ledger_axes_at(map, index).time;
}
