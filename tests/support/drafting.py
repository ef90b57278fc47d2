"""Decodes greedily with a drafter at a fixed depth, through drafter_tool."""

import json
import os
import subprocess
import tempfile
from typing import NamedTuple

import numpy as np

from support.places import tool


class Drafting(NamedTuple):
    rounds: list[dict]  # see drafter_tool.c
    logits: np.ndarray  # of each draft in turn
    target_logits: np.ndarray  # of each token

    @property
    def tokens(self):
        return [token for one in self.rounds for token in one["tokens"]]

    @property
    def drafts(self):
        return [one["drafts"] for one in self.rounds]


def _run(pair, prompt, n_tokens, depth, variables, status):
    command = [tool("drafter_tool"), pair.target, pair.drafter or "-", str(n_tokens), str(depth)]
    ids = np.asarray(prompt, np.uint32).tobytes()
    result = subprocess.run(
        command, input=ids, capture_output=True, env=os.environ | variables, timeout=120
    )
    assert result.returncode == status, result.stderr.decode(errors="replace")[-3000:]
    assert b"slow path:" not in result.stderr, result.stderr.decode(errors="replace")[-3000:]
    return result


def draft(pair, prompt, n_tokens, depth, **variables):
    """`variables` are those of drafter_tool's environment."""
    with tempfile.NamedTemporaryFile() as drafted, tempfile.NamedTemporaryFile() as verified:
        variables |= {"DRAFT_LOGITS": drafted.name, "TARGET_LOGITS": verified.name}
        output = _run(pair, prompt, n_tokens, depth, variables, status=0).stdout
        rounds = [json.loads(line) for line in output.splitlines()]
        n_given = sum(len(one["tokens"]) for one in rounds)
        target_logits = np.fromfile(verified.name, np.float32).reshape(n_given, -1)
        logits = np.fromfile(drafted.name, np.float32).reshape(-1, target_logits.shape[1])
    return Drafting(rounds, logits, target_logits)


def drafter_refusal(pair):
    """The message with which a drafter fails to open."""
    return _run(pair, [3, 4], 1, 1, {}, status=2).stderr.decode(errors="replace")
