"""The JSON parser and writer against Python's."""

import json
import math
import random
import re
import struct
import subprocess
from decimal import Decimal, localcontext

import pytest
from support.places import tool

SAMPLE = (
    '{"a": [1, -0.5e+3, true, false, null, {}, []],'
    ' "é\\n": "\\u00e9\\ud83d\\ude00 日本 \\"\\\\\\/",\r\n'
    '\t"a": 12345678901234567890123, "": -9223372036854775808, "\\u0000": 0}'
).encode()


def refuse(word):
    raise ValueError(word)


def finite_or_null(text):
    return float(text) if math.isfinite(float(text)) else None


def pythons(document):
    """What Python writes, but for our two repairs; None if it refuses the document."""
    try:
        text = document.decode(errors="replace")
        parsed = json.loads(text, parse_constant=refuse, parse_float=finite_or_null)
    except ValueError:
        return None
    written = json.dumps(parsed, ensure_ascii=False, separators=(",", ":"))
    return re.sub("[\ud800-\udfff]", "\ufffd", written)


@pytest.fixture
def check(tmp_path):
    def compare(documents):
        documents = [d.encode() if isinstance(d, str) else d for d in documents]
        (tmp_path / "in").write_text("".join(document.hex() + "\n" for document in documents))
        lines = subprocess.check_output([tool("json_tool"), tmp_path / "in"]).splitlines()
        for document, line in zip(documents, map(bytes.decode, lines), strict=True):
            assert (None if line.startswith("error: ") else line) == pythons(document), document

    return compare


def test_floats_take_their_shortest_form(check):
    rng = random.Random(1)
    reals = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(10000)]
    reals += [math.ldexp(1, n) for n in range(-1074, 1024)]
    reals += [round(rng.random(), n % 18) * 10.0 ** (n % 25 - 7) for n in range(3000)]
    check(f"{real:.20e}" for real in reals)


def test_long_numbers_round_correctly(check):
    with localcontext(prec=2000):
        halfway = [f"{Decimal(x) + Decimal(math.ulp(x)) / 2:f}" for x in (1.0, 0.1, 5e-324, 1e-300)]
    documents = [text + tail for text in halfway for tail in ["", "0" * 900, "0" * 900 + "1"]]
    documents += ["1" + "0" * 900 + "e-900", "1e999", "1e-99999999999999999999", "-0.0", "-0"]
    check(documents + [str(sign * 2**63 + n) for sign in (1, -1) for n in (-1, 0, 1)])


def test_lone_surrogates_and_bad_bytes_are_replaced(check):
    parts = [rb"\ud83d", rb"\ude00", rb"\u0041", rb"\n", b"\xff", b"\xe2\x82", b"\xed\xa0\x80"]
    parts += ["é\ufffd".encode(), rb"\u12", b"\x7f"]
    check(b'"' + a + b + c + b'"' for a in parts for b in parts for c in parts)


def test_damaged_documents_are_judged_as_by_python(check):
    documents = [SAMPLE[:end] for end in range(len(SAMPLE) + 1)] + ["NaN", "-Infinity"]
    for at in range(len(SAMPLE)):
        for fresh in [b"", *(bytes([byte]) for byte in b'\0\n ",-.0:E[\\]u{}\xc3')]:
            documents += [SAMPLE[:at] + fresh + SAMPLE[at + n :] for n in (0, 1)]
    check(documents)


def test_a_large_object_keeps_its_order_and_its_last_values(check):
    check(["{" + ",".join(f'"k{i * 7919 % 50000}":{i}' for i in range(80000)) + "}"])
