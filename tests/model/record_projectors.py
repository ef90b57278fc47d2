"""Records what the current llama.cpp makes of the tiny image encoders.

    PYTHONPATH=tests python tests/model/record_projectors.py LLAMA_CPP_SOURCE LIBRARIES [KIND...]

It needs that source's converter, and its libllama and libmtmd. A record holds some of the rows that
llama.cpp computes from its own conversion, and a digest of each tensor there. It is written only if
llama.cpp gives those rows from our conversion too, and lockstep gives its own from both.
"""

import ctypes as c
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from support.places import LOCKSTEP
from support.tiny_encoders import (
    KEPT_VALUES,
    KINDS,
    RECORDS,
    encoded,
    encoder_model,
    exact_picture,
    limits_of,
    tensor_digests,
    worst_row,
)


class Options(c.Structure):
    """Larger than either library's, so that it holds their defaults whatever those are."""

    _fields_ = [("words", c.c_int32 * 128)]


N_THREADS, FLASH_ATTENTION, MIN_TOKENS, MAX_TOKENS = 5, 10, 12, 13  # among mtmd's words


def call(function, result, *arguments):
    function.restype = result
    value = function(*arguments)
    return c.c_void_p(value) if result is c.c_void_p else value


def their_rows(libraries, model, projector, picture, limits, width):
    llama, mtmd = (c.CDLL(str(libraries / f"lib{name}.so")) for name in ("llama", "mtmd"))
    llama.llama_backend_init()
    options = call(llama.llama_model_default_params, Options)
    text = call(llama.llama_model_load_from_file, c.c_void_p, bytes(model), options)
    options = call(mtmd.mtmd_context_params_default, Options)
    options.words[N_THREADS], options.words[FLASH_ATTENTION] = 1, 0
    options.words[MIN_TOKENS], options.words[MAX_TOKENS] = limits["min"] or -1, limits["max"] or -1
    context = call(mtmd.mtmd_init_from_file, c.c_void_p, bytes(projector), text, options)
    assert text and context
    bitmap = call(mtmd.mtmd_bitmap_init, c.c_void_p, *picture.size, picture.tobytes())
    chunks = call(mtmd.mtmd_input_chunks_init, c.c_void_p)
    marker = call(mtmd.mtmd_default_marker, c.c_char_p)
    prompt = (c.c_size_t * 3)(c.cast(marker, c.c_void_p).value, len(marker), 0x100)
    assert mtmd.mtmd_tokenize(context, chunks, prompt, c.byref(bitmap), c.c_size_t(1)) == 0
    runs = []
    for index in range(mtmd.mtmd_input_chunks_size(chunks)):
        chunk = call(mtmd.mtmd_input_chunks_get, c.c_void_p, chunks, c.c_size_t(index))
        if mtmd.mtmd_input_chunk_get_type(chunk) != 0:
            assert mtmd.mtmd_encode_chunk(context, chunk) == 0
            values = call(mtmd.mtmd_get_output_embd, c.POINTER(c.c_float), context)
            shape = (mtmd.mtmd_input_chunk_get_n_tokens(chunk), width)
            runs.append(np.ctypeslib.as_array(values, shape).copy())
    return np.concatenate(runs)


def as_published(kind, name):
    return name.replace("vision_tower.", "vision_tower.vision_model.") if kind == "gemma3" else name


def convert_with_theirs(source, kind, work):
    """Their converter needs settings that transformers has defaults for."""
    folder = shutil.copytree(encoder_model(kind), work / "folder")
    path = folder / "preprocessor_config.json"
    usual = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3, "image_seq_length": 64}
    path.write_text(json.dumps(usual | json.loads(path.read_text())))
    config = json.loads((folder / "config.json").read_text())
    tensors = load_file(folder / "model.safetensors")
    if kind == "gemma4u":  # it must hear too
        config["audio_config"] = {"audio_embed_dim": 640}
        tensors["model.embed_audio.embedding_projection.weight"] = np.eye(64, 640, dtype=np.float32)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({as_published(kind, k): v for k, v in tensors.items()}, folder / "model.safetensors")
    command = [sys.executable, source / "convert_hf_to_gguf.py", folder, "--mmproj"]
    subprocess.run([*command, "--outtype", "f32", "--outfile", work / "theirs.gguf"], check=True)
    return work / "theirs.gguf"


def record(source, libraries, kind, work):
    model, ours = work / "model.gguf", work / "mmproj-model.gguf"
    subprocess.run([LOCKSTEP, "convert", encoder_model(kind), "-o", model], check=True)
    theirs = convert_with_theirs(source, kind, work)
    picture, limits = exact_picture(kind), limits_of(kind)
    own, from_theirs = (encoded(path, picture, work, **limits).rows for path in (ours, theirs))
    assert np.array_equal(own, from_theirs)
    rows, from_ours = (
        their_rows(libraries, model, path, picture, limits, own.shape[1]) for path in (theirs, ours)
    )
    assert worst_row(from_ours, rows) < 1e-5
    print(f"{kind}: lockstep's worst row is off by {worst_row(own, rows):.5f}")
    kept = [[round(float(value), 4) for value in row] for row in rows[KEPT_VALUES]]
    RECORDS.mkdir(exist_ok=True)
    digests = {name: text for name, text in tensor_digests(theirs).items() if "mm.a." not in name}
    text = json.dumps({"tensors": digests, "rows": kept})
    (RECORDS / f"{kind}.json").write_text(text + "\n")


if __name__ == "__main__":
    for name in sys.argv[3:] or KINDS:
        with tempfile.TemporaryDirectory() as scratch:
            record(Path(sys.argv[1]), Path(sys.argv[2]), name, Path(scratch))
