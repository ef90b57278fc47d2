/* chosen_attention.c: the tasks of attention over chosen blocks.
 *
 * A row's keys are a list, in the order of their positions. Each *part*, TILE_KEYS of that list, is
 * summed from nothing, and the parts are joined in order. So the result is the same whether each
 * part gets a task (a few rows), or a task takes some rows through all their parts (prefill).
 * Neighbouring rows choose much the same, so such a task takes their first parts first. */
#include "exec/cpu/chosen_attention.h"

#include "exec/numerics/elements.h"
#include "exec/numerics/entry_tile.h"
#include "exec/numerics/latent_tile.h"
#include "exec/numerics/tile.h"

enum {
    TASKS_PER_THREAD = 4,
    /* Each call of a kernel prefetches its share of the next part. */
    AHEAD_ENTRIES = LIST_KEYS / 2,
};
_Static_assert((size_t)MAX_CHOOSING_HEADS <= MAX_TILE_QUERIES, "a row's queries fit the scratch");

typedef struct {
    const workspace *ws;
    const op *op;
    const kv_shape *cache;
    tile_format format;
    size_t n_sharing; /* query heads for each KV head */
    size_t n_parts;   /* of the step's longest list */
    size_t task_rows;
} chosen_job;

/* One part of one row, for one KV head. */
typedef struct {
    const uint8_t *entries[TILE_KEYS];
    size_t n_keys; /* 0 past the end of the row's list */
} key_part;

size_t chosen_attention_part_count(const program *prog, const op *o) {
    return size_div_up((o->attention.chosen.width + 1) * program_cache_of(prog, o)->block_rows,
                       TILE_KEYS);
}

static size_t seen_count(const chosen_job *job, size_t row) {
    return job->ws->rows[row].item->rows.begin + job->ws->rows[row].index + 1;
}

static size_t chosen_count(const chosen_job *job, size_t row) {
    return size_min(seen_count(job, row) / job->cache->block_rows, job->op->attention.chosen.width);
}

static size_t key_count(const chosen_job *job, size_t row) {
    const size_t block_rows = job->cache->block_rows;
    return chosen_count(job, row) * block_rows + seen_count(job, row) % block_rows;
}

static void list_part(const chosen_job *job, size_t row, size_t kv_head, size_t part,
                      key_part *out) {
    const state_store *store = job->ws->store;
    const page_list *pages = &job->ws->rows[row].item->sequence->lists[POOL_GLOBAL];
    const float *chosen = float_rows_at(workspace_view(job->ws, job->op->attention.chosen), row);
    const size_t block_rows = job->cache->block_rows;
    const size_t entry_bytes = tile_entry_bytes(&job->format);
    const size_t tile_offset =
        (size_t)(state_tile(store, pages, 0, job->op->attention.cache, kv_head) -
                 pages_address(&store->pools[POOL_GLOBAL], pages, 0));
    const size_t n_chosen = chosen_count(job, row);
    const size_t n_keys = key_count(job, row);
    out->n_keys = size_min(n_keys - size_min(n_keys, part * TILE_KEYS), TILE_KEYS);
    for (size_t key = 0, block = part * TILE_KEYS / block_rows; key < out->n_keys; block++) {
        const size_t first =
            (block < n_chosen ? (size_t)chosen[block] : seen_count(job, row) / block_rows) *
            block_rows;
        const uint8_t *entry = pages_address(&store->pools[POOL_GLOBAL], pages, first / TILE_KEYS) +
                               tile_offset + first % TILE_KEYS * entry_bytes;
        for (size_t i = 0; i < block_rows; i++) {
            out->entries[key++] = entry + i * entry_bytes;
        }
    }
}

static entry_list entries_of(const chosen_job *job, const key_part *part, size_t first,
                             size_t n_most) {
    const size_t n_left = part->n_keys - size_min(first, part->n_keys);
    return (entry_list){part->entries + first, size_min(n_left, n_most),
                        entry_bytes_of(&job->format)};
}

/* So many queries share a latent that gathering the part's blocks into a tile costs little. */
static void sum_latent_part(const chosen_job *job, const thread_scratch *scratch,
                            const void *queries, const key_part *part, attention_sums sums) {
    for (size_t key = 0; key < part->n_keys; key += job->cache->block_rows) {
        latent_gather_block(&job->format, part->entries[key], scratch->list_tile, key);
    }
    const uint8_t begins[MAX_CHOOSING_HEADS] = {0};
    uint8_t ends[MAX_CHOOSING_HEADS];
    for (size_t q = 0; q < job->n_sharing; q++) {
        ends[q] = (uint8_t)part->n_keys;
        sums.states[q] = (softmax_state){.top_score = -INFINITY};
    }
    memset(sums.outputs, 0, job->n_sharing * job->format.values.width * sizeof *sums.outputs);
    const tile_queries seeing = {.n_queries = job->n_sharing,
                                 .format = &job->format,
                                 .queries = queries,
                                 .begins = begins,
                                 .ends = ends,
                                 .states = sums.states,
                                 .outputs = sums.outputs};
    job->ws->kernels->attend_latent(&seeing, (const uint16_t *)scratch->list_tile, NULL);
}

static void sum_part(const chosen_job *job, const thread_scratch *scratch, const float *queries,
                     const key_part *part, const key_part *next, attention_sums sums) {
    const kernels *k = job->ws->kernels;
    const tile_format *format = &job->format;
    if (format->latent_width > 0) {
        sum_latent_part(job, scratch, queries, part, sums);
        return;
    }
    for (size_t first = 0; first < part->n_keys; first += LIST_KEYS) {
        const entry_list list = entries_of(job, part, first, LIST_KEYS);
        k->expand(&format->keys, list, 0, scratch->list_rows);
        k->score_list(&(list_job){scratch->list_rows, list.n_entries, format->keys.width,
                                  job->n_sharing, entries_of(job, next, first / 2, AHEAD_ENTRIES)},
                      queries, scratch->list_scores + first);
    }
    for (size_t q = 0; q < job->n_sharing; q++) {
        k->weigh_list(scratch->list_scores + q * TILE_KEYS, part->n_keys, &sums.states[q]);
    }
    for (size_t first = 0; first < part->n_keys; first += LIST_KEYS) {
        const entry_list list = entries_of(job, part, first, LIST_KEYS);
        k->expand(&format->values, list, entry_side_bytes(&format->keys), scratch->list_rows);
        k->gather_list(&(list_job){scratch->list_rows, list.n_entries, format->values.width,
                                   job->n_sharing,
                                   entries_of(job, next, (TILE_KEYS + first) / 2, AHEAD_ENTRIES)},
                       scratch->list_scores + first, first == 0, sums.outputs);
    }
}

/* Those of the queries of a row and KV head, which is number `index` among such. */
static attention_sums sums_at(const chosen_job *job, attention_sums all, size_t index) {
    const size_t query = index * job->n_sharing;
    return (attention_sums){all.states + query, all.outputs + query * job->format.values.width};
}

static void join_part(const chosen_job *job, attention_sums part, attention_sums total) {
    const kernels *k = job->ws->kernels;
    const size_t width = job->format.values.width;
    for (size_t q = 0; q < job->n_sharing; q++) {
        softmax_state *state = &total.states[q];
        float *output = total.outputs + q * width;
        const float rise = part.states[q].top_score - state->top_score;
        float factor = 0;
        if (rise > 0) {
            factor = k->exponential(-rise);
            k->scale(state->weights, factor, NULL, false, SUM_LANES, state->weights);
            k->scale(output, factor, NULL, false, width, output);
            state->top_score = part.states[q].top_score;
        }
        factor = rise > 0 ? 1.0f : k->exponential(rise);
        k->scale(part.states[q].weights, factor, NULL, true, SUM_LANES, state->weights);
        k->scale(part.outputs + q * width, factor, NULL, true, width, output);
    }
}

static float *head_in(const chosen_job *job, operand o, size_t row, size_t kv_head, size_t query) {
    return float_rows_at(workspace_view(job->ws, o), row) +
           (kv_head * job->n_sharing + query) * (o.width / job->op->attention.n_heads);
}

static void prepare_queries(const chosen_job *job, size_t row, size_t kv_head, float *out) {
    const kernels *k = job->ws->kernels;
    const tile_format *format = &job->format;
    const float scale = job->op->attention.scale *
                        query_temperature_at(job->op->attention.temperature,
                                             ledger_position(job->ws->rows[row].item->map,
                                                             seen_count(job, row) - 1));
    for (size_t q = 0; q < job->n_sharing; q++) {
        const float *query = head_in(job, job->op->src, row, kv_head, q);
        if (format->latent_width > 0) {
            tile_prepare_query(k, format, query, scale,
                               (uint8_t *)out + q * tile_query_bytes(format));
        } else {
            entry_prepare_head(k, &format->keys, format->head_width, query, scale,
                               out + q * format->keys.width);
        }
    }
}

static void write_outputs(const chosen_job *job, size_t row, size_t kv_head, attention_sums total) {
    for (size_t q = 0; q < job->n_sharing; q++) {
        tile_finish_output(
            job->ws->kernels, &job->format, total.outputs + q * job->format.values.width,
            1.0f / lanes_sum(total.states[q].weights), head_in(job, job->op->dst, row, kv_head, q));
    }
}

static void rows_task(void *context, size_t task, size_t thread) {
    const chosen_job *job = context;
    const thread_scratch *scratch = &job->ws->threads[thread];
    const size_t n_groups = size_div_up(job->ws->n_rows, job->task_rows);
    const size_t kv_head = task / n_groups;
    const size_t first = task % n_groups * job->task_rows;
    const size_t n_rows = size_min(job->task_rows, job->ws->n_rows - first);
    const size_t row_floats = job->n_sharing * job->format.keys.width;
    float *queries = (float *)scratch->queries;
    for (size_t i = 0; i < n_rows; i++) {
        prepare_queries(job, first + i, kv_head, queries + i * row_floats);
    }
    key_part parts[2];
    list_part(job, first, kv_head, 0, &parts[0]);
    for (size_t turn = 0; turn < job->n_parts * n_rows; turn++) {
        const key_part *part = &parts[turn % 2];
        key_part *next = &parts[(turn + 1) % 2];
        const float *own = queries + turn % n_rows * row_floats;
        const attention_sums total = sums_at(job, scratch->total, turn % n_rows);
        list_part(job, first + (turn + 1) % n_rows, kv_head, (turn + 1) / n_rows, next);
        if (turn < n_rows) {
            sum_part(job, scratch, own, part, next, total);
        } else if (part->n_keys > 0) {
            sum_part(job, scratch, own, part, next, scratch->segment);
            join_part(job, scratch->segment, total);
        }
    }
    for (size_t i = 0; i < n_rows; i++) {
        write_outputs(job, first + i, kv_head, sums_at(job, scratch->total, i));
    }
}

/* Tasks are numbered by KV head, part and row. A thread mostly takes neighbours. */
static void list_task(const chosen_job *job, size_t task, key_part *out) {
    const size_t n_rows = job->ws->n_rows;
    const size_t kv_head = task / n_rows / job->n_parts;
    out->n_keys = 0;
    if (kv_head < job->cache->n_heads) {
        list_part(job, task % n_rows, kv_head, task / n_rows % job->n_parts, out);
    }
}

static void part_task(void *context, size_t task, size_t thread) {
    const chosen_job *job = context;
    const thread_scratch *scratch = &job->ws->threads[thread];
    const size_t n_rows = job->ws->n_rows;
    key_part part;
    key_part next;
    list_task(job, task, &part);
    list_task(job, task + 1, &next);
    if (part.n_keys > 0) {
        float *queries = (float *)scratch->queries;
        prepare_queries(job, task % n_rows, task / n_rows / job->n_parts, queries);
        sum_part(job, scratch, queries, &part, &next, sums_at(job, job->ws->parts, task));
    }
}

static void join_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const chosen_job *job = context;
    const size_t n_rows = job->ws->n_rows;
    const size_t row = task % n_rows;
    const size_t first = task / n_rows * job->n_parts * n_rows + row;
    const attention_sums total = sums_at(job, job->ws->parts, first);
    for (size_t part = 1; part * TILE_KEYS < key_count(job, row); part++) {
        join_part(job, sums_at(job, job->ws->parts, first + part * n_rows), total);
    }
    write_outputs(job, row, task / n_rows, total);
}

void chosen_attention_run(const workspace *ws, const op *o) {
    const kv_shape *cache = program_cache_of(ws->prog, o);
    chosen_job job = {ws, o, cache, state_tile_format(ws->store, cache),
                      .n_sharing = o->attention.n_heads / cache->n_heads};
    for (size_t row = 0; row < ws->n_rows; row++) {
        job.n_parts = size_max(job.n_parts, size_div_up(key_count(&job, row), TILE_KEYS));
    }
    const size_t n_lists = ws->n_rows * cache->n_heads;
    const size_t n_ample = TASKS_PER_THREAD * pool_thread_count(ws->workers);
    ASSERT(n_ample > 0);
    if (n_lists < n_ample && job.n_parts > 1 &&
        n_lists * job.n_parts * job.n_sharing <= ws->max_parts) {
        pool_run(ws->workers, n_lists * job.n_parts, part_task, &job);
        pool_run(ws->workers, n_lists, join_task, &job);
        return;
    }
    job.task_rows = size_max(size_min(MAX_TILE_QUERIES / job.n_sharing, n_lists / n_ample), 1);
    pool_run(ws->workers, size_div_up(ws->n_rows, job.task_rows) * cache->n_heads, rows_task, &job);
}
