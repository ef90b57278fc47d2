/* scalar.c: the plain kernels, which define every result. */
#include "exec/numerics/attend.h"
#include "exec/numerics/attend_latent.h"
#include "exec/numerics/attend_list.h"
#include "exec/numerics/elements.h"

static int32_t dot_codes(const uint8_t *weights, int32_t zero, const int8_t *inputs, size_t n) {
    int32_t sum = 0;
    for (size_t begin = 0; begin < n; begin += 16) { /* a fixed count, which compilers vectorise */
        for (size_t i = 0; i < 16; i++) {
            sum += (int16_t)(weights[begin + i] - zero) * inputs[begin + i];
        }
    }
    return sum;
}

static float add_small_block(panel_format f, const panel_cell *cell, const input_chunk *in,
                             size_t run, float sum) {
    const size_t n_together = size_min(f.group_values, RUN_VALUES);
    for (size_t begin = 0; begin < f.block_values; begin += n_together) {
        const int32_t dot = dot_codes(cell->codes + begin, f.zero,
                                      in->codes + run * RUN_VALUES + begin, n_together);
        const size_t group = begin / f.group_values;
        const float scale = f.group_values < f.block_values
                                ? cell->scale * (float)cell->sub_scales[group]
                                : cell->scale;
        sum = fmaf((float)dot, scale * in->small.scales[run + begin / RUN_VALUES], sum);
    }
    if (f.has_minimum) {
        sum = fmaf(-cell->minimum, (float)in->small.negated_sums[run] * in->small.scales[run], sum);
    }
    return sum;
}

static float add_large_block(panel_format f, const panel_cell *cell, const input_chunk *in,
                             float sum) {
    const int16_t *input_sums = f.group_values == 16 ? in->large.sums_of_16 : in->large.sums_of_32;
    int32_t dot = 0;
    int32_t minimum_dot = 0;
    for (size_t g = 0; g < f.block_values / f.group_values; g++) {
        const size_t begin = g * f.group_values;
        dot += cell->sub_scales[g] *
               dot_codes(cell->codes + begin, f.zero, in->codes + begin, f.group_values);
        minimum_dot += f.has_minimum ? cell->sub_mins[g] * input_sums[g] : 0;
    }
    float block = (float)dot * cell->scale;
    if (f.has_minimum) {
        block = fmaf((float)minimum_dot, -cell->minimum, block);
    }
    return fmaf(block, in->large.scale, sum);
}

static void quant_product(weight_type type, const uint8_t *panel, const panel_inputs *inputs,
                          float *sums) {
    const panel_format f = panel_format_of(type);
    memset(sums, 0, inputs->n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t begin = 0; begin < inputs->n_values; begin += f.block_values) {
        const input_chunk *in =
            (const input_chunk *)inputs->chunks + begin / CHUNK_VALUES * inputs->n_rows;
        const size_t run = begin % CHUNK_VALUES / RUN_VALUES;
        for (size_t output = 0; output < PANEL_WIDTH; output++) {
            panel_cell cell;
            panel_read_cell(type, panel, output, &cell);
            for (size_t row = 0; row < inputs->n_rows; row++) {
                float *sum = &sums[row * PANEL_WIDTH + output];
                *sum = panel_has_small_blocks(f) ? add_small_block(f, &cell, &in[row], run, *sum)
                                                 : add_large_block(f, &cell, &in[row], *sum);
            }
        }
        panel += panel_block_bytes(f);
    }
}

static void float_product(weight_type type, const uint8_t *panel, const panel_inputs *inputs,
                          float *sums) {
    memset(sums, 0, inputs->n_rows * PANEL_WIDTH * sizeof *sums);
    for (size_t i = 0; i < inputs->n_values; i++) {
        const float *in = (const float *)inputs->chunks +
                          i / CHUNK_VALUES * inputs->n_rows * CHUNK_VALUES + i % CHUNK_VALUES;
        for (size_t output = 0; output < PANEL_WIDTH; output++) {
            const float weight = panel_read_float(type, panel, i, output);
            for (size_t row = 0; row < inputs->n_rows; row++) {
                float *sum = &sums[row * PANEL_WIDTH + output];
                *sum = fmaf(weight, in[row * CHUNK_VALUES], *sum);
            }
        }
    }
}

/* Returns the block's scale. */
static float quantize_block(const float *values, size_t n, int8_t *codes) {
    uint32_t peak_bits = 0;
    for (size_t i = 0; i < n; i++) {
        const uint32_t bits = fp_to_bits(values[i]) & 0x7FFFFFFF;
        peak_bits = bits > peak_bits ? bits : peak_bits;
    }
    const float factor = quantize_factor(fp_from_bits(peak_bits));
    for (size_t i = 0; i < n; i++) {
        codes[i] = (int8_t)fp_to_bits(fmaf(values[i], factor, ROUNDING_BIAS));
    }
    return quantize_scale(fp_from_bits(peak_bits));
}

static int16_t sum_codes(const int8_t *codes, size_t n) {
    int32_t sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum += codes[i];
    }
    return (int16_t)sum;
}

static void quantize_small(const float *values, size_t n_values, input_chunk *out) {
    for (size_t run = 0; run < n_values / RUN_VALUES; run++) {
        int8_t *codes = out->codes + run * RUN_VALUES;
        out->small.scales[run] = quantize_block(values + run * RUN_VALUES, RUN_VALUES, codes);
        out->small.negated_sums[run] = -sum_codes(codes, RUN_VALUES);
    }
}

static void quantize_large(const float *values, input_chunk *out) {
    out->large.scale = quantize_block(values, CHUNK_VALUES, out->codes);
    for (size_t g = 0; g < COUNT_OF(out->large.sums_of_16); g++) {
        out->large.sums_of_16[g] = sum_codes(out->codes + 16 * g, 16);
    }
    for (size_t g = 0; g < COUNT_OF(out->large.sums_of_32); g++) {
        out->large.sums_of_32[g] = sum_codes(out->codes + 32 * g, 32);
    }
}

static float row_sum(const float *in, size_t n, float mean, bool squared) {
    float lanes[SUM_LANES] = {0};
    return lanes_finish(lanes, in, 0, n, mean, squared);
}

static void normalize(const norm_terms *terms, const float *in, size_t n, float *out) {
    const float mean = terms->kind == NORM_LAYER ? row_sum(in, n, 0.0f, false) / (float)n : 0.0f;
    const float factor = norm_factor(terms, row_sum(in, n, mean, true), n);
    for (size_t i = 0; i < n; i++) {
        out[i] = element_scale(in[i] - mean, factor, terms->weight, terms->bias, i);
    }
}

static void scale(const float *in, float factor, const float *weights, bool accumulate, size_t n,
                  float *out) {
    for (size_t i = 0; i < n; i++) {
        out[i] = element_scale(in[i], factor, weights, accumulate ? out : NULL, i);
    }
}

static void add(const float *in, size_t n, float *total) {
    for (size_t i = 0; i < n; i++) {
        total[i] += in[i];
    }
}

static void activate(activation_kind kind, const float *gates, const float *factors, size_t n,
                     float *out) {
    for (size_t i = 0; i < n; i++) {
        out[i] = element_activate(kind, gates[i], factors != NULL ? factors[i] : 1.0f);
    }
}

static void rotate(rope_pairing pairing, float *head, size_t n_pairs, const float *cosines,
                   const float *sines) {
    for (size_t pair = 0; pair < n_pairs; pair++) {
        element_rotate(pairing, head, pair, n_pairs, cosines, sines);
    }
}

static void to_f16(const float *in, size_t n, uint16_t *out) {
    for (size_t i = 0; i < n; i++) {
        out[i] = element_to_f16(in[i]);
    }
}

static float update_column(const delta_row *row, size_t column, float delta, const float *from,
                           float *to) {
    float out = 0;
    for (size_t i = 0; i < row->key_width; i++) {
        const size_t cell = i * row->width + column;
        to[cell] = fmaf(delta, row->k[i],
                        from[cell] * (row->decays != NULL ? row->decays[i] : row->decay));
        out = fmaf(to[cell], row->q[i], out);
    }
    return out;
}

static void delta_rule(const delta_row *row, const float *from, float *to, float *out) {
    for (size_t j = 0; j < row->width; j++) {
        float recalled = 0;
        for (size_t i = 0; i < row->key_width; i++) {
            const float k = row->decays != NULL ? row->k[i] * row->decays[i] : row->k[i];
            recalled = fmaf(from[i * row->width + j], k, recalled);
        }
        recalled = row->decays != NULL ? recalled : recalled * row->decay;
        const float delta = (row->v[j] - recalled) * row->strength;
        out[j] = update_column(row, j, delta, from, to);
    }
}

static void scan_rule(const delta_row *row, const float *from, float *to, float *out) {
    for (size_t j = 0; j < row->width; j++) {
        out[j] = update_column(row, j, row->v[j] * row->strength, from, to);
    }
}

#define KERNELS_PRODUCTS products_scalar
#include "exec/numerics/product_table.h"

#define KERNELS_TABLE kernels_scalar
#define KERNELS_NAME "scalar"
#include "exec/numerics/kernel_table.h"
