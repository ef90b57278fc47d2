"""Times the ggml executor beside llama.cpp, on the same ggml build and device.

The two take turns, so that a noisy machine slows both. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from random_model import model_path
from serving import LOCKSTEP, Json, serve
from shapes import SHAPES
from speculation import TARGET, ask, converted

# On ggml's CPU backend both run the same kernels, so the targets there only rule out a cost.
CARD_TARGETS, CPU_TARGETS = (1.0, 1.3), (0.97, 1.0)
PARTS = ["plain", "experts", "drafting"]
GPU_MODELS = [
    "qwen3-4b-q4_k_m",
    "qwen3.5-4b-q4_k_m",
    "gemma-4-31b-q4_k_s",
    "qwen3-coder-next-ud-q4_k_xl",
]
CPU_MODELS = ["qwen3-0.6b-q8_0", "qwen3-coder-next-ud-q4_k_xl"]
# Its embedding outweighs its layers, so each token all but decides the next.
COPYING_MODEL = "qwen3-coder-next-ud-q4_k_xl"
COPIED_TOKENS, TOKENS_PER_EDIT = 256, 32
EXPERT_CACHE = ["--moe-cache-mib", "1024"]
ALL_LAYERS = "999"
PEER_DRAFTERS = [["ngram-simple"], ["ngram-mod"], ["ngram-map-k4v"]]

Speeds = dict[str, float]  # tokens a second, by test
Timer = Callable[[list[str]], float]  # from a server's command to its tokens a second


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
    with serve([*command, "-c", "2048", "-np", "1"]) as client:
        return ask(client, ("rewrite", 0.0), 0)[0]


def go_on(command: list[str], prompt: list[int]) -> Json:
    request = {"prompt": prompt, "n_predict": COPIED_TOKENS, "temperature": 0}
    with serve([*command, "-c", "2048", "-np", "1"]) as client:
        client.post("/completion", request | {"prompt": [2], "n_predict": 8})  # warms it up
        return client.post("/completion", request | {"ignore_eos": True, "return_tokens": True})


def copying_timer(command: list[str]) -> Timer:
    """The prompt is what the model will write, with an edit now and then."""
    text = go_on(command, [1])["tokens"]
    edited = [token if (i + 1) % TOKENS_PER_EDIT else 3 for i, token in enumerate(text)]
    return lambda other: go_on(other, [1, *edited, 1])["timings"]["predicted_per_second"]


def race(
    label: str,
    runs: Sequence[Callable[[], Speeds]],
    decode_target: float,
    options: argparse.Namespace,
) -> bool:
    """Prints a row for each test of our run and the peer's, and tells whether all met theirs."""
    results: list[list[Speeds]] = [[], []]
    for index in range(options.rounds):
        for side in (index % 2, 1 - index % 2):
            results[side].append(runs[side]())
    has_passed = True
    for test in results[0][0]:
        ours, theirs = ([speeds[test] for speeds in side] for side in results)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        target = options.level if test.startswith("prefill") else decode_target
        is_met = statistics.median(ratios) >= target
        cells = [label, test, *(f"{statistics.median(side):.1f}" for side in (ours, theirs))]
        cells += [f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"]
        print(f"| {' | '.join(cells)} | {target}x {'met' if is_met else 'MISSED'} |", flush=True)
        has_passed &= is_met
    return has_passed


def race_bench(
    name: str, label: str, flags: list[list[str]], target: float, options: argparse.Namespace
) -> bool:
    """`flags` are ours and the peer's, and `target` is for decoding."""
    test = ["-m", str(model_path(name, options.folder)), "-p", "512"]
    test += ["-n", "32", "-r", "2"] if options.device == "CPU" else ["-n", "128", "-r", "5"]
    sides = zip(sides_of(options), flags, strict=True)
    runs = [partial(time_bench, [*side.bench, *test, *own]) for side, own in sides]
    return race(f"{name} {label}".strip(), runs, target, options)


def race_plain(options: argparse.Namespace) -> Iterator[bool]:
    depths = ["-d", options.depths or ("0" if options.device == "CPU" else "0,16384")]
    for name in options.models:
        yield race_bench(name, "", [depths, depths], options.level, options)


def race_experts(options: argparse.Namespace) -> Iterator[bool]:
    flags = [side.cpu_experts for side in sides_of(options)]
    for name in options.models:
        if SHAPES[name].n_used_experts == 0:
            continue
        yield race_bench(name, "--cpu-moe", flags, options.ahead, options)
        if options.device != "CPU":
            cached = [[*own, *EXPERT_CACHE] for own in flags]
            yield race_bench(name, "--cpu-moe, cached", cached, options.ahead, options)


def race_drafters(model: Path, timer: Timer | None, options: argparse.Namespace) -> bool:
    """Our default drafter beside the peer's best."""
    ours, theirs = ([*side.server, "-m", str(model)] for side in sides_of(options))
    time = timer or copying_timer(ours)
    best = max(([*theirs, "--spec-type", *kind] for kind in PEER_DRAFTERS), key=time)
    runs = [lambda: {"drafting": time(ours)}, lambda: {"drafting": time(best)}]
    return race(model.stem, runs, options.ahead, options)


def race_drafting(options: argparse.Namespace) -> Iterator[bool]:
    yield race_drafters(model_path(COPYING_MODEL, options.folder), None, options)
    if options.offline:
        print("SKIPPED drafting on trained weights: it needs a download", file=sys.stderr)
    else:
        yield race_drafters(converted(TARGET, options), time_rewrite, options)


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
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--offline", action="store_true", help="use no trained model")
    options = parser.parse_args()
    options.level, options.ahead = CPU_TARGETS if options.device == "CPU" else CARD_TARGETS
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.models is None:
        options.models = CPU_MODELS if options.device == "CPU" else GPU_MODELS

    print(f"{options.device}, {options.threads} threads, {options.rounds} rounds\n")
    print("| Model | Test | lockstep | llama.cpp | Ratio (range) | Target |\n" + "|---" * 6 + "|")
    races = dict(zip(PARTS, [race_plain, race_experts, race_drafting], strict=True))
    results = [is_met for part in options.parts for is_met in races[part](options)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
