import os
import subprocess

import pytest
from support.mock_hub import MockHub
from support.places import LOCKSTEP
from support.tiny_models import tiny_model


@pytest.fixture(scope="session")
def model():
    return tiny_model("qwen3")


@pytest.fixture(scope="session")
def lockstep():
    """Runs the program and checks its exit status."""

    def run(*args, status=0, stdin="", env=None):
        result = subprocess.run(
            [LOCKSTEP, *map(str, args)],
            input=stdin.encode(),
            capture_output=True,
            env=os.environ | (env or {}),
            timeout=300,
        )
        # Text mode would rewrite carriage returns.
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, result.stderr
        assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
        return result

    return run


@pytest.fixture
def hub(model):
    with MockHub() as running:
        running.publish({path.name: path.read_bytes() for path in model.iterdir()})
        yield running


@pytest.fixture
def env(hub, tmp_path):
    unset = ["HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE", "LLAMA_CACHE", "XDG_CACHE_HOME"]
    places = {"HOME": str(tmp_path), "HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
    return dict.fromkeys(unset, "") | places | {"no_proxy": "*"}
