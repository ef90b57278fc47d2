"""Hugging Face folders: their settings as GGUF keys, and what is refused."""

import json
import struct

import gguf
import pytest
from support.model_tools import convert, edited_model, facts, refusal

Value = gguf.GGUFValueType
YARN = {"rope_type": "yarn", "factor": 4}


def edit_header(path, change):
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    change(header)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data[end:])


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("llama", {"model_type": "falcon"}, 'model_type "falcon" is not supported'),
        ("llama", {"model_type": ...}, "model_type is missing"),
        ("llama", {"hidden_size": ...}, "hidden_size is missing"),
        ("llama", {"num_attention_heads": 0}, "num_attention_heads is 0"),
        ("llama", {"rms_norm_eps": "small"}, 'rms_norm_eps is "small"'),
        ("llama", {"hidden_act": "gelu"}, 'hidden_act is "gelu", which is not supported'),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "awq"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic"}}, 'rope_type is "dynamic"'),
        ("llama", {"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"tie_word_embeddings": "true"}, 'tie_word_embeddings is "true", which is not'),
        ("qwen3", {"use_sliding_window": "false"}, 'use_sliding_window is "false"'),
        ("llama", {"rope_scaling": "yarn"}, 'rope_scaling is "yarn", which is not an object'),
        ("llama", {"rope_parameters": [1]}, "rope_parameters is [1]"),
        ("llama", {"text_config": "llama"}, 'text_config is "llama"'),
        ("llama", {"rope_scaling": YARN | {"mscale": "0.7"}}, 'mscale is "0.7"'),
        ("llama", {"rope_scaling": YARN | {"truncate": 2}}, "truncate is 2"),
        ("llama", {"eos_token_id": [2, "3"]}, "config.json: eos_token_id is"),
        ("llama", {"head_dim": 33}, "head_dim is 33"),
        ("llama", {"head_dim": 48}, "for heads of 48"),
        ("llama", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("llama", {"num_hidden_layers": 1}, "tensor blk.1."),
        ("llama", {"intermediate_size": 500}, "calls for [256, 500]"),
        ("qwen3", {"model_type": "qwen2"}, "attn_k_norm.weight has no place"),
        ("qwen3moe", {"norm_topk_prob": ...}, "norm_topk_prob is false"),
        ("qwen3moe", {"mlp_only_layers": [0]}, "mlp_only_layers is [0]"),
        ("qwen3moe", {"num_experts": 5}, "is not of one of the 5 experts"),
        ("qwen3moe", {"num_experts": 7}, "expert 6 of blk.0.ffn_"),
        ("qwen3moe", {"num_experts_per_tok": 7}, "cannot use 7 of 6 experts"),
        ("qwen35", {"linear_num_value_heads": 3}, "linear_num_value_heads is 3"),
        ("qwen35", {"linear_num_value_heads": 2**30}, "do not fit the settings"),
        ("qwen35", {"layer_types": ["mamba"]}, 'layer_types is ["mamba"]'),
        ("qwen3next", {"linear_key_head_dim": 16}, "in_proj_qkvz.weight has 2 dimensions"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50"),
        ("gemma3", {"num_hidden_layers": 2**30}, "num_hidden_layers is 1073741824"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gptoss", {"swiglu_limit": 5.0}, "swiglu_limit is 5"),
        ("gptoss", {"num_local_experts": 4}, "do not fit the settings"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"activation_function": "relu"}, 'activation_function is "relu"'),
    ],
)
def test_settings_that_would_give_wrong_results_are_refused(kind, settings, cause, tmp_path):
    folder = edited_model(kind, tmp_path, **settings)
    message = refusal(folder)
    assert message.startswith(str(folder)) and cause in message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dtype": "F8_E4M3"}, "F8_E4M3 is not supported"),
        ({"shape": [-1]}, "no valid shape"),
        ({"shape": [2**40, 2**40]}, "impossible dimension"),
        ({"shape": [63]}, "needs 252 bytes"),
        ({"shape": [4, 4, 4]}, "has 3 dimensions"),
        ({"data_offsets": "x"}, "no valid shape and data_offsets"),
        ({"data_offsets": [2**62, 2**62 + 256]}, "lies past the end"),
    ],
)
def test_a_bad_tensor_entry_is_named(fields, cause, tmp_path):
    path = edited_model("qwen3", tmp_path) / "model.safetensors"
    edit_header(path, lambda header: header["model.norm.weight"].update(fields))
    message = refusal(path.parent)
    assert message.startswith(f"{path}: tensor model.norm.weight") and cause in message


def test_unknown_tensors_are_refused_and_stale_buffers_are_not(tmp_path):
    path = edited_model("qwen3", tmp_path) / "model.safetensors"
    edit_header(path, lambda h: h.update({"model.layers.0.self_attn.rotary_emb.inv_freq": {}}))
    assert facts(path.parent)["architecture"] == "qwen3"
    edit_header(path, lambda h: h.update({"model.layers.0.mlp.up_proj.scales": {}}))
    assert "up_proj.scales has no place in a qwen3 model" in refusal(path.parent)


def test_a_tied_head_is_dropped_only_if_it_is_a_copy(tmp_path):
    from safetensors.numpy import load_file, save_file

    path = edited_model("qwen3", tmp_path) / "model.safetensors"
    n_tied = facts(path.parent)["n_parameters"]
    tensors = {name: data.copy() for name, data in load_file(path).items()}
    head = tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    save_file(tensors, path)
    assert facts(path.parent)["n_parameters"] == n_tied
    head[-1, -1] += 1
    save_file(tensors, path)
    assert facts(path.parent)["n_parameters"] == n_tied + head.size


def test_failed_downloads_are_named(tmp_path):
    folder = edited_model("llama3", tmp_path)
    shard = sorted(folder.glob("*.safetensors"))[1]
    data = shard.read_bytes()
    assert "give its folder" in refusal(shard)
    for damaged, cause in [
        (data[:-1], "incomplete"),
        (data[:50], "incomplete"),
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04 and so on", "not a safetensors file"),
    ]:
        shard.write_bytes(damaged)
        message = refusal(folder)
        assert message.startswith(f"{shard}: ") and cause in message
    shard.unlink()
    assert f"{shard}: this shard is missing" in refusal(folder)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"lm_head.weight": "../other.safetensors"}}))
    assert "is not in a file of this folder" in refusal(folder)
    index.unlink()
    assert "no model.safetensors" in refusal(folder)
    (folder / "config.json").unlink()
    assert "no config.json" in refusal(folder)


def test_only_learned_positions_end_a_sequence(tmp_path):
    assert facts(edited_model("gpt2", tmp_path))["max_tokens"] == 2048
    assert facts(edited_model("mistral", tmp_path, sliding_window=100))["max_tokens"] == 2**64 - 1


def test_sampling_defaults_get_the_keys_and_types_of_the_gguf_package(tmp_path):
    folder = edited_model("qwen3", tmp_path)
    settings = {"temperature": 1, "top_k": 20.0, "top_p": 0.5, "repetition_penalty": 1.25}
    (folder / "generation_config.json").write_text(json.dumps(settings | {"min_p": None}))
    fields = gguf.GGUFReader(convert(folder, tmp_path / "m.gguf")).fields
    found = {k: (f.contents(), f.types[0]) for k, f in fields.items() if ".sampling." in k}
    keys = gguf.Keys.General
    assert found == {
        keys.SAMPLING_TEMP: (1.0, Value.FLOAT32),
        keys.SAMPLING_TOP_K: (20, Value.INT32),
        keys.SAMPLING_TOP_P: (0.5, Value.FLOAT32),
        keys.SAMPLING_PENALTY_REPEAT: (1.25, Value.FLOAT32),
    }


@pytest.mark.parametrize(("given", "meant"), [(1, True), (0, False), (None, False)])
def test_a_flag_is_read_as_python_reads_it(given, meant, tmp_path):
    folder = edited_model("llama", tmp_path, rope_scaling=YARN | {"truncate": given})
    fields = gguf.GGUFReader(convert(folder, tmp_path / "m.gguf")).fields
    assert fields["llama.rope.scaling.yarn_truncate"].contents() is meant


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("generation_config.json", ["temperature"], "0.6"),
        ("generation_config.json", ["top_k"], 20.5),
        ("generation_config.json", ["top_p"], True),
        ("generation_config.json", ["eos_token_id"], "2"),
        ("tokenizer.json", ["model", "ignore_merges"], 1),
        ("tokenizer.json", ["added_tokens", 0, "special"], "true"),
        ("tokenizer.json", ["pre_tokenizer", "use_regex"], 0),
    ],
)
def test_a_value_of_the_wrong_type_is_refused_with_its_key(name, path, value, tmp_path):
    file = edited_model("qwen3", tmp_path) / name
    inner = root = json.loads(file.read_text()) if file.exists() else {}
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    file.write_text(json.dumps(root))
    assert refusal(file.parent).startswith(f"{file}: {path[-1]} is ")


def test_a_model_in_the_hub_cache_is_named_after_its_repository(tmp_path):
    snapshot = tmp_path / "models--owner--Some-Model" / "snapshots" / "0123abcd"
    snapshot.parent.mkdir(parents=True)
    edited_model("qwen3", tmp_path).rename(snapshot)
    fields = gguf.GGUFReader(convert(f"{snapshot}/", tmp_path / "m.gguf")).fields
    assert fields["general.name"].contents() == "Some-Model"
