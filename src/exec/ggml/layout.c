/* layout.c: a program's planes, and what they and its weights take of each device. */
#include "exec/ggml/layout.h"

#include "base/mem.h"
#include "exec/ggml/expert_memory.h"

enum {
    MAX_SPARE_PAGES = 16,
    PAGES_PER_SPARE = 64,
    LATENT_TAIL_UNIT = 64, /* the one width that backends' kernels have after a latent */
    /* Cells are padded to a multiple of two units, or by at most this part when they are many. */
    ROUNDING_SHARE = 32,
};

static const weight_type CACHE_TYPES[CACHE_TYPE_COUNT] = {
    [CACHE_F16] = WEIGHT_F16,   [CACHE_BF16] = WEIGHT_BF16, [CACHE_Q8_0] = WEIGHT_Q8_0,
    [CACHE_Q5_0] = WEIGHT_Q5_0, [CACHE_Q5_1] = WEIGHT_Q5_1, [CACHE_Q4_0] = WEIGHT_Q4_0,
    [CACHE_Q4_1] = WEIGHT_Q4_1,
};

static bool is_quantised(const exec_limits *limits) {
    return limits->key_type > CACHE_BF16 || limits->value_type > CACHE_BF16;
}

size_t layout_round_cells(size_t n_cells) {
    size_t unit = n_cells > CELL_UNIT ? 2 * CELL_UNIT : CELL_UNIT;
    while (2 * unit * ROUNDING_SHARE <= n_cells) {
        unit *= 2;
    }
    return size_round_up(n_cells, unit);
}

size_t layout_window_reach(const layout *l, size_t n_items) {
    return n_items > MAX_ATTENTION_GROUPS ? l->n_rows[POOL_WINDOW] : l->ring_cells;
}

size_t layout_head_width(const layout *l, size_t cache) {
    static const size_t WIDTHS[] = {64, 72, 80, 96, 112, 128, 256, 512};
    const size_t unit = is_quantised(&l->limits) ? CACHE_BLOCK_VALUES : 1;
    const size_t width = l->prog->caches[cache].head_width;
    const size_t latent_width = l->prog->caches[cache].latent_width;
    if (latent_width > 0) {
        return latent_width + size_round_up(width - latent_width, LATENT_TAIL_UNIT);
    }
    for (size_t i = 0; i < COUNT_OF(WIDTHS); i++) {
        if (WIDTHS[i] >= width && WIDTHS[i] % unit == 0) {
            return WIDTHS[i];
        }
    }
    return size_round_up(width, unit);
}

static void add_plane(layout *l, pool_kind kind, weight_type type, size_t width) {
    const size_t row_bytes = weight_row_bytes(type, width);
    l->planes[l->n_planes++] = (plane){kind, SIZE_MAX, type, width, row_bytes, l->row_bytes[kind]};
    l->row_bytes[kind] += row_bytes;
}

static void list_planes(layout *l) {
    const program *prog = l->prog;
    for (size_t i = 0; i < prog->n_caches; i++) {
        if (prog->caches[i].is_index || prog->caches[i].ratio > 0) {
            add_plane(l, POOL_GLOBAL, WEIGHT_F16,
                      size_div_up(prog->caches[i].head_width, size_max(prog->caches[i].ratio, 1)));
            add_plane(l, POOL_GLOBAL, WEIGHT_F16, 0);
            continue;
        }
        const size_t width = prog->caches[i].n_heads * layout_head_width(l, i);
        add_plane(l, state_pool_of(&prog->caches[i]), CACHE_TYPES[l->limits.key_type], width);
        add_plane(l, state_pool_of(&prog->caches[i]), CACHE_TYPES[l->limits.value_type],
                  prog->caches[i].latent_width > 0 ? 0 : width);
    }
    for (const recurrent_shape *s = prog->states; s < prog->states + prog->n_states; s++) {
        add_plane(l, POOL_RECURRENT, WEIGHT_F32, s->n_value_heads * s->key_width * s->value_width);
        add_plane(l, POOL_RECURRENT, WEIGHT_F32, (s->conv_taps - 1) * recurrent_channels(s));
    }
    if (prog->feature_width > 0) {
        add_plane(l, POOL_GLOBAL, WEIGHT_BF16, prog->feature_width);
    }
}

state_store layout_plan_store(const layout *l) {
    const state_layout on_host = {
        .page_bytes = {[POOL_WINDOW] = PAGE_CELLS * l->row_bytes[POOL_WINDOW],
                       [POOL_RECURRENT] = l->row_bytes[POOL_RECURRENT]},
        .entry_bytes =
            {[POOL_GLOBAL] = l->row_bytes[POOL_GLOBAL], [POOL_WINDOW] = l->row_bytes[POOL_WINDOW]},
    };
    return state_plan_pools(l->prog, &l->limits, &on_host);
}

size_t layout_transfer_bytes(const layout *l) {
    const size_t n_cells = size_min(layout_plan_store(l).window, l->limits.context_tokens);
    return size_max(n_cells * l->row_bytes[POOL_WINDOW] + l->row_bytes[POOL_RECURRENT],
                    CELL_UNIT * l->row_bytes[POOL_GLOBAL]);
}

static bool compresses(const program *prog) {
    for (size_t i = 0; i < prog->n_caches; i++) {
        if (prog->caches[i].ratio > 0) {
            return true;
        }
    }
    return false;
}

static void count_rows(layout *l, bool is_companion) {
    const exec_limits *limits = &l->limits;
    const state_store pages = layout_plan_store(l);
    l->n_pages = pages.pools[POOL_GLOBAL].n_pages;
    l->n_spare_pages = size_min(l->n_pages / PAGES_PER_SPARE + 1, MAX_SPARE_PAGES);
    l->n_rows[POOL_GLOBAL] = size_round_up((l->n_pages + l->n_spare_pages) * PAGE_CELLS, CELL_UNIT);
    if (compresses(l->prog)) {
        l->first_staging_cell = l->n_rows[POOL_GLOBAL];
        l->n_rows[POOL_GLOBAL] += size_round_up(
            limits->max_step_rows + 2 * limits->max_sequences * MAX_COMPRESSION, CELL_UNIT);
    }
    /* Rows that are never committed must not overwrite the window before them. */
    l->ring_cells = size_round_up(
        size_min(pages.window + limits->max_step_rows, limits->context_tokens), CELL_UNIT);
    l->n_rows[POOL_WINDOW] = limits->max_sequences * l->ring_cells;
    /* A step reads one copy and writes another. A drafter's next step needs a third. */
    l->n_copies = is_companion ? 3 : 2;
    l->n_rows[POOL_RECURRENT] = limits->max_sequences * l->n_copies;
}

static void claim_planes(plane *first, size_t n_planes, op_place *place) {
    if (first->device == SIZE_MAX) {
        for (size_t i = 0; i < n_planes; i++) {
            first[i].device = place->device;
        }
    }
    place->device = (uint8_t)first->device;
}

static void tie_to_state(layout *l, const layout *target, const op *o, op_place *place) {
    switch (o->kind) {
    case OP_ATTENTION:
        if (o->attention.reads_source) {
            place->device = (uint8_t)target->planes[layout_cache_plane(o->attention.cache)].device;
        } else {
            claim_planes(&l->planes[layout_cache_plane(o->attention.cache)], 2, place);
        }
        break;
    case OP_COMPRESS:
        claim_planes(&l->planes[layout_cache_plane(o->compress.cache)], 2, place);
        claim_planes(&l->planes[layout_state_plane(l, o->compress.state)], 2, place);
        break;
    case OP_DELTANET:
        claim_planes(&l->planes[layout_state_plane(l, o->deltanet.state)], 2, place);
        break;
    case OP_CONVOLVE:
        claim_planes(&l->planes[layout_state_plane(l, o->convolve.state)], 2, place);
        break;
    case OP_SCAN:
        claim_planes(&l->planes[layout_state_plane(l, o->scan.state)], 2, place);
        break;
    case OP_CHOOSE:
        claim_planes(&l->planes[layout_cache_plane(o->choose.cache)], 2, place);
        break;
    case OP_FEATURE:
        claim_planes(&l->planes[layout_feature_plane(l)], 1, place);
        break;
    case OP_INPUT:
        if (target != NULL && target->prog->feature_width > 0) {
            place->device = (uint8_t)target->planes[layout_feature_plane(target)].device;
        }
        break;
    case OP_NGRAMS:
    case OP_MERGE:
    case OP_SPREAD:
    case OP_MATCH:
    case OP_BALANCE:
    case OP_BLEND:
    case OP_EMBED:
    case OP_IMAGE:
    case OP_NORM:
    case OP_ROPE:
    case OP_SCALE:
    case OP_GATE:
    case OP_SOFTCAP:
    case OP_COPY:
    case OP_BLOCK_CONVOLVE:
    case OP_ROUTE:
    case OP_MATMUL:
    case OP_HEAD_MATMUL:
    case OP_FEED_FORWARD:
    case OP_EXPERTS:
    case OP_KEEP_OUTPUTS:
    CASE_ENCODER_OPS:
        break;
    }
}

error_code layout_create(const program *prog, const exec_limits *limits, const op_place *places,
                         const layout *target, layout **out, error_info *err) {
    for (const recurrent_shape *s = prog->states; s < prog->states + prog->n_states; s++) {
        if (recurrent_is_deltanet(s) && s->key_width != s->value_width) {
            return error_set(err, ERROR_UNSUPPORTED,
                             "ggml cannot run DeltaNet heads with keys of %zu values and values "
                             "of %zu; use -ngl 0",
                             s->key_width, s->value_width);
        }
    }
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_ROUTE && o->route.may_repeat) {
            return error_set(err, ERROR_UNSUPPORTED,
                             "ggml cannot run a model that gives a token the same expert twice; "
                             "use -ngl 0");
        }
    }
    layout *l = mem_alloc(1, sizeof *l);
    if (l == NULL) {
        return error_memory(err);
    }
    *l = (layout){.prog = prog, .limits = *limits};
    if (target != NULL) {
        /* Backends attend in f16, and some cannot read anything else. */
        l->limits.key_type = l->limits.value_type = CACHE_F16;
        /* A drafter without features is a model like any other. */
        l->has_headroom = target->prog->feature_width > 0;
    }
    if (compresses(prog)) { /* a slice is less than a block of a quantised type */
        l->limits.key_type = l->limits.value_type = CACHE_F16;
    }
    l->places = mem_alloc(prog->n_ops, sizeof *l->places);
    l->planes = mem_alloc(layout_feature_plane(l) + 1, sizeof *l->planes);
    if (l->places == NULL || l->planes == NULL) {
        layout_destroy(l);
        return error_memory(err);
    }
    list_planes(l);
    count_rows(l, target != NULL);
    for (size_t i = 0; i < prog->n_ops; i++) {
        l->places[i] = places[i];
        l->places[i].may_offload =
            places[i].may_offload && layout_offloads_experts(&prog->ops[i], limits->max_step_rows);
        tie_to_state(l, target, &prog->ops[i], &l->places[i]);
    }
    *out = l;
    return ERROR_NONE;
}

void layout_destroy(layout *l) {
    if (l != NULL) {
        mem_free(l->places);
        mem_free(l->planes);
        mem_free(l);
    }
}

/* Whether one of the first `n_ops` multiplies by this matrix on the device. */
static bool multiplies_by(const layout *l, size_t n_ops, const tensor_info *matrix, size_t device) {
    for (size_t i = 0; i < n_ops; i++) {
        const op *o = &l->prog->ops[i];
        if (o->kind == OP_MATMUL && o->matmul.weight == matrix && l->places[i].device == device) {
            return true;
        }
    }
    return false;
}

static size_t own_weights_bytes(const layout *l, const layout *target, size_t index) {
    const op *o = &l->prog->ops[index];
    const size_t device = l->places[index].device;
    const bool is_shared = o->kind == OP_MATMUL && target != NULL &&
                           (multiplies_by(l, index, o->matmul.weight, device) ||
                            multiplies_by(target, target->prog->n_ops, o->matmul.weight, device));
    return is_shared || l->places[index].is_native ? 0 : op_weights_bytes(o);
}

/* The most cells of a pool that a row attends over. */
static size_t reach_of(const layout *l, pool_kind kind) {
    return kind == POOL_WINDOW ? layout_window_reach(l, l->limits.max_sequences) : l->n_rows[kind];
}

/* What an op needs for a moment, beside the program's buffers. */
static size_t temporary_bytes(const layout *l, const layout *target, const op *o, op_place place) {
    const size_t column_bytes = l->limits.max_step_rows * sizeof(float);
    switch (o->kind) {
    case OP_FEED_FORWARD:
        return 3 * o->feed_forward.down.weight->dims[0] * column_bytes;
    case OP_EXPERTS:
        return (place.may_offload ? expert_largest_matrix_bytes(o) : 0) +
               (3 * o->experts.down.weight->dims[0] + 2 * o->dst.width) * o->experts.n_used *
                   column_bytes;
    case OP_DELTANET:
        return 4 * o->src.width * column_bytes +
               2 * l->limits.max_sequences *
                   l->planes[layout_state_plane(l, o->deltanet.state)].row_bytes;
    case OP_BLOCK_CONVOLVE:
        return (2 * o->block_convolve.kernels->dims[1] + 2) * o->src.width * column_bytes;
    case OP_CONVOLVE:
        return 4 * o->src.width * column_bytes;
    case OP_SCAN:
        return 4 * o->src.width * column_bytes +
               2 * l->limits.max_sequences *
                   l->planes[layout_state_plane(l, o->scan.state)].row_bytes;
    case OP_COMPRESS: /* and the attention that follows it, over copies of its entries */
        return 4 * o->src.width * column_bytes +
               3 * l->n_rows[POOL_GLOBAL] * l->planes[layout_cache_plane(o->compress.cache)].width *
                   sizeof(float);
    case OP_CHOOSE: /* two sets of scores, and a mask of halves */
        return (2 * l->n_rows[POOL_GLOBAL] / l->prog->caches[o->choose.cache].block_rows +
                l->n_rows[POOL_GLOBAL] / 2) *
               column_bytes;
    case OP_ATTENTION: {
        const layout *owner = o->attention.reads_source ? target : l;
        const plane *keys = &owner->planes[layout_cache_plane(o->attention.cache)];
        const size_t n_values = reach_of(owner, keys->pool) * (keys[0].width + keys[1].width);
        return layout_expands_cache(owner) ? n_values * sizeof(uint16_t) : 0;
    }
    case OP_NGRAMS:
    case OP_MERGE:
    case OP_SPREAD:
    case OP_MATCH:
    case OP_BALANCE:
    case OP_BLEND:
    case OP_EMBED:
    case OP_IMAGE:
    case OP_NORM:
    case OP_ROPE:
    case OP_SCALE:
    case OP_GATE:
    case OP_SOFTCAP:
    case OP_COPY:
    case OP_ROUTE:
    case OP_INPUT:
    case OP_FEATURE:
    case OP_MATMUL:
    case OP_HEAD_MATMUL:
    case OP_KEEP_OUTPUTS:
    CASE_ENCODER_OPS:
        break;
    }
    return 0;
}

static size_t buffer_bytes(const layout *l) {
    const program *prog = l->prog;
    const exec_limits *limits = &l->limits;
    size_t n_values = 0;
    for (size_t i = 0; i < prog->n_buffers; i++) {
        n_values += 2 * prog->buffer_widths[i] *
                    (i == prog->logits.buffer ? limits->max_step_logits : limits->max_step_rows);
    }
    size_t n_masked = 0;
    for (pool_kind kind = 0; kind < POOL_RECURRENT; kind++) {
        n_masked += l->row_bytes[kind] > 0 ? reach_of(l, kind) * limits->max_step_rows : 0;
    }
    return n_values * sizeof(float) + n_masked * sizeof(uint16_t);
}

device_load layout_measure(const layout *l, const layout *target, size_t device) {
    device_load load = {.weights_bytes = expert_cache_bytes(l->prog, l->places, device)};
    bool is_used = false;
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        const op *o = &l->prog->ops[i];
        if (l->places[i].device == device) {
            is_used = true;
            load.weights_bytes += own_weights_bytes(l, target, i);
            load.weights_bytes += l->places[i].n_held_experts * expert_bytes(o);
            load.scratch_bytes =
                size_max(load.scratch_bytes, temporary_bytes(l, target, o, l->places[i]));
            if (op_is_recurrent(o)) { /* its tape */
                const size_t n_gates = o->kind == OP_DELTANET
                                           ? o->deltanet.a.width + o->deltanet.b.width
                                       : o->kind == OP_SCAN ? o->scan.steps.width
                                                            : 0;
                load.state_bytes +=
                    (o->src.width + n_gates) * l->limits.max_step_logits * sizeof(float);
            }
        }
    }
    for (const plane *p = l->planes; p < l->planes + l->n_planes; p++) {
        load.state_bytes += p->device == device ? p->row_bytes * l->n_rows[p->pool] : 0;
    }
    if (layout_held_logits_device(l) == device) {
        load.state_bytes += l->limits.max_step_logits * l->prog->logits.width * sizeof(float);
    }
    load.scratch_bytes += is_used ? buffer_bytes(l) : 0;
    return load;
}
