"""Quantised perplexity against llama-perplexity's, on the same file and text.

PERPLEXITY_CHUNKS asks for a longer run than the usual two chunks; -s shows the figures."""

import os
from pydoc_data.topics import topics

import pytest
from support.model_tools import run
from support.perplexity import estimate, peer_estimate
from support.places import LOCKSTEP, hub_folder

N_CHUNKS = os.environ.get("PERPLEXITY_CHUNKS", "2")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.heavy
@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_perplexity_is_within_one_percent_of_llama_cpps(recipe, tmp_path):
    model, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    run(LOCKSTEP, "convert", hub_folder(SMOLLM2), "-o", model, "--quant", recipe)
    # Python's language reference is English prose that is at hand wherever the tests run.
    text.write_text(" ".join(" ".join(topics.values()).split())[:200_000])
    flags = ["-m", model, "-f", text, "-c", 512, "--chunks", N_CHUNKS, "-t", 2]
    theirs, _ = peer_estimate(*flags, "--no-escape", "--no-warmup")
    ours, _ = estimate(run(LOCKSTEP, "perplexity", *flags).stdout.decode())
    model.unlink()
    print(f"\n{recipe}: {ours} against {theirs}, {ours / theirs - 1:+.2%}")
    assert ours == pytest.approx(theirs, rel=0.01)
