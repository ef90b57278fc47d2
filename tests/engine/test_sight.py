"""Whole models with images, through the public API: their logits, and that nothing changes them."""

import json
import re

import numpy as np
import pytest
from support.agreement import assert_agree
from support.pictures import data_url, noise, saved
from support.server import Server
from support.sighted_models import (
    LLAMA_CPP_KINDS,
    LLAMA_CPP_RECORD,
    N_REPLY,
    PROMPT,
    SIGHTED,
    fitted_prompt,
    lockstep_sees,
    sighted_model,
    transformers_sees,
)

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", SIGHTED)
def test_logits_after_two_images_agree_with_transformers_in_any_batch(kind, tmp_path):
    ours = lockstep_sees(kind, PROMPT, tmp_path)
    ids, logits = transformers_sees(kind, PROMPT, ours.tokens[-N_REPLY:-1])
    assert ours.prompt == ids
    assert ours.encoded == [2, 0] and ours.reused == len(ids) - 1
    assert_agree(ours.logprobs, logits[-len(ours.tokens) :], kind, pick=SIGHTED[kind].pick)

    other = lockstep_sees(kind, PROMPT, tmp_path, batch=7, threads=2, drafter="suffix")
    assert np.array_equal(other.logprobs, ours.logprobs)


@pytest.mark.parametrize("kind", LLAMA_CPP_KINDS)
def test_logits_after_two_images_agree_with_llama_cpp(kind, tmp_path):
    theirs = json.loads(LLAMA_CPP_RECORD.read_text())[kind]
    ours = lockstep_sees(kind, fitted_prompt(kind), tmp_path, predict=1)
    assert len(ours.prompt) == theirs["n_prompt"]
    gaps = [ours.logprobs[-1, int(token)] - given for token, given in theirs["logprobs"].items()]
    print(f"\n{kind}: log-probabilities are within {np.abs(gaps).max():.1e}")
    assert np.abs(gaps).max() < 0.02


def test_a_draft_model_that_cannot_see_drafts_after_an_image_and_changes_no_bit(tmp_path):
    plain = lockstep_sees("qwen35", PROMPT, tmp_path)
    drafted = lockstep_sees(
        "qwen35", PROMPT, tmp_path, draft=sighted_model("qwen35"), drafter="draft-simple"
    )
    assert drafted.drafted > 0 and drafted.accepted > 0
    assert np.array_equal(drafted.logprobs, plain.logprobs)


def test_a_server_encodes_an_image_once_across_turns_and_a_restart(tmp_path):
    def ask(server, seed, *later):
        image = {
            "type": "image_url",
            "image_url": {"url": data_url(saved(noise(200, 130, seed=seed)))},
        }
        messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is it?"}]}]
        body = {
            "messages": [*messages, *later],
            "max_tokens": 4,
            "temperature": 0,
            "logprobs": True,
        }
        reply = server.post("/v1/chat/completions", body)
        return reply["timings"]["cache_n"], reply["choices"][0]["logprobs"]

    def n_encoded(server):
        metrics = server.fetch("GET", "/metrics").body.decode()
        return re.search(r"^lockstep:images_encoded_total (\S+)", metrics, re.M)[1]

    flags = [
        "-m",
        sighted_model("qwen35"),
        "-c",
        2048,
        "-t",
        1,
        "--metrics",
        "--cache-dir",
        tmp_path,
    ]
    later = [{"role": "assistant", "content": "Noise."}, {"role": "user", "content": "Why?"}]
    with Server(*flags) as server:
        _, first = ask(server, 0)
        assert ask(server, 0, *later)[0] > 24 and n_encoded(server) == "1"
        n_reused, other = ask(server, 1)
        assert n_reused < 24 and other != first and n_encoded(server) == "2"
    with Server(*flags) as server:
        n_reused, again = ask(server, 0)
        assert n_reused > 24 and again == first and n_encoded(server) == "0"
