"""/metrics, as Prometheus's own parser reads it, and /live: both agree with the replies."""

from contextlib import closing

import pytest
from minimal_model import model_path
from prometheus_client.parser import text_string_to_metric_families
from support.server import Server, long_context, wait_for

SHARED = list(range(300, 400))
PROMPTS = [SHARED + [10] * 20, SHARED + [11] * 50, [12] * 30]


def scrape(server):
    """Each sample by its name and its labels' values."""
    response = server.fetch("GET", "/metrics")
    assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
    families = list(text_string_to_metric_families(response.body.decode()))
    assert all(f.documentation and f.type in ("counter", "gauge") for f in families)
    return {" ".join([s.name, *s.labels.values()]): s.value for f in families for s in f.samples}


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A server, and the timings of the requests that it has had."""
    path = model_path("recurrent", tmp_path_factory.mktemp("model"))
    with Server("-m", path, "-t", 1, "-c", 4096, "--no-spec-dm-adaptive") as server:
        request = {"n_predict": 40, "logit_bias": [[10, 100]], "temperature": 0}
        timings = [server.post("/completion", request, prompt=p)["timings"] for p in PROMPTS]
        timings.append(server.post("/completion", request, prompt=SHARED + [13])["timings"])
        assert server.request("POST", "/completion", {"prompt": 5})[0] == 400
        yield server, timings


def test_metrics_are_the_sums_of_the_replies(used):
    server, timings = used
    metrics = scrape(server)

    def total(field):
        return sum(t.get(field, 0) for t in timings)

    def of_drafters(name):
        return sum(amount for key, amount in metrics.items() if key.startswith(name))

    assert total("cache_n") >= 100 and total("draft_n_accepted") > 0
    wanted = {
        "llamacpp:prompt_tokens_total": total("prompt_n"),
        "llamacpp:prompt_seconds_total": total("prompt_ms") / 1000,
        "llamacpp:prompt_tokens_seconds": 1000 * total("prompt_n") / total("prompt_ms"),
        "llamacpp:tokens_predicted_total": 160,
        "llamacpp:tokens_predicted_seconds_total": total("predicted_ms") / 1000,
        "llamacpp:predicted_tokens_seconds": 1000 * 156 / total("predicted_ms"),
        "llamacpp:n_tokens_max_total": 190,  # the parser adds this ending to a counter
        "llamacpp:n_busy_slots_per_decode": 1,
        "llamacpp:requests_processing": 0,
        "llamacpp:requests_deferred": 0,
        "llamacpp:spec_decode_num_draft_tokens_total": total("draft_n"),
        "lockstep:cache_reused_tokens_total memory": total("cache_n"),
        "lockstep:cache_lookups_total nothing_cached": 2,
        "lockstep:responses_total 400": 1,
    }
    assert {name: metrics[name] for name in wanted} == pytest.approx(wanted)
    assert 4 <= metrics["llamacpp:n_decode_total"] < 160
    assert of_drafters("lockstep:drafter_accepted_tokens_total") == total("draft_n_accepted")
    name = server.get("/live")["drafters"][0]["name"]
    assert metrics[f"lockstep:drafter_health {name} well"] == 1
    assert metrics["lockstep:memory_bytes checkpoints"] > 0


def test_the_live_view_has_the_tree_the_speed_and_the_requests(used):
    server, timings = used
    live = server.get("/live")
    assert [r["timings"] for r in live["recent"][:0:-1]] == timings
    assert live["recent"][0]["status"] == 400
    assert sum(s["prompt"]["tokens"] for s in live["speed"]) == sum(t["prompt_n"] for t in timings)
    assert sum(s["reply"]["tokens"] for s in live["speed"]) == 4 * 39

    branches = live["tree"]["branches"]
    parents = [b["parent"] for b in branches]
    for branch in branches:
        above = {"end": 0} if branch["parent"] is None else branches[branch["parent"]]
        assert branch["begin"] == above["end"]
    leaves = [b for index, b in enumerate(branches) if index not in parents]
    assert sorted(b["end"] for b in leaves) == [30 + 39, 101 + 39, 120 + 39, 150 + 39]
    (fork,) = [b for index, b in enumerate(branches) if parents.count(index) == 3]
    assert fork["end"] == 100 and fork["checkpoint"] and parents.count(None) == 2
    assert sum(b["checkpoint"] for b in branches) == live["tree"]["checkpoints"]


def test_requests_in_progress_are_counted_and_a_hang_up_is_listed(model):
    endless = {"prompt": "Hello", "ignore_eos": True}
    with Server("-m", model, "-t", 1, *long_context(200_000), "-np", 1) as server:
        with closing(server.send("POST", "/completion", endless)):
            wait_for(lambda: scrape(server)["llamacpp:requests_processing"] == 1, "one to run")
            with closing(server.send("POST", "/completion", endless)):
                wait_for(lambda: scrape(server)["llamacpp:requests_deferred"] == 1, "one to wait")
        wait_for(lambda: [r["status"] for r in server.get("/live")["recent"]] == [499] * 2, "both")
