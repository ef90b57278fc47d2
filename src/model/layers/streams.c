/* streams.c: the ops of a layer with S residual streams. Around each piece f:
 *
 *   n = the norm of each stream;   [low | gates] = [down | inject] . n / S
 *   x = the mean over the streams of n * sigmoid(up . silu(low))
 *   each stream += 2 * sigmoid(its gate) * f(x) */
#include <stdio.h>

#include "model/layers/decoder.h"

enum { MAX_STREAMS = 64 };

typedef struct {
    char text[48];
} part_name;

static part_name name_of(const char *prefix, const char *part) {
    part_name name;
    snprintf(name.text, sizeof name.text, "%s_%s", prefix, part);
    return name;
}

static size_t stream_count(const decoder *d) {
    return d->streams.width / d->residual.width;
}

static operand gates_of(const decoder *d) {
    return (operand){d->stream_gates.buffer, d->stream_gates.width - stream_count(d),
                     stream_count(d)};
}

void streams_prepare(decoder *d) {
    builder *b = d->b;
    const size_t n_streams = builder_count(b, "hyper_connection.count", NO_LAYER, 0);
    const size_t rank = builder_count(b, "hyper_connection.low_rank", NO_LAYER, 0);
    if (n_streams < 2 || n_streams > MAX_STREAMS) {
        builder_fail(b, ERROR_UNSUPPORTED, "%zu residual streams are not supported, only 2 to %d",
                     n_streams, MAX_STREAMS);
    }
    d->streams = builder_operand(b, builder_add_buffer(b), 0, n_streams * d->residual.width);
    d->stream_gates = builder_operand(b, builder_add_buffer(b), 0, rank + n_streams);
}

void streams_emit_copies(const decoder *d) {
    builder_emit(d->b, (op){OP_SPREAD, d->streams, d->residual, .streams = {.factor = 1}});
}

void streams_emit_norm(const decoder *d, size_t layer, const char *name, operand dst, operand src) {
    op o = decoder_norm_op(d, layer, NULL, into(dst), src, d->residual.width);
    o.norm.weight = builder_weight(d->b, layer, name, src.width, 1);
    builder_emit(d->b, o);
}

void streams_emit_mix(const decoder *d, size_t layer, const char *prefix, bool has_gates) {
    builder *b = d->b;
    const operand normed = decoder_scratch(d, 0, d->streams.width);
    const operand shares = decoder_scratch_after(d, normed, normed.width);
    const operand low = {d->stream_gates.buffer, 0, gates_of(d).offset};
    const operand made = has_gates ? d->stream_gates : low;
    streams_emit_norm(d, layer, name_of(prefix, "norm").text, normed, d->streams);
    if (has_gates && builder_peek(b, layer, name_of(prefix, "down_inject").text) != NULL) {
        decoder_emit_matmul(d, layer, name_of(prefix, "down_inject").text, into(made), normed);
    } else {
        decoder_emit_matmul(d, layer, name_of(prefix, "down").text, into(low), normed);
        if (has_gates) {
            decoder_emit_matmul(d, layer, name_of(prefix, "inject").text, into(gates_of(d)),
                                normed);
        }
    }
    builder_emit(b, (op){OP_SCALE, made, made, .scale = {1 / (float)stream_count(d), NULL}});
    builder_emit(b, (op){OP_GATE, low, low, .gate = ACTIVATION_SIGMOID});
    decoder_emit_matmul(d, layer, name_of(prefix, "up").text, into(shares), low);
    builder_emit(b, (op){OP_MERGE, d->normed, normed, .streams = {.other = shares}});
}

static void emit_injection(const decoder *d) {
    builder_emit(d->b, (op){OP_SPREAD, d->streams, d->residual, true, .streams = {gates_of(d), 2}});
}

void streams_emit_layer(decoder *d, size_t layer) {
    ngrams_emit(d, layer);
    streams_emit_mix(d, layer, "hc_attn", true);
    if (delta_net_has_layer(d, layer)) {
        delta_net_emit(d, layer, into(d->residual));
    } else {
        indexer_emit(d, layer, false);
        attention_emit(d, layer, into(d->residual));
    }
    emit_injection(d);
    if (layer + 1 == d->facts->n_layers) {
        builder_emit(d->b, (op){.kind = OP_KEEP_OUTPUTS, .dst = d->streams, .src = d->streams});
    }
    streams_emit_mix(d, layer, "hc_ffn", true);
    feed_forward_emit(d, layer, into(d->residual));
    emit_injection(d);
}

void streams_emit_caching(decoder *d, size_t layer) {
    streams_emit_mix(d, layer, "hc_attn", true);
    indexer_emit(d, layer, true);
    attention_emit_caching(d, layer);
}
