"""Tiny models whose image encoders have awkward shapes, and what transformers and lockstep make of
an image. Widths end inside a block or a panel, and the patches fill several tiles of attention."""

import json
import os
import subprocess
import zlib
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np

from support import sighted_models as sighted
from support import tiny_models as tiny
from support.pictures import noise, saved
from support.places import tool

_TOWER = {"hidden_size": 72, "intermediate_size": 203}
_QWEN = _TOWER | {"depth": 2, "num_heads": 1}
_SIGLIP = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 1}
_GEMMA4 = _SIGLIP | {"num_key_value_heads": 1, "head_dim": 72}
_TWO_HEADS = {
    "hidden_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
_VISION = {
    "qwen35": _QWEN | {"hidden_size": 144, "num_heads": 2},
    "qwen3vl": _QWEN | {"depth": 3, "deepstack_visual_indexes": [0, 2]},
    "qwen4": _QWEN,
    "gemma3": _SIGLIP,
    "gemma4": _GEMMA4 | {"standardize": True},
    "gemma4e": _GEMMA4 | _TWO_HEADS | {"use_clipped_linears": True},
    "gemma4u": {},
    "smolvlm": _SIGLIP,
}
KINDS = list(_VISION)
PICTURE = noise(333, 190)
KEPT_VALUES = np.s_[::7, ::4]  # of the rows, in a record
RECORDS = Path(__file__).parents[1] / "model" / "golden" / "projectors"
# Sizes at which nothing is resized before it is tiled, since llama.cpp does that otherwise.
_EXACT_SIZES = {"gemma3": (64, 64), "gemma4": (480, 336), "smolvlm": (128, 128), "qwen": (256, 160)}


def exact_picture(kind):
    return noise(*next(size for start, size in _EXACT_SIZES.items() if kind.startswith(start)))


def _values(name, shape):
    """From integers, so that they are the same on every machine, and digests can be recorded."""
    noise = np.random.default_rng(zlib.crc32(name.encode())).integers(-4096, 4097, shape) / 4096
    if name.endswith(("put_min", "put_max")):
        size = np.inf if "k_proj.input" in name else 1.5 + noise / 2  # as if it was never set
        return size * (1 if name.endswith("max") else -1)
    if "mm_input_projection" in name:  # llama.cpp's converter always rounds this one to f16
        return (noise / 4).astype(np.float16)
    if len(shape) > 1:
        return noise * (0.5 if "pos" in name else 2.25 / np.sqrt(np.prod(shape[1:])))
    if name.endswith("bias"):
        return noise * (4 if "std" in name else 0.3)
    return (1 + noise / 2) * (0.2 if "q_norm" in name else 1)


def _adjust(model):
    import torch

    for name, tensor in model.state_dict().items():
        if not any(part in name for part in ("language_model", "text_model", "lm_head")):
            tensor.copy_(torch.tensor(_values(name, tuple(tensor.shape))))


def encoder_model(kind):
    """The folder of a kind. It is shared, so copy it before changing it."""
    row = sighted.SIGHTED[kind]
    settings = {
        "text_config": sighted._text_settings(row),
        "vision_config": row.vision | _VISION[kind],
    }
    settings |= row.outer | row.family.ids
    recipe = (
        row.model_type,
        "float32",
        settings,
        _adjust,
        lambda at: sighted._finish(row.family, at),
    )
    sources = [Path(module) for module in (__file__, sighted.__file__, tiny.__file__)]
    return tiny.made_model(f"encoder-{kind}", recipe, sources)


def processed(kind, picture):
    """The text that transformers' processor writes for a picture, and its inputs."""
    return sighted._process(sighted.SIGHTED[kind], picture)


def transformers_rows(folder, inputs):
    import torch
    from transformers import AutoModelForImageTextToText

    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).model
    inputs = dict(inputs)
    if model.config.model_type == "idefics3":
        inputs["pixel_values"] = inputs["pixel_values"][None]
    with torch.no_grad():
        out = model.get_image_features(**inputs, return_dict=True)
    parts = [out.pooler_output, *(getattr(out, "deepstack_features", None) or [])]
    parts = [torch.cat(list(part)) if isinstance(part, tuple | list) else part for part in parts]
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts], dim=-1).numpy()


def run_tool(projector, *inputs, env=None, **settings):
    command = [tool("encoder_tool"), projector, *(f"{k}={v}" for k, v in settings.items()), *inputs]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))


def described(projector, *inputs, **settings):
    """The encoder's facts, and then a layout for each input."""
    result = run_tool(projector, *inputs, **settings)
    assert result.returncode == 0, result.stderr
    return [SimpleNamespace(**json.loads(line)) for line in result.stdout.splitlines()]


def encoded(projector, picture, folder, **settings):
    """The encoder's facts and the picture's layout in one, with `rows`."""
    (folder / "picture.png").write_bytes(saved(picture))
    facts, layout = described(projector, folder / "picture.png", out=folder / "rows", **settings)
    rows = np.fromfile(folder / "rows", np.float32).reshape(-1, facts.row_width)
    return SimpleNamespace(**vars(facts), **vars(layout), rows=rows)


def limits_of(kind):
    return dict(zip(["min", "max"], sighted.SIGHTED[kind].family.limits, strict=True))


def text_of(layout, row_token):
    runs = (before + row_token * (height * width) for before, height, width in layout.runs)
    return "".join(runs) + layout.after


def worst_row(rows, reference):
    """The length of a row's error, over the row's."""
    assert rows.shape == reference.shape
    return (np.linalg.norm(rows - reference, axis=1) / np.linalg.norm(reference, axis=1)).max()


def tensor_digests(path):
    """Of each tensor's shape and values. An infinite bound counts as the largest float."""
    digests = {}
    for tensor in gguf.GGUFReader(path).tensors:
        values = np.nan_to_num(np.asarray(tensor.data, np.float32))
        digests[tensor.name] = f"{tensor.shape.tolist()} {zlib.crc32(values.tobytes()):08x}"
    return digests
