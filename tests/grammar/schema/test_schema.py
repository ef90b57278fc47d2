"""JSON Schema as a grammar, against the jsonschema package."""

import itertools
import json
import random
import re
from decimal import Decimal

import pytest
from support.grammars import assert_languages, assert_refusals, run_jobs, token_ids
from support.schemas import DECIMALS, VALID, is_valid, verdicts

STRING, INTEGER, BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def array(items, **more):
    return {"type": "array", "items": items, **more}


TREE = record(["name"], name=STRING | {"maxLength": 3}, children=array({"$ref": "#"}, maxItems=2))
PATTERNS = [
    r"^[A-Z]{2}-\d{3,5}$",
    r"^(?:foo|ba[rz])+(\.\w{1,3})?$",
    r'^["\\/\n\t^\]-]{2,4}$',
    r"^a|b$|(^c$)",
    r"\d\d",
    r"^[^a-z\s]{3}\x41\u00e9?.$",
    r"^(a*)*b{2,}?x{$",
]
FORMATS = ["date", "time", "date-time", "duration", "uuid", "ipv4", "email", "hostname", "uri"]
SCHEMAS = [
    True,
    {"type": "object"},
    {"type": ["string", "null", "integer"]},
    {"type": "number"},
    STRING | {"minLength": 3, "maxLength": 5},
    STRING | {"maxLength": 2**53},
    {"enum": ['a"b', "é\n", 1.5, None, [1, {"k": True}], {}]},
    {"const": {"a": [1, 2], "b": None}},
    {"type": "string", "enum": ["a", 1, "long"], "maxLength": 2},
    {"allOf": [{"enum": [1, 2, 3, 4]}, {"enum": [2.0, 3, 4, 5]}, {"maximum": 3}]},
    INTEGER | {"minimum": -17, "exclusiveMaximum": 1203},
    INTEGER | {"minimum": 2**62 + 1},
    INTEGER | {"minimum": 3, "maximum": 90, "multipleOf": 7},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-9},
    {"type": "number", "minimum": -2.5, "maximum": 1e308},
    array(INTEGER, minItems=2, maxItems=4),
    array(False),
    array({"enum": ["r", "g", "b"]}, uniqueItems=True),
    {"type": "array", "prefixItems": [INTEGER, STRING, BOOLEAN]},
    array(BOOLEAN, prefixItems=[INTEGER, STRING], minItems=1, maxItems=4),
    array(False, prefixItems=[INTEGER, BOOLEAN]),
    record(name=STRING, age=INTEGER | {"minimum": 0, "maximum": 150}),
    record([], a=INTEGER, b=BOOLEAN, c=False, d=STRING) | {"additionalProperties": False},
    record(["c", "undeclared"], a=INTEGER, b=BOOLEAN, c=STRING),
    record([], a=INTEGER, ab=INTEGER, **{'é"': INTEGER}) | {"additionalProperties": BOOLEAN},
    {"type": "object", "additionalProperties": INTEGER, "minProperties": 1, "maxProperties": 2},
    {"type": "object", "propertyNames": {"enum": ["x", "y"]}, "additionalProperties": BOOLEAN},
    {"patternProperties": {"^n_[a-c]$": INTEGER, "^is_[a-c]$": BOOLEAN}},
    {"anyOf": [INTEGER, array(BOOLEAN), {"type": "null"}]},
    {"oneOf": [record(kind={"const": "cat"}, lives=INTEGER), record(kind={"const": "dog"})]},
    record([], a=INTEGER, b=BOOLEAN) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"allOf": [record(a=INTEGER), record(a={"minimum": 5, "maximum": 9}, b=BOOLEAN)]},
    {"$ref": "#/$defs/a~1b%20c", "maximum": 5, "$defs": {"a/b c": INTEGER | {"minimum": 4}}},
    record(x={"$ref": "#/properties/y/anyOf/1"}, y={"anyOf": [False, BOOLEAN]}),
    TREE,
    {"anyOf": [INTEGER, record(left={"$ref": "#"}), record(left={"$ref": "#"}, ok=BOOLEAN)]},
    STRING | {"pattern": "^x[a-z]+y$", "minLength": 5, "maxLength": 6},
    *[STRING | {"pattern": pattern} for pattern in PATTERNS],
    *[STRING | {"format": name} for name in FORMATS],
]


@pytest.mark.parametrize("any_order", [False, True])
def test_replies_of_a_random_model_validate(any_order):
    ids = token_ids()
    biases = [[ids['"'], 18], [ids["a"], 12]] + [[ids[c], 6] for c in ",}]:@."]
    settings = {"n_replies": 6 if any_order else 12, "biases": biases, "any_order": any_order}
    jobs = [settings | ({"tools": [s]} if any_order else {"schema": s}) for s in SCHEMAS]
    for schema, result in zip(SCHEMAS, run_jobs(jobs), strict=True):
        assert "error" not in result, (schema, result["error"])
        assert not [reply for reply in result["replies"] if "error" in reply], schema
        texts = [reply["text"] for reply in result["replies"] if reply["has_ended"]]
        assert len(texts) > 0, schema
        assert [text for text in texts if not is_valid(schema, json.loads(text))] == [], schema


def by_validity(schema, texts):
    good = [text for text in texts if is_valid(schema, json.loads(text))]
    return {"schema": schema}, good, [text for text in texts if text not in good]


def test_number_ranges_are_exact():
    rng, cases = random.Random(1), []
    for _ in range(200):
        is_integer = rng.random() < 0.5
        size = 10 ** rng.randrange(1, 7)
        ends = sorted(Decimal(rng.randint(-size, size)).scaleb(-rng.randrange(3)) for _ in "ab")
        ends[1] += 2
        keys = [rng.choice([m.lower(), f"exclusive{m}", "x"]) for m in ["Minimum", "Maximum"]]
        schema = {"type": "integer" if is_integer else "number"}
        schema |= {key: json.loads(f"{end:f}") for key, end in zip(keys, ends, strict=True)}
        steps = [0, 1, -1, 10, -10, Decimal("0.001"), Decimal("-0.001"), Decimal("0.10")]
        numbers = [end + step for end in [*ends, Decimal(0)] for step in steps]
        numbers += [Decimal(rng.randint(-size, size)).scaleb(-rng.randrange(3)) for _ in range(20)]
        cases.append(
            by_validity(schema, [str(int(n)) if is_integer else f"{n:f}" for n in numbers])
        )
    draft4 = INTEGER | {"minimum": 1, "exclusiveMinimum": True}
    huge = {"type": "number", "exclusiveMinimum": 1e15 + 0.5}
    cases.append(({"schema": huge}, ["1000000000000001"], ["1000000000000000.5", "7"]))
    assert_languages([*cases, ({"schema": draft4}, ["2"], ["1", "02", "2.", "-0"])])


def test_patterns_agree_with_re():
    rng = random.Random(2)
    pieces = ["foo", "bar", "AB-1", "23", ".", "a", "b", "c", "bb", "x{", '"', "\\", "A", "123A"]
    texts = sorted({"".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(1500)})
    cases = []
    for pattern in PATTERNS:
        spelled = {json.dumps(text, ensure_ascii=False): text for text in texts}
        good = [json_text for json_text, text in spelled.items() if re.search(pattern, text)]
        assert good, pattern
        cases.append(({"schema": {"pattern": pattern}}, good, sorted(set(spelled) - set(good))))
    assert_languages(cases)


def test_dates_are_those_of_the_calendar():
    days = [(y, m, d) for y in (1900, 2000, 2023, 2024) for m in range(14) for d in range(27, 33)]
    texts = [f'"{y}-{m:02}-{d}"' for y, m, d in days]
    assert_languages([by_validity({"format": "date"}, texts)])


def test_usual_layouts_are_accepted():
    tree = {"name": "é\n🙂", "children": [{"name": "", "children": []}, {"name": '"'}]}
    layouts = [{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}]
    good = [json.dumps(tree, ensure_ascii=a, **layout) for layout in layouts for a in (0, 1)]
    bad = ['{"name":  ""}', '{\n\n"name": ""}', '{"name": "\\ud83d"}', '{"name": "four"}']
    assert_languages([({"schema": TREE}, good, bad), ({"schema": {}}, good, ["{,}", "[1,]"])])


def test_order_and_other_keys():
    schema = record(["b"], a=INTEGER, b=INTEGER, ab=INTEGER) | {"additionalProperties": BOOLEAN}
    ordered = ['{"b":1}', '{"a":1,"b":2,"abc":true,"c":false}']
    shuffled = ['{"b":1,"a":2}', '{"x":true,"ab":1,"b":2}']
    bad = ["{}", '{"b":1,"b":1}', '{"b":1,"ab":true}', '{"b":1,"\\u0061":true}', '{"b":1,}']
    wide = record(["p39"], **{f"p{i}": INTEGER for i in range(40)})
    assert_languages(
        [
            ({"schema": schema}, ordered, shuffled + bad),
            ({"tools": [schema], "any_order": True}, ordered + shuffled, bad),
            ({"tools": [wide], "any_order": True}, ['{"p38":1,"p39":1,"p0":1}'], ['{"p0":1}']),
        ]
    )


def test_quoted_strings_and_bare_keys():
    schema = record(["s"], s=STRING, e={"enum": ["x"]}, o={"type": "object"})
    good = ['{s:§a"\n}§}', "{e:§x§,s:§§,o:{k:[1,§v§,{n:null}]}}", "{s: §§, e: §x§}"]
    bad = ['{"s":§§}', "{s:§§,e:§y§}", "{s:  §§}"]
    job = {"tools": [schema], "any_order": True, "loose": True, "quote": "<|im_start|>"}
    good, bad = ([text.replace("§", job["quote"]) for text in texts] for texts in (good, bad))
    assert_languages([(job, good, bad)])


def explosion(depth):
    return {"allOf": [{"anyOf": [{"minimum": i}, {"maximum": -i}]} for i in range(depth)]}


FAULTY = [
    ({"type": "text"}, "'text' is not a type"),
    ({"$ref": "#/$defs/missing"}, "$ref '#/$defs/missing' points to nothing"),
    ({"$ref": "other.json"}, "points to nothing"),
    ({"$ref": "#/$defs/loop"}, "limit of 64 schemas"),
    ({"items": 3}, "must be an object or a boolean"),
    ({"enum": "a"}, "must be an array"),
    (STRING | {"maxLength": "many"}, "#/properties/x/maxLength: must be a whole number"),
    (STRING | {"pattern": "[a"}, "the pattern '[a': missing terminating ]"),
    (STRING | {"pattern": "(" * 300}, "too deeply nested"),
    (STRING | {"pattern": 5}, "x/pattern: must be a string, not 5"),
    (STRING | {"required": True}, "x/required: must be an array of strings, not a boolean"),
    (STRING | {"required": "a"}, "x/required: must be an array of strings, not a string"),
    ({"minimum": "10"}, "x/minimum: must be a number, not a string"),
    ({"multipleOf": 0}, "x/multipleOf: must be a number above 0, not 0"),
    ({"uniqueItems": "yes"}, "x/uniqueItems: must be a boolean"),
    ({"anyOf": {"type": "string"}}, "x/anyOf: must be an array of schemas"),
    ({"not": {"properties": {"a/b": []}}}, "x/not/properties/a~1b: must be an object or a boolean"),
    (STRING | {"$id": "inner", "items": {"$ref": "#"}}, "relative to an inner $id"),
    (STRING | {"pattern": "^x", "not": {"pattern": "x"}}, "no value satisfies it"),
    (INTEGER | {"minimum": 2, "maximum": 1}, "no value satisfies it"),
    (record(next={"$ref": "#/properties/x"}), "no value satisfies it"),
    (explosion(30), "limit of 4194304 bytes"),
]


def holding(schema):
    return record(n=INTEGER, x=schema) | {"$defs": {"loop": {"$ref": "#/$defs/loop"}}}


def test_faults_are_named():
    assert_refusals([({"schema": holding(schema)}, wanted) for schema, wanted in FAULTY])


def test_a_loose_schema_never_fails_and_keeps_what_it_can():
    results = run_jobs(
        [
            {
                "tools": [holding(schema)],
                "loose": True,
                "texts": ['{"n":1,"x":"x"}', '{"n":1,"x":[7]}', '{"n":1,"x":7}', '{"n":"","x":7}'],
            }
            for schema, _ in FAULTY
        ]
    )
    for (schema, _), result in zip(FAULTY, results, strict=True):
        assert any(result["accepts"][:3]), schema
        assert not result["accepts"][3] or "properties" in schema, schema


def test_many_large_tools_stay_small():
    fields = {f"field_{i}": STRING | {"maxLength": 10**6, "pattern": "^.*$"} for i in range(20)}
    huge = record(x={"enum": [f"value number {i}" for i in range(3000)]})
    usual, crowded = run_jobs(
        [
            {"tools": [tool] * 100, "loose": True, "any_order": True, "texts": [text]}
            for tool, text in [
                (record([], **fields), '99{"field_7":"a","field_0":""}'),
                (huge, '99{"x":"value number 7"}'),
            ]
        ]
    )
    assert usual["accepts"] == crowded["accepts"] == [True]
    assert len(usual["grammar"]) < 600_000


def test_multiples_and_exceptions_are_exact():
    rng, cases = random.Random(3), []
    for step in [2, 5, 7, 60, 100, 1024, 0.5, 0.25, 0.01, 2.5, 0.003] * 4:
        unit, n = Decimal(str(step)), rng.randrange(1, 300)
        schema = {"type": rng.choice(["number", "integer"]), "multipleOf": step}
        bounds = {"minimum": -n * step / 2, "exclusiveMaximum": n * step + 3}
        schema |= rng.choice([{}, bounds, bounds | {"not": {"enum": [0, float(3 * unit)]}}])
        numbers = [k * unit for k in [0, 1, 2, 3, 4, n, -n, *rng.choices(range(-999, 9999), k=20)]]
        numbers += [x + d for x in numbers for d in [1, Decimal("0.5"), Decimal("0.001")]]
        cases.append(by_validity(schema, [f"{x.normalize():f}" for x in numbers]))
    both = INTEGER | {"allOf": [{"multipleOf": 4}, {"multipleOf": 6}]}
    assert_languages([*cases, by_validity(both, [str(n) for n in range(-30, 130)])])


def test_a_number_with_bounds_may_have_an_exponent():
    ends = [-1e12, -250, -1, -3e-7, 0, 1e-9, 2.5e-5, 1e-3, 0.5, 1, 7.25, 1000, 1e30]
    sizes = ["1e-9", "9.9e-10", "2.5e-05", "2.4999e-5", "3E-7", "3.01e-7", "1e-3", "1.001e-3"]
    sizes += ["5e-1", "1e0", "7.25e+00", "7.3e0", "2.5e2", "1e3", "1e12", "1.1e12", "1e30", "2e30"]
    texts, cases = [sign + size for size in sizes for sign in ["", "-"]], []
    for low, high in itertools.combinations(ends, 2):
        for keys in [("minimum", "exclusiveMaximum"), ("exclusiveMinimum", "maximum")]:
            schema = dict(zip(keys, [low, high], strict=True))
            is_rounded = [t for t in texts if abs(float(t)) == 1e30]
            cases.append(by_validity(schema, [t for t in texts if t not in is_rounded]))
    tool = {"tools": [{"type": "number", "maximum": 1}], "loose": True}
    assert_languages([*cases, (tool, ["1e-5", "0.5", "-7.5"], ["7.5", "1e1"])])


def test_distinct_items_of_a_short_list_come_in_any_order():
    sources = [
        ({"enum": ["a", "b", 1, 1.0, None]}, ["a", "b", 1, None]),
        (BOOLEAN, [True, False]),
        ({"anyOf": [{"const": "a"}, INTEGER | {"minimum": 1, "maximum": 3}]}, ["a", 1, 3, 4]),
        ({"enum": [*range(30)]}, [0, 7, 29]),
    ]
    cases = []
    for items, values in sources:
        texts = [json.dumps(v) for n in range(5) for v in itertools.product(values, repeat=n)]
        for counts in [{}, {"minItems": 1}, {"maxItems": 2}, {"minItems": 2, "maxItems": 2}]:
            cases.append(by_validity(array(items, uniqueItems=True, **counts), texts))
    assert_languages(cases)


def test_several_conditions_on_one_string_hold_together():
    texts = ["".join(t) for n in range(6) for t in itertools.product("rm0.-", repeat=n)]
    schemas = [
        {"not": {"const": "rm"}},
        {"not": {"anyOf": [{"enum": ["", "r", "rm-"]}, {"pattern": "^-"}]}, "maxLength": 4},
        {"allOf": [{"pattern": "^r"}, {"pattern": "m$"}, {"pattern": "0"}]},
        {"pattern": "^r*-?m*$", "minLength": 2, "maxLength": 3},
        {"pattern": r"(^|\.)r(?=m)(?!mm)|(?:(0*|-?)*m){3}$"},
        *[{"pattern": pattern} for pattern in DECIMALS],
    ]
    assert_languages([by_validity(STRING | s, [*map(json.dumps, texts)]) for s in schemas])


def test_addresses_are_those_that_python_reads():
    rng = random.Random(4)
    parts = ["", "", "1", "ab", "FFFF", "0", "0", "1", "12345", "1.2.3.4"]
    texts = {":".join(rng.choices(parts, k=rng.randrange(2, 10))) for _ in range(3000)}
    job, good, bad = by_validity({"format": "ipv6"}, [*map(json.dumps, sorted(texts))])
    assert len(good) > 50
    assert_languages([(job, good, bad)])


def test_many_numbers_with_bounds_do_not_loosen_a_tools_other_parameters():
    numbers = {
        f"n{i}": {"type": "number", "minimum": 0.1234, "maximum": i + 1.7} for i in range(200)
    }
    tool = record([], **numbers, last={"enum": ["a"]})
    assert_languages([({"tools": [tool], "loose": True}, ['{"last":"a"}'], ['{"last":"b"}'])])


def test_a_pattern_narrows_a_format_or_else_replaces_it():
    work = {"format": "email", "pattern": r"^(?!.*\.\.)[a-z.]+@[a-z.]+$"}
    local = {"format": "time", "pattern": r"^\d\d:\d\d$"}
    assert_languages(
        [
            ({"schema": work}, ['"a.b@c.de"'], ['"A@c.de"', '"a@c"', '".a@c.de"']),
            ({"schema": local}, ['"10:30"'], ['"10:30:00Z"']),
        ]
    )
    assert verdicts([(local, ["10:30"])]) == [[[VALID, ""]]]
