"""Models whose matrices have `.scale` tensors."""

import numpy as np

from support.model_tools import rewrite_gguf, tensors_of

UNSCALED = ("token_embd", "conv1d", "ffn_gate_inp")


def with_scales(source, out):
    """The same model: each matrix is divided by a power of two, which its scale gives back."""
    rng, tensors = np.random.default_rng(3), {}
    for name, tensor in tensors_of(source).items():
        stem, data = name.removesuffix(".weight"), tensor.data
        if stem != name and data.ndim > 1 and not any(part in name for part in UNSCALED):
            scales = np.float32(2.0 ** -rng.integers(1, 6, data.shape[:-2] or 1))
            tensors[name] = data / scales.reshape(-1, *[1] * (data.ndim - 1))
            tensors |= {f"{stem}.scale": scales, f"{stem}.input_scale": 3 * scales}
    return rewrite_gguf(source, out, tensors=tensors)
