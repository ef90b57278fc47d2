"""`lockstep serve` on devices, and what it says where there are none."""

import os
import subprocess

import numpy as np
import pytest
from support.devices import WIDE
from support.places import LOCKSTEP, hub_folder
from support.server import Server
from support.tiny_drafters import tiny_drafter
from support.tiny_models import tiny_model
from support.trained_drafters import held_out_prompts, trained_drafter

GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens": True, "n_probs": 1}


def run(*args, env=None):
    command = [LOCKSTEP, "run", "-m", tiny_model("qwen3"), "-p", "a", "-n", "2", *args]
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, timeout=120)


@pytest.mark.parametrize("args", [("-ngl", "99"), ("-dev", "CUDA0", "-ngl", "all", "--cpu-moe")])
def test_without_the_plugin_there_is_one_notice(args):
    result = run(*args)
    assert result.returncode == 0
    assert result.stderr.count(b"warning") == result.stderr.count(b"`make gpu`") == 1


@pytest.mark.parametrize("args", [(), ("-ngl", "0"), ("-dev", "none")])
def test_there_is_no_notice_unless_devices_are_asked_for(args):
    result = run(*args)
    assert result.returncode == 0 and b"warning" not in result.stderr


def test_a_plugin_that_does_not_load_is_named(tmp_path):
    (tmp_path / "broken.so").write_text("not a library")
    result = run(env={"LOCKSTEP_GPU_PLUGIN": str(tmp_path / "broken.so")})
    assert result.returncode == 0 and b"broken.so does not load" in result.stderr


@pytest.mark.heavy
def test_an_unknown_device_is_an_error(plugin):
    result = run("-dev", "Abacus0", env=plugin)
    assert result.returncode == 1 and b"there is no device 'Abacus0'" in result.stderr


def converse(server, turns):
    """The counts of each turn, and the log-probability of its likeliest first token."""
    counts, logprobs = [], []
    for prompt in turns:
        reply = server.post("/completion", GREEDY, prompt=prompt, n_predict=8)
        counts.append((reply["timings"]["cache_n"], reply["timings"]["prompt_n"]))
        logprobs.append(reply["completion_probabilities"][0]["logprob"])
        assert reply["timings"]["draft_n"] > 0
    return counts, logprobs


@pytest.mark.heavy
def test_gemma4_with_dflash_and_small_caches_over_several_turns(device):
    pair = tiny_drafter("dflash", "gemma4-real")
    args = ["-m", pair.target, "-md", pair.drafter, "-ctk", "q5_0", "-ctv", "q4_1", "-c", 4096]
    args += ["--spec-type", "draft-dflash", "--no-spec-dm-adaptive", "-t", 1]
    ids = np.random.RandomState(0).randint(3, 500, 1500).tolist()
    ids[600] = ids[1100] = 1  # turns start here
    turns = [ids[:700], ids[:1200], ids[:1500], ids[:1100] + ids[:50], ids[:1500]]
    with Server(*args) as server:
        wanted_counts, wanted_logprobs = converse(server, turns)
    with device.serve(*args) as server:
        counts, logprobs = converse(server, turns)
        assert f"ggml ({device.name})" in server.log()
    slack = 0 if device.name == "CPU" else 512  # a GPU takes checkpoints where its steps end
    assert np.abs(np.subtract(counts, wanted_counts)).max() <= slack and counts[2][0] > 1024
    assert logprobs == pytest.approx(wanted_logprobs, abs=0.2)
    assert logprobs[4] == pytest.approx(logprobs[2], abs=0.05)


@pytest.mark.heavy
def test_graphs_are_reused_and_no_depth_takes_more_memory(device):
    args = ["-m", trained_drafter("mtp").target, "--no-spec-dm-adaptive", "--verbose", "-t", 1]
    request = GREEDY | {"prompt": held_out_prompts()[0], "n_predict": 40, "cache_prompt": False}
    with device.serve(*args, "-c", 4096) as server:
        n_built = []
        for _ in range(5):  # graphs are keyed by state buffers too, and three rounds meet them all
            for depth in (0, 2, 5):
                server.post("/completion", request | {"speculative.n_max": depth})
            n_built.append(server.log().count("building graphs"))
        log = server.log()
    assert "scratch memory has grown" not in log
    if "so the CPU will" not in log:  # a GPU may lack these tiny heads
        assert n_built[4] == n_built[2] and n_built[0] > 5


@WIDE
def test_a_tensor_past_a_devices_reach_is_no_crash(device):
    """The mask takes over 256 MiB, and Mesa's software device addresses 128."""
    result = run("-dev", device.name, "-c", "262144", "-ub", "512", env=device.plugin)
    is_refused = result.returncode == 1 and b"cannot address a tensor of" in result.stderr
    assert is_refused or result.returncode == 0, result.stderr


@WIDE
def test_a_real_model_answers(device):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    with device.serve("-m", folder, "--quant", "Q8_0", "-c", 512) as server:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        reply = server.post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=10)
        assert f"ggml ({device.name})" in server.log()
    assert "Paris" in reply["choices"][0]["message"]["content"]
