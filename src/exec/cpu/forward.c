/* forward.c: walks a program, grouping its ops into stages. Threads meet only between stages. */
#include "exec/cpu/forward.h"

#include "exec/cpu/attention.h"
#include "exec/cpu/block_convolve.h"
#include "exec/cpu/choose.h"
#include "exec/cpu/compress.h"
#include "exec/cpu/compressed_attention.h"
#include "exec/cpu/convolve.h"
#include "exec/cpu/deltanet.h"
#include "exec/cpu/experts.h"
#include "exec/cpu/head_matmul.h"
#include "exec/cpu/matmul.h"
#include "exec/cpu/recurrent.h"
#include "exec/cpu/row_ops.h"
#include "exec/cpu/scan.h"

static void list_rows(workspace *ws) {
    ws->n_rows = 0;
    for (const exec_item *item = ws->items; item < ws->items + ws->n_items; item++) {
        for (size_t i = 0; i < ledger_range_count(item->rows); i++) {
            ws->rows[ws->n_rows++] = (step_row){
                item->entries[i], ledger_axes_at(item->map, item->rows.begin + i), item, i};
        }
    }
}

static void keep_outputs(const workspace *ws, size_t buffer) {
    const float_rows rows = ws->buffers[buffer];
    for (size_t i = 0; i < ws->n_items; i++) {
        const size_t n_kept = ws->items[i].n_logits;
        memmove(float_rows_at(rows, ws->item_starts[i].logits),
                float_rows_at(rows, ws->item_starts[i + 1].row - ws->items[i].n_ignored - n_kept),
                n_kept * rows.stride * sizeof *rows.values);
    }
}

/* Whether `next` can run beside `earlier`, on the same prepared inputs. */
static bool fuses_with(const op *earlier, const op *next) {
    const operand a = earlier->dst;
    const operand b = next->dst;
    const bool apart =
        a.buffer != b.buffer || a.offset + a.width <= b.offset || b.offset + b.width <= a.offset;
    return next->kind == OP_MATMUL && apart &&
           memcmp(&earlier->src, &next->src, sizeof next->src) == 0;
}

static size_t count_fused(const workspace *ws, size_t first) {
    const program *prog = ws->prog;
    size_t n_fused = 1;
    for (; n_fused < MAX_FUSED_MATRICES && first + n_fused < ws->pass->op_end; n_fused++) {
        for (size_t i = 0; i < n_fused; i++) {
            if (!fuses_with(&prog->ops[first + i], &prog->ops[first + n_fused])) {
                return n_fused;
            }
        }
    }
    return n_fused;
}

static row_stage leading_to(const workspace *ws, row_stage stage, operand src, unsigned form_bits) {
    stage.inputs = workspace_view(ws, src);
    stage.n_inputs = src.width;
    stage.form_bits = form_bits;
    return stage;
}

static size_t run_matmuls(const workspace *ws, row_stage before) {
    const op *ops = &ws->prog->ops[before.op_end];
    const size_t n_fused = count_fused(ws, before.op_end);
    matmul_target targets[MAX_FUSED_MATRICES];
    unsigned form_bits = 0;
    for (size_t i = 0; i < n_fused; i++) {
        const matrix *m = &weights_of_op(ws->weights, before.op_end + i)->matmul;
        targets[i] =
            (matmul_target){m, workspace_view(ws, ops[i].dst), .accumulate = ops[i].accumulate};
        form_bits |= matmul_form_bit(m);
    }
    row_ops_run(ws, leading_to(ws, before, ops->src, form_bits));
    matmul_run(ws, targets, n_fused);
    return n_fused;
}

static void run_feed_forward(const workspace *ws, row_stage before) {
    const op *o = &ws->prog->ops[before.op_end];
    const feed_forward_weights *w = &weights_of_op(ws->weights, before.op_end)->feed_forward;
    row_ops_run(
        ws, leading_to(ws, before, o->src, matmul_form_bit(&w->gate) | matmul_form_bit(&w->up)));
    matmul_feed_forward(ws, w, o->feed_forward.activation, o->feed_forward.limit,
                        workspace_view(ws, o->dst), o->accumulate);
}

static void run_keep_outputs(workspace *ws, const op *o) {
    keep_outputs(ws, o->dst.buffer);
    if (o->src.buffer != o->dst.buffer) {
        keep_outputs(ws, o->src.buffer);
    }
    ws->n_rows = ws->item_starts[ws->n_items].logits;
    matmul_use_rows(ws);
}

/* Runs the row ops from `begin` on and what follows them. Returns the next op. */
static size_t run_group(workspace *ws, size_t begin) {
    const program *prog = ws->prog;
    const size_t end = ws->pass->op_end;
    row_stage before = {.op_begin = begin, .op_end = begin};
    while (before.op_end < end && op_describe(&prog->ops[before.op_end]).is_row_op) {
        before.op_end++;
    }
    if (before.op_end == end) {
        row_ops_run(ws, before);
        return end;
    }
    switch (prog->ops[before.op_end].kind) {
    case OP_MATMUL:
        return before.op_end + run_matmuls(ws, before);
    case OP_HEAD_MATMUL:
        row_ops_run(ws, before);
        head_matmul_run(ws, before.op_end);
        break;
    case OP_FEED_FORWARD:
        run_feed_forward(ws, before);
        break;
    case OP_EXPERTS:
        row_ops_run(ws, before);
        experts_run(ws, before.op_end);
        break;
    case OP_ATTENTION:
        row_ops_run(ws, before);
        (prog->ops[before.op_end].attention.has_compressed ? compressed_attention_run
                                                           : attention_run)(ws, before.op_end);
        break;
    case OP_DELTANET:
        row_ops_run(ws, before);
        recurrent_run(ws, before.op_end, deltanet_run);
        break;
    case OP_BLOCK_CONVOLVE:
        row_ops_run(ws, before);
        block_convolve_run(ws, before.op_end);
        break;
    case OP_CONVOLVE:
        row_ops_run(ws, before);
        recurrent_run(ws, before.op_end, convolve_run);
        break;
    case OP_COMPRESS:
        row_ops_run(ws, before);
        compress_run(ws, before.op_end);
        break;
    case OP_SCAN:
        row_ops_run(ws, before);
        recurrent_run(ws, before.op_end, scan_run);
        break;
    case OP_CHOOSE:
        row_ops_run(ws, before);
        choose_run(ws, before.op_end);
        break;
    case OP_KEEP_OUTPUTS:
        row_ops_run(ws, before);
        run_keep_outputs(ws, &prog->ops[before.op_end]);
        break;
    case OP_EMBED:
    case OP_IMAGE:
    case OP_NORM:
    case OP_ROPE:
    case OP_SCALE:
    case OP_GATE:
    case OP_SOFTCAP:
    case OP_COPY:
    case OP_INPUT:
    case OP_FEATURE:
    case OP_NGRAMS:
    case OP_MERGE:
    case OP_SPREAD:
    case OP_MATCH:
    case OP_BALANCE:
    case OP_BLEND:
    case OP_ROUTE:
        ASSERT(!"a row op belongs to the stage before");
    CASE_ENCODER_OPS:
        ASSERT(!"a decoder has no such op");
    }
    return before.op_end + 1;
}

bool forward_run(workspace *ws, bool (*cancelled)(void *context), void *context) {
    list_rows(ws);
    matmul_use_rows(ws);
    row_ops_prepare_rope_factors(ws);
    for (size_t next = ws->pass->op_begin; next < ws->pass->op_end && ws->n_rows > 0;
         next = run_group(ws, next)) {
        if (cancelled != NULL && cancelled(context)) {
            return false;
        }
    }
    return true;
}
