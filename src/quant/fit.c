/* fit.c: least-squares search for the grids of a K-quant block.
 *
 * Each group gets a grid, x = scale * code - offset. A trial rounds the values to a grid and sums
 * what least squares needs, from which both that grid's error and the best grid for those codes
 * follow. A few starts find the real-valued grid; then the nearby grids that the block can store
 * are tried. Values are transposed so that a vector lane is a group: nothing is summed across
 * lanes, and all groups are searched at once. */
#include "quant/fit.h"

#include <math.h>

#include "quant/codecs.h"

enum { LANES = 4, MAX_GROUP_VALUES = 32 };

/* LANES groups. */
typedef struct {
    float x[MAX_GROUP_VALUES][LANES];
    size_t n_values;
    float low_code, top_code;
    float sum[LANES], low[LANES], high[LANES];
} bundle;

typedef struct {
    float scale[LANES], offset[LANES];
} grid;

/* Sums over a group of code, code * code and code * x. */
typedef struct {
    float q[LANES], qq[LANES], qx[LANES];
} moments;

/* The best grid so far. Errors leave out the sum of x * x, which no choice changes. */
typedef struct {
    grid best;
    float error[LANES];
} search;

static void bundle_load(bundle *b, const float *values, size_t n_values, int low_code,
                        int top_code) {
    b->n_values = n_values;
    b->low_code = (float)low_code;
    b->top_code = (float)top_code;
    float sum[LANES] = {0};
    float low[LANES] = {0};
    float high[LANES] = {0};
    for (size_t i = 0; i < n_values; i++) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const float x = values[lane * n_values + i];
            b->x[i][lane] = x;
            sum[lane] += x;
            low[lane] = float_min(x, low[lane]);
            high[lane] = float_max(x, high[lane]);
        }
    }
    memcpy(b->sum, sum, sizeof sum);
    memcpy(b->low, low, sizeof low);
    memcpy(b->high, high, sizeof high);
}

static ALWAYS_INLINE float round_within(float x, float low, float high) {
    return (float_min(float_max(x, low), high) + 0x1.8p23f) - 0x1.8p23f;
}

static moments measure(const bundle *b, const grid *g) {
    float inverse[LANES];
    for (size_t lane = 0; lane < LANES; lane++) {
        inverse[lane] = scale_inverse(g->scale[lane]);
    }
    float q[LANES] = {0};
    float qq[LANES] = {0};
    float qx[LANES] = {0};
    for (size_t i = 0; i < b->n_values; i++) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const float x = b->x[i][lane];
            const float code =
                round_within((x + g->offset[lane]) * inverse[lane], b->low_code, b->top_code);
            q[lane] += code;
            qq[lane] += code * code;
            qx[lane] += code * x;
        }
    }
    moments m;
    memcpy(m.q, q, sizeof q);
    memcpy(m.qq, qq, sizeof qq);
    memcpy(m.qx, qx, sizeof qx);
    return m;
}

static search search_start(void) {
    return (search){.error = {INFINITY, INFINITY, INFINITY, INFINITY}};
}

static void keep_better(search *restrict s, const bundle *b, const grid *g, const moments *m) {
    const float n = (float)b->n_values;
    for (size_t lane = 0; lane < LANES; lane++) {
        const float scale = g->scale[lane];
        const float offset = g->offset[lane];
        const float error = scale * (scale * m->qq[lane] - 2 * m->qx[lane]) +
                            offset * (n * offset + 2 * (b->sum[lane] - scale * m->q[lane]));
        const uint32_t better = -(uint32_t)(error < s->error[lane]);
        s->error[lane] = float_min(error, s->error[lane]);
        s->best.scale[lane] = fp_from_bits((fp_to_bits(scale) & better) |
                                           (fp_to_bits(s->best.scale[lane]) & ~better));
        s->best.offset[lane] = fp_from_bits((fp_to_bits(offset) & better) |
                                            (fp_to_bits(s->best.offset[lane]) & ~better));
    }
}

/* Rounds to `start`, and offers the least-squares grid for those codes. Offsets cannot be negative.
 * Sums of codes are integers, so a divisor is 0 or at least 1. */
static void try_fitted(search *s, const bundle *b, grid start, bool has_offset) {
    const moments m = measure(b, &start);
    const float n = (float)b->n_values;
    const float tiny = 0x1p-20f;
    grid g = {0};
    for (size_t lane = 0; has_offset && lane < LANES; lane++) {
        const float offset = (m.q[lane] * m.qx[lane] - m.qq[lane] * b->sum[lane]) /
                             (n * m.qq[lane] - m.q[lane] * m.q[lane] + tiny);
        g.offset[lane] = float_min(float_max(offset, 0), 2 * (b->high[lane] - b->low[lane]));
    }
    for (size_t lane = 0; lane < LANES; lane++) {
        g.scale[lane] = (m.qx[lane] + g.offset[lane] * m.q[lane]) / (m.qq[lane] + tiny);
    }
    keep_better(s, b, &g, &m);
}

static void try_exactly(search *s, const bundle *b, const grid *g) {
    const moments m = measure(b, g);
    keep_better(s, b, g, &m);
}

static grid fit_affine_bundle(const bundle *b) {
    /* How far, in steps, a group's lowest and highest values start outside the grid. */
    static const float overhangs[][2] = {{0, 0},        {0.4f, 0.4f},  {0.4f, 0},     {0, 0.4f},
                                         {-0.3f, 0.2f}, {0.2f, -0.3f}, {-0.3f, -0.3f}};
    search s = search_start();
    for (size_t i = 0; i < COUNT_OF(overhangs); i++) {
        const float step_share = 1 / (b->top_code + overhangs[i][0] + overhangs[i][1]);
        grid g;
        for (size_t lane = 0; lane < LANES; lane++) {
            g.scale[lane] = (b->high[lane] - b->low[lane]) * step_share;
            g.offset[lane] = -b->low[lane] - overhangs[i][0] * g.scale[lane];
        }
        if (i == 0) {
            try_exactly(&s, b, &g); /* least squares has no answer for a constant group */
        }
        try_fitted(&s, b, g, true);
    }
    try_fitted(&s, b, s.best, true);
    return s.best;
}

/* A group's extreme value goes to the negative end, which has one more code. */
static grid fit_symmetric_bundle(const bundle *b) {
    static const float extreme_codes[] = {-32, -32.4f, -31.6f, -31.2f, -30.8f, -30.4f, -30};
    search s = search_start();
    for (size_t i = 0; i < COUNT_OF(extreme_codes); i++) {
        grid g = {0};
        for (size_t lane = 0; lane < LANES; lane++) {
            const float extreme = b->high[lane] > -b->low[lane] ? b->high[lane] : b->low[lane];
            g.scale[lane] = extreme / extreme_codes[i];
        }
        try_fitted(&s, b, g, false);
    }
    return s.best;
}

/* How a block stores its groups' scales, or their offsets: as multiples of a unit. */
typedef struct {
    float unit, inverse;
    float low, high;
} ladder;

static ladder ladder_reaching(float extreme, int low, int high) {
    const float exact = extreme / (float)(low < 0 ? low : high);
    float unit = fp_from_f16(fp_to_f16(exact));
    if (fabsf(unit) < fabsf(exact) && fabsf(exact) < 0x1p-14f) {
        unit += copysignf(0x1p-24f, exact); /* subnormal halves are coarse: do not fall short */
    }
    return (ladder){unit, scale_inverse(unit), (float)low, (float)high};
}

static ALWAYS_INLINE float nearest_rung(const ladder *l, float x, float nudge) {
    return round_within(x * l->inverse + nudge, l->low, l->high);
}

/* Picks, from the storable grids on either side of `ideal`, the best one, and writes it. */
static void store_bundle(const bundle *b, const grid *ideal, const ladder *scales,
                         const ladder *offsets, size_t first_group, k_block *restrict out) {
    search s = search_start();
    const int n_trials = offsets->unit != 0 ? 4 : 2;
    for (int trial = 0; trial < n_trials; trial++) {
        const float scale_nudge = trial & 1 ? 0.5f : -0.5f;
        const float offset_nudge = trial & 2 ? 0.5f : -0.5f;
        grid g;
        for (size_t lane = 0; lane < LANES; lane++) {
            g.scale[lane] = scales->unit * nearest_rung(scales, ideal->scale[lane], scale_nudge);
            g.offset[lane] =
                offsets->unit * nearest_rung(offsets, ideal->offset[lane], offset_nudge);
        }
        try_exactly(&s, b, &g);
    }
    float inverse[LANES];
    for (size_t lane = 0; lane < LANES; lane++) {
        out->scales[first_group + lane] = (int8_t)nearest_rung(scales, s.best.scale[lane], 0);
        out->offsets[first_group + lane] = (int8_t)nearest_rung(offsets, s.best.offset[lane], 0);
        inverse[lane] = scale_inverse(s.best.scale[lane]);
    }
    for (size_t i = 0; i < b->n_values; i++) {
        int32_t codes[LANES];
        for (size_t lane = 0; lane < LANES; lane++) {
            const float level = (b->x[i][lane] + s.best.offset[lane]) * inverse[lane];
            codes[lane] = (int32_t)round_within(level, b->low_code, b->top_code);
        }
        for (size_t lane = 0; lane < LANES; lane++) {
            out->codes[(first_group + lane) * b->n_values + i] = (int8_t)codes[lane];
        }
    }
}

typedef struct {
    size_t group_values;
    int low_code, top_code;
    int low_scale, top_scale;
    grid (*fit)(const bundle *b);
} block_shape;

static void fit_block(const float *values, const block_shape *shape, k_block *out) {
    const size_t bundle_values = LANES * shape->group_values;
    const size_t n_bundles = K_BLOCK_VALUES / bundle_values;
    bundle bundles[K_MAX_GROUPS / LANES];
    grid ideals[K_MAX_GROUPS / LANES];
    float extreme_scale = 0;
    float extreme_offset = 0;
    for (size_t i = 0; i < n_bundles; i++) {
        bundle_load(&bundles[i], values + i * bundle_values, shape->group_values, shape->low_code,
                    shape->top_code);
        ideals[i] = shape->fit(&bundles[i]);
        for (size_t lane = 0; lane < LANES; lane++) {
            const float scale = ideals[i].scale[lane];
            extreme_scale = fabsf(scale) > fabsf(extreme_scale) ? scale : extreme_scale;
            extreme_offset = float_max(ideals[i].offset[lane], extreme_offset);
        }
    }
    const ladder scales = ladder_reaching(extreme_scale, shape->low_scale, shape->top_scale);
    const ladder offsets = ladder_reaching(extreme_offset, 0, 63);
    out->scale_unit = scales.unit;
    out->offset_unit = offsets.unit;
    for (size_t i = 0; i < n_bundles; i++) {
        store_bundle(&bundles[i], &ideals[i], &scales, &offsets, i * LANES, out);
    }
}

void weight_fit_affine(const float *values, int top_code, k_block *out) {
    fit_block(values, &(block_shape){32, 0, top_code, 0, 63, fit_affine_bundle}, out);
}

void weight_fit_symmetric(const float *values, k_block *out) {
    fit_block(values, &(block_shape){16, -32, 31, -128, 127, fit_symmetric_bundle}, out);
}
