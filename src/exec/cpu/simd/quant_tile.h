/* quant_tile.h: quantised weights times int8 inputs, a tile of QUANT_ROWS x QUANT_VECTORS sums
 * at a time. A tile of one row has registers to spare, and takes LONE_ROW_VECTORS. */
#pragma once
#include "exec/cpu/simd/unpack.h"

/* A tile of rows, and the columns that start at vector `v` of a chunk of the panel. */
typedef struct {
    /* Constants. `type` is only read by a direct tile. */
    panel_format f;
    weight_type type;
    bool is_direct, keeps_codes;
    bool is_filed; /* the blocks have the words of the file, as mapped_product.h leaves them */
    size_t n_rows, n_vectors;

    size_t v;
    const uint8_t *blocks;
    const unpacked_chunk *unpacked;
    const input_chunk *inputs;
    const prepared_row *prepared;
    unpacked_chunk *kept; /* where a direct tile leaves its codes, if `keeps_codes` */
    float *sums;
} quant_tile;

enum { FEW_STEPS = QUANT_ROWS / 2, MAX_TILE_VECTORS = LONE_ROW_VECTORS };
_Static_assert(QUANT_VECTORS <= LONE_ROW_VECTORS, "a lone row has the widest tile");

typedef vi tile_integers[QUANT_ROWS][MAX_TILE_VECTORS];

#define FOR_TILE(t, r, c)                                                                          \
    UNROLL                                                                                         \
    for (size_t r = 0; r < (t).n_rows; r++) /* NOLINT(bugprone-macro-parentheses) */               \
        UNROLL                                                                                     \
    for (size_t c = 0; c < (t).n_vectors; c++) /* NOLINT(bugprone-macro-parentheses) */

static ALWAYS_INLINE size_t partial_steps(panel_format f) {
    return size_min(size_min(f.group_values / 4, RUN_STEPS),
                    prepares_rows(f) ? prepared_steps(f) : dot_max_steps(f.bits));
}

static ALWAYS_INLINE void load_step_weights(quant_tile t, size_t run, size_t step,
                                            vi weights[MAX_TILE_VECTORS]) {
    UNROLL
    for (size_t c = 0; c < t.n_vectors; c++) {
        weights[c] = t.is_direct
                         ? load_step(t.type, t.is_filed, t.blocks, t.unpacked, run, step, t.v + c)
                         : t.unpacked->codes[run * RUN_STEPS + step][t.v + c];
        if (t.keeps_codes) {
            t.kept->codes[run * RUN_STEPS + step][t.v + c] = weights[c];
        }
    }
}

static ALWAYS_INLINE vi step_inputs(quant_tile t, size_t r, size_t run, size_t step) {
    return vi_splat_word(t.inputs[r].codes + RUN_VALUES * run + 4 * step);
}

static ALWAYS_INLINE vi start_partial(quant_tile t, size_t r, size_t run, size_t first) {
    if (!prepares_rows(t.f)) {
        return (vi){0};
    }
    const size_t n_steps = partial_steps(t.f);
    return vi_splat_word(&t.prepared[r].starts[run * (RUN_STEPS / n_steps) + first / n_steps]);
}

static ALWAYS_INLINE vi add_step(quant_tile t, size_t r, size_t run, size_t step, vi weights,
                                 vi partial) {
    const vi inputs = step_inputs(t, r, run, step);
    return prepares_rows(t.f)
               ? dot_prepared(t.f, partial, weights, inputs, &t.prepared[r], run * RUN_STEPS + step)
               : dot_step(t.f.bits, partial, weights, inputs);
}

/* Adds steps [first, first + n_steps) of a run to the partial sums. */
#ifdef HAS_DOT_STEPS
static ALWAYS_INLINE void dot_steps(quant_tile t, size_t run, size_t first, size_t n_steps,
                                    tile_integers partials);
#else
static ALWAYS_INLINE void dot_steps(quant_tile t, size_t run, size_t first, size_t n_steps,
                                    tile_integers partials) {
    UNROLL
    for (size_t s = first; s < first + n_steps; s++) {
        vi weights[MAX_TILE_VECTORS];
        load_step_weights(t, run, s, weights);
        FOR_TILE(t, r, c) {
            partials[r][c] = add_step(t, r, run, s, weights[c], partials[r][c]);
        }
    }
}
#endif

static ALWAYS_INLINE float *tile_sums(quant_tile t, size_t r, size_t c) {
    return t.sums + r * PANEL_WIDTH + (t.v + c) * LANES;
}

/* The scales of block `index` of a chunk, and its minimums, negated. */
static ALWAYS_INLINE void load_block_scales(quant_tile t, size_t index, vf scales[MAX_TILE_VECTORS],
                                            vf minimums[MAX_TILE_VECTORS]) {
    const bool verbatim = t.f.verbatim_bytes > 0;
    const uint8_t *block = t.blocks + index * panel_block_bytes(t.f);
    UNROLL
    for (size_t c = 0; c < t.n_vectors; c++) {
        scales[c] = verbatim ? t.unpacked->scales[index][t.v + c] : load_halves(block, t.v + c);
        minimums[c] = !t.f.has_minimum ? (vf){0}
                      : verbatim       ? -t.unpacked->minimums[index][t.v + c]
                                       : -load_halves(block + PANEL_HALF_BYTES, t.v + c);
    }
}

/* Scales the dot products of a run, or of a part of it, by the chunk's scales at `index`. */
static ALWAYS_INLINE void finish_small_group(quant_tile t, size_t run, size_t index,
                                             tile_integers dots) {
    vf scales[MAX_TILE_VECTORS];
    vf minimums[MAX_TILE_VECTORS];
    load_block_scales(t, index, scales, minimums);
    FOR_TILE(t, r, c) {
        const float scale = t.inputs[r].small.scales[run];
        vf sum = vf_fma(vf_from_int(dots[r][c]), scales[c] * scale, vf_load(tile_sums(t, r, c)));
        if (t.f.has_minimum) {
            const vi negated_sum = vi_splat_word(&t.inputs[r].small.negated_sums[run]);
            sum = vf_fma(minimums[c], vf_from_int(negated_sum) * scale, sum);
        }
        vf_store(tile_sums(t, r, c), sum);
    }
}

static ALWAYS_INLINE void add_small_run(quant_tile t, size_t run) {
    const panel_format f = t.f;
    const size_t n_steps = partial_steps(f);
    const int32_t zero = dots_are_centred(f) ? 0 : f.zero;
    tile_integers dots;
    UNROLL
    for (size_t r = 0; r < t.n_rows; r++) {
        const vi negated_sum = vi_splat_word(&t.inputs[r].small.negated_sums[run]);
        UNROLL
        for (size_t c = 0; c < t.n_vectors; c++) {
            dots[r][c] = zero != 0             ? vi_in_register(negated_sum) * zero
                         : dot_is_wide(f.bits) ? start_partial(t, r, run, 0)
                                               : (vi){0};
        }
    }
    UNROLL
    for (size_t s = 0; s < RUN_STEPS; s += n_steps) {
        if (dot_is_wide(f.bits)) {
            dot_steps(t, run, s, n_steps, dots);
            continue;
        }
        tile_integers partials;
        FOR_TILE(t, r, c) {
            partials[r][c] = start_partial(t, r, run, s);
        }
        dot_steps(t, run, s, n_steps, partials);
        FOR_TILE(t, r, c) {
            dots[r][c] = dot_pairs(dots[r][c], partials[r][c], (vi){0} + 0x00010001);
        }
    }
    finish_small_group(t, run, run / (f.block_values / RUN_VALUES), dots);
}

static ALWAYS_INLINE vi widen_partial(size_t bits, vi partial) {
    return dot_is_wide(bits) ? partial : dot_pairs((vi){0}, partial, (vi){0} + 0x00010001);
}

/* What the zero point adds to the dot product of each half of a run. The inputs come with the sum
 * of the whole run only. */
static ALWAYS_INLINE void find_half_offsets(quant_tile t, size_t r, size_t run, vi offsets[2]) {
    const int32_t zero = dot_centres(t.f.bits) ? 0 : t.f.zero;
    vi partial = {0};
    UNROLL
    for (size_t s = 0; zero != 0 && s < RUN_STEPS / 2; s++) {
        partial = dot_step(t.f.bits, partial, (vi){0} + (int32_t)(zero * 0x01010101u),
                           step_inputs(t, r, run, s));
    }
    offsets[0] = widen_partial(t.f.bits, partial);
    offsets[1] = vi_splat_word(&t.inputs[r].small.negated_sums[run]) * -zero - offsets[0];
}

/* A run of a small block whose halves each have a scale. */
static ALWAYS_INLINE void add_small_halves(quant_tile t, size_t run) {
    vi offsets[QUANT_ROWS][2];
    UNROLL
    for (size_t r = 0; r < t.n_rows; r++) {
        find_half_offsets(t, r, run, offsets[r]);
    }
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        tile_integers partials;
        FOR_TILE(t, r, c) {
            partials[r][c] = (vi){0};
        }
        dot_steps(t, run, half * RUN_STEPS / 2, RUN_STEPS / 2, partials);
        FOR_TILE(t, r, c) {
            const vi dot = widen_partial(t.f.bits, partials[r][c]) - offsets[r][half];
            const vf scale =
                t.unpacked->scales[2 * run + half][t.v + c] * t.inputs[r].small.scales[run];
            vf_store(tile_sums(t, r, c),
                     vf_fma(vf_from_int(dot), scale, vf_load(tile_sums(t, r, c))));
        }
    }
}

/* Adds each group's offset times the sum of its inputs. */
static ALWAYS_INLINE void add_group_offsets(quant_tile t, tile_integers totals) {
    for (size_t pair = 0; pair < t.f.block_values / t.f.group_values / 2; pair++) {
        FOR_TILE(t, r, c) {
            const int16_t *input_sums = t.f.group_values == 16 ? t.inputs[r].large.sums_of_16
                                                               : t.inputs[r].large.sums_of_32;
            totals[r][c] = dot_pairs(totals[r][c], t.unpacked->offset_pairs[pair][t.v + c],
                                     vi_splat_word(input_sums + 2 * pair));
        }
    }
}

/* `is_centred` if the zero point has been taken off the codes. */
static ALWAYS_INLINE void finish_large_block(quant_tile t, bool is_centred, tile_integers dots) {
    const panel_format f = t.f;
    tile_integers offsets;
    FOR_TILE(t, r, c) {
        offsets[r][c] = f.has_minimum ? (vi){0} : dots[r][c];
    }
    if (f.has_minimum || !is_centred) {
        add_group_offsets(t, offsets);
    }
    vf scales[MAX_TILE_VECTORS];
    vf minimums[MAX_TILE_VECTORS];
    load_block_scales(t, 0, scales, minimums);
    FOR_TILE(t, r, c) {
        const vf sum = f.has_minimum ? vf_fma(vf_from_int(offsets[r][c]), minimums[c],
                                              vf_from_int(dots[r][c]) * scales[c])
                                     : vf_from_int(offsets[r][c]) * scales[c];
        vf_store(tile_sums(t, r, c),
                 vf_fma(sum, vf_splat(t.inputs[r].large.scale), vf_load(tile_sums(t, r, c))));
    }
}

/* Where a partial sum holds so few steps that their weights fit in registers, it is scaled at once,
 * and needs no register to wait in. */
static ALWAYS_INLINE void add_few_steps(quant_tile t, size_t run, size_t first,
                                        const vi *sub_scales, tile_integers dots) {
    vi weights[FEW_STEPS][MAX_TILE_VECTORS];
    UNROLL
    for (size_t s = 0; s < partial_steps(t.f); s++) {
        load_step_weights(t, run, first + s, weights[s]);
    }
    FOR_TILE(t, r, c) {
        vi partial = start_partial(t, r, run, first);
        UNROLL
        for (size_t s = 0; s < partial_steps(t.f); s++) {
            partial = add_step(t, r, run, first + s, weights[s][c], partial);
        }
        dots[r][c] = vi_pin(dot_add_scaled(t.f.bits, dots[r][c], partial, sub_scales[c]));
    }
}

static ALWAYS_INLINE void add_large_run(quant_tile t, size_t run, tile_integers dots) {
    const size_t n_steps = partial_steps(t.f);
    UNROLL
    for (size_t s = 0; s < RUN_STEPS; s += n_steps) {
        const size_t group = run * (RUN_VALUES / t.f.group_values) + 4 * s / t.f.group_values;
        const vi *sub_scales = t.unpacked->sub_scales[group] + t.v;
        if (n_steps <= FEW_STEPS) {
            add_few_steps(t, run, s, sub_scales, dots);
            continue;
        }
        tile_integers partials;
        FOR_TILE(t, r, c) {
            partials[r][c] = start_partial(t, r, run, s);
        }
        dot_steps(t, run, s, n_steps, partials);
        FOR_TILE(t, r, c) {
            dots[r][c] = dot_add_scaled(t.f.bits, dots[r][c], partials[r][c], sub_scales[c]);
        }
    }
}

/* Of many tiles, most have nothing left to prefetch. */
static ALWAYS_INLINE void advance_in_tile(quant_tile t, lookahead *ahead) {
    if (t.is_direct || ahead->next < ahead->end) {
        lookahead_advance(ahead);
    }
}

static ALWAYS_INLINE void add_chunk(quant_tile t, size_t n_runs, lookahead *ahead) {
    prepared_row prepared[QUANT_ROWS];
    for (size_t r = 0; prepares_rows(t.f) && r < t.n_rows; r++) {
        prepare_row(t.f, &t.inputs[r], &prepared[r]);
    }
    t.prepared = prepared;
    for (t.v = 0; t.v < PANEL_VECTORS; t.v += t.n_vectors) {
        if (panel_has_small_blocks(t.f)) {
            for (size_t run = 0; run < n_runs; run++) {
                advance_in_tile(t, ahead);
                /* Or the compiler would keep the sums in registers, and spill the dot products. */
                __asm__ volatile("" : "+r"(t.sums));
                if (t.f.group_values < RUN_VALUES) {
                    add_small_halves(t, run);
                } else {
                    add_small_run(t, run);
                }
            }
            continue;
        }
        tile_integers dots;
        FOR_TILE(t, r, c) {
            dots[r][c] = (vi){0};
        }
        for (size_t run = 0; run < CHUNK_RUNS; run++) {
            advance_in_tile(t, ahead);
            add_large_run(t, run, dots);
        }
        finish_large_block(t, dots_are_centred(t.f), dots);
    }
}

/* One chunk of a panel, and of every row. */
typedef struct {
    const uint8_t *blocks;
    size_t n_runs;
    const unpacked_chunk *unpacked;
    const input_chunk *inputs;
    size_t n_rows;
    float *sums;
} chunk_product;

/* Whole bytes may take two words of each row, so two rows gain from a wider tile as well. */
static ALWAYS_INLINE size_t tile_vectors(quant_tile kind, size_t n_rows) {
    if (kind.is_direct && has_codebook(kind.type)) {
        return ENTRY_VECTORS;
    }
    const bool is_short = n_rows == 1 || (n_rows == 2 && kind.f.bits == 8);
    return is_short ? LONE_ROW_VECTORS : QUANT_VECTORS;
}

/* `kind` holds the constants but for the rows. */
static ALWAYS_INLINE void add_tile(quant_tile kind, const chunk_product *p, size_t n_rows,
                                   size_t row, lookahead *ahead) {
    kind.n_rows = n_rows;
    kind.n_vectors = tile_vectors(kind, n_rows);
    kind.blocks = p->blocks;
    kind.unpacked = p->unpacked;
    kind.inputs = p->inputs + row;
    kind.sums = p->sums + row * PANEL_WIDTH;
    add_chunk(kind, p->n_runs, ahead);
}

static ALWAYS_INLINE void add_tiles(quant_tile kind, chunk_product p, lookahead *ahead) {
#define ADD_TILE(n, row) add_tile(kind, &p, n, row, ahead)
    FOR_ROW_TILES(QUANT_ROWS, p.n_rows, ADD_TILE);
#undef ADD_TILE
}

/* How often the tiles of these rows advance the lookahead in a whole chunk. */
static ALWAYS_INLINE size_t tile_advance_count(quant_tile kind, size_t n_rows) {
    const size_t n_twos = n_rows / 2 % 2;
    const size_t n_ones = n_rows % 2;
    const size_t n_taller = row_tile_count(QUANT_ROWS, n_rows) - n_twos - n_ones;
    return CHUNK_RUNS * (n_taller * (PANEL_VECTORS / QUANT_VECTORS) +
                         n_twos * (PANEL_VECTORS / tile_vectors(kind, 2)) +
                         n_ones * (PANEL_VECTORS / tile_vectors(kind, 1)));
}
