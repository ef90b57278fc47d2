/* expert_table.c: layers in which a token's id alone decides its experts. */
#include <math.h>

#include "model/layers/decoder.h"

enum { MAX_TABLE_VALUES = 1 << 26 };

/* Returns whether some token has an expert twice. */
static bool check_table(builder *b, const tensor_info *table, size_t n_experts) {
    const size_t n_used = table->dims[0];
    if (table->type != WEIGHT_F32 || n_used * table->dims[1] > MAX_TABLE_VALUES) {
        builder_fail(b, ERROR_INPUT, "tensor %s is not of integers, or is too large", table->name);
    }
    float *ids = builder_alloc(b, table->dims[1], n_used * sizeof *ids);
    size_t *last_tokens = builder_alloc(b, n_experts, sizeof *last_tokens); /* each plus 1 */
    error_info err;
    const error_code code =
        builder_ok(b) ? model_file_read_rows(table, 0, table->dims[1], ids, &err) : ERROR_NONE;
    if (code != ERROR_NONE) {
        builder_fail(b, code, "%s", err.message);
    }
    bool repeats = false;
    for (size_t i = 0; builder_ok(b) && i < n_used * table->dims[1]; i++) {
        if (!(ids[i] >= 0 && ids[i] < (float)n_experts) || ids[i] != floorf(ids[i])) {
            builder_fail(b, ERROR_INPUT, "tensor %s gives token %zu expert %g, of %zu", table->name,
                         i / n_used, (double)ids[i], n_experts);
            break;
        }
        repeats |= last_tokens[(size_t)ids[i]] == i / n_used + 1;
        last_tokens[(size_t)ids[i]] = i / n_used + 1;
    }
    return repeats;
}

void expert_table_emit(const decoder *d, size_t layer, op *route) {
    builder *b = d->b;
    if (layer >= builder_count_or_zero(b, "hash_layer_count", NO_LAYER)) {
        return;
    }
    if (layer + 1 >= d->facts->n_layers) { /* by then, rows have lost their tokens */
        builder_fail(b, ERROR_UNSUPPORTED, "a table of experts in the last layer is not supported");
    }
    const operand given = decoder_scratch_after(d, route->src, route->dst.width / 2);
    const tensor_info *table =
        builder_weight(b, layer, "ffn_gate_tid2eid", given.width, d->facts->n_vocab);
    builder_emit(b, (op){OP_EMBED, given, given, .embed = {.tokens = table}});
    route->route.may_repeat = builder_ok(b) && check_table(b, table, route->src.width);
    route->route.is_given = true;
    route->route.n_groups = route->route.n_groups_used = 0;
    route->src.width += given.width;
    route->dst = decoder_scratch_after(d, route->src, route->dst.width);
}
