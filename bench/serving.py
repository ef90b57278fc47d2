"""Runs `lockstep serve` or llama-server on a loopback port, for a benchmark."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOCKSTEP = Path(__file__).resolve().parents[1] / "build" / "lockstep"
HOST = "127.0.0.1"
TIMEOUT_SECONDS = 3600

Json = dict[str, Any]


@dataclass(frozen=True)
class Client:
    port: int
    pid: int

    def exchange(self, method: str, path: str, data: bytes | None = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, data, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()

    def timed_post(self, path: str, body: Json) -> tuple[Json, float]:
        """The reply, and the milliseconds from connecting to its last byte."""
        data = json.dumps(body).encode()
        started = time.perf_counter()
        status, reply = self.exchange("POST", path, data)
        elapsed_ms = 1000 * (time.perf_counter() - started)
        if status != 200:
            raise RuntimeError(f"{path} gave {status}: {reply.decode(errors='replace')}")
        return json.loads(reply), elapsed_ms

    def post(self, path: str, body: Json) -> Json:
        return self.timed_post(path, body)[0]

    def is_ready(self) -> bool:
        try:
            return self.exchange("GET", "/health")[0] == 200
        except ConnectionError:
            return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def serve(command: Sequence[str | Path]) -> Iterator[Client]:
    port = free_port()
    full = [*map(str, command), "--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(full, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        client = Client(port, process.pid)
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not client.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{' '.join(full)} did not start:\n{log.read()}")
                time.sleep(0.02)
            yield client
        finally:
            process.terminate()
            process.wait()
