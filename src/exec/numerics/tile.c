/* tile.c: entries into and out of tiles, and queries and results to and from a tile's basis.
 *
 * As plain bytes, a side of 16 bits is its scale and then its codes in order, without padding. A
 * quantised side is, for each run, the scale, the centre if there is one, and the codes packed as
 * one lane of a square is. */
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

static tile_side side_of(cache_type type, size_t head_width) {
    ASSERT(type < CACHE_TYPE_COUNT);
    return (tile_side){type, types[type].bits, types[type].has_centre,
                       tile_widest_side(head_width)};
}

tile_format tile_format_of(size_t head_width, cache_type key_type, cache_type value_type) {
    return (tile_format){head_width, side_of(key_type, head_width),
                         .values = side_of(value_type, head_width)};
}

tile_format entry_format_of(size_t head_width, cache_type key_type, cache_type value_type,
                            size_t step) {
    tile_format format = tile_format_of(head_width, key_type, value_type);
    format.keys.width = side_is_quantised(&format.keys) ? format.keys.width : head_width;
    format.values.width = side_is_quantised(&format.values) ? format.values.width : head_width;
    format.entry_step = step;
    return format;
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

static size_t run_header_bytes(const tile_side *side) {
    return side_header_halves(side) / TILE_KEYS * HALF_BYTES;
}

static size_t run_bytes(const tile_side *side) {
    return side_run_halves(side) / TILE_KEYS * HALF_BYTES;
}

static size_t side_entry_bytes(const tile_side *side, size_t head_width) {
    return side_is_quantised(side) ? side->width / RUN_VALUES * run_bytes(side)
                                   : (1 + head_width) * HALF_BYTES;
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

/* Where an entry's codes lie in a side of 16 bits, in halves. */
typedef struct {
    size_t first;
    size_t run_stride, pair_stride, gap; /* the last between the two halves of a pair */
} code_places;

static ALWAYS_INLINE code_places places_of(const tile_side *side, side_kind kind, size_t index) {
    const size_t square = wide_square_offset(side, kind, index / RUN_VALUES, 0);
    const size_t within = index % RUN_VALUES;
    if (kind == SIDE_KEYS) {
        return (code_places){square + 2 * within, SQUARE_HALVES, SQUARE_ROW_HALVES, 1};
    }
    return (code_places){square + within % RUN_PAIRS * SQUARE_ROW_HALVES + within / RUN_PAIRS,
                         TILE_SQUARES * SQUARE_HALVES, 2, 2 * RUN_PAIRS};
}

/* `codes` are pairs, or else in the order of their elements. */
static ALWAYS_INLINE void put_wide(const tile_side *side, side_kind kind,
                                   const int16_t *restrict codes, bool are_pairs,
                                   uint16_t *restrict halves, size_t index) {
    const code_places places = places_of(side, kind, index);
    uint16_t *run = halves + places.first;
    for (size_t d = 0; d < side->width; d += RUN_VALUES, run += places.run_stride) {
        UNROLL
        for (size_t i = 0; i < RUN_PAIRS; i++) {
            uint16_t *to = run + i * places.pair_stride;
            to[0] = (uint16_t)codes[d + (are_pairs ? 2 * i : i)];
            to[places.gap] = (uint16_t)codes[d + (are_pairs ? 2 * i + 1 : RUN_PAIRS + i)];
        }
    }
}

static ALWAYS_INLINE void get_wide(const tile_side *side, side_kind kind,
                                   const uint16_t *restrict halves, size_t index,
                                   uint16_t *restrict codes) {
    const code_places places = places_of(side, kind, index);
    const uint16_t *run = halves + places.first;
    for (size_t d = 0; d < side->width; d += RUN_VALUES, run += places.run_stride) {
        UNROLL
        for (size_t i = 0; i < RUN_PAIRS; i++) {
            codes[d + i] = run[i * places.pair_stride];
            codes[d + RUN_PAIRS + i] = run[i * places.pair_stride + places.gap];
        }
    }
}

/* These two are inlined, so that each side's strides are constants. */
static ALWAYS_INLINE void insert_side(const tile_side *side, side_kind kind, size_t head_width,
                                      const uint8_t *entry, uint16_t *halves, size_t index) {
    if (side_is_quantised(side)) {
        for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
            insert_run(side, kind, entry + r * run_bytes(side), halves + r * side_run_halves(side),
                       index);
        }
        return;
    }
    int16_t codes[MAX_HEAD_WIDTH];
    memcpy(halves + index, entry, HALF_BYTES);
    memcpy(codes, entry + HALF_BYTES, head_width * HALF_BYTES);
    memset(codes + head_width, 0, (side->width - head_width) * HALF_BYTES);
    put_wide(side, kind, codes, false, halves, index);
}

static ALWAYS_INLINE void extract_side(const tile_side *side, side_kind kind, size_t head_width,
                                       const uint16_t *halves, size_t index, uint8_t *entry) {
    if (side_is_quantised(side)) {
        for (size_t r = 0; r < side->width / RUN_VALUES; r++) {
            extract_run(side, kind, halves + r * side_run_halves(side), index,
                        entry + r * run_bytes(side));
        }
        return;
    }
    uint16_t codes[MAX_HEAD_WIDTH];
    get_wide(side, kind, halves, index, codes);
    memcpy(entry, halves + index, HALF_BYTES);
    memcpy(entry + HALF_BYTES, codes, head_width * HALF_BYTES);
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
    extract_side(&format->values, SIDE_VALUES, width, keys + side_tile_halves(&format->keys), index,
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
                keys + side_tile_halves(&format->keys), index);
}

/* Floats */

/* Pads a head. For a quantised side it then spreads the few large elements over all, which so share
 * a scale well. Gives the head itself if there is nothing to do. */
static const float *head_for(const kernels *k, const tile_side *side, size_t head_width,
                             const float *head, float room[MAX_HEAD_WIDTH]) {
    if (!side_is_quantised(side) && side->width == head_width) {
        return head;
    }
    memcpy(room, head, head_width * sizeof *room);
    memset(room + head_width, 0, (side->width - head_width) * sizeof *room);
    if (side_is_quantised(side)) {
        k->hadamard(room, side->width);
    }
    return room;
}

static void store_codes(const kernels *k, const tile_side *side, side_kind kind,
                        const float *rotated, uint16_t *halves, size_t index) {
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

static ALWAYS_INLINE void store_side(const kernels *k, const tile_side *side, side_kind kind,
                                     size_t head_width, const float *head, uint16_t *halves,
                                     size_t index) {
    float room[MAX_HEAD_WIDTH];
    head = head_for(k, side, head_width, head, room);
    if (side_is_quantised(side)) {
        store_codes(k, side, kind, head, halves, index);
        return;
    }
    int16_t pairs[MAX_HEAD_WIDTH];
    const float length = kind == SIDE_KEYS ? KEY_LENGTH : INFINITY;
    halves[index] = fp_to_bf16(k->round_pairs(head, side->width, length, pairs));
    put_wide(side, kind, pairs, true, halves, index);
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
               keys + side_tile_halves(&format->keys), index);
}

size_t tile_query_bytes(const tile_format *format) {
    if (format->latent_width > 0) {
        return latent_query_bytes(format);
    }
    return pair_query_bytes(format->keys.width);
}

void tile_prepare_query(const kernels *k, const tile_format *format, const float *query,
                        float scale, void *out) {
    if (format->latent_width > 0) {
        latent_prepare_query(k, format, query, scale, out);
        return;
    }
    float room[MAX_HEAD_WIDTH];
    const float *head = head_for(k, &format->keys, format->head_width, query, room);
    pair_query *rounded = out;
    rounded->scale =
        scale * k->round_pairs(head, format->keys.width, QUERY_LENGTH, **rounded->pairs);
}

void tile_finish_output(const kernels *k, const tile_format *format, float *gathered, float factor,
                        float *out) {
    if (side_is_quantised(&format->values)) {
        k->hadamard(gathered, format->values.width);
    }
    const size_t width = format->latent_width > 0 ? format->latent_width : format->head_width;
    k->scale(gathered, factor, NULL, false, width, out);
}
