/* streams.c: from several residual streams to one value, and back. */
#include "exec/cpu/streams.h"

#include "exec/numerics/elements.h"

/* Keeps the slope of the root finite. */
#define LEAST_MATCH 1e-6f

/* NULL if the op has none. */
static const float *other_of(const row_call *c) {
    const operand other = c->op->streams.other;
    return other.width > 0 ? float_rows_at(workspace_view(c->ws, other), c->row) : NULL;
}

void streams_merge(const row_call *c) {
    const kernels *k = c->ws->kernels;
    const size_t width = c->op->dst.width;
    const float share = (float)width / (float)c->op->src.width;
    const float *gates = other_of(c);
    float *gated = c->ws->threads[c->thread].row;
    for (size_t begin = 0; begin < c->op->src.width; begin += width) {
        if (gates != NULL) {
            k->activate(ACTIVATION_SIGMOID, gates + begin, c->src + begin, width, gated);
        }
        k->scale(gates != NULL ? gated : c->src + begin, share, NULL, begin > 0, width, c->dst);
    }
}

void streams_spread(const row_call *c) {
    const kernels *k = c->ws->kernels;
    const size_t width = c->op->src.width;
    const float *gates = other_of(c);
    for (size_t stream = 0; stream < c->op->dst.width / width; stream++) {
        float factor = c->op->streams.factor;
        if (gates != NULL) {
            k->activate(ACTIVATION_SIGMOID, gates + stream, &factor, 1, &factor);
        }
        k->scale(c->src, factor, NULL, c->op->accumulate, width, c->dst + stream * width);
    }
}

static float dot(const float *a, const float *b, size_t n) {
    float lanes[SUM_LANES] = {0};
    size_t begin = 0;
    for (; begin + SUM_LANES <= n; begin += SUM_LANES) {
        for (size_t i = 0; i < SUM_LANES; i++) { /* a fixed count, which compilers vectorise */
            lanes[i] += a[begin + i] * b[begin + i];
        }
    }
    for (size_t i = 0; begin + i < n; i++) {
        lanes[i] += a[begin + i] * b[begin + i];
    }
    return lanes_sum(lanes);
}

void streams_match(const row_call *c) {
    const size_t width = c->op->src.width / c->op->dst.width;
    const float *other = float_rows_at(workspace_view(c->ws, c->op->streams.other), c->row);
    for (size_t stream = 0; stream < c->op->dst.width; stream++) {
        const float match =
            dot(c->src + stream * width, other + stream * width, width) / sqrtf((float)width);
        const float size = fabsf(match) < LEAST_MATCH ? LEAST_MATCH : fabsf(match);
        c->dst[stream] = match == 0 ? 0 : copysignf(sqrtf(size), match);
    }
}
