"""Model A, then B, then A again on one cache folder, as llama-swap does it."""

import random
import signal
import time
from contextlib import closing

import pytest
from minimal_model import model_path, prose
from support.server import Server, read_events, wait_for

REQUEST = {"n_predict": 30, "seed": 1, "ignore_eos": True, "return_tokens": True}


@pytest.fixture
def start(tmp_path):
    def started(kind):
        path = model_path(kind, tmp_path)
        return Server("-m", path, "-t", 1, "-c", 100_000, "--cache-dir", tmp_path / "state")

    return started


def opening(server):
    return server.post("/tokenize", content=prose(random.Random(0), 1500))["tokens"]


def resumed(server, history):
    """How much of the history is reused. The reply must be that of a cold run."""
    warm = server.post("/completion", REQUEST, prompt=[*history, 300])
    cold = server.post("/completion", REQUEST, prompt=[*history, 300], cache_prompt=False)
    assert warm["tokens"] == cold["tokens"] and warm["timings"]["cache_tier"] == "disk"
    return warm["timings"]["cache_n"]


@pytest.mark.parametrize("ending", ["whole", "cut short", "killed"])
def test_a_conversation_outlives_a_switch_of_models(start, ending):
    with start("recurrent") as a:
        history = opening(a)
        history += a.post("/completion", REQUEST, prompt=history)["tokens"]
        if ending != "whole":
            wait_for(lambda: is_written(a), "the turn to reach the disk")
        if ending == "cut short":
            with closing(a.send("POST", "/completion", {"prompt": history, "ignore_eos": True})):
                wait_for(lambda: a.get("/live")["running"], "the next turn to start")
                a.process.terminate()
                time.sleep(0.001)
        a.stop(signal.SIGTERM if ending == "whole" else signal.SIGKILL)
    with start("windowed") as b:
        assert b.post("/completion", REQUEST, prompt=history)["timings"]["cache_n"] == 0
    with start("recurrent") as a:
        assert resumed(a, history) >= len(history) - 1


def is_written(server):
    server.get("/live")  # the engine offers the turn before it answers the next
    used = {use["use"]: use["bytes"] for use in server.get("/live")["memory"]}
    return used["disk_tier"] > 0 and used["disk_buffer"] == 0


def test_sigterm_ends_a_stream_and_saves_its_prompt(start):
    with start("recurrent") as a:
        history = opening(a)
        request = REQUEST | {"prompt": history, "n_predict": -1, "stream": True}
        with closing(a.send("POST", "/completion", request)) as connection:
            events = read_events(connection.getresponse())
            next(events)
            a.process.terminate()
            assert list(events)[-1]["error"]["message"] == "the server is shutting down"
    with start("recurrent") as a:
        assert resumed(a, history) >= len(history) - 1
