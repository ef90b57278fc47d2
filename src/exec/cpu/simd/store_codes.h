/* store_codes.h: what storing a quantised side needs: its rotation, and the search of its grids. */
#pragma once
#include "exec/cpu/simd/pair_product.h"

/* The first four levels are a product with a matrix of signs, which needs no shuffles. */
static void hadamard(float *values, size_t n) {
    static const uint32_t columns[SUM_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
    const size_t order = hadamard_order(n);
    const vu factor = (vu)vf_splat(hadamard_factor(order));
    vf matrix[SUM_LANES][SUM_VECTORS];
    UNROLL
    for (uint32_t i = 0; i < SUM_LANES; i++) {
        UNROLL
        for (size_t v = 0; v < SUM_VECTORS; v++) {
            const vu common = (vu)vi_load(columns + v * LANES) & i;
            matrix[i][v] = (vf)(factor ^ (common ^ common >> 1 ^ common >> 2 ^ common >> 3) << 31);
        }
    }
    for (float *group = values; group < values + n; group += SUM_LANES) {
        vf sums[SUM_VECTORS] = {{0}};
        UNROLL
        for (size_t i = 0; i < SUM_LANES; i++) {
            UNROLL
            for (size_t v = 0; v < SUM_VECTORS; v++) {
                sums[v] = vf_fma(vf_splat(group[i]), matrix[i][v], sums[v]);
            }
        }
        memcpy(group, sums, sizeof sums);
    }
    for (size_t gap = SUM_LANES; gap < order; gap *= 2) {
        for (size_t i = 0; i < n; i = (i + gap + LANES) & ~gap) {
            const vf first = vf_load(values + i);
            const vf second = vf_load(values + i + gap);
            vf_store(values + i, first + second);
            vf_store(values + i + gap, first - second);
        }
    }
}

/* A lane is a grid. */
static void try_grids(const code_grids *grids, const float *values, grid_sums *out) {
    const vf lowest = vf_splat(grids->lowest);
    for (size_t g = 0; g < N_GRIDS; g += LANES) {
        const vf factors = vf_load(grids->factors + g);
        const vf shifts = vf_load(grids->shifts + g);
        vf codes = {0};
        vf residuals = {0};
        vf squared_codes = {0};
        vf products = {0};
        vf squared_residuals = {0};
        for (size_t i = 0; i < RUN_VALUES; i++) {
            const vf exact = vf_fma(vf_splat(values[i]) - grids->origin, factors, shifts);
            const vf code =
                vf_min(vf_max(exact, lowest), -lowest - 1) + ROUNDING_BIAS - ROUNDING_BIAS;
            const vf residual = exact - code;
            codes += code;
            residuals += residual;
            squared_codes = vf_fma(code, code, squared_codes);
            products = vf_fma(code, residual, products);
            squared_residuals = vf_fma(residual, residual, squared_residuals);
        }
        vf_store(out->codes + g, codes);
        vf_store(out->residuals + g, residuals);
        vf_store(out->squared_codes + g, squared_codes);
        vf_store(out->products + g, products);
        vf_store(out->squared_residuals + g, squared_residuals);
    }
}
