"""Simulates steps on 8 to 64 cores, from the times that their tasks take on one.

build/schedule_replay records four layers of each model and repeats them to the full count. Memory
bandwidth is taken to be ample. Real runs on one and two cores check the simulation, and need an
idle machine. The exit status is 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from random_model import model_path, write_model
from serving import LOCKSTEP, Json
from shapes import SHAPES

LAYERS = {"qwen3-coder-next-ud-q4_k_xl": 48, "gpt-oss-20b-mxfp4": 24, "qwen3.5-4b-q4_k_m": 32}
RECORDED_LAYERS = 4
TESTS = ["prefill", "decode"]
TARGETS = {("prefill", 16): 0.9, ("decode", 16): 0.8, ("prefill", 64): 0.75}
UNEQUAL = ["slow, equal shares", "slow", "slower than believed"]


def short_model(name: str, folder: Path) -> Path:
    shape = SHAPES[name]
    if len(shape.layers) == RECORDED_LAYERS:
        return model_path(name, folder)
    path = folder / f"{name}-{RECORDED_LAYERS}-layers.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_model(replace(shape, layers=shape.layers[:RECORDED_LAYERS]), path)
    return path


def time_ns(line: Json) -> float:
    return float(sum(spent for _, _, spent in line["stages"].values()))


class Results:
    """What schedule_replay printed for one model."""

    def __init__(self, text: str) -> None:
        self.costs, *lines = map(json.loads, text.splitlines())
        self.lines: dict[tuple[str, str, int], Json] = {
            (line["test"], line["kind"], line["cores"]): line for line in lines
        }

    def ratio(self, test: str, first: tuple[str, int], second: tuple[str, int]) -> float | None:
        """The first's time over the second's, if both were run."""
        a, b = (self.lines.get((test, *which)) for which in (first, second))
        return time_ns(a) / time_ns(b) if a and b else None

    def efficiency(self, test: str, cores: int, kind: str = "simulated") -> float:
        """One core's time for the whole step, over the time of all these cores."""
        return (self.ratio(test, ("simulated", 1), (kind, cores)) or 0) / cores

    def print_profile(self, test: str, cores: int) -> None:
        line = self.lines[test, "simulated", cores]
        idle = 1 - sum(work for _, work, _ in line["stages"].values()) / cores / time_ns(line)
        print(f"\n{test} on {cores} simulated cores: {time_ns(line) / 1e6:.2f} ms, {idle:.1%} idle")
        losses = [
            (spent - work / cores, label, n_tasks, spent)
            for label, (n_tasks, work, spent) in line["stages"].items()
        ]
        for lost, label, n_tasks, spent in sorted(losses, reverse=True)[:12]:
            tasks = f"{n_tasks} tasks" if n_tasks else "serial"
            share = spent / time_ns(line)
            print(f"  {lost / time_ns(line):5.1%} in {label} ({tasks}, {share:.1%} of the time)")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def print_head(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row("Model", "Test", *cells)
    print("|---" * (2 + len(cells)) + "|")


def report(results: dict[str, Results], counts: list[int]) -> None:
    rows = [(name, r, test) for name, r in results.items() for test in TESTS]
    many = [n for n in counts if n > 2]
    print_head("Simulated efficiency (and with meetings at three times the cost)", *map(str, many))
    for name, r, test in rows:
        cells = [f"{r.efficiency(test, n):.0%} ({r.efficiency(test, n, 'far'):.0%})" for n in many]
        print_row(name, test, *cells)
    print_head("Simulated time over real time", "1 core", "2 cores")
    for name, r, test in rows:
        checks = [r.ratio(test, ("simulated", n), ("real", n)) for n in (1, 2)]
        print_row(name, test, *(f"{x:.2f}" if x else "" for x in checks))
    print_head("Simulated speed of 8 fast and 8 slow cores, over the fast ones alone", *UNEQUAL)
    for name, r, test in rows:
        gains = [r.ratio(test, ("simulated", 8), (kind, 16)) for kind in UNEQUAL]
        print_row(name, test, *(f"{x:.2f}x" if x else "" for x in gains))
    print()
    for name, r in results.items():
        print(f"{name}: a meeting {r.costs['meeting_ns']} ns, a transfer {r.costs['transfer_ns']}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--folder", type=Path, default=LOCKSTEP.parent / "bench")
    parser.add_argument("--cores", type=int, nargs="+", default=[2, 8, 16, 32, 64])
    parser.add_argument("--depth", type=int, default=0, help="tokens before the prompt of 512")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="show where cores are idle")
    parser.add_argument(
        "--costs",
        nargs=2,
        default=[],
        metavar=("MEETING_NS", "TRANSFER_NS"),
        help="assume these, and make no real runs",
    )
    options = parser.parse_args()
    counts = sorted({1, *options.cores})
    targets = {key: least for key, least in TARGETS.items() if key[1] in counts}
    results = {}
    for name in options.models:
        command = [LOCKSTEP.with_name("schedule_replay"), short_model(name, options.folder)]
        words = [LAYERS[name], options.depth, options.rounds, ",".join(map(str, counts))]
        output = subprocess.check_output([*command, *map(str, words), *options.costs], text=True)
        results[name] = Results(output)
        for test, cores in targets if options.profile else []:
            results[name].print_profile(test, cores)
    report(results, counts)
    return any(r.efficiency(*key) < targets[key] for r in results.values() for key in targets)


if __name__ == "__main__":
    sys.exit(main())
