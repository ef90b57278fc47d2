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


def described(name, **schema):
    return schema | {"description": f"mk_about_{name}"}


def record(**properties):
    return {"type": "object", "properties": properties}


def marked_tool(parameters):
    function = {"name": "mk_tool", "description": "mk_about_tool", "parameters": parameters}
    return {"type": "function", "function": function}


def agent_schemas():
    """Parameters as pydantic, zod and MCP servers write them. Words with mk_ must be shown."""
    text, null = {"type": "string"}, {"type": "null"}
    street = record(mk_street=described("street", **text))
    choice = {"type": "string", "enum": ["mk_fast", "mk_slow"]}
    task = record(mk_what=described("what", **text), mk_state=choice, mk_a_longer_name=text)
    node = record(mk_label=described("label", **text), mk_below={"$ref": "#/$defs/Node"})
    doubling = {
        f"L{i}": record(**{f"mk_{i}_{k}": {"$ref": f"#/$defs/L{i + 1}"} for k in "ab"})
        for i in range(40)
    }
    parameters = {
        "reference": {"$ref": "#/$defs/Street"},
        "described reference": described("outer", allOf=[{"$ref": "#/$defs/Street"}]),
        "list of references": {"type": "array", "items": {"$ref": "#/$defs/Street"}},
        "optional reference": {"anyOf": [{"$ref": "#/$defs/Street"}, null], "default": None},
    }
    schemas = {k: record(mk_p=v) | {"$defs": {"Street": street}} for k, v in parameters.items()}
    parameters = {
        "choice": described("p", **choice),
        "optional choice": {"anyOf": [choice, null], "default": None},
        "choice with null": {"type": ["string", "null"], "enum": ["mk_on", None], "default": None},
        "choice without type": {"enum": ["mk_left", "mk_right"]},
        "constant": {"type": "string", "const": "mk_only"},
        "described constants": {"oneOf": [described(k, const=f"mk_{k}") for k in "xy"]},
        "list of choices": {"type": "array", "items": described("item", **choice)},
        "list of records": {"type": "array", "items": task},
        "nested": described("p", **record(mk_inner=described("inner", **task))),
        "union of records": {"anyOf": [street, task]},
        "union of types": {"anyOf": [described("s", **text), {"type": "array", "items": task}]},
        "map": {"type": "object", "additionalProperties": task},
        "tuple": {"type": "array", "prefixItems": [choice, street]},
        "anything": True,
    }
    return (
        schemas
        | {name: record(mk_p=schema) for name, schema in parameters.items()}
        | {
            "keywords as names": record(type=choice, description=described("text", **text)),
            "recursive": record(mk_top={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": node}},
            "doubling": {"$ref": "#/$defs/L0", "$defs": doubling | {"L40": choice}},
            "union at the root": {"type": "object", "oneOf": [street, task]},
            "described root": described("root", **street),
        }
    )


def agent_requests():
    """Jobs for turn_tool, by name. Each word that begins with mk_ must reach the model."""

    def call(*keys, content=None, **fields):
        functions = {k: {"name": "now", "arguments": f'{{"k": "mk_call_{k}"}}'} for k in keys}
        calls = [{"id": f"toolu_01{k * 22}", "function": f} for k, f in functions.items()]
        return say("assistant", content, tool_calls=calls, **fields)

    def done(key):
        return say("tool", f"mk_result_{key}", tool_call_id=f"toolu_01{key * 22}")

    system, ask, more = say("system", "mk_system"), say("user", "mk_ask"), say("user", "mk_more")
    reply, late = say("assistant", "mk_reply"), say("system", "mk_late")
    developer = say("developer", "mk_developer")
    quoting = "mk_a <think> mk_b </think> mk_c <|channel> mk_d <channel|> mk_e <|channel|> mk_f"
    chats = {
        "question": [ask],
        "chat": [system, ask, reply, more],
        "instructions": [system, developer, ask, more, reply, late, say("user", "mk_last")],
        "speakers": [ask | {"name": "mk_ann"}, reply, more | {"name": "mk_bob"}],
        "named reply": [system | {"name": "mk_rules"}, ask, reply | {"name": "mk_critic"}, more],
        "quoted markers": [ask, say("assistant", quoting), more],
    }
    loops = {
        "loop": [system, ask, call("a", content="mk_text", reasoning_content="Hm."), done("a")],
        "parallel": [system, ask, call("a", "b"), done("a"), done("b"), reply, more],
        "reminders": [system, ask, late, call("a"), done("a"), developer, call("b"), done("b")],
        "interrupted": [system, ask, call("a"), more, done("a")],
    }
    tools = [marked_tool(record(mk_key=described("key", type="string"))), tool("now", {})]
    efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    return (
        {name: {"messages": messages} for name, messages in (chats | loops).items()}
        | {f"{k}, tools": {"messages": m, "tools": tools} for k, m in (chats | loops).items()}
        | {f"effort {k}": {"messages": [system, ask], "effort": k} for k in efforts}
        | {k: {"messages": [ask], "tools": [marked_tool(v)]} for k, v in agent_schemas().items()}
    )
