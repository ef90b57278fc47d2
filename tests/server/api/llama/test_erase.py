"""Erasing a slot removes every version of its chat, and nothing that another chat needs."""

import contextlib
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


def said(role, n_tokens, **fields):
    return {"role": role, "content": prose(rng, n_tokens), **fields}


@contextlib.contextmanager
def after(requests, tier, tmp_path):
    """A server that has these only in one tier, and in no slot."""
    flags = ["-m", model_path("recurrent", tmp_path), "--slot-save-path", tmp_path, "-t", 1]
    flags += ["-c", 2048 if tier == "ram" else 8192]
    flags += ["--cache-dir", tmp_path / "cache"] if tier == "restart" else []
    with Server(*flags) as server:
        for messages in requests:
            ask(server, messages, slot=0, max_tokens=20)
        ask(server, [said("user", 1950 if tier == "ram" else 20)], slot=0, max_tokens=1)
        if tier != "restart":
            yield server
            return
    with Server(*flags) as server:
        yield server


@pytest.mark.parametrize("tier", ["memory", "ram", "restart"])
@pytest.mark.parametrize("n_shared", [2, 4, 5], ids=["same opening", "fork", "other question"])
def test_a_branch_with_its_own_question_stays(n_shared, tier, tmp_path):
    kept = list(chat(4))
    erased = kept[-1][:n_shared] + [said("assistant", 30)] * (n_shared % 2 == 0)
    erased.append(said("user", 300))
    with after(kept, tier, tmp_path) as server:
        ask(server, erased, slot=1)
        server.post("/slots/1?action=erase")
        assert ask(server, kept[-1], slot=0, max_tokens=1)["prompt_n"] < 10
        assert ask(server, erased, slot=1)["prompt_n"] >= 290


@pytest.mark.parametrize("tier", ["memory", "ram", "restart"])
def test_a_tool_loop_whose_reasoning_was_dropped_goes(tier, tmp_path):
    loop = [[SYSTEM, said("user", 100)]]
    for _ in range(3):
        result = said("tool", 200, tool_call_id="call")
        loop.append([*loop[-1], said("assistant", 30, reasoning_content=prose(rng, 50)), result])
    with after(loop, tier, tmp_path) as server:
        ask(server, [*loop[-1], said("assistant", 30), said("user", 30)], slot=1)
        server.post("/slots/1?action=erase")
        assert ask(server, loop[-1], slot=0)["cache_shared_n"] < 10
