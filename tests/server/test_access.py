"""API keys, and the rules that keep other sites' pages out. tests/web has a real browser."""

import json
import os
import re
import socket
import subprocess

import pytest
from support.places import LOCKSTEP, ROOT
from support.server import TIMEOUT_SECONDS, Server

ROUTES = re.findall(r'\{"(GET|POST)", "([^"]+)"', (ROOT / "src/server/routes.c").read_text())
FRIEND, STRANGER = "https://friend.example", "http://stranger.example"
BROWSER = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en"}


@pytest.fixture(scope="module")
def locked(model, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_bytes("\ufeffthird\r\n# a comment\r\n\r\n  fourth,with comma \r\n".encode())
    flags = ["--api-key", "first,second", "--api-key-file", keys, "--cors-origins", f"{FRIEND}/"]
    with Server("-m", model, "-t", 1, "-c", 256, *flags) as running:
        yield running


def status_of(server, headers, method="GET", path="/props"):
    return server.fetch(method, path, {} if method == "POST" else None, headers).status


def test_every_route_but_health_and_the_page_needs_a_key(locked):
    assert len(ROUTES) > 15
    for method, path in [*ROUTES, ("GET", "/nowhere"), ("GET", "/../props")]:
        response = locked.fetch(method, path, {} if method == "POST" else None)
        if path.endswith("/health"):
            assert response.status == 200
        else:
            assert response.status == 401, path
            assert "Invalid API Key" in json.loads(response.body)["error"]["message"]
    for path in "/", "/app.js", "/base.css":
        assert locked.fetch("GET", path).status == 200


def test_each_key_works_in_either_header_and_no_other_does(locked):
    for key in "first", "second", "third", "fourth,with comma":
        assert status_of(locked, {"Authorization": f"Bearer {key}"}) == 200
        assert status_of(locked, {"authorization": f"bearer  {key}"}) == 200
        assert status_of(locked, {"X-Api-Key": key, "Authorization": "Bearer other"}) == 200
    for key in "", "firs", "firstf", "firstfirst", "First", "first,second", "# a comment", "fourth":
        assert status_of(locked, {"Authorization": f"Bearer {key}"}) == 401
        assert status_of(locked, {"X-Api-Key": key}) == 401
    assert "first" not in locked.log()


def test_the_sdk_knows_a_wrong_key_from_a_right_one(locked):
    import openai

    with locked.openai() as client:
        with pytest.raises(openai.AuthenticationError):
            client.chat.completions.create(model="x" * 5_000_000, messages=[])
        assert client.with_options(api_key="second").models.list().data


def test_refusals_come_in_the_shape_of_the_route(locked):
    for headers, status, kind in [
        ({}, 401, "authentication_error"),
        ({"Origin": STRANGER}, 403, "permission_error"),
        ({"Content-Length": "9999999999"}, 413, "request_too_large"),
    ]:
        response = locked.fetch("POST", "/v1/messages?beta=true", None, headers)
        body = json.loads(response.body)
        assert (response.status, body["type"], body["error"]["type"]) == (status, "error", kind)


def test_a_stranger_is_refused_before_the_body_is_asked_for(locked):
    with socket.create_connection(locked.address, TIMEOUT_SECONDS) as raw:
        raw.sendall(
            b"POST /completion HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99\r\n\r\n"
        )
        assert raw.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize("text", [b"", b"# none\n\n", "key".encode("utf-16"), None])
def test_a_key_file_without_a_key_does_not_open_the_server(model, tmp_path, text):
    path = tmp_path / "keys"
    if text is not None:
        path.write_bytes(text)
    command = [LOCKSTEP, "serve", "-m", model, "--port", "0", "--api-key-file", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode != 0 and str(path) in result.stderr


def test_keys_from_every_source_add_up(model, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    flags = ["--api-key-file", tmp_path / "a", "--api-key-file", tmp_path / "b", "--api-key", "c"]
    with Server("-m", model, "-t", 1, "-c", 256, *flags, env={"LLAMA_API_KEY": "d"}) as server:
        assert [status_of(server, {"X-Api-Key": key}) for key in "abcde"] == [200] * 4 + [401]


@pytest.mark.parametrize("variable", ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE"])
def test_an_empty_variable_does_not_open_the_server(model, variable):
    command = [LOCKSTEP, "serve", "-m", model, "--port", "0"]
    env = os.environ | {variable: ""}
    result = subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=TIMEOUT_SECONDS
    )
    assert result.returncode != 0 and f"{variable} is empty" in result.stderr


def own(host):
    return BROWSER | {"Host": host, "Origin": f"http://{host}"}


WELCOME = {
    "a program": {},
    "the page": own("localhost:8080"),
    "the page, by address": own("192.168.1.7:8080"),
    "the page, by IPv6 address": own("[::1]:8080"),
    "the page, by a local name": own("tower.local:8080"),
    "Open WebUI in Docker": {"Host": "host.docker.internal:8080", "User-Agent": "Python aiohttp"},
    "a program behind a proxy": {"Host": "llm.example.org"},
    "Node": {"Host": "llm.example.org", "Accept-Language": "*", "Sec-Fetch-Mode": "cors"},
    "a TLS proxy": BROWSER | {"Host": "llm.example.org", "Origin": "https://llm.example.org"},
    "a TLS proxy that rewrites Host": BROWSER
    | {"Origin": "https://llm.example.org", "Sec-Fetch-Site": "same-origin"},
    "a proxy that rewrites Host": BROWSER
    | {"Origin": "http://nas:81", "X-Forwarded-Host": "nas:81"},
    "a proxy that drops the port": BROWSER | {"Origin": "http://nas:81", "Host": "nas"},
    "an editor's panel": BROWSER | {"Origin": "vscode-webview://abc"},
}
UNWELCOME = {
    "another site": (BROWSER | {"Origin": STRANGER}, "--cors-origins"),
    "a sandboxed frame": (BROWSER | {"Origin": "null"}, "--cors-origins"),
    "another port": (own("localhost:8080") | {"Origin": "http://localhost:3000"}, "--cors-origins"),
    "a look-alike": (own("localhost") | {"Origin": "http://localhost.example"}, "--cors-origins"),
    "an image": (BROWSER | {"Sec-Fetch-Site": "cross-site"}, "another site"),
    "a rebound name": (own("stranger.example:8080"), "--allowed-hosts"),
    "a rebound GET": ({"Host": "127.0.0.1.example", "Accept-Language": ""}, "--allowed-hosts"),
}


@pytest.mark.parametrize("who", WELCOME)
def test_who_gets_in_without_flags(server, who):
    assert status_of(server, WELCOME[who]) == 200


@pytest.mark.parametrize("who", UNWELCOME)
def test_who_does_not(server, who):
    headers, hint = UNWELCOME[who]
    for method, path in ("GET", "/props"), ("POST", "/completion"), ("OPTIONS", "/completion"):
        response = server.fetch(method, path, None, headers)
        assert response.status == 403 and hint in json.loads(response.body)["error"]["message"]
        assert response.getheader("Access-Control-Allow-Origin") is None


def test_any_site_may_link_to_the_page(server):
    assert status_of(server, BROWSER | {"Sec-Fetch-Site": "cross-site"}, path="/") == 200


def test_a_listed_site_may_ask_without_a_key_and_read_its_errors(locked):
    asking = {"Origin": FRIEND, "Access-Control-Request-Headers": "authorization"}
    response = locked.fetch("OPTIONS", "/v1/chat/completions", None, asking)
    assert response.status == 204
    assert response.getheader("Access-Control-Allow-Headers") == "authorization"
    for key, status in ("first", 200), ("wrong", 401):
        response = locked.fetch("GET", "/props", None, {"Origin": FRIEND, "X-Api-Key": key})
        assert response.status == status
        assert response.getheader("Access-Control-Allow-Origin") == FRIEND
    assert status_of(locked, {"Origin": STRANGER, "X-Api-Key": "first"}) == 403


def test_with_a_key_any_name_will_do(locked):
    assert status_of(locked, own("llm.example.org") | {"X-Api-Key": "first"}) == 200


@pytest.mark.parametrize("prefix", ["llm", "/llm/"])
def test_the_printed_address_has_the_prefix(model, prefix):
    with Server("-m", model, "-t", 1, "--api-prefix", prefix) as server:
        server.wait_for_log("Context to tell agents")
        assert f"Ready at {server.url}/llm " in server.log()


def test_the_flags_that_open_and_close_routes(model):
    flags = ["--allowed-hosts", "LLM.example.org", "--api-prefix", "/llm/", "--no-slots"]
    with Server("-m", model, "-t", 1, *flags) as server:
        assert status_of(server, own("llm.example.org:81"), path="/llm/props") == 200
        assert status_of(server, own("other.example.org"), path="/llm/props") == 403
        statuses = {"/llm/": 200, "/props": 404, "/llmprops": 404, "/llm/slots": 400}
        assert {path: status_of(server, {}, path=path) for path in statuses} == statuses
        assert server.fetch("GET", "/llm").getheader("Location") == "/llm/"
    with Server("-m", model, "-t", 1, "--no-webui", "--cors-origins", "*") as server:
        assert status_of(server, {}, path="/") == 404
        assert status_of(server, {"Origin": STRANGER}) == 200
        assert "any site that you visit" in server.log()
