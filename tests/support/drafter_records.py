"""The cases for which tests/model/record_*drafters.py have kept what other programs compute."""

from pathlib import Path

import numpy as np

from support.agreement import TINY_IDS
from support.tiny_drafters import BLOCK_TOKENS

FOLDER = Path(__file__).resolve().parents[1] / "model" / "golden"
LOGITS = FOLDER / "drafter_logits.npz"
LLAMA_CPP_DRAFTS = FOLDER / "llama_cpp_drafts.json"
ACCEPTANCE = FOLDER / "acceptance.json"
DFLASH2 = FOLDER / "dflash2.npz"
CONVERTED_DRAFTS = FOLDER / "converted_drafts.json"

PROMPT = TINY_IDS[:70].tolist()  # longer than the targets' windows
N_TOKENS = 3
N_LLAMA_CPP_TOKENS = 8
KEPT_LOGITS = slice(None, None, 4)

# Each is a kind of tiny drafter and its target.
REFERENCE_CASES = [
    ("model", "llama"),
    ("mtp", "qwen35"),
    ("mtp", "qwen35moe"),
    ("mtp", "qwen3next"),
    ("assistant", "gemma4"),
    ("assistant", "gemma4e"),
    ("dflash", "qwen3"),
    ("dflash", "gemma4e"),
    ("dflash", "gptoss"),
    ("dflash-deepspec", "qwen3moe"),
    ("dspark", "qwen3"),
    ("dspark-gated", "llama"),
    ("dspark-gemma", "gemma4"),
    ("eagle3-deepspec", "qwen3"),
    ("eagle3-gemma", "gemma4"),
]
LLAMA_CPP_CASES = [
    ("mtp", "qwen35"),
    ("assistant", "gemma4"),
    ("dflash", "qwen35"),
    ("dspark", "qwen3"),
    ("eagle3", "gptoss"),
    ("eagle3-speculators", "qwen3"),
]
# record_converted_drafters.py has kept these.
DFLASH2_CASES = [("dflash2", "qwen3"), ("dflash2-scaled", "llama")]
CONVERTED_CASES = [
    ("dflash2", "qwen35"),
    ("dflash2", "qwen4"),
    ("dflash-muse", "muse"),
    ("dflash", "nemotron3"),
    ("mtp-centred", "nemotron3"),
    ("built-in", "glm4moe"),
    ("built-in", "glm4flash"),
]


def converted_prompt(kind):
    """llama.cpp's MTP also attends to a row for the first token, which a long prompt drowns."""
    return PROMPT if "dflash" in kind else np.random.default_rng(0).integers(3, 400, 1200).tolist()


def full_depth(kind):
    if kind in ("model", "mtp", "mtp-centred", "built-in", "assistant"):
        return 4
    return BLOCK_TOKENS - (kind.startswith("dflash") and kind != "dflash-deepspec")
