"""Times decoding under grammars against decoding without one, on a real vocabulary.

The model has random weights in the shape of Qwen3-0.6B, and the tokens of the GGUF that is given,
such as any Qwen model or llama.cpp's models/ggml-vocab-qwen2.gguf. Drafters are off, so forced
tokens do not hide the cost. The exit status is 1 if the target is missed.
"""

import argparse
import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path

import gguf
from random_model import write_model
from serving import LOCKSTEP, Client, Json, serve
from shapes import SHAPES

TARGET = 0.05

RECORD: Json = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 150},
        "role": {"enum": ["admin", "editor", "viewer"]},
        "born": {"type": "string", "format": "date"},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "maxItems": 3},
        "score": {"type": "number"},
    },
    "required": ["name", "age", "role", "born", "tags"],
}
# None of them can end early.
CASES: dict[str, Json] = {
    "Records": {"json_schema": {"type": "array", "items": RECORD, "minItems": 1000}},
    "A long string with bounds": {
        "json_schema": {"type": "string", "minLength": 50_000, "maxLength": 100_000}
    },
    "A pattern of words": {"json_schema": {"pattern": "^([A-Za-z]+[ ,.]){5000}$"}},
    "An enum of 2,000": {
        "json_schema": {
            "items": {"enum": [f"{i * 7919 % 10007}_choice_{i}" for i in range(2000)]},
            "minItems": 1000,
        }
    },
    "Arithmetic in GBNF": {
        "grammar": 'root ::= (sum "\\n"){1000}\nsum ::= term ([-+*/] term)*\n'
        'term ::= [a-z]{1,12} | [0-9]+ | "(" sum ")"'
    },
}


def write_with_vocabulary(source: Path, path: Path) -> None:
    fields = gguf.GGUFReader(source).fields

    def add_tokens(writer: gguf.GGUFWriter, _: int) -> None:
        for key, field in fields.items():
            if key.startswith("tokenizer.ggml."):
                writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])

    n_vocab = len(fields["tokenizer.ggml.tokens"].data)
    write_model(dataclasses.replace(SHAPES["qwen3-0.6b-q8_0"], n_vocab=n_vocab), path, add_tokens)


@dataclasses.dataclass(frozen=True)
class Run:
    step_ms: float
    outside_ms: float  # of each step: all but the model's arithmetic


def run(client: Client, fields: Json, n_tokens: int, seed: int) -> Run:
    body = {"prompt": [100], "n_predict": n_tokens, "ignore_eos": True, "seed": seed} | fields
    timings = client.post("/completion", body | {"speculative.n_max": 0})["timings"]
    assert timings["predicted_n"] == n_tokens
    total_ms = timings["prompt_ms"] + timings["predicted_ms"]
    return Run(total_ms / n_tokens, (total_ms - timings["model_ms"]) / n_tokens)


def measure(client: Client, name: str, n_rounds: int, n_tokens: int) -> float:
    """Prints a row, and returns the share of a step that the grammar adds."""
    ratios, added_ms, shares = [], [], []
    for seed in range(n_rounds):
        order = [False, True] if seed % 2 == 0 else [True, False]
        runs = {on: run(client, CASES[name] if on else {}, n_tokens, seed) for on in order}
        ratios.append(runs[True].step_ms / runs[False].step_ms)
        added_ms.append(runs[True].outside_ms - runs[False].outside_ms)
        shares.append(added_ms[-1] / runs[False].step_ms)
    cells = [
        name,
        f"{1000 * statistics.median(added_ms):.0f} µs",
        f"{statistics.median(shares):.1%}",
        f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)
    return statistics.median(shares)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabulary", type=Path, help="a GGUF file")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128, help="in each run")
    parser.add_argument("--threads", type=int, default=-1, help="-1: one for each core")
    options = parser.parse_args()
    print("| Grammar | Added to a step | Share of a step | Ratio of whole runs (range) |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        write_with_vocabulary(options.vocabulary, model)
        flags = ["-c", "4096", "-t", str(options.threads), "--spec-type", "none"]
        with serve([options.lockstep, "serve", "-m", model, *flags]) as client:
            shares = [measure(client, name, options.rounds, options.tokens) for name in CASES]
    return 0 if max(shares) < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
