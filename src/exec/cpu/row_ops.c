/* row_ops.c: embedding, norms, rotary positions and arithmetic value by value. */
#include "exec/cpu/row_ops.h"

#include "base/fp.h"
#include "exec/cpu/hyper_connections.h"
#include "exec/cpu/matmul.h"
#include "exec/cpu/route.h"
#include "exec/cpu/streams.h"
#include "exec/numerics/ngrams.h"

typedef struct {
    const workspace *ws;
    row_stage stage;
    row_slices slices;
} row_job;

static size_t position_of_pair(const rope_table *table, ledger_axes position, size_t pair) {
    if (pair % 3 == 1 && pair / 3 < table->n_height_pairs) {
        return position.height;
    }
    return pair % 3 == 2 && pair / 3 < table->n_width_pairs ? position.width : position.time;
}

void row_ops_rope_factors(const rope_table *table, ledger_axes position, float *cosines) {
    const bool halves = table->pairing == ROPE_HALVES;
    float *sines = cosines + 2 * table->n_pairs;
    for (size_t pair = 0; pair < table->n_pairs; pair++) {
        /* In double: at position 200,000 a float angle is off by a hundredth of a radian. */
        double sine = 0;
        double cosine = 0;
        fp_sincos((double)position_of_pair(table, position, pair) * table->frequencies[pair], &sine,
                  &cosine);
        const size_t i = halves ? pair : 2 * pair;
        const size_t j = halves ? pair + table->n_pairs : 2 * pair + 1;
        cosines[i] = cosines[j] = (float)(cosine * table->magnitude);
        sines[j] = (float)(sine * table->magnitude);
        sines[i] = -sines[j];
    }
}

static void rope_factors_task(void *context, size_t row, size_t thread) {
    (void)thread;
    const workspace *ws = ((const row_job *)context)->ws;
    for (size_t t = 0; t < ws->prog->n_ropes; t++) {
        row_ops_rope_factors(&ws->prog->ropes[t], ws->rows[row].position,
                             float_rows_at(ws->rope_factors[t], row));
    }
}

void row_ops_prepare_rope_factors(const workspace *ws) {
    pool_run(ws->workers, ws->n_rows, rope_factors_task, &(row_job){.ws = ws});
}

static void look_up(const row_call *c, const matrix *table, size_t index, float *out) {
    ASSERT(index < table->n_outputs);
    panel_decode(table->type,
                 weights_panel(c->ws->weights, table, 0, index / PANEL_WIDTH, c->thread),
                 table->n_inputs, index % PANEL_WIDTH, out);
}

static const float *image_row(const row_call *c) {
    const step_row *row = &c->ws->rows[c->row];
    return exec_item_image_row(row->item, row->index, c->ws->image_width);
}

static void run_image(const row_call *c) {
    const size_t width = c->op->dst.width;
    const float *image = image_row(c);
    if (image != NULL && c->op->image_part * width < c->ws->image_width) {
        c->ws->kernels->add(image + c->op->image_part * width, width, c->dst);
    }
}

static void run_embed(const row_call *c) {
    const size_t width = c->op->dst.width;
    const float *image = image_row(c);
    if (image != NULL && c->op->embed.takes_images) {
        memcpy(c->dst, image, width * sizeof *c->dst);
        return;
    }
    look_up(c, &c->weights->embed.tokens, image != NULL ? 0 : c->ws->rows[c->row].entry, c->dst);
    if (c->op->embed.scale != 0) {
        c->ws->kernels->scale(c->dst, c->op->embed.scale, NULL, false, width, c->dst);
    }
    if (c->op->embed.positions != NULL) {
        float *position = c->ws->threads[c->thread].row;
        look_up(c, &c->weights->embed.positions, c->ws->rows[c->row].position.time, position);
        c->ws->kernels->add(position, width, c->dst);
    }
}

static void run_norm(const row_call *c) {
    const op *o = c->op;
    const tensor_info *weight = o->norm.weight;
    const bool spans_groups = weight != NULL && weight->dims[0] * weight->dims[1] == o->dst.width;
    norm_terms terms = {o->norm.kind, o->norm.epsilon, o->norm.scale != 0 ? o->norm.scale : 1,
                        c->weights->norm.weight, c->weights->norm.bias};
    float *out = o->accumulate ? c->ws->threads[c->thread].row : c->dst;
    for (size_t begin = c->begin; begin < c->end; begin += o->norm.group_width) {
        terms.weight = spans_groups ? c->weights->norm.weight + begin : terms.weight;
        c->ws->kernels->normalize(&terms, c->src + begin, o->norm.group_width, out + begin);
    }
    if (o->accumulate) {
        c->ws->kernels->add(out + c->begin, c->end - c->begin, c->dst + c->begin);
    }
}

static void run_rope(const row_call *c) {
    const rope_table *table = &c->ws->prog->ropes[c->op->rope.table];
    const float *cosines = float_rows_at(c->ws->rope_factors[c->op->rope.table], c->row);
    for (size_t begin = 0; begin < c->op->dst.width; begin += c->op->rope.head_width) {
        c->ws->kernels->rotate(table->pairing, c->dst + begin, table->n_pairs, cosines,
                               cosines + 2 * table->n_pairs);
    }
}

static void run_scale(const row_call *c) {
    const op *o = c->op;
    const bool is_single = o->scale.weight != NULL && o->scale.weight->dims[0] == 1;
    c->ws->kernels->scale(c->src, o->scale.factor * (is_single ? c->weights->scale[0] : 1.0f),
                          is_single ? NULL : c->weights->scale, o->accumulate, o->dst.width,
                          c->dst);
}

static void run_gate(const row_call *c) {
    const kernels *k = c->ws->kernels;
    const size_t width = c->op->dst.width / c->op->src.width;
    if (width == 1) {
        k->activate(c->op->gate, c->src + c->begin, c->dst + c->begin, c->end - c->begin,
                    c->dst + c->begin);
        return;
    }
    for (size_t part = 0; part < c->op->src.width; part++) {
        float factor = 0;
        k->activate(c->op->gate, c->src + part, NULL, 1, &factor);
        k->scale(c->dst + part * width, factor, NULL, false, width, c->dst + part * width);
    }
}

static void run_softcap(const row_call *c) {
    const kernels *k = c->ws->kernels;
    const size_t width = c->end - c->begin;
    float *dst = c->dst + c->begin;
    k->scale(c->src + c->begin, 1.0f / c->op->cap, NULL, false, width, dst);
    k->activate(ACTIVATION_TANH, dst, NULL, width, dst);
    k->scale(dst, c->op->cap, NULL, false, width, dst);
}

static void run_copy(const row_call *c) {
    const size_t width = c->op->copy.group_width;
    for (size_t g = 0; g < c->op->dst.width / width; g++) {
        memcpy(c->dst + g * width, c->src + g * c->op->copy.stride, width * sizeof *c->dst);
    }
}

static void run_input(const row_call *c) {
    const step_row *row = &c->ws->rows[c->row];
    const size_t width = c->op->dst.width;
    if (row->item->inputs != NULL) {
        memcpy(c->dst, row->item->inputs + row->index * width, width * sizeof *c->dst);
        return;
    }
    const size_t entry = row->item->first_feature + row->index;
    ASSERT(entry < row->item->source->n_tokens && width == c->ws->prog->target->feature_width);
    const uint16_t *feature =
        state_feature(c->ws->source_store, &row->item->source->lists[POOL_GLOBAL], entry);
    for (size_t i = 0; i < width; i++) {
        c->dst[i] = fp_from_bf16(feature[i]);
    }
}

static void run_feature(const row_call *c) {
    const step_row *row = &c->ws->rows[c->row];
    uint16_t *feature = state_feature(c->ws->store, &row->item->sequence->lists[POOL_GLOBAL],
                                      row->item->rows.begin + row->index);
    for (size_t i = 0; i < c->op->src.width; i++) {
        feature[i] = fp_to_bf16(c->src[i]);
    }
}

static void run_route(const row_call *c) {
    route_row(c->ws->kernels, c->op, c->weights, c->src, c->ws->threads[c->thread].row, c->dst);
}

static void run_ngrams(const row_call *c) {
    const step_row *row = &c->ws->rows[c->row];
    error_info err;
    int none = ERROR_NONE;
    const error_code code = ngrams_look_up(c->op, row->item, row->index, c->dst, &err);
    if (code != ERROR_NONE &&
        atomic_compare_exchange_strong(&c->ws->failure->code, &none, (int)code)) {
        c->ws->failure->err = err;
    }
}

typedef void row_function(const row_call *c);

/* NULL for the ops that forward.c runs. */
static row_function *function_of(op_kind kind) {
    switch (kind) {
    case OP_EMBED:
        return run_embed;
    case OP_IMAGE:
        return run_image;
    case OP_NORM:
        return run_norm;
    case OP_ROPE:
        return run_rope;
    case OP_SCALE:
        return run_scale;
    case OP_GATE:
        return run_gate;
    case OP_SOFTCAP:
        return run_softcap;
    case OP_COPY:
        return run_copy;
    case OP_INPUT:
        return run_input;
    case OP_FEATURE:
        return run_feature;
    case OP_NGRAMS:
        return run_ngrams;
    case OP_MERGE:
        return streams_merge;
    case OP_SPREAD:
        return streams_spread;
    case OP_MATCH:
        return streams_match;
    case OP_BALANCE:
        return hyper_connections_balance;
    case OP_BLEND:
        return hyper_connections_blend;
    case OP_ROUTE:
        return run_route;
    case OP_MATMUL:
    case OP_HEAD_MATMUL:
    case OP_FEED_FORWARD:
    case OP_EXPERTS:
    case OP_ATTENTION:
    case OP_DELTANET:
    case OP_BLOCK_CONVOLVE:
    case OP_CONVOLVE:
    case OP_COMPRESS:
    case OP_SCAN:
    case OP_CHOOSE:
    case OP_KEEP_OUTPUTS:
    CASE_ENCODER_OPS:
        break;
    }
    return NULL;
}

static void row_task(void *context, size_t task, size_t thread) {
    const row_job *job = context;
    const workspace *ws = job->ws;
    const row_stage *stage = &job->stage;
    const row_slice slice = slices_at(job->slices, task);
    for (size_t i = stage->op_begin; i < stage->op_end; i++) {
        const op *o = &ws->prog->ops[i];
        row_function *run = function_of(o->kind);
        ASSERT(run != NULL);
        run(&(row_call){ws, o, weights_of_op(ws->weights, i), slice.row, thread,
                        float_rows_at(workspace_view(ws, o->src), slice.row),
                        float_rows_at(workspace_view(ws, o->dst), slice.row), slice.begin,
                        job->slices.n_slices > 1 ? slice.end : o->dst.width});
    }
    if (stage->form_bits != 0) {
        matmul_prepare_slice(ws, stage->form_bits, slice, float_rows_at(stage->inputs, slice.row),
                             stage->n_inputs);
    }
}

static bool keeps_to_chunks(const op *o) {
    return o->src.width == o->dst.width &&
           (o->kind == OP_GATE || o->kind == OP_SOFTCAP ||
            (o->kind == OP_NORM && CHUNK_VALUES % o->norm.group_width == 0));
}

/* Whether a task can take some columns through the stage while others take the rest. */
static bool can_slice(const workspace *ws, const row_stage *stage) {
    const op *first = &ws->prog->ops[stage->op_begin];
    const operand dst = first->dst;
    for (const op *o = first; o < ws->prog->ops + stage->op_end; o++) {
        const bool src_is_apart = o->src.buffer != dst.buffer ||
                                  o->src.offset >= dst.offset + dst.width ||
                                  dst.offset >= o->src.offset + dst.width;
        if (!keeps_to_chunks(o) || memcmp(&o->dst, &dst, sizeof dst) != 0 ||
            !(src_is_apart || o->src.offset == dst.offset)) {
            return false;
        }
    }
    return stage->form_bits == 0 ||
           (stage->inputs.values == workspace_view(ws, dst).values && stage->n_inputs == dst.width);
}

void row_ops_run(const workspace *ws, row_stage stage) {
    const bool has_ops = stage.op_begin < stage.op_end;
    row_job job = {ws, stage, {ws->n_rows, stage.n_inputs, 1}};
    if (has_ops && can_slice(ws, &stage)) {
        job.slices = slices_cut(ws, ws->n_rows, ws->prog->ops[stage.op_begin].dst.width,
                                LEAST_ROUNDED_SLICE);
    }
    if (has_ops || stage.form_bits != 0) {
        pool_run(ws->workers, slices_count(job.slices), row_task, &job);
    }
}
