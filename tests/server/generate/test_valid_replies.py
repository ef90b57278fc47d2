"""A reply to a schema or a strict tool is valid, or ends with an error that names the fault."""

import itertools
import json

import anthropic
import openai
import pytest
from support.protocols import CLIENTS
from support.schemas import record
from support.voices import VOICES

# No grammar can keep unbounded integers apart.
SCHEMA = record(ids={"type": "array", "items": {"type": "integer"}, "uniqueItems": True})
GOOD, BAD = {"ids": [1, 2]}, {"ids": [1, 1, 1, 1]}
CAUSE = '[1,1,1,1] at /ids breaks "uniqueItems": true'
ASK = [{"role": "user", "content": "Go."}]
THINK = {"thinking": {"type": "adaptive"}}
QWEN = VOICES["qwen3"]
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}

each_protocol = pytest.mark.parametrize("protocol", CLIENTS)
each_way = pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])


def strict_tools(client):
    tool = client.declare("pick", SCHEMA)
    tool.get("function", tool)["strict"] = True
    return [tool]


def failure_of(server, path, status=500, **body):
    """The error's message, and the events before it."""
    connection = server.send("POST", path, body)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    assert response.status == (200 if body.get("stream") else status), text
    lines = [line.removeprefix("data: ") for line in text.splitlines()]
    *events, last = [json.loads(line) for line in lines if line.startswith("{")]
    return last.get("response", last)["error"]["message"], events


def conversation(protocol):
    return (
        {"input": ASK} if protocol == "responses" else {"messages": ASK, "max_tokens": 500} | THINK
    )


@each_way
@each_protocol
def test_an_answer_is_valid_or_an_error(scripted, protocol, is_streamed):
    server = scripted()
    with CLIENTS[protocol](server, is_streamed, {}) as client:
        fields = client.schema(SCHEMA)
        server.play(QWEN.reply(json.dumps(GOOD)), QWEN.reply(json.dumps(BAD)))
        assert json.loads(client.say("Go.", **fields).text) == GOOD
    fields |= conversation(protocol)
    message, _ = failure_of(server, PATHS[protocol], stream=is_streamed, **fields)
    assert message == f"the reply does not satisfy its schema: {CAUSE}"


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4", "gpt-oss"])
@each_way
@each_protocol
def test_a_strict_call_is_valid_or_never_whole(scripted, protocol, is_streamed, family):
    server, voice = scripted(family), VOICES[family]
    server.play(*[voice.reply("", ("pick", arguments)) for arguments in [GOOD, BAD, BAD]])
    with CLIENTS[protocol](server, is_streamed, {"pick": SCHEMA}) as client:
        tools = strict_tools(client)
        assert client.say("Go.", tools=tools).calls[0][2] == GOOD
        client.history = []
        assert client.say("Go.").calls[0][2] == BAD  # as the tool is not strict
    fields = conversation(protocol) | {"tools": tools, "stream": is_streamed}
    message, events = failure_of(server, PATHS[protocol], **fields)
    assert message == f"the tool 'pick': the call does not satisfy its schema: {CAUSE}"
    if is_streamed:
        sent = "".join(map(arguments_in, events))
        assert sent.startswith('{"ids"') and "}" not in sent
        from_the_call = itertools.dropwhile(lambda event: not arguments_in(event), events)
        kinds = [event.get("type", "") for event in from_the_call]
        assert not [kind for kind in kinds if kind.endswith((".done", "_stop", "completed"))]


def arguments_in(event):
    if "choices" in event:
        [choice] = event["choices"]
        assert choice["finish_reason"] is None
        return "".join(c["function"]["arguments"] for c in choice["delta"].get("tool_calls", []))
    if event["type"] == "response.function_call_arguments.delta":
        return event["delta"]
    return event["delta"].get("partial_json", "") if event["type"] == "content_block_delta" else ""


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_the_sdks_raise_in_a_stream(scripted, protocol):
    server = scripted()
    server.play(QWEN.reply("", ("pick", BAD)))
    with (
        CLIENTS[protocol](server, True, {}) as client,
        pytest.raises((openai.APIError, anthropic.APIError), match="uniqueItems"),
    ):
        client.say("Go.", tools=strict_tools(client))


def test_a_call_that_no_grammar_held_is_checked_too(scripted):
    server = scripted()
    tools = [{"function": {"name": "pick", "parameters": SCHEMA, "strict": True}}]
    for name, cause in [("pick", 'breaks "required": "ids"'), ("other", "not in 'tools'")]:
        call = json.dumps({"name": name, "arguments": {}})
        server.play(f"<think>\nHm.\n<tool_call>\n{call}\n</tool_call><|im_end|>")
        assert cause in failure_of(server, PATHS["chat"], messages=ASK, tools=tools)[0]


@pytest.mark.parametrize("family", ["qwen3", "gemma4", "gpt-oss"])
@pytest.mark.parametrize("layout", ["none", "deepseek-legacy"])
def test_reasoning_in_the_text_is_not_part_of_the_value(scripted, family, layout):
    server = scripted(family)
    server.play(*[VOICES[family].reply(json.dumps(value)) for value in [GOOD, BAD]])
    fields = {"messages": ASK, "json_schema": SCHEMA, "reasoning_format": layout}
    text = server.post(PATHS["chat"], **fields)["choices"][0]["message"]["content"]
    assert "Let me think." in text and text.endswith(json.dumps(GOOD))
    assert CAUSE in failure_of(server, PATHS["chat"], **fields)[0]


def test_a_continued_message_is_part_of_the_value(scripted):
    server = scripted()
    server.play(" 2]}<|im_end|>", " 1, 1, 1]}<|im_end|>")
    messages = [*ASK, {"role": "assistant", "content": '{"ids": [1,'}]
    fields = {"messages": messages, "json_schema": SCHEMA}
    assert server.post(PATHS["chat"], **fields)["choices"][0]["finish_reason"] == "stop"
    assert CAUSE in failure_of(server, PATHS["chat"], **fields)[0]


def test_a_limit_is_reported_as_one_and_a_stop_string_is_no_excuse(scripted):
    server = scripted()
    server.play(*[QWEN.reply(json.dumps(GOOD))] * 2)
    fields = {"messages": ASK, "json_schema": SCHEMA}
    [choice] = server.post(PATHS["chat"], max_tokens=14, **fields)["choices"]
    assert choice["finish_reason"] == "length"
    message, _ = failure_of(server, PATHS["chat"], stop=["]"], **fields)
    assert message.startswith("at a stop string: the reply is not whole JSON")


def test_a_schema_in_an_unusual_place_is_used_or_refused(scripted):
    server = scripted()
    for fields in [
        {"json_schema": SCHEMA, "response_format": {"type": "json_object"}},
        {"json_schema": SCHEMA, "response_format": {"type": "json_object", "schema": SCHEMA}},
        {"response_format": {"json_schema": {"schema": SCHEMA}}},
    ]:
        server.play(QWEN.reply(json.dumps(BAD)))
        assert CAUSE in failure_of(server, PATHS["chat"], messages=ASK, **fields)[0]
    for fields, cause in [
        ({"response_format": {"type": "json_schema", "json_schema": SCHEMA}}, "json_schema.schema"),
        ({"json_schema": SCHEMA, "response_format": {"schema": {}}}, "different schemas"),
        ({"json_schema": {"minimum": "10"}}, "#/minimum: must be a number, not a string"),
    ]:
        assert cause in failure_of(server, PATHS["chat"], 400, messages=ASK, **fields)[0]


@each_way
@pytest.mark.parametrize("path", ["/completion", "/v1/completions"])
def test_a_raw_completion_is_valid_or_an_error(scripted, path, is_streamed):
    server = scripted()
    lazy = {"grammar_lazy": True, "grammar_triggers": [{"value": '{"ids"'}]}
    for prose, more in [("", {}), ("Here:\n", lazy)]:
        server.play(*[f"{prose}{json.dumps(value)}<|im_end|>" for value in [GOOD, BAD]])
        fields = {"prompt": "Go.", "json_schema": SCHEMA, "max_tokens": 100} | more
        reply = server.post(path, **fields)
        text = reply["choices"][0]["text"] if "choices" in reply else reply["content"]
        assert text == prose + json.dumps(GOOD)
        message, _ = failure_of(server, path, stream=is_streamed, **fields)
        assert message == f"the reply does not satisfy its schema: {CAUSE}"
