"""Logits against transformers and llama.cpp. Run with -s to see the figures.

The distance between two results is that of their logits, each row less its mean, as a share of the
reference's size, in the worst row. It is not 0 because keys and values are cached as halves, and
because each program rounds activations in its own way."""

import gguf
import numpy as np
import pytest
from support.model_tools import (
    RECIPES,
    convert,
    edited_model,
    llama_quantize,
    logits,
    rewrite_gguf,
    run,
    tensors_of,
)
from support.places import hub_folder, llama_cpp
from support.tiny_models import KINDS, TRAINING_TEXT, tiny_model

REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TINY_IDS = np.random.default_rng(0).integers(0, 512, 300)


def distance(result, reference):
    result, reference = (x - x.mean(axis=1, keepdims=True) for x in (result, reference))
    return (np.linalg.norm(result - reference, axis=1) / np.linalg.norm(reference, axis=1)).max()


def assert_agree(ours, reference, label, limit=5e-3):
    found = distance(ours, reference)
    same_choice = np.mean(ours.argmax(axis=1) == reference.argmax(axis=1))
    print(f"\n{label}: {len(ours)} rows, distance {found:.1e}, same top token {same_choice:.1%}")
    assert found < limit


def transformers_logits(folder, ids):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor(np.array([ids], np.int64))).logits[0].numpy()


def llama_cpp_logits(path, *options, text=TRAINING_TEXT):
    """The ids that llama.cpp makes of the text, and its logits."""
    out = path.with_suffix(".results")
    options = ["-c", 512, "-t", 2, "-fa", "off", *options]
    run(llama_cpp("llama-results"), "-m", path, "-p", text, "--output", out, *options)
    results = tensors_of(out)
    ids = np.array(results["tokens"].data)
    return ids, np.array(results["logits"].data).reshape(len(ids), -1)


@pytest.mark.parametrize("kind", KINDS)
def test_tiny_models_agree_with_transformers(kind):
    folder = tiny_model(kind)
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
    ids, theirs = llama_cpp_logits(path)
    assert_agree(logits(path, ids), theirs, kind)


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
