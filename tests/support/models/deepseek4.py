"""DeepSeek V4. Rows attend to so few entries that most of them have to choose."""

import json
import re
import shutil

import numpy as np

from support import fixed_models as fixed
from support.model_tools import rewrite_gguf, tensors_of
from support.models import Tiny
from support.tiny_models import LONG_CONTEXT_TOKENS

RATIOS = [0, 4, 128, 4]
YARN = {
    "type": "yarn",
    "factor": 16.0,
    "original_max_position_embeddings": LONG_CONTEXT_TOKENS // 16,
}
# Under the names that the published folders have.
SETTINGS = {
    "hidden_size": 64,
    "num_hidden_layers": len(RATIOS),
    "max_position_embeddings": LONG_CONTEXT_TOKENS,
    "num_attention_heads": 6,
    "head_dim": 64,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 40,
    "compress_ratios": RATIOS,
    "index_n_heads": 12,
    "index_head_dim": 128,
    "index_topk": 20,
    "n_routed_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "num_hash_layers": 2,
    "swiglu_limit": 1.5,
    "rope_scaling": YARN | {"beta_fast": 32, "beta_slow": 1},
}
_NEWER_SETTINGS = {
    "layer_types",
    "mlp_layer_types",
    "compress_rates",
    "rope_parameters",
    "partial_rotary_factor",
}
_RENAMES = {
    "model.": "",
    "embed_tokens": "embed",
    "hc_head.hc": "hc_head",
    ".attn.norm": ".attn.kv_norm",
}


def _adjust(model):
    import torch

    draws = torch.Generator().manual_seed(4)
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            ranks = torch.rand(len(table), model.config.n_routed_experts, generator=draws)
            table.copy_(ranks.argsort()[:, : table.shape[1]])
    for name, parameter in model.named_parameters():
        if name.endswith("position_bias"):
            parameter.data *= 5
        elif name.endswith(("o_a_proj.weight", "_hc.fn", "hc_fn")):
            parameter.data *= (model.config.hidden_size / parameter.shape[1]) ** 0.5


def _published_name(name):
    for saved, published in _RENAMES.items():
        name = name.replace(saved, published)
    return name


def copy_as_published(folder, out, change=lambda tensors: None, **settings):
    """With DeepSeek's own names for settings and tensors. `change` may edit the tensors."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(folder, out)
    config = json.loads((folder / "config.json").read_text())
    config = {name: setting for name, setting in config.items() if name not in _NEWER_SETTINGS}
    (out / "config.json").write_text(json.dumps(config | SETTINGS | settings))
    stored = load_file(folder / "model.safetensors")
    tensors = {_published_name(name): data for name, data in stored.items()}
    change(tensors)
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    return out


def write_head(target, out):
    """An MTP head's file, as llama.cpp's converter lays it out. It has the first layer's attention
    and hyper-connections, and the last one's experts."""
    own = {name: np.array(tensor.data) for name, tensor in tensors_of(target).items()}
    n_layers, width = len(RATIOS), SETTINGS["hidden_size"]
    tensors = {name: None for name in own if name.startswith("blk.")}
    for name, data in own.items():
        is_expert = re.search("ffn_(gate|up|down)|exp_probs", name)
        rest = name.removeprefix(f"blk.{n_layers - 1 if is_expert else 0}.")
        tensors |= {f"blk.{n_layers}.{rest}": data} if rest != name else {}
    rng = np.random.default_rng(4)
    shapes = {"eh_proj": (width, 2 * width)} | dict.fromkeys(
        ["enorm", "hnorm", "shared_head_norm"], (width,)
    )
    for name, shape in shapes.items():
        noise = 0.1 * rng.standard_normal(shape, np.float32)
        tensors[f"blk.{n_layers}.nextn.{name}.weight"] = noise + (len(shape) == 1)
    tensors["output_hc_fn.weight"] = -own["output_hc_fn.weight"]
    keys = {"block_count": n_layers + 1, "nextn_predict_layers": 1}
    keys["attention.compress_ratios"] = [*RATIOS, 0]
    return rewrite_gguf(target, out, {f"deepseek4.{key}": v for key, v in keys.items()}, tensors)


TINY = {
    "deepseek4": Tiny(
        "deepseek_v4",
        SETTINGS,
        is_routed=True,
        checks=("bits", "simulator", "ggml"),
        adjust=_adjust,
    )
}

_HEAD, _RANK, _STREAMS, _INDEX_HEADS = 2 * fixed.HEAD, 32, 4, 4


def _mix(prefix, n_scores=(2 + _STREAMS) * _STREAMS, n_scales=3):
    shapes = {"fn": (n_scores, _STREAMS * fixed.WIDTH), "base": (n_scores,), "scale": (n_scales,)}
    return fixed.weights(**{f"{prefix}_{part}": shape for part, shape in shapes.items()})


def _compressor(prefix, ratio, width):
    half = (2 if ratio == 4 else 1) * width
    shapes = {"kv": (half, fixed.WIDTH), "gate": (half, fixed.WIDTH), "ape": (ratio, half)}
    shapes["norm"] = (width,)
    return fixed.weights(**{f"{prefix}_compressor_{part}": s for part, s in shapes.items()})


_LAYER = (
    _mix("hc_attn")
    | _mix("hc_ffn")
    | fixed.norms("attn_norm", "ffn_norm")
    | fixed.weights(
        attn_q_a=(_RANK, fixed.WIDTH),
        attn_q_a_norm=(_RANK,),
        attn_q_b=(fixed.N_HEADS * _HEAD, _RANK),
        attn_kv=(_HEAD, fixed.WIDTH),
        attn_kv_a_norm=(_HEAD,),
        attn_sinks=(fixed.N_HEADS,),
        attn_output_a=(2 * _RANK, fixed.N_HEADS * _HEAD // 2),
        attn_output_b=(fixed.WIDTH, 2 * _RANK),
    )
    | fixed.EXPERTS
    | fixed.feed_forward("_shexp")
)
_INDEXER = _compressor("indexer", 4, fixed.HEAD) | {
    "indexer.proj.weight": (_INDEX_HEADS, fixed.WIDTH),
    "indexer.attn_q_b.weight": (_INDEX_HEADS * fixed.HEAD, _RANK),
}
_KEYS = {
    "attention.head_count_kv": 1,
    "attention.key_length": _HEAD,
    "attention.q_lora_rank": _RANK,
    "attention.sliding_window": 40,
    "attention.output_group_count": 2,
    "attention.output_lora_rank": _RANK,
    "attention.compress_ratios": [4, 128],
    "attention.compress_rope_freq_base": 160000.0,
    "attention.indexer.head_count": _INDEX_HEADS,
    "attention.indexer.key_length": fixed.HEAD,
    "attention.indexer.top_k": 9,
    "rope.dimension_count": 16,
    "hyper_connection.count": _STREAMS,
    "hyper_connection.sinkhorn_iterations": 20,
    "hyper_connection.epsilon": 1e-6,
    "hash_layer_count": 1,
    "expert_gating_func": 4,
    "expert_weights_scale": 1.5,
    "swiglu_clamp_exp": 1.0,
}
FIXED = {
    "deepseek4": (
        fixed.EXPERT_KEYS | fixed.YARN_KEYS | _KEYS,
        fixed.UNTIED | _mix("output_hc", _STREAMS, 1),
        [
            _LAYER
            | _compressor("attn", 4, _HEAD)
            | _INDEXER
            | fixed.weights(ffn_gate_tid2eid=(fixed.N_VOCAB, 2)),
            _LAYER | _compressor("attn", 128, _HEAD) | {"exp_probs_b.bias": (fixed.N_EXPERTS,)},
        ],
    )
}
