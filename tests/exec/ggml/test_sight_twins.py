"""The ggml executor takes an image's rows as the native one does."""

import pytest
from support.devices import few_of
from support.sighted_models import SIGHTED, assert_sees_the_same

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", few_of(SIGHTED, ["qwen3vl", "qwen4", "gemma3", "gemma4e"]))
def test_logits_after_two_images(device, kind, tmp_path):
    assert_sees_the_same(kind, device.env, tmp_path)
