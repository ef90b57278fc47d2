/* handoff_nodes.c: ends segments, and builds what a device does around the host's experts. */
#include "exec/ggml/expert_memory.h"
#include "exec/ggml/plugin/builder.h"

enum { PLACE_ALIGNMENT_BYTES = 256, MAX_OPS_AHEAD = 16 };

static size_t bytes_of(const builder *b, size_t width) {
    return width * (size_t)b->n_rows * sizeof(float);
}

static void note_extent(builder *b) {
    const area *a = &b->net->handoffs[b->current->device];
    b->half_bytes = size_max(b->half_bytes, b->current->handoff_bytes);
    b->p->max_handoff_bytes = b->half_bytes + b->lasting_bytes;
    ASSERT(a->buffer == NULL || b->p->max_handoff_bytes <= a->n_bytes);
}

/* In the half that the current segment writes. */
static handoff_place take_place(builder *b, size_t width) {
    const handoff_place place = {b->current->handoff_bytes, bytes_of(b, width)};
    b->current->handoff_bytes += size_round_up(place.n_bytes, PLACE_ALIGNMENT_BYTES);
    note_extent(b);
    return place;
}

static size_t address_of(const builder *b, size_t device, size_t half, handoff_place place) {
    return half * b->net->handoffs[device].n_bytes + place.offset_bytes;
}

static tensor *leaf_at(const builder *b, size_t device, size_t address, enum ggml_type type,
                       size_t width) {
    return area_place(&b->net->handoffs[device], address,
                      ggml_new_tensor_2d(b->ctx, type, (int64_t)width, b->n_rows));
}

/* The node that can write these values straight to another place; or NULL. */
static tensor *movable_node(const builder *b, tensor *values) {
    const size_t device = b->current->device;
    ggml_backend_dev_t handle = b->net->set->handles[device];
    tensor *node = values;
    while (node->op == GGML_OP_RESHAPE) {
        node = node->src[0];
    }
    const bool may_run_elsewhere =
        (b->p->shape.offloads && device == backends_host(b->net->set) && b->net->offloads_layers) ||
        !ggml_backend_dev_supports_op(handle, node);
    const bool is_plain = node->op != GGML_OP_NONE && node->view_src == NULL &&
                          node->type == GGML_TYPE_F32 && !(node->flags & GGML_TENSOR_FLAG_OUTPUT);
    return is_plain && !may_run_elsewhere &&
                   ggml_backend_buft_get_alloc_size(ggml_backend_dev_buffer_type(handle), node) ==
                       ggml_nbytes(values)
               ? node
               : NULL;
}

static void write_to(builder *b, tensor *values, size_t address, size_t width) {
    const size_t device = b->current->device;
    tensor *node = movable_node(b, values);
    if (node != NULL) {
        ggml_set_output(node); /* so that no fusion skips it */
        builder_add(b, area_place(&b->net->handoffs[device], address, node));
    } else {
        builder_add(b, ggml_cpy(b->ctx, values, leaf_at(b, device, address, GGML_TYPE_F32, width)));
    }
}

static void move_pieces(builder *b, const tensor *from, tensor *to, piece_home home) {
    for (piece *p = b->pieces; p < b->pieces + b->n_pieces; p++) {
        if (p->values == from) {
            p->values = to;
            p->home = home;
        }
    }
}

static piece_home current_half(const builder *b) {
    return b->current->half == 0 ? HOME_FIRST_HALF : HOME_SECOND_HALF;
}

/* Later segments find the values on `device`. */
static handoff_place keep_in_half(builder *b, tensor *values, size_t width, size_t device) {
    const segment *s = b->current;
    const handoff_place place = take_place(b, width);
    write_to(b, values, address_of(b, s->device, s->half, place), width);
    tensor *kept = leaf_at(b, device, address_of(b, device, s->half, place), GGML_TYPE_F32, width);
    move_pieces(b, values, kept, current_half(b));
    return place;
}

static void keep_for_good(builder *b, const piece *p) {
    const size_t device = b->current->device;
    b->lasting_bytes += size_round_up(bytes_of(b, p->width), PLACE_ALIGNMENT_BYTES);
    note_extent(b);
    const size_t address = b->net->handoffs[device].n_bytes - b->lasting_bytes;
    write_to(b, p->values, address, p->width);
    move_pieces(b, p->values, leaf_at(b, device, address, GGML_TYPE_F32, p->width), HOME_LASTING);
}

/* Every piece goes where the next segment, on `device`, can read it. */
static void keep_pieces(builder *b, size_t device) {
    const bool stays = device == b->current->device;
    for (const piece *p = b->pieces; p < b->pieces + b->n_pieces; p++) {
        if (p->home == current_half(b) || (stays && p->home == HOME_LASTING)) {
            continue;
        }
        if (stays && p->home != HOME_NONE) {
            keep_for_good(b, p);
        } else {
            keep_in_half(b, p->values, p->width, device);
        }
    }
}

/* For the ops from `begin` on, which write the other half. */
static void open_next(builder *b, size_t begin, size_t device) {
    const size_t half = 1 - b->current->half;
    graph_open_segment(b, begin, graph_segment_end(b, begin, device), device);
    b->current->half = half;
}

void handoff_move_to(builder *b, size_t device) {
    if (device != b->current->device) {
        pieces_keep_live(b, b->index);
        keep_pieces(b, device);
        open_next(b, b->index, device);
    }
}

static bool touches(const op *o, operand columns) {
    const op_info info = op_describe(o);
    bool is_touched = operands_overlap(info.writes, columns);
    for (size_t i = 0; i < MAX_OP_READS; i++) {
        is_touched |= operands_overlap(info.reads[i], columns);
    }
    return is_touched;
}

static bool may_run_beside(const builder *b, size_t index, size_t experts) {
    const layout *l = b->net->l;
    const pass *running = &l->prog->passes[b->p->shape.pass];
    return index >= running->op_begin && index < running->op_end &&
           l->places[index].device == l->places[experts].device && !l->places[index].is_native &&
           l->prog->ops[index].kind != OP_KEEP_OUTPUTS && l->prog->ops[index].kind != OP_ROUTE;
}

/* The host's next experts, if the ops between here and their route leave their inputs as they are;
 * or SIZE_MAX. */
static size_t find_ready_experts(const builder *b) {
    const layout *l = b->net->l;
    const op *ops = l->prog->ops;
    const size_t end = size_min(b->index + MAX_OPS_AHEAD, l->prog->n_ops);
    size_t experts = b->index;
    while (experts < end && ops[experts].kind != OP_EXPERTS) {
        experts++;
    }
    if (experts == end || !l->places[experts].is_native) {
        return SIZE_MAX;
    }
    for (size_t i = b->index; i + 1 < experts; i++) {
        const operand written = op_describe(&ops[i]).writes;
        if (!may_run_beside(b, i, experts) || operands_overlap(written, ops[experts].src) ||
            operands_overlap(written, ops[experts - 1].src)) {
            return SIZE_MAX;
        }
    }
    return experts;
}

/* The first op that must wait for the experts. */
static size_t find_join(const builder *b, size_t experts) {
    const op *ops = b->net->l->prog->ops;
    size_t join = experts + 1;
    while (may_run_beside(b, join, experts) && !touches(&ops[join], ops[experts].dst)) {
        join++;
    }
    return join;
}

static experts_mode choose_mode(const builder *b, size_t experts) {
    if (b->p->shape.offloads && b->net->offloads_experts &&
        (size_t)b->n_rows == b->p->shape.n_rows) {
        return EXPERTS_SENT;
    }
    return b->net->l->places[experts].n_cache_slots > 0 && b->n_rows <= MAX_CACHED_ROWS
               ? EXPERTS_CACHED
               : EXPERTS_ON_HOST;
}

static handoff_place keep_operand(builder *b, operand o) {
    tensor *values = pieces_read(b, o);
    pieces_write(b, o, values);
    return keep_in_half(b, values, o.width, b->current->device);
}

/* Ends the segment that gives the experts their inputs. Sizes are measured on the largest steps,
 * which are not cached, so those take the room that a cached one needs too. */
static experts_call begin_call(builder *b, size_t experts) {
    const op *o = &b->net->l->prog->ops[experts];
    experts_call call = {choose_mode(b, experts), experts, .n_rows = (size_t)b->n_rows};
    pieces_keep_live(b, b->index);
    call.src = keep_operand(b, o->src);
    call.scores = keep_operand(b, o[-1].src);
    keep_pieces(b, b->current->device);
    call.hits = take_place(b, o->experts.n_used);
    call.slots = take_place(b, o->experts.n_used);
    call.ids = take_place(b, o->experts.n_used);
    call.shares = take_place(b, o->experts.n_used);
    if (call.mode != EXPERTS_SENT) {
        call.result = take_place(b, o->dst.width);
    }
    if (call.mode == EXPERTS_ON_HOST && b->net->l->places[experts].n_cache_slots > 0) {
        take_place(b, o->dst.width);
    }
    return call;
}

static tensor *uploaded(const builder *b, const segment *s, handoff_place place,
                        enum ggml_type type, size_t width) {
    return leaf_at(b, s->device, address_of(b, s->device, s->half, place), type, width);
}

tensor *handoff_matrix(builder *b, const tensor_info *source) {
    experts_call *call = &b->current->experts;
    if (call->mode != EXPERTS_SENT) {
        return builder_weight(b, source);
    }
    ASSERT(call->matrix == NULL);
    const size_t *dims = source->dims;
    call->source = source;
    return call->matrix = ggml_new_tensor_3d(b->ctx, (enum ggml_type)source->type, (int64_t)dims[0],
                                             (int64_t)dims[1], (int64_t)dims[2]);
}

/* Nothing else is in the other half until the experts are done. Returns the address. */
static size_t take_other_half(builder *b, size_t width) {
    const handoff_place place = {0, size_round_up(bytes_of(b, width), PLACE_ALIGNMENT_BYTES)};
    b->half_bytes = size_max(b->half_bytes, place.n_bytes);
    note_extent(b);
    return address_of(b, b->current->device, 1 - b->current->half, place);
}

tensor *handoff_carry(builder *b, tensor *values) {
    const segment *s = b->current;
    if (s->experts.mode != EXPERTS_SENT) {
        return values;
    }
    const size_t width = (size_t)(values->ne[0] * values->ne[1]);
    const size_t address = take_other_half(b, width);
    if (s->experts.is_routed) { /* they are made from what lies there */
        builder_add(b,
                    ggml_cpy(b->ctx, values, leaf_at(b, s->device, address, GGML_TYPE_F32, width)));
    } else {
        write_to(b, values, address, width);
    }
    pieces_keep_live(b, b->index);
    keep_pieces(b, s->device);
    graph_open_segment(b, b->index, find_join(b, b->index), s->device);
    *b->current = (segment){b->current->graph, s->device, s->half, s->handoff_bytes, s->experts};
    b->current->experts.matrix = NULL;
    b->current->experts.is_routed = true;
    return area_place(&b->net->handoffs[s->device], address, ggml_dup_tensor(b->ctx, values));
}

static void build_device_share(builder *b) {
    const op *o = builder_op(b);
    const segment *s = b->current;
    const size_t n_used = o->experts.n_used;
    tensor *ids = uploaded(b, s, s->experts.ids, GGML_TYPE_I32, n_used);
    tensor *shares = uploaded(b, s, s->experts.shares, GGML_TYPE_F32, n_used);
    chosen_experts chosen = {
        .slots = ids,
        .ids = ids,
        .shares = ggml_reshape_3d(b->ctx, shares, 1, (int64_t)n_used, b->n_rows),
    };
    if (s->experts.mode == EXPERTS_CACHED) {
        tensor *hits = uploaded(b, s, s->experts.hits, GGML_TYPE_F32, n_used);
        chosen.hits = ggml_reshape_3d(b->ctx, hits, 1, (int64_t)n_used, b->n_rows);
        chosen.slots = uploaded(b, s, s->experts.slots, GGML_TYPE_I32, n_used);
    }
    pieces_store(b, build_chosen_experts(b, o, &chosen));
}

static void add_host_share(builder *b, const segment *beside) {
    const op *o = &b->net->l->prog->ops[beside->experts.op_index];
    tensor *sum = uploaded(b, beside, beside->experts.result, GGML_TYPE_F32, o->dst.width);
    if (o->accumulate || beside->experts.mode == EXPERTS_CACHED) {
        sum = builder_add(b, ggml_add(b->ctx, sum, pieces_read(b, o->dst)));
    }
    pieces_write(b, o->dst, sum);
}

bool handoff_build_experts(builder *b) {
    const size_t experts = find_ready_experts(b);
    if (experts == SIZE_MAX) {
        return false;
    }
    const size_t device = b->net->l->places[experts].device;
    const size_t join = find_join(b, experts);
    handoff_move_to(b, device);
    const experts_call call = begin_call(b, experts);
    const segment *before = b->current;
    graph_open_segment(b, b->index, join, device);
    segment *beside = b->current;
    *beside = (segment){beside->graph, device, before->half, before->handoff_bytes, call};
    for (; b->index < join; b->index++) {
        if (b->index == experts && call.mode != EXPERTS_ON_HOST) {
            build_device_share(b);
        } else if (b->index != experts && b->index != experts - 1) {
            graph_build_on_device(b, builder_op(b));
        }
    }
    pieces_keep_live(b, join);
    keep_pieces(b, device);
    open_next(b, join, device);
    if (call.mode != EXPERTS_SENT) {
        add_host_share(b, beside);
    }
    b->index = join - 1;
    return true;
}
