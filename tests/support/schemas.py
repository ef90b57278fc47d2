"""Seeded random schemas and values, and their verdicts: jsonschema's, and validator_tool's."""

import json
import subprocess
import tempfile
from fractions import Fraction

import jsonschema

from support.places import tool

VALID, INVALID, TOO_COSTLY = 0, 1, 2  # as error_code

# As pydantic 2.12 writes Decimal, without and with max_digits=4, decimal_places=2.
DECIMALS = [
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",
    r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,2}|(?=[\d.]{1,5}0*$)\d{0,2}\.\d{0,2}0*$)",
]


def multiple_of(validator, step, instance, _):
    """jsonschema divides floats, and so finds that 0.07 is no multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield jsonschema.ValidationError("not a multiple")


Reference = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"multipleOf": multiple_of}
)


def is_valid(schema, instance):
    return Reference(schema, format_checker=Reference.FORMAT_CHECKER).is_valid(instance)


def verdicts(jobs):
    """For each schema and its values, a code and a message for each value."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(jobs, file)
        file.flush()
        output = subprocess.check_output([tool("validator_tool"), file.name])
    return [json.loads(line) for line in output.splitlines()]


KEYS = ["a", "b", "ab", "c"]
SCALARS = [None, True, False, 0, 1, 1.0, 2, 3, -4, 6, 0.5, 2.5, "", "a", "ab", "ba", "aab", "é🙂"]
TYPES = ["object", "array", "string", "integer", "number", "boolean", "null"]
PATTERNS = ["^a", "b$", "^[ab]*$", "^(?!ab)", "a(?=b)", "^.{2}$", r"(a)\1", "(?<=a)b", "(?i)^A"]


def any_value(rng, depth=2):
    kind = rng.randrange(4) if depth > 0 else 0
    if kind < 2:
        return rng.choice(SCALARS)
    items = [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else dict(zip(rng.sample(KEYS, 3), items, strict=False))


def any_schema(rng, depth=3, draft=2020, may_refer=True):
    """A few keywords of any kind. Values are from so few that many of them pass."""
    if depth == 0 or rng.random() < 0.08:
        return rng.choice([True, False, {"type": rng.choice(TYPES)}, {"maximum": 2}])

    def inner():
        return any_schema(rng, depth - 1, draft, may_refer)

    def several():
        return [inner() for _ in range(rng.randrange(1, 4))]

    def names():
        return rng.sample(KEYS, rng.randrange(1, 3))

    groups = [
        lambda: {"type": rng.choice([rng.choice(TYPES), rng.sample(TYPES, 3)])},
        lambda: {"const": any_value(rng, 1)},
        lambda: {"enum": [any_value(rng, 1) for _ in range(6)]},
        lambda: {rng.choice(BOUNDS): rng.choice([0, 1, 2.5, 3])},
        lambda: {"multipleOf": rng.choice([2, 3, 0.5])},
        lambda: {rng.choice(["min", "max"]) + rng.choice(COUNTED): rng.randrange(4)},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: {"items": inner()},
        lambda: {"contains": inner()},
        lambda: {"uniqueItems": rng.random() < 0.9},
        lambda: {"required": names()},
        lambda: {"properties": {key: inner() for key in names()}},
        lambda: {"patternProperties": {rng.choice(PATTERNS[:6]): inner()}},
        lambda: {rng.choice(["additionalProperties", "propertyNames", "not"]): inner()},
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): several()},
        lambda: {"if": inner()} | {key: inner() for key in rng.sample(["then", "else", "x"], 2)},
    ]
    if draft == 2020:
        groups += [
            lambda: {"prefixItems": several()},
            lambda: {"contains": inner(), rng.choice(CONTAINED): rng.randrange(3)},
            lambda: {"dependentRequired": {rng.choice(KEYS): names()}},
            lambda: {"dependentSchemas": {rng.choice(KEYS): inner()}},
            lambda: {rng.choice(["unevaluatedItems", "unevaluatedProperties"]): inner()},
            lambda: {"$ref": rng.choice(["#/$defs/d", "#named"])} if may_refer else {},
        ]
    else:
        groups += [
            lambda: {"items": several(), "additionalItems": inner()},
            lambda: {"dependencies": {rng.choice(KEYS): rng.choice([names, inner])()}},
        ]
    schema = {}
    for group in rng.sample(groups, rng.randrange(1, 5)):
        schema |= group()
    if draft != 2020 and not isinstance(schema.get("items"), list):
        schema.pop("additionalItems", None)
    return schema


BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
COUNTED = ["Length", "Items", "Properties"]
CONTAINED = ["minContains", "maxContains"]


def any_document(rng, draft=2020):
    shared = {"$anchor": "named", "allOf": [any_schema(rng, 2, draft, may_refer=False)]}
    return {"allOf": [any_schema(rng, 3, draft)], "$defs": {"d": shared}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def enforced_schema(rng, depth=2):
    """One that something satisfies, of keywords that the grammar holds in every syntax."""
    low = rng.choice([-7, 0, 0.25, 3, 1000])
    bounds = {rng.choice(BOUNDS[::2]): low, rng.choice(BOUNDS[1::2]): low + rng.choice([22, 500])}
    lengths = {"minLength": rng.randrange(3), "maxLength": rng.randrange(3, 7)}
    leaves = [
        {"type": rng.choice(["number", "integer"])} | bounds,
        {"type": "number", "multipleOf": rng.choice([5, 7, 0.25, 0.01])} | rng.choice([{}, bounds]),
        {"type": "integer", "minimum": 0, "maximum": 3, "not": {"enum": [0, 2]}},
        {"type": "boolean", "not": {"const": rng.random() < 0.5}},
        {"type": "string"} | lengths,
        {"type": "string", "pattern": "^[rm]{2}$", "not": {"const": "rm"}},
        {"type": "string", "pattern": rng.choice([*DECIMALS, "^a+-?b+$", "x"])} | lengths,
        {"type": "string", "allOf": [{"pattern": "^<"}, {"pattern": ">$"}], "maxLength": 5},
        {"type": "string", "format": rng.choice(["date", "uuid", "ipv4", "ipv6"])},
        {"enum": ["a", "b c", "long one", 4, 9, None], "maxLength": 3, "multipleOf": 2},
        {"type": "array", "items": {"enum": [*"abcd"]}, "uniqueItems": True}
        | rng.choice([{}, {"minItems": 2}, {"minItems": 1, "maxItems": 3}]),
    ]
    if depth == 0 or rng.random() < 0.5:
        return rng.choice(leaves)
    a, b = (enforced_schema(rng, depth - 1) for _ in "ab")
    keys = rng.choice([{"enum": ["k", "l"]}, {"pattern": "^k[0-9]$"}])
    return rng.choice(
        [
            record(a=a, b=b),
            record(a=a) | {"patternProperties": {"^[ab]$": {"not": False}}},
            {
                "type": "object",
                "propertyNames": keys,
                "additionalProperties": a,
                "maxProperties": 2,
            },
            {"type": "array", "items": a, "maxItems": 2},
            {"type": "array", "prefixItems": [a, b], "minItems": 2, "maxItems": 2},
            {"anyOf": [a, {"type": "null"}, {"not": {}}]},
        ]
    )
