"""`lockstep run` on a terminal, with a full context, and on a pipe that is silent."""

import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

import pytest
from minimal_model import model_path
from support.places import LOCKSTEP
from support.server import TIMEOUT_SECONDS

UP, LEFT, HOME, DELETE = "\x1b[A", "\x1b[D", "\x01", "\x1b[3~"
PROMPT = r"\n> $"
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
# The server's error is the one way to see a prompt's text.
SHOWING = (
    "{% if messages[-1].content == 'show' %}"
    "{{ raise_exception(messages | map(attribute='content') | join('|') ~ '$') }}{% endif %}"
)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    model = model_path("recurrent", tmp_path_factory.mktemp("model"))
    flags = ["-t", "1", "-n", "1", "--ignore-eos", "-c", "256", "-v"]
    return [LOCKSTEP, "run", model, *flags, "--chat-template", SHOWING + TEMPLATE]


class Terminal:
    def __init__(self, command):
        self.end, self.device = pty.openpty()
        self.process = subprocess.Popen(
            command,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.device),
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        self.read(PROMPT)

    def type(self, keys, until=PROMPT):
        # libedit shows its prompt before it takes over the terminal, which would edit earlier keys.
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.is_restored():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        os.write(self.end, keys.encode())
        return self.read(until)

    def read(self, until):
        shown = b""
        while not re.search(until.encode(), shown):
            assert select.select([self.end], [], [], TIMEOUT_SECONDS)[0], shown
            shown += os.read(self.end, 1 << 16)
        return shown.decode(errors="replace")

    def messages(self):
        """Those of the system and the user, which ends the chat."""
        shown = re.search(r"(SYS\|.*)\$", self.type("show\r", until=r"SYS\|.*\$"))[1].split("|")
        return shown[:1] + shown[1:-1:2]

    def is_restored(self):
        modes = termios.ICANON | termios.ECHO
        return termios.tcgetattr(self.device)[3] & modes == modes


@pytest.fixture
def terminal(command):
    opened = Terminal([*command, "-sys", "SYS"])
    yield opened
    opened.process.kill()
    opened.process.wait()
    os.close(opened.end)
    os.close(opened.device)


def test_lines_are_edited_and_recalled(terminal):
    terminal.type(f"xcf🦀\x7fé{LEFT}{LEFT}a{HOME}{DELETE}\r")
    terminal.type("a\tb\r")
    terminal.type(f"{UP}{UP}s\r")
    assert terminal.messages() == ["SYS", "café", "a\tb", "cafés"]


def test_commands_are_not_sent_to_the_model(terminal):
    terminal.type("old\r")
    terminal.type("/clear\r")
    assert "/clear" in terminal.type("/help\r")
    terminal.type("/no_think\r")
    assert terminal.messages() == ["SYS", "/no_think"]


def test_an_image_for_a_model_that_cannot_see_ends_no_chat(terminal):
    assert "--mmproj" in terminal.type("/image 'a b.png'\r")
    terminal.type("one\r")
    assert terminal.messages() == ["SYS", "one"]


@pytest.mark.parametrize(
    ("keys", "status"), [("/exit\r", 0), ("\x04", 0), ("\x03", -signal.SIGINT)]
)
def test_quitting_restores_the_terminal(terminal, keys, status):
    terminal.type("x", until="x")
    assert not terminal.is_restored()
    terminal.type("\x7f" + keys, until="")
    assert terminal.process.wait(TIMEOUT_SECONDS) == status and terminal.is_restored()


def test_a_full_context_loses_only_the_oldest_turns(terminal):
    lines = [letter * 30 for letter in "abcdefg"]
    shown = "".join(terminal.type(line + "\r") for line in lines)
    assert shown.count("forgets the oldest") == 1 and "error" not in shown
    refusal = terminal.type("z" * 300 + "\r")
    assert "context" in refusal and "forgets" not in refusal
    system, *kept = terminal.messages()
    assert system == "SYS" and 2 <= len(kept) < len(lines) and kept == lines[-len(kept) :]


def test_a_piped_chat_outlasts_the_context_and_has_no_commands(command):
    done = subprocess.run(command, input=b"/exit\n" * 60, capture_output=True, check=True)
    assert len(re.findall(rb"prompt \d+ \(", done.stderr)) == 60


def test_a_silent_pipe_is_named_and_its_late_text_is_read(command):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, "-p", "hi"], **pipes) as process:
        assert select.select([process.stderr], [], [], TIMEOUT_SECONDS)[0]
        assert b"waiting for the end of standard input" in process.stderr.readline()
        log = process.communicate(b"z" * 100)[1]
    assert process.returncode == 0 and int(re.search(rb"prompt (\d+)", log)[1]) > 100
