"""State is never another model's, however the weights change: between two starts, or in use."""

import dataclasses
import os
import re
import shutil
import signal
import struct
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
from minimal_model import model_path
from support import saved_state
from support.drafter_files import as_gguf
from support.model_changes import (
    ASK,
    EMBEDDING,
    PROMPT,
    bits,
    edit_row,
    edited_copy,
    n_cached,
    refusal,
)
from support.model_tools import convert, rewrite_gguf
from support.server import Server, wait_for
from support.tiny_drafters import tiny_drafter
from support.tiny_models import tiny_model

SETTLED_SECONDS = 2.1  # after which a file's stamp vouches for its bytes


def serve(model, *flags, **options):
    return Server("-m", model, "-c", 2048, "-t", 1, *flags, **options)


@pytest.fixture
def model(tmp_path):
    return model_path("recurrent", tmp_path)


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    with serve(model_path("recurrent", tmp_path_factory.mktemp("right"))) as server:
        return bits(server)


@pytest.fixture
def cache(tmp_path):
    return ["--cache-dir", tmp_path / "cache", "--slot-save-path", tmp_path]


def saved_key(server, folder):
    server.post("/slots/0?action=save", filename="key")
    return saved_state.read_records((folder / "key").read_bytes())[0].model


@pytest.mark.parametrize("name", [EMBEDDING, "blk.1.ffn_down_exps.weight"])
def test_one_changed_row_makes_another_model(name, cache, tmp_path):
    model = convert(tiny_model("qwen3moe"), tmp_path / "m.gguf")
    with serve(model, *cache) as server:
        bits(server)
    with serve(model, *cache, "--no-mmap") as server:
        assert n_cached(server) > 0
    with serve(edit_row(model, name), *cache, "-t", 2) as server:
        assert n_cached(server) == 0
        assert saved_key(server, tmp_path) == saved_state.model_key(model)


def test_a_folder_that_is_quantised_on_load_has_the_key_of_its_gguf(cache, tmp_path):
    folder = tiny_model("gpt2")  # whose matrices are stored transposed
    with serve(folder, *cache, "--quant", "Q8_0") as server:
        key = saved_key(server, tmp_path)
    assert key == saved_state.model_key(convert(folder, tmp_path / "m.gguf", "Q8_0"))


def test_one_changed_row_makes_another_drafter(cache, tmp_path):
    target, drafter = as_gguf(tiny_drafter("dflash", "qwen3"), tmp_path)
    for is_warm in (False, True):
        with serve(target, "-md", drafter, *cache) as server:
            assert (n_cached(server) > 0) == is_warm
    with serve(target, "-md", edit_row(drafter, "fc.weight", 1), *cache) as server:
        assert n_cached(server) == 0


def test_a_slot_of_version_1_is_computed_from_its_tokens(model, right, cache, tmp_path):
    with serve(edited_copy(model), *cache[2:]) as server:
        assert bits(server, id_slot=0) != right
        server.post("/slots/0?action=save", filename="talk")
    records = saved_state.read_records((tmp_path / "talk").read_bytes())
    old = [dataclasses.replace(record, version=1) for record in records]
    (tmp_path / "talk").write_bytes(b"".join(record.encode() for record in old))
    (tmp_path / "cache").mkdir()
    for record in old[1:-1]:
        (tmp_path / "cache" / record.file_name()).write_bytes(record.encode())
    with serve(model, *cache) as server:
        assert not list((tmp_path / "cache").glob("*.state"))
        assert server.log().count("version 1") == 1
        reply = server.post("/slots/0?action=restore", filename="talk")
        assert reply["n_restored"] == reply["n_recomputed"] == len(old[0].tokens)
        assert bits(server) == right


HARMS = {
    "cp": lambda path: shutil.copyfile(edited_copy(path), path),
    "truncate": lambda path: os.truncate(path, 100),
    "edit with the old time": edit_row,
}


@pytest.mark.parametrize("harm", HARMS)
def test_mapped_weights_that_change_are_never_used(model, right, cache, harm):
    original = model.read_bytes()
    with serve(model, *cache) as server:
        server.post("/completion", ASK, prompt=PROMPT[:1] + [5] * 50)
        HARMS[harm](model)
        assert f"{model} changed while it was in use" in refusal(server)
        assert server.request("GET", "/health")[0] == 503
        model.write_bytes(original)
        assert f"{model} changed" in refusal(server)
    with serve(model, *cache) as server:
        assert bits(server) == right
        reply = server.post("/completion", ASK, prompt=PROMPT[:1] + [5] * 50 + [6])
        assert reply["timings"]["cache_n"] > 0, "what was computed before is saved"


@pytest.mark.parametrize("harm", ["cp", "truncate"])
def test_a_reply_in_flight_ends_at_its_last_right_token(model, harm):
    ask = ASK | {"n_predict": 100_000, "stream": True, "return_tokens": True}
    original = shutil.copyfile(model, model.with_name("original.gguf"))
    other = shutil.copyfile(model, model.with_name("negated.gguf"))
    gguf.GGUFReader(other, "r+").tensors[0].data[:] *= -1
    with serve(model, "-c", 131072) as server:
        response = server.send("POST", "/completion", ask).getresponse()
        lines = [response.readline()]
        shutil.copyfile(other, model) if harm == "cp" else os.truncate(model, 100)
        *sent, last = [line for line in lines + response.readlines() if line.startswith(b"data")]
    assert b"changed while it was in use" in last

    def probabilities(line):
        return re.findall(rb'"logprob":([^,}]+)', line)

    with serve(original, "-c", 131072) as server:
        response = server.send("POST", "/completion", ask).getresponse()
        expected = (line for line in response if line.startswith(b"data"))
        assert [probabilities(line) for line in sent] == [
            probabilities(next(expected)) for _ in sent
        ]
        response.close()


def test_weights_that_were_read_in_go_on_serving(model, right):
    with serve(model, "--no-mmap") as server:
        for harm in ("cp", "truncate"):
            HARMS[harm](model)
            assert bits(server, cache_prompt=False) == right


def test_harmless_changes_go_on_serving(model, right):
    with serve(model) as server:
        edit_row(model, "output.weight")  # which was read in
        model.touch()
        model.chmod(0o400)
        model.with_name("link").hardlink_to(model)
        edited_copy(model).replace(model)
        assert server.get("/health") == {"status": "ok"}
        assert bits(server) == right


def test_any_shard_of_a_folder_and_a_drafters_file_are_watched(tmp_path):
    target = shutil.copytree(tiny_model("qwen3moe"), tmp_path / "target")
    drafter = convert(target, tmp_path / "drafter.gguf")
    for path in (drafter, target / "model.safetensors"):
        with serve(target, *(["-md", drafter] if path == drafter else [])) as server:
            os.truncate(path, 100)
            assert f"{path} changed" in refusal(server)


def test_each_part_of_a_split_file_is_watched(model, right, tmp_path):
    names = [tensor.name for tensor in gguf.GGUFReader(model).tensors]
    parts = [tmp_path / f"m-0000{i + 1}-of-00002.gguf" for i in range(2)]
    for i, others in enumerate([[EMBEDDING], set(names) - {EMBEDDING}]):
        rewrite_gguf(model, parts[i], {"split.no": i, "split.count": 2}, dict.fromkeys(others))
    with serve(parts[0]) as server:
        os.truncate(parts[0], 100)  # all of it was read in
        assert bits(server) == right
        os.truncate(parts[1], 100)
        assert f"{parts[1]} changed" in refusal(server)


def test_waking_loads_what_is_there_under_its_own_key(model, right, cache):
    with serve(edited_copy(model)) as server:
        others = bits(server)
    with serve(model, *cache, "--sleep-idle-seconds", 0.05) as server:
        assert bits(server) == right
        wait_for(lambda: server.get("/props")["is_sleeping"], "sleep")
        edit_row(model)
        assert bits(server) == others != right


def with_table(model, n_mib):
    """A sparse copy that ends in a tensor of zeros, which loading does not read."""
    name, width = "v.table.weight", 1024
    path = model.with_name("large.gguf")
    rewrite_gguf(model, path, tensors={name: np.zeros((1, width), np.float32)})
    shape = name.encode() + struct.pack("<IQ", 2, width)
    n_rows = (n_mib << 20) // (4 * width)
    data = path.read_bytes()
    path.write_bytes(data.replace(shape + struct.pack("<Q", 1), shape + struct.pack("<Q", n_rows)))
    os.truncate(path, len(data) - 4 * width + (n_mib << 20))
    return path


def end_with(path, value):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(struct.pack("<f", value))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def read_mib(server):
    return (
        int(re.search(r"rchar: (\d+)", Path(f"/proc/{server.process.pid}/io").read_text())[1]) >> 20
    )


def test_a_digest_is_remembered_only_while_the_file_is_the_same(model, tmp_path):
    path = with_table(model, 32)

    def start():
        env = {"XDG_CACHE_HOME": str(tmp_path / "home")}
        with serve(path, "--slot-save-path", tmp_path, env=env) as server:
            return saved_key(server, tmp_path), read_mib(server) >= 32

    time.sleep(SETTLED_SECONDS)
    key = saved_state.model_key(path)
    assert [start(), start()] == [(key, True), (key, False)]
    [remembered] = (tmp_path / "home" / "lockstep" / "digests").iterdir()
    remembered.write_bytes(remembered.read_bytes()[:-16] + bytes(8) + remembered.read_bytes()[-8:])
    assert [start(), start()] == [(key, True), (key, False)]
    end_with(path, 1)
    assert start() == (saved_state.model_key(path), True) != (key, True)


def mapped_row(path):
    """As an editor holds it, with its page dirty."""
    [tensor] = [t for t in gguf.GGUFReader(path, "r+").tensors if t.name == EMBEDDING]
    row = tensor.data[PROMPT[1]]
    row *= 1
    return row


@pytest.mark.parametrize("is_held_first", [True, False])
def test_an_edit_through_a_mapping_is_seen(model, right, is_held_first):
    row = mapped_row(model) if is_held_first else None
    with serve(model) as server:
        row = row if is_held_first else mapped_row(model)
        assert bits(server) == right
        row *= -1
        assert "changed while it was in use" in refusal(server)


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_a_model_in_memory_is_read_in(model, right, in_memory):
    path = shutil.copyfile(model, in_memory / "m.gguf")
    row = mapped_row(path)
    with serve(path) as server:
        row *= -1
        assert bits(server) == right


def test_no_digest_outlives_an_edit_through_a_mapping(model, cache, in_memory, tmp_path):
    on_disk = with_table(model, 16)
    rows = {path: mapped_row(path) for path in (on_disk, shutil.copy(on_disk, in_memory))}
    time.sleep(SETTLED_SECONDS)
    for path, row in rows.items():
        for _ in range(2):
            with serve(path, *cache) as server:
                assert saved_key(server, tmp_path) == saved_state.model_key(path)
            row *= -1


def test_a_file_that_changes_during_the_load_is_loaded_again(model, right):
    path = with_table(model, 1000)
    with serve(path, wait=False, env={"XDG_CACHE_HOME": os.devnull}) as server:
        wait_for(lambda: read_mib(server) > 10, "the load")
        server.process.send_signal(signal.SIGSTOP)
        is_too_late = read_mib(server) >= 1000
        shutil.copyfile(model, path)
        server.process.send_signal(signal.SIGCONT)
        if is_too_late:
            pytest.skip("the load was over before it could be disturbed")
        server.wait_for_log("changed while it was being loaded(.|\n)*Ready")
        assert bits(server) == right


@pytest.mark.heavy
def test_a_large_mapped_model_serves_while_it_is_hashed(model, right, cache, tmp_path):
    path = with_table(model, 1100)
    with serve(path, *cache) as server:
        assert "in the background" in server.log()
        assert bits(server) == right
    with serve(path, *cache) as server:
        assert "in the background" not in server.log() and n_cached(server) > 0

    end_with(path, float("nan"))
    time.sleep(SETTLED_SECONDS)
    env = {"XDG_CACHE_HOME": str(tmp_path / "home")}
    with serve(path, env=env) as server:
        server.wait_for_log("holds NaN")
        assert "v.table.weight holds NaN" in refusal(server)
    with pytest.raises(AssertionError, match="the server exited(.|\n)*holds NaN"):
        serve(path, env=env)
