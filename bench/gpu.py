"""Times the ggml executor beside llama.cpp, on the same ggml build and device.

The two take turns, so that a noisy machine slows both. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from random_model import model_path
from serving import LOCKSTEP, serve
from shapes import SHAPES

LEVEL, AHEAD = 0.97, 1.0
GPU_MODELS = [
    "qwen3-4b-q4_k_m",
    "qwen3.5-4b-q4_k_m",
    "gemma-4-31b-q4_k_s",
    "qwen3-coder-next-ud-q4_k_xl",
]
CPU_MODELS = ["qwen3-0.6b-q8_0", "qwen3-coder-next-ud-q4_k_xl"]
ALL_LAYERS = "999"
PEER_DRAFTERS = [["ngram-simple"], ["ngram-mod"], ["ngram-map-k4v"]]

Speeds = dict[str, float]  # tokens a second, by test


@dataclass(frozen=True)
class Side:
    bench: list[str]
    server: list[str]
    cpu_experts: list[str]


def sides_of(options: argparse.Namespace) -> tuple[Side, Side]:
    ours = ["-t", str(options.threads), "-dev", options.device, "-ngl", ALL_LAYERS]
    theirs = [*ours, "-fa", "1"]
    cpu_experts = ["--n-cpu-moe", ALL_LAYERS]
    is_cpu = options.device == "CPU"
    if is_cpu:
        theirs = [*ours[:2], "-dev", "none", "-ngl", "0", "-fa", "1"]
    lockstep, peer = str(options.lockstep), options.peer
    return (
        Side([lockstep, "bench", *ours], [lockstep, "serve", *ours], cpu_experts),
        Side(
            [str(peer / "llama-bench"), *theirs],
            [str(peer / "llama-server"), *theirs],
            [] if is_cpu else cpu_experts,
        ),
    )


def time_bench(command: list[str]) -> Speeds:
    result = subprocess.run([*command, "-o", "json"], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr[-3000:]}")
    speeds = {}
    for row in json.loads(result.stdout):
        name = "decode" if row["n_gen"] > 0 else f"prefill {row['n_prompt']}"
        depth = f" at {row['n_depth']}" if row["n_depth"] > 0 else ""
        speeds[name + depth] = statistics.median(row["samples_ts"])
    return speeds


def time_rewrite(command: list[str]) -> float:
    from speculation import ask

    with serve([*command, "-c", "2048", "-np", "1"]) as client:
        return ask(client, ("rewrite", 0.0), 0)[0]


def race(
    label: str, runs: list[Callable[[], Speeds]], n_rounds: int, decode_target: float = LEVEL
) -> bool:
    """Prints a row for each test of our run and the peer's, and tells whether all met theirs."""
    results: list[list[Speeds]] = [[], []]
    for index in range(n_rounds):
        for side in (index % 2, 1 - index % 2):
            results[side].append(runs[side]())
    has_passed = True
    for test in results[0][0]:
        ours, theirs = ([speeds[test] for speeds in side] for side in results)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        target = LEVEL if test.startswith("prefill") else decode_target
        is_met = statistics.median(ratios) >= target
        cells = [label, test, *(f"{statistics.median(side):.1f}" for side in (ours, theirs))]
        cells += [f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"]
        print(f"| {' | '.join(cells)} | {target}x {'met' if is_met else 'MISSED'} |", flush=True)
        has_passed &= is_met
    return has_passed


def race_model(name: str, options: argparse.Namespace) -> bool:
    is_cpu = options.device == "CPU"
    test = ["-m", str(model_path(name, options.folder)), "-p", "512"]
    test += ["-n", "32", "-r", "2"] if is_cpu else ["-n", "128", "-r", "5"]
    depths = ["-d", options.depths or ("0" if is_cpu else "0,16384")]

    def runs(flags_of: Callable[[Side], list[str]]) -> list[Callable[[], Speeds]]:
        commands = [[*side.bench, *test, *flags_of(side)] for side in sides_of(options)]
        return [lambda: time_bench(commands[0]), lambda: time_bench(commands[1])]

    has_passed = race(name, runs(lambda _: depths), options.rounds)
    if SHAPES[name].n_used_experts > 0:
        label = f"{name} --cpu-moe"
        has_passed &= race(label, runs(lambda side: side.cpu_experts), options.rounds, AHEAD)
    return has_passed


def race_drafting(options: argparse.Namespace) -> bool:
    """Our default beside the peer's best, on real weights that copy a file with one change."""
    from speculation import TARGET, converted

    model = converted(TARGET, options)
    ours, theirs = ([*side.server, "-m", str(model)] for side in sides_of(options))
    best = max(PEER_DRAFTERS, key=lambda kind: time_rewrite([*theirs, "--spec-type", *kind]))
    runs: list[Callable[[], Speeds]] = [
        lambda: {"rewrite, drafting": time_rewrite(ours)},
        lambda: {"rewrite, drafting": time_rewrite([*theirs, "--spec-type", *best])},
    ]
    return race(model.stem, runs, options.rounds, AHEAD)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="the folder of llama-bench")
    parser.add_argument("--device", default="CPU", help="as in --list-devices")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--folder", type=Path, default=LOCKSTEP.parent / "bench", help="for models")
    parser.add_argument("--models", nargs="*", choices=SHAPES)
    parser.add_argument("--depths", help="tokens already in the context, such as 0,16384")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.models is None:
        options.models = CPU_MODELS if options.device == "CPU" else GPU_MODELS

    print(f"{options.device}, {options.threads} threads, {options.rounds} rounds\n")
    print("| Model | Test | lockstep | llama.cpp | Ratio (range) | Target |\n" + "|---" * 6 + "|")
    results = [race_model(name, options) for name in options.models]
    if (options.peer / "llama-server").exists():
        results.append(race_drafting(options))
    else:
        print(f"\nSKIPPED drafting: there is no llama-server in {options.peer}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
