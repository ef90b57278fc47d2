"""The least time that a pass can take on a machine, from the bytes and products that it needs."""

import math
from dataclasses import dataclass

from gguf import GGMLQuantizationType as Type
from shapes import Attention, Shape, tensors_of

CACHE_VALUE_BYTES = {"f16": 2.0, "q8_0": 34 / 32}


@dataclass(frozen=True)
class Limits:
    """Rates a second, as machine_limits prints them."""

    has_vnni: bool
    read_bytes: float
    int8_products: float
    float_products: float


@dataclass(frozen=True)
class Pass:
    n_rows: int
    n_sequences: int = 1  # each gives one row of logits
    depth: int = 0
    cache: str = "f16"


@dataclass
class Work:
    read_bytes: float = 0
    int8_products: float = 0
    float_products: float = 0


def add_weights(work: Work, shape: Shape, p: Pass) -> None:
    """Past the last layer's mixer, only the rows that give logits need to go on."""
    head = "token_embd.weight" if shape.is_tied else "output.weight"
    for tensor in tensors_of(shape):
        if tensor.layer is None and tensor.name != head:
            continue
        is_late = tensor.layer == len(shape.layers) - 1 and "ffn_" in tensor.name
        n_rows = p.n_sequences if is_late or tensor.name == head else p.n_rows
        used = shape.n_used_experts / tensor.dims[0] if "_exps" in tensor.name else 1
        work.read_bytes += tensor.n_bytes * (1 - (1 - used) ** n_rows)
        n_products = math.prod(tensor.dims) * used * n_rows
        if tensor.kind == Type.F32:
            work.float_products += n_products
        else:
            work.int8_products += n_products


def add_attention(work: Work, a: Attention, p: Pass) -> None:
    own_rows = p.n_rows // p.n_sequences
    seen = [min(p.depth + row + 1, a.window or a.n_chosen or math.inf) for row in range(own_rows)]
    if a.latent_width > 0:  # pairs of int16, at half the rate of int8
        n_products = sum(seen) * a.n_heads * (a.head_width + a.latent_width)
        work.read_bytes += seen[0] * a.head_width * CACHE_VALUE_BYTES[p.cache] * p.n_sequences
        work.int8_products += 2 * n_products * p.n_sequences
        return
    values = 2 * a.head_width * p.n_sequences
    work.read_bytes += seen[0] * a.n_kv_heads * values * CACHE_VALUE_BYTES[p.cache]
    # An f16 cache needs pairs of int16. Only an engine that rounds more coarsely can use int8.
    work.int8_products += sum(seen) * a.n_heads * values * (2 if p.cache == "f16" else 1)


def least_seconds(shape: Shape, p: Pass, limits: Limits) -> tuple[float, str]:
    """The time, and the limit that sets it."""
    work = Work()
    add_weights(work, shape, p)
    for layer in shape.layers:
        if layer.attention is not None:
            add_attention(work, layer.attention, p)
        work.read_bytes += 4 * layer.n_recurrent * p.n_sequences
        work.float_products += layer.n_state_products * layer.n_recurrent * p.n_rows
    arithmetic = (
        work.int8_products / limits.int8_products + work.float_products / limits.float_products
    )
    return max((work.read_bytes / limits.read_bytes, "bandwidth"), (arithmetic, "arithmetic"))
