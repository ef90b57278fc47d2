"""What a prepared turn lets the model write: tool choices, schemas, thinking and its budget."""

import json

import jsonschema
import pytest
from support.conversations import ASK, PARAMETERS, TOOLS, say, tool
from support.families import (
    FAMILIES,
    GEMMA,
    HARMONY,
    HERMES,
    LATER,
    LLAMA,
    PLAIN,
    XML,
    calls_of,
    each_family,
    each_thinker,
    for_each,
    with_later_families,
)
from support.irregular_replies import END_TAGS
from support.rendering import ERROR_INPUT

OSLO, NOW = ("weather", {"city": "Oslo"}), ("now", {})
ours = for_each([family for family in FAMILIES if family.is_ours])


def accepted(family, *texts, **job):
    return [reply["is_accepted"] for reply in family.play(*texts, **job)]


@with_later_families
def test_a_call_that_has_begun_must_fit_a_tool(family):
    wrong = [
        {},
        {"city": "Oslo", "days": "many"},
        {"city": "Oslo", "unit": "K"},
        {"city": "", "x": 1},
    ]
    calls = [("weather", arguments) for arguments in wrong] + [("now", {"x": 1})]
    calls += [("whether", {})] if family.syntax != "llama" else []
    texts = [family.thought("Hm.") + family.calls(call) for call in calls]
    assert accepted(family, *texts) == [False] * len(calls)


@each_family
def test_a_marker_that_prose_mentions_begins_no_call(family):
    markers = {
        "xml": ["<tool_call>", "<function=name>", "<tool_call></tool_call>"],
        "gemma": ["<|tool_call>"],
        "mistral_list": ["[TOOL_CALLS]"],
        "minimax": ["<minimax:tool_call>", '<invoke name="name">'],
        "dsml": ["<｜DSML｜tool_calls>"],
        "atem": ["<atem:function_calls>"],
        "kimi": ["<|tool_calls_section_begin|>"],
        "deepseek": ["<｜tool▁calls▁begin｜>"],
        "nemotron": ["<TOOLCALL>"],
    }.get(family.syntax, ["<tool_call>"])
    texts = [form.format(m) for m in markers for form in ["Use `{}` for that.", "The {} tag."]]
    replies = family.play(*map(family.answer, texts), thinking=False)
    assert [(r["is_accepted"], r["content"]) for r in replies] == [(True, t) for t in texts]


def test_a_call_must_fit_a_tool_however_it_opens():
    for family, text in [
        (HERMES, '<tool_call>{"name": "whether", "arguments": {}}</tool_call>'),
        (PLAIN, '<tool_call> {"name": "whether", "arguments": {}}</tool_call>'),
        (PLAIN, '<tool_call>[{"name": "whether", "arguments": {}}]</tool_call>'),
        (XML, "<tool_call><function=whether>\n</function>\n</tool_call>"),
        (XML, "<function=weather>\n</function>\n</tool_call>"),
        (HARMONY, " to=functions.whether<|channel|>commentary json<|message|>{}"),
    ]:
        right = text.replace("whether", "now").replace("weather", "now")
        assert accepted(family, text, right, thinking=False) == [False, True], text


def test_unclosed_reasoning_gives_one_call_where_one_is_allowed():
    [reply] = XML.play("Hm.\n" + XML.calls(OSLO, NOW), single_call=True)
    assert calls_of(reply) == [OSLO] and reply["content"] == ""


def test_gemmas_keys_may_hold_colons():
    tools = [tool("t", {"dc:title": {"type": "string"}, "free": {"type": "object"}}, ["dc:title"])]
    free = {"a, b": True, "https://x.example/y": [1], "n:1": -2.5, "o::p": {}, "test:unit": "x:y"}
    call = ("t", {"dc:title": "T", "free": free})
    [reply] = GEMMA.play(GEMMA.calls(call, tools=tools), tools=tools, thinking=False)
    assert reply["is_accepted"] and calls_of(reply) == [call] and reply["content"] == ""


def test_no_other_key_passes_for_one_of_gemmas_with_a_colon():
    tools = [tool("t", {"dc:title": {"type": "string"}, "n": {"type": "integer"}})]
    tools[0]["function"]["parameters"]["additionalProperties"] = True
    given = ["dc:title:5", "dc:1,n:true", "dc:x[0]:1", "dc:other:5", "dc:1"]
    texts = [f"<|tool_call>call:t{{{arguments}}}<tool_call|>" for arguments in given]
    assert accepted(GEMMA, *texts, tools=tools, thinking=False) == [False] * 3 + [True] * 2


def test_other_families_bare_values_keep_their_colons():
    text = '<tool_call>\n{"name": "now", "arguments": {at:12:30}}\n</tool_call>'
    [reply] = HERMES.play(text, thinking=False)
    assert calls_of(reply) == [("now", {"at": "12:30"})]


def test_a_tools_uri_may_be_in_any_script():
    tools = [tool("get", {"url": {"type": "string", "format": "uri"}})]
    text = HERMES.calls(("get", {"url": "https://ja.wikipedia.org/wiki/東京"}), tools=tools)
    assert accepted(HERMES, text, tools=tools, thinking=False) == [True]


@ours
def test_a_schema_goes_on_from_a_continued_message_that_fits_it(family):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    for start, expected in [('{"a": "', [True, False]), ("Here it is: ", [False, True])]:
        job = {"messages": [ASK, say("assistant", start)], "continue_final_message": True}
        assert accepted(family, 'b"}', '{"a": "b"}', tools=[], schema=schema, **job) == expected


@each_family
def test_a_required_or_named_call_starts_at_once_when_thinking_is_off(family):
    call, other = family.calls(OSLO), family.calls(NOW)
    texts = [call, other, family.answer("Hi."), "", "\n\n\n" + call, "<think>a</think>" + call]
    off = {"thinking": False}
    assert accepted(family, *texts, tool_choice="required", **off) == [True] * 2 + [False] * 4
    assert accepted(family, *texts, tool_choice="weather", **off) == [True] + [False] * 5


@for_each([family for family in FAMILIES if family.has_parallel_calls])
def test_a_single_call_ends_the_reply(family):
    texts = [family.calls(OSLO), family.calls(OSLO, NOW)]
    assert accepted(family, *texts, single_call=True, thinking=False) == [True, False]


@ours
def test_whatever_the_grammar_allows_is_parsed_to_valid_calls(family):
    nested = {"type": "object", "properties": PARAMETERS, "required": ["days", "tags"]}
    tools = [*TOOLS, tool("deep", {"a": nested, "b c": {"type": ["integer", "null"]}}, ["a"])]
    tools += [{"function": {"name": "free", "description": "", "parameters": {}}}]
    phrases = ['"', "}", "]", '<|"|>', "\n</parameter>\n", "</parameter>", "<parameter="]
    phrases += [
        "</function>",
        "é",
        "</s>",
        *END_TAGS.get(family.syntax, [])[: 2 * (family in LATER)],
    ]
    job = {"tool_choice": "required", "thinking": False, "n_samples": 25, "phrases": phrases}
    replies = family.turn(tools=tools, **job)["replies"]
    assert len(replies) > 15
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    for reply in replies:
        assert reply["calls"] and reply["content"] == "", reply["reply"]
        for name, arguments in calls_of(reply):
            given = {key: v for key, v in arguments.items() if v is not None}
            if name == "deep" and given["a"]["days"] is None:  # nullable, which is OpenAPI's
                given["a"]["days"] = 1
            jsonschema.validate(given, schemas[name])


ODD_SCHEMAS = [
    {"type": "string", "maxLength": 524288, "pattern": "(?<=a)\\d+\\1[", "format": "none"},
    {"$ref": "#/nowhere"},
    {"$ref": "#/properties/p"},
    {"$ref": "https://example.com/schema"},
    {"type": "integer", "enum": [1, 2], "default": 1},
    {"type": 7, "description": 7, "enum": 7, "items": 7, "properties": 7, "required": 7},
    {"type": "object", "properties": {"a": None}, "required": ["b", 1]},
    {"type": "array", "items": [{}], "minItems": 10**9, "maxItems": 2},
    {"oneOf": [], "default": {}},
    {"allOf": [{"type": "string"}, {"type": "integer"}]},
    {"enum": []},
    False,
    None,
    "string",
]


@each_family
def test_no_schema_of_a_tool_fails_a_request(family):
    odd = [[tool("odd", {"p": schema, 'a>\n"': {}}, ["p"])] for schema in ODD_SCHEMAS]
    odd += [[{"function": {"name": "odd", "parameters": p}}] for p in [None, [], *ODD_SCHEMAS]]
    odd += [[{"type": "web_search"}, tool('a "b"\\' + "c" * 300, {})]]
    odd += [[tool(f"t{i}", PARAMETERS, ["city"]) for i in range(100)]]
    odd += [[tool("wide", {f"p{i}": {} for i in range(70)}, [f"p{i}" for i in range(40)])]]
    replies = [family.thought("Hm.") + family.calls(OSLO)]
    jobs = [{"tools": [*tools, *TOOLS], "replies": replies} for tools in odd]
    for answer, tools in zip(family.turns(jobs), odd, strict=True):
        assert "error" not in answer, (tools[0], answer["error"])
        assert answer["replies"][0]["is_accepted"] and "weather" in answer["text"]


@pytest.mark.heavy
def test_tools_past_the_grammars_size_take_any_arguments():
    choices = {"type": "string", "enum": [f"{i:0200}" for i in range(100)]}
    tools = [tool(f"t{i}", {"p": choices}) for i in range(220)]
    texts = [XML.calls((name, {"p": "other"})) for name in ["t0", "t219"]]
    assert accepted(XML, *texts, late_tools=tools, thinking=False) == [False, True]


@pytest.mark.heavy
def test_tools_past_the_effort_of_their_grammar_take_any_arguments():
    """Each parameter's rules are too large and are discarded, so the grammar itself stays small."""
    costly = tool("costly", {f"p{i}": {"$ref": "#/$defs/code"} for i in range(100)})
    costly["function"]["parameters"]["$defs"] = {
        "code": {"type": "integer", "enum": [*range(40000)]}
    }
    first, last = (tool(name, {"p": {"type": "integer"}}) for name in ["first", "last"])
    texts = [XML.calls((name, {"p": "text"})) for name in ["first", "costly", "last"]]
    assert accepted(XML, *texts, late_tools=[first, costly, last], thinking=False) == [
        False,
        True,
        True,
    ]


@each_family
def test_a_schema_or_grammar_applies_after_the_reasoning(family):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
    grammar = 'root ::= "{\\"a\\": " [0-9] "}" | "root" root # the "root\n'
    texts = [family.thought("Not JSON.") + family.answer(t) for t in ['{"a": 1}', '{"a": "b"}', ""]]
    for job in [{"schema": schema}, {"grammar": grammar}]:
        replies = family.play(*texts, tools=[], **job)
        assert [reply["is_accepted"] for reply in replies] == [True, False, False]
        assert json.loads(replies[0]["content"]) == {"a": 1}
    call = family.thought("Hm.") + family.calls(OSLO)
    assert accepted(family, call, *texts, schema=schema) == [True, True, False, False]


def test_a_newline_after_a_call_does_not_force_another():
    for family in [HERMES, XML, PLAIN]:
        [reply] = family.play(family.calls(OSLO) + "\n", thinking=False)
        assert reply["is_accepted"] and reply["content"] == ""


def test_choosing_no_tool_keeps_the_prompt_where_calls_can_be_prevented():
    bans = [(HERMES, "<tool_call>"), (GEMMA, "<|tool_call>"), (HARMONY, None), (PLAIN, None)]
    for family, token in bans:
        free, barred = family.turns([{"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "none"}])
        assert barred["text"] == free["text"] and barred.get("banned") == token
    for family in [HARMONY, PLAIN]:
        texts = [family.thought("Hm.") + end for end in [family.answer("Hi."), family.calls(NOW)]]
        assert accepted(family, *texts, tool_choice="none") == [True, False]
    assert "weather" not in LLAMA.turn(tools=TOOLS, tool_choice="none")["text"]


@each_thinker
def test_every_way_to_turn_thinking_off_closes_the_reasoning_in_the_prompt(family):
    off = {"variables": {"enable_thinking": False}}
    ways = [{"thinking": False}, {"budget": 0}, off, {"effort": "none"}]
    back_on = [{}, off | {"thinking": True}, off | {"effort": "medium"}]
    answers = family.turns([way | {"replies": [family.answer("Hi.")]} for way in ways + back_on])
    closed = ("</think>\n\n", "<channel|>", "<|message|><|end|><|start|>assistant")
    closed += ("</think>", "<|message|><|eom|><|start|>assistant")
    assert [a["text"].endswith(closed) for a in answers] == [True] * 4 + [False] * 3
    assert all(answer["replies"][0]["content"] == "Hi." for answer in answers[:4])


def test_a_template_without_a_switch_has_its_reasoning_closed():
    template = PLAIN.source + "{{ '<think>\\n' }}"
    assert PLAIN.turn(template=template, thinking=False)["text"].endswith("<think>\n\n</think>\n\n")


def test_effort_reaches_gpt_oss_as_one_of_its_three():
    answers = HARMONY.turns([{"effort": effort} for effort in ["minimal", "medium", "max"]])
    assert [a["text"].split()[1].split("<")[0] for a in answers] == ["low", "medium", "high"]


@each_thinker
def test_a_budget_ends_the_reasoning_with_its_message(family):
    kept = "a" * (5 if family.reasoning in ["tags", "gemma"] else 6)  # these begin with \n
    texts = [family.thought(text) + family.answer("Hi.") for text in [kept + " Stop.", "a" * 30]]
    assert accepted(family, *texts, budget=6, budget_message=" Stop.") == [True, False]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": "other"}, "names 'other'"),
        ({"tools": TOOLS, "grammar": 'root ::= "a"'}, "together with tools"),
        (
            {
                "messages": [ASK, say("assistant", "a" * 2000)],
                "continue_final_message": True,
                "grammar": 'root ::= "a" root root | "a" | ""',
                "replies": [""],
            },
            "too ambiguous",
        ),
        ({"effort": "some"}, "unknown reasoning effort 'some'"),
        ({"grammar": '\nroot ::= "a" ]', "replies": [""]}, "line 2"),
        (
            {
                "messages": [ASK, say("assistant", "", tool_calls=[{}])],
                "continue_final_message": True,
            },
            "has tool calls",
        ),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(job, message):
    [answer] = XML.turns([job])
    assert answer["code"] == ERROR_INPUT and message in answer["error"], answer
