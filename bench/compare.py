"""Times lockstep beside ik_llama.cpp and llama.cpp on the same files and threads.

The programs take turns, so that a noisy machine slows them all. Figures are kept in a JSON file,
where a run replaces only what it has measured, and report.py prints them. The exit status is 1 if a
target is missed.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import measures
import report
from measures import Figures, Program
from serving import LOCKSTEP, Json
from shapes import SHAPES

GROUPS = ["short", "served", "f16", "q8_0"]
# A deep context of these takes the peers too long to compute.
SHALLOW = {"qwen3-4b-q4_k_m", "qwen3.5-4b-q4_k_m"}
ONLY_IN_LLAMA_CPP = {"qwen4-35b-a3b-q4_k_xl"}


def cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    facts = {key.strip(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def programs_of(options: argparse.Namespace, model: str) -> list[Program]:
    programs = [measures.lockstep(options.lockstep)]
    if options.ik is not None and model not in ONLY_IN_LLAMA_CPP:
        programs.append(measures.peer("ik", options.ik, [], []))
        programs.append(measures.peer("ik -rtr", options.ik, ["-rtr", "1"], ["-rtr"]))
    if options.llama is not None:
        programs.append(measures.peer("llama.cpp", options.llama, ["--no-warmup"], []))
    return programs


def prepare_model(name: str, folder: Path) -> Path:
    """Writes it in a process of its own, since a child's peak memory starts from its parent's."""
    writer = [sys.executable, str(Path(__file__).with_name("random_model.py")), name, str(folder)]
    path = Path(subprocess.run(writer, check=True, capture_output=True, text=True).stdout.strip())
    with path.open("rb", buffering=0) as file:  # into the page cache
        while file.read(1 << 20):
            pass
    return path


def measure(group: str, model: Path, n_threads: int, program: Program) -> Figures:
    common = ["-m", str(model), "-t", str(n_threads)]
    if group == "short":
        return measures.short(program, common)
    if group == "served":
        return measures.served(program, common)
    slot = model.parent / "slots" / f"{model.stem}-{group}-{program.saved_as}.bin"
    return measures.deep(program, common, group, slot)


def alternate(programs: list[Program], n_rounds: int, run: Callable[[Program], Figures]) -> Json:
    """By test, and then by program: the figure of each round."""
    figures: Json = {}
    for index in range(n_rounds):
        for program in programs[:: -1 if index % 2 else 1]:
            for test, figure in run(program).items():
                figures.setdefault(test, {}).setdefault(program.name, []).append(round(figure, 3))
    return figures


def measure_limits(options: argparse.Namespace) -> Json:
    tool = [options.lockstep.with_name("machine_limits"), str(options.threads)]
    limits: Json = json.loads(subprocess.run(tool, check=True, capture_output=True).stdout)
    return limits


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--llama", type=Path, help="that of llama.cpp, built for this CPU")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--folder", type=Path, default=LOCKSTEP.parent / "bench", help="for models")
    parser.add_argument("--results", type=Path, default=LOCKSTEP.parent / "performance.json")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.ik is None and options.llama is None:
        parser.error("name a peer, with --ik or --llama")
    return options


def main() -> int:
    options = read_options()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    # A noisy moment can only lower a limit, and so flatter the shares of it.
    earlier = results.get("limits", {})
    limits = {
        key: max(rate, earlier.get(key, rate)) for key, rate in measure_limits(options).items()
    }
    results |= {"cpu": cpu_name(), "threads": options.threads, "limits": limits}
    for name in options.models:
        if len(programs_of(options, name)) == 1:
            continue
        model = prepare_model(name, options.folder)
        for group in options.groups:
            if group in GROUPS[:2] or name not in SHALLOW:
                run = partial(measure, group, model, options.threads)
                figures = alternate(programs_of(options, name), options.rounds, run)
                results.setdefault("models", {}).setdefault(name, {}).update(figures)
                options.results.write_text(json.dumps(results))
    return 0 if report.print_table(results) else 1


if __name__ == "__main__":
    sys.exit(main())
