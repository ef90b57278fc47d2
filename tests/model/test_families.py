"""The models of support/models against transformers and the current llama.cpp, and under the
three promises. Run with -s to see the figures."""

import json

import gguf
import numpy as np
import pytest
from support.agreement import TINY_IDS, assert_agree, transformers_logits
from support.exactness import assert_same_rows, row_hashes, simulate
from support.model_tools import convert, logits, rewrite_gguf, tensors_of
from support.models import KEPT_LOGITS, RECORDS, kinds_for, pick_of, tiny_kinds
from support.tiny_models import tiny_model


@pytest.mark.heavy
@pytest.mark.parametrize("kind", tiny_kinds())
def test_a_folder_agrees_with_transformers(kind):
    folder = tiny_model(kind)
    theirs = transformers_logits(folder, TINY_IDS)
    assert_agree(logits(folder, TINY_IDS), theirs, kind, pick=pick_of(kind))


def as_llama_cpp_converts(ours, record, out):
    layout = json.loads(record["layout"].item())
    architecture = layout["keys"].pop("general.architecture")
    fields = gguf.GGUFReader(ours).fields
    prefix = fields["general.architecture"].contents() + "."
    keys = dict.fromkeys(name for name in fields if name.startswith(prefix))
    for name, (value, *types) in layout["keys"].items():
        keys[name] = (value, *map(gguf.GGUFValueType, types))
    own = {name: tensor.data for name, tensor in tensors_of(ours).items()}
    for name, parts in layout.get("joins", {}).items():
        own[name] = np.concatenate([own[part] for part in parts])
    own |= {name: own[source] for name, source in layout.get("copies", {}).items()}
    tensors = dict.fromkeys(own) | {
        name: record[name] if name in record else own[name] for name in layout["tensors"]
    }
    return rewrite_gguf(ours, out, keys | {"general.architecture": architecture}, tensors)


@pytest.mark.parametrize("kind", tiny_kinds())
def test_both_conversions_agree_with_llama_cpp(kind, tmp_path):
    record = np.load(RECORDS / f"{kind}.npz")
    ours = convert(tiny_model(kind), tmp_path / "ours.gguf", "F32")
    files = {"ours": ours, "theirs": as_llama_cpp_converts(ours, record, tmp_path / "theirs.gguf")}
    for name, path in files.items():
        found, wanted = logits(path, TINY_IDS)[KEPT_LOGITS], record[name].astype(np.float32)
        assert_agree(found, wanted, f"{kind}, {name}", pick=pick_of(kind))


@pytest.mark.heavy
@pytest.mark.parametrize("kind", kinds_for("bits"))
def test_threads_steps_drafts_and_instruction_sets_change_no_bit(kind):
    wanted = row_hashes(kind, "Q8_0", 1100, 1, 0)
    assert_same_rows(row_hashes(kind, "Q8_0", 1100, 3, 3), wanted)
    assert_same_rows(row_hashes(kind, "Q8_0", 140, 1, 6, "scalar"), wanted[:140])


@pytest.mark.heavy
@pytest.mark.parametrize("kind", kinds_for("simulator"))
def test_cache_hits_tiers_and_drafts_give_the_bits_of_a_cold_run(kind):
    tally = simulate("--model", tiny_model(kind), "--seed", 4, "--steps", 1)
    assert tally["memory_hits"] > 0 and tally["ram_hits"] + tally["disk_hits"] > 0
    assert tally["accepted_drafts"] > 0
