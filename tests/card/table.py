"""The rows of a case's table, each with its target."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from card.cases import SMALL
from card.counts import count, rounds

MIB = 1 << 20
WARM_UP_TOKENS = 300
MAX_PADDING = 1.15


class Measures:
    """What the rows ask of one program's run."""

    def __init__(self, result):
        self.result = result
        self.phases = {name: count(lines) for name, lines in result.traces.items()}
        self.prompt = self.phases["prompt"]
        self.rounds = rounds(result.traces["reply"])
        self.tokens_a_round = len(result.tokens) / self.phases["reply"]["target passes"]
        self.n_early = round(WARM_UP_TOKENS / self.tokens_a_round)

    def sum_of(self, rounds):
        return count(line for lines in rounds for line in lines)

    @cached_property
    def decode(self):
        """The rounds after the first 300 tokens, or a short reply's second half."""
        return self.sum_of(self.rounds[min(self.n_early, len(self.rounds) // 2) :])

    def a_round(self, name):
        return self.decode[name] / self.decode["target passes"]

    def a_token(self, name):
        return self.a_round(name) / self.tokens_a_round

    def faults(self):
        return sum(phase.faults.total() for phase in self.phases.values())

    def layers(self):
        found = re.search(r"(\d+)(?: of |/)(\d+) layers", self.result.log)
        return found and (int(found[1]), int(found[2]))

    def cells(self):
        """The most by which a neighbour raises the cells that a row attends over."""
        alone, together = self.phases["alone"].cells, self.phases["together"].cells
        return max(together[width] / alone[width] for width in alone)


@dataclass(frozen=True)
class Target:
    text: str
    is_met: Callable  # given lockstep's value and the peer's
    needs_peer: bool = False


NONE = Target("none", lambda ours, _: ours == 0)
PEER = Target("the peer's", lambda ours, peers: round(ours, 1) <= round(peers, 1), True)


def under(limit):
    return Target(f"under {limit:,}", lambda ours, _: ours < limit)


@dataclass(frozen=True)
class Row:
    label: str
    measure: Callable
    target: Target | None = None


def traffic_rows(prefix, of, unit, target):
    scale = {"MiB": MIB, "KiB": 1 << 10}[unit]
    return [
        Row(f"{prefix}: kernels", lambda m: of(m, "kernels"), target),
        Row(f"{prefix}: launches", lambda m: of(m, "launches"), target),
        Row(f"{prefix}: waits", lambda m: of(m, "waits"), target),
        Row(f"{prefix}: copies up", lambda m: of(m, "copies up")),
        Row(f"{prefix}: copies down", lambda m: of(m, "copies down")),
        Row(f"{prefix}: pageable copies", lambda m: of(m, "pageable copies")),
        Row(f"{prefix}: {unit} up", lambda m: of(m, "bytes up") / scale),
        Row(f"{prefix}: {unit} down", lambda m: of(m, "bytes down") / scale),
        Row(
            f"{prefix}: {unit} both ways",
            lambda m: (of(m, "bytes up") + of(m, "bytes down")) / scale,
            target,
        ),
    ]


def replayed_share(counts):
    return 100 * counts["replayed"] / counts["graphs"]


def drafting_rows(case):
    is_steady = case.n_reply_tokens > 2 * WARM_UP_TOKENS and case.capability >= 70
    rows = [
        Row("Round: tokens", lambda m: m.tokens_a_round),
        Row("Round: rows verified", lambda m: m.a_round("target rows")),
        Row("Round: MiB of logits read", lambda m: m.a_round("bytes down") / MIB, under(1)),
    ]
    if case.mib == SMALL.mib:  # the host's experts read back activations too
        rows.pop()
    return rows + is_steady * [
        Row(
            f"Graphs replayed in the first {WARM_UP_TOKENS} tokens, %",
            lambda m: replayed_share(m.sum_of(m.rounds[: m.n_early])),
        ),
        Row(
            "Graphs replayed after them, %",
            lambda m: replayed_share(m.decode),
            Target("95", lambda ours, _: ours >= 95),
        ),
    ]


def rows_of(case):
    is_gemma = case.model.startswith("gemma")
    all_layers = Target("all", lambda ours, _: ours is not None and ours[0] == ours[1])
    rows = [
        Row("Fallbacks, invalid launches and hazards", Measures.faults, NONE),
        Row("Layers on the card", Measures.layers, all_layers if is_gemma else None),
        Row("Peak memory, MiB", lambda m: max(p.peak_bytes for p in m.phases.values()) / MIB),
        Row("Prompt: graphs", lambda m: m.prompt["graphs"]),
        *traffic_rows("Prompt", lambda m, name: m.prompt[name], "MiB", PEER),
    ]
    limits = {"Prompt: MiB down": under(1024), "Prompt: copies down": under(2000)}
    rows = [Row(r.label, r.measure, is_gemma and limits.get(r.label) or r.target) for r in rows]
    rows += traffic_rows("Token", Measures.a_token, "KiB", PEER)
    if case.drafter is not None:
        rows += drafting_rows(case)
    if case.has_neighbours:
        rows += [Row("Cells beside others, over alone", Measures.cells, under(MAX_PADDING))]
    return rows


def shown(value):
    if isinstance(value, tuple):
        return f"{value[0]} of {value[1]}"
    if isinstance(value, float):
        return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"
    return "" if value is None else f"{value:,}"


def print_table(case, ours, peers):
    """Returns the labels of the targets that were missed."""
    missed = []
    print(f"| {'Count':44} | {'lockstep':>10} | {'llama.cpp':>10} | Target |\n|---|---|---|---|")
    for row in rows_of(case):
        value, peer_value = row.measure(ours), peers and row.measure(peers)
        target = row.target if row.target and (peers or not row.target.needs_peer) else None
        is_missed = target is not None and not target.is_met(value, peer_value)
        verdict = (target.text if target else "") + ": MISSED" * is_missed
        print(f"| {row.label:44} | {shown(value):>10} | {shown(peer_value):>10} | {verdict} |")
        missed += [row.label] * is_missed
    if peers and ours.result.tokens != peers.result.tokens:
        missed.append("the same tokens as llama.cpp")
    for phase in ours.phases.values():
        for fault, n_times in phase.faults.items():
            print(f"{n_times} times: {fault}")
    return missed


def print_kernels(ours, peers):
    """Those that the two programs run a different number of times."""
    for title, of, unit in (
        ("prompt", lambda m: m.prompt, lambda m: 1),
        ("round", lambda m: m.decode, lambda m: m.decode["target passes"]),
    ):
        print(f"\nKernels of a {title}:")
        both = [m for m in (ours, peers) if m]
        for name in sorted({name for m in both for name in of(m).kernels}):
            values = [shown(of(m).kernels[name] / unit(m)) for m in both]
            if values.count(values[0]) == 1:
                print(f"  {name:44}", *(f"{value:>10}" for value in values))
