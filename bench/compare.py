"""Times lockstep beside llama.cpp on the same files and threads, and checks the targets.

The two take turns, so that a noisy machine slows both. The peer runs with flash attention on and
off, and its better median counts. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from random_model import SHAPES, model_path

BUILD = Path(__file__).resolve().parents[1] / "build"
MB = 1_000_000


@dataclass(frozen=True)
class Test:
    name: str
    n_prompt: int
    n_gen: int
    n_repeats: int
    target: float


TESTS = [
    Test("decode", 0, 32, 2, 1.0),
    Test("8-row pass", 8, 0, 8, 1.3),
    Test("prefill 512", 512, 0, 1, 1.0),
]
PEER_VARIANTS = [["-fa", "1"], ["-fa", "0"]]


@dataclass(frozen=True)
class Run:
    tokens_per_second: float
    peak_bytes: int


def run_once(command: list[str], test: Test, common: list[str]) -> Run:
    sizes = ["-p", str(test.n_prompt), "-n", str(test.n_gen), "-r", str(test.n_repeats)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*command, *common, *sizes, "-o", "json"], stdout=output, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        (row,) = json.load(output)
    return Run(row["avg_ts"], usage.ru_maxrss * 1024)


def median_speed(runs: list[Run]) -> float:
    return statistics.median(run.tokens_per_second for run in runs)


def alternate(options: argparse.Namespace, model: Path, test: Test) -> tuple[list[Run], list[Run]]:
    """Our runs, and those of the peer's better variant."""
    common = ["-m", str(model), "-t", str(options.threads), "-d", str(options.depth)]
    commands = [[str(options.lockstep), "bench"]]
    commands += [[str(options.peer), *flags] for flags in PEER_VARIANTS]
    runs: list[list[Run]] = [[] for _ in commands]
    for round_index in range(options.rounds):
        for index in sorted(range(len(commands)), reverse=round_index % 2 == 1):
            runs[index].append(run_once(commands[index], test, common))
    return runs[0], max(runs[1:], key=median_speed)


def report(cells: list[str], passed: bool) -> bool:
    print("| " + " | ".join([*cells, "met" if passed else "MISSED"]) + " |", flush=True)
    return passed


def report_speed(name: str, test: Test, ours: list[Run], theirs: list[Run]) -> bool:
    ratios = [a.tokens_per_second / b.tokens_per_second for a, b in zip(ours, theirs, strict=True)]
    ratio = statistics.median(ratios)
    speeds = [f"{median_speed(runs):.1f} tok/s" for runs in (ours, theirs)]
    spread = f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    return report([name, test.name, *speeds, spread, f"{test.target}x"], ratio >= test.target)


def report_memory(name: str, ours: list[Run], theirs: list[Run], limit_bytes: float) -> bool:
    our_peak, their_peak = (max(run.peak_bytes for run in runs) for runs in (ours, theirs))
    cells = [f"{our_peak / MB:.0f} MB", f"{their_peak / MB:.0f} MB"]
    cells += [f"{our_peak / their_peak:.2f}x", f"{limit_bytes / MB:.0f} MB"]
    return report([name, "peak memory", *cells], our_peak <= limit_bytes)


def compare_model(options: argparse.Namespace, name: str) -> bool:
    # In a process of its own: a child's peak memory starts from its parent's.
    writer = Path(__file__).with_name("random_model.py")
    subprocess.run([sys.executable, writer, name, options.folder], check=True, capture_output=True)
    model = model_path(name, options.folder)
    passed = True
    all_ours: list[Run] = []
    all_theirs: list[Run] = []
    for test in TESTS:
        ours, theirs = alternate(options, model, test)
        passed &= report_speed(name, test, ours, theirs)
        all_ours += ours
        all_theirs += theirs
    n_cached = options.depth + max(test.n_prompt + test.n_gen for test in TESTS)
    limit_bytes = 1.1 * model.stat().st_size + n_cached * SHAPES[name].kv_bytes_per_token + 200 * MB
    return report_memory(name, all_ours, all_theirs, limit_bytes) and passed


def cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    facts = {key.strip(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="llama-bench, built for this CPU")
    parser.add_argument("--lockstep", type=Path, default=BUILD / "lockstep")
    parser.add_argument("--folder", type=Path, default=BUILD / "bench", help="for the models")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--depth", type=int, default=0, help="tokens already in the context")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    isa = os.environ.get("LOCKSTEP_ISA", "best")
    print(f"{cpu_name()}, {options.threads} threads, {isa} kernels, {options.rounds} rounds\n")
    print("| Model | Test | lockstep | llama.cpp | Ratio (range) | Target | |")
    print("|---|---|---|---|---|---|---|")
    results = [compare_model(options, name) for name in options.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
