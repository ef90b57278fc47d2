"""A strict tool's schema holds in every syntax of calls."""

import datetime
import decimal
import enum
import ipaddress
import random
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import Field
from support.families import (
    DSML,
    FAMILIES,
    GEMMA,
    GLM,
    HEAVY,
    HERMES,
    IS_WIDE,
    XML,
    calls_of,
    for_each,
)
from support.rendering import ERROR_INPUT
from support.schemas import DECIMALS, enforced_schema, is_valid, record

syntaxes = for_each([HERMES, XML, GEMMA, *([GLM, DSML] if IS_WIDE else [])])
PHRASES = ['"', "}", "]", '<|"|>', "\n</parameter>\n", "</function>", "é", "</s>", ",", "x", "1"]
PHRASES += ["</arg_value>", "</｜DSML｜parameter>"] if IS_WIDE else []
SAMPLING = {"tool_choice": "t", "thinking": False, "phrases": PHRASES}


def tools_of(parameters, strict=True):
    function = {"name": "t", "description": "", "parameters": parameters, "strict": strict}
    return [{"type": "function", "function": function}]


def accepted(family, parameters, *arguments, strict=True):
    texts = [family.calls(("t", each)) for each in arguments]
    replies = family.play(*texts, tools=tools_of(parameters, strict), thinking=False)
    return [reply["is_accepted"] for reply in replies]


@for_each([family for family in FAMILIES if family.is_ours] + HEAVY[:1])
def test_keywords_hold_in_every_syntax(family):
    cases = {
        "five": ({"type": "integer", "multipleOf": 5}, 15, 7),
        "unit": ({"type": "number", "maximum": 1}, 1e-05, 7.5),
        "word": ({"type": "string", "not": {"const": "rm"}}, "rmdir", "rm"),
        "short": ({"type": "string", "maxLength": 4}, "<\n/é", "abcde"),
        "price": ({"type": "string", "pattern": DECIMALS[0]}, "1.50", "+."),
        "day": ({"type": ["string", "null"], "format": "date"}, "2024-02-29", "2023-02-29"),
        "set": ({"items": {"enum": [1, 2]}, "uniqueItems": True}, [2, 1], [1, 1, 1, 1]),
        "flag": ({"const": True}, True, False),
        "either": ({"type": ["integer", "string"], "minimum": 0}, "1.5", -5),
        "map": ({"type": "object", "propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
    }
    parameters = record(**{key: schema for key, (schema, *_) in cases.items()})
    good = {key: value for key, (_, value, _) in cases.items()}
    bad = [good | {key: value} for key, (*_, value) in cases.items()]
    assert accepted(family, parameters, good, *bad) == [True] + [False] * len(bad)


@syntaxes
def test_every_required_parameter_must_come(family):
    wide = record(**{f"p{i:02}": {"type": "integer"} for i in range(40)})
    full = dict.fromkeys(wide["properties"], 1)
    assert accepted(family, wide, full, dict([*full.items()][:-1])) == [True, False]
    undeclared = {"properties": {"a": {}, "never": False}, "required": ["b"]}
    given = [{"b": 1}, {"a": 1}, {"b": 1, "never": 1}]
    assert accepted(family, undeclared, *given) == [True, False, False]


@syntaxes
def test_a_parameter_that_only_a_condition_names_can_be_given(family):
    conditions = {
        "if": {"properties": {"kind": {"const": 1}}},
        "then": record(size={"type": "integer"}),
        "dependentRequired": {"size": ["unit"]},
    }
    parameters = record(kind={"type": "integer"}) | conditions
    assert accepted(family, parameters, {"kind": 1, "size": 2, "unit": "m"}) == [True]


@pytest.mark.heavy
@syntaxes
def test_calls_drawn_from_the_grammars_of_random_schemas_are_valid(family):
    rng = random.Random(8)
    schemas = [record(x=enforced_schema(rng), y=enforced_schema(rng)) for _ in range(60)]
    answers = family.turns([SAMPLING | {"tools": tools_of(s), "n_samples": 4} for s in schemas])
    for schema, answer in zip(schemas, answers, strict=True):
        assert answer.get("replies"), (schema, answer.get("error"))
        for reply in answer["replies"]:
            [(_, arguments)] = calls_of(reply)
            assert is_valid(schema, arguments), (schema, reply["reply"])


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: Annotated[float, Field(gt=0, lt=90.5, multiple_of=0.25)]


class Order(pydantic.BaseModel):
    id: pydantic.UUID4
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colours: Annotated[set[Colour], Field(min_length=1)]
    share: Annotated[float, Field(ge=0, le=1)]
    minutes: Annotated[int, Field(multiple_of=15)]
    code: Annotated[str, Field(pattern="^[A-Z]+-[0-9]+$", max_length=6)] | None
    price: Annotated[
        decimal.Decimal, pydantic.WithJsonSchema({"type": "string", "pattern": DECIMALS[0]})
    ]
    at: datetime.datetime
    host: ipaddress.IPv6Address
    place: tuple[int, bool]
    stock: dict[Colour, Annotated[int, Field(ge=0)]]


@syntaxes
def test_pydantic_reads_the_calls_drawn_for_its_model(family):
    schema = Order.model_json_schema()
    replies = family.turn(tools=tools_of(schema), n_samples=12, **SAMPLING)["replies"]
    assert len(replies) == 12
    for reply in replies:
        Order.model_validate_json(reply["calls"][0].arguments)
        assert is_valid(schema, calls_of(reply)[0][1]), reply["reply"]


@syntaxes
def test_a_faulty_schema_is_refused_only_for_a_strict_tool(family):
    faults = [
        ({"type": "integer", "minimum": "10"}, "#/properties/p/minimum: must be a number"),
        ({"type": "integer", "required": True}, "#/properties/p/required: must be an array"),
        ({"$ref": "#/nowhere"}, "points to nothing"),
        ({"type": "integer", "minimum": 9, "maximum": 1}, "no value satisfies it"),
    ]
    answers = family.turns([{"tools": tools_of(record(p=schema))} for schema, _ in faults])
    for (schema, cause), answer in zip(faults, answers, strict=True):
        assert answer["code"] == ERROR_INPUT and answer["error"].startswith("the tool 't': ")
        assert cause in answer["error"]
        assert accepted(family, record(p=schema), {"p": 5}, strict=False) == [True]
    draft4 = record(p={"type": "number", "minimum": 1, "exclusiveMinimum": True})
    for strict in [False, True]:
        assert accepted(family, draft4, {"p": 1.5}, {"p": 1}, strict=strict) == [True, False]


def test_strict_tools_are_refused_where_others_would_be_loosened():
    parameters = record(p={"enum": [f"{i:0200}" for i in range(2000)]})
    assert accepted(HERMES, parameters, {"p": "other"}, strict=False) == [True]
    assert accepted(HERMES, parameters, {"p": "other"}, {"p": "0" * 200}) == [False, True]
    many = [{"name": f"t{i}", "parameters": parameters, "strict": True} for i in range(12)]
    answers = HERMES.turns([{"late_tools": many}, {"tools": tools_of({}, strict="yes")}])
    assert "larger than the limit" in answers[0]["error"]
    assert "'strict' must be a boolean" in answers[1]["error"]


@for_each([family for family in FAMILIES if family.is_ours])
def test_a_strict_tool_without_parameters_takes_none(family):
    tools = [{"type": "function", "function": {"name": "t", "description": "", "strict": True}}]
    texts = [family.calls(("t", arguments)) for arguments in [{}, {"made": "up"}]]
    replies = family.play(*texts, tools=tools, thinking=False)
    assert [reply["is_accepted"] for reply in replies] == [True, False]
    assert calls_of(replies[0]) == [("t", {})]
