"""Image encoders agree with transformers and llama.cpp, and give the same bits however they run."""

import json
import os
import shutil
import subprocess
import zlib

import gguf
import numpy as np
import pytest
from PIL import Image
from support.pictures import noise, word
from support.places import LOCKSTEP, hub_folder
from support.sighted_models import SIGHTED
from support.tiny_encoders import (
    KEPT_VALUES,
    KINDS,
    PICTURE,
    RECORDS,
    described,
    encoded,
    encoder_model,
    exact_picture,
    limits_of,
    processed,
    run_tool,
    tensor_digests,
    text_of,
    transformers_rows,
    worst_row,
)
from support.tiny_models import tiny_model

heavy = pytest.mark.heavy
RUNS_ALL = "TEST_ALL_FAMILIES" in os.environ
SIZES = [(1920, 1080), (1080, 1920), (640, 480), (48, 80), (1, 1), (16, 3000), (4032, 3024)]
SIZES += [tuple(size) for size in np.random.default_rng(0).integers(20, 3000, (200, 2)).tolist()]


def convert(source, out, *flags):
    command = [LOCKSTEP, "convert", source, "-o", out, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def layouts(kind, sizes, **limits):
    facts, *found = described(encoder_model(kind), *(f"{w}x{h}" for w, h in sizes), **limits)
    return facts, found


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rewritten(source, path, rename=lambda name: name, types=None, **keys):
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "clip")
    for name, field in reader.fields.items():
        if name.startswith("clip."):
            value = keys.get(name.removeprefix("clip."), field.contents())
            writer.add_key_value(name, value, *field.types[:2])
    for tensor in reader.tensors:
        kind = (types or {}).get(tensor.name, tensor.tensor_type)
        values = gguf.quantize(np.array(tensor.data), kind)
        writer.add_tensor(rename(tensor.name), values, raw_dtype=kind)
    finish(writer)
    return path


@heavy
@pytest.mark.parametrize("kind", KINDS)
def test_rows_and_markers_are_those_of_transformers(kind, tmp_path):
    text, inputs = processed(kind, PICTURE)
    ours = encoded(encoder_model(kind), PICTURE, tmp_path, **limits_of(kind))
    assert text_of(ours, SIGHTED[kind].family.markers[0]) == text
    assert worst_row(ours.rows, transformers_rows(encoder_model(kind), inputs)) < 2e-3


@pytest.mark.parametrize("kind", KINDS)
def test_convert_writes_llama_cpps_file_and_it_gives_llama_cpps_rows(kind, tmp_path):
    record = json.loads((RECORDS / f"{kind}.json").read_text())
    convert(encoder_model(kind), tmp_path / "p.gguf", "--mmproj")
    assert tensor_digests(tmp_path / "p.gguf") == record["tensors"]
    from_file, from_folder = (
        encoded(source, exact_picture(kind), tmp_path, text=encoder_model(kind), **limits_of(kind))
        for source in (tmp_path / "p.gguf", encoder_model(kind))
    )
    assert from_file.key == from_folder.key and np.array_equal(from_file.rows, from_folder.rows)
    assert worst_row(from_file.rows[KEPT_VALUES], np.array(record["rows"])) < 0.01


@pytest.mark.parametrize("kind", ["qwen3vl", pytest.param("gemma4e", marks=heavy)])
def test_threads_slices_and_instruction_sets_change_no_bit(kind, tmp_path):
    def run(**settings):
        return encoded(encoder_model(kind), PICTURE, tmp_path, **limits_of(kind), **settings)

    usual, sliced = run(), run(threads=3, slice=1)
    assert sliced.slices > 20 * usual.slices
    others = [sliced, run(threads=2, slice=20_000_000)]
    for isa in ["scalar", "avx2", "avx512", "neon"]:
        if run_tool(encoder_model(kind), env={"LOCKSTEP_ISA": isa}).returncode == 0:
            others.append(run(env={"LOCKSTEP_ISA": isa}))
    assert len(others) > 2
    assert all(other.rows.tobytes() == usual.rows.tobytes() for other in others)


def test_an_image_leaves_nothing_behind_for_the_next(tmp_path):
    alone = encoded(encoder_model("qwen35"), noise(70, 70), tmp_path, min=4)
    PICTURE.save(tmp_path / "first.png")
    pictures = [tmp_path / "first.png", tmp_path / "picture.png"]
    described(encoder_model("qwen35"), *pictures, min=4, out=tmp_path / "both")
    assert (tmp_path / "both").read_bytes().endswith(alone.rows.tobytes())


@pytest.mark.parametrize(
    ("kind", "checksum"), [("qwen3vl", 475639872), ("gemma4e", 2100731127), ("smolvlm", 3259482938)]
)
def test_rows_change_only_with_the_encoders_version(kind, checksum, tmp_path):
    """Saved state is keyed by ENCODER_VERSION: raise it when these change."""
    rows = encoded(encoder_model(kind), PICTURE, tmp_path, **limits_of(kind)).rows
    assert zlib.crc32(rows.tobytes()) == checksum


@heavy
def test_sizes_are_those_of_transformers():
    from transformers.models.gemma4.image_processing_pil_gemma4 import (
        get_aspect_ratio_preserving_size,
    )
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    tiler = Idefics3ImageProcessorPil(**SIGHTED["smolvlm"].family.processor)
    found = [layouts("qwen35", SIZES, min=64, max=1024)[1], layouts("smolvlm", SIZES)[1]]
    found.append(layouts("gemma4", SIZES, min=70, max=70)[1])
    for (w, h), qwen, smolvlm, gemma in zip(SIZES, *found, strict=True):
        assert (qwen.height, qwen.width) == smart_resize(h, w, 32, 64 * 1024, 1024 * 1024)
        assert (gemma.height, gemma.width) == get_aspect_ratio_preserving_size(h, w, 16, 630, 3)
        assert len(smolvlm.runs) == tiler.get_number_of_image_patches(h, w)[0]


@pytest.mark.parametrize("kind", ["qwen35", "gemma4", "gemma4u", "smolvlm"])
@pytest.mark.parametrize(("least", "most"), [(0, 0), (0, 1), (0, 50), (100, 100), (2000, 0)])
def test_any_size_stays_within_the_limit(kind, least, most):
    sizes = [*SIZES, (32768, 1), (1, 32768), (3, 2)]
    facts, found = layouts(kind, sizes, min=least, max=most)
    assert most == 0 or facts.max_rows <= max(most, 16 if kind == "smolvlm" else 4)
    for layout in found:
        assert min(height * width for _, height, width in layout.runs) >= 4
        assert len(text_of(layout, "\0").split("\0")) - 1 <= facts.max_rows


def test_gemma_4_takes_the_next_budget_for_a_screenshot():
    _, found = layouts("gemma4", [(640, 480), (1920, 1080)])
    assert [(layout.width, layout.height) for layout in found] == [(912, 672), (1488, 816)]


def test_the_key_follows_weights_preprocessing_and_limits(tmp_path):
    usual = tmp_path / "p.gguf"
    convert(encoder_model("qwen35"), usual, "--mmproj")
    others = [
        rewritten(usual, tmp_path / "a", **{"vision.image_mean": [0.5, 0.5, 0.4]}),
        rewritten(usual, tmp_path / "b", types={"mm.2.weight": gguf.GGMLQuantizationType.F16}),
        shutil.copy(usual, tmp_path / "c"),
    ]
    gguf.GGUFReader(others[-1], "r+").tensors[-1].data.flat[-1] += 1
    keys = [described(path)[0].key for path in [usual, *others]] + [described(usual, max=9)[0].key]
    assert len(set(keys)) == len(keys)
    assert described(rewritten(usual, tmp_path / "same"))[0].key == keys[0]


def test_old_names_and_narrow_types_give_the_same_rows(tmp_path):
    def exchanged(name):
        return name.replace("_up", "_was").replace("_down", "_up").replace("_was", "_down")

    usual = tmp_path / "p.gguf"
    convert(encoder_model("gemma3"), usual, "--mmproj")
    rows = encoded(usual, PICTURE, tmp_path).rows
    old = rewritten(usual, tmp_path / "old", exchanged)
    assert np.array_equal(encoded(old, PICTURE, tmp_path).rows, rows)
    for kind in ["F16", "BF16", "Q8_0"]:
        types = {"mm.input_projection.weight": gguf.GGMLQuantizationType[kind]}
        narrow = rewritten(usual, tmp_path / kind, types=types)
        assert worst_row(encoded(narrow, PICTURE, tmp_path).rows, rows) < 0.02


_OLLAMAS_NAMES = {
    "gemma3": {"patch_embd": "patch_embedding", "position_embd": "position_embedding"}
    | {"post_ln": "post_layernorm", ".ln": ".layer_norm", "attn_out": "attn_output"}
    | {"ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2", "mm.": "mm.mm_"},
    "gemma4": {},
    "qwen35": {"patch_embd": "patch_embed", "position_embd": "pos_embed", "post_ln": "merger.norm"}
    | {"mm.0": "v.merger.linear_fc1", "mm.2": "v.merger.linear_fc2", ".ln": ".norm"}
    | {"ffn_up": "mlp.linear_fc1", "ffn_down": "mlp.linear_fc2"},
}


def in_ollamas_form(kind, projector):
    tensors = {t.name: np.array(t.data) for t in gguf.GGUFReader(projector).tensors}
    if kind == "qwen35":
        frames = [tensors["v.patch_embd.weight"], tensors.pop("v.patch_embd.weight.1")]
        tensors["v.patch_embd.weight"] = np.stack(frames, axis=2).reshape(-1, 2, 16, 16)
        for name in [name for name in tensors if "qkv" in name]:
            parts = zip("qkv", np.split(tensors.pop(name), 3), strict=True)
            tensors |= {name.replace("qkv", letter): part for letter, part in parts}
    for ours, theirs in _OLLAMAS_NAMES[kind].items():
        tensors = {name.replace(ours, theirs): values for name, values in tensors.items()}
    return tensors


@pytest.mark.parametrize("kind", _OLLAMAS_NAMES)
def test_the_encoder_inside_one_of_ollamas_files_gives_the_same_rows(kind, tmp_path):
    text, projector, joined = (tmp_path / name for name in ("m", "mmproj-m", "joined"))
    convert(encoder_model(kind), text)
    writer = gguf.GGUFWriter(joined, kind)
    for name, field in (gguf.GGUFReader(text).fields | gguf.GGUFReader(projector).fields).items():
        if name.startswith((kind, "tokenizer", "clip.vision")) and "projection_dim" not in name:
            writer.add_key_value(name.replace("clip", kind), field.contents(), *field.types[:2])
    tensors = {t.name: np.array(t.data) for t in gguf.GGUFReader(text).tensors}
    for name, values in (tensors | in_ollamas_form(kind, projector)).items():
        writer.add_tensor(name, values)
    finish(writer)
    theirs, ours = (encoded(path, PICTURE, tmp_path, max=70).rows for path in (joined, projector))
    assert np.array_equal(theirs, ours)
    run = [LOCKSTEP, "run", joined, "--image", tmp_path / "picture.png", "-p", "Hi", "-n", "1"]
    subprocess.run([*run, "--image-max-tokens", "16", "-c", "512", "-t", "1"], check=True)


def test_what_does_not_fit_is_refused_with_its_cause(tmp_path):
    qwen, usual = encoder_model("qwen35"), tmp_path / "mmproj-m.gguf"
    convert(qwen, tmp_path / "m.gguf")

    def changed(name, rename=lambda name: name, **keys):
        return rewritten(usual, tmp_path / name, rename, **keys)

    for projector, text, cause in [
        (tmp_path / "m.gguf", qwen, "this is no projector"),
        (usual, encoder_model("gemma3"), "of type qwen3vl_merger, and the model is gemma3"),
        (usual, encoder_model("qwen3vl"), "it is for Qwen3.5 or later, and the model is qwen3vl"),
        (encoder_model("qwen3vl"), qwen, "it is Qwen3-VL's, and the model is qwen35"),
        (
            encoder_model("smolvlm"),
            tiny_model("llama"),
            "have 128 values, and the model's have 256",
        ),
        (tiny_model("llama"), qwen, "the folder has no image encoder"),
        (changed("a", projector_type="pixtral"), qwen, '"pixtral" is not supported, only qwen3vl'),
        (changed("b", has_vision_encoder=False), qwen, "has no encoder of images"),
        (changed("c", **{"vision.attention.head_count": 5}), qwen, "with 5 heads"),
        (changed("d", **{"vision.block_count": 1}), qwen, "v.blk.1."),
        (changed("e", lambda name: name.replace("weight.1", "x")), qwen, "weight.1 is missing"),
    ]:
        result = run_tool(projector, text=text)
        assert result.returncode == 1
        assert result.stderr.startswith(str(projector)) and cause in result.stderr, result.stderr


def test_convert_replaces_no_projector_that_it_was_not_given(tmp_path):
    (tmp_path / "mmproj-m.gguf").write_text("mine")
    assert "is left as it is" in convert(encoder_model("smolvlm"), tmp_path / "m.gguf").stderr
    convert(encoder_model("smolvlm"), tmp_path / "n.gguf", "--no-mmproj")
    assert {path.name for path in tmp_path.iterdir()} == {"m.gguf", "n.gguf", "mmproj-m.gguf"}
    assert (tmp_path / "mmproj-m.gguf").read_text() == "mine"


@heavy
def test_smolvlm_with_trained_weights_agrees_with_transformers(tmp_path):
    """One tile; and with TEST_ALL_FAMILIES, a whole screenshot's thirteen."""
    from transformers import Idefics3ImageProcessorPil

    folder = hub_folder("HuggingFaceTB/SmolVLM-256M-Instruct")
    picture = word("lockstep", (1920, 1080), "navy").convert("RGB")
    picture.paste(Image.effect_mandelbrot((700, 400), (-2, -1, 1, 1), 50), (40, 20))
    size = {"longest_edge": 2048 if RUNS_ALL else 512}
    processor = Idefics3ImageProcessorPil.from_pretrained(folder, size=size)
    inputs = {"pixel_values": processor(picture, return_tensors="pt")["pixel_values"][0]}
    ours = encoded(folder, picture, tmp_path, text=folder, max=0 if RUNS_ALL else 64)
    error = worst_row(ours.rows, transformers_rows(folder, inputs))
    print(f"the worst of {len(ours.rows)} rows is off by {error:.5f}")
    assert error < 0.01
