"""An image encoder gives the native executor's rows on ggml's devices."""

import pytest
from support.devices import FLOAT_TOLERANCE
from support.tiny_encoders import KINDS, PICTURE, encoded, encoder_model, limits_of, worst_row


@pytest.mark.parametrize("kind", KINDS)
def test_an_encoder_gives_the_native_rows(device, kind, tmp_path):
    native, theirs = (
        encoded(encoder_model(kind), PICTURE, tmp_path, **limits_of(kind), **where)
        for where in ({}, {"device": device.name, "env": device.plugin})
    )
    assert 0 < worst_row(theirs.rows, native.rows) < FLOAT_TOLERANCE
