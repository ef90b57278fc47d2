"""Reading and writing GGUF: whole files, split files, and damaged ones."""

import os
import random
import struct
import subprocess

import gguf
import numpy as np
import pytest
from support.model_tools import convert, facts, refusal, rewrite_gguf, run, tensors_of
from support.places import llama_cpp, tool
from support.tiny_models import tiny_model

Value = gguf.GGUFValueType


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return convert(tiny_model("qwen3"), tmp_path_factory.mktemp("gguf") / "whole.gguf")


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def header(n_tensors=0, n_keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, n_tensors, n_keys)


def key(name, kind, payload):
    return text(name) + struct.pack("<I", kind) + payload


def tensor(dims=(32,), kind=0, offset=0, name="t"):
    return text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)


ROOM = bytes(200)
DAMAGED = {
    "the file is empty": b"",
    "a web page": b"\n<!DOCTYPE html><html><body>Not found</body></html>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "not a GGUF file": b"PK\x03\x04" + ROOM,
    "ends inside its header": b"GGUF\x03",
    "version 1 is not supported": header(version=1),
    "big-endian": header(version=3 << 24),
    "18446744073709551615 tensors do not fit": header(n_tensors=2**64 - 1) + ROOM,
    "9223372036854775808 keys do not fit": header(n_keys=2**63) + ROOM,
    "bytes of text do not fit": header(0, 1) + struct.pack("<Q", 2**64 - 1) + ROOM,
    "key k: 2305843009213693952 items": header(0, 1) + key("k", 9, struct.pack("<IQ", 10, 2**61)),
    "key k: unknown value type 13": header(0, 1) + key("k", 13, ROOM),
    "array of arrays": header(0, 1) + key("k", 9, struct.pack("<IQ", 9, 1)) + ROOM,
    "key k appears twice": header(0, 2) + 2 * key("k", 0, b"\1"),
    "general.alignment cannot be 0": header(0, 1) + key("general.alignment", 4, bytes(4)),
    "tensor t appears twice": header(2) + 2 * tensor() + ROOM,
    "tensor t has 5 dimensions": header(1) + tensor((1,) * 5) + ROOM,
    "impossible dimension of 0": header(1) + tensor((32, 0)) + ROOM,
    "impossible dimension of 4294967296": header(1) + tensor((2**32, 2**32)) + ROOM,
    "Q4_K comes in blocks of 256": header(1) + tensor(kind=12) + ROOM,
    "TQ1_0 is not supported; download the model as Q2_0": header(1) + tensor(kind=34) + ROOM,
    "IQ4_KS, a type of ik_llama.cpp, is not supported": header(1) + tensor(kind=144) + ROOM,
    "Q4_0_4_4, which llama.cpp has withdrawn": header(1) + tensor(kind=31) + ROOM,
    "I2_S or llama.cpp's withdrawn IQ4_NL_4_4": header(1) + tensor(kind=36) + ROOM,
    "type 4000000000 is unknown": header(1) + tensor(kind=4_000_000_000) + ROOM,
    "tensor t lies past the end": header(1) + tensor(offset=2**64 - 32) + ROOM,
    "tensor t is misplaced at offset 4": header(1) + tensor(offset=4) + ROOM,
    "tensor u is misplaced at offset 0": header(2) + tensor() + tensor(name="u") + ROOM,
    "split.count is 2": header(0, 1) + key("split.count", 2, b"\2\0"),
    "general.architecture is missing": header(version=2),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_named_with_the_cause(cause, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(DAMAGED[cause])
    message = refusal(path)
    assert message.startswith(f"{path}: ") and cause in message.removeprefix(str(path))


def test_a_download_cut_anywhere_is_called_incomplete(whole, tmp_path):
    data = whole.read_bytes()
    for length in [3, 20, 100, 1000, 5000, 10000, 11000, len(data) // 2, len(data) - 1]:
        (tmp_path / "cut.gguf").write_bytes(data[:length])
        assert "incomplete" in refusal(tmp_path / "cut.gguf"), length


def test_changed_header_bytes_never_crash_the_reader(whole, tmp_path):
    no_tokens = {f"tokenizer.ggml.{name}": None for name in ["tokens", "merges", "token_type"]}
    path = rewrite_gguf(whole, tmp_path / "model.gguf", no_tokens)
    data, header_bytes = path.read_bytes(), gguf.GGUFReader(path).data_offset
    rng = random.Random(0)
    statuses = set()
    for _ in range(150):
        changed = bytearray(data)
        changed[rng.randrange(header_bytes)] = rng.choice([0, 1, 0x7F, 0xFF])
        path.write_bytes(changed)
        command = [tool("format_tool"), "open", path]
        statuses.add(subprocess.run(command, capture_output=True).returncode)
    assert statuses == {0, 2}


def test_every_value_type_survives_reading_and_writing(whole, tmp_path):
    samples = {
        **{Value.UINT8: 255, Value.INT8: -128, Value.UINT16: 65535, Value.INT16: -2},
        **{Value.UINT32: 2**32 - 1, Value.INT32: -(2**31), Value.UINT64: 2**64 - 1},
        **{Value.INT64: -(2**63), Value.FLOAT32: 0.25, Value.FLOAT64: 0.1, Value.BOOL: True},
        Value.STRING: "é" * 40000,
    }
    keys = {f"one.{kind.name}": (value, kind, None) for kind, value in samples.items()}
    keys |= {
        f"many.{kind.name}": ([value] * 3, Value.ARRAY, kind) for kind, value in samples.items()
    }
    source = rewrite_gguf(whole, tmp_path / "source.gguf", keys)
    fields = gguf.GGUFReader(convert(source, tmp_path / "copy.gguf")).fields
    for name, (value, kind, item_kind) in keys.items():
        assert fields[name].contents() == value
        assert fields[name].types == ([kind] if item_kind is None else [kind, item_kind])


def test_a_file_type_that_is_no_number_is_replaced(whole, tmp_path):
    source = rewrite_gguf(whole, tmp_path / "source.gguf", {"general.file_type": "F32"})
    fields = gguf.GGUFReader(convert(source, tmp_path / "copy.gguf", "Q8_0")).fields
    assert fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q8_0


def test_a_custom_alignment_is_honoured(whole, tmp_path):
    source = rewrite_gguf(whole, tmp_path / "source.gguf", alignment=4096)
    assert convert(source, tmp_path / "copy.gguf").read_bytes() == whole.read_bytes()


@pytest.fixture
def parts(whole, tmp_path):
    options = ["--split-max-tensors", 12, "--no-tensor-first-split"]
    run(llama_cpp("llama-gguf-split"), *options, whole, tmp_path / "m")
    paths = sorted(tmp_path.glob("m-*.gguf"))
    assert len(paths) == 3
    return paths


def test_any_part_of_a_split_file_opens_the_whole(parts, whole, tmp_path):
    for part in parts:
        assert facts(part) == facts(whole)
        assert convert(part, tmp_path / "joined.gguf").read_bytes() == whole.read_bytes()


def test_a_missing_swapped_or_renamed_part_is_named(parts, tmp_path):
    renamed = parts[2].rename(tmp_path / "other.gguf")
    assert f"{parts[2]}: part 3 of 3 is missing" in refusal(parts[0])
    assert "must end in -00003-of-00003.gguf" in refusal(renamed)
    renamed.replace(parts[1])
    assert f"{parts[1]}: it does not hold part 2 of 3" in refusal(parts[0])


def test_a_failed_conversion_leaves_the_old_file_and_nothing_else(whole, tmp_path):
    name = "blk.1.ffn_up.weight"
    weights = np.array(tensors_of(whole)[name].data)
    weights[7, 3] = np.nan
    source = rewrite_gguf(whole, tmp_path / "source.gguf", tensors={name: weights})
    out = tmp_path / "out.gguf"
    out.write_text("old")
    result = run(tool("format_tool"), "convert", source, out, "Q8_0", status=2)
    assert f"row 7 of tensor {name} holds NaN" in result.stderr.decode()
    assert out.read_text() == "old" and set(tmp_path.iterdir()) == {source, out}


def test_a_pipe_is_not_replaced(whole, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    result = run(tool("format_tool"), "convert", whole, tmp_path / "pipe", status=2)
    assert b"not a regular file" in result.stderr and (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("kind", [None, "gpt2", "llama3"])
def test_running_out_of_memory_anywhere_is_an_error(kind, whole, tmp_path):
    source = whole if kind is None else tiny_model(kind)
    n_failures = int(run(tool("format_tool"), "starve", source, tmp_path / "out", "Q8_0").stdout)
    assert n_failures > 20 and list(tmp_path.iterdir()) == [tmp_path / "out"]
    assert (tmp_path / "out").read_bytes() == convert(source, tmp_path / "fed", "Q8_0").read_bytes()
