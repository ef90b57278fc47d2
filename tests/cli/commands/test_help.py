"""The short help, the full help, and the ways to ask for them."""

import re
import shlex
import subprocess

import pytest
from support.places import LOCKSTEP

COMMANDS = ["serve", "launch", "run", "bench", "check", "convert", "perplexity", "worker"]


def flags_in(text):
    rows = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", text, re.M)
    return {name for row in rows for name in row.split(", ")}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_is_short_and_its_examples_are_valid(lockstep, command):
    text = lockstep(command, "--help").stdout
    assert len(text.splitlines()) <= 36 and max(map(len, text.splitlines())) <= 80
    assert lockstep("help", command).stdout == lockstep("--help", command).stdout == text
    examples = re.findall(f"^  lockstep ({command} .*)", text, re.M)
    assert len(examples) == (1 if command == "worker" else 2)
    for example in examples:
        lockstep(command, "--version", *shlex.split(example)[1:])


def test_the_full_help_the_man_page_and_the_completions_have_every_flag(lockstep):
    short, full = lockstep("serve", "-h").stdout, lockstep("serve", "--help-all").stdout
    assert "serve --help-all" in short and lockstep("help", "serve", "--help-all").stdout == full
    assert {"--port", "--ctx-size"} < flags_in(short) < flags_in(full) and len(flags_in(full)) > 200
    for command in ["manual", "completions bash", "completions zsh"]:
        text = lockstep(*command.split()).stdout.replace("\\-", "-")
        assert flags_in(full) <= set(re.findall(r"-[\w-]+", text))


def test_under_llama_servers_name_the_help_has_every_flag(lockstep, tmp_path):
    (tmp_path / "llama-server").symlink_to(LOCKSTEP)
    text = subprocess.check_output([tmp_path / "llama-server", "--help"], text=True)
    assert text == lockstep("serve", "--help-all").stdout
