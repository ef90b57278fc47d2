"""Drafters with random weights against what their authors' programs and llama.cpp computed, which
record_drafters.py has kept, and what their taps do to the target."""

import json

import numpy as np
import pytest
from support import drafter_records as records
from support.agreement import assert_agree
from support.drafter_files import as_gguf
from support.drafter_records import PROMPT, full_depth
from support.drafting import draft
from support.model_tools import logits
from support.tiny_drafters import DRAFT_WINDOW_TOKENS, read_config, tiny_drafter
from support.tiny_models import KINDS


@pytest.mark.parametrize(("kind", "target"), records.REFERENCE_CASES)
def test_logits_agree_with_the_authors(kind, target):
    name, golden, depth = f"{kind}/{target}", np.load(records.LOGITS), full_depth(kind)
    prompt = [*PROMPT, golden[f"{name}/first"]]
    ours = draft(tiny_drafter(kind, target), prompt, records.N_TOKENS, depth)
    # Where a near tie falls the other way, the rest of that round has other inputs.
    differs = np.array(ours.drafts) != golden[f"{name}/drafts"].reshape(-1, depth)
    is_comparable = (differs.cumsum(axis=1) - differs == 0).flatten()
    assert is_comparable.mean() > 0.7
    theirs = golden[f"{name}/logits"].astype(np.float32)
    assert_agree(ours.logits[is_comparable, records.KEPT_LOGITS], theirs[is_comparable], name, 6e-3)
    if kind.startswith("dspark"):
        confidences = np.ravel([one["confidences"] for one in ours.rounds])
        assert np.abs(confidences - golden[f"{name}/confidences"])[is_comparable].max() < 5e-3


@pytest.mark.parametrize(("kind", "target"), records.LLAMA_CPP_CASES)
def test_drafts_equal_those_of_llama_cpp_from_the_same_files(kind, target, tmp_path):
    golden = json.loads(records.LLAMA_CPP_DRAFTS.read_text())[f"{kind}/{target}"]
    files = as_gguf(tiny_drafter(kind, target), tmp_path)
    ours = draft(files, [*PROMPT, golden["first"]], records.N_LLAMA_CPP_TOKENS, full_depth(kind))
    share = np.mean(np.array(ours.drafts) == golden["drafts"][: len(ours.drafts)])
    print(f"\n{kind}/{target}: {share:.0%} of {np.size(ours.drafts)} drafts are the same")
    assert share >= 0.85  # of 512 tokens, with a few near ties


def assert_target_keeps_its_bits(pair, plain_target):
    ours = draft(pair, PROMPT, 3, 2)
    plain = logits(plain_target, PROMPT + ours.tokens[:-1])[len(PROMPT) - 1 :]
    assert ours.target_logits.tobytes() == plain.tobytes()
    assert not np.isnan(ours.logits).any()


@pytest.mark.parametrize("target", KINDS)
def test_a_tap_on_every_layer_leaves_the_targets_bits(target, tmp_path):
    pair = tiny_drafter("dspark", target)
    config = read_config(pair.target)
    layers = list(range(config["num_hidden_layers"], -1, -1))
    width = config["hidden_size"]
    fusion = np.random.default_rng(0).standard_normal((width, len(layers) * width), np.float32)
    files = as_gguf(pair, tmp_path, keys={"target_layers": layers}, tensors={"fc.weight": fusion})
    assert_target_keeps_its_bits(files, files.target)


@pytest.mark.parametrize(
    ("kind", "target"),
    [("mtp", "qwen35moe"), ("assistant", "gemma4e"), ("assistant", "gemma4moe")]
    + [("eagle3-speculators", "gpt2")],
)
def test_other_features_leave_the_targets_bits(kind, target):
    pair = tiny_drafter(kind, target)
    assert_target_keeps_its_bits(pair, tiny_drafter("model", target).target)


def test_the_last_layers_output_is_tapped_before_the_final_norm(tmp_path):
    def drafts_with(final_norm):
        keys, pair = {"target_layers": [2]}, tiny_drafter("dflash", "qwen3")
        files = as_gguf(
            pair, tmp_path, keys=keys, target_tensors={"output_norm.weight": final_norm}
        )
        return draft(files, PROMPT, 1, 5).logits

    ramp = np.linspace(0.5, 2, 64, dtype=np.float32)
    assert np.array_equal(drafts_with(ramp), drafts_with(ramp[::-1].copy()))


@pytest.mark.parametrize(("causal", "sees_ahead"), [(None, False), (False, True), (True, False)])
def test_a_windowed_layer_is_causal_unless_the_file_says_otherwise(causal, sees_ahead, tmp_path):
    def first_draft(n_rows):
        keys = {"attention.sliding_window_pattern": [True, True], "attention.causal": causal}
        pair = tiny_drafter("dflash-window", "qwen3")
        return draft(
            as_gguf(pair, tmp_path, keys=keys | {"block_size": n_rows}), PROMPT, 1, 1
        ).logits

    assert np.array_equal(first_draft(2), first_draft(6)) != sees_ahead


def test_a_window_holds_that_many_keys_with_the_rows_own(tmp_path):
    """The tap is the embedding, so a token reaches the drafter only at its own position."""
    keys = {"attention.sliding_window_pattern": [True, True], "target_layers": [0]}
    files = as_gguf(tiny_drafter("dflash-window", "qwen3"), tmp_path, keys=keys)

    def matters(index):
        changed = [*PROMPT[:index], PROMPT[index] + 1, *PROMPT[index + 1 :]]
        return not np.array_equal(
            draft(files, changed, 1, 1).logits, draft(files, PROMPT, 1, 1).logits
        )

    # The first draft's row reads the anchor's, whose window reaches one token further back.
    oldest = len(PROMPT) - DRAFT_WINDOW_TOKENS
    assert matters(oldest) and not matters(oldest - 1)
