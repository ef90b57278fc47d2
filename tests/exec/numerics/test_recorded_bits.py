"""Logits and exported state have the bits that were recorded for the numerics version.

Saved state is reused whenever that version matches, so the bits must never change without it.
"""

import hashlib
import os
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.fixed_models import MODELS, N_VOCAB, all_models, write_model
from support.models import fixed_models
from support.places import tool

PARTS = ["logits", "span", "checkpoint"]
CACHE_TYPES = ["f16", "bf16", "q8_0", "q5_0", "q5_1", "q4_0", "q4_1"]
RECIPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M", "MXFP4_MOE"]
BLOCK_TYPES = [
    *["Q2_K", "Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S"],
    *["IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "NVFP4", "F8_E4M3", "Q1_0", "Q2_0"],
]
# Architecture, weights, key type, value type, tokens. 70 pass a page and the windows, and 1,100 a
# segment of attention.
CASES = [
    *[(name, "F32", cache, cache, 70) for name in MODELS for cache in CACHE_TYPES],
    *[(name, "F32", cache, cache, 70) for name in fixed_models() for cache in ("f16", "q8_0")],
    *[("qwen3moe", recipe, "f16", "f16", 70) for recipe in RECIPES],
    *[("qwen3", kind, "f16", "f16", 70) for kind in BLOCK_TYPES],
    ("gpt-oss", "Q8_0", "f16", "f16", 1100),
    ("deepseek4", "Q8_0", "f16", "f16", 400),  # past two blocks of 128
    ("qwen35", "Q8_0", "q8_0", "q4_0", 1100),
]
RECORD = "RECORD_BITS=1 build/venv/bin/pytest tests/exec/numerics/test_recorded_bits.py"
CHANGED = f"""The bits have changed, but the numerics version has not, so users' saved state
would be reused although it is no longer exact. If the change is not meant, it is a bug. If it is,
raise the native executor's NUMERICS_VERSION, delete the old version's file, and run
    {RECORD}"""


def name_of(case):
    return ",".join(map(str, case))


def run_tool(folder, *arguments):
    command = [tool("bits_tool"), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.exists() else "-"


def read_records(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {name: dict(zip(PARTS, rest, strict=True)) for name, *rest in map(str.split, lines)}


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_the_bits_are_those_of_the_numerics_version(case, tmp_path):
    architecture, weights, *rest = case
    block_type = weights if weights in BLOCK_TYPES else None
    model = write_model(architecture, tmp_path / "model.gguf", block_type)
    result = run_tool(tmp_path, model, "-" if block_type else weights, *rest)
    model.unlink()
    assert result.returncode == 0, result.stderr
    logits = np.fromfile(tmp_path / "logits", np.float32).reshape(-1, N_VOCAB)
    assert np.isfinite(logits).all() and len(np.unique(logits, axis=0)) == case[-1]

    version = re.match(r"cpu numerics (\w+),", result.stdout)[1]
    path = Path(__file__).parent / "golden" / f"numerics-{version}.txt"
    found = {part: digest(tmp_path / part) for part in PARTS}
    if name_of(case) not in read_records(path):
        assert "RECORD_BITS" in os.environ, (
            f"{path.name} lacks this case. Add it with\n    {RECORD}"
        )
        with path.open("a") as file:
            print(name_of(case), *found.values(), file=file)
    assert found == read_records(path)[name_of(case)], CHANGED


def test_every_family_has_recorded_bits(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "unknown.gguf", "unknown")
    writer.add_tensor("token_embd.weight", np.zeros((2, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    refusal = run_tool(tmp_path, "unknown.gguf", "-", "f16", "f16", 1).stderr
    supported = refusal.split("is not supported, only ")[1].strip().split(", ")
    assert sorted(supported) == sorted(all_models()), "add a model to tests/support/models"
