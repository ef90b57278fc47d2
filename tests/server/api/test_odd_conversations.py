"""Whatever stands at any place in a conversation, the answer is a prompt or a 400."""

import pytest

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
TEXT = {"type": "text", "text": "x"}
FUNCTION = {"type": "function", "name": "f", "description": "d", "parameters": SCHEMA}
CUSTOM = {"type": "custom", "name": "c", "format": {"definition": "g"}, "defer_loading": True}
SEARCH = {"type": "tool_search", "execution": "client"}
SHELL = {"type": "shell", "environment": {"type": "local", "skills": [{"name": "s"}]}}
CHAT_CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
RESULT = [TEXT, {"type": "tool_reference", "tool_name": "g"}]
CHANGES = [
    {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "g"}},
    {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "h"}}},
    {"type": "tool_removal", "tool": {"name": "f"}},
]

BODIES = {
    "/apply-template": {
        "messages": [
            {"role": "user", "name": "n", "content": [TEXT]},
            {"role": "assistant", "reasoning": "r", "tool_calls": [CHAT_CALL]},
            {"role": "tool", "tool_call_id": "1", "content": "x"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "f"}}]},
        },
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    },
    "/v1/messages/count_tokens": {
        "system": [{"type": "text", "text": "x-anthropic-billing-header:"}],
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": TEXT | {"data": "x"}}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "r"},
                    {"type": "tool_use", "id": "1", "name": "f", "input": {"a": "b"}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": RESULT}, TEXT],
            },
            {"role": "system", "content": CHANGES},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}, {"name": "g", "defer_loading": True}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "output_config": {"effort": "low"},
    },
    "/v1/responses/input_tokens": {
        "instructions": "x",
        "input": [
            {"role": "user", "content": [TEXT]},
            {"type": "reasoning", "summary": [TEXT], "content": [TEXT]},
            {"type": "function_call", "call_id": "1", "name": "f", "namespace": "n"},
            {"type": "custom_tool_call", "call_id": "2", "name": "c", "input": "x"},
            {"type": "tool_search_call", "call_id": "3", "arguments": {}},
            {"type": "function_call_output", "call_id": "1", "output": [TEXT]},
            {"type": "tool_search_output", "call_id": "3", "tools": [CUSTOM]},
            {"type": "shell_call", "call_id": "4", "action": {"commands": ["a"]}},
            {"type": "shell_call_output", "output": [{"stdout": "a", "outcome": {"exit_code": 1}}]},
            {"type": "apply_patch_call_output", "status": "failed", "output": "x"},
            {
                "role": "user",
                "content": [{"type": "input_file", "filename": "a", "file_data": "YQ"}],
            },
            {"type": "additional_tools", "tools": [FUNCTION]},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [FUNCTION]}, CUSTOM, SEARCH, SHELL],
        "tool_choice": {"type": "function", "name": "f", "namespace": "n"},
    },
}


def variations(value):
    """Copies of `value`, each with an odd value at one place."""
    yield from [None, 7, "", [[]], {"a": {}}]
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: other} for other in variations(value[key]))
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from ([*value[:i], other, *value[i + 1 :]] for other in variations(item))


@pytest.mark.parametrize("path", BODIES)
def test_an_odd_value_anywhere(scripted, path):
    server = scripted()
    server.post(path, BODIES[path])
    statuses = set()
    for body in variations(BODIES[path]):
        status, reply = server.request("POST", path, body)
        assert status in (200, 400), (body, reply)
        statuses.add(status)
    assert statuses == {200, 400}
