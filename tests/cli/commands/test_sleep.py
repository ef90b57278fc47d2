"""--sleep-idle-seconds."""

import concurrent.futures
import json
import re
import shutil
import urllib.request

import pytest
from minimal_model import model_path
from support.server import Server, wait_for
from support.tiny_drafters import tiny_drafter

ASK = {"prompt": list(range(3, 300)), "n_predict": 8, "seed": 1, "ignore_eos": True}


def metric(server, name):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"{server.url}/metrics").read().decode()
    return float(re.search(f"^{name} (.*)", text, re.M)[1])


def wait_until_asleep(server):
    """Polling does not keep it awake."""

    def poll():
        assert server.get("/health") == {"status": "ok"} and server.get("/live")
        return server.get("/props")["is_sleeping"]

    wait_for(poll, "sleep")


def test_it_frees_the_model_and_resumes_the_conversation(tmp_path):
    target, drafter = tiny_drafter("dflash", "qwen3")
    flags = ["-m", target, "-md", drafter, "-t", 1, "--cache-dir", tmp_path]
    with Server(*flags, "--sleep-idle-seconds", 0.1) as server:
        first = server.post("/completion", ASK)
        wait_until_asleep(server)
        n_wakings = server.log().count("waking")
        n_steps = metric(server, "llamacpp:n_decode_total")
        assert n_steps > 0 and metric(server, r'lockstep:memory_bytes{use="weights"}') == 0
        assert server.get("/v1/models")["data"][0]["meta"]["n_ctx"] == 4096
        assert server.get("/props")["is_sleeping"] and server.log().count("waking") == n_wakings

        second = server.post("/completion", ASK)
        assert second["content"] == first["content"] and second["timings"]["cache_n"] > 250
        assert metric(server, "llamacpp:n_decode_total") > n_steps
        wait_until_asleep(server)


def test_requests_that_meet_it_falling_asleep_are_answered(model):
    with Server("-m", model, "-t", 1, "--sleep-idle-seconds", 1e-6) as server:

        def ask(number):
            assert server.get(["/live", "/props", "/slots"][number % 3])
            return server.post("/completion", ASK, prompt=[5, 6, 7])["content"]

        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert len(set(pool.map(ask, range(24)))) == 1
        assert "waking" in server.log()


def test_a_model_that_is_gone_is_reported_until_it_is_back(model, tmp_path):
    shutil.copytree(model, tmp_path / "model")
    with Server("-m", tmp_path / "model", "-t", 1, "--sleep-idle-seconds", 0.01) as server:
        wait_until_asleep(server)
        (tmp_path / "model").rename(tmp_path / "away")
        status, reply = server.request("POST", "/completion", ASK)
        assert status == 503 and str(tmp_path / "model") in reply["error"]["message"]
        (tmp_path / "away").rename(tmp_path / "model")
        assert server.post("/completion", ASK)["tokens_predicted"] == 8


@pytest.mark.parametrize("has_disk", [True, False])
def test_the_slots_of_each_key_outlast_sleep(has_disk, tmp_path):
    flags = ["-m", model_path("recurrent", tmp_path), "-t", 1, "--slot-save-path", tmp_path]
    flags += ["--cache-dir", tmp_path / "cache"] if has_disk else []
    with Server(*flags, "--api-key", "a,b", "--sleep-idle-seconds", 0.5) as server:

        def post(key, path, **body):
            response = server.fetch("POST", path, body, {"Authorization": f"Bearer {key}"})
            return json.loads(response.body)

        def save(key):
            reply = post(key, "/slots/0?action=save", filename="talk")
            return reply.get("error") or (reply["n_saved"], reply["n_written"])

        saved = {}
        for key, n_tokens in [("a", 100), ("b", 200)]:
            post(key, "/completion", prompt=ASK["prompt"][:n_tokens], n_predict=1, id_slot=0)
            saved[key] = save(key)
        server.wait_for_log("asleep", since=len(server.log()))
        for key, n_tokens in [("a", 100), ("b", 200)]:
            n_saved, n_bytes = save(key)
            assert n_saved == n_tokens and n_bytes >= saved[key][1]
            assert post(key, "/slots/0?action=erase")["n_erased"] == n_tokens
        assert not list(tmp_path.glob("cache/*.state"))
        assert "slot 0 is empty" in save("a")["message"]
        assert post("a", "/slots/0?action=restore", filename="talk")["n_restored"] == 100
