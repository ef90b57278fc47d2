/* attention.c: attention over all rows of an input, without a cache.
 *
 * A SIMD lane is a query, so the softmax sums nothing across lanes, and no width of a head wastes
 * any. Both products are a matrix's: a tile's keys meet a panel of queries, and the columns of its
 * values meet the panel of weights. */
#include <float.h>

#include "exec/cpu/encoder/parts.h"

#define LOG2_E 1.44269504f

typedef struct {
    const cpu_encoder *c;
    const op *o;
    size_t head_width, n_columns; /* the second is padded for the kernel */
    size_t n_tiles;
} attention_job;

static attention_job job_of(const cpu_encoder *c, const op *o, size_t n_rows) {
    const size_t head_width = o->src.width / o->self_attention.n_heads;
    return (attention_job){c, o, head_width, size_round_up(head_width, PAIR_ROWS),
                           size_div_up(n_rows, PAIR_KEYS)};
}

void encoder_attention_carve(cpu_encoder *c) {
    size_t n_keys = 0, n_key_pairs = 0, n_columns = 0;
    for (const op *o = c->p->prog.ops; o < c->p->prog.ops + c->p->prog.n_ops; o++) {
        if (o->kind == OP_SELF_ATTENTION) {
            const attention_job job = job_of(c, o, c->p->max_rows);
            const size_t n_tiles = o->self_attention.n_heads * job.n_tiles;
            n_keys = size_max(n_keys, n_tiles * PAIR_KEYS);
            n_key_pairs = size_max(n_key_pairs, n_tiles * PAIR_KEYS * pair_count(job.head_width));
            n_columns = size_max(n_columns, n_tiles * job.n_columns);
        }
    }
    c->keys.pairs = region_take(&c->memory, n_key_pairs, sizeof(value_pair));
    c->keys.scales = region_take(&c->memory, n_keys, sizeof(float));
    c->values.pairs = region_take(&c->memory, n_columns, PAIR_KEYS / 2 * sizeof(value_pair));
    c->values.scales = region_take(&c->memory, n_columns, sizeof(float));
}

static pair_blocks keys_of(const attention_job *job, size_t head, size_t tile) {
    const size_t first = (head * job->n_tiles + tile) * PAIR_KEYS;
    return (pair_blocks){job->c->keys.pairs + first * pair_count(job->head_width),
                         job->c->keys.scales + first};
}

static pair_blocks values_of(const attention_job *job, size_t head, size_t tile) {
    const size_t first = (head * job->n_tiles + tile) * job->n_columns;
    return (pair_blocks){job->c->values.pairs + first * (PAIR_KEYS / 2),
                         job->c->values.scales + first};
}

static size_t key_count(const attention_job *job, size_t tile) {
    return size_min(PAIR_KEYS, job->c->pass->n_rows - tile * PAIR_KEYS);
}

/* Whatever lies past the last key gets no weight. */
static void prepare_task(void *context, size_t task, size_t thread) {
    const attention_job *job = context;
    const cpu_encoder *c = job->c;
    const size_t head = task % job->o->self_attention.n_heads;
    const size_t tile = task / job->o->self_attention.n_heads;
    const size_t width = job->head_width;
    const size_t n_keys = key_count(job, tile);
    const pair_blocks keys = keys_of(job, head, tile);
    const pair_blocks values = values_of(job, head, tile);
    float *columns = c->threads[thread].sums; /* [width][PAIR_KEYS] */
    for (size_t key = 0; key < n_keys; key++) {
        const size_t row = tile * PAIR_KEYS + key;
        const float *k = buffer_row(c, job->o->self_attention.k, row) + head * width;
        const float *v = buffer_row(c, job->o->self_attention.v, row) + head * width;
        keys.scales[key] =
            c->pair_kernels->round(k, width, PAIR_LENGTH, keys.pairs + key * pair_count(width));
        for (size_t i = 0; i < width; i++) {
            columns[i * PAIR_KEYS + key] = v[i];
        }
    }
    for (size_t i = 0; i < width; i++) {
        values.scales[i] = c->pair_kernels->round(
            columns + i * PAIR_KEYS, n_keys, PAIR_VALUE_LENGTH, values.pairs + i * (PAIR_KEYS / 2));
    }
}

void encoder_prepare_keys(const cpu_encoder *c, const op *o) {
    attention_job job = job_of(c, o, c->pass->n_rows);
    pool_run(c->workers, o->self_attention.n_heads * job.n_tiles, prepare_task, &job);
}

/* Lanes past the last query repeat it. */
static void prepare_queries(const attention_job *job, size_t head, size_t first, size_t n_queries,
                            const encoder_scratch *scratch, float scales[PAIR_LANES]) {
    const size_t width = job->head_width;
    for (size_t lane = 0; lane < PAIR_LANES; lane++) {
        const float *query = chunk_row(job->c, job->o->src, first + size_min(lane, n_queries - 1));
        scales[lane] =
            job->c->pair_kernels->round(query + head * width, width, PAIR_LENGTH, scratch->stored) *
            (job->o->self_attention.scale * LOG2_E);
        panel_set_lane(scratch->queries, lane, scratch->stored, pair_count(width));
    }
}

static void attend_tile(const attention_job *job, size_t head, size_t tile,
                        const encoder_scratch *scratch, const float *query_scales,
                        pair_softmax *softmax) {
    const pair_kernels *k = job->c->pair_kernels;
    const size_t n_keys = key_count(job, tile);
    const pair_blocks keys = keys_of(job, head, tile);
    const pair_blocks values = values_of(job, head, tile);
    k->multiply(&(pair_product){
        .rows = (const value_pair *)keys.pairs,
        .row_scales = keys.scales,
        .n_rows = size_round_up(n_keys, PAIR_ROWS),
        .panel = (const value_pair *)scratch->queries,
        .lane_scales = query_scales,
        .n_pairs = pair_count(job->head_width),
        .sums = scratch->scores,
    });
    k->weigh(scratch->scores, n_keys, softmax, scratch->weights);
    k->multiply(&(pair_product){
        .rows = (const value_pair *)values.pairs,
        .row_scales = values.scales,
        .n_rows = job->n_columns,
        .panel = (const value_pair *)scratch->weights,
        .lane_scales = softmax->scales,
        .n_pairs = PAIR_KEYS / 2,
        .mode = tile == 0 ? SUMS_START : SUMS_RESCALE,
        .keeps = softmax->keeps,
        .sums = scratch->sums,
    });
}

static void attend_task(void *context, size_t task, size_t thread) {
    const attention_job *job = context;
    const encoder_scratch *scratch = &job->c->threads[thread];
    const size_t n_rows = chunk_row_count(job->c, job->o->src);
    const size_t head = task / size_div_up(n_rows, PAIR_LANES);
    const size_t first = task % size_div_up(n_rows, PAIR_LANES) * PAIR_LANES;
    const size_t n_queries = size_min(PAIR_LANES, n_rows - first);
    float query_scales[PAIR_LANES];
    prepare_queries(job, head, first, n_queries, scratch, query_scales);
    pair_softmax softmax = {0};
    for (size_t lane = 0; lane < PAIR_LANES; lane++) {
        softmax.tops[lane] = -FLT_MAX;
    }
    for (size_t tile = 0; tile < job->n_tiles; tile++) {
        attend_tile(job, head, tile, scratch, query_scales, &softmax);
    }
    for (size_t lane = 0; lane < n_queries; lane++) {
        float *out = chunk_row(job->c, job->o->dst, first + lane) + head * job->head_width;
        const float factor = 1.0f / softmax.totals[lane];
        for (size_t i = 0; i < job->head_width; i++) {
            out[i] = scratch->sums[i * PAIR_LANES + lane] * factor;
        }
    }
}

void encoder_attend(const cpu_encoder *c, const op *o) {
    attention_job job = job_of(c, o, c->pass->n_rows);
    const size_t n_panels = size_div_up(chunk_row_count(c, o->src), PAIR_LANES);
    pool_run(c->workers, o->self_attention.n_heads * n_panels, attend_task, &job);
}
