"""A model as a bare argument, and as an address that was copied from the hub's pages."""

import json
import os
import re
import subprocess
import urllib.request

import pytest
from support.mock_hub import REPO
from support.places import LOCKSTEP

RUN = ["run", "-p", "Hello", "-n", "8", "-s", "1", "--ignore-eos"]
PAGE = f"https://huggingface.co/{REPO}"
GGUFS = ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "Q8_0/m-Q8_0.gguf", "a b/m+ü#.gguf"]


@pytest.fixture(scope="module")
def gguf_file(lockstep, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.gguf"
    lockstep("convert", model, "-o", path)
    return path


@pytest.fixture(scope="module")
def reply(lockstep, model):
    return lockstep(*RUN, "-m", model).stdout


@pytest.fixture
def ggufs(hub, gguf_file):
    hub.publish(hub.files | dict.fromkeys(GGUFS, gguf_file.read_bytes()))


def downloaded(hub):
    return [name for name, _ in hub.downloads()]


def test_every_command_takes_a_bare_model(lockstep, model, gguf_file, reply, tmp_path):
    assert lockstep(*RUN, model).stdout == lockstep("run", gguf_file, *RUN[1:]).stdout == reply
    assert "tg2" in lockstep("bench", gguf_file, "-p", 0, "-n", 2, "-r", 1).stdout
    (tmp_path / "text").write_text("one two three " * 20)
    assert "PPL" in lockstep("perplexity", model, "-f", tmp_path / "text", "-c", 16).stdout


@pytest.mark.parametrize("is_local", [True, False])
def test_serve_takes_one_in_place_of_the_variables(gguf_file, env, is_local):
    command = [LOCKSTEP, "serve", gguf_file if is_local else PAGE, "--port", "0", "-c", "64"]
    env = os.environ | env | {"LLAMA_ARG_MODEL": "absent.gguf", "LLAMA_ARG_HF_REPO": "a/b"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(re.search(r"http\S+", line)[0] for line in server.stdout if "Ready" in line)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            [listed] = json.load(opener.open(f"{url}/v1/models"))["data"]
        finally:
            server.terminate()
    assert listed["id"] == ("model.gguf" if is_local else REPO)


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        (PAGE, GGUFS[0]),
        (f"{PAGE}/", GGUFS[0]),
        (f"{PAGE}.git", GGUFS[0]),
        (f"{PAGE}/tree/main/", GGUFS[0]),
        (f"{PAGE}?library=x#usage", GGUFS[0]),
        (f"{PAGE}?show_file_info=Q8_0%2Fm-Q8_0.gguf", GGUFS[2]),
        (f"hf.co/{REPO}:Q8_0", GGUFS[2]),
        (f"HTTPS://HF.co/{REPO}/blob/main/m-Q8_0.gguf", GGUFS[1]),
        (f"{PAGE}/resolve/main/Q8_0/m-Q8_0.gguf?download=true", GGUFS[2]),
        (f"{PAGE}/tree/main/Q8_0", GGUFS[2]),
        (f"{PAGE}/tree/main/a%20b/", GGUFS[3]),
        (f"{PAGE}/blob/main/a%20b/m+%C3%BC%23.gguf", GGUFS[3]),
        (f"MIRROR/{REPO}/blob/main/m-Q8_0.gguf", GGUFS[1]),
        (f"{PAGE}/blob/main/model.safetensors", "model.safetensors"),
    ],
)
def test_an_address_brings_what_it_shows(lockstep, hub, env, ggufs, reply, url, wanted):
    url = url.replace("MIRROR", hub.url)
    assert lockstep(*RUN, url, env=env).stdout == reply
    assert [name for name in downloaded(hub) if name.endswith((".gguf", "tensors"))] == [wanted]
    hub.requests.clear()
    assert lockstep(*RUN, url, env=env).stdout == reply and hub.requests == []


def test_a_subfolder_of_safetensors_is_checked_and_loaded(lockstep, hub, env, reply):
    files = {f"{folder}/{name}": data for name, data in hub.files.items() for folder in "ab"}
    hub.publish(files | {"b/config.json": b'{"model_type": "mamba"}'})
    assert "mamba" in lockstep(*RUN, f"{PAGE}/tree/main/b", env=env, status=1).stderr
    assert "lacks c/" in lockstep(*RUN, f"{PAGE}/tree/main/c", env=env, status=1).stderr
    assert downloaded(hub) == ["b/config.json"]
    assert lockstep(*RUN, f"{PAGE}/tree/main/a", env=env).stdout == reply


@pytest.mark.parametrize(
    "line",
    [
        "run -p a -n 1 -m URL",
        "run -p a -n 1 -hf URL",
        "run -p a -n 1 MODEL -md URL",
        "run -p a -n 1 MODEL -hfd URL",
        "bench -p 0 -n 2 -r 1 -m URL,MODEL",
        "convert URL OUT",
    ],
)
def test_each_flag_for_a_model_takes_an_address(lockstep, model, hub, env, ggufs, tmp_path, line):
    line = line.replace("URL", f"{PAGE}/blob/main/{GGUFS[1]}").replace("OUT", f"{tmp_path}/out")
    lockstep(*[word.replace("MODEL", str(model)) for word in line.split()], env=env)
    assert downloaded(hub) == [GGUFS[1]]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"{PAGE}/tree/v2", 'not the revision "v2"'),
        (f"{PAGE}/blob/{'a' * 40}/m.gguf", 'not the revision "aaaa'),
        (f"{PAGE}/resolve/refs%2Fpr%2F1/m.gguf", 'not the revision "refs/pr/1"'),
        (f"{PAGE}/commit/abc", 'not the revision "abc"'),
        (f"{PAGE}/blob/main/README.md", '"README.md" is not a GGUF'),
        (f"{PAGE}/blob/main/m.gguf%00", "%00"),
        (f"{PAGE}/discussions/1", "not the page of a model"),
        ("https://huggingface.co/owner", "not the page of a model"),
        (f"MIRROR0/{REPO}", "not an address on the Hugging Face hub"),
    ],
)
def test_an_address_that_cannot_be_honoured_is_refused(lockstep, hub, env, url, message):
    assert message in lockstep(*RUN, url.replace("MIRROR", hub.url), env=env, status=2).stderr
    assert hub.requests == []


def test_a_path_that_exists_is_never_an_address(
    lockstep, hub, env, gguf_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hf.co/a").mkdir(parents=True)
    (tmp_path / "hf.co/a/m.gguf").symlink_to(gguf_file)
    lockstep(*RUN, "-m", "hf.co/a/m.gguf", env=env)
    assert hub.requests == []


def test_a_repositorys_name_in_place_of_a_path_gets_a_hint(lockstep, model, hub, env):
    def failure(*args):
        return lockstep(*RUN, *args, env=env, status=1).stderr

    assert f"use -hf {REPO}" in failure("-m", REPO)
    assert f"use -hf {REPO}:Q8_0" in failure(f"{REPO}:Q8_0")
    assert f"use -hfd {REPO}" in failure(model, "-md", REPO)
    assert "-hf" not in failure("-m", "models/absent.gguf")
    assert hub.requests == []
