"""What is DeepSeek V4's own: its published folders, its small cache, its tables and its MTP head.
test_families.py has the rest."""

import copy
import functools
import json
import re

import gguf
import numpy as np
import pytest
from support.agreement import TINY_IDS, assert_agree
from support.deepseek4_shapes import FLASH, PRO, write_zeros
from support.drafting import draft
from support.exactness import assert_same_rows, row_hashes
from support.fixed_models import write_model
from support.model_tools import (
    convert,
    edited_model,
    logits,
    refusal,
    rewrite_gguf,
    run,
    tensors_of,
    values_of,
)
from support.models.deepseek4 import RATIOS, copy_as_published, write_head
from support.places import tool
from support.tiny_drafters import Pair
from support.tiny_models import tiny_model

KIND = "deepseek4"
TABLE = "blk.0.ffn_gate_tid2eid.weight"
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")
FP8_BLOCK = 128


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return write_model(KIND, tmp_path_factory.mktemp(KIND) / "fixed.gguf")


def to_fp4(matrix):
    """Codes, scales, and the values that they stand for."""
    import torch

    blocks = matrix.numpy().reshape(len(matrix), -1, 32)
    scales = 2 ** np.ceil(np.log2(np.abs(blocks).max(-1, keepdims=True) / 6))
    codes = np.abs((blocks / scales)[..., None] - FP4_VALUES).argmin(-1).astype(np.uint8)
    packed = (codes[..., ::2] | codes[..., 1::2] << 4).reshape(len(matrix), -1).view(np.int8)
    values = (FP4_VALUES[codes] * scales).reshape(matrix.shape)
    return torch.tensor(packed), torch.tensor(scales[..., 0]), torch.tensor(values)


def to_fp8(matrix):
    import torch

    counts = [-(-size // FP8_BLOCK) for size in matrix.shape]
    scales = 2.0 ** (torch.arange(counts[0] * counts[1]).reshape(counts) % 3 - 8)
    spread = scales.repeat_interleave(FP8_BLOCK, 0).repeat_interleave(FP8_BLOCK, 1)
    spread = spread[: matrix.shape[0], : matrix.shape[1]]
    codes = (matrix / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def round_matrices(expert_dtype, keeps_floats, tensors):
    import torch

    for name, matrix in dict(tensors).items():
        if re.search(r"experts\.|\.attn\.w|\.wq_b\.", name):
            is_fp4 = ".experts." in name and expert_dtype == "fp4"
            codes, scales, values = (to_fp4 if is_fp4 else to_fp8)(matrix)
            scales = scales.to(torch.float8_e8m0fnu) if expert_dtype == "fp4" else scales
            apart = {name: codes, name.removesuffix("weight") + "scale": scales}
            tensors |= {name: values} if keeps_floats else apart
    tensors["mtp.0.enorm.weight"] = tensors["norm.weight"].clone()


def published(out, expert_dtype, lacking=None):
    def change(tensors):
        round_matrices(expert_dtype, False, tensors)
        tensors.pop(lacking, None)

    method = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [FP8_BLOCK] * 2}
    settings = {"quantization_config": method, "expert_dtype": expert_dtype}
    return copy_as_published(tiny_model(KIND), out, change, **settings)


@pytest.mark.heavy
def test_the_published_names_give_the_same_bits(tmp_path):
    folder = copy_as_published(tiny_model(KIND), tmp_path / "named")
    assert logits(folder, TINY_IDS).tobytes() == logits(tiny_model(KIND), TINY_IDS).tobytes()


@pytest.mark.heavy
@pytest.mark.parametrize("expert_dtype", ["fp4", "fp8"])
def test_a_folder_of_fp8_and_fp4_has_the_values_that_they_stand_for(expert_dtype, tmp_path):
    change = functools.partial(round_matrices, expert_dtype, True)
    floats = copy_as_published(tiny_model(KIND), tmp_path / "floats", change)
    narrow = published(tmp_path / "narrow", expert_dtype)
    wanted = tensors_of(convert(floats, tmp_path / "floats.gguf"))
    found = tensors_of(convert(narrow, tmp_path / "narrow.gguf"))
    assert found.keys() == wanted.keys()
    for name, tensor in found.items():
        if tensor.tensor_type != gguf.GGMLQuantizationType.I32:
            assert np.array_equal(values_of(tensor), wanted[name].data), name
    kept = found["blk.3.ffn_up_exps.weight"].tensor_type.name
    assert kept == ("MXFP4" if expert_dtype == "fp4" else "BF16")
    ids = TINY_IDS[:20]
    assert logits(narrow, ids).tobytes() == logits(tmp_path / "narrow.gguf", ids).tobytes()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("lacking", "message"),
    [
        ("layers.1.ffn.experts.2.w3.scale", "expert 2 of blk.1.ffn_up_exps.weight is missing"),
        ("layers.1.attn.wkv.scale", "its scales are missing"),
    ],
)
def test_missing_scales_are_refused(lacking, message, tmp_path):
    assert message in refusal(published(tmp_path / "lacking", "fp4", lacking))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scoring_func": "sigmoid"}, "scoring_func"),
        ({"compress_rates": {"compressed_sparse_attention": 8}}, "compressed_sparse_attention"),
        ({"layer_types": ["sliding_attention"]}, "layer_types"),
        ({"mlp_layer_types": ["moe", "hash_moe", "moe", "moe"]}, "mlp_layer_types"),
    ],
)
def test_other_settings_are_refused(settings, message, tmp_path):
    assert message in refusal(edited_model(KIND, tmp_path, **settings))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"attention.compress_ratios": [4, 16]}, "a compression of 16"),
        ({"attention.compress_ratios": [4]}, "has no item for layer 1"),
        ({"attention.key_length": 48}, "attention.key_length of 48"),
        ({"attention.indexer.head_count": 65}, "an indexer of 65 heads"),
        ({"attention.output_group_count": 3}, "3 output groups"),
        ({"hash_layer_count": 2}, "in the last layer"),
    ],
)
def test_bad_keys_are_refused(keys, message, fixed, tmp_path):
    keys = {f"{KIND}.{name}": setting for name, setting in keys.items()}
    assert message in refusal(rewrite_gguf(fixed, tmp_path / "bad.gguf", keys))


def test_a_table_stays_integers_and_may_name_only_experts_that_exist(fixed, tmp_path):
    table = np.array(tensors_of(fixed)[TABLE].data)
    written = tensors_of(convert(fixed, tmp_path / "q8.gguf", "Q8_0"))[TABLE]
    assert written.data.dtype == np.int32 and np.array_equal(written.data, table)
    table[7, 1] = 4
    bad = rewrite_gguf(fixed, tmp_path / "bad.gguf", tensors={TABLE: table})
    assert "gives token 7 expert 4, of 4" in refusal(bad)


def test_output_groups_may_be_a_dimension_of_their_own(fixed, tmp_path):
    name = "blk.1.attn_output_a.weight"
    groups = np.array(tensors_of(fixed)[name].data).reshape(2, 32, -1)
    other = rewrite_gguf(fixed, tmp_path / "groups.gguf", tensors={name: groups})
    ids = TINY_IDS[:140] % 64
    assert logits(other, ids).tobytes() == logits(fixed, ids).tobytes()


@pytest.mark.parametrize("cache", ["q8_0", pytest.param("q5_0", marks=pytest.mark.heavy)])
def test_a_quantised_cache_is_as_exact(cache):
    wanted = row_hashes(KIND, "Q8_0", 420, 1, 0, cache=(cache, cache))
    assert_same_rows(row_hashes(KIND, "Q8_0", 420, 2, 4, cache=(cache, cache)), wanted)


def reference_drafts(head, prompt, drafts):
    """The head that write_head makes, of transformers' own parts."""
    import torch
    from transformers import AutoModelForCausalLM

    target = AutoModelForCausalLM.from_pretrained(tiny_model(KIND))
    own = {name: torch.tensor(np.array(t.data)) for name, t in tensors_of(head).items()}
    prefix = f"blk.{len(RATIOS)}.nextn."
    drafter = copy.deepcopy(target)
    drafter.model.layers[0].mlp = drafter.model.layers[-1].mlp
    del drafter.model.layers[1:]
    drafter.model.hc_head.hc_fn.data = own["output_hc_fn.weight"]
    drafter.model.norm.weight.data = own[prefix + "shared_head_norm.weight"]
    seen = {}
    for model in (target, drafter):
        model.model.layers[-1].register_forward_hook(lambda _, __, out: seen.update(streams=out))
    drafter.model.layers[0].register_forward_pre_hook(lambda _, __: (seen["inputs"],))

    def normed(x, name):
        return torch.nn.functional.rms_norm(x, x.shape[-1:], own[prefix + name], 1e-6)

    with torch.no_grad():
        target(torch.tensor([prompt[:-1]]), use_cache=False)
        features = seen["streams"].bfloat16().float()
        for n_drafts in range(len(drafts)):
            ids = prompt[1:] + drafts[:n_drafts]
            embedded = normed(target.model.embed_tokens(torch.tensor([ids])), "enorm.weight")
            both = embedded[:, :, None].expand_as(features), normed(features, "hnorm.weight")
            seen["inputs"] = torch.cat(both, -1) @ own[prefix + "eh_proj.weight"].T
            yield drafter(torch.tensor([ids]), use_cache=False).logits[0, -1].numpy()
            features = torch.cat([features, seen["streams"][:, -1:]], 1)


@pytest.mark.heavy
def test_the_mtp_head_agrees_with_transformers_and_leaves_the_targets_bits(tmp_path):
    target = convert(tiny_model(KIND), tmp_path / "target.gguf")
    head, prompt = write_head(target, tmp_path / "mtp.gguf"), TINY_IDS[:70].tolist()
    ours = draft(Pair(target, head), prompt, 6, 4)
    theirs = list(reference_drafts(head, prompt, ours.drafts[0]))
    assert_agree(ours.logits[:4], np.array(theirs), "MTP")
    plain = logits(target, [*prompt, *ours.tokens[:-1]])[len(prompt) - 1 :]
    assert ours.target_logits.tobytes() == plain.tobytes()


@pytest.mark.heavy
@pytest.mark.parametrize("shape", [FLASH, PRO], ids=["flash", "pro"])
def test_the_published_shapes_keep_only_their_entries_for_each_token(shape, tmp_path):
    model = write_zeros(tmp_path / "zeros.gguf", shape)

    def device_bytes(n_tokens):
        settings = ("free", 1 << 42, "buffers", 1, "ub", 512, "c", n_tokens)
        return json.loads(run(tool("placement_tool"), model, *settings).stdout)["loads"][0]

    n_values = shape.ratios.count(4) * (512 + 128) / 4 + shape.ratios.count(128) * 512 / 128
    assert device_bytes(2 << 18) - device_bytes(1 << 18) == 2 * n_values * (1 << 18)
