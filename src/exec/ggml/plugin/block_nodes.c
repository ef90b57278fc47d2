/* block_nodes.c: the nodes of OP_BLOCK_CONVOLVE. */
#include "exec/ggml/plugin/builder.h"

/* [width * taps, rows] */
static tensor *build_weights(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    tensor *kernels = builder_weight(b, o->block_convolve.kernels);
    const int64_t n_weights = kernels->ne[0] * kernels->ne[1];
    tensor *terms = pieces_read_groups(b, o->block_convolve.terms, 1);
    terms = ggml_repeat_4d(ctx, terms, n_weights / terms->ne[1], terms->ne[1], b->n_rows, 1);
    return ggml_add(
        ctx, ggml_reshape_2d(ctx, terms, n_weights, b->n_rows),
        ggml_view_1d(ctx, kernels, n_weights, o->block_convolve.kernel * kernels->nb[2]));
}

/* Rows [begin, end) of each block of `x`, which is [any width, block_rows, blocks]. */
static tensor *rows_of(const builder *b, tensor *x, int64_t tap, int64_t begin, int64_t end) {
    const size_t width = builder_op(b)->src.width;
    return ggml_view_3d(b->ctx, x, (int64_t)width, end - begin, x->ne[2], x->nb[1], x->nb[2],
                        (size_t)begin * x->nb[1] + (size_t)tap * width * sizeof(float));
}

static tensor *as_blocks(const builder *b, tensor *rows, int64_t block_rows) {
    return ggml_reshape_3d(b->ctx, builder_dense(b, rows), rows->ne[0], block_rows,
                           b->n_rows / block_rows);
}

tensor *build_block_convolve(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    /* Only the largest step, which is measured and never run, may end inside a block. */
    const int64_t usual_rows = (int64_t)o->block_convolve.block_rows;
    const int64_t n = b->n_rows % usual_rows == 0 ? usual_rows : b->n_rows;
    tensor *weights = as_blocks(b, build_weights(b, o), n);
    tensor *x = as_blocks(b, pieces_read(b, o->src), n);
    tensor *sum = ggml_mul(ctx, x, rows_of(b, weights, 0, 0, n));
    for (int64_t tap = 1; tap < (int64_t)o->block_convolve.kernels->dims[1] && tap < n; tap++) {
        tensor *term =
            ggml_mul(ctx, rows_of(b, x, 0, 0, n - tap), rows_of(b, weights, tap, tap, n));
        sum = ggml_concat(ctx, rows_of(b, sum, 0, 0, tap),
                          ggml_add(ctx, term, rows_of(b, sum, 0, tap, n)), 1);
    }
    return ggml_reshape_2d(ctx, sum, sum->ne[0], b->n_rows);
}
