"""A run of bench/full_context.py, which counts tokens and not time."""

import pytest
from full_context import TARGET, run
from support.places import LOCKSTEP


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["recurrent", "windowed"])
def test_a_chat_is_computed_once_until_it_fills_the_context(kind):
    work = run([LOCKSTEP, "serve", "-t", "1"], kind, n_context=16384, turn_tokens=150)
    assert 1 <= work.ratio <= TARGET
    assert work.n_most < 300
