/* tile_rounding.c: chooses a run's scale and centre.
 *
 * Each of N_GRIDS grids maps the run's extremes to a little inside or outside the codes' range, and
 * rounds. A least-squares line through each one's residuals gives the best scale and centre for
 * its codes, and the error that is left. The least wins. One of the grids is GGUF's plain rule.
 * Loops have fixed counts and no branches, so that compilers vectorise them. */
#include "cpu/tile_rounding.h"

#include "cpu/scalar/elements.h"

enum { GROUP = 4, N_MARGINS = 4 };

#define LARGEST_VALUE 1e30f
#define SMALLEST_EXTENT 1e-30f

/* The largest magnitude; NaN if there is one. */
static float run_peak(const float *values) {
    int32_t bits[RUN_VALUES];
    memcpy(bits, values, sizeof bits);
    int32_t peak = 0;
    for (size_t i = 0; i < RUN_VALUES; i++) {
        const int32_t magnitude = bits[i] & 0x7FFFFFFF;
        peak = magnitude > peak ? magnitude : peak;
    }
    return fp_from_bits((uint32_t)peak);
}

static void run_bounds(const float *values, float *low, float *high) {
    float lows[GROUP];
    float highs[GROUP];
    memcpy(lows, values, sizeof lows);
    memcpy(highs, values, sizeof highs);
    for (size_t begin = GROUP; begin < RUN_VALUES; begin += GROUP) {
        for (size_t i = 0; i < GROUP; i++) {
            lows[i] = values[begin + i] < lows[i] ? values[begin + i] : lows[i];
            highs[i] = values[begin + i] > highs[i] ? values[begin + i] : highs[i];
        }
    }
    *low = lows[0];
    *high = highs[0];
    for (size_t i = 1; i < GROUP; i++) {
        *low = lows[i] < *low ? lows[i] : *low;
        *high = highs[i] > *high ? highs[i] : *high;
    }
}

/* Sets the grids' shifts, and how many steps each gives to the run's extent. Without a centre, the
 * extent goes from zero to the peak, which gets the lowest code. */
static void lay_out_grids(const tile_side *side, code_grids *restrict grids,
                          float *restrict reaches) {
    const float lowest = grids->lowest;
    if (side->has_centre) {
        for (int32_t g = 0; g < N_GRIDS; g++) {
            const int32_t row = g / N_MARGINS;
            const float below = 0.25f * (float)(g % N_MARGINS - 1);
            const float above = 0.25f * (float)(row - 1);
            reaches[g] = -2 * lowest - 1 + below + above;
            grids->shifts[g] = lowest - below;
        }
        return;
    }
    const float spacing = 0.125f * (float)(side->bits - 3);
    for (int32_t g = 0; g < N_GRIDS; g++) {
        reaches[g] = 0.75f - lowest - spacing * (float)g;
        grids->shifts[g] = 0;
    }
}

static void fit_run(const kernels *k, const tile_side *side, const float *values, float lowest,
                    float *scale, float *centre) {
    float low = 0;
    float high = 0;
    run_bounds(values, &low, &high);
    const float extent = side->has_centre ? high - low : -low > high ? -low : -high;
    *scale = 0;
    *centre = side->has_centre ? low : 0;
    if (fabsf(extent) < SMALLEST_EXTENT) {
        return;
    }
    code_grids grids;
    grids.origin = *centre;
    grids.lowest = lowest;
    float reaches[N_GRIDS];
    lay_out_grids(side, &grids, reaches);
    for (size_t g = 0; g < N_GRIDS; g++) {
        grids.factors[g] = reaches[g] * (1.0f / extent);
    }
    grid_sums sums;
    k->try_grids(&grids, values, &sums);

    const float share = side->has_centre ? 1.0f / RUN_VALUES : 0; /* of a sum in its mean */
    float slopes[N_GRIDS];
    float errors[N_GRIDS];
    for (size_t g = 0; g < N_GRIDS; g++) {
        const float covariance = sums.products[g] - share * sums.codes[g] * sums.residuals[g];
        const float spread =
            sums.squared_residuals[g] - share * sums.residuals[g] * sums.residuals[g];
        slopes[g] = covariance / (sums.squared_codes[g] - share * sums.codes[g] * sums.codes[g]);
        errors[g] = (spread - slopes[g] * covariance) / (reaches[g] * reaches[g]);
    }
    size_t best = 0;
    float least = errors[0];
    for (size_t g = 1; g < N_GRIDS; g++) {
        best = errors[g] < least ? g : best;
        least = errors[g] < least ? errors[g] : least;
    }
    const float intercept = share * (sums.residuals[best] - slopes[best] * sums.codes[best]);
    *scale = (1.0f + slopes[best]) / grids.factors[best];
    *centre += (intercept - grids.shifts[best]) / grids.factors[best];
}

void tile_round_run(const kernels *k, const tile_side *side, const float *values,
                    rounded_run *out) {
    if (!(run_peak(values) < LARGEST_VALUE)) {
        *out = (rounded_run){.header = {fp_to_f16(NAN)}};
        return;
    }
    const float lowest = -(float)(1 << (side->bits - 1));
    float scale = 0;
    float centre = 0;
    fit_run(k, side, values, lowest, &scale, &centre);
    out->header[0] = element_to_f16(scale);
    out->header[1] = element_to_f16(centre);

    /* The nearest codes, for the scale and the centre as they are kept. */
    scale = fp_from_f16(out->header[0]);
    centre = fp_from_f16(out->header[1]);
    const float factor = scale != 0 ? 1.0f / scale : 0;
    const float highest = -lowest - 1;
    float rounded[RUN_VALUES];
    for (size_t i = 0; i < RUN_VALUES; i++) {
        const float code = (values[i] - centre) * factor + ROUNDING_BIAS - ROUNDING_BIAS;
        const float raised = code > lowest ? code : lowest;
        rounded[i] = raised < highest ? raised : highest;
    }
    for (size_t i = 0; i < RUN_VALUES; i++) {
        out->codes[i] = (int16_t)rounded[i];
    }
}

void tile_round_query(const float *values, query_run *out) {
    const float peak = run_peak(values);
    const float factor = pair_factor(peak);
    int16_t codes[RUN_VALUES];
    int32_t sum = 0;
    for (size_t i = 0; i < RUN_VALUES; i++) {
        codes[i] = (int16_t)fp_to_bits(values[i] * factor + ROUNDING_BIAS);
        sum += codes[i];
    }
    for (size_t i = 0; i < RUN_PAIRS; i++) {
        out->pairs[i][0] = codes[i];
        out->pairs[i][1] = codes[RUN_PAIRS + i];
    }
    out->scale = pair_scale(peak);
    out->sum = (float)sum * out->scale;
}

void tile_round_bf16(const float *in, size_t n, uint16_t *out) {
    for (size_t begin = 0; begin < n; begin += 8) {
        for (size_t i = 0; i < 8; i++) {
            out[begin + i] = fp_to_bf16(in[begin + i]);
        }
    }
}
