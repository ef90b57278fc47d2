"""The test runner's own counting: a failure of any kind must reach the last line and the status."""

import os
import subprocess

import pytest
from support.places import ROOT


@pytest.mark.parametrize(
    ("steps", "totals"),
    [
        ("step a count_tap printf 'ok 1 - x\\nok 2 - y\\n'", "2 passed, 0 failed"),
        ("step a count_tap printf 'ok 1 - x\\nnot ok 2 - y\\n'", "1 passed, 1 failed"),
        ("step a count_tap sh -c 'echo ok 1 - x; exit 99'", "1 passed, 1 failed"),
        ("step a count_pytest echo '5 passed, 1 skipped in 0.10s'", "5 passed, 0 failed"),
        ("step a count_pytest echo '2 failed, 5 passed, 1 error in 70.1s'", "5 passed, 3 failed"),
        ("step a count_pytest false", "0 passed, 1 failed"),
        ("step a count_nothing false & step b count_tap echo ok 1; wait", "1 passed, 1 failed"),
    ],
)
def test_totals(steps, totals, tmp_path):
    done = subprocess.run(
        ["bash", "-c", f". scripts/steps.sh; start_steps; {steps}; finish_steps"],
        cwd=ROOT,
        env=os.environ | {"LOGS": str(tmp_path / "logs")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-1] == totals
    assert (done.returncode == 0) == totals.endswith(" 0 failed")
