"""Requests that run together each attend over their own cells, and find them there."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from card.cases import CASES, command_of
from card.counts import count
from card.light import PLUGIN, light_card
from card.models import MODELS
from card.running import prompt_of, serve
from safetensors.numpy import load_file, save_file
from support.devices import FLOAT_TOLERANCE
from support.drafting import draft
from support.places import LOCKSTEP
from support.server import Server
from support.tiny_drafters import tiny_drafter
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy

GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens": True, "n_probs": 1}


def ids(seed, n_tokens):
    return np.random.RandomState(seed).randint(3, 500, n_tokens).tolist()


def logprobs_together(server, shared, prompts):
    server.post("/completion", GREEDY, prompt=shared, n_predict=1)
    replies = server.post("/completion", GREEDY, prompt=prompts, n_predict=3)
    return [[one["logprob"] for one in reply["completion_probabilities"]] for reply in replies]


@pytest.mark.parametrize(
    "lengths", [[300, 1100, 350, 30, 200], range(20, 130, 10)], ids=["5", "11"]
)
def test_requests_that_run_together_agree_with_the_cpu(device, lengths):
    """All but every fourth begin alike. Past eight, neighbours attend together."""
    shared = ids(99, 200)
    prompts = [(shared if i % 4 < 3 else []) + ids(i, n) for i, n in enumerate(lengths)]
    args = ["-m", tiny_model("gemma4"), "-c", 4096, "-np", len(prompts), "-ub", 128, "-t", 1]
    with Server(*args) as server:
        wanted = logprobs_together(server, shared, prompts)
    with device.serve(*args, "--verbose") as server:
        got = logprobs_together(server, shared, prompts)
        assert "scratch memory has grown" not in server.log()
    assert np.array(got) == pytest.approx(np.array(wanted), abs=0.02)


def rescaled_drafter(larger, smaller, factor, folder):
    """It computes the same, since one weight makes up for the other."""
    pair = tiny_drafter("dflash", "gemma4")
    weights = shutil.copytree(pair.drafter, folder / "drafter") / "model.safetensors"
    tensors = load_file(weights)
    for name, values in tensors.items():
        values *= factor if larger in name else 1 / factor if smaller in name else 1
    save_file(tensors, weights)
    return pair._replace(drafter=weights.parent)


def test_a_drafters_values_may_pass_the_range_of_f16(device, tmp_path):
    pair = rescaled_drafter("v_proj", "o_proj", 2.0**17, tmp_path)
    wanted, got = (draft(pair, range(10, 80), 2, 4, **env).logits[:4] for env in ({}, device.env))
    assert np.linalg.norm(got - wanted) < 3 * FLOAT_TOLERANCE * np.linalg.norm(wanted)


def test_a_drafters_cache_stays_finite(device, tmp_path):
    """Other requests read its cells too, under a mask, as their padding."""
    pair = rescaled_drafter("k_norm", "q_norm", 2.0**60, tmp_path)
    assert np.isfinite(draft(pair, range(10, 80), 2, 4, **device.env).logits).all()


def test_a_drafter_does_not_attend_over_a_parked_conversation(tmp_path):
    case = replace(CASES["gemma-dflash"], model="short-gemma", drafter="short-gemma-dflash")
    command = [*command_of(case, LOCKSTEP, tmp_path), "--no-spec-dm-adaptive"]
    n_vocab = MODELS[case.model].n_vocab
    cells = []
    with serve(light_card(), command, n_vocab, 0, tmp_path, PLUGIN) as run:
        for seed, n_tokens in enumerate([400, 1500, 400]):
            assert run.complete(prompt_of(n_tokens, seed, n_vocab), 8)["timings"]["draft_n"] > 0
            cells.append(count(run.end_phase("request")).cells)
    assert cells[2] == cells[0] and len(cells[0]) == 3  # the target's two widths, and the drafter's
