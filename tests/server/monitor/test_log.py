"""A request's line in the log, and its row in /live, say how it ended and why it failed."""

import re
from contextlib import closing
from datetime import UTC, datetime

import pytest
from support.server import Server, long_context, wait_for
from support.voices import VOICES

HELLO = {"messages": [{"role": "user", "content": "sesame"}]}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALL = (
    '<tool_call>\n{"name": "f", "arguments": {"text": "one two three four five six"}}\n</tool_call>'
)


def line_and_row(server, path, body, method="POST"):
    since = len(server.log())
    server.fetch(method, path, body)
    line = server.wait_for_log(rf".*{method} {path} \d+ in .*\n", since)[0]
    return line, server.get("/live")["recent"][0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("replies", "fields", "ending"),
    [
        (["Yes."], {}, "stop"),
        (["one two three"], {"stop": "two"}, "stop string"),
        (["one two three"], {"max_tokens": 2}, "length"),
        ([CALL], {"tools": [TOOL]}, "tool call"),
        ([CALL], {"tools": [TOOL], "max_tokens": 16}, "length and cut call"),
        ([], {}, "error"),
    ],
)
def test_a_line_says_how_its_request_ended(scripted, stream, replies, fields, ending):
    server = scripted()
    server.play(*replies)
    line, row = line_and_row(server, "/v1/chat/completions", HELLO | fields | {"stream": stream})
    assert f" s, ended by {ending}: prompt " in line and row["ending"] == ending
    assert row["cause"] == (None if replies else "the script has no reply")
    assert replies or line.endswith("; server_error: the script has no reply\n")
    assert "sesame" not in server.log()


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/v1/chat/completions", HELLO | {"temperature": "hot"}, 400),
        ("POST", "/v1/messages", b'{"messages": [', 400),
        ("POST", "/completion", {"prompt": [7] * 2000}, 400),
        ("POST", "/tokenize", {"content": 5}, 400),
        ("POST", "/v1/v1/messages", HELLO, 404),
        ("GET", "/completion", None, 405),
    ],
)
def test_a_refusal_has_the_cause_that_its_client_got(server, method, path, body, status):
    line, row = line_and_row(server, path, body, method)
    message = server.request(method, path, body)[1]["error"]["message"]
    assert f" {status} in " in line and line.endswith(f"_error: {message}\n")
    assert (row["route"], row["status"], row["cause"]) == (path, status, message)
    server.wait_for_log(f"(?s)({re.escape(message)}.*){{2}}")


# No grammar holds these, so the check of the finished reply fails.
UNIQUE = {"type": "object", "additionalProperties": {"type": "array", "uniqueItems": True}}
STRICT = {"tools": [{"function": {"name": "f", "parameters": UNIQUE, "strict": True}}]}
TWICE = '{"a": ["zebra", "zebra"]}'


def unheld_call(name, arguments):
    call = f'{{"name": "{name}", "arguments": {arguments}}}'
    return f"<think>\nHm.\n<tool_call>\n{call}\n</tool_call><|im_end|>"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields", "reply"),
    [
        ("/completion", {"prompt": "Go.", "json_schema": UNIQUE}, TWICE),
        ("/completion", {"prompt": "Go.", "json_schema": UNIQUE}, '{"zebra": [1, 1]}'),
        ("/chat/completions", HELLO | {"json_schema": UNIQUE}, VOICES["qwen3"].reply(TWICE)),
        ("/chat/completions", HELLO | STRICT, unheld_call("f", TWICE)),
        ("/chat/completions", HELLO | STRICT, unheld_call("zebra", "{}")),
    ],
    ids=["value", "key", "chat", "arguments", "name"],
)
def test_only_the_client_is_quoted_what_is_wrong_with_a_reply(
    scripted, path, fields, reply, stream
):
    server, body = scripted(), fields | {"stream": stream}
    server.play(reply, reply)
    line, row = line_and_row(server, path, body)
    assert "zebra" not in line and "zebra" not in row["cause"]
    assert "fails the check of its schema" in line and line.endswith(f": {row['cause']}\n")
    last = server.fetch("POST", path, body).body.decode().strip().splitlines()[-1]
    assert '"error"' in last and "zebra" in last


def test_a_cause_cannot_steer_a_terminal_or_forge_a_line(server):
    body = {"prompt": "a", "samplers": ["\x1b[2J\n\x9b"]}
    line, row = line_and_row(server, "/completion", body)
    assert "'?[2J???'" in line and "'?[2J???'" in row["cause"] and "\x1b" not in server.log()


def test_what_was_dropped_is_listed_once_within_bounds_and_shown_to_other_sites(scripted):
    server = scripted()
    server.play("Yes.")
    kinds = ["a\r\nSet-Cookie: x,é", "same", "same", *(f"{i}{'x' * 200}" for i in range(30))]
    body = {"input": "Hello", "stream": True, "tools": [{"type": kind} for kind in kinds]}
    response = server.fetch("POST", "/v1/responses", body, {"Origin": "app://editor"})
    header = response.getheader("Lockstep-Dropped")
    names = header.split(", ")
    assert names[:2] == ["tool a??Set-Cookie: x???", "tool same"] and names[-1] == "..."
    assert len(set(names)) == len(names) > 4 and len(header) < 512
    assert "Lockstep-Dropped" in response.getheader("Access-Control-Expose-Headers")
    server.wait_for_log(f"; dropped: {re.escape(header)}\n")


def test_lines_have_the_local_time_and_no_control_characters(model, tmp_path):
    flags = ["--log-file", tmp_path / "log", "--perf", "-a", "x\x1b[2J\x9by"]
    with Server("-m", model, "-t", 1, "-c", 256, *flags, env={"TZ": "EAST-3"}) as server:
        server.get("/props")
    lines = (tmp_path / "log").read_text().splitlines()
    assert "warning: --perf is ignored" in lines[0] and any("x?[2J??y" in line for line in lines)
    for line in lines:
        moment = datetime.strptime(f"{line[:23]} +0300", "%Y-%m-%d %H:%M:%S.%f %z")
        assert abs((datetime.now(UTC) - moment).total_seconds()) < 1000


def test_long_requests_report_their_progress_and_a_hang_up(model):
    flags = [*long_context(200_000), "-np", 1, "-ub", 32, "--log-progress", 0.02]
    with Server("-m", model, "-t", 1, *flags) as server:
        with closing(server.send("POST", "/completion", {"prompt": [7] * 190_000})):
            done = server.wait_for_log(r"#1 POST /completion after \d+ s: prompt (\d+) of 190000 ")
            server.wait_for_log(rf"#1 .* prompt (?!{done[1]} )\d+ of 190000 \(\d+%\) at ")
            endless = server.send("POST", "/completion", {"prompt": [8] * 5, "ignore_eos": True})
            server.wait_for_log("#2 .* prompt of 5 waits for its first step")
        with closing(endless):
            server.wait_for_log(r"#2 .* reply [1-9]\d+ so far at [1-9]")
        for number in 1, 2:
            server.wait_for_log(f"#{number} POST .* ended by hang-up: .* the client hung up")
        wait_for(
            lambda: [r["ending"] for r in server.get("/live")["recent"]] == ["hang-up"] * 2, ""
        )
