/* row_nodes.c: the nodes of the ops that need only their own row. */
#include "exec/ggml/plugin/builder.h"

static const float SWIGLU_SLOPE = 1.702f;
static const float SWIGLU_LIMIT = 7;

tensor *build_activation(const builder *b, activation_kind kind, tensor *gate, tensor *up) {
    ggml_context *ctx = b->ctx;
    if (up != NULL && ggml_are_same_shape(gate, up)) {
        if (!ggml_are_same_stride(gate, up)) { /* Vulkan in ggml 0.12 reads both by the gate's */
            gate = builder_dense(b, gate);
            up = builder_dense(b, up);
        }
        if (kind == ACTIVATION_SILU) {
            return ggml_swiglu_split(ctx, gate, up);
        }
        if (kind == ACTIVATION_GELU) {
            return ggml_geglu_split(ctx, gate, up);
        }
        if (kind == ACTIVATION_CLAMPED_SWIGLU) {
            return ggml_swiglu_oai(ctx, gate, up, SWIGLU_SLOPE, SWIGLU_LIMIT);
        }
    }
    static const enum ggml_unary_op functions[] = {
        [ACTIVATION_SILU] = GGML_UNARY_OP_SILU,
        [ACTIVATION_GELU] = GGML_UNARY_OP_GELU,
        [ACTIVATION_SIGMOID] = GGML_UNARY_OP_SIGMOID,
        [ACTIVATION_TANH] = GGML_UNARY_OP_TANH,
        [ACTIVATION_SOFTPLUS] = GGML_UNARY_OP_SOFTPLUS,
        [ACTIVATION_SQUARED_RELU] = GGML_UNARY_OP_RELU,
        [ACTIVATION_EXP] = GGML_UNARY_OP_EXP,
    };
    ASSERT(kind < COUNT_OF(functions));
    tensor *activated = ggml_unary(ctx, builder_dense(b, gate), functions[kind]);
    activated = kind == ACTIVATION_SQUARED_RELU ? ggml_sqr(ctx, activated) : activated;
    return up != NULL ? ggml_mul(ctx, up, activated) : activated;
}

tensor *build_scaled(const builder *b, tensor *x, float factor) {
    return factor != 1 ? ggml_scale(b->ctx, builder_dense(b, x), factor) : x;
}

tensor *build_norm(builder *b, const op *o) {
    tensor *x = o->norm.group_width == o->src.width
                    ? pieces_read(b, o->src)
                    : pieces_read_groups(b, o->src, o->norm.group_width);
    x = o->norm.kind == NORM_RMS ? ggml_rms_norm(b->ctx, x, o->norm.epsilon)
                                 : ggml_norm(b->ctx, builder_dense(b, x), o->norm.epsilon);
    if (o->norm.weight != NULL) {
        tensor *factors = builder_weight(b, o->norm.weight);
        if (factors->ne[0] > x->ne[0]) {
            factors = ggml_reshape_2d(b->ctx, factors, x->ne[0], x->ne[1]);
            builder_add(b, factors); /* so that it does not part the norm from its product */
        }
        x = ggml_mul(b->ctx, x, factors);
    }
    x = build_scaled(b, x, o->norm.scale != 0 ? o->norm.scale : 1);
    return o->norm.bias != NULL ? ggml_add(b->ctx, x, builder_weight(b, o->norm.bias)) : x;
}

tensor *build_rotation_at(const builder *b, size_t rope, tensor *heads, tensor *positions) {
    const rope_table *table = &b->net->l->prog->ropes[rope];
    const int mode = table->pairing == ROPE_HALVES ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL;
    return ggml_rope_ext(b->ctx, heads, positions, b->net->parts[b->index].constant,
                         (int)(2 * table->n_pairs), mode, 0, 1, 1, 0, table->magnitude, 0, 0);
}

tensor *build_rotation(builder *b, size_t rope, tensor *heads, input_kind kind, size_t which) {
    const rope_table *table = &b->net->l->prog->ropes[rope];
    const int64_t n_axes = b->p->shape.has_axes ? GGML_MROPE_SECTIONS : 1;
    tensor *positions = builder_input(b, kind, which, GGML_TYPE_I32, n_axes * b->n_rows, 1);
    if (n_axes > 1) {
        const size_t n_time_pairs = table->n_pairs - table->n_height_pairs - table->n_width_pairs;
        int sections[] = {(int)n_time_pairs, (int)table->n_height_pairs, (int)table->n_width_pairs,
                          0};
        return ggml_rope_multi(b->ctx, heads, positions, b->net->parts[b->index].constant,
                               (int)(2 * table->n_pairs), sections, GGML_ROPE_TYPE_IMROPE, 0, 1, 1,
                               0, table->magnitude, 0, 0);
    }
    return build_rotation_at(b, rope, heads, positions);
}

tensor *build_rope(builder *b, const op *o) {
    return build_rotation(b, o->rope.table, pieces_read_groups(b, o->dst, o->rope.head_width),
                          INPUT_POSITIONS, 0);
}

tensor *build_scale(builder *b, const op *o) {
    tensor *x = pieces_read(b, o->src);
    if (o->scale.weight != NULL) {
        x = ggml_mul(b->ctx, x, builder_weight(b, o->scale.weight));
    }
    return build_scaled(b, x, o->scale.factor);
}

tensor *build_softcap(builder *b, const op *o) {
    tensor *x = build_scaled(b, pieces_read(b, o->src), 1 / o->cap);
    return build_scaled(b, build_activation(b, ACTIVATION_TANH, x, NULL), o->cap);
}

/* A view; whoever needs the values side by side copies them. */
tensor *build_copy(builder *b, const op *o) {
    const size_t n_groups = o->dst.width / o->copy.group_width;
    const size_t width = (n_groups - 1) * o->copy.stride + o->copy.group_width;
    tensor *rows = pieces_read(b, (operand){o->src.buffer, o->src.offset, width});
    if (n_groups == 1) {
        return rows;
    }
    return ggml_view_3d(b->ctx, rows, (int64_t)o->copy.group_width, (int64_t)n_groups, b->n_rows,
                        o->copy.stride * sizeof(float), rows->nb[1], 0);
}

tensor *build_input(builder *b, const op *o) {
    const step_shape *shape = &b->p->shape;
    tensor *given = shape->takes_inputs ? builder_input(b, INPUT_GIVEN, 0, GGML_TYPE_F32,
                                                        (int64_t)o->dst.width, b->n_rows)
                                        : NULL;
    if (!shape->takes_features) {
        return given;
    }
    const network *target = b->net->target;
    tensor *features =
        ggml_get_rows(b->ctx, target->planes[layout_feature_plane(target->l)],
                      builder_input(b, INPUT_FEATURE_CELLS, 0, GGML_TYPE_I32, b->n_rows, 1));
    if (given == NULL) {
        return features;
    }
    tensor *flags = builder_input(b, INPUT_FEATURE_FLAGS, 0, GGML_TYPE_F32, 1, b->n_rows);
    return ggml_add(b->ctx, ggml_mul(b->ctx, features, flags), given);
}

tensor *build_embed(builder *b, const op *o) {
    return builder_input(b, INPUT_EMBEDDING, b->index, GGML_TYPE_F32, (int64_t)o->dst.width,
                         b->n_rows);
}

void build_image(builder *b, const op *o) {
    if (b->p->shape.adds_images && o->image_part * o->dst.width < b->net->l->limits.image_width) {
        tensor *part = builder_input(b, INPUT_IMAGE, o->image_part, GGML_TYPE_F32,
                                     (int64_t)o->dst.width, b->n_rows);
        pieces_store(b, ggml_add(b->ctx, pieces_read(b, o->dst), part));
    }
}

tensor *build_ngrams(builder *b, const op *o) {
    return builder_input(b, INPUT_NGRAMS, b->index, GGML_TYPE_F32, (int64_t)o->dst.width,
                         b->n_rows);
}

tensor *build_gate(builder *b, const op *o) {
    if (o->src.width > 1 && o->src.width < o->dst.width) {
        return build_head_gate(b, o);
    }
    return build_activation(b, o->gate, pieces_read(b, o->src), pieces_read(b, o->dst));
}
