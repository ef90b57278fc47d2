"""DFlash2 on a device, where the blocks of a step's requests lie in one tensor."""

import numpy as np
import pytest
from support.drafting import draft
from support.tiny_drafters import tiny_drafter


@pytest.mark.parametrize(
    ("kind", "variables"), [("dflash2", {}), ("dflash2-scaled", {"AFTER_A_TWIN": "1"})]
)
def test_scores_are_those_of_the_cpu(device, kind, variables):
    pair = tiny_drafter(kind, "qwen3-real")
    wanted = draft(pair, range(10, 80), 1, 5).logits
    got = draft(pair, range(10, 80), 1, 5, **device.env, **variables).logits
    is_shared = np.isfinite(wanted) & np.isfinite(got)  # the last candidate may be a near tie
    assert is_shared.sum() >= 0.9 * np.isfinite(wanted).sum()
    assert np.abs(wanted[is_shared] - got[is_shared]).max() < 0.06
