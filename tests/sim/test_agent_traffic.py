"""A short run of bench/agent_traffic.py, which counts tokens and not time."""

import pytest
from agent_traffic import TARGET, run, traffic
from support.places import LOCKSTEP


def ratio(kind, *flags):
    command = [LOCKSTEP, "serve", "--no-precompute", *flags]
    tally = run(command, kind, traffic(seed=1, system_tokens=2000, n_turns=10))
    assert len(tally.requests) == 6  # every kind of request
    assert all(tally.computed[name] >= tally.least[name] for name in tally.least)
    # A question drops the reasoning of the tool rounds before it, so any cache computes them again.
    assert tally.least["question"] > tally.least["tool result"] / 2
    return tally.ratio


@pytest.mark.heavy
def test_a_recurrent_model_computes_next_to_nothing_twice():
    assert ratio("recurrent") <= TARGET


@pytest.mark.heavy
def test_four_checkpoints_go_a_long_way_on_a_sliding_window_model():
    assert ratio("windowed") <= 1.2
