/* gemma.c: Gemma 3 and Gemma 4. Most layers have a window, and each branch is normalised before it
 * is added. Gemma 4 may have experts beside its dense feed-forward, or an input for each layer. */
#include <math.h>

#include "model/decoder.h"
#include "model/families.h"

enum { LAYERS_OF_27B = 62 };

static size_t layer_input_width(const decoder *d) {
    return builder_count_or_zero(d->b, "embedding_length_per_layer_input", NO_LAYER);
}

/* inputs = (norm(projection . x / sqrt(n_embd)) + sqrt(width) * embedding) / sqrt(2) */
static void emit_layer_inputs(decoder *d) {
    builder *b = d->b;
    const size_t width = layer_input_width(d);
    if (width == 0) {
        return;
    }
    const operand all = builder_operand(b, builder_add_buffer(b), 0, width * d->facts->n_layers);
    const operand projected = decoder_scratch(d, 0, all.width);
    const tensor_info *tokens =
        builder_weight(b, NO_LAYER, "per_layer_token_embd", all.width, d->facts->n_vocab);
    builder_emit(b, (op){OP_EMBED, all, all, .embed = {tokens, NULL, sqrtf((float)width / 2)}});
    decoder_emit_matmul(d, NO_LAYER, "per_layer_model_proj", into(projected), d->residual);
    op norm = decoder_norm_op(d, NO_LAYER, "per_layer_proj_norm", added_to(all), projected, width);
    norm.norm.epsilon *= (float)d->residual.width; /* all that the division changes */
    norm.norm.scale = sqrtf(0.5f);
    builder_emit(b, norm);
    d->carried = all;
}

static void emit_layer_input(const decoder *d, size_t layer, size_t width) {
    const operand input = {d->carried.buffer, layer * width, width};
    const operand gate = decoder_scratch(d, 0, width);
    const operand branch = decoder_branch(d, 0);
    decoder_emit_matmul(d, layer, "inp_gate", into(gate), d->residual);
    builder_emit(d->b, (op){OP_GATE, input, gate, .gate = ACTIVATION_GELU});
    decoder_emit_matmul(d, layer, "proj", into(branch), input);
    decoder_emit_norm(d, layer, "post_norm", added_to(d->residual), branch);
}

/* Adds the experts to the result of the dense feed-forward. */
static void emit_experts(const decoder *d, size_t layer, operand dense) {
    const operand other = decoder_branch(d, 1);
    decoder_emit_norm(d, layer, "post_ffw_norm_1", into(dense), dense);
    decoder_emit_norm(d, layer, "pre_ffw_norm_2", into(d->normed), d->residual);
    op norm = decoder_norm_op(d, layer, NULL, into(other), d->residual, other.width);
    norm.norm.weight = builder_required(d->b, layer, "ffn_gate_inp.scale", other.width);
    norm.norm.scale = 1 / sqrtf((float)other.width);
    builder_emit(d->b, norm);
    feed_forward_emit_experts(d, layer, feed_forward_emit_router(d, layer, other), into(other));
    decoder_emit_norm(d, layer, "post_ffw_norm_2", added_to(dense), other);
}

static void emit_branches(decoder *d, size_t layer) {
    const operand x = d->residual;
    const operand branch = decoder_branch(d, 0);
    attention_emit(d, layer, into(branch));
    decoder_emit_norm(d, layer, "post_attention_norm", added_to(x), branch);
    decoder_emit_midpoint(d, layer);

    decoder_emit_norm(d, layer, "ffn_norm", into(d->normed), x);
    feed_forward_emit_dense(d, layer, into(branch));
    if (d->style->experts && builder_peek(d->b, layer, "ffn_gate_inp") != NULL) {
        emit_experts(d, layer, branch);
    }
    decoder_emit_norm(d, layer, "post_ffw_norm", added_to(x), branch);
}

static void emit_gemma4_branches(decoder *d, size_t layer) {
    emit_branches(d, layer);
    if (d->carried.buffer != d->residual.buffer) {
        emit_layer_input(d, layer, layer_input_width(d));
    }
    const tensor_info *scale = builder_optional(d->b, layer, "layer_output_scale.weight", 1);
    if (scale != NULL) {
        builder_emit(d->b, (op){OP_SCALE, d->residual, d->residual, .scale = {1, scale}});
    }
}

static const decoder_style STYLE = {
    .norm = NORM_RMS,
    .scaled_embedding = true,
    .pairing = ROPE_HALVES,
    .head_norms = true,
    .window_period = 6,
    .local_heads = true,
    .activation = ACTIVATION_GELU,
    .gated = true,
    .emit_branches = emit_branches,
};

static void build_gemma3(builder *b, model_facts *facts) {
    decoder_style style = STYLE;
    /* The 27B model has its own scale, which published files do not state. */
    if (builder_count(b, "block_count", NO_LAYER, 0) == LAYERS_OF_27B) {
        const double n_embd = (double)builder_count(b, "embedding_length", NO_LAYER, 0);
        const double n_heads = (double)builder_count(b, "attention.head_count", 0, 0);
        style.attention_scale = sqrt(n_heads / n_embd);
    }
    decoder_build(b, &style, facts);
}

decoder_style gemma4_style(void) {
    decoder_style style = STYLE;
    style.value_norms = true;
    style.attention_scale = 1;
    style.experts = true;
    style.emit_prelude = emit_layer_inputs;
    style.emit_branches = emit_gemma4_branches;
    return style;
}

static void build_gemma4(builder *b, model_facts *facts) {
    const decoder_style style = gemma4_style();
    decoder_build(b, &style, facts);
}

const family FAMILY_GEMMA3 = {"gemma3", build_gemma3};
const family FAMILY_GEMMA4 = {"gemma4", build_gemma4};
