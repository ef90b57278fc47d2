"""Every form of a drafter's file gives the same logits, and one that does not fit is explained."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.agreement import distance
from support.drafter_files import as_gguf
from support.drafter_records import PROMPT, full_depth
from support.drafting import draft, drafter_refusal
from support.model_tools import convert, logits, refusal, rewrite_gguf, run
from support.places import tool
from support.tiny_drafters import Pair, tiny_drafter
from support.tiny_models import tiny_model
from support.trained_drafters import trained_drafter


def draft_logits(pair, kind="mtp"):
    found = draft(pair, PROMPT, 2, full_depth(kind)).logits
    return np.where(np.isneginf(found), 0, found)


def edited(pair, tmp_path, tensors=None, **settings):
    """A copy of the drafter's folder. None removes a tensor."""
    folder = shutil.copytree(pair.drafter or pair.target, tmp_path / "edited")
    config = json.loads((folder / "config.json").read_text()) | settings
    (folder / "config.json").write_text(json.dumps(config))
    path = folder / ("model.safetensors" if pair.drafter else "model-2.safetensors")
    changed = load_file(path) | (tensors or {})
    save_file({name: data for name, data in changed.items() if data is not None}, path)
    return Pair(pair.target, folder) if pair.drafter else Pair(folder, None)


def test_values_beyond_the_range_of_f16_change_no_logit(tmp_path):
    pair = tiny_drafter("dflash", "qwen3")
    factors = {"v_proj": 2.0**24, "o_proj": 2.0**-24, "up_proj": 2.0**24, "down_proj": 2.0**-24}
    scaled = {
        name: data * factor
        for name, data in load_file(pair.drafter / "model.safetensors").items()
        for part, factor in factors.items()
        if part in name
    }
    assert len(scaled) >= len(factors)
    found = draft_logits(edited(pair, tmp_path, scaled), "dflash")
    assert np.array_equal(found, draft_logits(pair, "dflash"))


@pytest.mark.parametrize(
    ("kind", "target", "dialect"),
    [
        ("mtp", "qwen35", "llama.cpp"),
        ("mtp", "qwen35moe", "llama.cpp"),
        ("mtp", "qwen3next", "apart"),
        ("assistant", "gemma4", "llama.cpp"),
        ("assistant", "gemma4e", "gemma4_mtp"),
        ("dflash", "qwen3", "llama.cpp"),
        ("dflash", "gemma4", "gemma4-dflash-draft"),
        ("dflash-window", "qwen35", "llama.cpp"),
        ("dflash-window", "qwen35", "dflash-draft"),
        ("dflash-deepspec", "qwen3", "llama.cpp"),
        ("dflash2", "qwen3", "llama.cpp"),
        ("dflash2-scaled", "qwen35", "llama.cpp"),
        ("dflash-muse", "muse", "llama.cpp"),
        ("mtp", "nemotron3", "llama.cpp"),
        ("dspark", "qwen3", "llama.cpp"),
        ("dspark", "qwen3", "dflash-draft"),
        ("dspark-gemma", "gemma4", "llama.cpp"),
        ("eagle3", "gptoss", "llama.cpp"),
        ("eagle3-speculators", "qwen2", "llama.cpp"),
    ],
)
def test_a_gguf_gives_the_logits_of_the_folder(kind, target, dialect, tmp_path):
    pair = tiny_drafter(kind, target)
    ours, theirs = draft_logits(as_gguf(pair, tmp_path, dialect), kind), draft_logits(pair, kind)
    # EAGLE-3's GGUF orders the values of a head otherwise, and so its sums.
    assert distance(ours, theirs) <= (1e-3 if "eagle3" in kind else 0)


@pytest.mark.parametrize(
    ("kind", "key", "usual"),
    [
        ("eagle3", "target_layers", [2, 3, 3]),
        ("eagle3", "extract_layers", [2, 3, 3]),
        ("dflash", "target_layers", [2, 3, 4]),
    ],
)
def test_without_a_list_the_taps_are_the_usual_ones(kind, key, usual, tmp_path):
    def logits_with(layers):
        keys = {"target_layers": None} | {key: layers}
        return draft_logits(as_gguf(tiny_drafter(kind, "gemma4e"), tmp_path, keys=keys), kind)

    assert np.array_equal(logits_with(None), logits_with(usual))
    assert not np.array_equal(logits_with(None), logits_with([1, 3, 4]))


def test_the_layout_of_speculators_has_input_taps_and_an_anchor_that_does_not_draft(tmp_path):
    pair = tiny_drafter("dflash", "gemma4e")
    config = json.loads((pair.drafter / "config.json").read_text())
    own = config.pop("dflash_config")
    folder = edited(pair, tmp_path).drafter
    nested = {
        "architectures": ["DSparkSpeculator"],
        "transformer_layer_config": config | {"architectures": None},
        "aux_hidden_state_layer_ids": [layer + 1 for layer in own["target_layer_ids"]],
        "mask_token_id": own["mask_token_id"],
    }
    (folder / "config.json").write_text(json.dumps(nested))
    assert np.array_equal(draft_logits(Pair(pair.target, folder)), draft_logits(pair))


def test_an_assistants_centroids_are_passed_over(tmp_path):
    pair = tiny_drafter("assistant", "gemma4")
    centroids = {
        "masked_embedding.centroids.weight": np.ones((8, 32), np.float32),
        "masked_embedding.token_ordering": np.arange(512),
    }
    clustered = edited(pair, tmp_path, centroids, use_ordered_embeddings=True)
    assert np.array_equal(draft_logits(clustered), draft_logits(pair))


def test_a_reduced_head_gives_only_its_own_tokens():
    found = draft(tiny_drafter("eagle3", "qwen3"), PROMPT, 1, 1).logits[0]
    assert np.flatnonzero(np.isneginf(found)).tolist() == list(range(3, 512, 5))


def test_the_drafter_may_be_padded_more_or_less_than_the_target():
    for target, drafter in [("qwen3", "qwen2"), ("qwen2", "qwen3")]:
        ours = draft(Pair(tiny_model(target), tiny_model(drafter)), PROMPT, 1, 1).logits[:, :512]
        assert distance(ours, logits(tiny_model(drafter), PROMPT)[-1:, :512]) < 1e-2


@pytest.mark.parametrize(("n_changed", "fits"), [(3, True), (40, False)])
def test_a_few_tokens_may_differ_but_not_the_tokenizer(n_changed, fits, tmp_path):
    source = convert(tiny_model("qwen3"), tmp_path / "source.gguf")
    tokens = gguf.GGUFReader(source).fields["tokenizer.ggml.tokens"].contents()
    original = tokens[300]
    tokens[300 : 300 + n_changed] = [f"other{i}" for i in range(n_changed)]
    pair = Pair(
        source, rewrite_gguf(source, tmp_path / "other.gguf", {"tokenizer.ggml.tokens": tokens})
    )
    if fits:
        assert len(draft(pair, PROMPT, 1, 2).drafts[0]) == 2
    else:
        assert f'40 ids differ, and id 300 is "other0" here but "{original}"' in drafter_refusal(
            pair
        )


@pytest.mark.parametrize(
    ("kind", "made_for", "given", "message"),
    [
        ("dflash", "qwen3", "llama", "another model: one with a width of 64, not 256"),
        ("dflash", "qwen35", "qwen3", "another model: one with a layer count of 3, not 2"),
        ("eagle3", "gemma4e", "qwen3", "the state after 5 layers, and this one has 2"),
        ("eagle3", "llama", "qwen3", "one with a width of 256, not 64"),
        ("assistant", "gemma4", "gemma3", "an assistant of Gemma 4, but the model is gemma3"),
        ("dspark", "qwen3", "qwen2", "one with a width of 64, not 96"),
    ],
)
def test_a_drafter_of_another_model_is_refused(kind, made_for, given, message):
    pair = Pair(tiny_model(given), tiny_drafter(kind, made_for).drafter)
    found = drafter_refusal(pair)
    assert message in found and str(pair.drafter) in found


def test_a_head_of_another_model_is_refused(tmp_path):
    head = as_gguf(tiny_drafter("mtp", "qwen35"), tmp_path, "apart").drafter
    assert "head of a qwen35 model, not of a qwen3 one" in drafter_refusal(
        Pair(tiny_model("qwen3"), head)
    )
    assistant = tiny_drafter("assistant", "gemma4").drafter
    narrow = trained_drafter("assistant").target
    assert "one with heads as wide as 64, not 32" in drafter_refusal(Pair(narrow, assistant))


ROW = np.ones((1, 64), np.float32)


@pytest.mark.parametrize(
    ("kind", "settings", "tensors", "message"),
    [
        ("dflash", {"architectures": ["LiLiCorrDraftModel"]}, {}, "is LiliCorr, which is not"),
        ("dflash2", {}, {"layers.1.mlp_conv.base_kernel": None}, "ffn_conv_base is missing"),
        ("dflash2", {}, {"candidate_selector.successor_codebook": ROW}, "a vocabulary of 1,"),
        ("dflash", {"architectures": ["DFlashLagunaForCausalLM"]}, {}, "is Laguna's DFlash"),
        ("dflash", {"dflash_config": {"target_layer_ids": [0]}}, {}, "mask token is missing"),
        ("dflash", {"block_size": 1}, {}, "a block needs 2 to 128 tokens, not 1"),
        ("dflash", {"vocab_size": 151936}, {}, "one with a vocabulary of 151936, not 512"),
        ("dflash", {"rope_is_neox_style": False}, {}, "rope_is_neox_style is false"),
        ("dflash", {"hidden_act": "relu"}, {}, 'hidden_act is "relu"'),
        ("dflash", {}, {"fc.weight": None}, "tensor fc.weight is missing"),
        ("dflash", {}, {"layers.0.conv.weight": ROW}, "layers.0.conv.weight has no place"),
        ("dspark", {"mask_token_id": 512}, {}, "its mask is token 512"),
        ("dspark", {"target_layer_ids": [-2, 0]}, {}, "[-2, 0], which is not a list of layers"),
        ("dspark", {}, {"markov_head.joint_proj.weight": ROW}, "DSpark with a recurrent head"),
        ("dspark", {}, {"embed_tokens.weight": ROW}, "one with a vocabulary of 1, not 512"),
        ("eagle3", {"eagle_config": {}}, {}, "does not say which 3 of the model's 2 layers"),
        ("eagle3", {"num_hidden_layers": 2}, {}, "EAGLE-3 with 2 layers"),
        ("eagle3", {}, {"d2t": np.full(410, 200)}, "d2t gives logit 312 to token 512"),
        ("eagle3", {}, {"d2t": np.full(410, -1)}, "d2t gives logit 0 to token -1"),
        ("eagle3", {}, {"d2t": None}, "410 of the model's 512 tokens, but tensor d2t is missing"),
    ],
)
def test_a_faulty_folder_is_refused(kind, settings, tensors, message, tmp_path):
    found = drafter_refusal(edited(tiny_drafter(kind, "qwen3"), tmp_path, tensors, **settings))
    assert message.replace(" ", "") in found.replace(" ", "")


@pytest.mark.parametrize(
    ("dialect", "keys", "tensors", "message"),
    [
        ("llama.cpp", {}, {"lilicorr.out_head.weight": ROW}, "is LiliCorr, which is not supported"),
        ("dflash-draft", {"dflash.laguna": True}, {}, "is Laguna's DFlash"),
        ("llama.cpp", {"attention.value_scale": 0.5}, {}, "with attention.value_scale is not"),
        ("llama.cpp", {"hidden_activation": "swigluoai"}, {}, '"swigluoai" is not supported'),
        ("llama.cpp", {"target_layers": [0] * 65}, {}, "1 to 64 taps, not 65"),
        ("dflash-draft", {"dflash.target_layer_ids": ["a"]}, {}, "tap 0 is not the number"),
    ],
)
def test_a_faulty_gguf_is_refused(dialect, keys, tensors, message, tmp_path):
    pair = as_gguf(tiny_drafter("dflash", "qwen3"), tmp_path, dialect, keys, tensors)
    assert message in drafter_refusal(pair)


def test_a_drafter_given_as_the_model_is_explained(tmp_path):
    head = as_gguf(tiny_drafter("mtp", "qwen35"), tmp_path, "apart").drafter
    for path in [head, tiny_drafter("dflash", "qwen3").drafter]:
        assert "this is a drafter, which cannot run alone" in refusal(path)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"mtp.fc.weight": ROW}, "blk.3.nextn.eh_proj.weight has shape [64, 1]"),
        ({"mtp.norm.weight": None}, "shared_head_norm.weight is missing"),
        ({"mtp.fc.weight": ROW.astype(np.int8)}, "I8 is not supported"),
        ({"mtp.layers.0.mlp.experts.2.up_proj.weight": None}, "expert 2 of blk.3.ffn_up_exps"),
        ({"mtp.layers.0.unknown.weight": ROW}, "unknown.weight has no place"),
    ],
)
def test_a_model_with_a_broken_head_runs_without_it(tensors, cause, tmp_path):
    pair = edited(tiny_drafter("mtp", "qwen3next"), tmp_path, tensors)
    assert np.array_equal(logits(pair.target, PROMPT), logits(tiny_model("qwen3next"), PROMPT))
    found = drafter_refusal(pair)
    assert "the model's MTP head is not used" in found and cause in found


@pytest.mark.parametrize(
    ("kind", "target", "dialect"),
    [
        ("model", "qwen3", None),
        ("mtp", "qwen3next", None),
        ("eagle3", "qwen3", None),
        ("dspark", "qwen3", "dflash-draft"),
    ],
)
def test_running_out_of_memory_while_opening_is_an_error(kind, target, dialect, tmp_path):
    pair = tiny_drafter(kind, target)
    pair = as_gguf(pair, tmp_path, dialect) if dialect else pair
    assert int(run(tool("format_tool"), "starve-drafter", *pair).stdout) > 0


def test_the_assistant_of_gemma4_unified(tmp_path):
    pair = tiny_drafter("assistant", "gemma4")
    folder = shutil.copytree(pair.drafter, tmp_path / "unified")
    config = json.loads((folder / "config.json").read_text())
    text = {key: v for key, v in config["text_config"].items() if "per_layer_input" not in key}
    config |= {
        "architectures": ["Gemma4UnifiedAssistantForCausalLM"],
        "model_type": "gemma4_unified_assistant",
        "text_config": text | {"model_type": "gemma4_unified_text"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    assert draft_logits(Pair(pair.target, folder)).tobytes() == draft_logits(pair).tobytes()
