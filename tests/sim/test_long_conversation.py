"""A recurrent model's conversation past 131,072 tokens, restored where other servers fail."""

import subprocess

import numpy as np
import pytest
from minimal_model import FIRST_WORD_TOKEN, model_path
from support.places import tool
from support.server import Server

RESTORES = [middle + step for middle in (16_384, 43_687, 106_451) for step in (-1, 0, 1)]
N_TOKENS = 131_200
N_TOP = 8


def uninterrupted(model, tokens, lengths, folder):
    """The likeliest tokens after each length, from one pass that restores nothing."""
    path = folder / "tokens"
    np.array([*tokens, 0], np.uint32).tofile(path)
    command = [tool("score_tool"), model, path, *map(str, [N_TOP, *lengths])]
    lines = subprocess.check_output(command, text=True).splitlines()
    return {
        length: [
            (int(token), np.float32(float.fromhex(logprob)))
            for token, logprob in zip(words[::2], words[1::2], strict=True)
        ]
        for length, words in zip(lengths, map(str.split, lines), strict=True)
    }


@pytest.mark.heavy
def test_restores_in_a_long_conversation_give_the_bits_of_an_uninterrupted_run(tmp_path):
    model = model_path("recurrent", tmp_path)
    rng = np.random.default_rng(0)
    tokens = rng.integers(FIRST_WORD_TOKEN, FIRST_WORD_TOKEN + 400, N_TOKENS).tolist()
    turns = [*RESTORES, 131_071, 131_072, 131_073, N_TOKENS]
    wanted = uninterrupted(model, tokens, sorted({*turns, *(n + 1 for n in RESTORES)}), tmp_path)

    # With less room, a checkpoint that saves a single token is rightly the first to go.
    with Server("-m", model, "--ctx-checkpoints", 256) as server:

        def check(length, n_reused):
            reply = server.post("/completion", prompt=tokens[:length], n_predict=1, n_probs=N_TOP)
            assert reply["timings"]["cache_n"] == n_reused
            assert reply["timings"]["prompt_n"] == length - n_reused
            (position,) = reply["completion_probabilities"]
            top = [
                (entry["id"], np.float32(entry["logprob"])) for entry in position["top_logprobs"]
            ]
            assert len(top) == N_TOP and top == wanted[length]

        for before, length in zip([0, *turns], turns, strict=False):
            check(length, before)
        for n_kept in reversed(RESTORES):
            check(n_kept + 1, n_kept)
        check(N_TOKENS, N_TOKENS - 1)
