"""-hf, against a hub on loopback."""

import os
import pty
import subprocess

from support.mock_hub import REPO
from support.places import LOCKSTEP

RUN = ["run", "-p", "Hello", "-n", "8", "-s", "1", "--ignore-eos"]


def test_a_model_is_downloaded_once_and_updated_on_request(lockstep, model, hub, env):
    assert REPO in lockstep(*RUN, "-hf", REPO, "--offline", env=env, status=1).stderr
    assert hub.requests == []

    first = lockstep(*RUN, "-hf", f"{REPO}:Q4_0", env=env)
    assert first.stdout == lockstep(*RUN, "-m", model, "--quant", "Q4_0").stdout
    assert "downloading model.safetensors: 100% of" in first.stderr and "\r" not in first.stderr

    hub.publish(hub.files | {"config.json": hub.files["config.json"] + b"\n"})
    second = lockstep(*RUN, "-hf", f"{REPO}:Q4_0", env=env)
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert "config.json" in lockstep(*RUN, "-hf", REPO, "--hf-update", env=env).stderr


def test_a_terminal_gets_a_bar(env):
    screen, terminal = pty.openpty()
    command = [LOCKSTEP, *RUN, "-hf", REPO]
    subprocess.run(command, env=os.environ | env, stderr=terminal, check=True, timeout=300)
    os.set_blocking(screen, False)
    with open(screen, "rb") as reader:
        shown = reader.read()
    os.close(terminal)
    assert b"\rmodel.safetensors        [####################] 100%" in shown
