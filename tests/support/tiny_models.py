"""Tiny Hugging Face models with seeded random weights, made by transformers' own classes.

`tiny_model(kind)` gives a folder, cached under the build folder. Nothing is downloaded, and torch
is imported only when a folder has to be made. All kinds share a byte-level tokenizer with a ChatML
template. Each kind takes other branches of the loader:

    llama     tied head, grouped heads, widths that are multiples of 256 (for K-quants)
    llama3    Llama 3's RoPE scaling, an untied head, biases everywhere, BF16, shards
    mistral   linear RoPE scaling, heads wider than their share, F16, transformers 4's config.json
    qwen2     Q, K and V biases, YaRN, an embedding with more rows than there are tokens
    qwen3     per-head norms, one KV head
    gpt2      learned positions, transposed matrices

These have experts, recurrent layers (qwen35, qwen3next) or a window of WINDOW_TOKENS:

    qwen3moe    a tensor for each expert
    qwen35      two DeltaNet layers and one of attention, a context of LONG_CONTEXT_TOKENS
    qwen35moe   a shared expert, three value heads to a key head, BF16
    qwen3next   projections grouped by key head
    gemma3      two windowed layers and a global one, whose RoPE is scaled
    gemma4      the 31B's form: wide global heads whose keys give their values, capped logits
    gemma4moe   experts beside the dense feed-forward
    gemma4e     E2B's form: an input for each layer, and layers that share keys and values
    gptoss      sinks, YaRN, experts with biases, transposed and interleaved

KIND-real has heads as wide as the published models', since GPUs have kernels only for those.

support/models has more kinds. To make any by hand:
`PYTHONPATH=tests python tests/support/tiny_models.py KIND...`
"""

import copy
import fcntl
import hashlib
import json
import os
import shutil
import sys
import zlib
from pathlib import Path

N_TOKENS = 512
CONTEXT_TOKENS = 4096
LONG_CONTEXT_TOKENS = 262144
WINDOW_TOKENS = 48
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TRAINING_TEXT = """\
The lighthouse keeper counted the ships that passed each night, and wrote their names in a ledger.
When the weather turned, she would climb the stairs, trim the lamp and listen to the water below.
A user asks a question, the system sets the rules, and the assistant answers as well as it can.
Hello, world! What is the capital of France? Please tell me a short story about the number 1234.
def add(first, second): return first + second  # functions should do one thing, and do it well
Nothing that was written there was ever changed; mistakes were corrected by another line further on.
Über den Wolken, à côté de la rivière, el niño pequeño, привет мир, 你好世界, こんにちは, 🙂
"""


def decoder_settings(width, n_heads, n_kv_heads, hidden_width, **settings):
    return {
        "hidden_size": width,
        "num_attention_heads": n_heads,
        "num_key_value_heads": n_kv_heads,
        "intermediate_size": hidden_width,
        "num_hidden_layers": 2,
        "max_position_embeddings": CONTEXT_TOKENS,
        **settings,
    }


_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
_LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 50000.0, "factor": 2.0}
_YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 4.0,
    "original_max_position_embeddings": CONTEXT_TOKENS // 4,
}
_IS_REAL = {"has_real_heads": True}  # for the drafters
_BIASES = {"attention_bias": True, "mlp_bias": True}
_HYBRID = {
    "num_hidden_layers": 3,
    "max_position_embeddings": LONG_CONTEXT_TOKENS,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
_SHARED_EXPERT = {**_EXPERTS, "shared_expert_intermediate_size": 96}
_SLIDING, _FULL = "sliding_attention", "full_attention"
_GEMMA = {
    "num_hidden_layers": 3,
    "max_position_embeddings": LONG_CONTEXT_TOKENS,
    "layer_types": [_SLIDING, _SLIDING, _FULL],
    "sliding_window": WINDOW_TOKENS,
    "head_dim": 32,
}
_GEMMA3 = {
    **_GEMMA,
    "query_pre_attn_scalar": 32,
    "rope_parameters": {
        _SLIDING: {"rope_type": "default", "rope_theta": 10000.0},
        _FULL: {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    },
}
_GEMMA4 = {
    **_GEMMA,
    "global_head_dim": 64,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 5.0,
}
_GEMMA4_EXPERTS = {
    **_GEMMA4,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 3,
    "moe_intermediate_size": 32,
}
_GEMMA4_EDGE = {
    **_GEMMA4,
    "num_hidden_layers": 6,
    "layer_types": [_SLIDING, _SLIDING, _FULL] * 2,
    "attention_k_eq_v": False,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": N_TOKENS,
}
_GPT_OSS = {
    "max_position_embeddings": 131072,
    "sliding_window": WINDOW_TOKENS,
    "head_dim": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 3,
}

# kind: model_type, dtype, settings
_RECIPES = {
    "llama": ("llama", "float32", decoder_settings(256, 4, 2, 512, tie_word_embeddings=True)),
    "llama3": (
        "llama",
        "bfloat16",
        decoder_settings(128, 4, 2, 160, rope_parameters=_LLAMA3_ROPE, **_BIASES),
    ),
    "mistral": (
        "mistral",
        "float16",
        decoder_settings(
            96, 4, 2, 128, head_dim=32, sliding_window=None, rope_parameters=_LINEAR_ROPE
        ),
    ),
    "qwen2": (
        "qwen2",
        "float32",
        decoder_settings(96, 6, 2, 160, vocab_size=N_TOKENS + 21, rope_parameters=_YARN_ROPE),
    ),
    "qwen3": (
        "qwen3",
        "float32",
        decoder_settings(64, 3, 1, 96, head_dim=64, tie_word_embeddings=True),
    ),
    "gpt2": ("gpt2", "float32", {"n_embd": 96, "n_head": 4, "n_layer": 2, "n_positions": 2048}),
    "qwen3moe": (
        "qwen3_moe",
        "float32",
        decoder_settings(64, 4, 2, 96, norm_topk_prob=True, **_EXPERTS),
    ),
    "qwen35": ("qwen3_5_text", "float32", decoder_settings(64, 2, 1, 96, **_HYBRID)),
    "qwen35moe": (
        "qwen3_5_moe_text",
        "bfloat16",
        decoder_settings(64, 4, 2, 96, **_HYBRID | _SHARED_EXPERT | {"linear_num_value_heads": 6}),
    ),
    "qwen3next": (
        "qwen3_next",
        "float32",
        decoder_settings(64, 4, 2, 96, **_HYBRID, **_SHARED_EXPERT),
    ),
    "gemma3": ("gemma3_text", "float32", decoder_settings(64, 2, 1, 96, **_GEMMA3)),
    "gemma4": ("gemma4_text", "float32", decoder_settings(64, 4, 2, 96, **_GEMMA4)),
    "gemma4moe": ("gemma4_text", "float32", decoder_settings(64, 4, 2, 96, **_GEMMA4_EXPERTS)),
    "gemma4e": ("gemma4_text", "float32", decoder_settings(64, 4, 2, 96, **_GEMMA4_EDGE)),
    "gptoss": ("gpt_oss", "float32", decoder_settings(64, 4, 2, 96, **_GPT_OSS)),
}
KINDS = list(_RECIPES)

_REAL_HYBRID = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
# By model_type. The others' heads are 128 wide.
_REAL_HEADS = {
    "gpt2": {"n_embd": 128, "n_head": 2},
    "gpt_oss": {"head_dim": 64},
    "gemma3_text": {"head_dim": 256, "query_pre_attn_scalar": 256},
    "gemma4_text": {"head_dim": 256, "global_head_dim": 512},
    **dict.fromkeys(["qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"], _REAL_HYBRID),
}
_RECIPES |= {
    f"{kind}-real": (name, dtype, settings | _REAL_HEADS.get(name, {"head_dim": 128}) | _IS_REAL)
    for kind, (name, dtype, settings) in _RECIPES.items()
}
_TRAINED_BUFFERS = ("layer_scalar", "e_score_correction_bias")


def _save_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=N_TOKENS,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)
    assert tokenizer.get_vocab_size() == N_TOKENS
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|endoftext|>",
        "eos_token": "<|im_end|>",
        "add_bos_token": False,
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))


def _randomise(model, width):
    """transformers starts with unit norms, zero biases and flat attention, which hide mistakes."""
    import torch

    scalars = [item for item in model.named_buffers() if item[0].endswith(_TRAINED_BUFFERS)]
    for name, parameter in [*model.named_parameters(), *scalars]:
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith("bias"):
            parameter.data = 0.2 * noise
        elif name.endswith("A_log"):
            parameter.data = noise - 3.5  # a state that lasts for tens of tokens
        elif name.endswith("conv1d.weight"):
            parameter.data = 0.5 * noise
        elif "gate_up_proj" in name and model.config.model_type == "gpt_oss":
            parameter.data = 4 * noise / width**0.5  # enough to reach the clamps
        elif name.endswith("q_norm.weight") and model.config.model_type == "gemma4_text":
            softening = min(1, (64 / len(noise)) ** 0.5)  # its scores are not scaled otherwise
            parameter.data = (0.2 + 0.06 * noise) * softening
        elif parameter.ndim == 1:
            # Some families store a norm's weight less one.
            is_less_one = "norm" in name and not parameter.any()
            parameter.data = (0 if is_less_one else 1) + 0.3 * noise
        else:
            parameter.data = 1.3 * noise / width**0.5


def _use_old_config(folder):
    config = json.loads((folder / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = {"type": rope.pop("rope_type"), **rope}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def model_class(config):
    import transformers

    takes_images = hasattr(config, "vision_config")
    return getattr(transformers, f"AutoModelFor{'ImageTextToText' if takes_images else 'CausalLM'}")


def _make(kind, folder, model_type, dtype, settings, adjust=None, finish=None):
    import torch
    from transformers import AutoConfig

    common = {"vocab_size": N_TOKENS, "bos_token_id": 0, "eos_token_id": 2}
    if "text_config" in settings:
        settings = settings | {"text_config": common | settings["text_config"]}
    else:
        settings = common | settings
    config = AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    model = model_class(config).from_config(config)
    _randomise(model, config.get_text_config().hidden_size)
    if adjust is not None:
        adjust(model)
    shard_size = "300KB" if kind == "llama3" else "1GB"
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    _save_tokenizer(folder)
    if kind == "mistral":
        _use_old_config(folder)
    if finish is not None:
        finish(folder)


def _find_recipe(kind):
    """The arguments of _make, and the files that they come from."""
    if kind in _RECIPES:
        return _RECIPES[kind], [Path(__file__)]
    from support import models

    tiny = models.tiny_kinds()[kind]
    recipe = (tiny.model_type, tiny.dtype, tiny.settings, tiny.adjust, tiny.finish)
    return recipe, [Path(__file__), models.source_of(kind)]


def settings_of(kind):
    (_, _, settings, *_), _ = _find_recipe(kind)
    return settings


def tiny_model(kind):
    """The folder of a kind. It is shared, so copy it before changing it."""
    return made_model(kind, *_find_recipe(kind))


def made_model(kind, recipe, files):
    """Likewise for any arguments of _make. It is made again when one of `files` changes."""
    source = Path(__file__).resolve()
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
    cache = Path(os.environ.get("LOCKSTEP_TINY_MODELS", source.parents[2] / "build" / "tiny"))
    folder = cache / version / f"tiny-{kind}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            _make(kind, partial, *recipe)
            partial.rename(folder)
    return folder


if __name__ == "__main__":
    for argument in sys.argv[1:] or KINDS:
        print(tiny_model(argument))
