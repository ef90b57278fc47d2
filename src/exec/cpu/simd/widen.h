/* widen.h: a quantised side becomes int16, a column at a time. The first few queries multiply its
 * codes as they are widened, and the others read them from the first-level cache. */
#pragma once
#include "exec/cpu/simd/pair_product.h"

/* For a square of keys a word for each lane, and for one of values a word for each pair. */
typedef uint32_t square_words[RUN_VALUES];

/* What each run's codes are multiplied by, as a fraction of 2^15, and under 8 bits what is then
 * added. */
typedef struct {
    square_words ratios[MAX_HEAD_RUNS][TILE_SQUARES], centres[MAX_HEAD_RUNS][TILE_SQUARES];
    uint16_t room[MAX_HEAD_RUNS * SQUARE_HALVES];
} widening;

/* Codes `pair` and `pair` + 16 of a vector of lanes, in the top bits of their halves. */
static ALWAYS_INLINE vi load_top_pairs(size_t bits, const uint16_t *lanes, size_t pair) {
    const uint16_t *row = lanes + pair * bits / HALF_BITS * SQUARE_ROW_HALVES;
    const int end = (int)(pair * bits % HALF_BITS + bits);
    const vh words = (vh)vi_load(row);
    const vh top = end <= HALF_BITS ? words << (HALF_BITS - end)
                                    : (vh)vi_load(row + SQUARE_ROW_HALVES) << (32 - end) |
                                          words >> (end - HALF_BITS);
    return (vi)(end == (int)bits ? top : top & (uint16_t)(0xFFFF << (HALF_BITS - bits)));
}

static ALWAYS_INLINE vf load_magnitudes(const uint16_t *halves) {
    return (vf)((vi)vf_load_f16(halves) & 0x7FFFFFFF);
}

/* Of a vector of entries, whose first headers these are. */
static ALWAYS_INLINE vf entry_sizes(const tile_side *side, side_kind kind, const uint16_t *header) {
    vf sizes = {0};
    for (size_t r = 0; r < side->width / RUN_VALUES; r++, header += side_run_halves(side)) {
        const vf centres = side->has_centre ? load_magnitudes(header + TILE_KEYS) : (vf){0};
        const vf reaches =
            vf_fma(load_magnitudes(header), vf_splat(side_code_reach(side)), centres);
        sizes = kind == SIDE_KEYS ? vf_fma(reaches, reaches, sizes)
                                  : (vf)vi_max((vi)reaches, (vi)sizes);
    }
    return kind == SIDE_KEYS ? vf_sqrt(sizes * (float)RUN_VALUES) : sizes;
}

/* A square's scales or centres, times `factors`. */
static ALWAYS_INLINE void round_header(side_kind kind, const uint16_t *header, const vf *factors,
                                       float reach, square_words out) {
    enum { N_VECTORS = RUN_VALUES / LANES };
    vu rounded[N_VECTORS];
    UNROLL
    for (size_t v = 0; v < N_VECTORS; v++) {
        rounded[v] = (vu)vf_fma(vf_load_f16(header + v * LANES), factors[v] * reach,
                                vf_splat(ROUNDING_BIAS));
    }
    const size_t n_made = kind == SIDE_KEYS ? N_VECTORS : N_VECTORS / 2;
    UNROLL
    for (size_t v = 0; v < n_made; v++) {
        const vu words = pair_up(rounded[v], rounded[kind == SIDE_KEYS ? v : v + N_VECTORS / 2]);
        memcpy(out + v * LANES, &words, sizeof words);
    }
}

/* Gives each entry's scale, and the widening of a quantised side. */
static ALWAYS_INLINE void read_headers(tile_side side, side_kind kind, const uint16_t *halves,
                                       float scales[TILE_KEYS], widening *out) {
    if (!side_is_quantised(&side)) {
        UNROLL
        for (size_t key = 0; key < TILE_KEYS; key += LANES) {
            vf_store(scales + key, vf_load_bf16(halves + key));
        }
        return;
    }
    vf factors[KEY_VECTORS];
    for (size_t v = 0; v < KEY_VECTORS; v++) {
        const vf sizes = entry_sizes(&side, kind, halves + v * LANES);
        factors[v] = (vf)((vi)(KEY_LENGTH / sizes) & (sizes > 0));
        vf_store(scales + v * LANES, sizes * (1.0f / KEY_LENGTH));
    }
    for (size_t square = 0; square < TILE_SQUARES; square++) {
        const uint16_t *header = halves + square * RUN_VALUES;
        const vf *own = factors + square * RUN_VALUES / LANES;
        for (size_t r = 0; r < side.width / RUN_VALUES; r++, header += side_run_halves(&side)) {
            round_header(kind, header, own, side_code_reach(&side), out->ratios[r][square]);
            if (side.has_centre) {
                round_header(kind, header + TILE_KEYS, own, 1.0f, out->centres[r][square]);
            } else if (side.bits < 8) {
                memset(out->centres[r][square], 0, sizeof(square_words));
            }
        }
    }
}

/* A quantised column. Strides lead from one of its squares to the next. */
typedef struct {
    const uint16_t *squares;
    size_t stride;
    const uint32_t *ratios, *centres;
    uint16_t *room; /* for the widened squares */
} coded_column;

static ALWAYS_INLINE vi widen_pairs(size_t bits, side_kind kind, const coded_column *from,
                                    size_t lane, size_t pair) {
    const bool by_lane = kind == SIDE_KEYS;
    const vi ratios = by_lane ? vi_load(from->ratios + lane) : vi_splat_word(from->ratios + pair);
    const vi codes = vi_multiply_high(load_top_pairs(bits, from->squares + 2 * lane, pair), ratios);
    if (bits == 8) {
        return codes;
    }
    const vi centres =
        by_lane ? vi_load(from->centres + lane) : vi_splat_word(from->centres + pair);
    return (vi)((vh)codes + (vh)centres);
}

/* As multiply_strip. With `keeps`, the widened codes go to the column's room. */
static ALWAYS_INLINE void widen_strip(size_t bits, side_kind kind, const column_job *job,
                                      coded_column from, bool keeps, size_t n_queries, size_t first,
                                      size_t lane, lookahead *ahead) {
    const size_t words_stride = (kind == SIDE_KEYS ? TILE_SQUARES : 1) * RUN_VALUES;
    const uint8_t *pairs = (const uint8_t *)job->pairs + first * job->query_bytes;
    uint16_t *restrict row = from.room + 2 * lane;
    strip_dots dots = {0};
    for (size_t square = 0; square < job->n_squares; square++) {
        lookahead_advance(ahead);
        UNROLL
        for (size_t pair = 0; pair < RUN_PAIRS; pair++, row += SQUARE_ROW_HALVES, pairs += 4) {
            vi codes[STRIP_VECTORS];
            UNROLL
            for (size_t c = 0; c < STRIP_VECTORS; c++) {
                codes[c] = widen_pairs(bits, kind, &from, lane + c * LANES, pair);
                if (keeps) {
                    memcpy(row + 2 * c * LANES, &codes[c], sizeof *codes);
                }
            }
            add_row(codes, n_queries, pairs, job->query_bytes, dots);
        }
        from.squares += from.stride;
        from.ratios += words_stride;
        from.centres += words_stride;
    }
    finish_strip(job, kind, n_queries, first, lane, dots);
}

/* Returns how many queries it has served. */
static ALWAYS_INLINE size_t widen_column(size_t bits, side_kind kind, column_job job,
                                         coded_column from, lookahead *ahead) {
    const bool keeps = job.queries.end > ATTEND_QUERIES;
    lookahead own = *ahead;
    for (size_t lane = 0; lane < RUN_VALUES; lane += STRIP_LANES) {
        if (keeps) {
            widen_strip(bits, kind, &job, from, true, ATTEND_QUERIES, 0, lane, &own);
            continue;
        }
#define WIDEN(n, first) widen_strip(bits, kind, &job, from, false, n, first, lane, &own)
        FOR_ROW_TILES(ATTEND_QUERIES, job.queries.end, WIDEN);
#undef WIDEN
    }
    *ahead = own;
    return size_min(job.queries.end, ATTEND_QUERIES);
}

typedef size_t column_widener(const column_job *job, const coded_column *from, lookahead *ahead);

#define DEFINE_WIDENER(name, bits, kind)                                                           \
    static size_t name(const column_job *job, const coded_column *from, lookahead *ahead) {        \
        return widen_column(bits, kind, job_of_side(job, kind), *from, ahead);                     \
    }
#define DEFINE_WIDENERS(bits)                                                                      \
    DEFINE_WIDENER(widen_keys_##bits, bits, SIDE_KEYS)                                             \
    DEFINE_WIDENER(widen_values_##bits, bits, SIDE_VALUES)
DEFINE_WIDENERS(8)
DEFINE_WIDENERS(5)
DEFINE_WIDENERS(4)

static column_widener *const wideners[][2] = {
    [4] = {widen_keys_4, widen_values_4},
    [5] = {widen_keys_5, widen_values_5},
    [8] = {widen_keys_8, widen_values_8},
};

/* Does a job on column `index` of a side of any type, and finds the job's squares for it. */
static ALWAYS_INLINE void multiply_side(const tile_side *side, side_kind kind,
                                        const uint16_t *halves, widening *w, size_t index,
                                        column_job job, lookahead *ahead) {
    const size_t square = kind == SIDE_KEYS ? index : 0;
    const size_t run = kind == SIDE_KEYS ? 0 : index;
    if (side_is_quantised(side)) {
        const coded_column from = {
            halves + run * side_run_halves(side) + side_square_offset(side, square),
            kind == SIDE_KEYS ? side_run_halves(side) : side->bits * SQUARE_ROW_HALVES,
            (const uint32_t *)w->ratios + (run * TILE_SQUARES + square) * RUN_VALUES,
            (const uint32_t *)w->centres + (run * TILE_SQUARES + square) * RUN_VALUES, w->room};
        job.queries.begin = wideners[side->bits][kind](&job, &from, ahead);
        job.squares = w->room;
    } else {
        job.squares = halves + wide_square_offset(side, kind, square, run);
    }
    if (job.queries.begin < job.queries.end) {
        (kind == SIDE_KEYS ? score_column : gather_column)(&job, ahead);
    }
}
