"""Keywords that the grammar enforces, so that the check of the finished value finds no fault."""

import itertools
import json
import random
import re
import unicodedata

from support.grammars import assert_languages, assert_refusals, run_jobs
from support.schemas import VALID, is_valid, verdicts

ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
BOOLEAN = {"type": "boolean"}


def case(schema, values, reference=is_valid):
    texts = {json.dumps(v, ensure_ascii=False): reference(schema, v) for v in values}
    good, bad = ([t for t in texts if bool(texts[t]) == side] for side in (True, False))
    assert good, schema
    assert bad, schema
    return {"schema": schema}, good, bad


def words(letters, n):
    return ["".join(t) for k in range(n + 1) for t in itertools.product(letters, repeat=k)]


def assert_replies_end_valid(schemas):
    results = run_jobs([{"schema": schema, "n_replies": 6} for schema in schemas])
    for schema, result in zip(schemas, results, strict=True):
        for reply in result["replies"]:
            assert reply["has_ended"], (schema, reply)
            assert is_valid(schema, json.loads(reply["text"])), (schema, reply)


def test_lengths_hold_beside_formats_and_patterns():
    kinds = [
        ({"format": "email"}, lambda n: "a" * (n - 5) + "@b.de"),
        ({"format": "email", "pattern": ZOD_EMAIL}, lambda n: "a" * (n - 5) + "@b.de"),
        ({"format": "hostname"}, lambda n: ("abcdefg." * n)[: n - 1] + "x"),
        ({"format": "uri"}, lambda n: "a:" + "b" * (n - 2)),
    ]
    cases = []
    for (schema, text), (low, high) in itertools.product(kinds, [(9, 20), (50, 254), (8, 2083)]):
        good, bad = ([f'"{text(n)}"' for n in ns] for ns in [(low, high), (low - 1, high + 1)])
        cases.append(({"schema": schema | {"minLength": low, "maxLength": high}}, good, bad))
    raw = {"tools": [{"type": "string", "maxLength": 3000}], "free_lines": ".*"}
    assert_languages([*cases, (raw, ["é" * 3000 + "\n"], ["é" * 3001 + "\n"])])
    assert_replies_end_valid([schema | {"maxLength": n} for schema, _ in kinds for n in (8, 30)])


def test_lengths_with_gaps_lead_to_no_dead_end():
    schemas = [
        {"pattern": pattern, "minLength": low, "maxLength": high}
        for pattern in ["^((aaa)*|b(ab)*)$", "^a?b?(aab)*b?$", "^(a|bb|b{5,})$"]
        for low, high in [(0, 1), (1, 4), (5, 5), (6, 7)]
    ]
    endless = {"pattern": "^(ab)*b?$", "minLength": 3}
    assert_languages([case(schema, words("ab", 8)) for schema in [*schemas, endless]])
    assert_replies_end_valid(schemas)
    odd = {"pattern": "^(aa)*(bb)*$", "minLength": 5, "maxLength": 5}
    assert_refusals([({"schema": odd}, "no value satisfies it")])


def test_sets_have_distinct_items_and_their_count():
    rng, schemas, cases = random.Random(5), [], []
    for items, values in [
        ({"enum": [f"t{i}" for i in range(64)]}, ["t0", "t1", "t31", "t32", "t33", "t63"]),
        ({"type": "integer", "minimum": 1, "maximum": 49}, [1, 2, 17, 33, 34, 40, 49]),
        ({"type": "string", "pattern": "^[a-c]{1,2}$"}, ["a", "b", "c", "ab", "ba", "cc"]),
    ]:
        lists = [f(values, k=n) for f in (rng.sample, rng.choices) for n in [*range(7)] * 9]
        for counts in [{}, {"minItems": 1}, {"minItems": 3, "maxItems": 5}, {"minItems": 6}]:
            schemas.append({"items": items, "uniqueItems": True} | counts)
            cases.append(case(schemas[-1], lists))
    assert_languages(cases)
    assert_replies_end_valid(schemas[2::4])


def test_listed_keys_are_distinct_and_counted():
    maps = [dict.fromkeys(k, True) for n in range(5) for k in itertools.permutations("abcd", n)]
    kinds = [
        {"propertyNames": {"enum": [*"abc"]}, "additionalProperties": BOOLEAN},
        {"propertyNames": {"pattern": "^[a-c]$"}, "additionalProperties": BOOLEAN},
        {"properties": dict.fromkeys("abc", BOOLEAN), "additionalProperties": False},
    ]
    counts = [{"minProperties": 3}, {"maxProperties": 1}, {"maxProperties": 2, "required": ["b"]}]
    schemas = [kind | count for kind in kinds for count in counts]
    twice = ['{"a":true,"a":true}', '{"a":true,"b":true,"a":true}']
    assert_languages([*(case(s, maps) for s in schemas), ({"schema": kinds[0]}, ["{}"], twice)])
    assert_replies_end_valid(schemas)
    short = {"properties": {"a": BOOLEAN, "b": False}, "minProperties": 2}
    assert_refusals([({"schema": short}, "no value satisfies it")])


def assert_both_agree(schemas, texts, reference):
    assert_languages([case(schema, texts, reference) for schema in schemas])
    for schema, results in zip(schemas, verdicts([(s, texts) for s in schemas]), strict=True):
        assert [c == VALID for c, _ in results] == [bool(reference(schema, t)) for t in texts]


def test_flags_and_word_boundaries_agree_with_re():
    flags = ["(?i)^[a-c]k$", "^(?i:é)a", "(?i)^[^k]+$", "(?i)^a(?-i:k)|\u03c3$", r"(?s)^a.\Z"]
    assert_both_agree(
        [{"pattern": pattern.replace("$", r"\Z")} for pattern in flags],
        words("aAkK\u212aéÉςΣ\n", 2),
        lambda s, text: re.search(s["pattern"], text),
    )
    assert_both_agree(
        [{"pattern": p} for p in [r"\bab\b", r"^\b[ab]{3}\b$", r"a\B", r"^(\b.)+$", r"\B-\b"]],
        words("ab -", 4),
        lambda s, text: re.search(s["pattern"], text),
    )


def test_general_categories_are_those_of_unicode():
    texts = [*"aZǅʰ東\u0301ः҈7Ⅷ½_-()«»!+$^© \u2028\n\u00ad\ue000𐐀🙂\U0010ffff"]
    names = sorted({unicodedata.category(c)[:n] for c in texts for n in (1, 2)})
    meanings = {f"^\\{p}{{{name}}}$": (name, p == "p") for name in names for p in "pP"}
    meanings[r"^[^\P{Letter}]$"] = meanings[r"^\pL$"] = ("L", True)

    def reference(schema, text):
        name, wanted = meanings[schema["pattern"]]
        return unicodedata.category(text).startswith(name) == wanted

    assert_both_agree([{"pattern": pattern} for pattern in meanings], texts, reference)
    name = {"pattern": r"^\p{Lu}[\p{L}\p{N}]*( \p{L}+)*$", "maxLength": 5}
    assert_languages([({"schema": name}, ['"Éa 東京"'], ['"Éa 東京a"', '"éa"', '"É!"'])])
