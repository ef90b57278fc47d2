/* delta_net.c: the ops of a Gated DeltaNet layer.
 *
 *   y = ssm_out . (norm(deltanet([q | k | v], a, b)) * silu(z))
 *
 * Files hold the projections apart, side by side, or grouped by key head. */
#include "model/layers/decoder.h"

enum { USUAL_INTERVAL = 4, WIDTH_UNIT = 16, MAX_WIDTH = 512, MAX_TAPS = 16 };

/* Side by side in the scratch buffer. */
typedef struct {
    operand qkv, z, b, a;
    operand grouped_qkvz, grouped_ba; /* of width 0 unless the file groups them */
} inputs;

bool delta_net_has_layer(const decoder *d, size_t layer) {
    builder *b = d->b;
    if (!d->style->recurrent) {
        return false;
    }
    if (value_is_set(builder_key(b, "attention.recurrent_layers"))) {
        return builder_layer_flag(b, "attention.recurrent_layers", layer);
    }
    const value n_kv_heads = builder_key(b, "attention.head_count_kv");
    if (n_kv_heads.kind == VALUE_LIST) {
        return builder_count_or_zero(b, "attention.head_count_kv", layer) == 0;
    }
    return (layer + 1) % builder_count(b, "full_attention_interval", NO_LAYER, USUAL_INTERVAL) != 0;
}

void decoder_check_recurrent_shape(builder *b, const char *name, const recurrent_shape *s) {
    if (s->key_width % WIDTH_UNIT != 0 || s->value_width % WIDTH_UNIT != 0 ||
        size_max(s->key_width, s->value_width) > MAX_WIDTH) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "%s heads with keys of %zu values and values of %zu are not supported: "
                     "each must be a multiple of %d, up to %d",
                     name, s->key_width, s->value_width, WIDTH_UNIT, MAX_WIDTH);
    }
    if (s->conv_taps < 2 || s->conv_taps > MAX_TAPS) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "a convolution of %zu taps is not supported, only of 2 to %d", s->conv_taps,
                     MAX_TAPS);
    }
}

recurrent_shape decoder_read_recurrent_shape(builder *b, const char *name) {
    recurrent_shape s = {0};
    s.n_key_heads = builder_count(b, "ssm.group_count", NO_LAYER, 0);
    s.n_value_heads = builder_count(b, "ssm.time_step_rank", NO_LAYER, 0);
    s.key_width = builder_count(b, "ssm.state_size", NO_LAYER, 0);
    s.conv_taps = builder_count(b, "ssm.conv_kernel", NO_LAYER, 0);
    const size_t n_values = builder_count(b, "ssm.inner_size", NO_LAYER, 0);
    s.value_width = n_values / s.n_value_heads;
    if (s.n_value_heads % s.n_key_heads != 0 || n_values % s.n_value_heads != 0) {
        builder_fail(b, ERROR_INPUT,
                     "%zu %s value heads cannot share %zu key heads and %zu values evenly",
                     s.n_value_heads, name, s.n_key_heads, n_values);
    }
    decoder_check_recurrent_shape(b, name, &s);
    return s;
}

/* Two neighbours come from the matrices `names[0]` and `names[1]`, from `names[2]` that joins them,
 * or from `names[3]` that groups them. Returns the grouped values, placed after `last`. */
static operand emit_pair(const decoder *d, size_t layer, const char *const names[4], operand first,
                         operand second, operand last) {
    const size_t width = first.width + second.width;
    const bool is_grouped = builder_peek(d->b, layer, names[3]) != NULL;
    const operand grouped = decoder_scratch_after(d, last, is_grouped ? width : 0);
    if (is_grouped) {
        decoder_emit_matmul(d, layer, names[3], into(grouped), d->normed);
    } else if (builder_peek(d->b, layer, names[2]) != NULL) {
        const operand both = decoder_scratch(d, first.offset, width);
        decoder_emit_matmul(d, layer, names[2], into(both), d->normed);
    } else {
        decoder_emit_matmul(d, layer, names[0], into(first), d->normed);
        decoder_emit_matmul(d, layer, names[1], into(second), d->normed);
    }
    return grouped;
}

/* Each key head's group holds its share of every part. The parts go side by side from `offset`. */
static void emit_ungrouping(const decoder *d, operand grouped, size_t n_groups, size_t offset,
                            const size_t *widths, size_t n_parts) {
    for (size_t part = 0, done = 0; grouped.width > 0 && part < n_parts; done += widths[part++]) {
        const operand dst = decoder_scratch(d, offset + done, widths[part]);
        decoder_emit_gather(d, dst, grouped, n_groups, done / n_groups);
    }
}

static inputs emit_inputs(const decoder *d, size_t layer, const recurrent_shape *s) {
    static const char *const qkvz[] = {"attn_qkv", "attn_gate", "attn_qkv_gate", "ssm_in"};
    static const char *const ba[] = {"ssm_beta", "ssm_alpha", "ssm_beta_alpha", "ssm_ba"};
    const size_t n_keys = s->n_key_heads * s->key_width;
    const size_t n_values = s->n_value_heads * s->value_width;
    inputs in;
    in.qkv = decoder_scratch(d, 0, recurrent_channels(s));
    in.z = decoder_scratch_after(d, in.qkv, n_values);
    in.b = decoder_scratch_after(d, in.z, s->n_value_heads);
    in.a = decoder_scratch_after(d, in.b, s->n_value_heads);
    in.grouped_qkvz = emit_pair(d, layer, qkvz, in.qkv, in.z, in.a);
    in.grouped_ba = emit_pair(d, layer, ba, in.b, in.a, in.grouped_qkvz);
    emit_ungrouping(d, in.grouped_qkvz, s->n_key_heads, in.qkv.offset,
                    (const size_t[]){n_keys, n_keys, n_values, n_values}, 4);
    emit_ungrouping(d, in.grouped_ba, s->n_key_heads, in.b.offset,
                    (const size_t[]){in.b.width, in.a.width}, 2);
    return in;
}

void delta_net_emit(const decoder *d, size_t layer, destination to) {
    builder *b = d->b;
    const recurrent_shape s = decoder_read_recurrent_shape(b, "DeltaNet");
    const inputs in = emit_inputs(d, layer, &s);
    const operand mixed = builder_operand(b, d->normed.buffer, 0, in.z.width);
    op o = {OP_DELTANET, mixed, in.qkv, .deltanet = {.a = in.a, .b = in.b}};
    o.deltanet.state = builder_add_state(b, s);
    o.deltanet.conv = builder_weight(b, layer, "ssm_conv1d", s.conv_taps, in.qkv.width);
    o.deltanet.decay_rate = builder_required(b, layer, "ssm_a", s.n_value_heads);
    /* Ollama's files name the bias without its ending, and may state the order of the heads. */
    o.deltanet.a_bias = builder_optional(b, layer, "ssm_dt", s.n_value_heads);
    if (o.deltanet.a_bias == NULL) {
        o.deltanet.a_bias = builder_required(b, layer, "ssm_dt.bias", s.n_value_heads);
    }
    const value tiled = builder_key(b, "ssm.v_head_reordered");
    o.deltanet.heads_tiled = tiled.kind == VALUE_BOOL ? tiled.boolean : d->style->heads_tiled;
    builder_emit(b, o);
    builder_emit(b, decoder_norm_op(d, layer, "ssm_norm", into(mixed), mixed, s.value_width));
    builder_emit(b, (op){OP_GATE, mixed, in.z,
                         .gate = d->style->sigmoid_gate ? ACTIVATION_SIGMOID : ACTIVATION_SILU});
    decoder_emit_matmul(d, layer, "ssm_out", to, mixed);
}
