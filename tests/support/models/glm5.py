"""GLM-5.3-Flash and GLM-5. Rows attend to so few tokens that most of them have to choose."""

import json
import zlib

import numpy as np

from support import fixed_models as fixed
from support.models import Tiny
from support.tiny_models import LONG_CONTEXT_TOKENS, decoder_settings

BLOCK_TOKENS = 4
BUDGET_TOKENS = 72  # more than one part of attention's list
_KDA, _SPARSE = "linear_attention", "indexed_attention"

_COMMON = {
    "max_position_embeddings": LONG_CONTEXT_TOKENS,
    "pad_token_id": None,
    "n_routed_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "scoring_func": "sigmoid",
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "v_head_dim": 16,
    "index_n_heads": 12,
    "index_head_dim": 32,
    "index_topk": BUDGET_TOKENS,
}
_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "num_heads": 1,
    "out_hidden_size": 64,
    "intermediate_size": 16,
    "projection_intermediate_size": 16,
    "patch_size": 2,
}


def _next(n_heads, kinds, width, bound, **settings):
    linear = {"num_heads": n_heads, "head_dim": width, "short_conv_kernel_size": 4}
    own = {
        "num_hidden_layers": len(kinds),
        "layer_types": kinds,
        "mlp_layer_types": ["dense"] + ["sparse"] * (len(kinds) - 1),
        "linear_attn_config": linear | {"gate_lower_bound": bound, "safe_gate": False},
        "mla_use_nope": True,
        "index_kpool": BLOCK_TOKENS,
        "swiglu_limit": 1.5,  # which many values reach
    }
    text = decoder_settings(64, n_heads, n_heads, 96, **_COMMON | own | settings)
    return {"text_config": text, "vision_config": _VISION}


def _slow_decays(model):
    """So that a state lasts for tens of tokens, and more so in some heads and channels."""
    for name, parameter in model.named_parameters():
        if name.endswith("dt_bias"):
            parameter.data = 4 * parameter.data - 4
        elif name.endswith("A_log"):
            parameter.data = 0.3 * (parameter.data + 3.5)
        elif name.endswith("compress_ape"):
            parameter.data *= 5


def _soften(model):
    """A wide latent makes attention sharp, and then each near tie of the indexer shows."""
    for name, parameter in model.named_parameters():
        if name.endswith("kv_b_proj.weight"):
            parameter.data *= 0.25


def _add_mtp_head(folder):
    """A layer after the last one that has an indexer, without hyper-connections."""
    from safetensors.numpy import load_file, save_file

    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text["num_nextn_predict_layers"] = 1
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    stored = load_file(folder / "model.safetensors")
    like = max(n for n in stored if n.endswith("indexer.wk.weight")).split("self_attn")[0]
    head = f"{like.split('layers.')[0]}layers.{text['num_hidden_layers']}."
    shapes = {n.removeprefix(like): t.shape for n, t in stored.items() if n.startswith(like)}
    shapes |= {f"{name}.weight": (64,) for name in ("enorm", "hnorm", "shared_head.norm")}
    for name, shape in (shapes | {"eh_proj.weight": (64, 128)}).items():
        noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        if not name.startswith("hc_"):
            stored[head + name] = 1 + 0.3 * noise if "norm.weight" in name else 0.15 * noise
    save_file(stored, folder / "model.safetensors", {"format": "pt"})


_SHARING = {"indexer_types": ["full", "full", "shared"]}
_PUBLISHED = {"kv_lora_rank": 512, "index_head_dim": 128, "index_n_heads": 32}
TINY = {
    "glm5next": Tiny(
        "glm5_next",
        _next(4, [_KDA, _SPARSE, _SPARSE], 32, -5.0, **_SHARING),
        is_routed=True,
        checks=("bits", "simulator"),
        adjust=_slow_decays,
        finish=_add_mtp_head,
    ),
    # The published widths of heads, the only ones that GPUs have kernels for; the other decay.
    "glm5next-wide": Tiny(
        "glm5_next",
        _next(8, [_KDA, _SPARSE], 128, None, **_PUBLISHED, index_kpool=16, index_topk=96),
        is_routed=True,
        checks=("ggml",),
        adjust=_slow_decays,
    ),
    "glm-dsa": Tiny(
        "glm_moe_dsa",
        decoder_settings(64, 16, 16, 96, **_COMMON | _SHARING, num_hidden_layers=3) | _PUBLISHED,
        is_routed=True,
        adjust=_soften,
        finish=_add_mtp_head,
    ),
}

_WIDTH, _N_HEADS = fixed.WIDTH, fixed.N_HEADS
_KEYS = fixed.EXPERT_KEYS | {
    "attention.q_lora_rank": 32,
    "attention.kv_lora_rank": 64,
    "attention.key_length_mla": 48,
    "attention.value_length_mla": 16,
    "attention.indexer.head_count": 3,
    "attention.indexer.key_length": 16,
    "attention.indexer.top_k": 64,
}
_NEXT_KEYS = {
    "attention.head_count_kv": [0, 1],
    "attention.key_length_mla": 32,
    "attention.indexer.kpool": 4,
    "kda.head_dim": 16,
    "kda.gate_lower_bound": -5.0,
    "ssm.conv_kernel": 4,
    "swiglu_clamp_exp": 0.5,
    "hyper_connection.count": 2,
    "hyper_connection.sinkhorn_iterations": 5,
    "hyper_connection.epsilon": 1e-6,
}
_EVERY_LAYER = fixed.norms("attn_norm", "ffn_norm") | fixed.EXPERTS | fixed.feed_forward("_shexp")
_MIXES = {
    f"hc_{piece}_{part}.weight": shape
    for piece in ("attn", "ffn")
    for part, shape in {"fn": (8, 2 * _WIDTH), "base": (8,), "scale": (3,)}.items()
}
_KDA_LAYER = {"ssm_a": (_N_HEADS,), "ssm_dt.bias": (64,)} | fixed.weights(
    **{f"attn_{part}": (64, _WIDTH) for part in "qkv"},
    **{f"ssm_conv1d_{part}": (64, 1, 4) for part in "qkv"},
    **{f"ssm_{part}_a": (16, _WIDTH) for part in "fg"},
    **{f"ssm_{part}_b": (64, 16) for part in "fg"},
    ssm_beta=(_N_HEADS, _WIDTH),
    ssm_norm=(16,),
    attn_output=(_WIDTH, 64),
)
_POOLS = fixed.weights(indexer_compressor_gate=(16, _WIDTH), indexer_compressor_ape=(4, 16))


def _sparse_layer(n_turned):
    indexer = {"attn_q_b": (48, 32), "attn_k": (16, _WIDTH), "k_norm": (16,), "proj": (3, _WIDTH)}
    return fixed.weights(
        **{f"indexer.{name}": shape for name, shape in indexer.items()},
        attn_q_a=(32, _WIDTH),
        attn_q_a_norm=(32,),
        attn_q_b=(_N_HEADS * (32 + n_turned), 32),
        attn_kv_a_mqa=(64 + n_turned, _WIDTH),
        attn_kv_a_norm=(64,),
        attn_k_b=(_N_HEADS, 64, 32),
        attn_v_b=(_N_HEADS, 16, 64),
        attn_output=(_WIDTH, _N_HEADS * 16),
    )


FIXED = {
    "glm5-next": (
        _KEYS | _NEXT_KEYS,
        fixed.UNTIED,
        [layer | _EVERY_LAYER | _MIXES for layer in (_KDA_LAYER, _sparse_layer(0) | _POOLS)],
    ),
    "glm-dsa": (
        _KEYS | {"rope.dimension_count": 16},
        fixed.UNTIED,
        [_sparse_layer(16) | _EVERY_LAYER] * 2,
    ),
}
