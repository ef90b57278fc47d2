"""`lockstep run` prints what the server would answer."""

import itertools
import json
import re
import shutil
import signal
import subprocess

import pytest
from support.places import LOCKSTEP
from support.server import Server, long_context
from support.tiny_models import tiny_model

FLAGS = ["-t", 1, "-n", 12, "--seed", 5, "--ignore-eos"]


@pytest.fixture(scope="module")
def server(model):
    with Server("-m", model, *FLAGS) as running:
        yield running


def answer(server, **turns):
    messages = [{"role": name.rstrip("2"), "content": text} for name, text in turns.items()]
    reply = server.post("/v1/chat/completions", messages=messages)
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("kind", ["qwen35", "gemma4"])
def test_a_chat_resumes_from_checkpoints(lockstep, kind):
    flags = ["-m", tiny_model(kind), "-n", 30, "-s", 1, "-t", 1, "-v"]
    log = lockstep("run", *flags, stdin="Hello, world!\nWhat is the capital?\nPlease\n").stderr
    turns = [tuple(map(int, pair)) for pair in re.findall(r"prompt (\d+) \((\d+) reused", log)]
    assert len(turns) == 3
    # Random replies tokenize differently when they come back, so only the prompt is sure to stay.
    assert all(reused >= before - 10 for (before, _), (_, reused) in itertools.pairwise(turns))


def test_a_prompt_goes_through_the_template(lockstep, model, server, tmp_path):
    result = lockstep("run", "-m", model, *FLAGS, "-p", "Hello")
    assert (result.stdout, result.stderr) == (answer(server, user="Hello") + "\n", "")
    (tmp_path / "prompt").write_text("Hello", encoding="utf-8-sig")
    result = lockstep("run", "-m", model, *FLAGS, "-f", tmp_path / "prompt", "-sys", "Sing", "-v")
    assert result.stdout == answer(server, system="Sing", user="Hello") + "\n"
    assert "reply 12 at" in result.stderr


def test_a_pipe_is_part_of_the_message(lockstep, model, tmp_path):
    def reply(*flags, stdin=""):
        result = lockstep("run", "-m", model, *FLAGS, "-v", *flags, stdin=stdin)
        return result.stdout, re.search(r"prompt (\d+)", result.stderr)[1]

    wanted = reply("-p", "One\nTwo\n\nSum up")
    assert reply("-p", "Sum up", stdin="\ufeffOne\r\nTwo\r\n") == wanted != reply("-p", "Sum up")
    (tmp_path / "prompt").write_text("Two\r\n\r\nSum up", encoding="utf-16")
    assert reply("-f", tmp_path / "prompt", stdin="One") == reply("-p", "One\n\nTwo\n\nSum up")
    assert "line 2" in lockstep("run", "-m", model, "-p", "a", stdin="a\n\0", status=1).stderr


def test_a_system_prompt_reaches_a_template_that_has_no_place_for_one(lockstep, model):
    template = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    flags = ["run", "-m", model, *FLAGS, "--chat-template", template, "-v"]
    logs = [
        lockstep(*flags, *more).stderr
        for more in (["-sys", "Sing", "-p", "Hi"], ["-p", "Sing\n\nHi"])
    ]
    assert len({re.search(r"prompt (\d+)", log)[1] for log in logs}) == 1


@pytest.mark.parametrize("content", ["", "\ufeff \r\n"])
def test_an_empty_file_is_refused(lockstep, model, tmp_path, content):
    path = tmp_path / "blank"
    path.write_text(content)
    serve = ["serve", "--port", 0]
    for flags in (
        ["run", "-f"],
        *([*serve, f] for f in ("--grammar-file", "-jf", "--chat-template-file")),
    ):
        assert f"{path} is empty" in lockstep(*flags, path, "-m", model, status=1).stderr
    assert "--grammar is empty" in lockstep(*serve, "--grammar", "", "-m", model, status=1).stderr


def test_raw_completion_on_request_or_without_a_template(lockstep, model, server, tmp_path):
    bare = shutil.copytree(model, tmp_path / "bare")
    settings = json.loads((bare / "tokenizer_config.json").read_text())
    del settings["chat_template"]
    settings["eos_token"] = "<|endoftext|>"  # as a base model has it
    (bare / "tokenizer_config.json").write_text(json.dumps(settings))
    wanted = server.post("/completion", prompt="Hello")["content"] + "\n"
    assert lockstep("run", "-m", model, *FLAGS, "-p", "Hello", "-no-cnv").stdout == wanted
    assert lockstep("run", "-m", bare, *FLAGS, "-p", "Hello").stdout == wanted


def test_piped_lines_are_the_turns_of_one_chat(lockstep, model, server):
    first = answer(server, user="Hello")
    second = answer(server, user="Hello", assistant=first, user2="Go on")
    result = lockstep("run", "-m", model, *FLAGS, stdin="Hello\r\n\nGo on")
    assert result.stdout == f"{first}\n{second}\n"


def test_a_prompt_that_is_too_long_fails(lockstep, model):
    assert "context" in lockstep("run", "-m", model, "-c", 32, "-p", "z" * 99, status=1).stderr


def test_ctrl_c_stops_the_reply_and_the_chat_goes_on(model):
    endless = ["-t", "1", *long_context(200000), "-no-cnv", "--ignore-eos", "-l", "90+100"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([LOCKSTEP, "run", "-m", model, *endless], **pipes) as process:
        for _ in range(2):
            process.stdin.write(b"Hello\n")
            process.stdin.flush()
            assert process.stdout.read(1) == b"x"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline().endswith(b"\n")
    assert process.returncode == 0
