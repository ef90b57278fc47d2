"""Nemotron-H, and Nemotron 3 with its experts. Between them, each kind of layer comes last."""

import json
import math

from support import fixed_models as fixed
from support.models import Tiny
from support.tiny_models import LONG_CONTEXT_TOKENS

_COMMON = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "intermediate_size": 96,
    "max_position_embeddings": LONG_CONTEXT_TOKENS,
    "mamba_num_heads": 4,
    "mamba_head_dim": 64,
    "ssm_state_size": 128,
    "n_groups": 2,
    "chunk_size": 16,
}
_EXPERTS = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 96,
    "routed_scaling_factor": 2.5,
}
_EXPERT_SETTINGS = ("moe_", "num_experts", "n_routed", "n_shared", "routed_", "topk_", "norm_topk")


def _soften(model):
    """A square magnifies rounding."""
    for name, parameter in model.named_parameters():
        if "up_proj" in name:
            parameter.data *= 0.5


def _as_first_published(folder):
    """With a letter for each layer, no word of experts, and infinity as Python writes it."""
    config = json.loads((folder / "config.json").read_text())
    config = {key: v for key, v in config.items() if not key.startswith(_EXPERT_SETTINGS)}
    del config["layers_block_type"], config["n_group"]
    config |= {"hybrid_override_pattern": "M-*-M", "num_hidden_layers": 5}
    (folder / "config.json").write_text(json.dumps(config | {"time_step_limit": [0.0, math.inf]}))


TINY = {
    "nemotron-h": Tiny(
        "nemotron_h",
        _COMMON | {"hybrid_override_pattern": "M-*-M", "mamba_head_dim": 80, "ssm_state_size": 16},
        adjust=_soften,
        finish=_as_first_published,
    ),
    "nemotron3": Tiny(
        "nemotron_h",
        _COMMON | _EXPERTS | {"hybrid_override_pattern": "M*EME", "moe_latent_size": 32},
        is_routed=True,
        checks=("bits", "ggml"),
        adjust=_soften,
    ),
    "nemotron3-nano": Tiny(
        "nemotron_h",
        _COMMON | _EXPERTS | {"hybrid_override_pattern": "ME*", "ssm_state_size": 64},
        is_routed=True,
        checks=("simulator",),
        adjust=_soften,
    ),
}

_NORM = fixed.norms("attn_norm")
_MAMBA = _NORM | {"ssm_a": (4, 1), "ssm_d": (4, 1), "ssm_dt.bias": (4,), "ssm_conv1d.bias": (192,)}
_MAMBA |= fixed.weights(
    ssm_in=(324, fixed.WIDTH), ssm_conv1d=(192, 4), ssm_norm=(2, 64), ssm_out=(fixed.WIDTH, 128)
)
_KEYS = fixed.HYBRID_KEYS | {
    "attention.head_count_kv": [0, 2, 0],
    "feed_forward_length": [0, 0, fixed.N_HIDDEN],
}
_ROUTED = fixed.without(
    fixed.EXPERTS | fixed.feed_forward("_shexp"), "ffn_gate_exps", "ffn_gate_shexp"
) | {"exp_probs_b.bias": (fixed.N_EXPERTS,)}
FIXED = {
    "nemotron_h": (
        _KEYS,
        fixed.UNTIED,
        [_MAMBA, fixed.attention(), _NORM | fixed.without(fixed.feed_forward(), "ffn_gate")],
    ),
    "nemotron_h_moe": (
        _KEYS | fixed.EXPERT_KEYS | {"expert_weights_scale": 2.5},
        fixed.UNTIED,
        [_MAMBA, fixed.attention(), _NORM | _ROUTED],
    ),
}
