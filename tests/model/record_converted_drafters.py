"""Records DFlash2's scores as its authors compute them, and llama.cpp's drafts from the files that
its own converter writes. It also checks that we draft from those files as from the folders.

    PYTHONPATH=tests python tests/model/record_converted_drafters.py scores
    PYTHONPATH=tests python tests/model/record_converted_drafters.py drafts SOURCE LLAMA_SERVER

The first needs PyPI's `dflash` 0.1.0, and the second llama.cpp's source.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from record_llama_cpp import CONVERT
from support import drafter_records as records
from support.drafter_records import PROMPT, full_depth
from support.drafting import draft
from support.llama_cpp_drafting import llama_cpp_drafts
from support.tiny_drafters import Pair, tiny_drafter

SPARE_TOKENS = 12  # both shorten their drafts near a reply's limit


def authors_rounds(pair):
    """The first token, and for each draft its token, its candidates and their probabilities."""
    import torch
    from dflash import model
    from transformers import AutoModelForCausalLM

    target = AutoModelForCausalLM.from_pretrained(pair.target, dtype=torch.float32).eval()
    drafter = model.DFlash2DraftModel.from_pretrained(pair.drafter, dtype=torch.float32).eval()
    select, rounds = drafter.candidate_selector.select, []

    def select_best(hidden, logits, anchors, _):  # it gives probabilities only when it samples
        with mock.patch.object(model, "_sample_probs", lambda shares: shares.argmax(-1)):
            rounds.append(select(hidden, logits, anchors, 1))
        return rounds[-1]

    drafter.candidate_selector.select = select_best
    n_tokens = records.N_TOKENS + SPARE_TOKENS
    ids = model.dflash_generate(drafter, target, torch.tensor([PROMPT]), n_tokens, None)
    parts = zip(*rounds[: records.N_TOKENS], strict=True)
    return ids[0, len(PROMPT)].numpy(), *(torch.cat(part, 1)[0].numpy() for part in parts)


def record_scores():
    arrays = {}
    for kind, target in records.DFLASH2_CASES:
        names = [f"{kind}/{target}/{n}" for n in ("first", "drafts", "candidates", "shares")]
        arrays |= zip(names, authors_rounds(tiny_drafter(kind, target)), strict=True)
    np.savez_compressed(records.DFLASH2, **arrays)


def convert_all(source, pairs, scratch):
    arguments, converted = [], []
    for i, (target, drafter) in enumerate(pairs):
        files = Pair(scratch / f"{i}.gguf", drafter and scratch / f"{i}-drafter.gguf")
        arguments += [target, files.target]
        arguments += [f"{drafter} for {target}", files.drafter] if drafter else []
        converted.append(files)
    done = subprocess.run([sys.executable, "-c", CONVERT, source, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return converted


def record_drafts(source, server):
    lines, n_tokens = [], records.N_LLAMA_CPP_TOKENS
    pairs = [tiny_drafter(*case) for case in records.CONVERTED_CASES]
    with tempfile.TemporaryDirectory() as scratch:
        converted = convert_all(source, pairs, Path(scratch))
        for case, pair, files in zip(records.CONVERTED_CASES, pairs, converted, strict=True):
            depth, spec_type = full_depth(case[0]), "draft-dflash" if pair.drafter else "draft-mtp"
            prompt = records.converted_prompt(case[0])
            [(tokens, rounds)] = llama_cpp_drafts(
                server, files, spec_type, depth, [prompt], n_tokens + SPARE_TOKENS
            )
            ours, from_folder = (
                draft(one, [*prompt, tokens[0]], n_tokens, depth).drafts for one in (files, pair)
            )
            print(*case, f"{np.mean(np.array(ours) == rounds[: len(ours)]):.0%} the same")
            assert ours == from_folder
            entry = {"first": tokens[0], "drafts": rounds[:n_tokens]}
            lines.append(f"{json.dumps('/'.join(case))}: {json.dumps(entry)}")
    records.CONVERTED_DRAFTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    {"scores": record_scores, "drafts": record_drafts}[sys.argv[1]](*sys.argv[2:])
