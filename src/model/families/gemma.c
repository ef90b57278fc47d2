/* gemma.c: Gemma 3 and Gemma 4. Most layers have a window, and each branch is normalised before it
 * is added. Gemma 4 may have experts beside its dense feed-forward, or an input for each layer. */
#include <math.h>

#include "model/families/gemma.h"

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
    style.sees_runs[0] = style.sees_runs[1] = true;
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
    decoder_style style = gemma4_style();
    /* No key says so, but the sizes that have inputs for each layer are the causal ones. */
    style.sees_runs[1] =
        builder_count_or_zero(b, "embedding_length_per_layer_input", NO_LAYER) == 0;
    decoder_build(b, &style, facts);
}

static const hf_names GEMMA4_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"embed_tokens_per_layer", "per_layer_token_embd", HF_PLAIN},
            {"per_layer_model_projection", "per_layer_model_proj", HF_PLAIN},
            {"per_layer_projection_norm", "per_layer_proj_norm", HF_NORM},
            {0},
        },
};

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"post_attention_layernorm", "post_attention_norm", HF_NORM},
            {"pre_feedforward_layernorm", "ffn_norm", HF_NORM},
            {"post_feedforward_layernorm", "post_ffw_norm", HF_NORM},
            {"post_feedforward_layernorm_1", "post_ffw_norm_1", HF_NORM},
            {"pre_feedforward_layernorm_2", "pre_ffw_norm_2", HF_NORM},
            {"post_feedforward_layernorm_2", "post_ffw_norm_2", HF_NORM},
            {"router.proj", "ffn_gate_inp", HF_PLAIN},
            {"per_layer_input_gate", "inp_gate", HF_PLAIN},
            {"per_layer_projection", "proj", HF_PLAIN},
            {"post_per_layer_input_norm", "post_norm", HF_NORM},
            {0},
        },
    .parameters =
        (const hf_tensor[]){
            {"layer_scalar", "layer_output_scale.weight", HF_PLAIN},
            {"router.scale", "ffn_gate_inp.scale", HF_PLAIN},
            {"router.per_expert_scale", "ffn_down_exps.scale", HF_PLAIN},
            {"experts.gate_up_proj", "ffn_gate_up_exps.weight", HF_GATE_AND_UP},
            {"experts.down_proj", "ffn_down_exps.weight", HF_EXPERTS},
            {0},
        },
};

static const hf_constraint CONSTRAINTS[] = {
    {"hidden_activation", HF_GELU},
    {"attn_logit_softcapping", ""},
    {"use_bidirectional_attention", "|false|\"vision\"|"},
    {0},
};

static const char GEMMA3_DEFAULTS[] =
    "{\"tie_word_embeddings\": true, \"max_position_embeddings\": 131072, "
    "\"num_attention_heads\": 8, \"num_key_value_heads\": 4, \"head_dim\": 256, "
    "\"sliding_window_pattern\": 6, \"rope_theta\": 1000000, \"sliding_window\": 4096, "
    "\"query_pre_attn_scalar\": 256}";
#define GEMMA4_COMMON_DEFAULTS                                                                     \
    "\"tie_word_embeddings\": true, \"num_attention_heads\": 8, \"num_key_value_heads\": 4, "      \
    "\"head_dim\": 256, \"sliding_window_pattern\": 6, \"rope_theta\": 1000000, "                  \
    "\"rope_parameters\": {\"full_attention\": {\"rope_type\": \"proportional\", "                 \
    "\"partial_rotary_factor\": 0.25}}"
static const char GEMMA4_DEFAULTS[] =
    "{\"max_position_embeddings\": 131072, \"sliding_window\": 512, "
    "\"hidden_size_per_layer_input\": 256, " GEMMA4_COMMON_DEFAULTS "}";
static const char GEMMA4_UNIFIED_DEFAULTS[] =
    "{\"max_position_embeddings\": 262144, \"sliding_window\": 1024, " GEMMA4_COMMON_DEFAULTS "}";

const family FAMILY_GEMMA3 = {
    .architecture = "gemma3",
    .build = build_gemma3,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "gemma3",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_WINDOW | HF_LOCAL_ROPE | HF_NORMS_LESS_ONE,
                .defaults = GEMMA3_DEFAULTS,
            },
            {0},
        },
};

const family FAMILY_GEMMA4 = {
    .architecture = "gemma4",
    .build = build_gemma4,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "gemma4",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .tensors = &GEMMA4_NAMES,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_WINDOW | HF_LOCAL_ROPE | HF_WIDE_GLOBAL_HEADS,
                .defaults = GEMMA4_DEFAULTS,
            },
            {
                .model_type = "gemma4_unified",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .tensors = &GEMMA4_NAMES,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_WINDOW | HF_LOCAL_ROPE | HF_WIDE_GLOBAL_HEADS,
                .defaults = GEMMA4_UNIFIED_DEFAULTS,
            },
            {0},
        },
};
