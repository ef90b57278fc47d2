"""Runs a real agent against a scripted server, in a network namespace that has only loopback.

`run` starts this file as a program inside the namespace. The server and the agent are its children,
and the agent gets only the environment that the task names."""

import fcntl
import json
import socket
import struct
import subprocess
import sys
from dataclasses import asdict

import pytest

from support.places import ROOT
from support.scripted import ScriptedServer, Turn

UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
TIMEOUT_SECONDS = 300


def run(settings, replies, commands, env, folder):
    """The turns that the model saw, what each command printed, and the server's log."""
    try:
        subprocess.run([*UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as cause:
        pytest.skip(f"agents run only in a network namespace, and none can be made: {cause}")
    task = json.dumps([settings, replies, commands, env, folder], default=str)
    program = [*UNSHARE, sys.executable, "-m", "support.agent_task"]
    done = subprocess.run(program, input=task, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    turns, outputs, log = json.loads(done.stdout)
    return [Turn(**turn) for turn in turns], outputs, log


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main():
    settings, replies, commands, env, folder = json.load(sys.stdin)
    raise_loopback()
    with ScriptedServer(settings) as server:
        server.play(*replies)
        outputs = [
            subprocess.run(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=TIMEOUT_SECONDS,
            ).stdout
            for command in commands
        ]
        json.dump([list(map(asdict, server.turns)), outputs, server.log()], sys.stdout)


if __name__ == "__main__":
    main()
