"""What release 0.1.0 saved, under numerics 1, opens whole and is computed again from its tokens.

`numerics-1` has the slot and the cache folder that it wrote for the minimal recurrent model, after
one request for PROMPT with `--ctx-checkpoints 1`.
"""

import dataclasses
import shutil
from pathlib import Path

import pytest
from minimal_model import model_path
from support import saved_state
from support.server import Server

SAVED = Path(__file__).with_name("numerics-1")
PROMPT = [10 + i * 7 % 300 for i in range(40)]
ASK = {"prompt": [*PROMPT, 11], "n_predict": 4, "n_probs": 3, "seed": 1, "ignore_eos": True}


def raise_format(folder, model):
    """To version 2, in which only the numerics tell that the state is outdated."""
    for path in [folder / "slot.bin", *(folder / "cache").iterdir()]:
        records = [
            dataclasses.replace(record, version=2, model=saved_state.model_key(model))
            for record in saved_state.read_records(path.read_bytes())
        ]
        path.unlink()
        name = records[0].file_name() if path.suffix == ".state" else path.name
        path.with_name(name).write_bytes(b"".join(record.encode() for record in records))


@pytest.mark.parametrize("version", [1, 2])
def test_the_releases_slot_and_cache_folder_are_computed_again(version, tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "saved")
    model = model_path("recurrent", tmp_path)
    first = saved_state.read_records((folder / "slot.bin").read_bytes())[0]
    assert (first.format, first.tokens) == (saved_state.h128(b"cpu numerics 1, f16, f16"), PROMPT)
    if version == 2:
        raise_format(folder, model)
    flags = ["-m", model, "-c", 2048, "-t", 1]

    with Server(*flags, "--cache-dir", folder / "cache") as server:
        assert ("version 1" if version == 1 else "cache type or numerics") in server.log()
        cold = server.post("/completion", ASK)
        assert cold["timings"]["cache_n"] == 0

    with Server(*flags, "--slot-save-path", folder) as server:
        reply = server.post("/slots/0?action=restore", filename="slot.bin")
        assert reply["n_restored"] == reply["n_recomputed"] == len(PROMPT)
        resumed = server.post("/completion", ASK)
    assert resumed["timings"]["cache_n"] == len(PROMPT)
    assert resumed["completion_probabilities"] == cold["completion_probabilities"]
