/* compressed_attention.c: the tasks of attention over a window and compressed entries.
 *
 * A task takes some heads of one row through the tiles of its window, and then through its entries
 * in rising order, under one running softmax. Entries are gathered into a latent tile, TILE_KEYS at
 * a time, so that the kernels of latent attention serve both. */
#include "exec/cpu/compressed_attention.h"

#include "exec/cpu/compress.h"
#include "exec/numerics/latent_tile.h"
#include "exec/numerics/tile.h"

enum { HEAD_GROUP = 4 /* which kernels take at once */ };

typedef struct {
    const workspace *ws;
    const op *op;
    const float *sinks;
    tile_format format; /* of both caches */
    size_t task_heads, n_row_tasks;
} compressed_job;

typedef struct {
    size_t row, first_head, n_heads;
    const exec_item *item;
    size_t n_seen; /* rows of the sequence, this one included */
    const thread_scratch *scratch;
} head_range;

static void attend_tile(const compressed_job *job, const head_range *h, const uint8_t *tile,
                        size_t begin, size_t end) {
    uint8_t begins[MAX_TILE_QUERIES];
    uint8_t ends[MAX_TILE_QUERIES];
    memset(begins, (int)begin, sizeof begins);
    memset(ends, (int)end, sizeof ends);
    const tile_queries q = {
        .n_queries = h->n_heads,
        .format = &job->format,
        .queries = h->scratch->queries,
        .begins = begins,
        .ends = ends,
        .states = h->scratch->total.states,
        .outputs = h->scratch->total.outputs,
    };
    job->ws->kernels->attend_latent(&q, (const uint16_t *)tile, NULL);
}

static void attend_window(const compressed_job *job, const head_range *h) {
    const size_t cache = job->op->attention.cache;
    const size_t begin = h->n_seen - size_min(h->n_seen, job->ws->prog->caches[cache].window);
    for (size_t base = begin - begin % TILE_KEYS; base < h->n_seen; base += TILE_KEYS) {
        const page_list *pages = &h->item->sequence->lists[POOL_WINDOW];
        attend_tile(job, h, state_tile(job->ws->store, pages, base / TILE_KEYS, cache, 0),
                    size_max(begin, base) - base, size_min(h->n_seen - base, TILE_KEYS));
    }
}

/* Entries [first, first + n_keys) of the row's list. */
static void gather_tile(const compressed_job *job, const head_range *h, size_t first, size_t n_keys,
                        uint8_t *tile) {
    const compressed_entries all =
        compress_entries_of(job->ws, job->op->attention.compressed, h->item);
    const operand list = job->op->attention.chosen;
    const float *chosen = float_rows_at(workspace_view(job->ws, list), h->row);
    const size_t entry_bytes = tile_entry_bytes(&job->format);
    for (size_t piece = 0, at = 0; at < entry_bytes; piece++, at += all.piece_bytes) {
        const uint8_t *pieces[TILE_KEYS];
        for (size_t i = 0; i < n_keys; i++) {
            const size_t number = list.width > 0 ? (size_t)chosen[first + i] : first + i;
            pieces[i] = compress_entry(&all, number, piece);
        }
        latent_insert_many(&job->format, pieces, n_keys,
                           (ledger_range){at, size_min(at + all.piece_bytes, entry_bytes)}, tile);
    }
}

static void attend_entries(const compressed_job *job, const head_range *h) {
    const size_t n_complete =
        h->n_seen / job->ws->prog->caches[job->op->attention.compressed].ratio;
    const size_t n_chosen = job->op->attention.chosen.width;
    const size_t n_entries = n_chosen > 0 ? size_min(n_complete, n_chosen) : n_complete;
    _Alignas(64) uint8_t tile[MAX_BARE_LATENT_TILE_BYTES];
    for (size_t first = 0; first < n_entries; first += TILE_KEYS) {
        const size_t n_keys = size_min(n_entries - first, TILE_KEYS);
        gather_tile(job, h, first, n_keys, tile);
        attend_tile(job, h, tile, 0, n_keys);
    }
}

static float *head_in(const compressed_job *job, const head_range *h, operand o, size_t head) {
    return float_rows_at(workspace_view(job->ws, o), h->row) +
           (h->first_head + head) * job->format.head_width;
}

static void heads_task(void *context, size_t task, size_t thread) {
    const compressed_job *job = context;
    const kernels *k = job->ws->kernels;
    const step_row *row = &job->ws->rows[task / job->n_row_tasks];
    const size_t first_head = task % job->n_row_tasks * job->task_heads;
    const head_range h = {task / job->n_row_tasks,
                          first_head,
                          size_min(job->task_heads, job->op->attention.n_heads - first_head),
                          row->item,
                          row->item->rows.begin + row->index + 1,
                          &job->ws->threads[thread]};
    const attention_sums sums = h.scratch->total;
    const size_t width = job->format.head_width;
    memset(sums.outputs, 0, h.n_heads * width * sizeof *sums.outputs);
    for (size_t i = 0; i < h.n_heads; i++) {
        sums.states[i] = (softmax_state){.top_score = -INFINITY};
        tile_prepare_query(k, &job->format, head_in(job, &h, job->op->src, i),
                           job->op->attention.scale,
                           h.scratch->queries + i * tile_query_bytes(&job->format));
    }
    attend_window(job, &h);
    attend_entries(job, &h);
    for (size_t i = 0; i < h.n_heads; i++) {
        float weight = lanes_sum(sums.states[i].weights);
        if (job->sinks != NULL) {
            weight += k->exponential(job->sinks[first_head + i] - sums.states[i].top_score);
        }
        tile_finish_output(k, &job->format, sums.outputs + i * width, 1.0f / weight,
                           head_in(job, &h, job->op->dst, i));
    }
}

void compressed_attention_run(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    /* Each task gathers the entries anew, so a row is split only until every thread has work. */
    const size_t n_splits = size_div_up(pool_thread_count(ws->workers), ws->n_rows);
    const size_t share = size_round_up(size_div_up(o->attention.n_heads, n_splits), HEAD_GROUP);
    compressed_job job = {ws, o, weights_of_op(ws->weights, op_index)->sinks,
                          state_tile_format(ws->store, program_cache_of(ws->prog, o)),
                          .task_heads = size_min(share, MAX_TILE_QUERIES)};
    job.n_row_tasks = size_div_up(o->attention.n_heads, job.task_heads);
    pool_run(ws->workers, ws->n_rows * job.n_row_tasks, heads_task, &job);
}
