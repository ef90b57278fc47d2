"""Without a thread, memory, a descriptor or the model's file, a request gets a 503."""

import json
import re
import resource
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from minimal_model import model_path
from support.places import LOCKSTEP
from support.scripted import ScriptedServer, settings_of
from support.server import TIMEOUT_SECONDS, Server, long_context, wait_for

SHORT = {"prompt": "Hello", "n_predict": 2}
ENDLESS = {"prompt": "Hello", "ignore_eos": True, "stream": True}
MESSAGE = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
CHANGED = "the model's file has changed"
WAITS_FOR_BODY = b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_path("windowed", tmp_path_factory.mktemp("model"))


def limit_address_space(server, room_bytes):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    used_bytes = int(re.search(r"VmSize:\s*(\d+)", status)[1]) << 10
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (used_bytes + room_bytes, -1))


def assert_unavailable(response, words, kind="unavailable_error"):
    error = json.loads(response.body)["error"]
    assert (response.status, response.getheader("Retry-After"), error["type"]) == (503, "1", kind)
    assert words in error["message"]


def assert_recovers(server):
    wait_for(lambda: server.fetch("POST", "/completion", SHORT).status == 200, "it to recover")


def crowd_statuses(server, stack, n_requests):
    """Of requests that each hold a thread until `stack` closes."""
    crowd = [server.send("POST", "/completion", ENDLESS) for _ in range(n_requests)]
    responses = [stack.enter_context(closing(c)).getresponse() for c in crowd]
    return [stack.enter_context(response).status for response in responses]


@pytest.mark.heavy  # sanitizers map terabytes, as for the next two
def test_forty_requests_fit_in_a_gigabyte_and_more_are_refused(model):
    program = ("bash", "-c", 'ulimit -v 1024000; exec "$@"', "-", LOCKSTEP, "serve")
    with Server("-m", model, "-t", 1, *long_context(100_000), "-np", 1, program=program) as server:
        with ExitStack() as stack:
            assert crowd_statuses(server, stack, 40) == [200] * 40
            assert set(crowd_statuses(server, stack, 210)) == {200, 503}
        assert_recovers(server)


@pytest.mark.heavy
def test_without_a_thread_the_refusal_has_the_routes_shape(model):
    with Server("-m", model, "-t", 1, "-c", 256) as server:
        limit_address_space(server, 1 << 20)
        response = server.fetch("POST", "/v1/messages", MESSAGE)
        assert_unavailable(response, "cannot start a thread", "overloaded_error")
        assert_unavailable(server.fetch("GET", "/health"), "cannot start a thread")
        server.wait_for_log("POST /v1/messages 503 .* cannot start a thread")
        limit_address_space(server, 1 << 30)
        assert_recovers(server)


@pytest.mark.heavy
def test_without_memory_for_a_body_or_its_values(model):
    with Server("-m", model, "-t", 1, "-c", 256) as server:
        limit_address_space(server, 40 << 20)
        for body in b" " * (60 << 20), b'{"tokens":[' + b"[0]," * (1 << 20) + b"0]}":
            assert_unavailable(server.fetch("POST", "/detokenize", body), "out of memory")
        assert_recovers(server)


def test_the_engines_lack_of_memory_is_known_whatever_its_message():
    with ScriptedServer(settings_of("qwen3") | {"lacks_memory": True}) as server:
        assert_unavailable(server.fetch("POST", "/completion", SHORT), "the script has no reply")


def test_the_deepest_recursions_fit_in_a_requests_stack(model):
    template = "{% for a in [1] recursive %}{{ loop([1]) if deep }}{% endfor %}{{ messages }}"
    rules = {str(i): {"not": {"$ref": f"#/$defs/{i + 1}"}} for i in range(3000)} | {"3000": {}}
    schema = {"$ref": "#/$defs/0", "$defs": rules}
    with Server("-m", model, "-t", 1, "-c", 256, "--chat-template", template) as server:
        for fields in {"chat_template_kwargs": {"deep": True}}, {"json_schema": schema}:
            status, reply = server.request("POST", "/v1/chat/completions", MESSAGE | fields)
            assert status == 400 and "deep" in reply["error"]["message"]


def hold_connection(server, stack):
    """Whether it was taken; then it is busy until `stack` closes."""
    raw = stack.enter_context(socket.create_connection(server.address, TIMEOUT_SECONDS))
    raw.sendall(WAITS_FOR_BODY)
    is_taken = raw.recv(100).startswith(b"HTTP/1.1 100")
    return is_taken or raw.close()


def test_without_a_descriptor(model):
    with Server("-m", model, "-t", 1, "-c", 256) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (48, 48))
        with ExitStack() as stack:
            while hold_connection(server, stack):
                pass
            for _ in range(20):
                response = server.fetch("POST", "/v1/messages", MESSAGE)
                assert_unavailable(response, "limit of open files", "overloaded_error")
        assert_recovers(server)


def test_far_past_the_limit_of_connections(model):
    with Server("-m", model, "-t", 1, "-c", 256, "--max-queue", 0) as server:
        with ExitStack() as stack:
            assert all(hold_connection(server, stack) for _ in range(256))
            for _ in range(100):  # the first 64 are read before they are refused
                stack.enter_context(socket.create_connection(server.address, TIMEOUT_SECONDS))
            assert_unavailable(server.fetch("POST", "/completion", SHORT), "connection")
        assert_recovers(server)


@pytest.mark.parametrize("stream", [False, True])
def test_once_the_models_file_has_changed_requests_and_health_say_so(tmp_path, stream):
    class Changing(ScriptedServer):
        def _answer(self, *_):
            mark.touch()
            return []  # the step fails

    mark = tmp_path / "changed"
    with Changing(settings_of("qwen3") | {"change_mark": str(mark)}) as server:
        assert server.get("/health") == {"status": "ok"}
        if stream:
            error = server.stream("/v1/messages", MESSAGE)[-1]["error"]
            assert error == {"type": "overloaded_error", "message": CHANGED}
        else:
            assert_unavailable(server.fetch("POST", "/completion", SHORT), CHANGED)
        assert_unavailable(server.fetch("POST", "/completion", SHORT), CHANGED)
        assert_unavailable(server.fetch("GET", "/health"), CHANGED)
        assert server.get("/live")["trouble"] == CHANGED
