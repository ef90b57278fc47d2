/* compress_nodes.c: the nodes that write compressed caches, choose their entries and attend to
 * them.
 *
 * The state of OP_COMPRESS is the last rows of its input, from which each step pools its fresh
 * entries anew. Each item gathers the entries that it reads, in their order, wherever pages lie. */
#include <math.h>

#include "exec/ggml/plugin/compress_inputs.h"

/* The gates, and so the values, of the rows before a sequence. Their weight is exactly 0. */
static const float BEFORE_SEQUENCE = -1e9f;

static tensor *rows_at(const builder *b, tensor *all, int64_t first, int64_t n_rows) {
    return ggml_view_2d(b->ctx, all, all->ne[0], n_rows, all->nb[1], (size_t)first * all->nb[1]);
}

/* In memory of their own, unless they are the first, since rows may begin at any offset. */
static tensor *rows_of(const builder *b, tensor *all, const compress_part *part) {
    if ((int64_t)part->n_rows == all->ne[1]) {
        return builder_dense(b, all);
    }
    tensor *rows = rows_at(b, all, (int64_t)part->first_row, (int64_t)part->n_rows);
    return part->first_row > 0 ? ggml_cont(b->ctx, rows) : builder_dense(b, rows);
}

static tensor *heads_of(const builder *b, tensor *all, const compress_part *part) {
    const int64_t width = (int64_t)part->cache->head_width;
    return ggml_reshape_3d(b->ctx, rows_of(b, all, part), width, all->ne[0] / width,
                           (int64_t)part->n_rows);
}

static tensor *join(const builder *b, tensor *joined, tensor *more, int dim) {
    return joined != NULL ? ggml_concat(b->ctx, joined, more, dim) : more;
}

/* The rows that the op has kept, and then these. It keeps the last. */
static tensor *extend(const builder *b, tensor *rows, recurrence r) {
    tensor *copies =
        b->net->planes[layout_state_plane(b->net->l, builder_op(b)->compress.state) + 1];
    const int64_t n_kept = copies->ne[0] / rows->ne[0];
    tensor *kept = r.from != NO_ROW
                       ? rows_at(b, copies, r.from, 1)
                       : ggml_fill(b->ctx, rows_at(b, copies, r.to, 1), BEFORE_SEQUENCE);
    tensor *all = ggml_concat(b->ctx, ggml_reshape_2d(b->ctx, kept, rows->ne[0], n_kept), rows, 1);
    builder_add(b,
                ggml_cpy(b->ctx, rows_at(b, all, r.n_rows, n_kept), rows_at(b, copies, r.to, 1)));
    return all;
}

static tensor *extend_items(builder *b) {
    tensor *src = pieces_read(b, builder_op(b)->src);
    tensor *joined = NULL;
    for (size_t item = 0; item < b->p->shape.n_recurrences; item++) {
        const recurrence r = b->p->recurrences[item];
        const compress_part part = compress_part_of(b->net, b->p, b->index, item);
        tensor *rows = rows_of(b, src, &part);
        if (r.tape_row != NO_ROW) {
            tensor *tape = b->net->parts[b->index].tapes[0];
            builder_add(b, ggml_cpy(b->ctx, rows, rows_at(b, tape, r.tape_row, r.n_rows)));
        }
        joined = join(b, joined, extend(b, rows, r), 1);
    }
    return joined;
}

void build_compress_replay(builder *b) {
    const recurrence r = b->p->recurrences[0];
    tensor *tape = b->net->parts[b->index].tapes[0];
    extend(b, ggml_cont(b->ctx, rows_at(b, tape, r.tape_row, r.n_rows)), r);
}

/* [width, 1, fresh] */
static tensor *pool_members(builder *b, const op *o, int64_t width, tensor *rows) {
    ggml_context *ctx = b->ctx;
    tensor *bias = builder_weight(b, o->compress.bias);
    const int64_t n_members = ggml_nelements(bias) / width;
    tensor *both =
        ggml_get_rows(ctx, ggml_reshape_2d(ctx, rows, width, ggml_nelements(rows) / width),
                      compress_input_whole(b, COMPRESS_MEMBERS));
    const int64_t n_fresh = both->ne[1] / n_members / 2;
    const size_t half_bytes = (size_t)n_members * both->nb[1];
    tensor *values =
        ggml_view_3d(ctx, both, width, n_members, n_fresh, both->nb[1], 2 * half_bytes, 0);
    tensor *gates =
        ggml_view_3d(ctx, both, width, n_members, n_fresh, both->nb[1], 2 * half_bytes, half_bytes);
    gates = ggml_add(ctx, gates, ggml_reshape_2d(ctx, bias, width, n_members));
    gates = ggml_soft_max(ctx, ggml_cont(ctx, ggml_transpose(ctx, gates)));
    values = ggml_mul(ctx, ggml_cont(ctx, ggml_transpose(ctx, values)), gates);
    return ggml_reshape_3d(ctx, ggml_sum_rows(ctx, values), width, 1, n_fresh);
}

void build_compress(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    const kv_shape *cache = &b->net->l->prog->caches[o->compress.cache];
    const int64_t width = (int64_t)cache->head_width;
    tensor *cells = b->net->planes[layout_cache_plane(o->compress.cache)];
    tensor *fresh = pool_members(b, o, width, extend_items(b));
    fresh = ggml_mul(ctx, ggml_rms_norm(ctx, fresh, o->compress.epsilon),
                     builder_weight(b, o->compress.norm));
    fresh =
        build_rotation_at(b, o->compress.rope, fresh, compress_input_whole(b, COMPRESS_POSITIONS));
    const int64_t n_padding = cells->ne[0] * (int64_t)cache->ratio - width;
    fresh = n_padding > 0 ? ggml_pad(ctx, fresh, (int)n_padding, 0, 0, 0) : fresh;
    tensor *slices =
        ggml_reshape_2d(ctx, fresh, cells->ne[0], ggml_nelements(fresh) / cells->ne[0]);
    slices = ggml_get_rows(ctx, slices, compress_input_whole(b, COMPRESS_SLICES));
    builder_add(b, ggml_set_rows(ctx, cells, slices, compress_input_whole(b, COMPRESS_CELLS)));
}

/* F32 [width, entries] */
static tensor *gather_entries(const builder *b, const compress_part *part, tensor *pieces) {
    ggml_context *ctx = b->ctx;
    const size_t index = (size_t)(part->cache - b->net->l->prog->caches);
    tensor *cells = builder_latest(b, b->net->planes[layout_cache_plane(index)]);
    const int64_t n_cells = (int64_t)compress_piece_cells(part->cache);
    const int64_t kept_width = cells->ne[0] * (int64_t)part->cache->ratio;
    tensor *found = ggml_get_rows(
        ctx, ggml_reshape_2d(ctx, cells, cells->ne[0] * n_cells, cells->ne[1] / n_cells), pieces);
    return builder_dense(b, ggml_view_2d(ctx, found, (int64_t)part->cache->head_width,
                                         ggml_nelements(found) / kept_width,
                                         (size_t)kept_width * sizeof(float), 0));
}

/* I32 [chosen, rows]; or, where the item sees all that it has, floats that nothing reads. */
static tensor *choose_for_item(builder *b, size_t item, tensor *queries, tensor *weights) {
    ggml_context *ctx = b->ctx;
    const compress_part part = compress_part_of(b->net, b->p, b->index, item);
    if (part.n_chosen == 0) {
        const int64_t width = (int64_t)part.op->dst.width;
        return ggml_fill(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, width, (int64_t)part.n_rows),
                         0);
    }
    tensor *keys = gather_entries(b, &part, compress_input_part(b, COMPRESS_ENTRIES, item));
    tensor *scores = choose_scores(b, keys, heads_of(b, queries, &part), rows_of(b, weights, &part),
                                   compress_input_part(b, COMPRESS_ENTRY_MASK, item));
    return ggml_top_k(ctx, scores, (int)part.n_chosen);
}

void build_compressed_choice(builder *b, const op *o) {
    const size_t n_items = b->p->shape.n_recurrences;
    tensor *queries = pieces_read(b, o->src);
    tensor *weights = pieces_read(b, o->choose.weights);
    tensor *joined = NULL;
    for (size_t item = 0; item < n_items; item++) {
        tensor *chosen = choose_for_item(b, item, queries, weights);
        joined = join(b, joined, n_items > 1 ? as_type(b, chosen, GGML_TYPE_F32) : chosen, 1);
    }
    pieces_store(b, joined);
}

/* What one item attends over. With `gathers`, each row has its own along the last dimension. */
typedef struct {
    tensor *keys, *mask;
} key_set;

static key_set window_keys(builder *b, const compress_part *part, size_t item) {
    ggml_context *ctx = b->ctx;
    tensor *ring = builder_latest(b, b->net->planes[layout_cache_plane(part->op->attention.cache)]);
    key_set set = {ggml_get_rows(ctx, ring, compress_input_part(b, COMPRESS_WINDOW, item)),
                   compress_input_part(b, COMPRESS_WINDOW_MASK, item)};
    const int64_t n_rows = (int64_t)part->n_rows;
    if (part->gathers && n_rows > 1) {
        set.keys = ggml_repeat_4d(ctx, set.keys, set.keys->ne[0], set.keys->ne[1], 1, n_rows);
        set.mask = ggml_reshape_4d(ctx, set.mask, set.mask->ne[0], 1, 1, n_rows);
    }
    return set;
}

static key_set entry_keys(builder *b, const compress_part *part, size_t item) {
    ggml_context *ctx = b->ctx;
    tensor *pieces = compress_input_part(b, COMPRESS_ENTRIES, item);
    tensor *mask = compress_input_part(b, COMPRESS_ENTRY_MASK, item);
    if (part->n_chosen == 0) {
        return (key_set){gather_entries(b, part, pieces), mask};
    }
    const int64_t n_rows = (int64_t)part->n_rows;
    const int64_t n_chosen = (int64_t)part->n_chosen;
    const int64_t n_entries = mask->ne[0];
    tensor *chosen =
        as_type(b, rows_of(b, pieces_read(b, part->op->attention.chosen), part), GGML_TYPE_I32);
    if (part->gathers) {
        pieces = ggml_get_rows(ctx, ggml_reshape_2d(ctx, pieces, 1, n_entries),
                               ggml_reshape_1d(ctx, chosen, n_chosen * n_rows));
        tensor *keys = gather_entries(b, part, ggml_reshape_1d(ctx, pieces, n_chosen * n_rows));
        mask = ggml_get_rows(ctx, ggml_reshape_3d(ctx, mask, 1, n_entries, n_rows), chosen);
        return (key_set){
            ggml_reshape_4d(ctx, keys, keys->ne[0], n_chosen, 1, n_rows),
            ggml_cast(ctx, ggml_reshape_4d(ctx, mask, n_chosen, 1, 1, n_rows), GGML_TYPE_F16)};
    }
    tensor *terms = ggml_set_rows(
        ctx,
        ggml_fill(ctx, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 1, n_entries, n_rows), -INFINITY),
        ggml_fill(ctx, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 1, n_chosen, n_rows), 0), chosen);
    return (key_set){gather_entries(b, part, pieces),
                     ggml_add(ctx, mask, ggml_reshape_2d(ctx, terms, n_entries, n_rows))};
}

static tensor *attend_item(builder *b, size_t item, tensor *queries) {
    ggml_context *ctx = b->ctx;
    const op *o = builder_op(b);
    const compress_part part = compress_part_of(b->net, b->p, b->index, item);
    const key_set window = window_keys(b, &part, item);
    const key_set entries = entry_keys(b, &part, item);
    tensor *keys = ggml_cast(ctx, ggml_concat(ctx, window.keys, entries.keys, 1), GGML_TYPE_F16);
    tensor *q = heads_of(b, queries, &part);
    q = part.gathers ? ggml_reshape_4d(ctx, q, q->ne[0], 1, q->ne[1], q->ne[2])
                     : ggml_permute(ctx, q, 0, 2, 1, 3);
    tensor *mixed =
        ggml_flash_attn_ext(ctx, q, keys, keys, ggml_concat(ctx, window.mask, entries.mask, 0),
                            o->attention.scale, 0, 0);
    ggml_flash_attn_ext_add_sinks(mixed, builder_weight(b, o->attention.sinks));
    sum_in_floats(mixed);
    if (part.n_chosen > 0 && !part.gathers && ggml_flash_attn_ext_set_n_kv_max != NULL) {
        const size_t n_seen = program_cache_of(b->net->l->prog, o)->window + part.n_chosen;
        ggml_flash_attn_ext_set_n_kv_max(mixed, (int32_t)n_seen);
    }
    return ggml_reshape_2d(ctx, mixed, (int64_t)o->dst.width, (int64_t)part.n_rows);
}

void build_compressed_attention(builder *b, const op *o) {
    tensor *queries = pieces_read(b, o->src);
    tensor *joined = NULL;
    for (size_t item = 0; item < b->p->shape.n_recurrences; item++) {
        joined = join(b, joined, attend_item(b, item, queries), 1);
    }
    pieces_store(b, joined);
}
