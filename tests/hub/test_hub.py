"""Downloads, against a mock hub. The official client checks that the cache is shared."""

import filecmp
import json
import os
import random
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from support.mock_hub import REPO, MockHub, blob_name
from support.places import hub_folder, tool

WEIGHTS = random.Random(1).randbytes(300_000)
GGUF = {"m-Q4_K_M.gguf": WEIGHTS}
SETTINGS = {
    "config.json": b"{}",
    "tokenizer.json": b"{ }",
    "tokenizer_config.json": b"{  }",
    "chat_template.jinja": b"",
}
FOLDER = SETTINGS | {"model.safetensors": WEIGHTS}
QUANTS = [
    "a-imatrix-Q8_0.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-IQ2_K.gguf",
    "m-Q2_K.gguf",
    "m-Q4_K_M.gguf",
    "m.q8_0.gguf",
    "a-mmproj-F16.gguf",
    "dflash-m-Q4_K_M.gguf",
    "eagle3-m-F16.gguf",
    "m+ü #1?-Q6_K.gguf",
]


class Result:
    def __init__(self, process):
        out, self.errors = process.communicate()
        assert process.returncode in (0, 1), self.errors
        lines = [line.split(" ", 1) for line in out.splitlines()]
        self.progress = [rest.split(" ", 2) for kind, rest in lines if kind == "progress"]
        self.quant = dict(lines).get("quant")
        self.path = Path(dict(lines)["path"]) if process.returncode == 0 else None


class User:
    """Someone with an empty home folder, who knows only the mock hub."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / ".cache/huggingface/hub/models--owner--repo"
        self.env = {name: text for name, text in os.environ.items() if "SAN_OPTIONS" in name}
        self.env |= {"HOME": str(home), "HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_XET": "1"}

    def start(self, tag="", *mode, repo=REPO, **env):
        return subprocess.Popen(
            [tool("hub_tool"), repo + tag, *mode],
            env=self.env | {name: str(text) for name, text in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def fetch(self, *args, **options):
        result = Result(self.start(*args, **options))
        assert result.path is not None, result.errors
        return result

    def failure(self, *args, **options):
        result = Result(self.start(*args, **options))
        assert result.path is None
        return result.errors

    def official_client(self, code):
        script = f"import huggingface_hub as hf; REPO = {REPO!r}; print({code})"
        env = self.env | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        return subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip()

    def leave_partial(self, content):
        (self.cache / "blobs").mkdir(parents=True)
        (self.cache / "blobs" / f"{blob_name('.gguf', WEIGHTS)}.incomplete").write_bytes(content)


@pytest.fixture
def hub():
    with MockHub() as server:
        server.publish(GGUF)
        yield server


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


@pytest.mark.parametrize(
    ("tag", "left_out", "wanted"),
    [
        ("", [], "m-Q4_K_M.gguf"),
        (":latest", ["m-Q4_K_M.gguf"], "m.q8_0.gguf"),
        ("", ["m-Q4_K_M.gguf", "m.q8_0.gguf", "m+ü #1?-Q6_K.gguf"], "m-BF16.gguf"),
        (":F16", [], "m-F16.gguf"),
        (":bf16", [], "m-BF16.gguf"),
        (":Q2_K", [], "m-Q2_K.gguf"),
        (":Q6_K", [], "m+ü #1?-Q6_K.gguf"),
        (":m-F16.gguf", [], "m-F16.gguf"),
    ],
)
def test_the_tag_picks_one_file(hub, user, tag, left_out, wanted):
    hub.publish({name: name.encode() for name in QUANTS if name not in left_out})
    hub.page_size = 3
    result = user.fetch(tag)
    assert (result.path.name, result.path.read_text(), result.quant) == (wanted, wanted, None)
    assert hub.downloads() == [(wanted, None)]


@pytest.mark.parametrize(
    ("tag", "wanted", "others"),
    [
        (":Q8_0", "m-q8_0.gguf", "m-bf16_q8_0.gguf m-f16-q8_0.gguf"),
        ("", "m-q8_0.gguf", "m-bf16_q8_0.gguf m-bf16.gguf"),
        (":Q8_0", "m_q8_0.gguf", "m_f16.gguf"),
        (":bf16_q8_0", "m-bf16_q8_0.gguf", "m-bf16.gguf m-q8_0.gguf"),
        (":BF16", "m-bf16.gguf", "m-bf16-q4_k.gguf"),
        (":Q4_K_M", "m-q4_k_m.gguf", "m-UD-Q4_K_M.gguf UD-Q4_K_M/m.gguf a/m-q4_k_m.gguf"),
        (":UD-Q4_K_M", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"),
        (":Q4_K_XL", "m-UD-Q4_K_XL.gguf", "m-Q4_K_M.gguf"),
        ("", "m-q5_0.gguf", "a-dflash-q4_k_m.gguf a-q4_k_m.DSpark.gguf a_EAGLE3_q8_0.gguf"),
        ("", "m-q5_0.gguf", "a-MMPROJ-q8_0.gguf mmproj/a-q8_0.gguf a.imatrix.gguf a/mtp/a.gguf"),
        ("", "m-q5_0.gguf", "a-LoRA-q8_0.gguf a-q8_0-draft.gguf eagle/a.gguf a-assistant.gguf"),
        (":Q8_0", "m-large-q8_0.gguf", "a-mtp-q8_0.gguf a-imatrix-q8_0.gguf"),
        (":Q8_0", "m-MTP-q8_0.gguf", "m-q8_0.gguf"),  # the larger, so its head is inside
        (":Q8_0", "m-q8_0-imatrix.gguf", "m-imatrix.gguf"),
        ("", "m-lora-q4_k_m.gguf", "m-lora-f16.gguf m-lora-draft-q4_k_m.gguf"),
        (":lora-q8_0", "m-lora-q8_0.gguf", "m-q8_0.gguf"),
        (":Q4_K_M", "m-LoRA-merged.Q4_K_M.gguf", "ggml-model-f16.gguf"),
        ("", "m-LoRA-merged.Q4_K_M.gguf", "ggml-model-f16.gguf"),
        ("", "m-LoRA-merged.Q4_K_M.gguf", "m-f16.gguf a-lora-q4_k_m.gguf"),
        ("", "Code-Assistant-Q4_K_M.gguf", "ggml-model-f16.gguf"),
        ("", "ggml-model-f16.gguf", "a-lora-f16.gguf"),
        ("", f"ggml-model-{'large' * 30}-f16.gguf", "a-lora-q8_0.gguf"),
        ("", "beagle-flora-q4_k_m.gguf", "m-q8_0.gguf"),
    ],
)
def test_a_model_is_told_from_files_with_like_names(hub, user, tag, wanted, others):
    hub.publish({name: name.encode() for name in [wanted, *others.split()]})
    assert user.fetch(tag).path.read_text() == wanted
    hub.requests.clear()
    assert user.fetch(tag).path.read_text() == wanted and hub.requests == []


@pytest.mark.parametrize(
    ("tag", "other"), [(":Q8_0", "m-draft-q8_0.gguf"), (":F16", "m-f16-q8_0.gguf")]
)
def test_no_other_file_stands_in_for_a_missing_quant(hub, user, tag, other):
    hub.publish(GGUF | {other: b"other"})
    assert "no file matches" in user.failure(tag)


@pytest.mark.parametrize(
    ("words", "wanted", "others"),
    [
        ("drafter", "a-dflash-q4_k_m.gguf", "a-dflash-bf16.gguf"),
        ("draft-model", "a-dflash-q4_k_m.gguf", "a-dflash-bf16.gguf"),
        ("drafter", "a-draft-q4_k_m.gguf", "a-draft-f16.gguf"),
        ("drafter mtp", "a-assistant-q8_0.gguf", "a-assistant-f16.gguf"),
        ("draft-model", "m-draft-q8_0.gguf", "m-q4_k_m.gguf"),
        ("companion dflash", "m-q8_0-DFlash.gguf", "m-q4_k_m.gguf"),
        ("companion mtp", "m-mtp-q8_0.gguf", "m-q4_k_m.gguf"),
    ],
)
def test_a_drafter_is_found_wherever_its_name_says_so(hub, user, words, wanted, others):
    hub.publish({name: name.encode() for name in [wanted, others]})
    assert user.fetch("", *words.split()).path.read_text() == wanted


def test_a_cached_mixed_quant_serves_only_without_the_hub(hub, user):
    hub.publish({"m-bf16_q8_0.gguf": b"mixed", "m-q8_0.gguf": b"plain"})
    mixed = user.fetch(":m-bf16_q8_0.gguf").path
    result = user.fetch(":Q8_0", "offline")
    assert result.path == mixed and f"using the cached {mixed}" in result.errors
    assert user.fetch(":Q8_0").path.read_bytes() == b"plain"


def test_a_file_named_as_a_drafter_is_chosen_only_as_one(hub, user):
    hub.publish({name: name.encode() for name in ["mtp-m-F16.gguf", "mtp-m-Q8_0.gguf"]})
    assert "has no GGUF or safetensors model" in user.failure()
    assert user.fetch("", "drafter").path.name == "mtp-m-Q8_0.gguf"
    assert user.fetch(":F16", "drafter").path.name == "mtp-m-F16.gguf"


WITH_DRAFTERS = [
    "MTP/m-BF16-MTP.gguf",
    "MTP/m-Q8_0-MTP.gguf",
    "MTP/mtp-m-F16.gguf",
    "dflash-m-BF16.gguf",
    "dflash-m-Q8_0.gguf",
    "m-MTP-Q5_0.gguf",
    "m-Q4_K_M.gguf",
    "m-Q8_0.gguf",
    "mtp-m.gguf",
]


@pytest.mark.parametrize(
    ("tag", "words", "wanted"),
    [
        (":Q8_0", "", "m-Q8_0.gguf"),
        (":Q5_0", "", "m-MTP-Q5_0.gguf"),
        ("", "draft-model", "m-Q4_K_M.gguf"),
        ("", "drafter", "mtp-m.gguf"),
        ("", "drafter dflash", "dflash-m-Q8_0.gguf"),
        ("", "drafter eagle3", "mtp-m.gguf"),
        (":BF16", "drafter dflash", "dflash-m-BF16.gguf"),
        (":Q8_0", "drafter mtp", "MTP/m-Q8_0-MTP.gguf"),
        (":Q4_K_M", "drafter mtp", "mtp-m.gguf"),
        (":mtp-m-F16.gguf", "drafter dflash", "MTP/mtp-m-F16.gguf"),
        (":m-Q8_0.gguf", "drafter", "m-Q8_0.gguf"),
        ("", "companion mtp", "mtp-m.gguf"),
        (":Q8_0", "companion mtp", "MTP/m-Q8_0-MTP.gguf"),
        (":m-Q8_0.gguf", "companion dflash", "dflash-m-Q8_0.gguf"),
    ],
)
def test_models_and_drafters_in_one_repository(hub, user, tag, words, wanted):
    hub.publish({name: name.encode() for name in WITH_DRAFTERS})
    assert user.fetch(tag, *words.split()).path.read_text() == wanted
    assert hub.downloads() == [(wanted, None)]
    n_requests = len(hub.requests)
    assert user.fetch(tag, *words.split()).path.read_text() == wanted
    assert len(hub.requests) == n_requests


def test_an_unknown_tag_of_a_drafter_lists_the_drafters(hub, user):
    hub.publish({name: name.encode() for name in WITH_DRAFTERS})
    message = user.failure(":Q3", "drafter", "dflash")
    assert message.endswith("there are: dflash-m-BF16.gguf dflash-m-Q8_0.gguf\n")


def test_a_cached_model_does_not_stand_in_for_its_drafter(hub, user):
    hub.publish({name: name.encode() for name in WITH_DRAFTERS})
    user.fetch()
    assert "not cached" in user.failure("", "drafter", "offline")
    shutil.rmtree(user.cache / "trees")  # as llama.cpp leaves the cache
    assert user.fetch("", "drafter").path.name == "mtp-m.gguf"
    shutil.rmtree(user.cache / "trees")
    assert user.fetch(":Q4_K_M", "companion", "mtp", "offline").path.name == "mtp-m.gguf"


def test_an_unknown_tag_lists_the_files(user):
    assert 'no file matches "Q4_K"; there are: m-Q4_K_M.gguf' in user.failure(":Q4_K")


def test_all_parts_of_a_split_file_arrive(hub, user):
    parts = {f"Q5_0/m-Q5_0-0000{n}-of-00003.gguf": bytes([n]) for n in (3, 2, 1)}
    hub.publish(parts | GGUF)
    first = user.fetch(":Q5_0").path
    assert first.name == "m-Q5_0-00001-of-00003.gguf"
    assert {f"Q5_0/{p.name}": p.read_bytes() for p in first.parent.iterdir()} == parts
    (first.parent / "m-Q5_0-00002-of-00003.gguf").unlink()
    assert "not cached" in user.failure(":Q5_0", "offline")
    first.unlink()
    assert len(list(user.fetch(":m-Q5_0-00003-of-00003.gguf").path.parent.iterdir())) == 3


def test_checksums_hold_at_every_padding_length(hub, user):
    for ending in (".safetensors", ".bin"):  # SHA-256 and git's SHA-1
        shards = {f"{n}{ending}": WEIGHTS[:n] for n in range(130)}
        index = json.dumps({"weight_map": {name: name for name in shards}}).encode()
        hub.publish(SETTINGS | shards | {"model.safetensors.index.json": index})
        folder = user.fetch("", "update").path
        assert all((folder / name).read_bytes() == content for name, content in shards.items())


def test_a_folder_brings_only_what_loading_needs(hub, user):
    extras = ["README.md", "pytorch_model.bin", "onnx/model.onnx", "consolidated.safetensors"]
    hub.publish(FOLDER | dict.fromkeys(extras, b"extra"))
    assert "Q9_9" in user.failure(":Q9_9")
    assert hub.downloads() == []
    result = user.fetch(":Q8_0")
    assert result.quant == "Q8_0"
    assert {path.name: path.read_bytes() for path in result.path.iterdir()} == FOLDER
    assert result.progress[-1] == ["300000", "300000", "model.safetensors"]


def test_a_folder_brings_its_template_for_tools(hub, user):
    name = "additional_chat_templates/tool_use.jinja"
    hub.publish(FOLDER | {name: b"tools"})
    folder = user.fetch().path
    (folder / name).unlink()  # as a cache that was filled without it
    assert user.fetch("", "offline").path == folder
    assert (user.fetch().path / name).read_bytes() == b"tools"
    assert hub.downloads().count(("model.safetensors", None)) == 1


def test_a_cached_model_needs_no_network_until_an_update(hub, user):
    old = user.fetch().path
    hub.publish({"m-Q4_K_M.gguf": b"new"})
    hub.requests.clear()
    assert user.fetch().path == user.fetch("", "update", HF_HUB_OFFLINE="1").path == old
    assert hub.requests == []
    assert user.fetch("", "update").path.read_bytes() == b"new"
    assert user.fetch().path.read_bytes() == b"new"


def test_fetching_another_quant_keeps_the_first_at_its_revision(hub, user):
    old = user.fetch().path
    hub.publish({"m-Q4_K_M.gguf": b"new", "m-Q8_0.gguf": b"eight"})
    assert user.fetch(":Q8_0").path.read_bytes() == b"eight"
    assert user.fetch().path == old


def test_a_failed_update_keeps_the_cached_revision(hub, user):
    hub.publish(FOLDER)
    old = user.fetch().path
    hub.publish(FOLDER | {"config.json": b"[]", "model.safetensors": b"new"})
    del hub.files["model.safetensors"]
    result = user.fetch("", "update")
    assert result.path == old and "HTTP 404" in result.errors
    assert (user.cache / "refs/main").read_text() == old.name
    assert user.fetch().path == old


def test_without_the_hub_any_cached_quant_will_do(hub, user):
    hub.publish(GGUF | {"m-Q2_K.gguf": b"two"})
    assert "offline, and not cached" in user.failure("", "offline")
    assert hub.requests == []
    small = user.fetch(":Q2_K").path
    assert user.fetch("", "offline").path == small
    hub.statuses = [503] * 3
    result = user.fetch()
    assert result.path == small and "using the cached" in result.errors
    assert user.fetch().path.read_bytes() == WEIGHTS


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_download_resumes_after_a_restart_and_a_broken_connection(hub, user, honours_ranges):
    user.leave_partial(WEIGHTS[:1000])
    hub.honours_ranges = honours_ranges
    hub.cuts = [50_000]
    assert user.fetch().path.read_bytes() == WEIGHTS
    second = 51_000 if honours_ranges else 50_000
    assert [asked for _, asked in hub.downloads()] == ["bytes=1000-", f"bytes={second}-"]


@pytest.mark.parametrize("partial", [b"wrong", WEIGHTS + b"!"], ids=["wrong", "too-long"])
def test_a_bad_partial_file_is_fetched_again(user, partial):
    user.leave_partial(partial)
    assert user.fetch().path.read_bytes() == WEIGHTS


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("change", [lambda b: b[:-1] + b"?", lambda b: b[:-1], lambda b: b + b"?"])
def test_damaged_content_is_refused_and_not_kept(hub, user, name, change):
    hub.publish(FOLDER)
    hub.files[name] = change(FOLDER[name])
    assert f"{name} is damaged" in user.failure()
    assert not list(user.cache.glob(f"blobs/{blob_name(name, FOLDER[name])}*"))
    assert "not cached" in user.failure("", "offline")


def test_a_truncated_cached_file_is_fetched_again(user):
    user.fetch().path.write_bytes(b"short")
    assert "not cached" in user.failure("", "offline")
    assert user.fetch().path.read_bytes() == WEIGHTS


def test_passing_faults_are_retried(hub, user):
    hub.statuses = [503, 429]
    assert user.fetch().path.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"ratelimit": '"api";r=0;t=1'}, "2"),
        ({"RateLimit": '"pages";r=9;t=250, "api"; t=0; r=0'}, "1"),
        ({"RateLimit": '"api";r=7;t=250'}, "0.5"),
        ({"Retry-After": "1"}, "1"),
    ],
)
def test_the_pause_that_the_hub_asks_for_is_kept(hub, user, headers, pause):
    hub.statuses, hub.status_headers = [429], headers
    assert f"trying again in {pause} s" in user.fetch().errors


def test_a_long_pause_is_left_to_the_user(hub, user):
    hub.statuses, hub.status_headers = [429], {"RateLimit": '"api";r=0;t=3600'}
    assert "try again in 3600 s" in user.failure()
    assert len(hub.requests) == 1


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "HF_TOKEN"), (403, "accept its terms"), (404, "no such")]
)
def test_refusals_are_explained_and_not_retried(hub, user, status, advice):
    hub.statuses = [status]
    message = user.failure()
    assert REPO in message and f"HTTP {status}" in message and advice in message
    assert len(hub.requests) == 1


def test_two_processes_download_once(hub, user):
    hub.gate.clear()
    processes = [user.start(), user.start()]
    while sum("/tree/" in path for _, path, _ in hub.requests) < 2:
        assert all(process.poll() is None for process in processes)
        hub.gate.wait(0.01)
    hub.gate.set()
    assert [Result(process).path.read_bytes() for process in processes] == [WEIGHTS] * 2
    assert len(hub.downloads()) == 1


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, user, from_file):
    (user.home / ".cache/huggingface").mkdir(parents=True)
    (user.home / ".cache/huggingface/token").write_text("hf_file\r\n", encoding="utf-8-sig")
    with MockHub() as other:
        other.publish(GGUF)
        hub.other, hub.page_size = other, 1
        user.fetch(HF_TOKEN="" if from_file else "hf_env")
    wanted = "Bearer hf_file" if from_file else "Bearer hf_env"
    assert [headers["Authorization"] for *_, headers in hub.requests] == [wanted] * 3
    assert [headers["Authorization"] for *_, headers in other.requests] == [None] * 2


@pytest.mark.parametrize("path", ["../../../x.gguf", "a/../../x.gguf", "/x.gguf", "a\0.gguf"])
def test_a_listed_path_cannot_leave_the_cache(hub, user, path):
    hub.publish({path: b"x"})
    assert "unsafe path" in user.failure()
    assert list(user.home.iterdir()) == []


def test_commits_checksums_and_shard_names_cannot_leave_the_cache(hub, user):
    hub.entries[1]["lfs"]["oid"] = "../" * 21 + "x"
    assert "no checksum for m-Q4_K_M.gguf" in user.failure()
    hub.commit = "../" * 13 + "x"
    assert "no valid commit" in user.failure()
    assert list(user.home.iterdir()) == []
    hub.publish(SETTINGS | {"model.safetensors.index.json": b'{"weight_map": {"w": "../x"}}'})
    assert "lacks ../x" in user.failure()


@pytest.mark.parametrize("repo", ["gpt2", "a/b/c", "../x", "a/..", "a--b/c", "a/b?x", "/b", ""])
def test_a_malformed_name_is_refused(hub, user, repo):
    assert f'"{repo}" is not of the form owner/repo' in user.failure(repo=repo)
    assert hub.requests == []


def test_the_official_client_reuses_our_files(hub, user):
    hub.publish(FOLDER)
    folder = user.fetch().path
    hub.requests.clear()
    assert user.official_client("hf.snapshot_download(REPO, local_files_only=True)") == str(folder)
    assert user.official_client("hf.snapshot_download(REPO), hf.scan_cache_dir().warnings") == (
        f"{folder} []"
    )
    assert hub.downloads() == []


def test_we_reuse_the_official_clients_files(hub, user):
    hub.publish(FOLDER)
    user.official_client("hf.snapshot_download(REPO, ignore_patterns=['tokenizer_config.json'])")
    hub.requests.clear()
    assert len(list(user.fetch().path.iterdir())) == len(FOLDER)
    assert hub.downloads() == [("tokenizer_config.json", None)]


def test_llama_cpps_cache_is_used_beside_the_clients(hub, user):
    hub.publish(GGUF | {"m-Q8_0.gguf": b"eight"})
    elsewhere = {"LLAMA_CACHE": user.home / "big"}
    in_client = user.fetch(":Q8_0").path
    in_llama = user.fetch(**elsewhere).path
    assert in_llama.is_relative_to(user.home / "big/models--owner--repo/snapshots")
    shutil.rmtree(user.home / "big/models--owner--repo/trees")  # llama.cpp writes none
    hub.requests.clear()
    assert user.fetch(**elsewhere).path == in_llama
    assert user.fetch(":Q8_0", **elsewhere).path == in_client
    assert hub.requests == []
    assert user.fetch(":Q8_0", "update", **elsewhere).path.resolve() == in_client.resolve()


@pytest.mark.parametrize("is_current", [True, False])
def test_llama_cpps_flat_cache_is_reused_if_its_checksum_holds(hub, user, is_current):
    hub.publish({"sub/m-Q4_K_M.gguf": WEIGHTS})
    flat = user.home / ".cache/llama.cpp/owner_repo_sub_m-Q4_K_M.gguf"
    flat.parent.mkdir(parents=True)
    flat.write_bytes(WEIGHTS if is_current else WEIGHTS[::-1])
    assert f"{flat} may be another repository's" in user.failure("", "offline")
    assert user.fetch().path.read_bytes() == WEIGHTS
    assert len(hub.downloads()) == (not is_current)


@pytest.mark.parametrize("record", ["url", "manifest=owner=", "manifest=owner_"])
@pytest.mark.parametrize(("repo", "other"), [("repo", "repo_x"), ("repo_x", "repo")])
def test_a_flat_file_serves_only_the_repository_that_it_is_recorded_for(user, record, repo, other):
    folder = user.home / ".cache/llama.cpp"
    folder.mkdir(parents=True)
    paths = [f"{'x/' * (repo == 'repo')}m-Q4_K_M-0000{n}-of-00002.gguf" for n in (1, 2)]
    flat = [folder / f"owner_{repo}_{path.replace('/', '_')}" for path in paths]
    for path, file in zip(paths, flat, strict=True):
        file.write_bytes(WEIGHTS)
        if record == "url":
            url = f"https://huggingface.co/owner/{repo}/resolve/main/{path}"
            Path(f"{file}.json").write_text(json.dumps({"url": url}))
    if record != "url":
        manifest = {"ggufFile": {"rfilename": paths[0]}}
        (folder / f"{record}{repo}=latest.json").write_text(json.dumps(manifest))

    assert "may be another" in user.failure("", "offline", repo=f"owner/{other}")
    if record + repo == "manifest=owner_repo_x":  # which owner_repo/x would also write
        assert "may be another" in user.failure("", "offline", repo=f"owner/{repo}")
    else:
        assert user.fetch("", "offline", repo=f"owner/{repo}").path == flat[0]


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_variables_move_the_cache(hub, user, variable, below):
    path = user.fetch(**{variable: "~/there", "MODEL_ENDPOINT": hub.url + "/"}).path
    assert path.parents[3] == user.home / "there" / below


@pytest.mark.skipif(shutil.which("openssl") is None, reason="openssl is not installed")
def test_certificates_are_checked_against_the_given_bundle(tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = "-subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*f"{request} {names}".split(), "-keyout", key, "-out", cert], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with MockHub(tls) as hub:
        hub.publish(GGUF)
        assert "certificate" in User(tmp_path, hub).failure()
        for variable in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
            user = User(tmp_path / variable, hub)
            assert user.fetch(**{variable: cert}).path.read_bytes() == WEIGHTS


@pytest.mark.heavy
def test_a_real_download_equals_the_official_clients(tmp_path):
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    theirs = hub_folder(repo)
    env = os.environ | {"LLAMA_CACHE": "", "HF_HUB_CACHE": str(tmp_path)}
    if env.get("HF_HUB_OFFLINE"):
        pytest.skip("HF_HUB_OFFLINE is set")
    lines = subprocess.check_output([tool("hub_tool"), repo], env=env, text=True).splitlines()
    ours = Path(lines[-1].removeprefix("path "))
    assert ours.is_relative_to(tmp_path) and (ours / "model.safetensors").exists()
    for path in ours.iterdir():
        assert filecmp.cmp(path, theirs / path.name, shallow=False)
    shutil.rmtree(tmp_path)
