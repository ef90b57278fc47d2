"""Counts the prompt tokens that a server computes for one chat that grows until it fills -c.

Replies come back changed, and a side request cuts in every five turns. The exit status is 1 if the
chat's requests compute more than 1.1 times its final length.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from minimal_model import model_path, prose
from serving import LOCKSTEP, Client, Json, serve

TARGET = 1.1
FILLED_SHARE = 0.95
SIDE_TOKENS = 300


@dataclass
class Work:
    n_tokens: int = 0  # of the chat's last prompt
    n_computed: int = 0
    n_most: int = 0  # that one turn computed

    @property
    def ratio(self) -> float:
        return self.n_computed / self.n_tokens


def ask(client: Client, messages: list[Json]) -> Json:
    body = {"messages": messages, "max_tokens": 24, "ignore_eos": True, "seed": 1}
    timings: Json = client.post("/v1/chat/completions", body)["timings"]
    return timings


def run(command: Sequence[str | Path], kind: str, n_context: int, turn_tokens: int) -> Work:
    rng = random.Random(1)
    work = Work()
    messages: list[Json] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        serve([*command, "-m", model_path(kind, Path(folder)), "-c", str(n_context)]) as client,
    ):
        while work.n_tokens < FILLED_SHARE * n_context:
            messages.append({"role": "user", "content": prose(rng, turn_tokens // 2)})
            timings = ask(client, messages)
            work.n_tokens = timings["cache_n"] + timings["prompt_n"]
            work.n_computed += timings["prompt_n"]
            work.n_most = max(work.n_most, timings["prompt_n"])
            messages.append({"role": "assistant", "content": prose(rng, turn_tokens // 2)})
            if len(messages) % 10 == 0:
                ask(client, [{"role": "user", "content": prose(rng, SIDE_TOKENS)}])
    return work


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--context", type=int, default=16384)
    parser.add_argument("--turn-tokens", type=int, default=150)
    parser.add_argument("flags", nargs="*", help="for the server, after --")
    args = parser.parse_args()
    ratios = []
    for kind in "recurrent", "windowed":
        work = run([args.lockstep, "serve", *args.flags], kind, args.context, args.turn_tokens)
        print(f"{kind}: {work.ratio:.3f}x of {work.n_tokens} tokens, at most {work.n_most} a turn")
        ratios.append(work.ratio)
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
