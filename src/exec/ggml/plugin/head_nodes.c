/* head_nodes.c: the nodes of the ops that treat each head on its own. */
#include "exec/ggml/plugin/builder.h"

tensor *build_head_matmul(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    tensor *matrices = builder_weight(b, o->head_matmul.weight);
    const size_t n_heads = op_head_count(o);
    if (o->head_matmul.n_stacked > 0) {
        matrices = ggml_reshape_3d(ctx, matrices, matrices->ne[0],
                                   matrices->ne[1] / (int64_t)n_heads, (int64_t)n_heads);
    }
    tensor *heads = pieces_read_groups(b, o->src, o->src.width / n_heads);
    tensor *by_head = ggml_view_3d(ctx, heads, matrices->ne[0], b->n_rows, matrices->ne[2],
                                   heads->nb[2], heads->nb[1], 0);
    tensor *results = ggml_permute(ctx, ggml_mul_mat(ctx, matrices, by_head), 0, 2, 1, 3);
    const operand tails = o->head_matmul.tails;
    return tails.width > 0
               ? ggml_concat(ctx, results, pieces_read_groups(b, tails, tails.width / n_heads), 0)
               : builder_dense(b, results);
}

tensor *build_head_gate(builder *b, const op *o) {
    tensor *gates = build_activation(b, o->gate, pieces_read(b, o->src), NULL);
    return ggml_mul(b->ctx, pieces_read_groups(b, o->dst, o->dst.width / o->src.width),
                    ggml_reshape_3d(b->ctx, gates, 1, (int64_t)o->src.width, b->n_rows));
}
