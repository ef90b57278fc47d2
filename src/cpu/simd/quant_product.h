/* quant_product.h: quantised weights times int8 inputs.
 *
 * A chunk of a panel is unpacked once, into the first-level cache, and then meets every row, a tile
 * of QUANT_ROWS x QUANT_VECTORS sums at a time. So a type costs only its unpacking, and further
 * rows cost only their multiplications. */
#pragma once
#include "cpu/simd/vector.h"

enum { CHUNK_STEPS = CHUNK_RUNS * RUN_STEPS, MAX_GROUPS = 16 };

typedef struct {
    vi codes[CHUNK_STEPS][PANEL_VECTORS];
    /* For blocks of 256. */
    vi sub_scales[MAX_GROUPS][PANEL_VECTORS];
    vi offset_pairs[MAX_GROUPS / 2][PANEL_VECTORS]; /* int16 factors of the groups' input sums */
} unpacked_chunk;

static ALWAYS_INLINE vu load_words(const uint8_t *words, size_t word, size_t v) {
    return (vu)vi_load(words + word * PANEL_WORD_BYTES + v * sizeof(vi));
}

static ALWAYS_INLINE void unpack_run(panel_format f, const uint8_t *words,
                                     vi codes[RUN_STEPS][PANEL_VECTORS]) {
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        vu packed[6];
        UNROLL
        for (size_t w = 0; w < f.bits; w++) {
            packed[w] = load_words(words, w, v);
        }
        UNROLL
        for (size_t step = 0; step < RUN_STEPS; step++) {
            vu code = packed[step / 2] >> (step % 2 * 4) & 0x0F0F0F0F;
            if (f.bits > 4) {
                const vu high = packed[panel_high_word(f, step)];
                const int shift = panel_high_shift(f, step);
                code |= (shift < 4 ? high << (4 - shift) : high >> (shift - 4)) & panel_high_mask(f)
                                                                                      << 4;
            }
            codes[step][v] = (vi)code;
        }
    }
}

static ALWAYS_INLINE vi signed_byte(vu word, size_t index) {
    return (vi)(word << (24 - 8 * index)) >> 24;
}

static ALWAYS_INLINE void unpack_sub_scales(panel_format f, const uint8_t *words,
                                            unpacked_chunk *out) {
    const size_t n_groups = f.block_values / f.group_values;
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        /* A byte for each group. Without minimums, the offset is the zero point times the scale. */
        vu scales[MAX_GROUPS / 4];
        vu offsets[MAX_GROUPS / 4];
        UNROLL
        for (size_t w = 0; w < f.n_scale_words; w++) {
            scales[w] = offsets[w] = load_words(words, w, v);
        }
        if (f.has_minimum) {
            offsets[0] = scales[1] & 0x3F3F3F3F;
            offsets[1] = (scales[2] >> 4 & 0x0F0F0F0F) | (scales[1] >> 2 & 0x30303030);
            scales[1] = (scales[2] & 0x0F0F0F0F) | (scales[0] >> 2 & 0x30303030);
            scales[0] &= 0x3F3F3F3F;
        }
        const int32_t factor = f.has_minimum ? 1 : -f.zero;
        UNROLL
        for (size_t g = 0; g < n_groups; g += 2) {
            out->sub_scales[g][v] = dot_scale_form(signed_byte(scales[g / 4], g % 4));
            out->sub_scales[g + 1][v] = dot_scale_form(signed_byte(scales[g / 4], g % 4 + 1));
            const vu first = (vu)(signed_byte(offsets[g / 4], g % 4) * factor);
            const vu second = (vu)(signed_byte(offsets[g / 4], g % 4 + 1) * factor);
            out->offset_pairs[g / 2][v] = (vi)((first & 0xFFFF) | second << 16);
        }
    }
}

/* A tile of rows, and the columns that start at vector `v` of the panel. */
typedef struct {
    size_t n_rows; /* a constant */
    size_t v;
    const input_chunk *inputs;
    float *sums;
} quant_tile;

typedef vi tile_integers[QUANT_ROWS][QUANT_VECTORS];

#define FOR_TILE(t, r, c)                                                                          \
    UNROLL                                                                                         \
    for (size_t r = 0; r < (t).n_rows; r++) /* NOLINT(bugprone-macro-parentheses) */               \
        UNROLL                                                                                     \
    for (size_t c = 0; c < QUANT_VECTORS; c++) /* NOLINT(bugprone-macro-parentheses) */

/* Adds `n_steps` steps to the partial sums. `codes` is the first of them, number `step`. */
static ALWAYS_INLINE void dot_steps(panel_format f, quant_tile t, const uint8_t *codes, size_t step,
                                    size_t n_steps, tile_integers partials) {
    UNROLL
    for (size_t s = 0; s < n_steps; s++) {
        vi weights[QUANT_VECTORS];
        UNROLL
        for (size_t c = 0; c < QUANT_VECTORS; c++) {
            weights[c] = (vi)load_words(codes, s, t.v + c);
        }
        FOR_TILE(t, r, c) {
            const vi inputs = vi_splat_word(t.inputs[r].codes + 4 * (step + s));
            partials[r][c] = dot_step(f.bits, partials[r][c], weights[c], inputs);
        }
    }
}

static ALWAYS_INLINE float *tile_sums(quant_tile t, size_t r, size_t c) {
    return t.sums + r * PANEL_WIDTH + (t.v + c) * LANES;
}

static ALWAYS_INLINE vf load_halves(const uint8_t *halves, size_t v) {
    return vf_load_f16(halves + 2 * LANES * v);
}

static ALWAYS_INLINE void add_small_block(panel_format f, quant_tile t, const uint8_t *block,
                                          const uint8_t *codes, size_t run) {
    const size_t n_steps = dot_max_steps(f.bits);
    const int32_t zero = dot_centres(f.bits) ? 0 : f.zero;
    tile_integers dots = {0};
    UNROLL
    for (size_t s = 0; s < RUN_STEPS; s += n_steps) {
        tile_integers partials;
        FOR_TILE(t, r, c) {
            partials[r][c] = (vi){0};
        }
        dot_steps(f, t, codes + s * PANEL_WORD_BYTES, run * RUN_STEPS + s, n_steps, partials);
        FOR_TILE(t, r, c) {
            const vi start = vi_splat_word(&t.inputs[r].small.negated_sums[run]) * zero;
            dots[r][c] = dot_add(f.bits, s == 0 ? start : dots[r][c], partials[r][c]);
        }
    }
    vf scales[QUANT_VECTORS];
    vf minimums[QUANT_VECTORS];
    UNROLL
    for (size_t c = 0; c < QUANT_VECTORS; c++) {
        scales[c] = load_halves(block, t.v + c);
        minimums[c] = f.has_minimum ? -load_halves(block + PANEL_HALF_BYTES, t.v + c) : (vf){0};
    }
    FOR_TILE(t, r, c) {
        const float scale = t.inputs[r].small.scales[run];
        vf sum = vf_fma(vf_from_int(dots[r][c]), scales[c] * scale, vf_load(tile_sums(t, r, c)));
        if (f.has_minimum) {
            const vi negated_sum = vi_splat_word(&t.inputs[r].small.negated_sums[run]);
            sum = vf_fma(minimums[c], vf_from_int(negated_sum) * scale, sum);
        }
        vf_store(tile_sums(t, r, c), sum);
    }
}

static ALWAYS_INLINE void add_small_blocks(panel_format f, quant_tile t, const uint8_t *blocks,
                                           size_t n_runs, const unpacked_chunk *unpacked,
                                           lookahead *ahead) {
    for (size_t run = 0; run < n_runs; run++) {
        const uint8_t *block = blocks + run * panel_block_bytes(f);
        const uint8_t *codes = f.bits == 8 ? block + panel_run_offset(f, 0)
                                           : (const uint8_t *)unpacked->codes[run * RUN_STEPS];
        lookahead_turn(ahead);
        add_small_block(f, t, block, codes, run);
    }
}

static ALWAYS_INLINE void finish_large_block(panel_format f, quant_tile t, const uint8_t *block,
                                             const unpacked_chunk *unpacked, tile_integers dots) {
    tile_integers offsets;
    FOR_TILE(t, r, c) {
        offsets[r][c] = f.has_minimum ? (vi){0} : dots[r][c];
    }
    for (size_t pair = 0; pair < f.block_values / f.group_values / 2; pair++) {
        FOR_TILE(t, r, c) {
            const int16_t *input_sums =
                f.group_values == 16 ? t.inputs[r].large.sums_of_16 : t.inputs[r].large.sums_of_32;
            offsets[r][c] = dot_pairs(offsets[r][c], unpacked->offset_pairs[pair][t.v + c],
                                      vi_splat_word(input_sums + 2 * pair));
        }
    }
    vf scales[QUANT_VECTORS];
    vf minimums[QUANT_VECTORS];
    UNROLL
    for (size_t c = 0; c < QUANT_VECTORS; c++) {
        scales[c] = load_halves(block, t.v + c);
        minimums[c] = f.has_minimum ? -load_halves(block + PANEL_HALF_BYTES, t.v + c) : (vf){0};
    }
    FOR_TILE(t, r, c) {
        const vf sum = f.has_minimum ? vf_fma(vf_from_int(offsets[r][c]), minimums[c],
                                              vf_from_int(dots[r][c]) * scales[c])
                                     : vf_from_int(offsets[r][c]) * scales[c];
        vf_store(tile_sums(t, r, c),
                 vf_fma(sum, vf_splat(t.inputs[r].large.scale), vf_load(tile_sums(t, r, c))));
    }
}

static ALWAYS_INLINE void add_large_block(panel_format f, quant_tile t, const uint8_t *block,
                                          const unpacked_chunk *unpacked, lookahead *ahead) {
    const size_t group_steps = f.group_values / 4;
    const size_t n_steps = size_min(group_steps, dot_max_steps(f.bits));
    tile_integers dots;
    FOR_TILE(t, r, c) {
        dots[r][c] = (vi){0};
    }
    for (size_t step = 0; step < CHUNK_STEPS; step += n_steps) {
        if (step % RUN_STEPS == 0) {
            lookahead_turn(ahead);
        }
        tile_integers partials;
        FOR_TILE(t, r, c) {
            partials[r][c] = (vi){0};
        }
        dot_steps(f, t, (const uint8_t *)unpacked->codes[step], step, n_steps, partials);
        FOR_TILE(t, r, c) {
            dots[r][c] = dot_add_scaled(dots[r][c], partials[r][c],
                                        unpacked->sub_scales[step / group_steps][t.v + c]);
        }
    }
    finish_large_block(f, t, block, unpacked, dots);
}

static ALWAYS_INLINE void add_chunk(panel_format f, quant_tile t, const uint8_t *blocks,
                                    size_t n_runs, const unpacked_chunk *unpacked,
                                    lookahead *ahead) {
    for (t.v = 0; t.v < PANEL_VECTORS; t.v += QUANT_VECTORS) {
        if (f.block_values == RUN_VALUES) {
            add_small_blocks(f, t, blocks, n_runs, unpacked, ahead);
        } else {
            add_large_block(f, t, blocks, unpacked, ahead);
        }
    }
}

static ALWAYS_INLINE void unpack_chunk(panel_format f, const uint8_t *blocks, size_t n_runs,
                                       unpacked_chunk *out, lookahead *ahead) {
    const bool small = f.block_values == RUN_VALUES;
    if (!small) {
        unpack_sub_scales(f, blocks + panel_scale_words_offset(f), out);
    }
    for (size_t run = 0; run < n_runs; run++) {
        const size_t offset_bytes =
            small ? run * panel_block_bytes(f) + panel_run_offset(f, 0) : panel_run_offset(f, run);
        lookahead_turn(ahead);
        unpack_run(f, blocks + offset_bytes, &out->codes[run * RUN_STEPS]);
    }
}

static ALWAYS_INLINE void quant_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    const panel_format f = panel_format_of(type);
    const size_t n_rows = inputs->n_rows;
    const size_t chunk_bytes = CHUNK_VALUES / f.block_values * panel_block_bytes(f);
    const size_t n_passes =
        row_tile_count(QUANT_ROWS, n_rows) * (PANEL_VECTORS / QUANT_VECTORS) + (f.bits < 8);
    lookahead ahead =
        lookahead_plan((uintptr_t)panel + PREFETCH_BYTES, chunk_bytes, n_passes * CHUNK_RUNS);
    const input_chunk *chunks = inputs->chunks;
    unpacked_chunk unpacked;

    memset(sums, 0, n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        const size_t n_runs = size_min(CHUNK_VALUES, inputs->n_values - begin) / RUN_VALUES;
        const uint8_t *blocks = panel + begin / CHUNK_VALUES * chunk_bytes;
        ahead.end = (uintptr_t)blocks + PREFETCH_BYTES + chunk_bytes;
        if (f.bits < 8) {
            unpack_chunk(f, blocks, n_runs, &unpacked, &ahead);
        }
#define ADD_TILE(n, row)                                                                           \
    add_chunk(f, (quant_tile){n, 0, chunks + (row), sums + (row)*PANEL_WIDTH}, blocks, n_runs,     \
              &unpacked, &ahead)
        FOR_ROW_TILES(QUANT_ROWS, n_rows, ADD_TILE);
#undef ADD_TILE
        chunks += n_rows;
    }
}
