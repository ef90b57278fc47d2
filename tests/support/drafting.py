"""Decodes greedily with a drafter at a fixed depth, through network_tool."""

import json
import os
import subprocess
import tempfile
from typing import NamedTuple

import numpy as np

from support.places import tool


class Drafting(NamedTuple):
    rounds: list[dict]  # see network_tool.c
    logits: np.ndarray  # of each draft in turn

    @property
    def tokens(self):
        return [token for one in self.rounds for token in one["tokens"]]


def _run(pair, prompt, n_tokens, depth, dump):
    command = [tool("network_tool"), pair.target, pair.drafter or "-", str(n_tokens), str(depth)]
    ids = np.asarray(prompt, np.uint32).tobytes()
    environment = os.environ | {"DRAFT_LOGITS": dump}
    return subprocess.run(command, input=ids, capture_output=True, env=environment, timeout=120)


def draft(pair, prompt, n_tokens, depth):
    with tempfile.NamedTemporaryFile() as dump:
        result = _run(pair, prompt, n_tokens, depth, dump.name)
        assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
        logits = np.fromfile(dump.name, np.float32)
    rounds = [json.loads(line) for line in result.stdout.splitlines()]
    return Drafting(rounds, logits.reshape(sum(len(one["drafts"]) for one in rounds), -1))


def drafter_refusal(pair):
    """The message with which a drafter fails to open."""
    result = _run(pair, [3, 4], 1, 1, os.devnull)
    assert result.returncode == 2, result.stderr.decode(errors="replace")[-3000:]
    return result.stderr.decode(errors="replace")
