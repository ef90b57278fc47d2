"""Tools that take raw text, and their formats."""

import json
import re

import pytest
from support.voices import VOICES, each_family

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
USER = {"role": "user", "content": "Hi"}
RAW = '*** Begin\n+\t"é\\n" 🦀 \\u0041\n*** End'
PATCH = {"type": "custom", "custom": {"name": "patch", "description": "Edits."}}
COUNT = {"type": "function", "function": {"name": "count", "parameters": {"type": "object"}}}


@each_family
def test_a_chat_calls_a_custom_tool_and_reads_the_call_back(scripted, family):
    server, voice = scripted(family), VOICES[family]
    server.play(*[voice.reply("", ("patch", {"input": RAW}))] * 2, voice.reply("Done."))
    fields = {"model": "m", "tools": [COUNT, PATCH]}
    with server.openai() as client:
        create = client.chat.completions.create
        message = create(messages=[USER], **fields).choices[0].message
        [call] = message.tool_calls
        assert (call.type, call.custom.name, call.custom.input) == ("custom", "patch", RAW)

        chunks = create(messages=[USER], stream=True, **fields)
        pieces = [p.to_dict() for c in chunks for p in c.choices[0].delta.tool_calls or []]
        assert (pieces[0]["type"], pieces[0]["custom"]["name"]) == ("custom", "patch")
        assert "".join(piece["custom"]["input"] for piece in pieces) == RAW

        result = {"role": "tool", "tool_call_id": call.id, "content": "ok"}
        create(messages=[USER, message, result], **fields)
    assert "Edits." in server.turns[0].prompt and "*** End" in server.turns[2].prompt


def request_for(path, syntax, definition):
    grammar = {"syntax": syntax, "definition": definition}
    if path == RESPONSES:
        tool = {"type": "custom", "name": "f", "format": {"type": "grammar"} | grammar}
        return {"input": "Hi", "tools": [tool], "tool_choice": {"type": "custom", "name": "f"}}
    tool = {"name": "f", "format": {"type": "grammar", "grammar": grammar}}
    choice = {"type": "custom", "custom": {"name": "f"}}
    return {"messages": [USER], "tools": [choice | {"custom": tool}], "tool_choice": choice}


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize(
    ("syntax", "definition"),
    [
        ("regex", "[0-9]{3}|no"),
        ("regex", "^[0-9]{3}$|^no$"),
        ("lark", 'start: DIGIT DIGIT DIGIT | "no"\n%import common.DIGIT'),
    ],
)
def test_random_weights_keep_to_a_format(server, path, syntax, definition):
    fields = {"reasoning_effort": "none", "parallel_tool_calls": False, "max_tokens": 500}
    for seed in range(3):
        reply = server.fetch(
            "POST", path, request_for(path, syntax, definition) | fields | {"seed": seed}
        )
        body = json.loads(reply.body)
        assert reply.status == 200 and reply.getheader("Lockstep-Dropped") is None, body
        if path == CHAT:
            call = body["choices"][0]["message"]["tool_calls"][0]["custom"]
        else:
            call = body["output"][-1]
        assert re.fullmatch("[0-9]{3}|no", call["input"]), reply.body.decode()


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize("format_", [("regex", "(a"), ("lark", "start: NONE"), ("peg", "a <- b")])
def test_a_format_that_cannot_be_enforced_is_shown_and_named(scripted, path, format_):
    server = scripted()
    server.play(VOICES["qwen3"].reply("", ("f", {"input": "Any"})))
    reply = server.fetch("POST", path, request_for(path, *format_) | {"tool_choice": "auto"})
    assert (reply.status, reply.getheader("Lockstep-Dropped")) == (200, "format of tool f")
    assert format_[1] in server.turns[0].prompt
