"""What is particular to the Responses API, and to what Codex sends."""

import json

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter
from support.voices import VOICES, each_family

PATH = "/v1/responses"
USER = {"role": "user", "content": "Hi"}
QWEN = VOICES["qwen3"]
COUNT = {
    "type": "function",
    "name": "count",
    "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
    "strict": False,
}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
PATCH = {"type": "custom", "name": "patch", "description": "Edits.", "format": GRAMMAR}
RAW = '*** Begin\n+\t"é\\n" 🦀 \\u0041\n*** End\n'


def joined(events, kind):
    return "".join(event["delta"] for event in events if event["type"] == f"response.{kind}.delta")


def without_ids(items):
    return [{key: item[key] for key in item if not key.endswith("id")} for item in items]


def test_the_events_of_a_stream(scripted):
    server = scripted()
    calls = ("count", {"n": 5}), ("patch", {"input": RAW})
    server.play(*[QWEN.reply("Yes.", *calls, thought="Hm.")] * 2)
    whole = server.post(PATH, input="Hi", tools=[COUNT, PATCH])
    events = server.stream(PATH, input="Hi", tools=[COUNT, PATCH])
    adapter = TypeAdapter(ResponseStreamEvent)
    assert [adapter.validate_python(e).sequence_number for e in events] == list(range(len(events)))

    def item(kind, has_parts):
        inside = [f"{kind}.delta", f"{kind}.done"]
        inside = ["content_part.added", *inside, "content_part.done"] if has_parts else inside
        return ["output_item.added", *inside, "output_item.done"]

    steps = dict.fromkeys((e.get("output_index"), e["type"].partition(".")[2]) for e in events)
    assert [kind for _, kind in steps] == [
        "created",
        "in_progress",
        *item("reasoning_text", True),
        *item("output_text", True),
        *item("function_call_arguments", False),
        *item("custom_tool_call_input", False),
        "completed",
    ]
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    assert without_ids(done) == without_ids(whole["output"])
    assert (joined(events, "reasoning_text"), joined(events, "output_text")) == ("Hm.", "Yes.")
    assert joined(events, "function_call_arguments") == done[2]["arguments"]
    assert joined(events, "custom_tool_call_input") == done[3]["input"] == RAW


def test_a_custom_tools_text_is_whole_however_its_escapes_are_cut(scripted):
    server = scripted()
    escaped = QWEN.reply("", ("patch", {"input": "X"})).replace('"X"', json.dumps(RAW))
    server.play(escaped)
    events = server.stream(PATH, input="Hi", tools=[PATCH])
    assert "\\ud83e" in escaped and joined(events, "custom_tool_call_input") == RAW


def test_codex_is_not_told_to_run_a_custom_call_that_was_cut_off(scripted):
    server = scripted()
    server.play(QWEN.reply("", ("patch", {"input": "rm -r /tmp/" + "a/" * 200})))
    events = server.stream(PATH, input="Hi", tools=[PATCH], n_predict=60)
    done = [e["item"]["type"] for e in events if e["type"] == "response.output_item.done"]
    assert "rm -r" in joined(events, "custom_tool_call_input") and done == ["reasoning"]
    assert events[-1]["type"] == "response.completed"


@each_family
def test_codexs_tools_and_developer_messages_go_both_ways(scripted, family):
    server, voice = scripted(family), VOICES[family]
    space = {"type": "namespace", "name": "mcp__db", "description": "Data.", "tools": [COUNT]}
    server.play(
        voice.reply("", ("patch", {"input": RAW})),
        voice.reply("", ("mcp__db__count", {"n": 5})),
        voice.reply("Done."),
    )
    items = [{"role": "developer", "content": f"Rule {n}."} for n in range(2)] + [USER, USER]
    body = {"input": items, "tools": [PATCH, space, {"type": "web_search"}], "instructions": "Act."}
    calls = []
    for n in 2, 3:
        items += server.post(PATH, body)["output"]
        calls.append(items[-1])
        output = {"type": f"{calls[-1]['type']}_output", "call_id": calls[-1]["call_id"]}
        items += [output | {"output": "ok"}, {"role": "developer", "content": f"Rule {n}."}]
    assert server.post(PATH, body)["output"][-1]["content"][0]["text"] == "Done."
    assert (calls[0]["type"], calls[0]["input"]) == ("custom_tool_call", RAW)
    assert (calls[1]["namespace"], calls[1]["name"]) == ("mcp__db", "count")
    assert json.loads(calls[1]["arguments"]) == {"n": 5}
    _, second, third = server.turns
    for words in "Act.", "start: PATCH", "Data.", "*** Begin", "Rule 0.", "Rule 1.", "Rule 2.":
        assert words in third.cached
    assert third.follows(second)
    assert "Rule 3." in third.computed


def test_tools_may_come_as_an_item(scripted):
    server = scripted()
    server.play(*[QWEN.reply("", ("count", {"n": 5}))] * 2)
    top = {"type": "namespace", "name": "functions", "tools": [COUNT]}
    added = {"type": "additional_tools", "role": "developer", "tools": [top]}
    assert server.post(PATH, input=[added, USER])["output"][-1]["name"] == "count"
    server.post(PATH, input=[USER], tools=[COUNT])
    assert server.turns[0].prompt == server.turns[1].prompt


def test_names_that_would_collide_are_refused(scripted):
    tools = [COUNT | {"name": "a__count"}, {"type": "namespace", "name": "a", "tools": [COUNT]}]
    status, reply = scripted().request("POST", PATH, {"input": "Hi", "tools": tools})
    assert status == 400 and "'a__count'" in reply["error"]["message"]


def test_a_subset_of_the_tools_may_be_allowed(scripted):
    server = scripted()
    server.play(QWEN.reply("No."))
    choice = {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "custom", "name": "patch"}],
    }
    server.post(PATH, input="Hi", tools=[COUNT, PATCH], tool_choice=choice)
    assert '"patch"' in server.turns[0].prompt and '"count"' not in server.turns[0].prompt


def test_the_requests_own_limit_ends_a_stream_as_incomplete(scripted):
    server = scripted()
    server.play(" a" * 9)
    *_, last = server.stream(PATH, input="Hi", max_output_tokens=3)
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
