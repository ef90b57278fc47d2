/* integers.c: where each type of quant/integers.h keeps the numbers of a block. */
#include "quant/integers.h"

#include <math.h>

#include "quant/codebooks.h"
#include "quant/codecs.h"

enum {
    RUN_VALUES = 32,
    N_RUNS = 8,
    N_OCTETS = 32,
    N_QUARTETS = 64,
    NIBBLE_BYTES = 16,
    MXFP4_BYTES = 1 + NIBBLE_BYTES
};

const int8_t MXFP4_VALUES[TABLE_VALUES] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
const int8_t IQ4_VALUES[TABLE_VALUES] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};

static void start_block(integer_block *out, float scale, size_t group_values) {
    out->scale = scale;
    out->minimum = 0;
    out->group_values = group_values;
    for (size_t g = 0; g < INTEGER_BLOCK_GROUPS; g++) {
        out->sub_scales[g] = 1;
    }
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

/* A scale, nibbles. */
static void read_IQ4_NL(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block), RUN_VALUES);
    read_nibbles(block + 2, IQ4_VALUES, out->values);
}

/* Field `index` of a little-endian run of fields, `width` bits each, that cross no byte. */
static uint32_t field(const uint8_t *bytes, size_t index, size_t width) {
    return bytes[index * width / 8] >> index * width % 8 & ((1u << width) - 1);
}

static uint32_t load_16(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

static uint32_t load_32(const uint8_t *bytes) {
    return load_16(bytes) | load_16(bytes + 2) << 16;
}

/* A scale, the top two bits of the sub-scales, their low four bits, nibbles. */
static void read_IQ4_XS(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block), RUN_VALUES);
    for (size_t run = 0; run < N_RUNS; run++) {
        out->sub_scales[run] =
            (int32_t)(field(block + 4, run, 4) | field(block + 2, run, 2) << 4) - 32;
        read_nibbles(block + 8 + run * NIBBLE_BYTES, IQ4_VALUES, out->values + run * RUN_VALUES);
    }
}

/* Four runs share 32 bytes. */
static void read_bit_pairs(const uint8_t *pairs, int8_t *values) {
    for (size_t run = 0; run < N_RUNS; run++) {
        for (size_t i = 0; i < RUN_VALUES; i++) {
            values[run * RUN_VALUES + i] =
                (int8_t)(pairs[run / 4 * RUN_VALUES + i] >> run % 4 * 2 & 3);
        }
    }
}

/* A byte of sub-scale and sub-minimum for each group, bit pairs, a scale, a minimum. */
static void read_Q2_K(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block + 80), 16);
    out->minimum = half_load(block + 82);
    for (size_t g = 0; g < INTEGER_BLOCK_GROUPS; g++) {
        out->sub_scales[g] = block[g] & 15;
        out->sub_mins[g] = (int8_t)(block[g] >> 4);
    }
    read_bit_pairs(block + 16, out->values);
}

/* Third bits, bit pairs, the low four bits of the sub-scales, their top two bits, a scale. */
static void read_Q3_K(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block + 108), 16);
    for (size_t g = 0; g < INTEGER_BLOCK_GROUPS; g++) {
        const uint32_t low = field(block + 96 + g % 8, g / 8, 4);
        out->sub_scales[g] = (int32_t)(low | field(block + 104 + g % 4, g / 4, 2) << 4) - 32;
    }
    read_bit_pairs(block + 32, out->values);
    for (size_t i = 0; i < INTEGER_BLOCK_VALUES; i++) {
        const int third_bit = block[i % RUN_VALUES] >> i / RUN_VALUES & 1;
        out->values[i] = (int8_t)(out->values[i] + 4 * third_bit - 4);
    }
}

/* In the types with codebooks, a sub-scale is an odd number, and the scale is divided to match. */
static int32_t odd_scale(uint32_t stored) {
    return (int32_t)(2 * stored + 1);
}

void codebook_read_entry(const codebook *book, uint32_t index, uint32_t flags, size_t n_values,
                         int8_t *values) {
    static const uint8_t shifts[] = {0, 8, 4, 12, 2, 10, 6, 14};
    for (size_t i = 0; i < n_values; i++) {
        const uint32_t level = book->entries[index] >> shifts[i] & (n_values == 4 ? 7 : 3);
        values[i] = book->values[level + (flags >> i & 1) * CODEBOOK_FLAG];
    }
}

/* Seven signs are stored, and the eighth makes the count of negative values even. */
static uint32_t eight_signs(uint32_t bits) {
    return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7;
}

/* A scale, indices, and for each run 16 bits: four tops of indices, a sub-scale and a flag. */
static void read_IQ1_S(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block) / 8, RUN_VALUES);
    for (size_t i = 0; i < N_OCTETS; i++) {
        const uint32_t rest = load_16(block + 34 + i / 4 * 2);
        out->sub_scales[i / 4] = odd_scale(rest >> 12 & 7);
        codebook_read_entry(&CODEBOOK_IQ1, block[2 + i] | (rest >> i % 4 * 3 & 7) << 8,
                            (rest >> 15) * 255, 8, out->values + 8 * i);
    }
}

/* Indices, a nibble of top bits and flag for each, and four times 16 bits: four sub-scales and a
 * nibble of the scale. */
static void read_IQ1_M(const uint8_t *block, integer_block *out) {
    uint32_t half = 0;
    for (size_t i = 0; i < 4; i++) {
        half |= load_16(block + 48 + 2 * i) >> 12 << 4 * i;
    }
    start_block(out, fp_from_f16((uint16_t)half) / 8, 16);
    for (size_t i = 0; i < N_OCTETS; i++) {
        const uint32_t rest = field(block + 32, i, 4);
        out->sub_scales[i / 2] = odd_scale(load_16(block + 48 + i / 8 * 2) >> i / 2 % 4 * 3 & 7);
        codebook_read_entry(&CODEBOOK_IQ1, block[i] | (rest & 7) << 8, (rest >> 3) * 255, 8,
                            out->values + 8 * i);
    }
}

/* A scale, and for each run four indices and 32 bits: four times seven signs, and a sub-scale. */
static void read_IQ2_XXS(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block) / 8, RUN_VALUES);
    for (size_t i = 0; i < N_OCTETS; i++) {
        const uint8_t *run = block + 2 + i / 4 * 8;
        const uint32_t rest = load_32(run + 4);
        out->sub_scales[i / 4] = odd_scale(rest >> 28);
        codebook_read_entry(&CODEBOOK_IQ2_XXS, run[i % 4], eight_signs(rest >> i % 4 * 7), 8,
                            out->values + 8 * i);
    }
}

/* A scale, 16 bits of index and seven signs for each entry, sub-scales. */
static void read_IQ2_XS(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block) / 8, 16);
    for (size_t i = 0; i < N_OCTETS; i++) {
        const uint32_t bits = load_16(block + 2 + 2 * i);
        out->sub_scales[i / 2] = odd_scale(field(block + 66, i / 2, 4));
        codebook_read_entry(&CODEBOOK_IQ2_XS, bits & 511, eight_signs(bits >> 9), 8,
                            out->values + 8 * i);
    }
}

/* A scale, indices, signs, the top two bits of the indices, sub-scales. */
static void read_IQ2_S(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block) / 8, 16);
    for (size_t i = 0; i < N_OCTETS; i++) {
        out->sub_scales[i / 2] = odd_scale(field(block + 74, i / 2, 4));
        codebook_read_entry(&CODEBOOK_IQ2_S, block[2 + i] | field(block + 66, i, 2) << 8,
                            block[34 + i], 8, out->values + 8 * i);
    }
}

/* A scale, indices, and for each run the 32 bits that IQ2_XXS has. */
static void read_IQ3_XXS(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block) / 4, RUN_VALUES);
    for (size_t i = 0; i < N_QUARTETS; i++) {
        const uint32_t rest = load_32(block + 66 + i / 8 * 4);
        out->sub_scales[i / 8] = odd_scale(rest >> 28);
        codebook_read_entry(&CODEBOOK_IQ3_XXS, block[2 + i],
                            eight_signs(rest >> i / 2 % 4 * 7) >> i % 2 * 4, 4,
                            out->values + 4 * i);
    }
}

/* A scale, indices, their top bits, signs, sub-scales. */
static void read_IQ3_S(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block), RUN_VALUES);
    for (size_t i = 0; i < N_QUARTETS; i++) {
        out->sub_scales[i / 8] = odd_scale(field(block + 106, i / 8, 4));
        codebook_read_entry(&CODEBOOK_IQ3_S, block[2 + i] | field(block + 66, i, 1) << 8,
                            field(block + 74, i, 4), 4, out->values + 4 * i);
    }
}

/* An E4M3 scale for every 16 values, in which NaN stands for 0. Then nibbles: byte i of a group
 * holds its values i and i + 8. */
static void read_NVFP4(const uint8_t *block, integer_block *out) {
    start_block(out, 0x1p-10f, 16);
    for (size_t g = 0; g < 4; g++) {
        out->sub_scales[g] = block[g] == 0x7F ? 0 : e4m3_units(block[g]);
        for (size_t i = 0; i < 8; i++) {
            out->values[16 * g + i] = MXFP4_VALUES[block[4 + 8 * g + i] & 15];
            out->values[16 * g + i + 8] = MXFP4_VALUES[block[4 + 8 * g + i] >> 4];
        }
    }
}

/* A scale, and a bit for each value: 1 or -1. */
static void read_Q1_0(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block), 128);
    for (size_t i = 0; i < 128; i++) {
        out->values[i] = (int8_t)(2 * (int)field(block + 2, i, 1) - 1);
    }
}

/* A scale, and two bits for each value, from -1 to 2. */
static void read_Q2_0(const uint8_t *block, integer_block *out) {
    start_block(out, half_load(block), 64);
    for (size_t i = 0; i < 64; i++) {
        out->values[i] = (int8_t)((int)field(block + 2, i, 2) - 1);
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
