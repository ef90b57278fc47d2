"""`lockstep check` takes every way through the state, and reports no more than it has tested."""

import os
import re
import subprocess

import pytest
from card.light import PLUGIN, light_card
from minimal_model import model_path
from support.places import LOCKSTEP
from support.tiny_drafters import read_config
from support.trained_drafters import trained_drafter

CASES = ["Prompt", "Decoding", "Cache hit", "Checkpoint", "Rejected drafts", "Best logits only"]


def check(*args, env):
    command = [LOCKSTEP, "check", "-t", "1", *args]
    done = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=600
    )
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()]
    return done, {row[0]: row[-1] for row in rows if len(row) == 6 and " of " in row[2]}


@pytest.mark.parametrize("kind", ["recurrent", "windowed"])
def test_a_sound_device_agrees_in_every_case(device, kind, tmp_path):
    serving = [
        "-c",
        "4096",
        "--port",
        "1",
        "--cache-dir",
        tmp_path / "cache",
        "--spec-type",
        "none",
    ]
    done, results = check(model_path(kind, tmp_path), "-dev", device.name, *serving, env=device.env)
    assert done.returncode == 0 and results == dict.fromkeys(CASES, "agrees"), done
    assert "Fallbacks: none" in done.stdout
    assert re.search(r"on ggml \d.*Layers on devices \| (\d+) of \1 ", done.stdout, re.DOTALL)
    assert str(tmp_path) not in done.stdout and not (tmp_path / "cache").exists()


def test_the_longest_context_runs_or_is_refused(device, tmp_path):
    """Its masks are past what Mesa's software device can address."""
    done, _ = check(model_path("recurrent", tmp_path), "-dev", device.name, env=device.env)
    assert done.returncode == 0 or (done.returncode == 1 and "cannot address" in done.stderr), done


def test_a_case_that_the_flags_rule_out_does_not_count_as_tested(host, tmp_path):
    _, results = check(
        model_path("recurrent", tmp_path), "-dev", "CPU", "-ctxcp", "0", env=host.env
    )
    assert results["Checkpoint"] == "not tested" and results["Prompt"] == "agrees"


@pytest.mark.heavy
def test_a_learned_drafter_has_a_case_of_its_own(device):
    pair = trained_drafter("dflash")
    done, results = check(pair.target, "-md", pair.drafter, "-dev", device.name, env=device.env)
    assert results == dict.fromkeys([*CASES, "The drafter"], "agrees"), done


def test_the_cpu_is_not_checked_against_itself(tmp_path):
    done, results = check(model_path("recurrent", tmp_path), env={})
    assert done.returncode == 1 and "no GPU runs the model" in done.stderr and not results


def test_a_context_that_is_too_small_is_named(host, tmp_path):
    done, _ = check(model_path("recurrent", tmp_path), "-dev", "CPU", "-c", "256", env=host.env)
    assert done.returncode == 1 and "needs a context of" in done.stderr


@pytest.mark.heavy
def test_a_device_that_computes_nothing_disagrees(tmp_path):
    target = trained_drafter("dflash").target
    env = PLUGIN | light_card().env(read_config(target)["vocab_size"], 0, tmp_path / "trace")
    done, results = check(target, "-c", "2048", env=env)
    assert done.returncode == 1 and results == dict.fromkeys(CASES, "DISAGREES"), done
