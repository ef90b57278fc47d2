"""Logits against transformers and llama.cpp. Run with -s to see the figures.

Where two experts nearly tie, rounding decides between them, and changes that row and later ones.
So a model with experts is held to the limit in its median row, and in every row when each token
uses all experts."""

import gguf
import numpy as np
import pytest
from support.agreement import (
    TINY_IDS,
    assert_agree,
    distance,
    llama_cpp_logits,
    transformers_logits,
)
from support.model_tools import (
    RECIPES,
    convert,
    edited_model,
    facts,
    llama_quantize,
    logits,
    rewrite_gguf,
    tensors_of,
)
from support.places import hub_folder
from support.tiny_models import KINDS, TRAINING_TEXT, tiny_model

REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
ROUTED_KINDS = ["qwen3moe", "qwen35moe", "qwen3next", "gemma4moe", "gptoss"]
N_EXPERTS = 6


@pytest.mark.parametrize("kind", KINDS)
def test_tiny_models_agree_with_transformers(kind):
    folder = tiny_model(kind)
    pick = np.median if kind in ROUTED_KINDS else np.max
    assert_agree(logits(folder, TINY_IDS), transformers_logits(folder, TINY_IDS), kind, pick=pick)


@pytest.mark.parametrize("kind", ROUTED_KINDS)
def test_all_experts_at_once_agree_with_transformers(kind, tmp_path):
    setting = "top_k_experts" if kind == "gemma4moe" else "num_experts_per_tok"
    folder = edited_model(kind, tmp_path, **{setting: N_EXPERTS})
    assert_agree(logits(folder, TINY_IDS), transformers_logits(folder, TINY_IDS), f"{kind}, all")


SLIDING, FULL = "sliding_attention", "full_attention"
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 20}
OLD_GEMMA3 = {
    "layer_types": ...,
    "rope_parameters": ...,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 500.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
OLD_GEMMA4 = {"per_layer_config": ..., "global_head_dim": 64, "num_global_key_value_heads": 1}
OLD_QWEN35 = {"layer_types": ..., "full_attention_interval": 3, "rope_parameters": ...}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("mistral", {"sliding_window": 20}),
        ("qwen2", {**QWEN_WINDOW, "layer_types": ..., "max_window_layers": 1}),
        ("qwen3", {**QWEN_WINDOW, "layer_types": [SLIDING, FULL]}),
        ("qwen3", {**QWEN_WINDOW, "layer_types": ..., "use_sliding_window": False}),
        ("gemma3", {"layer_types": [FULL, SLIDING, SLIDING], "query_pre_attn_scalar": 50}),
        ("gemma3", OLD_GEMMA3),
        ("gemma4", {**OLD_GEMMA4, "rope_parameters": ...}),
        ("qwen35", {**OLD_QWEN35, "rope_theta": 500.0, "partial_rotary_factor": 0.5}),
        ("gptoss", {"layer_types": ..., "rope_parameters": ..., "num_experts_per_tok": N_EXPERTS}),
    ],
)
def test_windows_and_older_settings_agree_with_transformers(kind, settings, tmp_path):
    folder = edited_model(kind, tmp_path, **settings)
    assert_agree(logits(folder, TINY_IDS), transformers_logits(folder, TINY_IDS), kind)


@pytest.mark.parametrize(
    "settings",
    [
        {"attention_factor": 1.5},
        {"mscale": 2.0, "mscale_all_dim": 0.5},
        {"beta_fast": 8, "beta_slow": 2, "truncate": False},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_yarns_options_agree_with_transformers(settings, tmp_path):
    rope = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 16.0, **settings}
    rope["original_max_position_embeddings"] = 256
    folder = edited_model("qwen3", tmp_path, rope_parameters=rope)
    assert_agree(logits(folder, TINY_IDS), transformers_logits(folder, TINY_IDS), "YaRN")


def test_a_head_that_differs_is_used_although_the_settings_tie_it(tmp_path):
    folder = edited_model("qwen2", tmp_path, tie_word_embeddings=True)
    assert_agree(logits(folder, TINY_IDS), transformers_logits(folder, TINY_IDS), "head")


@pytest.mark.parametrize("kind", KINDS)
def test_llama_cpp_runs_converted_files_and_agrees(kind, tmp_path):
    path = convert(tiny_model(kind), tmp_path / "model.gguf", "F32")
    if kind == "gptoss":  # llama.cpp always rounds the ends of YaRN's ramp
        keys = {"gpt-oss.rope.scaling.yarn_truncate": True}
        path = rewrite_gguf(path, tmp_path / "rounded.gguf", keys)
    ids, theirs = llama_cpp_logits(path)
    assert_agree(
        logits(path, ids), theirs, kind, pick=np.median if kind in ROUTED_KINDS else np.max
    )
    if kind in ROUTED_KINDS:
        keys = {f"{facts(path)['architecture']}.expert_used_count": N_EXPERTS}
        path = rewrite_gguf(path, tmp_path / "all.gguf", keys)
        _, theirs = llama_cpp_logits(path, "-ctk", "f32", "-ctv", "f32")
        assert_agree(logits(path, ids), theirs, f"{kind}, all")


@pytest.mark.parametrize("quant", [None, "Q4_K_M"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_and_its_converted_file_give_the_same_bits(kind, quant, tmp_path):
    folder, ids = tiny_model(kind), TINY_IDS[:40]
    path = convert(folder, tmp_path / "model.gguf", quant)
    assert logits(folder, ids, quant).tobytes() == logits(path, ids).tobytes()


def test_fused_q_k_and_v_give_the_same_bits(tmp_path):
    path = convert(tiny_model("qwen2"), tmp_path / "apart.gguf")
    stored, changes = tensors_of(path), {}
    for pattern in ["blk.1.attn_{}.weight", "blk.1.attn_{}.bias"]:
        names = [pattern.format(part) for part in "qkv"]
        changes[pattern.format("qkv")] = np.concatenate([stored[name].data for name in names])
        changes |= dict.fromkeys(names)
    fused = rewrite_gguf(path, tmp_path / "fused.gguf", tensors=changes)
    assert logits(fused, TINY_IDS).tobytes() == logits(path, TINY_IDS).tobytes()


@pytest.mark.parametrize("recipe", RECIPES)
def test_llama_quantizes_files_run_as_exactly_as_in_llama_cpp(recipe, tmp_path):
    """Both programs round activations, so each is measured against the weights as floats. Small
    batches keep llama.cpp on its own kernels, where a build with BLAS would leave them."""
    source = convert(tiny_model("llama"), tmp_path / "source.gguf")
    path = llama_quantize(source, tmp_path / "model.gguf", recipe)
    decoded = {n: gguf.dequantize(t.data, t.tensor_type) for n, t in tensors_of(path).items()}
    ids, exact = llama_cpp_logits(rewrite_gguf(source, tmp_path / "exact.gguf", tensors=decoded))
    theirs = distance(llama_cpp_logits(path, "-ub", 16)[1], exact)
    label = f"{recipe} (llama.cpp: {theirs:.1e})"
    assert_agree(logits(path, ids), exact, label, limit=1.5 * theirs + 5e-3)


@pytest.mark.heavy
@pytest.mark.parametrize("repo", REAL_MODELS)
def test_real_models_agree_with_transformers_and_llama_cpp(repo, tmp_path):
    from tokenizers import Tokenizer

    folder = hub_folder(repo)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = TRAINING_TEXT + "It was"
    # llama-results leaves no room for padding its output, so the count must be a multiple of 4.
    text += " a" * (-len(tokenizer.encode(text).ids) % 4)
    path = convert(folder, tmp_path / "model.gguf", "F32")
    ids, theirs = llama_cpp_logits(path, text=text)
    path.unlink()
    assert list(ids) == tokenizer.encode(text).ids
    ours = logits(folder, ids)
    assert_agree(ours, transformers_logits(folder, ids), f"{repo} against transformers")
    assert_agree(ours, theirs, f"{repo} against llama.cpp")
