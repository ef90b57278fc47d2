"""Whole models with images, through the public API: their logits, and that nothing changes them."""

import json

import numpy as np
import pytest
from support.agreement import assert_agree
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
