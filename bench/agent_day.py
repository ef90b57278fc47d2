"""Times how long an agent's user waits for first tokens, on lockstep and on llama-server.

The day is questions, each answered by a tool loop with reasoning, then a side request for a title
and a pause. The model has random weights in the shape of Qwen3.5-0.8B, and a template that drops a
loop's reasoning at the next question. The exit status is 1 if lockstep misses the target.
"""

import argparse
import contextlib
import http.client
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from compare import cpu_name
from minimal_model import WORDS, add_vocabulary, prose
from random_model import write_model
from serving import HOST, LOCKSTEP, TIMEOUT_SECONDS, Client, Json, serve
from shapes import qwen35_08b

TARGET = 4
SYSTEM_TOKENS = 2000
CALLS_IN_A_LOOP = 6
REPLY_TOKENS = 24
KINDS = ["first question", "tool result", "later question", "title"]


class Day:
    """The model's reasoning comes back as it was generated. Calls and results are scripted."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.rng = random.Random(1)
        self.waits: dict[str, float] = defaultdict(float)
        self.n_computed: dict[str, int] = defaultdict(int)
        # Random weights write whole words only if they are made to.
        words = client.post("/tokenize", {"content": " " + " ".join(WORDS[:40])})["tokens"]
        self.settings: Json = {
            "max_tokens": REPLY_TOKENS,
            "seed": 1,
            "logit_bias": [[token, 50] for token in words],
            "stream": True,
        }

    def message(self, role: str, fewest: int, most: int) -> Json:
        return {"role": role, "content": prose(self.rng, self.rng.randint(fewest, most))}

    def ask(self, kind: str, messages: list[Json]) -> Json:
        body = json.dumps(self.settings | {"messages": messages})
        reply = {"role": "assistant", "content": "", "reasoning_content": ""}
        connection = http.client.HTTPConnection(HOST, self.client.port, timeout=TIMEOUT_SECONDS)
        started = time.perf_counter()
        waits = []
        with contextlib.closing(connection):
            connection.request("POST", "/v1/chat/completions", body)
            for line in connection.getresponse():
                if not line.startswith(b"data: {"):
                    continue
                chunk = json.loads(line.removeprefix(b"data: "))
                self.n_computed[kind] += chunk.get("timings", {}).get("prompt_n", 0)
                for field in "content", "reasoning_content":
                    if text := chunk["choices"][0]["delta"].get(field):
                        reply[field] += text
                        waits.append(time.perf_counter() - started)
        self.waits[kind] += waits[0]
        return reply

    def run(self, n_questions: int, pause_seconds: float) -> None:
        history = [self.message("system", SYSTEM_TOKENS, SYSTEM_TOKENS)]
        titler = self.message("system", 150, 150)
        for index in range(n_questions):
            time.sleep(pause_seconds if index > 0 else 0)
            question = self.message("user", 20, 200)
            history.append(question)
            reply = self.ask("later question" if index > 0 else "first question", history)
            for _ in range(CALLS_IN_A_LOOP):
                name = f"call_{len(history)}"
                arguments = json.dumps({"path": prose(self.rng, 8)})
                function = {"name": "read", "arguments": arguments}
                call = {"id": name, "type": "function", "function": function}
                history.append(reply | {"tool_calls": [call]})
                history.append(self.message("tool", 30, 700) | {"tool_call_id": name})
                reply = self.ask("tool result", history)
            history.append(reply)
            self.ask("title", [titler, question])


def live_day(command: Sequence[str | Path], options: argparse.Namespace) -> Day:
    with serve(command) as client:
        day = Day(client)
        day.run(options.questions, options.pause)
    return day


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--folder", type=Path, default=LOCKSTEP.parent, help="keeps the model")
    parser.add_argument("--questions", type=int, default=4)
    parser.add_argument("--pause", type=float, default=30, help="in seconds")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("flags", nargs="*", help="for both servers, after --")
    options = parser.parse_args()
    model = options.folder / "agent-day-qwen3.5-0.8b-q8_0.gguf"
    if not model.exists():
        write_model(qwen35_08b(), model, add_vocabulary)

    programs = {"lockstep": [options.lockstep, "serve"], "llama-server": [options.llama_server]}
    ratios = []
    print(cpu_name())
    for _ in range(options.rounds):
        totals = []
        for name, program in programs.items():
            day = live_day([*program, "-m", model, "-c", "32768", *options.flags], options)
            totals.append(sum(day.waits.values()))
            parts = [f"{k} {day.waits[k]:.1f} s ({day.n_computed[k]} tokens)" for k in KINDS]
            print(f"{name}: {totals[-1]:.1f} s: {', '.join(parts)}", flush=True)
        ratios.append(totals[1] / totals[0])
    print("llama-server waits", ", ".join(f"{ratio:.2f}" for ratio in ratios), "times as long")
    return int(statistics.median(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
