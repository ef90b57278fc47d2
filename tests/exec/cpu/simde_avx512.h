/* simde_avx512.h: the intrinsics of AVX-512, through SIMDe, for any CPU. */
#pragma once
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define KEEP_LOOPS_ROLLED
#include <math.h>
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include "base/fp.h"

/* Old releases of SIMDe lack these, or round them differently from the hardware. */

static __attribute__((unused)) simde__m512 fused_multiply_add(simde__m512 a, simde__m512 b,
                                                              simde__m512 c) {
    for (int i = 0; i < 16; i++) {
        c[i] = fmaf(a[i], b[i], c[i]);
    }
    return c;
}

static __attribute__((unused)) simde__m512 from_halves(simde__m256i packed) {
    uint16_t halves[16];
    memcpy(halves, &packed, sizeof halves);
    simde__m512 values = {0};
    for (int i = 0; i < 16; i++) {
        values[i] = fp_from_f16(halves[i]);
    }
    return values;
}

static __attribute__((unused)) simde__m256i to_halves(simde__m512 values) {
    uint16_t halves[16];
    for (int i = 0; i < 16; i++) {
        halves[i] = fp_to_f16(values[i]);
    }
    return simde_mm256_loadu_si256(halves);
}

static __attribute__((unused)) simde__m512i widen_words(simde__m256i packed) {
    return simde_mm512_inserti64x4(
        simde_mm512_castsi256_si512(
            simde_mm256_cvtepu16_epi32(simde_mm256_castsi256_si128(packed))),
        simde_mm256_cvtepu16_epi32(simde_mm256_extracti128_si256(packed, 1)), 1);
}

static __attribute__((unused)) simde__m128i low_bytes(simde__m512i lanes) {
    uint8_t bytes[64];
    memcpy(bytes, &lanes, sizeof bytes);
    for (int i = 0; i < 16; i++) {
        bytes[i] = bytes[4 * i];
    }
    return simde_mm_loadu_si128(bytes);
}

/* SIMDe's own shifts a signed 1 out of range. */
static __attribute__((unused)) uint32_t test_halves(simde__m512i a, simde__m512i b) {
    const simde__m512i both = a & b;
    uint16_t halves[32];
    memcpy(halves, &both, sizeof halves);
    uint32_t mask = 0;
    for (int i = 0; i < 32; i++) {
        mask |= (uint32_t)(halves[i] != 0) << i;
    }
    return mask;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _mm512_fmadd_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_epi8
#undef _mm512_test_epi16_mask
#define _mm512_fmadd_ps fused_multiply_add
#define _mm512_cvtph_ps from_halves
#define _mm512_cvtps_ph(values, rounding) to_halves(values)
#define _mm512_cvtepu16_epi32 widen_words
#define _mm512_cvtepi32_epi8 low_bytes
#define _mm512_test_epi16_mask test_halves
/* NOLINTEND(bugprone-reserved-identifier) */

/* Inlining the emulation into every tile would take minutes to compile. */
#undef ALWAYS_INLINE
#define ALWAYS_INLINE __attribute__((noinline))
