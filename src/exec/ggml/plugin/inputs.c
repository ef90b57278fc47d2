/* inputs.c: a batch as the shape that picks a step's graphs, and as the values of their inputs. */
#include <stdatomic.h>

#include "exec/ggml/plugin/graph_cache.h"
#include "exec/numerics/ngrams.h"

enum {
    MASK_SEES = 0,
    MASK_HIDES = 0xFC00, /* minus infinity */
};

static bool has_op(const program *prog, const pass *running, op_kind kind) {
    for (const op *o = prog->ops + running->op_begin; o < prog->ops + running->op_end; o++) {
        if (o->kind == kind) {
            return true;
        }
    }
    return false;
}

static bool is_worth_offloading(const network *net, size_t n_rows) {
    const layout *l = net->l;
    for (size_t i = 0; net->offloads_experts && i < l->prog->n_ops; i++) {
        const op *o = &l->prog->ops[i];
        if (l->places[i].is_native) {
            return layout_offloads_experts(o, n_rows);
        }
    }
    return net->offloads_layers && n_rows >= OFFLOAD_ROWS;
}

/* Whether a run holds any of the item's rows, or of the `n_earlier` before them. */
static bool meets_run(const exec_item *item, size_t n_earlier) {
    const ledger_map map = item->map;
    const size_t next =
        ledger_runs_before(map, item->rows.begin - size_min(item->rows.begin, n_earlier));
    return next < map.n_runs && map.runs[next].range.begin < map.origin + item->rows.end;
}

step_shape inputs_shape(const network *net, const batch_item *items, size_t n_items) {
    const program *prog = net->l->prog;
    const pass *running = &prog->passes[items->item.pass];
    const bool takes_any = net->target != NULL && has_op(prog, running, OP_INPUT);
    step_shape shape = {.pass = items->item.pass};
    const bool recurs = has_op(prog, running, OP_DELTANET) || has_op(prog, running, OP_CONVOLVE) ||
                        has_op(prog, running, OP_SCAN) || has_op(prog, running, OP_COMPRESS);
    shape.n_recurrences = recurs ? n_items : 0;
    for (const batch_item *b = items; b < items + n_items; b++) {
        shape.n_rows += ledger_range_count(b->item.rows);
        shape.n_logits += b->item.n_logits;
        shape.takes_inputs |= takes_any && b->item.inputs != NULL;
        shape.takes_features |= takes_any && b->item.inputs == NULL;
        shape.adds_images |=
            b->item.images != NULL && meets_run(&b->item, 0) && has_op(prog, running, OP_IMAGE);
        /* A block is rotated by the position of its first row. */
        shape.has_axes |= program_has_grid_positions(prog) && meets_run(&b->item, MAX_BLOCK_KEYS);
    }
    attention_groups_find(net, items, n_items, &shape);
    shape.offloads = is_worth_offloading(net, shape.n_rows);
    return shape;
}

static void embed(const network *net, size_t op_index, const exec_item *item, size_t row,
                  float *out) {
    const op *o = &net->l->prog->ops[op_index];
    const op_parts *parts = &net->parts[op_index];
    const float *image = exec_item_image_row(item, row, net->l->limits.image_width);
    if (image != NULL && o->embed.takes_images) {
        memcpy(out, image, o->dst.width * sizeof *out);
        return;
    }
    weights_look_up(parts->tokens, image != NULL ? 0 : item->entries[row], out);
    for (size_t i = 0; o->embed.scale != 0 && i < o->dst.width; i++) {
        out[i] *= o->embed.scale;
    }
    if (parts->positions != NULL) {
        float *position = ggml_backend_buffer_get_base(net->transfer_buffer);
        weights_look_up(parts->positions, ledger_position(item->map, item->rows.begin + row),
                        position);
        for (size_t i = 0; i < o->dst.width; i++) {
            out[i] += position[i];
        }
    }
}

typedef struct {
    const layout *l;
    const cell_map *map;
    pool_kind kind;
    size_t first_cell;
    bool is_listed; /* each entry has its own column */
} mask_columns;

static void paint(const mask_columns *m, ledger_range entries, uint16_t term, uint16_t *row) {
    while (entries.begin < entries.end) {
        const size_t end = size_min(entries.end, size_round_up(entries.begin + 1, PAGE_CELLS));
        uint16_t *cells =
            row + (m->is_listed ? entries.begin
                                : cell_of(m->l, m->map, m->kind, entries.begin) - m->first_cell);
        for (size_t i = 0; i < end - entries.begin; i++) {
            cells[i] = term;
        }
        entries.begin = end;
    }
}

static ledger_range seen_entries(const op *o, size_t window, const batch_item *b, size_t row) {
    const size_t n_entries = b->item.rows.begin + row + 1;
    const size_t begin = window > 0 ? n_entries - size_min(n_entries, window) : 0;
    if (o->attention.reads_source) {
        return (ledger_range){size_min(begin, b->source.n_entries - 1), b->source.n_entries};
    }
    if (o->attention.sees_run) {
        return (ledger_range){begin, ledger_run_end(b->item.map, n_entries - 1)};
    }
    return (ledger_range){begin, o->attention.sees_ahead ? b->item.rows.end : n_entries};
}

/* Each row but an item's first is the one before it, with its two ends moved. */
static void mask_row(const network *net, const attention_group *g, const op *o, const batch_item *b,
                     size_t row, uint16_t *out) {
    const kv_shape *cache = program_cache_of(net->l->prog, o);
    const bool is_source = o->attention.reads_source;
    const pool_kind kind = state_pool_of(cache);
    const size_t width = attention_group_columns(g, is_source, kind);
    const mask_columns m = {is_source ? net->target->l : net->l, is_source ? &b->source : &b->own,
                            kind, g->cells[is_source][kind].begin,
                            attention_group_is_listed(g, is_source, kind)};
    const ledger_range seen = seen_entries(o, cache->window, b, row);
    if (row == 0) {
        for (size_t i = 0; i < width; i++) {
            out[i] = MASK_HIDES;
        }
        paint(&m, seen, MASK_SEES, out);
        return;
    }
    const ledger_range before = seen_entries(o, cache->window, b, row - 1);
    memcpy(out, out - width, width * sizeof *out);
    paint(&m, (ledger_range){before.begin, seen.begin}, MASK_HIDES, out);
    paint(&m, (ledger_range){before.end, seen.end}, MASK_SEES, out);
}

static void fill_mask(const network *net, const step_shape *shape, const graph_input *in,
                      const batch_item *items, size_t n_items, uint16_t *out) {
    const op *o = &net->l->prog->ops[in->which / MAX_ATTENTION_GROUPS];
    const size_t group = in->which % MAX_ATTENTION_GROUPS;
    const ledger_range members = attention_group_items(shape, group, n_items);
    const size_t width = (size_t)in->values->ne[0];
    size_t at = 0;
    for (const batch_item *b = items + members.begin; b < items + members.end; b++) {
        for (size_t row = 0; row < ledger_range_count(b->item.rows); row++) {
            mask_row(net, &shape->groups[group], o, b, row, out + at++ * width);
        }
    }
    for (; at < shape->groups[group].n_rows; at++) {
        memcpy(out + at * width, out + (at - 1) * width, width * sizeof *out);
    }
}

static void fill_cell_list(const network *net, const step_shape *shape, const graph_input *in,
                           const batch_item *items, size_t n_items, int32_t *out) {
    const bool is_source = in->which >= MAX_ATTENTION_GROUPS;
    const size_t group = in->which % MAX_ATTENTION_GROUPS;
    const batch_item *b = &items[attention_group_items(shape, group, n_items).begin];
    const layout *l = is_source ? net->target->l : net->l;
    const cell_map *map = is_source ? &b->source : &b->own;
    const size_t first_cell = shape->groups[group].cells[is_source][POOL_GLOBAL].begin;
    for (size_t i = 0; i < (size_t)in->values->ne[0]; i++) {
        out[i] =
            i < map->n_entries ? (int32_t)(cell_of(l, map, POOL_GLOBAL, i) - first_cell) : NO_ROW;
    }
}

static void fill_padding(const step_shape *shape, input_kind kind, const batch_item *items,
                         size_t n_items, int32_t *out) {
    size_t first = 0;
    size_t first_padded = 0;
    for (size_t group = 0; group < shape->n_groups; group++) {
        const ledger_range members = attention_group_items(shape, group, n_items);
        size_t n_rows = 0;
        for (size_t i = members.begin; i < members.end; i++) {
            n_rows += ledger_range_count(items[i].item.rows);
        }
        const size_t n_padded = shape->groups[group].n_rows;
        for (size_t row = 0; row < (kind == INPUT_PADDED_ROWS ? n_padded : n_rows); row++) {
            *out++ = (int32_t)(kind == INPUT_PADDED_ROWS ? first + size_min(row, n_rows - 1)
                                                         : first_padded + row);
        }
        first += n_rows;
        first_padded += n_padded;
    }
}

/* ggml gives a fourth position to the pairs that are past their section. */
static void fill_position(const step_shape *shape, ledger_axes axes, int32_t *out) {
    const size_t positions[] = {axes.time, axes.height, axes.width, axes.time};
    for (size_t i = 0; i < (shape->has_axes ? COUNT_OF(positions) : 1); i++) {
        out[i * shape->n_rows] = (int32_t)positions[i];
    }
}

static void fill_image_part(const float *image, size_t part, size_t width, float *out) {
    for (size_t i = 0; i < width; i++) {
        out[i] = image != NULL ? image[part * width + i] : 0;
    }
}

static void fill_block(const network *net, const step_shape *shape, const graph_input *in,
                       const batch_item *b, size_t row, size_t at, void *out) {
    const size_t block_rows = in->which;
    const size_t first = (b->item.rows.begin + row) / block_rows * block_rows;
    const size_t cell = cell_of(net->l, &b->own, POOL_GLOBAL, first);
    if (in->kind == INPUT_BLOCK_POSITIONS) {
        fill_position(shape, ledger_axes_at(b->item.map, first), (int32_t *)out + at);
    } else if (in->kind == INPUT_BLOCK_ENDS) {
        ((int64_t *)out)[at] = (int64_t)(cell + block_rows - 1);
    } else {
        for (size_t i = 0; i < block_rows; i++) {
            ((int32_t *)out)[at * block_rows + i] = (int32_t)(cell + i);
        }
    }
}

/* Row `row` of an item, which is row `at` of the step. */
static void fill_row(const network *net, const step_shape *shape, const graph_input *in,
                     const batch_item *b, size_t row, size_t at, void *out) {
    const exec_item *item = &b->item;
    const size_t width = (size_t)in->values->ne[0];
    switch (in->kind) {
    case INPUT_EMBEDDING:
        embed(net, in->which, item, row, (float *)out + at * width);
        break;
    case INPUT_IMAGE:
        fill_image_part(exec_item_image_row(item, row, net->l->limits.image_width), in->which,
                        width, (float *)out + at * width);
        break;
    case INPUT_GIVEN:
        for (size_t i = 0; i < width; i++) {
            ((float *)out)[at * width + i] =
                item->inputs != NULL ? item->inputs[row * width + i] : 0;
        }
        break;
    case INPUT_FEATURE_CELLS:
        ASSERT(item->inputs != NULL || item->first_feature + row < b->source.n_entries);
        ((int32_t *)out)[at] = item->inputs != NULL
                                   ? 0
                                   : (int32_t)cell_of(net->target->l, &b->source, POOL_GLOBAL,
                                                      item->first_feature + row);
        break;
    case INPUT_FEATURE_FLAGS:
        ((float *)out)[at] = item->inputs == NULL;
        break;
    case INPUT_HELD_ROWS:
        ((int32_t *)out)[at] = (int32_t)item->held_row;
        break;
    case INPUT_TEMPERATURES:
        ((float *)out)[at] =
            query_temperature_at(net->l->prog->ops[in->which].attention.temperature,
                                 ledger_position(item->map, item->rows.begin + row));
        break;
    case INPUT_BLOCK_CELLS:
    case INPUT_BLOCK_ENDS:
    case INPUT_BLOCK_POSITIONS:
        fill_block(net, shape, in, b, row, at, out);
        break;
    case INPUT_POSITIONS:
        fill_position(shape, ledger_axes_at(item->map, item->rows.begin + row),
                      (int32_t *)out + at);
        break;
    default:
        ASSERT(in->kind == INPUT_CELLS);
        ((int64_t *)out)[at] =
            (int64_t)cell_of(net->l, &b->own, (pool_kind)in->which, item->rows.begin + row);
    }
}

static void fill(const network *net, const step_graphs *p, const graph_input *in,
                 const batch_item *items, size_t n_items, void *out) {
    if (in->kind == INPUT_MASK) {
        fill_mask(net, &p->shape, in, items, n_items, out);
        return;
    }
    if (in->kind == INPUT_COMPRESSED) {
        compress_inputs_fill(net, p, in->which, items, out);
        return;
    }
    if (in->kind == INPUT_CELL_LIST) {
        fill_cell_list(net, &p->shape, in, items, n_items, out);
        return;
    }
    if (in->kind == INPUT_PADDED_ROWS || in->kind == INPUT_UNPADDED_ROWS) {
        fill_padding(&p->shape, in->kind, items, n_items, out);
        return;
    }
    size_t first = 0;
    int32_t *next_output = out;
    for (const batch_item *b = items; b < items + n_items; b++) {
        const size_t n_rows = ledger_range_count(b->item.rows);
        const size_t end = n_rows - b->item.n_ignored;
        for (size_t row = 0; row < n_rows; row++) {
            if (in->kind != INPUT_OUTPUT_ROWS) {
                fill_row(net, &p->shape, in, b, row, first + row, out);
            } else if (row >= end - b->item.n_logits && row < end) {
                *next_output++ = (int32_t)(first + row);
            }
        }
        first += n_rows;
    }
}

typedef struct {
    const op *op;
    const batch_item *items;
    float *out;
    atomic_int code; /* the first failure's, whose thread then writes `err` */
    error_info *err;
} ngram_job;

/* One row. Threads share them out, since each may wait for the disk. */
static void ngram_task(void *context, size_t task, size_t thread) {
    (void)thread;
    ngram_job *job = context;
    const batch_item *b = job->items;
    size_t row = task;
    for (; row >= ledger_range_count(b->item.rows); b++) {
        row -= ledger_range_count(b->item.rows);
    }
    error_info err;
    int none = ERROR_NONE;
    const error_code code =
        ngrams_look_up(job->op, &b->item, row, job->out + task * job->op->dst.width, &err);
    if (code != ERROR_NONE && atomic_compare_exchange_strong(&job->code, &none, (int)code)) {
        *job->err = err;
    }
}

error_code inputs_fill(const network *net, const step_graphs *p, const batch_item *items,
                       size_t n_items, uint8_t *const bases[GPU_MAX_DEVICES], error_info *err) {
    for (const graph_input *in = p->inputs; in < p->inputs + p->n_inputs; in++) {
        void *out = bases[in->device] + in->offset_bytes;
        if (in->kind == INPUT_NGRAMS) {
            ngram_job job = {&net->l->prog->ops[in->which], items, out, .err = err};
            pool_run(net->set->workers, p->shape.n_rows, ngram_task, &job);
            TRY((error_code)atomic_load(&job.code));
        } else {
            fill(net, p, in, items, n_items, out);
        }
    }
    return ERROR_NONE;
}
