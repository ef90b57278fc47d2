/* store_codes.h: the plain kernels that storing a quantised side needs. */
#pragma once
#include "exec/numerics/elements.h"

static void hadamard(float *values, size_t n) {
    const size_t order = hadamard_order(n);
    const float factor = hadamard_factor(order);
    for (float *group = values; group < values + n; group += SUM_LANES) {
        float sums[SUM_LANES] = {0};
        for (unsigned i = 0; i < SUM_LANES; i++) {
            for (unsigned j = 0; j < SUM_LANES; j++) {
                sums[j] = fmaf(group[i], __builtin_parity(i & j) ? -factor : factor, sums[j]);
            }
        }
        memcpy(group, sums, sizeof sums);
    }
    for (size_t gap = SUM_LANES; gap < order; gap *= 2) {
        for (size_t i = 0; i < n; i++) {
            if ((i & gap) == 0) {
                const float first = values[i];
                values[i] = first + values[i + gap];
                values[i + gap] = first - values[i + gap];
            }
        }
    }
}

static void try_grids(const code_grids *grids, const float *values, grid_sums *out) {
    memset(out, 0, sizeof *out);
    for (size_t g = 0; g < N_GRIDS; g++) {
        for (size_t i = 0; i < RUN_VALUES; i++) {
            const float exact =
                fmaf(values[i] - grids->origin, grids->factors[g], grids->shifts[g]);
            const float clamped = fminf(fmaxf(exact, grids->lowest), -grids->lowest - 1);
            const float code = clamped + ROUNDING_BIAS - ROUNDING_BIAS;
            const float residual = exact - code;
            out->codes[g] += code;
            out->residuals[g] += residual;
            out->squared_codes[g] = fmaf(code, code, out->squared_codes[g]);
            out->products[g] = fmaf(code, residual, out->products[g]);
            out->squared_residuals[g] = fmaf(residual, residual, out->squared_residuals[g]);
        }
    }
}
