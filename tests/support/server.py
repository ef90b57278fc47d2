"""Runs `lockstep serve` for a test, on a free loopback port."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from support.places import LOCKSTEP

TIMEOUT_SECONDS = 300


def long_context(n_tokens):
    """Flags by which one request may have that context, whatever the model was trained for."""
    return ["-c", str(n_tokens), "--override-kv", f".context_length=int:{n_tokens}"]


def wait_for(probe, what):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return found


def read_events(response):
    """Yields a stream's events: parsed JSON, "[DONE]", or ":" for a comment."""
    while line := response.readline().decode():
        name = None
        if line.startswith("event: "):
            name, line = line.removeprefix("event: ").strip(), response.readline().decode()
        assert response.readline() == b"\n"
        if line.startswith(":"):
            yield ":"
        else:
            assert line.startswith("data: ")
            data = line.removeprefix("data: ").strip()
            event = data if data == "[DONE]" else json.loads(data)
            assert name is None or name == event["type"]
            yield event


class Server:
    """`with Server("-m", path, env={...}) as server: server.post("/completion", ...)`.

    Leaving the block sends SIGTERM and asserts a clean exit, so a sanitizer's report fails."""

    def __init__(self, *args, env=None, wait=True, program=(LOCKSTEP, "serve")):
        self._program = program
        self._was_killed = False
        self._folder = tempfile.TemporaryDirectory()
        self._log_path = Path(self._folder.name) / "log"
        with self._log_path.open("wb") as log:
            self.process = self._launch(list(map(str, args)), os.environ | (env or {}), log)
        try:
            self.url = self.wait_for_log(r"listening on (\S+);")[1]
            if wait:
                self.wait_for_log("Ready at")
        except BaseException:
            self._clean_up()
            raise
        self.address = (urlsplit(self.url).hostname, urlsplit(self.url).port)

    def _launch(self, args, env, log):
        command = [*self._program, "--port", "0", *args]
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self._clean_up()

    def _clean_up(self):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def stop(self, signal_number=signal.SIGTERM):
        self._was_killed |= signal_number == signal.SIGKILL
        self.process.send_signal(signal_number)
        assert self.process.wait(TIMEOUT_SECONDS) == 0 or self._was_killed, self.log()

    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern, since=0):
        """The first match in the log after its first `since` characters."""

        def probe():
            has_exited = self.process.poll() is not None
            match = re.search(pattern, self.log()[since:])
            assert match or not has_exited, f"the server exited:\n{self.log()}"
            return match

        return wait_for(probe, f"{pattern!r} in the log")

    def connect(self):
        return http.client.HTTPConnection(*self.address, timeout=TIMEOUT_SECONDS)

    def send(self, method, path, body=None, headers=None):
        """A connection that has sent the request. A body that is not bytes is sent as JSON."""
        connection = self.connect()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(
            method, path, data, {"Content-Type": "application/json"} | (headers or {})
        )
        return connection

    def fetch(self, method, path, body=None, headers=None):
        """The response, with its bytes as `body`."""
        connection = self.send(method, path, body, headers)
        try:
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def request(self, method, path, body=None):
        """The status and the parsed body."""
        response = self.fetch(method, path, body)
        return response.status, json.loads(response.body)

    def get(self, path):
        status, reply = self.request("GET", path)
        assert status == 200, reply
        return reply

    def post(self, path, body=None, **fields):
        status, reply = self.request("POST", path, (body or {}) | fields)
        assert status == 200, reply
        return reply

    def stream(self, path, body=None, **fields):
        """All the events of a streamed reply, without its heartbeats."""
        connection = self.send("POST", path, (body or {}) | fields | {"stream": True})
        try:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            assert response.getheader("Content-Type") == "text/event-stream"
            return [event for event in read_events(response) if event != ":"]
        finally:
            connection.close()

    def openai(self):
        """The official SDK's client."""
        import openai

        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def anthropic(self):
        """The official SDK's client."""
        import anthropic

        return anthropic.Anthropic(
            base_url=self.url,
            api_key="none",
            max_retries=0,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
        )
