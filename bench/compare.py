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

import mapped
import measures
import report
from long_slots import BLOCK_TOKENS
from measures import Context, Figures, Program
from serving import LOCKSTEP, Json
from shapes import SHAPES

CACHES = ["f16", "q8_0"]
GROUPS = ["short", "served", "mapped", *CACHES]
PEERS = ["ik", "ik -rtr", "llama.cpp"]
# These have all their layers, so a tool result in a deep context takes the peers too long.
SHALLOW = {"qwen3-0.6b-q8_0", "qwen3-4b-q4_k_m", "qwen3.5-4b-q4_k_m"}
ONLY_IN_LLAMA_CPP = {"qwen4-35b-a3b-q4_k_xl", "nemotron-3-30b-a3b-q4_k_m"}
DEPTH = 65536
DEPTHS = dict.fromkeys(["glm-4.7-flash-q4_k_m", *ONLY_IN_LLAMA_CPP], 16384)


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
    return [program for program in programs if program.name in ("lockstep", *options.peers)]


def prepare_model(name: str, folder: Path) -> Path:
    """Writes it in a process of its own, since a child's peak memory starts from its parent's."""
    writer = [sys.executable, str(Path(__file__).with_name("random_model.py")), name, str(folder)]
    path = Path(subprocess.run(writer, check=True, capture_output=True, text=True).stdout.strip())
    with path.open("rb", buffering=0) as file:  # into the page cache
        while file.read(1 << 20):
            pass
    return path


def context_of(options: argparse.Namespace, name: str, cache: str) -> Context:
    window = max(layer.attention.window for layer in SHAPES[name].layers if layer.attention)
    n_computed = (window // BLOCK_TOKENS + 2) * BLOCK_TOKENS
    depth = options.depth or DEPTHS.get(name, DEPTH)
    if depth <= n_computed or depth % BLOCK_TOKENS != 0:
        sys.exit(f"--depth must be a multiple of {BLOCK_TOKENS}, and over {n_computed} for {name}")
    return Context(cache, n_computed, depth, options.result_tokens, options.folder / "slots" / name)


def measure(options: argparse.Namespace, model: Path, group: str) -> Json:
    """By test: the figures of each program, and the sizes of a deep test."""
    programs = programs_of(options, model.stem)
    common = ["-m", str(model), "-t", str(options.threads)]
    if group == "mapped":
        decode = partial(mapped.decode, common=common, shape=SHAPES[model.stem])
        return alternate(programs, options.rounds, decode)
    if group not in CACHES:
        run = measures.short if group == "short" else measures.served
        return alternate(programs, options.rounds, partial(run, common=common))
    context = context_of(options, model.stem, group)
    for program in programs:
        measures.prepare_slot(program, common, context)
    run_deep = partial(measures.deep, common=common, context=context)
    figures = alternate(programs, options.rounds, run_deep)
    sizes = {"depth": context.depth, "n_result_tokens": context.n_result_tokens}
    return figures | {f"sizes, {group}": sizes} if figures else {}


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
    parser.add_argument("--rounds", type=int, default=3, help="0 only prepares models and slots")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--depth", type=int, help=f"of the deep tests; for most models {DEPTH}")
    parser.add_argument("--result-tokens", type=int, default=measures.N_RESULT_TOKENS)
    parser.add_argument(
        "--isa",
        choices=["avx2", "avx512"],
        help="holds lockstep and the limits to this set; name peers that were built for it",
    )
    options = parser.parse_args()
    if options.ik is None and options.llama is None:
        parser.error("name a peer, with --ik or --llama")
    if not 0 < options.result_tokens <= measures.N_RESULT_TOKENS:
        parser.error(f"--result-tokens goes from 1 to {measures.N_RESULT_TOKENS}")
    return options


def main() -> int:
    options = read_options()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    if options.isa is not None:
        os.environ["LOCKSTEP_ISA"] = options.isa
    isa = os.environ.get("LOCKSTEP_ISA")
    if results.setdefault("isa", isa) != isa:
        sys.exit(f"{options.results} has the figures of another instruction set: give --results")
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
            if group not in CACHES or name not in SHALLOW or options.depth is not None:
                figures = measure(options, model, group)
                results.setdefault("models", {}).setdefault(name, {}).update(figures)
                options.results.write_text(json.dumps(results))
    return 0 if report.print_table(results) else 1


if __name__ == "__main__":
    sys.exit(main())
