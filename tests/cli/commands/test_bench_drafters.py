"""`lockstep bench -f` compares drafters."""

import json

import pytest
from support.tiny_models import tiny_model

PROMPTS = "\ufeff---\r\nOne prompt,\r\nof two lines.\r\n---\r\n\r\n---\r\nAnother --- the last."


@pytest.fixture
def prompts(tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_bytes(PROMPTS.encode())
    return path


def test_each_drafter_answers_each_prompt_alike(lockstep, model, prompts):
    flags = ["-m", model, "-md", model, "-f", prompts, "-n", 40, "-t", 1]
    rows = json.loads(lockstep("bench", *flags, "-o", "json").stdout)
    names = ["none", "suffix", "draft-simple", "suffix,draft-simple"]
    assert [row["drafter"] for row in rows] == names
    n_gen = rows[0]["n_gen"]
    assert {(row["n_prompts"], row["n_gen"], row["n_changed"]) for row in rows} == {(2, n_gen, 0)}
    assert 40 < n_gen <= 78
    assert rows[0]["n_drafted"] == 0
    assert rows[1]["n_accepted"] < 20  # it has not seen the reply before
    for row in rows:
        assert row["gain"] == pytest.approx(row["avg_ts"] / rows[0]["avg_ts"])
    verdict = lockstep("bench", *flags).stdout.splitlines()[-1]
    assert verdict.startswith(("draft-simple pays here", "draft-simple does not pay here"))


def test_it_stops_when_time_is_up(lockstep, prompts):
    flags = ["-m", tiny_model("qwen35"), "-f", prompts, "-n", 100000, "--seconds", 0, "-t", 1]
    result = lockstep("bench", *flags)
    assert "Time was up after prompt 1" in result.stderr
    assert "Suffix matching" in result.stdout.splitlines()[-1]
