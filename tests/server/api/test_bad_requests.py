"""Each bad request gets a 4xx that says what is wrong, and the server goes on."""

import pytest

CHAT, TEXT, NATIVE = "/v1/chat/completions", "/v1/completions", "/completion"
USER = {"role": "user", "content": "Hi"}
GOOD = {"prompt": "Hi", "messages": [USER], "max_tokens": 2, "seed": 1}

WRONG_EVERYWHERE = {
    "temperature": ["hot", True, 1e300],
    "top_k": [1.5, "3", 2**40, 10**30],
    "top_p": [-0.1, 1.1],
    "min_p": [[], 2],
    "repeat_penalty": [0],
    "repeat_last_n": [-2],
    "presence_penalty": [{}],
    "frequency_penalty": ["1"],
    "seed": ["x", 0.5],
    "max_tokens": [-5, "9"],
    "max_completion_tokens": [False],
    "n_predict": [-3],
    "n": [0, 129],
    "n_probs": [-1],
    "model": [5],
    "stream": ["yes"],
    "stream_options": [True],
    "ignore_eos": [1],
    "cache_prompt": ["no"],
    "return_tokens": [0],
    "response_format": ["json", {"type": "xml"}],
    "grammar": [5],
    "json_schema": ["{}"],
    "speculative.n_max": [-1],
    "speculative.p_min": [2],
    "stop": [5, ["a", 5]],
    "logit_bias": [5, [5], [[512, 1]], [[-1, 1]], [[1, True]], [[1, 1e300]], {"9" * 30: 1}],
}
WRONG = [
    (path, name, value)
    for name, values in WRONG_EVERYWHERE.items()
    for value in values
    for path in (CHAT, NATIVE)
] + [
    *[(NATIVE, "prompt", v) for v in (None, 5, "", [], [512], [-1], [1.5], [[1], {}], [[[1]]])],
    (TEXT, "prompt", ["a"] * 1025),
    (TEXT, "logprobs", "2"),
    *[(CHAT, "messages", v) for v in (None, "Hi", [], ["Hi"], [{"content": "Hi"}])],
    *[(CHAT, "messages", [USER | {"content": v}]) for v in (None, 5, [5], [{"type": "text"}])],
    *[(CHAT, "messages", [USER | {"tool_calls": v}]) for v in ({}, [5], [{"function": {}}])],
    (CHAT, "logprobs", 1),
    (CHAT, "top_logprobs", -1),
    (CHAT, "tools", {}),
    (CHAT, "tools", ["add"]),
    (CHAT, "tool_choice", "maybe"),
    (CHAT, "tool_choice", {"type": "function"}),
    (CHAT, "tools", [{"type": "function", "function": {}}]),
    (CHAT, "parallel_tool_calls", "no"),
    (CHAT, "reasoning_effort", 3),
    (CHAT, "reasoning_format", "loud"),
    (CHAT, "thinking", True),
    (CHAT, "chat_template_kwargs", []),
    (NATIVE, "json_schema", {"$ref": "#/nowhere"}),
    (NATIVE, "grammar", "root ::= missing"),
    (NATIVE, "grammar_lazy", True),
    (NATIVE, "post_sampling_probs", "yes"),
    (NATIVE, "response_fields", [1]),
    ("/tokenize", "content", 5),
    ("/tokenize", "with_pieces", "yes"),
    ("/detokenize", "tokens", "abc"),
    ("/detokenize", "tokens", ["abc"]),
    ("/detokenize", "tokens", [512]),
]
UNSUPPORTED = [
    (TEXT, "echo", True),
    (TEXT, "suffix", "end"),
    (TEXT, "best_of", 2),
]


def refusal(server, path, body, status=400, method="POST"):
    got, reply = server.request(method, path, body)
    assert got == status, reply
    assert reply["error"]["code"] == status
    assert server.get("/health") == {"status": "ok"}
    return reply["error"]


@pytest.mark.parametrize(("path", "name", "value"), WRONG)
def test_a_wrong_field_is_named(server, path, name, value):
    error = refusal(server, path, GOOD | {"stream": True, name: value})
    assert error["type"] == "invalid_request_error" and name in error["message"]


@pytest.mark.parametrize(("path", "name", "value"), UNSUPPORTED)
def test_what_cannot_be_honoured_is_refused(server, path, name, value):
    error = refusal(server, path, GOOD | {name: value})
    assert error["type"] == "not_supported_error"
    assert name in error["message"] and "not supported" in error["message"]


@pytest.mark.parametrize(
    ("name", "at_limit", "past_limit"),
    [
        ("stop", ["\1"] * 512, ["\1"] * 513),
        ("stop", "\1" * 32768, ["\1" * 32768, "\2"]),
        ("logit_bias", [["\1" * 8192, 1]], [["\1" * 8192, 1], [5, 1]]),
    ],
    ids=["strings", "bytes", "biases"],
)
def test_what_each_reply_copies_is_limited_over_all_replies(server, name, at_limit, past_limit):
    many = GOOD | {"prompt": ["a", "b"], "n": 64, "max_tokens": 1}
    assert len(server.post(NATIVE, many | {name: at_limit})) == 128
    assert server.post(NATIVE, GOOD | {name: past_limit})["stop"]
    error = refusal(server, NATIVE, many | {name: past_limit})
    assert error["type"] == "invalid_request_error"
    assert f"'{name}'" in error["message"] and "128 replies" in error["message"]


def test_alternatives_are_limited_over_all_replies(server):
    many = GOOD | {"prompt": ["a"] * 8, "n": 128, "n_probs": 10**6}
    assert "512 alternatives" in refusal(server, NATIVE, many)["message"]


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"null", b'{"prompt": "a"} x', b"\xff\0", b"[" * 10**5], ids=len
)
def test_a_body_that_is_not_a_json_object(server, body):
    assert "JSON" in refusal(server, NATIVE, body)["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long(server, stream):
    error = refusal(server, NATIVE, {"prompt": [[9], [9] * 1500], "stream": stream})
    assert error["type"] == "exceed_context_size_error"
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (1500, 1024)


def test_unknown_routes_and_methods(server):
    assert "/nothing" in refusal(server, "/nothing", None, 404, "GET")["message"]
    assert "POST" in refusal(server, NATIVE, None, 405, "GET")["message"]


@pytest.mark.parametrize("path", [CHAT, TEXT, NATIVE])
def test_unknown_null_and_neutral_fields_are_ignored(server, path):
    def result(fields):
        reply = server.post(path, fields | GOOD)
        return reply.get("choices", reply.get("content"))

    nulls = dict.fromkeys([*WRONG_EVERYWHERE, "tools", "tool_choice", "grammar", "logprobs"])
    neutral = {"user": [1], "grammar": "", "response_format": {"type": "text"}, "top_k": 40.0}
    assert result(nulls) == result(neutral) == result({})
