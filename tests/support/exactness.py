"""Drives the tools that check that a model's bits stay the same."""

import json
import os
import subprocess

import pytest

from support.places import tool
from support.tiny_models import tiny_model


def row_hashes(kind, quant, n_tokens, n_threads, seed, isa="", cache=()):
    arguments = [tool("exact_tool"), tiny_model(kind), quant, n_tokens, n_threads, seed, *cache]
    result = subprocess.run(
        [str(argument) for argument in arguments],
        env={**os.environ, "LOCKSTEP_ISA": isa},
        capture_output=True,
        text=True,
    )
    if "this CPU lacks" in result.stderr:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def assert_same_rows(got, wanted):
    asked = [
        (row, pair) for row, pair in enumerate(zip(got, wanted, strict=True)) if pair[0] != "-"
    ]
    assert len(asked) > len(wanted) / 3
    assert len(set(wanted)) == len(wanted)
    assert [row for row, (a, b) in asked if a != b] == []


def simulate(*args):
    result = subprocess.run([tool("sim_tool"), *map(str, args)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
