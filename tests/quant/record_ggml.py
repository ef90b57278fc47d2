"""Records digests of what ggml makes of random blocks of the types in support/newer_types.py.

PYTHONPATH=tests python tests/quant/record_ggml.py PATH_OF_LIBGGML_BASE
"""

import ctypes
import json
import sys
from pathlib import Path

import gguf
import numpy as np
from support.newer_types import NewerType, any_blocks, digest

N_BLOCKS = 4001


def record(library, kind):
    blocks = any_blocks(kind, kind.name, N_BLOCKS)
    values = np.empty(N_BLOCKS * gguf.GGML_QUANT_SIZES[kind][0], np.float32)
    decode = library[f"dequantize_row_{kind.name.lower()}"]
    decode(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
    return {"n_blocks": N_BLOCKS, "sha256": digest(values)}


if __name__ == "__main__":
    records = {kind.name: record(ctypes.CDLL(sys.argv[1]), kind) for kind in NewerType}
    Path(__file__).with_name("ggml_values.json").write_text(json.dumps(records, indent=2) + "\n")
