"""The KL divergence from float32 of lockstep and llama.cpp, early and deep in one long context.

Both serve the same file with the same cache type, and transformers runs the model's own weights in
float32. Each scored row is a step of decoding, and the divergence is over the likeliest tokens that
the server reports. The exit status is 1 if lockstep is the worse by more than two standard errors.
"""

import argparse
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from cache_quality import Estimate
from numpy.typing import NDArray
from serving import LOCKSTEP, Client, serve

N_LIKELIEST = 64
EARLY_DEPTH = 512

Doubles = NDArray[np.float64]


def reference(options: argparse.Namespace, rows: list[int]) -> tuple[list[int], dict[int, Doubles]]:
    """The text's tokens, and the logits that follow each of `rows`."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(options.threads)
    text = " ".join(" ".join(topics.values()).split())[: 8 * options.depth]
    tokens = AutoTokenizer.from_pretrained(options.reference)(text).input_ids[: options.depth]
    model = AutoModelForCausalLM.from_pretrained(options.reference, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([tokens]), logits_to_keep=torch.tensor(rows)).logits[0]
    return tokens, dict(zip(rows, logits.double().numpy(), strict=True))


def normalised(logits: Doubles) -> Doubles:
    result: Doubles = logits - np.logaddexp.reduce(logits)
    return result


def divergence(client: Client, prompt: list[int], logits: Doubles) -> float:
    body = {"prompt": prompt, "n_predict": 1, "n_probs": N_LIKELIEST, "cache_prompt": True}
    # A token that is half a character would be held back, with its probabilities.
    reply = client.post("/completion", body | {"grammar": "root ::= [a-z]+"})
    likeliest = reply["completion_probabilities"][0]["top_logprobs"]
    right = normalised(logits[[entry["id"] for entry in likeliest]])
    found = normalised(np.array([entry["logprob"] for entry in likeliest]))
    return float(np.exp(right) @ (right - found))


def estimate(rows: Doubles) -> Estimate:
    return Estimate(float(rows.mean()), float(rows.std(ddof=1) / np.sqrt(len(rows))))


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, best of F16 weights")
    parser.add_argument("reference", help="the Hugging Face folder or name that it was made from")
    parser.add_argument("--peer", type=Path, required=True, help="llama-server")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--depth", type=int, default=8000)
    parser.add_argument("--rows", type=int, default=192, help="that are scored at each depth")
    parser.add_argument("--caches", nargs="+", default=["f16", "q8_0"])
    parser.add_argument("--threads", type=int, default=2)
    return parser.parse_args()


def main() -> int:
    options = read_options()
    depths = [EARLY_DEPTH, options.depth]
    rows = [row for depth in depths for row in range(depth - options.rows, depth)]
    tokens, logits = reference(options, rows)

    def measure(server: list[str], cache: str) -> Doubles:
        flags = ["-m", str(options.model), "-t", str(options.threads), "-np", "1", "-fa", "on"]
        flags += ["-c", str(options.depth + 64), "-ctk", cache, "-ctv", cache, "--cache-ram", "0"]
        with serve([*server, *flags]) as client:
            found = [divergence(client, tokens[: row + 1], logits[row]) for row in rows]
        return np.array(found).reshape(len(depths), -1)

    print("| Cache | Depth | lockstep | llama.cpp | Ratio |")
    print("|---|---|---|---|---|")
    passed = True
    for cache in options.caches:
        ours = measure([str(options.lockstep), "serve", "--spec-type", "none"], cache)
        for depth, a, b in zip(depths, ours, measure([str(options.peer)], cache), strict=True):
            cells = [f"{e.mean:.2e} ± {e.error:.0e}" for e in (estimate(a), estimate(b))]
            ratio = a.mean() / b.mean()
            print(f"| {cache} | {depth:,} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)
            excess = estimate(a - b)
            passed &= excess.mean <= 2 * excess.error
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
