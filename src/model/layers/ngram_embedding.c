/* ngram_embedding.c: the ops that add embeddings of the latest few tokens to the streams. With e
 * the lines of the table that their hashes pick:
 *
 *   v = sigmoid(match of norm(key . e) with norm(stream)) * (value . e),  for each stream
 *   streams += v + silu(a dilated convolution of norm(v)) */
#include "model/layers/decoder.h"

enum { MAX_TAPS = 16 };

static const char TABLE[] = "per_layer_token_embd";

static void read_numbers(builder *b, const char *key, size_t n_numbers, uint64_t *out) {
    const value list = builder_key(b, key);
    for (size_t i = 0; i < n_numbers; i++) {
        const value number = value_at(list, i);
        if (number.kind != VALUE_INT || number.integer < 0) {
            builder_fail(b, ERROR_INPUT, "%s is not a list of %zu whole numbers", key, n_numbers);
            return;
        }
        out[i] = (uint64_t)number.integer;
    }
}

/* NULL after a failure. */
static const ngram_hash *read_hash(builder *b) {
    const size_t n_tokens = builder_count(b, "ple.ngram_size", NO_LAYER, 0);
    const size_t n_heads = (n_tokens - 1) * builder_count(b, "ple.heads_per_ngram", NO_LAYER, 0);
    if (n_tokens < 2 || n_tokens > MAX_NGRAM_TOKENS || n_heads > MAX_NGRAM_HEADS) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "n-grams of %zu tokens with %zu heads are not supported, only of 2 to %d "
                     "tokens with up to %d",
                     n_tokens, n_heads, MAX_NGRAM_TOKENS, MAX_NGRAM_HEADS);
    }
    if (!value_is_set(builder_key(b, "ple.eos_token_id"))) {
        builder_fail(b, ERROR_INPUT, "ple.eos_token_id is missing");
    }
    ngram_hash *hash = builder_alloc(b, 1, sizeof *hash);
    if (hash != NULL) {
        *hash = (ngram_hash){n_tokens, n_heads,
                             .boundary =
                                 (uint32_t)builder_count_or_zero(b, "ple.eos_token_id", NO_LAYER)};
        read_numbers(b, "ple.layer_multipliers", n_tokens, hash->multipliers);
        read_numbers(b, "ple.head_offsets", n_heads, hash->offsets);
        read_numbers(b, "ple.head_vocab_sizes", n_heads, hash->sizes);
    }
    return builder_ok(b) ? hash : NULL;
}

static const tensor_info *read_table(builder *b, const ngram_hash *hash, size_t width) {
    const tensor_info *found = builder_peek(b, NO_LAYER, TABLE);
    const size_t n_lines = found != NULL ? found->dims[1] : 1;
    const tensor_info *table = builder_weight(b, NO_LAYER, TABLE, width, n_lines);
    if (width > MAX_LOOKUP_WIDTH) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "n-gram heads of %zu values are not supported, only of up to %d", width,
                     MAX_LOOKUP_WIDTH);
    }
    for (size_t head = 0; head < hash->n_heads; head++) {
        if (hash->sizes[head] == 0 || hash->offsets[head] + hash->sizes[head] > n_lines) {
            builder_fail(b, ERROR_INPUT, "n-gram head %zu does not lie within the %zu rows of %s",
                         head, n_lines, TABLE);
        }
    }
    return table;
}

static operand emit_lines(const decoder *d, const ngram_hash *hash) {
    builder *b = d->b;
    const size_t width = builder_count(b, "embedding_length_per_layer_input", NO_LAYER, 0);
    const operand lines = builder_operand(b, d->normed.buffer, 0, hash->n_heads * width);
    builder_emit(b, (op){OP_NGRAMS, lines, lines, .ngrams = {read_table(b, hash, width), hash}});
    const tensor_info *scale = builder_optional(b, NO_LAYER, "per_layer_token_embd.scale", 1);
    if (scale != NULL) {
        builder_emit(b, (op){OP_SCALE, lines, lines, .scale = {1, scale}});
    }
    return lines;
}

static void emit_convolution(const decoder *d, size_t layer, size_t dilation, operand dst,
                             operand src) {
    builder *b = d->b;
    const size_t n_taps = builder_count(b, "ple.conv_kernel", NO_LAYER, 0);
    if (n_taps < 2 || n_taps > MAX_TAPS) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "n-grams with a convolution of %zu taps are not supported, only of 2 to %d",
                     n_taps, MAX_TAPS);
    }
    const recurrent_shape rows = {.conv_taps = (n_taps - 1) * dilation + 1,
                                  .n_plain_channels = src.width};
    builder_emit(
        b, (op){OP_CONVOLVE, dst, src,
                .convolve = {builder_add_state(b, rows),
                             builder_weight(b, layer, "ple_conv1d", n_taps, src.width), dilation}});
}

static bool is_its_layer(builder *b, size_t layer) {
    const value layers = builder_key(b, "ple.layers");
    if (value_count(layers) > 1) {
        builder_fail(b, ERROR_UNSUPPORTED, "n-grams in %zu layers are not supported, only in one",
                     value_count(layers));
    }
    const value own = value_at(layers, 0);
    return own.kind == VALUE_INT && (size_t)own.integer == layer;
}

void ngrams_emit(const decoder *d, size_t layer) {
    builder *b = d->b;
    const ngram_hash *hash = is_its_layer(b, layer) ? read_hash(b) : NULL;
    if (hash == NULL) {
        return;
    }
    const operand first = decoder_scratch(d, 0, d->streams.width);
    const operand second = decoder_scratch_after(d, first, first.width);
    const operand matches = {d->stream_gates.buffer, 0, first.width / d->residual.width};
    const operand lines = emit_lines(d, hash);
    decoder_emit_matmul(d, layer, "ple_key", into(first), lines);
    decoder_emit_matmul(d, layer, "ple_value", into(d->residual), lines);
    streams_emit_norm(d, layer, "ple_norm_key", first, first);
    streams_emit_norm(d, layer, "ple_norm_query", second, d->streams);
    builder_emit(b, (op){OP_MATCH, matches, first, .streams = {.other = second}});
    builder_emit(b, (op){OP_SPREAD, first, d->residual, .streams = {matches, 1}});
    decoder_emit_add(d, d->streams, first);
    streams_emit_norm(d, layer, "ple_norm_conv", first, first);
    emit_convolution(d, layer, hash->n_tokens, second, first);
    decoder_emit_add(d, d->streams, second);
}
