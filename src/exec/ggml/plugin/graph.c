/* graph.c: walks a pass, and cuts it into segments where the device changes or the host's experts
 * come in. */
#include "exec/ggml/plugin/builder.h"

enum {
    AREA_ALIGNMENT_BYTES = 256,
    NODES_PER_OP = 12,
    NODES_PER_LARGE_OP = 48,
    NODES_PER_RECURRENCE = 40,
    NODES_PER_GROUP = 10,
};

static size_t count_live_bound(const program *prog) {
    return 4 * prog->n_buffers + 32;
}

/* Of the ops that take some for each stream, tap, head or row of a block. */
static size_t count_more_nodes(const program *prog, const op *o, size_t n_groups,
                               size_t n_recurrences) {
    if (o->kind == OP_MERGE) {
        return NODES_PER_OP + 2 * o->src.width / o->dst.width;
    }
    if (o->kind == OP_BLOCK_CONVOLVE) {
        return NODES_PER_OP * o->block_convolve.kernels->dims[1];
    }
    if (o->kind == OP_COMPRESS || (o->kind == OP_ATTENTION && o->attention.has_compressed)) {
        return NODES_PER_LARGE_OP * n_recurrences;
    }
    if (o->kind == OP_CHOOSE && o->choose.pooling == POOLING_DONE) {
        return (NODES_PER_LARGE_OP + 8 * o->choose.weights.width) * n_recurrences;
    }
    if (o->kind == OP_CONVOLVE) {
        return (2 * NODES_PER_OP + 4 * o->convolve.weights->dims[0]) * n_recurrences;
    }
    if (o->kind == OP_CHOOSE) {
        const kv_shape *index = &prog->caches[o->choose.cache];
        return 2 * index->block_rows +
               (3 * NODES_PER_OP + 7 * o->src.width / op_index_width(o)) * n_groups;
    }
    if (o->kind == OP_ATTENTION && o->attention.chosen.width > 0) {
        return 2 * NODES_PER_OP * n_groups;
    }
    return o->kind == OP_SPREAD || o->kind == OP_MATCH ? NODES_PER_OP : hyper_nodes_bound(o);
}

size_t graph_node_bound(const network *net, size_t begin, size_t end, size_t n_recurrences) {
    const program *prog = net->l->prog;
    const size_t n_groups = size_min(net->l->limits.max_sequences, MAX_ATTENTION_GROUPS);
    size_t n_nodes = 4 * count_live_bound(prog);
    for (const op *o = prog->ops + begin; o < prog->ops + end; o++) {
        n_nodes +=
            op_describe(o).is_row_op || o->kind == OP_MATMUL ? NODES_PER_OP : NODES_PER_LARGE_OP;
        n_nodes += o->kind == OP_ROUTE ? NODES_PER_LARGE_OP : 0;
        n_nodes += o->kind == OP_EXPERTS ? 2 * o->experts.n_used : 0;
        n_nodes += o->kind == OP_ATTENTION ? NODES_PER_GROUP * n_groups : 0;
        n_nodes += count_more_nodes(prog, o, n_groups, n_recurrences);
        n_nodes +=
            o->kind == OP_DELTANET || o->kind == OP_SCAN ? NODES_PER_RECURRENCE * n_recurrences : 0;
    }
    return n_nodes;
}

tensor *area_place(const area *a, size_t offset_bytes, tensor *t) {
    if (a->buffer != NULL) {
        uint8_t *base = ggml_backend_buffer_get_base(a->buffer);
        ggml_backend_tensor_alloc(a->buffer, t, base + offset_bytes);
    } else {
        t->buffer = a->stand_in;
    }
    return t;
}

static size_t padded_bytes(const tensor *t) {
    return size_round_up(ggml_nbytes(t), AREA_ALIGNMENT_BYTES);
}

tensor *builder_input(builder *b, input_kind kind, size_t which, enum ggml_type type, int64_t width,
                      int64_t n_rows) {
    step_graphs *p = b->p;
    const size_t device = b->current->device;
    for (const graph_input *in = p->inputs; in < p->inputs + p->n_inputs; in++) {
        if (in->kind == kind && in->which == which && in->device == device) {
            return in->values;
        }
    }
    ASSERT(p->n_inputs < MAX_GRAPH_INPUTS);
    tensor *values = ggml_new_tensor_2d(b->ctx, type, width, n_rows);
    p->inputs[p->n_inputs++] = (graph_input){kind, which, device, p->input_bytes[device], values};
    area_place(&b->net->inputs[device], p->input_bytes[device], values);
    p->input_bytes[device] += padded_bytes(values);
    return values;
}

tensor *builder_weight(const builder *b, const tensor_info *source) {
    op_tensor sources[MAX_OP_TENSORS];
    for (size_t i = op_tensors(builder_op(b), sources); i-- > 0;) {
        if (sources[i].tensor == source) {
            return b->net->parts[b->index].tensors[i];
        }
    }
    return NULL;
}

size_t graph_segment_end(const builder *b, size_t begin, size_t device) {
    const layout *l = b->net->l;
    const step_shape *shape = &b->p->shape;
    size_t end = begin;
    while (end < l->prog->passes[shape->pass].op_end && l->places[end].device == device &&
           (shape->is_replay || !l->places[end].is_native)) {
        end++;
    }
    return end;
}

void graph_open_segment(builder *b, size_t begin, size_t end, size_t device) {
    const size_t n_nodes = graph_node_bound(b->net, begin, end, b->p->shape.n_recurrences);
    b->current = &b->p->segments[b->p->n_segments++];
    *b->current =
        (segment){.graph = ggml_new_graph_custom(b->ctx, n_nodes, false), .device = device};
}

static void open_segment(builder *b, size_t begin, size_t device) {
    graph_open_segment(b, begin, graph_segment_end(b, begin, device), device);
}

static void keep_outputs(builder *b) {
    const int64_t n_kept = (int64_t)b->p->shape.n_logits;
    if (n_kept == b->n_rows) {
        return;
    }
    pieces_keep_live(b, b->index);
    tensor *rows = builder_input(b, INPUT_OUTPUT_ROWS, 0, GGML_TYPE_I32, n_kept, 1);
    for (piece *p = b->pieces; p < b->pieces + b->n_pieces; p++) {
        p->values = ggml_get_rows(b->ctx, builder_dense(b, p->values), rows);
    }
    b->n_rows = n_kept;
}

void graph_build_on_device(builder *b, const op *o) {
    switch (o->kind) {
    case OP_EMBED:
        pieces_store(b, build_embed(b, o));
        break;
    case OP_IMAGE:
        build_image(b, o);
        break;
    case OP_NORM:
        pieces_store(b, build_norm(b, o));
        break;
    case OP_ROPE:
        pieces_store(b, build_rope(b, o));
        break;
    case OP_SCALE:
        pieces_store(b, build_scale(b, o));
        break;
    case OP_GATE:
        pieces_store(b, build_gate(b, o));
        break;
    case OP_SOFTCAP:
        pieces_store(b, build_softcap(b, o));
        break;
    case OP_COPY:
        pieces_store(b, build_copy(b, o));
        break;
    case OP_INPUT:
        pieces_store(b, build_input(b, o));
        break;
    case OP_MATMUL:
        pieces_store(b, build_matmul(b, o));
        break;
    case OP_HEAD_MATMUL:
        pieces_store(b, build_head_matmul(b, o));
        break;
    case OP_FEED_FORWARD:
        pieces_store(b, build_feed_forward(b, o));
        break;
    case OP_EXPERTS:
        pieces_store(b, build_experts(b, o));
        break;
    case OP_ROUTE:
        build_route(b, o);
        break;
    case OP_FEATURE:
        build_feature(b);
        break;
    case OP_ATTENTION:
        if (o->attention.has_compressed) {
            build_compressed_attention(b, o);
        } else {
            build_attention(b);
        }
        break;
    case OP_COMPRESS:
        build_compress(b, o);
        break;
    case OP_DELTANET:
        build_deltanet(b);
        break;
    case OP_NGRAMS:
        pieces_store(b, build_ngrams(b, o));
        break;
    case OP_MERGE:
        pieces_store(b, build_merge(b, o));
        break;
    case OP_SPREAD:
        build_spread(b, o);
        break;
    case OP_MATCH:
        pieces_store(b, build_match(b, o));
        break;
    case OP_BALANCE:
        build_balance(b, o);
        break;
    case OP_BLEND:
        pieces_store(b, build_blend(b, o));
        break;
    case OP_BLOCK_CONVOLVE:
        pieces_store(b, build_block_convolve(b, o));
        break;
    case OP_CONVOLVE:
        build_convolve(b);
        break;
    case OP_SCAN:
        build_scan(b);
        break;
    case OP_CHOOSE:
        (o->choose.pooling == POOLING_DONE ? build_compressed_choice : build_choose)(b, o);
        break;
    case OP_KEEP_OUTPUTS:
        keep_outputs(b);
        break;
    CASE_ENCODER_OPS:
        ASSERT(!"a decoder has no such op");
    }
}

static void build_op(builder *b) {
    if (!handoff_build_experts(b)) {
        handoff_move_to(b, b->net->l->places[b->index].device);
        graph_build_on_device(b, builder_op(b));
    }
}

static tensor *build_output(builder *b, operand o) {
    if (o.width == 0) {
        return NULL;
    }
    tensor *values = pieces_read(b, o);
    if (values->view_src != NULL || values->op == GGML_OP_NONE) {
        values = ggml_cont(b->ctx, values);
    }
    ggml_set_output(values);
    return builder_add(b, values);
}

static void build_logits(builder *b) {
    const operand logits = b->net->l->prog->logits;
    tensor *held = b->net->held_logits;
    if (b->p->shape.holds_logits && b->p->shape.pass == PASS_FULL) {
        tensor *rows = ggml_view_2d(b->ctx, held, held->ne[0], b->n_rows, held->nb[1], 0);
        builder_add(b, ggml_cpy(b->ctx, pieces_read(b, logits), rows));
        return;
    }
    if (b->p->shape.holds_logits) {
        tensor *rows = builder_input(b, INPUT_HELD_ROWS, 0, GGML_TYPE_I32, b->n_rows, 1);
        tensor *earlier = ggml_get_rows(b->ctx, held, rows);
        pieces_write(b, logits, ggml_add(b->ctx, pieces_read(b, logits), earlier));
    }
    b->p->logits = build_output(b, logits);
    if (b->p->shape.n_best > 0) {
        outputs_build_best(b->p, b->current->graph);
    }
}

static void build_pass(builder *b, const pass *running) {
    const bool has_outputs = b->p->shape.n_logits > 0;
    open_segment(b, running->op_begin, b->net->l->places[running->op_begin].device);
    for (b->index = running->op_begin; b->index < running->op_end; b->index++) {
        if (builder_op(b)->kind == OP_KEEP_OUTPUTS && !has_outputs) {
            return;
        }
        build_op(b);
    }
    if (has_outputs) {
        b->p->extra = build_output(b, running->extra);
        build_logits(b);
    }
}

/* Layers do not depend on each other here, so nothing passes between segments. */
static void build_replays(builder *b, const pass *running) {
    size_t last = SIZE_MAX;
    for (b->index = running->op_begin; b->index < running->op_end; b->index++) {
        const size_t device = b->net->l->places[b->index].device;
        if (op_is_recurrent(builder_op(b))) {
            if (device != last) {
                open_segment(b, b->index, device);
            }
            (builder_op(b)->kind == OP_COMPRESS ? build_compress_replay : build_replay)(b);
            last = device;
        }
        last = device == last ? last : SIZE_MAX;
    }
}

void graph_build(const network *net, step_graphs *p) {
    ggml_reset(p->ctx);
    p->n_segments = p->n_inputs = p->max_handoff_bytes = 0;
    p->logits = p->extra = NULL;
    memset(p->input_bytes, 0, sizeof p->input_bytes);
    builder b = {.net = net, .p = p, .ctx = p->ctx, .n_rows = (int64_t)p->shape.n_rows};
    (p->shape.is_replay ? build_replays : build_pass)(&b, &net->l->prog->passes[p->shape.pass]);
}
