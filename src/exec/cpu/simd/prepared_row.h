/* prepared_row.h: what an instruction set may derive from a row's chunk before a tile uses it, to
 * multiply some types faster. Its partial sums then have the zero point taken off. */
#pragma once
#include "exec/cpu/simd/vector.h"

enum { CHUNK_STEPS = CHUNK_RUNS * RUN_STEPS };

typedef struct {
    int32_t starts[CHUNK_STEPS / 2]; /* of each partial sum */
    uint32_t magnitudes[CHUNK_STEPS], flips[CHUNK_STEPS];
} prepared_row;

#ifdef HAS_PREPARED_ROWS
static ALWAYS_INLINE bool prepares_rows(panel_format f);
/* How many steps a partial sum then holds. */
static ALWAYS_INLINE size_t prepared_steps(panel_format f);
static ALWAYS_INLINE void prepare_row(panel_format f, const input_chunk *in, prepared_row *out);
/* In place of dot_step. `step` counts from the chunk's first. */
static ALWAYS_INLINE vi dot_prepared(panel_format f, vi partial, vi weights, vi inputs,
                                     const prepared_row *row, size_t step);
#else
#define prepares_rows(f) false
#define prepared_steps(f) 0
#define prepare_row(f, in, out) (void)(out)
#define dot_prepared(f, partial, weights, inputs, row, step) (partial)
#endif

/* Whether partial sums come with the zero point taken off. */
static ALWAYS_INLINE bool dots_are_centred(panel_format f) {
    return prepares_rows(f) || dot_centres(f.bits);
}
