"""The ggml executor agrees with the native one on the models of support/models."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.devices import FLOAT_TOLERANCE
from support.drafting import draft
from support.fixed_models import write_model
from support.model_tools import convert, rewrite_gguf, tensors_of
from support.models import kinds_for, tiny_kinds
from support.tiny_drafters import tiny_drafter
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


def test_a_shared_choice_and_hyper_connections_outlast_experts_on_the_native_kernels(device):
    report = device.twin(tiny_model("glm5next"), may_fall_back=True, TEST_EXPERT_LAYERS="99")
    assert "native experts" in report["executor"]
    assert report["ninth_decile"] < FLOAT_TOLERANCE


def test_hyper_connections_that_ggml_has_no_ops_for(device, tmp_path):
    write_model("glm5-next", tmp_path / "two streams.gguf")
    report = device.twin(tmp_path / "two streams.gguf", may_fall_back=True, n_steps=8)
    assert report["ninth_decile"] < FLOAT_TOLERANCE


def test_narrow_experts_without_a_gate_on_the_native_kernels(device):
    report = device.twin(tiny_model("nemotron3"), n_steps=8, TEST_EXPERT_LAYERS="99")
    assert "native experts" in report["executor"]
    assert report["ninth_decile"] < FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("kind", "n_tokens"),
    [("glm4flash", 30), ("qwen4-mtp", 70), ("nemotron3", 30), ("glm5next", 90)],
)
def test_an_mtp_head_proposes_the_same(device, kind, n_tokens, monkeypatch):
    pair, ids = (
        tiny_drafter("mtp" if kind == "nemotron3" else "built-in", kind),
        range(10, 10 + n_tokens),
    )
    wanted = draft(pair, ids, 1, 1).logits
    for name, text in device.env.items():
        monkeypatch.setenv(name, text)
    got = draft(pair, ids, 1, 1).logits
    assert np.linalg.norm(got - wanted) < 3 * FLOAT_TOLERANCE * np.linalg.norm(wanted)


def test_a_damaged_row_of_a_table_on_disk_fails_the_step(device, tmp_path):
    source = convert(tiny_model("qwen4"), tmp_path / "sound.gguf")
    name = "per_layer_token_embd.weight"
    table = np.full_like(tensors_of(source)[name].data, np.nan)
    model = rewrite_gguf(source, tmp_path / "damaged.gguf", tensors={name: table})
    with pytest.raises(AssertionError, match=f"{name} holds NaN"):
        device.serve("-m", model, "-c", 512)


def test_an_mtp_head_on_streams_drafts_for_requests_side_by_side(device):
    asks = [{"prompt": list(range(first, 100 + 3 * first))} for first in (10, 20, 30)]
    options = {"n_predict": 12, "temperature": 0, "return_tokens": True, "ignore_eos": True}
    flags = ["-m", tiny_model("qwen4-mtp"), "-c", 1024, "-t", 1, "--no-spec-dm-adaptive"]
    tokens = []
    for kind in ("none", "draft-mtp"):
        with device.serve(*flags, "--spec-type", kind) as server, ThreadPoolExecutor(3) as clients:
            replies = list(clients.map(lambda ask: server.post("/completion", ask | options), asks))
        tokens.append([reply["tokens"] for reply in replies])
    assert all(reply["timings"]["draft_n"] > 0 for reply in replies)
    assert tokens[0] == tokens[1] or device.name != "CPU"  # a GPU rounds by the batch's size
