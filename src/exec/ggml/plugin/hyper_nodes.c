/* hyper_nodes.c: the nodes of hyper-connections: ggml's own ops for them, or else plain ones. */
#include "exec/ggml/plugin/builder.h"

/* The only count that ggml's ops take. */
enum { FUSED_STREAMS = 4 };

/* ggml 0.12 lacks them. */
__attribute__((weak, visibility("default"))) tensor *ggml_dsv4_hc_comb(ggml_context *ctx,
                                                                       tensor *mixes, tensor *scale,
                                                                       tensor *base, float eps,
                                                                       int32_t n_iter);
__attribute__((weak, visibility("default"))) tensor *ggml_dsv4_hc_pre(ggml_context *ctx, tensor *x,
                                                                      tensor *weights);
__attribute__((weak, visibility("default"))) tensor *
ggml_dsv4_hc_post(ggml_context *ctx, tensor *x, tensor *residual, tensor *post, tensor *comb);

static bool may_fuse(const builder *b, size_t n_streams) {
    return ggml_dsv4_hc_comb != NULL && n_streams == FUSED_STREAMS && streams_may_fuse(b);
}

/* Part `index` of the op's scores, [n_streams, n_lines, rows], times its scales, plus its bias. */
static tensor *scale_scores(const builder *b, tensor *scores, size_t index, int64_t n_lines,
                            int64_t n_scales) {
    ggml_context *ctx = b->ctx;
    const op *o = builder_op(b);
    const int64_t n = (int64_t)o->balance.n_streams;
    const size_t line_bytes = (size_t)n * sizeof(float);
    tensor *part = ggml_view_3d(ctx, scores, n, n_lines, b->n_rows, line_bytes, scores->nb[1],
                                index * line_bytes);
    tensor *scales = ggml_view_2d(ctx, builder_weight(b, o->balance.scales), 1, n_scales,
                                  sizeof(float), index * sizeof(float));
    tensor *bias = ggml_view_2d(ctx, builder_weight(b, o->balance.bias), n, n_lines, line_bytes,
                                index * line_bytes);
    return ggml_add(ctx, ggml_mul(ctx, part, scales), bias);
}

static tensor *normalise_rows(const builder *b, tensor *squares, float epsilon) {
    return ggml_div(b->ctx, squares,
                    ggml_scale_bias(b->ctx, ggml_sum_rows(b->ctx, squares), 1, epsilon));
}

static tensor *transposed(const builder *b, tensor *squares) {
    return ggml_cont(b->ctx, ggml_transpose(b->ctx, squares));
}

static tensor *build_sinkhorn(const builder *b, const op *o, tensor *scores) {
    const float epsilon = o->balance.epsilon;
    if (may_fuse(b, o->balance.n_streams)) {
        tensor *fused = ggml_dsv4_hc_comb(b->ctx, scores, builder_weight(b, o->balance.scales),
                                          builder_weight(b, o->balance.bias), epsilon,
                                          (int32_t)o->balance.n_rounds);
        if (builder_runs_here(b, fused)) {
            return fused;
        }
    }
    tensor *squares = scale_scores(b, scores, 2, (int64_t)o->balance.n_streams, 1);
    squares = ggml_scale_bias(b->ctx, ggml_soft_max(b->ctx, squares), 1, epsilon);
    for (size_t round = 0; round < o->balance.n_rounds; round++) {
        squares = round > 0 ? normalise_rows(b, squares, epsilon) : squares;
        squares = transposed(b, normalise_rows(b, transposed(b, squares), epsilon));
    }
    return squares;
}

void build_balance(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    const size_t n = o->balance.n_streams;
    const int64_t n_kinds = o->dst.width > n ? 2 : 1;
    tensor *scores = builder_dense(b, pieces_read(b, o->src));
    tensor *gates = ggml_sigmoid(ctx, scale_scores(b, scores, 0, n_kinds, n_kinds));
    for (size_t kind = 0; kind < (size_t)n_kinds; kind++) {
        tensor *part = builder_dense(
            b, ggml_view_2d(ctx, gates, (int64_t)n, b->n_rows, gates->nb[2], kind * gates->nb[1]));
        pieces_write(b, (operand){o->dst.buffer, o->dst.offset + kind * n, n},
                     kind == 0 ? ggml_scale_bias(ctx, part, 1, o->balance.epsilon)
                               : ggml_scale(ctx, part, 2));
    }
    if (n_kinds > 1) {
        pieces_write(b, (operand){o->dst.buffer, o->dst.offset + 2 * n, n * n},
                     build_sinkhorn(b, o, scores));
    }
}

/* Of x [width, rows] and factors [n, rows], the products [width, n, rows]. */
static tensor *spread(const builder *b, tensor *x, tensor *factors) {
    ggml_context *ctx = b->ctx;
    x = ggml_reshape_3d(ctx, builder_dense(b, x), x->ne[0], 1, b->n_rows);
    factors = ggml_reshape_3d(ctx, builder_dense(b, factors), 1, factors->ne[0], b->n_rows);
    return ggml_mul(ctx, ggml_repeat_4d(ctx, x, x->ne[0], factors->ne[1], b->n_rows, 1), factors);
}

static tensor *group_of(const builder *b, tensor *x, int64_t index) {
    return ggml_view_2d(b->ctx, x, x->ne[0], x->ne[2], x->nb[2], (size_t)index * x->nb[1]);
}

tensor *build_blend(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    const size_t n_streams = o->blend.n_streams;
    const size_t n_made = o->blend.shares.width / n_streams;
    const bool adds = o->blend.added.width > 0;
    tensor *streams = builder_dense(b, pieces_read_groups(b, o->src, o->src.width / n_streams));
    tensor *shares = builder_dense(b, pieces_read_groups(b, o->blend.shares, n_made));
    tensor *added = adds ? builder_dense(b, pieces_read(b, o->blend.added)) : NULL;
    tensor *gains = adds ? builder_dense(b, pieces_read(b, o->blend.gains)) : NULL;
    if (may_fuse(b, n_streams) && n_made == (adds ? n_streams : 1)) {
        tensor *fused =
            adds ? ggml_dsv4_hc_post(ctx, added, streams, gains, shares)
                 : ggml_dsv4_hc_pre(ctx, streams,
                                    ggml_reshape_2d(ctx, shares, FUSED_STREAMS, b->n_rows));
        if (builder_runs_here(b, fused)) {
            return builder_add(b, fused);
        }
    }
    tensor *sum = adds ? spread(b, added, gains) : NULL;
    for (int64_t i = 0; i < streams->ne[1]; i++) {
        tensor *part = spread(b, group_of(b, streams, i), group_of(b, shares, i));
        sum = sum != NULL ? ggml_add(ctx, sum, part) : part;
    }
    return builder_add(b, sum);
}

size_t hyper_nodes_bound(const op *o) {
    return o->kind == OP_BALANCE ? 32 + 10 * o->balance.n_rounds
           : o->kind == OP_BLEND ? 10 * (o->blend.n_streams + 2)
                                 : 0;
}
