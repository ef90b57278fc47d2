/* test_kernels.c: every instruction set equals the scalar kernels bit for bit, and those agree with
 * the same formulas in double precision. */
#include "support/unit.h"

#include <float.h>

#include "exec/cpu/instruction_sets.h"
#include "exec/cpu/kernel_sets.h"
#include "exec/numerics/elements.h"

enum { MAX_VALUES = 768, MAX_ROWS = 35, MAX_CHUNKS = MAX_VALUES / CHUNK_VALUES };

#define TYPE_ITEM(name, ...) WEIGHT_##name,
#define FLOAT_ITEM(name) WEIGHT_##name,
static const weight_type all_types[] = {PANEL_QUANT_TYPES(TYPE_ITEM) PANEL_FLOAT_TYPES(FLOAT_ITEM)};

static uint64_t seed = 1;

static void fill_random(float *values, size_t n, float scale) {
    for (size_t i = 0; i < n; i++) {
        values[i] = scale * unit_random_float(&seed);
    }
}

/* Products */

typedef struct {
    weight_type type;
    size_t n_values;
    uint8_t rows[PANEL_WIDTH * MAX_VALUES * 4];
    uint8_t panel[PANEL_WIDTH * MAX_VALUES * 4];
    float weights[PANEL_WIDTH][MAX_VALUES]; /* as the file's own decoder gives them */
    float inputs[MAX_ROWS][MAX_VALUES];
    union {
        float floats[MAX_CHUNKS * MAX_ROWS][CHUNK_VALUES];
        input_chunk codes[MAX_CHUNKS * MAX_ROWS];
    } chunks;
} product_case;

static void set_scales(weight_type type, uint8_t *block) {
    const uint16_t scales[2] = {fp_to_f16(0.01f * unit_random_float(&seed)),
                                fp_to_f16(0.01f * unit_random_float(&seed))};
    const size_t n_bytes = panel_format_of(type).has_minimum ? 4 : 2;
    if (type == WEIGHT_MXFP4) {
        static const uint8_t exponents[] = {0, 1, 2, 3, 120, 121, 122, 123};
        block[0] = exponents[unit_random_below(&seed, COUNT_OF(exponents))];
    } else if (type == WEIGHT_F8_E4M3) {
        block[0] -= (block[0] & 0x7F) == 0x7F;
    } else if (type == WEIGHT_NVFP4) {
        return; /* any byte is a finite scale */
    } else if (type == WEIGHT_IQ1_M) {
        for (size_t i = 0; i < 4; i++) {
            block[49 + 2 * i] = (uint8_t)((block[49 + 2 * i] & 15) | scales[0] >> 4 * i << 4);
        }
    } else {
        const bool come_last = type == WEIGHT_Q2_K || type == WEIGHT_Q3_K || type == WEIGHT_Q6_K;
        memcpy(block + (come_last ? weight_format_of(type)->block_bytes - n_bytes : 0), scales,
               n_bytes);
    }
}

/* Every byte is `fill`, or random if that is negative; then the scales are made finite. */
static void make_weights(product_case *c, int fill) {
    const weight_format *format = weight_format_of(c->type);
    const size_t n_values = PANEL_WIDTH * c->n_values;
    const bool is_encoded = format->block_values == 1 && format->encode != NULL;
    if (is_encoded) {
        fill_random((float *)c->weights, n_values, 1.0f);
        format->encode((float *)c->weights, c->rows, n_values);
    }
    for (size_t b = 0; !is_encoded && b < n_values / format->block_values; b++) {
        uint8_t *block = c->rows + b * format->block_bytes;
        for (size_t i = 0; i < format->block_bytes; i++) {
            block[i] = (uint8_t)(fill >= 0 ? (uint64_t)fill : unit_random(&seed));
        }
        set_scales(c->type, block);
    }
    for (size_t output = 0; output < PANEL_WIDTH; output++) {
        format->decode(c->rows + output * weight_row_bytes(c->type, c->n_values),
                       c->weights[output], c->n_values);
    }
    panel_pack(c->type, c->rows, c->n_values, c->panel);
}

/* Rounds the inputs as the kernels will see them, and lays them out. */
static panel_inputs make_inputs(product_case *c, size_t n_rows) {
    const input_form form = input_form_of(c->type);
    for (size_t row = 0; row < n_rows; row++) {
        for (size_t begin = 0; begin < c->n_values; begin += CHUNK_VALUES) {
            const size_t n = size_min(CHUNK_VALUES, c->n_values - begin);
            const size_t index = begin / CHUNK_VALUES * n_rows + row;
            float *values = c->inputs[row] + begin;
            input_chunk *chunk = &c->chunks.codes[index];
            if (form == INPUT_FLOAT) {
                memcpy(c->chunks.floats[index], values, n * sizeof *values);
                continue;
            }
            if (form == INPUT_SMALL) {
                kernels_scalar.quantize_small(values, n, chunk);
            } else {
                kernels_scalar.quantize_large(values, chunk);
            }
            for (size_t i = 0; i < n; i++) {
                const float scale =
                    form == INPUT_SMALL ? chunk->small.scales[i / RUN_VALUES] : chunk->large.scale;
                assert_near(scale * (float)chunk->codes[i], values[i], 0.5001 * scale);
                values[i] = scale * (float)chunk->codes[i];
            }
        }
    }
    return (panel_inputs){&c->chunks, n_rows, c->n_values};
}

static void assert_same_sums(const product_case *c, size_t n_rows, const char *name,
                             const void *got, const void *wanted) {
    if (memcmp(got, wanted, n_rows * PANEL_WIDTH * sizeof(float)) != 0) {
        fail_msg("%s differs on %s, %zu rows of %zu", name, weight_format_of(c->type)->name, n_rows,
                 c->n_values);
    }
}

static void check_product(product_case *c, size_t n_rows) {
    const panel_inputs inputs = make_inputs(c, n_rows);
    float wanted[MAX_ROWS * PANEL_WIDTH];
    kernels_scalar.products[c->type](c->panel, &inputs, wanted);
    for (size_t cell = 0; cell < n_rows * PANEL_WIDTH; cell++) {
        double sum = 0;
        double magnitude = 1;
        for (size_t i = 0; i < c->n_values; i++) {
            const double term =
                (double)c->weights[cell % PANEL_WIDTH][i] * c->inputs[cell / PANEL_WIDTH][i];
            sum += term;
            magnitude += fabs(term);
        }
        assert_near(wanted[cell], sum, 1e-5 * magnitude);
    }
    for (size_t s = 0; s < n_product_sets; s++) {
        float got[MAX_ROWS * PANEL_WIDTH];
        sets[s]->products[c->type](c->panel, &inputs, got);
        assert_same_sums(c, n_rows, sets[s]->name, got, wanted);
        if (sets[s]->mapped_products != NULL && sets[s]->mapped_products[c->type] != NULL) {
            memset(got, 0xFF, sizeof got);
            sets[s]->mapped_products[c->type](c->rows, c->rows, &inputs, got);
            assert_same_sums(c, n_rows, "the mapped product", got, wanted);
        }
    }
}

static product_case the_case;

TEST(test_panels_decode_to_the_weights_of_the_file) {
    product_case *c = &the_case;
    for (size_t t = 0; t < COUNT_OF(all_types); t++) {
        c->type = all_types[t];
        c->n_values = 512;
        make_weights(c, -1);
        for (size_t output = 0; output < PANEL_WIDTH; output++) {
            float values[MAX_VALUES];
            panel_decode(c->type, c->panel, c->n_values, output, values);
            for (size_t i = 0; i < c->n_values; i++) {
                assert_near(values[i], c->weights[output][i], 0);
            }
        }
    }
}

TEST(test_every_weight_type_has_a_product) {
    for (weight_type type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        assert_int_equal(weight_format_of(type) != NULL, kernels_scalar.products[type] != NULL);
    }
}

TEST(test_products_agree_for_every_type_row_count_and_tail) {
    static const size_t row_counts[] = {1, 2, 3, 5, 7, 8, MAX_ROWS};
    product_case *c = &the_case;
    for (size_t t = 0; t < COUNT_OF(all_types); t++) {
        c->type = all_types[t];
        const size_t block_values = weight_format_of(c->type)->block_values;
        for (size_t r = 0; r < COUNT_OF(row_counts); r++) {
            c->n_values = block_values * (1 + unit_random_below(&seed, MAX_VALUES / block_values));
            make_weights(c, -1);
            fill_random((float *)c->inputs, MAX_ROWS * MAX_VALUES, 3.0f);
            check_product(c, row_counts[r]);
        }
    }
}

/* The width decides how many steps AVX2 sums in 16 bits. */
TEST(test_codes_fit_the_width_that_their_type_declares) {
    product_case *c = &the_case;
    for (size_t t = 0; t < COUNT_OF(all_types); t++) {
        const panel_format f = panel_format_of(all_types[t]);
        c->type = all_types[t];
        c->n_values = CHUNK_VALUES;
        make_weights(c, -1);
        for (size_t output = 0; f.bits > 0 && output < PANEL_WIDTH; output++) {
            panel_cell cell;
            panel_read_cell(c->type, c->panel, output, &cell);
            for (size_t i = 0; i < f.block_values; i++) {
                assert_int_equal(cell.codes[i] >> f.bits, 0);
            }
        }
    }
}

/* One block, so that no larger one hides them. */
TEST(test_subnormal_mxfp4_scales_agree) {
    product_case *c = &the_case;
    c->type = WEIGHT_MXFP4;
    c->n_values = RUN_VALUES;
    make_weights(c, -1);
    fill_random(c->inputs[0], RUN_VALUES, 1e6f);
    check_product(c, 1);
}

TEST(test_extreme_codes_do_not_saturate) {
    static const int fills[] = {0x00, 0x77, 0x7F, 0x80, 0xFF, -1};
    product_case *c = &the_case;
    for (size_t t = 0; t < COUNT_OF(all_types); t++) {
        for (size_t f = 0; f < COUNT_OF(fills); f++) {
            c->type = all_types[t];
            c->n_values = CHUNK_VALUES;
            make_weights(c, fills[f]);
            for (size_t i = 0; i < 16 * CHUNK_VALUES; i++) {
                c->inputs[i % 16][i / 16] = i % 2 == 0 ? 1.0f : -1.0f;
            }
            check_product(c, 1);
            check_product(c, 2);
            check_product(c, 16);
        }
    }
}

/* Row kernels */

TEST(test_quantizers_agree_on_zeros_extremes_and_nan) {
    static const float scales[] = {1.0f, 0.0f, 1e-38f, 1e-29f, 3e38f, NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        float values[CHUNK_VALUES];
        fill_random(values, CHUNK_VALUES, isfinite(scales[i]) ? scales[i] : 1.0f);
        values[40] = scales[i];
        input_chunk wanted[2] = {0};
        kernels_scalar.quantize_small(values, CHUNK_VALUES - RUN_VALUES, &wanted[0]);
        kernels_scalar.quantize_large(values, &wanted[1]);
        assert_int_equal(isfinite(wanted[0].small.scales[1]) != 0, isfinite(scales[i]) != 0);
        assert_int_equal(isfinite(wanted[1].large.scale) != 0, isfinite(scales[i]) != 0);
        for (size_t s = 0; s < n_sets; s++) {
            input_chunk got[2] = {0};
            sets[s]->quantize_small(values, CHUNK_VALUES - RUN_VALUES, &got[0]);
            sets[s]->quantize_large(values, &got[1]);
            assert_memory_equal(got, wanted, sizeof got);
        }
    }
}

enum { ROW = 100 };

typedef struct {
    float norms[3][ROW], sum[ROW], scaled[ROW], activations[ACTIVATION_CLAMPED_SWIGLU + 1][ROW],
        turned[2][ROW];
    uint16_t halves[ROW];
} row_results;

static void run_row_kernels(const kernels *k, float in[4][ROW], size_t n, row_results *out) {
    memset(out, 0, sizeof *out);
    k->normalize(&(norm_terms){NORM_RMS, 1e-5f, 1.0f, in[1], NULL}, in[0], n, out->norms[0]);
    k->normalize(&(norm_terms){NORM_LAYER, 1e-5f, 1.0f, in[1], in[2]}, in[0], n, out->norms[1]);
    memcpy(out->norms[2], in[0], n * sizeof(float));
    k->normalize(&(norm_terms){NORM_RMS, 1e-5f, 0.5f, NULL, NULL}, out->norms[2], n, out->norms[2]);
    k->scale(in[0], 3.0f, NULL, false, n, out->scaled);
    k->scale(in[1], 0.5f, in[2], true, n, out->scaled);
    memcpy(out->sum, in[0], sizeof out->sum);
    k->add(in[1], n, out->sum);
    for (activation_kind kind = 0; kind < COUNT_OF(out->activations); kind++) {
        const float *factors = kind == ACTIVATION_CLAMPED_SWIGLU ? out->scaled : in[1];
        k->activate(kind, in[0], kind == ACTIVATION_GELU ? NULL : factors, n,
                    out->activations[kind]);
    }
    memcpy(out->turned[0], in[0], sizeof out->turned[0]);
    memcpy(out->turned[1], in[0], sizeof out->turned[1]);
    k->rotate(ROPE_HALVES, out->turned[0], n / 2, in[1], in[2]);
    k->rotate(ROPE_ADJACENT, out->turned[1], n / 2, in[1], in[2]);
    k->to_f16(in[3], n, out->halves);
}

static void check_row_formulas(float in[4][ROW], size_t n, const row_results *got) {
    double mean = 0;
    double mean_square = 0;
    for (size_t i = 0; i < n; i++) {
        mean += in[0][i] / (double)n;
        mean_square += (double)in[0][i] * in[0][i] / (double)n;
    }
    for (size_t i = 0; i < n; i++) {
        const double x = in[0][i];
        const double centred = (x - mean) / sqrt(mean_square - mean * mean + 1e-5);
        const double gelu = 0.5 * x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
        assert_near(got->norms[0][i], x / sqrt(mean_square + 1e-5) * in[1][i], 1e-5);
        assert_near(got->norms[1][i], centred * in[1][i] + in[2][i], 1e-4);
        assert_near(got->activations[0][i], x / (1 + exp(-x)) * in[1][i], 1e-6 * fabs(x));
        assert_near(got->activations[1][i], gelu, 1e-6 * fabs(x));
        assert_near(got->norms[2][i], 0.5 * x / sqrt(mean_square + 1e-5), 1e-5);
        assert_near(got->scaled[i], 3 * x + 0.5 * in[1][i] * in[2][i], 1e-4);
        assert_near(got->activations[ACTIVATION_SIGMOID][i], in[1][i] / (1 + exp(-x)), 1e-6);
        const double power = x < -86 ? 0 : in[1][i] * exp(fmin(x, 88));
        assert_true(fabs(power) > FLT_MAX || fabs(got->activations[ACTIVATION_EXP][i] - power) <=
                                                 1e-6 * fabs(power) + FLT_MIN);
        assert_near(got->activations[ACTIVATION_TANH][i], in[1][i] * tanh(x), 1e-6);
        const double softplus = log1p(exp(x)) * in[1][i];
        assert_near(got->activations[ACTIVATION_SOFTPLUS][i], softplus,
                    1e-6 * fabs(softplus) + 1e-30);
        const double squared = fmax(x, 0) * fmax(x, 0) * in[1][i];
        assert_near(got->activations[ACTIVATION_SQUARED_RELU][i], squared, 1e-6 * fabs(squared));
        const double gate = fmin(x, 7);
        assert_near(got->activations[ACTIVATION_CLAMPED_SWIGLU][i],
                    gate / (1 + exp(-1.702 * gate)) * (fmax(-7, fmin(got->scaled[i], 7)) + 1),
                    1e-4);
        assert_true(isfinite(fp_from_f16(got->halves[i])));
    }
}

TEST(test_row_kernels_agree_at_every_length) {
    for (size_t n = 1; n <= ROW; n++) {
        float in[4][ROW];
        fill_random(in[0], ROW, n % 2 == 0 ? 4.0f : 200.0f);
        fill_random(in[1], ROW, 1.0f);
        fill_random(in[2], ROW, 1.0f);
        for (size_t i = 0; i < ROW; i++) {
            in[3][i] = ldexpf(unit_random_float(&seed), (int)unit_random_below(&seed, 50) - 28);
        }
        row_results wanted;
        run_row_kernels(&kernels_scalar, in, n, &wanted);
        check_row_formulas(in, n, &wanted);
        for (size_t s = 0; s < n_sets; s++) {
            row_results got;
            run_row_kernels(sets[s], in, n, &got);
            assert_memory_equal(&got, &wanted, sizeof got);
        }
    }
}

/* DeltaNet */

enum { KEY_WIDTH = 24, STRIP_VALUES = KEY_WIDTH * MAX_STRIP_WIDTH };

static double decay_of(const delta_row *row, size_t key) {
    return row->decays != NULL ? row->decays[key] : row->decay;
}

static void check_delta_formula(const delta_row *row, const float *from, const float *to,
                                const float *out) {
    for (size_t j = 0; j < row->width; j++) {
        double error = row->v[j];
        for (size_t i = 0; i < KEY_WIDTH; i++) {
            error -= decay_of(row, i) * from[i * row->width + j] * row->k[i];
        }
        double output = 0;
        for (size_t i = 0; i < KEY_WIDTH; i++) {
            const double cell =
                decay_of(row, i) * from[i * row->width + j] + error * row->strength * row->k[i];
            assert_near(to[i * row->width + j], cell, 1e-5);
            output += cell * row->q[i];
        }
        assert_near(out[j], output, 1e-4);
    }
}

TEST(test_recurrences_agree_at_every_width_also_in_place) {
    for (size_t i = 0; i < 2 * MAX_STRIP_WIDTH / SUM_LANES; i++) {
        const size_t width = (i / 2 + 1) * SUM_LANES;
        float vectors[4][MAX_STRIP_WIDTH];
        float from[STRIP_VALUES];
        float wanted[STRIP_VALUES + MAX_STRIP_WIDTH];
        fill_random((float *)vectors, 4 * MAX_STRIP_WIDTH, 1.0f);
        fill_random(from, STRIP_VALUES, 1.0f);
        const delta_row plain = {KEY_WIDTH,  width, vectors[0], vectors[1],
                                 vectors[2], 0.9f,  0.6f,       NULL};
        delta_row row = plain;
        row.decays = i % 2 == 1 ? vectors[3] : NULL;
        const size_t n_cells = KEY_WIDTH * width;
        kernels_scalar.delta_rule(&row, from, wanted, wanted + n_cells);
        check_delta_formula(&row, from, wanted, wanted + n_cells);
        for (size_t s = 0; s < n_sets; s++) {
            float got[COUNT_OF(wanted)];
            memcpy(got, from, sizeof from);
            sets[s]->delta_rule(&row, got, got, got + n_cells);
            assert_memory_equal(got, wanted, (n_cells + width) * sizeof *got);
            float scanned[COUNT_OF(wanted)];
            kernels_scalar.scan_rule(&plain, from, scanned, scanned + n_cells);
            memcpy(got, from, sizeof from);
            sets[s]->scan_rule(&plain, got, got, got + n_cells);
            assert_memory_equal(got, scanned, (n_cells + width) * sizeof *got);
        }
    }
}

TEST(test_an_unknown_instruction_set_is_named) {
    error_info err;
    const kernels *k = NULL;
    assert_fails(kernels_select("sse9", &k, &err), ERROR_INPUT, "sse9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_panels_decode_to_the_weights_of_the_file),
        cmocka_unit_test(test_every_weight_type_has_a_product),
        cmocka_unit_test(test_products_agree_for_every_type_row_count_and_tail),
        cmocka_unit_test(test_codes_fit_the_width_that_their_type_declares),
        cmocka_unit_test(test_subnormal_mxfp4_scales_agree),
        cmocka_unit_test(test_extreme_codes_do_not_saturate),
        cmocka_unit_test(test_quantizers_agree_on_zeros_extremes_and_nan),
        cmocka_unit_test(test_row_kernels_agree_at_every_length),
        cmocka_unit_test(test_recurrences_agree_at_every_width_also_in_place),
        cmocka_unit_test(test_an_unknown_instruction_set_is_named),
    };
    return cmocka_run_group_tests(tests, find_sets, NULL);
}
