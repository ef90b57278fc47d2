"""A matrix's `.scale` tensor multiplies its product, before the bias, or the file is refused."""

import numpy as np
import pytest
from support.model_tools import convert, logits, refusal, rewrite_gguf
from support.scaled_models import with_scales
from support.tiny_models import tiny_model

IDS = range(20, 29)


# Biases; experts apart, fused and with biases; DeltaNet.
@pytest.mark.parametrize("kind", ["qwen2", "qwen3moe", "qwen35moe", "gptoss"])
def test_scales_that_undo_a_division_give_the_same_bits(kind, tmp_path):
    source = convert(tiny_model(kind), tmp_path / "plain.gguf", "F32")
    scaled = with_scales(source, tmp_path / "scaled.gguf")
    assert logits(scaled, IDS).tobytes() == logits(source, IDS).tobytes()


@pytest.mark.parametrize(
    ("kind", "name", "size"),
    [
        ("llama", "token_embd.scale", 1),
        ("llama", "blk.0.attn_q.scale", 2),
        ("llama", "blk.0.attn_norm.scale", 1),
        ("qwen3moe", "blk.0.ffn_down_exps.scale", 1),
        ("glm4flash", "blk.0.attn_v_b.scale", 1),
    ],
)
def test_a_scale_that_would_not_be_applied_is_refused(kind, name, size, tmp_path):
    source = convert(tiny_model(kind), tmp_path / "plain.gguf", "F32")
    path = rewrite_gguf(source, tmp_path / "m.gguf", tensors={name: np.full(size, 2, np.float32)})
    assert f"tensor {name} has no place" in refusal(path)
