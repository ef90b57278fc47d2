"""The deep benchmark's slots, which repeat a short conversation, restore without being computed."""

import pytest
from long_slots import lengthen
from minimal_model import model_path
from support import saved_state
from support.server import Server

N_SHORT, N_LONG = 768, 2048


@pytest.mark.parametrize("kind", ["recurrent", "windowed"])
def test_a_lengthened_slot_is_resumed_at_its_end(kind, tmp_path):
    tokens = [300 + index % N_SHORT * 7 % 101 for index in range(N_LONG)]
    flags = ["-m", model_path(kind, tmp_path), "-c", 4096, "-t", 1, "--slot-save-path", tmp_path]
    with Server(*flags) as server:
        server.post("/completion", prompt=tokens[:N_SHORT], n_predict=1, id_slot=0)
        server.post("/slots/0?action=save", filename="short")
    lengthen("lockstep", tmp_path / "short", N_SHORT, tmp_path / "long", N_LONG)

    short, long = (
        b"".join(record.payload for record in records if record.kind == saved_state.SEGMENT)
        for records in (
            saved_state.read_records((tmp_path / name).read_bytes()) for name in ("short", "long")
        )
    )
    assert long == (3 * short)[: len(short) // N_SHORT * N_LONG]
    with Server(*flags) as server:
        assert "n_recomputed" not in server.post("/slots/0?action=restore", filename="long")
        timings = server.post("/completion", prompt=[*tokens, 301, 302], n_predict=1)["timings"]
    assert (timings["cache_n"], timings["prompt_n"]) == (N_LONG, 2)
