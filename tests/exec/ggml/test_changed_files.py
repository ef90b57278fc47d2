"""The plug-in loads and maps weights by itself, and must notice the same changes."""

import os

import pytest
from minimal_model import model_path
from support import saved_state
from support.model_changes import bits, edit_row, refusal


@pytest.mark.parametrize("harm", [edit_row, lambda path: os.truncate(path, 100)])
def test_the_key_covers_all_weights_and_a_change_ends_the_serving(device, harm, tmp_path):
    model = model_path("recurrent", tmp_path)
    with device.serve("-m", model, "-c", 512, "-t", 1, "--slot-save-path", tmp_path) as server:
        bits(server)
        server.post("/slots/0?action=save", filename="talk")
        first = saved_state.read_records((tmp_path / "talk").read_bytes())[0]
        assert first.model == saved_state.model_key(model)
        harm(model)
        assert f"{model} changed" in refusal(server)
