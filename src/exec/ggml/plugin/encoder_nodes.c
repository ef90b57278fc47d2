/* encoder_nodes.c: the graph of a slice of an encoder's program. */
#include "exec/ggml/plugin/encoder.h"

static tensor *columns_of(const device_encoder *e, tensor *t, size_t offset, operand o) {
    const int64_t n_rows = (int64_t)(e->n_rows / encoder_buffer_divisor(e->p, o.buffer));
    return (size_t)t->ne[0] == o.width && t->ne[1] == n_rows
               ? t
               : ggml_view_2d(e->ctx, t, (int64_t)o.width, n_rows, t->nb[1],
                              offset * sizeof(float));
}

/* No op reads columns that several have written. */
static tensor *read_operand(const device_encoder *e, operand o) {
    for (size_t i = e->n_pieces; i-- > 0;) {
        const operand has = e->pieces[i].columns;
        if (has.buffer == o.buffer && has.offset < o.offset + o.width &&
            o.offset < has.offset + has.width) {
            ASSERT(has.offset <= o.offset && o.offset + o.width <= has.offset + has.width);
            return columns_of(e, e->pieces[i].values, o.offset - has.offset, o);
        }
    }
    return columns_of(e, e->kept[o.buffer], o.offset, o);
}

static tensor *dense(const device_encoder *e, tensor *t) {
    return ggml_is_contiguous(t) ? t : ggml_cont(e->ctx, t);
}

/* [width, parts, rows] */
static tensor *in_parts(const device_encoder *e, tensor *t, size_t width) {
    return ggml_view_3d(e->ctx, t, (int64_t)width, t->ne[0] / (int64_t)width, t->ne[1],
                        width * sizeof(float), t->nb[1], 0);
}

static tensor *build_norm(const device_encoder *e, const op *o, tensor *x, tensor *const *w) {
    const int64_t n_rows = x->ne[1];
    x = ggml_reshape_2d(e->ctx, dense(e, x), (int64_t)o->norm.group_width,
                        ggml_nelements(x) / (int64_t)o->norm.group_width);
    x = (o->norm.kind == NORM_RMS ? ggml_rms_norm : ggml_norm)(e->ctx, x, o->norm.epsilon);
    x = w[0] != NULL ? ggml_mul(e->ctx, x, w[0]) : x;
    x = w[1] != NULL ? ggml_add(e->ctx, x, w[1]) : x;
    return ggml_reshape_2d(e->ctx, x, (int64_t)o->dst.width, n_rows);
}

static tensor *build_matmul(const device_encoder *e, const op *o, tensor *x, tensor *const *w) {
    x = ggml_mul_mat(e->ctx, w[0], dense(e, x));
    if (o->overflows_f16) {
        sum_in_floats(x);
    }
    return w[1] != NULL ? ggml_add(e->ctx, x, w[1]) : x;
}

static tensor *build_rotate(const device_encoder *e, const op *o, tensor *factors) {
    const int64_t head_width = (int64_t)o->src.width / 2;
    const int64_t half = (int64_t)o->rotated_part / 2;
    tensor *x = dense(e, read_operand(e, o->dst));
    const int64_t n_parts = ggml_nelements(x) / half / 2;
    const size_t half_bytes = (size_t)half * sizeof(float);
    tensor *partners =
        ggml_concat(e->ctx, ggml_view_2d(e->ctx, x, half, n_parts, 2 * half_bytes, half_bytes),
                    ggml_view_2d(e->ctx, x, half, n_parts, 2 * half_bytes, 0), 0);
    tensor *terms[] = {x, partners};
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        tensor *factor = ggml_view_3d(e->ctx, factors, head_width, 1, x->ne[1], factors->nb[1],
                                      factors->nb[1], i * (size_t)head_width * sizeof(float));
        tensor *heads =
            ggml_reshape_3d(e->ctx, terms[i], head_width, x->ne[0] / head_width, x->ne[1]);
        terms[i] = ggml_mul(e->ctx, heads, factor);
    }
    return ggml_reshape_2d(e->ctx, ggml_add(e->ctx, terms[0], terms[1]), x->ne[0], x->ne[1]);
}

static tensor *build_join(const device_encoder *e, const op *o, tensor *x, tensor *const *w) {
    const int64_t n = (int64_t)e->p->join_rows;
    if (o->dst.width != o->src.width) {
        return ggml_reshape_2d(e->ctx, dense(e, x), n * x->ne[0], x->ne[1] / n);
    }
    tensor *runs = ggml_reshape_3d(e->ctx, dense(e, x), x->ne[0], n, x->ne[1] / n);
    tensor *sums = ggml_sum_rows(e->ctx, ggml_cont(e->ctx, ggml_transpose(e->ctx, runs)));
    x = ggml_scale(e->ctx, ggml_reshape_2d(e->ctx, sums, x->ne[0], x->ne[1] / n), o->join.factor);
    return w[0] != NULL ? ggml_sub(e->ctx, x, w[0]) : x;
}

/* [width, rows, heads] */
static tensor *heads_of(const device_encoder *e, const op *o, operand part) {
    tensor *heads = in_parts(e, read_operand(e, part), part.width / o->self_attention.n_heads);
    return ggml_permute(e->ctx, heads, 0, 2, 1, 3);
}

static tensor *build_attention(const device_encoder *e, const op *o) {
    tensor *keys = ggml_cast(e->ctx, heads_of(e, o, o->self_attention.k), GGML_TYPE_F16);
    tensor *values = ggml_cast(e->ctx, heads_of(e, o, o->self_attention.v), GGML_TYPE_F16);
    tensor *mixed = ggml_flash_attn_ext(e->ctx, heads_of(e, o, o->src), keys, values, NULL,
                                        o->self_attention.scale, 0, 0);
    sum_in_floats(mixed);
    return ggml_reshape_2d(e->ctx, mixed, (int64_t)o->dst.width, (int64_t)e->n_rows);
}

static tensor *build_scale(const device_encoder *e, const op *o, tensor *x, tensor *const *w) {
    x = o->scale.factor != 1 ? ggml_scale(e->ctx, dense(e, x), o->scale.factor) : x;
    return w[0] != NULL ? ggml_mul(e->ctx, x, w[0]) : x;
}

static tensor *build_op(const device_encoder *e, const op *o, tensor *const *w) {
    if (o->kind == OP_SELF_ATTENTION) {
        return build_attention(e, o);
    }
    tensor *x = read_operand(e, o->src);
    if (o->kind == OP_GATE) {
        ASSERT(o->gate == ACTIVATION_GELU);
        return ggml_mul(e->ctx, ggml_gelu(e->ctx, dense(e, x)), read_operand(e, o->dst));
    }
    if (o->kind == OP_ACTIVATE) {
        ASSERT(o->activate.kind == ACTIVATION_GELU);
        return (o->activate.is_exact ? ggml_gelu_erf : ggml_gelu)(e->ctx, dense(e, x));
    }
    if (o->kind == OP_CLAMP) { /* some versions of ggml clamp in place */
        const bool is_in_place = o->dst.buffer == o->src.buffer;
        return ggml_clamp(e->ctx, is_in_place ? dense(e, x) : ggml_cont(e->ctx, x), o->clamp.lowest,
                          o->clamp.highest);
    }
    if (o->kind == OP_ROTATE) {
        return build_rotate(e, o, x);
    }
    ASSERT(o->kind == OP_NORM || o->kind == OP_MATMUL || o->kind == OP_SCALE ||
           o->kind == OP_JOIN_ROWS);
    return (o->kind == OP_NORM     ? build_norm
            : o->kind == OP_MATMUL ? build_matmul
            : o->kind == OP_SCALE  ? build_scale
                                   : build_join)(e, o, x, w);
}

static bool is_written_again(const device_encoder *e, size_t index) {
    for (size_t i = index + 1; i < e->n_pieces; i++) {
        if (memcmp(&e->pieces[i].columns, &e->pieces[index].columns, sizeof(operand)) == 0) {
            return true;
        }
    }
    return false;
}

void encoder_graph_build(device_encoder *e, size_t begin, size_t end, size_t n_rows) {
    ggml_reset(e->ctx);
    e->graph = ggml_new_graph_custom(e->ctx, ENCODER_OP_TENSORS * (end - begin), false);
    e->n_pieces = 0;
    e->n_rows = n_rows;
    for (size_t i = size_max(begin, 1); i < end; i++) { /* the input is there already */
        const op *o = &e->p->prog.ops[i];
        tensor *values = build_op(e, o, e->weights + 2 * i);
        values = o->accumulate ? ggml_add(e->ctx, values, read_operand(e, o->dst)) : values;
        ggml_build_forward_expand(e->graph, values);
        e->pieces[e->n_pieces++] = (encoder_piece){o->dst, values};
    }
    /* After all else, which may read what these overwrite. */
    for (size_t i = 0; i < e->n_pieces; i++) {
        const operand o = e->pieces[i].columns;
        const bool is_wanted = end < e->p->prog.n_ops || o.buffer == e->p->prog.logits.buffer;
        if (is_wanted && e->kept[o.buffer] != NULL && !is_written_again(e, i)) {
            tensor *to = columns_of(e, e->kept[o.buffer], o.offset, o);
            ggml_build_forward_expand(e->graph, ggml_cpy(e->ctx, e->pieces[i].values, to));
        }
    }
}
