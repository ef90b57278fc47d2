/* route_nodes.c: the nodes that choose experts and weigh them. CUDA and Vulkan run them as one
 * kernel, but only if they are exactly these, reshapes included, and in this order. */
#include <math.h>

#include "exec/ggml/plugin/builder.h"

static tensor *affinities_of(const builder *b, route_function function, tensor *scores) {
    switch (function) {
    case ROUTE_SOFTMAX:
    case ROUTE_SOFTMAX_OF_CHOSEN: /* CUDA fuses its own form of this only by luck of addresses */
        return ggml_soft_max(b->ctx, scores);
    case ROUTE_SIGMOID:
        return ggml_sigmoid(b->ctx, scores);
    case ROUTE_SQRT_SOFTPLUS:
        break;
    }
    return ggml_sqrt(b->ctx, ggml_softplus(b->ctx, scores));
}

static tensor *keep_best_groups(const builder *b, const op *o, tensor *ranks) {
    ggml_context *ctx = b->ctx;
    const int64_t n_groups = (int64_t)o->route.n_groups;
    const int64_t width = ranks->ne[0] / n_groups;
    tensor *groups = ggml_reshape_3d(ctx, ranks, width, n_groups, b->n_rows);
    tensor *two = ggml_get_rows(ctx, ggml_reshape_4d(ctx, groups, 1, width, n_groups, b->n_rows),
                                ggml_argsort_top_k(ctx, groups, 2));
    tensor *sums = ggml_sum_rows(ctx, ggml_reshape_3d(ctx, two, 2, n_groups, b->n_rows));
    tensor *best = ggml_argsort_top_k(ctx, ggml_reshape_2d(ctx, sums, n_groups, b->n_rows),
                                      (int)o->route.n_groups_used);
    tensor *kept = ggml_set_rows(ctx, ggml_fill(ctx, groups, -INFINITY),
                                 ggml_get_rows(ctx, groups, best), best);
    return ggml_reshape_2d(ctx, kept, ranks->ne[0], b->n_rows);
}

/* Takes and gives [1, n_used, rows]. */
static tensor *normalise(const builder *b, tensor *shares) {
    ggml_context *ctx = b->ctx;
    tensor *rows = ggml_reshape_2d(ctx, shares, shares->ne[1], b->n_rows);
    rows =
        ggml_div(ctx, rows, ggml_clamp(ctx, ggml_sum_rows(ctx, rows), ROUTE_LEAST_SUM, INFINITY));
    return ggml_reshape_3d(ctx, rows, 1, shares->ne[1], b->n_rows);
}

static tensor *scale_by_expert(const builder *b, const op *o, tensor *shares, tensor *chosen) {
    ggml_context *ctx = b->ctx;
    const int64_t n_experts = (int64_t)route_scores(o).width;
    tensor *scales = ggml_reshape_2d(ctx, builder_weight(b, o->route.scales), 1, n_experts);
    scales = ggml_get_rows(ctx, ggml_repeat_4d(ctx, scales, 1, n_experts, b->n_rows, 1), chosen);
    return ggml_mul(ctx, shares, scales);
}

static tensor *read_given(builder *b, const op *o) {
    const operand scores = route_scores(o);
    const operand given = {scores.buffer, scores.offset + scores.width, o->dst.width / 2};
    return ggml_cast(b->ctx, pieces_read(b, given), GGML_TYPE_I32);
}

void build_route(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    tensor *affinities =
        affinities_of(b, o->route.function, builder_dense(b, pieces_read(b, route_scores(o))));
    tensor *ranks = o->route.bias != NULL
                        ? ggml_add(ctx, affinities, builder_weight(b, o->route.bias))
                        : affinities;
    ranks = o->route.n_groups > 0 ? keep_best_groups(b, o, ranks) : ranks;
    tensor *chosen = o->route.is_given ? read_given(b, o)
                                       : ggml_argsort_top_k(ctx, ranks, (int)(o->dst.width / 2));
    tensor *shares =
        ggml_get_rows(ctx, ggml_reshape_3d(ctx, affinities, 1, ranks->ne[0], b->n_rows), chosen);
    if (o->route.normalised || o->route.function == ROUTE_SOFTMAX_OF_CHOSEN) {
        shares = normalise(b, shares);
    }
    shares = builder_add(b, o->route.scale != 1 ? ggml_scale(ctx, shares, o->route.scale) : shares);
    if (o->route.scales != NULL) {
        shares = builder_add(b, scale_by_expert(b, o, shares, chosen));
    }
    pieces_write(b, route_experts(o->dst), chosen);
    pieces_write(b, route_weights(o->dst), shares);
}

/* The indices become floats where they pass from one segment to the next. */
tensor *route_read_experts(builder *b, operand route) {
    tensor *chosen = pieces_read(b, route_experts(route));
    return chosen->type == GGML_TYPE_I32 ? chosen : ggml_cast(b->ctx, chosen, GGML_TYPE_I32);
}

tensor *route_read_weights(builder *b, operand route) {
    return pieces_read_groups(b, route_weights(route), 1);
}
