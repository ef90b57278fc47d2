"""DeepSeek V4 in its published shapes, as a file of zeros that takes next to no room on disk."""

import math
from dataclasses import dataclass

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
HEAD, INDEX_HEADS, INDEX_HEAD, OUTPUT_RANK, N_USED, N_HASHED = 512, 64, 128, 1024, 6, 3


@dataclass(frozen=True)
class Shape:
    ratios: tuple[int, ...]
    width: int
    n_heads: int
    query_rank: int
    n_groups: int
    n_chosen: int
    n_experts: int
    n_hidden: int
    n_vocab: int = 129280


FLASH = Shape((0, 0, *(4, 128) * 20, 4), 4096, 64, 1024, 8, 512, 256, 2048)
PRO = Shape((128, 128, *(4, 128) * 29, 4), 7168, 128, 1536, 16, 1024, 384, 3072)


def _keys(s):
    return {
        "block_count": len(s.ratios),
        "context_length": 1 << 20,
        "embedding_length": s.width,
        "attention.head_count": s.n_heads,
        "attention.key_length": HEAD,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.q_lora_rank": s.query_rank,
        "attention.sliding_window": 128,
        "attention.output_group_count": s.n_groups,
        "attention.output_lora_rank": OUTPUT_RANK,
        "attention.compress_ratios": list(s.ratios),
        "attention.compress_rope_freq_base": 160000.0,
        "attention.indexer.head_count": INDEX_HEADS,
        "attention.indexer.key_length": INDEX_HEAD,
        "attention.indexer.top_k": s.n_chosen,
        "rope.dimension_count": 64,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 16.0,
        "rope.scaling.original_context_length": 65536,
        "hyper_connection.count": 4,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "hash_layer_count": N_HASHED,
        "expert_count": s.n_experts,
        "expert_used_count": N_USED,
        "expert_gating_func": 4,
        "swiglu_clamp_exp": 10.0,
    }


def _mix(s, prefix, n_scores=24, n_scales=3):
    yield f"{prefix}_fn", (n_scores, 4 * s.width), Type.F32
    yield f"{prefix}_base", (n_scores,), Type.F32
    yield f"{prefix}_scale", (n_scales,), Type.F32


def _compressor(s, prefix, ratio, width):
    half = (2 if ratio == 4 else 1) * width
    yield f"{prefix}_compressor_kv", (half, s.width), Type.BF16
    yield f"{prefix}_compressor_gate", (half, s.width), Type.BF16
    yield f"{prefix}_compressor_ape", (ratio, half), Type.F32
    yield f"{prefix}_compressor_norm", (width,), Type.F32


def _layer(s, ratio):
    vectors = {"attn_norm": s.width, "ffn_norm": s.width, "attn_sinks": s.n_heads}
    vectors |= {"attn_q_a_norm": s.query_rank, "attn_kv_a_norm": HEAD}
    yield from ((name, (size,), Type.F32) for name, size in vectors.items())
    yield from (*_mix(s, "hc_attn"), *_mix(s, "hc_ffn"))
    yield "attn_q_a", (s.query_rank, s.width), Type.Q8_0
    yield "attn_q_b", (s.n_heads * HEAD, s.query_rank), Type.Q8_0
    yield "attn_kv", (HEAD, s.width), Type.Q8_0
    yield "attn_output_a", (s.n_groups * OUTPUT_RANK, s.n_heads * HEAD // s.n_groups), Type.Q8_0
    yield "attn_output_b", (s.width, s.n_groups * OUTPUT_RANK), Type.Q8_0
    yield "ffn_gate_inp", (s.n_experts, s.width), Type.F32
    for part in ("gate", "up", "down"):
        sizes = (s.width, s.n_hidden) if part == "down" else (s.n_hidden, s.width)
        yield f"ffn_{part}_shexp", sizes, Type.Q8_0
        yield f"ffn_{part}_exps", (s.n_experts, *sizes), Type.MXFP4
    if ratio > 0:
        yield from _compressor(s, "attn", ratio, HEAD)
    if ratio == 4:
        yield from _compressor(s, "indexer", ratio, INDEX_HEAD)
        yield "indexer.proj", (INDEX_HEADS, s.width), Type.BF16
        yield "indexer.attn_q_b", (INDEX_HEADS * INDEX_HEAD, s.query_rank), Type.Q8_0


def _tensors(s):
    for index in range(N_HASHED):  # first, since only these have values
        yield f"blk.{index}.ffn_gate_tid2eid", (s.n_vocab, N_USED), Type.I32
    yield from ((name, (s.n_vocab, s.width), Type.BF16) for name in ("token_embd", "output"))
    yield "output_norm", (s.width,), Type.F32
    yield from _mix(s, "output_hc", 4, 1)
    for index, ratio in enumerate(s.ratios):
        yield from ((f"blk.{index}.{name}", *rest) for name, *rest in _layer(s, ratio))


def write_zeros(path, shape, tokenizer_of=None):
    """`tokenizer_of` is a GGUF."""
    writer = gguf.GGUFWriter(path, "deepseek4")
    for key, value in _keys(shape).items():
        writer.add_key_value(f"deepseek4.{key}", value, gguf.GGUFValueType.get_type(value))
    for key, field in gguf.GGUFReader(tokenizer_of).fields.items() if tokenizer_of else ():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    n_bytes = 0
    for name, sizes, kind in _tensors(shape):
        n_own = math.prod(gguf.quant_shape_to_byte_shape(sizes, kind))
        writer.add_tensor_info(f"{name}.weight", sizes, np.dtype("f4"), n_own, kind)
        n_bytes += gguf.GGUFWriter.ggml_pad(n_own, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with open(path, "ab") as file:
        file.write(bytes(-file.tell() % writer.data_alignment))
        end = file.tell() + n_bytes
        for _ in range(N_HASHED):
            file.write(np.arange(shape.n_vocab * N_USED, dtype="i4") % shape.n_experts)
        file.truncate(end)
    return path
