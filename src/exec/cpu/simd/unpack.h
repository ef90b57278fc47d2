/* unpack.h: the scales and codes of a chunk of a panel, whatever its type. */
#pragma once
#include "exec/cpu/simd/unpack_repacked.h"
#include "exec/cpu/simd/unpack_verbatim.h"

static ALWAYS_INLINE bool has_codebook(weight_type type) {
    return codebook_of(type).n_entries > 0;
}

/* One step's codes, for a type without a codebook. `run` counts from the chunk's first block. */
static ALWAYS_INLINE vi load_step(weight_type type, const uint8_t *blocks, size_t run, size_t step,
                                  size_t v) {
    const panel_format f = panel_format_of(type);
    const size_t n_runs = f.block_values / RUN_VALUES;
    const uint8_t *block =
        panel_has_small_blocks(f) ? blocks + run / n_runs * panel_block_bytes(f) : blocks;
    const size_t inner = panel_has_small_blocks(f) ? run % n_runs : run;
    if (f.verbatim_bytes > 0) {
        return (vi)load_verbatim_step(type, (lane_words){verbatim_words(type, block), v}, inner,
                                      step);
    }
    return (vi)load_repacked_step(f, block + panel_run_offset(f, inner), step, v);
}

static ALWAYS_INLINE void unpack_scales(weight_type type, const uint8_t *blocks, size_t n_runs,
                                        unpacked_chunk *out) {
    const panel_format f = panel_format_of(type);
    if (f.verbatim_bytes == 0 && f.block_values > RUN_VALUES) {
        unpack_sub_scales(f, blocks + panel_scale_words_offset(f), out);
    }
    for (size_t b = 0; f.verbatim_bytes > 0 && b < n_runs * RUN_VALUES / f.block_values; b++) {
        const uint8_t *block = blocks + b * panel_block_bytes(f);
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            unpack_verbatim_scales(type, block, b, (lane_words){verbatim_words(type, block), v},
                                   out);
        }
    }
}

/* `zero` is the zero point that the codes are to have: with a codebook, the type's own. */
static ALWAYS_INLINE void unpack_codes(weight_type type, const uint8_t *blocks, size_t n_runs,
                                       int32_t zero, unpacked_chunk *restrict out,
                                       lookahead *ahead) {
    const uint8_t shift = (uint8_t)(zero - panel_format_of(type).zero);
    if (has_codebook(type)) {
        unpack_entries(type, verbatim_words(type, blocks), out, ahead);
        return;
    }
    for (size_t run = 0; run < n_runs; run++) {
        lookahead_advance(ahead);
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            UNROLL
            for (size_t step = 0; step < RUN_STEPS; step++) {
                out->codes[run * RUN_STEPS + step][v] =
                    (vi)((vb)load_step(type, blocks, run, step, v) + shift);
            }
        }
    }
}
