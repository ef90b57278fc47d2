"""Drives the format and model modules, and the llama.cpp programs that they are compared with."""

import json
import shutil
import subprocess

import gguf
import numpy as np

from support.places import llama_cpp, tool
from support.tiny_models import tiny_model

RECIPES = [
    *["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"],
    *["Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K"],
]
READ_ONLY_TYPES = [
    *["Q2_K", "Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S"],
    *["IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"],
]


def run(*command, stdin=b"", status=0):
    """Arguments that are None are left out."""
    arguments = [str(part) for part in command if part is not None]
    result = subprocess.run(arguments, input=stdin, capture_output=True, timeout=600)
    assert result.returncode == status, result.stderr.decode(errors="replace")[-3000:]
    return result


def facts(model, quant=None):
    return json.loads(run(tool("format_tool"), "open", model, quant).stdout)


def refusal(model, quant=None):
    """The message with which a model fails to open."""
    return run(tool("format_tool"), "open", model, quant, status=2).stderr.decode(errors="replace")


def convert(model, out, quant=None):
    run(tool("format_tool"), "convert", model, out, quant)
    return out


def logits(model, ids, quant=None):
    output = run(tool("logits_tool"), model, quant, stdin=np.asarray(ids, np.uint32).tobytes())
    return np.frombuffer(output.stdout, np.float32).reshape(len(ids), -1)


def llama_quantize(source, out, recipe):
    run(llama_cpp("llama-quantize"), source, out, recipe, 2)
    return out


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(np.asarray(tensor.data), tensor.tensor_type)


def edited_model(kind, tmp_path, **settings):
    """A copy of a tiny model with other settings in config.json; `...` removes one."""
    folder = shutil.copytree(tiny_model(kind), tmp_path / kind)
    config = json.loads((folder / "config.json").read_text()) | settings
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v != ...}))
    return folder


def rewrite_gguf(source, out, keys=None, tensors=None, alignment=None):
    """Copies an F32 file with the `gguf` package. None removes a key or a tensor, and a key's
    tuple gives its types after its value, as a tensor's does its type after its blocks."""
    reader = gguf.GGUFReader(source)
    fields = {name: f for name, f in reader.fields.items() if not name.startswith("GGUF.")}
    keys = keys or {}
    architecture = keys.get("general.architecture", fields.pop("general.architecture").contents())
    writer = gguf.GGUFWriter(out, architecture)
    if alignment is not None:
        writer.add_custom_alignment(alignment)
    for name, field in fields.items():
        if name not in keys:
            writer.add_key_value(name, field.contents(), *field.types)
    for name, value in keys.items():
        if isinstance(value, tuple):
            writer.add_key_value(name, *value)
        elif type(value) is int:
            writer.add_uint32(name, value)
        elif value is not None and name != "general.architecture":
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, data in ({t.name: t.data for t in reader.tensors} | (tensors or {})).items():
        if isinstance(data, tuple):
            writer.add_tensor(name, data[0], raw_dtype=data[1])
        elif data is not None:
            writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def _random_blocks(kind, rms):
    """Of many blocks of random bytes, those whose values are of about this size."""
    shape = (20000, gguf.GGML_QUANT_SIZES[kind][1])
    blocks = np.random.default_rng(int(kind)).integers(0, 256, shape, np.uint8)
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.mean(gguf.dequantize(blocks, kind) ** 2, axis=1))
    return blocks[(sizes > rms / 2) & (sizes < rms * 1.5)]


def with_random_blocks(source, out, kinds):
    """A copy of a GGUF whose matrices are random blocks, of each of these types in turn."""
    rng, tensors = np.random.default_rng(1), {}
    candidates = [_random_blocks(kind, 0.04) for kind in kinds]
    matrices = {key: t.data for key, t in tensors_of(source).items() if t.data.ndim == 2}
    assert len(matrices) >= len(kinds)
    for index, (key, data) in enumerate(matrices.items()):
        kind, blocks = kinds[index % len(kinds)], candidates[index % len(kinds)]
        chosen = rng.choice(blocks, data.size // gguf.GGML_QUANT_SIZES[kind][0])
        tensors[key] = (chosen.reshape(len(data), -1), kind)
    return rewrite_gguf(source, out, {"general.file_type": None}, tensors)
