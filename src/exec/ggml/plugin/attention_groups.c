/* attention_groups.c: the cells that each item of a step attends over. */
#include "exec/ggml/plugin/graph_cache.h"

/* Drafts differ in length from step to step. Items up to this size are padded alike, so that the
 * shapes of several requests are hardly more than those of one. */
enum { MAX_PADDED_ROWS = 32 };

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

static void round_global(const layout *l, ledger_range *cells) {
    const size_t begin = cells->begin / CELL_UNIT * CELL_UNIT;
    const size_t end = begin + layout_round_cells(cells->end - begin);
    *cells = (ledger_range){begin, size_min(end, l->n_rows[POOL_GLOBAL])};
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
        for (size_t is_source = 0; is_source < COUNT_OF(reads); is_source++) {
            if (!reads[is_source]) {
                continue;
            }
            const layout *l = is_source ? net->target->l : net->l;
            for (size_t i = members.begin; i < members.end; i++) {
                widen_to_map(l, is_source ? &items[i].source : &items[i].own, g->cells[is_source]);
            }
            round_global(l, &g->cells[is_source][POOL_GLOBAL]);
        }
    }
    pad_groups(net, shape);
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
}
