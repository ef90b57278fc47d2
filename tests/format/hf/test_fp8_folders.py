"""FP8 folders give the very tensors of a folder that holds torch's dequantisation of them."""

import json

import gguf
import numpy as np
import pytest
from support.model_tools import convert, edited_model, logits, refusal, tensors_of
from support.newer_types import NewerType, decode, small_blocks

BLOCKS = {"quant_method": "fp8", "weight_block_size": [24, 40]}  # the last blocks are partial
COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized"}
WHOLE = 1 << 20
# The settings, the ending of a scale's name, and the rows and columns that share one.
FORMS = {
    "blocks": (BLOCKS, "_scale_inv", (24, 40)),
    "rows": (COMPRESSED, "_scale", (1, WHOLE)),
    "tensor": ({"quant_method": "modelopt", "quant_algo": "FP8"}, "_scale", (WHOLE, WHOLE)),
}


def quantise(weight, block):
    """The codes, the scales, and the values that these stand for."""
    import torch

    counts = [-(-size // step) for size, step in zip(weight.shape[-2:], block, strict=True)]
    draws = torch.rand(*weight.shape[:-2], *counts, generator=torch.Generator().manual_seed(1))
    scales = (1 + 3 * draws) * weight.abs().max().float() / 448
    rows, columns = (torch.arange(n) // k for n, k in zip(weight.shape[-2:], block, strict=True))
    spread = scales[..., rows, :][..., columns]
    codes = (weight.float() / spread).to(torch.float8_e4m3fn)
    return (
        codes,
        scales.squeeze() if scales.numel() == 1 else scales,
        (codes.float() * spread).bfloat16(),
    )


def write_folders(kind, form, tmp_path, edit=None):
    """An FP8 folder with its scales in a shard of their own, and one of BF16."""
    from safetensors.torch import load_file, save_file

    settings, ending, block = FORMS[form]
    packed = edited_model(kind, tmp_path / "fp8", quantization_config=settings)
    plain = edited_model(kind, tmp_path / "bf16")
    tensors = load_file(plain / "model.safetensors")
    shards = {"a.safetensors": dict(tensors), "b.safetensors": {}}
    for name, weight in shards["a.safetensors"].items():
        if "_proj" in name and weight.ndim > 1 and "bias" not in name:
            codes, scales, tensors[name] = quantise(weight, block)
            shards["a.safetensors"][name] = codes
            shards["b.safetensors"][name + ending] = scales
            shards["b.safetensors"][name.removesuffix(".weight") + ".input_scale"] = scales + 1
    if edit is not None:
        edit(*shards.values())
    save_file(tensors, plain / "model.safetensors")
    (packed / "model.safetensors").unlink()
    for file, shard in shards.items():
        save_file(shard, packed / file)
    places = {name: file for file, shard in shards.items() for name in shard}
    (packed / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return packed, plain


@pytest.mark.heavy
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["llama", "qwen35moe", "gptoss", "glm4flash"])
def test_a_folder_has_the_values_that_torch_gives_it(kind, form, tmp_path):
    packed, plain = write_folders(kind, form, tmp_path)
    ours = tensors_of(convert(packed, tmp_path / "ours.gguf"))
    wanted = tensors_of(convert(plain, tmp_path / "wanted.gguf"))
    assert ours.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert ours[name].data.tobytes() == tensor.data.tobytes(), name


@pytest.mark.heavy
@pytest.mark.parametrize("quant", [None, "Q8_0"])
def test_a_folder_runs_even_where_weights_would_be_mapped(quant, tmp_path, monkeypatch):
    monkeypatch.setenv("MAP_WEIGHTS", "1")
    packed, plain = write_folders("qwen3", "blocks", tmp_path)
    assert logits(packed, range(9), quant).tobytes() == logits(plain, range(9), quant).tobytes()


UP = "model.layers.0.mlp.up_proj.weight"
SCALE = f"{UP}_scale_inv"
FAULTS = {
    "its scales are missing": lambda _, scales: scales.pop(SCALE),
    "does not fit it": lambda _, scales: scales.update({SCALE: scales[SCALE].new_ones(7, 7)}),
    "is not of F8_E4M3": lambda weights, _: weights.update({UP: weights[UP].bfloat16()}),
}


@pytest.mark.heavy
@pytest.mark.parametrize("cause", FAULTS)
def test_a_matrix_and_scales_that_do_not_pair_are_refused(cause, tmp_path):
    message = refusal(write_folders("qwen3", "blocks", tmp_path, FAULTS[cause])[0])
    assert f"tensor {UP} " in message and cause in message


def replace_tensors(path, tensors):
    """Each is its dtype and an array."""
    stored = path.read_bytes()
    data_begin = 8 + int.from_bytes(stored[:8], "little")
    header, data = json.loads(stored[8:data_begin]), stored[data_begin:]
    for name, (dtype, array) in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_long_rows_keep_their_scales(tmp_path):
    n_embd, n_hidden = 64, 2200
    folder = edited_model(
        "qwen35", tmp_path, quantization_config=BLOCKS, intermediate_size=n_hidden
    )
    shapes = {"up": (n_hidden, n_embd), "gate": (n_hidden, n_embd), "down": (n_embd, n_hidden)}
    n_layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    tensors, wanted = {}, {}
    for role, shape in shapes.items():
        codes = small_blocks(NewerType.F8_E4M3, role, shape)
        rows, columns = np.arange(shape[0]) // 24, np.arange(shape[1]) // 40
        scales = np.random.default_rng(0).random((rows[-1] + 1, columns[-1] + 1), np.float32)
        values = decode(NewerType.F8_E4M3, codes).reshape(shape) * scales[np.ix_(rows, columns)]
        wanted[role] = gguf.quantize(values, gguf.GGMLQuantizationType.BF16)
        for layer in range(n_layers):
            name = f"model.layers.{layer}.mlp.{role}_proj.weight"
            tensors |= {name: ("F8_E4M3", codes), f"{name}_scale_inv": ("F32", scales)}
    replace_tensors(folder / "model.safetensors", tensors)
    ours = tensors_of(convert(folder, tmp_path / "m.gguf"))
    for role, data in wanted.items():
        assert ours[f"blk.0.ffn_{role}.weight"].data.tobytes() == data.tobytes()
