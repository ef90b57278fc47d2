"""Whichever file of a model or a drafter is damaged, the message names it and the cause."""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.drafter_files import as_gguf
from support.model_tools import convert, rewrite_gguf
from support.server import Server
from support.tiny_drafters import Pair, add_shard, tiny_drafter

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


def put_nan(folder, name):
    tensors = load_file(folder / "model.safetensors")
    tensors[name][7:9, 3] = np.nan
    save_file(tensors, folder / "model.safetensors")


@each_role
def test_a_nan_weight_is_logged_once_and_only_the_models_fails_a_request(folders, role):
    folder = getattr(folders, role)
    put_nan(folder, "model." * (role == "target") + "layers.1.mlp.up_proj.weight")
    with Server(*flags(folders)) as server:
        status, reply = server.request("POST", "/completion", {"prompt": "Hi", "n_predict": 4})
        [line] = re.findall("warning: (.*NaN.*)", server.log())
    assert re.match(rf"{folder}: row [78] of tensor blk\.1\.ffn_up\.weight holds NaN", line)
    assert status == (500 if role == "target" else 200)
    assert role == "drafter" or f"{folder} may be damaged" in reply["error"]["message"]


def test_a_folder_that_windows_saved_is_the_same_model(folders, tmp_path):
    add_shard(folders.target, {})
    clean = convert(folders.target, tmp_path / "clean.gguf").read_bytes()
    for path in folders.target.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
        path.write_text(text, encoding="utf-8-sig")
    assert convert(folders.target, tmp_path / "saved.gguf").read_bytes() == clean
