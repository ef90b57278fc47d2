"""A prompt that is far too long is refused without being counted to its end."""

import pytest

ENOUGH_TOKENS = 2 * 1024 + 65536


def check_refusal(server, path, body):
    status, reply = server.request("POST", path, body)
    assert status == 400 and "counting stopped" in reply["error"]["message"], reply
    if path == "/v1/messages":
        assert reply["error"]["message"].startswith("prompt is too long: ")
    elif path == "/v1/responses":
        assert reply["error"]["code"] == "context_length_exceeded"
    else:
        assert reply["error"]["type"] == "exceed_context_size_error"
        assert ENOUGH_TOKENS < reply["error"]["n_prompt_tokens"] < 5 * ENOUGH_TOKENS


@pytest.mark.parametrize("path", ["/completion", "/v1/completions"])
@pytest.mark.parametrize("unit", "a 7")
def test_a_raw_prompt_is_not_counted_to_its_end(server, path, unit):
    check_refusal(server, path, {"prompt": unit * 8_000_000})


def test_a_prompt_that_is_somewhat_too_long_is_counted_exactly(server, tokenizer):
    text = "7" * 60_000
    _, reply = server.request("POST", "/completion", {"prompt": text})
    assert reply["error"]["n_prompt_tokens"] == len(tokenizer.encode(text).ids)


@pytest.mark.parametrize("unit", ["a", " ", "e", "the", "\n", "α", "\u1100\u1161\u11a8"])
def test_a_long_word_has_the_reference_tokens(server, tokenizer, unit):
    text = "x" + unit * 20_001 + "ing"
    assert server.post("/tokenize", content=text)["tokens"] == tokenizer.encode(text).ids


def chat_body(text):
    return {"messages": [{"role": "user", "content": text}], "input": text, "max_tokens": 1}


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_a_conversation_is_not_counted_to_its_end(server, path):
    check_refusal(server, path, chat_body("a" * 8_000_000))


@pytest.mark.heavy
def test_a_conversation_that_is_too_long_to_render_gets_the_same_error(server):
    body = {"messages": [{"role": "user", "content": "a" * 70_000_000}]}
    check_refusal(server, "/v1/chat/completions", body)


def test_text_that_the_template_drops_does_not_count(server):
    old = {"role": "assistant", "content": "Hi", "reasoning_content": "a" * 8_000_000}
    ask = {"role": "user", "content": "Hi"}
    reply = server.post("/v1/chat/completions", messages=[ask, old, ask], max_tokens=1)
    assert reply["usage"]["prompt_tokens"] < 100


def test_a_count_of_tokens_is_whole(server):
    reply = server.post("/v1/messages/count_tokens", chat_body("7" * 6 * ENOUGH_TOKENS))
    assert reply["input_tokens"] > 6 * ENOUGH_TOKENS
