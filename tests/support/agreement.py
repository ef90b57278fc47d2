"""Logits of transformers and llama.cpp, and how far ours are from them.

The distance between two results is that of their logits, each row less its mean, as a share of the
reference's size, in the worst row. It is not 0 because keys and values are cached as halves, and
because each program rounds activations in its own way."""

import numpy as np

from support.model_tools import run, tensors_of
from support.places import llama_cpp
from support.tiny_models import TRAINING_TEXT, model_class

TINY_IDS = np.random.default_rng(0).integers(0, 512, 300)


def distance(result, reference, pick=np.max):
    result, reference = (x - x.mean(axis=1, keepdims=True) for x in (result, reference))
    return pick(np.linalg.norm(result - reference, axis=1) / np.linalg.norm(reference, axis=1))


def assert_agree(ours, reference, label, limit=5e-3, pick=np.max):
    found = distance(ours, reference, pick)
    same_choice = np.mean(ours.argmax(axis=1) == reference.argmax(axis=1))
    print(f"\n{label}: {len(ours)} rows, distance {found:.1e}, same top token {same_choice:.1%}")
    assert found < limit


def transformers_logits(folder, ids):
    import torch
    from transformers import AutoConfig

    model = model_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32
    )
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
