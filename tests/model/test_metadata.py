"""Metadata that contradicts the tensors, or describes a model that we would compute wrongly."""

import numpy as np
import pytest
from support.model_tools import convert, refusal, rewrite_gguf
from support.tiny_models import tiny_model


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return convert(tiny_model("qwen3"), tmp_path_factory.mktemp("gguf") / "qwen3.gguf")


def zeros(*shape):
    return np.zeros(shape, np.float32)


BAD_KEYS = [
    ("block_count", None, "qwen3.block_count is missing"),
    ("block_count", 2**30, "tensor blk.2.attn_norm.weight is missing"),
    ("block_count", "two", "qwen3.block_count is a string"),
    ("embedding_length", 128, "has shape [64, 512], but the metadata calls for [128, 512]"),
    ("attention.head_count", 0, "qwen3.attention.head_count is 0"),
    ("attention.head_count_kv", 2, "3 query heads cannot share 2 key heads"),
    ("attention.head_count_kv", [1, 3], "tensor blk.1.attn_k.weight has shape"),
    ("attention.key_length", 60, "keys of 60 values"),
    ("attention.value_length", 32, "values of 32 are not supported"),
    ("attention.layer_norm_rms_epsilon", float("nan"), "epsilon is nan"),
    ("attention.causal", False, "not causal"),
    ("expert_count", 8, "8 experts is not supported"),
    ("rope.dimension_count", 66, "cannot turn 66 values of a head of 64"),
    ("rope.scaling.type", "longrope", 'RoPE scaling "longrope" is not supported'),
]
BAD_TENSORS = [
    ("output_norm.weight", None, "tensor output_norm.weight is missing"),
    (
        "token_embd.weight",
        zeros(500, 64),
        "the tokenizer has 512 tokens, but the embedding has 500",
    ),
    ("output.weight", zeros(511, 64), "tensor output.weight has shape [64, 511]"),
    ("blk.0.attn_q.bias", zeros(2, 192), "tensor blk.0.attn_q.bias has shape [192, 2]"),
    ("blk.0.ffn_up.weight", zeros(2, 96, 64), "has shape [64, 96, 2]"),
    ("blk.0.attn_sinks.weight", zeros(3), "blk.0.attn_sinks.weight has no place"),
    ("rope_freqs.weight", zeros(32), "a frequency of inf"),
]


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [({"general.architecture": "mamba"}, {}, 'architecture "mamba" is not supported')]
    + [({f"qwen3.{key}": value}, {}, cause) for key, value, cause in BAD_KEYS]
    + [({}, {name: data}, cause) for name, data, cause in BAD_TENSORS],
)
def test_the_file_and_the_contradiction_are_named(keys, tensors, cause, source, tmp_path):
    path = rewrite_gguf(source, tmp_path / "model.gguf", keys, tensors)
    message = refusal(path)
    assert message.startswith(f"{path}: ") and cause in message


@pytest.mark.parametrize(
    ("kind", "key", "value", "cause"),
    [
        ("qwen35", "qwen35.ssm.group_count", 3, "4 DeltaNet value heads cannot share 3"),
        ("qwen35", "qwen35.ssm.inner_size", 96, "values of 24 are not supported"),
        ("qwen35", "qwen35.ssm.conv_kernel", 1, "a convolution of 1 taps"),
        ("qwen35", "qwen35.attention.recurrent_layers", [True], "not a flag for each layer"),
        ("qwen35", "qwen35.nextn_predict_layers", 3, "3 of 3 blocks draft tokens"),
        ("qwen3moe", "qwen3moe.expert_count", 5, "calls for [64, 5]"),
        ("qwen3moe", "qwen3moe.expert_feed_forward_length", 16, "calls for [16, 64, 6]"),
        ("qwen3moe", "qwen3moe.expert_gating_func", 9, "expert_gating_func 9 is not"),
        ("gemma3", "gemma3.rope.freq_base", None, "gemma3.rope.freq_base is missing"),
        ("gemma4", "gemma4.attention.key_length_swa", 1024, "keys of 1024 values"),
        ("gemma4", "gemma4.final_logit_softcapping", -1.0, "final_logit_softcapping is -1"),
        ("gemma4e", "gemma4.attention.shared_kv_layers", 4, "layer 2 shares its keys"),
    ],
)
def test_contradictions_in_the_other_kinds_of_layer_are_named(kind, key, value, cause, tmp_path):
    source = convert(tiny_model(kind), tmp_path / "source.gguf")
    assert cause in refusal(rewrite_gguf(source, tmp_path / "model.gguf", {key: value}))
