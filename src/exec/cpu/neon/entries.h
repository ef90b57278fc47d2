/* entries.h: how NEON reads a codebook. */
#pragma once
#include "exec/cpu/neon/neon.h"

#include "exec/cpu/simd/unpack_codebook.h"

static ALWAYS_INLINE vu vu_load_entries(const int8_t *const entries[LANES], size_t n_words,
                                        size_t index) {
    if (n_words == 2) {
        const vu a = (vu)vcombine_s8(vld1_s8(entries[0]), vld1_s8(entries[1]));
        const vu b = (vu)vcombine_s8(vld1_s8(entries[2]), vld1_s8(entries[3]));
        return index == 0 ? vuzp1q_u32(a, b) : vuzp2q_u32(a, b);
    }
    uint32_t words[LANES];
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        memcpy(&words[lane], entries[lane], sizeof *words);
    }
    return (vu){words[0], words[1], words[2], words[3]};
}

static ALWAYS_INLINE vb vb_negate_where_set(vb values, vu flags, uint32_t bits) {
    const vb is_set = vtstq_u8((uint8x16_t)flags, (uint8x16_t)(bits + (vu){0}));
    return (values ^ is_set) - is_set;
}
