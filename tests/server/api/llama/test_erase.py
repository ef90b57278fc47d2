"""Erasing a slot removes every version of its chat, and nothing that another chat needs."""

import random
import struct

import pytest
from minimal_model import model_path, prose
from support.server import Server

rng = random.Random(1)
SYSTEM = {"role": "system", "content": prose(rng, 300)}


def chat(n_turns):
    """The requests of a chat whose replies all come back changed."""
    messages = [SYSTEM]
    for _ in range(n_turns):
        messages = [*messages, {"role": "user", "content": prose(rng, 150)}]
        yield messages
        messages = [*messages, {"role": "assistant", "content": prose(rng, 30)}]


def ask(server, messages, slot, max_tokens=200):
    fields = {"id_slot": slot, "max_tokens": max_tokens, "ignore_eos": True, "seed": 1}
    return server.post("/v1/chat/completions", messages=messages, **fields)["timings"]


def longest_on_disk(folder):
    return max(
        struct.unpack_from("<Q", path.read_bytes(), 88)[0] for path in folder.glob("*.state")
    )


@pytest.mark.parametrize("tier", ["memory", "ram", "disk"])
def test_no_turn_of_an_erased_chat_stays(tier, tmp_path):
    flags = ["-m", model_path("recurrent", tmp_path), "--slot-save-path", tmp_path, "-t", 1]
    flags += ["-c", 8192 if tier == "memory" else 1536]
    flags += ["--cache-dir", tmp_path / "cache"] if tier == "disk" else []
    erased, (kept,) = list(chat(5)), chat(1)
    with Server(*flags) as server:
        n_kept = ask(server, kept, slot=1, max_tokens=1)["prompt_n"]
        for messages in erased:
            ask(server, messages, slot=0)
        server.post("/slots/0?action=erase")
        if tier == "disk":
            assert longest_on_disk(tmp_path / "cache") == n_kept
        assert ask(server, kept, slot=1, max_tokens=1)["cache_n"] == n_kept - 1
        timings = ask(server, erased[-1], slot=0)
        assert 300 <= timings["cache_n"] <= timings["cache_shared_n"] < 330
