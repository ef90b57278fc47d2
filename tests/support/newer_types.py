"""Weight types that the `gguf` package cannot decode, or does not know at all."""

import enum
import hashlib
import math

import gguf
import numpy as np

from support.model_tools import rewrite_gguf, run, tensors_of
from support.places import tool


class NewerType(enum.IntEnum):
    NVFP4 = 40
    Q1_0 = 41
    Q2_0 = 42
    F8_E4M3 = 43


# The values and bytes of a block, which the package needs to write a tensor.
gguf.GGML_QUANT_SIZES.update(zip(NewerType, [(64, 36), (128, 18), (64, 18), (1, 1)], strict=True))


def any_blocks(kind, name, n_blocks):
    """Random bytes, the same on every machine."""
    n_bytes = n_blocks * gguf.GGML_QUANT_SIZES[kind][1]
    data = np.frombuffer(hashlib.shake_256(name.encode()).digest(n_bytes), np.uint8)
    return data.reshape(n_blocks, -1).copy()


def small_blocks(kind, name, shape):
    """A tensor of them whose values are of about 0.03."""
    blocks = any_blocks(kind, name, math.prod(shape) // gguf.GGML_QUANT_SIZES[kind][0])
    if kind == NewerType.F8_E4M3:
        blocks &= 0x97
    elif kind == NewerType.NVFP4:
        blocks[:, :4] &= 0x0B
    else:
        blocks[:, 1] = blocks[:, 1] & 0x83 | 0x24
    return blocks.reshape(*shape[:-1], -1)


def decode(kind, blocks):
    output = run(tool("format_tool"), "decode", int(kind), stdin=blocks.tobytes()).stdout
    return np.frombuffer(output, np.float32)


def digest(values):
    """All NaNs count as one."""
    return hashlib.sha256(np.where(np.isnan(values), np.float32("nan"), values)).hexdigest()


def with_newer_blocks(source, out, kinds):
    """A copy of a GGUF whose matrices are of each of these types in turn, and what they are."""
    shapes = {name: t.data.shape for name, t in tensors_of(source).items() if t.data.ndim == 2}
    tensors = {}
    for index, (name, shape) in enumerate(shapes.items()):
        kind = kinds[index % len(kinds)]
        tensors[name] = (small_blocks(kind, name, shape), kind)
    return rewrite_gguf(source, out, {"general.file_type": None}, tensors), tensors
