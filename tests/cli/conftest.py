import os
import subprocess

import pytest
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
