"""A device sends each row's best logits, and replies and drafts are those of whole rows."""

import gguf
import numpy as np
import pytest
from exec.ggml.test_workers import endpoints, workers  # noqa: F401
from minimal_model import model_path
from support.devices import few_of
from support.drafting import draft
from support.server import Server
from support.tiny_drafters import tiny_drafter

pytestmark = pytest.mark.heavy

SAMPLERS = [
    {"temperature": 0},
    {},
    {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": 1},
    {"top_k": 0, "top_p": 0.9, "min_p": 0},
    {"top_k": 20, "presence_penalty": 1.5, "xtc_probability": 0.5},
    {"grammar": "root ::= [a-m ]*"},
    {"logit_bias": [[7, 4.0]]},
]
DRAFTERS = {"dflash": "gemma4", "eagle3": "llama", "mtp": "qwen3next", "dspark": "qwen3"}


def check_replies(server):
    """Log-probabilities need whole rows."""
    for seed, sampler in enumerate(SAMPLERS):
        request = {"prompt": list(range(10, 40)), "n_predict": 12, "seed": seed} | sampler
        request |= {"ignore_eos": True, "return_tokens": True, "cache_prompt": False}
        best, whole = (server.post("/completion", request, n_probs=n) for n in (0, 1))
        assert best["tokens"] == whole["tokens"] and best["timings"]["draft_n"] > 0


def drafting_args():
    pair = tiny_drafter("dflash", "gemma4")
    args = ["-m", pair.target, "-md", pair.drafter, "--spec-type", "draft-dflash"]
    return [*args, "--no-spec-dm-adaptive", "-c", 512, "-t", 1]


def test_replies_are_the_same(device):
    with device.serve(*drafting_args()) as server:
        check_replies(server)


def test_replies_are_the_same_from_workers(plugin, workers):  # noqa: F811
    with Server(*drafting_args(), "--rpc", endpoints(workers), "-ngl", "all", env=plugin) as server:
        check_replies(server)
        assert "ggml (RPC0" in server.log()


def test_a_logit_that_is_not_finite_is_found_outside_the_best(device, tmp_path):
    model = model_path("recurrent", tmp_path)
    [head] = [t for t in gguf.GGUFReader(model, "r+").tensors if t.name == "output.weight"]
    head.data[300] = np.sign(head.data[299]) * 3e38
    refusal = pytest.raises(AssertionError, match=r"gave token 300 the logit (-inf|-?nan)")
    with device.serve("-m", model, "-c", 512, "-t", 1) as server, refusal:
        server.post("/completion", prompt=[10, 11, 12], n_predict=1)


@pytest.mark.parametrize("kind", few_of(DRAFTERS, ["dflash", "eagle3", "dspark"]))
def test_drafts_are_the_same(device, kind):
    pair = tiny_drafter(kind, DRAFTERS[kind])
    whole = draft(pair, range(10, 80), 6, 4, **device.env)
    best = draft(pair, range(10, 80), 6, 4, **device.env, PICK_AMONG_BEST="1")
    assert best.drafts == whole.drafts and len(best.logits) == 0 < len(whole.logits)


def test_every_depth_and_backlog_of_a_block_drafter_shares_its_graphs(device):
    request = {"prompt": list(range(10, 26)), "n_predict": 12, "cache_prompt": False, "seed": 1}
    with device.serve(*drafting_args(), "--verbose") as server:
        server.post("/completion", request | {"speculative.n_max": 1})
        n_built = server.log().count("building graphs")
        for n_predict in (3, 4, 5):
            server.post("/completion", request | {"n_predict": n_predict})
        assert server.log().count("building graphs") == n_built
