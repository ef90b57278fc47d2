"""One API key learns nothing of another, and no key is kept in the clear."""

import hashlib
import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from minimal_model import model_path
from support.server import Server, long_context, wait_for

A, B, C = "ann-7f3e91c4d2a8b650", "bob-52d0c7e9a1f4b386", "cy-0c9d4e7b2f6a1853"
PREAMBLE, DIGITS = list(range(300, 380)), list(range(20, 30))
PIN = [DIGITS[digit] for digit in (7, 3, 0, 9)]
SECRET = PREAMBLE + PIN + [40] * 70
GREEDY = {"n_predict": 1, "temperature": 0, "ignore_eos": True, "return_tokens": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_path("windowed", tmp_path_factory.mktemp("model"))


def serve(model, *flags, keys=(A, B), **options):
    flags += ("--api-key", ",".join(keys)) if keys else ()
    return Server("-m", model, "-t", 1, "-c", 4096, "--no-spec-dm-adaptive", *flags, **options)


def ask(server, key, path, body=None, status=200):
    response = server.fetch("GET" if body is None else "POST", path, body, {"X-Api-Key": key})
    assert response.status == status, response.body
    return response.body.decode() if path == "/metrics" else json.loads(response.body)


def complete(server, key, prompt, **fields):
    return ask(server, key, "/completion", GREEDY | fields | {"prompt": prompt})


def guess_pin(server, key):
    """Digit by digit, the one of which the most is cached; None if none stands out."""
    found = []
    for _ in PIN:
        prompts = {digit: [*PREAMBLE, *found, digit, 41, 41] for digit in DIGITS}
        timings = {digit: complete(server, key, p)["timings"] for digit, p in prompts.items()}
        wanted = len(PREAMBLE) + len(found) + 1
        hits = [d for d, t in timings.items() if max(t["cache_n"], t["cache_shared_n"]) >= wanted]
        if len(hits) != 1:
            return None
        found += hits
    return found


@pytest.mark.parametrize(("flags", "learned"), [([], None), (["--cache-shared"], PIN)])
@pytest.mark.parametrize("restarts", [False, True])
def test_cached_counts_give_away_a_pin_only_in_a_shared_cache(
    model, tmp_path, flags, learned, restarts
):
    with serve(model, "--cache-dir", tmp_path, *flags) as server:
        complete(server, A, SECRET)
        assert restarts or guess_pin(server, B) == learned
    with serve(model, "--cache-dir", tmp_path, *flags, keys=(C, B, A)) as server:
        assert not restarts or guess_pin(server, B) == learned
        assert complete(server, A, [*SECRET, 5])["timings"]["cache_n"] == len(SECRET)


def test_draft_counts_do_not_show_what_another_key_was_told(model):
    def drafts_of_b(*flags, keys_before):
        sampled = {"n_predict": 60, "temperature": 5, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 3}
        with serve(model, *flags) as server:
            for key in keys_before:
                complete(server, key, SECRET, **sampled)
            timings = complete(server, B, SECRET, **sampled)["timings"]
            return timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)

    alone = drafts_of_b(keys_before=[])
    assert drafts_of_b(keys_before=[A]) == alone
    assert drafts_of_b("--cache-shared", keys_before=[A])[1] > alone[1] + 20


def test_nothing_that_a_key_can_read_changes_with_anothers_requests(model, tmp_path):
    def seen_by(key):
        views = {path: ask(server, key, path) for path in ("/live", "/slots", "/props", "/health")}
        # Its own looking counts as responses.
        metrics = re.sub(r'.*status="200".*\n', "", ask(server, key, "/metrics"))
        for item in *views["/live"]["speed"], *views["/live"]["recent"]:
            del item["age_seconds"]
        return views | {"/metrics": metrics}

    with serve(model, "--slot-save-path", tmp_path, "-np", 1, *long_context(200_000)) as server:
        complete(server, B, PREAMBLE)
        server.wait_for_log(r"\(key 2\) POST")
        before = seen_by(B)
        complete(server, A, SECRET, n_predict=30)
        ask(server, A, "/completion", {"prompt": 5}, 400)
        ask(server, "wrong", "/completion", {}, 401)
        assert seen_by(B) == before
        endless = ("POST", "/completion", GREEDY | {"prompt": [9], "n_predict": -1})
        headers = {"X-Api-Key": A}
        with closing(server.send(*endless, headers)), closing(server.send(*endless, headers)):
            wait_for(lambda: ask(server, A, "/live")["waiting"] == 1, "one to run and one to wait")
            assert seen_by(B) == before
            own = seen_by(A)
        assert sorted(r["status"] for r in own["/live"]["recent"]) == [200, 400]
        assert own["/live"]["tree"]["tokens"] >= len(SECRET) and own["/slots"][0]["is_processing"]
        assert sum(s["prompt"]["tokens"] for s in own["/live"]["speed"]) >= len(SECRET)
        assert f"llamacpp:prompt_tokens_total {len(SECRET)}\n" in own["/metrics"]
        assert "(key 1) POST /completion 400" in server.log()


@pytest.mark.parametrize(("flags", "keys"), [(["--metrics"], (A, B)), ([], (B, B))])
def test_metrics_are_of_all_requests_if_asked_for_or_with_one_key(model, flags, keys):
    with serve(model, *flags, keys=keys) as server:
        complete(server, keys[0], SECRET)
        metrics = ask(server, B, "/metrics")
        assert f"llamacpp:prompt_tokens_total {len(SECRET)}\n" in metrics
        assert "llamacpp:n_decode_total" in metrics and "lockstep:memory_bytes" in metrics


def act(server, key, action, name="work.bin", status=200):
    return ask(server, key, f"/slots/0?action={action}", {"filename": name}, status)


def folder_of(key):
    """As docs/reference/security.md has it."""
    return "key-" + hashlib.sha256(f"lockstep key {key}".encode()).hexdigest()[:16]


def test_each_key_has_its_own_slots_and_files(model, tmp_path):
    with serve(model, "--slot-save-path", tmp_path) as server:
        complete(server, A, SECRET, id_slot=0)
        assert act(server, A, "save")["n_saved"] == len(SECRET)
        for name in "work.bin", f"../{folder_of(A)}/work.bin", folder_of(A):
            act(server, B, "restore", name, 400)
        assert act(server, B, "erase")["n_erased"] == 0
        complete(server, B, [50] * 33, id_slot=0)
        assert act(server, B, "save")["n_saved"] == 33
    files = {path.relative_to(tmp_path) for path in tmp_path.rglob("*.bin")}
    assert files == {Path(folder_of(key), "work.bin") for key in (A, B)}
    with serve(model, "--slot-save-path", tmp_path, keys=(B, C, A)) as server:
        assert act(server, A, "restore")["n_restored"] == len(SECRET)
        assert act(server, B, "restore")["n_restored"] == 33
        assert complete(server, B, [*SECRET, 5])["timings"]["cache_n"] == 0
        assert complete(server, A, [*SECRET, 5])["timings"]["cache_n"] == len(SECRET)
    with serve(model, "--slot-save-path", tmp_path, keys=[C]) as server:
        act(server, C, "restore", status=400)


def test_a_file_outside_the_keys_folders_is_a_sole_keys_or_must_be_moved(model, tmp_path):
    with serve(model, "--slot-save-path", tmp_path, "--cache-shared") as server:
        complete(server, A, SECRET, id_slot=0)
        act(server, A, "save")
    with serve(model, "--slot-save-path", tmp_path, keys=[A]) as server:
        assert act(server, A, "restore")["n_restored"] == len(SECRET)
    with serve(model, "--slot-save-path", tmp_path) as server:
        refusal = act(server, A, "restore", status=400)
        assert folder_of(A) in refusal["error"]["message"]
        (tmp_path / folder_of(A)).mkdir()
        (tmp_path / "work.bin").rename(tmp_path / "elsewhere")
        assert act(server, A, "restore", status=400) == refusal
        (tmp_path / "elsewhere").rename(tmp_path / folder_of(A) / "work.bin")
        assert act(server, A, "restore")["n_restored"] == len(SECRET)


def writable_memory(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            begin, end = (int(number, 16) for number in span.split("-"))
            if rights.startswith("rw"):
                memory.seek(begin)
                yield memory.read(end - begin)


@pytest.mark.heavy  # sanitizers map terabytes
def test_no_key_stays_in_memory_files_or_the_log(model, tmp_path):
    keys = [A, B, C, "dee-e41b7a09c3d5f268"]
    (tmp_path / "keys").write_text(f"{keys[2]}\n")
    state = tmp_path / "state"
    flags = ["--cache-dir", state / "cache", "--slot-save-path", state / "slots", "-v"]
    flags += [f"--api-key={keys[1]}", "--api-key-file", tmp_path / "keys", "-a", "a-findable-name"]

    def found_in(blocks):
        words = [*keys, "a-findable-name"]
        return {word for block in blocks for word in words if word.encode() in block}

    with serve(model, *flags, keys=keys[:1], env={"LLAMA_API_KEY": keys[3]}) as server:
        assert found_in(writable_memory(server.process.pid)) == {"a-findable-name"}
        for key in keys:
            complete(server, key, SECRET, id_slot=0)
            act(server, key, "save")
        server.stop()
        assert found_in([server.log().encode()]) == {"a-findable-name"}
    files = [path for path in state.rglob("*") if path.is_file()]
    assert len(files) >= 8 and not found_in(bytes(path) + path.read_bytes() for path in files)
