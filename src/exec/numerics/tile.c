/* tile.c: entries into and out of tiles, and queries and results to and from a tile's basis.
 *
 * As plain bytes, a side of floats is its halves in order. A quantised side is, for each run, the
 * scale, the centre if there is one, and the codes packed as one lane of a square is. */
#include "exec/numerics/tile.h"

#include "exec/numerics/entry_tile.h"
#include "exec/numerics/latent_tile.h"
#include "exec/numerics/tile_rounding.h"
#include "exec/numerics/unroll.h"

enum { HALF_BYTES = 2, WORD_BYTES = 4, MAX_CODE_BITS = 8 };

static const struct {
    size_t bits;
    bool has_centre;
} types[CACHE_TYPE_COUNT] = {
    [CACHE_F16] = {16, false}, [CACHE_BF16] = {16, false}, [CACHE_Q8_0] = {8, false},
    [CACHE_Q5_0] = {5, false}, [CACHE_Q5_1] = {5, true},   [CACHE_Q4_0] = {4, false},
    [CACHE_Q4_1] = {4, true},
};

static tile_side side_of(cache_type type, size_t head_width, size_t float_width) {
    ASSERT(type < CACHE_TYPE_COUNT);
    tile_side side = {type, types[type].bits, types[type].has_centre, float_width};
    side.width = side_is_quantised(&side) ? tile_widest_side(head_width) : float_width;
    return side;
}

tile_format tile_format_of(size_t head_width, cache_type key_type, cache_type value_type) {
    return (tile_format){head_width, side_of(key_type, head_width, head_width),
                         .values =
                             side_of(value_type, head_width, size_round_up(head_width, SUM_LANES))};
}

/* Codes */

/* Calls `function` with a constant number of bits, so that its shifts are constants. */
#define WITH_BITS(bits, function, ...)                                                             \
    ((bits) == 4   ? function(4, __VA_ARGS__)                                                      \
     : (bits) == 5 ? function(5, __VA_ARGS__)                                                      \
                   : function(8, __VA_ARGS__))

static ALWAYS_INLINE void pack_lane(size_t bits, const int16_t *codes, uint8_t *words) {
    const uint32_t mask = (1u << bits) - 1;
    uint16_t halves[2 * MAX_CODE_BITS];
    for (size_t half = 0; half < 2; half++) {
        uint32_t pending = 0;
        UNROLL
        for (size_t i = 0; i < RUN_PAIRS; i++) {
            const size_t shift = i * bits % HALF_BITS;
            pending |= ((uint32_t)codes[half * RUN_PAIRS + i] & mask) << shift;
            if (shift + bits >= HALF_BITS) {
                halves[i * bits / HALF_BITS * 2 + half] = (uint16_t)pending;
                pending >>= HALF_BITS;
            }
        }
    }
    memcpy(words, halves, bits * WORD_BYTES);
}

/* Only the low `bits` of each result are its code. */
static ALWAYS_INLINE void unpack_lane(size_t bits, const uint8_t *words, int16_t *codes) {
    uint16_t halves[2 * MAX_CODE_BITS + 2] = {0};
    memcpy(halves, words, bits * WORD_BYTES);
    for (size_t half = 0; half < 2; half++) {
        UNROLL
        for (size_t i = 0; i < RUN_PAIRS; i++) {
            const uint16_t *low = halves + i * bits / HALF_BITS * 2 + half;
            codes[half * RUN_PAIRS + i] =
                (int16_t)((low[0] | (uint32_t)low[2] << HALF_BITS) >> i * bits % HALF_BITS);
        }
    }
}

/* Replaces the bits of `mask` in a row of a square's words. */
static void put_bits(uint16_t *row, uint32_t mask, const int16_t *codes, uint32_t up,
                     uint32_t down) {
    uint32_t words[RUN_VALUES];
    memcpy(words, row, sizeof words);
    for (size_t lane = 0; lane < RUN_VALUES; lane++) {
        words[lane] = (words[lane] & ~mask) | ((uint32_t)codes[lane] << up >> down & mask);
    }
    memcpy(row, words, sizeof words);
}

/* Sets code `index` of every lane. */
static void put_across_lanes(size_t bits, const int16_t *codes, uint16_t *square, size_t index) {
    const size_t first_bit = index % RUN_PAIRS * bits;
    const uint32_t shift = first_bit % HALF_BITS;
    const uint32_t half_shift = index < RUN_PAIRS ? 0 : HALF_BITS;
    const uint32_t mask = ((1u << bits) - 1) << shift;
    uint16_t *row = square + first_bit / HALF_BITS * SQUARE_ROW_HALVES;
    put_bits(row, (mask & 0xFFFF) << half_shift, codes, shift + half_shift, 0);
    if (mask > 0xFFFF) {
        put_bits(row + SQUARE_ROW_HALVES, mask >> HALF_BITS << half_shift, codes, shift,
                 HALF_BITS - half_shift);
    }
}

/* Entries */

typedef enum { SIDE_KEYS, SIDE_VALUES } side_kind;

static size_t run_header_bytes(const tile_side *side) {
    return side_header_halves(side) / TILE_KEYS * HALF_BYTES;
}

static size_t run_bytes(const tile_side *side) {
    return side_run_halves(side) / TILE_KEYS * HALF_BYTES;
}

static size_t side_entry_bytes(const tile_side *side, size_t head_width) {
    return side_is_quantised(side) ? side->width / RUN_VALUES * run_bytes(side)
                                   : head_width * HALF_BYTES;
}

static void put_header(const tile_side *side, const void *header, uint16_t *run, size_t index) {
    memcpy(run + index, header, HALF_BYTES);
    if (side->has_centre) {
        memcpy(run + TILE_KEYS + index, (const uint8_t *)header + HALF_BYTES, HALF_BYTES);
    }
}

static void put_key_words(const tile_side *side, const uint8_t *words, uint16_t *run,
                          size_t index) {
    uint16_t *lane = run + side_square_offset(side, index / RUN_VALUES) + 2 * (index % RUN_VALUES);
    for (size_t word = 0; word < side->bits; word++) {
        memcpy(lane + word * SQUARE_ROW_HALVES, words + word * WORD_BYTES, WORD_BYTES);
    }
}

static void put_value_codes(const tile_side *side, const int16_t *codes, uint16_t *run,
                            size_t index) {
    put_across_lanes(side->bits, codes, run + side_square_offset(side, index / RUN_VALUES),
                     index % RUN_VALUES);
}

static void insert_run(const tile_side *side, side_kind kind, const uint8_t *entry, uint16_t *run,
                       size_t index) {
    const uint8_t *words = entry + run_header_bytes(side);
    put_header(side, entry, run, index);
    if (kind == SIDE_KEYS) {
        put_key_words(side, words, run, index);
        return;
    }
    int16_t codes[RUN_VALUES];
    WITH_BITS(side->bits, unpack_lane, words, codes);
    put_value_codes(side, codes, run, index);
}

static void extract_run(const tile_side *side, side_kind kind, const uint16_t *run, size_t index,
                        uint8_t *entry) {
    const uint16_t *square = run + side_square_offset(side, index / RUN_VALUES);
    uint8_t *words = entry + run_header_bytes(side);
    memcpy(entry, run + index, HALF_BYTES);
    if (side->has_centre) {
        memcpy(entry + HALF_BYTES, run + TILE_KEYS + index, HALF_BYTES);
    }
    if (kind == SIDE_KEYS) {
        for (size_t word = 0; word < side->bits; word++) {
            memcpy(words + word * WORD_BYTES,
                   square + word * SQUARE_ROW_HALVES + 2 * (index % RUN_VALUES), WORD_BYTES);
        }
        return;
    }
    int16_t codes[RUN_VALUES];
    for (size_t lane = 0; lane < RUN_VALUES; lane++) {
        codes[lane] = (int16_t)square_code(side->bits, square, lane, index % RUN_VALUES);
    }
    WITH_BITS(side->bits, pack_lane, codes, words);
}

static void insert_side(const tile_side *side, side_kind kind, size_t head_width,
                        const uint8_t *entry, uint16_t *halves, size_t index) {
    if (side_is_quantised(side)) {
        for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
            insert_run(side, kind, entry + r * run_bytes(side), halves + r * side_run_halves(side),
                       index);
        }
    } else if (kind == SIDE_KEYS) {
        for (size_t d = 0; d < head_width; d++) {
            memcpy(halves + d * TILE_KEYS + index, entry + d * HALF_BYTES, HALF_BYTES);
        }
    } else {
        memcpy(halves + index * side->width, entry, head_width * HALF_BYTES);
    }
}

static void extract_side(const tile_side *side, side_kind kind, size_t head_width,
                         const uint16_t *halves, size_t index, uint8_t *entry) {
    if (side_is_quantised(side)) {
        for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
            extract_run(side, kind, halves + r * side_run_halves(side), index,
                        entry + r * run_bytes(side));
        }
    } else if (kind == SIDE_KEYS) {
        for (size_t d = 0; d < head_width; d++) {
            memcpy(entry + d * HALF_BYTES, halves + d * TILE_KEYS + index, HALF_BYTES);
        }
    } else {
        memcpy(entry, halves + index * side->width, head_width * HALF_BYTES);
    }
}

size_t tile_entry_bytes(const tile_format *format) {
    if (format->latent_width > 0) {
        return tile_bytes(format) / TILE_KEYS;
    }
    if (format->entry_step > 0) {
        return entry_bytes_of(format);
    }
    return side_entry_bytes(&format->keys, format->head_width) +
           side_entry_bytes(&format->values, format->head_width);
}

void tile_extract(const tile_format *format, const uint8_t *tile, size_t index, uint8_t *entry) {
    const size_t width = format->head_width;
    if (format->latent_width > 0) {
        latent_extract(format, tile, index, entry);
        return;
    }
    if (format->entry_step > 0) {
        memcpy(entry, tile + entry_offset(format, index), entry_bytes_of(format));
        return;
    }
    const uint16_t *keys = (const uint16_t *)tile;
    extract_side(&format->keys, SIDE_KEYS, width, keys, index, entry);
    extract_side(&format->values, SIDE_VALUES, width, keys + side_halves(&format->keys), index,
                 entry + side_entry_bytes(&format->keys, width));
}

void tile_insert(const tile_format *format, const uint8_t *entry, uint8_t *tile, size_t index) {
    const size_t width = format->head_width;
    if (format->latent_width > 0) {
        latent_insert(format, entry, tile, index);
        return;
    }
    if (format->entry_step > 0) {
        memcpy(tile + entry_offset(format, index), entry, entry_bytes_of(format));
        return;
    }
    uint16_t *keys = (uint16_t *)tile;
    insert_side(&format->keys, SIDE_KEYS, width, entry, keys, index);
    insert_side(&format->values, SIDE_VALUES, width, entry + side_entry_bytes(&format->keys, width),
                keys + side_halves(&format->keys), index);
}

/* Floats */

/* Pads a head, and spreads its few large elements over all, which then share a scale well. */
static void rotate_head(const kernels *k, const tile_side *side, size_t head_width,
                        const float *head, float factor, float *out) {
    k->scale(head, factor, NULL, false, head_width, out);
    for (size_t d = head_width; d < side->width; d++) {
        out[d] = 0;
    }
    k->hadamard(out, side->width);
}

static void store_codes(const kernels *k, const tile_side *side, side_kind kind, size_t head_width,
                        const float *head, uint16_t *halves, size_t index) {
    float rotated[MAX_HEAD_WIDTH];
    rotate_head(k, side, head_width, head, 1.0f, rotated);
    rounded_run rounded[MAX_HEAD_RUNS];
    tile_round_head(k, side, rotated, rounded);
    for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
        uint16_t *run = halves + r * side_run_halves(side);
        put_header(side, rounded[r].header, run, index);
        if (kind == SIDE_KEYS) {
            uint8_t words[MAX_CODE_BITS * WORD_BYTES];
            WITH_BITS(side->bits, pack_lane, rounded[r].codes, words);
            put_key_words(side, words, run, index);
        } else {
            put_value_codes(side, rounded[r].codes, run, index);
        }
    }
}

static void store_side(const kernels *k, const tile_side *side, side_kind kind, size_t head_width,
                       const float *head, uint16_t *halves, size_t index) {
    if (side_is_quantised(side)) {
        store_codes(k, side, kind, head_width, head, halves, index);
        return;
    }
    uint16_t entry[MAX_HEAD_WIDTH];
    if (side->type == CACHE_F16) {
        k->to_f16(head, head_width, entry);
    } else {
        tile_round_bf16(head, head_width, entry);
    }
    insert_side(side, kind, head_width, (const uint8_t *)entry, halves, index);
}

void tile_store(const kernels *k, const tile_format *format, const float *key, const float *val,
                uint8_t *tile, size_t index) {
    if (format->latent_width > 0) {
        latent_store(k, format, key, tile, index);
        return;
    }
    if (format->entry_step > 0) {
        entry_store(k, format, key, val, tile + entry_offset(format, index));
        return;
    }
    uint16_t *keys = (uint16_t *)tile;
    store_side(k, &format->keys, SIDE_KEYS, format->head_width, key, keys, index);
    store_side(k, &format->values, SIDE_VALUES, format->head_width, val,
               keys + side_halves(&format->keys), index);
}

size_t tile_query_bytes(const tile_format *format) {
    if (format->latent_width > 0) {
        return latent_query_bytes(format);
    }
    const tile_side *keys = &format->keys;
    return side_is_quantised(keys) ? keys->width / RUN_VALUES * sizeof(query_run)
                                   : keys->width * sizeof(float);
}

void tile_prepare_query(const kernels *k, const tile_format *format, const float *query,
                        float scale, void *out) {
    if (format->latent_width > 0) {
        latent_prepare_query(k, format, query, scale, out);
        return;
    }
    if (!side_is_quantised(&format->keys)) {
        k->scale(query, scale, NULL, false, format->head_width, out);
        return;
    }
    float rotated[MAX_HEAD_WIDTH];
    rotate_head(k, &format->keys, format->head_width, query, scale, rotated);
    for (size_t r = 0; r < format->keys.width / RUN_VALUES; r++) {
        tile_round_query(rotated + r * RUN_VALUES, (query_run *)out + r);
    }
}

void tile_finish_output(const kernels *k, const tile_format *format, float *gathered, float factor,
                        float *out) {
    if (side_is_quantised(&format->values)) {
        k->hadamard(gathered, format->values.width);
    }
    const size_t width = format->latent_width > 0 ? format->latent_width : format->head_width;
    k->scale(gathered, factor, NULL, false, width, out);
}
