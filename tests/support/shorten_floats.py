"""Cuts the random float32 weights under a folder to 2 significant bits, so that they compress."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file


def shorten(path):
    try:
        tensors = load_file(path)
    except TypeError:  # bfloat16, which numpy lacks, is short already
        return
    for name, values in tensors.items():
        if values.dtype == np.float32:
            tensors[name] = (values.view(np.uint32) & np.uint32(0xFFC00000)).view(np.float32)
    save_file(tensors, path)


if __name__ == "__main__":
    for found in Path(sys.argv[1]).rglob("*.safetensors"):
        shorten(found)
