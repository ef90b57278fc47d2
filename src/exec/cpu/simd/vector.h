/* vector.h: vectors of LANES 32-bit values, and what needs no particular instruction.
 *
 * The headers in this folder are templates. An instruction set's file defines LANES and its tile
 * shapes, includes this header, defines the primitives that are declared here, and includes the
 * kernels. Arithmetic uses the compiler's vector operators. */
#pragma once
#include "exec/cpu/instruction_sets.h"
#include "exec/cpu/simd/lookahead.h"
#include "exec/numerics/elements.h"
#include "exec/numerics/unroll.h"

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vh __attribute__((vector_size(4 * LANES)));
typedef uint8_t vb __attribute__((vector_size(4 * LANES)));

enum { PANEL_VECTORS = PANEL_WIDTH / LANES };

/* a * b + c, rounded once. */
static ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c);
/* a > b ? a : b, and a < b ? a : b. */
static ALWAYS_INLINE vf vf_max(vf a, vf b);
static ALWAYS_INLINE vf vf_min(vf a, vf b);
static ALWAYS_INLINE vf vf_sqrt(vf v);
static ALWAYS_INLINE vi vi_max(vi a, vi b);
static ALWAYS_INLINE float vf_reduce_max(vf v); /* of values that are not NaN */
/* a[0], b[0], a[1], b[1] and so on. */
static ALWAYS_INLINE void vi_zip(vi a, vi b, vi out[2]);
static ALWAYS_INLINE int32_t vi_reduce_max(vi v);
static ALWAYS_INLINE vf vf_swap_pairs(vf v);
/* a[0] + a[1], a[2] + a[3] and so on, and then the same of b. */
static ALWAYS_INLINE vf vf_add_neighbours(vf a, vf b);
static ALWAYS_INLINE vf vf_load_f16(const void *halves);
static ALWAYS_INLINE vf vf_load_bf16(const void *halves);
static ALWAYS_INLINE void vf_store_f16(void *halves, vf v);
/* Stores the low byte of each of 32 lanes, and gives the sums of both halves of them, as int8. */
static ALWAYS_INLINE void store_run(const vi lanes[RUN_VALUES / LANES], int8_t *codes,
                                    int32_t sums[2]);

/* LANES bytes, one in each lane. */
static ALWAYS_INLINE vu vu_load_bytes(const void *bytes);
/* 16 bytes, repeated; and for each index below 16, that byte of the 16 in which the index lies. */
static ALWAYS_INLINE vu vu_load_table(const void *bytes);
static ALWAYS_INLINE vu vu_shuffle_bytes(vu table, vu indices);
/* To each byte of `to` in which `flags` has the one bit of `bits`, adds that byte of `amounts`. */
static ALWAYS_INLINE vu vu_add_where_set(vu to, vu flags, uint32_t bits, uint32_t amounts);
#ifdef HAS_LOOK_UP
/* Replaces each index with its entry. `n_items` is a multiple of 32. */
static ALWAYS_INLINE void look_up(const uint16_t *restrict entries, size_t n_entries,
                                  uint16_t *restrict items, size_t n_items);
#endif

/* Dot products of unsigned weight codes of `bits` bits with int8 inputs, a step at a time. They
 * gather in a *partial* sum, which starts as zero and holds `dot_max_steps` steps. */
static ALWAYS_INLINE size_t dot_max_steps(size_t bits);
/* Whether dot_step takes the codes' zero point off by itself. */
static ALWAYS_INLINE bool dot_centres(size_t bits);
static ALWAYS_INLINE vi dot_step(size_t bits, vi partial, vi weights, vi inputs);
/* Whether a partial sum is an int32 that holds a whole run. Otherwise it is a pair of int16. */
static ALWAYS_INLINE bool dot_is_wide(size_t bits);
/* total + partial * scale, for a 16-bit scale from dot_scale_form. */
static ALWAYS_INLINE vi dot_add_scaled(size_t bits, vi total, vi partial, vi scale);
static ALWAYS_INLINE vi dot_scale_form(size_t bits, vi scale);
/* total + the dot product of two pairs of int16. */
static ALWAYS_INLINE vi dot_pairs(vi total, vi a, vi b);
/* For each int16, (a * b + 2^14) >> 15. They are never both -2^15. */
static ALWAYS_INLINE vi vi_multiply_high(vi a, vi b);
/* Gives a running sum back, where the compiler would regroup its additions and spill the terms. */
static ALWAYS_INLINE vi vi_pin(vi sum);
/* Likewise, where it would do a broadcast word's arithmetic before the broadcast. */
static ALWAYS_INLINE vi vi_in_register(vi v);

static ALWAYS_INLINE vf vf_load(const void *from) {
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

static ALWAYS_INLINE void vf_store(float *to, vf v) {
    memcpy(to, &v, sizeof v);
}

static ALWAYS_INLINE vi vi_load(const void *from) {
    vi v;
    memcpy(&v, from, sizeof v);
    return v;
}

static ALWAYS_INLINE vf vf_splat(float x) {
    return x - (vf){0};
}

/* Four bytes, in every lane. */
static ALWAYS_INLINE vi vi_splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (vi){0};
}

static ALWAYS_INLINE vf vf_from_int(vi v) {
    return __builtin_convertvector(v, vf);
}

/* The magnitude of the E4M3 float in each lane's low byte. Where the exponent is 0, reading it as
 * a normal number errs upwards, and the second term is the right one. */
static ALWAYS_INLINE vf vf_e4m3_magnitude(vu bytes) {
    const vf as_normal = (vf)(((bytes & 0x7F) << 20) + (120u << 23));
    return vf_min(as_normal, vf_fma(as_normal, vf_splat(2), vf_splat(-0x1p-6f)));
}

/* element_exp in each lane. */
static ALWAYS_INLINE vf vf_exp(vf x) {
    const vi vanishes = x < EXP_LOWEST;
    x = vf_min(vf_splat(EXP_HIGHEST), vf_max(vf_splat(EXP_LOWEST), x));
    const vf biased = vf_fma(x, vf_splat(EXP_LOG2_E), vf_splat(ROUNDING_BIAS));
    const vf n = biased - ROUNDING_BIAS;
    const vf r = vf_fma(n, vf_splat(-EXP_LN2_LOW), vf_fma(n, vf_splat(-EXP_LN2_HIGH), x));
    vf sum = vf_splat(EXP_SERIES[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(EXP_SERIES); i++) {
        sum = vf_fma(sum, r, vf_splat(EXP_SERIES[i]));
    }
    return (vf)((vi)(sum * (vf)(((vu)biased + 127) << 23)) & ~vanishes);
}

/* Runs `call(n, row)` over rows [0, n_rows), in tiles of a constant `n`: `most` rows at a time,
 * and then the binary digits of the rest. */
#define FOR_ROW_TILES(most, n_rows, call)                                                          \
    do {                                                                                           \
        size_t tile_row = 0;                                                                       \
        for (; tile_row + (most) <= (n_rows); tile_row += (most)) {                                \
            call((most), tile_row);                                                                \
        }                                                                                          \
        if ((most) > 4 && tile_row + 4 <= (n_rows)) {                                              \
            call(4, tile_row);                                                                     \
            tile_row += 4;                                                                         \
        }                                                                                          \
        if (tile_row + 2 <= (n_rows)) {                                                            \
            call(2, tile_row);                                                                     \
            tile_row += 2;                                                                         \
        }                                                                                          \
        if (tile_row < (n_rows)) {                                                                 \
            call(1, tile_row);                                                                     \
        }                                                                                          \
    } while (0)

static ALWAYS_INLINE size_t row_tile_count(size_t most, size_t n_rows) {
    return n_rows / most + (size_t)__builtin_popcount((unsigned)(n_rows % most));
}
