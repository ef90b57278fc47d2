"""The light version of the simulated card, for tests."""

import pytest
from support.devices import Device
from support.places import BUILD

from card.running import Card

PLUGIN = {"LOCKSTEP_GPU_PLUGIN": str(BUILD / "tests" / "lockstep_ggml.so")}


def light_card():
    card = Card(BUILD / "card" / "libcard.so", BUILD / "card" / "libcard_light.so")
    if not card.module.exists():
        pytest.skip("the simulated card is not built")
    return card


def computing_device(trace):
    """A GPU whose results are those of ggml's CPU backend, but whose copies take their time."""
    return Device("CUDA0", PLUGIN | light_card().env(0, 0, trace) | {"CARD_COMPUTES": "1"})
