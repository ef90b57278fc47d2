/* attention_groups.c: the cells that each item of a step attends over. */
#include "exec/ggml/plugin/graph_cache.h"

/* Drafts differ in length from step to step. Items up to this size are padded alike, so that the
 * shapes of several requests are hardly more than those of one. */
enum { MAX_PADDED_ROWS = 32 };
/* So few rows read a quantised cache as it is. With a list, CUDA would first expand all of it. */
enum { MAX_DIRECT_ROWS = 2 };
/* With drafts, each new range takes a new graph for each depth, and a prompt has a new range in
 * each step. Theirs are *coarse*: padded by up to this part, and this many cells. */
enum { COARSE_SHARE = 4, MAX_COARSE_UNIT = 2048 };
/* From this many rows on, padding is worth skipping, which CUDA does only in a list. */
enum { PROMPT_ROWS = 256 };
enum { LIST_SOURCE = 5 /* of ggml's node */ };

static void widen(ledger_range *cells, ledger_range more) {
    cells->begin = cells->end > 0 ? size_min(cells->begin, more.begin) : more.begin;
    cells->end = size_max(cells->end, more.end);
}

static void widen_to_map(const layout *l, const cell_map *map, ledger_range cells[POOL_RECURRENT]) {
    for (size_t i = 0; l->row_bytes[POOL_GLOBAL] > 0 && i * PAGE_CELLS < map->n_entries; i++) {
        const size_t first = (size_t)map->device_pages[i] * PAGE_CELLS;
        widen(&cells[POOL_GLOBAL], (ledger_range){first, first + PAGE_CELLS});
    }
    if (l->row_bytes[POOL_WINDOW] > 0 && map->n_entries > 0) {
        const size_t first = map->ring * l->ring_cells;
        const size_t n_cells = size_min(layout_round_cells(map->n_entries), l->ring_cells);
        widen(&cells[POOL_WINDOW], (ledger_range){first, first + n_cells});
    }
}

static size_t round_cells(size_t n_cells, bool is_coarse) {
    size_t unit = CELL_UNIT;
    while (is_coarse && unit < MAX_COARSE_UNIT && 2 * unit * COARSE_SHARE <= n_cells) {
        unit *= 2;
    }
    return size_round_up(layout_round_cells(n_cells), unit);
}

static void round_global(const layout *l, bool is_coarse, ledger_range *cells) {
    const size_t begin = cells->begin / CELL_UNIT * CELL_UNIT;
    const size_t end = begin + round_cells(cells->end - begin, is_coarse);
    *cells = (ledger_range){begin, size_min(end, l->n_rows[POOL_GLOBAL])};
}

/* 0 unless a list would spare the item a prompt's coarse padding, or more cells than the padding of
 * two ranges. */
static size_t count_listed(const layout *l, const cell_map *map, bool is_coarse,
                           const attention_group *g, ledger_range cells) {
    const size_t n_own = round_cells(map->n_entries, is_coarse);
    const bool is_direct = layout_expands_cache(l) && g->n_rows <= MAX_DIRECT_ROWS;
    const bool skips_padding = g->n_rows >= PROMPT_ROWS && n_own > 2 * MAX_COARSE_UNIT;
    const bool skips_others = ledger_range_count(cells) > round_cells(n_own + 1, is_coarse);
    return !is_direct && (skips_padding || skips_others) ? n_own : 0;
}

/* A pass that only fills a cache reads no cells, so its shape has none. */
static bool attends(const program *prog, size_t pass_index, bool reads_source) {
    const pass *running = &prog->passes[pass_index];
    for (const op *o = prog->ops + running->op_begin; o < prog->ops + running->op_end; o++) {
        if (o->kind == OP_ATTENTION && o->src.width > 0 &&
            o->attention.reads_source == reads_source) {
            return true;
        }
    }
    return false;
}

static void pad_groups(const network *net, step_shape *shape) {
    size_t n_padded = 1;
    bool are_alike = true;
    for (const attention_group *g = shape->groups; g < shape->groups + shape->n_groups; g++) {
        are_alike &= g->n_rows == shape->groups->n_rows;
        while (n_padded < g->n_rows) {
            n_padded *= 2;
        }
    }
    /* Recurrences put each item's rows in the shape in any case. */
    shape->pads_groups = !are_alike && shape->n_recurrences == 0 && n_padded <= MAX_PADDED_ROWS &&
                         shape->n_groups * n_padded <= net->l->limits.max_step_rows;
    for (size_t i = 0; shape->pads_groups && i < shape->n_groups; i++) {
        shape->groups[i].n_rows = n_padded;
    }
}

static void find_cells(const network *net, const batch_item *members, size_t n_members,
                       bool is_source, bool is_coarse, attention_group *g) {
    const layout *l = is_source ? net->target->l : net->l;
    ledger_range *cells = g->cells[is_source];
    for (const batch_item *b = members; b < members + n_members; b++) {
        widen_to_map(l, is_source ? &b->source : &b->own, cells);
    }
    round_global(l, is_coarse, &cells[POOL_GLOBAL]);
    if (n_members == 1 && !net->lacks_cell_lists) {
        g->n_listed[is_source] = count_listed(l, is_source ? &members->source : &members->own,
                                              is_coarse, g, cells[POOL_GLOBAL]);
    }
}

ledger_range attention_group_items(const step_shape *shape, size_t group, size_t n_items) {
    return (ledger_range){group * n_items / shape->n_groups,
                          (group + 1) * n_items / shape->n_groups};
}

void attention_groups_find(const network *net, const batch_item *items, size_t n_items,
                           step_shape *shape) {
    const bool reads[] = {attends(net->l->prog, shape->pass, false),
                          net->target != NULL && attends(net->l->prog, shape->pass, true)};
    shape->n_groups = reads[false] || reads[true] ? size_min(n_items, MAX_ATTENTION_GROUPS) : 0;
    for (size_t group = 0; group < shape->n_groups; group++) {
        attention_group *g = &shape->groups[group];
        const ledger_range members = attention_group_items(shape, group, n_items);
        for (size_t i = members.begin; i < members.end; i++) {
            g->n_rows += ledger_range_count(items[i].item.rows);
        }
    }
    pad_groups(net, shape);
    const bool is_coarse =
        net->target != NULL || net->n_drafting_steps > 0 || shape->n_rows >= PROMPT_ROWS;
    for (size_t group = 0; group < shape->n_groups; group++) {
        const ledger_range members = attention_group_items(shape, group, n_items);
        for (size_t is_source = 0; is_source < COUNT_OF(reads); is_source++) {
            if (reads[is_source]) {
                find_cells(net, items + members.begin, ledger_range_count(members), is_source,
                           is_coarse, &shape->groups[group]);
            }
        }
    }
}

void attention_groups_set_largest(const network *net, bool are_several, step_shape *shape) {
    const size_t n_items = size_min(net->l->limits.max_sequences, shape->n_rows);
    shape->n_groups = are_several ? size_min(n_items, MAX_ATTENTION_GROUPS) : 1;
    shape->pads_groups = shape->n_groups > 1;
    for (size_t group = 0; group < shape->n_groups; group++) {
        attention_group *g = &shape->groups[group];
        g->n_rows = group > 0 ? 1 : shape->n_rows - (shape->n_groups - 1);
        for (size_t is_source = 0; is_source <= (net->target != NULL); is_source++) {
            const layout *l = is_source ? net->target->l : net->l;
            g->cells[is_source][POOL_GLOBAL].end = l->n_rows[POOL_GLOBAL];
            g->cells[is_source][POOL_WINDOW].end = layout_window_reach(l, n_items);
        }
    }
    /* Rows that are shared out otherwise leave other gaps in the scratch buffer. As many again,
     * over few cells, make room for those. */
    if (shape->n_groups > 1) {
        const ledger_range few = {0, CELL_UNIT};
        shape->groups[shape->n_groups - 1] =
            (attention_group){.n_rows = shape->n_rows, .cells = {{few, few}, {few, few}}};
    }
}

static bool takes_list(ggml_backend_t backend, const tensor *attention) {
    const int64_t n_columns = attention->src[1]->ne[1];
    const size_t n_bytes = (size_t)n_columns * sizeof(int32_t);
    tensor list = {.type = GGML_TYPE_I32,
                   .ne = {n_columns, 1, 1, 1},
                   .nb = {sizeof(int32_t), n_bytes, n_bytes, n_bytes}};
    tensor trial = *attention;
    trial.src[LIST_SOURCE] = &list;
    return ggml_flash_attn_ext_rows != NULL && ggml_backend_supports_op(backend, &trial);
}

void attention_groups_allow_lists(network *net, step_graphs *p) {
    bool attends_there[GPU_MAX_DEVICES] = {false};
    for (const segment *s = p->segments; s < p->segments + p->n_segments; s++) {
        for (int i = 0; i < ggml_graph_n_nodes(s->graph); i++) {
            const tensor *node = ggml_graph_node(s->graph, i);
            if (node->op == GGML_OP_FLASH_ATTN_EXT) {
                attends_there[s->device] = true;
                /* A worker says that it runs anything. */
                net->lacks_cell_lists |= net->set->base.devices[s->device].kind == DEVICE_REMOTE ||
                                         !takes_list(net->set->backends[s->device], node);
            }
        }
    }
    const size_t n_cells = net->l->n_rows[POOL_GLOBAL] +
                           (net->target != NULL ? net->target->l->n_rows[POOL_GLOBAL] : 0);
    for (size_t d = 0; d < GPU_MAX_DEVICES; d++) {
        if (attends_there[d] && !net->lacks_cell_lists) {
            p->input_bytes[d] += p->shape.n_groups * n_cells * sizeof(int32_t);
        }
    }
}
