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
__attribute__((weak, visibility("default"))) void
ggml_flash_attn_ext_set_n_kv_max(tensor *a, int32_t n_kv_max);

/* Every row writes its own key, and then its block's. For an unfinished block, that is a finite
 * value without meaning, in a cell that a later row overwrites. Returns the plane as written. */
static tensor *write_keys(builder *b, const op *o, size_t block_rows) {
    ggml_context *ctx = b->ctx;
    tensor *index = b->net->planes[layout_cache_plane(o->choose.cache)];
    tensor *cells = builder_input(b, INPUT_CELLS, POOL_GLOBAL, GGML_TYPE_I64, b->n_rows, 1);
    index = ggml_set_rows(ctx, index, builder_dense(b, pieces_read(b, o->choose.key)), cells);

    const int64_t n_members = (int64_t)block_rows;
    tensor *members =
        builder_input(b, INPUT_BLOCK_CELLS, block_rows, GGML_TYPE_I32, n_members * b->n_rows, 1);
    tensor *keys = ggml_get_rows(ctx, index, members);
    keys = build_group_sum(b, ggml_reshape_3d(ctx, keys, index->ne[0], n_members, b->n_rows));
    keys = ggml_rms_norm(ctx, keys, o->choose.epsilon * (float)(n_members * n_members));
    keys = ggml_mul(ctx, keys, builder_weight(b, o->choose.norm));
    keys = build_rotation(b, o->choose.rope, ggml_reshape_3d(ctx, keys, index->ne[0], 1, b->n_rows),
                          INPUT_BLOCK_POSITIONS, block_rows);
    tensor *ends = builder_input(b, INPUT_BLOCK_ENDS, block_rows, GGML_TYPE_I64, b->n_rows, 1);
    keys = ggml_reshape_2d(ctx, keys, index->ne[0], b->n_rows);
    return builder_add(b, ggml_set_rows(ctx, index, keys, ends));
}

/* [1, blocks, rows]: 0 for a block that the row may choose, or else BARRED. */
static tensor *block_terms(const builder *b, tensor *mask, size_t block_rows) {
    tensor *last =
        ggml_view_3d(b->ctx, mask, 1, mask->ne[0] / (int64_t)block_rows, mask->ne[1],
                     block_rows * mask->nb[0], mask->nb[1], (block_rows - 1) * mask->nb[0]);
    return ggml_clamp(b->ctx, ggml_cast(b->ctx, last, GGML_TYPE_F32), BARRED, 0);
}

/* Adds to `sum`, which is [blocks, rows]. The queries are [width, heads, rows]. */
static tensor *add_scores(const builder *b, tensor *sum, tensor *keys, tensor *queries) {
    ggml_context *ctx = b->ctx;
    const int64_t n_rows = queries->ne[2];
    const int64_t n_joint = n_rows <= MAX_JOINT_ROWS ? queries->ne[1] : 1;
    tensor *by_head = builder_dense(b, ggml_permute(ctx, queries, 0, 2, 1, 3));
    const size_t query_bytes = ggml_row_size(GGML_TYPE_F32, queries->ne[0]);
    for (int64_t first = 0; first < queries->ne[1]; first += n_joint) {
        tensor *dots =
            ggml_mul_mat(ctx, keys,
                         ggml_view_2d(ctx, by_head, queries->ne[0], n_joint * n_rows, query_bytes,
                                      (size_t)(first * n_rows) * query_bytes));
        sum_in_floats(dots);
        dots = ggml_relu(ctx, dots);
        for (int64_t i = 0; i < n_joint; i++) {
            sum = ggml_add(ctx, sum,
                           ggml_view_2d(ctx, dots, dots->ne[0], n_rows, dots->nb[1],
                                        (size_t)(i * n_rows) * dots->nb[1]));
        }
    }
    return sum;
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
static tensor *choose_for_group(builder *b, tensor *index, size_t group, tensor *queries) {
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
    tensor *terms = block_terms(b, mask, block_rows);
    tensor *keys = ggml_view_2d(ctx, index, index->ne[0], terms->ne[1], block_rows * index->nb[1],
                                (first + block_rows - 1) * index->nb[1]);
    tensor *scores =
        add_scores(b, ggml_reshape_2d(ctx, terms, terms->ne[1], n_rows), keys, queries);
    return ggml_reshape_3d(ctx, ggml_top_k(ctx, scores, (int)n_chosen), n_chosen, 1, n_rows);
}

static tensor *as_type(const builder *b, tensor *x, enum ggml_type type) {
    return x->type == type ? x : ggml_cast(b->ctx, x, type);
}

void build_choose(builder *b, const op *o) {
    const kv_shape *cache = &b->net->l->prog->caches[o->choose.cache];
    tensor *index = write_keys(b, o, cache->block_rows);
    if (o->src.width == 0) {
        return;
    }
    const size_t n_groups = b->p->shape.n_groups;
    tensor *queries = groups_pad(b, pieces_read_groups(b, o->src, cache->head_width));
    tensor *joined = NULL;
    for (size_t group = 0; group < n_groups; group++) {
        tensor *chosen = choose_for_group(b, index, group, groups_rows(b, queries, group));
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
    tensor *terms = ggml_scale_bias(ctx, block_terms(b, mask, block_rows), -1, BARRED);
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
