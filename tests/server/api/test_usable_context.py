"""A request has the context that is advertised, however much room -c makes for others."""

import pytest
from support.server import Server

TRAINED = 128
SHORT = ["--override-kv", f".context_length=int:{TRAINED}", "-c", 1024, "-t", 1]
ADVICE = "--rope-scaling yarn --rope-scale"
CHAT = {"messages": [{"role": "user", "content": "z " * 200}], "max_tokens": 2}


@pytest.fixture(scope="module")
def short(model):
    with Server("-m", model, *SHORT) as server:
        yield server


def complete(server, prompt, **fields):
    return server.request("POST", "/completion", {"prompt": prompt, "n_predict": 1} | fields)


@pytest.mark.parametrize(
    ("flags", "n_usable"),
    [
        ("", TRAINED),
        ("--rope-scaling yarn --rope-scale 2", 2 * TRAINED),
        ("--rope-scale 3", 3 * TRAINED),
        ("--rope-freq-scale 0.25", 4 * TRAINED),
        ("--rope-scaling none --rope-scale 2", TRAINED),
        ("--rope-scale 100", 1024),
        ("--override-kv .rope.scaling.factor=float:8", TRAINED),  # as Gemma 3's files have it
    ],
)
def test_a_prompt_is_held_to_what_is_advertised(model, flags, n_usable):
    with Server("-m", model, *SHORT, *flags.split()) as server:
        assert server.get("/props")["default_generation_settings"]["n_ctx"] == n_usable
        assert {slot["n_ctx"] for slot in server.get("/slots")} == {n_usable}
        assert complete(server, [7] * (n_usable - 1))[0] == 200
        status, reply = complete(server, [7] * n_usable)
        error = reply["error"]
        assert (status, error["type"]) == (400, "exceed_context_size_error")
        assert error["n_ctx"] == error["n_prompt_tokens"] == n_usable
        assert (ADVICE in error["message"]) == (n_usable < 1024)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/v1/chat/completions", CHAT, f"context size ({TRAINED} tokens)"),
        ("/v1/messages", CHAT, f"tokens > {TRAINED} maximum"),
        ("/v1/responses", {"input": CHAT["messages"]}, ADVICE),
    ],
)
def test_each_protocol_gives_its_context_error(short, path, body, words):
    status, reply = short.request("POST", path, body)
    assert status == 400 and words in reply["error"]["message"]


def test_a_reply_ends_there(short):
    _, reply = complete(short, [7] * 100, n_predict=-1, ignore_eos=True)
    assert reply["truncated"] and reply["tokens_predicted"] == TRAINED - 100


def test_a_shift_comes_there(model):
    def shifted(*flags):
        with Server("-m", model, *SHORT, "--context-shift", *flags) as server:
            return complete(server, [7] * 100, n_predict=200, ignore_eos=True, seed=1)[1]

    roomy, tight = shifted(), shifted("-c", TRAINED)
    assert roomy["timings"]["context_shifts"] == tight["timings"]["context_shifts"] > 1
    assert roomy["content"] == tight["content"]


def test_the_rest_of_the_context_keeps_other_conversations(model):
    prompts = [[token] * 100 for token in range(10, 16)]
    with Server("-m", model, *SHORT, "--cache-ram", 0) as server:
        replies = [complete(server, prompt)[1] for prompt in prompts * 2]
    assert [reply["timings"]["cache_n"] for reply in replies] == [0] * 6 + [99] * 6
