"""Tools that a request names by their type alone, checked against the official SDKs' types."""

import json

import pytest
from anthropic.types.beta import BetaMemoryTool20250818Command
from openai.types.responses import ResponseOutputItem, ResponseStreamEvent
from pydantic import TypeAdapter
from support.voices import VOICES, each_family

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
USER = {"role": "user", "content": "Hi"}
QWEN = VOICES["qwen3"]
PRINTED = {"stdout": "RESULT", "stderr": "OOPS", "outcome": {"type": "exit", "exit_code": 3}}
# The tool, its arguments, and its result.
ACTIONS = [
    ("shell", {"commands": ["ls", 'echo "é"'], "timeout_ms": 500}, {"output": [PRINTED]}),
    ("local_shell", {"command": ["ls", "-l"], "working_directory": "/w"}, {"output": "RESULT"}),
    (
        "apply_patch",
        {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b"},
        {"status": "failed", "output": "RESULT"},
    ),
    (
        "apply_patch",
        {"type": "delete_file", "path": "a.py"},
        {"status": "completed", "output": "RESULT"},
    ),
]
TOOLS = [{"type": name} for name in ("shell", "local_shell", "apply_patch")]
ITEM, EVENT = TypeAdapter(ResponseOutputItem), TypeAdapter(ResponseStreamEvent)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(("name", "arguments", "result"), ACTIONS)
def test_an_action_goes_both_ways(scripted, name, arguments, result, is_streamed):
    server = scripted()
    server.play(QWEN.reply("", (name, arguments)), QWEN.reply("Done."))
    items = [USER | {"content": f"{arguments} {is_streamed}"}]
    with server.openai() as client:
        if is_streamed:
            with client.responses.stream(model="any", input=items, tools=TOOLS) as stream:
                output = stream.get_final_response().output
        else:
            output = client.responses.create(model="any", input=items, tools=TOOLS).output
    call = ITEM.validate_python(output[-1].to_dict()).model_dump()
    assert (call["type"], call["status"]) == (f"{name}_call", "completed")
    assert arguments.items() <= call["operation" if name == "apply_patch" else "action"].items()

    key = "id" if name == "local_shell" else "call_id"
    answer = result | {"type": f"{name}_call_output", key: call["call_id"]}
    server.post(RESPONSES, input=[*items, output[0].to_dict(), call, answer], tools=TOOLS)
    first, second = server.turns
    assert second.cached.startswith(first.prompt) and json.dumps(arguments)[-9:] in second.cached
    assert "RESULT" in second.computed
    assert ("failed" in second.computed) == (result.get("status") == "failed")
    assert ("OOPS\nExit code: 3" in second.computed) == (name == "shell")


@pytest.mark.parametrize(("name", "arguments"), [action[:2] for action in ACTIONS])
def test_the_events_of_an_action(scripted, name, arguments):
    server = scripted()
    server.play(QWEN.reply("", (name, arguments)))
    events = [EVENT.validate_python(e) for e in server.stream(RESPONSES, input="Hi", tools=TOOLS)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-2].item == events[-1].response.output[-1]
    assert events[-2].item.type == f"{name}_call"
    deltas = [e.delta for e in events if e.type == "response.shell_call_command.delta"]
    assert deltas == arguments.get("commands", [])


def test_an_action_that_was_cut_off_cannot_be_run(scripted):
    server = scripted()
    server.play(QWEN.reply("", ("shell", {"commands": ["rm -r /tmp/" + "a/" * 200]})))
    events = server.stream(RESPONSES, input="Hi", tools=TOOLS, n_predict=60)
    done = [e["item"]["type"] for e in events if e["type"] == "response.output_item.done"]
    call = ITEM.validate_python(events[-1]["response"]["output"][-1])
    assert (done, call.status, call.action.commands) == (["reasoning"], "incomplete", [])


def test_hosted_tools_are_named_and_not_echoed(scripted):
    server = scripted()
    server.play(QWEN.reply("", ("apply_patch", ACTIONS[3][1])))
    hosted = [{"type": "web_search"}, {"type": "shell", "environment": {"type": "container_auto"}}]
    body = {"input": "Hi", "tools": [*hosted, TOOLS[2]]}
    response = server.fetch("POST", RESPONSES, body | {"tool_choice": TOOLS[2]})
    assert json.loads(response.body)["tools"] == [TOOLS[2]]
    assert response.getheader("Lockstep-Dropped") == "tool web_search, tool shell"
    server.wait_for_log("tool web_search, tool shell")
    status, reply = server.request("POST", RESPONSES, body | {"tool_choice": hosted[0]})
    assert status == 400 and "'web_search' cannot run here" in reply["error"]["message"]


EDIT = {"command": "insert", "path": "/memories/a", "insert_line": 2}
CALLS = [
    ("bash_20250124", "bash", {"command": "ls"}),
    ("text_editor_20250124", "str_replace_editor", EDIT | {"new_str": "7"}),
    ("text_editor_20250728", "str_replace_based_edit_tool", EDIT | {"insert_text": "7"}),
    ("memory_20250818", "memory", EDIT | {"insert_text": "7"}),
]


@each_family
def test_anthropics_tools_are_offered_with_their_schemas(scripted, family):
    server, voice = scripted(family), VOICES[family]
    tools = [{"type": kind, "name": name} for kind, name, _ in CALLS]
    for _, name, arguments in CALLS:
        server.play(voice.reply("", (name, arguments)))
        call = server.post(MESSAGES, messages=[USER], tools=tools)["content"][-1]
        assert (call["type"], call["name"], call["input"]) == ("tool_use", name, arguments)
    TypeAdapter(BetaMemoryTool20250818Command).validate_python(call["input"])
    assert all(key in server.turns[0].prompt for key in ["restart", "undo_edit", "old_path"])

    server.play(voice.reply("", ("local_shell", ACTIONS[1][1])))
    assert (
        server.post(RESPONSES, input="Hi", tools=TOOLS)["output"][-1]["type"] == "local_shell_call"
    )


def test_tools_that_wait_for_a_hosted_search_are_offered_at_once(scripted):
    server = scripted()
    server.play(QWEN.reply("Fine."))
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    late = {
        "name": "count",
        "input_schema": {},
        "defer_loading": True,
        "input_examples": [{"n": 77}],
    }
    response = server.fetch("POST", MESSAGES, {"messages": [USER], "tools": [search, late]})
    assert response.getheader("Lockstep-Dropped") == f"tool {search['type']}"
    assert '"count"' in server.turns[0].prompt and ":77}" in server.turns[0].prompt
