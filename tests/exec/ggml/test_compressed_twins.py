"""Compressed attention and tables of experts on ggml, beyond what test_family_twins.py covers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.agreement import TINY_IDS
from support.devices import FLOAT_TOLERANCE
from support.drafting import draft
from support.model_tools import convert, logits, rewrite_gguf, tensors_of
from support.models.deepseek4 import write_head
from support.tiny_drafters import Pair
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return convert(tiny_model("deepseek4"), tmp_path_factory.mktemp("deepseek4") / "model.gguf")


def test_every_row_agrees_where_no_tie_can_change_a_choice(device, model, tmp_path):
    """All entries and experts are used. The steps reach entries of 128 rows that span two pages."""
    tables = [name for name in tensors_of(model) if "tid2eid" in name]
    keys = {"attention.indexer.top_k": 300, "expert_used_count": 6, "hash_layer_count": 0}
    keys = {f"deepseek4.{key}": setting for key, setting in keys.items()}
    whole = rewrite_gguf(model, tmp_path / "whole.gguf", keys, dict.fromkeys(tables))
    assert device.twin(whole, n_steps=60)["worst"] < FLOAT_TOLERANCE


def test_tables_route_experts_on_the_native_kernels(device, model):
    report = device.twin(model, n_steps=8, TEST_EXPERT_LAYERS="99")
    assert "native experts" in report["executor"]
    assert report["ninth_decile"] < FLOAT_TOLERANCE


def test_a_table_that_repeats_an_expert_runs_only_on_the_native_executor(device, model, tmp_path):
    name = "blk.0.ffn_gate_tid2eid.weight"
    table = np.array(tensors_of(model)[name].data)
    table[5] = 1
    repeating = rewrite_gguf(model, tmp_path / "repeating.gguf", tensors={name: table})
    assert np.isfinite(logits(repeating, [5, 5])).all()
    with pytest.raises(AssertionError, match="the same expert twice"):
        device.twin(repeating)


def test_the_mtp_head_proposes_the_same(device, model, tmp_path, monkeypatch):
    pair = Pair(model, write_head(model, tmp_path / "mtp.gguf"))
    wanted = draft(pair, TINY_IDS[:70], 1, 1).logits
    for name, text in device.env.items():
        monkeypatch.setenv(name, text)
    got = draft(pair, TINY_IDS[:70], 1, 1).logits
    assert np.linalg.norm(got - wanted) < 3 * FLOAT_TOLERANCE * np.linalg.norm(wanted)


def test_more_requests_than_attention_has_groups(device, model):
    prompts = [TINY_IDS[: 12 * count].tolist() for count in range(2, 13)]
    options = {"n_predict": 6, "temperature": 0, "return_tokens": True, "ignore_eos": True}
    flags = ["-m", model, "-c", 2048, "-np", len(prompts), "-t", 1]
    with device.serve(*flags) as server, ThreadPoolExecutor(len(prompts)) as clients:
        replies = clients.map(
            lambda p: server.post("/completion", {"prompt": p} | options), prompts
        )
        replies = [reply["tokens"] for reply in replies]
    same = [
        logits(model, prompt + reply[:-1])[len(prompt) - 1 :].argmax(axis=1) == reply
        for prompt, reply in zip(prompts, replies, strict=True)
    ]
    assert np.mean(same) > 0.85  # a near tie can pick another entry or expert
