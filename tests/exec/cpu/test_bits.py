"""A row's logits depend only on the entries before it, also past several attention segments."""

import pytest
from support.exactness import assert_same_rows, row_hashes


@pytest.mark.parametrize(
    "kind, quant, n_tokens",
    [
        pytest.param("llama", "Q4_K_M", 2200, marks=pytest.mark.heavy),
        pytest.param("qwen3", "Q8_0", 3300, marks=pytest.mark.heavy),
        ("qwen2", "F16", 1200),
        ("gpt2", "Q5_1", 300),
        ("qwen3moe", "Q4_0", 300),
        ("qwen35", "F32", 600),
        ("qwen35moe", "Q8_0", 300),
        ("qwen3next", "BF16", 300),
        pytest.param("gemma3", "Q8_0", 2200, marks=pytest.mark.heavy),
        ("gemma4", "F16", 300),
        ("gemma4moe", "Q5_0", 300),
        ("gemma4e", "Q8_0", 300),
        ("gptoss", "MXFP4_MOE", 1200),
    ],
)
def test_threads_step_sizes_neighbours_drafts_and_aborts_change_no_bit(kind, quant, n_tokens):
    wanted = row_hashes(kind, quant, n_tokens, 1, 0)
    for n_threads in (2, 5):
        assert_same_rows(row_hashes(kind, quant, n_tokens, n_threads, n_threads), wanted)


@pytest.mark.parametrize("isa", ["avx2", "avx-vnni", "avx512", "amx"])
@pytest.mark.parametrize(
    "kind, quant, n_tokens",
    [
        pytest.param("qwen2", "Q4_0", 1100, marks=pytest.mark.heavy),
        ("llama", "Q5_K_M", 70),
        ("gpt2", "BF16", 70),
        ("qwen35moe", "Q8_0", 70),
        ("gemma4e", "F16", 70),
        ("gptoss", "MXFP4_MOE", 70),
    ],
)
def test_the_instruction_set_changes_no_bit(kind, quant, n_tokens, isa):
    wanted = row_hashes(kind, quant, n_tokens, 2, 0, "scalar")
    assert_same_rows(row_hashes(kind, quant, n_tokens, 2, 7, isa), wanted)


@pytest.mark.parametrize(
    "kind, cache, n_tokens",
    [
        pytest.param("qwen3", ("q8_0", "q8_0"), 2200, marks=pytest.mark.heavy),
        ("qwen2", ("q5_0", "q4_1"), 300),
        ("gpt2", ("q4_0", "bf16"), 200),
        ("gemma3", ("f16", "q5_1"), 200),
    ],
)
def test_every_cache_type_is_as_exact(kind, cache, n_tokens):
    wanted = row_hashes(kind, "Q8_0", n_tokens, 1, 0, cache=cache)
    assert_same_rows(row_hashes(kind, "Q8_0", n_tokens, 3, 4, cache=cache), wanted)
    assert_same_rows(row_hashes(kind, "Q8_0", 70, 2, 6, "scalar", cache), wanted[:70])
    # The first row sees one key, so only its value counts.
    assert set(row_hashes(kind, "Q8_0", 70, 1, 0)).isdisjoint(wanted[1:70])
