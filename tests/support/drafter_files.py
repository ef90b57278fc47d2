"""Writes a tiny drafter's folder as a GGUF, in the dialect of llama.cpp or of one of its forks."""

import re

import gguf
import numpy as np
from safetensors.numpy import load_file

from support.model_tools import convert, rewrite_gguf, tensors_of
from support.tiny_drafters import Pair, read_config

_NAMES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "norm": "output_norm",
    "hidden_norm": "enc.output_norm",
    "input_norm": "enc.output_norm",
    "markov_head.markov_w1": "markov_w1",
    "markov_head.markov_w2": "markov_w2",
    "confidence_head.proj": "conf_proj",
    "encoder.fc": "fc",
    "encoder.output_norm_enc": "enc.output_norm",
    "candidate_selector.hidden_projection": "selector_hidden",
    "candidate_selector.predecessor_codebook": "selector_predecessor",
    "candidate_selector.successor_codebook": "selector_successor",
    "pre_projection": "nextn.pre_projection",
    "post_projection": "nextn.post_projection",
}
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "hidden_norm": "attn_norm_2",
    "post_attention_layernorm": "ffn_norm",
    "attention_conv.base_kernel": "attn_conv_base",
    "attention_conv.kernel_projection": "attn_conv_proj",
    "mlp_conv.base_kernel": "ffn_conv_base",
    "mlp_conv.kernel_projection": "ffn_conv_proj",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"self_attn.{x}_norm": f"attn_{x}_norm" for x in "qk"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ["gate", "up", "down"]},
}
_GEMMA_LAYER_NAMES = _LAYER_NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "layer_scalar": "layer_output_scale",
}


def _tensors(folder, is_gemma):
    tensors = {}
    for name, data in load_file(folder / "model.safetensors").items():
        pattern = r"(?:model\.)?(?:layers\.(\d+)\.|(midlayer)\.)?(.*?)(\.weight|\.bias)?"
        layer, only_layer, stem, ending = re.fullmatch(pattern, name).groups()
        ending = "" if stem.endswith("base_kernel") else ending or ".weight"
        if stem == "d2t":
            tensors[stem] = data + np.arange(len(data))
        elif layer or only_layer:
            stem = (_GEMMA_LAYER_NAMES if is_gemma else _LAYER_NAMES)[stem]
            tensors[f"blk.{layer or 0}.{stem}{ending}"] = data.astype(np.float32)
        elif stem != "t2d":
            tensors[_NAMES.get(stem, stem) + ending] = data.astype(np.float32)
    return tensors


def _layer_keys(config, tensors):
    head = config.get("global_head_dim", config["head_dim"])
    keys = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.dimension_count": head,
        "rope.freq_base": config.get("rope_parameters", config).get("rope_theta", 1e6),
    }
    if config.get("sliding_window"):
        keys["attention.sliding_window"] = config["sliding_window"]
        flags = [kind == "sliding_attention" for kind in config["layer_types"]]
        keys["attention.sliding_window_pattern"] = flags
    if "global_head_dim" in config:
        keys["attention.head_count_kv"] = config["num_global_key_value_heads"]
        tensors["rope_freqs.weight"] = np.float32([1] * (head // 8) + [1e30] * (3 * head // 8))
    return keys


def _dflash_keys(config):
    config = config | config.get("dflash_config", {})
    keys = {
        "block_size": config["block_size"],
        "target_layers": [layer + 1 for layer in config["target_layer_ids"]],
        "/tokenizer.ggml.mask_token_id": config["mask_token_id"],
    }
    renamed = {"input_embedding_scale": "embedding_scale", "output_multiplier": "logit_scale"}
    renamed["is_causal"] = "attention.causal"
    same = ["conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"]
    for setting in config.keys() & {*renamed, *same, "final_logit_softcapping"}:
        keys[renamed.get(setting, setting)] = config[setting]
    if "markov_rank" in config:
        keys["sample_from_anchor"] = True
    if "global_head_dim" in config:
        keys["embedding_scale"] = config["hidden_size"] ** 0.5
        keys |= {"attention.scale": 1.0, "hidden_activation": "gelu_pytorch_tanh"}
    return keys


def _eagle3_keys(config, tensors):
    for name in ["blk.0.attn_q.weight", "blk.0.attn_k.weight"]:
        halves = tensors[name].reshape(-1, 2, config["head_dim"] // 2, tensors[name].shape[1])
        tensors[name] = halves.swapaxes(1, 2).reshape(tensors[name].shape)
    setting = "eagle_aux_hidden_state_layer_ids"
    return {
        "target_layers": config.get(setting) or [i + 1 for i in config["eagle_config"][setting]],
        "target_hidden_size": config["hidden_size"],
        **{key: config.get(key, False) for key in ["norm_before_residual", "norm_before_fc"]},
    }


def _assistant_keys(config):
    local, wide = config["num_key_value_heads"], config["num_global_key_value_heads"]
    widths = ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"]
    return dict.fromkeys(widths, config["head_dim"]) | {
        "attention.head_count_kv": [
            wide if kind == "full_attention" else local for kind in config["layer_types"]
        ],
        "embedding_length_out": config["backbone_hidden_size"],
        "nextn_predict_layers": config["num_hidden_layers"],
        "rope.freq_base_swa": 1e4,
    }


def _as_dflash_draft(keys, tensors, separator):
    """BeeLlama's and ik_llama.cpp's names, or with a "." Lucebox's."""
    keys["dflash.target_layer_ids"] = [layer - 1 for layer in keys.pop("target_layers")]
    keys["dflash.block_size"] = keys.pop("block_size")
    keys["dflash.mask_token_id"] = keys.pop("/tokenizer.ggml.mask_token_id")
    keys["dflash.n_target_features"] = tensors["fc.weight"].shape[1]
    keys["attention.causal"] = False
    keys.pop("sample_from_anchor", None)
    tensors[f"dflash{separator}fc.weight"] = tensors.pop("fc.weight")
    tensors[f"dflash{separator}hidden_norm.weight"] = tensors.pop("enc.output_norm.weight")
    for name in [name for name in tensors if "ffn_norm" in name and separator == "_"]:
        tensors[name.replace("ffn_norm", "post_attention_norm")] = tensors.pop(name)


def _as_gemma4_mtp(keys, tensors):
    keys["backbone_embedding_length"] = keys.pop("embedding_length_out")
    del keys["nextn_predict_layers"], tensors["rope_freqs.weight"]
    for side in ["pre", "post"]:
        tensors[f"mtp_{side}_proj.weight"] = tensors.pop(f"nextn.{side}_projection.weight")
    n_tokens, width = tensors["token_embd.weight"].shape
    tensors["mtp_centroids.weight"] = np.ones((8, width), np.float32)
    tensors["mtp_token_ordering.weight"] = np.arange(n_tokens, dtype=np.int32)


def _write(out, architecture, keys, tensors, tokenizer_from):
    writer = gguf.GGUFWriter(out, architecture)
    for name, field in gguf.GGUFReader(tokenizer_from).fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), *field.types)
    for key, value in keys.items():
        name = key[1:] if key.startswith("/") else f"{architecture}.{key}"
        if type(value) is int:
            writer.add_uint32(name, value)
        elif value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, data in tensors.items():
        if data is not None:
            writer.add_tensor(name, np.ascontiguousarray(data))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _split_mtp(whole, n_layers, folder):
    """As llama.cpp's converter writes them with --no-mtp and with --mtp."""
    architecture = gguf.GGUFReader(whole).fields["general.architecture"].contents()
    blocks = [name for name in tensors_of(whole) if name.startswith("blk.")]
    head = [name for name in blocks if name.startswith(f"blk.{n_layers}.")]
    keys = {
        f"{architecture}.block_count": n_layers,
        f"{architecture}.nextn_predict_layers": None,
        f"{architecture}.attention.recurrent_layers": [True] * (n_layers - 1) + [False],
    }
    target = rewrite_gguf(whole, folder / "trunk.gguf", keys, dict.fromkeys(head))
    trunk = dict.fromkeys(set(blocks) - set(head))
    return Pair(target, rewrite_gguf(whole, folder / "mtp-head.gguf", None, trunk))


def as_gguf(pair, folder, dialect="llama.cpp", keys=None, tensors=None, target_tensors=None):
    """Both files of a pair. `dialect` is "llama.cpp", a fork's name for the architecture, or for an
    MTP head "apart". `keys` omit the architecture, or begin with "/"; None removes an entry."""
    target = convert(pair.target, folder / "target.gguf", "F32")
    if target_tensors:
        target = rewrite_gguf(target, folder / "changed.gguf", None, target_tensors)
    if pair.drafter is None:
        n_layers = read_config(pair.target)["num_hidden_layers"]
        return _split_mtp(target, n_layers, folder) if dialect == "apart" else Pair(target, None)
    config = read_config(pair.drafter)
    name = config["architectures"][0]
    config |= config.get("text_config", {}) | config.get("transformer_layer_config", {})
    all_tensors = _tensors(pair.drafter, "Gemma" in name)
    all_keys = _layer_keys(config, all_tensors)
    if "Gemma4Assistant" in name:
        architecture, own_keys = "gemma4-assistant", _assistant_keys(config)
    elif "Eagle3" in name:
        architecture, own_keys = "eagle3", _eagle3_keys(config, all_tensors)
    else:
        architecture, own_keys = "dflash", _dflash_keys(config)
    all_keys |= own_keys
    if dialect == "gemma4_mtp":
        _as_gemma4_mtp(all_keys, all_tensors)
    elif dialect != "llama.cpp":
        _as_dflash_draft(all_keys, all_tensors, "_" if dialect == "dflash-draft" else ".")
    out = folder / "drafter.gguf"
    architecture = architecture if dialect == "llama.cpp" else dialect
    _write(out, architecture, all_keys | (keys or {}), all_tensors | (tensors or {}), target)
    return Pair(target, out)
