"""Counts what lockstep and llama-server ask of a simulated card, and fails on a missed target."""

import argparse
import json
import signal
import sys
from dataclasses import asdict, replace
from pathlib import Path

from card.cases import CASES, Result, run_case
from card.running import Card, Stopped
from card.table import Measures, print_kernels, print_table

BUILD = Path(__file__).resolve().parents[2] / "build" / "simulated"
CAPABILITIES = (61, 89, 90)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    add("--capability", type=int, nargs="+", help="such as 89; by default a case's own")
    add("--every-capability", action="store_const", dest="capability", const=CAPABILITIES)
    add("--flags", default="", help="more flags for both servers")
    add("--prompt", type=int, help="tokens of the prompt")
    add("--reply", type=int, help="tokens of the reply")
    add("--kernels", action="store_true", help="also list the kernels whose counts differ")
    add("--peer", type=Path, help="llama-server")
    add("--lockstep", type=Path, default=BUILD / "lockstep")
    add("--card", type=Path, default=BUILD / "card", help="the card's libraries, and the models")
    add("--out", type=Path, default=BUILD / "card" / "runs", help="for logs and traces")
    return parser.parse_args()


def chosen_cases(arguments):
    for name in arguments.cases or CASES:
        case = CASES[name]
        for capability in arguments.capability or [case.capability]:
            yield (
                f"{name}-{capability}",
                replace(
                    case,
                    capability=capability,
                    flags=f"{case.flags} {arguments.flags}".strip(),
                    n_prompt_tokens=arguments.prompt or case.n_prompt_tokens,
                    n_reply_tokens=arguments.reply or case.n_reply_tokens,
                ),
            )


def run_peer(name, case, card, arguments):
    """Its result is kept for as long as the program, the card and the case stay the same."""
    files = (arguments.peer, card.library, card.module)
    key = repr([case, *(path.stat().st_mtime_ns for path in files)])
    folder = arguments.card / "runs" / f"{name}-peer"
    saved = folder / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    if key not in results:
        result = run_case(case, card, arguments.peer, arguments.card / "models", folder)
        results = {key: asdict(result)}
        saved.write_text(json.dumps(results))
    return Result(**results[key])


def compare(name, case, arguments):
    card = Card(arguments.card / "libcard.so", arguments.card / "libcard_cuda.so")
    print(f"\n### {name}: {case.model} {case.flags}, with {case.mib:,} MiB\n", flush=True)
    try:
        models = arguments.card / "models"
        ours = Measures(run_case(case, card, arguments.lockstep, models, arguments.out / name))
        peers = arguments.peer and Measures(run_peer(name, case, card, arguments))
    except Stopped as error:
        print(error)
        return ["a server that runs to the end"]
    missed = print_table(case, ours, peers)
    if arguments.kernels:
        print_kernels(ours, peers)
    return missed


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    if arguments.peer is None:
        print("SKIPPED the comparison with llama.cpp: no llama-server is named")
    missed = []
    for name, case in chosen_cases(arguments):
        missed += [f"{name}: {label}" for label in compare(name, case, arguments)]
    print(f"\n{len(missed)} targets missed", *missed, sep="\n")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
