"""The ggml executor agrees with the native one on the models of support/models."""

import pytest
from support.devices import FLOAT_TOLERANCE
from support.models import kinds_for, tiny_kinds
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", kinds_for("ggml"))
def test_a_family(device, kind):
    report = device.twin(tiny_model(kind))
    assert report["ninth_decile" if tiny_kinds()[kind].is_routed else "worst"] < FLOAT_TOLERANCE
