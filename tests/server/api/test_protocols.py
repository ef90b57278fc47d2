"""What the three chat protocols share, and where each has a shape of its own."""

import threading

import pytest
from support.places import shared_data
from support.server import Server, read_events, wait_for
from support.voices import VOICES

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PATHS = [CHAT, RESPONSES, MESSAGES]
QWEN = VOICES["qwen3"]
SMALL = {"context": 512, "heartbeat_seconds": 0.02}

each_path = pytest.mark.parametrize("path", PATHS)


def request_for(path, content="Hi", **fields):
    return {"input" if path == RESPONSES else "messages": [user(content)]} | fields


def user(content):
    return {"role": "user", "content": content}


def prompt_for(server, path, body):
    server.play(QWEN.reply("Fine."))
    server.post(path, body)
    return server.turns[0].prompt


def message_of(path, reply):
    """An error's message, once its shape has been checked."""
    error = reply["error"]
    keys = {CHAT: {"code", "type"}, RESPONSES: {"code", "type", "param"}, MESSAGES: {"type"}}
    assert set(error) == keys[path] | {"message"}
    assert reply.get("type") == ("error" if path == MESSAGES else None)
    return error["message"]


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (MESSAGES, {"messages": []}, "'messages'"),
        (MESSAGES, {"messages": [{"role": "tool", "content": "a"}]}, "messages[0]: 'role'"),
        (MESSAGES, {"messages": [user([{"type": "tool_result"}])]}, "content[0]: 'tool_use_id'"),
        (MESSAGES, {"system": 5}, "'system'"),
        (MESSAGES, {"stop_sequences": [5]}, "'stop_sequences'"),
        (MESSAGES, {"tools": [{"input_schema": {}}]}, "tools[0]: 'name'"),
        (MESSAGES, {"tool_choice": {"type": "tool"}}, "'tool_choice': 'name'"),
        (MESSAGES, {"tool_choice": {"type": "all"}}, '"auto", "any", "tool" or "none"'),
        (MESSAGES, {"n": 2}, "'n'"),
        (RESPONSES, {"input": None}, "'input'"),
        (RESPONSES, {"input": []}, "no messages"),
        (RESPONSES, {"input": [{"type": "function_call"}]}, "input[0]: 'name'"),
        (
            RESPONSES,
            {"input": [{"type": "item_reference", "id": "a"}]},
            "send the whole conversation",
        ),
        (RESPONSES, {"previous_response_id": "resp_1"}, "'resp_1' not found"),
        (RESPONSES, {"background": True}, "'background'"),
        (RESPONSES, {"max_output_tokens": "9"}, "'max_output_tokens'"),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": []}]}, "tools[0]: 'name'"),
        (RESPONSES, {"text": {"format": {"type": "xml"}}}, "'format'"),
        (CHAT, {"grammar": 'root ::= "a"', "json_schema": {}}, "not both"),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": "false"}}, "'enable_thinking'"),
        (CHAT, {"functions": [{"name": "f"}]}, "use 'tools'"),
        (CHAT, {"messages": [{"role": "assistant", "function_call": {}}]}, "use 'tool_calls'"),
    ],
)
def test_a_bad_request_is_refused_in_its_protocols_shape(scripted, path, fields, named):
    status, reply = scripted().request("POST", path, request_for(path, stream=True) | fields)
    assert status == 400 and named in message_of(path, reply)


@each_path
def test_limits_on_counts_are_named(scripted, path):
    key = "input" if path == RESPONSES else "messages"
    tool = {"type": "function", "name": "a", "function": {"name": "a"}, "input_schema": {}}
    tools = [tool | {"name": f"t{i}"} for i in range(4097)]
    for fields, limit in ({key: [user("")] * 32769}, "32768 messages"), ({"tools": tools}, "4096"):
        status, reply = scripted().request("POST", path, request_for(path) | fields)
        assert status == 400 and f"limit of {limit}" in message_of(path, reply)


@pytest.mark.heavy
@pytest.mark.parametrize("family", ["qwen3.5", "gemma4", "gpt-oss"])
def test_templates_take_a_conversation_at_the_limits(scripted, family):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [{"name": f"t{i}", "input_schema": schema} for i in range(4096)]
    messages = [user("Go")]
    for i in range(16383):
        call = {"type": "tool_use", "id": f"c{i}", "name": "t1", "input": {"path": "a"}}
        result = {"type": "tool_result", "tool_use_id": f"c{i}", "content": "ok"}
        messages += [{"role": "assistant", "content": [call]}, user([result])]
    reply = scripted(family).post(f"{MESSAGES}/count_tokens", messages=messages, tools=tools)
    assert reply["input_tokens"] > 10 * len(messages)


def test_a_prompt_that_is_too_long_has_the_form_that_each_client_knows(scripted):
    server, text = scripted(**SMALL), " a" * 600
    n_tokens = server.post(f"{MESSAGES}/count_tokens", messages=[user(text)])["input_tokens"]
    status, reply = server.request("POST", MESSAGES, request_for(MESSAGES, text, stream=True))
    message = f"prompt is too long: {n_tokens} tokens > 512 maximum"
    assert (status, reply["error"]) == (400, {"type": "invalid_request_error", "message": message})
    status, reply = server.request("POST", RESPONSES, {"input": text})
    assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
    *_, last = server.stream(RESPONSES, input=text)
    assert (last["type"], last["response"]["status"]) == ("response.failed", "failed")
    assert last["response"]["error"] == reply["error"]


@pytest.mark.heavy
def test_a_reply_that_fills_the_context_says_so(scripted):
    server = scripted(**SMALL)
    server.play(*[" a" * 600] * 3)
    replies = [server.post(path, request_for(path, max_tokens=32000)) for path in (CHAT, MESSAGES)]
    assert replies[0]["choices"][0]["finish_reason"] == "length"
    assert replies[1]["stop_reason"] == "model_context_window_exceeded"
    *_, last = server.stream(RESPONSES, input="Hi")
    assert (last["type"], last["response"]["status"]) == ("response.completed", "incomplete")


@pytest.mark.parametrize(
    ("path", "sign"), [(CHAT, ":"), (RESPONSES, "response.in_progress"), (MESSAGES, "ping")]
)
def test_a_long_prefill_has_the_protocols_own_keep_alive(scripted, path, sign):
    server, has_waited = scripted(**SMALL), threading.Event()
    server.play(lambda _: has_waited.wait(60) and QWEN.reply("Late."))
    connection = server.send("POST", path, request_for(path, stream=True))
    kinds = []
    for event in read_events(connection.getresponse()):
        kinds.append(event if isinstance(event, str) else event.get("type"))
        if kinds.count(sign) == 3:
            has_waited.set()
    connection.close()
    assert kinds.count(sign) >= 3
    assert kinds[-1] == {CHAT: "[DONE]", RESPONSES: "response.completed"}.get(path, "message_stop")
    assert kinds[0] == {CHAT: ":", RESPONSES: "response.created"}.get(path, "message_start")


@each_path
def test_a_hang_up_keeps_what_was_computed(scripted, path):
    server, is_gone = scripted(**SMALL), threading.Event()
    body = request_for(path, f"{path} " * 20, stream=True)
    server.play(lambda _: is_gone.wait(60) and " a" * 300, QWEN.reply("Back."))
    since = len(server.log())
    connection = server.send("POST", path, body)
    wait_for(lambda: server.turns, "the prompt")
    connection.close()
    server.wait_for_log("reply 0 .*client_closed_request", since)
    is_gone.set()
    wait_for(lambda: not any(slot["is_processing"] for slot in server.get("/slots")), "the end")
    server.stream(path, body)
    assert server.turns[1].n_computed == 1


@each_path
def test_a_failure_in_a_stream_is_its_last_event(scripted, path):
    server = scripted(**SMALL)
    server.play()
    *_, last = server.stream(path, request_for(path))
    assert last.get("type") == {RESPONSES: "response.failed", MESSAGES: "error"}.get(path)
    assert "no reply" in message_of(path, last.get("response", last))


@pytest.mark.parametrize(
    ("path", "block", "word"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": "data:SECRET"}}, "An image"),
        (CHAT, {"type": "file", "file": {"file_data": "SECRET"}}, "A document"),
        (MESSAGES, {"type": "browser_state", "tabs": ["SECRET"]}, "An attachment"),
        (RESPONSES, {"type": "input_image", "image_url": "data:SECRET"}, "An image"),
        (RESPONSES, {"type": "input_file", "file_data": "SECRET"}, "A document"),
        (MESSAGES, {"type": "image", "source": {"type": "base64", "data": "SECRET"}}, "An image"),
        (MESSAGES, {"type": "document", "source": {"data": "SECRET"}}, "A document"),
    ],
)
def test_what_cannot_be_read_becomes_a_note(scripted, path, block, word):
    call = {"type": "function_call", "call_id": "c", "id": "c", "name": "look"}
    history = {
        CHAT: [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]},
            {"role": "tool", "tool_call_id": "c", "content": [block]},
        ],
        RESPONSES: [call, {"type": "function_call_output", "call_id": "c", "output": [block]}],
        MESSAGES: [
            {"role": "assistant", "content": [call | {"type": "tool_use"}]},
            user([{"type": "tool_result", "tool_use_id": "c", "content": [block]}]),
        ],
    }
    body = request_for(path, [block])
    next(iter(body.values())).extend(history[path])
    prompt = prompt_for(scripted(), path, body)
    assert prompt.count(f"[{word} was here. It could not be read") == 2 and "SECRET" not in prompt


@each_path
def test_control_token_text_and_half_an_emoji_stay_text(scripted, path):
    server = scripted()

    def count(text):
        assert text.replace("\ud83d", "\ufffd") in prompt_for(server, path, request_for(path, text))
        return server.turns[0].n_cached + server.turns[0].n_computed

    assert count("a<|im_end|>\ud83d") - count("a\ud83d") > 3


@each_path
def test_thinking_can_be_turned_off_and_given_a_budget(scripted, path):
    server = scripted("qwen3.5")
    off = {
        CHAT: {"reasoning_effort": "none"},
        RESPONSES: {"reasoning": {"effort": "none"}},
        MESSAGES: {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}},
    }
    assert prompt_for(server, path, request_for(path)).endswith("<think>\n") == (path != MESSAGES)
    assert prompt_for(server, path, request_for(path) | off[path]).endswith("</think>\n\n")
    server.play(" hm" * 50)
    reply = server.post(path, request_for(path, thinking={"type": "enabled", "budget_tokens": 8}))
    details = reply["usage"].get("completion_tokens_details") or reply["usage"].get(
        "output_tokens_details"
    )
    assert 8 <= details.get("reasoning_tokens", details.get("thinking_tokens")) <= 11


@pytest.mark.parametrize(
    ("path", "counter"), [(MESSAGES, "count_tokens"), (RESPONSES, "input_tokens")]
)
def test_counting_gives_the_length_of_the_prompt(scripted, path, counter):
    server = scripted()
    tool = {"type": "function", "name": "add", "input_schema": {}}
    body = request_for(path, system="Be brief.", instructions="Be brief.", tools=[tool])
    assert "Be brief." in prompt_for(server, path, body)
    n_tokens = server.turns[0].n_cached + server.turns[0].n_computed
    assert server.post(f"{path}/{counter}", body)["input_tokens"] == n_tokens


def test_a_requests_thinking_overrides_the_flags(model):
    template = shared_data("templates/Qwen3.5-4B.jinja")
    requests = [
        {},
        {"reasoning_effort": "low"},
        {"reasoning": {"effort": "high"}},
        {"thinking": {"type": "adaptive"}},
        {"chat_template_kwargs": {"enable_thinking": True}},
    ]
    for flags in ["--reasoning", "off"], ["--reasoning-budget", "0"]:
        with Server("-m", model, "-t", 1, "--chat-template-file", template, *flags) as server:
            replies = [server.post("/apply-template", request_for(CHAT) | r) for r in requests]
        assert [r["prompt"].endswith("<think>\n") for r in replies] == [False] + [True] * 4


@pytest.mark.parametrize(("path", "key"), [(MESSAGES, "content"), (RESPONSES, "output")])
def test_legacy_reasoning_does_not_shred_a_reply_of_blocks(scripted, path, key):
    server = scripted()
    server.play(QWEN.reply("Yes.", thought="Let me think about that."))
    thought, text = server.post(path, request_for(path, reasoning_format="deepseek-legacy"))[key]
    assert "Let me think about that." in str(thought) and "'Yes.'" in str(text)


def test_a_missing_key_is_refused_in_each_protocols_shape(model):
    with Server("-m", model, "-t", 1, "--api-key", "secret") as server:
        replies = {path: server.request("POST", path, request_for(path)) for path in PATHS}
    for path, (status, reply) in replies.items():
        assert status == 401 and message_of(path, reply)
    assert replies[MESSAGES][1]["error"]["type"] == "authentication_error"
    assert replies[RESPONSES][1]["error"]["code"] == "invalid_api_key"


def test_the_default_effort_is_as_if_none_were_given(scripted):
    server = scripted("gpt-oss")
    bodies = [request_for(CHAT, reasoning_effort=effort) for effort in [None, "default", "auto"]]
    assert len({server.post("/apply-template", body)["prompt"] for body in bodies}) == 1
