/* compress.c: the tasks of OP_COMPRESS.
 *
 * Rows join a block one at a time, as a running mean and the logarithm of its total weight, so no
 * entry depends on where steps are cut. Drafts leave their rows on the tape.
 *
 * An item's *fresh* entries are those that the cache lacks some slices of: the one before its first
 * row's block, and each that its rows complete. They are read from the workspace. */
#include "exec/cpu/compress.h"

#include "exec/cpu/row_ops.h"
#include "exec/numerics/latent_tile.h"
#include "exec/numerics/tile.h"

enum { TASK_COLUMNS = 64 };

/* The state has these runs, each as wide as an entry. */
enum { LATEST, OWN_MEAN, OWN_WEIGHT, NEXT_MEAN, NEXT_WEIGHT, N_SUMS };
_Static_assert((int)N_SUMS == (int)COMPRESS_SUMS, "the program makes room for them");

typedef struct {
    const workspace *ws;
    const op *op;
    const float *bias, *norm;
    size_t ratio, width;
    size_t n_strips; /* tasks for each item */
} compression;

/* Some columns of one sequence's state. */
typedef struct {
    size_t column, width;
    float sums[N_SUMS][TASK_COLUMNS];
} strip;

static compression compression_of(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    const kv_shape *cache = &ws->prog->caches[o->compress.cache];
    const op_weights *w = weights_of_op(ws->weights, op_index);
    return (compression){ws,
                         o,
                         w->compress.bias,
                         w->compress.norm,
                         cache->ratio,
                         cache->head_width,
                         size_div_up(cache->head_width, TASK_COLUMNS)};
}

static size_t fresh_count(const exec_item *item, size_t ratio) {
    return item->rows.end / ratio - item->rows.begin / ratio + 1;
}

/* The fresh entry that comes before `block`: floats at first, and then its plain bytes. */
static float *fresh_before(const workspace *ws, const exec_item *item, size_t ratio, size_t block) {
    size_t row = block - item->rows.begin / ratio;
    for (const exec_item *earlier = ws->items; earlier < item; earlier++) {
        row += fresh_count(earlier, ratio);
    }
    return float_rows_at(ws->fresh_entries, row);
}

/* `offset` is that of the values in a row, and of the gates in its second half. */
static void join_row(const compression *c, const float *row, size_t phase, size_t offset,
                     bool is_first, size_t n, float *mean, float *weight) {
    const kernels *k = c->ws->kernels;
    const size_t half = c->op->src.width / 2;
    float lead[TASK_COLUMNS];
    float change[TASK_COLUMNS];
    memcpy(lead, row + half + offset, n * sizeof *lead);
    memcpy(change, row + offset, n * sizeof *change);
    k->add(c->bias + phase * half + offset, n, lead);
    if (is_first) {
        memcpy(mean, change, n * sizeof *mean);
        memcpy(weight, lead, n * sizeof *weight);
        return;
    }
    k->scale(weight, -1.0f, NULL, true, n, lead);
    k->scale(mean, -1.0f, NULL, true, n, change);
    k->activate(ACTIVATION_SIGMOID, lead, change, n, change);
    k->add(change, n, mean);
    k->activate(ACTIVATION_SOFTPLUS, lead, NULL, n, lead);
    k->add(lead, n, weight);
}

static void take_row(const compression *c, const float *row, size_t index, strip *s) {
    const size_t phase = index % c->ratio;
    const bool overlaps = c->op->compress.overlaps;
    join_row(c, row, phase, (overlaps ? c->width : 0) + s->column, (overlaps ? index : phase) == 0,
             s->width, s->sums[OWN_MEAN], s->sums[OWN_WEIGHT]);
    if (overlaps) {
        join_row(c, row, phase, s->column, phase == 0, s->width, s->sums[NEXT_MEAN],
                 s->sums[NEXT_WEIGHT]);
    }
    if (phase + 1 == c->ratio) {
        memcpy(s->sums[LATEST], s->sums[OWN_MEAN], sizeof *s->sums);
        memcpy(s->sums[OWN_MEAN], s->sums[NEXT_MEAN], sizeof *s->sums);
        memcpy(s->sums[OWN_WEIGHT], s->sums[NEXT_WEIGHT], sizeof *s->sums);
    }
}

static strip load_strip(const compression *c, const exec_item *item, size_t index, bool next) {
    const float *state = state_recurrent(c->ws->store, item->sequence, c->op->compress.state, next);
    strip s = {.column = index * TASK_COLUMNS};
    s.width = size_min(TASK_COLUMNS, c->width - s.column);
    for (size_t i = 0; state != NULL && i < N_SUMS; i++) {
        memcpy(s.sums[i], state + i * c->width + s.column, s.width * sizeof *state);
    }
    return s;
}

/* As the state at the end of this part of the item's rows, which its checkpoints divide. */
static void save_strip(const compression *c, const exec_item *item, size_t part, const strip *s) {
    float *state =
        state_recurrent_in(c->ws->store, item->sequence, c->op->compress.state, part + 1);
    for (size_t i = 0; i < N_SUMS; i++) {
        memcpy(state + i * c->width + s->column, s->sums[i], s->width * sizeof *state);
    }
}

static void tape_strip(const compression *c, const float *row, const strip *s, float *tape) {
    for (size_t at = s->column; at < c->op->src.width; at += c->width) {
        memcpy(tape + at, row + at, s->width * sizeof *tape);
    }
}

static void publish(const compression *c, const exec_item *item, size_t block, const strip *s) {
    memcpy(fresh_before(c->ws, item, c->ratio, block) + s->column, s->sums[LATEST],
           s->width * sizeof(float));
}

static void strip_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const compression *c = context;
    const workspace *ws = c->ws;
    const size_t number = task / c->n_strips;
    const exec_item *item = &ws->items[number];
    const size_t sure_end = item->rows.end - item->n_drafts;
    strip s = load_strip(c, item, task % c->n_strips, false);
    publish(c, item, item->rows.begin / c->ratio, &s);
    for (size_t index = item->rows.begin, part = 0; index < item->rows.end; index++) {
        const float *row = float_rows_at(workspace_view(ws, c->op->src),
                                         ws->item_starts[number].row + index - item->rows.begin);
        take_row(c, row, index, &s);
        if ((index + 1) % c->ratio == 0) {
            publish(c, item, (index + 1) / c->ratio, &s);
        }
        if (index + 1 == (part < item->n_checkpoints ? item->checkpoints[part] : sure_end)) {
            save_strip(c, item, part++, &s);
        } else if (index >= sure_end) {
            tape_strip(c, row, &s,
                       workspace_tape_row(ws, number, index - sure_end, c->op->compress.state));
        }
    }
}

compressed_entries compress_entries_of(const workspace *ws, size_t cache, const exec_item *item) {
    const kv_shape *shape = &ws->prog->caches[cache];
    const tile_format slices = state_tile_format(ws->store, shape);
    const size_t slice_bytes = tile_entry_bytes(&slices);
    const size_t first_block = item->rows.begin / shape->ratio;
    return (compressed_entries){
        .pages = &ws->store->pools[POOL_GLOBAL],
        .list = &item->sequence->lists[POOL_GLOBAL],
        .tile_offset_bytes = ws->store->cache_offsets[cache],
        .slice_bytes = slice_bytes,
        .piece_bytes = size_min(shape->ratio, TILE_KEYS) * slice_bytes,
        .ratio = shape->ratio,
        .first_block = first_block,
        .fresh = {fresh_before(ws, item, shape->ratio, first_block), ws->fresh_entries.stride},
    };
}

static uint8_t *slice_of(const compressed_entries *e, size_t index) {
    return pages_address(e->pages, e->list, index / TILE_KEYS) + e->tile_offset_bytes +
           index % TILE_KEYS * e->slice_bytes;
}

/* Turns the floats into plain bytes, in place, and returns their size. */
static size_t round_entry(const compression *c, ledger_axes position, float *entry) {
    const kernels *k = c->ws->kernels;
    const rope_table *table = &c->ws->prog->ropes[c->op->compress.rope];
    float factors[2 * MAX_HEAD_WIDTH];
    k->normalize(&(norm_terms){NORM_RMS, c->op->compress.epsilon, 1, .weight = c->norm}, entry,
                 c->width, entry);
    row_ops_rope_factors(table, position, factors);
    k->rotate(table->pairing, entry, table->n_pairs, factors, factors + 2 * table->n_pairs);

    const tile_format format =
        state_entry_format(c->ws->store, &c->ws->prog->caches[c->op->compress.cache]);
    _Alignas(64) uint8_t tile[MAX_BARE_LATENT_TILE_BYTES];
    tile_store(k, &format, entry, entry, tile, 0);
    tile_extract(&format, tile, 0, (uint8_t *)entry);
    return tile_entry_bytes(&format);
}

static void store_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const compression *c = context;
    const exec_item *item = c->ws->items;
    for (; task >= fresh_count(item, c->ratio); item++) {
        task -= fresh_count(item, c->ratio);
    }
    const size_t block = item->rows.begin / c->ratio + task;
    const size_t first = block * c->ratio;
    float *entry = fresh_before(c->ws, item, c->ratio, block);
    const size_t entry_bytes =
        block > 0 ? round_entry(c, ledger_axes_at(item->map, first - c->ratio), entry) : 0;
    const compressed_entries all = compress_entries_of(c->ws, c->op->compress.cache, item);
    const size_t slice_bytes = all.slice_bytes;
    const size_t end = size_min(first + c->ratio, item->rows.end);
    for (size_t index = size_max(first, item->rows.begin); index < end; index++) {
        uint8_t *slice = slice_of(&all, index);
        const size_t at = size_min((index - first) * slice_bytes, entry_bytes);
        memset(slice, 0, slice_bytes);
        memcpy(slice, (const uint8_t *)entry + at, size_min(slice_bytes, entry_bytes - at));
    }
}

void compress_run(const workspace *ws, size_t op_index) {
    compression c = compression_of(ws, op_index);
    size_t n_fresh = 0;
    for (size_t i = 0; i < ws->n_items; i++) {
        n_fresh += fresh_count(&ws->items[i], c.ratio);
    }
    pool_run(ws->workers, ws->n_items * c.n_strips, strip_task, &c);
    pool_run(ws->workers, n_fresh, store_task, &c);
}

static void replay(const compression *c, size_t number, size_t n_drafts) {
    const exec_item *item = &c->ws->items[number];
    for (size_t i = 0; i < c->n_strips; i++) {
        strip s = load_strip(c, item, i, true);
        for (size_t draft = 0; draft < n_drafts; draft++) {
            take_row(c, workspace_tape_row(c->ws, number, draft, c->op->compress.state),
                     item->rows.end - item->n_drafts + draft, &s);
        }
        save_strip(c, item, 0, &s);
    }
}

void compress_replay(const workspace *ws, size_t item, size_t n_drafts) {
    for (size_t i = 0; n_drafts > 0 && i < ws->prog->n_ops; i++) {
        if (ws->prog->ops[i].kind == OP_COMPRESS) {
            const compression c = compression_of(ws, i);
            replay(&c, item, n_drafts);
        }
    }
}

const uint8_t *compress_entry(const compressed_entries *e, size_t number, size_t piece) {
    if (number + 1 < e->first_block) {
        return slice_of(e, (number + 1) * e->ratio + piece * TILE_KEYS);
    }
    return (const uint8_t *)float_rows_at(e->fresh, number + 1 - e->first_block) +
           piece * e->piece_bytes;
}
