"""What agents send renders on every template, and all of it reaches the model.

LLAMA_CPP_SOURCE names a checkout of llama.cpp, whose models/templates are the published ones."""

import json
import os
import random
import re
import time
from pathlib import Path

import pytest
from support.conversations import (
    ASK,
    REPLY,
    SYSTEM,
    TOOLS,
    agent_requests,
    agent_schemas,
    calling,
    described,
    marked_tool,
    record,
    result,
    say,
)
from support.families import GEMMA, HERMES, PLAIN, Family, each_family
from support.places import ROOT
from support.rendering import reference

SOURCE = os.environ.get("LLAMA_CPP_SOURCE")
# Templates for speech and translation hold no conversation.
NO_CHAT = re.compile("-tts|-ASR|translategemma")
PUBLISHED = sorted(Path(SOURCE).glob("models/templates/*.jinja")) if SOURCE else []


def faults(template):
    """Each request's error, or the marked words that its prompt lacks."""
    requests = agent_requests()
    answers = PLAIN.turns([job | {"template": template} for job in requests.values()])
    found = {}
    for (name, job), answer in zip(requests.items(), answers, strict=True):
        words = dict.fromkeys(re.findall(r"mk_\w+", json.dumps(job)))
        shown = set(re.findall(r"mk_[a-z0-9_]+", answer.get("text", "")))
        found[name] = answer.get("error") or [word for word in words if word not in shown]
    return {name: fault for name, fault in found.items() if fault}


@each_family
@pytest.mark.sampled
def test_nothing_that_an_agent_sends_is_lost(family):
    assert faults(family.source) == {}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "path",
    [path for path in PUBLISHED if not NO_CHAT.search(path.name)]
    or [pytest.param(None, marks=pytest.mark.skip("LLAMA_CPP_SOURCE names no llama.cpp"))],
    ids=lambda path: path and path.stem,
)
def test_nothing_is_lost_on_a_published_template(path):
    assert faults(path.read_text()) == {}


def faulty(name):
    return (ROOT / "tests" / "chat" / "templates" / "faults" / f"{name}.jinja").read_text()


@pytest.mark.parametrize("name", ["flat_tools", "keywords", "strict", "cuts_markers"])
def test_nothing_is_lost_on_a_template_with_a_published_fault(name):
    assert faults(faulty(name)) == {}


def test_a_template_that_needs_a_list_of_tools_keeps_its_system_message():
    assert (
        "[system]Be brief." in PLAIN.turn(template=faulty("strict"), messages=[SYSTEM, ASK])["text"]
    )


def test_a_template_that_cannot_ask_for_the_date_is_told_it():
    template = "{{ date_string|default('26 Jul 2024') }}"
    days = [time.strftime("%d %b %Y")]
    told, given = PLAIN.turns(
        [{"template": template}, {"template": template, "variables": {"date_string": "Monday"}}]
    )
    assert told["text"] in [*days, time.strftime("%d %b %Y")] and given["text"] == "Monday"


def test_a_template_that_shows_everything_gets_each_schema_unchanged():
    tools = [marked_tool(schema) for schema in agent_schemas().values()]
    job = {"template": HERMES.source, "messages": [ASK], "tools": tools}
    wanted = reference(
        job | {"add_generation_prompt": True, "variables": {"enable_thinking": True}}
    )
    assert HERMES.turn(**job)["text"] == wanted


@pytest.mark.parametrize(
    ("family", "schema", "wanted"),
    [
        (
            "google-gemma-4-31B-it",
            "optional choice",
            'mk_p:{enum:["mk_fast","mk_slow"],nullable:true,type:"STRING"}',
        ),
        (
            "google-gemma-4-31B-it",
            "reference",
            'mk_p:{properties:{mk_street:{description:"mk_about_street",type:"STRING"}},type:"OBJECT"}',
        ),
        (
            "google-gemma-4-31B-it",
            "keywords as names",
            '{description:{description:"mk_about_text",type:"STRING"},type:{enum:',
        ),
        ("openai-gpt-oss-120b", "optional choice", 'mk_p?: "mk_fast" | "mk_slow",'),
        ("openai-gpt-oss-120b", "reference", '"description":"mk_about_street"}}}\nmk_p?: object,'),
    ],
)
def test_a_schema_takes_the_templates_own_notation_where_it_can(family, schema, wanted):
    answer = Family(family, "").turn(tools=[marked_tool(agent_schemas()[schema])])
    assert wanted in answer["text"].replace('<|"|>', '"')


@pytest.mark.parametrize("name", ["flat_tools", "keywords"])
def test_limits_and_numeric_choices_are_shown_and_references_do_not_swell_the_prompt(name):
    limited = record(n=described("n", type="integer", enum=[7001, 7002], minimum=7000))
    doubling = agent_schemas()["doubling"]
    first, second = PLAIN.turns(
        [{"template": faulty(name), "tools": [marked_tool(s)]} for s in [limited, doubling]]
    )
    assert 'mk_about_n Schema: {"enum":[7001,7002],"minimum":7000}' in first["text"]
    assert len(second["text"]) < 1.5 * len(json.dumps(doubling))


@pytest.mark.parametrize("name", ["flat_tools", "keywords", "strict"])
def test_a_malformed_schema_renders_too(name):
    draw = random.Random(1)
    keys = [
        "type",
        "properties",
        "items",
        "anyOf",
        "oneOf",
        "allOf",
        "$ref",
        "$defs",
        "enum",
        "const",
        "required",
        "default",
        "nullable",
        "description",
    ]
    leaves = [None, True, 1, "string", "object", "array", "null", "#", "#/$defs/type", "#/items"]

    def anything(depth):
        kind = draw.randrange(4) if depth > 0 else 0
        if kind == 1:
            return [anything(depth - 1) for _ in range(draw.randrange(3))]
        chosen = draw.sample(keys, draw.randrange(5))
        return {key: anything(depth - 1) for key in chosen} if kind else draw.choice(leaves)

    schemas = [anything(5) for _ in range(300)]
    tools = [marked_tool(s) for s in schemas] + [marked_tool(record(p=s)) for s in schemas]
    answer = PLAIN.turn(template=faulty(name), tools=tools)
    assert answer["text"].count("mk_about_tool") == len(tools)


def test_a_name_goes_before_the_text_unless_the_template_shows_it_or_it_is_a_tools():
    ann, parts = ASK | {"name": "ann"}, [REPLY | {"name": "bot"}, calling(1, name="bot")]
    text = GEMMA.turn(messages=[ann, *parts, result(1, "21")], tools=TOOLS)["text"]
    assert "ann: Hi?" in text and text.count("bot") == 1 and "bot: Hello." in text
    assert '<|"|>21<|"|>' in text
    template = "{% for m in messages %}[{{ m.name }}]{{ m.content }}{% endfor %}"
    assert PLAIN.turn(template=template, messages=[ann])["text"] == "[ann]Hi?"
    labelled = say("user", "ann: Hi?", name="ann")
    assert PLAIN.turn(messages=[labelled])["text"] == PLAIN.turn(messages=[ann])["text"]
