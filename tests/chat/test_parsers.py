"""Replies to events. turn_tool parses each one cut in every way, and all must agree."""

import json
import random

import pytest
from support.conversations import ARGUMENTS, ASK, PARAMETERS, TOOLS, say, tool
from support.families import (
    GEMMA,
    HARMONY,
    HERMES,
    LLAMA,
    MISTRAL,
    MISTRAL_LIST,
    PLAIN,
    XML,
    as_sent_back,
    calls_of,
    each_family,
    each_thinker,
    with_later_families,
)

WRITE = [tool("write", {"path": {"type": "string"}, "text": {"type": "string"}}, ["text"])]
TEXTS = [
    "",
    "\n",
    "\n\n    indented\n\ttab \n\n",
    " \"q\" \\n \\u00e9 's' \x01\x7f\r\n",
    "日本語 👩‍👩‍👧",
    "123",
    "true",
    '{"a": [1]}',
    '<p>\n</parameter>\n</parameter> x</parameter><b></function>\n</tool_call> <|" }',
    "ends with\n</parameter>",
]


@with_later_families
def test_a_rendered_call_is_parsed_back_and_fits_the_grammar(family):
    area = PARAMETERS["area"] | {"additionalProperties": True}
    tools = [tool("weather", PARAMETERS | {"area": area}, ["city"]), tool("now", {})]
    batches = [[("weather", ARGUMENTS)], [("now", {})]]
    if family.has_parallel_calls:
        batches.append([("weather", {"city": "Oslo"}), ("now", {}), ("weather", ARGUMENTS)])
    replies = [family.thought("Hm.") + family.calls(*calls) for calls in batches]
    for choice in [{}, {"tool_choice": "required"}]:
        answer = family.turn(tools=tools, replies=replies, **choice)
        assert answer["syntax"] == family.syntax
        for reply, calls in zip(answer["replies"], batches, strict=True):
            assert calls_of(reply) == calls
            assert (reply["content"], reply["reasoning"]) == ("", "Hm." if family.reasoning else "")
            assert reply["is_accepted"] and reply["tokens_agree"], reply["reply"]


@each_family
def test_a_string_keeps_every_byte_and_parameters_come_in_any_order(family):
    calls = [("write", {"text": text, "path": "a"}) for text in TEXTS]
    texts = [family.thought("") + family.calls(call, tools=WRITE) for call in calls]
    for reply, call in zip(family.play(*texts, tools=WRITE), calls, strict=True):
        assert calls_of(reply) == [call] and reply["is_accepted"], reply["reply"]


@each_family
def test_arguments_stream_and_a_cut_anywhere_leaves_a_start_of_them(family):
    call = ("weather", {"city": "x" * 80 + "é\n", "tags": ["y" * 20], "days": 12})
    text = family.thought("Hm.") + family.calls(call)
    [whole] = family.play(text)
    assert whole["n_events"] > 100
    cuts = family.play(*(text[:end] for end in range(0, len(text), 3)), is_cut_off=True)
    for reply in cuts:
        assert 'weather"' not in reply["content"] and "\n{" not in reply["content"]
        for begun in reply["calls"]:
            assert whole["calls"][0].arguments.startswith(begun.arguments)
            assert begun.has_ended == (begun.arguments == whole["calls"][0].arguments)
            assert reply["is_cut_off"] != begun.has_ended
    assert sum(reply["is_cut_off"] for reply in cuts) > 30


@each_family
def test_text_is_text(family):
    texts = ["Hi.", " a < b, {c} [d]\n", 'Use <think> and {"name": "Al", "age": 3} <tool_cal\n\n']
    replies = family.play(*(family.thought("Hm.") + family.answer(text) for text in texts))
    assert [(reply["content"], reply["calls"]) for reply in replies] == [(t, []) for t in texts]
    assert all(reply["is_accepted"] and reply["tokens_agree"] for reply in replies)


@each_family
def test_any_mixture_of_markers_gives_the_same_events_however_it_is_cut(family):
    call = family.thought("a") + family.calls(("weather", ARGUMENTS))
    parts = [call[begin : begin + 25] for begin in range(0, len(call), 25)]
    parts += ["\n", " ", "<", "\\", '"', "}", "</think>", "<|end|>", "</parameter>", '<|"|>']
    draw = random.Random(1)
    texts = []
    for _ in range(30):
        begin, end = sorted(draw.choices(range(len(call)), k=2))
        texts.append(
            call[:begin] + "".join(draw.choices(parts, k=2)) + call[draw.choice([begin, end]) :]
        )
    for reply in family.play(*texts):
        ended = [json.loads(call.arguments) for call in reply["calls"] if call.has_ended]
        assert all(isinstance(arguments, dict) for arguments in ended)
        assert len(reply["calls"]) - len(ended) == reply["is_cut_off"]


@pytest.mark.heavy
def test_a_long_reply_is_parsed():
    text = "<a>\n</parameter> \\ é" * 5000
    for family in [HERMES, XML, GEMMA]:
        call = ("write", {"text": text})
        [reply] = family.play(family.thought(" " * 50_000) + family.calls(call), tools=WRITE)
        assert calls_of(reply) == [call]


def xml_call(value):
    parameter = f"<parameter=p>\n{value}\n</parameter>"
    return f"<tool_call>\n<function=f>\n{parameter}\n</function>\n</tool_call>"


def test_xml_values_get_their_schemas_type():
    number, text = {"$ref": "#/$defs/a~1b"}, {"type": "string"}
    cases = [
        (text, "12", "12"),
        (number, "12", 12),
        (number, " 12\n", 12),
        (number, "twelve", "twelve"),
        ({"allOf": [{"type": ["string", "number"]}, number]}, "-3", -3),
        ({"anyOf": [number, {"type": "null"}]}, "None", None),
        ({"anyOf": [text, {"type": "null"}]}, "null", None),
        ({"anyOf": [text, {"type": "null"}]}, "12", "12"),
        ({"anyOf": [text, {"type": "null"}]}, "null" * 30, "null" * 30),
        ({"type": ["string", "integer"]}, "012", "012"),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"oneOf": [text, {"type": "array"}]}, '["' + "a" * 99 + '"]', ["a" * 99]),
        ({"oneOf": [text, {"type": "array"}]}, "[a-z]", "[a-z]"),
        ({"type": "boolean"}, "True", True),
        ({"type": "object"}, "{'a': None, 'b': [False,]}", {"a": None, "b": [False]}),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, "2", "2"),
        ({}, '{"a": 1}', {"a": 1}),
        ({}, '"quoted"', '"quoted"'),
        ({"$ref": "#/properties/p"}, "1e3", 1000.0),
        ({"$ref": "#/$defs/Id%3CUser%3E"}, "12", "12"),
    ]
    jobs = []
    for schema, value, _ in cases:
        tools = [tool("f", {"p": schema})]
        tools[0]["function"]["parameters"]["$defs"] = {"a/b": {"type": "integer"}, "Id<User>": text}
        jobs.append({"tools": tools, "thinking": False, "replies": [xml_call(value)]})
    for answer, (schema, _, wanted) in zip(XML.turns(jobs), cases, strict=True):
        assert repr(calls_of(answer["replies"][0])) == repr([("f", {"p": wanted})]), schema


OSLO = [("weather", {"city": "Oslo"})]
BODY = '{"name": "weather", "arguments": {"city": "Oslo"}}'
FUNCTION = "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>"
TO = "to=functions.weather"


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (HERMES, '<tool_call>{"arguments": {"city": "Oslo"}, "name": "weather"}</tool_call>'),
        (HERMES, '<tool_call>{"name": "weather", "arguments": "{\\"city\\": \\"Oslo\\"}"}'),
        (HERMES, "<tool_call>{'name': 'weather', 'arguments': {'city': 'Oslo',}}</tool_call>\n"),
        (HERMES, '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"\n</tool_call>'),
        (HERMES, f"<think>\nHm.\n<tool_call>\n{BODY}\n</tool_call>"),
        (PLAIN, f"<tool_call>[{BODY}]</tool_call>"),
        (XML, f"</think>\n\n{FUNCTION}\n</tool_call>"),
        (XML, f"</think><tool_call>{FUNCTION.replace(chr(10), '')}</tool_call>"),
        (XML, f"</think><tool_call>\n{BODY}\n</tool_call>"),
        (GEMMA, '<|tool_call>call:weather{ "city": "Oslo" }<tool_call|>'),
        (HARMONY, f'<|channel|>commentary {TO} <|constrain|>json<|message|>{{"city":"Oslo"}}'),
        (HARMONY, f'<|channel|>analysis {TO}<|message|>{{"city":"Oslo"}}'),
        (LLAMA, "<|python_tag|>" + BODY),
        (LLAMA, '{"type": "function", "name": "weather", "parameters": {"city": "Oslo"}}'),
        (MISTRAL, '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}'),
        (MISTRAL_LIST, f"[TOOL_CALLS] [{BODY}]"),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_what_models_write_beside_their_templates_form_is_a_call(family, text):
    [reply] = family.play(text)
    assert calls_of(reply) == OSLO and reply["content"] == "" and reply["tokens_agree"]


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (HERMES, "The tag <tool_call> opens a call."),
        (HERMES, '<tool_call>\n{"na'),
        (LLAMA, '{"name": "unknown", "parameters": {"a": 1}}'),
        (LLAMA, '{"name": "weather"}'),
        (GEMMA, "<|tool_call>call:\nnothing"),
        (HARMONY, "No header at all."),
        (HARMONY, "<|channel|>final and no message marker"),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_what_is_no_call_stays_text(family, text):
    [reply] = family.play(text)
    assert (reply["content"], reply["calls"]) == (text, [])


def test_broken_arguments_are_not_passed_off_as_whole():
    texts = ['{"city": "rm "a" -i"}}</tool_call>', '{"city": "rm a']
    for reply in HERMES.play(*(f'<tool_call>{{"name": "weather", "arguments": {t}' for t in texts)):
        assert reply["is_cut_off"] and not reply["calls"][0].has_ended


def test_a_call_that_reasoning_only_drafts_is_reasoning():
    draft = f"Like <tool_call>\n{BODY}\n</tool_call>, or not?"
    [reply] = HERMES.play(HERMES.thought(draft) + "No.")
    assert (reply["reasoning"], reply["content"], reply["calls"]) == (draft, "No.", [])


def test_without_tools_nothing_is_a_call():
    text = f"<tool_call>\n{BODY}\n</tool_call>"
    assert HERMES.play(text, tools=[])[0]["content"] == text


def test_late_tools_can_be_called_but_are_not_in_the_prompt():
    late = [tool("f", {"p": {"type": "string"}})]
    answer = XML.turn(tools=TOOLS, late_tools=late, thinking=False, replies=[xml_call("1")])
    assert answer["text"] == XML.turn(tools=TOOLS, thinking=False)["text"]
    [reply] = answer["replies"]
    assert calls_of(reply) == [("f", {"p": "1"})] and reply["is_accepted"]


@each_thinker
def test_reasoning_goes_where_its_format_says_and_can_be_sent_back(family):
    text = family.thought("Hm.\n\nSo.") + family.answer("Yes.")
    apart, inline, both = (family.play(text, reasoning_format=f)[0] for f in [None, "none", "both"])
    assert (apart["reasoning"], apart["content"]) == ("Hm.\n\nSo.", "Yes.")
    assert 9 <= apart["n_reasoning_tokens"] <= 20
    opening = {"opened": "<think>\n", "dense": "<think>"}.get(family.reasoning, "")
    assert (inline["reasoning"], inline["content"]) == ("", opening + text)
    assert (both["reasoning"], both["content"]) == ("Hm.\n\nSo.", "<think>Hm.\n\nSo.</think>Yes.")
    histories = [[ASK, as_sent_back(r), ASK] for r in [apart, inline, both]]
    assert (
        len({answer["text"] for answer in family.turns([{"messages": h} for h in histories])}) == 1
    )


def test_mistrals_reasoning_is_parsed_and_rendered_back():
    job = {"template": MISTRAL.source + "{# [THINK] #}"}
    [reply] = MISTRAL.play("[THINK]Hm.[/THINK]Yes.", **job)
    assert (reply["reasoning"], reply["content"], reply["tokens_agree"]) == ("Hm.", "Yes.", True)
    history = [ASK, say("assistant", "Yes.", reasoning_content="Hm."), ASK]
    assert "[/INST][THINK]Hm.[/THINK]Yes.</s>" in MISTRAL.turn(messages=history, **job)["text"]
