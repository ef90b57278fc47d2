"""Writes a GGUF of random weights in the shapes and types of a published model.

Speed depends on shapes and types, not on values, so these stand in for downloads of many gigabytes.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import LlamaFileType as Recipe
from numpy.typing import NDArray

N_VOCAB = 151936
HEAD_WIDTH = 128
WEIGHT_DEVIATION = 0.02


@dataclass(frozen=True)
class Shape:
    n_layers: int
    n_embd: int
    n_hidden: int
    n_heads: int
    n_kv_heads: int
    recipe: Recipe

    @property
    def kv_bytes_per_token(self) -> int:
        return self.n_layers * self.n_kv_heads * HEAD_WIDTH * 2 * 2


SHAPES = {
    "qwen3-0.6b-q8_0": Shape(28, 1024, 3072, 16, 8, Recipe.MOSTLY_Q8_0),
    "qwen3-4b-q4_k_m": Shape(36, 2560, 9728, 32, 8, Recipe.MOSTLY_Q4_K_M),
}

# For each type: where a block's f16 scales lie, and values that make random bytes decode to weights
# of mean about 0 and deviation about 1.
BLOCK_SCALES = {
    Type.Q8_0: (0, [1 / 74]),
    Type.Q4_K: (0, [1 / 260, 7.5 / 260]),
    Type.Q6_K: (208, [1 / 1370]),
}


def matrix_type(shape: Shape, name: str, layer: int) -> Type:
    """Q4_K_M spends more bits on the head, and on two tensors of half the layers."""
    if shape.recipe == Recipe.MOSTLY_Q8_0:
        return Type.Q8_0
    first, last = shape.n_layers // 8, 7 * shape.n_layers // 8
    favoured = layer < first or layer >= last or (layer - first) % 3 == 2
    wide = name == "token_embd" or (favoured and name in ("attn_v", "ffn_down"))
    return Type.Q6_K if wide else Type.Q4_K


def random_matrix(
    rng: np.random.Generator, kind: Type, n_outputs: int, n_inputs: int
) -> NDArray[np.uint8]:
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    size = (n_outputs, n_inputs // block_values, block_bytes)
    blocks = rng.integers(0, 256, size, dtype=np.uint8)
    offset, scales = BLOCK_SCALES[kind]
    scale_bytes = (np.array(scales) * WEIGHT_DEVIATION).astype(np.float16).view(np.uint8)
    blocks[:, :, offset : offset + len(scale_bytes)] = scale_bytes
    return blocks.reshape(n_outputs, -1)


def add_vocabulary(writer: gguf.GGUFWriter) -> None:
    """The 256 bytes in byte-level BPE's spelling, one merge, filler, and an end token."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in printable + list(range(256, 512 - len(printable)))] + ["ab"]
    tokens += [f"w{index}" for index in range(len(tokens), N_VOCAB - 1)] + ["<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * (N_VOCAB - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(N_VOCAB - 1)
    writer.add_eos_token_id(N_VOCAB - 1)
    writer.add_add_bos_token(False)


def add_tensors(writer: gguf.GGUFWriter, shape: Shape) -> None:
    rng = np.random.default_rng(0)
    n_embd, n_hidden = shape.n_embd, shape.n_hidden
    n_q, n_kv = shape.n_heads * HEAD_WIDTH, shape.n_kv_heads * HEAD_WIDTH

    def add(prefix: str, name: str, layer: int, dims: tuple[int, ...]) -> None:
        if len(dims) == 1:
            writer.add_tensor(f"{prefix}{name}.weight", np.ones(dims, np.float32))
        else:
            kind = matrix_type(shape, name, layer)
            blocks = random_matrix(rng, kind, *dims)
            writer.add_tensor(f"{prefix}{name}.weight", blocks, raw_dtype=kind)

    add("", "token_embd", 0, (N_VOCAB, n_embd))
    add("", "output_norm", 0, (n_embd,))
    layer_dims: dict[str, tuple[int, ...]] = {
        "attn_norm": (n_embd,),
        "attn_q": (n_q, n_embd),
        "attn_k": (n_kv, n_embd),
        "attn_v": (n_kv, n_embd),
        "attn_q_norm": (HEAD_WIDTH,),
        "attn_k_norm": (HEAD_WIDTH,),
        "attn_output": (n_embd, n_q),
        "ffn_norm": (n_embd,),
        "ffn_gate": (n_hidden, n_embd),
        "ffn_up": (n_hidden, n_embd),
        "ffn_down": (n_embd, n_hidden),
    }
    for layer in range(shape.n_layers):
        for name, dims in layer_dims.items():
            add(f"blk.{layer}.", name, layer, dims)


def write_model(shape: Shape, path: Path) -> None:
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "qwen3")
    writer.add_file_type(shape.recipe)
    writer.add_block_count(shape.n_layers)
    writer.add_context_length(40960)
    writer.add_embedding_length(shape.n_embd)
    writer.add_feed_forward_length(shape.n_hidden)
    writer.add_head_count(shape.n_heads)
    writer.add_head_count_kv(shape.n_kv_heads)
    writer.add_key_length(HEAD_WIDTH)
    writer.add_value_length(HEAD_WIDTH)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    add_vocabulary(writer)
    add_tensors(writer, shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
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
