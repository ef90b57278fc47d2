/* latent_indexer.c: the ops that choose what a layer of latent attention reads, as in DeepSeek
 * Sparse Attention. Queries come from the layer's own low-rank ones, and each head has a weight.
 * A block is one token, or a few whose keys are pooled by a softmax. */
#include "model/layers/decoder.h"

enum { WIDTH_UNIT = 16, MAX_WIDTH = 256, FIRST_SHARING_LAYER = 3 };

static const char POOL_GATE[] = "indexer_compressor_gate";
static const char POOL_BIAS[] = "indexer_compressor_ape";

/* The list ends before any MTP block, which has its own indexer. */
static bool has_own_indexer(const decoder *d, size_t layer) {
    const char *key = "attention.indexer.types";
    const value types = builder_key(d->b, key);
    if (value_is_set(types)) {
        return (types.kind == VALUE_LIST && layer >= value_count(types)) ||
               builder_layer_flag(d->b, key, layer);
    }
    const size_t period = d->style->indexer_period;
    return period == 0 || layer < FIRST_SHARING_LAYER || d->chosen.width == 0 ||
           (layer + 1 - FIRST_SHARING_LAYER) % period == 0;
}

/* Files may repeat an indexer in the layers that share its choice. */
static void share_choice(const decoder *d, size_t layer, size_t width) {
    static const char *const names[] = {"indexer.attn_q_b", "indexer.attn_k", "indexer.k_norm",
                                        "indexer.proj",     POOL_GATE,        POOL_BIAS};
    if (d->chosen.width == 0) {
        builder_fail(d->b, ERROR_INPUT, "layer %zu shares an indexer, but none comes before it",
                     layer);
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        builder_skip_weight(d->b, layer, names[i]);
    }
    builder_bias(d->b, layer, "indexer.k_norm", width);
}

static void check_heads(const decoder *d, size_t layer, size_t n_heads, size_t width) {
    builder *b = d->b;
    const size_t n_turned = d->kinds[0].head_width;
    if (width % WIDTH_UNIT != 0 || width > MAX_WIDTH || width < n_turned) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "an indexer of width %zu is not supported: it must be a multiple of %d, from "
                     "the %zu values that rotate up to %d",
                     width, WIDTH_UNIT, n_turned, MAX_WIDTH);
    }
    indexer_check_sharing(b, size_max(n_heads, builder_count(b, "attention.head_count", layer, 0)));
    if (!builder_flag(b, "attention.indexer.kpool_select_tail", true)) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "an indexer that hides a row's own block from it is not supported");
    }
}

static void emit_rope(const decoder *d, operand heads, size_t width) {
    if (d->kinds[0].head_width > 0) {
        builder_emit(d->b, (op){OP_ROPE, heads, heads, .rope = {d->kinds[0].rope, width}});
    }
}

static void emit_key_norm(const decoder *d, size_t layer, operand key) {
    op o = decoder_norm_op(d, layer, "indexer.k_norm", into(key), key, key.width);
    o.norm.kind = NORM_LAYER;
    o.norm.epsilon = (float)builder_real(d->b, "attention.layer_norm_epsilon", 1e-6);
    builder_emit(d->b, o);
}

/* Returns the op that caches the key, without queries. */
static op emit_projections(const decoder *d, size_t layer, operand key) {
    builder *b = d->b;
    op o = {OP_CHOOSE, .choose = {.key = key, .pooling = POOLING_LAST}};
    decoder_emit_matmul(d, layer, "indexer.attn_k", into(key), d->attended);
    if (d->block_rows > 1 || builder_peek(b, layer, POOL_GATE) != NULL) {
        decoder_emit_matmul(d, layer, POOL_GATE, into(decoder_scratch_after(d, key, key.width)),
                            d->attended);
        o.choose.key.width *= 2;
        o.choose.pooling = POOLING_SOFTMAX;
        o.choose.gate_bias = builder_weight(b, layer, POOL_BIAS, key.width, d->block_rows);
    }
    o.choose.cache = builder_add_cache(
        b, (kv_shape){1, o.choose.key.width, .block_rows = d->block_rows, .is_index = true});
    return o;
}

size_t latent_indexer_block_rows(const decoder *d) {
    const size_t n_pooled = builder_count_or_zero(d->b, "attention.indexer.kpool", NO_LAYER);
    return d->style->indexed ? size_max(n_pooled, 1) : 0;
}

void latent_indexer_emit(decoder *d, size_t layer, operand narrow_queries, operand after) {
    builder *b = d->b;
    const size_t n_heads = builder_count(b, "attention.indexer.head_count", NO_LAYER, 0);
    const size_t width = builder_count(b, "attention.indexer.key_length", NO_LAYER, 0);
    const size_t n_tokens = builder_count(b, "attention.indexer.top_k", NO_LAYER, 0);
    d->block_rows = latent_indexer_block_rows(d);
    indexer_check_blocks(b, d->block_rows, n_tokens);
    check_heads(d, layer, n_heads, width);
    if (!has_own_indexer(d, layer)) {
        share_choice(d, layer, width);
        return;
    }
    const operand key = decoder_scratch_after(d, after, width);
    op o = emit_projections(d, layer, key);
    if (narrow_queries.width > 0) {
        if (d->chosen.width == 0) { /* it outlasts the layer */
            d->chosen = builder_operand(b, builder_add_buffer(b), 0, n_tokens / d->block_rows);
        }
        o.dst = d->chosen;
        o.src = decoder_scratch_after(d, o.choose.key, n_heads * width);
        o.choose.weights = decoder_scratch_after(d, o.src, n_heads);
        decoder_emit_matmul(d, layer, "indexer.proj", into(o.choose.weights), d->attended);
        decoder_emit_matmul(d, layer, "indexer.attn_q_b", into(o.src), narrow_queries);
        emit_rope(d, o.src, width);
    }
    emit_key_norm(d, layer, key);
    emit_rope(d, key, width);
    builder_emit(b, o);
}
