"""Families that differ little from Llama or Qwen3."""

from support import fixed_models as fixed
from support.models import Tiny
from support.tiny_models import WINDOW_TOKENS, decoder_settings

# Queries grow every 64 positions, and RoPE keeps its magnitude.
MISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 64.0,
    "original_max_position_embeddings": 64,
    "beta_fast": 4.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.2,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
PIXTRAL = VISION | {"model_type": "pixtral", "num_attention_heads": 2, "head_dim": 8}
_QWEN_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
    "patch_size": 2,
    "deepstack_visual_indexes": [0],
}
_SECTIONS = {"rope_type": "default", "rope_theta": 5e4, "mrope_section": [6, 5, 5]}
_QWEN = decoder_settings(64, 4, 2, 96, head_dim=32, rope_parameters=_SECTIONS)
_MUSE = decoder_settings(
    64,
    4,
    2,
    96,
    head_dim=64,
    num_hidden_layers=4,
    sliding_window=WINDOW_TOKENS,
    qk_scale_factor=1.5,
    output_multiplier=0.6,
    final_logit_softcapping=3.0,
)
_MUSE_VISION = VISION | {"num_attention_heads": 2, "pos_emb_height": 2, "pos_emb_width": 2}
_MINISTRAL = decoder_settings(64, 4, 2, 96, head_dim=64, rope_parameters=MISTRAL_ROPE)


def _transpose_experts(folder):
    """As the published folders have them."""
    from safetensors.numpy import load_file, save_file

    path = folder / "model.safetensors"
    tensors = load_file(path)
    for name, stack in tensors.items():
        if ".experts." in name and stack.shape[1:] in [(96, 64), (64, 48)]:
            tensors[name] = stack.transpose(0, 2, 1).copy()
    save_file(tensors, path, {"format": "pt"})


TINY = {
    "mixtral": Tiny(
        "mixtral",
        decoder_settings(64, 4, 2, 32, num_local_experts=6, num_experts_per_tok=2),
        is_routed=True,
    ),
    "ministral3": Tiny(
        "mistral3",
        {"text_config": _MINISTRAL | {"model_type": "ministral3"}, "vision_config": PIXTRAL},
        checks=("ggml",),
    ),
    "smollm3": Tiny("smollm3", decoder_settings(64, 4, 2, 96, num_hidden_layers=5, pad_token_id=0)),
    "qwen3vl": Tiny("qwen3_vl", {"text_config": _QWEN, "vision_config": _QWEN_VISION}),
    "qwen3vlmoe": Tiny(
        "qwen3_vl_moe",
        {
            "text_config": _QWEN
            | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 48},
            "vision_config": _QWEN_VISION,
        },
        is_routed=True,
        finish=_transpose_experts,
    ),
    "muse": Tiny(
        "muse_glimmer",
        {
            "text_config": _MUSE,
            "vision_config": _MUSE_VISION,
            "out_hidden_size": 64,
            "projector_hidden_size": 16,
        },
        checks=("ggml",),
    ),
}

TEMPERATURE_KEYS = {"attention.temperature_scale": 0.25, "attention.temperature_length": 16}
_MUSE_LAYER = fixed.gemma() | fixed.weights(attn_gate=(fixed.N_HEADS * fixed.HEAD, fixed.WIDTH))
FIXED = {
    "mistral3": (
        fixed.YARN_KEYS | TEMPERATURE_KEYS | {"rope.scaling.yarn_log_multiplier": 0.5},
        fixed.ENDS,
        [fixed.attention() | fixed.DENSE] * 2,
    ),
    "smollm3": ({}, fixed.ENDS, [fixed.attention() | fixed.DENSE] * 4),
    "qwen3vl": fixed.MODELS["qwen3"],
    "qwen3vlmoe": fixed.MODELS["qwen3moe"],
    "muse-glimmer": (
        fixed.WINDOW_KEYS | {"logit_scale": 0.25, "final_logit_softcapping": 20.0},
        fixed.UNTIED,
        [_MUSE_LAYER] * 2,
    ),
}
