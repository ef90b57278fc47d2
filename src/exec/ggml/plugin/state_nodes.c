/* state_nodes.c: the nodes that read and write planes.
 *
 * Backends reorder nodes that no edge ties together. So attention reads a cache through the node
 * that wrote it, and a recurrent op never writes the row that it reads. */
#include <math.h>

#include "exec/ggml/plugin/builder.h"

static const float UNIT_LENGTH_EPSILON = 1e-6f;

/* Some drafters' keys and values overflow f16, to which backends convert any cache. So they are
 * kept this much smaller, and finite: a masked cell that is not spoils every row that passes it. */
static const float DRAFTER_HEADROOM = 64;
static const float LARGEST_F16 = 65504;

enum { RAW, DECAY, STRENGTH };
enum { VIEW_ALIGNMENT_BYTES = 256 };

/* Spreads a head's few large values over all of them. It is its own inverse. */
static tensor *rotate(const builder *b, tensor *heads, weight_type type) {
    if (!ggml_is_quantized((enum ggml_type)type)) {
        return heads;
    }
    tensor *rotation = b->net->parts[b->index].constant;
    const int64_t order = rotation->ne[0];
    tensor *runs =
        ggml_reshape_2d(b->ctx, builder_dense(b, heads), order, ggml_nelements(heads) / order);
    runs = ggml_mul_mat(b->ctx, rotation, runs);
    ggml_mul_mat_set_hint(runs, GGML_HINT_SRC0_IS_HADAMARD);
    return ggml_reshape_3d(b->ctx, runs, heads->ne[0], heads->ne[1], heads->ne[2]);
}

/* As they meet a plane of this type, whose heads are `kept_width` wide. */
static tensor *read_heads(builder *b, operand o, size_t width, size_t kept_width,
                          weight_type type) {
    tensor *heads = pieces_read_groups(b, o, width);
    if (kept_width > width) {
        heads = ggml_pad(b->ctx, builder_dense(b, heads), (int)(kept_width - width), 0, 0, 0);
    }
    return rotate(b, heads, type);
}

static tensor *write_cells(builder *b, size_t plane_index, tensor *rows) {
    const pool_kind kind = b->net->l->planes[plane_index].pool;
    tensor *cells = builder_input(b, INPUT_CELLS, kind, GGML_TYPE_I64, b->n_rows, 1);
    return builder_add(b, ggml_set_rows(b->ctx, b->net->planes[plane_index], rows, cells));
}

static tensor *write_heads(builder *b, size_t plane_index, tensor *heads) {
    if (b->net->l->has_headroom) {
        heads = ggml_scale(b->ctx, builder_dense(b, heads), 1 / DRAFTER_HEADROOM);
        heads = ggml_clamp(b->ctx, heads, -LARGEST_F16, LARGEST_F16);
    }
    if (heads->nb[1] != (size_t)heads->ne[0] * sizeof(float)) {
        heads = ggml_cont(b->ctx, heads);
    }
    return write_cells(
        b, plane_index,
        ggml_view_2d(b->ctx, heads, heads->ne[0] * heads->ne[1], b->n_rows, heads->nb[2], 0));
}

void build_feature(builder *b) {
    write_cells(b, layout_feature_plane(b->net->l), pieces_read(b, builder_op(b)->src));
}

tensor *builder_latest(const builder *b, tensor *whole) {
    for (int i = ggml_graph_n_nodes(b->current->graph); i-- > 0;) {
        tensor *node = ggml_graph_node(b->current->graph, i);
        if (node->op == GGML_OP_SET_ROWS && node->view_src == whole) {
            return node;
        }
    }
    return whole;
}

static tensor *view_heads(const builder *b, tensor *whole, size_t width, ledger_range cells) {
    return ggml_view_3d(b->ctx, builder_latest(b, whole), (int64_t)width,
                        (int64_t)ledger_range_count(cells), whole->ne[0] / (int64_t)width,
                        whole->nb[1], ggml_row_size(whole->type, (int64_t)width),
                        cells.begin * whole->nb[1]);
}

/* The first op of the pass whose mask is this one's. */
static size_t first_with_same_mask(const builder *b, const op *o) {
    const program *prog = b->net->l->prog;
    size_t i = prog->passes[b->p->shape.pass].op_begin;
    for (const op *other = &prog->ops[i];; other = &prog->ops[++i]) {
        if (other->kind == OP_ATTENTION && other->attention.sees_ahead == o->attention.sees_ahead &&
            other->attention.sees_run == o->attention.sees_run &&
            other->attention.reads_source == o->attention.reads_source &&
            program_cache_of(prog, other)->window == program_cache_of(prog, o)->window) {
            return i;
        }
    }
}

/* `heads` are [width, heads, rows]. */
static tensor *pick_rows(builder *b, tensor *heads, input_kind rows, int64_t n_rows) {
    tensor *flat =
        ggml_reshape_2d(b->ctx, builder_dense(b, heads), heads->ne[0] * heads->ne[1], heads->ne[2]);
    flat = ggml_get_rows(b->ctx, flat, builder_input(b, rows, 0, GGML_TYPE_I32, n_rows, 1));
    return ggml_reshape_3d(b->ctx, flat, heads->ne[0], heads->ne[1], n_rows);
}

tensor *groups_pad(builder *b, tensor *heads) {
    const step_shape *shape = &b->p->shape;
    size_t n_padded = 0;
    for (size_t group = 0; group < shape->n_groups; group++) {
        n_padded += shape->groups[group].n_rows;
    }
    return shape->pads_groups ? pick_rows(b, heads, INPUT_PADDED_ROWS, (int64_t)n_padded) : heads;
}

tensor *groups_unpad(builder *b, tensor *heads) {
    return b->p->shape.pads_groups ? pick_rows(b, heads, INPUT_UNPADDED_ROWS, b->n_rows) : heads;
}

tensor *groups_rows(const builder *b, tensor *padded_heads, size_t group) {
    const step_shape *shape = &b->p->shape;
    tensor *all = padded_heads;
    if (shape->n_groups <= 1) {
        return all;
    }
    size_t offset_bytes = 0;
    for (size_t i = 0; i < group; i++) {
        offset_bytes += shape->groups[i].n_rows * all->nb[2];
    }
    tensor *own =
        ggml_view_3d(b->ctx, all, all->ne[0], all->ne[1], (int64_t)shape->groups[group].n_rows,
                     all->nb[1], all->nb[2], offset_bytes);
    return offset_bytes % VIEW_ALIGNMENT_BYTES == 0 ? own : ggml_cont(b->ctx, own);
}

tensor *groups_mask(builder *b, const op *attention, size_t group) {
    const attention_group *g = &b->p->shape.groups[group];
    const pool_kind kind = state_pool_of(program_cache_of(b->net->l->prog, attention));
    const size_t n_columns = attention_group_columns(g, attention->attention.reads_source, kind);
    return builder_input(b, INPUT_MASK,
                         first_with_same_mask(b, attention) * MAX_ATTENTION_GROUPS + group,
                         GGML_TYPE_F16, (int64_t)n_columns, (int64_t)g->n_rows);
}

static tensor *attend_group(builder *b, const network *owner, size_t group, tensor *q) {
    const op *o = builder_op(b);
    const size_t first = layout_cache_plane(o->attention.cache);
    const attention_group *g = &b->p->shape.groups[group];
    const bool is_source = o->attention.reads_source;
    const pool_kind kind = owner->l->planes[first].pool;
    const ledger_range cells = g->cells[is_source][kind];
    tensor *mask = choose_narrow_mask(b, group, groups_mask(b, o, group));
    tensor *keys = view_heads(b, owner->planes[first], (size_t)q->ne[0], cells);
    const size_t latent_width = owner->l->prog->caches[o->attention.cache].latent_width;
    tensor *values = latent_width > 0
                         ? ggml_view_3d(b->ctx, keys, (int64_t)latent_width, keys->ne[1], 1,
                                        keys->nb[1], keys->nb[2], 0)
                         : view_heads(b, owner->planes[first + 1], (size_t)q->ne[0], cells);
    const float scale = o->attention.scale * (owner->l->has_headroom ? DRAFTER_HEADROOM : 1);
    q = ggml_permute(b->ctx, q, 0, 2, 1, 3);
    tensor *mixed = NULL;
    if (attention_group_is_listed(g, is_source, kind)) {
        tensor *list = builder_input(b, INPUT_CELL_LIST, is_source * MAX_ATTENTION_GROUPS + group,
                                     GGML_TYPE_I32, mask->ne[0], 1);
        mixed = ggml_flash_attn_ext_rows(b->ctx, q, keys, values, mask, list, scale, 0, 0);
    } else {
        mixed = ggml_flash_attn_ext(b->ctx, q, keys, values, mask, scale, 0, 0);
    }
    ggml_flash_attn_ext_add_sinks(mixed, builder_weight(b, o->attention.sinks));
    sum_in_floats(mixed);
    choose_bound_cells(b, mixed);
    return mixed;
}

/* Each group over its own cells. */
static tensor *attend(builder *b, const network *owner, tensor *q) {
    const step_shape *shape = &b->p->shape;
    if (shape->n_groups <= 1) {
        return attend_group(b, owner, 0, q);
    }
    q = groups_pad(b, q);
    tensor *joined = NULL;
    for (size_t group = 0; group < shape->n_groups; group++) {
        tensor *mixed = attend_group(b, owner, group, groups_rows(b, q, group));
        if (joined != NULL) {
            joined = ggml_concat(b->ctx, joined, mixed, 2);
        } else {
            /* A result may own an f16 copy of the cells, of which there is room for one. */
            joined = layout_expands_cache(owner->l) ? ggml_cont(b->ctx, mixed) : mixed;
        }
    }
    return groups_unpad(b, joined);
}

void build_attention(builder *b) {
    const op *o = builder_op(b);
    const network *owner = o->attention.reads_source ? b->net->target : b->net;
    const size_t first = layout_cache_plane(o->attention.cache);
    const plane *planes = &owner->l->planes[first];
    const size_t width = program_cache_of(b->net->l->prog, o)->head_width;
    const size_t kept_width = layout_head_width(owner->l, o->attention.cache);
    tensor *q = o->src.width > 0 ? read_heads(b, o->src, width, kept_width, planes[0].type) : NULL;
    if (q != NULL && o->attention.temperature.strength != 0) {
        tensor *factors = builder_input(b, INPUT_TEMPERATURES, first_with_same_mask(b, o),
                                        GGML_TYPE_F32, 1, b->n_rows);
        q = ggml_mul(b->ctx, q, ggml_reshape_3d(b->ctx, factors, 1, 1, b->n_rows));
    }
    const bool is_latent = program_cache_of(b->net->l->prog, o)->latent_width > 0;
    if (is_latent) {
        write_heads(b, first, read_heads(b, o->attention.k, width, kept_width, planes[0].type));
    } else if (o->attention.k.width > 0) {
        tensor *v = read_heads(b, o->attention.v, width, kept_width, planes[1].type);
        if (q != NULL) {
            builder_add(b, q);
        }
        builder_add(b, v);
        write_heads(b, first, read_heads(b, o->attention.k, width, kept_width, planes[0].type));
        write_heads(b, first + 1, v);
    }
    if (q == NULL) {
        return;
    }
    tensor *mixed = rotate(b, attend(b, owner, q), planes[!is_latent].type);
    if (owner->l->has_headroom) {
        mixed = ggml_scale(b->ctx, mixed, DRAFTER_HEADROOM);
    }
    if (kept_width > width && !is_latent) {
        mixed = ggml_view_3d(b->ctx, mixed, (int64_t)width, mixed->ne[1], b->n_rows, mixed->nb[1],
                             mixed->nb[2], 0);
    }
    pieces_store(b, mixed);
}

static tensor *view_rows(const builder *b, tensor *all, int64_t first, int64_t n_rows) {
    return ggml_view_2d(b->ctx, all, all->ne[0], n_rows, all->nb[1], (size_t)first * all->nb[1]);
}

/* In memory of their own, unless they are the first, since rows may begin at any offset. */
static tensor *take_rows(const builder *b, tensor *all, int64_t first, int64_t n_rows) {
    tensor *rows = n_rows == all->ne[1] ? all : view_rows(b, all, first, n_rows);
    return first == 0 ? rows : ggml_cont(b->ctx, rows);
}

static tensor *state_before(const builder *b, tensor *copies, recurrence r) {
    return r.from != NO_ROW ? view_rows(b, copies, r.from, 1)
                            : ggml_fill(b->ctx, view_rows(b, copies, r.to, 1), 0);
}

/* [channels, rows], before the activation. */
static tensor *convolve(const builder *b, size_t state, tensor *taps, tensor *raw, recurrence r) {
    ggml_context *ctx = b->ctx;
    tensor *copies = b->net->planes[layout_state_plane(b->net->l, state) + 1];
    const int64_t n_channels = raw->ne[0];
    const int64_t n_kept = copies->ne[0] / n_channels;
    tensor *kept = ggml_reshape_2d(ctx, state_before(b, copies, r), n_kept, n_channels);
    tensor *all = ggml_concat(ctx, kept, ggml_transpose(ctx, raw), 0);
    tensor *last =
        ggml_view_2d(ctx, all, n_kept, n_channels, all->nb[1], (size_t)r.n_rows * sizeof(float));
    builder_add(b, ggml_cpy(ctx, last, view_rows(b, copies, r.to, 1)));
    return ggml_ssm_conv(ctx, all, taps);
}

static tensor *view_head_range(const builder *b, tensor *x, int64_t width, int64_t first,
                               int64_t n_heads, int64_t n_rows, size_t row_bytes) {
    const size_t head_bytes = (size_t)width * sizeof(float);
    return ggml_view_3d(b->ctx, x, width, n_heads, n_rows, head_bytes, row_bytes,
                        (size_t)first * head_bytes);
}

static tensor *joined_taps(const builder *b, const op *o) {
    tensor *taps = builder_weight(b, o->deltanet.conv);
    if (o->deltanet.key_conv == NULL) {
        return taps;
    }
    taps = ggml_concat(b->ctx, taps, builder_weight(b, o->deltanet.key_conv), 2);
    taps = ggml_concat(b->ctx, taps, builder_weight(b, o->deltanet.value_conv), 2);
    return ggml_reshape_2d(b->ctx, taps, taps->ne[0], taps->ne[2]);
}

/* One item's rows through the layer: [value_width, value heads, rows]. */
static tensor *recur(const builder *b, const op *o, tensor *const inputs[3], recurrence r) {
    ggml_context *ctx = b->ctx;
    const recurrent_shape *s = &b->net->l->prog->states[o->deltanet.state];
    const int64_t width = (int64_t)s->value_width;
    const int64_t n_heads = (int64_t)s->n_value_heads;
    int64_t n_keyed = (int64_t)s->n_key_heads;
    tensor *mixed =
        ggml_silu(ctx, convolve(b, o->deltanet.state, joined_taps(b, o), inputs[RAW], r));
    tensor *v = view_head_range(b, mixed, width, 2 * n_keyed, n_heads, r.n_rows, mixed->nb[1]);
    tensor *qk = view_head_range(b, mixed, width, 0, 2 * n_keyed, r.n_rows, mixed->nb[1]);
    qk = ggml_scale(ctx, ggml_rms_norm(ctx, qk, UNIT_LENGTH_EPSILON / (float)width),
                    1 / sqrtf((float)width));
    if (!o->deltanet.heads_tiled && n_keyed < n_heads) {
        qk = ggml_repeat_4d(ctx, ggml_reshape_4d(ctx, qk, width, 1, 2 * n_keyed, r.n_rows), width,
                            n_heads / n_keyed, 2 * n_keyed, r.n_rows);
        n_keyed = n_heads;
    }
    const size_t qk_bytes = (size_t)(2 * n_keyed * width) * sizeof(float);
    tensor *copies = b->net->planes[layout_state_plane(b->net->l, o->deltanet.state)];
    tensor *both = delta_rule(
        ctx, view_head_range(b, qk, width, 0, n_keyed, r.n_rows, qk_bytes),
        view_head_range(b, qk, width, n_keyed, n_keyed, r.n_rows, qk_bytes), v,
        ggml_reshape_3d(ctx, inputs[DECAY], inputs[DECAY]->ne[0] / n_heads, n_heads, r.n_rows),
        ggml_reshape_3d(ctx, inputs[STRENGTH], 1, n_heads, r.n_rows), state_before(b, copies, r));
    const size_t row_bytes = (size_t)(n_heads * width) * sizeof(float);
    tensor *after = ggml_view_1d(ctx, both, copies->ne[0], (size_t)r.n_rows * row_bytes);
    builder_add(b, ggml_cpy(ctx, after, view_rows(b, copies, r.to, 1)));
    return view_head_range(b, both, width, 0, n_heads, r.n_rows, row_bytes);
}

/* One item's rows through OP_SCAN: [value_width, value heads, rows]. */
static tensor *scan(const builder *b, const op *o, tensor *src, tensor *steps, recurrence r) {
    ggml_context *ctx = b->ctx;
    const recurrent_shape *s = &b->net->l->prog->states[o->scan.state];
    const int64_t width = (int64_t)s->value_width;
    const int64_t key_width = (int64_t)s->key_width;
    const int64_t n_heads = (int64_t)s->n_value_heads;
    const int64_t n_groups = (int64_t)s->n_key_heads;
    const size_t row_bytes = o->dst.width * sizeof(float);
    tensor *x = view_head_range(b, src, width, 0, n_heads, r.n_rows, src->nb[1]);
    tensor *keyed[2];
    for (size_t i = 0; i < COUNT_OF(keyed); i++) {
        const size_t head_bytes = s->key_width * sizeof(float);
        keyed[i] = ggml_view_3d(ctx, src, key_width, n_groups, r.n_rows, head_bytes, src->nb[1],
                                row_bytes + i * s->n_key_heads * head_bytes);
    }
    tensor *copies = b->net->planes[layout_state_plane(b->net->l, o->scan.state)];
    tensor *before = ggml_reshape_3d(ctx, state_before(b, copies, r), key_width, width, n_heads);
    tensor *both = scan_rule(ctx, before, b->net->parts[b->index].constant, x, steps,
                             builder_weight(b, o->scan.decay_rate), keyed[0], keyed[1]);
    tensor *after = ggml_view_1d(ctx, both, copies->ne[0], (size_t)r.n_rows * row_bytes);
    builder_add(b, ggml_cpy(ctx, after, view_rows(b, copies, r.to, 1)));
    return ggml_add(ctx, view_head_range(b, both, width, 0, n_heads, r.n_rows, row_bytes),
                    ggml_mul(ctx, x, builder_weight(b, o->scan.skip)));
}

/* The rows that OP_CONVOLVE has kept, and then the item's. It keeps the last of these. */
static tensor *extend_rows(const builder *b, const op *o, tensor *rows, recurrence r) {
    tensor *copies = b->net->planes[layout_state_plane(b->net->l, o->convolve.state) + 1];
    const int64_t n_kept = copies->ne[0] / rows->ne[0];
    tensor *kept = ggml_reshape_2d(b->ctx, state_before(b, copies, r), rows->ne[0], n_kept);
    tensor *all = ggml_concat(b->ctx, kept, rows, 1);
    builder_add(
        b, ggml_cpy(b->ctx, view_rows(b, all, r.n_rows, n_kept), view_rows(b, copies, r.to, 1)));
    return all;
}

/* Whether every backend has one kernel for this OP_CONVOLVE. */
static bool has_kernel(const op *o) {
    return o->convolve.dilation == 1 && o->convolve.weights->dims[0] == 4 &&
           o->src.width % 128 == 0;
}

static tensor *convolve_by_taps(const builder *b, const op *o, tensor *rows, recurrence r) {
    ggml_context *ctx = b->ctx;
    tensor *taps = ggml_cont(ctx, ggml_transpose(ctx, builder_weight(b, o->convolve.weights)));
    tensor *all = extend_rows(b, o, builder_dense(b, rows), r);
    tensor *sum = NULL;
    for (int64_t tap = 0; tap < taps->ne[1]; tap++) {
        tensor *seen = view_rows(b, all, tap * (int64_t)o->convolve.dilation, r.n_rows);
        seen = ggml_mul(ctx, seen, view_rows(b, taps, tap, 1));
        sum = sum != NULL ? ggml_add(ctx, sum, seen) : seen;
    }
    return sum;
}

/* One item's rows through the current op, from the inputs that its tapes hold. */
static tensor *advance(const builder *b, tensor *const inputs[3], recurrence r) {
    const op *o = builder_op(b);
    if (o->kind == OP_DELTANET) {
        return recur(b, o, inputs, r);
    }
    if (o->kind == OP_SCAN) {
        return scan(b, o, inputs[RAW], inputs[DECAY], r);
    }
    tensor *sum = has_kernel(o) ? convolve(b, o->convolve.state,
                                           builder_weight(b, o->convolve.weights), inputs[RAW], r)
                                : convolve_by_taps(b, o, inputs[RAW], r);
    if (o->convolve.bias != NULL) {
        sum = ggml_add(b->ctx, sum, builder_weight(b, o->convolve.bias));
    }
    return ggml_silu(b->ctx, sum);
}

/* `all` are the inputs of the whole step, NULL where the op has no tape. */
static void advance_items(builder *b, tensor *const all[3]) {
    const int row_dim = builder_op(b)->kind == OP_CONVOLVE ? 1 : 2;
    tensor *joined = NULL;
    int64_t first = 0;
    for (size_t i = 0; i < b->p->shape.n_recurrences; i++) {
        const recurrence r = b->p->recurrences[i];
        tensor *inputs[3] = {0};
        for (size_t t = 0; t < COUNT_OF(inputs) && all[t] != NULL; t++) {
            inputs[t] = take_rows(b, all[t], first, r.n_rows);
            if (r.tape_row != NO_ROW) {
                tensor *tape = b->net->parts[b->index].tapes[t];
                builder_add(b,
                            ggml_cpy(b->ctx, inputs[t], view_rows(b, tape, r.tape_row, r.n_rows)));
            }
        }
        tensor *result = advance(b, inputs, r);
        joined = joined != NULL ? ggml_concat(b->ctx, joined, result, row_dim) : result;
        first += r.n_rows;
    }
    pieces_store(b, joined);
}

static tensor *build_log_decays(builder *b, const op *o) {
    ggml_context *ctx = b->ctx;
    tensor *a = ggml_add(ctx, builder_dense(b, pieces_read(b, o->deltanet.a)),
                         builder_weight(b, o->deltanet.a_bias));
    tensor *rates = builder_weight(b, o->deltanet.decay_rate);
    if (o->deltanet.a.width == o->deltanet.b.width) {
        return ggml_mul(ctx, ggml_softplus(ctx, a), rates);
    }
    const float lowest = o->deltanet.lowest_log_decay;
    tensor *logs = ggml_reshape_3d(ctx, a, a->ne[0] / rates->ne[0], rates->ne[0], b->n_rows);
    logs = ggml_mul(ctx, lowest != 0 ? logs : ggml_softplus(ctx, logs),
                    ggml_reshape_2d(ctx, rates, 1, rates->ne[0]));
    if (lowest != 0) {
        logs = ggml_scale(ctx, ggml_sigmoid(ctx, ggml_scale(ctx, logs, -1)), lowest);
    }
    return ggml_reshape_2d(ctx, logs, a->ne[0], b->n_rows);
}

void build_deltanet(builder *b) {
    const op *o = builder_op(b);
    tensor *const all[] = {
        [RAW] = pieces_read(b, o->src),
        [DECAY] = build_log_decays(b, o),
        [STRENGTH] = build_activation(b, ACTIVATION_SIGMOID, pieces_read(b, o->deltanet.b), NULL),
    };
    advance_items(b, all);
}

void build_convolve(builder *b) {
    advance_items(b, (tensor *const[3]){pieces_read(b, builder_op(b)->src)});
}

void build_scan(builder *b) {
    const op *o = builder_op(b);
    tensor *steps = ggml_add(b->ctx, builder_dense(b, pieces_read(b, o->scan.steps)),
                             builder_weight(b, o->scan.step_bias));
    advance_items(b, (tensor *const[3]){[RAW] = pieces_read(b, o->src), [DECAY] = steps});
}

void build_replay(builder *b) {
    const recurrence r = b->p->recurrences[0];
    tensor *const *tapes = b->net->parts[b->index].tapes;
    tensor *inputs[3] = {0};
    for (size_t t = 0; t < COUNT_OF(inputs) && tapes[t] != NULL; t++) {
        inputs[t] = take_rows(b, tapes[t], r.tape_row, r.n_rows);
    }
    advance(b, inputs, r);
}
