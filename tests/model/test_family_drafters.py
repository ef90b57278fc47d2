"""Drafters for the families in support/models."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import drafter_records as records
from support.agreement import assert_agree
from support.drafter_records import PROMPT, full_depth
from support.drafting import draft
from support.model_tools import convert, logits, rewrite_gguf, tensors_of
from support.models import tiny_kinds
from support.tiny_drafters import (
    BLOCK_TOKENS,
    MASK_TOKEN,
    Pair,
    read_config,
    read_text_config,
    tiny_drafter,
)
from support.tiny_models import model_class


@pytest.mark.heavy
@pytest.mark.parametrize(("kind", "target"), records.CONVERTED_CASES)
def test_drafts_equal_those_of_llama_cpp_from_its_own_conversion(kind, target):
    golden = json.loads(records.CONVERTED_DRAFTS.read_text())[f"{kind}/{target}"]
    prompt = [*records.converted_prompt(kind), golden["first"]]
    ours = draft(tiny_drafter(kind, target), prompt, records.N_LLAMA_CPP_TOKENS, full_depth(kind))
    share = np.mean(np.array(ours.drafts) == golden["drafts"][: len(ours.drafts)])
    print(f"\n{kind}/{target}: {share:.0%} of {np.size(ours.drafts)} drafts are the same")
    assert share >= 0.85  # of 512 tokens, with a few near ties


def assert_drafts_and_leaves_the_targets_bits(pair):
    ours = draft(pair, PROMPT[:20], 2, 2)
    plain = logits(pair.target, PROMPT[:20] + ours.tokens[:-1])[19:]
    assert ours.target_logits.tobytes() == plain.tobytes()
    assert np.isfinite(ours.logits.max(axis=1)).all()


@pytest.mark.heavy
@pytest.mark.parametrize("target", tiny_kinds())
def test_every_layer_can_be_tapped(target, tmp_path):
    pair = tiny_drafter("dspark", target)
    folder, sizes = shutil.copytree(pair.drafter, tmp_path / "all"), read_text_config(pair.target)
    outputs = list(range(-1, sizes["num_hidden_layers"]))
    config = read_config(folder) | {"target_layer_ids": outputs}
    (folder / "config.json").write_text(json.dumps(config))
    shape = (sizes["hidden_size"], len(outputs) * sizes["hidden_size"])
    fusion = {"fc.weight": np.random.default_rng(0).standard_normal(shape, np.float32)}
    save_file(load_file(folder / "model.safetensors") | fusion, folder / "model.safetensors")
    assert_drafts_and_leaves_the_targets_bits(Pair(pair.target, folder))
    assert_drafts_and_leaves_the_targets_bits(tiny_drafter("eagle3", target))


def test_nemotrons_head_drafts_alike_from_a_file_of_its_own(tmp_path):
    pair = tiny_drafter("mtp", "nemotron3-nano")
    assert_drafts_and_leaves_the_targets_bits(pair)
    whole = convert(pair.target, tmp_path / "whole.gguf", "F32")
    trunk = [name for name in tensors_of(whole) if name.startswith(("blk.0.", "blk.1.", "blk.2."))]
    alone = rewrite_gguf(whole, tmp_path / "head.gguf", tensors=dict.fromkeys(trunk))
    inside, apart = (draft(one, PROMPT, 3, 2).logits for one in (pair, Pair(whole, alone)))
    assert inside.tobytes() == apart.tobytes()


def load(folder):
    import torch
    from transformers import AutoConfig

    loader = model_class(AutoConfig.from_pretrained(folder))
    return loader.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


@pytest.mark.heavy
def test_nemotrons_head_agrees_with_transformers_layers():
    """In vLLM's order, and with its RMS norm at the end, where llama.cpp subtracts the mean."""
    import torch

    folder = tiny_drafter("mtp", "nemotron3").target
    model = load(folder)
    stored = load_file(folder / "model-2.safetensors")
    stored = {name.removeprefix("mtp.layers."): torch.tensor(data) for name, data in stored.items()}
    state = model.model(torch.tensor([PROMPT[:-1]]), use_cache=False).last_hidden_state

    def norm(x, name):
        return torch.rms_norm(x, [64], stored[f"{name}.weight"], model.config.layer_norm_epsilon)

    both = [
        norm(model.model.embeddings(torch.tensor([PROMPT[1:]])), "0.enorm"),
        norm(state, "0.hnorm"),
    ]
    x = torch.cat(both, dim=-1) @ stored["0.eh_proj.weight"].T
    for part, layer in enumerate(model.model.layers[1:3]):  # of attention, and of experts
        for name, weight in layer.state_dict().items():
            if ".experts." in name:
                each = (
                    f"{part}.{name}.weight".replace("s.", f"s.{i}.") for i in range(len(weight))
                )
                weight.copy_(torch.stack([stored[one] for one in each]))
            else:
                weight.copy_(stored[f"{part}.{name}"])
        x = layer(x)
    theirs = model.lm_head(norm(x, "1.final_layernorm"))[:, -1].numpy()
    assert_agree(draft(Pair(folder, None), PROMPT, 1, 1).logits, theirs, "Nemotron's MTP", 1e-2)


@pytest.mark.heavy
def test_muse_glimmers_assistant_agrees_with_transformers():
    import torch
    from transformers import MuseGlimmerAssistantModel

    pair = tiny_drafter("dflash-muse", "muse")
    target, assistant = load(pair.target), MuseGlimmerAssistantModel.from_pretrained(pair.drafter)
    states = target(torch.tensor([PROMPT[:-1]]), output_hidden_states=True).hidden_states
    taps = torch.cat([states[i + 1] for i in assistant.config.target_layer_ids], dim=-1)
    block = target.get_input_embeddings().weight[[PROMPT[-1]] + [MASK_TOKEN] * (BLOCK_TOKENS - 1)]
    final = assistant.requires_grad_(False)(block[None], taps).last_hidden_state[0, 1:]
    text = target.config.text_config  # its scale and cap, which move no best token
    cap = text.final_logit_softcapping
    theirs = cap * (target.lm_head(final) * text.output_multiplier / cap).tanh()
    assert_agree(draft(pair, PROMPT, 1, BLOCK_TOKENS - 1).logits, theirs.numpy(), "Muse", 1e-2)
