"""Small GGUFs of each family whose weights are the same on every machine.

A tensor's bytes come from SHAKE-256 of its name, and become weights by exact arithmetic alone. So
no library's random stream or rounding has a part in them.
"""

import hashlib
import math

import gguf
import numpy as np

from support.newer_types import NewerType, small_blocks

WIDTH = 256  # one block of the K-quants
N_VOCAB, N_HEADS, HEAD, N_HIDDEN, N_EXPERTS = 64, 4, 32, 64, 4

COMMON_KEYS = {
    "context_length": 4096,
    "embedding_length": WIDTH,
    "feed_forward_length": N_HIDDEN,
    "attention.head_count": N_HEADS,
    "attention.head_count_kv": 2,
    "attention.key_length": HEAD,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.layer_norm_epsilon": 1e-5,
    "rope.freq_base": 50000.0,
}
EXPERT_KEYS = {"expert_count": N_EXPERTS, "expert_used_count": 2}
WINDOW_KEYS = {"attention.sliding_window": 40, "attention.sliding_window_pattern": 2}
YARN_KEYS = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 1024,
}
HYBRID_KEYS = {
    "full_attention_interval": 2,
    "rope.dimension_count": HEAD // 2,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.state_size": 16,
    "ssm.inner_size": 128,
    "ssm.conv_kernel": 4,
}


def weights(**shapes):
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def norms(*names, width=WIDTH):
    return weights(**dict.fromkeys(names, (width,)))


def biased(shapes):
    """With a bias for each output."""
    biases = {name.replace(".weight", ".bias"): s[:-1] or s for name, s in shapes.items()}
    return shapes | biases


def attention(head=HEAD, gated=False):
    return norms("attn_norm") | weights(
        attn_q=((1 + gated) * N_HEADS * head, WIDTH),
        attn_k=(2 * head, WIDTH),
        attn_v=(2 * head, WIDTH),
        attn_output=(WIDTH, N_HEADS * head),
    )


def head_norms(head=HEAD):
    return norms("attn_q_norm", "attn_k_norm", width=head)


def feed_forward(ending="", *outer):
    inward, outward = (*outer, N_HIDDEN, WIDTH), (*outer, WIDTH, N_HIDDEN)
    shapes = {"ffn_gate": inward, "ffn_up": inward, "ffn_down": outward}
    return weights(**{name + ending: shape for name, shape in shapes.items()})


def without(shapes, *names):
    return {key: shape for key, shape in shapes.items() if key.split(".")[0] not in names}


DENSE = norms("ffn_norm") | feed_forward()
EXPERTS = feed_forward("_exps", N_EXPERTS) | weights(ffn_gate_inp=(N_EXPERTS, WIDTH))
SHARED_EXPERT = feed_forward("_shexp") | weights(ffn_gate_inp_shexp=(WIDTH,))
ENDS = weights(token_embd=(N_VOCAB, WIDTH), output_norm=(WIDTH,))
UNTIED = ENDS | weights(output=(N_VOCAB, WIDTH))
DELTA_NET = {"ssm_a": (4,), "ssm_dt.bias": (4,)} | weights(
    attn_norm=(WIDTH,), ssm_conv1d=(192, 4), ssm_norm=(32,), ssm_out=(WIDTH, 128)
)
GROUPED = DELTA_NET | weights(ssm_in=(320, WIDTH), ssm_ba=(8, WIDTH))
APART = DELTA_NET | weights(
    attn_qkv=(192, WIDTH), attn_gate=(128, WIDTH), ssm_beta=(4, WIDTH), ssm_alpha=(4, WIDTH)
)
MTP = norms("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm") | {
    "nextn.eh_proj.weight": (WIDTH, 2 * WIDTH)
}
GPT2 = biased(
    norms("attn_norm")
    | weights(attn_qkv=(8 * HEAD, WIDTH), attn_output=(WIDTH, N_HEADS * HEAD))
    | without(DENSE, "ffn_gate")
)
GPT_OSS = (
    biased(without(attention(), "attn_norm") | EXPERTS)
    | norms("attn_norm", "post_attention_norm")
    | weights(attn_sinks=(N_HEADS,))
)
GEMMA4_EXPERTS = (
    without(EXPERTS, "ffn_gate_exps", "ffn_up_exps")
    | weights(ffn_gate_up_exps=(N_EXPERTS, 2 * N_HIDDEN, WIDTH))
    | norms("post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2")
    | {"ffn_gate_inp.scale": (WIDTH,), "ffn_down_exps.scale": (N_EXPERTS,)}
)
GEMMA4_INPUT = weights(
    inp_gate=(32, WIDTH), proj=(WIDTH, 32), post_norm=(WIDTH,), layer_output_scale=(1,)
)
GEMMA4_ENDS = ENDS | weights(
    per_layer_token_embd=(N_VOCAB, 4 * 32),
    per_layer_model_proj=(4 * 32, WIDTH),
    per_layer_proj_norm=(32,),
    rope_freqs=(HEAD,),
)
GEMMA4_KEYS = {
    "attention.key_length": 2 * HEAD,
    "attention.key_length_swa": HEAD,
    "attention.shared_kv_layers": 2,
    "embedding_length_per_layer_input": 32,
    "final_logit_softcapping": 30.0,
}


def hybrid(delta_net, rest):
    rest = rest | norms("post_attention_norm")
    return [delta_net | rest, attention(gated=True) | head_norms() | rest]


def gemma(head=HEAD):
    return (
        attention(head) | head_norms(head) | DENSE | norms("post_attention_norm", "post_ffw_norm")
    )


QWEN35 = hybrid(APART, feed_forward())
GEMMA4 = [
    gemma() | GEMMA4_INPUT,
    without(gemma(2 * HEAD), "attn_v") | GEMMA4_INPUT | GEMMA4_EXPERTS,
]

# For each architecture: its own keys, the tensors outside its layers, and those of each layer.
MODELS = {
    "llama": ({}, UNTIED | weights(rope_freqs=(HEAD // 2,)), [attention() | DENSE] * 2),
    "qwen2": (
        YARN_KEYS,
        ENDS,
        [biased(without(attention(), "attn_norm")) | attention() | DENSE] * 2,
    ),
    "qwen3": ({}, UNTIED, [attention() | head_norms() | DENSE] * 2),
    "qwen3moe": (EXPERT_KEYS, ENDS, [attention() | head_norms() | norms("ffn_norm") | EXPERTS] * 2),
    "qwen3next": (HYBRID_KEYS | EXPERT_KEYS, ENDS, hybrid(GROUPED, EXPERTS | SHARED_EXPERT)),
    "qwen35": (HYBRID_KEYS | {"nextn_predict_layers": 1}, ENDS, [*QWEN35, QWEN35[1] | MTP]),
    "qwen35moe": (HYBRID_KEYS | EXPERT_KEYS, ENDS, hybrid(APART, EXPERTS | SHARED_EXPERT)),
    "gemma3": (WINDOW_KEYS | {"rope.scaling.factor": 8.0}, ENDS, [gemma()] * 2),
    "gemma4": (WINDOW_KEYS | EXPERT_KEYS | GEMMA4_KEYS, GEMMA4_ENDS, GEMMA4 * 2),
    "gpt-oss": (WINDOW_KEYS | EXPERT_KEYS | YARN_KEYS, UNTIED, [GPT_OSS] * 2),
    "gpt2": (
        {"context_length": 256},
        ENDS | biased(norms("output_norm")) | weights(position_embd=(256, WIDTH)),
        [GPT2] * 2,
    ),
}


def all_models():
    """With those of support/models, which are built of the pieces above."""
    from support.models import fixed_models

    return MODELS | fixed_models()


def _bytes(name, count):
    return np.frombuffer(hashlib.shake_256(name.encode()).digest(count), np.uint8)


def _floats(name, shape):
    """Multiples of a power of two, with too many bits for f16 and bf16."""
    values = (
        _bytes(name, 2 * math.prod(shape)).view("<i2").astype(np.float32).reshape(shape) / 2**15
    )
    if name.endswith("tid2eid.weight"):
        firsts = _bytes(name, shape[0])[:, None]
        return ((firsts + np.arange(shape[1])) % N_EXPERTS).astype(np.int32)
    if name.endswith("ssm_a"):
        return values / 16 - 0.125
    is_factor = len(shape) == 1 and not name.endswith((".bias", "shexp.weight"))
    return 1 + values / 4 if is_factor else values / 8


def _blocks(name, shape, kind):
    """Random bytes, but for each block's f16 factors, which are 2**-12."""
    n_values, n_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = _bytes(name, math.prod(shape) // n_values * n_bytes).reshape(-1, n_bytes).copy()
    if kind.name == "IQ1_M":  # its factor is spread over the top bits of four 16-bit scales
        blocks[:, -7::2] = blocks[:, -7::2] & 0x0F | np.array([0, 0, 0xC0, 0], np.uint8)
    else:
        for offset in {"Q2_K": [80, 82], "Q3_K": [108]}.get(kind.name, [0]):
            blocks[:, offset : offset + 2] = [0x00, 0x0C]
    return blocks.reshape(*shape[:-1], -1)


def write_model(architecture, path, block_type=None):
    """With `block_type`, the matrices that read the residual are random blocks of that type."""
    keys, shapes, layers = all_models()[architecture]
    writer = gguf.GGUFWriter(path, architecture)
    add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    add |= {bool: writer.add_bool, list: writer.add_array}
    for key, value in (COMMON_KEYS | {"block_count": len(layers)} | keys).items():
        add[type(value)](f"{architecture}.{key}", value)
    for index, layer in enumerate(layers):
        shapes = shapes | {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    for name, shape in shapes.items():
        if block_type in NewerType.__members__ and shape[1:] == (WIDTH,):
            kind = NewerType[block_type]
            writer.add_tensor(name, small_blocks(kind, name, shape), raw_dtype=kind)
        elif block_type is not None and shape[1:] == (WIDTH,):
            kind = gguf.GGMLQuantizationType[block_type]
            writer.add_tensor(name, _blocks(name, shape, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, _floats(name, shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
