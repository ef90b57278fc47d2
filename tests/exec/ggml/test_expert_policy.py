"""The expert cache hits at least as often as llama.cpp's, for the same bytes and routing.

llama.cpp's counts are recorded. To record them anew from a checkout:

    RECORD_EXPERT_CACHE=~/llama.cpp pytest tests/exec/ggml/test_expert_policy.py
"""

import json
import os
from pathlib import Path

import pytest
from support.devices import few_of
from support.places import tool
from support.routing_traces import (
    KINDS,
    N_EXPERTS,
    N_LAYERS,
    N_USED,
    build_peer,
    in_steps,
    make_trace,
    replay,
)

RECORD = Path(__file__).with_name("expert_cache_hits.json")
# The rows of a step, and the experts that the cache's bytes would hold.
CASES = [(1, 100), (1, 300), (1, 800), (4, 300)]


@pytest.fixture(scope="module")
def peer_counts(tmp_path_factory):
    if source := os.environ.get("RECORD_EXPERT_CACHE"):
        peer = build_peer(Path(source), tmp_path_factory.mktemp("peer"))
        lines = []
        for kind in KINDS:
            trace = make_trace(kind)
            # It keeps one slot spare.
            counts = [replay(peer, in_steps(trace, r), N_EXPERTS, n - 1, N_USED) for r, n in CASES]
            lines.append(f'  "{kind}": {json.dumps(counts)}')
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(RECORD.read_text())


def replay_ours(steps, room, max_fills=None):
    max_fills = steps[0].size if max_fills is None else max_fills
    return replay(tool("expert_policy_tool"), steps, N_EXPERTS, room, N_USED, max_fills)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", few_of(KINDS, ["skewed", "drifting", "bursts", "uneven"]))
def test_it_hits_as_often_as_llama_cpp(peer_counts, kind):
    trace = make_trace(kind)
    for (n_rows, room), peer in zip(CASES, peer_counts[kind], strict=True):
        ours = replay_ours(in_steps(trace, n_rows), room)
        assert ours["hits"] + ours["misses"] == peer["hits"] + peer["misses"]
        assert ours["hits"] >= peer["hits"], (n_rows, room)


def test_every_slot_gets_an_expert_though_some_stand_in_for_misses():
    trace = make_trace("bursts")[:100]
    for room in (2 * N_USED, 100):
        ours = replay_ours(trace, room)
        assert ours["fills"] - ours["evictions"] == room and ours["evictions"] > room


def test_a_slow_bus_still_finds_the_popular_experts(peer_counts):
    ours = replay_ours(make_trace("skewed"), 300, max_fills=N_LAYERS)
    peer = peer_counts["skewed"][CASES.index((1, 300))]
    assert ours["hits"] >= peer["hits"]
    assert 0 < ours["evictions"] < ours["fills"] < peer["misses"] / 10
