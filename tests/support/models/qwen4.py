"""Qwen4, also with its MTP head. Rows attend to so few tokens that most of them have to choose."""

import json
import zlib

import numpy as np

from support import fixed_models as fixed
from support.agreement import TINY_IDS
from support.models import Tiny
from support.tiny_models import LONG_CONTEXT_TOKENS, decoder_settings

BLOCK_TOKENS = 4
BUDGET_TOKENS = 72  # more than one part of attention's list
BOUNDARY = int(np.bincount(TINY_IDS).argmax())  # which cuts the n-grams of TINY_IDS
N_SHARDS = 3

SETTINGS = decoder_settings(
    64,
    4,
    2,
    96,
    num_hidden_layers=3,
    max_position_embeddings=LONG_CONTEXT_TOKENS,
    layer_types=["linear_attention", "linear_attention", "full_attention"],
    eos_token_id=BOUNDARY,
    head_dim=32,
    rope_parameters={"rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=32,
    linear_value_head_dim=32,
    output_gate_type="sigmoid",
    num_experts=6,
    num_experts_per_tok=3,
    moe_intermediate_size=32,
    shared_expert_intermediate_size=64,
    hc_lowrank=32,
    indexer_n_heads=6,
    indexer_kv_heads=1,
    indexer_head_dim=16,
    indexer_budget=BUDGET_TOKENS,
    indexer_compress_ratio=BLOCK_TOKENS,
    ple_layer_ids=[2],
    heads_per_ngram=2,
    ngram_vocab_size_base=50,
    make_ngram_vocab_size_divisible_by=8,
    split_ngram_parts=N_SHARDS,
)


def _like(name, model):
    """Fresh weights of the same shape, mean and spread."""
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(model.shape)
    return (model.mean() * (model.ndim == 1) + model.std() * noise).astype(np.float32)


def _head(stored, n_layers):
    last = f"model.layers.{n_layers - 1}."
    width = stored["model.embed_tokens.weight"].shape[1]
    norm = stored["model.hyper_connection_mixer.hc_norm.weight"]
    square = stored["lm_head.weight"][:width]
    models = {"fc_embedding.weight": square, "fc_hidden.weight": square}
    models |= {"pre_fc_norm_embedding.weight": norm[:width], "pre_fc_norm_hidden.weight": norm}
    for name, data in stored.items():
        if name.startswith(last):
            models["layers.0." + name.removeprefix(last)] = data
        elif name.startswith("model.hyper_connection_mixer."):
            models[name.removeprefix("model.")] = data
    return {f"mtp.{name}": _like(name, model) for name, model in models.items()}


def _as_published(folder):
    """With the head, which transformers does not save, and the older name of the layers."""
    from safetensors.numpy import load_file, save_file

    config = json.loads((folder / "config.json").read_text().replace("indexed_att", "full_att"))
    (folder / "config.json").write_text(json.dumps(config | {"mtp_num_hidden_layers": 1}))
    stored = load_file(folder / "model.safetensors")
    stored |= _head(stored, config["num_hidden_layers"])
    save_file(stored, folder / "model.safetensors", {"format": "pt"})


_OTHER_SIZES = {
    "hc_count": 3,
    "num_experts_per_tok": 6,
    "indexer_compress_ratio": 8,
    "indexer_budget": 32,
    "indexer_head_dim": 32,
    "ngram_size": 2,
    "ple_layer_ids": [1],
    "ple_conv_kernel_size": 3,
}
TINY = {
    "qwen4": Tiny("qwen4_exp_text", SETTINGS, is_routed=True, checks=("bits", "simulator", "ggml")),
    "qwen4-mtp": Tiny(
        "qwen4_exp_text", SETTINGS | _OTHER_SIZES, is_routed=True, finish=_as_published
    ),
}

_WIDE, _RANK = 2 * fixed.WIDTH, 32


def _mix(prefix, has_gates=True):
    down = {f"{prefix}_down": (_RANK, _WIDE)}
    joined = {f"{prefix}_down_inject": (_RANK + 2, _WIDE)}
    rest = {f"{prefix}_norm": (_WIDE,), f"{prefix}_up": (_WIDE, _RANK)}
    return fixed.weights(**(joined if has_gates else down), **rest)


_EVERY_LAYER = _mix("hc_attn") | _mix("hc_ffn") | fixed.EXPERTS | fixed.SHARED_EXPERT
_NGRAMS = fixed.norms("ple_norm_key", "ple_norm_query", "ple_norm_conv", width=_WIDE) | (
    fixed.weights(ple_key=(_WIDE, 128), ple_value=(fixed.WIDTH, 128), ple_conv1d=(_WIDE, 4))
)
_INDEXER = fixed.norms("indexer.q_norm", "indexer.k_norm", width=16) | {
    "indexer.q_proj.weight": (3 * 16, fixed.WIDTH),
    "indexer.k_proj.weight": (16, fixed.WIDTH),
}
_KEYS = {
    "hyper_connection.count": 2,
    "hyper_connection.low_rank": _RANK,
    "attention.indexer.head_count": 3,
    "attention.indexer.key_length": 16,
    "attention.indexer.top_k": 64,
    "attention.compress_ratios": 2,
    "embedding_length_per_layer_input": 32,
    "ple.layers": [0],
    "ple.ngram_size": 3,
    "ple.heads_per_ngram": 2,
    "ple.conv_kernel": 4,
    "ple.eos_token_id": 3,
    "ple.layer_multipliers": [1234567891, 987654323, 555555557],
    "ple.head_offsets": [0, 11, 24, 41],
    "ple.head_vocab_sizes": [11, 13, 17, 19],
}
FIXED = {
    "qwen4exp": (
        fixed.HYBRID_KEYS | fixed.EXPERT_KEYS | _KEYS,
        fixed.without(fixed.ENDS, "output_norm")
        | _mix("output_hc", has_gates=False)
        | fixed.weights(per_layer_token_embd=(60, 32)),
        [
            fixed.without(fixed.APART, "attn_norm") | _NGRAMS | _EVERY_LAYER,
            fixed.without(fixed.attention(gated=True), "attn_norm")
            | fixed.head_norms()
            | _INDEXER
            | _EVERY_LAYER,
        ],
    ),
}
