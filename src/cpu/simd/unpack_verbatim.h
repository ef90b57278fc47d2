/* unpack_verbatim.h: unpacks the verbatim types of panel.h. */
#pragma once
#include "cpu/simd/quant_chunk.h"
#include "format/weight_integers.h"

static ALWAYS_INLINE void unpack_verbatim(weight_type type, const uint8_t *blocks, size_t n_runs,
                                          unpacked_chunk *out, lookahead *ahead) {
    const panel_format f = panel_format_of(type);
    const vu table = (vu)((vb)vu_load_table(MXFP4_VALUES) + (uint8_t)f.zero);
    for (size_t run = 0; run < n_runs; run++, blocks += panel_block_bytes(f)) {
        lookahead_turn(ahead);
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            const vi exponent = (vi)vu_load_bytes(blocks + v * LANES);
            out->scales[run][v] = (vf)vi_max((vi)((vu)(exponent - 1) << 23), (exponent + 1) << 21);
            UNROLL
            for (size_t step = 0; step < RUN_STEPS; step++) {
                const vu word = load_words(blocks + PANEL_WIDTH, step % 4, v);
                out->codes[run * RUN_STEPS + step][v] =
                    (vi)vu_shuffle_bytes(table, word >> (step / 4 * 4) & 0x0F0F0F0F);
            }
        }
    }
}
