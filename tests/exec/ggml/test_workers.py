"""A model spread over two workers on loopback, and their key. Most need ggml's RPC backend."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from serving import free_port
from support.devices import FLOAT_TOLERANCE, WIDE
from support.places import LOCKSTEP, hub_folder, llama_cpp
from support.server import Server, read_events, wait_for
from support.sighted_models import assert_sees_the_same
from support.tiny_models import tiny_model
from support.trained_drafters import held_out_prompts, trained_drafter

KEY = "correct horse battery staple"


class Worker:
    def __init__(self, plugin, *flags, program=(LOCKSTEP, "worker")):
        self.env, self.port, self.process = os.environ | plugin, free_port(), None
        self.command = [*program, "--port", str(self.port), "--device", "CPU", "-t", "1", *flags]

    def listeners(self):
        """The addresses at which this process listens, in the kernel's notation."""
        process = Path("/proc", str(self.process.pid))
        own = subprocess.run(["ls", "-l", process / "fd"], capture_output=True, text=True).stdout
        rows = [line.split() for line in (process / "net/tcp").read_text().splitlines()[1:]]
        return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}

    def is_listening(self):
        if self.process.poll() is not None:
            log = self.process.stderr.read()
            assert "no RPC backend" in log, log
            pytest.skip("this ggml has no RPC backend")
        return any(address.endswith(f":{self.port:04X}") for address in self.listeners())

    def start(self):
        self.process = subprocess.Popen(
            self.command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        wait_for(self.is_listening, "a worker")

    def kill(self):
        self.process.kill()
        return self.process.communicate()[1] if not self.process.stderr.closed else ""

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@pytest.fixture
def workers(plugin):
    with Worker(plugin) as first, Worker(plugin) as second:
        yield [first, second]


def endpoints(workers):
    return ",".join(f"127.0.0.1:{worker.port}" for worker in workers)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["qwen3next", "gemma4e"])
def test_two_workers_agree_with_the_native_executor(host, workers, kind):
    env = {"TEST_WORKERS": endpoints(workers), "TEST_DEVICES": "RPC0,RPC1"}
    report = host.twin(tiny_model(kind), **env)
    assert report["executor"] == "ggml (RPC0, RPC1)"
    assert report["ninth_decile"] < FLOAT_TOLERANCE


@pytest.mark.heavy
def test_two_workers_take_the_rows_of_images(host, workers, tmp_path):
    env = {"TEST_WORKERS": endpoints(workers), "TEST_DEVICES": "RPC0,RPC1"}
    assert_sees_the_same("qwen3vl", host.env | env, tmp_path)


def real_case():
    model = ["-m", hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), "--quant", "Q8_0"]
    return model, "The first ten prime numbers are 2, 3, 5,"


def tiny_case():
    return ["-m", trained_drafter("mtp").target], held_out_prompts()[0]


@pytest.fixture
def mixed_workers(plugin):
    with Worker(plugin) as first, Worker(plugin, "--rpc-key", KEY) as second:
        yield [first, second]


@pytest.mark.heavy
@pytest.mark.parametrize("case", [tiny_case, pytest.param(real_case, marks=WIDE)])
def test_the_server_outlives_a_worker(host, mixed_workers, case):
    workers = mixed_workers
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

    placement = ["--rpc", endpoints(workers), "-dev", "RPC0,RPC1", "-ts", "1,1", "--rpc-key", KEY]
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


def generate(*flags, env=None, within=()):
    command = [*within, LOCKSTEP, "run", "-m", tiny_model("qwen3"), "-p", "a", "-n", "8", *flags]
    command += ["--temp", "0", "-t", "1"]
    env = os.environ | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")


def test_a_worker_serves_only_those_with_its_key(plugin, tmp_path):
    file = tmp_path / "rpc.key"
    file.write_bytes(f"\ufeff# for the workers\r\n{KEY} \r\n\r\n".encode())
    wanted = generate("-dev", "CPU", env=plugin).stdout
    with Worker(plugin | {"LOCKSTEP_RPC_KEY": KEY}) as worker, socket.socket() as silent:
        silent.connect(("127.0.0.1", worker.port))
        rpc = ["--rpc", endpoints([worker])]
        wrong = generate(*rpc, "--rpc-key", KEY.upper(), env=plugin)
        assert wrong.returncode == 1 and f"{rpc[1]} has another key" in wrong.stderr
        keyless = generate(*rpc, env=plugin)
        assert keyless.returncode == 1 and "--rpc-key-file" in keyless.stderr
        right = generate(*rpc, "--rpc-key-file", file, env=plugin)
        assert (right.returncode, right.stdout) == (0, wanted) and "warning" not in right.stderr
        listed = generate(*rpc, "--rpc-key", KEY, "--list-devices", env=plugin)
        assert f"RPC0: {rpc[1]} " in listed.stdout
        assert KEY.encode() not in Path(f"/proc/{worker.process.pid}/environ").read_bytes()
        assert (
            re.findall("warning: (.*)", worker.kill())[0]
            == "refused 127.0.0.1, which has another key"
        )


# Brings loopback up, and runs its arguments.
IN_NAMESPACE = """import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[1], sys.argv[1:])"""


def test_beyond_loopback_only_the_key_s_port_is_open(plugin):
    alone = ["unshare", "--map-root-user", "--net", sys.executable, "-Sc", IN_NAMESPACE]
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    flags = ["--host", "0.0.0.0", "--rpc-key", KEY]
    with Worker(plugin, *flags, program=[*alone, LOCKSTEP, "worker"]) as worker:
        pid = str(worker.process.pid)
        beside = ["nsenter", "--target", pid, "--user", "--net", "--preserve-credentials"]
        rpc = ["--rpc", endpoints([worker]), "--rpc-key", KEY]
        assert generate(*rpc, env=plugin, within=beside).returncode == 0
        outer, inner = sorted(worker.listeners())
        assert outer == f"00000000:{worker.port:04X}" and inner.startswith("0100007F:")
        assert KEY.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()


@pytest.mark.parametrize(
    ("flags", "file", "wanted"),
    [
        (["--host", "0.0.0.0"], None, "needs a key"),
        (["--host", "127.example.org"], None, "needs a key"),
        (["--rpc-key", "short"], None, "has 5 characters, and needs 16"),
        (["--rpc-key", ""], None, "has 0 characters"),
        (["--rpc-key", KEY], KEY, "and not both"),
        ([], "\n", "is empty"),
        ([], f"{KEY}\n{KEY}\n", "must hold one key"),
    ],
)
def test_a_worker_does_not_start_without_a_good_key(tmp_path, flags, file, wanted):
    """It has no plug-in here, and so could not listen in any case."""
    if file is not None:
        (tmp_path / "key").write_text(file)
        flags = [*flags, "--rpc-key-file", tmp_path / "key"]
    result = subprocess.run([LOCKSTEP, "worker", *flags], capture_output=True, text=True)
    assert result.returncode == 1 and wanted in result.stderr


def test_a_worker_that_is_named_twice_is_an_error():
    assert "names 127.0.0.1:1 twice" in generate("--rpc", "127.0.0.1:1,127.0.0.1:1").stderr


@pytest.mark.heavy
def test_a_busy_worker_and_a_frozen_one_are_given_up(plugin):
    """In one test, since each takes half a minute."""
    with Worker(plugin) as busy, Worker(plugin) as frozen:
        flags = ["-m", tiny_model("qwen3"), "-t", 1, "--rpc", endpoints([frozen])]
        with Server(*flags, env=plugin) as server:
            with socket.create_connection(("127.0.0.1", busy.port)):
                time.sleep(1)  # for a few pings, after which the server knows that it is idle
                frozen.process.send_signal(signal.SIGSTOP)
                result = generate("--rpc", endpoints([busy]), env=plugin)
            assert result.returncode == 1 and "busy with another server" in result.stderr
            server.wait_for_log("the connection to a worker is lost")
            frozen.kill()
        assert generate("--rpc", endpoints([busy]), env=plugin).returncode == 0


@WIDE
@pytest.mark.parametrize("flags", [(), ("--rpc-key", KEY)])
def test_llama_cpp_s_own_server_is_a_worker(plugin, flags):
    with Worker({}, program=[llama_cpp("ggml-rpc-server")]) as worker:
        result = generate("--rpc", endpoints([worker]), *flags, env=plugin)
    assert result.returncode == 0 and result.stdout == generate("-dev", "CPU", env=plugin).stdout
    assert ("takes no key" in result.stderr) == bool(flags)
