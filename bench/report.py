"""Prints the results of compare.py as a table against the targets, and draws them."""

import argparse
import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from bounds import Limits, Pass, least_seconds
from measures import N_CLIENTS
from serving import Json
from shapes import SHAPES

ENOUGH_OF_LIMIT = 0.9
FULL_DEPTH = 65536


@dataclass(frozen=True)
class Test:
    target: float  # of lockstep's figure over the best peer's
    work: Pass | None = None  # for a rate; otherwise less is better
    unit: str = "tok/s"
    only_peer: str | None = None


def deep_tests(limits: Limits, cache: str, sizes: Json) -> dict[str, Test]:
    is_raised = not limits.has_vnni and sizes["depth"] >= FULL_DEPTH
    rows = (("decode", 1, 1.6), ("8 rows", 8, 2.0), ("tool result", sizes["n_result_tokens"], 2.0))
    return {
        f"{name}, {cache}": Test(target if is_raised else 1.3, Pass(n, 1, sizes["depth"], cache))
        for name, n, target in rows
    }


def tests_for(limits: Limits, model: str, figures: Json) -> dict[str, Test]:
    is_dense_k_quant = SHAPES[model].n_used_experts == 0 and "_k" in model
    prefill_target = 1.15 if limits.has_vnni else 2.0 if is_dense_k_quant else 1.7
    tests = {
        "decode": Test(1.3 if "iq3" in model and not limits.has_vnni else 1.1, Pass(1)),
        "8 rows": Test(1.8 if limits.has_vnni else 1.5, Pass(8)),
        "prefill": Test(prefill_target, Pass(512)),
        "8 clients": Test(1.3, Pass(N_CLIENTS, N_CLIENTS)),
        "decode, mapped": Test(1.0, Pass(1)),
        "start": Test(1.0, unit="s", only_peer="ik -rtr"),
        "memory": Test(1.05, unit="MiB"),
    }
    for cache in ("f16", "q8_0"):
        if sizes := figures.get(f"sizes, {cache}"):
            tests |= deep_tests(limits, cache, sizes)
    return tests


@dataclass(frozen=True)
class Row:
    model: str
    name: str
    test: Test
    ours: float
    peer: str
    theirs: float
    ratios: list[float]
    share: float  # of the machine's limit
    limit: str

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def verdict(self) -> str:
        is_rate = self.test.work is not None
        if self.ratio >= self.test.target if is_rate else self.ratio <= self.test.target:
            return "met"
        return "at the limit" if self.share >= ENOUGH_OF_LIMIT else "**missed**"


def row_of(model: str, name: str, test: Test, runs: Json, limits: Limits) -> Row:
    medians = {program: statistics.median(figures) for program, figures in runs.items()}
    ours = medians.pop("lockstep")
    peer = (max if test.work else min)(medians, key=medians.__getitem__)
    peer = test.only_peer if test.only_peer in medians else peer
    ratios = [a / b for a, b in zip(runs["lockstep"], runs[peer], strict=True)]
    share, limit = 0.0, ""
    if test.work is not None:
        seconds, limit = least_seconds(SHAPES[model], test.work, limits)
        share = seconds * ours / test.work.n_rows
    return Row(model, name, test, ours, peer, medians[peer], ratios, share, limit)


def rows_of(results: Json) -> list[Row]:
    limits = Limits(**results["limits"])
    return [
        row_of(model, name, test, figures[name], limits)
        for model in SHAPES
        if (figures := results.get("models", {}).get(model))
        for name, test in tests_for(limits, model, figures).items()
        if name in figures
    ]


def print_table(results: Json) -> bool:
    """Whether every target is met."""
    limits = Limits(**results["limits"])
    held = f", held to {results['isa']}" if results.get("isa") else ""
    print(
        f"{results['cpu']}, {results['threads']} threads{held}: "
        f"reads {limits.read_bytes / 1e9:.1f} GB/s; "
        f"{limits.int8_products / 1e9:.0f} G int8 and {limits.float_products / 1e9:.0f} G float "
        "multiply-adds a second.\n"
    )
    print("| Model | Test | lockstep | Best peer | Ratio (range) | Target | Of the limit | |")
    print("|---|---|---|---|---|---|---|---|")
    rows = rows_of(results)
    for index, r in enumerate(rows):
        digits = {"s": 2, "MiB": 0}.get(r.test.unit, 1)
        depth = r.test.work.depth if r.test.work else 0
        cells = [
            r.model if index == 0 or rows[index - 1].model != r.model else "",
            f"{r.name}, at {depth:,}" if depth else r.name,
            f"{r.ours:.{digits}f} {r.test.unit}",
            f"{r.theirs:.{digits}f}, {r.peer}",
            f"{r.ratio:.2f}x ({min(r.ratios):.2f} to {max(r.ratios):.2f})",
            f"{'≥' if r.test.work else '≤'} {r.test.target}x",
            f"{r.share:.0%} of {r.limit}" if r.limit else "",
            r.verdict,
        ]
        print("| " + " | ".join(cells) + " |")
    return all(r.verdict != "**missed**" for r in rows)


COLOURS = [
    *["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#444444"],
    *["#882255", "#999933", "#332288"],
]
LEFT, WIDTH, TOP, LINE = 130, 560, 40, 34
TICKS = [0.7, 1, 1.5, 2, 3, 4, 6]


def place(ratio: float) -> float:
    fraction = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + WIDTH * min(max(fraction, 0), 1), 1)


def draw(results: Json) -> str:
    """An SVG with a line for each test of speed, and on it a dot and a range for each model."""
    rows = [r for r in rows_of(results) if r.test.work is not None]
    names = list(dict.fromkeys(r.name for r in rows))
    bottom = TOP + LINE * len(names)
    parts = [f'<text x="{LEFT}" y="22">Speed over the best peer. A bar marks the target.</text>']
    for tick in TICKS:
        x, colour = place(tick), "#000" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>')
    for index, name in enumerate(names):
        y, target = TOP + LINE * index, next(r.test.target for r in rows if r.name == name)
        parts.append(f'<text x="{LEFT - 8}" y="{y + 21}" text-anchor="end">{name}</text>')
        parts.append(f'<path d="M{place(target)} {y + 2}v30" stroke="#999" stroke-width="3"/>')
    for index, (model, colour) in enumerate(zip(SHAPES, COLOURS[: len(SHAPES)], strict=True)):
        parts.append(
            f'<circle cx="{LEFT + WIDTH + 24}" cy="{TOP + 20 * index}" r="4" fill="{colour}"/>'
        )
        parts.append(f'<text x="{LEFT + WIDTH + 34}" y="{TOP + 20 * index + 4}">{model}</text>')
        for r in (r for r in rows if r.model == model):
            y = TOP + LINE * names.index(r.name) + 5 + 4 * index
            span = f"M{place(min(r.ratios))} {y}H{place(max(r.ratios))}"
            parts.append(f'<path d="{span}" stroke="{colour}"/>')
            parts.append(f'<circle cx="{place(r.ratio)}" cy="{y}" r="3" fill="{colour}"/>')
    size = f'width="{LEFT + WIDTH + 230}" height="{bottom + 28}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    loaded = json.loads(arguments.results.read_text())
    print_table(loaded)
    if arguments.plot is not None:
        arguments.plot.write_text(draw(loaded))
