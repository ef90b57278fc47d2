"""Many clients at once, for a long time: `make soak`.

They mix protocols, hang up, read slowly and send bad requests. The server must not crash or grow,
and every reply that is read to its end must equal the one that its request gets alone."""

import argparse
import json
import random
import socket
import statistics
import struct
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

from minimal_model import model_path, prose

from support.server import TIMEOUT_SECONDS, Server, wait_for

N_CLIENTS = 32
MAX_GROWTH = 1.05
MIN_SECONDS_FOR_GROWTH = 600  # the drafter's history and the allocator take minutes to fill
TEXT_KEYS = {"content", "text", "delta", "thinking", "reasoning_content"}
BAD_BODIES = [b"", b"{", b"[]", b"[" * 500, b'{"prompt":[99999],"messages":7,"input":7}', b"\xff"]
BAD_BYTES = [
    b"\0\1\2",
    b"GET\r\n\r\n",
    b"POST /completion HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n",
    b"POST /v1/messages HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    b"GET /props HTTP/1.1\r\nOrigin: http://stranger.example\r\n\r\n",
]


def make_requests(n_requests):
    """Turns of a few conversations, so that they share prefixes and evict each other."""
    rng = random.Random(0)
    conversations = [
        [
            {"role": role, "content": prose(rng, rng.randint(5, 120))}
            for role in ["user", "assistant"] * 5
        ]
        for _ in range(max(2, n_requests // 12))
    ]
    requests = []
    for index in range(n_requests):
        messages = rng.choice(conversations)[: rng.randrange(1, 10, 2)]
        prompt = " ".join(message["content"] for message in messages)
        length = rng.randint(8, 60)
        path, body = [
            ("/completion", {"prompt": prompt, "n_predict": length}),
            ("/v1/completions", {"prompt": prompt, "max_tokens": length}),
            ("/v1/chat/completions", {"messages": messages, "max_tokens": length}),
            ("/v1/messages", {"messages": messages, "max_tokens": length}),
            ("/v1/responses", {"input": messages, "max_output_tokens": length}),
        ][index % 5]
        if index % 30 == 0:  # more than the buffers hold, so a slow reader holds it back
            body |= {"n_probs": 100, "n_predict": 90}
        sampling = {"temperature": rng.choice([0, 0.8]), "stream": index % 2 == 0}
        requests.append((path, body | sampling | {"model": "soak"}))
    return requests


def texts_in(item, key=None):
    if isinstance(item, dict):
        assert not item.get("error"), item
        return [text for name, inner in item.items() for text in texts_in(inner, name)]
    if isinstance(item, list):
        return [text for inner in item for text in texts_in(inner, key)]
    return [item] if key in TEXT_KEYS and isinstance(item, str) else []


def ask(server, path, body, pause=None):
    """All the text of the reply, in any protocol."""
    with closing(server.send("POST", path, body)) as connection:
        response = connection.getresponse()
        data = b""
        while pause and len(data) < 5000 and (part := response.read(500)):
            data += part
            pause()
        data += response.read()
    assert response.status == 200, data
    lines = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: {")]
    return "".join(texts_in([json.loads(line) for line in (lines if body["stream"] else [data])]))


class Client:
    def __init__(self, server, cases, seed):
        self.server, self.cases, self.rng = server, cases, random.Random(seed)

    def finish(self, pause=None):
        path, body, wanted = self.rng.choice(self.cases)
        assert ask(self.server, path, body, pause) == wanted, f"another reply to {path} {body}"

    def read_slowly(self):
        self.finish(lambda: time.sleep(self.rng.uniform(0, 0.1)))

    def hang_up(self):
        path, body, _ = self.rng.choice(self.cases)
        with closing(self.server.send("POST", path, body)) as connection:
            if self.rng.random() < 0.5:
                connection.sock.recv(self.rng.choice([1, 500]))
            time.sleep(self.rng.uniform(0, 0.02))
            resets = struct.pack("ii", self.rng.randrange(2), 0)
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, resets)

    def send_a_bad_body(self):
        path = self.rng.choice(self.cases)[0]
        status, reply = self.server.request("POST", path, self.rng.choice(BAD_BODIES))
        assert status == 400 and reply["error"]["message"], reply

    def send_bad_bytes(self):
        with socket.create_connection(self.server.address, TIMEOUT_SECONDS) as raw:
            if self.rng.random() < 0.3:
                raw.sendall(b"POST /completion HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            else:
                raw.sendall(self.rng.choice(BAD_BYTES))
                assert raw.recv(10) == b"HTTP/1.1 4"

    def look(self):
        path = self.rng.choice(["/health", "/metrics", "/live", "/slots", "/"])
        assert self.server.fetch("GET", path).status == 200

    def run(self, goes_on):
        acts = [self.finish] * 5 + [self.hang_up] * 2
        acts += [self.read_slowly, self.send_a_bad_body, self.send_bad_bytes, self.look]
        done = Counter()
        while goes_on():
            act = self.rng.choice(acts)
            act()
            done[act.__name__] += 1
        return done


def holdings(server):
    """The server's open files and threads."""
    return [
        len(list(Path(f"/proc/{server.process.pid}/{kind}").iterdir())) for kind in ("fd", "task")
    ]


def resident_mib(server):
    fields = Path(f"/proc/{server.process.pid}/status").read_text().split()
    return int(fields[fields.index("VmRSS:") + 1]) / 1024


def crowd(server, cases, seconds):
    """What the clients did, and the server's size through that time."""
    deadline = time.monotonic() + seconds
    sizes = []
    with ThreadPoolExecutor(N_CLIENTS) as pool:
        clients = [Client(server, cases, seed) for seed in range(N_CLIENTS)]
        runs = [pool.submit(client.run, lambda: time.monotonic() < deadline) for client in clients]
        while not wait(runs, 0.25, FIRST_EXCEPTION).done:
            sizes.append(resident_mib(server))
        deadline = 0
    assert server.process.poll() is None, server.log()[-2000:]
    return sum((run.result() for run in runs), Counter()), sizes


def soak(seconds, n_requests, folder):
    flags = ["-m", model_path("recurrent", folder), "-t", 1, "-c", 4096, "--seed", 7]
    with Server(*flags, "-np", 1, "--spec-type", "none", "--no-cache-prompt") as alone:
        cases = [(path, body, ask(alone, path, body)) for path, body in make_requests(n_requests)]
    assert {path for path, _, text in cases if text} == {path for path, _, _ in cases}

    tiers = ["--cache-ram", 1, "--cache-dir", folder / "state", "--cache-dir-size", 2]
    with Server(*flags, "-np", 8, *tiers) as server:
        before = holdings(server)
        done, sizes = crowd(server, cases, seconds)
        wait_for(lambda: all(map(int.__le__, holdings(server), before)), "files and threads to go")
        assert server.get("/live")["running"] == []
    print(", ".join(f"{name} {count}" for name, count in done.most_common()))
    n = len(sizes) // 4
    quarters = [statistics.median(sizes[i * n : (i + 1) * n] or [0]) for i in range(4)]
    print("resident MiB in each quarter:", *(f"{size:.1f}" for size in quarters))
    if seconds >= MIN_SECONDS_FOR_GROWTH:
        assert quarters[3] <= MAX_GROWTH * quarters[1], "the server has grown"
    else:
        print(f"growth is judged only from {MIN_SECONDS_FOR_GROWTH} seconds on")
    return done


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    with tempfile.TemporaryDirectory() as scratch:
        soak(parser.parse_args().seconds, 300, Path(scratch))
    print("passed")
