"""Whichever file of a model or a drafter is damaged, the message names it and the cause."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.drafter_files import as_gguf
from support.model_tools import convert, rewrite_gguf
from support.tiny_drafters import Pair, add_shard, tiny_drafter
from support.tiny_models import tiny_model

DOWNLOADS = {
    "the file is empty": b"",
    "a web page": b"<!DOCTYPE html>\n<html>502 Bad Gateway</html>",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "a server's error message": b"Entry not found",
}
each_role = pytest.mark.parametrize("role", Pair._fields)


@pytest.fixture
def folders(tmp_path):
    pair = tiny_drafter("dflash", "qwen3")._asdict()
    return Pair(**{role: shutil.copytree(path, tmp_path / role) for role, path in pair.items()})


def flags(pair):
    return ["-m", pair.target, "-md", pair.drafter, "-t", 1, "-c", 256]


@pytest.fixture
def refusal(lockstep):
    def run(pair):
        [line] = re.findall("error: (.*)", lockstep("run", *flags(pair), status=1).stderr)
        return line

    return run


def check_downloads(refusal, pair, path):
    whole = path.read_bytes()
    cut = "the text ends|end of the text" if path.suffix == ".json" else "download is incomplete"
    for cause, content in (DOWNLOADS | {cut: whole[: len(whole) * 3 // 4]}).items():
        path.write_bytes(content)
        assert re.match(f"{path}: .*({cause}|not closed)", refusal(pair))
    path.write_bytes(whole)


@each_role
def test_a_gguf(refusal, folders, role, tmp_path):
    pair = as_gguf(folders, tmp_path)
    path = getattr(pair, role)
    check_downloads(refusal, pair, path)

    key = "qwen3" if role == "target" else "dflash"
    other = rewrite_gguf(path, tmp_path / "other.gguf", {f"{key}.feed_forward_length": 64})
    assert re.match(f"{other}: .* metadata calls for", refusal(pair._replace(**{role: other})))

    part = rewrite_gguf(path, tmp_path / "m-00001-of-00002.gguf", {"split.no": 0, "split.count": 2})
    missing = tmp_path / "m-00002-of-00002.gguf"
    assert refusal(pair._replace(**{role: part})) == f"{missing}: part 2 of 2 is missing"


@each_role
def test_a_folder(refusal, folders, role):
    folder = getattr(folders, role)
    add_shard(folder, {})
    for path in sorted(set(folder.iterdir()) - {folder / "model-2.safetensors"}):
        check_downloads(refusal, folders, path)

    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 64}))
    assert re.match(f"{folder}: .* metadata calls for", refusal(folders))

    (folder / "model-1.safetensors").unlink()
    assert refusal(folders) == f"{folder / 'model-1.safetensors'}: this shard is missing"


@each_role
@pytest.mark.parametrize("quant", [[], ["--quant", "Q8_0"]])
def test_a_nan_weight_stops_the_start(lockstep, folders, role, quant):
    path = getattr(folders, role) / "model.safetensors"
    tensors = load_file(path)
    tensors["model." * (role == "target") + "layers.1.mlp.up_proj.weight"][7, 3] = np.nan
    save_file(tensors, path)
    log = lockstep("serve", *flags(folders), *quant, "--port", 0, status=1).stderr
    assert f"{path.parent}: row 7 of tensor blk.1.ffn_up.weight holds NaN" in log
    assert "Ready" not in log


@pytest.mark.parametrize("name", ["token_embd.weight", "blk.0.attn_norm.weight", "output.weight"])
def test_so_does_an_infinite_value_or_scale_whether_mapped_or_read(lockstep, name, tmp_path):
    path = convert(tiny_model("qwen3moe"), tmp_path / "m.gguf", "Q8_0")
    [tensor] = [t for t in gguf.GGUFReader(path, "r+").tensors if t.name == name]
    if tensor.data.ndim == 1:
        tensor.data[5] = -np.inf
    else:
        tensor.data[-1, 34:36] = np.array([np.inf], np.float16).view(np.uint8)
    log = lockstep("run", "-m", path, "-p", "a", status=1).stderr
    assert re.search(rf"{path}: row \d+ of tensor {name} holds NaN or infinity", log)


def test_a_folder_that_windows_saved_is_the_same_model(folders, tmp_path):
    add_shard(folders.target, {})
    clean = convert(folders.target, tmp_path / "clean.gguf").read_bytes()
    for path in folders.target.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
        path.write_text(text, encoding="utf-8-sig")
    assert convert(folders.target, tmp_path / "saved.gguf").read_bytes() == clean
