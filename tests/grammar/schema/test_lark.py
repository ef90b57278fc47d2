"""Strings with a grammar in Lark's syntax, against the lark package."""

import itertools
import json
import random

import lark
from support.grammars import assert_languages, assert_refusals
from support.schemas import VALID, verdicts

EDITS = r"""
start: opening edit+ closing  // as a coding agent's patches are
opening: "*** Begin" LF
closing: "*** End" LF?
?edit: "*** Add: " path LF added+
     | "*** Change: " path LF (("@@" | "@@ " /(.+)/) LF | changed)+
path: /(.+)/
added: "+" /.+/? LF -> line
changed: ("+" | "-" | " ") [/.+/] LF
%import common.LF
"""
PATCH = '*** Begin\n*** Add: a b\n+"é\\\t\r\n+\n*** Change: c\n@@ f\n-x\n y\n*** End\n'
SUMS = """
start: sum
sum: sum "+" atom | sum "-" atom
   | atom
atom: N | "(" sum ")"
%import common.SIGNED_NUMBER -> N
%import common (WS_INLINE, LF)
%ignore WS_INLINE
"""
CODES = r"""
!start: CODE ~ 1..2 ["\x2e" "k"i] _TAIL?
CODE: ("a".."b") ~ 2 | "\""
_TAIL: /\/./s | /k+/i
"""


def words(letters, n):
    return ["".join(t) for k in range(n + 1) for t in itertools.product(letters, repeat=k)]


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def test_every_spelling_and_the_check_agree_with_lark():
    rng = random.Random(6)
    patches = [PATCH[:i] + rng.choice(["", "\n", "x"]) + PATCH[i + 1 :] for i in range(len(PATCH))]
    for source, texts in [
        (EDITS, [PATCH, *patches]),
        (EDITS.replace("\n", "\r\n"), [PATCH, PATCH[1:]]),
        (SUMS, words("1-( ).", 4)),
        (CODES, words(["ab", '"', "c", ".", "K", "/", "\n"], 3)),
    ]:
        parser = lark.Lark(source, lexer="dynamic_complete")
        valid = {text: parses(parser, text) for text in texts}
        assert set(valid.values()) == {True, False}
        schema = {"type": "string", "x-lark": source}
        spellings = [
            ({}, lambda t: json.dumps(t, ensure_ascii=False)),
            ({"loose": True}, lambda t: json.dumps(t, ensure_ascii=False)),
            ({"quote": "<|im_start|>"}, lambda t: f"<|im_start|>{t}<|im_start|>"),
            ({"free_lines": ".*"}, lambda t: t + "\n"),
        ]
        good, bad = ([t for t in valid if valid[t] == side] for side in (True, False))
        assert_languages(
            [(job | {"tools": [schema]}, [*map(f, good)], [*map(f, bad)]) for job, f in spellings]
        )
        [results] = verdicts([(schema, [*good, *bad[:200]])])
        assert [code == VALID for code, _ in results] == [valid[t] for t in [*good, *bad[:200]]]
        assert 'breaks "x-lark"' in results[-1][1]


def test_a_long_patch_is_checked():
    patch = PATCH.replace("+\n", "+a line of text\n" * 100_000)
    assert verdicts([({"x-lark": EDITS}, [patch])]) == [[[VALID, ""]]]


def test_counts_in_braces():
    schema = {"x-lark": 'start: "a"{2} "b"{,1} "c"{1,}'}
    assert_languages([({"schema": schema}, ['"aac"', '"aabcc"'], ['"ac"', '"aabbc"', '"aab"'])])


def test_what_is_not_supported_is_named():
    faults = [
        (7, "x-lark: must be a string"),
        ('begin: "a"', "'start' is not defined"),
        ("start: A", "'A' is not defined"),
        ('start: "a"\nstart: "b"', "line 2: 'start' is defined twice"),
        ('start: ("a"', "expected ')'"),
        ('start: "a', "expected '\"'"),
        ('start: "ab".."c"', "one character"),
        ("start: /a(?=b)/", "look-ahead"),
        ("start: /a/m", "only i and s"),
        ("start: <think>", "special tokens"),
        ("start: %json {}", "directives inside a rule"),
        ('start.2: "a"', "priorities"),
        ('list{x}: x ("," x)*', "templates"),
        ("%declare A", "%declare is not supported"),
        ("%import python.NAME", "only common"),
        ("%import common.NAME", "no terminal 'NAME'"),
        ('start: b "a" | "a"\nb: start "b"', "left-recursive"),
        ("start: " + "(" * 99, "limit of 50"),
    ]
    assert_refusals([({"schema": {"x-lark": source}}, wanted) for source, wanted in faults])
