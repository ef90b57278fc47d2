"""Blank models: the shapes and types of published ones, with all their layers, in sparse files."""

from dataclasses import replace

import numpy as np
import shapes
from gguf import GGMLQuantizationType as Type
from random_model import add_vocabulary, write_header
from shapes import SHAPES, Attention, Layer, Shape, Tensor

ALIGNMENT_BYTES = 32
THIN = 256
N_FEW_TOKENS = 4000  # the card knows the head by its width, so no other product may have it
DRAFTER_MARK = 2  # by this first weight of its last norm, the card knows a block drafter


def gemma(n_periods):
    cut = SHAPES["gemma-4-31b-q4_k_s"]
    layers = ([cut.layers[0]] * 5 + [cut.layers[-1]]) * n_periods
    settings = cut.settings | {
        "attention.head_count_kv": [layer.attention.n_kv_heads for layer in layers],
        "attention.sliding_window_pattern": [layer.attention.window > 0 for layer in layers],
    }

    def type_of(name, layer):
        n_wider = {"attn_v": 4, "ffn_down": len(layers) // 8}.get(name, 0)
        return cut.type_of(name, 0 if layer < n_wider else 1)

    return replace(cut, layers=layers, settings=settings, type_of=type_of)


def repeated(name, n_times):
    cut = SHAPES[name]
    return replace(
        cut,
        layers=cut.layers * n_times,
        type_of=lambda name, layer: cut.type_of(name, layer % len(cut.layers)),
    )


def dflash(target, n_layers, a, n_hidden, kind):
    """A guess at a published drafter's shape. It borrows its target's embedding and head."""
    n_embd = target.n_embd
    tensors = shapes.attention(n_embd, a) | shapes.feed_forward(n_embd, n_hidden)
    layers = [Layer(tensors | {"ffn_norm.weight": (n_embd,)}, a)] * n_layers
    taps = [int(layer) for layer in np.linspace(2, len(target.layers) - 2, n_layers)]
    settings = shapes.head_settings(a)
    settings |= {"feed_forward_length": n_hidden, "block_size": 16, "target_layers": taps}
    others = {"fc.weight": (n_embd, len(taps) * n_embd), "enc.output_norm.weight": (n_embd,)}
    recipe = target.recipe
    return Shape(
        "dflash", target.n_vocab, n_embd, layers, recipe, lambda *_: kind, settings, others=others
    )


def with_selector(drafter, rank=256, n_taps=2, group=16):
    """DFlash2, from a DFlash."""
    width = drafter.n_embd
    conv = {
        "conv_base": (2, n_taps, width),
        "conv_proj.weight": (2 * n_taps * width // group, width),
    }
    conv = {f"{half}_{name}": dims for half in ("attn", "ffn") for name, dims in conv.items()}
    settings = {"conv_kernel_size": n_taps, "conv_group_size": group, "selector_rank": rank}
    others = {f"selector_{x}.weight": (drafter.n_vocab, rank) for x in ("predecessor", "successor")}
    return replace(
        drafter,
        layers=[replace(layer, tensors=layer.tensors | conv) for layer in drafter.layers],
        settings=drafter.settings | settings | {"selector_top_k": 16},
        others=drafter.others | others | {"selector_hidden.weight": (rank, width)},
    )


def thin(shape, n_vocab, *wide):
    """With the same heads and state, but with `wide` dimensions cut, so that it loads at once."""

    def cut(value):
        return THIN if value in wide else value

    def cut_all(tensors):
        return {name: tuple(map(cut, dims)) for name, dims in tensors.items()}

    return replace(
        shape,
        n_vocab=n_vocab,
        n_embd=THIN,
        layers=[replace(layer, tensors=cut_all(layer.tensors)) for layer in shape.layers],
        settings={k: cut(v) if "feed_forward" in k else v for k, v in shape.settings.items()},
    )


def one_layer(a):
    tensors = shapes.attention(THIN, a) | shapes.feed_forward(THIN, THIN)
    return replace(
        SHAPES["qwen3-0.6b-q8_0"],
        n_vocab=N_FEW_TOKENS,
        n_embd=THIN,
        layers=[Layer(tensors | {"ffn_norm.weight": (THIN,)}, a)],
        settings=shapes.head_settings(a) | {"feed_forward_length": THIN},
    )


GEMMA = gemma(10)
SHORT_GEMMA = thin(gemma(1), 32768, 5376, 21504)
GPT_OSS = repeated("gpt-oss-20b-mxfp4", 6)
MODELS = {
    "gemma-4-31b": GEMMA,
    "gemma-4-31b-dflash": dflash(GEMMA, 5, Attention(64, 8, 128), 10752, Type.Q4_K),
    "qwen3-coder-next": repeated("qwen3-coder-next-ud-q4_k_xl", 12),
    "gpt-oss-20b": GPT_OSS,
    "gpt-oss-20b-dflash": dflash(GPT_OSS, 5, Attention(64, 8, 64), 7680, Type.Q8_0),
    "thin-gemma": thin(GEMMA, N_FEW_TOKENS, 5376, 21504),
    "short-gemma": SHORT_GEMMA,
    "short-gemma-dflash": dflash(SHORT_GEMMA, 2, Attention(64, 8, 128), THIN, Type.Q4_K),
    "short-qwen": thin(SHAPES["qwen3-coder-next-ud-q4_k_xl"], N_FEW_TOKENS, 2048),
    "short-gpt-oss": thin(SHAPES["gpt-oss-20b-mxfp4"], N_FEW_TOKENS, 2880),
}
MODELS["short-gemma-dflash2"] = with_selector(MODELS["short-gemma-dflash"])


def add_tokens(writer, n_vocab):
    add_vocabulary(writer, n_vocab)
    writer.add_mask_token_id(256)


def padded(n_bytes):
    return -(-n_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


def write_blank(shape: Shape, path):
    is_drafter = shape.architecture == "dflash"
    tensors: list[Tensor] = shapes.tensors_of(shape)[is_drafter:]
    unfinished = path.with_suffix(".part")
    write_header(shape, tensors, unfinished, add_tokens).close()
    with unfinished.open("r+b") as file:
        offset = padded(unfinished.stat().st_size)
        for tensor in tensors:
            file.seek(offset)
            if is_drafter and tensor.name == "output_norm.weight":
                file.write(np.float32(DRAFTER_MARK).tobytes())
            elif "rope_freqs" in tensor.name or "scale" in tensor.name:  # servers read these
                file.write(np.full(tensor.dims, 0.5, np.float32).tobytes())
            offset += padded(tensor.n_bytes)
        file.truncate(offset)
    unfinished.rename(path)


def blank_model(name, folder):
    """Writes the model the first time that it is asked for."""
    path = folder / f"{name}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_blank(MODELS[name], path)
    return path
