/* block32.c: the types with blocks of 32 values.
 *
 *   Q8_0   scale, 32 signed bytes                     x = scale * q
 *   Q4_0   scale, nibbles                             x = scale * (q - 8)
 *   Q4_1   scale, minimum, nibbles                    x = scale * q + minimum
 *   Q5_0   scale, fifth bits, nibbles                 x = scale * (q - 16)
 *   Q5_1   scale, minimum, fifth bits, nibbles        x = scale * q + minimum
 *
 * Scale and minimum are halves. Byte i of the nibbles holds values i and i + 16. The encoders are
 * the format's usual ones, so they write the bytes that other tools write. */
#include <math.h>

#include "quant/codecs.h"

enum { BLOCK_VALUES = 32, HALF_BLOCK = 16, LANES = 4, Q8_0_BYTES = 2 + BLOCK_VALUES };

typedef struct {
    int n_bits;
    bool has_minimum;
} nibble_layout;

typedef struct {
    float low, high;
} value_range;

static ALWAYS_INLINE size_t nibbles_offset(nibble_layout layout) {
    return 2 + (layout.has_minimum ? 2 : 0) + (layout.n_bits == 5 ? 4 : 0);
}

static ALWAYS_INLINE value_range range_of(const float *x) {
    float low[LANES];
    float high[LANES];
    memcpy(low, x, sizeof low);
    memcpy(high, x, sizeof high);
    for (size_t i = LANES; i < BLOCK_VALUES; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            low[lane] = float_min(x[i + lane], low[lane]);
            high[lane] = float_max(x[i + lane], high[lane]);
        }
    }
    return (value_range){float_min(float_min(low[0], low[1]), float_min(low[2], low[3])),
                         float_max(float_max(high[0], high[1]), float_max(high[2], high[3]))};
}

/* The first value of the greatest magnitude. */
static float extreme_of(const float *x, value_range range) {
    if (range.high != -range.low) {
        return range.high > -range.low ? range.high : range.low;
    }
    size_t first = 0;
    while (fabsf(x[first]) != range.high && first + 1 < BLOCK_VALUES) {
        first++;
    }
    return x[first];
}

static void decode_q8_0(const void *blocks, float *restrict values, size_t n_values) {
    const uint8_t *block = blocks;
    for (size_t done = 0; done < n_values; done += BLOCK_VALUES, block += Q8_0_BYTES) {
        const float scale = half_load(block);
        int8_t codes[BLOCK_VALUES];
        memcpy(codes, block + 2, sizeof codes);
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            values[done + i] = scale * (float)codes[i];
        }
    }
}

static void encode_q8_0(const float *values, void *blocks, size_t n_values) {
    uint8_t *block = blocks;
    for (size_t done = 0; done < n_values; done += BLOCK_VALUES, block += Q8_0_BYTES) {
        const float *x = values + done;
        const value_range range = range_of(x);
        const float scale = fabsf(float_max(range.high, -range.low)) / 127;
        const float inverse = scale_inverse(scale);
        int8_t codes[BLOCK_VALUES];
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            /* Adding the float just below a half, then truncating, rounds ties away from 0. */
            const float level = x[i] * inverse;
            codes[i] = (int8_t)(int32_t)(level + copysignf(0x1.fffffep-2f, level));
        }
        half_store(block, scale);
        memcpy(block + 2, codes, sizeof codes);
    }
}

static ALWAYS_INLINE void decode_nibbles(const uint8_t *block, float *restrict values,
                                         size_t n_values, nibble_layout layout) {
    const size_t offset = nibbles_offset(layout);
    const int zero = layout.has_minimum ? 0 : 1 << (layout.n_bits - 1);
    for (size_t done = 0; done < n_values; done += BLOCK_VALUES, block += offset + HALF_BLOCK) {
        uint8_t codes[BLOCK_VALUES];
        for (size_t i = 0; i < HALF_BLOCK; i++) {
            codes[i] = block[offset + i] & 15;
            codes[i + HALF_BLOCK] = block[offset + i] >> 4;
        }
        for (size_t i = 0; layout.n_bits == 5 && i < BLOCK_VALUES; i++) {
            codes[i] |= (uint8_t)((block[offset - 4 + i / 8] >> i % 8 & 1) << 4);
        }
        const float scale = half_load(block);
        const float minimum = layout.has_minimum ? half_load(block + 2) : 0;
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            const float scaled = scale * (float)(codes[i] - zero);
            values[done + i] = layout.has_minimum ? scaled + minimum : scaled;
        }
    }
}

static ALWAYS_INLINE void pack_nibbles(const uint8_t *codes, uint8_t *restrict nibbles,
                                       int n_bits) {
    for (size_t i = 0; i < HALF_BLOCK; i++) {
        nibbles[i] = (uint8_t)((codes[i] & 15) | codes[i + HALF_BLOCK] << 4);
    }
    if (n_bits == 5) {
        uint32_t fifth_bits = 0;
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            fifth_bits |= (uint32_t)(codes[i] >> 4) << i;
        }
        memcpy(nibbles - sizeof fifth_bits, &fifth_bits, sizeof fifth_bits);
    }
}

static ALWAYS_INLINE void encode_nibbles(const float *values, uint8_t *block, size_t n_values,
                                         nibble_layout layout) {
    const size_t offset = nibbles_offset(layout);
    const int top = (1 << layout.n_bits) - 1;
    const int zero = layout.has_minimum ? 0 : 1 << (layout.n_bits - 1);
    for (size_t done = 0; done < n_values; done += BLOCK_VALUES, block += offset + HALF_BLOCK) {
        const float *x = values + done;
        const value_range range = range_of(x);
        const float minimum = layout.has_minimum ? range.low : 0;
        const float scale = layout.has_minimum ? (range.high - range.low) / (float)top
                                               : extreme_of(x, range) / (float)-zero;
        const float inverse = scale_inverse(scale);
        uint8_t codes[BLOCK_VALUES];
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            const int32_t code = (int32_t)((x[i] - minimum) * inverse + ((float)zero + 0.5f));
            codes[i] = (uint8_t)(code < top ? code : top);
        }
        half_store(block, scale);
        if (layout.has_minimum) {
            half_store(block + 2, minimum);
        }
        pack_nibbles(codes, block + offset, layout.n_bits);
    }
}

#define NIBBLE_FORMAT(name, block_bytes, n_bits, has_minimum)                                      \
    static void decode_##name(const void *blocks, float *values, size_t n_values) {                \
        decode_nibbles(blocks, values, n_values, (nibble_layout){n_bits, has_minimum});            \
    }                                                                                              \
    static void encode_##name(const float *values, void *blocks, size_t n_values) {                \
        encode_nibbles(values, blocks, n_values, (nibble_layout){n_bits, has_minimum});            \
    }                                                                                              \
    const weight_format WEIGHT_FORMAT_##name = {#name, BLOCK_VALUES, block_bytes, decode_##name,   \
                                                encode_##name}

NIBBLE_FORMAT(Q4_0, 18, 4, false);
NIBBLE_FORMAT(Q4_1, 20, 4, true);
NIBBLE_FORMAT(Q5_0, 22, 5, false);
NIBBLE_FORMAT(Q5_1, 24, 5, true);
const weight_format WEIGHT_FORMAT_Q8_0 = {"Q8_0", BLOCK_VALUES, Q8_0_BYTES, decode_q8_0,
                                          encode_q8_0};
