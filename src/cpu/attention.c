/* attention.c: the tasks of causal attention over paged keys and values.
 *
 * An item's queries for one KV head are numbered by row and then by head, and go through the cache
 * together in blocks. A query's result is the join, in order, of its segments of keys, each summed
 * from nothing. Tiles and segments lie at fixed positions, so it is the same whether one task walks
 * all segments (prefill) or each gets a task (a few rows on a long context). */
#include "cpu/attention.h"

#include "cpu/scalar/elements.h"

enum { SEGMENT_TILES = SEGMENT_KEYS / TILE_KEYS, HEAD_UNIT = 8 /* divides every head width */ };

typedef struct {
    const workspace *ws;
    const op *op;
    size_t n_kv_heads;
    size_t n_sharing; /* query heads for each KV head */
    size_t head_width;
    size_t value_stride;
} attention_job;

typedef struct {
    const exec_item *item;
    const item_plan *plan;
    size_t kv_head;
    size_t first_query;
    size_t n_queries;
} query_block;

static uint16_t *tile_of(const attention_job *job, const exec_item *item, size_t tile,
                         size_t kv_head) {
    return kv_tile(job->ws->kv, item->sequence, tile, job->op->attention.cache, kv_head);
}

static void store_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const attention_job *job = context;
    const workspace *ws = job->ws;
    const exec_item *item = &ws->items[task / job->n_kv_heads];
    const size_t kv_head = task % job->n_kv_heads;
    const size_t width = job->head_width;
    const float_rows keys = workspace_view(ws, job->op->attention.k);
    const float_rows values = workspace_view(ws, job->op->attention.v);

    size_t row = ws->item_plans[task / job->n_kv_heads].first_row;
    for (size_t index = item->rows.begin; index < item->rows.end; index++, row++) {
        uint16_t *tile = tile_of(job, item, index / TILE_KEYS, kv_head);
        const size_t slot = index % TILE_KEYS;
        uint16_t key[MAX_HEAD_WIDTH];
        ws->kernels->to_f16(float_rows_at(keys, row) + kv_head * width, width, key);
        for (size_t d = 0; d < width; d++) {
            tile[d * TILE_KEYS + slot] = key[d];
        }
        ws->kernels->to_f16(float_rows_at(values, row) + kv_head * width, width,
                            tile + width * TILE_KEYS + slot * job->value_stride);
    }
}

static size_t key_count(const attention_job *job, const query_block *block, size_t query) {
    return block->item->rows.begin + (block->first_query + query) / job->n_sharing + 1;
}

static float *head_in(const attention_job *job, const query_block *block, operand o, size_t query) {
    const size_t number = block->first_query + query;
    const size_t head = block->kv_head * job->n_sharing + number % job->n_sharing;
    return float_rows_at(workspace_view(job->ws, o),
                         block->plan->first_row + number / job->n_sharing) +
           head * job->head_width;
}

static void scale_head(const float *restrict in, size_t width, float factor, float *restrict out) {
    for (size_t begin = 0; begin < width; begin += HEAD_UNIT) {
        for (size_t d = 0; d < HEAD_UNIT; d++) {
            out[begin + d] = in[begin + d] * factor;
        }
    }
}

static void blend(const float *restrict part, float part_factor, size_t n, float *restrict total,
                  float total_factor) {
    for (size_t begin = 0; begin < n; begin += HEAD_UNIT) {
        for (size_t d = 0; d < HEAD_UNIT; d++) {
            total[begin + d] = total[begin + d] * total_factor + part[begin + d] * part_factor;
        }
    }
}

static attention_sums sums_from(const attention_job *job, attention_sums sums, size_t query) {
    return (attention_sums){sums.states + query, sums.outputs + query * job->value_stride};
}

static void sum_segment(const attention_job *job, const query_block *block, const float *queries,
                        size_t segment, attention_sums sums) {
    size_t n_keys[MAX_TILE_QUERIES];
    for (size_t q = 0; q < block->n_queries; q++) {
        n_keys[q] = key_count(job, block, q);
        sums.states[q] = (softmax_state){.top_score = -INFINITY};
    }
    memset(sums.outputs, 0, block->n_queries * job->value_stride * sizeof *sums.outputs);

    const size_t n_tiles = size_div_up(key_count(job, block, block->n_queries - 1), TILE_KEYS);
    const size_t end = size_min(n_tiles, (segment + 1) * SEGMENT_TILES);
    for (size_t tile = segment * SEGMENT_TILES; tile < end; tile++) {
        uint8_t n_seen[MAX_TILE_QUERIES];
        size_t n_seeing = 0;
        for (size_t q = 0; q < block->n_queries; q++) {
            if (n_keys[q] > tile * TILE_KEYS) {
                n_seen[n_seeing++] = (uint8_t)size_min(n_keys[q] - tile * TILE_KEYS, TILE_KEYS);
            }
        }
        const size_t first = block->n_queries - n_seeing;
        const attention_sums seeing = sums_from(job, sums, first);
        const tile_queries q = {
            .n_queries = n_seeing,
            .head_width = job->head_width,
            .queries = queries + first * job->head_width,
            .n_keys = n_seen,
            .states = seeing.states,
            .outputs = seeing.outputs,
        };
        job->ws->kernels->attend(
            &q, tile_of(job, block->item, tile, block->kv_head),
            tile + 1 < n_tiles ? tile_of(job, block->item, tile + 1, block->kv_head) : NULL);
    }
}

static void join_segment(const attention_job *job, const query_block *block, size_t segment,
                         attention_sums parts, attention_sums totals) {
    for (size_t q = 0; q < block->n_queries; q++) {
        if (key_count(job, block, q) <= segment * SEGMENT_KEYS) {
            continue;
        }
        const attention_sums part = sums_from(job, parts, q);
        const attention_sums total = sums_from(job, totals, q);
        const float rise = part.states->top_score - total.states->top_score;
        const float part_factor = rise > 0 ? 1.0f : element_exp(rise);
        const float total_factor = rise > 0 ? element_exp(-rise) : 1.0f;
        blend(part.states->weights, part_factor, SUM_LANES, total.states->weights, total_factor);
        blend(part.outputs, part_factor, job->head_width, total.outputs, total_factor);
        total.states->top_score = rise > 0 ? part.states->top_score : total.states->top_score;
    }
}

static void write_outputs(const attention_job *job, const query_block *block,
                          attention_sums totals) {
    for (size_t q = 0; q < block->n_queries; q++) {
        const attention_sums total = sums_from(job, totals, q);
        scale_head(total.outputs, job->head_width, 1.0f / lanes_sum(total.states->weights),
                   head_in(job, block, job->op->dst, q));
    }
}

static size_t query_count(const attention_job *job, const exec_item *item) {
    return ledger_range_count(item->rows) * job->n_sharing;
}

static query_block block_at(const attention_job *job, size_t item, size_t kv_head, size_t index) {
    const size_t first = index * MAX_TILE_QUERIES;
    const size_t n_left = query_count(job, &job->ws->items[item]) - first;
    return (query_block){&job->ws->items[item], &job->ws->item_plans[item], kv_head, first,
                         size_min(n_left, MAX_TILE_QUERIES)};
}

static attention_sums part_of(const attention_job *job, const query_block *block, size_t segment) {
    const size_t slot = block->kv_head * block->plan->n_splits + segment;
    return sums_from(job, job->ws->parts,
                     block->plan->first_part + slot * query_count(job, block->item) +
                         block->first_query);
}

static void attend_task(void *context, size_t task, size_t thread) {
    const attention_job *job = context;
    const thread_scratch *scratch = &job->ws->threads[thread];
    size_t item = 0;
    while (task >= job->ws->item_plans[item + 1].first_task) {
        item++;
    }
    const item_plan *plan = &job->ws->item_plans[item];
    const size_t stretch = (task - plan->first_task) / plan->n_blocks;
    const query_block block =
        block_at(job, item, stretch / plan->n_splits, (task - plan->first_task) % plan->n_blocks);

    for (size_t q = 0; q < block.n_queries; q++) {
        scale_head(head_in(job, &block, job->op->src, q), job->head_width, job->op->attention.scale,
                   scratch->queries + q * job->head_width);
    }
    if (plan->n_splits > 1) {
        const size_t segment = stretch % plan->n_splits;
        sum_segment(job, &block, scratch->queries, segment, part_of(job, &block, segment));
        return;
    }
    const size_t n_keys = key_count(job, &block, block.n_queries - 1);
    sum_segment(job, &block, scratch->queries, 0, scratch->total);
    for (size_t segment = 1; segment * SEGMENT_KEYS < n_keys; segment++) {
        sum_segment(job, &block, scratch->queries, segment, scratch->segment);
        join_segment(job, &block, segment, scratch->segment, scratch->total);
    }
    write_outputs(job, &block, scratch->total);
}

static void join_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const attention_job *job = context;
    const size_t item = task / job->n_kv_heads;
    const item_plan *plan = &job->ws->item_plans[item];
    for (size_t index = 0; plan->n_splits > 1 && index < plan->n_blocks; index++) {
        const query_block block = block_at(job, item, task % job->n_kv_heads, index);
        const attention_sums total = part_of(job, &block, 0);
        for (size_t segment = 1; segment < plan->n_splits; segment++) {
            join_segment(job, &block, segment, part_of(job, &block, segment), total);
        }
        write_outputs(job, &block, total);
    }
}

/* Fills the plans, and one more that holds the totals. An item is split by segment when it would
 * otherwise have too few tasks to keep the threads evenly busy. */
static void plan_items(const attention_job *job) {
    const workspace *ws = job->ws;
    const size_t n_threads = pool_thread_count(ws->workers);
    item_plan next = {0};
    for (size_t i = 0; i < ws->n_items; i++) {
        const size_t n_queries = query_count(job, &ws->items[i]);
        const size_t n_segments = size_div_up(ws->items[i].rows.end, SEGMENT_KEYS);
        const size_t n_parts = job->n_kv_heads * n_segments * n_queries;
        next.n_blocks = size_div_up(n_queries, MAX_TILE_QUERIES);
        const bool split = n_segments > 1 && n_parts <= ws->max_parts - next.first_part &&
                           job->n_kv_heads * next.n_blocks < 16 * (n_threads - 1);
        next.n_splits = split ? n_segments : 1;
        ws->item_plans[i] = next;
        next.first_row += ledger_range_count(ws->items[i].rows);
        next.first_task += job->n_kv_heads * next.n_splits * next.n_blocks;
        next.first_part += split ? n_parts : 0;
    }
    ws->item_plans[ws->n_items] = next;
}

void attention_run(const workspace *ws, const op *o) {
    const kv_shape shape = ws->prog->caches[o->attention.cache];
    ASSERT(shape.head_width % HEAD_UNIT == 0 && shape.head_width <= MAX_HEAD_WIDTH);
    attention_job job = {
        .ws = ws,
        .op = o,
        .n_kv_heads = shape.n_heads,
        .n_sharing = o->attention.n_heads / shape.n_heads,
        .head_width = shape.head_width,
        .value_stride = tile_value_stride(shape.head_width),
    };
    plan_items(&job);
    const item_plan *totals = &ws->item_plans[ws->n_items];
    ASSERT(totals->first_row == ws->n_rows);
    pool_run(ws->workers, ws->n_items * shape.n_heads, store_task, &job);
    pool_run(ws->workers, totals->first_task, attend_task, &job);
    if (totals->first_part > 0) {
        pool_run(ws->workers, ws->n_items * shape.n_heads, join_task, &job);
    }
}
