"""The check of a finished value, against the jsonschema package."""

import itertools
import json
import random
import re

import jsonschema
import pytest
from support.grammars import run_jobs, token_ids
from support.schemas import (
    DECIMALS,
    INVALID,
    TOO_COSTLY,
    VALID,
    any_document,
    any_value,
    enforced_schema,
    is_valid,
    record,
    verdicts,
)


def assert_agreement(jobs, reference=is_valid):
    """Returns the share of the values that are valid."""
    n_valid = 0
    for (schema, values), results in zip(jobs, verdicts(jobs), strict=True):
        for value, (code, message) in zip(values, results, strict=True):
            assert code == (VALID if reference(schema, value) else INVALID), (
                schema,
                value,
                message,
            )
            assert code == VALID or ' breaks "' in message
            n_valid += code == VALID
    return n_valid / sum(len(values) for _, values in jobs)


@pytest.mark.parametrize("draft", [2020, 7])
def test_random_schemas_and_values(draft):
    rng = random.Random(draft)
    jobs = [(any_document(rng, draft), [any_value(rng) for _ in range(15)]) for _ in range(1000)]
    references = {2020: is_valid, 7: lambda s, v: jsonschema.Draft7Validator(s).is_valid(v)}
    assert 0.3 < assert_agreement(jobs, references[draft]) < 0.8


def test_what_counts_as_evaluated():
    a, b = ({"properties": {key: {"const": 1}}, "required": [key]} for key in "ab")
    first, found = {"prefixItems": [{"const": 1}]}, {"contains": {"const": 2}}
    objects = [{}, {"a": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 2}, {"b": 1}, {"a": 2}]
    arrays = [[], [1], [1, 2], [2], [2, 2], [1, 3], [3, 2]]
    jobs = []
    for x, y, keyword, values in [(a, b, "Properties", objects), (first, found, "Items", arrays)]:
        closed = {f"unevaluated{keyword}": False}
        schemas = [{name: [x, y]} for name in ["allOf", "anyOf", "oneOf"]]
        schemas += [{"if": x, "then": y}, {"if": x, "else": y}, {"not": {"not": x}}]
        schemas += [x | {"allOf": [closed]}, {"dependentSchemas": {"a": b}}]
        jobs += [(schema | closed, values) for schema in schemas]
    assert 0.1 < assert_agreement(jobs) < 0.9


def test_numbers_are_not_rounded():
    near = [2**53, 2**53 + 1, 2.0**53, 2**64, 2**64 + 1, 0.07, 0.075, 1e308, 5e-324, -0.0, 0]
    jobs = [({key: n}, near) for key in ["const", "maximum", "exclusiveMinimum"] for n in near]
    jobs += [({"multipleOf": step}, near) for step in [0.01, 2, 3, 2**64, 1e-320]]
    pairs = [[*pair] for pair in itertools.product([*near, False], repeat=2)]
    assert_agreement([*jobs, ({"uniqueItems": True}, pairs)])


def test_draft_4s_exclusive_bounds():
    schema = {"minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False}
    jobs = [(schema, [1, 1.5, 3, 4])]
    assert assert_agreement(jobs, lambda s, v: jsonschema.Draft4Validator(s).is_valid(v)) == 0.5


def any_pattern(rng, depth=3):
    if depth == 0:
        return rng.choice(["a", "b", "[ab]", ".", "", "^", "$"])
    x, y = (any_pattern(rng, rng.randrange(depth)) for _ in "xy")
    repeat = rng.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}"])
    return rng.choice(
        [x + y, x + y, f"({x}|{y})", f"({x}){repeat}{y}", f"(?={x}){y}", f"{y}(?!{x})"]
    )


def test_random_patterns_agree_with_re():
    rng = random.Random(5)
    texts = ["".join(t) for n in range(5) for t in itertools.product("abc", repeat=n)]
    patterns = [f"{rng.choice('^ ').strip()}{any_pattern(rng, 5)}$" for _ in range(300)]
    jobs = [({"pattern": pattern}, texts) for pattern in patterns]
    jobs += [({"pattern": p}, ["", "-", "1.5", "+.", "12.34", "123.4", "1e3"]) for p in DECIMALS]
    assert 0.1 < assert_agreement(jobs, lambda s, text: re.search(s["pattern"], text)) < 0.9
    [letters] = verdicts([({"pattern": r"^\p{L}+$"}, ["é東", "é1"])])
    assert [code for code, _ in letters] == [VALID, INVALID]


def test_a_failure_names_the_keyword_and_the_place():
    tags = {"anyOf": [{"type": "null"}, {"type": "array", "uniqueItems": True}]}
    schema = record(**{"a/b": {"items": record(tags=tags)}}) | {"additionalProperties": False}
    values = [{"a/b": [{"tags": None}, {"tags": [1, 1]}]}, {"a/b": [{}]}, {"a/b": [], "x": 7}, 7]
    assert [message for _, message in verdicts([(schema, values)])[0]] == [
        '[1,1] at /a~1b/1/tags breaks "uniqueItems": true, in the nearest branch of "anyOf"',
        '{} at /a~1b/0 breaks "required": "tags"',
        '7 at /x breaks "additionalProperties": false',
        '7 at the top level breaks "type": "object"',
    ]


@pytest.mark.heavy
def test_costly_schemas_get_a_verdict_or_meet_the_limit():
    doubling = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(60)}
    union = {"anyOf": [record(x={"$ref": "#"}, op={"const": op}) for op in "abc"] + [{"const": 0}]}
    deep = 0
    for _ in range(100):
        deep = {"x": deep, "op": "c"}
    cases = [
        ({"$ref": "#/$defs/d0", "$defs": doubling | {"d60": True}}, 1, TOO_COSTLY),
        ({"not": {"$ref": "#"}}, 1, TOO_COSTLY),
        ({"not": {"pattern": r"^(a+)+\1b$"}}, "a" * 200, TOO_COSTLY),
        ({"pattern": "^(a+)+$"}, "a" * 100_000 + "b", INVALID),
        ({"pattern": "^.{0,900000}$"}, "a" * 50_000, VALID),
        ({"uniqueItems": True}, [*range(100_000)], VALID),
        (union, deep, VALID),
    ]
    results = verdicts([(schema, [value]) for schema, value, _ in cases])
    assert [result[0][0] for result in results] == [code for *_, code in cases]


def replies_to(schemas):
    ids = token_ids()
    biases = [[ids['"'], 14]] + [[ids[c], 8] for c in ",}]"]
    results = run_jobs([{"schema": s, "n_replies": 3, "biases": biases} for s in schemas])
    for schema, result in zip(schemas, results, strict=True):
        replies = result.get("replies", [])
        assert not [reply for reply in replies if "error" in reply], schema
        yield (
            schema,
            result.get("error"),
            [json.loads(r["text"]) for r in replies if r["has_ended"]],
        )


@pytest.mark.heavy
def test_the_grammar_alone_holds_what_it_enforces():
    rng = random.Random(6)
    results = [*replies_to([enforced_schema(rng) for _ in range(150)])]
    assert [(schema, error) for schema, error, _ in results if error] == []
    assert sum(len(values) for *_, values in results) > 350
    assert assert_agreement([(schema, values) for schema, _, values in results]) == 1


@pytest.mark.heavy
def test_the_check_catches_whatever_the_grammar_lets_through():
    rng = random.Random(7)
    results = [*replies_to([any_document(rng) for _ in range(200)])]
    assert all("no value satisfies it" in error for _, error, _ in results if error)
    assert 0.7 < assert_agreement([(schema, values) for schema, _, values in results]) < 1
