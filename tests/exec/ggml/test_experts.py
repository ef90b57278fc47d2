"""Experts in host memory, and their cache on a device."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from card.light import computing_device
from support.devices import FLOAT_TOLERANCE, ROUNDED_TOLERANCE, WIDE
from support.drafting import draft
from support.model_tools import run
from support.places import tool
from support.server import Server
from support.tiny_drafters import tiny_drafter
from support.tiny_models import tiny_model

# The tiny qwen3next has 3 layers of 6 experts, of which a row uses 3.
EXPERT_BYTES = 3 * 64 * 32 * 4
AMPLE = 1 << 40
AUTO_LAYERS = (1 << 64) - 2
TALLY = re.compile(r"expert cache: (\d+) hits \S+, (\d+) misses, (\d+) fills, (\d+) evictions")


def run_twin(env, kind, quant):
    """The tool's report and log."""
    command = [tool("twin_tool"), tiny_model(kind), quant, "f16", "f16", "40"]
    env = os.environ | env | {"TEST_VERBOSE": "1"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout), result.stderr


def twin(env, kind, quant, cache_bytes):
    """The tool's report, and the cache's hits, misses, fills and evictions."""
    env = env | {"TEST_EXPERT_LAYERS": "99", "TEST_EXPERT_CACHE_BYTES": str(cache_bytes)}
    report, log = run_twin(env, kind, quant)
    tallies = TALLY.findall(log)
    return report, [int(count) for count in tallies[-1]] if tallies else None


@pytest.mark.parametrize(
    ("kind", "quant", "cache_bytes"),
    [
        ("qwen3moe", "-", 250_000),
        pytest.param("qwen3next", "-", 300_000, marks=pytest.mark.heavy),  # a shared expert
        pytest.param("gptoss", "-", 600_000, marks=pytest.mark.heavy),  # biases
        pytest.param("gemma4moe", "-", 300_000, marks=pytest.mark.heavy),  # gate and up as one
        pytest.param("qwen3moe", "Q8_0", 70_000, marks=WIDE),
    ],
)
def test_hits_misses_and_evictions_keep_the_results(device, kind, quant, cache_bytes):
    report, tally = twin(device.env, kind, quant, cache_bytes)
    assert report["ninth_decile"] < (FLOAT_TOLERANCE if quant == "-" else ROUNDED_TOLERANCE)
    assert min(tally) > 0


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "cache_bytes"), [("qwen3next", 300_000), ("qwen3next", 0), ("gemma4moe", 300_000)]
)
def test_on_a_card_large_steps_send_experts_and_all_else_overlaps(kind, cache_bytes, tmp_path):
    """The card's copies end only at a wait. Which slots are filled by then is up to the threads."""
    report, _ = twin(computing_device(tmp_path / "trace").env, kind, "-", cache_bytes)
    lines = (tmp_path / "trace").read_text().splitlines()
    assert report["ninth_decile"] < FLOAT_TOLERANCE
    assert not [line for line in lines if line.startswith("hazard")]
    matrix_bytes = 6 * EXPERT_BYTES // 3
    assert lines.count(f"up {matrix_bytes} pinned") > 9 or cache_bytes  # the load sends none


@pytest.mark.heavy
def test_room_that_the_fit_leaves_holds_experts_which_are_then_not_sent(tmp_path):
    def run_with(margin_bytes):
        (tmp_path / "trace").write_text("")
        env = computing_device(tmp_path / "trace").env | {"TEST_EXPERT_LAYERS": "1"}
        env |= {"TEST_LAYERS": str(AUTO_LAYERS), "TEST_MARGIN_BYTES": str(margin_bytes)}
        return *run_twin(env, "qwen3next", "-"), (tmp_path / "trace").read_text().splitlines()

    _, log, all_sent = run_with(0)
    whole = f"up {6 * EXPERT_BYTES // 3} pinned"
    sizes = re.search(r"weights (\S+), state (\S+), buffers (\S+) of (\d+)", log).groups()
    *taken_bytes, free_bytes = (int(float(mib) * (1 << 20)) for mib in sizes)
    for n_short in (3, 0, 6, -3, 9):  # the log's sizes are rounded
        report, log, lines = run_with(free_bytes - sum(taken_bytes) + n_short * EXPERT_BYTES)
        if held := re.search(r"copies of ([1-5]) of those experts", log):
            break
    assert held and report["ninth_decile"] < FLOAT_TOLERANCE
    assert not [line for line in lines if line.startswith("hazard")]
    n_bytes = int(held[1]) * EXPERT_BYTES // 3
    assert lines.count(f"move {n_bytes}") > all_sent.count(whole) / 2 > lines.count(whole)


def place(free_bytes, **settings):
    arguments = [part for pair in (settings | {"c": 1024}).items() for part in pair]
    command = [tool("placement_tool"), tiny_model("qwen3next"), "free", free_bytes, *arguments]
    return json.loads(run(*command).stdout)


def test_the_cache_counts_in_the_fit():
    def load(**settings):
        return place(AMPLE, **settings)["loads"][0]

    dense = load(ncmoe=99)
    assert load(ncmoe=99, cache=10 * EXPERT_BYTES + 99) == dense + 10 * EXPERT_BYTES
    assert load(ncmoe=99, cache=AMPLE) == dense + 18 * EXPERT_BYTES
    assert load(cache=AMPLE) == load()

    asked = 7 * EXPERT_BYTES
    spilled = place(load() - 1, cache=asked)
    assert spilled["blk.0.ffn_down_exps.weight"] == "native" and spilled["loads"][0] < load()
    message = place(dense + asked - 1, cache=asked)["error"]
    assert "GPU0 has no room for an expert cache" in message and "--moe-cache-mib" in message


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-ngl", "0"], "--moe-cache-mib has no effect, since the CPU runs the model"),
        (["-dev", "CPU"], "has no effect, since no layer on a device has experts in host memory"),
        (["-dev", "CPU", "--cpu-moe"], "CPU caches 18 of the 18 experts of 3 layers"),
    ],
)
def test_the_flag_says_what_it_did(plugin, args, message):
    model = tiny_model("qwen3next")
    with Server(
        "-m", model, "-t", "1", "-c", "256", "--moe-cache-mib", "1", *args, env=plugin
    ) as server:
        server.post("/completion", prompt=[5, 6, 7], n_predict=8, ignore_eos=True)
        server.stop()
        assert message in server.log()
        assert bool(TALLY.search(server.log())) == ("--cpu-moe" in args)


@pytest.mark.heavy
def test_values_pass_between_devices_around_the_hosts_experts(tmp_path):
    env = {"TEST_LAYERS": "3", "TEST_OVERRIDES": r"blk\.[12]\.(attn_q|ffn_up_shexp)=CPU"}
    report, _ = twin(computing_device(tmp_path / "trace").env | env, "qwen3next", "-", 200_000)
    assert report["executor"] == "ggml (CUDA0, CPU, native experts)"
    assert report["ninth_decile"] < FLOAT_TOLERANCE


@pytest.mark.heavy
def test_a_drafters_features_outlast_the_hand_offs(device, monkeypatch):
    pair = tiny_drafter("dflash-deepspec", "qwen3next")
    wanted = draft(pair, range(10, 80), 5, 4)
    env = device.env | {"TEST_EXPERT_LAYERS": "99", "TEST_EXPERT_CACHE_BYTES": str(AMPLE)}
    for name, text in env.items():
        monkeypatch.setenv(name, text)
    got = draft(pair, range(10, 80), 5, 4)
    a, b = (np.nan_to_num(one.logits[0], neginf=0) for one in (wanted, got))
    assert np.linalg.norm(a - b) < 3 * FLOAT_TOLERANCE * np.linalg.norm(a)
