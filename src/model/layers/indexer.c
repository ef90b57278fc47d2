/* indexer.c: the ops that choose which blocks of the cache an attention layer reads. */
#include "model/layers/decoder.h"

enum { USUAL_BLOCK_ROWS = 4, WIDTH_UNIT = 16, MAX_WIDTH = 512, MAX_CHOSEN_TOKENS = 1 << 20 };

/* Every layer with an indexer has the same blocks. Beside a transformers that calls such layers
 * "indexed_attention", llama.cpp's converter writes 0 for all but the MTP head. */
static size_t read_block_rows(builder *b) {
    const char *key = "attention.compress_ratios";
    size_t block_rows = 0;
    for (size_t i = 0; block_rows == 0 && i < size_max(value_count(builder_key(b, key)), 1); i++) {
        block_rows = builder_count_or_zero(b, key, i);
    }
    return block_rows > 0 ? block_rows : USUAL_BLOCK_ROWS;
}

void indexer_check_blocks(builder *b, size_t block_rows, size_t n_tokens) {
    if (block_rows > MAX_BLOCK_KEYS || (block_rows & (block_rows - 1)) != 0 ||
        n_tokens % block_rows != 0 || n_tokens > MAX_CHOSEN_TOKENS) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "attention to %zu chosen tokens in blocks of %zu is not supported: a block "
                     "must be a power of two up to %d that divides them, and they at most %d",
                     n_tokens, block_rows, MAX_BLOCK_KEYS, MAX_CHOSEN_TOKENS);
    }
    if (builder_count_or_zero(b, "attention.sliding_window", NO_LAYER) > 0 ||
        builder_count_or_zero(b, "attention.shared_kv_layers", NO_LAYER) > 0) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "an indexer beside a sliding window or shared keys is not supported");
    }
}

void indexer_check_sharing(builder *b, size_t n_heads) {
    if (n_heads > MAX_CHOOSING_HEADS) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "with an indexer, at most %d query heads may share their keys, not %zu",
                     MAX_CHOOSING_HEADS, n_heads);
    }
}

static void check_heads(const decoder *d, size_t layer, size_t n_heads, size_t width) {
    builder *b = d->b;
    const size_t head_width = d->kinds[0].head_width;
    const size_t n_rotated = builder_count(b, "rope.dimension_count", NO_LAYER, head_width);
    if (width % WIDTH_UNIT != 0 || head_width % WIDTH_UNIT != 0 || width > MAX_WIDTH ||
        width < n_rotated) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "an indexer of width %zu for heads of %zu is not supported: both must be "
                     "multiples of %d, from the %zu values that rotate up to %d",
                     width, head_width, WIDTH_UNIT, n_rotated, MAX_WIDTH);
    }
    const size_t n_queries = builder_count(b, "attention.head_count", layer, 0);
    const size_t n_sharing =
        n_queries / builder_count(b, "attention.head_count_kv", layer, n_queries);
    indexer_check_sharing(b, size_max(n_heads, n_sharing));
}

static void emit_queries(const decoder *d, size_t layer, operand queries, size_t width) {
    decoder_emit_matmul(d, layer, "indexer.q_proj", into(queries), d->attended);
    builder_emit(d->b, decoder_norm_op(d, layer, "indexer.q_norm", into(queries), queries, width));
    builder_emit(d->b, (op){OP_ROPE, queries, queries, .rope = {d->kinds[0].rope, width}});
}

void indexer_emit(decoder *d, size_t layer, bool only_caches) {
    builder *b = d->b;
    d->block_rows = read_block_rows(b);
    const size_t n_heads = builder_count(b, "attention.indexer.head_count", NO_LAYER, 0);
    const size_t width = builder_count(b, "attention.indexer.key_length", NO_LAYER, 0);
    const size_t n_tokens = builder_count(b, "attention.indexer.top_k", NO_LAYER, 0);
    indexer_check_blocks(b, d->block_rows, n_tokens);
    check_heads(d, layer, n_heads, width);

    const operand key = decoder_scratch(d, 0, width);
    op o = {OP_CHOOSE, .choose = {.key = key, .epsilon = d->epsilon, .rope = d->kinds[0].rope}};
    o.choose.cache =
        builder_add_cache(b, (kv_shape){1, width, .block_rows = d->block_rows, .is_index = true});
    o.choose.norm = builder_weight(b, layer, "indexer.k_norm", width, 1);
    decoder_emit_matmul(d, layer, "indexer.k_proj", into(key), d->attended);
    if (!only_caches) {
        o.src = decoder_scratch_after(d, key, n_heads * width);
        o.dst = d->chosen = builder_operand(b, d->branch_buffer, 0, n_tokens / d->block_rows);
        emit_queries(d, layer, o.src, width);
    }
    builder_emit(b, o);
}
