"""bench, convert and perplexity."""

import csv
import json
import re
import signal
import statistics
import subprocess
import time

import pytest
from support.model_tools import edited_model
from support.perplexity import estimate, peer_estimate
from support.places import LOCKSTEP, hub_folder
from support.tiny_models import TRAINING_TEXT, tiny_model


def test_bench_runs_every_combination(lockstep, model):
    flags = ["-p", "8,0", "-p", 20, "-n", 4, "-d", "0,33", "-t", "1,2", "-r", 3, "-o", "json"]
    rows = json.loads(lockstep("bench", "-m", model, *flags).stdout)
    assert [(r["n_threads"], r["n_depth"], r["n_prompt"], r["n_gen"]) for r in rows] == [
        (n_threads, n_depth, *test)
        for n_threads in (1, 2)
        for n_depth in (0, 33)
        for test in ((8, 0), (20, 0), (0, 4))
    ]
    for row in rows:
        rates = [(row["n_prompt"] + row["n_gen"]) * 1e9 / ns for ns in row["samples_ns"]]
        assert len(rates) == 3 and row["samples_ts"] == pytest.approx(rates)
        assert row["avg_ts"] == pytest.approx(statistics.mean(rates))
        assert row["stddev_ts"] == pytest.approx(statistics.stdev(rates))
        assert row["model_filename"] == str(model)


@pytest.mark.parametrize("kind", ["qwen35", "gemma3"])
def test_bench_reuses_the_depth_from_a_checkpoint(lockstep, kind):
    flags = ["-p", "1,300", "-n", 20, "-d", "1,100,257", "-t", 1, "-r", 12, "-o", "json"]
    # bench fails if a test reuses anything but its depth.
    assert len(json.loads(lockstep("bench", "-m", tiny_model(kind), *flags).stdout)) == 9


def test_bench_sweeps_cache_types(lockstep, model):
    flags = ["-m", model, "-p", 0, "-n", 2, "-r", 1, "-ctk", "f16,q8_0", "-ctv", "q4_0,bf16"]
    pairs = [(k, v) for k in ("f16", "q8_0") for v in ("q4_0", "bf16")]
    rows = json.loads(lockstep("bench", *flags, "-o", "json").stdout)
    assert [(row["type_k"], row["type_v"]) for row in rows] == pairs
    table = [
        re.split(r" *\| *", line)[7:9] for line in lockstep("bench", *flags).stdout.splitlines()
    ]
    assert table[0] == ["type_k", "type_v"] and list(map(tuple, table[2:])) == pairs


def test_bench_formats(lockstep, model):
    def lines(*flags):
        common = ["-m", model, "-m", tiny_model("gpt2"), "-p", 0, "-n", 2, "-d", 5, "-r", 1]
        return lockstep("bench", *common, *flags).stdout.splitlines()

    types = ["qwen3 F32", "gpt2 F32"]
    assert [json.loads(line)["model_type"] for line in lines("-o", "jsonl")] == types
    table = csv.DictReader(lines("-o", "csv"))
    assert [(row["model_type"], row["n_gen"]) for row in table] == [(t, "2") for t in types]
    header, _, *rows = lines()
    assert "t/s" in header and len(rows) == 2 and all(" tg2 @ d5 |" in row for row in rows)


def test_a_converted_model_answers_as_its_folder_does(lockstep, model, tmp_path):
    def reply(*source):
        return lockstep("run", *source, "-p", "Hello", "-n", 40, "-s", 1, "--ignore-eos").stdout

    assert "Q4_0" in lockstep("convert", model, "-o", tmp_path / "a.gguf", "--quant", "Q4_0").stdout
    lockstep("convert", "-m", model, "-o", tmp_path / "b.gguf")
    assert reply("-m", tmp_path / "a.gguf") == reply("-m", model, "--quant", "Q4_0")
    assert (
        reply("-m", tmp_path / "b.gguf") == reply("-m", model) != reply("-m", tmp_path / "a.gguf")
    )


def test_convert_takes_the_arguments_of_llama_cpps_tools(lockstep, model, tmp_path):
    first, second = tmp_path / "a.gguf", tmp_path / "b.gguf"
    assert "Q8_0" in lockstep("convert", model, first, "--quant", "Q8_0").stdout
    lockstep("convert", model, "--outfile", second, "--outtype", "q8_0")
    assert str(second) in lockstep("convert", model, second, status=2).stderr
    assert first.read_bytes() == second.read_bytes()


def test_convert_refuses_a_config_that_contradicts_the_tensors(lockstep, tmp_path):
    folder = edited_model("qwen2", tmp_path, intermediate_size=128)
    assert "ffn_" in lockstep("convert", folder, "-o", tmp_path / "a.gguf", status=1).stderr
    assert not (tmp_path / "a.gguf").exists()


@pytest.mark.parametrize("adds_bos", [False, True])
def test_perplexity_agrees_with_llama_cpp(lockstep, model, tmp_path, adds_bos):
    import gguf

    text, converted = tmp_path / "text", tmp_path / "model.gguf"
    text.write_text((TRAINING_TEXT + "<|im_end|>") * 2)
    lockstep("convert", model, "-o", converted)
    reader = gguf.GGUFReader(converted, "r+")
    reader.get_field("tokenizer.ggml.add_bos_token").parts[-1][0] = adds_bos
    reader.data.flush()

    flags = ["-m", converted, "-f", text, "-c", "32", "--chunks", "6", "-t", "1"]
    output = lockstep("perplexity", *flags).stdout
    assert estimate(output) == pytest.approx(peer_estimate(*flags, "-b", "32"), rel=2e-3)
    assert "[6]" in output and "[7]" not in output


def test_perplexity_needs_a_whole_chunk(lockstep, model, tmp_path):
    (tmp_path / "text").write_text("Hello")
    result = lockstep("perplexity", "-m", model, "-f", tmp_path / "text", status=1)
    assert "a chunk takes 512" in result.stderr


@pytest.mark.heavy
def test_an_interrupted_conversion_leaves_no_file(tmp_path):
    source = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    command = [LOCKSTEP, "convert", source, "-o", tmp_path / "out.gguf", "--quant", "Q4_K_M"]
    process = subprocess.Popen([*command, "-t", "1"], stderr=subprocess.PIPE, text=True)
    while process.poll() is None and not list(tmp_path.iterdir()):
        time.sleep(0.001)
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.communicate()[1]
    assert process.returncode == 1 and not list(tmp_path.iterdir())


def test_a_bad_cache_folder_is_refused_before_the_model_is_read(tmp_path):
    (tmp_path / "file").touch()
    flags = ["-m", tmp_path / "missing.gguf", "--cache-dir", tmp_path / "file" / "cache"]
    command = [LOCKSTEP, "serve", "--port", "0", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and f"cannot create {tmp_path / 'file'}" in result.stderr
