"""Runs any model on the simulated card, and fails on a fallback, an invalid launch or an abort.

Further flags, such as -ctk or -md, go to `lockstep serve`.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from gguf import GGUFReader

from card.compare import BUILD, CAPABILITIES
from card.counts import count
from card.running import Card, Stopped, prompt_of, serve


def vocabulary_size(model):
    if model.is_dir():
        config = json.loads((model / "config.json").read_text())
        return config.get("text_config", config)["vocab_size"]
    return next(int(t.shape[1]) for t in GGUFReader(model).tensors if t.name == "token_embd.weight")


def exercise(card, command, n_vocab, folder, env=None):
    """A prompt, a cache hit, a reply with rejected drafts, and two requests side by side."""
    with serve(card, command, n_vocab, 0, folder, env) as run:
        prompt = prompt_of(150, 0, n_vocab)
        reply = run.complete(prompt, 12, ignore_eos=True)["tokens"]
        run.complete(prompt[:100] + reply + prompt[100:138], 12, ignore_eos=True)
        run.complete_together([prompt_of(20, seed, n_vocab) for seed in (1, 2)], 8)
        return count(run.end_phase("all"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a GGUF file or a Hugging Face folder")
    parser.add_argument("--lockstep", type=Path, default=BUILD / "lockstep")
    parser.add_argument("--card", type=Path, default=BUILD / "card")
    parser.add_argument("--out", type=Path, default=BUILD / "card" / "runs")
    arguments, flags = parser.parse_known_args()
    card = Card(arguments.card / "libcard.so", arguments.card / "libcard_cuda.so")
    command = [arguments.lockstep, "serve", "-m", arguments.model, "-c", 1024, *flags]
    n_vocab, has_failed = vocabulary_size(arguments.model), False
    for capability in CAPABILITIES:
        folder = arguments.out / f"probe-{capability}"
        try:
            counts = exercise(replace(card, capability=capability), command, n_vocab, folder)
            faults = list(counts.faults)
        except Stopped as error:
            faults = [f"the server stopped: {error}"]
        print(f"{capability}:", "\n    ".join(faults) or f"{counts['kernels']:,} kernels, no fault")
        has_failed |= bool(faults)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
