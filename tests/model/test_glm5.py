"""What only GLM-5 and GLM-5.3-Flash have: latent attention over chosen blocks, KDA and
hyper-connections. test_families.py has the checks that every family gets."""

import json

import numpy as np
import pytest
from support.agreement import TINY_IDS, assert_agree, distance, transformers_logits
from support.drafting import draft
from support.exactness import assert_same_rows, row_hashes
from support.model_tools import convert, edited_model, logits, refusal, rewrite_gguf, tensors_of
from support.models.glm5 import BLOCK_TOKENS, BUDGET_TOKENS
from support.tiny_drafters import Pair
from support.tiny_models import tiny_model

IDS = TINY_IDS[:120]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return convert(tiny_model("glm5next"), tmp_path_factory.mktemp("glm5") / "model.gguf", "F32")


def with_keys(converted, tmp_path, keys, tensors=None, architecture="glm5-next"):
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    return rewrite_gguf(converted, tmp_path / "edited.gguf", keys, tensors)


def with_settings(tmp_path, **settings):
    text = json.loads((tiny_model("glm5next") / "config.json").read_text())["text_config"]
    text = {name: value for name, value in (text | settings).items() if value != ...}
    return edited_model("glm5next", tmp_path, text_config=text)


def test_rows_choose_once_a_whole_block_is_past_the_budget(converted, tmp_path):
    dense = logits(with_keys(converted, tmp_path, {"attention.indexer.top_k": 1024}), IDS)
    sparse = logits(converted, IDS)
    assert distance(sparse[-20:], dense[-20:], np.median) > 2e-2  # which other tests would notice
    differs = (sparse != dense).any(axis=1)
    assert list(differs) == [row + 1 >= BUDGET_TOKENS + BLOCK_TOKENS for row in range(len(IDS))]


@pytest.mark.parametrize("key", ["swiglu_clamp_exp", "swiglu_clamp_shexp"])
def test_each_layer_has_its_own_limit_which_values_reach(key, converted, tmp_path):
    wanted = logits(converted, IDS[:20])
    same = logits(with_keys(converted, tmp_path, {key: [1.5, 1.5, 1.5, 0.0]}), IDS[:20])
    other = logits(with_keys(converted, tmp_path, {key: [1.5, 0.0, 1.5, 1.5]}), IDS[:20])
    assert same.tobytes() == wanted.tobytes()
    assert distance(other, wanted, np.median) > 2e-2


def test_quantising_spares_the_small_matrices_and_the_mixes(tmp_path):
    path = convert(tiny_model("glm5next"), tmp_path / "small.gguf", "Q4_0")
    types = {name: tensor.tensor_type.name for name, tensor in tensors_of(path).items()}
    wanted = {"0.attn_q": "Q4_0", "0.ssm_f_b": "Q8_0", "1.indexer.proj": "Q8_0"}
    wanted |= dict.fromkeys(["0.hc_ffn_fn", "0.ssm_conv1d_k", "1.indexer_compressor_ape"], "F32")
    assert {name: types[f"blk.{name}.weight"] for name in wanted} == wanted


def test_projections_that_a_file_joins_give_the_same_bits(converted, tmp_path):
    names = [f"blk.0.attn_{part}.weight" for part in "qkv"]
    joined = np.concatenate([tensors_of(converted)[name].data for name in names])
    tensors = dict.fromkeys(names) | {"blk.0.attn_qkv.weight": joined}
    path = with_keys(converted, tmp_path, {}, tensors)
    assert logits(path, IDS[:20]).tobytes() == logits(converted, IDS[:20]).tobytes()


@pytest.mark.heavy
def test_what_llama_cpp_saves_for_no_setting_is_taken_as_none(tmp_path):
    source = convert(tiny_model("glm5next-wide"), tmp_path / "source.gguf", "F32")
    scales = {f"blk.1.attn_{side}.{side}_scale": np.float32([2]) for side in "kv"}
    path = with_keys(source, tmp_path, {"kda.gate_lower_bound": -np.inf}, scales)
    assert logits(path, IDS[:8]).tobytes() == logits(source, IDS[:8]).tobytes()


@pytest.mark.heavy
def test_without_a_list_the_context_tells_which_layers_of_glm_5_share(tmp_path):
    """The head is a fourth layer here, which has an indexer that it may leave unused."""
    source = convert(tiny_model("glm-dsa"), tmp_path / "source.gguf", "F32")
    own = {name: tensor.data for name, tensor in tensors_of(source).items()}
    tensors = {n.replace("blk.1", "blk.2"): own[n] for n in own if n.startswith("blk.1.indexer")}
    tensors |= {name: None for name in own if ".nextn." in name}

    unset = {"nextn_predict_layers": 0, "attention.indexer.kpool": 0}

    def found(types, context):
        keys = {"attention.indexer.types": types, "context_length": context}
        path = with_keys(source, tmp_path, keys | unset, tensors, "glm-dsa")
        return logits(path, IDS[:80]).tobytes()

    sharing = found([True, True, True, False], 4096)
    assert found(None, 1 << 20) == sharing != found(None, 4096)


@pytest.mark.parametrize(
    ("kind", "cache"),
    [
        ("glm5next", ("q8_0", "q8_0")),
        pytest.param("glm5next-wide", ("q4_0", "q4_0"), marks=pytest.mark.heavy),
        pytest.param("glm-dsa", ("q5_1", "f16"), marks=pytest.mark.heavy),
    ],
)
def test_chosen_latents_of_any_cache_type_are_as_exact(kind, cache):
    wanted = row_hashes(kind, "-", 130, 1, 0, cache=cache)
    assert_same_rows(row_hashes(kind, "-", 130, 2, 5, cache=cache), wanted)


def reference_drafts(folder, ids, drafts):
    """transformers has no such head, so this puts one together from its attention and experts."""
    import torch
    from safetensors.torch import load_file
    from transformers import AutoModelForImageTextToText

    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    body, config = model.model.language_model, model.config.text_config
    stored = {
        n.partition("layers.3.")[2]: t for n, t in load_file(folder / "model.safetensors").items()
    }
    layer = type(body.layers[1])(config, 1).eval()
    for name, weight in layer.state_dict().items():
        stem, _, last = name.rpartition(".")
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        for i, expert in enumerate(weight if stem == "mlp.experts" else []):
            expert.copy_(torch.cat([stored[f"{stem}.{i}.{part}.weight"] for part in parts]))
        if name in stored:
            weight.copy_(stored[name])

    def norm(name, x):
        return torch.rms_norm(x, x.shape[-1:], stored[f"{name}.weight"], config.rms_norm_eps)

    with torch.no_grad():
        features = body(torch.tensor([ids[:-1]])).last_hidden_state
        for n_drafts in range(len(drafts)):
            tokens = torch.tensor([ids[1:] + drafts[:n_drafts]])
            both = [norm("enorm", body.embed_tokens(tokens)), norm("hnorm", features)]
            x = torch.cat(both, dim=-1) @ stored["eh_proj.weight"].T
            counts = torch.arange(tokens.shape[1] + 1)[None]
            x = x + layer.self_attn(layer.input_layernorm(x), counts)[0]
            x = norm("shared_head.norm", x + layer.mlp(layer.post_attention_layernorm(x)))
            features = torch.cat([features, x[:, -1:]], dim=1)
            yield model.lm_head(x)[0, -1].numpy()


@pytest.mark.heavy
def test_the_mtp_head_agrees_with_transformers_layers():
    folder, prompt = tiny_model("glm5next"), IDS.tolist()
    ours = draft(Pair(folder, None), prompt, 1, 5)
    theirs = np.array(list(reference_drafts(folder, prompt, ours.drafts[0])))
    assert_agree(ours.logits[:5], theirs, "MTP")


@pytest.mark.parametrize("kind", ["glm5next", pytest.param("glm-dsa", marks=pytest.mark.heavy)])
def test_a_head_in_either_file_drafts_alike_and_leaves_the_targets_bits(kind, tmp_path):
    whole, prompt = convert(tiny_model(kind), tmp_path / "whole.gguf", "F32"), IDS[:85].tolist()
    trunk = [name for name in tensors_of(whole) if name[:6] in ("blk.0.", "blk.1.", "blk.2.")]
    alone = rewrite_gguf(whole, tmp_path / "head.gguf", tensors=dict.fromkeys(trunk))
    inside, apart = (draft(Pair(whole, head), prompt, 3, 2) for head in (None, alone))
    assert np.isfinite(inside.logits).all() and inside.logits.tobytes() == apart.logits.tobytes()
    plain = logits(whole, prompt + inside.tokens[:-1])[len(prompt) - 1 :]
    assert inside.target_logits.tobytes() == plain.tobytes()


@pytest.mark.heavy
def test_a_decay_without_a_stated_bound_has_the_usual_one_unless_it_is_unsafe(tmp_path):
    linear = {"num_heads": 4, "head_dim": 32, "gate_lower_bound": None}
    folder = with_settings(tmp_path, linear_attn_config=linear, linear_lower_bound=None)
    assert_agree(logits(folder, IDS[:40]), transformers_logits(folder, IDS[:40]), "safe gate")


@pytest.mark.parametrize(
    "settings",
    [
        {"indexer_types": ..., "index_topk_pattern": "FFS"},
        {"indexer_types": ..., "index_topk_freq": 2},
        {"linear_attn_config": ...},
    ],
)
def test_other_spellings_of_the_settings_give_the_same_bits(settings, converted, tmp_path):
    found = logits(with_settings(tmp_path, **settings), IDS[:80])
    assert found.tobytes() == logits(converted, IDS[:80]).tobytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"indexer_types": ["full"]}, "not full or shared for each layer"),
        ({"index_kpool_always_select_tail": False}, "index_kpool_always_select_tail is false"),
        ({"linear_attn_config": {"num_heads": 2}}, "not num_attention_heads"),
        ({"linear_attn_config": {"gate_lower_bound": 5}}, "not a negative number"),
    ],
)
def test_bad_settings_are_refused(settings, message, tmp_path):
    assert message in refusal(with_settings(tmp_path, **settings))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"attention.indexer.kpool": 3}, "in blocks of 3"),
        ({"attention.indexer.key_length": 24}, "an indexer of width 24"),
        ({"attention.indexer.head_count": 65}, "at most 64 query heads"),
        ({"attention.indexer.types": [True, False, False]}, "none comes before it"),
        ({"attention.indexer.kpool_select_tail": False}, "hides a row's own block"),
        ({"rope.dimension_count": 8}, "RoPE cannot turn 8 values"),
        ({"kda.head_dim": 24}, "KDA heads with keys of 24"),
        ({"kda.gate_lower_bound": 1.0}, "not a negative number"),
        ({"hyper_connection.count": 9}, "9 residual streams"),
        ({"hyper_connection.sinkhorn_iterations": 65}, "65 Sinkhorn iterations"),
        ({"swiglu_clamp_exp": [1.0]}, "no limit of 0 or more for layer 1"),
    ],
)
def test_bad_keys_are_refused(keys, message, converted, tmp_path):
    assert message in refusal(with_keys(converted, tmp_path, keys))
