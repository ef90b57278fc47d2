"""`lockstep launch` with a stand-in for the agent. The real ones are in test_agents.py."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from minimal_model import model_path
from support.mock_hub import MockHub
from support.places import LOCKSTEP, ROOT
from support.server import TIMEOUT_SECONDS, Server, wait_for

AGENTS = ["claude", "codex", "opencode", "aider"]
NAME = "-x'\"; touch hacked $(touch hacked) `touch hacked`\n{env:HOME}\\é"
# It prints what it was given, and then obeys a line of standard input at a time.
STAND_IN = """
import http.client, json, os, signal, sys
def show(item): os.write(1, json.dumps(item).encode() + b"\\n")
def ask():
    link = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    body = json.dumps({"prompt": "a long text " * 50, "n_predict": 1})
    key = {"X-Api-Key": os.environ["ANTHROPIC_AUTH_TOKEN"], "Content-Type": "application/json"}
    link.request("POST", "/completion", body, key)
    show(json.load(link.getresponse())["timings"]["cache_n"])
signal.signal(signal.SIGINT, lambda *_: show("interrupted"))
words = [open(word).read() if os.path.isfile(word) else word for word in sys.argv[1:]]
show({"words": words, "env": dict(os.environ)})
for line in sys.stdin: exec(line)
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_path("recurrent", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with Server("-m", model, "-t", 1, "-c", 4000, "-a", NAME) as running:
        yield running


@pytest.fixture
def env(tmp_path):
    for agent in AGENTS:
        (tmp_path / agent).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
        (tmp_path / agent).chmod(0o755)
    places = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "XDG_CACHE_HOME": ""}
    places["LOCKSTEP_GPU_PLUGIN"] = "none"
    return places | {"PATH": f"{tmp_path}:/usr/bin:/bin", "ANTHROPIC_API_KEY": "secret"}


@pytest.fixture
def launch(lockstep, env):
    def run(*args, port=0, agent="claude", **options):
        done = lockstep("launch", agent, "--port", port, "-t", 1, *args, env=env, **options)
        seen, *answers = [*map(json.loads, done.stdout.splitlines())] or [{}]
        return SimpleNamespace(**seen, answers=answers, log=done.stderr)

    return run


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_its_own_server_is_quiet_keeps_the_cache_and_ends(launch, model, tmp_path):
    first = launch(model, "-c", 3000, "--", "-c", "a b", "--", stdin="ask()\nsys.exit(7)", status=7)
    assert first.words == ["-c", "a b", "--"] and "ANTHROPIC_API_KEY" not in first.env
    assert first.env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "3000"
    assert not is_listening(first.env["ANTHROPIC_BASE_URL"])
    log = (tmp_path / ".cache/lockstep/launch.log").read_text()
    assert "/completion" in log and len(first.log.splitlines()) == 2
    assert first.answers == [0] and launch(model, "-c", 3000, stdin="ask()").answers[0] > 300


def test_the_terminal_learns_that_the_gpu_is_unused(launch, model):
    for _ in range(2):
        assert launch(model, "-c", 512, "-ngl", 99).log.count("the CPU runs the model") == 1


def test_a_running_server_of_the_model_is_used_and_left(launch, server, model, tmp_path):
    (tmp_path / "link.gguf").symlink_to(model)
    for named in [], [tmp_path / "link.gguf"]:
        seen = launch(*named, "--api-key", "unwanted", port=server.address[1]).env
        assert (seen["ANTHROPIC_BASE_URL"], seen["ANTHROPIC_AUTH_TOKEN"]) == (server.url, "none")
        assert seen["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "4000" and is_listening(server.url)


def test_another_model_of_the_same_name_is_not_used(launch, server, model, tmp_path):
    done = launch(shutil.copy(model, tmp_path), "-c", 512, port=server.address[1])
    assert done.env["ANTHROPIC_BASE_URL"] != server.url and "another model" in done.log


@pytest.mark.parametrize("status", [200, 401, 404, 503])
def test_another_program_is_not_used_and_gets_no_key(launch, model, status):
    with MockHub() as other:
        other.statuses = [status] * 9
        port = urlsplit(other.url).port
        assert "another program" in launch("--api-key", "sesame", port=port, status=1).log
        assert "another program" in launch(model, "--print", port=port, status=1).log
        done = launch(model, "-c", 512, "--api-key", "sesame", port=port)
        assert done.env["ANTHROPIC_BASE_URL"] != other.url
        assert [headers["Authorization"] for _, _, headers in other.requests] == [None] * 3


def test_the_servers_key_reaches_the_agent(launch, model, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# mine\r\nsesame\r\n")
    flags = ["--api-key-file", tmp_path / "keys"]
    assert launch(model, "-c", 1024, *flags, stdin="ask()").answers == [0]
    with Server("-m", model, "-t", 1, "-c", 1024, *flags) as locked:
        port = locked.address[1]
        assert launch("--api-key", "sesame,other", port=port, stdin="ask()").answers == [0]
        assert "--api-key is needed" in launch("--api-key", "wrong", port=port, status=1).log


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)]
)
def test_ctrl_c_is_the_agents_and_no_signal_leaves_the_server(env, model, number, status):
    command = [LOCKSTEP, "launch", "claude", model, "--port", "0", "-t", "1", "-c", "1024"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=os.environ | env, start_new_session=True, **pipes
    ) as process:
        url = json.loads(process.stdout.readline())["env"]["ANTHROPIC_BASE_URL"]
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert json.loads(process.stdout.readline()) == "interrupted"
        print("ask()", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline()) == 0
        process.send_signal(number)
        assert process.wait(TIMEOUT_SECONDS) == status
        wait_for(lambda: not is_listening(url), "the server's end")
        assert process.stdout.read() == ""


@pytest.mark.parametrize("agent", AGENTS)
def test_the_printed_command_does_as_launch(lockstep, launch, env, server, tmp_path, agent):
    port, rest = server.address[1], ["--", NAME, ""]
    wanted = launch(*rest, agent=agent, port=port)
    text = lockstep("launch", agent, "--print", "--port", port, *rest, env=env).stdout
    assert "4000" in text and server.url in text and "secret" not in text
    for shell in filter(shutil.which, ["sh", "bash", "zsh"]):
        options = {"env": os.environ | env, "cwd": tmp_path, "stdin": subprocess.DEVNULL}
        seen = json.loads(subprocess.check_output([shell, "-c", text], **options))
        assert seen["words"] == wanted.words and seen["words"][-2:] == [NAME, ""]
        for name in re.findall(r"\b[A-Z]+_[A-Z_]+\b", text):
            assert seen["env"].get(name) == wanted.env.get(name), name
    assert not (tmp_path / "hacked").exists() and not list(tmp_path.glob(".cache/*/*.json"))


def test_the_guides_settings_are_those_of_launch(lockstep, model, env):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        flags = [model, "-c", 1024, "-t", 1, "-a", "local", "--print", "--port", port]
        text = "".join(lockstep("launch", name, *flags, env=env).stdout for name in AGENTS[:2])
    text = text.replace(f":{port}", ":8080").replace("'", "")
    text = text.replace("=1024", "=65536").replace("=256", "=8192")
    guide = (ROOT / "docs/guides/agents.md").read_text()
    settings = re.findall(r"^(?:export )?(\w+) ?= ?(\S+)$", guide, re.MULTILINE)
    missing = [name for name, setting in settings if f"{name}={setting}" not in text]
    assert len(settings) > 10 and missing == ["ANTHROPIC_AUTH_TOKEN"]


def test_failures_name_their_cause(launch, model, tmp_path):
    assert "name a model" in launch(status=1).log
    assert "claude|codex" in launch(agent="emacs", status=2).log.replace(", ", "|")
    assert "go after --" in launch("--continue", status=2).log
    (tmp_path / "bad.gguf").write_text("no model")
    assert re.search("did not start: .*bad.gguf", launch(tmp_path / "bad.gguf", status=1).log)
    (tmp_path / "opencode").unlink()
    assert "opencode is not installed" in launch(model, agent="opencode", status=1).log


def test_a_model_of_the_hub_is_downloaded_and_its_server_is_found(launch, env, model, tmp_path):
    with MockHub() as hub:
        hub.publish({"m-Q4_K_M.gguf": model.read_bytes()})
        env |= {"MODEL_ENDPOINT": hub.url, "LLAMA_CACHE": str(tmp_path / "hub"), "no_proxy": "*"}
        env |= {"HF_HUB_OFFLINE": "", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": ""}
        flags = ["-hf", hub.repo, "-c", 512]
        done = launch(*flags)
        assert "downloading" in done.log and done.env["ANTHROPIC_MODEL"] == hub.repo
        with Server(*flags, "-t", 1, env=env) as running:
            assert launch(*flags, port=running.address[1]).env["ANTHROPIC_BASE_URL"] == running.url


def test_opencode_keeps_the_settings_in_the_users_variable(launch, server, env):
    name, port = "OPENCODE_CONFIG_CONTENT", server.address[1]
    env[name] = '{"permission": {"bash": "deny"}, "model": "x/y", "provider": {"x": {}}}'
    config = json.loads(launch(agent="opencode", port=port).env[name])
    assert config["permission"] == {"bash": "deny"} and list(config["provider"]) == [
        "x",
        "lockstep",
    ]
    assert config["model"].startswith("lockstep/")
    env[name] = "{ // no shell\n}"
    assert name in launch(agent="opencode", port=port, status=1).log
