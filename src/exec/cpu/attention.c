/* attention.c: the tasks of attention over paged keys and values.
 *
 * An item's queries for one KV head are numbered by row and then by head, and go through the cache
 * together in blocks. A query's result is the join, in order, of its segments of keys, each summed
 * from nothing. Tiles and segments lie at fixed positions, so it is the same whether one task walks
 * all segments (prefill) or each gets a task (a few rows on a long context). Such a task takes
 * neighbouring KV heads together: their tiles are adjacent, and memory is read fastest in order.
 * A latent cache has one KV head for all queries, so its blocks shrink until each thread has work.
 */
#include "exec/cpu/attention.h"

#include "exec/cpu/chosen_attention.h"
#include "exec/numerics/elements.h"
#include "exec/numerics/tile.h"

enum {
    SEGMENT_TILES = SEGMENT_KEYS / TILE_KEYS,
    HEAD_UNIT = 8,    /* divides every head width */
    AMPLE_TASKS = 16, /* for each thread, to keep them evenly busy */
    FEWEST_TASKS = 8,
    FEWEST_LATENT_TASKS = 3,
    QUERY_GROUP = 4, /* a block's queries are a multiple of this, which kernels take at once */
};

typedef struct {
    const workspace *ws;
    const op *op;
    const state_store *store; /* that holds the cache */
    const float *sinks;
    const kv_shape *cache;
    size_t n_kv_heads;
    size_t n_sharing; /* query heads for each KV head */
    tile_format format;
    size_t query_bytes;
    size_t n_shares; /* tasks for each KV head that store its entries, or join its results */
} attention_job;

typedef struct {
    const exec_item *item;
    const item_tasks *tasks;
    size_t first_row;
    size_t kv_head;
    size_t first_query;
    size_t n_queries;
} query_block;

static uint8_t *tile_of(const attention_job *job, const exec_item *item, size_t tile,
                        size_t kv_head) {
    const exec_sequence *holder = job->op->attention.reads_source ? item->source : item->sequence;
    return state_tile(job->store, &holder->lists[state_pool_of(job->cache)], tile,
                      job->op->attention.cache, kv_head);
}

static void store_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const attention_job *job = context;
    const workspace *ws = job->ws;
    const size_t share = task % job->n_shares;
    task /= job->n_shares;
    const exec_item *item = &ws->items[task / job->n_kv_heads];
    const size_t kv_head = task % job->n_kv_heads;
    const size_t width = job->format.head_width;
    const float_rows keys = workspace_view(ws, job->op->attention.k);
    const float_rows values = workspace_view(ws, job->op->attention.v);

    size_t row = ws->item_starts[task / job->n_kv_heads].row;
    for (size_t index = item->rows.begin; index < item->rows.end; index++, row++) {
        if (index / TILE_KEYS % job->n_shares != share) {
            continue;
        }
        tile_store(ws->kernels, &job->format, float_rows_at(keys, row) + kv_head * width,
                   float_rows_at(values, row) + kv_head * width,
                   tile_of(job, item, index / TILE_KEYS, kv_head), index % TILE_KEYS);
    }
}

static ledger_range keys_of_entry(const attention_job *job, const exec_item *item, size_t index) {
    const size_t window = job->cache->window > 0 ? job->cache->window : SIZE_MAX;
    const size_t begin = index + 1 - size_min(index + 1, window);
    if (job->op->attention.reads_source) {
        const size_t end = item->source->n_tokens;
        ASSERT(end > 0 && index >= end);
        return (ledger_range){size_min(begin, end - 1), end};
    }
    if (job->op->attention.sees_run) {
        return (ledger_range){begin, ledger_run_end(item->map, index)};
    }
    return (ledger_range){begin, job->op->attention.sees_ahead ? item->rows.end : index + 1};
}

static size_t entry_of(const attention_job *job, const query_block *block, size_t query) {
    return block->item->rows.begin + (block->first_query + query) / job->n_sharing;
}

static ledger_range keys_of(const attention_job *job, const query_block *block, size_t query) {
    return keys_of_entry(job, block->item, entry_of(job, block, query));
}

static float scale_of(const attention_job *job, const query_block *block, size_t query) {
    return job->op->attention.scale *
           query_temperature_at(job->op->attention.temperature,
                                ledger_position(block->item->map, entry_of(job, block, query)));
}

/* The tiles or segments, of `unit` keys each, that hold the keys from `first` to `last`. */
static ledger_range units_of(ledger_range first, ledger_range last, size_t unit) {
    return (ledger_range){first.begin / unit, size_div_up(last.end, unit)};
}

static size_t head_of(const attention_job *job, const query_block *block, size_t query) {
    return block->kv_head * job->n_sharing + (block->first_query + query) % job->n_sharing;
}

static float *head_in(const attention_job *job, const query_block *block, operand o, size_t query) {
    const size_t row = block->first_row + (block->first_query + query) / job->n_sharing;
    return float_rows_at(workspace_view(job->ws, o), row) +
           head_of(job, block, query) * (o.width / job->op->attention.n_heads);
}

/* Adds a part to the total. `fade` applies to the total if the top score `rises`, else to the part.
 */
static void blend(const kernels *k, const float *part, bool rises, float fade, size_t n,
                  float *total) {
    if (rises) {
        k->scale(total, fade, NULL, false, n, total);
    }
    k->scale(part, rises ? 1.0f : fade, NULL, true, n, total);
}

static attention_sums sums_from(const attention_job *job, attention_sums sums, size_t query) {
    return (attention_sums){sums.states + query, sums.outputs + query * job->format.values.width};
}

static void clear_sums(const attention_job *job, const query_block *block, attention_sums sums) {
    for (size_t q = 0; q < block->n_queries; q++) {
        sums.states[q] = (softmax_state){.top_score = -INFINITY};
    }
    memset(sums.outputs, 0, block->n_queries * job->format.values.width * sizeof *sums.outputs);
}

/* The queries of a block that see part of a tile, and which part. */
typedef struct {
    size_t first, n_queries;
    uint8_t begins[MAX_TILE_QUERIES], ends[MAX_TILE_QUERIES];
} tile_view;

static void view_tile(const ledger_range *keys, size_t n_queries, size_t tile, tile_view *out) {
    const size_t base = tile * TILE_KEYS;
    out->first = out->n_queries = 0;
    while (keys[out->first].end <= base) {
        out->first++;
    }
    for (size_t q = out->first; q < n_queries && keys[q].begin < base + TILE_KEYS; q++) {
        out->begins[out->n_queries] = (uint8_t)(size_max(keys[q].begin, base) - base);
        out->ends[out->n_queries++] = (uint8_t)size_min(keys[q].end - base, TILE_KEYS);
    }
}

/* For `n_heads` KV heads from the block's on. Their queries follow each other, and their sums lie
 * `head_stride` queries apart. */
static void sum_segment(const attention_job *job, const query_block *block, size_t n_heads,
                        const uint8_t *queries, size_t segment, attention_sums sums,
                        size_t head_stride) {
    const kernels *k = job->ws->kernels;
    ledger_range keys[MAX_TILE_QUERIES] = {{0}};
    for (size_t q = 0; q < block->n_queries; q++) {
        keys[q] = keys_of(job, block, q);
    }
    for (size_t head = 0; head < n_heads; head++) {
        clear_sums(job, block, sums_from(job, sums, head * head_stride));
    }
    const ledger_range tiles = units_of(keys[0], keys[block->n_queries - 1], TILE_KEYS);
    const size_t begin = size_max(tiles.begin, segment * SEGMENT_TILES);
    const size_t end = size_min(tiles.end, (segment + 1) * SEGMENT_TILES);
    const uint8_t *next = tile_of(job, block->item, begin, block->kv_head);
    for (size_t tile = begin; tile < end; tile++) {
        tile_view view;
        view_tile(keys, block->n_queries, tile, &view);
        for (size_t head = 0; head < n_heads; head++) {
            const attention_sums seeing = sums_from(job, sums, head * head_stride + view.first);
            const tile_queries q = {
                .n_queries = view.n_queries,
                .format = &job->format,
                .queries = queries + (head * block->n_queries + view.first) * job->query_bytes,
                .begins = view.begins,
                .ends = view.ends,
                .states = seeing.states,
                .outputs = seeing.outputs,
            };
            const uint8_t *bytes = next;
            next = head + 1 < n_heads     ? bytes + tile_bytes(&job->format)
                   : tile + 1 < tiles.end ? tile_of(job, block->item, tile + 1, block->kv_head)
                                          : NULL;
            (job->format.latent_width > 0 ? k->attend_latent : k->attend)(
                &q, (const uint16_t *)bytes, (const uint16_t *)next);
        }
    }
}

/* Joining into sums that are still empty gives exactly the part. */
static void join_segment(const attention_job *job, const query_block *block, size_t segment,
                         attention_sums parts, attention_sums totals) {
    for (size_t q = 0; q < block->n_queries; q++) {
        const ledger_range keys = keys_of(job, block, q);
        const ledger_range segments = units_of(keys, keys, SEGMENT_KEYS);
        if (segment < segments.begin || segment >= segments.end) {
            continue;
        }
        const attention_sums part = sums_from(job, parts, q);
        const attention_sums total = sums_from(job, totals, q);
        const float rise = part.states->top_score - total.states->top_score;
        const kernels *k = job->ws->kernels;
        const float fade = k->exponential(-fabsf(rise));
        blend(k, part.states->weights, rise > 0, fade, SUM_LANES, total.states->weights);
        blend(k, part.outputs, rise > 0, fade, job->format.values.width, total.outputs);
        total.states->top_score = rise > 0 ? part.states->top_score : total.states->top_score;
    }
}

static void write_outputs(const attention_job *job, const query_block *block,
                          attention_sums totals) {
    for (size_t q = 0; q < block->n_queries; q++) {
        const attention_sums total = sums_from(job, totals, q);
        float weight = lanes_sum(total.states->weights);
        if (job->sinks != NULL) {
            weight += element_exp(job->sinks[head_of(job, block, q)] - total.states->top_score);
        }
        tile_finish_output(job->ws->kernels, &job->format, total.outputs, 1.0f / weight,
                           head_in(job, block, job->op->dst, q));
    }
}

static size_t query_count(const attention_job *job, const exec_item *item) {
    return ledger_range_count(item->rows) * job->n_sharing;
}

/* Block `index`, of those with `n_queries` each. Past the last, it has none. */
static query_block block_at(const attention_job *job, size_t item, size_t kv_head, size_t index,
                            size_t n_queries) {
    const size_t n_all = query_count(job, &job->ws->items[item]);
    const size_t first = size_min(index * n_queries, n_all);
    return (query_block){&job->ws->items[item],
                         &job->ws->tasks_of_items[item],
                         job->ws->item_starts[item].row,
                         kv_head,
                         first,
                         size_min(n_all - first, n_queries)};
}

static attention_sums part_of(const attention_job *job, const query_block *block, size_t segment) {
    const size_t part =
        block->kv_head * block->tasks->n_splits + segment - block->tasks->first_segment;
    return sums_from(job, job->ws->parts,
                     block->tasks->first_part + part * query_count(job, block->item) +
                         block->first_query);
}

static void prepare_queries(const attention_job *job, const query_block *block, size_t n_heads,
                            uint8_t *out) {
    for (query_block head = *block; head.kv_head < block->kv_head + n_heads; head.kv_head++) {
        for (size_t q = 0; q < block->n_queries; q++, out += job->query_bytes) {
            tile_prepare_query(job->ws->kernels, &job->format, head_in(job, &head, job->op->src, q),
                               scale_of(job, block, q), out);
        }
    }
}

static void attend_task(void *context, size_t task, size_t thread) {
    const attention_job *job = context;
    thread_scratch *scratch = &job->ws->threads[thread];
    size_t item = 0;
    while (task >= job->ws->tasks_of_items[item + 1].first_task) {
        item++;
    }
    const item_tasks *tasks = &job->ws->tasks_of_items[item];
    const size_t stretch = (task - tasks->first_task) / tasks->n_blocks;
    const query_block block =
        block_at(job, item, stretch / tasks->n_splits * tasks->n_grouped,
                 (task - tasks->first_task) % tasks->n_blocks, tasks->block_queries);
    const size_t n_heads = size_min(tasks->n_grouped, job->n_kv_heads - block.kv_head);

    /* A thread's tasks are mostly segments in a row, which have the same queries. */
    const size_t first_alike = task - stretch % tasks->n_splits * tasks->n_blocks;
    if (scratch->queries_of != first_alike) {
        scratch->queries_of = first_alike;
        prepare_queries(job, &block, n_heads, scratch->queries);
    }
    if (tasks->n_splits > 1) {
        const size_t segment = tasks->first_segment + stretch % tasks->n_splits;
        sum_segment(job, &block, n_heads, scratch->queries, segment, part_of(job, &block, segment),
                    tasks->n_splits * query_count(job, block.item));
        return;
    }
    const ledger_range segments =
        units_of(keys_of(job, &block, 0), keys_of(job, &block, block.n_queries - 1), SEGMENT_KEYS);
    sum_segment(job, &block, 1, scratch->queries, segments.begin, scratch->total, 0);
    for (size_t segment = segments.begin + 1; segment < segments.end; segment++) {
        sum_segment(job, &block, 1, scratch->queries, segment, scratch->segment, 0);
        join_segment(job, &block, segment, scratch->segment, scratch->total);
    }
    write_outputs(job, &block, scratch->total);
}

static void join_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const attention_job *job = context;
    const size_t item = task / job->n_shares / job->n_kv_heads;
    const item_tasks *tasks = &job->ws->tasks_of_items[item];
    if (tasks->n_splits == 1) {
        return;
    }
    const size_t n_queries = size_div_up(query_count(job, &job->ws->items[item]), job->n_shares);
    const query_block block = block_at(job, item, task / job->n_shares % job->n_kv_heads,
                                       task % job->n_shares, n_queries);
    const size_t first = tasks->first_segment;
    const attention_sums total = part_of(job, &block, first);
    for (size_t segment = first + 1; segment < first + tasks->n_splits; segment++) {
        join_segment(job, &block, segment, part_of(job, &block, segment), total);
    }
    write_outputs(job, &block, total);
}

/* Each block pays for a pass over the cache, so there are no more than the threads need. */
static size_t latent_block_queries(size_t n_queries, size_t n_stretches, size_t n_threads) {
    const size_t n_wanted = size_div_up(FEWEST_LATENT_TASKS * (n_threads - 1), n_stretches);
    const size_t n_blocks = size_max(size_div_up(n_queries, MAX_TILE_QUERIES), n_wanted);
    return size_round_up(size_div_up(n_queries, n_blocks), QUERY_GROUP);
}

/* With several KV heads, blocks shrink only to give each thread one. */
static size_t usual_block_queries(size_t n_queries, size_t n_stretches, size_t n_threads) {
    const size_t n_blocks = size_max(n_threads / n_stretches, 1);
    return size_min(size_div_up(n_queries, n_blocks), MAX_TILE_QUERIES);
}

/* Fills each item's tasks, and one more that holds the totals. An item is split by segment when it
 * would otherwise have too few tasks to keep the threads evenly busy. */
static void share_out_items(const attention_job *job) {
    const workspace *ws = job->ws;
    const size_t n_threads = pool_thread_count(ws->workers);
    item_tasks next = {0};
    for (size_t i = 0; i < ws->n_items; i++) {
        const size_t n_queries = query_count(job, &ws->items[i]);
        const ledger_range segments =
            units_of(keys_of_entry(job, &ws->items[i], ws->items[i].rows.begin),
                     keys_of_entry(job, &ws->items[i], ws->items[i].rows.end - 1), SEGMENT_KEYS);
        const size_t n_segments = ledger_range_count(segments);
        next.first_segment = segments.begin;
        const size_t n_parts = job->n_kv_heads * n_segments * n_queries;
        const size_t n_whole = job->n_kv_heads * size_div_up(n_queries, MAX_TILE_QUERIES);
        const bool split = n_segments > 1 && n_parts <= ws->max_parts - next.first_part &&
                           n_whole < AMPLE_TASKS * n_threads;
        next.n_splits = split ? n_segments : 1;
        const size_t n_spare = job->n_kv_heads * n_segments / (FEWEST_TASKS * n_threads);
        next.n_grouped = split ? size_max(size_min(MAX_TILE_QUERIES / n_queries, n_spare), 1) : 1;
        next.block_queries =
            job->format.latent_width > 0
                ? latent_block_queries(n_queries, next.n_splits * ws->n_items, n_threads)
                : usual_block_queries(n_queries, job->n_kv_heads * next.n_splits * ws->n_items,
                                      n_threads);
        next.n_blocks = size_div_up(n_queries, next.block_queries);
        ws->tasks_of_items[i] = next;
        next.first_task +=
            size_div_up(job->n_kv_heads, next.n_grouped) * next.n_splits * next.n_blocks;
        next.first_part += split ? n_parts : 0;
    }
    ws->tasks_of_items[ws->n_items] = next;
}

void attention_run(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    const kv_shape shape = *program_cache_of(ws->prog, o);
    const state_store *store = o->attention.reads_source ? ws->source_store : ws->store;
    ASSERT(shape.head_width % HEAD_UNIT == 0 &&
           (shape.head_width <= MAX_HEAD_WIDTH || shape.latent_width > 0));
    const tile_format format = state_tile_format(store, &shape);
    attention_job job = {
        .ws = ws,
        .op = o,
        .store = store,
        .sinks = weights_of_op(ws->weights, op_index)->sinks,
        .cache = &shape,
        .n_kv_heads = shape.n_heads,
        .n_sharing = o->attention.n_heads / shape.n_heads,
        .format = format,
        .query_bytes = tile_query_bytes(&format),
    };
    ASSERT(ws->item_starts[ws->n_items].row == ws->n_rows);
    const size_t most_shares = size_div_up(pool_thread_count(ws->workers), shape.n_heads);
    if (o->attention.k.width > 0) {
        job.n_shares = size_min(most_shares, size_div_up(ws->n_rows, TILE_KEYS));
        pool_run(ws->workers, ws->n_items * shape.n_heads * job.n_shares, store_task, &job);
    }
    if (o->src.width == 0) {
        return;
    }
    if (shape.block_rows > 0) {
        chosen_attention_run(ws, o);
        return;
    }
    share_out_items(&job);
    const item_tasks *totals = &ws->tasks_of_items[ws->n_items];
    for (size_t thread = 0; thread < pool_thread_count(ws->workers); thread++) {
        ws->threads[thread].queries_of = SIZE_MAX;
    }
    pool_run(ws->workers, totals->first_task, attend_task, &job);
    if (totals->first_part > 0) {
        job.n_shares = most_shares;
        pool_run(ws->workers, ws->n_items * shape.n_heads * job.n_shares, join_task, &job);
    }
}
