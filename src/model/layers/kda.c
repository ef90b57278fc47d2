/* kda.c: the ops of Kimi Delta Attention, a DeltaNet whose keys decay channel by channel.
 *
 *   y = attn_output . (norm(deltanet([q | k | v], f_b . f_a . x, b)) * sigmoid(g_b . g_a . x)) */
#include <float.h>

#include "model/layers/decoder.h"

static recurrent_shape read_shape(builder *b, size_t layer) {
    recurrent_shape s = {.decays_by_channel = true};
    s.n_key_heads = s.n_value_heads = builder_count(b, "attention.head_count", layer, 0);
    s.key_width = s.value_width = builder_count(b, "kda.head_dim", NO_LAYER, 0);
    s.conv_taps = builder_count(b, "ssm.conv_kernel", NO_LAYER, 0);
    decoder_check_recurrent_shape(b, "KDA", &s);
    return s;
}

static float read_lowest_decay(builder *b) {
    const value given = builder_key(b, "kda.gate_lower_bound");
    double bound = 0;
    if (value_is_set(given) && !(value_to_double(given, &bound) && bound <= -FLT_MIN)) {
        builder_fail(b, ERROR_INPUT, "kda.gate_lower_bound is not a negative number");
        return 0;
    }
    return bound >= -FLT_MAX ? (float)bound : 0; /* llama.cpp writes -inf for none */
}

static void emit_qkv(const decoder *d, size_t layer, operand qkv) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    if (builder_peek(d->b, layer, "attn_qkv") != NULL) {
        decoder_emit_matmul(d, layer, "attn_qkv", into(qkv), d->normed);
        return;
    }
    const size_t width = qkv.width / COUNT_OF(names);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        decoder_emit_matmul(d, layer, names[i],
                            into(decoder_scratch(d, qkv.offset + i * width, width)), d->normed);
    }
}

static const tensor_info *read_taps(builder *b, size_t layer, const char *name,
                                    const recurrent_shape *s) {
    return builder_stack(b, layer, name, s->conv_taps, 1, s->n_key_heads * s->key_width);
}

void kda_emit(const decoder *d, size_t layer, destination to) {
    builder *b = d->b;
    const recurrent_shape s = read_shape(b, layer);
    const size_t n_values = s.n_value_heads * s.value_width;
    const operand qkv = decoder_scratch(d, 0, 3 * n_values);
    const operand decays = decoder_scratch_after(d, qkv, n_values);
    const operand gates = decoder_scratch_after(d, decays, n_values);
    const operand narrow_decays = decoder_scratch_after(d, gates, s.key_width);
    const operand narrow_gates = decoder_scratch_after(d, narrow_decays, s.key_width);
    const operand strengths = decoder_scratch_after(d, narrow_gates, s.n_value_heads);
    decoder_emit_matmul(d, layer, "ssm_f_a", into(narrow_decays), d->normed);
    emit_qkv(d, layer, qkv);
    decoder_emit_matmul(d, layer, "ssm_g_a", into(narrow_gates), d->normed);
    decoder_emit_matmul(d, layer, "ssm_beta", into(strengths), d->normed);
    decoder_emit_matmul(d, layer, "ssm_f_b", into(decays), narrow_decays);
    decoder_emit_matmul(d, layer, "ssm_g_b", into(gates), narrow_gates);

    const operand mixed = builder_operand(b, d->normed.buffer, 0, n_values);
    op o = {OP_DELTANET, mixed, qkv, .deltanet = {.a = decays, .b = strengths}};
    o.deltanet.state = builder_add_state(b, s);
    o.deltanet.conv = read_taps(b, layer, "ssm_conv1d_q.weight", &s);
    o.deltanet.key_conv = read_taps(b, layer, "ssm_conv1d_k.weight", &s);
    o.deltanet.value_conv = read_taps(b, layer, "ssm_conv1d_v.weight", &s);
    o.deltanet.decay_rate = builder_required(b, layer, "ssm_a", s.n_value_heads);
    o.deltanet.a_bias = builder_required(b, layer, "ssm_dt.bias", n_values);
    o.deltanet.lowest_log_decay = read_lowest_decay(b);
    builder_emit(b, o);
    builder_emit(b, decoder_norm_op(d, layer, "ssm_norm", into(mixed), mixed, s.value_width));
    builder_emit(b, (op){OP_GATE, mixed, gates, .gate = ACTIVATION_SIGMOID});
    decoder_emit_matmul(d, layer, "attn_output", to, mixed);
}
