/* choose.c: the tasks of OP_CHOOSE: cache the rows' keys and pool those of each block that ends,
 * score all blocks for some rows at a time, and find each row's best. */
#include "exec/cpu/choose.h"

#include "base/fp.h"
#include "exec/cpu/compress.h"
#include "exec/cpu/row_ops.h"
#include "exec/numerics/entry_tile.h"

enum { TASK_BLOCKS = 4 * LIST_KEYS, DIGIT_BITS = 11, N_DIGITS = 1 << DIGIT_BITS };
_Static_assert((size_t)MAX_BLOCK_KEYS <= LIST_KEYS, "a block's keys are expanded at once");

typedef struct {
    const workspace *ws;
    const op *op;
    const op_weights *weights;
    tile_format format;
    size_t block_rows;
    size_t first_row, n_rows;      /* that are being scored, all of one item */
    compressed_entries compressed; /* that item's, with POOLING_DONE */
} choose_job;

static size_t entry_index(const step_row *row) {
    return row->item->rows.begin + row->index;
}

static size_t complete_blocks(const choose_job *job, size_t row) {
    return (entry_index(&job->ws->rows[row]) + 1) / job->block_rows;
}

static uint8_t *index_tile(const choose_job *job, const exec_item *item, size_t number) {
    return state_tile(job->ws->store, &item->sequence->lists[POOL_GLOBAL], number,
                      job->op->choose.cache, 0);
}

static void pool_by_mean(const choose_job *job, ledger_axes position, float *keys) {
    const kernels *k = job->ws->kernels;
    const size_t width = job->format.head_width;
    for (size_t i = 1; i < job->block_rows; i++) {
        k->add(keys + i * width, width, keys);
    }
    k->scale(keys, 1.0f / (float)job->block_rows, NULL, false, width, keys);
    k->normalize(
        &(norm_terms){NORM_RMS, job->op->choose.epsilon, 1, .weight = job->weights->choose.norm},
        keys, width, keys);

    const rope_table *table = &job->ws->prog->ropes[job->op->choose.rope];
    float factors[2 * MAX_HEAD_WIDTH];
    row_ops_rope_factors(table, position, factors);
    k->rotate(table->pairing, keys, table->n_pairs, factors, factors + 2 * table->n_pairs);
}

/* Each of `rows` is [key | gates]. The result replaces the first key. */
static void pool_by_softmax(const choose_job *job, float *rows) {
    const kernels *k = job->ws->kernels;
    const size_t width = op_index_width(job->op);
    float tops[MAX_HEAD_WIDTH / 2];
    float totals[MAX_HEAD_WIDTH / 2] = {0};
    for (size_t i = 0; i < job->block_rows; i++) {
        float *gates = rows + (2 * i + 1) * width;
        k->add(job->weights->choose.gate_bias + i * width, width, gates);
        for (size_t d = 0; d < width; d++) {
            tops[d] = i == 0 || gates[d] > tops[d] ? gates[d] : tops[d];
        }
    }
    for (size_t i = 0; i < job->block_rows; i++) {
        float *gates = rows + (2 * i + 1) * width;
        k->scale(tops, -1, NULL, true, width, gates);
        k->activate(ACTIVATION_EXP, gates, NULL, width, gates);
        k->scale(gates - width, 1, gates, i > 0, width, rows);
        k->scale(gates, 1, NULL, true, width, totals);
    }
    for (size_t d = 0; d < width; d++) {
        rows[d] /= totals[d];
    }
}

/* From the keys as the cache has them, so that it does not matter which step made each. */
static void pool_block(const choose_job *job, const exec_item *item, uint8_t *tile, size_t first) {
    const kernels *k = job->ws->kernels;
    const uint8_t *entries[MAX_BLOCK_KEYS];
    float keys[MAX_BLOCK_KEYS * MAX_HEAD_WIDTH];
    for (size_t i = 0; i < job->block_rows; i++) {
        entries[i] = tile + entry_offset(&job->format, (first + i) % TILE_KEYS);
    }
    k->expand(&job->format.keys, (entry_list){entries, .n_entries = job->block_rows}, 0, keys);
    if (job->op->choose.pooling == POOLING_MEAN) {
        pool_by_mean(job, ledger_axes_at(item->map, first), keys);
    } else {
        pool_by_softmax(job, keys);
    }
    const size_t last = (first + job->block_rows - 1) % TILE_KEYS;
    entry_store(k, &job->format, keys, keys, tile + entry_offset(&job->format, last));
}

/* The step's last row of each block does the work for all. */
static void store_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const choose_job *job = context;
    const exec_item *item = job->ws->rows[row].item;
    const size_t end = entry_index(&job->ws->rows[row]) + 1;
    const bool ends_block = end % job->block_rows == 0;
    if (!ends_block && end < item->rows.end) {
        return;
    }
    const size_t first = (end - 1) / job->block_rows * job->block_rows;
    uint8_t *tile = index_tile(job, item, first / TILE_KEYS);
    for (size_t index = size_max(first, item->rows.begin); index < end; index++) {
        const float *key =
            float_rows_at(workspace_view(job->ws, job->op->choose.key), row + 1 + index - end);
        entry_store(job->ws->kernels, &job->format, key, key,
                    tile + entry_offset(&job->format, index % TILE_KEYS));
    }
    if (ends_block && job->op->choose.pooling != POOLING_LAST) {
        pool_block(job, item, tile, first);
    }
}

/* The keys of blocks [first, first + LIST_KEYS), as far as the last scored row has them. */
static entry_list list_blocks(const choose_job *job, size_t first, const uint8_t **entries) {
    const size_t n_blocks = complete_blocks(job, job->first_row + job->n_rows - 1);
    const size_t tile_blocks = TILE_KEYS / job->block_rows;
    const entry_list list = {entries, size_min(LIST_KEYS, n_blocks - size_min(first, n_blocks)),
                             op_index_width(job->op) * sizeof(uint16_t)};
    if (job->op->choose.pooling == POOLING_DONE) {
        for (size_t i = 0; i < list.n_entries; i++) {
            entries[i] = compress_entry(&job->compressed, first + i, 0);
        }
        return list;
    }
    for (size_t i = 0, within = first % tile_blocks; i < list.n_entries; i++) {
        entries[i] =
            i > 0 && within > 0
                ? entries[i - 1] + entry_bytes_of(&job->format)
                : index_tile(job, job->ws->rows[job->first_row].item, (first + i) / tile_blocks) +
                      entry_offset(&job->format, (within + 1) * job->block_rows - 1);
        within = within + 1 < tile_blocks ? within + 1 : 0;
    }
    return list;
}

/* A NaN counts as 0. `factors` may be NULL. */
static void sum_rectified(const float *restrict dots, const float *factors, size_t n_heads,
                          float *restrict out) {
    float sums[LIST_KEYS] = {0};
    for (size_t head = 0; head < n_heads; head++, dots += TILE_KEYS) {
        const float weight = factors != NULL ? factors[head] : 1;
        for (size_t i = 0; i < LIST_KEYS; i++) { /* a fixed count, which compilers vectorise */
            const float rectified = dots[i] > 0 ? dots[i] : 0;
            sums[i] += rectified * weight;
        }
    }
    memcpy(out, sums, sizeof sums);
}

static void score_task(void *context, size_t task, size_t thread) {
    const choose_job *job = context;
    const workspace *ws = job->ws;
    const thread_scratch *scratch = &ws->threads[thread];
    const size_t width = op_index_width(job->op);
    const operand factors = job->op->choose.weights;
    tile_side side = job->format.keys;
    side.width = width;
    const uint8_t *entries[2][LIST_KEYS];
    entry_list next = list_blocks(job, task * TASK_BLOCKS, entries[0]);
    for (size_t i = 0; i < TASK_BLOCKS / LIST_KEYS && next.n_entries > 0; i++) {
        const size_t first = task * TASK_BLOCKS + i * LIST_KEYS;
        list_job keys = {scratch->list_rows, next.n_entries, width,
                         .n_queries = job->op->src.width / width};
        ws->kernels->expand(&side, next, 0, scratch->list_rows);
        keys.ahead = next = list_blocks(job, first + LIST_KEYS, entries[(i + 1) % 2]);
        for (size_t row = 0; row < job->n_rows; row++, keys.ahead.n_entries = 0) {
            const float *queries =
                float_rows_at(workspace_view(ws, job->op->src), job->first_row + row);
            ws->kernels->score_list(&keys, queries, scratch->list_scores);
            sum_rectified(scratch->list_scores,
                          factors.width > 0
                              ? float_rows_at(workspace_view(ws, factors), job->first_row + row)
                              : NULL,
                          keys.n_queries, float_rows_at(ws->block_scores, row) + first);
        }
    }
}

/* An integer that is in the order of the floats. */
static uint32_t rank_of(float score) {
    const uint32_t bits = fp_to_bits(score);
    return bits ^ ((0u - (bits >> 31)) | 1u << 31);
}

/* The lowest score that is taken is found a digit at a time, by counting. */
void choose_best(const float *scores, size_t n_scores, size_t n_wanted, float *numbers) {
    uint64_t lowest = 0;
    size_t n_tied = n_wanted; /* still to take, of the scores that begin as `lowest` does */
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t counts[N_DIGITS] = {0};
        for (size_t i = 0; i < n_scores; i++) {
            const uint64_t digits = rank_of(scores[i]) >> shift;
            if (digits >> DIGIT_BITS == lowest) {
                counts[digits % N_DIGITS]++;
            }
        }
        size_t digit = N_DIGITS - 1;
        for (; counts[digit] < n_tied; digit--) {
            n_tied -= counts[digit];
        }
        lowest = lowest << DIGIT_BITS | digit;
    }
    for (size_t i = 0, n_taken = 0; n_taken < n_wanted; i++) {
        const uint32_t bits = rank_of(scores[i]);
        const bool takes_tie = bits == lowest && n_tied > 0;
        numbers[n_taken] = (float)(int32_t)i;
        n_taken += bits > lowest || takes_tie;
        n_tied -= takes_tie;
    }
}

static float *numbers_of(const choose_job *job, size_t row) {
    return float_rows_at(workspace_view(job->ws, job->op->dst), row);
}

static void select_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const choose_job *job = context;
    choose_best(float_rows_at(job->ws->block_scores, row),
                complete_blocks(job, job->first_row + row), job->op->dst.width,
                numbers_of(job, job->first_row + row));
}

static void choose_for_item(choose_job *job, size_t row, size_t end) {
    if (job->op->choose.pooling == POOLING_DONE) {
        job->compressed =
            compress_entries_of(job->ws, job->op->choose.cache, job->ws->rows[row].item);
    }
    for (; row < end && complete_blocks(job, row) <= job->op->dst.width; row++) {
        float *numbers = numbers_of(job, row);
        for (int32_t i = (int32_t)complete_blocks(job, row); i-- > 0;) {
            numbers[i] = (float)i;
        }
    }
    for (; row < end; row += CHOOSE_ROWS) {
        job->first_row = row;
        job->n_rows = size_min(CHOOSE_ROWS, end - row);
        const size_t n_blocks = complete_blocks(job, row + job->n_rows - 1);
        pool_run(job->ws->workers, size_div_up(n_blocks, TASK_BLOCKS), score_task, job);
        pool_run(job->ws->workers, job->n_rows, select_task, job);
    }
}

void choose_run(const workspace *ws, size_t op_index) {
    const op *o = &ws->prog->ops[op_index];
    const kv_shape *index = &ws->prog->caches[o->choose.cache];
    choose_job job = {ws, o, weights_of_op(ws->weights, op_index),
                      state_entry_format(ws->store, index), .block_rows = index->block_rows};
    if (o->choose.pooling != POOLING_DONE) {
        pool_run(ws->workers, ws->n_rows, store_task, &job);
    }
    for (size_t i = 0; o->src.width > 0 && i < ws->n_items; i++) {
        choose_for_item(&job, ws->item_starts[i].row, ws->item_starts[i + 1].row);
    }
}
