/* weight_integers.c: where each type of weight_integers.h keeps the numbers of a block. */
#include "format/weight_integers.h"

#include <math.h>

#include "format/weight_codecs.h"

enum { RUN_VALUES = 32, N_RUNS = 8, NIBBLE_BYTES = 16, MXFP4_BYTES = 1 + NIBBLE_BYTES };

const int8_t MXFP4_VALUES[TABLE_VALUES] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
const int8_t IQ4_VALUES[TABLE_VALUES] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};

static void start_block(integer_block *out, float scale, size_t group_values) {
    out->scale = scale;
    out->minimum = 0;
    out->group_values = group_values;
    memset(out->sub_scales, 1, sizeof out->sub_scales);
    memset(out->sub_mins, 0, sizeof out->sub_mins);
}

/* Byte i holds values i and i + 16. */
static void read_nibbles(const uint8_t *nibbles, const int8_t *table, int8_t *values) {
    for (size_t i = 0; i < NIBBLE_BYTES; i++) {
        values[i] = table[nibbles[i] & 15];
        values[i + NIBBLE_BYTES] = table[nibbles[i] >> 4];
    }
}

/* 2^(exponent - 128) */
static float mxfp4_scale(uint32_t exponent) {
    return fp_from_bits(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
}

/* An exponent, nibbles. */
static void read_MXFP4(const uint8_t *block, integer_block *out) {
    start_block(out, mxfp4_scale(block[0]), RUN_VALUES);
    read_nibbles(block + 1, MXFP4_VALUES, out->values);
}

static uint8_t mxfp4_nearest(float level) {
    uint8_t code = 0;
    for (size_t i = 1; i < TABLE_VALUES / 2; i++) {
        code += 2 * fabsf(level) > (float)(MXFP4_VALUES[i - 1] + MXFP4_VALUES[i]);
    }
    return level < 0 && code > 0 ? code + TABLE_VALUES / 2 : code;
}

/* The greatest magnitude goes to the top binade of the values, [8, 16). */
static void encode_mxfp4(const float *values, void *blocks, size_t n_values) {
    uint8_t *block = blocks;
    for (const float *x = values; x < values + n_values; x += RUN_VALUES, block += MXFP4_BYTES) {
        size_t exponent = 2;
        for (size_t i = 0; i < RUN_VALUES; i++) {
            exponent = size_max(exponent, fp_to_bits(x[i]) >> 23 & 255);
        }
        block[0] = (uint8_t)(exponent - 2);
        const float scale = mxfp4_scale(block[0]);
        for (size_t i = 0; i < NIBBLE_BYTES; i++) {
            block[1 + i] = (uint8_t)(mxfp4_nearest(x[i] / scale) |
                                     mxfp4_nearest(x[i + NIBBLE_BYTES] / scale) << 4);
        }
    }
}

static void decode_blocks(weight_type type, const uint8_t *block, float *values, size_t n_values) {
    const weight_format *format = weight_format_of(type);
    for (size_t done = 0; done < n_values; block += format->block_bytes) {
        integer_block b;
        weight_integers_read(type, block, &b);
        for (size_t g = 0; g < format->block_values / b.group_values; g++) {
            const float scale = b.scale * (float)b.sub_scales[g];
            const float offset = b.minimum * (float)b.sub_mins[g];
            for (size_t i = 0; i < b.group_values; i++) {
                values[done++] = scale * (float)b.values[g * b.group_values + i] - offset;
            }
        }
    }
}

#define DEFINE_FORMAT(name, block_values, block_bytes, encode)                                     \
    static void decode_##name(const void *blocks, float *values, size_t n_values) {                \
        decode_blocks(WEIGHT_##name, blocks, values, n_values);                                    \
    }                                                                                              \
    const weight_format WEIGHT_FORMAT_##name = {#name, block_values, block_bytes, decode_##name,   \
                                                encode};
WEIGHT_INTEGER_TYPES(DEFINE_FORMAT)

void weight_integers_read(weight_type type, const uint8_t *block, integer_block *out) {
#define READER_ROW(name, ...) [WEIGHT_##name] = read_##name,
    static void (*const readers[WEIGHT_TYPE_LIMIT])(const uint8_t *, integer_block *) = {
        WEIGHT_INTEGER_TYPES(READER_ROW)};
    ASSERT(readers[type] != NULL);
    readers[type](block, out);
}
