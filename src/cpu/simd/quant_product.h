/* quant_product.h: quantised weights times int8 inputs.
 *
 * A chunk of a panel is unpacked once, into the first-level cache, and then meets every row, a tile
 * of QUANT_ROWS x QUANT_VECTORS sums at a time. So a type costs only its unpacking, and further
 * rows cost only their multiplications. */
#pragma once
#include "cpu/simd/unpack_repacked.h"
#include "cpu/simd/unpack_verbatim.h"

static ALWAYS_INLINE bool needs_unpacking(panel_format f) {
    return f.bits < 8 || f.verbatim_bytes > 0;
}

static ALWAYS_INLINE size_t partial_steps(panel_format f) {
    return size_min(f.group_values / 4, dot_max_steps(f.bits));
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

/* The scales of block `index` of a chunk, and its minimums, negated. */
static ALWAYS_INLINE void load_block_scales(panel_format f, quant_tile t, const uint8_t *block,
                                            const unpacked_chunk *unpacked, size_t index,
                                            vf scales[QUANT_VECTORS], vf minimums[QUANT_VECTORS]) {
    const bool verbatim = f.verbatim_bytes > 0;
    UNROLL
    for (size_t c = 0; c < QUANT_VECTORS; c++) {
        scales[c] = verbatim ? unpacked->scales[index][t.v + c] : load_halves(block, t.v + c);
        minimums[c] = !f.has_minimum ? (vf){0}
                      : verbatim     ? -unpacked->minimums[t.v + c]
                                     : -load_halves(block + PANEL_HALF_BYTES, t.v + c);
    }
}

static ALWAYS_INLINE void add_small_block(panel_format f, quant_tile t, const uint8_t *block,
                                          const unpacked_chunk *unpacked, size_t run) {
    const uint8_t *codes = needs_unpacking(f) ? (const uint8_t *)unpacked->codes[run * RUN_STEPS]
                                              : block + panel_run_offset(f, 0);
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
    load_block_scales(f, t, block, unpacked, run, scales, minimums);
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
        lookahead_turn(ahead);
        add_small_block(f, t, blocks + run * panel_block_bytes(f), unpacked, run);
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
    load_block_scales(f, t, block, unpacked, 0, scales, minimums);
    FOR_TILE(t, r, c) {
        const vf sum = f.has_minimum ? vf_fma(vf_from_int(offsets[r][c]), minimums[c],
                                              vf_from_int(dots[r][c]) * scales[c])
                                     : vf_from_int(offsets[r][c]) * scales[c];
        vf_store(tile_sums(t, r, c),
                 vf_fma(sum, vf_splat(t.inputs[r].large.scale), vf_load(tile_sums(t, r, c))));
    }
}

enum { SINGLE_STEPS = 4 };

/* Where a partial sum holds only one step, it is scaled at once, and needs no register to wait in.
 */
static ALWAYS_INLINE void add_single_steps(panel_format f, quant_tile t,
                                           const unpacked_chunk *unpacked, size_t first,
                                           const vi *sub_scales, tile_integers dots) {
    UNROLL
    for (size_t s = 0; s < SINGLE_STEPS; s++) {
        FOR_TILE(t, r, c) {
            const vi inputs = vi_splat_word(t.inputs[r].codes + 4 * (first + s));
            const vi partial =
                dot_step(f.bits, (vi){0}, unpacked->codes[first + s][t.v + c], inputs);
            dots[r][c] = dot_add_scaled(f.bits, dots[r][c], partial, sub_scales[c]);
        }
    }
}

static ALWAYS_INLINE void add_large_block(panel_format f, quant_tile t, const uint8_t *block,
                                          const unpacked_chunk *unpacked, lookahead *ahead) {
    const size_t group_steps = f.group_values / 4;
    const size_t n_steps = partial_steps(f);
    tile_integers dots;
    FOR_TILE(t, r, c) {
        dots[r][c] = (vi){0};
    }
    for (size_t step = 0; step < CHUNK_STEPS; step += n_steps == 1 ? SINGLE_STEPS : n_steps) {
        if (step % RUN_STEPS == 0) {
            lookahead_turn(ahead);
        }
        const vi *sub_scales = unpacked->sub_scales[step / group_steps] + t.v;
        if (n_steps == 1) {
            add_single_steps(f, t, unpacked, step, sub_scales, dots);
            continue;
        }
        tile_integers partials;
        FOR_TILE(t, r, c) {
            partials[r][c] = (vi){0};
        }
        dot_steps(f, t, (const uint8_t *)unpacked->codes[step], step, n_steps, partials);
        FOR_TILE(t, r, c) {
            dots[r][c] = dot_add_scaled(f.bits, dots[r][c], partials[r][c], sub_scales[c]);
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

/* One chunk of a panel, and of every row. */
typedef struct {
    const uint8_t *blocks;
    size_t n_runs;
    const input_chunk *inputs;
    size_t n_rows;
    float *sums;
} chunk_product;

static ALWAYS_INLINE void add_tiles(panel_format f, chunk_product p, const unpacked_chunk *unpacked,
                                    lookahead *ahead) {
#define ADD_TILE(n, row)                                                                           \
    add_chunk(f, (quant_tile){n, 0, p.inputs + (row), p.sums + (row)*PANEL_WIDTH}, p.blocks,       \
              p.n_runs, unpacked, ahead)
    FOR_ROW_TILES(QUANT_ROWS, p.n_rows, ADD_TILE);
#undef ADD_TILE
}

/* Once unpacked, verbatim types differ only in their class, so each class has one copy of the tile
 * loops. The columns are panel_format's; only blocks of 32 need the zero point here. */
#define TILE_CLASSES(X)                                                                            \
    X(small_5_bits, 32, 32, 5, 0, 16, false)                                                       \
    X(small_8_bits, 32, 32, 8, 0, 128, false)                                                      \
    X(by_32_5_bits, 256, 32, 5, 0, 0, false)                                                       \
    X(by_32_7_bits, 256, 32, 7, 0, 0, false)                                                       \
    X(by_32_8_bits, 256, 32, 8, 0, 0, false)                                                       \
    X(by_16_5_bits, 256, 16, 5, 0, 0, false)                                                       \
    X(by_16_7_bits, 256, 16, 7, 0, 0, false)                                                       \
    X(by_16_minimum, 256, 16, 5, 0, 0, true)

#define DEFINE_CLASS(name, ...)                                                                    \
    static __attribute__((noinline)) void add_##name(                                              \
        const chunk_product *p, const unpacked_chunk *unpacked, lookahead *ahead) {                \
        lookahead in_registers = *ahead;                                                           \
        add_tiles((panel_format){__VA_ARGS__, .verbatim_bytes = 1}, *p, unpacked, &in_registers);  \
        *ahead = in_registers;                                                                     \
    }
TILE_CLASSES(DEFINE_CLASS)
#undef DEFINE_CLASS

/* Code widths that this instruction set treats alike are one class. */
static ALWAYS_INLINE bool is_of_class(panel_format f, panel_format c) {
    return f.block_values == c.block_values && f.group_values == c.group_values &&
           f.has_minimum == c.has_minimum && (f.block_values > RUN_VALUES || f.zero == c.zero) &&
           partial_steps(f) == partial_steps(c) && dot_centres(f.bits) == dot_centres(c.bits);
}

static ALWAYS_INLINE void add_class_tiles(panel_format f, const chunk_product *p,
                                          const unpacked_chunk *unpacked, lookahead *ahead) {
#define TRY_CLASS(name, ...)                                                                       \
    if (is_of_class(f, (panel_format){__VA_ARGS__, .verbatim_bytes = 1})) {                        \
        add_##name(p, unpacked, ahead);                                                            \
        return;                                                                                    \
    }
    TILE_CLASSES(TRY_CLASS)
#undef TRY_CLASS
    ASSERT(false);
}

static ALWAYS_INLINE void quant_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    const panel_format f = panel_format_of(type);
    const size_t n_rows = inputs->n_rows;
    const size_t chunk_bytes = CHUNK_VALUES / f.block_values * panel_block_bytes(f);
    const size_t n_passes =
        row_tile_count(QUANT_ROWS, n_rows) * (PANEL_VECTORS / QUANT_VECTORS) + needs_unpacking(f);
    lookahead ahead =
        lookahead_plan((uintptr_t)panel + PREFETCH_BYTES, chunk_bytes, n_passes * CHUNK_RUNS);
    const input_chunk *chunks = inputs->chunks;
    unpacked_chunk unpacked;

    memset(sums, 0, n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        const size_t n_runs = size_min(CHUNK_VALUES, inputs->n_values - begin) / RUN_VALUES;
        const uint8_t *blocks = panel + begin / CHUNK_VALUES * chunk_bytes;
        ahead.end = (uintptr_t)blocks + PREFETCH_BYTES + chunk_bytes;
        const chunk_product p = {blocks, n_runs, chunks, n_rows, sums};
        if (f.verbatim_bytes > 0) {
            unpack_verbatim(type, blocks, n_runs, &unpacked, &ahead);
            lookahead shared = ahead; /* so that `ahead` need not live in memory */
            add_class_tiles(f, &p, &unpacked, &shared);
            ahead = shared;
        } else {
            if (needs_unpacking(f)) {
                unpack_repacked(f, blocks, n_runs, &unpacked, &ahead);
            }
            add_tiles(f, p, &unpacked, &ahead);
        }
        chunks += n_rows;
    }
}
