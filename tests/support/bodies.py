"""The same conversation in each protocol, for a scripted server."""

import pytest

from support.voices import VOICES

CHAT, RESPONSES, MESSAGES = PATHS = "/v1/chat/completions", "/v1/responses", "/v1/messages"
each_path = pytest.mark.parametrize("path", PATHS)


def user(*blocks):
    return {"role": "user", "content": list(blocks) or "Hi"}


def body_of(path, *messages):
    return {"input" if path == RESPONSES else "messages": list(messages)}


def tool_turn(path, block):
    call = {"type": "function_call", "call_id": "c", "id": "c", "name": "look"}
    return {
        CHAT: [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]},
            {"role": "tool", "tool_call_id": "c", "content": [block]},
        ],
        RESPONSES: [call, {"type": "function_call_output", "call_id": "c", "output": [block]}],
        MESSAGES: [
            {"role": "assistant", "content": [call | {"type": "tool_use"}]},
            user({"type": "tool_result", "tool_use_id": "c", "content": [block]}),
        ],
    }[path]


def ask(server, path, body):
    """The prompt, and what the reply names as dropped."""
    server.play(VOICES["qwen3"].reply("Fine."))
    response = server.fetch("POST", path, body)
    assert response.status == 200, response.body
    return server.turns[0].prompt, response.getheader("Lockstep-Dropped")
