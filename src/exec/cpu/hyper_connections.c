/* hyper_connections.c: the weights by which residual streams mix, and their mixing. */
#include "exec/cpu/hyper_connections.h"

#include <math.h>

/* Divides each line of a square by its sum. Lines are `step` apart, and their values `stride`. */
static void normalise_lines(float *square, size_t n, size_t step, size_t stride, float epsilon) {
    for (float *line = square; line < square + n * step; line += step) {
        float sum = 0;
        for (size_t i = 0; i < n; i++) {
            sum += line[i * stride];
        }
        for (size_t i = 0; i < n; i++) {
            line[i * stride] /= sum + epsilon;
        }
    }
}

static void exponentiate_row(const kernels *k, float *row, size_t n) {
    float top = row[0];
    for (size_t i = 1; i < n; i++) {
        top = row[i] > top ? row[i] : top;
    }
    for (size_t i = 0; i < n; i++) {
        row[i] = k->exponential(row[i] - top);
    }
}

static void run_sinkhorn(const row_call *c, float *square) {
    const size_t n = c->op->balance.n_streams;
    const float epsilon = c->op->balance.epsilon;
    for (size_t row = 0; row < n; row++) {
        exponentiate_row(c->ws->kernels, square + row * n, n);
    }
    normalise_lines(square, n, n, 1, 0);
    for (size_t i = 0; i < n * n; i++) {
        square[i] += epsilon;
    }
    for (size_t round = 0; round < c->op->balance.n_rounds; round++) {
        if (round > 0) {
            normalise_lines(square, n, n, 1, epsilon);
        }
        normalise_lines(square, n, 1, n, epsilon);
    }
}

void hyper_connections_balance(const row_call *c) {
    const size_t n = c->op->balance.n_streams;
    const size_t width = c->op->dst.width;
    const float *scales = c->weights->vectors[0];
    const float *bias = c->weights->vectors[1];
    for (size_t i = 0; i < width; i++) {
        c->dst[i] = c->src[i] * scales[size_min(i / n, 2)] + bias[i];
    }
    const size_t n_gates = size_min(2 * n, width);
    c->ws->kernels->activate(ACTIVATION_SIGMOID, c->dst, NULL, n_gates, c->dst);
    for (size_t i = 0; i < n_gates; i++) {
        c->dst[i] += i < n ? c->op->balance.epsilon : c->dst[i];
    }
    if (width > n_gates) {
        run_sinkhorn(c, c->dst + n_gates);
    }
}

static const float *values_of(const row_call *c, operand o) {
    return float_rows_at(workspace_view(c->ws, o), c->row);
}

void hyper_connections_blend(const row_call *c) {
    const kernels *k = c->ws->kernels;
    const op *o = c->op;
    const size_t width = o->src.width / o->blend.n_streams;
    const size_t n_made = o->dst.width / width;
    const float *shares = values_of(c, o->blend.shares);
    float *made = c->ws->threads[c->thread].row;
    for (size_t j = 0; j < n_made; j++) {
        for (size_t i = 0; i < o->blend.n_streams; i++) {
            k->scale(c->src + i * width, shares[i * n_made + j], NULL, i > 0, width,
                     made + j * width);
        }
        if (o->blend.added.width > 0) {
            k->scale(values_of(c, o->blend.added), values_of(c, o->blend.gains)[j], NULL, true,
                     width, made + j * width);
        }
    }
    memcpy(c->dst, made, o->dst.width * sizeof *made);
}
