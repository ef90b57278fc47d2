/* stream_nodes.c: the nodes of the ops on residual streams. */
#include <math.h>

#include "exec/ggml/plugin/builder.h"

static const float LEAST_MATCH = 1e-6f;

/* ggml 0.12 lacks both. Only where it has the first may the second's `comb` be NULL. */
__attribute__((weak, visibility("default"))) tensor *
ggml_dsv4_hc_pre_gated(ggml_context *ctx, tensor *x, tensor *gate, float scale);
__attribute__((weak, visibility("default"))) tensor *
ggml_dsv4_hc_post(ggml_context *ctx, tensor *x, tensor *residual, tensor *post, tensor *comb);

/* A worker says that it runs anything. */
bool streams_may_fuse(const builder *b) {
    return ggml_dsv4_hc_pre_gated != NULL &&
           b->net->set->base.devices[b->current->device].kind != DEVICE_REMOTE;
}

bool builder_runs_here(const builder *b, const tensor *node) {
    return ggml_backend_dev_supports_op(b->net->set->handles[b->current->device], node);
}

static tensor *read_streams(builder *b, operand o, size_t width) {
    return builder_dense(b, pieces_read_groups(b, o, width));
}

tensor *build_group_sum(const builder *b, tensor *x) {
    tensor *sum = NULL;
    for (int64_t i = 0; i < x->ne[1]; i++) {
        tensor *group = ggml_view_2d(b->ctx, x, x->ne[0], x->ne[2], x->nb[2], (size_t)i * x->nb[1]);
        sum = sum != NULL ? ggml_add(b->ctx, sum, group) : group;
    }
    return sum;
}

tensor *build_merge(builder *b, const op *o) {
    tensor *streams = read_streams(b, o->src, o->dst.width);
    const float share = 1 / (float)streams->ne[1];
    if (o->streams.other.width > 0) {
        tensor *gates = read_streams(b, o->streams.other, o->dst.width);
        tensor *fused =
            streams_may_fuse(b) ? ggml_dsv4_hc_pre_gated(b->ctx, streams, gates, share) : NULL;
        if (fused != NULL && builder_runs_here(b, fused)) {
            return fused;
        }
        streams = build_activation(b, ACTIVATION_SIGMOID, gates, streams);
    }
    return ggml_scale(b->ctx, builder_dense(b, build_group_sum(b, streams)), share);
}

void build_spread(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    const int64_t n_streams = (int64_t)(o->dst.width / o->src.width);
    tensor *x = builder_dense(b, pieces_read(b, o->src));
    tensor *copies = ggml_repeat_4d(ctx, ggml_reshape_3d(ctx, x, x->ne[0], 1, b->n_rows), x->ne[0],
                                    n_streams, b->n_rows, 1);
    if (o->streams.other.width == 0) {
        pieces_store(b, build_scaled(b, copies, o->streams.factor));
        return;
    }
    tensor *gates = build_activation(b, ACTIVATION_SIGMOID, pieces_read(b, o->streams.other), NULL);
    gates = build_scaled(b, gates, o->streams.factor);
    if (o->accumulate && streams_may_fuse(b)) {
        tensor *old = read_streams(b, o->dst, o->src.width);
        tensor *fused = ggml_dsv4_hc_post(ctx, x, old, gates, NULL);
        if (builder_runs_here(b, fused)) {
            pieces_write(b, o->dst, builder_add(b, fused));
            return;
        }
    }
    pieces_store(b, ggml_mul(ctx, copies, ggml_reshape_3d(ctx, gates, 1, n_streams, b->n_rows)));
}

tensor *build_match(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    const size_t width = o->src.width / o->dst.width;
    tensor *products =
        ggml_mul(ctx, read_streams(b, o->src, width), read_streams(b, o->streams.other, width));
    tensor *dots = ggml_scale(ctx, ggml_sum_rows(ctx, products), 1 / sqrtf((float)width));
    tensor *sizes = ggml_clamp(ctx, ggml_abs(ctx, dots), LEAST_MATCH, INFINITY);
    return ggml_reshape_2d(ctx, ggml_div(ctx, dots, ggml_sqrt(ctx, sizes)), dots->ne[1], b->n_rows);
}
