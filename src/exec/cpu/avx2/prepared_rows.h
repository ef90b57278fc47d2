/* prepared_rows.h: spares AVX2's two multipliers on codes of five bits and more.
 *
 * Below eight bits, a partial sum starts at minus the zero point times its inputs. It may wrap, but
 * it ends as the sum for centred codes, which are half as large. So it holds twice the steps.
 *
 * Products of whole bytes would saturate, but those of magnitudes do not. Where an input is
 * negative, its weight w is inverted to -w - 1, and the sum starts at what that loses. */
#pragma once
#define HAS_PREPARED_ROWS
#include "exec/cpu/avx2/avx2.h"

#include "exec/cpu/simd/quant_chunk.h"

static ALWAYS_INLINE bool prepares_rows(panel_format f) {
    return f.bits == 8 ||
           (f.zero > 0 && dot_max_steps(f.bits) < size_min(f.group_values / 4, RUN_STEPS));
}

static ALWAYS_INLINE size_t prepared_steps(panel_format f) {
    return f.bits == 8 ? RUN_STEPS : size_min(256 >> f.bits, f.group_values / 4);
}

/* In each half, the sums of the neighbouring pairs of int16 of `a`, and then those of `b`. */
static ALWAYS_INLINE vh add_neighbour_pairs(vh a, vh b) {
    return (vh)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88) +
           (vh)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xDD);
}

/* The sums of `n_steps` steps at a time, from as many runs, in order. */
static ALWAYS_INLINE __m256i add_steps(const vh *runs, size_t n_steps) {
    if (n_steps == 2) {
        return _mm256_permute4x64_epi64((__m256i)add_neighbour_pairs(runs[0], runs[1]), 0xD8);
    }
    __m256i fours[2];
    UNROLL
    for (size_t i = 0; i < n_steps; i += 4) {
        fours[i / 4] = (__m256i)add_neighbour_pairs(add_neighbour_pairs(runs[i], runs[i + 1]),
                                                    add_neighbour_pairs(runs[i + 2], runs[i + 3]));
    }
    if (n_steps == 4) {
        return _mm256_permutevar8x32_epi32(fours[0], _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    }
    return _mm256_add_epi16(_mm256_blend_epi32(fours[0], fours[1], 0xF0),
                            _mm256_permute2x128_si256(fours[0], fours[1], 0x21));
}

static ALWAYS_INLINE void prepare_row(panel_format f, const input_chunk *in, prepared_row *out) {
    vh terms[CHUNK_RUNS];
    UNROLL
    for (size_t run = 0; run < CHUNK_RUNS; run++) {
        const __m256i codes = (__m256i)vi_load(in->codes + run * RUN_VALUES);
        if (f.bits < 8) {
            terms[run] = (vh)_mm256_maddubs_epi16(_mm256_set1_epi8((char)f.zero), codes);
            continue;
        }
        const __m256i magnitudes = _mm256_abs_epi8(codes);
        const __m256i is_negative = _mm256_cmpgt_epi8(_mm256_setzero_si256(), codes);
        /* The top bit centres the weight's code. */
        const vu flips = (vu)is_negative ^ 0x80808080u;
        memcpy(out->magnitudes + run * RUN_STEPS, &magnitudes, sizeof magnitudes);
        memcpy(out->flips + run * RUN_STEPS, &flips, sizeof flips);
        terms[run] = (vh)_mm256_maddubs_epi16(magnitudes, is_negative);
    }
    const size_t n_steps = prepared_steps(f);
    UNROLL
    for (size_t run = 0; run < CHUNK_RUNS; run += n_steps) {
        const __m256i sums = add_steps(terms + run, n_steps);
        const vi starts =
            f.bits < 8 ? (vi) - (vh)sums : (vi)_mm256_madd_epi16(sums, _mm256_set1_epi16(-1));
        memcpy(out->starts + run / n_steps * LANES, &starts, sizeof starts);
    }
}

static ALWAYS_INLINE vi dot_prepared(panel_format f, vi partial, vi weights, vi inputs,
                                     const prepared_row *row, size_t step) {
    if (f.bits < 8) {
        return dot_step(f.bits, partial, weights, inputs);
    }
    const __m256i pairs =
        _mm256_maddubs_epi16((__m256i)vi_splat_word(&row->magnitudes[step]),
                             (__m256i)(weights ^ vi_splat_word(&row->flips[step])));
    return vi_pin(dot_pairs(partial, (vi)pairs, (vi)_mm256_set1_epi16(1)));
}
