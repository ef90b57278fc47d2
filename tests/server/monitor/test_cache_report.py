"""What replies and the log say about the cache and about context shifts."""

import pytest
from support.server import Server
from support.tiny_models import tiny_model

FIELDS = ["cache_n", "cache_tier", "cache_miss", "cache_shared_n"]
LONG = {"prompt": list(range(10, 50)), "n_predict": 150, "ignore_eos": True, "seed": 1}


def report(server, prompt, **fields):
    """The fields of `timings`, and the log's words."""
    since = len(server.log())
    timings = server.post("/completion", fields, prompt=prompt, n_predict=1)["timings"]
    return [timings[name] for name in FIELDS], server.wait_for_log("; cache: (.*)", since)[1]


def test_a_reply_and_its_log_line_say_where_the_prompt_left_the_cache(server):
    prompt = list(range(100, 160))
    assert report(server, prompt) == (
        [0, "none", "nothing_cached", 0],
        "nothing cached begins as this prompt does",
    )
    assert report(server, [*prompt, 7, 8]) == (
        [60, "memory", "extends", 60],
        "from memory, the prompt extends the cached one at token 60",
    )
    assert report(server, [*prompt[:25], 7, 8]) == (
        [25, "memory", "diverges", 25],
        "from memory, the prompt leaves the cached one at token 25",
    )
    assert report(server, prompt)[1] == "from memory, the whole prompt was cached"
    assert report(server, prompt, cache_prompt=False)[0][:3] == [0, "none", "reuse_off"]


def test_a_missing_checkpoint_is_named():
    with Server("-m", tiny_model("qwen35"), "-c", 256, "-t", 1) as server:
        prompt = list(range(100, 160))
        report(server, prompt)
        assert report(server, [*prompt[:25], 7, 8]) == (
            [0, "none", "no_checkpoint", 25],
            "no checkpoint where the prompt leaves the cached one at token 25",
        )


def test_the_disk_is_named_after_a_restart(model, tmp_path):
    for expected in ([0, "none"], [200, "disk"]):
        with Server("-m", model, "-t", 1, "--cache-dir", tmp_path) as server:
            prompt = list(range(100, 300)) + [7, 8] * (expected[0] > 0)
            assert report(server, prompt)[0][:2] == expected


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", "/v1/chat/completions"])
def test_every_route_reports_whole_and_streamed(server, path):
    def body(ending):
        text = f"{path} tells of the lighthouse keeper{ending} and her ships"
        return {"prompt": text, "messages": [{"role": "user", "content": text}], "max_tokens": 2}

    server.post(path, body("."))
    whole = server.post(path, body("!"))["timings"]
    streamed = [e["timings"] for e in server.stream(path, body("?")) if "timings" in e][-1]
    assert [whole[name] for name in FIELDS] == [streamed[name] for name in FIELDS]
    assert whole["cache_miss"] == "diverges" and whole["cache_n"] == whole["cache_shared_n"] > 5


def test_a_shift_is_reported_and_keeps_what_was_asked(model):
    with Server("-m", model, "-c", 96, "-t", 1, "--context-shift", "--keep", 8) as server:
        reply = server.post("/completion", LONG)
        assert reply["truncated"] and reply["tokens_predicted"] == 150
        assert reply["timings"]["truncated"] and reply["timings"]["context_shifts"] >= 2
        server.wait_for_log(f"truncated by {reply['timings']['context_shifts']} context shifts")
        assert server.post("/completion", LONG, n_keep=8)["content"] == reply["content"]
        assert server.post("/completion", LONG, n_keep=-1)["content"] != reply["content"]
        assert server.post("/completion", LONG, n_predict=-2)["tokens_predicted"] < 60
        assert not server.post("/completion", LONG, n_predict=5)["truncated"]


def test_the_later_flag_turns_shifting_off(model):
    with Server("-m", model, "-c", 96, "-t", 1, "--context-shift", "--no-context-shift") as server:
        reply = server.post("/v1/completions", LONG)
        assert reply["choices"][0]["finish_reason"] == "length"
        assert reply["timings"]["predicted_n"] < 60 and "truncated" not in reply["timings"]
