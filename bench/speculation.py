"""Times drafting on real weights, beside plain decoding and beside llama-server at its best.

The first round tries each of the peer's ways to draft, and later ones only the best for each test.
Servers start afresh for each temperature and round, so that no drafter has seen the reply before.
The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import gguf
from serving import LOCKSTEP, Client, serve
from speculation_prompts import WORKLOADS

TARGET = "HuggingFaceTB/SmolLM2-360M-Instruct"
DRAFTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPERATURES = [0.0, 0.8]
MIN_REWRITE_GAIN = 2.5
MIN_USELESS_GAIN = 0.97

Command = list[str | Path]
Test = tuple[str, float]
Speeds = dict[Test, dict[str, list[float]]]  # by test, then by setup: that of each round


def converted(repo: str, options: argparse.Namespace) -> Path:
    path: Path = options.folder / f"{repo.partition('/')[2]}-Q8_0.gguf"
    if not path.exists():
        command = [options.lockstep, "convert", "-hf", repo, "-o", path, "--quant", "Q8_0"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def scrambled(drafter: Path, folder: Path) -> Path:
    """A drafter that takes as long as this one, and is never right."""
    path = folder / f"{drafter.stem}-scrambled.gguf"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        shutil.copyfile(drafter, unfinished)
        for tensor in gguf.GGUFReader(unfinished, "r+").tensors:
            if "ffn_down" in tensor.name or "attn_output" in tensor.name:
                tensor.data[:] = tensor.data[::-1].copy()
        unfinished.rename(path)
    return path


def our_setups(options: argparse.Namespace, common: Command) -> dict[str, Command]:
    useless = scrambled(options.draft, options.folder)
    flags: dict[str, Command] = {
        "useless": ["--spec-type", "draft-simple", "-md", useless],
        "plain": ["--spec-type", "none"],
        "default": [],
        "with -md": ["-md", options.draft],
    }
    return {name: [options.lockstep, "serve", *common, *own] for name, own in flags.items()}


def peer_setups(options: argparse.Namespace, common: Command) -> dict[str, Command]:
    short = ["--spec-ngram-simple-size-n", "4", "--spec-ngram-simple-size-m", "12"]
    model: Command = ["-md", options.draft, "--spec-draft-n-max", "8", "--spec-draft-p-min", "0.75"]
    flags: dict[str, Command] = {
        "none": ["none"],
        "ngram-simple": ["ngram-simple"],
        "ngram-simple 4/12": ["ngram-simple", *short],
        "ngram-mod": ["ngram-mod"],
        "ngram-map-k4v": ["ngram-map-k4v"],
        "draft-simple": ["draft-simple", *model],
    }
    return {name: [options.peer, *common, "--spec-type", *own] for name, own in flags.items()}


def ask(client: Client, test: Test, seed: int) -> tuple[float, str]:
    """Tokens a second, by the server's own clock, and the reply."""
    workload = WORKLOADS[test[0]]
    messages = [{"role": "user", "content": workload.request}]
    prompt = client.post("/apply-template", {"messages": messages})["prompt"] + workload.opening
    body = {"prompt": prompt, "n_predict": workload.n_tokens, "temperature": test[1], "seed": seed}
    reply = client.post("/completion", body | {"ignore_eos": test[0] != "rewrite"})
    timings = reply["timings"]
    return 1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"], reply["content"]


def time_ours(setups: dict[str, Command], tests: list[Test], seed: int, speeds: Speeds) -> None:
    """All run at once and answer in turn, so that they share the machine's moods."""
    with contextlib.ExitStack() as stack:
        clients = {name: stack.enter_context(serve(command)) for name, command in setups.items()}
        for test in tests:
            replies = set()
            for name in list(clients)[:: -1 if seed % 2 else 1]:
                speed, reply = ask(clients[name], test, seed)
                speeds[test][name].append(speed)
                replies.add(reply)
            if len(replies) > 1:
                raise RuntimeError(f"a drafter changed the reply in {test}: {replies}")


def best_peer(speeds: dict[str, list[float]], setups: dict[str, Command]) -> str:
    return max(setups, key=lambda name: speeds[name][0])


def time_peer(setups: dict[str, Command], tests: list[Test], seed: int, speeds: Speeds) -> None:
    for name, command in setups.items():
        wanted = [test for test in tests if seed == 0 or best_peer(speeds[test], setups) == name]
        if wanted:
            with serve(command) as client:
                for test in wanted:
                    speeds[test][name].append(ask(client, test, seed)[0])


def ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def report(speeds: Speeds, peer: dict[str, Command]) -> list[str]:
    """Prints the table, and returns the targets that were missed."""
    print("| Workload | Temperature | Plain | Default | With -md | Useless drafter ", end="")
    print("| llama-server at its best | Default over that |\n" + "|---" * 8 + "|")
    missed = []
    for (workload, temperature), of in sorted(speeds.items()):
        gains = {name: ratio(of[name], of["plain"]) for name in ("default", "with -md", "useless")}
        cells = [workload, f"{temperature:g}", f"{statistics.median(of['plain']):.1f} tok/s"]
        cells += [f"{gain:.2f}x" for gain in gains.values()]
        label = f"{workload} at {temperature:g}"
        if peer:
            rival = best_peer(of, peer)
            lead = ratio(of["default"], of[rival])
            cells += [f"{statistics.median(of[rival]):.1f} tok/s ({rival})", f"{lead:.2f}x"]
            missed += [f"{label}: not ahead of llama-server"] * (lead <= 1)
        print(f"| {' | '.join(cells)} |")
        if workload == "rewrite" and gains["default"] < MIN_REWRITE_GAIN:
            missed.append(f"{label}: under {MIN_REWRITE_GAIN}x")
    # One test's ratio is noisier than the margin, so all are judged together.
    useless = ratio(
        *([s for of in speeds.values() for s in of[name]] for name in ("useless", "plain"))
    )
    print(f"\nA useless drafter, over all tests: {useless:.3f}x")
    return missed + [f"a useless drafter: under {MIN_USELESS_GAIN}x"] * (useless < MIN_USELESS_GAIN)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="llama-server, built for this CPU")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--folder", type=Path, default=LOCKSTEP.parent / "bench", help="for models")
    parser.add_argument("--model", type=Path, help=f"a GGUF file; default: {TARGET} in Q8_0")
    parser.add_argument("--draft", type=Path, help=f"a draft model; default: {DRAFTER} in Q8_0")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--temperatures", nargs="+", type=float, default=TEMPERATURES)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    options.model = options.model or converted(TARGET, options)
    options.draft = options.draft or converted(DRAFTER, options)
    return options


def main() -> int:
    options = read_options()
    common: Command = ["-m", options.model, "-t", str(options.threads), "-c", "2048", "-np", "1"]
    peer = peer_setups(options, common) if options.peer is not None else {}
    turns = [(time_ours, our_setups(options, common)), (time_peer, peer)]
    speeds: Speeds = defaultdict(lambda: defaultdict(list))
    for seed in range(options.rounds):
        for temperature in options.temperatures:
            tests = [(workload, temperature) for workload in options.workloads]
            for measure, setups in turns[:: -1 if seed % 2 else 1]:
                measure(setups, tests, seed, speeds)
    missed = report(speeds, peer)
    for target in missed:
        print(f"Missed: {target}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
