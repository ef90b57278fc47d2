/* tile_format.h: the layout of a *tile*, one KV head's TILE_KEYS entries: keys, and then values.
 *
 * A side holds the head padded with zeros to whole runs. Its codes lie in *squares*, each for one
 * run of 32 entries. A side of f16 or bf16 holds int16, as pairs.h rounds them:
 *
 *   bf16 scale [TILE_KEYS]
 *   u16 codes  [2][runs][16][RUN_VALUES][2]   of keys; of values, [runs][2]
 *
 * A quantised side is rotated first. For each run:
 *
 *   f16 scale  [TILE_KEYS]
 *   f16 centre [TILE_KEYS]                    if the type has one
 *   u16 codes  [2][bits][RUN_VALUES][2]
 *
 * An element is scale * code + centre, and codes are signed. A square has 32 lanes of 32 codes: of
 * keys a lane is an entry, of values an output. A lane's codes 0 to 15 run, lowest bit first,
 * through the first halves of its words, and 16 to 31 through the second. So two 16-bit shifts of
 * a vector of words give codes i and i + 16, which one multiplication of pairs takes.
 *
 * Where rows read only the blocks that they choose, a tile is *by entry* instead:
 * each entry's key and value lie together. entry_tile.h gives that layout. */
#pragma once
#include "base/common.h"
#include "exec/cache_type.h"
#include "exec/numerics/panel.h"

enum {
    TILE_KEYS = 64,
    MAX_HEAD_WIDTH = 512,
    MAX_HEAD_RUNS = MAX_HEAD_WIDTH / RUN_VALUES,
    SUM_LANES = 16, /* a sum along a row is this many running sums, then a tree */
    TILE_SQUARES = TILE_KEYS / RUN_VALUES,
    RUN_PAIRS = RUN_VALUES / 2,
    HALF_BITS = 16,
    LATENT_PARTS = 2,
    SQUARE_ROW_HALVES = 2 * RUN_VALUES,            /* one word for each lane */
    SQUARE_HALVES = HALF_BITS * SQUARE_ROW_HALVES, /* with 16 bits */
};

typedef enum { SIDE_KEYS, SIDE_VALUES } side_kind;

typedef struct {
    cache_type type;
    size_t bits;
    bool has_centre;
    size_t width; /* the head's, padded */
} tile_side;

typedef struct {
    size_t head_width;
    tile_side keys, values;
    size_t latent_width; /* unless it is 0, latent_tile.h gives the layout */
    size_t latent_block; /* likewise; the entries of a block that rows choose */
    /* 0 unless it is by entry. Then entries that are this far apart are neighbours. */
    size_t entry_step;
} tile_format;

static inline bool side_is_quantised(const tile_side *side) {
    return side->bits < HALF_BITS;
}

/* Where a run's squares begin. Sizes are in 16-bit halves. */
static inline size_t side_header_halves(const tile_side *side) {
    return side->has_centre ? 2 * TILE_KEYS : TILE_KEYS;
}

static inline size_t side_square_offset(const tile_side *side, size_t square) {
    return side_header_halves(side) + square * side->bits * SQUARE_ROW_HALVES;
}

static inline size_t side_run_halves(const tile_side *side) {
    return side_square_offset(side, TILE_SQUARES);
}

static inline size_t side_halves(const tile_side *side) {
    return side_is_quantised(side) ? side->width / RUN_VALUES * side_run_halves(side)
                                   : side->width * TILE_KEYS;
}

/* With the scales that 16 bits have, unless the tile is by entry. */
static inline size_t side_tile_halves(const tile_side *side) {
    return side_halves(side) + (side_is_quantised(side) ? 0 : TILE_KEYS);
}

/* Where a square lies in a side of 16 bits. */
static inline size_t wide_square_offset(const tile_side *side, side_kind kind, size_t square,
                                        size_t run) {
    const size_t n_runs = side->width / RUN_VALUES;
    return TILE_KEYS + SQUARE_HALVES * (kind == SIDE_KEYS ? square * n_runs + run
                                                          : run * TILE_SQUARES + square);
}

static inline size_t tile_bytes(const tile_format *format) {
    if (format->latent_width > 0) {
        return TILE_KEYS *
               (LATENT_PARTS * sizeof(float) + format->keys.width * format->keys.bits / 8);
    }
    if (format->entry_step > 0) {
        return (side_halves(&format->keys) + side_halves(&format->values)) * sizeof(uint16_t);
    }
    return (side_tile_halves(&format->keys) + side_tile_halves(&format->values)) * sizeof(uint16_t);
}

/* No side is wider. */
static inline size_t tile_widest_side(size_t head_width) {
    return size_round_up(head_width, RUN_VALUES);
}

/* Code `index` of one lane. */
static inline int32_t square_code(size_t bits, const uint16_t *square, size_t lane, size_t index) {
    const size_t first_bit = index % RUN_PAIRS * bits;
    const size_t shift = first_bit % HALF_BITS;
    const uint16_t *half =
        square + first_bit / HALF_BITS * SQUARE_ROW_HALVES + 2 * lane + index / RUN_PAIRS;
    const uint32_t next = shift + bits > HALF_BITS ? half[SQUARE_ROW_HALVES] : 0;
    return (int32_t)((half[0] | next << HALF_BITS) << (32 - shift - bits)) >> (32 - bits);
}
