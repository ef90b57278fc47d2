"""DFlash2 against its authors' scores, which record_converted_drafters.py has kept."""

import numpy as np
import pytest
from support import drafter_records as records
from support.drafter_files import as_gguf
from support.drafter_records import PROMPT, full_depth
from support.drafting import draft, drafter_refusal
from support.tiny_drafters import N_CANDIDATES, SELECTOR_RANK, tiny_drafter

DEPTH = full_depth("dflash2")


@pytest.mark.parametrize(("kind", "target"), records.DFLASH2_CASES)
def test_scores_agree_with_the_authors(kind, target):
    golden = np.load(records.DFLASH2)
    first, drafts, candidates, shares = (
        golden[f"{kind}/{target}/{part}"] for part in ("first", "drafts", "candidates", "shares")
    )
    ours = draft(tiny_drafter(kind, target), [*PROMPT, first], records.N_TOKENS, DEPTH)
    assert (np.isfinite(ours.logits).sum(axis=1) == N_CANDIDATES).all()
    differences = np.take_along_axis(ours.logits, candidates, axis=1) - np.log(shares)
    # A near tie may change the last candidate, or a draft and so the scores of the next.
    differs = np.array(ours.drafts) != drafts.reshape(-1, DEPTH)
    is_comparable = (differs.cumsum(axis=1) - differs == 0).flatten()
    is_comparable &= np.isfinite(differences).all(axis=1)
    error = np.ptp(differences[is_comparable], axis=1).max()
    print(f"\n{kind}: {is_comparable.sum()} of {len(drafts)} drafts, scores within {error:.1e}")
    assert is_comparable.mean() > 0.7 and error < 0.06  # the cache is of BF16


def test_the_candidates_are_the_highest_logits(tmp_path):
    """Without its scores, the selector shows as many of the same logits as it is told to."""

    def logits_with(n_candidates):
        silent = {"selector_hidden.weight": np.zeros((SELECTOR_RANK, 64), np.float32)}
        pair, keys = tiny_drafter("dflash2", "qwen3"), {"selector_top_k": n_candidates}
        return draft(as_gguf(pair, tmp_path, keys=keys, tensors=silent), PROMPT, 1, DEPTH).logits

    most = logits_with(256)
    for n_candidates in (1, 33):
        lowest = np.sort(most)[:, [-n_candidates]]
        assert np.array_equal(logits_with(n_candidates), np.where(most >= lowest, most, -np.inf))


def test_a_block_is_not_changed_by_the_one_before_it_in_the_step():
    pair = tiny_drafter("dflash2-scaled", "qwen3")
    alone, second = (draft(pair, PROMPT, 2, DEPTH, **env) for env in ({}, {"AFTER_A_TWIN": "1"}))
    assert alone.logits.tobytes() == second.logits.tobytes()


def test_the_sections_that_the_converter_writes_for_qwen_change_nothing(tmp_path):
    pair = tiny_drafter("dflash2", "qwen35")
    files = as_gguf(pair, tmp_path, keys={"rope.dimension_sections": [8, 0, 0, 0]})
    assert np.array_equal(*(draft(one, PROMPT, 2, DEPTH).logits for one in (pair, files)))


def test_a_quantised_drafter_mostly_drafts_the_same():
    pair = tiny_drafter("dflash2", "qwen3")
    wanted, got = (draft(pair, PROMPT, 8, DEPTH, **env) for env in ({}, {"DRAFT_QUANT": "Q8_0"}))
    assert wanted.logits.tobytes() != got.logits.tobytes()
    assert np.mean(np.array(wanted.drafts) == got.drafts) > 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"selector_top_k": 257}, "with 257 candidates is not supported"),
        ({"selector_rank": None}, "selector_rank is missing"),
        ({"conv_group_size": 24}, "64 values in groups of 24, is not supported"),
        ({"conv_kernel_size": 3}, "but the metadata calls for"),
    ],
)
def test_faulty_settings_are_refused(keys, message, tmp_path):
    files = as_gguf(tiny_drafter("dflash2", "qwen3"), tmp_path, keys=keys)
    assert message in drafter_refusal(files)
