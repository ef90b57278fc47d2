/* hyper_connections.c: the ops of a layer with manifold-constrained hyper-connections (mHC).
 * Around each piece f of a layer with S residual streams:
 *
 *   [taken | given | kept] = OP_BALANCE of fn . norm(all streams)         S + S + S * S values
 *   x = the sum over i of taken[i] * stream i
 *   stream j = given[j] * f(norm(x)) + the sum over i of kept[i][j] * stream i */
#include <stdio.h>

#include "model/layers/decoder.h"

enum { MAX_ROUNDS = 64 };

static size_t stream_count(const decoder *d) {
    return d->streams.width / d->residual.width;
}

static operand gates_part(const decoder *d, size_t offset, size_t width) {
    return (operand){d->stream_gates.buffer, offset, width};
}

void hyper_connections_prepare(decoder *d) {
    builder *b = d->b;
    size_t n = builder_count(b, "hyper_connection.count", NO_LAYER, 0);
    if (n < 2 || n > MAX_BALANCED_STREAMS) {
        builder_fail(b, ERROR_UNSUPPORTED, "%zu residual streams are not supported, only 2 to %d",
                     n, MAX_BALANCED_STREAMS);
        n = 2;
    }
    d->streams = builder_operand(b, builder_add_buffer(b), 0, n * d->residual.width);
    d->stream_gates = builder_operand(b, builder_add_buffer(b), 0, (2 + n) * n);
}

static size_t read_rounds(builder *b) {
    const size_t n_rounds = builder_count(b, "hyper_connection.sinkhorn_iterations", NO_LAYER, 0);
    if (n_rounds > MAX_ROUNDS) {
        builder_fail(b, ERROR_UNSUPPORTED, "%zu Sinkhorn iterations are not supported, only %d",
                     n_rounds, MAX_ROUNDS);
    }
    return n_rounds;
}

void hyper_connections_emit_mix(const decoder *d, size_t layer, const char *prefix, bool is_last) {
    builder *b = d->b;
    char names[3][48];
    snprintf(names[0], sizeof names[0], "%s_fn", prefix);
    snprintf(names[1], sizeof names[1], "%s_scale", prefix);
    snprintf(names[2], sizeof names[2], "%s_base", prefix);
    const operand taken = gates_part(d, 0, stream_count(d));
    const operand gates = is_last ? taken : d->stream_gates;
    const operand normed = decoder_scratch(d, 0, d->streams.width);
    const operand scores = decoder_scratch_after(d, normed, gates.width);
    decoder_emit_norm(d, layer, NULL, into(normed), d->streams);
    decoder_emit_matmul(d, layer, names[0], into(scores), normed);
    op o = {OP_BALANCE, gates, scores, .balance = {taken.width, read_rounds(b)}};
    o.balance.epsilon = (float)builder_real(b, "hyper_connection.epsilon", 0);
    o.balance.scales = builder_weight(b, layer, names[1], is_last ? 1 : 3, 1);
    o.balance.bias = builder_weight(b, layer, names[2], gates.width, 1);
    builder_emit(b, o);
    builder_emit(b, (op){OP_BLEND, d->residual, d->streams, .blend = {taken.width, taken}});
}

static void emit_injection(const decoder *d) {
    const size_t n = stream_count(d);
    builder_emit(d->b,
                 (op){OP_BLEND, d->streams, d->streams,
                      .blend = {n, gates_part(d, 2 * n, n * n), d->residual, gates_part(d, n, n)}});
}

void hyper_connections_emit_input(const decoder *d, size_t layer) {
    hyper_connections_emit_mix(d, layer, "hc_attn", false);
    decoder_emit_norm(d, layer, "attn_norm", into(d->normed), d->residual);
}

void hyper_connections_emit_layer(decoder *d, size_t layer) {
    hyper_connections_emit_input(d, layer);
    d->style->emit_mixer(d, layer, into(d->residual));
    emit_injection(d);
    if (layer + 1 == d->facts->n_layers) {
        builder_emit(d->b, (op){.kind = OP_KEEP_OUTPUTS, .dst = d->streams, .src = d->carried});
    }
    hyper_connections_emit_mix(d, layer, "hc_ffn", false);
    decoder_emit_norm(d, layer, "ffn_norm", into(d->normed), d->residual);
    feed_forward_emit(d, layer, into(d->residual));
    emit_injection(d);
}

void hyper_connections_emit_output(const decoder *d) {
    if (builder_peek(d->b, NO_LAYER, "output_hc_fn") != NULL) {
        hyper_connections_emit_mix(d, NO_LAYER, "output_hc", true);
    } else {
        builder_emit(d->b, (op){OP_MERGE, d->residual, .src = d->streams});
    }
}
