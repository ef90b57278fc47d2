"""What is particular to the Messages API, and to what Claude Code sends."""

import pytest
from support.places import shared_data
from support.server import Server
from support.voices import VOICES, each_family

PATH = "/v1/messages"
USER = {"role": "user", "content": "Hi"}
THINK = {"thinking": {"type": "adaptive"}}
QWEN = VOICES["qwen3"]
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}}


def text(words):
    return {"type": "text", "text": words}


def test_the_events_of_a_stream(scripted):
    server = scripted()
    server.play(*[QWEN.reply("Yes.", ("count", {"n": 5}), thought="Hm.")] * 2)
    body = {"messages": [USER], "tools": [{"name": "count", "input_schema": COUNT}]}
    whole = server.post(PATH, body)
    start, *events, end, stop = server.stream(PATH, body)
    steps = [(e["index"], e.get("delta", e.get("content_block", e))["type"]) for e in events]
    assert list(dict.fromkeys(steps)) == [
        *[(0, k) for k in ("thinking", "thinking_delta", "signature_delta", "content_block_stop")],
        *[(1, k) for k in ("text", "text_delta", "content_block_stop")],
        *[(2, k) for k in ("tool_use", "input_json_delta", "content_block_stop")],
    ]
    assert steps.count((2, "input_json_delta")) > 2
    assert [e["type"] for e in (start, end, stop)] == [
        f"message_{word}" for word in ("start", "delta", "stop")
    ]
    n_prompt = whole["usage"]["input_tokens"] + whole["usage"]["cache_read_input_tokens"]
    for usage in start["message"]["usage"], end["usage"]:
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, n_prompt - 1)
    assert end["usage"]["output_tokens"] == whole["usage"]["output_tokens"]


def test_a_stop_sequence_is_named(scripted):
    server = scripted("qwen3-coder")
    server.play("One, two, three.")
    reply = server.post(PATH, messages=[USER], stop_sequences=["four", ", three"])
    assert reply["content"] == [text("One, two")]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", ", three")


@each_family
def test_a_stop_sequence_ends_only_the_answer(scripted, family):
    server, voice = scripted(family), VOICES[family]
    thought = "I will write END.\n\nThen more."
    body = {"messages": [USER], "stop_sequences": ["END", "\n\n", "final", "think"]} | THINK
    for said, kept, stop in [("One END two", "One ", "END"), ("One EN", "One EN", None)]:
        server.play(*[voice.reply(said, thought=thought)] * 2)
        reply = server.post(PATH, body)
        assert reply["content"][-1] == text(kept) and reply["stop_sequence"] == stop
        assert not voice.thinks or reply["content"][0]["thinking"] == thought
        deltas = [event.get("delta", {}) for event in server.stream(PATH, body)]
        assert "".join(delta.get("text", "") for delta in deltas) == kept
        assert deltas[-2]["stop_sequence"] == stop


def test_a_stop_sequence_of_white_space_ends_the_answer_at_once(scripted):
    server = scripted()
    server.play(QWEN.reply("One" + "\n" * 400 + "two"))
    reply = server.post(PATH, THINK, messages=[USER], stop_sequences=["\n\n"])
    assert reply["content"][-1] == text("One") and reply["usage"]["output_tokens"] < 20


def test_text_that_might_begin_a_stop_sequence_comes_before_the_call(scripted):
    server = scripted()
    server.play(QWEN.reply("One EN", ("count", {"n": 5})))
    tools = [{"name": "count", "input_schema": COUNT}]
    reply = server.post(PATH, THINK, messages=[USER], tools=tools, stop_sequences=["END", "5"])
    assert reply["content"][1] == text("One EN") and reply["content"][2]["input"] == {"n": 5}


def test_the_model_sees_failures_and_the_text_of_documents(scripted):
    server = scripted()
    server.play(QWEN.reply("Fine."))
    call = {"type": "tool_use", "id": "1", "name": "count", "input": {}}
    blocks = [
        {"type": "tool_result", "tool_use_id": "1", "is_error": True},
        {"type": "document", "source": {"type": "content", "content": [text("Inside.")]}},
        {
            "type": "search_result",
            "title": "Title",
            "source": "Source",
            "content": [text("Found.")],
        },
    ]
    turns = [USER, {"role": "assistant", "content": [call]}, {"role": "user", "content": blocks}]
    server.post(PATH, messages=turns)
    assert "<tool_response>\nError:\n" in server.turns[0].prompt
    assert "Inside.\nTitle\nSource\nFound." in server.turns[0].prompt


def test_a_final_assistant_message_is_continued(scripted):
    server = scripted("qwen3-coder")
    server.play(" is blue.")
    reply = server.post(PATH, messages=[USER, {"role": "assistant", "content": "The sky"}])
    assert server.turns[0].prompt.endswith("assistant\nThe sky")
    assert reply["content"] == [text(" is blue.")]


@each_family
def test_the_billing_line_and_late_system_messages_leave_the_cache_whole(scripted, family):
    server, voice = scripted(family), VOICES[family]
    server.play(*[voice.reply("", ("count", {"n": n})) for n in range(3)])
    messages = [USER, {"role": "system", "content": "The date is today."}]
    for n in range(3):
        reply = server.post(
            PATH,
            system=[text(f"x-anthropic-billing-header: cch={n};"), text("You are an agent.")],
            messages=messages,
            tools=[{"name": "count", "input_schema": COUNT}],
            thinking={"type": "adaptive"},
        )
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "ok"}
        messages += [
            {"role": "assistant", "content": reply["content"]},
            {"role": "user", "content": [result, text(f"<system-reminder>R{n}</system-reminder>")]},
            {"role": "system", "content": [text(f"Note {n}.")]},
        ]
    first, second, third = server.turns
    assert "You are an agent." in first.prompt and "The date is today." in first.prompt
    assert "billing" not in first.prompt
    for n, (before, turn) in enumerate([(first, second), (second, third)]):
        assert turn.follows(before)
        assert f"R{n}" in turn.computed and f"Note {n}." in turn.computed


@pytest.mark.parametrize("way", ["tool_reference", "tool_addition", "tool_definition"])
def test_a_tool_that_is_loaded_late_leaves_the_cache_whole(scripted, way):
    server, voice = scripted("qwen3-coder"), VOICES["qwen3-coder"]
    server.play(voice.reply("", ("search", {})), voice.reply("", ("count", {"n": 5})))
    tools = [{"name": "search", "input_schema": {}}, {"type": "web_search_20250305", "name": "web"}]
    late = {"name": "count", "input_schema": COUNT, "defer_loading": True}
    task = USER | {"content": way}
    (call,) = server.post(PATH, messages=[task], tools=tools)["content"]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": []}
    messages = [task, {"role": "assistant", "content": [call]}, USER | {"content": [result]}]
    if way == "tool_reference":
        result["content"] = [{"type": way, "tool_name": "count"}]
    else:
        by_name = {"type": "tool_reference", "name": "count"}
        added = by_name if way == "tool_addition" else {"type": way, "definition": late}
        messages += [{"role": "system", "content": [{"type": "tool_addition", "tool": added}]}]
    tools += [late] * (way != "tool_definition")
    (call,) = server.post(PATH, messages=messages, tools=tools)["content"]
    assert (call["name"], call["input"]) == ("count", {"n": 5})
    first, second = server.turns
    assert second.follows(first) and '"name":"count"' in second.computed
    assert "web" not in second.prompt


def test_blocks_from_anthropics_own_models_are_accepted(scripted):
    server = scripted()
    server.play(QWEN.reply("Fine."))
    said = [
        {"type": "redacted_thinking", "data": "SECRET"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        text("Found."),
    ]
    document = {"type": "document", "source": {"type": "text", "data": "Plain words."}}
    server.post(
        PATH,
        messages=[USER, {"role": "assistant", "content": said}, USER | {"content": [document]}],
    )
    assert "assistant\nFound.<|im_end|>\n<|im_start|>user\nPlain words.<" in server.turns[0].prompt


def test_the_sdk_lists_the_model(scripted):
    with scripted().anthropic() as client:
        assert [model.display_name for model in client.models.list()] == ["scripted"]


def test_a_request_thinks_only_if_it_or_the_flag_asks(model):
    template = shared_data(f"templates/{VOICES['qwen3'].template}.jinja")
    cases = [{}, THINK, {"reasoning_effort": "low"}]
    for flag, expected in ("auto", [False, True, True]), ("on", [True] * 3):
        flags = "--chat-template-file", template, "--reasoning", flag
        with Server("-m", model, "-c", 256, "-t", 1, *flags) as server:

            def count(fields):
                return server.post("/v1/messages/count_tokens", fields, messages=[USER])

            off = count({"thinking": {"type": "disabled"}})
            assert [count(fields) != off for fields in cases] == expected
