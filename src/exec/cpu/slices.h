/* slices.h: work along rows, cut by columns where the rows are too few for the threads. */
#pragma once
#include "exec/cpu/workspace.h"

/* A slice is whole chunks of inputs, so it can be rounded for a matrix on its own. */
typedef struct {
    size_t n_rows, width;
    size_t n_slices; /* in a row */
} row_slices;

/* Columns [begin, end) of a row. */
typedef struct {
    size_t row, begin, end;
} row_slice;

/* `least_width` is what takes half as long as a meeting of the threads, which two slices would not
 * repay. */
static inline row_slices slices_cut(const workspace *ws, size_t n_rows, size_t width,
                                    size_t least_width) {
    const size_t n_slices = size_min(pool_thread_count(ws->workers) / size_max(n_rows, 1),
                                     width / size_max(least_width, CHUNK_VALUES));
    return (row_slices){n_rows, width, n_slices > 2 ? n_slices : 1};
}

static inline size_t slices_count(row_slices s) {
    return s.n_rows * s.n_slices;
}

static inline row_slice slices_at(row_slices s, size_t task) {
    const size_t n_chunks = size_div_up(s.width, CHUNK_VALUES);
    const size_t index = task % s.n_slices;
    return (row_slice){task / s.n_slices, n_chunks * index / s.n_slices * CHUNK_VALUES,
                       size_min(n_chunks * (index + 1) / s.n_slices * CHUNK_VALUES, s.width)};
}
