"""Counts the prompt tokens that a server computes for a coding agent's traffic.

They are compared with the least that any cache needs: for each request, its length minus the
longest prefix that it shares with anything computed before, and at least 1. The exit status is 1
if lockstep misses the target on the recurrent model.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from minimal_model import FIRST_WORD_TOKEN, model_path, prose
from numpy.typing import NDArray
from serving import LOCKSTEP, Client, Json, serve

TARGET = 1.05
SETTINGS: Json = {
    "max_tokens": 24,
    "seed": 1,
    "logprobs": True,  # for the ids of the reply
    "top_logprobs": 1,
    # Replies are made of words: llama-server's parser refuses loose bytes.
    "logit_bias": [[token, False] for token in range(FIRST_WORD_TOKEN)],
}
# The model, and the flags that differ from the defaults.
SETUPS = {"recurrent": [], "windowed": ["-np", "1", "--ctx-checkpoints", "4"]}

Request = tuple[str, list[Json]]  # its kind, and its messages


class Agent:
    """Replies are scripted, so that every server gets the same prompts, and each of them differs
    from what the model generated."""

    def __init__(self, seed: int, system_tokens: int) -> None:
        self.rng = random.Random(seed)
        self.history = [self.message("system", system_tokens, system_tokens)]
        self.helper_prompt = self.message("system", system_tokens // 4, system_tokens // 4)
        self.title_prompt = self.message("system", 150, 150)

    def message(self, role: str, fewest: int, most: int) -> Json:
        return {"role": role, "content": prose(self.rng, self.rng.randint(fewest, most))}

    def reply(self) -> Json:
        reasoning = prose(self.rng, self.rng.randint(20, 120))
        return self.message("assistant", 15, 100) | {"reasoning_content": reasoning}

    def tool_round(self) -> list[Json]:
        return [self.reply(), self.message("tool", 30, 700) | {"tool_call_id": "call"}]

    def side_requests(self) -> Iterator[Request]:
        kind = self.rng.choice(["title", "suggestion", "subagent"])
        question = self.message("user", 20, 120)
        if kind == "title":
            yield kind, [self.title_prompt, question]
        elif kind == "suggestion":
            yield kind, [*self.history, question]
        else:
            messages = [self.helper_prompt, question]
            for _ in range(self.rng.randint(2, 4)):
                yield kind, messages
                messages = messages + self.tool_round()

    def edit(self) -> None:
        """Shortens one of the last 30 messages, as an agent that prunes tool output does."""
        index = self.rng.randrange(max(1, len(self.history) - 30), len(self.history))
        text = self.history[index]["content"]
        kept = text[: self.rng.choice([0, len(text) // 2])]
        self.history[index] = self.history[index] | {"content": kept + prose(self.rng, 10)}

    def turn(self, edits: bool) -> Iterator[Request]:
        if edits:
            self.edit()
        self.history.append(self.message("user", 20, 200))
        yield "edit" if edits else "question", self.history
        for _ in range(self.rng.randint(0, 5)):
            if self.rng.random() < 0.2:
                yield from self.side_requests()
            self.history += self.tool_round()
            yield "tool result", self.history
        self.history.append(self.reply())
        if self.rng.random() < 0.5:
            yield from self.side_requests()


def traffic(seed: int, system_tokens: int, n_turns: int) -> Iterator[Request]:
    agent = Agent(seed, system_tokens)
    for index in range(n_turns):
        yield from agent.turn(edits=index % 5 == 4)


@dataclass
class Tally:
    """By kind of request."""

    requests: Counter[str] = field(default_factory=Counter)
    computed: Counter[str] = field(default_factory=Counter)
    least: Counter[str] = field(default_factory=Counter)
    longest_prompt: int = 0

    @property
    def ratio(self) -> float:
        return self.computed.total() / self.least.total()


def shared_count(a: NDArray[np.int32], b: NDArray[np.int32]) -> int:
    n = min(len(a), len(b))
    differences = np.flatnonzero(a[:n] != b[:n])
    return int(differences[0]) if len(differences) else n


def measure(client: Client, requests: Iterator[Request]) -> Tally:
    tally = Tally()
    computed: list[NDArray[np.int32]] = []
    for kind, messages in requests:
        text = client.post("/apply-template", {"messages": messages})["prompt"]
        prompt = client.post("/tokenize", {"content": text, "add_special": True})["tokens"]
        reply = client.post("/v1/chat/completions", {"messages": messages} | SETTINGS)
        timings = reply["timings"]
        if timings["cache_n"] + timings["prompt_n"] != len(prompt):
            raise RuntimeError(f"a prompt of {len(prompt)} tokens was counted as {timings}")
        ids = np.array(prompt, np.int32)
        n_shared = max((shared_count(ids, earlier) for earlier in computed), default=0)
        generated = [entry["id"] for entry in reply["choices"][0]["logprobs"]["content"]]
        computed.append(np.array(prompt + generated[:-1], np.int32))  # the last is never fed
        tally.requests[kind] += 1
        tally.computed[kind] += timings["prompt_n"]
        tally.least[kind] += max(len(prompt) - n_shared, 1)
        tally.longest_prompt = max(tally.longest_prompt, len(prompt))
    return tally


def report(title: str, tally: Tally) -> None:
    print(f"\n{title}; the longest prompt has {tally.longest_prompt:,} tokens\n")
    print("| Kind | Requests | Computed | Least | Ratio |\n|---|---|---|---|---|")
    columns = (tally.requests, tally.computed, tally.least)
    rows = {kind: [column[kind] for column in columns] for kind in sorted(tally.requests)}
    rows["all"] = [column.total() for column in columns]
    for kind, (n_requests, n_computed, n_least) in rows.items():
        ratio = n_computed / n_least
        print(
            f"| {kind} | {n_requests} | {n_computed:,} | {n_least:,} | {ratio:.3f}x |", flush=True
        )


def run(program: Sequence[str | Path], kind: str, requests: Iterator[Request]) -> Tally:
    with (
        tempfile.TemporaryDirectory() as folder,
        serve([*program, "-m", model_path(kind, Path(folder)), *SETUPS[kind]]) as client,
    ):
        return measure(client, requests)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--llama-server", type=Path, help="give this program the same traffic")
    parser.add_argument("--models", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--turns", type=int, default=25)
    parser.add_argument("--system-tokens", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("flags", nargs="*", help="more flags for the servers, after --")
    options = parser.parse_args()
    # What is computed ahead is in no request's count.
    programs = {"lockstep": [options.lockstep, "serve", "--no-precompute"]}
    if options.llama_server:
        programs["llama-server"] = [options.llama_server]
    is_met = True
    for kind in options.models:
        for name, program in programs.items():
            requests = traffic(options.seed, options.system_tokens, options.turns)
            tally = run(program + options.flags, kind, requests)
            report(" ".join([f"{name}, {kind} model", *SETUPS[kind], *options.flags]), tally)
            is_met &= (name, kind) != ("lockstep", "recurrent") or tally.ratio <= TARGET
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
