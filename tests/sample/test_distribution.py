"""Our draws follow the probabilities that llama-server reports after its own sampler chain."""

import collections
import itertools
import json
import socket
import subprocess
import urllib.request

import pytest
from support.model_tools import run
from support.places import LOCKSTEP, llama_cpp
from support.server import Server, wait_for
from support.tiny_models import N_TOKENS, tiny_model

N_DRAWS = 1000
PROMPT = [40, 300, 41, 300, 42, 300, 43, 41, 44, 45]
FAVOURED = [[300, 6.0], [41, 5.0], [45, 3.0], [40, 3.0]]
WIDE = {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": 1}
# Before its end, 40, 41 and 45 have followed its last four, three and two tokens.
REPETITIVE = [60, 61, 62, 63, 40, 61, 62, 63, 41, 62, 63, 45, 60, 61, 62, 63]
DRY = WIDE | {"prompt": REPETITIVE, "logit_bias": [[40, 8], [41, 7], [45, 6]], "top_k": 10}
DRY |= {"dry_multiplier": 1.2, "dry_base": 1.8, "dry_sequence_breakers": ["\n"]}
CHAINS = {
    "defaults": {},
    "top-p alone": {"top_k": 0, "top_p": 0.3, "min_p": 0, "temperature": 3},
    "top-p of top-k": {"top_k": 12, "top_p": 0.7, "min_p": 0, "temperature": 0.4},
    "min-p before temperature": {"top_k": 0, "top_p": 1, "min_p": 0.3, "temperature": 5},
    "bias, then penalties": {
        "logit_bias": FAVOURED,
        "repeat_penalty": 1.2,
        "frequency_penalty": 0.4,
        "presence_penalty": -0.5,
        "repeat_last_n": 8,
        "top_k": 10,
    },
    "top-n-sigma": WIDE | {"top_n_sigma": 1.0},
    "typical": WIDE | {"top_k": 30, "typical_p": 0.4},
    "XTC": WIDE | {"top_k": 12, "xtc_probability": 1, "xtc_threshold": 0.08},
    "temperature by entropy": WIDE | {"top_k": 12, "dynatemp_range": 0.9, "temperature": 0.1},
    "min-keep": WIDE | {"min_p": 0.99, "min_keep": 7},
    "temperature first": WIDE
    | {"samplers": ["temperature", "min_p"], "temperature": 0.6, "min_p": 0.05},
    "penalties last": WIDE
    | {"samplers": "kte", "logit_bias": FAVOURED, "top_k": 8, "temperature": 2}
    | {"repeat_penalty": 1.5, "presence_penalty": 1},
    "DRY": DRY,
    "DRY in a window": DRY | {"dry_penalty_last_n": 12},
    "DRY with a breaker": DRY | {"dry_sequence_breakers": ["BREAKER"]},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    run(LOCKSTEP, "convert", tiny_model("llama"), "-o", path)
    return path


@pytest.fixture(scope="module")
def ask_llama_server(model):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -t 1 -c 256 -np 1 -ngl 0 --log-disable".split()
    process = subprocess.Popen([llama_cpp("llama-server"), "-m", model, *flags])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    seeds = itertools.count()

    def try_once(body):
        """It fails while it loads. For part of a character it fails too, or gives no odds."""
        assert process.poll() is None, "llama-server exited"
        data = json.dumps(body | {"seed": next(seeds)}).encode()
        try:
            with opener.open(f"http://127.0.0.1:{port}/completion", data, timeout=60) as response:
                return json.load(response).get("completion_probabilities")
        except OSError:
            return None

    try:
        yield lambda body: wait_for(lambda: try_once(body), "llama-server")
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(model):
    with Server("-m", model, "-t", 1) as running:
        yield running


@pytest.mark.heavy
@pytest.mark.parametrize("name", CHAINS)
def test_draws_follow_llama_servers_probabilities(name, server, ask_llama_server):
    request = {"prompt": PROMPT, "n_predict": 1, "return_tokens": True} | CHAINS[name]
    if request.get("dry_sequence_breakers") == ["BREAKER"]:  # one that spans two tokens
        request["dry_sequence_breakers"] = [server.post("/detokenize", tokens=[60, 61])["content"]]
    theirs = ask_llama_server(request | {"n_probs": N_TOKENS, "post_sampling_probs": True})
    top = theirs[0]["top_probs"]
    expected = {entry["id"]: entry["prob"] * N_DRAWS for entry in top if entry["prob"] > 0}
    assert 3 < len(expected) <= 60
    ours = server.post("/completion", request, n_probs=N_TOKENS, post_sampling_probs=True)
    listed = ours["completion_probabilities"][0]["top_probs"]
    assert {t["id"]: t["prob"] * N_DRAWS for t in listed} == pytest.approx(expected, rel=0.02)

    replies = [server.post("/completion", request, seed=seed) for seed in range(N_DRAWS)]
    counts = collections.Counter(reply["tokens"][0] for reply in replies)
    assert set(counts) <= set(expected)
    statistic = sum((counts[token] - n) ** 2 / n for token, n in expected.items())
    freedom = len(expected) - 1
    print(f"chi-square {statistic:.1f} with {freedom} degrees of freedom")
    assert statistic < freedom + 4 * (2 * freedom) ** 0.5
