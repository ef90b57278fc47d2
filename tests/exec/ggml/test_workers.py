"""A model spread over two workers on loopback. These need a ggml with its RPC backend."""

import contextlib
import os
import socket
import subprocess

import pytest
from serving import free_port
from support.devices import FLOAT_TOLERANCE, WIDE
from support.places import LOCKSTEP, hub_folder
from support.server import Server, read_events, wait_for
from support.tiny_models import tiny_model
from support.trained_drafters import held_out_prompts, trained_drafter

pytestmark = pytest.mark.heavy


class Worker:
    def __init__(self, plugin):
        self.env, self.port, self.process = os.environ | plugin, free_port(), None

    def is_listening(self):
        if self.process.poll() is not None:
            log = self.process.stderr.read()
            assert "no RPC backend" in log, log
            pytest.skip("this ggml has no RPC backend")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        command = [LOCKSTEP, "worker", "--port", str(self.port), "-dev", "CPU", "-t", "1"]
        self.process = subprocess.Popen(
            command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        wait_for(self.is_listening, "a worker")

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def workers(plugin):
    with contextlib.ExitStack() as stack:
        pair = [Worker(plugin), Worker(plugin)]
        for worker in pair:
            stack.callback(worker.kill)
            worker.start()
        yield pair


def endpoints(workers):
    return ",".join(f"127.0.0.1:{worker.port}" for worker in workers)


@pytest.mark.parametrize("kind", ["qwen3next", "gemma4e"])
def test_two_workers_agree_with_the_native_executor(host, workers, kind):
    env = {"TEST_WORKERS": endpoints(workers), "TEST_DEVICES": "RPC0,RPC1"}
    report = host.twin(tiny_model(kind), **env)
    assert report["executor"] == "ggml (RPC0, RPC1)"
    assert report["ninth_decile"] < FLOAT_TOLERANCE


def real_case():
    model = ["-m", hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), "--quant", "Q8_0"]
    return model, "The first ten prime numbers are 2, 3, 5,"


def tiny_case():
    return ["-m", trained_drafter("mtp").target], held_out_prompts()[0]


@pytest.mark.parametrize("case", [tiny_case, pytest.param(real_case, marks=WIDE)])
def test_the_server_outlives_a_worker(host, workers, case):
    model, prompt = case()
    request = {"prompt": prompt, "n_predict": 12, "temperature": 0, "ignore_eos": True}
    with host.serve(*model, "-c", 4096, "-t", 1) as server:
        wanted = server.post("/completion", request)["content"]

    def await_health(status):
        wait_for(lambda: server.request("GET", "/health")[0] == status, f"health {status}")

    def check_recovery(worker):
        assert "worker" in server.request("GET", "/health")[1]["error"]["message"]
        assert server.request("POST", "/completion", request)[0] >= 500
        worker.start()
        await_health(200)
        replies = [server.post("/completion", request) for _ in range(2)]
        assert [reply["content"] for reply in replies] == [wanted] * 2
        assert replies[0]["timings"]["cache_n"] == 0 < replies[1]["timings"]["cache_n"]

    placement = ["--rpc", endpoints(workers), "-dev", "RPC0,RPC1", "-ts", "1,1"]
    with Server(*model, "-c", 4096, "-t", 1, *placement, env=host.plugin) as server:
        assert "ggml (RPC0, RPC1)" in server.log()
        assert server.post("/completion", request)["content"] == wanted

        endless = request | {"n_predict": 4000, "stream": True}
        with contextlib.closing(server.send("POST", "/completion", endless)) as connection:
            events = read_events(connection.getresponse())
            next(events)
            workers[1].kill()
            assert any("worker" in str(event) and "error" in event for event in events)
        check_recovery(workers[1])

        workers[0].kill()  # while the server is idle
        await_health(503)
        check_recovery(workers[0])


def test_a_worker_that_is_not_there_is_an_error(plugin, workers):
    workers[1].kill()
    command = [LOCKSTEP, "run", "-m", tiny_model("qwen3"), "-p", "a", "--rpc", endpoints(workers)]
    result = subprocess.run(command, env=os.environ | plugin, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"answers at 127.0.0.1:{workers[1].port}" in result.stderr
    workers[1].start()


@pytest.mark.parametrize("text", ["127.0.0.1", "127.0.0.1:0", ":80", "127.0.0.1:70000"])
def test_a_bad_address_is_an_error(text):
    command = [LOCKSTEP, "run", "-m", tiny_model("qwen3"), "-p", "a", "--rpc", text]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and f"'{text}' is not HOST:PORT" in result.stderr
