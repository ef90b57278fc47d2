"""The ggml executor on the newer weight types, and on matrices with scales."""

import os
import subprocess

import pytest
from card.light import computing_device
from support.devices import FLOAT_TOLERANCE
from support.model_tools import convert
from support.newer_types import NewerType, with_newer_blocks
from support.places import tool
from support.scaled_models import with_scales
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", NewerType, ids=lambda kind: kind.name)
def test_a_newer_type_agrees_unless_ggml_lacks_it(device, kind, tmp_path):
    source = convert(tiny_model("llama"), tmp_path / "f32.gguf")
    path, _ = with_newer_blocks(source, tmp_path / "m.gguf", [kind])
    command = [tool("twin_tool"), path, "-", "f16", "f16", "1"]
    trial = subprocess.run(command, env=os.environ | device.env, capture_output=True, text=True)
    if kind >= NewerType.Q2_0 and f"is of {kind.name}, which this ggml lacks" in trial.stderr:
        pytest.skip(f"this ggml lacks {kind.name}, and says so")
    assert device.twin(path, n_steps=8, may_fall_back=True)["ninth_decile"] < 0.08


@pytest.mark.parametrize("n_native_layers", ["0", "99"])
@pytest.mark.parametrize("kind", ["qwen35moe", "gptoss"])
def test_scales_are_applied(device, kind, n_native_layers, tmp_path):
    source = convert(tiny_model(kind), tmp_path / "plain.gguf", "F32")
    path = with_scales(source, tmp_path / "scaled.gguf")
    report = device.twin(path, n_steps=8, TEST_EXPERT_LAYERS=n_native_layers)
    assert report["ninth_decile"] < FLOAT_TOLERANCE


@pytest.mark.parametrize("cache_bytes", ["0", "300000"])
def test_scales_are_applied_to_experts_that_are_sent_or_cached(cache_bytes, tmp_path):
    source = convert(tiny_model("qwen3next"), tmp_path / "plain.gguf", "F32")
    options = {"TEST_EXPERT_LAYERS": "99", "TEST_EXPERT_CACHE_BYTES": cache_bytes}
    path = with_scales(source, tmp_path / "scaled.gguf")
    report = computing_device(tmp_path / "trace").twin(path, n_steps=40, **options)
    assert report["ninth_decile"] < FLOAT_TOLERANCE
    assert "hazard" not in (tmp_path / "trace").read_text()
