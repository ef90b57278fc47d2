/* tile_rounding.c: chooses a run's scale and centre.
 *
 * Each of N_GRIDS grids maps the run's extremes to a little inside or outside the codes' range, and
 * rounds. A least-squares line through each one's residuals gives the best scale and centre for
 * its codes, and the error that is left. The least wins. One of the grids is GGUF's plain rule.
 * Loops over a run or the grids have fixed counts, so that compilers vectorise them. */
#include "exec/numerics/tile_rounding.h"

#include "exec/numerics/elements.h"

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

/* The grids for an extent of 1. It goes from the least value to the greatest or, without a centre,
 * from zero to the peak, which gets the lowest code. */
static void lay_out_grids(const tile_side *side, code_grids *restrict grids) {
    const float lowest = -(float)(1 << (side->bits - 1));
    grids->lowest = lowest;
    if (side->has_centre) {
        for (int32_t g = 0; g < N_GRIDS; g++) {
            const int32_t row = g / N_MARGINS;
            const float below = 0.25f * (float)(g % N_MARGINS - 1);
            const float above = 0.25f * (float)(row - 1);
            grids->factors[g] = -2 * lowest - 1 + below + above;
            grids->shifts[g] = lowest - below;
        }
        return;
    }
    const float spacing = 0.125f * (float)(side->bits - 3);
    for (int32_t g = 0; g < N_GRIDS; g++) {
        grids->factors[g] = 0.75f - lowest - spacing * (float)g;
        grids->shifts[g] = 0;
    }
}

typedef struct {
    bool is_settled; /* without trying the grids */
    float scale, centre;
    code_grids grids;
    grid_sums sums;
} run_search;

static void begin_search(const tile_side *side, const code_grids *unit, const float *values,
                         run_search *restrict s) {
    float low = 0;
    float high = 0;
    run_bounds(values, &low, &high);
    /* Adding the bounds tells which is the peak, and copying a sign needs no branch. */
    const float peak = run_peak(values);
    const float extent = side->has_centre ? high - low : copysignf(peak, -(low + high));
    s->is_settled = !(peak < LARGEST_VALUE) || fabsf(extent) < SMALLEST_EXTENT;
    s->scale = peak < LARGEST_VALUE ? 0 : NAN;
    s->centre = side->has_centre && peak < LARGEST_VALUE ? low : 0;
    s->grids = *unit;
    s->grids.origin = s->centre;
    const float factor = s->is_settled ? 0 : 1.0f / extent;
    for (size_t g = 0; g < N_GRIDS; g++) {
        s->grids.factors[g] *= factor;
    }
}

static void choose_grid(const tile_side *side, const code_grids *unit, run_search *s) {
    const grid_sums *sums = &s->sums;
    const float share = side->has_centre ? 1.0f / RUN_VALUES : 0; /* of a sum in its mean */
    float slopes[N_GRIDS];
    float errors[N_GRIDS];
    for (size_t g = 0; g < N_GRIDS; g++) {
        const float codes = sums->codes[g];
        const float residuals = sums->residuals[g];
        const float covariance = sums->products[g] - share * codes * residuals;
        const float spread = sums->squared_residuals[g] - share * residuals * residuals;
        slopes[g] = covariance / (sums->squared_codes[g] - share * codes * codes);
        errors[g] = (spread - slopes[g] * covariance) / (unit->factors[g] * unit->factors[g]);
    }
    size_t best = 0;
    float least = errors[0];
    for (size_t g = 1; g < N_GRIDS; g++) {
        best += (g - best) * (errors[g] < least);
        least = errors[g] < least ? errors[g] : least;
    }
    const float intercept = share * (sums->residuals[best] - slopes[best] * sums->codes[best]);
    s->scale = (1.0f + slopes[best]) / s->grids.factors[best];
    s->centre += (intercept - s->grids.shifts[best]) / s->grids.factors[best];
}

/* The nearest codes, for the scale and the centre as they are kept. */
static void round_run(const run_search *s, const float *values, rounded_run *out) {
    out->header[0] = element_to_f16(s->scale);
    out->header[1] = element_to_f16(s->centre);
    const float scale = fp_from_f16(out->header[0]);
    const float centre = fp_from_f16(out->header[1]);
    const float factor = scale != 0 ? 1.0f / scale : 0;
    const float lowest = s->grids.lowest;
    const float highest = -lowest - 1;
    float rounded[RUN_VALUES];
    for (size_t i = 0; i < RUN_VALUES; i++) {
        const float code = (values[i] - centre) * factor + ROUNDING_BIAS - ROUNDING_BIAS;
        const float raised = code > lowest ? code : lowest; /* also a NaN */
        rounded[i] = raised < highest ? raised : highest;
    }
    for (size_t i = 0; i < RUN_VALUES; i++) {
        out->codes[i] = (int16_t)rounded[i];
    }
}

/* A stage at a time, so that no run waits for its own reductions and divisions. */
void tile_round_head(const kernels *k, const tile_side *side, const float *head, rounded_run *out) {
    const size_t n_runs = side->width / RUN_VALUES;
    code_grids unit = {0};
    lay_out_grids(side, &unit);
    run_search searches[MAX_HEAD_RUNS];
    for (size_t r = 0; r < n_runs; r++) {
        begin_search(side, &unit, head + r * RUN_VALUES, &searches[r]);
    }
    for (size_t r = 0; r < n_runs; r++) {
        k->try_grids(&searches[r].grids, head + r * RUN_VALUES, &searches[r].sums);
    }
    for (size_t r = 0; r < n_runs; r++) {
        if (!searches[r].is_settled) {
            choose_grid(side, &unit, &searches[r]);
        }
    }
    for (size_t r = 0; r < n_runs; r++) {
        round_run(&searches[r], head + r * RUN_VALUES, &out[r]);
    }
}

void tile_round_bf16(const float *in, size_t n, uint16_t *out) {
    for (size_t begin = 0; begin < n; begin += 8) {
        for (size_t i = 0; i < 8; i++) {
            out[begin + i] = fp_to_bf16(in[begin + i]);
        }
    }
}
