"""Tiny drafters with seeded random weights, in their authors' layouts, for the tiny models.

`tiny_drafter(kind, target)` gives a Pair of paths, cached under the build folder. Its `drafter` is
None where the head is in the target's own folder. Random weights are almost never accepted: for
that, see trained_drafters.py.

    model               a model of the same tokenizer
    built-in            the head that the target has already
    mtp                 the head in the target's folder (qwen35, qwen35moe, qwen3next, nemotron3*)
    mtp-centred         Nemotron's, with a residual whose mean is 0
    assistant           Gemma 4's (gemma4, gemma4moe, gemma4e)
    dflash              z-lab's, which borrows the embedding and the head
    dflash-window       the same, with a window in its first layer
    dflash-muse         Muse Glimmer's assistant, whose windows see ahead
    dflash2             with convolutions and a selector, and windows that see ahead
    dflash2-wide        so many candidates that a random one is often right
    dflash2-scaled      three taps, causal windows, and its own scales and cap
    dflash-deepspec     DeepSpec's, whose anchor's row drafts too
    dspark              with Markov and confidence heads
    dspark-gated        a gated Markov head, and a confidence that reads only the block
    dspark-gemma        Gemma's layers, whose keys give their values
    eagle3              SpecForge's, with a reduced head
    eagle3-speculators  nested settings, and norms before the fusion and the residual
    eagle3-deepspec     Qwen3's layer
    eagle3-gemma        Gemma's layer

Kinds without a list fit every target.
"""

import fcntl
import hashlib
import json
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from support.tiny_models import tiny_model

BLOCK_TOKENS = 6
MASK_TOKEN = 1
MARKOV_RANK = 32
SELECTOR_RANK = 32
N_CANDIDATES = 6
DRAFT_WINDOW_TOKENS = 24
_SLIDING, _FULL = "sliding_attention", "full_attention"


class Pair(NamedTuple):
    target: Path
    drafter: Path | None


def read_config(folder):
    config = json.loads((folder / "config.json").read_text())
    gpt2 = {"hidden_size": config.get("n_embd"), "num_hidden_layers": config.get("n_layer")}
    return gpt2 | config


def read_text_config(folder):
    config = read_config(folder)
    config |= config.get("text_config", {})
    n_layers = config["num_hidden_layers"] or len(config["layers_block_type"])
    return config | {"num_hidden_layers": n_layers}


def _random(name, shape):
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    if name.endswith("bias"):
        return 0.2 * noise
    return 1 + 0.3 * noise if len(shape) == 1 else noise * (1.3 / shape[-1] ** 0.5)


def _weights(shapes):
    """Names get ".weight" unless they have an ending of their own."""
    whole = ("bias", "layer_scalar", "gate_up_proj", ".experts.down_proj")
    whole += ("base_kernel", "codebook")
    names = {n if n.endswith(whole) else f"{n}.weight": shape for n, shape in shapes.items()}
    return {name: _random(name, shape) for name, shape in names.items()}


def _under(prefix, named):
    return {prefix + name: item for name, item in named.items()}


def _feed_forward(width, n_hidden):
    inward = {"gate_proj": (n_hidden, width), "up_proj": (n_hidden, width)}
    return inward | {"down_proj": (width, n_hidden)}


def _layer(config, head, n_inputs, projected="qkv", normed="qk", gemma=False):
    width, n_heads = config["hidden_size"], config["num_attention_heads"]
    n_kv_heads = config["num_global_key_value_heads" if gemma else "num_key_value_heads"]
    norms = ["input", "post_attention"] + ["pre_feedforward", "post_feedforward"] * gemma
    return {
        **{f"{name}_layernorm": (width,) for name in norms},
        **{
            f"self_attn.{x}_proj": ((n_heads if x == "q" else n_kv_heads) * head, n_inputs)
            for x in projected
        },
        **{f"self_attn.{x}_norm": (head,) for x in normed},
        "self_attn.o_proj": (width, n_heads * head),
        **_under("mlp.", _feed_forward(width, config["intermediate_size"])),
        **({"layer_scalar": (1,)} if gemma else {}),
    }


def _soften_gemma(weights):
    """Its scores are not scaled otherwise."""
    return {name: 0.2 * w if "q_norm" in name else w for name, w in weights.items()}


def _decoder(target, model_type, n_layers):
    return {
        "model_type": model_type,
        "vocab_size": target["vocab_size"],
        "hidden_size": target["hidden_size"],
        "intermediate_size": 96,
        "num_hidden_layers": n_layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 128 if "has_real_heads" in target else 16,
        "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-6,
        "rope_theta": 50000.0,
        "tie_word_embeddings": False,
    }


def _deepspec_decoder(target, n_layers, gemma):
    config = _decoder(target, "gemma4_text" if gemma else "qwen3", n_layers)
    config |= {"layer_types": [_FULL] * n_layers, "num_target_layers": target["num_hidden_layers"]}
    if gemma:
        rope = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
        del config["rope_theta"]
        config |= {
            "global_head_dim": 512 if "has_real_heads" in target else 32,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "hidden_size_per_layer_input": 0,
            "final_logit_softcapping": 5.0,
            "rope_parameters": {_FULL: rope, _SLIDING: {"rope_type": "default", "rope_theta": 1e4}},
        }
    return config


def _own_layer(config, n_inputs, normed="qk"):
    if config["model_type"] == "gemma4_text":
        return _layer(config, config["global_head_dim"], n_inputs, "qk", gemma=True)
    return _layer(config, config["head_dim"], n_inputs, normed=normed)


def _tables(config):
    return dict.fromkeys(["embed_tokens", "lm_head"], (config["vocab_size"], config["hidden_size"]))


def _block_shapes(config, n_taps):
    width = config["hidden_size"]
    shapes = {"fc": (width, n_taps * width), "hidden_norm": (width,), "norm": (width,)}
    for layer in range(config["num_hidden_layers"]):
        shapes |= _under(f"layers.{layer}.", _own_layer(config, width))
    return shapes


def _inner_outputs(target):
    """transformers normalises the last layer's output, so the references cannot tap that."""
    return list(range(target["num_hidden_layers"] - 1))[-3:]


def _dflash(target, window=False):
    taps = _inner_outputs(target)
    config = _decoder(target, "qwen3", 2) | {
        "architectures": ["DFlashDraftModel"],
        "block_size": BLOCK_TOKENS,
        "num_target_layers": target["num_hidden_layers"],
        "dflash_config": {"target_layer_ids": taps, "mask_token_id": MASK_TOKEN},
        "layer_types": [_SLIDING if window else _FULL, _FULL],
        "use_sliding_window": window,
        "sliding_window": DRAFT_WINDOW_TOKENS if window else None,
    }
    return config, _weights(_block_shapes(config, len(taps)))


def _dflash2(target, n_taps=2, **settings):
    config, weights = _dflash(target, window=True)
    width, group = config["hidden_size"], 16
    config |= {"architectures": ["DFlash2DraftModel"]} | ({} if settings else {"is_causal": False})
    config["dflash_config"] |= {"conv_kernel_size": n_taps, "conv_group_size": group}
    config["dflash_config"] |= {"selector_rank": SELECTOR_RANK, "selector_top_k": N_CANDIDATES}
    config["dflash_config"] |= settings
    table = (config["vocab_size"], SELECTOR_RANK)
    selector = {"predecessor_codebook": table, "successor_codebook": table}
    shapes = _under("candidate_selector.", selector | {"hidden_projection": (SELECTOR_RANK, width)})
    conv = {"base_kernel": (2, n_taps, width)}
    conv["kernel_projection"] = (2 * n_taps * width // group, width)
    for layer in range(config["num_hidden_layers"]):
        for half in ("attention", "mlp"):
            shapes |= _under(f"layers.{layer}.{half}_conv.", conv)
    weights |= _weights(shapes)
    for name, weight in weights.items():
        if "base_kernel" in name:
            weight[:, 0] += 1
        weight *= 0.2 if "kernel_projection" in name else 2 if "codebook" in name else 1
    return config, weights


def _muse_assistant(target):
    config, weights = _dflash(target)
    rope = {"rope_type": "default", "rope_theta": config.pop("rope_theta")}
    config |= config.pop("dflash_config") | {"rope_parameters": rope}
    config |= {"architectures": ["MuseGlimmerAssistantModel"], "layer_types": [_SLIDING] * 2}
    config |= {"model_type": "muse_glimmer_assistant", "sliding_window": 2048}
    del config["use_sliding_window"], config["num_target_layers"]
    for name, theirs in {"fc": "encoder.fc", "hidden_norm": "encoder.output_norm_enc"}.items():
        weights[f"{theirs}.weight"] = weights.pop(f"{name}.weight")
    return config, weights


def _dspark(target, markov="vanilla", gemma=False):
    taps = [-1, *_inner_outputs(target)]
    rank = MARKOV_RANK if markov else 0
    config = _deepspec_decoder(target, 2, gemma) | {
        "architectures": ["Gemma4DSparkModel" if gemma else "Qwen3DSparkModel"],
        "block_size": BLOCK_TOKENS,
        "target_layer_ids": taps,
        "mask_token_id": MASK_TOKEN,
        "num_anchors": 1,
        "markov_rank": rank,
        "markov_head_type": markov,
        "enable_confidence_head": bool(markov),
        "confidence_head_with_markov": markov == "vanilla",
    }
    width = config["hidden_size"]
    shapes = _block_shapes(config, len(taps)) | _tables(config)
    if markov:
        shapes |= {f"markov_head.markov_w{i}": (config["vocab_size"], rank) for i in (1, 2)}
        shapes["confidence_head.proj"] = (1, width + rank * (markov == "vanilla"))
        shapes["confidence_head.proj.bias"] = (1,)
    if markov == "gated":
        shapes["markov_head.gate_proj"] = (rank, width + rank)
        shapes["markov_head.gate_proj.bias"] = (rank,)
    weights = _weights(shapes)
    if markov:
        weights["markov_head.markov_w1.weight"] *= 4  # as large as the block's final state
    return config, _soften_gemma(weights) if gemma else weights


def _eagle3_shapes(config, n_taps, prefix, normed):
    width = config["hidden_size"]
    layer = _own_layer(config, 2 * width, normed) | {"hidden_norm": (width,)}
    return {"fc": (width, n_taps * width), "norm": (width,)} | _under(prefix, layer)


def _eagle3_reduced(target, speculators=False):
    n_vocab, width, n_layers = (
        target[key] for key in ("vocab_size", "hidden_size", "num_hidden_layers")
    )
    tokens = np.array([token for token in range(n_vocab) if token % 5 != 3])
    inputs = [n_layers - 1, 0, n_layers // 2]
    config = _decoder(target, "llama", 1)
    shapes = _eagle3_shapes(config, 3, "layers.0." if speculators else "midlayer.", "")
    shapes["lm_head"] = (len(tokens), width)
    if speculators:
        shapes |= {"embed_tokens": (n_vocab, width), "input_norm": (3 * width,)}
        config = {
            "architectures": ["Eagle3Speculator"],
            "transformer_layer_config": config,
            "eagle_aux_hidden_state_layer_ids": inputs,
            "norm_before_residual": True,
            "norm_before_fc": True,
            "target_hidden_size": None,
        }
    else:
        config["architectures"] = ["LlamaForCausalLMEagle3"]
        config["eagle_config"] = {"eagle_aux_hidden_state_layer_ids": [i - 1 for i in inputs]}
    maps = {"d2t": tokens - np.arange(len(tokens)), "t2d": np.isin(np.arange(n_vocab), tokens)}
    return config | {"draft_vocab_size": len(tokens)}, _weights(shapes) | maps


def _eagle3_deepspec(target, gemma=False):
    taps = [0, *_inner_outputs(target)]
    config = _deepspec_decoder(target, 1, gemma) | {
        "architectures": ["Gemma4Eagle3Model" if gemma else "Qwen3Eagle3Model"],
        "target_layer_ids": taps,
        "ttt_length": BLOCK_TOKENS,
        "step_loss_decay": 0.8,
    }
    weights = _weights(_eagle3_shapes(config, len(taps), "layers.0.", "qk") | _tables(config))
    return config, _soften_gemma(weights) if gemma else weights


def _assistant(target, width=32):
    wide = next(iter(target["per_layer_config"].values()))
    shared = ["head_dim", "num_key_value_heads", "sliding_window", "rope_parameters"]
    text = _decoder(target, "gemma4_text", 3) | {key: target[key] for key in shared}
    del text["rope_theta"]
    text |= {
        "hidden_size": width,
        "layer_types": [_SLIDING, _SLIDING, _FULL],
        "global_head_dim": wide["head_dim"],
        "num_global_key_value_heads": wide.get("num_key_value_heads", text["num_key_value_heads"]),
        "attention_k_eq_v": target["attention_k_eq_v"],
        "num_kv_shared_layers": 3,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "tie_word_embeddings": True,
    }
    backbone = target["hidden_size"]
    shapes = {"pre_projection": (width, 2 * backbone), "post_projection": (backbone, width)}
    shapes |= {"model.embed_tokens": (text["vocab_size"], width), "model.norm": (width,)}
    for layer, kind in enumerate(text["layer_types"]):
        head = text["head_dim" if kind == _SLIDING else "global_head_dim"]
        shapes |= _under(f"model.layers.{layer}.", _layer(text, head, width, "q", "q", gemma=True))
    config = {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": backbone,
        "text_config": text,
    }
    return config, _soften_gemma(_weights(shapes))


def mtp_weights(target):
    width, head = target["hidden_size"], target["head_dim"]
    layer = _layer({"intermediate_size": 0} | target, head, width)
    layer["self_attn.q_proj"] = (2 * target["num_attention_heads"] * head, width)
    if "num_experts" in target:
        layer = {name: shape for name, shape in layer.items() if not name.startswith("mlp.")}
        layer |= {"mlp.gate": (target["num_experts"], width), "mlp.shared_expert_gate": (1, width)}
        shared = _feed_forward(width, target["shared_expert_intermediate_size"])
        layer |= _under("mlp.shared_expert.", shared)
        for expert in range(target["num_experts"]):
            one = _feed_forward(width, target["moe_intermediate_size"])
            layer |= _under(f"mlp.experts.{expert}.", one)
    norms = dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], (width,))
    shapes = {"fc": (width, 2 * width)} | norms | _under("layers.0.", layer)
    weights = _weights(_under("mtp.", shapes))
    return {name: w - 1 if "norm" in name else w for name, w in weights.items()}


def _nemotron_mtp_weights(folder, is_centred):
    """In the shapes of the model's own layers of attention and of experts."""
    stored = load_file(folder / "model.safetensors")
    width = read_config(folder)["hidden_size"]
    shapes = {"0.eh_proj": (width, 2 * width)}
    shapes |= dict.fromkeys(["0.enorm", "0.hnorm", "1.final_layernorm"], (width,))
    for part, mark in enumerate(["mixer.q_proj.weight", "mixer.gate.weight"]):
        like = min(name for name in stored if name.endswith(mark)).removesuffix(mark)
        for name in (name for name in stored if name.startswith(like)):
            shapes[f"{part}.{name.removeprefix(like).removesuffix('.weight')}"] = stored[name].shape
    weights = _weights(_under("mtp.layers.", shapes))
    for name, weight in weights.items():
        weight *= 0.5 if "up_proj" in name else 1
        if is_centred and weight.ndim == 2 and len(weight) == width:
            weight -= weight.mean(axis=0)
    return weights


def add_shard(folder, weights):
    """Adds tensors to a folder with one file of them, which need not be of a type numpy reads."""
    first = (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    data = first.read_bytes()
    names = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).keys() - {"__metadata__"}
    save_file(weights, folder / "model-2.safetensors", {"format": "pt"})
    places = dict.fromkeys(names, first.name) | dict.fromkeys(weights, "model-2.safetensors")
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, sort_keys=True))


_MAKERS = {
    "assistant": _assistant,
    "dflash": _dflash,
    "dflash-window": lambda target: _dflash(target, window=True),
    "dflash-muse": _muse_assistant,
    "dflash2": _dflash2,
    "dflash2-wide": lambda target: _dflash2(target, selector_top_k=256),
    "dflash2-scaled": lambda target: _dflash2(
        target, 3, input_embedding_scale=2.0, output_multiplier=0.7, final_logit_softcapping=6.0
    ),
    "dflash-deepspec": lambda target: _dspark(target, markov=None),
    "dspark": _dspark,
    "dspark-gated": lambda target: _dspark(target, markov="gated"),
    "dspark-gemma": lambda target: _dspark(target, gemma=True),
    "eagle3": _eagle3_reduced,
    "eagle3-speculators": lambda target: _eagle3_reduced(target, speculators=True),
    "eagle3-deepspec": _eagle3_deepspec,
    "eagle3-gemma": lambda target: _eagle3_deepspec(target, gemma=True),
}
KINDS = ["model", "mtp", *_MAKERS]


def save_drafter(folder, config, weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_drafter(kind, target_folder, folder):
    """For "mtp", `folder` becomes a copy of the target with the head."""
    target = read_text_config(target_folder)
    if kind.startswith("mtp") and target["model_type"] == "nemotron_h":
        weights = _nemotron_mtp_weights(target_folder, kind == "mtp-centred")
        add_shard(shutil.copytree(target_folder, folder), weights)
        config = json.loads((folder / "config.json").read_text()) | {"num_nextn_predict_layers": 1}
        (folder / "config.json").write_text(json.dumps(config))
    elif kind == "mtp":
        add_shard(shutil.copytree(target_folder, folder), mtp_weights(target))
    else:
        save_drafter(folder, *_MAKERS[kind](target))


def tiny_drafter(kind, target):
    """The folders are shared, so copy them before changing them."""
    target_folder = tiny_model(target)
    if kind == "built-in":
        return Pair(target_folder, None)
    if kind == "model":
        other = "qwen3" if target != "qwen3" else "qwen2"
        return Pair(target_folder, tiny_model(other + "-real" * target.endswith("-real")))
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    folder = target_folder.parent / f"drafters-{version}" / f"{target}-{kind}"
    folder.parent.mkdir(exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            write_drafter(kind, target_folder, partial)
            partial.rename(folder)
    return Pair(folder, None) if kind.startswith("mtp") else Pair(target_folder, folder)
