"""One sampled request gives the same tokens and log-probabilities however it comes to be run."""

import contextlib
import os
import subprocess
from dataclasses import dataclass

import pytest
from support.places import LOCKSTEP, hub_folder
from support.server import Server, long_context, read_events
from support.tiny_models import TRAINING_TEXT, tiny_model

NO_DRAFTS = ("--spec-type", "none")
FIXED_DRAFTS = ("--spec-type", "ngram-simple", "--no-spec-dm-adaptive")
N_PREDICT = 48
SAMPLING = {
    "seed": 5,
    "temperature": 0.9,
    "top_k": 20,
    "top_p": 0.97,
    "min_p": 0.01,
    "repeat_penalty": 1.05,
    "n_probs": 5,
    "n_predict": N_PREDICT,
    "ignore_eos": True,
    "return_tokens": True,
}
LIST = "".join(f"Item {n}: the {noun} is ready.\n" for n, noun in enumerate(["cat", "bus"] * 4))


@dataclass
class Case:
    model: tuple
    is_tiny: bool
    prompt: list = None
    biases: list = None
    wanted: tuple = None

    def serve(self, *args, **options):
        return Server(*self.model, "-c", 2048, *args, **options)

    def ask(self, server, **fields):
        request = SAMPLING | {"prompt": self.prompt, "logit_bias": self.biases} | fields
        return server.post("/completion", request)

    def check(self, server, **fields):
        """Asserts that the reply is the cold one, and returns its timings."""
        reply = self.ask(server, **fields)
        assert (reply["tokens"], reply["completion_probabilities"]) == self.wanted
        return reply["timings"]


@pytest.fixture(
    scope="module",
    params=["tiny-float", "tiny-Q4_K_M", pytest.param("SmolLM2-Q8_0", marks=pytest.mark.heavy)],
)
def case(request):
    name, quant = request.param.split("-")
    is_tiny = name == "tiny"
    folder = tiny_model("llama") if is_tiny else hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    case = Case(("-m", folder) + (() if quant == "float" else ("--quant", quant)), is_tiny)
    with case.serve("-t", 1, *NO_DRAFTS) as server:
        text = TRAINING_TEXT[:380] if is_tiny else LIST
        case.prompt = server.post("/tokenize", content=text)["tokens"]
        assert len(case.prompt) > 70  # more than a page
        # Random weights repeat nothing: drafts are right only if few tokens are likely.
        case.biases = [[token, 6.0] for token in (40, 50, 60)] if is_tiny else []
        reply = case.ask(server)
        assert reply["timings"]["cache_n"] == 0
        assert len(reply["tokens"]) == len(reply["completion_probabilities"]) == N_PREDICT
        assert case.ask(server, seed=6)["tokens"] != reply["tokens"]
    case.wanted = (reply["tokens"], reply["completion_probabilities"])
    return case


@pytest.mark.parametrize(
    "args",
    [
        ("-t", 2),
        ("-t", 3, "--exact-threads", "-b", 1),
        ("-t", 2, "-b", 64, "-ub", 7),
        ("-t", 1, "-b", 33, "-np", 1),
    ],
    ids=lambda args: "".join(map(str, args)),
)
def test_threads_and_batch_sizes(case, args):
    with case.serve(*args) as server:
        case.check(server)


@pytest.mark.parametrize("isa", ["scalar", "avx2", "avx512"])
def test_instruction_sets(case, isa):
    env = {"LOCKSTEP_ISA": isa}
    command = [LOCKSTEP, "run", "-m", tiny_model("llama"), "-p", "a", "-n", "1"]
    probe = subprocess.run(command, env=os.environ | env, capture_output=True)
    if b"this CPU lacks" in probe.stderr:
        pytest.skip(f"this CPU lacks {isa}")
    with case.serve(env=env) as server:
        assert f"({isa})" in server.log()
        case.check(server)


def test_partial_then_full_cache_hits(case):
    for n_shared in (1, 63, 64, 65) if case.is_tiny else (65,):
        with case.serve() as server:
            other = case.prompt[:n_shared] + [case.prompt[n_shared] + 1] * 10
            case.ask(server, prompt=other, n_predict=3)
            assert case.check(server)["cache_n"] == n_shared
            assert case.check(server)["cache_n"] == len(case.prompt) - 1


def test_a_hit_on_generated_tokens(case):
    """State that decoding and verifying wrote equals that of a prompt."""
    with case.serve(*FIXED_DRAFTS) as server:
        case.check(server)
        tokens, probabilities = case.wanted
        reply = case.ask(server, prompt=case.prompt + tokens[:-1], n_predict=1)
        assert reply["timings"]["prompt_n"] == 1
        cold = case.ask(server, prompt=case.prompt + tokens[:-1], n_predict=1, cache_prompt=False)
        assert cold["timings"]["cache_n"] == 0
    for got in (reply, cold):
        assert (
            got["completion_probabilities"][0]["top_logprobs"] == probabilities[-1]["top_logprobs"]
        )


def test_three_other_running_requests(case):
    with case.serve(*long_context(16384), "-np", 4) as server, contextlib.ExitStack() as stack:
        streams = []
        for n in range(3):
            prompt = case.prompt[: 1 + 20 * n] + [100 + n]
            body = {"prompt": prompt, "ignore_eos": True, "stream": True}
            connection = server.send("POST", "/completion", body)
            stack.callback(connection.close)
            streams.append(read_events(connection.getresponse()))
        for stream in streams:
            next(stream)
        case.check(server)
        # The server logs each request that ends: only this one has.
        server.wait_for_log(r" reused, ")
        assert server.log().count(" reused, ") == 1, server.log()


def test_requests_that_overfill_the_pool(case):
    n_requests = 16 if case.is_tiny else 4  # enough that they overlap
    with case.serve("-c", len(case.prompt) + N_PREDICT, "--verbose") as server:
        replies = case.ask(server, prompt=[case.prompt] * n_requests, cache_prompt=False)
        assert "memory is short" in server.log()
    got = [(reply["tokens"], reply["completion_probabilities"]) for reply in replies]
    assert got == [case.wanted] * n_requests


def test_drafts_both_accepted_and_rejected(case):
    with case.serve(*FIXED_DRAFTS) as server:
        timings = case.check(server)
    assert 0 < timings["draft_n_accepted"] < timings["draft_n"]


def test_no_drafts(case):
    with case.serve(*NO_DRAFTS) as server:
        assert case.check(server).get("draft_n", 0) == 0
