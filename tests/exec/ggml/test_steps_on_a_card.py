"""Steps on a card whose copies take their time, and whose reach may end."""

import os
import subprocess

import numpy as np
import pytest
from card.counts import count
from card.light import computing_device
from minimal_model import model_path
from support.devices import FLOAT_TOLERANCE
from support.drafting import draft
from support.places import LOCKSTEP
from support.tiny_drafters import tiny_drafter

pytestmark = pytest.mark.heavy


def test_steps_that_overlap_keep_their_inputs(tmp_path):
    """Neither the prompt's steps nor the drafter's are waited for."""
    pair = tiny_drafter("dflash", "gemma4")
    prompt = np.random.RandomState(0).randint(3, 500, 700)
    card = computing_device(tmp_path / "trace")
    wanted, got = (draft(pair, prompt, 1, 4, **env).logits for env in ({}, card.env))
    assert np.linalg.norm(got - wanted) < 3 * FLOAT_TOLERANCE * np.linalg.norm(wanted)
    assert not count((tmp_path / "trace").read_text().splitlines()).faults


def test_a_tensor_past_the_cards_reach_is_named(tmp_path):
    command = [LOCKSTEP, "run", "-m", model_path("windowed", tmp_path), "-p", "a", "-n", "1"]
    env = os.environ | computing_device(tmp_path / "trace").env | {"CARD_REACH_MIB": "16"}
    command += ["-c", "32768", "-t", "1", "-ngl", "all", "--fit", "off"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "CUDA0 cannot address a tensor of" in result.stderr
