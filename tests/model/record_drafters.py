"""Records in golden/ what the drafters' authors and llama.cpp compute, for the tests to compare.

    PYTHONPATH=tests python tests/model/record_drafters.py \\
        --dflash DIR --deepspec DIR --llama-server FILE [logits] [drafts] [acceptance]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from support import drafter_records as records
from support import reference_drafters as reference
from support.drafter_files import as_gguf
from support.llama_cpp_drafting import llama_cpp_drafts
from support.tiny_drafters import tiny_drafter
from support.trained_drafters import KINDS, REPLY_TOKENS, held_out_prompts, trained_drafter

SPARE_TOKENS = 12  # llama.cpp shortens its drafts near a reply's limit


def save_json(path, entries):
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def run_llama_cpp(server, kind, pair, depth, prompts, n_tokens):
    name = {"model": "simple", "assistant": "mtp"}.get(kind, kind.split("-")[0])
    with tempfile.TemporaryDirectory() as folder:
        files = as_gguf(pair, Path(folder))
        n_asked = n_tokens + SPARE_TOKENS
        return llama_cpp_drafts(server, files, f"draft-{name}", depth, prompts, n_asked)


def record_logits(_):
    arrays = {}
    for kind, target in records.REFERENCE_CASES:
        decode = reference.decoder_for(tiny_drafter(kind, target), records.full_depth(kind))
        tokens, rounds, _ = decode(records.PROMPT, records.N_TOKENS)
        logits = torch.cat([one.logits for one in rounds]).numpy()
        name = f"{kind}/{target}"
        arrays[f"{name}/first"] = tokens[len(records.PROMPT)]
        arrays[f"{name}/drafts"] = logits.argmax(1).astype(np.int16)
        arrays[f"{name}/logits"] = logits[:, records.KEPT_LOGITS].astype(np.float16)
        if rounds[0].confidences is not None:
            arrays[f"{name}/confidences"] = torch.cat([one.confidences for one in rounds]).numpy()
    np.savez_compressed(records.LOGITS, **arrays)


def record_drafts(server):
    entries = {}
    for kind, target in records.LLAMA_CPP_CASES:
        pair, depth = tiny_drafter(kind, target), records.full_depth(kind)
        n_tokens = records.N_LLAMA_CPP_TOKENS
        [(tokens, rounds)] = run_llama_cpp(server, kind, pair, depth, [records.PROMPT], n_tokens)
        entries[f"{kind}/{target}"] = {"first": tokens[0], "drafts": rounds[:n_tokens]}
    save_json(records.LLAMA_CPP_DRAFTS, entries)


def round_lengths(tokens, rounds):
    """Of the rounds that give the first REPLY_TOKENS after tokens[0]."""
    lengths = []
    while (n_given := sum(lengths)) < REPLY_TOKENS:
        pairs = zip([*rounds[len(lengths)], None], tokens[n_given + 1 :], strict=False)
        lengths.append(next(i for i, (drafted, token) in enumerate(pairs) if drafted != token) + 1)
    return lengths


def record_acceptance(server):
    entries, prompts = {}, held_out_prompts()
    for kind, (_, depth) in KINDS.items():
        pair = trained_drafter(kind)
        decode = reference.decoder_for(pair, depth)
        results = [decode(prompt, REPLY_TOKENS) for prompt in prompts]
        lengths = {"authors": [n for result in results for n in result.lengths]}
        if kind not in ("model", "eagle3"):  # as_gguf and llama.cpp lack these two layouts
            replies = run_llama_cpp(server, kind, pair, depth, prompts, REPLY_TOKENS)
            lengths["llama.cpp"] = [n for reply in replies for n in round_lengths(*reply)]
        entries[kind] = {
            "lengths": {who: round(float(np.mean(found)), 3) for who, found in lengths.items()},
            "firsts": [result.tokens[len(prompts[0])] for result in results],
        }
        print(kind, entries[kind]["lengths"], flush=True)
        save_json(records.ACCEPTANCE, entries)


def main():
    parts = {"logits": record_logits, "drafts": record_drafts, "acceptance": record_acceptance}
    parser = argparse.ArgumentParser(description=__doc__)
    reference.add_checkout_options(parser)
    parser.add_argument("--llama-server", required=True, help="one that has every kind of drafter")
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    reference.use_checkouts(arguments)
    records.FOLDER.mkdir(exist_ok=True)
    for name in arguments.parts or parts:
        parts[name](arguments.llama_server)


if __name__ == "__main__":
    main()
