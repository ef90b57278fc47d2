"""Requests that run together each attend over their own cells, and find them there."""

import numpy as np
import pytest
from support.server import Server
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy

GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens": True, "n_probs": 1}


def ids(seed, n_tokens):
    return np.random.RandomState(seed).randint(3, 500, n_tokens).tolist()


def logprobs_together(server, shared, prompts):
    server.post("/completion", GREEDY, prompt=shared, n_predict=1)
    replies = server.post("/completion", GREEDY, prompt=prompts, n_predict=3)
    return [[one["logprob"] for one in reply["completion_probabilities"]] for reply in replies]


@pytest.mark.parametrize("lengths", [[600, 700, 650, 30], range(20, 130, 10)], ids=["4", "11"])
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
