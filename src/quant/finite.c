/* finite.c: finds NaN and infinity at about the speed of memory. A block's values are finite
 * if its scales are, and a float is unless all the bits of its exponent are set. */
#include "quant/weight_type.h"

enum { HALF = 0x7C00, SECOND_HALF = HALF << 16 };

/* Where a block's scales are: the masks of their exponents in the 32 bits at `offset_bytes`. */
typedef struct {
    size_t offset_bytes;
    uint32_t masks[2];
} scale_place;

static scale_place scales_of(weight_type type) {
    switch (type) {
    case WEIGHT_Q4_1:
    case WEIGHT_Q5_1:
    case WEIGHT_Q4_K:
    case WEIGHT_Q5_K:
        return (scale_place){0, {HALF, SECOND_HALF}};
    case WEIGHT_Q2_K:
        return (scale_place){80, {HALF, SECOND_HALF}};
    case WEIGHT_Q3_K:
    case WEIGHT_Q6_K:
        return (scale_place){weight_format_of(type)->block_bytes - 4, {SECOND_HALF, SECOND_HALF}};
    case WEIGHT_IQ1_M: /* spread over the top bits of four words */
        return (scale_place){52, {0x7000C000, 0x7000C000}};
    case WEIGHT_MXFP4:
        return (scale_place){0, {0xFF, 0xFF}};
    default:
        return (scale_place){0, {HALF, HALF}};
    }
}

static bool are_blocks_finite(weight_type type, const uint8_t *bytes, size_t n_bytes) {
    const scale_place place = scales_of(type);
    const size_t block_bytes = weight_format_of(type)->block_bytes;
    for (size_t at = place.offset_bytes; at < n_bytes; at += block_bytes) {
        uint32_t word;
        memcpy(&word, bytes + at, sizeof word);
        if ((~word & place.masks[0]) == 0 || (~word & place.masks[1]) == 0) {
            return false;
        }
    }
    return true;
}

/* Adding 1 to a full exponent carries into the sign's place. */
static bool are_floats_finite(uint32_t exponents, const uint8_t *bytes, size_t n_bytes) {
    enum { RUN_WORDS = 16 };
    const uint32_t ones = exponents & ~(exponents << 1);
    uint32_t sums[RUN_WORDS] = {0};
    size_t done = 0;
    for (; n_bytes - done >= sizeof sums; done += sizeof sums) {
        for (size_t i = 0; i < RUN_WORDS; i++) {
            uint32_t word;
            memcpy(&word, bytes + done + i * sizeof word, sizeof word);
            sums[i] |= (word & exponents) + ones;
        }
    }
    uint32_t rest[RUN_WORDS] = {0};
    memcpy(rest, bytes + done, n_bytes - done);
    uint32_t all = 0;
    for (size_t i = 0; i < RUN_WORDS; i++) {
        all |= sums[i] | ((rest[i] & exponents) + ones);
    }
    return (all & ~exponents) == 0;
}

bool weight_is_finite(weight_type type, const void *blocks, size_t n_values) {
    const size_t n_bytes = weight_row_bytes(type, n_values);
    switch (type) {
    case WEIGHT_F32:
        return are_floats_finite(0x7F800000, blocks, n_bytes);
    case WEIGHT_BF16:
        return are_floats_finite(0x7F807F80, blocks, n_bytes);
    case WEIGHT_F16:
        return are_floats_finite(HALF | SECOND_HALF, blocks, n_bytes);
    case WEIGHT_F8_E4M3: /* its NaN has all the bits of the fraction set too */
        return are_floats_finite(0x7F7F7F7F, blocks, n_bytes);
    case WEIGHT_NVFP4: /* any byte is a finite scale */
        return true;
    default:
        return are_blocks_finite(type, blocks, n_bytes);
    }
}
