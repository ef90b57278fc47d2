"""Families with DeepSeek's routing, and those with its latent attention."""

import json
import zlib

import numpy as np

from support import fixed_models as fixed
from support.models import Tiny
from support.models.llama_like import MISTRAL_ROPE, PIXTRAL, TEMPERATURE_KEYS
from support.tiny_models import WINDOW_TOKENS, decoder_settings

_ROUTED = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
}
_GROUPS = {"n_group": 4, "topk_group": 2}
_LATENT = {
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 32,
    "v_head_dim": 24,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 16.0,
    "original_max_position_embeddings": 256,
}
_DEEPSEEK_YARN = _YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}
_MISTRAL4_ROPE = MISTRAL_ROPE | {"beta_fast": 32.0}  # llama.cpp reads no other for this family
_SLIDING, _FULL = "sliding_attention", "full_attention"
_LAGUNA = {
    "head_dim": 64,
    "num_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
    "moe_routed_scaling_factor": 1.5,
}
_LAGUNA_WINDOWS = {
    "num_hidden_layers": 3,
    "layer_types": [_FULL, _SLIDING, _SLIDING],
    "num_attention_heads_per_layer": [4, 6, 6],
    "sliding_window": WINDOW_TOKENS,
    "rope_parameters": {
        _FULL: _YARN | {"partial_rotary_factor": 0.5},
        _SLIDING: {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 1.0},
    },
}
MTP_LAYER = "model.layers.2."


def _add_mtp_head(folder):
    """A third layer in the shapes of the second, as the published folders have it."""
    from safetensors.numpy import load_file, save_file

    path = folder / "model.safetensors"
    tensors = load_file(path)
    width = len(tensors["model.norm.weight"])
    last = "model.layers.1."
    shapes = {n.removeprefix(last): t.shape for n, t in tensors.items() if n.startswith(last)}
    shapes |= {f"{name}.weight": (width,) for name in ("enorm", "hnorm", "shared_head.norm")}
    shapes["eh_proj.weight"] = (width, 2 * width)
    for name, shape in shapes.items():
        noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        is_norm = name.endswith("norm.weight")
        tensors[MTP_LAYER + name] = 1 + 0.3 * noise if is_norm else 0.15 * noise
    tensors[MTP_LAYER + "embed_tokens.weight"] = tensors["model.embed_tokens.weight"]
    tensors[MTP_LAYER + "shared_head.head.weight"] = tensors["lm_head.weight"]
    save_file(tensors, path, {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | {"num_nextn_predict_layers": 1}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def _latent(n_heads, **settings):
    return decoder_settings(64, n_heads, n_heads, 96, **_ROUTED | _LATENT | settings)


TINY = {
    "glm4moe": Tiny(
        "glm4_moe",
        decoder_settings(64, 4, 2, 96, **_ROUTED, head_dim=32, routed_scaling_factor=1.5)
        | {"attention_bias": True, "use_qk_norm": True},
        is_routed=True,
        finish=_add_mtp_head,
    ),
    "minimax": Tiny(
        "minimax_m2",
        decoder_settings(64, 4, 2, 32, head_dim=32, rotary_dim=16, scoring_func="sigmoid")
        | {"num_local_experts": 12, "num_experts_per_tok": 3},
        is_routed=True,
    ),
    "laguna": Tiny(
        "laguna",
        decoder_settings(64, 4, 2, 96, **_LAGUNA, **_LAGUNA_WINDOWS),
        is_routed=True,
        checks=("ggml", "bits"),
    ),
    "laguna-m": Tiny(
        "laguna",
        decoder_settings(64, 4, 2, 96, **_LAGUNA, gating="per-element", sliding_window=0),
        is_routed=True,
    ),
    "deepseek2": Tiny(
        "deepseek_v2", _latent(4, q_lora_rank=None, rope_parameters=_DEEPSEEK_YARN), is_routed=True
    ),
    "deepseek3": Tiny(
        "deepseek_v3",
        _latent(4, **_GROUPS, rope_parameters=_DEEPSEEK_YARN, scoring_func="sigmoid"),
        is_routed=True,
        finish=_add_mtp_head,
        checks=("bits", "simulator"),
    ),
    # These two have the published caches and heads, the only ones that GPUs have kernels for.
    "glm4flash": Tiny(
        "glm4_moe_lite",
        _latent(20, kv_lora_rank=512, qk_rope_head_dim=64, qk_nope_head_dim=32, v_head_dim=8)
        | {"scoring_func": "sigmoid", **_GROUPS},
        is_routed=True,
        finish=_add_mtp_head,
        checks=("ggml",),
    ),
    "mistral4": Tiny(
        "mistral3",
        {
            "text_config": _latent(32, kv_lora_rank=256, qk_rope_head_dim=64, v_head_dim=8)
            | {
                "model_type": "mistral4",
                "first_k_dense_replace": 0,
                "rope_parameters": _MISTRAL4_ROPE,
            },
            "vision_config": PIXTRAL,
        },
        is_routed=True,
        agreeing_share=0.5,
        checks=("ggml",),
    ),
}

_N_HEADS, _WIDTH = fixed.N_HEADS, fixed.WIDTH
_ROUTING_KEYS = fixed.EXPERT_KEYS | {"expert_weights_norm": True, "expert_weights_scale": 2.5}
_BIASED = fixed.EXPERTS | {"exp_probs_b.bias": (fixed.N_EXPERTS,)}
_SHARED = _BIASED | fixed.feed_forward("_shexp")
_GATED = fixed.attention() | fixed.head_norms() | fixed.weights(attn_gate=(_N_HEADS, _WIDTH))
_LATENT_KEYS = {
    "attention.q_lora_rank": 32,
    "attention.kv_lora_rank": 64,
    "attention.key_length_mla": 48,
    "attention.value_length_mla": 16,
    "rope.dimension_count": 16,
    "rope.scaling.yarn_log_multiplier": 0.1,
} | fixed.YARN_KEYS
_LATENT_LAYER = fixed.norms("attn_norm", "ffn_norm") | fixed.weights(
    attn_q_a=(32, _WIDTH),
    attn_q_a_norm=(32,),
    attn_q_b=(_N_HEADS * 48, 32),
    attn_kv_a_mqa=(80, _WIDTH),
    attn_kv_a_norm=(64,),
    attn_k_b=(_N_HEADS, 64, 32),
    attn_v_b=(_N_HEADS, 16, 64),
    attn_output=(_WIDTH, _N_HEADS * 16),
)
FIXED = {
    "glm4moe": (
        _ROUTING_KEYS | {"rope.dimension_count": fixed.HEAD // 2},
        fixed.UNTIED,
        [fixed.attention() | fixed.norms("post_attention_norm") | _SHARED] * 2,
    ),
    "minimax-m2": (
        fixed.EXPERT_KEYS | {"expert_gating_func": 4},
        fixed.UNTIED,
        [
            fixed.attention()
            | fixed.weights(attn_q_norm=(_N_HEADS * fixed.HEAD,), attn_k_norm=(2 * fixed.HEAD,))
            | fixed.norms("ffn_norm")
            | _BIASED
        ]
        * 2,
    ),
    "laguna": (
        _ROUTING_KEYS | fixed.WINDOW_KEYS | {"leading_dense_block_count": 1},
        fixed.UNTIED,
        [_GATED | fixed.DENSE, _GATED | fixed.norms("ffn_norm") | _SHARED],
    ),
    "deepseek2": (
        _LATENT_KEYS | _ROUTING_KEYS | {"expert_group_count": 2, "expert_group_used_count": 1},
        fixed.UNTIED,
        [_LATENT_LAYER | _SHARED] * 2,
    ),
    "mistral4": (
        _LATENT_KEYS | fixed.EXPERT_KEYS | TEMPERATURE_KEYS,
        fixed.UNTIED,
        [_LATENT_LAYER | fixed.EXPERTS] * 2,
    ),
}
