"""Tiny targets and drafters that tests/model/train_drafters.py trained, and their language.

The language has N_PHRASES phrases of three to six words, out of so few words that one alone does
not tell its phrase. Most often a phrase is followed by the next. So a reply can be foreseen, but
only from its context. The models have the tiny models' tokenizer, and were trained on
SEQUENCE_TOKENS tokens: well past that, they still run, but agree less.
"""

from pathlib import Path

import numpy as np

from support.tiny_drafters import Pair

FOLDER = Path(__file__).resolve().parents[1] / "model" / "trained"
N_PHRASES = 32
SEQUENCE_TOKENS = 64
PROMPT_TOKENS = 20
REPLY_TOKENS = 40
WORDS = [ord(letter) - 30 for letter in "abcdefghijklmnopqrstuvwx"]  # their ids

# kind: its target, and the longest draft that it was trained for
KINDS = {
    "model": ("qwen3", 4),
    "mtp": ("qwen35", 4),
    "assistant": ("gemma4", 4),
    "eagle3": ("qwen3", 6),
    "dflash": ("qwen3", 5),
    "dspark": ("qwen3", 6),
}


def trained_drafter(kind, folder=FOLDER):
    return Pair(folder / KINDS[kind][0], None if kind == "mtp" else folder / kind)


def sentences(n_sequences, n_tokens, seed):
    """[n_sequences][n_tokens] of ids. RandomState's numbers never change with numpy's version."""
    fixed, chance = np.random.RandomState(0), np.random.RandomState(seed)
    phrases = [fixed.choice(WORDS, fixed.randint(3, 7)).tolist() for _ in range(N_PHRASES)]
    sequences = []
    for _ in range(n_sequences):
        ids, phrase = [], chance.randint(N_PHRASES)
        while len(ids) < n_tokens:
            ids += phrases[phrase]
            phrase = (phrase + 1) % N_PHRASES if chance.rand() < 0.8 else chance.randint(N_PHRASES)
        sequences.append(ids[:n_tokens])
    return sequences


def held_out_prompts():
    return sentences(10, PROMPT_TOKENS, seed=2)
