"""Times short conversations behind one system prompt, as the cache fills with thousands of them.

The figure is the server's CPU time for a request, in each fifth of the run. The exit status is 1 if
the last fifth takes over 1.3 times as long as the second.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from minimal_model import model_path, prose
from serving import LOCKSTEP, Client, serve

TARGET = 1.3
N_PARTS = 5


def cpu_seconds(pid: int) -> float:
    """Of all threads of a process, by the clock id that clock_getcpuclockid would give."""
    return time.clock_gettime((~pid << 3) | 2)


def milliseconds_each(client: Client, system: str, rng: random.Random, n_requests: int) -> float:
    started = cpu_seconds(client.pid)
    for _ in range(n_requests):
        messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": prose(rng, 40)},
        ]
        client.post("/v1/chat/completions", {"messages": messages, "max_tokens": 4})
    return 1000 * (cpu_seconds(client.pid) - started) / n_requests


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--conversations", type=int, default=3000)
    parser.add_argument("flags", nargs="*", help="for the server, after --")
    args = parser.parse_args()
    rng = random.Random(1)
    system = prose(rng, 450)
    with tempfile.TemporaryDirectory() as folder:
        model = model_path("recurrent", Path(folder))
        with serve([args.lockstep, "serve", "-m", model, *args.flags]) as client:
            n_each = args.conversations // N_PARTS
            times = [milliseconds_each(client, system, rng, n_each) for _ in range(N_PARTS)]
    print("ms a request:", ", ".join(f"{each:.2f}" for each in times))
    return int(times[-1] > TARGET * times[1])


if __name__ == "__main__":
    sys.exit(main())
