"""Runs tools and servers on one of ggml's devices."""

import json
import os
import subprocess
from dataclasses import dataclass

import pytest

from support.places import tool
from support.server import Server

IS_WIDE = "TEST_GPU_DEVICES" in os.environ
WIDE = pytest.mark.wide

# A row's error is the root mean square of its logits' differences, over that of its logits. Where
# experts' scores nearly tie, either may run, so a tenth of the rows may lie outside.
FLOAT_TOLERANCE = 0.01
ROUNDED_TOLERANCE = 0.08  # where the two round activations apart: 16-bit and quantised weights


def few_of(values, usual):
    """Parameters, of which only the usual ones run by default."""
    return [pytest.param(value, marks=() if value in usual else WIDE) for value in values]


@dataclass(frozen=True)
class Device:
    name: str
    plugin: dict

    @property
    def env(self):
        """For the tools that use support/env_devices.h."""
        return self.plugin | {"TEST_DEVICES": self.name}

    def run(self, name, *args, may_fall_back=False, **env):
        command = [tool(name), *map(str, args)]
        env = os.environ | self.env | env
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr[-3000:]
        assert may_fall_back or "slow path:" not in result.stderr, result.stderr[-3000:]
        return json.loads(result.stdout)

    def twin(self, model, quant="-", types=("f16", "f16"), n_steps=None, **env):
        n_steps = n_steps or (60 if IS_WIDE else 20)
        report = self.run("twin_tool", model, quant, *types, n_steps, **env)
        assert report["resumed"] > 0 and report["cut"] > 0
        return report

    def serve(self, *args, **options):
        return Server("-dev", self.name, "-ngl", "all", *args, env=self.plugin, **options)
