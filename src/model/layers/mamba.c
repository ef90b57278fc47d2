/* mamba.c: the ops of a Mamba-2 layer.
 *
 *   [z | x B C | steps] = ssm_in . input
 *   y = ssm_out . norm(scan(convolve([x B C]), steps) * silu(z)), with a norm for each group */
#include "model/layers/decoder.h"

static operand emit_convolution(const decoder *d, size_t layer, size_t n_taps, operand dst,
                                operand src) {
    builder *b = d->b;
    const recurrent_shape kept = {.conv_taps = n_taps, .n_plain_channels = src.width};
    op o = {OP_CONVOLVE, dst, src, .convolve = {builder_add_state(b, kept), .dilation = 1}};
    o.convolve.weights = builder_weight(b, layer, "ssm_conv1d", n_taps, src.width);
    o.convolve.bias = builder_bias(b, layer, "ssm_conv1d", src.width);
    builder_emit(b, o);
    return dst;
}

void mamba_emit(const decoder *d, size_t layer, destination to) {
    builder *b = d->b;
    recurrent_shape s = decoder_read_recurrent_shape(b, "Mamba");
    const size_t n_taps = s.conv_taps;
    s.conv_taps = 1;
    const operand z = decoder_scratch(d, 0, s.n_value_heads * s.value_width);
    const operand raw = decoder_scratch_after(d, z, recurrent_channels(&s));
    const operand steps = decoder_scratch_after(d, raw, s.n_value_heads);
    const operand all = decoder_scratch(d, 0, steps.offset + steps.width);
    decoder_emit_matmul(d, layer, "ssm_in", into(all), d->normed);
    const operand inputs =
        emit_convolution(d, layer, n_taps, decoder_scratch_after(d, all, raw.width), raw);

    const operand mixed = builder_operand(b, d->normed.buffer, 0, z.width);
    op o = {OP_SCAN, mixed, inputs, .scan = {builder_add_state(b, s), steps}};
    o.scan.step_bias = builder_required(b, layer, "ssm_dt.bias", steps.width);
    o.scan.decay_rate = builder_column(b, layer, "ssm_a", steps.width);
    o.scan.skip = builder_column(b, layer, "ssm_d", steps.width);
    builder_emit(b, o);
    builder_emit(b, (op){OP_GATE, mixed, z, .gate = ACTIVATION_SILU});
    op norm = decoder_norm_op(d, layer, NULL, into(mixed), mixed, z.width / s.n_key_heads);
    norm.norm.weight = builder_weight(b, layer, "ssm_norm", norm.norm.group_width, s.n_key_heads);
    builder_emit(b, norm);
    decoder_emit_matmul(d, layer, "ssm_out", to, mixed);
}
