"""/slots, and the files that it and the disk tier write."""

import dataclasses
import resource
import shutil
import subprocess
import threading

import pytest
from support import saved_state
from support.places import LOCKSTEP
from support.server import Server
from support.tiny_models import tiny_model

PROMPT = [10 + i * 7 % 300 for i in range(300)]
OTHER = [*PROMPT[:100], *range(400, 450)]


def complete(server, prompt, **fields):
    settings = {"n_predict": 4, "n_probs": 3, "seed": 1, "ignore_eos": True, "return_tokens": True}
    return server.post("/completion", settings | fields, prompt=prompt)


def cached(server, prompt):
    return complete(server, prompt, id_slot=1)["timings"]["cache_n"]


def act(server, action, slot=0, **body):
    return server.post(f"/slots/{slot}?action={action}", body)


def refusal(server, path, **body):
    status, reply = server.request("POST", path, body)
    assert status == 400, reply
    return reply["error"]["message"]


def serve(model, folder, *flags):
    return Server("-m", model, "-c", 512, "-np", 2, "-t", 1, "--slot-save-path", folder, *flags)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("slots") / "made" / "here"


@pytest.fixture(scope="module")
def saver(model, folder):
    with serve(model, folder) as running:
        yield running


@pytest.fixture(scope="module")
def saved(saver, folder):
    """The reply to PROMPT, whose slot is in the file "talk"."""
    reply = complete(saver, PROMPT, id_slot=0)
    act(saver, "save", filename="talk")
    return reply


def test_replies_have_the_fields_of_llama_server(model, tmp_path):
    with serve(model, tmp_path) as server:
        assert complete(server, PROMPT, id_slot=1)["id_slot"] == 1
        slots = server.get("/slots")
        assert [(s["id"], s["n_ctx"], s["is_processing"]) for s in slots] == [
            (0, 512, False),
            (1, 512, False),
        ]
        assert [s["n_prompt_tokens"] for s in slots] == [0, 304]
        reply = act(server, "save", 1, filename="a b.bin")
        n_bytes = (tmp_path / "a b.bin").stat().st_size
        assert list(reply.pop("timings")) == ["save_ms"]
        assert reply == {"id_slot": 1, "filename": "a b.bin", "n_saved": 303, "n_written": n_bytes}
        assert server.request("POST", "/slots/1?action=erase") == (
            200,
            {"id_slot": 1, "n_erased": 303},
        )
        reply = act(server, "restore", filename="a b.bin")
        assert list(reply.pop("timings")) == ["restore_ms"]
        assert reply == {"id_slot": 0, "filename": "a b.bin", "n_restored": 303, "n_read": n_bytes}
        assert act(server, "save", filename="again")["n_saved"] == 303
        assert act(server, "save", 1, filename="empty")["n_saved"] == 0
        assert act(server, "restore", filename="empty")["n_restored"] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a b.bin", "again", "empty"]


def test_actions_need_the_flag(server):
    assert "--slot-save-path" in refusal(server, "/slots/0?action=erase")
    assert len(server.get("/slots")) == server.get("/props")["total_slots"]


@pytest.mark.parametrize("name", ["../x", "/x", "a/b", "a\\b", "..", ".x", "", "a\0b", "x" * 201])
def test_names_cannot_leave_the_folder(saver, name):
    for action in ("save", "restore"):
        assert "'filename'" in refusal(saver, f"/slots/0?action={action}", filename=name)


def test_bad_actions_are_named(saver):
    assert "no slot 2" in refusal(saver, "/slots/2?action=erase")
    assert "'-1'" in refusal(saver, "/slots/-1?action=erase")
    assert "'keep'" in refusal(saver, "/slots/0?x=1&action=keep")
    assert "'filename'" in refusal(saver, "/slots/0?action=save")
    assert "no such file" in refusal(saver, "/slots/0?action=restore", filename="absent")


def test_files_are_as_documented(model, tmp_path):
    gguf = tmp_path / "model.gguf"
    subprocess.run([LOCKSTEP, "convert", "-m", model, "-o", gguf], check=True, capture_output=True)
    with serve(gguf, tmp_path, "--cache-dir", tmp_path / "cache") as server:
        tokens = PROMPT + complete(server, PROMPT, id_slot=0)["tokens"][:-1]
        act(server, "save", filename="talk")
    first, *segments, last = saved_state.read_records((tmp_path / "talk").read_bytes())
    assert (first.kind, first.tokens) == (saved_state.CONVERSATION, tokens)
    assert last.kind == saved_state.END
    assert first.model == saved_state.model_key(gguf)
    assert [r.begin for r in segments] + [len(tokens)] == [0] + [r.end for r in segments]
    for record in segments:
        assert record.prefix == saved_state.prefix_hash(tokens[: record.end - len(record.tokens)])
    paths = sorted((tmp_path / "cache").glob("*.state"))
    assert len(paths) >= 2
    for path in paths:
        assert saved_state.read_records(path.read_bytes())[0].file_name() == path.name
    assert {path.stat().st_mode & 0o777 for path in [*paths, tmp_path / "talk"]} == {0o600}

    with serve(model, tmp_path, "--cache-dir", tmp_path / "cache") as server:
        assert cached(server, PROMPT) == len(PROMPT) - 1, "a folder and its GGUF are one model"


def test_damaged_files_are_refused(saver, saved, folder):
    sound = (folder / "talk").read_bytes()
    first, one, two, *rest = saved_state.read_records(sound)

    def flipped(offset):
        return sound[:offset] + bytes([sound[offset] ^ 1]) + sound[offset + 1 :]

    def joined(*records):
        return b"".join(record.encode() for record in records)

    cases = [
        (b"", "cut short"),
        (b"GGSQ" + sound, "not state that lockstep saved"),
        (sound[:-128], "cut short"),
        (sound[: len(sound) // 2], "cut short"),
        (flipped(20), "checksum"),
        (flipped(200), "checksum"),
        (flipped(len(sound) // 2), "checksum"),
        (joined(first, two, one, *rest), "does not belong"),
        (joined(one), "not a saved slot"),
        (joined(dataclasses.replace(first, version=3)), "version 3"),
        (joined(dataclasses.replace(first, end=1, tokens=[10**6])), "1000000"),
        (joined(dataclasses.replace(first, end=513, tokens=[5] * 513)), "513 tokens"),
    ]
    for data, text in cases:
        (folder / "bad").write_bytes(data)
        assert text in refusal(saver, "/slots/0?action=restore", filename="bad")
    assert complete(saver, PROMPT)["tokens"] == saved["tokens"]


def test_a_fine_tune_is_another_model_and_a_copy_is_not(model, saved, folder, tmp_path):
    from safetensors.numpy import load_file, save_file

    copy = shutil.copytree(model, tmp_path / "renamed")
    with serve(copy, folder) as server:
        assert "n_recomputed" not in act(server, "restore", filename="talk")
    tensors = load_file(copy / "model.safetensors")
    tensors["model.layers.1.self_attn.v_proj.weight"] *= 1.001
    save_file(tensors, copy / "model.safetensors")
    with serve(copy, folder) as server:
        assert "another model" in refusal(server, "/slots/0?action=restore", filename="talk")


def test_another_cache_type_is_computed_from_the_tokens(model, saved, folder):
    with serve(model, folder, "-ctk", "q8_0") as server:
        reply = act(server, "restore", filename="talk")
        assert reply["n_restored"] == reply["n_recomputed"] == 303
        warm = complete(server, PROMPT)
        cold = complete(server, PROMPT, cache_prompt=False)
    assert warm["timings"]["cache_n"] == len(PROMPT) - 1
    assert warm["completion_probabilities"] == cold["completion_probabilities"]


def test_a_slot_is_saved_from_whichever_tier_has_it(model, saved, folder, tmp_path):
    """If none has it, a file that does is kept."""
    for cache_ram, name, n_recomputed in ((64, "talk", 0), (0, "talk", 0), (0, "tokens", 303)):
        with serve(model, tmp_path, "--cache-ram", cache_ram) as server:
            complete(server, PROMPT, id_slot=0)
            for token in (5, 6, 7):
                complete(server, [token] * 500, id_slot=1)
            assert act(server, "save", filename=name)["n_saved"] == 303
        with serve(model, tmp_path) as server:
            assert act(server, "restore", filename=name).get("n_recomputed", 0) == n_recomputed
            reply = complete(server, PROMPT)
        assert reply["timings"]["cache_n"] == len(PROMPT) - 1
        assert reply["completion_probabilities"] == saved["completion_probabilities"]


def test_erase_keeps_only_what_another_conversation_needs(model, tmp_path):
    flags = ["--cache-dir", tmp_path / "cache"]
    with serve(model, tmp_path, *flags) as server:
        complete(server, PROMPT, id_slot=0)
        complete(server, OTHER, id_slot=1)
        act(server, "erase")
    with serve(model, tmp_path, *flags) as server:
        assert cached(server, OTHER) == len(OTHER) - 1
        assert cached(server, PROMPT) == 100
        act(server, "erase", 1)
        assert cached(server, PROMPT) == 100


def test_a_restore_makes_room_among_running_requests(saver, saved):
    prompts = [[token] * 50 for token in (5, 6)]
    replies = {}

    def run(index):
        replies[index] = complete(saver, prompts[index], n_predict=400, n_probs=0)["tokens"]

    threads = [threading.Thread(target=run, args=(i,)) for i in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert act(saver, "restore", filename="talk")["n_restored"] == 303
        threads[0].join(0.02)
    for index, prompt in enumerate(prompts):
        cold = complete(saver, prompt, n_predict=400, n_probs=0, cache_prompt=False)
        assert replies[index] == cold["tokens"]


def test_a_failed_save_keeps_the_old_file(tmp_path):
    with serve(tiny_model("llama"), tmp_path, "--cache-dir", tmp_path / "cache") as server:
        act(server, "save", filename="talk")
        old = (tmp_path / "talk").read_bytes()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (20000, 20000))
        complete(server, PROMPT, id_slot=0)
        server.wait_for_log("the disk cache keeps less")
        status, reply = server.request("POST", "/slots/0?action=save", {"filename": "talk"})
        assert (status, "cannot write" in reply["error"]["message"]) == (500, True)
        assert cached(server, PROMPT) == len(PROMPT) - 1
        assert server.log().count("the disk cache keeps less") == 1
    assert (tmp_path / "talk").read_bytes() == old
    assert not list(tmp_path.rglob("*partial"))
