"""Drives tests/grammar/grammar_tool.c on a tiny model."""

import json
import tempfile

from support.model_tools import run
from support.places import tool
from support.tiny_models import tiny_model


def token_ids():
    """By their byte-level spelling, which for printable ASCII is the text."""
    return json.loads((tiny_model("qwen3") / "tokenizer.json").read_text())["model"]["vocab"]


def run_jobs(jobs):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(jobs, file)
        file.flush()
        output = run(tool("grammar_tool"), tiny_model("qwen3"), file.name).stdout
    return [json.loads(line) for line in output.splitlines()]


def assert_languages(cases):
    """Each case is a job, the texts that it must accept, and those that it must refuse."""
    results = run_jobs([job | {"texts": [*good, *bad]} for job, good, bad in cases])
    for (job, good, bad), result in zip(cases, results, strict=True):
        assert "error" not in result, (job, result["error"])
        pairs = zip([*good, *bad], result["accepts"], strict=True)
        assert [text for text, is_accepted in pairs if is_accepted] == list(good), job


def assert_refusals(cases):
    """Each case is a job, and a part of its error."""
    for (job, wanted), result in zip(cases, run_jobs([job for job, _ in cases]), strict=True):
        assert wanted in result.get("error", ""), (str(job)[:200], result.get("error"))
