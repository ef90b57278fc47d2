"""Trained drafters are accepted as often as in their authors' programs. A wrong tap changes no
reply, so only this can show one."""

import json
import shutil

import pytest
from support.drafter_records import ACCEPTANCE
from support.drafting import draft
from support.trained_drafters import KINDS, REPLY_TOKENS, held_out_prompts, trained_drafter

TOLERANCE = 0.05
READING_FEATURES = [kind for kind in KINDS if kind != "model"]


def acceptance_ratios(kind, pair, **variables):
    """Ours over each reference's, in tokens a round."""
    golden = json.loads(ACCEPTANCE.read_text())[kind]
    results = [
        draft(pair, [*prompt, first], REPLY_TOKENS, KINDS[kind][1], **variables)
        for prompt, first in zip(held_out_prompts(), golden["firsts"], strict=True)
    ]
    ours = sum(len(r.tokens) for r in results) / sum(len(r.rounds) for r in results)
    print(f"\n{kind} {variables}: {ours:.3f} tokens a round, beside {golden['lengths']}")
    assert min(golden["lengths"].values()) >= 2
    return [ours / length for length in golden["lengths"].values()]


@pytest.mark.parametrize("kind", KINDS)
def test_acceptance_is_that_of_the_references(kind):
    ratios = acceptance_ratios(kind, trained_drafter(kind))
    assert ratios == pytest.approx([1] * len(ratios), abs=TOLERANCE)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mtp"])
def test_a_drafter_keeps_its_acceptance_in_q8_0(kind):
    assert min(acceptance_ratios(kind, trained_drafter(kind), DRAFT_QUANT="Q8_0")) > 1 - TOLERANCE


@pytest.mark.heavy
@pytest.mark.parametrize("kind", READING_FEATURES)
def test_features_of_the_wrong_position_would_fail(kind):
    assert max(acceptance_ratios(kind, trained_drafter(kind), WRONG_TAP="position")) < 1 - TOLERANCE


@pytest.mark.heavy
@pytest.mark.parametrize("kind", READING_FEATURES)
def test_features_of_the_wrong_layer_would_fail(kind, tmp_path):
    pair, variables = trained_drafter(kind), {"WRONG_TAP": "layer"}
    if kind not in ("mtp", "assistant"):
        pair, variables = pair._replace(drafter=shutil.copytree(pair.drafter, tmp_path / kind)), {}
        config = json.loads((pair.drafter / "config.json").read_text())
        taps = config.get("dflash_config", config)["target_layer_ids"]
        taps[:] = [layer + 1 for layer in taps]
        (pair.drafter / "config.json").write_text(json.dumps(config))
    assert max(acceptance_ratios(kind, pair, **variables)) < 1 - TOLERANCE
