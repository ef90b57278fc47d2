/* graph_cache.c: keeps the graphs of recent steps, and runs them.
 *
 * ggml's scheduler remembers one graph. So it is used once for each segment, to optimise it and
 * give its nodes their addresses; after that the graph goes straight to its backend. Only graphs
 * that need the scheduler's own copies between backends are built anew for each step. */
#include "exec/ggml/plugin/graph_cache.h"

#include "base/log.h"
#include "exec/ggml/plugin/notices.h"
#include "exec/ggml/plugin/transfers.h"

enum {
    MAX_CACHED_STEPS = 64,
    GRAPH_BYTES_PER_NODE = 128,
    PADDED_ROWS = 16,
    DRAFTING_STEPS = 64,
    /* CUDA launches a graph's kernels one by one at first, records them in its second run, and
     * replays them from then on. */
    N_COLD_RUNS = 2,
};

struct graph_cache {
    ggml_backend_sched_t scheduler;
    ggml_context *blank_ctx;
    struct ggml_cgraph *blank;
    size_t scratch_bytes[GPU_MAX_DEVICES];
    size_t n_best;
    const step_graphs *latest; /* while the scratch buffer holds its logits */
    uint64_t now;
    step_graphs steps[MAX_CACHED_STEPS];
};

static size_t count_segments(const layout *l) {
    size_t n_segments = 2;
    for (size_t i = 1; i < l->prog->n_ops; i++) {
        n_segments += l->places[i].may_offload; /* a segment for each matrix */
        n_segments += l->places[i].is_native + (l->places[i].device != l->places[i - 1].device);
    }
    return 2 * n_segments;
}

/* Variants 0 and 1 of each pass are its largest steps, and 2 is the largest replay. */
static bool set_largest(const network *net, pass_kind kind, size_t variant, step_graphs *p) {
    const layout *l = net->l;
    const exec_limits *limits = &l->limits;
    const bool is_replay = variant == 2;
    const size_t n_items = is_replay ? 1 : size_min(limits->max_sequences, limits->max_step_rows);
    const bool has_features = net->target != NULL && net->target->l->prog->feature_width > 0;
    p->shape = (step_shape){
        .pass = kind,
        .n_rows = is_replay ? limits->max_step_logits : limits->max_step_rows,
        /* One less than all, so that they are picked. */
        .n_logits = kind == PASS_CONTEXT ? 0
                    : variant == 0
                        ? limits->max_step_logits
                        : size_min(limits->max_step_logits, size_max(limits->max_step_rows - 1, 1)),
        .n_recurrences = l->prog->n_states > 0 ? n_items : 0,
        .holds_logits = kind == PASS_STATELESS && net->held_logits != NULL,
        .n_best = net->graphs->n_best,
        .takes_features = has_features && kind != PASS_STATELESS,
        .takes_inputs = true,
        .offloads = variant == 1 && (net->offloads_experts || net->offloads_layers),
        .is_replay = is_replay,
        .adds_images = limits->image_width > 0,
        .has_axes = limits->image_width > 0 && program_has_grid_positions(l->prog),
    };
    attention_groups_set_largest(net, variant == 1, &p->shape);
    for (size_t i = 0; i < n_items; i++) {
        const size_t n_rows = i > 0 ? 1 : p->shape.n_rows - (n_items - 1);
        const int32_t tape_row = n_rows <= limits->max_step_logits ? 0 : NO_ROW;
        p->recurrences[i] = (recurrence){(int32_t)n_rows, NO_ROW, 0, tape_row};
    }
    return l->prog->passes[kind].op_begin < l->prog->passes[kind].op_end &&
           (!is_replay || l->prog->n_states > 0);
}

static void start_scheduler(const network *net, graph_cache *cache, size_t n_nodes) {
    const backend_set *set = net->set;
    ggml_backend_t backends[GPU_MAX_DEVICES];
    int n_backends = 0;
    for (size_t d = 0; d < set->base.n_devices; d++) {
        if (network_uses(net, d) || d == backends_host(set)) {
            backends[n_backends++] = set->backends[d];
        }
    }
    cache->scheduler = ggml_backend_sched_new(backends, NULL, n_backends, 2 * n_nodes, false, true);
    const size_t n_bytes = 2 * ggml_tensor_overhead() + ggml_graph_overhead_custom(2, false);
    cache->blank_ctx = ggml_init((struct ggml_init_params){.mem_size = n_bytes, .no_alloc = true});
    cache->blank = ggml_new_graph_custom(cache->blank_ctx, 2, false);
    tensor *one = ggml_new_tensor_1d(cache->blank_ctx, GGML_TYPE_F32, 1);
    ggml_build_forward_expand(cache->blank, ggml_scale(cache->blank_ctx, one, 0));
}

static void measure_areas(network *net, step_graphs *p) {
    for (pass_kind kind = 0; kind < PASS_COUNT; kind++) {
        for (size_t variant = 0; variant < 2 && set_largest(net, kind, variant, p); variant++) {
            graph_build(net, p);
            attention_groups_allow_lists(net, p);
            for (size_t d = 0; d < GPU_MAX_DEVICES; d++) {
                net->inputs[d].n_bytes =
                    size_max(net->inputs[d].n_bytes,
                             p->input_bytes[d] +
                                 (p->input_bytes[d] > 0 ? compress_inputs_spare_bytes(net->l) : 0));
                net->handoffs[d].n_bytes = size_max(net->handoffs[d].n_bytes, p->max_handoff_bytes);
            }
        }
    }
}

error_code graph_cache_create(network *net, error_info *err) {
    const layout *l = net->l;
    graph_cache *cache = net->graphs = arena_alloc(net->mem, 1, sizeof *cache);
    if (cache == NULL) {
        return error_memory(err);
    }
    const size_t n_segments = count_segments(l);
    const size_t n_nodes = graph_node_bound(net, 0, l->prog->n_ops, l->limits.max_sequences);
    const size_t n_all = n_nodes + n_segments * graph_node_bound(net, 0, 0, 0);
    const struct ggml_init_params params = {
        .mem_size = n_all * (ggml_tensor_overhead() + GRAPH_BYTES_PER_NODE), .no_alloc = true};
    for (step_graphs *p = cache->steps; p < cache->steps + MAX_CACHED_STEPS; p++) {
        p->recurrences = arena_alloc(net->mem, l->limits.max_sequences, sizeof *p->recurrences);
        p->segments = arena_alloc(net->mem, n_segments, sizeof *p->segments);
        p->ctx = ggml_init(params);
    }
    if (arena_failed(net->mem)) {
        return error_memory(err);
    }
    cache->n_best = outputs_count_best(net);
    start_scheduler(net, cache, n_nodes);
    measure_areas(net, cache->steps);
    return ERROR_NONE;
}

void graph_cache_destroy(graph_cache *cache) {
    if (cache != NULL) {
        ggml_backend_sched_free(cache->scheduler);
        ggml_free(cache->blank_ctx);
        for (size_t i = 0; i < MAX_CACHED_STEPS; i++) {
            ggml_free(cache->steps[i].ctx);
        }
    }
}

static bool is_view(const tensor *node) {
    return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE ||
           node->op == GGML_OP_TRANSPOSE;
}

static error_code fall_back(const network *net, const segment *s, tensor *node, error_info *err) {
    const backend_set *set = net->set;
    const char *device = set->base.devices[s->device].name;
    if (node->view_src != NULL) {
        return error_set(err, ERROR_UNSUPPORTED, "%s cannot write %s: choose other -ctk and -ctv",
                         device, ggml_type_name(node->type));
    }
    notices_fallback(net->set, s->device, node);
    ggml_backend_sched_set_tensor_backend(net->graphs->scheduler, node,
                                          set->backends[backends_host(set)]);
    return ERROR_NONE;
}

static bool scales(ggml_backend_t backend, size_t n_bytes) {
    const size_t n_values = size_div_up(n_bytes, sizeof(float));
    n_bytes = n_values * sizeof(float);
    tensor values = {.type = GGML_TYPE_F32,
                     .ne = {(int64_t)n_values, 1, 1, 1},
                     .nb = {sizeof(float), n_bytes, n_bytes, n_bytes}};
    tensor scaled = values;
    scaled.op = GGML_OP_SCALE;
    scaled.src[0] = &values;
    return ggml_backend_supports_op(backend, &scaled);
}

/* Backends tell only by refusing every op on a tensor of that size. */
static bool is_out_of_reach(ggml_backend_t backend, const tensor *t) {
    return ggml_nbytes(t) > MIB && !scales(backend, ggml_nbytes(t)) && scales(backend, MIB);
}

/* A device may hold a tensor that is too large for it to address. The scheduler then aborts, or
 * copies it to the host in each step. */
static error_code check_operands(const network *net, const segment *s, const tensor *node,
                                 error_info *err) {
    ggml_backend_t backend = net->set->backends[s->device];
    for (size_t i = 0; i < GGML_MAX_SRC; i++) {
        const tensor *src = node->src[i];
        if (src != NULL && src->buffer != NULL &&
            ggml_backend_supports_buft(backend, ggml_backend_buffer_get_type(src->buffer)) &&
            is_out_of_reach(backend, src)) {
            return error_set(
                err, ERROR_MEMORY, "%s cannot address a tensor of %zu MiB: lower -c, -ub or -ngl",
                net->set->base.devices[s->device].name, size_div_up(ggml_nbytes(src), MIB));
        }
    }
    return ERROR_NONE;
}

/* Clears `*is_reusable` if any node runs elsewhere, or reads weights that lie elsewhere. */
static error_code assign_nodes(const network *net, const step_graphs *p, const segment *s,
                               bool *is_reusable, error_info *err) {
    ggml_backend_t backend = net->set->backends[s->device];
    if (p->shape.offloads && net->offloads_layers && s->device == backends_host(net->set)) {
        *is_reusable = false;
        return ERROR_NONE; /* the scheduler picks what a GPU takes over */
    }
    for (int i = 0; i < ggml_graph_n_nodes(s->graph); i++) {
        tensor *node = ggml_graph_node(s->graph, i);
        TRY(check_operands(net, s, node, err));
        if (is_view(node)) {
            continue;
        }
        if (ggml_backend_supports_op(backend, node)) {
            ggml_backend_sched_set_tensor_backend(net->graphs->scheduler, node, backend);
        } else {
            *is_reusable = false;
            TRY(fall_back(net, s, node, err));
        }
    }
    return ERROR_NONE;
}

/* If a scratch buffer had to grow, it has moved, and every graph's addresses are stale. */
static bool note_scratch(const network *net) {
    graph_cache *cache = net->graphs;
    bool has_moved = false;
    for (size_t d = 0; d < net->set->base.n_devices; d++) {
        if (cache->scratch_bytes[d] > 0 || network_uses(net, d)) {
            const size_t n_bytes =
                1 + ggml_backend_sched_get_buffer_size(cache->scheduler, net->set->backends[d]);
            has_moved |= n_bytes != cache->scratch_bytes[d];
            cache->scratch_bytes[d] = n_bytes;
        }
    }
    for (size_t i = 0; has_moved && i < MAX_CACHED_STEPS; i++) {
        cache->steps[i].used_at = 0;
    }
    return has_moved;
}

static error_code give_addresses(const network *net, const step_graphs *p, const segment *s,
                                 bool *is_reusable, error_info *err) {
    ggml_backend_sched_t scheduler = net->graphs->scheduler;
    /* The scheduler would take a graph with as many nodes as its last for the same graph. */
    ggml_backend_sched_reset(scheduler);
    ggml_backend_sched_set_tensor_backend(scheduler, ggml_graph_node(net->graphs->blank, 0),
                                          net->set->backends[backends_host(net->set)]);
    bool has_memory = ggml_backend_sched_reserve(scheduler, net->graphs->blank);
    TRY(assign_nodes(net, p, s, is_reusable, err));
    has_memory = has_memory && ggml_backend_sched_alloc_graph(scheduler, s->graph);
    if (note_scratch(net)) {
        *is_reusable = false;
        if (net->graphs->now > 0) {
            log_write(LOG_DEBUG, "scratch memory has grown, for %zu rows", p->shape.n_rows);
        }
    }
    if (!has_memory) {
        const device_load load =
            layout_measure(net->l, net->target != NULL ? net->target->l : NULL, s->device);
        return backends_out_of_memory(net->set->base.devices[s->device].name, load.scratch_bytes,
                                      "a step", err);
    }
    return ERROR_NONE;
}

static void measure_segment(const network *net, const segment *s, size_t *scratch_bytes) {
    ggml_backend_sched_t scheduler = net->graphs->scheduler;
    error_info ignored;
    for (int i = 0; i < ggml_graph_n_nodes(s->graph); i++) {
        if (check_operands(net, s, ggml_graph_node(s->graph, i), &ignored) != ERROR_NONE) {
            return; /* loading refuses it, if the fit ends here */
        }
    }
    size_t sizes[GPU_MAX_DEVICES] = {0};
    ggml_backend_sched_reserve_size(scheduler, s->graph, sizes);
    for (size_t d = 0, i = 0; d < backends_host(net->set); d++) {
        if (network_uses(net, d)) {
            scratch_bytes[d] = size_max(scratch_bytes[d], sizes[i]);
            i++;
        }
    }
}

void graph_cache_measure(network *net, size_t scratch_bytes[GPU_MAX_DEVICES]) {
    step_graphs *p = net->graphs->steps;
    for (pass_kind kind = 0; kind < PASS_COUNT; kind++) {
        for (size_t variant = 0; variant < 3 && set_largest(net, kind, variant, p); variant++) {
            graph_build(net, p);
            for (const segment *s = p->segments; s < p->segments + p->n_segments; s++) {
                if (ggml_graph_n_nodes(s->graph) > 0) {
                    measure_segment(net, s, scratch_bytes);
                }
            }
        }
    }
}

error_code graph_cache_reserve(network *net, error_info *err) {
    step_graphs *p = net->graphs->steps;
    for (pass_kind kind = 0; kind < PASS_COUNT; kind++) {
        for (size_t variant = 0; variant < 3 && set_largest(net, kind, variant, p); variant++) {
            graph_build(net, p);
            for (const segment *s = p->segments; s < p->segments + p->n_segments; s++) {
                bool is_reusable = true;
                if (ggml_graph_n_nodes(s->graph) > 0) {
                    TRY(give_addresses(net, p, s, &is_reusable, err));
                }
            }
        }
    }
    for (size_t d = 0; d < net->set->base.n_devices; d++) {
        const size_t n_bytes =
            net->graphs->scratch_bytes[d] + net->inputs[d].n_bytes + 2 * net->handoffs[d].n_bytes;
        if (network_uses(net, d)) {
            log_write(LOG_DEBUG, "%s: %.1f MiB of scratch memory", net->set->base.devices[d].name,
                      (double)n_bytes / MIB);
        }
    }
    return ERROR_NONE;
}

static error_code run_segments(const network *net, step_graphs *p, error_info *err) {
    const bool is_new = p->used_at == 0;
    bool is_reusable = true;
    p->used_at = 0;
    for (const segment *s = p->segments; s < p->segments + p->n_segments; s++) {
        enum ggml_status status = GGML_STATUS_SUCCESS;
        if (ggml_graph_n_nodes(s->graph) > 0 && is_new) {
            TRY(give_addresses(net, p, s, &is_reusable, err));
        }
        handoff_before(net, s);
        if (ggml_graph_n_nodes(s->graph) > 0 && !is_reusable) {
            status = ggml_backend_sched_graph_compute(net->graphs->scheduler, s->graph);
        } else if (ggml_graph_n_nodes(s->graph) > 0) {
            status = ggml_backend_graph_compute_async(net->set->backends[s->device], s->graph);
        }
        if (status != GGML_STATUS_SUCCESS) {
            backends_wait(net->set);
            return error_set(err, ERROR_IO, "%s: %s", net->set->base.devices[s->device].name,
                             ggml_status_to_string(status));
        }
        handoff_after(net, s, s + 1 < p->segments + p->n_segments ? s + 1 : NULL);
    }
    p->n_runs++;
    p->used_at = is_reusable ? net->graphs->now : 0;
    return ERROR_NONE;
}

static bool has_shape(const step_graphs *p, const step_shape *shape, const batch_item *items) {
    bool is_same = p->used_at > 0 && memcmp(&p->shape, shape, sizeof *shape) == 0;
    for (size_t i = 0; is_same && i < shape->n_recurrences; i++) {
        is_same = memcmp(&p->recurrences[i], &items[i].state, sizeof items[i].state) == 0;
    }
    return is_same;
}

static step_graphs *graphs_for(const network *net, const step_shape *shape,
                               const batch_item *items) {
    graph_cache *cache = net->graphs;
    step_graphs *oldest = cache->steps;
    cache->now++;
    cache->latest = NULL;
    for (step_graphs *p = cache->steps; p < cache->steps + MAX_CACHED_STEPS; p++) {
        if (has_shape(p, shape, items)) {
            return p;
        }
        oldest = p->used_at < oldest->used_at ? p : oldest;
    }
    log_write(LOG_DEBUG, "building graphs for %zu rows", shape->n_rows);
    if (oldest->used_at > 0 && oldest->used_at + net->queue.n_runs >= cache->now) {
        queue_wait(net->set); /* the old ones may still be running */
    }
    oldest->used_at = oldest->n_runs = 0;
    oldest->shape = *shape;
    for (size_t i = 0; i < shape->n_recurrences; i++) {
        oldest->recurrences[i] = items[i].state;
    }
    graph_build(net, oldest);
    return oldest;
}

static bool only_caches(const program *prog, pass_kind kind) {
    const pass *running = &prog->passes[kind];
    for (const op *o = prog->ops + running->op_begin; o < prog->ops + running->op_end; o++) {
        if (op_is_recurrent(o) || (o->kind == OP_ATTENTION && o->src.width > 0)) {
            return false;
        }
    }
    return kind == PASS_CONTEXT;
}

/* A drafter takes in another number of entries after each step. So that one graph serves them
 * all, the last row is repeated, and writes the same values to the same cell. */
static size_t pad(const network *net, const batch_item *b, batch_item padded[PADDED_ROWS]) {
    const size_t n_rows = ledger_range_count(b->item.rows);
    const size_t n_all = size_min(size_round_up(n_rows, PADDED_ROWS), net->l->limits.max_step_rows);
    batch_item last = padded[0] = *b;
    last.item.rows.begin += n_rows - 1;
    last.item.entries += n_rows - 1;
    last.item.first_feature += n_rows - 1;
    for (size_t i = 1; i <= n_all - n_rows; i++) {
        padded[i] = last;
    }
    return 1 + n_all - n_rows;
}

static void note_drafts(network *net, const batch_item *items, size_t n_items) {
    net->n_drafting_steps -= net->n_drafting_steps > 0;
    for (const batch_item *b = items; b < items + n_items; b++) {
        net->n_drafting_steps = b->item.n_drafts > 0 ? DRAFTING_STEPS : net->n_drafting_steps;
    }
}

error_code graph_cache_run(network *net, const batch_item *items, size_t n_items, batch_result *out,
                           error_info *err) {
    graph_cache *cache = net->graphs;
    batch_item padded[PADDED_ROWS];
    if (n_items == 1 && items->item.inputs == NULL && only_caches(net->l->prog, items->item.pass)) {
        n_items = pad(net, items, padded);
        items = padded;
    }
    note_drafts(net, items, n_items);
    step_shape shape = inputs_shape(net, items, n_items);
    shape.holds_logits = items->item.holds_logits;
    shape.n_best = outputs_want_best(net, items, n_items) ? cache->n_best : 0;
    step_graphs *p = graphs_for(net, &shape, items);
    error_code code = queue_inputs(net, p, items, n_items, err);
    code = code == ERROR_NONE ? run_segments(net, p, err) : code;
    transfers_finish_read(net); /* while the devices work */
    TRY(code);
    cache->latest = p;
    if (shape.n_logits > 0) {
        *out = outputs_read(net, p);
    } else {
        *out = (batch_result){.logits = ggml_backend_buffer_get_base(net->outputs)};
        queue_leave_running(net, p);
    }
    out->was_cold = p->used_at > 0 && p->n_runs <= N_COLD_RUNS;
    return ERROR_NONE;
}

void graph_cache_fetch(network *net, size_t row) {
    const step_graphs *p = net->graphs->latest;
    ASSERT(p != NULL && row < p->shape.n_logits);
    outputs_read_row(net, p, row);
}

error_code graph_cache_replay(network *net, recurrence kept, error_info *err) {
    const step_shape shape = {.n_rows = (size_t)kept.n_rows, .n_recurrences = 1, .is_replay = true};
    step_graphs *p = graphs_for(net, &shape, &(batch_item){.state = kept});
    TRY(run_segments(net, p, err));
    queue_leave_running(net, p);
    return ERROR_NONE;
}
