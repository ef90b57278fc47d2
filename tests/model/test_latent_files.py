"""The forms that files of models with latent attention come in, and their faults."""

import gguf
import numpy as np
import pytest
from support.agreement import TINY_IDS, assert_agree
from support.model_tools import convert, edited_model, logits, refusal, rewrite_gguf, tensors_of
from support.tiny_models import tiny_model

IDS = TINY_IDS[:70]
Q8_0 = gguf.GGMLQuantizationType.Q8_0
WHOLE_HEADS = {
    "deepseek2.attention.head_count_kv": 4,
    "deepseek2.attention.key_length": 48,
    "deepseek2.attention.value_length": 24,
    "deepseek2.attention.key_length_mla": None,
    "deepseek2.attention.value_length_mla": None,
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return convert(tiny_model("deepseek3"), tmp_path_factory.mktemp("latent") / "new.gguf", "F32")


def older_form(source, out, store=lambda rows: rows, keeps_flat=False, keys=WHOLE_HEADS):
    stored, tensors = tensors_of(source), {}
    for layer in range(3):
        names = [f"blk.{layer}.attn_{part}_b.weight" for part in ("k", "v", "kv")]
        inward, back = (stored[name].data for name in names[:2])
        joined = np.concatenate([inward.transpose(0, 2, 1), back], axis=1)
        tensors[names[2]] = store(joined.reshape(-1, joined.shape[2]))
        for name, heads in zip(names, (inward, back), strict=False):
            tensors[name] = heads.reshape(-1, heads.shape[2]) if keeps_flat else None
    return rewrite_gguf(source, out, keys, tensors)


@pytest.mark.parametrize("keeps_flat", [False, True], ids=["llama.cpp", "ik_llama.cpp"])
def test_joined_keys_and_values_give_the_same_bits(source, keeps_flat, tmp_path):
    old = older_form(source, tmp_path / "old.gguf", keeps_flat=keeps_flat)
    wanted = logits(source, IDS).tobytes()
    assert logits(old, IDS).tobytes() == wanted
    assert logits(convert(old, tmp_path / "again.gguf"), IDS).tobytes() == wanted


def test_quantised_joined_keys_and_values_agree(source, tmp_path):
    old = older_form(source, tmp_path / "old.gguf", lambda rows: (gguf.quantize(rows, Q8_0), Q8_0))
    assert_agree(logits(old, IDS), logits(source, IDS), "Q8_0", limit=0.05, pick=np.median)


def test_joined_rows_that_do_not_fit_the_heads_are_named(source, tmp_path):
    keys = WHOLE_HEADS | {"deepseek2.attention.value_length": 32}
    message = refusal(older_form(source, tmp_path / "old.gguf", keys=keys))
    assert "attn_kv_b.weight has 224 rows, but the metadata calls for 4 heads" in message


def test_a_file_with_a_bias_and_no_routing_function_uses_the_sigmoid(source, tmp_path):
    early = rewrite_gguf(source, tmp_path / "early.gguf", {"deepseek2.expert_gating_func": None})
    assert logits(early, IDS).tobytes() == logits(source, IDS).tobytes()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("attention.kv_lora_rank", 48, "a latent of 48 values with 16 for RoPE is not supported"),
        ("attention.key_length_mla", 16, "cannot turn 16 values of a latent head of 16"),
        ("expert_group_count", 5, "cannot use 3 of 12 experts from 2 of 5 groups"),
        ("expert_used_count", 7, "cannot use 7 of 12 experts from 2 of 4 groups"),
    ],
)
def test_contradictions_are_named(source, key, value, cause, tmp_path):
    assert cause in refusal(rewrite_gguf(source, tmp_path / "m.gguf", {f"deepseek2.{key}": value}))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rope_interleave": False}, "rope_interleave is false"),
        ({"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
        ({"mlp_layer_types": ["sparse", "dense"]}, "mlp_layer_types is"),
        ({"v_head_dim": 16}, "kv_b_proj.weight has 2 dimensions"),
    ],
)
def test_settings_that_would_be_computed_wrongly_are_refused(settings, cause, tmp_path):
    assert cause in refusal(edited_model("deepseek3", tmp_path, **settings))
