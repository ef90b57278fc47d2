"""Times what a warm chat turn costs outside the model's arithmetic, as a conversation grows.

That is the wall time at the client minus the `model_ms` of the reply's timings: HTTP, JSON, the
template, tokenizing, the cache and sampling. The exit status is 1 if a target is missed.
"""

import argparse
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from minimal_model import model_path, prose
from serving import LOCKSTEP, Client, Json, serve

LENGTHS = [12_500, 25_000, 50_000, 100_000]
TARGET_MS = 100
NOISE = 1.25  # by which the cost of a token may seem to grow
MESSAGE_TOKENS = 200
FRAME_TOKENS = 10  # that the template adds to a message


@dataclass(frozen=True)
class Turn:
    n_tokens: int
    n_computed: int
    model_ms: float
    outside_ms: float


class Conversation:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.rng = random.Random(1)
        self.messages: list[Json] = [{"role": "user", "content": prose(self.rng, MESSAGE_TOKENS)}]

    def turn(self, n_exchanges: int, message_tokens: int) -> Turn:
        for role in ["assistant", "user"] * n_exchanges:
            self.messages.append({"role": role, "content": prose(self.rng, message_tokens)})
        body = {"messages": self.messages, "max_tokens": 8, "ignore_eos": True}
        reply, wall_ms = self.client.timed_post("/v1/chat/completions", body)
        timings = reply["timings"]
        n_tokens = timings["cache_n"] + timings["prompt_n"]
        return Turn(
            n_tokens, timings["prompt_n"], timings["model_ms"], wall_ms - timings["model_ms"]
        )

    def grow_to(self, n_tokens: int) -> None:
        n_missing = n_tokens - self.turn(1, 10).n_tokens
        self.turn(n_missing // (2 * (MESSAGE_TOKENS + FRAME_TOKENS)) + 1, MESSAGE_TOKENS)


def report(turns: list[Turn], n_messages: int) -> float:
    """Prints a row, and returns the median."""
    times = [turn.outside_ms for turn in turns]
    median_ms = statistics.median(times)
    cells = [
        f"{turns[0].n_tokens:,}",
        str(n_messages),
        str(max(turn.n_computed for turn in turns)),
        f"{statistics.median(turn.model_ms for turn in turns):.1f} ms",
        f"{median_ms:.1f} ms ({min(times):.1f} to {max(times):.1f})",
        f"{1e6 * median_ms / turns[0].n_tokens:.0f} ns",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)
    return median_ms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--turns", type=int, default=15, help="timed at each length")
    parser.add_argument("flags", nargs="*", help="more flags for the server, after --")
    options = parser.parse_args()
    print("| Tokens | Messages | Computed | In the model | Outside it | A token |")
    print("|---|---|---|---|---|---|")
    medians = []
    with tempfile.TemporaryDirectory() as folder:
        model = model_path("recurrent", Path(folder))
        with serve([options.lockstep, "serve", "-m", model, *options.flags]) as client:
            conversation = Conversation(client)
            for length in LENGTHS:
                conversation.grow_to(length)
                turns = [conversation.turn(1, 10) for _ in range(options.turns)]
                medians.append(report(turns, len(conversation.messages)))
    is_linear = medians[-1] / LENGTHS[-1] <= NOISE * medians[0] / LENGTHS[0]
    return 0 if is_linear and medians[-1] < TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())
