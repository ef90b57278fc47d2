"""Conversations of many shapes, as jobs for support.rendering."""

import itertools
import json

PARAMETERS = {
    "city": {"type": "string", "description": 'The city, such as "Zürich" or <東京>'},
    "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "Scale"},
    "days": {"type": "integer", "description": "It's 1 to 7", "minimum": 1, "nullable": True},
    "exact": {"type": "boolean", "default": False, "description": "No\nrounding"},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Tags"},
    "area": {
        "type": "object",
        "description": "A circle",
        "properties": {"radius": {"type": "number", "description": "In km"}},
        "required": ["radius"],
    },
}
ODD_PARAMETERS = {
    "items": {"type": "array"},
    "rows": {"type": "array", "items": {"type": "object", "properties": PARAMETERS}},
    "either": {"oneOf": [{"type": "string", "description": "Text"}, {"type": "null"}]},
    "type": {"type": ["string", "null"], "default": None},
}
ARGUMENTS = {
    "city": 'São "Paulo"\n<&>',
    "days": 3,
    "exact": True,
    "tags": ["a", "é'"],
    "area": {"radius": 1e-05, "id": 12345678901234567890, "none": None},
}
AWKWARD = " \n\u3000Größe 日本語 👩‍👩‍👧 'q' \"q\" \\n {{ x }} {% y %} <|im_end|> \r\n\t\x01 \n"


def tool(name, properties, required=()):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": f"Runs {name} & more", "parameters": schema}
    return {"type": "function", "function": function}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calling(*numbers, content="", **fields):
    def call(number):
        name, arguments = ("weather", ARGUMENTS) if number % 2 else ("now", {})
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"id": f"call{number:05}", "type": "function", "function": function}

    return say("assistant", content, **fields, tool_calls=[call(number) for number in numbers])


def result(number, content='{"degrees": 21.5}'):
    return say("tool", content, name="weather", tool_call_id=f"call{number:05}")


TOOLS = [tool("weather", PARAMETERS, ["city"]), tool("now", {})]
SYSTEM, ASK, REPLY = say("system", "Be brief."), say("user", "Hi?"), say("assistant", "Hello.")
THOUGHT = say("assistant", "Yes.", reasoning_content="\nLet me see.\n")
PLAIN = [
    [ASK],
    [SYSTEM],
    [SYSTEM, ASK],
    [ASK, REPLY],
    [ASK, ASK],
    [SYSTEM, ASK, REPLY, ASK],
    [ASK, REPLY, SYSTEM, ASK],
    [say(role, AWKWARD) for role in ["system", "user", "assistant", "user"]],
    [say(role, "") for role in ["system", "user", "assistant", "user"]],
    [ASK, THOUGHT],
    [ASK, THOUGHT, ASK],
    [ASK, say("assistant", "<think>\nHm.\n</think>\n\nYes."), ASK, THOUGHT],
    [ASK, say("critic", "No.")],
]
WITH_TOOLS = [
    [ASK],
    [SYSTEM, ASK, calling(1)],
    [SYSTEM, ASK, calling(1, content="Looking."), result(1)],
    [ASK, calling(1, 2), result(1), result(2, AWKWARD), REPLY, ASK],
    [ASK, calling(2, reasoning_content="First."), result(2), calling(3), result(3), THOUGHT],
    [ASK, calling(1, reasoning_content="Hm."), result(1), THOUGHT, ASK, calling(3), result(3)],
]
VARIABLES = [{}, {"enable_thinking": True, "reasoning_effort": "high"}, {"enable_thinking": False}]


def jobs_for(template):
    shapes = [{"messages": messages} for messages in PLAIN]
    shapes += [{"messages": messages, "tools": TOOLS} for messages in WITH_TOOLS]
    shapes += [{"messages": [ASK], "tools": [tool("odd", ODD_PARAMETERS)]}]
    jobs = [
        shape | {"variables": variables, "add_generation_prompt": add}
        for shape, variables, add in itertools.product(shapes, VARIABLES, [True, False])
    ]
    jobs += [
        {"messages": [ASK, say("assistant", start)], "continue_final_message": True}
        for start in ["The", "The \u3000\n", "", AWKWARD]
    ]
    return [job | {"template": template} for job in jobs]


def agent_session(n_turns, n_result_bytes):
    messages = [SYSTEM, ASK]
    for number in range(n_turns):
        messages += [
            calling(number, reasoning_content="Hm."),
            result(number, "é" * (n_result_bytes // 2)),
        ]
    return messages
