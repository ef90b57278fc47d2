/* row_ops.c: an encoder's ops that have no matrix, on one row. */
#include <math.h>

#include "exec/cpu/encoder/parts.h"

/* erfc within 1.5e-7: Abramowitz and Stegun, 7.1.26. */
static float exact_gelu(const kernels *k, float x) {
    static const float series[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f,
                                   0.254829592f};
    const float z = fabsf(x) * 0.70710678f;
    const float t = 1.0f / (1.0f + 0.3275911f * z);
    float sum = 0;
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        sum = (sum + series[i]) * t;
    }
    const float tail = 0.5f * sum * k->exponential(-z * z);
    return x * (x > 0 ? 1.0f - tail : tail);
}

static void activate(const kernels *k, const op *o, float *values) {
    if (!o->activate.is_exact) {
        k->activate(o->activate.kind, values, NULL, o->dst.width, values);
        return;
    }
    for (size_t i = 0; i < o->dst.width; i++) {
        values[i] = exact_gelu(k, values[i]);
    }
}

/* In runs of a constant length, which the compiler vectorises. */
static void clamp(const op *o, const float *src, float *dst) {
    enum { RUN = 16 };
    const float lowest = o->clamp.lowest;
    const float highest = o->clamp.highest;
    for (size_t begin = 0; begin < o->dst.width; begin += RUN) {
        const bool is_whole = begin + RUN <= o->dst.width;
        float run[RUN] = {0};
        memcpy(run, src + begin, is_whole ? sizeof run : o->dst.width % RUN * sizeof *run);
        for (size_t i = 0; i < RUN; i++) {
            const float x = run[i] < lowest ? lowest : run[i];
            run[i] = x > highest ? highest : x;
        }
        memcpy(dst + begin, run, is_whole ? sizeof run : o->dst.width % RUN * sizeof *run);
    }
}

static void normalize(const kernels *k, const op *o, const encoder_weights *w, const float *src,
                      float *dst) {
    const norm_terms terms = {o->norm.kind, o->norm.epsilon, 1.0f, w->vectors[0], w->vectors[1]};
    for (size_t at = 0; at < o->dst.width; at += o->norm.group_width) {
        k->normalize(&terms, src + at, o->norm.group_width, dst + at);
    }
}

static void rotate(const kernels *k, const op *o, const float *factors, float *dst) {
    const size_t head_width = o->src.width / 2;
    for (size_t at = 0; at < o->dst.width; at += o->rotated_part) {
        const float *cosines = factors + at % head_width;
        k->rotate(ROPE_HALVES, dst + at, o->rotated_part / 2, cosines, cosines + head_width);
    }
}

static void join(const cpu_encoder *c, const op *o, const float *offset, size_t row, float *dst) {
    const size_t width = o->src.width;
    const bool sums = o->dst.width == width;
    for (size_t i = 0; i < c->p->join_rows; i++) {
        c->kernels->scale(chunk_row(c, o->src, row * c->p->join_rows + i),
                          sums ? o->join.factor : 1.0f, NULL, sums && i > 0, width,
                          sums ? dst : dst + i * width);
    }
    if (offset != NULL) {
        c->kernels->scale(offset, -1.0f, NULL, true, width, dst);
    }
}

void encoder_run_row_op(const cpu_encoder *c, size_t op_index, size_t row) {
    const op *o = &c->p->prog.ops[op_index];
    const encoder_weights *w = &c->weights[op_index];
    const kernels *k = c->kernels;
    float *dst = chunk_row(c, o->dst, row);
    const float *src = o->src.width > 0 ? chunk_row(c, o->src, row) : NULL;
    if (o->kind == OP_INPUT) {
        c->pass->fill(c->pass->context, c->chunk_begin + row, dst);
    } else if (o->kind == OP_NORM) {
        normalize(k, o, w, src, dst);
    } else if (o->kind == OP_SCALE) {
        k->scale(src, o->scale.factor, w->vectors[0], o->accumulate, o->dst.width, dst);
    } else if (o->kind == OP_GATE) {
        k->activate(o->gate, src, dst, o->dst.width, dst);
    } else if (o->kind == OP_ACTIVATE) {
        activate(k, o, dst);
    } else if (o->kind == OP_CLAMP) {
        clamp(o, chunk_row(c, o->src, row), dst);
    } else if (o->kind == OP_ROTATE) {
        rotate(k, o, src, dst);
    } else {
        ASSERT(o->kind == OP_JOIN_ROWS);
        join(c, o, w->vectors[0], row, dst);
    }
}
