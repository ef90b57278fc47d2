/* unpack.h: the scales and codes of a chunk of a panel, whatever its type. */
#pragma once
#include "exec/cpu/simd/unpack_repacked.h"
#include "exec/cpu/simd/unpack_verbatim.h"

typedef vu word_vector;
#include "exec/numerics/file_steps.h"

static ALWAYS_INLINE bool has_codebook(weight_type type) {
    return codebook_of(type).n_entries > 0;
}

/* Where the codes of a block of a repacked type begin in the file. */
static ALWAYS_INLINE size_t file_codes_offset(weight_type type) {
    const file_layout layout = layout_of(type);
    return layout.high_bits > 0 ? size_min(layout.high_bits, layout.codes) : layout.codes;
}

/* One step's codes. `run` counts from the chunk's first block. */
static ALWAYS_INLINE vi load_step(weight_type type, bool is_filed, const uint8_t *blocks,
                                  const unpacked_chunk *unpacked, size_t run, size_t step,
                                  size_t v) {
    const panel_format f = panel_format_of(type);
    const size_t n_runs = f.block_values / RUN_VALUES;
    const uint8_t *block =
        panel_has_small_blocks(f) ? blocks + run / n_runs * panel_block_bytes(f) : blocks;
    const size_t inner = panel_has_small_blocks(f) ? run % n_runs : run;
    if (f.verbatim_bytes > 0) {
        const lane_words w = {verbatim_words(type, block), v};
        return (vi)(has_codebook(type)
                        ? load_codebook_step(type, w, &unpacked->indices, inner, step)
                        : load_verbatim_step(type, w, inner, step));
    }
    if (is_filed) {
        const size_t first =
            panel_run_offset(f, 0) - file_codes_offset(type) / 4 * PANEL_WORD_BYTES;
        return (vi)read_file_step(
            type, (file_words){block + first + v * sizeof(vu), PANEL_WORD_BYTES}, inner, step);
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
        const uint8_t *words = verbatim_words(type, block);
        if (panel_has_small_blocks(f)) { /* so little work that the loop would double it */
            UNROLL
            for (size_t v = 0; v < PANEL_VECTORS; v++) {
                unpack_verbatim_scales(type, block, b, (lane_words){words, v}, out);
            }
            continue;
        }
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            unpack_verbatim_scales(type, block, b, (lane_words){words, v}, out);
        }
    }
}

/* All that load_step and a direct tile need. */
static ALWAYS_INLINE void unpack_headers(weight_type type, const uint8_t *blocks, size_t n_runs,
                                         unpacked_chunk *out, lookahead *ahead) {
    unpack_scales(type, blocks, n_runs, out);
    if (has_codebook(type)) {
        find_entries(type, verbatim_words(type, blocks), &out->indices, ahead);
    }
}

static ALWAYS_INLINE size_t header_advance_count(weight_type type) {
    return has_codebook(type) ? ENTRY_ADVANCES : 0;
}

/* `zero` is the zero point that the codes are to have. */
static ALWAYS_INLINE void unpack_codes(weight_type type, const uint8_t *blocks, size_t n_runs,
                                       int32_t zero, unpacked_chunk *restrict out,
                                       lookahead *ahead) {
    const uint8_t shift = (uint8_t)(zero - panel_format_of(type).zero);
    for (size_t run = 0; run < n_runs; run++) {
        lookahead_advance(ahead);
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            vi steps[RUN_STEPS]; /* stored last, so that they can share what they load */
            UNROLL
            for (size_t step = 0; step < RUN_STEPS; step++) {
                steps[step] = load_step(type, false, blocks, out, run, step, v);
            }
            vi *to = (vi *)out->codes + run * RUN_STEPS * PANEL_VECTORS + v;
            __asm__("" : "+r"(to)); /* or the compiler would keep an address for each step */
            UNROLL
            for (size_t step = 0; step < RUN_STEPS; step++) {
                to[step * PANEL_VECTORS] = (vi)((vb)steps[step] + shift);
            }
        }
    }
}
