"""The cases for which tests/model/record_drafters.py has kept what other programs compute."""

from pathlib import Path

from support.agreement import TINY_IDS
from support.tiny_drafters import BLOCK_TOKENS

FOLDER = Path(__file__).resolve().parents[1] / "model" / "golden"
LOGITS = FOLDER / "drafter_logits.npz"
LLAMA_CPP_DRAFTS = FOLDER / "llama_cpp_drafts.json"
ACCEPTANCE = FOLDER / "acceptance.json"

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


def full_depth(kind):
    if kind in ("model", "mtp", "assistant"):
        return 4
    return BLOCK_TOKENS - (kind in ("dflash", "dflash-window"))
