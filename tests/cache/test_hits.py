"""Every kind of cache hit gives the tokens and log-probabilities of a cold run, on every family."""

import random
import re
import signal

import pytest
from support import saved_state
from support.server import Server, wait_for
from support.tiny_models import KINDS, N_TOKENS, tiny_model

CONTEXT = 512


def random_tokens(seed, count):
    generator = random.Random(seed)
    return [generator.randrange(8, N_TOKENS) for _ in range(count)]


def complete(server, prompt, **fields):
    settings = {"n_predict": 6, "n_probs": 5, "seed": 1, "ignore_eos": True, "return_tokens": True}
    return server.post("/completion", settings | fields, prompt=prompt)


def covers(folder, slot_file):
    """Whether the disk tier has all the entries of a saved slot, and its latest checkpoint."""
    records = saved_state.read_records(slot_file.read_bytes())
    end = records[0].end
    wanted = {(r.kind, r.end) for r in records if r.payload and r.end == end}
    n_wanted = sum(len(r.payload) for r in records if r.kind == saved_state.SEGMENT)
    stored = [saved_state.read_records(path.read_bytes())[0] for path in folder.glob("*.state")]
    n_stored = sum(len(r.payload) for r in stored if r.kind == saved_state.SEGMENT)
    return wanted <= {(r.kind, r.end) for r in stored} and n_stored >= n_wanted


QUANTISED = ["-ctk", "q8_0", "-ctv", "q4_0"]
CASES = [(kind, []) for kind in KINDS] + [(kind, QUANTISED) for kind in ("llama", *KINDS[6:])]


@pytest.mark.parametrize(
    ("kind", "cache_flags"), CASES, ids=[kind + "-q" * bool(flags) for kind, flags in CASES]
)
@pytest.mark.sampled
def test_every_hit_gives_the_bits_of_a_cold_run(kind, cache_flags, tmp_path):
    flags = ["-m", tiny_model(kind), "-c", CONTEXT, "-np", 1, "-t", 1, *cache_flags]
    flags += ["--slot-save-path", tmp_path]
    opening = random_tokens(0, 270)

    def displace(server):
        for seed in (1, 2):
            complete(server, random_tokens(seed, CONTEXT - 20), n_predict=1)

    def check(server, tier):
        reply = complete(server, follow_up)
        assert reply["timings"]["cache_tier"] == tier
        assert reply["timings"]["cache_n"] >= n_cached
        assert reply["tokens"] == cold["tokens"]
        assert reply["completion_probabilities"] == cold["completion_probabilities"]

    with Server(*flags) as server:
        history = opening + complete(server, opening)["tokens"]
        n_cached = len(history) - 1
        follow_up = history + random_tokens(3, 20)
        assert server.post("/slots/0?action=save", filename="talk")["n_saved"] == n_cached
        server.post("/slots/0?action=erase")
        cold = complete(server, follow_up)
        assert cold["timings"]["cache_n"] == 0
        server.post("/slots/0?action=erase")
        complete(server, opening)
        check(server, "memory")
        displace(server)
        check(server, "ram")

    with Server(*flags, "--cache-ram", 0, "--cache-dir", tmp_path / "stopped") as server:
        restored = server.post("/slots/0?action=restore", filename="talk")
        assert restored["n_restored"] == n_cached
        assert "n_recomputed" not in restored
        check(server, "memory")
        displace(server)
        check(server, "disk")
        server.post("/slots/0?action=erase")
        complete(server, opening)
    with Server(*flags, "--cache-dir", tmp_path / "stopped") as server:
        check(server, "disk")

    with Server(*flags, "--cache-dir", tmp_path / "killed") as server:
        complete(server, opening)
        wait_for(lambda: covers(tmp_path / "killed", tmp_path / "talk"), "the turn on disk")
        server.stop(signal.SIGKILL)
    with Server(*flags, "--cache-dir", tmp_path / "killed") as server:
        check(server, "disk")
        assert "ignoring" not in server.log()


def count_steps(server):
    metrics = server.fetch("GET", "/metrics").body.decode()
    return float(re.search(r"^llamacpp:n_decode_total (\S+)", metrics, re.MULTILINE)[1])


@pytest.mark.parametrize(
    "kind", ["qwen35", "gemma3", "nemotron3", "qwen4", "deepseek4", "glm5next"]
)
@pytest.mark.sampled
def test_a_short_turn_is_one_step_and_leaves_the_checkpoints_inside_it(kind):
    with Server("-m", tiny_model(kind), "-c", CONTEXT, "-t", 1, "--metrics") as server:
        opening = random_tokens(0, 100)
        complete(server, opening, n_predict=1)
        prompt, n_steps = opening + random_tokens(1, 40), count_steps(server)
        assert complete(server, prompt, n_predict=1)["timings"]["prompt_n"] == 40
        assert count_steps(server) == n_steps + 1
        for n_shared in (len(prompt) - 1, len(prompt) - 16):  # the last token, and a header
            other = prompt[:n_shared] + random_tokens(2, 9)
            warm, cold = complete(server, other), complete(server, other, cache_prompt=False)
            assert warm["timings"]["cache_n"] == n_shared
            assert warm["completion_probabilities"] == cold["completion_probabilities"]


def test_state_that_waits_for_the_disk_counts_as_the_disks(tmp_path):
    flags = ["-m", tiny_model("qwen35"), "-c", CONTEXT, "-np", 1, "-t", 1, "--cache-ram", 0]
    with Server(*flags, "--cache-dir", tmp_path) as server:
        (tmp_path / "lockstep.lock").unlink()
        (tmp_path / "lockstep.lock").mkdir()  # so that writes fail
        for seed in (0, 1, 0):
            reply = complete(server, random_tokens(seed, CONTEXT - 20), n_predict=1)
        assert not list(tmp_path.glob("*.state"))
        assert reply["timings"]["cache_tier"] == "disk"


def test_files_of_another_cache_type_are_unused_and_counted_in_one_line(tmp_path):
    flags = ["-m", tiny_model("qwen35"), "-t", 1, "--cache-dir", tmp_path]
    for other_flags in ([], QUANTISED):
        n_files = len(list(tmp_path.glob("*.state")))
        with Server(*flags, *other_flags) as server:
            assert complete(server, random_tokens(0, 100))["timings"]["cache_n"] == 0
            assert server.log().count(f"{n_files} files in {tmp_path}") == bool(other_flags)
