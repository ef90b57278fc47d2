"""The languages of GBNF grammars, against Python's re, a naive recogniser and llama.cpp."""

import itertools
import random
import re

import pytest
from serving import serve
from support.grammars import assert_languages, assert_refusals, run_jobs, token_ids
from support.model_tools import convert
from support.places import llama_cpp
from support.server import Server
from support.tiny_models import tiny_model


def all_texts(letters, max_length):
    lengths = range(max_length + 1)
    return ["".join(t) for n in lengths for t in itertools.product(letters, repeat=n)]


def split(texts, is_good):
    return [t for t in texts if is_good(t)], [t for t in texts if not is_good(t)]


def random_expression(rng, depth):
    """The same language as GBNF and as a regular expression."""
    kind = rng.randrange(4) if depth > 0 else 3
    if kind == 3:
        return rng.choice(
            [('"a"', "a"), ('"ab"', "ab"), ('"é"', "é"), ('""', ""), (".", "(?s:.)")]
            + [(c, c) for c in ["[ab]", "[^a]", "[b-é]"]]
        )
    gbnf, regex = random_expression(rng, depth - 1)
    if kind == 2:
        repeat = rng.choice(["*", "+", "?", "{2}", "{0}", "{2,}", "{0,2}", "{1,3}"])
        return f"({gbnf}){repeat}", f"(?:{regex}){repeat}"
    other_gbnf, other_regex = random_expression(rng, depth - 1)
    bar = "|" * kind
    return f"({gbnf} {bar} {other_gbnf})", f"(?:{regex}{bar}{other_regex})"


def test_regular_grammars_agree_with_re():
    rng, texts = random.Random(1), all_texts("abé", 5)
    pairs = [random_expression(rng, 4) for _ in range(150)]
    assert_languages(
        [({"grammar": f"root ::= {g}"}, *split(texts, re.compile(r).fullmatch)) for g, r in pairs]
    )


def derive(rules, max_length):
    """The root's texts up to a length, by iterating to a fixed point."""
    texts = {name: set() for name in rules} | {'"a"': {"a"}, '"b"': {"b"}}
    while True:
        n_before = sum(map(len, texts.values()))
        for name, choices in rules.items():
            for choice in choices:
                found = {""}
                for symbol in choice:
                    found = {x + y for x in found for y in texts[symbol]}
                    found = {text for text in found if len(text) <= max_length}
                texts[name] |= found
        if sum(map(len, texts.values())) == n_before:
            return texts["root"]


def test_recursive_and_ambiguous_grammars_agree_with_derivation():
    rng, names, texts = random.Random(2), ["root", "x", "y"], all_texts("ab", 6)
    symbols = [*names, '"a"', '"b"', '"a"']
    grammars = [
        {n: [rng.choices(symbols, k=rng.randrange(4)) for _ in range(3)] for n in names}
        for _ in range(600)
    ]
    sources = [
        "\n".join(f"{n} ::= " + " | ".join(" ".join(c) or '""' for c in cs) for n, cs in g.items())
        for g in grammars
    ]
    results = run_jobs([{"grammar": source, "texts": texts} for source in sources])
    compiled = [(g, r) for g, r in zip(grammars, results, strict=True) if "error" not in r]
    assert len(compiled) > 60
    for rules, result in compiled:
        assert set(itertools.compress(texts, result["accepts"])) == derive(rules, 6), rules


def test_classes_hold_exactly_their_characters():
    rng = random.Random(3)
    edges = [1, 0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0x1000, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF]
    cases = []
    for _ in range(150):
        low, high = sorted(rng.choice([*edges, rng.randrange(1, 0x30000)]) for _ in range(2))
        near = [p + d for p in [low, high, low | 63, high & ~63, *edges] for d in (-1, 0, 1)]
        near += [rng.randint(low, high) for _ in range(20)]
        texts = [chr(p) for p in near if 0 < p < 0xD800 or 0xDFFF < p <= 0x10FFFF]
        inside, outside = split(texts, lambda c, low=low, high=high: low <= ord(c) <= high)
        cases.append(({"grammar": f"root ::= [\\U{low:08x}-\\U{high:08x}]"}, inside, outside))
        cases.append(({"grammar": f"root ::= [^\\U{low:08x}-\\U{high:08x}]"}, outside, inside))
    assert_languages(cases)


def test_syntax():
    start = token_ids()["<|im_start|>"]
    cases = [
        ('\ufeff# note\r\nroot ::= a "b" # why\r\n\r\na ::=\r\n "a" |\r\n "c"\r\n', ["cb"], ["b"]),
        ('root ::= "a"\n  | "b"', ["a", "b"], ["ab"]),
        ('root ::= ( "a"\n # inside\n "b" { 1 , 2 }\n)', ["ab", "abb"], ["abbb"]),
        (r'root ::= "\x41\u00e9\U0001F642\t\"\\#" [\]\[a-]', ['Aé🙂\t"\\#-'], ["A"]),
        ('root ::= "a"\nroot ::= "b"', ["b"], ["a"]),
        ('root ::= "a"{999999999} | "b"{3,999999999}', ["bbb", "b" * 3000], ["a" * 50, "bb"]),
        ('root ::= "a" | "b" x\nx ::= "b" x', ["a"], ["b", "bb"]),
        ('root ::= <|im_start|> "a"', ["<|im_start|>a"], ["a"]),
        (f"root ::= !<[{start}]>* <[{start}]>", ["a é<|im_start|>"], ["a"]),
        ("root ::= <[1,3-4]>+", ['!<|im_start|>"'], ["#"]),
        ("root ::= .*", ["a"], ["<|im_start|>"]),
        ('root ::= "a" <|im_end|>', ["a"], ["", "ab"]),
        ('root ::= "(" root ")" | "(" root "]" | ""', ["(" * 300 + ")]" * 150], ["(" * 300]),
    ]
    assert_languages([({"grammar": g}, good, bad) for g, good, bad in cases])


def test_a_set_has_its_members_in_any_order():
    def is_good(text):
        return text.count("a") == 1 and text.count("b") <= 1

    texts = [",".join(text) for text in all_texts("abc", 4)]
    good, bad = split(texts, is_good)
    assert_languages(
        [
            ({"grammar": 'root ::= @set(",", "a", "b"?, "c"*)'}, good, [*bad, "a,", "ab"]),
            (
                {"grammar": 'root ::= @set{2,2}("", "a"?, "b"?, "c")'},
                ["ca", "bc"],
                ["c", "ab", "abc"],
            ),
            (
                {"grammar": 'root ::= @within{2,} | @within{0,2} "a" @next{3}root'},
                ["aaa"],
                ["a", "aaaa"],
            ),
            ({"grammar": 'root ::= @set("", "a"?, "b"?)'}, ["", "a", "ba"], ["aa", "aba"]),
        ]
    )


def test_faults_are_named():
    cases = [
        ('x ::= "a"', "the rule 'root' is not defined"),
        ("root ::= thing", "the rule 'thing' is not defined"),
        ('root ::= sum\nsum ::= " "? sum "+" | "1"', "the rule 'sum' is left-recursive"),
        ('root ::= x{2}\nx ::= "a" | (y){0,3}\ny ::= x', "left-recursive"),
        ('root ::= "a" root', "no text"),
        ('root ::= "a"\nx = "é"', "line 2, column 3: expected '::='"),
        ('root ::= "a', "expected '\"' before the end"),
        ("root ::= [a", "expected ']' before the end"),
        ('root ::= ("a"', "expected ')'"),
        ('root ::= "\\q"', "unknown escape"),
        ('root ::= "\\x4"', "hexadecimal"),
        ("root ::= *", "expected an item"),
        ('root ::= "a"{3,2}', "upper bound"),
        ("root ::= <nothing>", "<nothing> is not one token"),
        ("root ::= <[512]>", "there is no token 512"),
        ('root ::= "a"{1000000001}', "limit of 1000000000"),
        ("root ::= " + "(" * 257 + ")" * 257, "limit of 256"),
        ('root ::= @set(""' + ', "a"' * 65 + ")", "limit of 64"),
        ("root ::= " + "." * 300_000, "limit of 8388608 instructions"),
        ('root ::= "a"' + " " * (4 << 20), "the limit is 4194304"),
    ]
    assert_refusals([({"grammar": grammar}, wanted) for grammar, wanted in cases])


def test_long_chains_of_rules_need_no_stack():
    chain = "".join(f"r{i} ::= r{i + 1}\n" for i in range(50_000))
    assert_languages([({"grammar": f'root ::= r0\n{chain}r50000 ::= "a"'}, ["a"], ["b"])])


ORACLE_GRAMMARS = [
    'root ::= (sum "=" [0-9]{1,3} "\\n")+\nsum ::= term ([-+] term)*\n'
    'term ::= [a-z]+ | "(" sum ")"',
    'root ::= item{3,5} "."\nitem ::= "- " [^\\n.]{2,9} "\\n" | "привет"',
    "root ::= [A-Z] [a-z ]{20,40} [ぁ-ゟ]{2} .{3}",
    'root ::= <|im_start|> (<[40]> | <[300]>) !<[40]> ("yes" | "no")',
]


@pytest.mark.heavy
def test_greedy_replies_equal_those_of_llama_server(tmp_path):
    """Greedy decoding takes the best allowed token, so equal replies mean equal masks there."""
    oracle, model = llama_cpp("llama-server"), tmp_path / "tiny.gguf"
    convert(tiny_model("qwen3"), model)
    # llama.cpp lets a control token's spelling match characters, and lets ill-formed UTF-8 pass.
    odd = [i for piece, i in token_ids().items() if piece[0] in "ÀÁàíðôõö÷øùúûüýþÿ" or i < 2]
    settings = {"temperature": 0, "n_predict": 40, "return_tokens": True}
    settings["logit_bias"] = [[token, -100] for token in odd]
    with (
        Server("-m", model, "-t", 1) as ours,
        serve([oracle, "-m", model, "-t", "1", "-c", "512"]) as theirs,
    ):
        for grammar, prompt in itertools.product(ORACLE_GRAMMARS, ["The keeper", "def add("]):
            body = settings | {"prompt": prompt, "grammar": grammar}
            wanted = theirs.post("/completion", body)["tokens"]
            assert ours.post("/completion", body)["tokens"] == wanted, grammar
