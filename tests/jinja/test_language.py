"""The Jinja engine against Jinja2, as transformers configures it."""

import itertools
import unicodedata
from pathlib import Path

import pytest
from jinja2 import Environment
from support.rendering import ERROR_LIMIT, agree, render_both, run_job, run_jobs

VARIABLES = {
    "n": 7,
    "big": 123456789012345678901234567890,
    "s": "Hello World",
    "u": "né 日本😀 ße",
    "l": [3, 1, 2],
    "d": {"b": [None], "a": 1},
    "people": [
        {"name": "Bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25},
        {"name": "cy", "age": 30},
    ],
    "tree": [
        {"name": "a", "children": [{"name": "b", "children": []}, {"name": "c", "children": []}]},
        {"name": "d", "children": []},
    ],
    "prose": "  A well-known, e-mail-like word--and   antidisestablishment x-1-2.\n\nThe énd  ",
}
OPERANDS = [
    *["nothing", "none", "true", "0", "-3", "2.5", "''", "' aB '", "'12'", "'<'|safe"],
    *["[]", "l", "('a', 'B')", "{}", "d", "range(2)", "l|select", "namespace()", "d.keys()"],
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "and", "or"]
FILTERS = """abs batch(2) capitalize center(6) count default(1) default(1,true) dictsort escape
    filesizeformat first float forceescape format indent int items join join('-') last
    length list lower map('string') max min reject replace('a','b') reverse round safe
    select selectattr('x') slice(2) sort string sum title tojson trim unique upper
    urlencode"""
TESTS = """boolean callable defined escaped even false float integer iterable lower mapping
    none number odd sequence string true undefined upper"""


def read_cases(name):
    lines = (Path(__file__).parent / "cases" / name).read_text().split("\n")
    cases = [line for line in lines if line and not line.startswith("# ")]
    return [case.replace("⏎", "\n").replace("␍", "\r") for case in cases]


def compare(templates, variables=VARIABLES):
    jobs = [{"template": template, "variables": variables} for template in templates]
    return [(t, *pair) for t, pair in zip(templates, render_both(jobs), strict=True)]


def report(failures):
    return "\n".join(f"{t}\n  ours {a.get('text', a)!r}\n  want {e!r}" for t, a, e in failures)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize(
    ("name", "frame"), [("expressions.txt", "{{ %s }}"), ("statements.txt", "%s")]
)
def test_cases_render_as_in_jinja(name, frame):
    results = compare([frame % case for case in read_cases(name)])
    failures = [(t, answer, text) for t, answer, text in results if answer.get("text") != text]
    assert results and not failures, report(failures)


def test_what_jinja_refuses_is_refused_with_a_reason():
    templates, reasons = zip(
        *(case.split(" => ") for case in read_cases("errors.txt")), strict=True
    )
    failures = [
        (t, answer, expected)
        for (t, answer, expected), reason in zip(compare(templates), reasons, strict=True)
        if not isinstance(expected, Exception) or reason not in answer.get("error", "")
    ]
    assert not failures, report(failures)


def combinations():
    """Each operation is one template, which picks its operands: Jinja compiles slowly."""
    operands = f"[{', '.join(OPERANDS)}]"
    start = "{% set a, b = " + operands + "[i], " + operands + "[j] %}{% set r = "
    end = " %}{{ r|list if r is iterable and r is not sequence else [r] }}"
    indexes = range(len(OPERANDS))
    # The last operand has set operations in Python, which we lack.
    pairs = list(itertools.product(indexes[:-1], repeat=2))
    binary = [f"a {operator} b" for operator in OPERATORS] + ["a[b]"]
    unary = [f"a|{name}" for name in FILTERS.split()] + [f"a is {name}" for name in TESTS.split()]
    unary += ["-a", "+a", "not a", "a.x", "a[1:]", "a[::-1]"]
    cases = [*itertools.product(binary, pairs), *itertools.product(unary, enumerate(indexes))]
    for operation, (i, j) in cases:
        variables = {"i": i, "j": j, "l": VARIABLES["l"], "d": VARIABLES["d"]}
        job = {"template": start + operation + end, "variables": variables}
        yield f"{operation} with a = {OPERANDS[i]}, b = {OPERANDS[j]}", job


def test_every_operation_on_every_type_agrees_with_jinja():
    names, jobs = zip(*combinations(), strict=True)
    results = [(name, *pair) for name, pair in zip(names, render_both(jobs), strict=True)]
    # Python prints a generator with its address.
    failures = [(t, a, e) for t, a, e in results if not agree(a, e) and "0x" not in str(e).lower()]
    # It also refuses one as JSON, which we do not.
    failures = [(t, a, e) for t, a, e in failures if "generator is not JSON" not in str(e)]
    assert sum(isinstance(expected, str) for *_, expected in results) > 3000
    assert not failures, report(failures)


def test_only_the_documented_filters_are_missing():
    template = "{{ filters|reject('filter')|sort }} {{ tests|reject('test')|list }}"
    names = {"filters": list(Environment().filters), "tests": list(Environment().tests)}
    text = run_job(template=template, variables=names)["text"]
    assert text == "['pprint', 'random', 'striptags', 'urlize'] []"


def test_case_mappings_and_white_space_agree_with_python():
    # Only letters that Unicode 3.2 had, so that the two libraries' versions do not matter.
    chars = [chr(code) for code in range(0x10500)]
    chars = [
        c for c in chars if unicodedata.ucd_3_2_0.category(c) in ("Lu", "Ll", "Lt", "Zs", "Cc")
    ]
    methods = ["upper", "lower", "title", "casefold", "swapcase", "strip"]
    templates = [f"{{% for c in chars %}}{{{{ c.{m}() }}}}|{{% endfor %}}" for m in methods]
    for template, answer, expected in compare(templates, {"chars": chars}):
        pairs = zip(answer["text"].split("|"), expected.split("|"), strict=True)
        assert [pair for pair in pairs if pair[0] != pair[1]] == [], template


def test_a_template_cut_anywhere_fails_or_renders_as_in_jinja():
    source = "{% for a, b in [(1, 'x\\n')] if a -%} {{ {'k': b}.k[0:1]|e }}{# c #}{% endfor %}"
    results = compare([source[:end] for end in range(len(source) + 1)])
    failures = [result for result in results if not agree(*result[1:])]
    assert not failures, report(failures)


@pytest.mark.parametrize(
    "template",
    [
        "{{ " + "(" * 50000 + " }}",
        "{{ " + "not " * 50000 + "1 }}",
        "{{ " + "-" * 50000 + "1 }}",
        "{{ 1" + " + 1" * 50000 + " }}",
        "{{ 1" + "|int(1" * 50000 + " }}",
        "{% if 1 %}" * 50000,
        "{% set " + "(" * 50000,
        "{% filter e" + "|e" * 50000 + " %}{% endfilter %}",
        "{{ ('{0:' * 50000).format(1) }}",
        "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}",
        "{% set ns = namespace(v=[]) %}{% for i in range(9999) %}{% set ns.v = [ns.v] %}"
        "{% endfor %}{{ ns.v < [ns.v] }}",
    ],
    ids=lambda template: template[:24],
)
def test_depth_is_bounded(template):
    answer = run_job(template=template)
    assert answer["code"] == ERROR_LIMIT and "too deep" in answer["error"]


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("{{ 'ab' * 10 ** 15 }}", "longer than 100000 bytes"),
        ("{{ 'a'.center(10 ** 15) }}", "longer than 100000 bytes"),
        ("{% for a in range(99999) %}ab{% endfor %}", "longer than 100000 bytes"),
        ("{{ [0] * 10 ** 15 }}", "more than 4 MiB"),
    ],
)
def test_work_is_bounded(template, reason):
    answer = run_job(template=template, n_steps=10**6, memory_bytes=4 << 20, string_bytes=10**5)
    assert answer["code"] == ERROR_LIMIT and reason in answer["error"]


def test_integer_overflow_is_an_error_and_not_a_wrong_number():
    least = "(-9223372036854775807 - 1)"
    cases = ["2 ** 63", "2 ** 62 * 2", f"{least} - 1", f"{least} // -1", "10 ** 19", "big + 1"]
    jobs = [{"template": "{{ " + case + " }}", "variables": VARIABLES} for case in cases]
    assert all("past 64 bits" in answer["error"] for answer in run_jobs(jobs))


@pytest.mark.parametrize(
    "body",
    [
        "{% set ns.text = ns.text + '<' + item + '>' %}",
        "{% set ns.text = item ~ ns.text %}",
        "{% set ns.text = ns.text + item %}{{ ns.text[-1] }}{{ ns.text[-3:] }}",
        "{% set ns.list = ns.list + [item] %}",
        "{{ items[loop.index:]|length }}{{ items[:loop.index]|last }}",
        "{% for i in range(loop.index, -1, -1) %}{% break %}{% endfor %}",
    ],
)
def test_common_idioms_take_linear_steps_and_memory(body):
    n_items = 10000
    template = "{% set ns = namespace(text='', list=[]) %}{% for item in items %}" + body
    job = {
        "template": template + "{% endfor %}{{ ns.text|length }} {{ ns.list|length }}",
        "variables": {"items": ["x" * 50] * n_items},
        "n_steps": 100 * n_items,
        "memory_bytes": 1000 * n_items,
    }
    [(answer, expected)] = render_both([job])
    assert answer.get("text") == expected, answer.get("error")


def test_nested_loops_with_calls_take_no_memory_for_each_pass():
    template = (
        "{% macro m(x) %}{% endmacro %}{% for a in items %}{% for b in items %}"
        "{{ m(b) if b.get('role') in ['user', 'tool'] }}{% endfor %}{% endfor %}done"
    )
    variables = {"items": [{"role": "tool"}] * 300}
    assert run_job(template=template, variables=variables, memory_bytes=20000)["text"] == "done"
