"""MTP heads that a folder holds as one more layer, as GLM's and DeepSeek's do."""

import numpy as np
import pytest
from support.agreement import TINY_IDS, assert_agree
from support.drafting import draft
from support.model_tools import convert, logits, rewrite_gguf, tensors_of
from support.models.routed import MTP_LAYER
from support.tiny_drafters import Pair
from support.tiny_models import tiny_model

KINDS = ["glm4moe", "glm4flash"]
PROMPT = TINY_IDS[:70].tolist()
DEPTH = 3
STORED_NAMES = {"mtp_block.": "", "post_norm": "shared_head.norm"}


def reference_drafts(folder, ids):
    import torch
    from safetensors.torch import load_file
    from support.reference_drafters import propose_mtp
    from transformers import AutoModelForCausalLM
    from transformers.modeling_layers import MtpLayer

    target = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    head = MtpLayer(target.config, type(target.model.layers[1]), type(target.model.norm), 1)
    stored = load_file(folder / "model.safetensors")
    for name, weight in head.state_dict().items():
        for theirs, ours in STORED_NAMES.items():
            name = name.replace(theirs, ours)
        stem, _, last = (MTP_LAYER + name).rpartition(".")
        if stem.endswith(".experts"):
            parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
            for i, expert in enumerate(weight):
                expert.copy_(torch.cat([stored[f"{stem}.{i}.{part}.weight"] for part in parts]))
        else:
            weight.copy_(stored[MTP_LAYER + name])
    with torch.no_grad():
        return propose_mtp(target, head.eval(), torch.tensor([ids]), DEPTH).numpy()


@pytest.mark.heavy
@pytest.mark.parametrize("kind", KINDS)
def test_drafts_agree_with_transformers(kind):
    ours = draft(Pair(tiny_model(kind), None), PROMPT, 1, DEPTH)
    assert_agree(ours.logits, reference_drafts(tiny_model(kind), PROMPT), kind, limit=1e-2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_head_in_either_file_drafts_alike_and_leaves_the_targets_bits(kind, tmp_path):
    whole = convert(tiny_model(kind), tmp_path / "whole.gguf", "F32")
    layers = [name for name in tensors_of(whole) if name.startswith(("blk.0.", "blk.1."))]
    alone = rewrite_gguf(whole, tmp_path / "head.gguf", tensors=dict.fromkeys(layers))
    inside, apart = (draft(Pair(whole, head), PROMPT, 3, 2) for head in (None, alone))
    assert np.isfinite(inside.logits).all() and inside.logits.tobytes() == apart.logits.tobytes()
    plain = logits(whole, PROMPT + inside.tokens[:-1])[len(PROMPT) - 1 :]
    assert inside.target_logits.tobytes() == plain.tobytes()
