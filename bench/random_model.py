"""Writes a GGUF of random weights in the shapes and types of a published model.

Speed depends on shapes and types, not on values, so these stand in for downloads of many gigabytes.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray
from shapes import SHAPES, Setting, Shape, Tensor, tensors_of

WEIGHT_DEVIATION = 0.02
# An embedding that outweighs the layers makes each token choose its own experts. Otherwise all rows
# of a random model drift the same way, and wake the same few.
ROUTED_EMBEDDING_DEVIATION = 8.0

# Where a block's f16 scales lie, and their proportions for weights of mean 0. Most have one, first.
BLOCK_SCALES = {Type.Q4_K: (0, [1, 7.5]), Type.Q5_K: (0, [1, 15.5]), Type.Q6_K: (208, [1])}


def set_scales(blocks: NDArray[np.uint8], kind: Type, factor: float) -> None:
    if kind == Type.MXFP4:
        blocks[:, 0] = 128 + round(math.log2(factor))
    else:
        offset, scales = BLOCK_SCALES.get(kind, (0, [1]))
        scale_bytes = (np.array(scales) * factor).astype(np.float16).view(np.uint8)
        blocks[:, offset : offset + len(scale_bytes)] = scale_bytes


def random_blocks(rng: np.random.Generator, tensor: Tensor, deviation: float) -> NDArray[np.uint8]:
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[tensor.kind]
    n_bytes = math.prod(tensor.dims) // block_values * block_bytes
    words = np.asarray(rng.bit_generator.random_raw(n_bytes // 8 + 1))
    blocks = words.view(np.uint8)[:n_bytes].reshape(-1, block_bytes)
    sample = blocks[:64].copy()
    set_scales(sample, tensor.kind, 1)
    set_scales(blocks, tensor.kind, deviation / float(gguf.dequantize(sample, tensor.kind).std()))
    return blocks


def random_values(rng: np.random.Generator, shape: Shape, tensor: Tensor) -> NDArray[Any]:
    if tensor.kind != Type.F32:
        is_routed = tensor.name == "token_embd.weight" and shape.n_used_experts > 0
        deviation = ROUTED_EMBEDDING_DEVIATION if is_routed else WEIGHT_DEVIATION
        return random_blocks(rng, tensor, deviation)
    if tensor.name.endswith("ssm_a"):
        return np.full(tensor.dims, -0.1, np.float32)
    if any(part in tensor.name for part in ("norm", "scale", "rope_freqs")):
        return np.ones(tensor.dims, np.float32)
    deviation = 0.5 if "conv1d" in tensor.name else WEIGHT_DEVIATION
    return rng.standard_normal(tensor.dims, np.float32) * np.float32(deviation)


def add_vocabulary(writer: gguf.GGUFWriter, n_vocab: int) -> None:
    """The 256 bytes in byte-level BPE's spelling, one merge, filler, and an end token."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in printable + list(range(256, 512 - len(printable)))] + ["ab"]
    tokens += [f"w{index}" for index in range(len(tokens), n_vocab - 1)] + ["<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * (n_vocab - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(n_vocab - 1)
    writer.add_eos_token_id(n_vocab - 1)
    writer.add_add_bos_token(False)


def add_setting(writer: gguf.GGUFWriter, key: str, setting: Setting) -> None:
    if isinstance(setting, list):
        writer.add_array(key, setting)
    elif isinstance(setting, tuple):
        writer.add_key_value(key, setting, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
    elif isinstance(setting, str):
        writer.add_string(key, setting)
    elif isinstance(setting, bool):
        writer.add_bool(key, setting)
    elif isinstance(setting, float):
        writer.add_float32(key, setting)
    else:
        writer.add_uint32(key, setting)


def write_header(
    shape: Shape,
    tensors: list[Tensor],
    path: Path,
    add_tokens: Callable[[gguf.GGUFWriter, int], object],
) -> gguf.GGUFWriter:
    """All that comes before the tensors' values."""
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_file_type(shape.recipe)
    writer.add_block_count(len(shape.layers))
    writer.add_context_length(131072)
    writer.add_embedding_length(shape.n_embd)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.n_used_experts > 0:
        writer.add_expert_used_count(shape.n_used_experts)
    for key, setting in shape.settings.items():
        add_setting(writer, f"{shape.architecture}.{key}", setting)
    add_tokens(writer, shape.n_vocab)
    for t in tensors:
        writer.add_tensor_info(t.name, t.dims, np.dtype(np.float32), t.n_bytes, t.kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    return writer


def write_model(
    shape: Shape,
    path: Path,
    add_tokens: Callable[[gguf.GGUFWriter, int], object] = add_vocabulary,
) -> None:
    unfinished = path.with_suffix(".part")
    tensors = tensors_of(shape)
    writer = write_header(shape, tensors, unfinished, add_tokens)
    rng = np.random.default_rng(0)
    for tensor in tensors:
        writer.write_tensor_data(random_values(rng, shape, tensor))
    writer.close()
    unfinished.rename(path)


def model_path(name: str, folder: Path) -> Path:
    """Writes the model the first time that it is asked for."""
    path = folder / f"{name}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_model(SHAPES[name], path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    print(model_path(arguments.name, arguments.folder))
