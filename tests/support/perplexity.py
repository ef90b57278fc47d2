"""Reads a perplexity and its error from either program."""

import re

from support.model_tools import run
from support.places import llama_cpp


def estimate(output):
    match = re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", output)
    return tuple(map(float, match.groups()))


def peer_estimate(*flags):
    """llama-perplexity logs from a thread, and often exits before its last lines are out."""
    for _ in range(30):
        log = run(llama_cpp("llama-perplexity"), *flags).stderr.decode(errors="replace")
        if "PPL =" in log:
            break
    return estimate(log)
