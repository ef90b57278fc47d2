"""The ggml executor agrees with the native one on the models of support/models."""

import numpy as np
import pytest
from support.devices import FLOAT_TOLERANCE
from support.drafting import draft
from support.models import kinds_for, tiny_kinds
from support.tiny_drafters import Pair
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", kinds_for("ggml"))
def test_a_family(device, kind):
    tiny = tiny_kinds()[kind]
    report = device.twin(tiny_model(kind), may_fall_back="ggml" not in tiny.checks)
    assert report["ninth_decile" if tiny.is_routed else "worst"] < FLOAT_TOLERANCE


def test_a_quantised_latent_with_experts_on_the_native_kernels(device):
    options = {"types": ("q8_0", "q8_0"), "n_steps": 8, "TEST_EXPERT_LAYERS": "99"}
    report = device.twin(tiny_model("glm4flash"), **options)
    assert "native experts" in report["executor"]
    assert report["ninth_decile"] < 0.15  # this model attends sharply, which magnifies rounding


@pytest.mark.parametrize(("kind", "n_tokens"), [("glm4flash", 30), ("qwen4-mtp", 70)])
def test_an_mtp_head_proposes_the_same(device, kind, n_tokens, monkeypatch):
    pair, ids = Pair(tiny_model(kind), None), range(10, 10 + n_tokens)
    wanted = draft(pair, ids, 1, 1).logits
    for name, text in device.env.items():
        monkeypatch.setenv(name, text)
    got = draft(pair, ids, 1, 1).logits
    assert np.linalg.norm(got - wanted) < 3 * FLOAT_TOLERANCE * np.linalg.norm(wanted)
