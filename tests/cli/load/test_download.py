"""-hf, against a hub on loopback."""

import json
import os
import pty
import subprocess

import gguf
import pytest
from support.drafter_files import as_gguf
from support.mock_hub import REPO
from support.places import LOCKSTEP
from support.tiny_drafters import tiny_drafter

RUN = ["run", "-p", "Hello", "-n", "8", "-s", "1", "--ignore-eos"]


def test_a_model_is_downloaded_once_and_updated_on_request(lockstep, model, hub, env):
    assert REPO in lockstep(*RUN, "-hf", REPO, "--offline", env=env, status=1).stderr
    assert hub.requests == []

    first = lockstep(*RUN, "-hf", f"{REPO}:Q4_0", env=env)
    assert first.stdout == lockstep(*RUN, "-m", model, "--quant", "Q4_0").stdout
    assert "downloading model.safetensors: 100% of" in first.stderr and "\r" not in first.stderr

    hub.publish(hub.files | {"config.json": hub.files["config.json"] + b"\n"})
    second = lockstep(*RUN, "-hf", f"{REPO}:Q4_0", env=env)
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert "config.json" in lockstep(*RUN, "-hf", REPO, "--hf-update", env=env).stderr


def publish_pair(hub, tmp_path, kind, target, name):
    pair = as_gguf(tiny_drafter(kind, target), tmp_path)
    model = pair.target.read_bytes()
    drafter = pair.drafter.read_bytes() if pair.drafter else b"not to be fetched"
    hub.publish({"m-Q4_K_M.gguf": model + bytes(32), "m-Q8_0.gguf": model, name: drafter})


def downloaded(hub):
    return [name for name, _ in hub.downloads()]


@pytest.mark.parametrize("flags", [[], ["-hfd", REPO]])
@pytest.mark.parametrize(
    ("kind", "target", "spec_type", "name"),
    [
        ("assistant", "gemma4", "draft-mtp", "mtp-m.gguf"),
        ("dflash", "qwen3", "suffix,dflash:n_max=3", "dflash-m-F32.gguf"),
    ],
)
def test_the_drafter_beside_a_model_is_fetched(
    lockstep, hub, env, tmp_path, kind, target, spec_type, name, flags
):
    publish_pair(hub, tmp_path, kind, target, name)
    plain = lockstep(*RUN, "-hf", f"{REPO}:Q8_0", env=env)
    command = [*RUN, "-hf", f"{REPO}:Q8_0", "--spec-type", spec_type, *flags]
    assert "not cached" in lockstep(*command, "--offline", env=env, status=1).stderr
    assert downloaded(hub) == ["m-Q8_0.gguf"]

    assert lockstep(*command, env=env).stdout == plain.stdout
    assert downloaded(hub) == ["m-Q8_0.gguf", name]
    n_requests = len(hub.requests)
    lockstep(*command, env=env)
    lockstep(*command, "--offline", env=env)
    assert len(hub.requests) == n_requests


def test_only_a_kind_that_the_model_lacks_is_looked_for(lockstep, hub, env, tmp_path):
    publish_pair(hub, tmp_path, "mtp", "qwen35", "mtp-m.gguf")
    lockstep(*RUN, "-hf", REPO, "--spec-type", "draft-mtp", env=env)
    failure = lockstep(*RUN, "-hf", REPO, "--spec-type", "eagle3", env=env, status=1).stderr
    assert "eagle3 needs a drafter's file" in failure and "has no eagle3-*.gguf" in failure
    assert downloaded(hub) == ["m-Q4_K_M.gguf"]


def test_a_folder_with_a_mask_embedding_is_refused(lockstep, hub, env):
    pair = tiny_drafter("dflash", "qwen3")
    files = {path.name: path.read_bytes() for path in pair.drafter.iterdir()}
    hub.publish(files | {"mask_embedding.pt": b"PK"})
    log = lockstep(*RUN, "-m", pair.target, "-hfd", REPO, env=env, status=1).stderr
    assert "mask_embedding.pt cannot be read: use a GGUF" in log


def header(tmp_path, architecture, kind="model"):
    writer = gguf.GGUFWriter(tmp_path / "header.gguf", architecture)
    writer.add_type(kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return (tmp_path / "header.gguf").read_bytes()


@pytest.mark.parametrize(
    ("architecture", "kind", "message"),
    [
        ("mamba", "model", 'architecture "mamba" is not supported'),
        ("llama", "adapter", "is an adapter"),
        ("dflash-draft", "model", "is a drafter"),
    ],
)
def test_a_gguf_that_would_not_run_is_refused_at_its_start(
    lockstep, hub, env, tmp_path, architecture, kind, message
):
    hub.publish({"m.gguf": header(tmp_path, architecture, kind) + bytes(8 << 20)})
    for _ in range(2):
        assert message in lockstep(*RUN, "-hf", REPO, env=env, status=1).stderr
    [blob] = tmp_path.glob("hub/*/blobs/*")
    assert blob.stat().st_size < 2 << 20 and downloaded(hub) == ["m.gguf"]


def test_a_split_model_is_refused_at_its_first_part(lockstep, hub, env, tmp_path):
    first = "m-00001-of-00002.gguf"
    hub.publish({first: header(tmp_path, "mamba"), "m-00002-of-00002.gguf": b"weights"})
    for _ in range(2):
        assert '"mamba" is not' in lockstep(*RUN, "-hf", REPO, env=env, status=1).stderr
    assert downloaded(hub) == [first]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, '"mamba" is not supported'),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
    ],
)
def test_a_folder_that_would_not_run_brings_only_its_config(lockstep, hub, env, settings, message):
    config = json.loads(hub.files["config.json"]) | settings
    hub.publish(hub.files | {"config.json": json.dumps(config).encode()})
    assert message in lockstep(*RUN, "-hf", REPO, env=env, status=1).stderr
    assert downloaded(hub) == ["config.json"]


def test_a_terminal_gets_a_bar(env):
    screen, terminal = pty.openpty()
    command = [LOCKSTEP, *RUN, "-hf", REPO]
    subprocess.run(command, env=os.environ | env, stderr=terminal, check=True, timeout=300)
    os.set_blocking(screen, False)
    with open(screen, "rb") as reader:
        shown = reader.read()
    os.close(terminal)
    assert b"\rmodel.safetensors        [####################] 100%" in shown
