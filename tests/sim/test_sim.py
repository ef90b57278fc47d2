"""The simulator's short run. docs/internals/testing.md describes it."""

import pytest
from support.exactness import simulate
from support.tiny_drafters import tiny_drafter
from support.tiny_models import tiny_model


def test_the_fake_executor_meets_every_kind_of_event():
    tally = simulate("--steps", 40_000)
    assert [name for name, count in tally.items() if not count] == []


def test_a_seed_replays_exactly():
    first = simulate("--seed", 100, "--steps", 5000)
    assert simulate("--seed", 100, "--steps", 5000) == first
    assert simulate("--seed", 101, "--steps", 5000)["digest"] != first["digest"]


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["qwen35", "gemma3"])
def test_the_native_executor_gives_the_bits_of_a_cold_run(kind):
    tally = simulate("--model", tiny_model(kind), "--seed", 4, "--steps", 5000)
    for name in ("memory_hits", "ram_hits", "disk_hits", "accepted_drafts", "context_shifts"):
        assert tally[name] > 0, name


@pytest.mark.heavy
@pytest.mark.parametrize(
    "kind, target",
    [
        ("model", "gemma3"),
        ("mtp", "qwen35"),
        ("assistant", "gemma4"),
        ("eagle3", "gptoss"),
        ("dflash", "qwen3"),
        ("dspark", "qwen35"),
    ],
)
def test_a_network_drafts_through_every_event_and_is_never_at_fault(kind, target):
    pair = tiny_drafter(kind, target)
    drafter = () if pair.drafter is None else ("--draft", pair.drafter)
    tally = simulate("--model", pair.target, *drafter, "--seed", 3, "--steps", 1)
    assert tally["accepted_guesses"] > 0 and tally["memory_hits"] > 0
