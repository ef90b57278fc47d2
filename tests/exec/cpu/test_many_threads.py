"""With more threads than rows or heads, rows are cut by columns and attention by queries."""

import subprocess
from dataclasses import replace

import pytest
from many_cores import Results, time_ns
from random_model import write_model
from shapes import SHAPES
from support.exactness import assert_same_rows
from support.places import BUILD, tool

# The sizes that shrink. Each model keeps something wide enough to be sliced, and not evenly.
SHRUNK = {
    "qwen3.5-4b-q4_k_m": {2560: 256, 9216: 1792},  # DeltaNet's outputs, and a feed-forward's inside
    "gpt-oss-20b-mxfp4": {2880: 800, 32: 4},  # the sum of experts
    "gemma-4-31b-q4_k_s": {5376: 256, 21504: 256},  # capped logits
}


def write_shrunk(name, folder):
    shape, sizes = SHAPES[name], SHRUNK[name]
    layers = [
        replace(layer, tensors={n: tuple(sizes.get(x, x) for x in d) for n, d in tensors})
        for layer in shape.layers[:4]
        for tensors in [layer.tensors.items()]
    ]
    settings = {k: sizes.get(x, x) if type(x) is int else x for k, x in shape.settings.items()}
    small = replace(shape, n_vocab=2000, n_embd=sizes[shape.n_embd], layers=layers)
    write_model(replace(small, settings=settings), folder / "model.gguf")
    return folder / "model.gguf"


def output(*words):
    return subprocess.check_output([str(word) for word in words], text=True, timeout=600)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if "qwen" in name else pytest.mark.heavy) for name in SHRUNK],
)
def test_slices_change_no_bit(tmp_path, name):
    model = write_shrunk(name, tmp_path)
    wanted, got = (
        output(tool("exact_tool"), model, "-", 12, n_threads, seed).split()
        for n_threads, seed in [(1, 0), (40, 4)]
    )
    assert_same_rows(got, wanted)


@pytest.mark.heavy
def test_a_replay_accounts_for_every_task(tmp_path):
    model = write_shrunk("qwen3.5-4b-q4_k_m", tmp_path)
    results = Results(output(BUILD / "schedule_replay", model, 32, 0, 1, "1,16", 600, 100))
    alone, many = (results.lines["decode", "simulated", n] for n in (1, 16))
    assert all(work == spent for _, work, spent in alone["stages"].values())
    assert all(16 * spent >= work for _, work, spent in many["stages"].values())
    assert time_ns(results.lines["decode", "far", 16]) > time_ns(many)
    n_tasks = {label: figures[0] for label, figures in many["stages"].items()}
    assert n_tasks["engine"] == 0
    assert n_tasks["attention #2"] == 16
    assert n_tasks["ssm_conv1d.weight #2"] == 64
    assert n_tasks["ssm_out.weight #1"] == 8
    assert n_tasks["ffn_gate.weight #2"] == 3
