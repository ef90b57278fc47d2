"""What the executor asks of a card, counted on the light version of the simulated one."""

import re
from dataclasses import replace
from statistics import median

import pytest
from card.cases import CASES, Case, run_case
from card.counts import count
from card.light import PLUGIN, computing_device, light_card
from card.models import MODELS, N_FEW_TOKENS, one_layer, write_blank
from card.probe import exercise
from card.table import MAX_PADDING, MIB, Measures, replayed_share
from shapes import Attention
from support.devices import FLOAT_TOLERANCE
from support.places import LOCKSTEP
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy


def measure(case, folder):
    measures = Measures(run_case(case, light_card(), LOCKSTEP, folder, folder, PLUGIN))
    assert measures.faults() == 0
    return measures


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """All of its state, on a card that has no room for four requests."""
    case = replace(CASES["gemma"], model="thin-gemma", mib=3500, n_reply_tokens=4)
    return measure(case, tmp_path_factory.mktemp("gemma"))


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    case = replace(CASES["gemma-dflash"], model="short-gemma", drafter="short-gemma-dflash")
    return measure(case, tmp_path_factory.mktemp("drafted"))


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """Four layers, on a card without CUDA graphs."""
    case = Case(2000, 61, "short-qwen", "-c 200000 -b 256 -ub 128 --cpu-moe", 256, 8)
    return measure(case, tmp_path_factory.mktemp("qwen"))


def test_the_fit_gives_up_requests_before_layers(gemma):
    assert gemma.layers() == (61, 61) and "parallel requests 4" not in gemma.result.log


def test_the_fit_knows_what_will_be_allocated(gemma):
    planned = re.search(r"weights (\S+), state (\S+), buffers (\S+) of", gemma.result.log)
    taken_mib = max(phase.peak_bytes for phase in gemma.phases.values()) / MIB
    assert taken_mib == pytest.approx(sum(map(float, planned.groups())), rel=0.02)


def test_a_cold_prompt_reads_back_little(gemma):
    assert gemma.prompt["bytes down"] < 1024 * MIB and gemma.prompt["copies down"] < 2000


def test_no_copy_after_the_load_is_pageable(gemma, drafted, qwen):
    for run in (gemma, drafted, qwen):
        assert run.prompt["pageable copies"] == run.phases["reply"]["pageable copies"] == 0


def test_a_round_of_drafts_reads_less_than_one_row_of_logits(drafted):
    assert drafted.tokens_a_round > 3
    n_bytes = median(count(lines)["bytes down"] for lines in drafted.rounds)
    assert n_bytes < 4 * MODELS["short-gemma"].n_vocab


def test_a_round_waits_only_for_its_drafts_and_their_verdict(drafted):
    assert median(count(lines)["waits"] for lines in drafted.rounds) == 2


def test_dflash2_also_reads_less_than_a_row_and_waits_twice(tmp_path):
    case = replace(CASES["gemma"], model="short-gemma", drafter="short-gemma-dflash2")
    case = replace(case, flags=f"{case.flags} --no-spec-dm-adaptive")
    run = measure(replace(case, n_prompt_tokens=100, n_reply_tokens=100), tmp_path)
    rounds = [count(lines) for lines in run.rounds]
    assert run.tokens_a_round > 2 and median(one["waits"] for one in rounds) == 2
    assert median(one["bytes down"] for one in rounds) < 4 * MODELS["short-gemma"].n_vocab


def test_steady_drafting_replays_its_graphs(drafted):
    assert replayed_share(drafted.decode) >= 95


def test_a_request_attends_over_its_own_cells(drafted):
    assert drafted.cells() < MAX_PADDING


def test_experts_in_host_memory_take_one_read_wait_and_upload_a_layer(qwen):
    for name in ("copies down", "waits", "copies up"):
        assert qwen.a_round(name) == 4 + 1


@pytest.mark.parametrize(("head_width", "falls_back"), [(32, False), (512, True)])
def test_a_fallback_is_seen_and_logged(head_width, falls_back, tmp_path):
    """A narrow head is padded. CUDA takes the widest only in groups."""
    write_blank(one_layer(Attention(2, 2, head_width)), tmp_path / "model.gguf")
    command = [LOCKSTEP, "serve", "-m", tmp_path / "model.gguf", "-c", 1024]
    counts = exercise(light_card(), command, N_FEW_TOKENS, tmp_path, PLUGIN)
    assert list(counts.faults) == ["fallback FLASH_ATTN_EXT:f16:512"] * falls_back
    assert ("slow path:" in (tmp_path / "log").read_text()) == falls_back


@pytest.mark.parametrize(
    ("kind", "env"),
    [("gemma4", {}), ("qwen3next", {}), ("qwen3next", {"TEST_EXPERT_LAYERS": "99"})],
)
def test_no_copy_is_used_before_its_wait(kind, env, tmp_path):
    report = computing_device(tmp_path / "trace").twin(tiny_model(f"{kind}-real"), **env)
    counts = count((tmp_path / "trace").read_text().splitlines())
    assert report["ninth_decile"] < FLOAT_TOLERANCE
    assert counts["pinned copies"] > 0 and not counts.faults
