/* block256.c: how the K-quants pack a block of 256 values. */
#include "quant/codecs.h"
#include "quant/fit.h"

/* Q4_K and Q5_K: two half units, 12 bytes of 6-bit scales and offsets, Q5_K's fifth bits, nibbles.
 * Groups 2j and 2j + 1 share 32 bytes of nibbles; bit g of fifth-bit byte i belongs to group g. */
enum { N_GROUPS = 8, GROUP_VALUES = 32, SCALES_AT = 4, FIFTH_BITS_AT = 16, NIBBLE_BYTES = 128 };

static ALWAYS_INLINE size_t nibbles_at(bool has_fifth_bits) {
    return FIFTH_BITS_AT + (has_fifth_bits ? GROUP_VALUES : 0);
}

/* Bytes 0-3 hold the first four scales and bytes 4-7 the first four offsets. The last four of each
 * have their low nibbles in bytes 8-11, and their top two bits above the first four's. */
static int unpack_six_bits(const uint8_t *packed, size_t group, bool is_offset) {
    const uint8_t shared = packed[(is_offset ? 4 : 0) + group % 4];
    if (group < 4) {
        return shared & 63;
    }
    return (packed[4 + group] >> (is_offset ? 4 : 0) & 15) | (shared >> 6) << 4;
}

static void pack_six_bits(const k_block *k, uint8_t *packed) {
    for (size_t i = 0; i < 4; i++) {
        packed[i] = (uint8_t)(k->scales[i] | (k->scales[4 + i] >> 4) << 6);
        packed[4 + i] = (uint8_t)(k->offsets[i] | (k->offsets[4 + i] >> 4) << 6);
        packed[8 + i] = (uint8_t)((k->scales[4 + i] & 15) | (k->offsets[4 + i] & 15) << 4);
    }
}

static ALWAYS_INLINE void decode_affine(const uint8_t *restrict block, float *restrict values,
                                        size_t n_values, bool has_fifth_bits) {
    const size_t block_bytes = nibbles_at(has_fifth_bits) + NIBBLE_BYTES;
    for (size_t done = 0; done < n_values; done += K_BLOCK_VALUES, block += block_bytes) {
        for (size_t group = 0; group < N_GROUPS; group++) {
            const float scale =
                half_load(block) * (float)unpack_six_bits(block + SCALES_AT, group, false);
            const float offset =
                half_load(block + 2) * (float)unpack_six_bits(block + SCALES_AT, group, true);
            const uint8_t *nibbles = block + nibbles_at(has_fifth_bits) + group / 2 * GROUP_VALUES;
            for (size_t i = 0; i < GROUP_VALUES; i++) {
                const int fifth_bit = has_fifth_bits ? block[FIFTH_BITS_AT + i] >> group & 1 : 0;
                const int code = (nibbles[i] >> group % 2 * 4 & 15) | fifth_bit << 4;
                values[done + group * GROUP_VALUES + i] = scale * (float)code - offset;
            }
        }
    }
}

static ALWAYS_INLINE void encode_affine(const float *values, uint8_t *restrict block,
                                        size_t n_values, bool has_fifth_bits) {
    const size_t block_bytes = nibbles_at(has_fifth_bits) + NIBBLE_BYTES;
    for (size_t done = 0; done < n_values; done += K_BLOCK_VALUES, block += block_bytes) {
        k_block k;
        weight_fit_affine(values + done, has_fifth_bits ? 31 : 15, &k);
        memset(block, 0, block_bytes);
        half_store(block, k.scale_unit);
        half_store(block + 2, k.offset_unit);
        pack_six_bits(&k, block + SCALES_AT);
        for (size_t group = 0; group < N_GROUPS; group++) {
            const int8_t *codes = k.codes + group * GROUP_VALUES;
            uint8_t *nibbles = block + nibbles_at(has_fifth_bits) + group / 2 * GROUP_VALUES;
            for (size_t i = 0; i < GROUP_VALUES; i++) {
                nibbles[i] |= (uint8_t)((codes[i] & 15) << group % 2 * 4);
            }
            for (size_t i = 0; has_fifth_bits && i < GROUP_VALUES; i++) {
                block[FIFTH_BITS_AT + i] |= (uint8_t)((codes[i] >> 4) << group);
            }
        }
    }
}

static void decode_q4_k(const void *blocks, float *values, size_t n_values) {
    decode_affine(blocks, values, n_values, false);
}

static void encode_q4_k(const float *values, void *blocks, size_t n_values) {
    encode_affine(values, blocks, n_values, false);
}

static void decode_q5_k(const void *blocks, float *values, size_t n_values) {
    decode_affine(blocks, values, n_values, true);
}

static void encode_q5_k(const float *values, void *blocks, size_t n_values) {
    encode_affine(values, blocks, n_values, true);
}

/* Q6_K: low nibbles, top bit pairs, 16 signed scales, a half unit. Codes are stored plus 32. */
enum {
    Q6_GROUP_VALUES = 16,
    Q6_PAIRS_AT = 128,
    Q6_SCALES_AT = 192,
    Q6_UNIT_AT = 208,
    Q6_BYTES = 210,
};

typedef struct {
    size_t nibbles_at, pairs_at;
    unsigned nibble_shift, pair_shift;
} q6_place;

/* Each half of a block is four runs of 32 values, which share 64 bytes of nibbles and 32 of pairs.
 */
static ALWAYS_INLINE q6_place q6_place_of(size_t group) {
    const size_t half = group / 8;
    const unsigned run = group / 2 % 4;
    const size_t within = group % 2 * Q6_GROUP_VALUES;
    return (q6_place){half * 64 + run % 2 * 32 + within, Q6_PAIRS_AT + half * 32 + within,
                      run / 2 * 4, run * 2};
}

static void decode_q6_k(const void *restrict blocks, float *restrict values, size_t n_values) {
    const uint8_t *block = blocks;
    for (size_t done = 0; done < n_values; done += K_BLOCK_VALUES, block += Q6_BYTES) {
        for (size_t group = 0; group < K_MAX_GROUPS; group++) {
            const q6_place at = q6_place_of(group);
            const float scale =
                half_load(block + Q6_UNIT_AT) * (float)(int8_t)block[Q6_SCALES_AT + group];
            for (size_t i = 0; i < Q6_GROUP_VALUES; i++) {
                const int code = (block[at.nibbles_at + i] >> at.nibble_shift & 15) |
                                 (block[at.pairs_at + i] >> at.pair_shift & 3) << 4;
                values[done + group * Q6_GROUP_VALUES + i] = scale * (float)(code - 32);
            }
        }
    }
}

static void encode_q6_k(const float *values, void *restrict blocks, size_t n_values) {
    uint8_t *block = blocks;
    for (size_t done = 0; done < n_values; done += K_BLOCK_VALUES, block += Q6_BYTES) {
        k_block k;
        weight_fit_symmetric(values + done, &k);
        memset(block, 0, Q6_SCALES_AT);
        memcpy(block + Q6_SCALES_AT, k.scales, K_MAX_GROUPS);
        half_store(block + Q6_UNIT_AT, k.scale_unit);
        for (size_t group = 0; group < K_MAX_GROUPS; group++) {
            const q6_place at = q6_place_of(group);
            const int8_t *codes = k.codes + group * Q6_GROUP_VALUES;
            for (size_t i = 0; i < Q6_GROUP_VALUES; i++) {
                block[at.nibbles_at + i] |= (uint8_t)(((codes[i] + 32) & 15) << at.nibble_shift);
            }
            for (size_t i = 0; i < Q6_GROUP_VALUES; i++) {
                block[at.pairs_at + i] |= (uint8_t)(((codes[i] + 32) >> 4) << at.pair_shift);
            }
        }
    }
}

const weight_format WEIGHT_FORMAT_Q4_K = {"Q4_K", K_BLOCK_VALUES, 144, decode_q4_k, encode_q4_k};
const weight_format WEIGHT_FORMAT_Q5_K = {"Q5_K", K_BLOCK_VALUES, 176, decode_q5_k, encode_q5_k};
const weight_format WEIGHT_FORMAT_Q6_K = {"Q6_K", K_BLOCK_VALUES, Q6_BYTES, decode_q6_k,
                                          encode_q6_k};
