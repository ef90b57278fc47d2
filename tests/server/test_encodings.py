"""A compressed body means what the plain one does, and is held to the same limits."""

import gzip
import json
import random
import socket
import zlib
from contextlib import ExitStack

import pytest
import zstandard
from support.server import TIMEOUT_SECONDS, Server, wait_for

ENCODERS = {
    "gzip": gzip.compress,
    "X-GZip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
    "identity": bytes,
}
MAIN = ["gzip", "zstd"]
BODY = b'{"tokens": [2]}'
MIB = 1 << 20


def post(server, encoding, body, path="/detokenize"):
    response = server.fetch("POST", path, body, {"Content-Encoding": encoding})
    return response.status, json.loads(response.body)


def padded(encoding, n_mib):
    """BODY, with white space up to that size."""
    encode = ENCODERS[encoding]
    return encode(BODY.ljust(MIB)) + encode(b" " * MIB) * (n_mib - 1)


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("n_bytes", [100, 65535, 65536, 65537, 131072, 300_000])
def test_a_body_is_decoded(server, encoding, n_bytes):
    tokens = random.Random(n_bytes).choices(range(200), k=n_bytes // 8)
    body = json.dumps({"tokens": tokens}).encode().rjust(n_bytes)
    expected = server.post("/detokenize", tokens=tokens)
    assert post(server, encoding, ENCODERS[encoding](body)) == (200, expected)


@pytest.mark.parametrize("encoding", MAIN)
def test_a_body_may_be_in_several_frames(server, encoding):
    body = b"".join(map(ENCODERS[encoding], [BODY[:5], b"", BODY[5:]]))
    assert post(server, encoding, body) == (200, {"content": "<|im_end|>"})


@pytest.mark.parametrize("encoding", MAIN)
def test_a_damaged_body_is_refused(server, encoding):
    whole = ENCODERS[encoding](BODY)
    for body in [BODY, whole + b"more text", *(whole[:n] for n in range(1, len(whole)))]:
        status, reply = post(server, encoding, body)
        assert status == 400 and "Content-Encoding" in reply["error"]["message"], body


@pytest.mark.parametrize("encoding", ["br", "gzip, zstd"])
@pytest.mark.parametrize("path", ["/completion", "/v1/responses", "/v1/messages"])
def test_another_encoding_is_named_with_those_that_work(server, encoding, path):
    response = server.fetch("POST", path, BODY, {"Content-Encoding": encoding})
    assert response.status == 415
    assert response.getheader("Accept-Encoding") == "gzip, deflate, zstd"
    assert f"'{encoding}' is not supported" in json.loads(response.body)["error"]["message"]


def test_the_key_is_checked_first(model):
    with Server("-m", model, "-t", 1, "-c", 256, "--api-key", "secret") as server:
        assert [post(server, encoding, BODY)[0] for encoding in [*MAIN, "br"]] == [401] * 3


@pytest.mark.heavy
@pytest.mark.parametrize("encoding", MAIN)
def test_the_decoded_body_has_the_limit(server, encoding):
    body = padded(encoding, 128)
    assert post(server, encoding, body)[0] == 200
    status, reply = post(server, encoding, body + ENCODERS[encoding](b" "))
    assert status == 413 and "128 MiB" in reply["error"]["message"]


@pytest.mark.heavy
def test_decoded_bodies_count_towards_the_limit_on_all(server):
    head = b"POST /detokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (128 * MIB)
    with ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(server.address, TIMEOUT_SECONDS))
            for _ in range(8)
        ]
        for raw in clients:
            raw.sendall(head + b" " * (126 * MIB))
        for _ in range(3):  # which would not fit if any of it stayed counted
            assert post(server, "zstd", padded("zstd", 8))[0] == 200
        status, reply = post(server, "zstd", padded("zstd", 120))
        assert status == 503 and "1024 MiB" in reply["error"]["message"]
    wait_for(lambda: post(server, "zstd", padded("zstd", 120))[0] == 200, "room")
