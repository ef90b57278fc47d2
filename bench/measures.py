"""One round of each group of tests, for one program: lockstep or a peer with llama.cpp's tools."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from long_slots import lengthen
from serving import Client, Json, serve

N_DECODED = 32
N_PASSES = 5  # of 8 rows, after one that warms up
N_RESULT_TOKENS = 1024
N_CLIENTS = 8
FIRST_WORD_TOKEN, TOKEN_RANGE = 300, 130000

Figures = dict[str, float]


@dataclass(frozen=True)
class Program:
    name: str
    bench: list[str]
    server: list[str]
    saved_as: str  # programs with the same name here read each other's slots


def lockstep(path: Path) -> Program:
    """With the fewest checkpoints that keep what a peer's slot does: the last request's end."""
    server = [str(path), "serve", "--spec-type", "none", "--cache-ram", "0"]
    server += ["--ctx-checkpoints", "2"]
    return Program("lockstep", [str(path), "bench"], server, "lockstep")


def peer(name: str, folder: Path, bench: list[str], server: list[str]) -> Program:
    """Without checkpoints, which would cut its prompts into more passes."""
    server = [*server, "-fa", "on", "--cache-ram", "0", "--ctx-checkpoints", "0"]
    return Program(
        name,
        [str(folder / "llama-bench"), *bench],
        [str(folder / "llama-server"), *server],
        name.split()[0],
    )


def short(program: Program, common: list[str]) -> Figures:
    """Decode, 8 rows and prefill on an empty context, in one process, and its peak memory."""
    # The first warms up. The others follow the prefill, so that they touch no fresh memory.
    prompts = ",".join(["8", "512", *["8"] * N_PASSES])
    sizes = ["-p", prompts, "-n", str(N_DECODED), "-r", "1", "-o", "json"]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*program.bench, *common, *sizes], stdout=output, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode != 0:
            raise RuntimeError(f"{' '.join(program.bench)} failed:\n{log.read()[-2000:]}")
        text = output.read()
    rows = json.loads(text[text.index("[\n") :])
    speeds = {n: [row["avg_ts"] for row in rows if row["n_prompt"] == n] for n in (0, 8, 512)}
    return {
        "decode": speeds[0][0],
        "8 rows": statistics.median(speeds[8][1:]),
        "prefill": speeds[512][0],
        "memory": usage.ru_maxrss / 1024,
    }


def words(rng: random.Random, n_tokens: int) -> list[int]:
    return [FIRST_WORD_TOKEN + rng.randrange(TOKEN_RANGE) for _ in range(n_tokens)]


def complete(client: Client, prompt: list[int], n_tokens: int, **settings: float) -> Json:
    body: Json = {"prompt": prompt, "n_predict": n_tokens, "ignore_eos": True, "cache_prompt": True}
    body["logit_bias"] = [[token, -100] for token in range(256)]  # a peer fails on a stray byte
    timings: Json = client.post("/completion", body | settings)["timings"]
    if timings["predicted_n"] != n_tokens:
        raise RuntimeError(f"asked for {n_tokens} tokens, and got {timings}")
    return timings


def served(program: Program, common: list[str]) -> Figures:
    """The seconds from starting a server to its first token, and then its rate with 8 clients."""
    rng = random.Random(0)
    sizes = ["-np", str(N_CLIENTS), "-c", "4096"]
    started = time.perf_counter()
    with serve([*program.server, *common, *sizes]) as client:
        complete(client, words(rng, 4), 1)
        start_seconds = time.perf_counter() - started
        prompts = [words(rng, 4) for _ in range(N_CLIENTS)]
        started = time.perf_counter()
        with ThreadPoolExecutor(N_CLIENTS) as clients:
            list(clients.map(lambda p: complete(client, p, N_DECODED, seed=p[0]), prompts))
        rate = N_CLIENTS * N_DECODED / (time.perf_counter() - started)
    return {"start": start_seconds, "8 clients": rate}


def extend(client: Client, prompt: list[int], more: list[int], n_tokens: int) -> Json:
    prompt += more
    timings = complete(client, prompt, n_tokens, temperature=0, top_k=1)
    if abs(timings["prompt_n"] - len(more)) > 1:
        raise RuntimeError(f"{len(more)} tokens were new, but it computed {timings['prompt_n']}")
    return timings


@dataclass(frozen=True)
class Context:
    """A long conversation, which repeats a short one that is really computed."""

    cache: str
    n_computed: int
    depth: int
    n_result_tokens: int
    stem: Path  # of its slots' files

    def slot(self, program: Program, n_tokens: int) -> Path:
        return Path(f"{self.stem}-{self.cache}-{program.saved_as}-{n_tokens}.bin")

    def server(self, program: Program, common: list[str]) -> list[str]:
        flags = ["-np", "1", "-c", str(self.depth + 2 * N_RESULT_TOKENS)]
        flags += ["-ctk", self.cache, "-ctv", self.cache, "--slot-save-path", str(self.stem.parent)]
        return [*program.server, *common, *flags]


def prepare_slot(program: Program, common: list[str], context: Context) -> None:
    """A slot that is older than its program may hold another format or other numerics."""
    seed, slot = (context.slot(program, n) for n in (context.n_computed, context.depth))
    if slot.exists() and slot.stat().st_mtime > Path(program.server[0]).stat().st_mtime:
        return
    slot.parent.mkdir(exist_ok=True)
    with serve(context.server(program, common)) as client:
        complete(client, words(random.Random(0), context.n_computed), 1, temperature=0)
        client.post("/slots/0?action=save", {"filename": seed.name})
    lengthen(program.saved_as, seed, context.n_computed, slot, context.depth)


def deep(program: Program, common: list[str], context: Context) -> Figures:
    """Passes at the end of a long context, which is restored from the slot that was prepared."""
    rng = random.Random(0)
    seed = words(rng, context.n_computed)
    prompt = [seed[index % len(seed)] for index in range(context.depth)]
    with serve(context.server(program, common)) as client:
        slot = context.slot(program, context.depth)
        client.post("/slots/0?action=restore", {"filename": slot.name})
        # The first warms up.
        passes = [extend(client, prompt, words(rng, 8), 1) for _ in range(1 + N_PASSES)][1:]
        result = extend(client, prompt, words(rng, context.n_result_tokens), N_DECODED + 1)
    cache = context.cache
    return {
        # The first token comes with the prompt's pass.
        f"decode, {cache}": 1000 * N_DECODED / result["predicted_ms"],
        f"8 rows, {cache}": statistics.median(8000 / timings["prompt_ms"] for timings in passes),
        f"tool result, {cache}": 1000 * context.n_result_tokens / result["prompt_ms"],
    }
