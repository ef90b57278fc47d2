"""Whole models in the low-bit types, against the same weights as `gguf` dequantises them."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support.model_tools import (
    READ_ONLY_TYPES,
    convert,
    facts,
    llama_quantize,
    logits,
    refusal,
    rewrite_gguf,
    tensors_of,
    values_of,
    with_random_blocks,
)
from support.tiny_models import N_TOKENS, tiny_model

IDS = np.random.default_rng(0).integers(0, N_TOKENS, 15)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return convert(tiny_model("llama"), tmp_path_factory.mktemp("low_bits") / "f32.gguf")


def check_against_floats(path, source, monkeypatch):
    tensors = {name: values_of(tensor) for name, tensor in tensors_of(path).items()}
    wanted = logits(rewrite_gguf(source, path.with_name("floats.gguf"), tensors=tensors), IDS)
    resident = logits(path, IDS)
    error = np.linalg.norm(resident - wanted) / np.linalg.norm(wanted)
    assert error < 0.08  # rounding the inputs to 8 bits costs up to 0.04, as it does in Q4_K
    monkeypatch.setenv("MAP_WEIGHTS", "1")
    assert logits(path, IDS).tobytes() == resident.tobytes()


@pytest.mark.parametrize("name", [*READ_ONLY_TYPES, "MXFP4"])
def test_a_model_of_random_blocks_agrees_resident_and_mapped(name, source, tmp_path, monkeypatch):
    path = with_random_blocks(source, tmp_path / "m.gguf", [Type[name]])
    assert facts(path)["type"].startswith(name)
    check_against_floats(path, source, monkeypatch)


@pytest.mark.parametrize("recipe", ["Q2_K", "Q3_K_L", "IQ3_M", "IQ4_NL", "IQ4_XS"])
def test_llama_quantizes_files_agree_resident_and_mapped(recipe, source, tmp_path, monkeypatch):
    path = llama_quantize(source, tmp_path / "m.gguf", recipe)
    assert facts(path)["type"] == recipe
    check_against_floats(path, source, monkeypatch)


def test_a_declared_file_type_has_the_name_that_the_gguf_package_gives_it(source, tmp_path):
    kinds = [k for k in gguf.LlamaFileType if k.name[7:9] in ("IQ", "Q2", "Q3", "MX")]
    assert len(kinds) == 18
    for kind in kinds:
        path = rewrite_gguf(source, tmp_path / "m.gguf", {"general.file_type": int(kind)})
        assert "MOSTLY_" + facts(path)["type"] == kind.name


def test_quantising_to_a_type_that_is_only_read_is_refused(source):
    assert 'cannot quantise to "IQ3_XXS"' in refusal(source, "IQ3_XXS")
