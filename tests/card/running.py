"""Runs lockstep or llama-server on a simulated card."""

import contextlib
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from serving import HOST, Client, free_port

TIMEOUT_SECONDS = 1200


class Stopped(Exception):
    """The server has aborted, or has refused to start."""


@dataclass(frozen=True)
class Card:
    library: Path
    module: Path
    mib: int = 23000
    capability: int = 89

    def env(self, n_vocab, n_experts, trace):
        values = {
            "LD_PRELOAD": self.library,
            "GGML_BACKEND_PATH": self.module,
            "CARD_MIB": self.mib,
            "CARD_CAPABILITY": self.capability,
            "CARD_VOCAB": n_vocab,
            "CARD_EXPERTS": n_experts,
            "CARD_TRACE": trace,
        }
        return {name: str(value) for name, value in values.items()}


def prompt_of(n_tokens, seed, n_vocab):
    draws = random.Random(seed)
    return [draws.randrange(1, n_vocab - 1) for _ in range(n_tokens)]


@dataclass
class Run:
    client: Client
    folder: Path

    @property
    def log(self):
        lines = (self.folder / "log").read_text(errors="replace").splitlines(keepends=True)
        return "".join(line for line in lines if "/health" not in line)

    def end_phase(self, name):
        """The trace since the last phase, which is also kept as a file."""
        trace = self.folder / "trace"
        text = trace.read_text()
        os.truncate(trace, 0)
        (self.folder / f"{name}.trace").write_text(text)
        return text.splitlines()

    def complete(self, prompt, n_tokens, **options):
        request = {"prompt": prompt, "n_predict": n_tokens, "return_tokens": True, "seed": 1}
        try:
            return self.client.post("/completion", request | {"temperature": 0} | options)
        except (OSError, RuntimeError) as error:
            raise Stopped(f"{error}\n{self.log[-2000:]}") from error

    def complete_together(self, prompts, n_tokens):
        with ThreadPoolExecutor(len(prompts)) as pool:
            return list(pool.map(lambda prompt: self.complete(prompt, n_tokens), prompts))


@contextlib.contextmanager
def serve(card, command, n_vocab, n_experts, folder, env=None):
    """The server's log and the traces stay in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "trace").write_text("")
    port = free_port()
    command = [*map(str, command), "-dev", "CUDA0", "-t", "1", "--host", HOST, "--port", str(port)]
    env = os.environ | card.env(n_vocab, n_experts, folder / "trace") | (env or {})
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    run = Run(Client(port, process.pid), folder)
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not run.client.is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise Stopped(run.log[-2000:])
            time.sleep(0.05)
        yield run
    finally:
        process.kill()
        process.wait()
