"""Quantised perplexity against llama-perplexity's, on the same file and text.

PERPLEXITY_CHUNKS asks for a longer run than the usual two chunks; -s shows the figures."""

import os
import re
from pydoc_data.topics import topics

import pytest
from support.model_tools import run
from support.places import LOCKSTEP, hub_folder, llama_cpp

N_CHUNKS = os.environ.get("PERPLEXITY_CHUNKS", "2")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def perplexity(*command):
    result = run(*command, "-c", 512, "--chunks", N_CHUNKS, "-t", 2)
    return float(re.search(rb"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[1])


@pytest.mark.heavy
@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_perplexity_is_within_one_percent_of_llama_cpps(recipe, tmp_path):
    model, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    run(LOCKSTEP, "convert", hub_folder(SMOLLM2), "-o", model, "--quant", recipe)
    # Python's language reference is English prose that is at hand wherever the tests run.
    text.write_text(" ".join(" ".join(topics.values()).split())[:200_000])
    options = ["--no-escape", "--no-warmup"]
    theirs = perplexity(llama_cpp("llama-perplexity"), "-m", model, "-f", text, *options)
    ours = perplexity(LOCKSTEP, "perplexity", "-m", model, "-f", text)
    model.unlink()
    print(f"\n{recipe}: {ours} against {theirs}, {ours / theirs - 1:+.2%}")
    assert ours == pytest.approx(theirs, rel=0.01)
