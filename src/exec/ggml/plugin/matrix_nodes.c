/* matrix_nodes.c: the nodes of products, feed-forwards and experts, in the orders that backends
 * recognise and fuse. */
#include <math.h>

#include "exec/ggml/plugin/builder.h"

/* ggml 0.12 lacks it. */
__attribute__((weak, visibility("default"))) tensor *ggml_swiglu_clamp(ggml_context *ctx, tensor *a,
                                                                       tensor *b, float limit);

/* The product that makes a drafter's feature, of the target's residuals as they are. */
static bool makes_feature(const builder *b) {
    const program *prog = b->net->l->prog;
    const op *o = builder_op(b);
    const op *next = o + 1;
    while (next < prog->ops + prog->n_ops && next->kind == OP_NORM) {
        next++;
    }
    return next < prog->ops + prog->n_ops && next->kind == OP_FEATURE &&
           next->src.buffer == o->dst.buffer;
}

/* Sums overflow f16 in some drafters, though not in a head, which reads a norm. */
static bool may_overflow(const builder *b) {
    return b->net->target != NULL ? builder_op(b)->dst.buffer != b->net->l->prog->logits.buffer
                                  : makes_feature(b);
}

/* Asked for f32 sums, CUDA would convert the whole matrix to f32 in each large step. */
static void sum_with_range(tensor *product) {
    const enum ggml_type type = product->src[0]->type;
    if (type != GGML_TYPE_F32 && type != GGML_TYPE_BF16) {
#ifdef GGML_HAS_PREC_SET_ACC
        ggml_prec_set_acc(product, GGML_PREC_BF16);
#else
        sum_in_floats(product);
#endif
    }
}

static tensor *project(const builder *b, projection p, tensor *x) {
    tensor *product = ggml_mul_mat(b->ctx, builder_weight(b, p.weight), x);
    if (builder_op(b)->overflows_f16 || may_overflow(b) || p.scale != NULL) {
        sum_with_range(product);
    }
    product = p.scale != NULL ? ggml_mul(b->ctx, product, builder_weight(b, p.scale)) : product;
    return p.bias != NULL ? ggml_add(b->ctx, product, builder_weight(b, p.bias)) : product;
}

static tensor *build_gated(const builder *b, activation_kind kind, float limit, tensor *gate,
                           tensor *up) {
    if (limit == 0) {
        return build_activation(b, kind, gate, up);
    }
    if (kind == ACTIVATION_SILU && ggml_swiglu_clamp != NULL && streams_may_fuse(b)) {
        tensor *fused = ggml_swiglu_clamp(b->ctx, gate, up, limit);
        if (builder_runs_here(b, fused)) {
            return fused;
        }
    }
    return build_activation(b, kind, ggml_clamp(b->ctx, builder_dense(b, gate), -INFINITY, limit),
                            ggml_clamp(b->ctx, builder_dense(b, up), -limit, limit));
}

tensor *build_feed_forward(builder *b, const op *o) {
    tensor *x = builder_dense(b, pieces_read(b, o->src));
    const activation_kind kind = o->feed_forward.activation;
    tensor *up = project(b, o->feed_forward.up, x);
    tensor *hidden =
        o->feed_forward.gate.weight != NULL
            ? build_gated(b, kind, o->feed_forward.limit, project(b, o->feed_forward.gate, x), up)
            : build_activation(b, kind, up, NULL);
    return project(b, o->feed_forward.down, hidden);
}

/* [1, n_used, rows] */
static tensor *scales_of_chosen(const builder *b, const tensor_info *scales, tensor *ids) {
    const int64_t n_experts = (int64_t)scales->dims[0];
    tensor *column = ggml_reshape_3d(b->ctx, builder_weight(b, scales), 1, n_experts, 1);
    return ggml_get_rows(b->ctx, ggml_repeat_4d(b->ctx, column, 1, n_experts, b->n_rows, 1), ids);
}

static tensor *project_by_expert(builder *b, projection p, tensor *x, const chosen_experts *c) {
    tensor *product = ggml_mul_mat_id(b->ctx, handoff_matrix(b, p.weight), x, c->slots);
#ifdef GGML_HAS_PREC_SET_ACC
    if (p.weight->type == WEIGHT_NVFP4) { /* its values are large until they are scaled */
        sum_with_range(product);
    }
#endif
    if (p.scale != NULL) {
        product = ggml_mul(b->ctx, product, scales_of_chosen(b, p.scale, c->ids));
    }
    return p.bias != NULL ? ggml_add_id(b->ctx, product, builder_weight(b, p.bias), c->ids)
                          : product;
}

static tensor *half_of(const builder *b, tensor *both, size_t index) {
    const int64_t width = both->ne[0] / 2;
    return ggml_view_3d(b->ctx, both, width, both->ne[1], both->ne[2], both->nb[1], both->nb[2],
                        index * (size_t)width * sizeof(float));
}

/* Backends round a product's inputs, and their sums over a block, to f16. So each row is divided by
 * what keeps those finite, and its share makes up for that. */
static void bring_into_range(const builder *b, tensor **hidden, tensor **shares) {
    static const float largest_sum = 32768;
    tensor *sums = ggml_sum_rows(b->ctx, ggml_abs(b->ctx, *hidden));
    tensor *divisors = ggml_scale_bias(b->ctx, sums, 1 / largest_sum, 1);
    *shares = builder_add(b, ggml_mul(b->ctx, *shares, divisors));
    *hidden = ggml_div(b->ctx, *hidden, divisors);
}

static tensor *sum_experts(const builder *b, tensor *results) {
    struct ggml_cgraph *graph = b->current->graph;
    const int n_used = (int)results->ne[1];
    /* The views come first, so that the additions form one run. */
    const int first = ggml_graph_n_nodes(graph);
    for (size_t i = 0; i < (size_t)n_used; i++) {
        builder_add(b, ggml_view_2d(b->ctx, results, results->ne[0], b->n_rows, results->nb[2],
                                    i * results->nb[1]));
    }
    tensor *sum = ggml_graph_node(graph, first);
    for (int i = 1; i < n_used; i++) {
        sum = builder_add(b, ggml_add(b->ctx, sum, ggml_graph_node(graph, first + i)));
    }
    return sum;
}

static tensor *build_hidden(builder *b, const op *o, tensor *x, const chosen_experts *c) {
    const activation_kind kind = o->experts.activation;
    if (o->experts.gate.weight == NULL) {
        return build_activation(b, kind, project_by_expert(b, o->experts.up, x, c), NULL);
    }
    tensor *gate = project_by_expert(b, o->experts.gate, x, c);
    if (o->experts.gate.weight == o->experts.up.weight) {
        return build_gated(b, kind, o->experts.limit, half_of(b, gate, 0), half_of(b, gate, 1));
    }
    gate = handoff_carry(b, gate);
    return build_gated(b, kind, o->experts.limit, gate, project_by_expert(b, o->experts.up, x, c));
}

tensor *build_chosen_experts(builder *b, const op *o, const chosen_experts *c) {
    tensor *x = builder_dense(b, pieces_read(b, o->src));
    tensor *shares = builder_add(b, c->shares);
    x = builder_add(b, ggml_reshape_3d(b->ctx, x, x->ne[0], 1, b->n_rows));
    tensor *hidden = handoff_carry(b, build_hidden(b, o, x, c));
    if (c->hits != NULL) { /* a stand-in's values might overflow f16, which no share would undo */
        hidden = ggml_mul(b->ctx, hidden, c->hits);
    }
    if (o->overflows_f16 && o->experts.down.bias == NULL) {
        bring_into_range(b, &hidden, &shares);
    }
    tensor *results = project_by_expert(b, o->experts.down, hidden, c);
    return sum_experts(b, builder_add(b, ggml_mul(b->ctx, results, shares)));
}

tensor *build_experts(builder *b, const op *o) {
    tensor *ids = route_read_experts(b, o->experts.route);
    const chosen_experts c = {ids, ids, .shares = route_read_weights(b, o->experts.route)};
    return build_chosen_experts(b, o, &c);
}

tensor *build_matmul(builder *b, const op *o) {
    return project(b, o->matmul, builder_dense(b, pieces_read(b, o->src)));
}
