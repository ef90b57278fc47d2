"""The ways in which Nemotron's folders are written, and the settings that are refused."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.model_tools import logits, refusal
from support.tiny_models import tiny_model

IDS = range(3, 12)


def changed(tmp_path, **settings):
    folder = shutil.copytree(tiny_model("nemotron3-nano"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize(
    ("layers", "body"),
    [
        ({"layers_block_type": ["mamba", "moe", "attention"]}, "model."),
        ({"layers_block_type": None, "hybrid_override_pattern": "ME*"}, "backbone."),
    ],
)
def test_other_names_give_the_same_bits(layers, body, tmp_path):
    folder = changed(tmp_path, **layers)
    stored = load_file(folder / "model.safetensors")
    renamed = {name.replace("backbone.", body): data for name, data in stored.items()}
    head = {"mtp.layers.0.enorm.weight": np.ones(64, np.float32)}
    save_file(renamed | head, folder / "model.safetensors")
    assert np.array_equal(logits(folder, IDS), logits(tiny_model("nemotron3-nano"), IDS))


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("layers_block_type", ["mamba", "moe", "mlp"], "layers_block_type is"),
        ("layers_block_type", ["mamba", "moe", "convolution"], "layers_block_type is"),
        ("layers_block_type", None, "hybrid_override_pattern is missing"),
        ("time_step_limit", [0.0, 100.0], "time_step_limit is"),
        ("mlp_hidden_act", "silu", "mlp_hidden_act is"),
        ("n_groups", 3, "do not fit the settings"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(setting, value, message, tmp_path):
    assert message in refusal(changed(tmp_path, **{setting: value}))
