/* op_table.c: a row for each op, and the lists of weights that follow from it. */
#include "program/op_table.h"

static op_info row_of(const op *o) {
    switch (o->kind) {
    case OP_EMBED:
        return (op_info){.is_row_op = true,
                         .writes = o->dst,
                         .use = MATRIX_LOOKUP,
                         .matrices = {{.weight = o->embed.tokens}, {.weight = o->embed.positions}}};
    case OP_NORM:
        return (op_info){.is_row_op = true,
                         .reads = {o->src},
                         .writes = o->dst,
                         .vectors = {o->norm.weight, o->norm.bias}};
    case OP_SCALE:
        return (op_info){
            .is_row_op = true, .reads = {o->src}, .writes = o->dst, .vectors = {o->scale.weight}};
    case OP_IMAGE:
        return (op_info){.is_row_op = true, .reads = {o->dst}, .writes = o->dst};
    case OP_ROPE:
    case OP_GATE:
        return (op_info){.is_row_op = true, .reads = {o->src, o->dst}, .writes = o->dst};
    case OP_SOFTCAP:
    case OP_COPY:
        return (op_info){.is_row_op = true, .reads = {o->src}, .writes = o->dst};
    case OP_INPUT:
    case OP_NGRAMS:
        return (op_info){.is_row_op = true, .writes = o->dst};
    case OP_FEATURE:
        return (op_info){.is_row_op = true, .reads = {o->src}};
    case OP_ROUTE:
        return (op_info){.is_row_op = true,
                         .reads = {o->src},
                         .writes = o->dst,
                         .vectors = {o->route.bias, o->route.scales}};
    case OP_MERGE:
    case OP_SPREAD:
    case OP_MATCH:
        return (op_info){.is_row_op = true, .reads = {o->src, o->streams.other}, .writes = o->dst};
    case OP_BALANCE:
        return (op_info){.is_row_op = true,
                         .reads = {o->src},
                         .writes = o->dst,
                         .vectors = {o->balance.scales, o->balance.bias}};
    case OP_BLEND:
        return (op_info){.is_row_op = true,
                         .reads = {o->src, o->blend.shares, o->blend.added, o->blend.gains},
                         .writes = o->dst};
    case OP_MATMUL:
        return (op_info){.reads = {o->src}, .writes = o->dst, .matrices = {o->matmul}};
    case OP_HEAD_MATMUL:
        return (op_info){.reads = {o->src, o->head_matmul.tails},
                         .writes = o->dst,
                         .matrices = {{.weight = o->head_matmul.weight}}};
    case OP_FEED_FORWARD:
        return (op_info){
            .reads = {o->src},
            .writes = o->dst,
            .matrices = {o->feed_forward.gate, o->feed_forward.up, o->feed_forward.down}};
    case OP_EXPERTS:
        return (op_info){.reads = {o->src, o->experts.route},
                         .writes = o->dst,
                         .use = MATRIX_EXPERTS,
                         .matrices = {o->experts.gate, o->experts.up, o->experts.down}};
    case OP_ATTENTION: /* without queries, dst has no width either */
        return (op_info){.reads = {o->src, o->attention.k, o->attention.v, o->attention.chosen},
                         .writes = o->dst,
                         .vectors = {o->attention.sinks}};
    case OP_DELTANET:
        return (op_info){.reads = {o->src, o->deltanet.a, o->deltanet.b},
                         .writes = o->dst,
                         .vectors = {o->deltanet.conv, o->deltanet.decay_rate, o->deltanet.a_bias,
                                     o->deltanet.key_conv, o->deltanet.value_conv}};
    case OP_BLOCK_CONVOLVE:
        return (op_info){.reads = {o->src, o->block_convolve.terms},
                         .writes = o->dst,
                         .vectors = {o->block_convolve.kernels}};
    case OP_CONVOLVE:
        return (op_info){.reads = {o->src},
                         .writes = o->dst,
                         .vectors = {o->convolve.weights, o->convolve.bias}};
    case OP_COMPRESS:
        return (op_info){.reads = {o->src}, .vectors = {o->compress.bias, o->compress.norm}};
    case OP_SCAN:
        return (op_info){.reads = {o->src, o->scan.steps},
                         .writes = o->dst,
                         .vectors = {o->scan.step_bias, o->scan.decay_rate, o->scan.skip}};
    case OP_CHOOSE:
        return (op_info){.reads = {o->src, o->choose.key, o->choose.weights},
                         .writes = o->dst,
                         .vectors = {o->choose.norm, o->choose.gate_bias}};
    case OP_ACTIVATE:
    case OP_CLAMP:
        return (op_info){.is_row_op = true, .reads = {o->src}, .writes = o->dst};
    case OP_ROTATE:
        return (op_info){.is_row_op = true, .reads = {o->src, o->dst}, .writes = o->dst};
    case OP_JOIN_ROWS:
        return (op_info){.reads = {o->src}, .writes = o->dst, .vectors = {o->join.offset}};
    case OP_SELF_ATTENTION:
        return (op_info){.reads = {o->src, o->self_attention.k, o->self_attention.v},
                         .writes = o->dst};
    case OP_KEEP_OUTPUTS: /* it drops rows, and changes no column */
        break;
    }
    return (op_info){0};
}

op_info op_describe(const op *o) {
    op_info info = row_of(o);
    if (o->accumulate) {
        ASSERT(info.reads[MAX_OP_READS - 1].width == 0);
        info.reads[MAX_OP_READS - 1] = o->dst;
    }
    return info;
}

typedef struct {
    op_tensor *items;
    size_t count;
} tensor_list;

static void list_tensor(tensor_list *list, const tensor_info *tensor, bool is_matrix) {
    for (size_t i = 0; i < list->count; i++) {
        tensor = list->items[i].tensor == tensor ? NULL : tensor;
    }
    if (tensor != NULL) {
        list->items[list->count++] = (op_tensor){tensor, is_matrix};
    }
}

size_t op_tensors(const op *o, op_tensor out[MAX_OP_TENSORS]) {
    const op_info info = op_describe(o);
    tensor_list list = {out, 0};
    for (size_t i = 0; info.use != MATRIX_LOOKUP && i < MAX_OP_MATRICES; i++) {
        list_tensor(&list, info.matrices[i].weight, true);
        list_tensor(&list, info.matrices[i].bias, false);
        list_tensor(&list, info.matrices[i].scale, false);
    }
    for (size_t i = 0; i < MAX_OP_VECTORS; i++) {
        list_tensor(&list, info.vectors[i], false);
    }
    return list.count;
}

size_t op_tensor_bytes(op_tensor t) {
    return tensor_row_count(t.tensor) *
           weight_row_bytes(t.is_matrix ? t.tensor->type : WEIGHT_F32, t.tensor->dims[0]);
}

size_t op_weights_bytes(const op *o) {
    op_tensor tensors[MAX_OP_TENSORS];
    size_t n_bytes = 0;
    for (size_t i = op_tensors(o, tensors); i-- > 0;) {
        n_bytes += op_tensor_bytes(tensors[i]);
    }
    return n_bytes;
}
