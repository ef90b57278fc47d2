"""Other ways in which published files hold the same model. Each must give the same bits."""

import json
import re

import gguf
import numpy as np
import pytest
from support.agreement import TINY_IDS, assert_agree, llama_cpp_logits
from support.model_tools import (
    convert,
    edited_model,
    facts,
    llama_quantize,
    logits,
    refusal,
    rewrite_gguf,
    tensors_of,
    values_of,
)
from support.tiny_models import tiny_model

IDS = TINY_IDS[:70]
JUNK = np.zeros((3, 5), np.float32)


def assert_same_model(changed, original):
    assert logits(changed, IDS).tobytes() == logits(original, IDS).tobytes()
    assert facts(changed)["n_parameters"] == facts(original)["n_parameters"]


def converted(kind, tmp_path):
    return convert(tiny_model(kind), tmp_path / "source.gguf", "F32")


def check_rewritten(source, keys=None, tensors=None):
    assert_same_model(rewrite_gguf(source, source.with_name("other.gguf"), keys, tensors), source)


def joined(source, first, second, name, axis):
    """The changes that replace two tensors of each layer that has both by one."""
    stored, changes = tensors_of(source), {}
    for old in stored:
        other = old.replace(f".{first}.", f".{second}.")
        if other != old and other in stored:
            both = np.concatenate([stored[old].data, stored[other].data], axis)
            changes |= {old: None, other: None, old.replace(first, name): both}
    assert changes
    return changes


def edit_tensors(folder, change):
    from safetensors.numpy import load_file, save_file

    path = folder / "model.safetensors"
    tensors = change({name: data.copy() for name, data in load_file(path).items()})
    save_file({name: np.ascontiguousarray(data) for name, data in tensors.items()}, path)
    return folder


@pytest.mark.parametrize("kind", ["qwen3moe", "gptoss"])
def test_experts_with_gate_and_up_in_one_tensor(kind, tmp_path):
    source = converted(kind, tmp_path)
    changes = joined(source, "ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps", 1)
    check_rewritten(source, tensors=changes)


def test_delta_nets_projections_side_by_side(tmp_path):
    source = converted("qwen35", tmp_path)
    changes = joined(source, "attn_qkv", "attn_gate", "attn_qkv_gate", 0)
    changes |= joined(source, "ssm_beta", "ssm_alpha", "ssm_beta_alpha", 0)
    check_rewritten(source, tensors=changes)


def test_the_first_files_of_qwen3_next_with_their_grouped_projection(tmp_path):
    from safetensors.numpy import load_file

    source, changes = converted("qwen3next", tmp_path), {}
    stored = load_file(tiny_model("qwen3next") / "model.safetensors")
    for layer in range(2):
        grouped = stored[f"model.layers.{layer}.linear_attn.in_proj_qkvz.weight"]
        changes[f"blk.{layer}.ssm_in.weight"] = grouped
        changes |= dict.fromkeys([f"blk.{layer}.attn_qkv.weight", f"blk.{layer}.attn_gate.weight"])
    widths = ["expert_feed_forward_length", "expert_shared_feed_forward_length"]
    keys = {f"qwen3next.{key}": None for key in ["attention.recurrent_layers", *widths]}
    check_rewritten(source, keys, changes)


def test_a_draft_block_and_encoders_are_skipped(tmp_path):
    keys = {"qwen35.block_count": 4, "qwen35.nextn_predict_layers": 1}
    names = ["blk.3.attn_q", "blk.3.nextn.eh_proj", "v.blk.0.ln1", "mm.0", "a.conv1d.0", "mtp.fc"]
    check_rewritten(converted("qwen35", tmp_path), keys, {f"{n}.weight": JUNK for n in names})


def test_ollamas_qwen35(tmp_path):
    source = converted("qwen35", tmp_path)
    keys = {
        "qwen35.attention.recurrent_layers": None,
        "qwen35.full_attention_interval": None,
        "qwen35.attention.head_count_kv": [0, 0, 1],
        "qwen35.rope.dimension_sections": [11, 11, 10],
        "qwen35.ssm.v_head_reordered": True,
    }
    changes = {}
    for name, tensor in tensors_of(source).items():
        if name.endswith("ssm_dt.bias"):
            changes |= {name: None, name.removesuffix(".bias"): tensor.data}
    check_rewritten(source, keys, changes)
    grouped = rewrite_gguf(source, tmp_path / "g.gguf", {"qwen35.ssm.v_head_reordered": False})
    assert logits(grouped, IDS).tobytes() != logits(source, IDS).tobytes()


def renamed(source, keys, tensors, architecture=None):
    """The changes that give keys and the ends of tensors' names other spellings."""
    fields = gguf.GGUFReader(source).fields
    old = fields["general.architecture"].contents()
    new_keys, new_tensors = {"general.architecture": architecture or old}, {}
    for name, field in fields.items():
        key = name.removeprefix(f"{old}.")
        if key != name and (architecture or key in keys):
            new_keys[name] = None
            if keys.get(key, key):
                new_name = f"{architecture or old}.{keys.get(key, key)}"
                new_keys[new_name] = (field.contents(), *field.types)
    for name, tensor in tensors_of(source).items():
        for ours in (end for end in tensors if name.endswith(end)):
            new_tensors |= {name: None, name.removesuffix(ours) + tensors[ours]: tensor.data}
    assert all(f"{old}.{key}" in fields for key in keys) and bool(new_tensors) == bool(tensors)
    return new_keys, new_tensors | {"v.blk.0.attn_out.weight": JUNK}


@pytest.mark.parametrize(
    ("kind", "architecture", "keys", "tensors"),
    [
        (
            "gptoss",
            "gptoss",
            {"rope.scaling.type": None, "expert_feed_forward_length": None},
            {
                "attn_output.weight": "attn_out.weight",
                "attn_output.bias": "attn_out.bias",
                "attn_sinks.weight": "attn_sinks",
                "post_attention_norm.weight": "ffn_norm.weight",
            },
        ),
        ("gemma4moe", None, {}, {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}),
        (
            "gemma3",
            None,
            {
                "rope.freq_base": "rope.global.freq_base",
                "rope.freq_base_swa": "rope.local.freq_base",
            },
            {},
        ),
        (
            "laguna",
            None,
            {
                "rope.dimension_count_swa": "rope.swa.dimension_count",
                "rope.freq_base_swa": "rope.swa.freq_base",
            },
            {"attn_gate.weight": "attn_g.weight"},
        ),
        (
            "ministral3",
            None,
            {"attention.temperature_scale": "rope.scaling_beta"},
            {},
        ),
        (
            "glm4flash",
            "glm4moelite",
            {
                "attention.key_length": None,
                "attention.value_length": None,
                "attention.head_count_kv": None,
                "attention.key_length_mla": "attention.key_length",
                "attention.value_length_mla": "attention.value_length",
            },
            {},
        ),
    ],
)
def test_ollamas_names(kind, architecture, keys, tensors, tmp_path):
    source = converted(kind, tmp_path)
    check_rewritten(source, *renamed(source, keys, tensors, architecture))


def test_layers_that_share_keys_may_still_store_their_own(tmp_path):
    spare = {f"blk.4.{name}.weight": JUNK for name in ["attn_k", "attn_v", "attn_k_norm"]}
    check_rewritten(converted("gemma4e", tmp_path), tensors=spare)


def test_gpt_oss_needs_no_keys_for_its_windows_and_its_ramp(tmp_path):
    keys = ["attention.sliding_window_pattern", "rope.scaling.yarn_truncate"]
    check_rewritten(converted("gptoss", tmp_path), {f"gpt-oss.{key}": None for key in keys})


def test_gemma3_27b_is_known_by_its_layers_as_in_llama_cpp(tmp_path):
    """The same layer 62 times, with a narrow embedding so that the two scales differ."""
    source = converted("gemma3", tmp_path)
    stored = {name: tensor.data for name, tensor in tensors_of(source).items()}
    layer = {n.removeprefix("blk.0."): data for n, data in stored.items() if "blk.0." in n}
    layer["attn_q.weight"] = np.concatenate([stored[f"blk.{i}.attn_q.weight"] for i in (0, 1)])
    layer["attn_output.weight"] = np.tile(layer["attn_output.weight"], (1, 2))
    layer["post_attention_norm.weight"] = layer["post_attention_norm.weight"] / 16
    layer["post_ffw_norm.weight"] = layer["post_ffw_norm.weight"] / 16
    tensors = {f"blk.{i}.{name}": data for i in range(62) for name, data in layer.items()}
    keys = dict.fromkeys(["attention.scale", "attention.sliding_window_pattern"])
    keys |= {"rope.freq_base_swa": None, "block_count": 62, "attention.head_count": 4}
    keys = {f"gemma3.{key}": value for key, value in keys.items()}
    path = rewrite_gguf(source, tmp_path / "27b.gguf", keys, tensors)
    ids, theirs = llama_cpp_logits(path)
    assert_agree(logits(path, ids), theirs, "62 layers of gemma3")


@pytest.mark.parametrize(
    ("kind", "model_type", "body", "head"),
    [
        ("gemma3", "gemma3", "language_model.model.", "language_model.lm_head."),
        ("gemma4e", "gemma4", "model.language_model.", "lm_head."),
        ("qwen35", "qwen3_5", "model.language_model.", "lm_head."),
    ],
)
def test_a_folder_with_encoders_runs_its_language_model(kind, model_type, body, head, tmp_path):
    def rename(tensors):
        others = ["model.visual.blocks.0.norm1", "vision_tower.encoder.layers.0.mlp", "mtp.fc"]
        renamed = {
            re.sub(r"^model\.", body, n).replace("lm_head.", head): t for n, t in tensors.items()
        }
        return renamed | {f"{name}.weight": JUNK.astype(np.int8) for name in others}

    folder = edit_tensors(edited_model(kind, tmp_path), rename)
    text = json.loads((folder / "config.json").read_text())
    config = {"model_type": model_type, "text_config": text, "vision_config": {"hidden_size": 1}}
    (folder / "config.json").write_text(json.dumps(config))
    assert_same_model(folder, tiny_model(kind))
    edit_tensors(folder, lambda tensors: tensors | {f"{body}layers.0.extra.weight": JUNK})
    assert "layers.0.extra.weight has no place" in refusal(folder)


@pytest.mark.parametrize("model_type", ["gemma4_unified_text", "gemma4_unified"])
def test_gemma4_unified_is_the_dense_gemma4(model_type, tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    plain = AutoModelForCausalLM.from_pretrained(tiny_model("gemma4"))
    settings = json.loads((tiny_model("gemma4") / "config.json").read_text())
    foreign = "model_type|architectures|per_layer_input|moe|experts"
    settings = {key: v for key, v in settings.items() if not re.search(foreign, key)}
    is_text = model_type.endswith("_text")
    config = AutoConfig.for_model(
        model_type, **(settings if is_text else {"text_config": settings})
    )
    unified = AutoModelForCausalLM.from_config(config).eval()
    body = unified.model if is_text else unified.model.language_model
    body.load_state_dict(plain.model.state_dict())
    ids = torch.tensor(np.array([IDS]))
    torch.testing.assert_close(unified(ids).logits, plain(ids).logits)

    folder = edited_model("gemma4", tmp_path)
    unified.save_pretrained(folder)
    assert json.loads((folder / "config.json").read_text())["model_type"] == model_type
    assert_same_model(folder, tiny_model("gemma4"))


@pytest.mark.parametrize("kind", ["qwen3moe", "qwen3next"])
def test_a_folder_with_stacked_experts(kind, tmp_path):
    def stack(tensors):
        for prefix in {name.split("experts.")[0] for name in tensors if ".experts." in name}:
            gate, up, down = (
                np.stack([tensors.pop(f"{prefix}experts.{e}.{part}_proj.weight") for e in range(6)])
                for part in ["gate", "up", "down"]
            )
            tensors[f"{prefix}experts.gate_up_proj"] = np.concatenate([gate, up], 1)
            tensors[f"{prefix}experts.down_proj"] = down
        return tensors

    folder = edit_tensors(edited_model(kind, tmp_path), stack)
    assert_same_model(folder, tiny_model(kind))
    ids, theirs = llama_cpp_logits(convert(folder, tmp_path / "model.gguf"))
    assert_agree(logits(folder, ids), theirs, f"stacked {kind}", pick=np.median)


def mxfp4_folders(tmp_path):
    """gpt-oss with random MXFP4 experts, and with the floats that transformers makes of them."""
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    random, floats = np.random.default_rng(0), {}

    def pack(tensors):
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            n_experts, n_inputs, n_outputs = tensors.pop(name).shape
            shape = (n_experts, n_outputs, n_inputs // 32)
            blocks = tensors[f"{name}_blocks"] = random.integers(0, 256, (*shape, 16), np.uint8)
            scales = tensors[f"{name}_scales"] = random.integers(120, 123, shape, np.uint8)
            unpacked = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales))
            floats[name] = unpacked.float().numpy()
        return tensors

    settings = {"quantization_config": {"quant_method": "mxfp4"}}
    packed = edit_tensors(edited_model("gptoss", tmp_path / "packed", **settings), pack)
    return packed, edit_tensors(edited_model("gptoss", tmp_path), lambda old: old | floats)


def test_mxfp4_experts_in_a_folder_keep_their_values(tmp_path):
    packed, unpacked = mxfp4_folders(tmp_path)
    path = convert(packed, tmp_path / "packed.gguf")
    found, wanted = tensors_of(path), tensors_of(convert(unpacked, tmp_path / "floats.gguf"))
    assert found["blk.1.ffn_up_exps.weight"].tensor_type == gguf.GGMLQuantizationType.MXFP4
    assert found.keys() == wanted.keys()
    for name, tensor in found.items():
        assert np.array_equal(values_of(tensor), values_of(wanted[name])), name
    assert_same_model(packed, path)
    rounded = rewrite_gguf(
        path,
        tmp_path / "rounded.gguf",
        {"gpt-oss.rope.scaling.yarn_truncate": True},
        {name: (tensor.data, tensor.tensor_type) for name, tensor in found.items()},
    )
    ids, theirs = llama_cpp_logits(rounded)
    assert_agree(logits(rounded, ids), theirs, "MXFP4", limit=2e-2, pick=np.median)

    quantised = tensors_of(convert(packed, tmp_path / "q8.gguf", "Q8_0"))
    assert quantised["blk.0.attn_q.weight"].tensor_type.name == "Q8_0"
    assert quantised["blk.0.ffn_up_exps.weight"].tensor_type.name == "MXFP4"

    edit_tensors(packed, lambda old: {n: t for n, t in old.items() if "down_proj_scales" not in n})
    assert "ffn_down_exps.weight is missing or incomplete" in refusal(packed)


@pytest.mark.parametrize("recipe", ["MXFP4_MOE", "Q4_K_M"])
@pytest.mark.parametrize("kind", ["qwen35moe", "gemma4moe", "gemma4e", "gptoss"])
def test_recipes_choose_the_types_that_llama_quantize_does(kind, recipe, tmp_path):
    source = converted(kind, tmp_path)
    ours = convert(source, tmp_path / "ours.gguf", recipe)
    theirs = llama_quantize(source, tmp_path / "theirs.gguf", recipe)
    found, wanted = ({n: t.tensor_type for n, t in tensors_of(p).items()} for p in (ours, theirs))
    assert found == wanted
