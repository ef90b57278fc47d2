"""The memory plan and its flags, through the program."""

import re
import resource
from pathlib import Path

import pytest
from support.model_tools import convert, edited_model
from support.server import Server
from support.tiny_models import tiny_model

NO_ROOM = ["-fitt", 1 << 30]


def table_of(log):
    rows = re.findall(r"^(?:\S+ \S+ )?  (\S.*?) +([\d.]+) MiB", log, re.M)  # after any time
    return {name: float(mib) for name, mib in rows}


def reply_of(server):
    """With the log-probabilities, which are printed to the last bit."""
    request = {"n_predict": 12, "seed": 1, "n_probs": 8, "ignore_eos": True}
    return server.post("/completion", request, prompt=list(range(9, 99)))[
        "completion_probabilities"
    ]


def context_of(server):
    return server.get("/slots")[0]["n_ctx"]


@pytest.mark.parametrize(("kind", "quant"), [("llama", "Q4_K_M"), ("qwen35moe", "Q8_0")])
def test_mapped_weights_give_the_bits_of_resident_ones(kind, quant, tmp_path):
    path = tmp_path / "model.gguf"
    convert(tiny_model(kind), path, quant)
    replies, tables = [], []
    for flags in (["--no-mmap"], ["--no-mmap", "--mmap", *NO_ROOM]):
        with Server("-m", path, "-t", 2, *flags) as server:
            replies.append(reply_of(server))
            tables.append(table_of(server.log()))
            is_mapped = str(path) in Path(f"/proc/{server.process.pid}/maps").read_text()
            assert is_mapped == ("stay mapped" in server.log()) == ("--mmap" in flags)
    assert replies[0] == replies[1]
    assert "mapped weights" not in tables[0]
    assert tables[1]["weights"] < tables[0]["weights"] and tables[1]["mapped weights"] > 0


def test_mlock_locks_the_weights_or_says_why_not():
    with Server("-m", tiny_model("llama"), "--mlock") as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        locked_mib = int(re.search(r"VmLck:\s+(\d+)", status)[1]) / 1024
        weights_mib = table_of(server.log())["weights"]
        if "cannot lock" in server.log():
            assert 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] < (weights_mib + 1) * 2**20
        elif re.search("lib[at]san", maps):
            pytest.skip("sanitizers replace mlock with nothing")
        else:
            assert locked_mib == pytest.approx(weights_mib, abs=0.1)


def test_an_unset_context_is_sized_to_what_is_free(tmp_path):
    endless = edited_model("qwen3", tmp_path, max_position_embeddings=1 << 30)
    with Server("-m", endless, "-fitt", 100) as server:
        free_mib = int(re.search(r"memory: (\d+) MiB are free, and 100 ", server.log())[1])
        assert sum(table_of(server.log()).values()) == pytest.approx(free_mib - 100, abs=2)
        assert f"from {1 << 30} to {context_of(server)} tokens" in server.log()
        assert "--cache-ram is lowered from 8192 to 0 MiB" in server.log()
    with Server("-m", endless, *NO_ROOM) as server:
        assert context_of(server) == 4096


def test_a_long_context_takes_memory_only_as_it_is_used():
    with Server("-m", tiny_model("qwen35"), "-c", 200000, "-fitt", 1, "-cram", 0) as server:
        assert context_of(server) == 200000 and len(reply_of(server)) == 12
        table = table_of(server.log())
        assert table["RAM tier"] == 0 and table["checkpoints"] > 0 and "for 128 of" in server.log()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["-c", 1 << 30], "-ctk"),
        (["-c", 5000, *NO_ROOM], "-ctk"),
        (["--no-mmap", *NO_ROOM], "mmap"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_numbers(lockstep, flags, advice):
    log = lockstep("run", "-m", tiny_model("llama"), "-p", "Hi", *flags, status=1).stderr
    numbers = r"needs (\d+) MiB .* and (\d+) MiB are free, of which (\d+) are to stay free"
    needed, free, margin = map(int, re.search(numbers, log).groups())
    assert needed > free - margin and advice in log


def test_without_fit_nothing_is_lowered(model):
    flags = ["--fit", "off", "-c", 5000, "--cache-ram", 1 << 30, *NO_ROOM]
    flags += ["--override-kv", ".context_length=int:8192"]
    with Server("-m", model, *flags) as server:
        assert context_of(server) == 5000 and table_of(server.log())["RAM tier"] == 1 << 30


def test_each_cache_type_counts_in_the_plan(lockstep, model):
    def context_mib(*flags):
        log = lockstep("run", "-m", model, "-p", "Hi", "-n", 1, "-c", 65536, "-v", *flags).stderr
        return table_of(log)["context"]

    full = context_mib()
    assert context_mib("-ctk", "q8_0") / full == pytest.approx((34 + 64) / 128, abs=0.02)
    assert context_mib("-ctk", "q8_0", "-ctv", "q4_0") / full == pytest.approx(52 / 128, abs=0.02)


@pytest.mark.parametrize(
    "flags",
    [
        ["serve", "-ctk", "q3_0"],
        ["bench", "-ctv", "f16,q3_0"],
        ["serve", "--fit", "maybe"],
        ["serve", "--cache-ram", "-2"],
        ["serve", "--keep", "-2"],
    ],
)
def test_a_bad_value_is_named(lockstep, flags):
    log = lockstep(*flags, status=2).stderr
    assert flags[1] in log and flags[2].split(",")[-1] in log
