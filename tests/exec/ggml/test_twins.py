"""The ggml executor agrees with the native one, through everything that can happen to state."""

import numpy as np
import pytest
from support.devices import FLOAT_TOLERANCE, IS_WIDE, ROUNDED_TOLERANCE, WIDE, few_of
from support.drafting import draft
from support.tiny_drafters import tiny_drafter
from support.tiny_models import KINDS, tiny_model
from support.trained_drafters import held_out_prompts, trained_drafter

pytestmark = pytest.mark.heavy

BF16_KINDS = ["llama3", "qwen35moe"]
F16_KINDS = ["mistral"]  # GPUs sum their products in f16
# The two round a cache differently, so they lie about as far apart as either does from f16.
CACHE_TOLERANCES = {
    ("bf16", "bf16"): 0.03,
    ("q8_0", "q8_0"): 0.03,
    ("f16", "q8_0"): 0.03,
    ("q5_1", "q5_1"): 0.15,
    ("q5_0", "q4_1"): 0.2,
    ("q4_0", "q4_0"): 0.3,
}
DRAFTERS = {
    "model": "qwen35",
    "mtp": "qwen3next",
    "assistant": "gemma4e",
    "dflash": "gemma4",
    "dflash-window": "qwen3",
    "dflash-deepspec": "qwen35",
    "dspark": "qwen3",
    "dspark-gated": "qwen3moe",
    "dspark-gemma": "gemma4",
    "eagle3": "llama",
    "eagle3-speculators": "gptoss",
    "eagle3-deepspec": "qwen3",
    "eagle3-gemma": "gemma4",
}


def real_model(kind):
    return tiny_model(f"{kind}-real")


def check(report, tolerance, has_experts=True):
    assert report["ninth_decile" if has_experts else "worst"] < tolerance, report


@pytest.mark.parametrize("kind", KINDS)
def test_every_family(device, kind):
    has_experts = "moe" in kind or kind in ("qwen3next", "gptoss")
    is_rounded = kind in BF16_KINDS or (kind in F16_KINDS and device.name != "CPU")
    tolerance = ROUNDED_TOLERANCE if is_rounded else FLOAT_TOLERANCE
    check(device.twin(real_model(kind)), tolerance, has_experts)


@pytest.mark.parametrize("quant", few_of(["Q4_K_M", "Q8_0", "Q4_0", "Q5_K_M", "F16"], ["Q4_K_M"]))
def test_weight_types(device, quant):
    check(device.twin(real_model("llama"), quant), ROUNDED_TOLERANCE, has_experts=False)


@pytest.mark.parametrize("types", CACHE_TOLERANCES, ids="-".join)
@pytest.mark.parametrize("kind", few_of(["gemma4", "gpt2", "llama"], ["gemma4"]))
def test_cache_types(device, kind, types):
    sensitivity = 1.5 if kind == "llama" else 1  # at every width, and on every device
    check(device.twin(real_model(kind), types=types), sensitivity * CACHE_TOLERANCES[types])


def test_a_quantised_head_that_is_not_whole_blocks(host):
    check(host.twin(tiny_model("gpt2"), types=("q8_0", "q8_0")), 0.03)


@pytest.mark.parametrize("kind", ["qwen3next", "gemma4moe", pytest.param("gptoss", marks=WIDE)])
def test_experts_on_the_native_kernels(device, kind):
    report = device.twin(real_model(kind), TEST_EXPERT_LAYERS="99")
    assert "native experts" in report["executor"]
    check(report, FLOAT_TOLERANCE)


@WIDE
@pytest.mark.parametrize("kind", ["gemma4e", "qwen3next", "gptoss"])
def test_layers_and_matrices_on_the_host(device, kind):
    if device.name == "CPU":
        pytest.skip("it needs a second device")
    overrides = {"TEST_OVERRIDES": r"blk\.[15]\.(attn_q|ffn_up)=CPU"}
    report = device.twin(real_model(kind), n_steps=12, TEST_LAYERS="2", **overrides)
    assert report["executor"].startswith(f"ggml ({device.name}, CPU")
    check(report, FLOAT_TOLERANCE)


def drafts_on_both(device, monkeypatch, pair, prompt, n_tokens):
    wanted = draft(pair, prompt, n_tokens, 4)
    for name, text in device.env.items():
        monkeypatch.setenv(name, text)
    return wanted, draft(pair, prompt, n_tokens, 4)


@pytest.mark.parametrize(
    "kind", few_of(DRAFTERS, ["model", "mtp", "assistant", "dflash-window", "dspark", "eagle3"])
)
def test_every_drafter_proposes_the_same(device, monkeypatch, kind):
    pair = tiny_drafter(kind, f"{DRAFTERS[kind]}-real")
    wanted, got = drafts_on_both(device, monkeypatch, pair, range(10, 80), 5)
    # After a near tie the two go separate ways, so compare up to the first token that differs.
    rounds = list(zip(wanted.rounds, got.rounds, strict=False))
    n_rounds = next((i + 1 for i, (a, b) in enumerate(rounds) if a["tokens"] != b["tokens"]), None)
    drafts = [[t for one in run.rounds[:n_rounds] for t in one["drafts"]] for run in (wanted, got)]
    n_rows = next((i + 1 for i, (a, b) in enumerate(zip(*drafts, strict=False)) if a != b), 8)
    n_rows = min(n_rows, 8, len(drafts[0]))
    a, b = (np.nan_to_num(run.logits[:n_rows], neginf=0) for run in (wanted, got))
    assert np.linalg.norm(a - b) < 3 * FLOAT_TOLERANCE * np.linalg.norm(a)


@pytest.mark.parametrize("kind", few_of(["mtp", "assistant", "eagle3", "dflash"], ["mtp"]))
def test_trained_drafts_are_accepted_alike(device, monkeypatch, kind):
    prompt = held_out_prompts()[0]
    wanted, got = drafts_on_both(device, monkeypatch, trained_drafter(kind), prompt, 30)
    assert got.tokens[:30] == wanted.tokens[:30]
    assert abs(len(got.rounds) - len(wanted.rounds)) <= 1 and len(got.rounds) < 20


@pytest.mark.parametrize("kind", ["qwen35", pytest.param("gemma3", marks=WIDE)])
def test_the_simulator(device, kind):
    n_steps = 5000 if IS_WIDE else 1500
    tally = device.run("sim_tool", "--model", real_model(kind), "--seed", 3, "--steps", n_steps)
    assert tally["memory_hits"] > 0 and tally["ram_hits"] + tally["disk_hits"] > 0
