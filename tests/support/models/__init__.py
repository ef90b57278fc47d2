"""Test models of the families that the current llama.cpp is the reference for.

Each file of this folder is found by itself, and may define:

    TINY    {kind: Tiny}, which `tiny_model(kind)` makes and tests/model/test_families.py checks
    FIXED   {architecture: (keys, ends, layers)} as in fixed_models.py, whose bits are recorded

After adding or changing a Tiny, run tests/model/record_llama_cpp.py for it.
"""

import functools
import importlib
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.agreement import TINY_IDS

RECORDS = Path(__file__).parents[2] / "model" / "golden" / "llama_cpp"
KEPT_LOGITS = np.s_[2 : len(TINY_IDS) : 3, ::16]  # those that a record holds


@dataclass(frozen=True)
class Tiny:
    model_type: str
    settings: dict  # with `text_config` for a model that also takes images
    dtype: str = "float32"
    is_routed: bool = False  # where experts nearly tie, a few rows may differ
    agreeing_share: float = 0.8  # of its rows then; a tie in the first ones reaches many others
    # Which of "bits", "simulator" and "ggml" run by default. TEST_ALL_FAMILIES runs all.
    # With "ggml", its heads must be of a width that GPUs have kernels for.
    checks: tuple[str, ...] = ()
    adjust: Callable | None = None  # takes transformers' model once its weights are random
    finish: Callable | None = None  # takes the saved folder


@functools.cache
def _modules():
    names = sorted(found.name for found in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def _gathered(table):
    return {name: row for module in _modules() for name, row in getattr(module, table, {}).items()}


def tiny_kinds():
    return _gathered("TINY")


def fixed_models():
    return _gathered("FIXED")


def source_of(kind):
    return next(Path(m.__file__) for m in _modules() if kind in getattr(m, "TINY", {}))


def kinds_for(check):
    runs_all = "TEST_ALL_FAMILIES" in os.environ or "TEST_GPU_DEVICES" in os.environ
    return [kind for kind, tiny in tiny_kinds().items() if runs_all or check in tiny.checks]


def pick_of(kind):
    """Of the rows' distances from a reference, the one that is held to the limit."""
    tiny = tiny_kinds()[kind]
    return (lambda rows: np.quantile(rows, tiny.agreeing_share)) if tiny.is_routed else np.max
