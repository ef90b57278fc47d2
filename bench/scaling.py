"""Measures how a request's time and memory grow when one part of it is ten times the usual size.

Each request goes to a new server with a minimal model. Its prompt outgrows the context or asks for
one token, so the cost is that of reading it: JSON, the template, the tokenizer and the grammar. The
exit status is 1 if a cost grows by much more than the size.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from minimal_model import model_path, prose
from serving import LOCKSTEP, Client, Json, serve

FACTOR = 10
MOST_GROWTH = 20  # the larger request also outgrows the CPU's caches
# Below these, a cost is noise.
LEAST_MS, LEAST_MIB = 2.0, 2.0
QUESTION = {"role": "user", "content": "Go on."}


def text(n_tokens: int) -> str:
    return prose(random.Random(n_tokens), n_tokens)


def record(n_keys: int, member: Json) -> Json:
    return {"type": "object", "properties": {f"key{i}": member for i in range(n_keys)}}


def tool(index: int, parameters: Json) -> Json:
    function = {"name": f"tool{index}", "description": text(50), "parameters": parameters}
    return {"type": "function", "function": function}


def with_tools(schemas: list[Json]) -> Json:
    return {"messages": [QUESTION], "tools": [tool(i, schema) for i, schema in enumerate(schemas)]}


def tool_loop(n_turns: int, n_calls: int) -> Json:
    messages: list[Json] = [QUESTION]
    function = {"name": "tool0", "arguments": json.dumps({"key0": text(10)})}
    for turn in range(n_turns):
        ids = [f"{turn * n_calls + call:09}" for call in range(n_calls)]
        calls = [{"id": name, "type": "function", "function": function} for name in ids]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": name, "content": text(100)} for name in ids]
    return with_tools([record(1, {"type": "string"})]) | {"messages": messages}


def chat(n_turns: int, n_tokens: int) -> Json:
    turn = [{"role": role, "content": text(n_tokens)} for role in ("user", "assistant")]
    return {"messages": [*turn * n_turns, QUESTION]}


def with_schema(schema: Json) -> Json:
    return {"messages": [QUESTION], "json_schema": schema}


def sharing_an_enum(n_keys: int) -> Json:
    definitions = {"$defs": {"code": {"enum": [*range(20 * n_keys)]}}}
    return with_tools([record(n_keys, {"$ref": "#/$defs/code"}) | definitions])


def with_rules(n_rules: int) -> Json:
    rules = [f'r{i} ::= "word{i}" [0-9]{{1,3}} (" " r{i + 1})?' for i in range(n_rules)]
    grammar = "\n".join(["root ::= r0", *rules, f'r{n_rules} ::= "."'])
    return {"messages": [QUESTION], "grammar": grammar}


@dataclass(frozen=True)
class Case:
    name: str
    usual: int
    request: Callable[[int], Json]
    uses_template: bool = True


CASES = [
    Case("tokens in a message", 100_000, lambda n: chat(1, n)),
    Case("turns", 500, lambda n: chat(n, 100)),
    Case("tool calls, one a turn", 500, lambda n: tool_loop(n, 1)),
    Case("tool calls in one turn", 20, lambda n: tool_loop(10, n)),
    Case("tools", 100, lambda n: with_tools([record(5, {"type": "string"})] * n)),
    Case("parameters of a tool", 100, lambda n: with_tools([record(n, {"type": "integer"})])),
    Case("parameters that share an enum", 200, sharing_an_enum),
    Case("keys of a schema", 200, lambda n: with_schema(record(n, {"type": "number"})), False),
    Case("values of an enum", 2000, lambda n: with_schema({"enum": [*range(n)]}), False),
    Case("rules of a grammar", 2000, with_rules, False),
]


def peak_mib(client: Client) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.pid}/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


def time_request(client: Client, body: Json) -> float:
    data = json.dumps(body | {"max_tokens": 1}).encode()
    started = time.perf_counter()
    status, reply = client.exchange("POST", "/v1/chat/completions", data)
    elapsed_ms = 1000 * (time.perf_counter() - started)
    if status != 200 and b"exceed_context_size_error" not in reply:
        raise RuntimeError(f"the server gave {status}: {reply.decode(errors='replace')}")
    return elapsed_ms


def costs(command: list[str | Path], body: Json, n_rounds: int) -> tuple[float, float]:
    """The least milliseconds, and the MiB by which the server's peak rose."""
    rounds = []
    for _ in range(n_rounds):
        with serve(command) as client:
            time_request(client, {"messages": [QUESTION]})
            before = peak_mib(client)
            rounds.append((time_request(client, body), peak_mib(client) - before))
    return min(rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path, nargs="+", help="chat templates, as .jinja files")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"| Template | Size | Usual | {FACTOR} times that | Time | Memory | |\n{'|---' * 7}|")
    has_passed = True
    with tempfile.TemporaryDirectory() as folder:
        server = [options.lockstep, "serve", "-m", model_path("recurrent", Path(folder))]
        for case in CASES:
            for template in options.templates[: None if case.uses_template else 1]:
                command = [*server, "-c", "1024", "--chat-template-file", template]
                (ms, mib), (more_ms, more_mib) = (
                    costs(command, case.request(case.usual * k), options.rounds)
                    for k in (1, FACTOR)
                )
                growths = more_ms / max(ms, LEAST_MS), more_mib / max(mib, LEAST_MIB)
                is_linear = max(growths) <= MOST_GROWTH
                cells = [template.stem, f"{case.usual:,} {case.name}"]
                cells += [f"{ms:.0f} ms, {mib:.0f} MiB", f"{more_ms:.0f} ms, {more_mib:.0f} MiB"]
                cells += [f"{growth:.1f}x" for growth in growths]
                print(f"| {' | '.join(cells)} | {'met' if is_linear else 'MISSED'} |", flush=True)
                has_passed &= is_linear
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
