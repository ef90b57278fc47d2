/* muse_glimmer.c: Muse Glimmer. Three layers in four have a window and RoPE, and the fourth has
 * neither. The embedding is normalised, and so is each branch before it is added. */
#include "model/families/family.h"

static const float BRANCH_EPSILON = 1e-8f;

static void emit_embedding_norm(decoder *d) {
    decoder_emit_norm(d, NO_LAYER, NULL, into(d->residual), d->residual);
}

static void add_branch(const decoder *d, size_t layer, const char *norm, operand branch) {
    op o = decoder_norm_op(d, layer, norm, added_to(d->residual), branch, branch.width);
    o.norm.epsilon = BRANCH_EPSILON;
    builder_emit(d->b, o);
}

static void emit_branches(decoder *d, size_t layer) {
    const operand branch = decoder_branch(d, 0);
    attention_emit(d, layer, into(branch));
    add_branch(d, layer, "post_attention_norm", branch);
    decoder_emit_midpoint(d, layer);
    decoder_emit_norm(d, layer, "ffn_norm", into(d->normed), d->residual);
    feed_forward_emit_dense(d, layer, into(branch));
    add_branch(d, layer, "post_ffw_norm", branch);
}

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_ADJACENT,
        .activation = ACTIVATION_SILU,
        .gated = true,
        .only_windows_rotate = true,
        .head_norms = true,
        .gated_output = true,
        .output_gate = ACTIVATION_SIGMOID,
        .window_period = 4,
        .scaled_logits = true,
        .emit_prelude = emit_embedding_norm,
        .emit_branches = emit_branches,
    };
    decoder_build(b, &style, facts);
}

/* A folder's norms of heads have no weights, and GGUF's hold a factor. */
static void put_head_norms(hf_import *in, const char *name, double factor) {
    const size_t width = hf_get_count(in, in->config, "head_dim", 0);
    const size_t n_layers = hf_get_count(in, in->config, "num_hidden_layers", 0);
    float *weights =
        in->code == ERROR_NONE ? arena_alloc(in->file->mem, width, sizeof *weights) : NULL;
    for (size_t i = 0; weights != NULL && i < width; i++) {
        weights[i] = (float)factor;
    }
    for (size_t layer = 0; layer < n_layers && in->code == ERROR_NONE; layer++) {
        hf_put_vector(in, arena_printf(in->file->mem, "blk.%zu.%s.weight", layer, name), weights,
                      width);
    }
}

static void import(hf_import *in) {
    const char *cap = "final_logit_softcapping";
    hf_put_real(in, cap, hf_get_real(in, in->config, cap, 0));
    hf_put_real(in, "logit_scale", hf_get_real(in, in->config, "output_multiplier", 0));
    hf_put_layer_numbers(in, "attention.rope_pattern", "layer_rope_theta", true);
    /* transformers counts its defaults from the last layer, and we count from the first. */
    static const char *const counted[] = {"sliding_window", "layer_types", "layer_rope_theta"};
    const size_t n_needed = hf_get_count(in, in->config, "num_hidden_layers", 0) % 4 != 0 ? 3 : 1;
    for (size_t i = 0; i < n_needed; i++) {
        if (!value_is_set(value_get(in->config, counted[i]))) {
            hf_refuse(in, ERROR_INPUT, counted[i], value_null(), "needed");
        }
    }
    put_head_norms(in, "attn_q_norm", hf_get_real(in, in->config, "qk_scale_factor", 0));
    put_head_norms(in, "attn_k_norm", 1);
}

/* The last norm's weight is stored as it is. */
static const hf_names NAMES = {.modules =
                                   (const hf_tensor[]){{"norm", "output_norm", HF_PLAIN}, {0}}};

static const hf_names LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"self_attn.gate_proj", "attn_gate", HF_PLAIN},
            {"post_attention_layernorm", "post_attention_norm", HF_NORM},
            {"pre_feedforward_layernorm", "ffn_norm", HF_NORM},
            {"post_feedforward_layernorm", "post_ffw_norm", HF_NORM},
            {0},
        },
};

static const hf_constraint CONSTRAINTS[] = {
    {"hidden_activation", HF_SILU},
    {"post_norm_eps", "|1e-08|"},
    {"partial_rotary_factor", "|1|1.0|"},
    {0},
};

static const char DEFAULTS[] =
    "{\"head_dim\": 128, \"rms_norm_eps\": 1e-05, \"sliding_window\": 2048, "
    "\"sliding_window_pattern\": 4, \"final_logit_softcapping\": 20, \"qk_scale_factor\": 3.87, "
    "\"output_multiplier\": 0.19611613513818404}";

const family FAMILY_MUSE_GLIMMER = {
    .architecture = "muse-glimmer",
    .build = build,
    .hf_types =
        (const hf_family[]){
            {
                .model_type = "muse_glimmer",
                .layout = &HF_USUAL_LAYOUT,
                .constraints = CONSTRAINTS,
                .tensors = &NAMES,
                .layer_tensors = &LAYER_NAMES,
                .traits = HF_ADJACENT_PAIRS | HF_WINDOW | HF_WINDOW_LIST | HF_NORMS_LESS_ONE,
                .defaults = DEFAULTS,
                .import = import,
            },
            {0},
        },
};
