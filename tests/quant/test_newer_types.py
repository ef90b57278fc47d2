"""NVFP4, F8_E4M3, Q1_0 and Q2_0: blocks against ggml's recorded values, and whole models."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.model_tools import convert, facts, logits, refusal, rewrite_gguf
from support.newer_types import NewerType, any_blocks, decode, digest, with_newer_blocks
from support.tiny_models import tiny_model

IDS = range(20, 29)
each_type = pytest.mark.parametrize("kind", NewerType, ids=lambda kind: kind.name)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return convert(tiny_model("llama"), tmp_path_factory.mktemp("newer") / "f32.gguf")


@each_type
def test_any_bytes_decode_as_ggml_decodes_them(kind):
    record = json.loads(Path(__file__).with_name("ggml_values.json").read_text())[kind.name]
    assert digest(decode(kind, any_blocks(kind, kind.name, record["n_blocks"]))) == record["sha256"]


@each_type
def test_a_model_agrees_with_its_floats_resident_and_mapped(kind, source, tmp_path, monkeypatch):
    path, tensors = with_newer_blocks(source, tmp_path / "m.gguf", [kind])
    assert facts(path)["type"] == kind.name
    assert f"already quantised to {kind.name}" in refusal(path, "Q4_0")
    floats = {
        name: decode(kind, data).reshape(len(data), -1) for name, (data, _) in tensors.items()
    }
    wanted = logits(rewrite_gguf(source, tmp_path / "floats.gguf", tensors=floats), IDS)
    resident = logits(path, IDS)
    limit = 0 if kind == NewerType.F8_E4M3 else 0.08  # the others round their inputs to 8 bits
    assert np.linalg.norm(resident - wanted) <= limit * np.linalg.norm(wanted)
    monkeypatch.setenv("MAP_WEIGHTS", "1")
    assert logits(path, IDS).tobytes() == resident.tobytes()


def test_rotated_weights_are_refused(source, tmp_path):
    path = rewrite_gguf(source, tmp_path / "m.gguf", {"prism.hadamard.version": 1})
    assert "its weights are rotated" in refusal(path)
