"""Past a limit, the refusal is JSON that names it, and the server goes on."""

import http.client
import json
import select
import socket
import time
from contextlib import ExitStack, closing

import pytest
from support.server import TIMEOUT_SECONDS, Server, long_context, wait_for

POST = b"POST /detokenize HTTP/1.1\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
ENDLESS = {"prompt": "Hello", "ignore_eos": True, "stream": True, "n_probs": 512}
FLAWED = {
    "body": (POST + b"Content-Length: 134217729\r\n\r\n", 413, "128 MiB"),
    "body past 64 bits": (POST + b"Content-Length: 18446744073709551617\r\n\r\n", 413, "128 MiB"),
    "chunk": (CHUNKED + b"1\r\n{\r\n8000000\r\n", 413, "128 MiB"),
    "chunk past 64 bits": (CHUNKED + b"10000000000000001\r\n", 413, "128 MiB"),
    "headers": (POST + b"Cookie: " + b"x" * 300_000, 431, "256 KiB"),
    "depth": (POST + b"Content-Length: 999\r\n\r\n" + b"[" * 999, 400, "256"),
    "negative length": (POST + b"Content-Length: -1\r\n\r\n", 400, "Content-Length"),
    "two lengths": (CHUNKED[:-2] + b"Content-Length: 2\r\n\r\n", 400, "more than one"),
    "gzip": (POST + b"Transfer-Encoding: gzip\r\n\r\n", 400, "chunked"),
    "space in a name": (POST + b"Content-Length : 2\r\n\r\n{}", 400, "header"),
    "return in a value": (POST + b"Origin: app://a\rb: c\r\n\r\n", 400, "header"),
    "no size": (CHUNKED + b"\r\n", 400, "chunk"),
    "long chunk": (CHUNKED + b"1\r\n{}\r\n", 400, "chunk"),
    "endless trailer": (CHUNKED + b"0\r\n" + b"a: b\r\n" * 50_000, 400, "chunk"),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "HTTP/1.1"),
    "TLS": (b"\x16\x03\x01\x02\x00", 400, "HTTPS"),
}


def connect(server):
    return socket.create_connection(server.address, TIMEOUT_SECONDS)


def answer(raw):
    with closing(http.client.HTTPResponse(raw)) as response:
        response.begin()
        assert response.getheader("Content-Type").startswith("application/json")
        return response.status, json.loads(response.read())


def assert_refused(raw, status, words):
    got, body = answer(raw)
    assert got == status and words in body["error"]["message"], body


@pytest.mark.parametrize("name", FLAWED)
def test_a_flawed_request_is_told_why(server, name):
    text, status, words = FLAWED[name]
    with connect(server) as raw:
        raw.sendall(text)
        assert_refused(raw, status, words)


@pytest.mark.heavy
def test_a_client_that_sends_all_of_a_huge_body_still_reads_its_refusal(server):
    status, body = server.request("POST", "/completion", b" " * (129 << 20))
    assert status == 413 and "128 MiB" in body["error"]["message"]


@pytest.mark.heavy
def test_bodies_in_progress_are_limited_together(server):
    n_bytes = 128 << 20
    all_but_one = POST + b"Content-Length: %d\r\n\r\n" % n_bytes + b" " * (n_bytes - 1)
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(server)) for _ in range(9)]
        for raw in clients:
            raw.sendall(all_but_one)
        refused = select.select(clients, [], [], TIMEOUT_SECONDS)[0]
        assert_refused(refused[0], 503, "1024 MiB")
    wait_for(lambda: server.request("POST", "/detokenize", {"tokens": [2] * 9})[0] == 200, "room")


@pytest.mark.heavy
def test_a_body_that_swells_past_a_requests_memory(server):
    body = b'{"tokens":[' + b"[0]," * (30 << 20) + b"0]}"
    status, reply = server.request("POST", "/detokenize", body)
    assert status == 500 and "2048 MiB" in reply["error"]["message"]
    assert server.post("/detokenize", tokens=[2])["content"] == "<|im_end|>"


def test_a_request_may_come_a_byte_at_a_time(server):
    text = b"\r\n" + CHUNKED + b'A;x=1\r\n{"tokens":\r\n04\n[2]}\n0\r\nSum: 1\r\n\r\n'
    with connect(server) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for byte in text:
                raw.sendall(bytes([byte]))
                time.sleep(0.0005)
            assert answer(raw) == (200, {"content": "<|im_end|>"})


def test_a_silent_client_is_dropped_and_a_waiting_one_is_not(model):
    with (
        Server("-m", model, "-t", 1, *long_context(200_000), "-to", 0.4) as server,
        ExitStack() as stack,
    ):
        waiting = server.send("POST", "/completion", {"prompt": "Hello", "ignore_eos": True})
        stack.callback(waiting.close)
        stack.callback(server.send("POST", "/completion", ENDLESS).close)
        idle, in_head, in_body = (stack.enter_context(connect(server)) for _ in range(3))
        in_head.sendall(POST)
        in_body.sendall(POST + b"Content-Length: 2\r\n\r\n{")
        assert idle.recv(1) == b""
        assert_refused(in_head, 408, "0.4 s")
        assert_refused(in_body, 408, "0.4 s")
        server.wait_for_log("read nothing for 0.4 s")
        server.wait_for_log("client_closed_request")
        wait_for(lambda: len(server.get("/live")["running"]) == 1, "the reader's request to end")


def test_a_full_queue_refuses_at_once_and_takes_more_later(model):
    with Server("-m", model, "-t", 1, *long_context(200_000), "-np", 1, "--max-queue", 2) as server:
        with ExitStack() as stack:
            for _ in range(3):
                connection = stack.enter_context(
                    closing(server.send("POST", "/completion", ENDLESS))
                )
                assert stack.enter_context(connection.getresponse()).status == 200
            response = server.fetch("POST", "/completion", ENDLESS)
            assert response.status == 503 and response.getheader("Retry-After") == "1"
            assert b"limit of 2 waiting requests (--max-queue)" in response.body
            assert server.post("/tokenize", content="Hello")["tokens"]
        short = {"prompt": "Hello", "n_predict": 1}
        wait_for(lambda: server.fetch("POST", "/completion", short).status == 200, "room")


def test_past_the_limit_of_connections_idle_ones_make_way_and_busy_ones_do_not(model):
    with Server("-m", model, "-t", 1, "--max-queue", 0) as server, ExitStack() as stack:
        crowd = [stack.enter_context(connect(server)) for _ in range(256)]
        for raw in crowd:
            raw.sendall(POST + b"Expect: 100-continue\r\nContent-Length: 13\r\n\r\n")
        for raw in crowd:
            assert raw.recv(100).startswith(b"HTTP/1.1 100")
        status, body = server.request("GET", "/health")
        assert status == 503 and "limit of 256 connections" in body["error"]["message"]
        crowd[0].sendall(b'{"tokens":[]}')
        assert answer(crowd[0])[0] == 200
        wait_for(lambda: server.fetch("GET", "/health").status == 200, "an idle one to make way")
        assert crowd[0].recv(1) == b""
