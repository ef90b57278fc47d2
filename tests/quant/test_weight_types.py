"""The codecs against the `gguf` package, and the recipes against llama-quantize."""

import sys

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support.model_tools import (
    READ_ONLY_TYPES,
    RECIPES,
    convert,
    facts,
    llama_quantize,
    refusal,
    rewrite_gguf,
    run,
    tensors_of,
    values_of,
)
from support.places import ROOT, tool
from support.tiny_models import tiny_model

SIMPLE_TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4"]
K_TYPES = ["Q4_K", "Q5_K", "Q6_K"]


def transcode(verb, name, data):
    output = run(tool("format_tool"), verb, int(Type[name]), stdin=data.tobytes()).stdout
    return np.frombuffer(output, np.uint8 if verb == "encode" else np.float32)


def awkward_rows():
    rng = np.random.default_rng(1)
    normal = rng.standard_normal((8, 256))
    spike = np.where(np.arange(256) == 77, 3.0, 0.0)
    ties = np.resize(np.arange(-127, 127.5, 0.5), 256) * (np.arange(256) % 32 > 0)
    ties[::32] = 127
    rows = [np.zeros(256), np.full(256, 0.37), np.full(256, -5.0), spike, -spike, ties]
    rows += [np.resize([1.0, -1.0], 256), np.resize([-1.0, 1.0], 256), np.abs(normal[0]) + 2]
    scaled = [normal * scale for scale in (1e-4, 0.02, 1, 1000)]
    return np.vstack([*rows, *scaled, rng.standard_t(3, (8, 256))]).astype(np.float32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SIMPLE_TYPES + K_TYPES + READ_ONLY_TYPES)
def test_any_bytes_decode_as_the_gguf_package_decodes_them(name):
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[Type[name]]
    if block_bytes == 2:
        data = (np.arange(65536 + 7) % 65536).astype(np.uint16).view(np.uint8)
    else:
        data = np.random.default_rng(0).integers(0, 256, 2001 * block_bytes, np.uint8)
    ours, theirs = transcode("decode", name, data), gguf.dequantize(data, Type[name])
    assert ours.size == data.size // block_bytes * block_values
    is_number = ~np.isnan(theirs)
    assert np.array_equal(np.isnan(ours), ~is_number)
    assert np.array_equal(ours[is_number].view(np.uint32), theirs[is_number].view(np.uint32))


def test_the_committed_codebooks_are_what_the_script_writes():
    written = run(sys.executable, ROOT / "scripts/make_codebooks.py").stdout
    assert written == (ROOT / "src/quant/codebooks.c").read_bytes()


@pytest.mark.parametrize("name", SIMPLE_TYPES)
def test_simple_types_encode_to_the_bytes_of_the_gguf_package(name):
    rows = awkward_rows()
    assert transcode("encode", name, rows).tobytes() == gguf.quantize(rows, Type[name]).tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_floats_round_to_nearest_even_at_every_exponent(name):
    tails = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000])
    bits = (np.arange(65536)[:, None] << 16 | tails).astype(np.uint32).ravel()[:-5]
    values = bits.view(np.float32)
    ours = transcode("decode", name, transcode("encode", name, values))
    theirs = gguf.dequantize(gguf.quantize(values, Type[name]), Type[name])
    assert np.array_equal(ours, theirs, equal_nan=True)


@pytest.mark.parametrize(("name", "limit"), [("Q4_K", 0.12), ("Q5_K", 0.06), ("Q6_K", 0.03)])
def test_k_quants_keep_awkward_rows(name, limit):
    rows = awkward_rows()
    decoded = gguf.dequantize(transcode("encode", name, rows), Type[name]).reshape(rows.shape)
    errors = np.linalg.norm(decoded - rows, axis=1)
    assert np.all(errors <= limit * np.linalg.norm(rows, axis=1))


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    """Nine layers, so that recipes tell them apart, of heavy-tailed weights. Some feed-forward
    widths are no multiple of 256, which calls for the fallback types."""
    folder = tmp_path_factory.mktemp("deep")
    source = convert(tiny_model("llama"), folder / "tiny.gguf")
    rng = np.random.default_rng(2)
    shapes = {"attn_q": (32, 256), "attn_k": (16, 256), "attn_v": (16, 256)}
    shapes |= {"attn_output": (256, 32), "attn_norm": (256,), "ffn_norm": (256,)}
    widths = [256, 96, 256] * 3
    tensors = {}
    for layer, width in enumerate(widths):
        shapes |= {"ffn_gate": (width, 256), "ffn_up": (width, 256), "ffn_down": (256, width)}
        for name, shape in shapes.items():
            weights = 0.02 * rng.standard_t(5, shape)
            tensors[f"blk.{layer}.{name}.weight"] = weights.astype(np.float32)
    keys = {"block_count": 9, "feed_forward_length": widths, "rope.dimension_count": 8}
    keys |= {"attention.key_length": 8, "attention.value_length": 8}
    keys = {f"llama.{key}": value for key, value in keys.items()}
    return rewrite_gguf(source, folder / "deep.gguf", keys, tensors)


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes_choose_llama_quantizes_types_and_lose_no_more(recipe, deep_model, tmp_path):
    theirs = tensors_of(llama_quantize(deep_model, tmp_path / "theirs.gguf", recipe))
    ours = tensors_of(convert(deep_model, tmp_path / "ours.gguf", recipe.lower()))
    assert facts(tmp_path / "theirs.gguf") == facts(tmp_path / "ours.gguf")
    assert facts(tmp_path / "ours.gguf")["type"] == recipe
    for name, exact in tensors_of(deep_model).items():
        assert ours[name].tensor_type == theirs[name].tensor_type, name
        our_error = np.linalg.norm(values_of(ours[name]) - exact.data)
        assert our_error <= 1.01 * np.linalg.norm(values_of(theirs[name]) - exact.data), name


def test_rows_that_fit_no_block_become_f16(tmp_path):
    source = convert(tiny_model("qwen3"), tmp_path / "tiny.gguf")
    shapes = {"ffn_gate": (40, 64), "ffn_up": (40, 64), "ffn_down": (64, 40)}
    tensors = {f"blk.1.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    odd = rewrite_gguf(source, tmp_path / "odd", {"qwen3.feed_forward_length": [96, 40]}, tensors)
    ours = tensors_of(convert(odd, tmp_path / "ours.gguf", "Q4_K_M"))
    assert [ours[name].tensor_type for name in tensors] == [Type.Q5_0, Type.Q5_0, Type.F16]


def test_an_unknown_recipe_lists_the_choices():
    message = refusal(tiny_model("llama"), "Q3_K_M")
    assert '"Q3_K_M"' in message and all(recipe in message for recipe in RECIPES)


def test_a_quantised_file_is_not_quantised_again(tmp_path):
    path = convert(tiny_model("llama"), tmp_path / "m.gguf", "Q8_0")
    assert facts(path, "q8_0")["type"] == "Q8_0"
    assert "already quantised to Q8_0" in refusal(path, "Q4_0")
