"""What each cache type costs in KL divergence, beside llama.cpp on the same file and tokens.

Each program is compared with itself on an f16 cache. The scored rows are llama-perplexity's: the
second half of each chunk. The exit status is 1 if lockstep is the worse in any cell.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

BUILD = Path(__file__).resolve().parents[1] / "build"
TYPES = ["q8_0", "q5_1", "q5_0", "q4_1", "q4_0"]
PAIRS = [pair for name in TYPES for pair in ((name, "f16"), ("f16", name), (name, name))]
PAIRS.append(("q5_0", "q4_1"))
CHUNK_TOKENS = 512
PEER_ATTEMPTS = 4
# The peer prints six places, and keeps its base's log-probabilities in 16 bits.
PEER_RESOLUTION = 2e-6

Floats = NDArray[np.float32]
Pair = tuple[str, str]


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.mean:.6f} ± {self.error:.6f}"


def run(command: list[object], stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    result = subprocess.run([str(part) for part in command], input=stdin, capture_output=True)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr.decode(errors='replace')}")
    return result


def run_peer(options: argparse.Namespace, base: Path, pair: Pair, *flags: object) -> bytes:
    command = [options.peer, "-m", options.model, "-c", CHUNK_TOKENS, "-b", CHUNK_TOKENS]
    command += ["-t", options.threads, "-fa", "on", "-ctk", pair[0], "-ctv", pair[1]]
    result = run([*command, "--no-warmup", "--kl-divergence-base", base, *flags])
    return result.stdout + result.stderr


def peer_divergence(options: argparse.Namespace, base: Path, pair: Pair) -> Estimate:
    # It sometimes exits before its last lines are printed.
    for _ in range(PEER_ATTEMPTS):
        output = run_peer(options, base, pair, "--kl-divergence").decode(errors="replace")
        if found := re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)\n", output):
            return Estimate(float(found[1]), float(found[2]))
    sys.exit(f"{options.peer} printed no mean KL divergence for {pair}")


def read_chunks(base: Path) -> NDArray[np.uint32]:
    """A base file has 8 bytes of magic, the chunks' length, the vocabulary's size, the number of
    chunks, and then the tokens."""
    n_tokens, _, n_chunks = (int(n) for n in np.fromfile(base, np.uint32, 3, offset=8))
    return np.fromfile(base, np.uint32, n_chunks * n_tokens, offset=20).reshape(n_chunks, -1)


def log_probabilities(options: argparse.Namespace, chunk: NDArray[np.uint32], pair: Pair) -> Floats:
    output = run([options.logits_tool, options.model, "-", *pair], chunk.tobytes()).stdout
    logits = np.frombuffer(output, np.float32).reshape(len(chunk), -1)[len(chunk) // 2 : -1]
    shifted: Floats = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True, dtype=np.float64))
    return shifted


def divergence(bases: list[Floats], others: list[Floats]) -> Estimate:
    terms = (np.exp(base) * (base - other) for base, other in zip(bases, others, strict=True))
    rows = np.concatenate([chunk.sum(axis=1, dtype=np.float64) for chunk in terms])
    return Estimate(float(rows.mean()), float(rows.std(ddof=1) / np.sqrt(len(rows))))


def compare(options: argparse.Namespace, folder: Path) -> bool:
    base, text = folder / "base.bin", options.text or folder / "text.txt"
    if options.text is None:
        text.write_text(" ".join(" ".join(topics.values()).split())[:200_000])
    run_peer(options, base, ("f16", "f16"), "-f", text, "--no-escape", "--chunks", options.chunks)
    chunks = read_chunks(base)
    bases = [log_probabilities(options, chunk, ("f16", "f16")) for chunk in chunks]

    print("| Keys | Values | lockstep | llama.cpp | Ratio |")
    print("|---|---|---|---|---|")
    passed = True
    for pair in options.pair or PAIRS:
        ours = divergence(bases, [log_probabilities(options, chunk, pair) for chunk in chunks])
        theirs = peer_divergence(options, base, pair)
        ratio = f"{ours.mean / theirs.mean:.2f}" if theirs.mean > PEER_RESOLUTION else ""
        print(f"| {pair[0]} | {pair[1]} | {ours} | {theirs} | {ratio} |", flush=True)
        passed &= ours.mean <= theirs.mean + PEER_RESOLUTION
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, best of F16 or BF16 weights")
    parser.add_argument("--peer", type=Path, required=True, help="llama-perplexity")
    parser.add_argument("--logits-tool", type=Path, default=BUILD / "tests" / "logits_tool")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--chunks", type=int, default=6, help=f"of {CHUNK_TOKENS} tokens")
    parser.add_argument("--threads", type=int, default=2, help="for the peer")
    parser.add_argument("--pair", nargs=2, action="append", choices=["f16", *TYPES], help="K, V")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if compare(options, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
