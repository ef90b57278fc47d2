/* choose_nodes.c: the nodes that choose blocks of a cache, and hide the others from attention.
 *
 * A block's cells are neighbours, so a group scores every block of its range of cells, and numbers
 * them from there. A row may choose a block if its mask shows the block's last cell. Ties fall as
 * the backend has it. */
#include "exec/ggml/plugin/builder.h"

/* Beyond any score, yet finite, so that it cancels. */
static const float BARRED = -0x1p60f;
/* With more rows, heads take turns, since all their scores at once would be larger than a mask. */
enum { MAX_JOINT_ROWS = 32 };

/* ggml 0.12 lacks it. */
__attribute__((weak, visibility("default"))) tensor *
ggml_lightning_indexer(ggml_context *ctx, tensor *q, tensor *k, tensor *weights, tensor *mask);

/* Both take [width, block_rows, rows], and give a row of the index for each. */

static tensor *pool_by_mean(builder *b, const op *o, tensor *members) {
    ggml_context *ctx = b->ctx;
    const int64_t n_members = members->ne[1];
    tensor *keys = ggml_rms_norm(ctx, build_group_sum(b, members),
                                 o->choose.epsilon * (float)(n_members * n_members));
    keys = ggml_mul(ctx, keys, builder_weight(b, o->choose.norm));
    return build_rotation(b, o->choose.rope,
                          ggml_reshape_3d(ctx, keys, members->ne[0], 1, b->n_rows),
                          INPUT_BLOCK_POSITIONS, (size_t)n_members);
}

static tensor *pool_by_softmax(const builder *b, const op *o, tensor *members) {
    ggml_context *ctx = b->ctx;
    const int64_t width = members->ne[0] / 2;
    tensor *halves[2];
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        tensor *half = ggml_view_3d(ctx, members, width, members->ne[1], b->n_rows, members->nb[1],
                                    members->nb[2], i * (size_t)width * sizeof(float));
        half = i > 0 ? ggml_add(ctx, half, builder_weight(b, o->choose.gate_bias)) : half;
        halves[i] = ggml_reshape_2d(ctx, ggml_cont(ctx, ggml_transpose(ctx, half)), members->ne[1],
                                    width * b->n_rows);
    }
    tensor *keys = ggml_sum_rows(ctx, ggml_mul(ctx, halves[0], ggml_soft_max(ctx, halves[1])));
    return ggml_pad(ctx, ggml_reshape_2d(ctx, keys, width, b->n_rows), (int)width, 0, 0, 0);
}

/* Every row writes its own key, and then its block's. For an unfinished block, that is a finite
 * value without meaning, in a cell that a later row overwrites. Returns the plane as written. */
static tensor *write_keys(builder *b, const op *o, size_t block_rows) {
    ggml_context *ctx = b->ctx;
    tensor *index = b->net->planes[layout_cache_plane(o->choose.cache)];
    tensor *cells = builder_input(b, INPUT_CELLS, POOL_GLOBAL, GGML_TYPE_I64, b->n_rows, 1);
    index = ggml_set_rows(ctx, index, builder_dense(b, pieces_read(b, o->choose.key)), cells);
    if (o->choose.pooling == POOLING_LAST) {
        return builder_add(b, index);
    }

    const int64_t n_members = (int64_t)block_rows;
    tensor *members =
        builder_input(b, INPUT_BLOCK_CELLS, block_rows, GGML_TYPE_I32, n_members * b->n_rows, 1);
    members = ggml_reshape_3d(ctx, ggml_get_rows(ctx, index, members), index->ne[0], n_members,
                              b->n_rows);
    tensor *keys = o->choose.pooling == POOLING_MEAN ? pool_by_mean(b, o, members)
                                                     : pool_by_softmax(b, o, members);
    tensor *ends = builder_input(b, INPUT_BLOCK_ENDS, block_rows, GGML_TYPE_I64, b->n_rows, 1);
    keys = ggml_reshape_2d(ctx, keys, index->ne[0], b->n_rows);
    return builder_add(b, ggml_set_rows(ctx, index, keys, ends));
}

/* [1, blocks, rows] */
static tensor *last_cells(const builder *b, tensor *mask, size_t block_rows) {
    return ggml_view_3d(b->ctx, mask, 1, mask->ne[0] / (int64_t)block_rows, mask->ne[1],
                        block_rows * mask->nb[0], mask->nb[1], (block_rows - 1) * mask->nb[0]);
}

/* 0 for a block that the row may choose, or else BARRED. */
static tensor *terms_of(const builder *b, tensor *mask) {
    return ggml_clamp(b->ctx, ggml_cast(b->ctx, mask, GGML_TYPE_F32), BARRED, 0);
}

/* Adds to `sum`, which is [blocks, rows]. The queries are [width, heads, rows], and their
 * weights [1, heads, rows] or NULL. */
static tensor *add_scores(const builder *b, tensor *sum, tensor *keys, tensor *queries,
                          tensor *weights) {
    ggml_context *ctx = b->ctx;
    const int64_t n_rows = queries->ne[2];
    const int64_t n_joint = n_rows <= MAX_JOINT_ROWS ? queries->ne[1] : 1;
    tensor *by_head = builder_dense(b, ggml_permute(ctx, queries, 0, 2, 1, 3));
    weights = weights != NULL ? builder_dense(b, ggml_permute(ctx, weights, 0, 2, 1, 3)) : NULL;
    const size_t query_bytes = ggml_row_size(GGML_TYPE_F32, queries->ne[0]);
    for (int64_t first = 0; first < queries->ne[1]; first += n_joint) {
        tensor *dots =
            ggml_mul_mat(ctx, keys,
                         ggml_view_2d(ctx, by_head, queries->ne[0], n_joint * n_rows, query_bytes,
                                      (size_t)(first * n_rows) * query_bytes));
        sum_in_floats(dots);
        dots = ggml_relu(ctx, dots);
        if (weights != NULL) {
            dots = ggml_mul(ctx, dots,
                            ggml_view_2d(ctx, weights, 1, n_joint * n_rows, sizeof(float),
                                         (size_t)(first * n_rows) * sizeof(float)));
        }
        for (int64_t i = 0; i < n_joint; i++) {
            sum = ggml_add(ctx, sum,
                           ggml_view_2d(ctx, dots, dots->ne[0], n_rows, dots->nb[1],
                                        (size_t)(i * n_rows) * dots->nb[1]));
        }
    }
    return sum;
}

tensor *choose_scores(const builder *b, tensor *keys, tensor *queries, tensor *weights,
                      tensor *mask) {
    ggml_context *ctx = b->ctx;
    const int64_t n_heads = queries->ne[1];
    const int64_t n_rows = queries->ne[2];
    weights = weights != NULL ? builder_dense(b, weights) : NULL;
    if (weights != NULL && ggml_lightning_indexer != NULL && streams_may_fuse(b)) {
        tensor *fused = ggml_lightning_indexer(
            ctx, queries, ggml_permute(ctx, keys, 0, 2, 1, 3),
            ggml_reshape_2d(ctx, weights, n_heads, n_rows),
            ggml_reshape_2d(ctx, builder_dense(b, mask), keys->ne[1], n_rows));
        if (builder_runs_here(b, fused)) {
            return fused;
        }
    }
    return add_scores(b, ggml_reshape_2d(ctx, terms_of(b, mask), keys->ne[1], n_rows), keys,
                      queries,
                      weights != NULL ? ggml_reshape_3d(ctx, weights, 1, n_heads, n_rows) : NULL);
}

static bool has_choice(const tensor *mask, size_t block_rows, size_t n_chosen) {
    return (size_t)mask->ne[0] > block_rows * n_chosen;
}

static const op *attention_after(const op *o) {
    while (o->kind != OP_ATTENTION) {
        o++;
    }
    return o;
}

/* I32 [chosen, 1, rows]; or, where the group sees all that it has, floats that nothing reads. */
static tensor *choose_for_group(builder *b, tensor *index, size_t group, tensor *queries,
                                tensor *weights) {
    ggml_context *ctx = b->ctx;
    const op *o = builder_op(b);
    const size_t block_rows = b->net->l->prog->caches[o->choose.cache].block_rows;
    const int64_t n_chosen = (int64_t)o->dst.width;
    const int64_t n_rows = queries->ne[2];
    tensor *mask = groups_mask(b, attention_after(o), group);
    if (!has_choice(mask, block_rows, o->dst.width)) {
        return ggml_fill(ctx, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, n_chosen, 1, n_rows), 0);
    }
    const size_t first = b->p->shape.groups[group].cells[false][POOL_GLOBAL].begin;
    tensor *last = last_cells(b, mask, block_rows);
    tensor *keys = ggml_view_2d(ctx, index, queries->ne[0], last->ne[1], block_rows * index->nb[1],
                                (first + block_rows - 1) * index->nb[1]);
    tensor *scores = choose_scores(b, keys, queries, weights, last);
    return ggml_reshape_3d(ctx, ggml_top_k(ctx, scores, (int)n_chosen), n_chosen, 1, n_rows);
}

void build_choose(builder *b, const op *o) {
    const kv_shape *cache = &b->net->l->prog->caches[o->choose.cache];
    tensor *index = write_keys(b, o, cache->block_rows);
    if (o->src.width == 0) {
        return;
    }
    const size_t n_groups = b->p->shape.n_groups;
    tensor *queries = groups_pad(b, pieces_read_groups(b, o->src, op_index_width(o)));
    const operand given = o->choose.weights;
    tensor *weights = given.width > 0 ? groups_pad(b, pieces_read_groups(b, given, 1)) : NULL;
    tensor *joined = NULL;
    for (size_t group = 0; group < n_groups; group++) {
        tensor *chosen = choose_for_group(b, index, group, groups_rows(b, queries, group),
                                          weights != NULL ? groups_rows(b, weights, group) : NULL);
        chosen = n_groups > 1 ? as_type(b, chosen, GGML_TYPE_F32) : chosen;
        joined = joined != NULL ? ggml_concat(b->ctx, joined, chosen, 2) : chosen;
    }
    pieces_store(b, groups_unpad(b, joined));
}

tensor *choose_narrow_mask(builder *b, size_t group, tensor *mask) {
    ggml_context *ctx = b->ctx;
    const operand chosen = builder_op(b)->attention.chosen;
    const size_t block_rows = program_cache_of(b->net->l->prog, builder_op(b))->block_rows;
    if (chosen.width == 0 || !has_choice(mask, block_rows, chosen.width)) {
        return mask;
    }
    const int64_t n_chosen = (int64_t)chosen.width;
    const int64_t n_rows = mask->ne[1];
    tensor *numbers = groups_pad(b, pieces_read_groups(b, chosen, chosen.width));
    numbers = as_type(b, groups_rows(b, numbers, group), GGML_TYPE_I32);
    /* The mask alone decides on the blocks that could not be chosen, such as the unfinished one. */
    tensor *terms = ggml_scale_bias(ctx, terms_of(b, last_cells(b, mask, block_rows)), -1, BARRED);
    tensor *zeros = ggml_fill(ctx, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 1, n_chosen, n_rows), 0);
    terms = ggml_set_rows(ctx, terms, zeros, ggml_reshape_2d(ctx, numbers, n_chosen, n_rows));
    tensor *blocks = ggml_reshape_3d(ctx, mask, (int64_t)block_rows, terms->ne[1], n_rows);
    return ggml_reshape_2d(ctx, ggml_add(ctx, blocks, terms), mask->ne[0], n_rows);
}

void choose_bound_cells(const builder *b, tensor *attention) {
    const size_t n_chosen = builder_op(b)->attention.chosen.width;
    const size_t block_rows = program_cache_of(b->net->l->prog, builder_op(b))->block_rows;
    if (n_chosen > 0 && ggml_flash_attn_ext_set_n_kv_max != NULL) {
        ggml_flash_attn_ext_set_n_kv_max(attention, (int32_t)((n_chosen + 1) * block_rows - 1));
    }
}
