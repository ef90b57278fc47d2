"""The steps of a long prompt share their graphs."""

import numpy as np
import pytest
from support.server import Server
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy


def test_a_long_prompts_steps_share_graphs_and_agree_with_the_cpu(device):
    args = ["-m", tiny_model("qwen3"), "-c", 8192, "-t", 1, "--spec-type", "none"]
    args += ["--rope-scaling", "yarn", "--rope-scale", 2]
    ids = np.random.RandomState(0).randint(3, 500, 4096 + 4 * 512).tolist()
    request = {"n_predict": 1, "temperature": 0, "n_probs": 1}

    def logprob(server, prompt):
        reply = server.post("/completion", request, prompt=prompt)
        return reply["completion_probabilities"][0]["logprob"]

    with device.serve(*args, "--verbose") as server:
        logprob(server, ids[:4096])
        n_earlier = server.log().count("building graphs")
        got = logprob(server, ids)
        log = server.log()
    assert log.count("building graphs") - n_earlier == 3  # the last step has logits too
    assert "scratch memory has grown" not in log
    with Server(*args) as server:
        assert got == pytest.approx(logprob(server, ids), abs=0.02)
