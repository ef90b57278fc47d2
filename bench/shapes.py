"""The shapes and weight types of published models, some of them cut to a few layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type
from gguf import LlamaFileType as Recipe

Dims = tuple[int, ...]  # the row length last
Tensors = dict[str, Dims]
Setting = int | float | str | list[int] | list[bool] | tuple[int, ...]  # a tuple has 64 bits


@dataclass(frozen=True)
class Attention:
    n_heads: int
    n_kv_heads: int
    head_width: int
    window: int = 0
    latent_width: int = 0  # of a key's first part, which then serves as the value
    n_chosen: int = 0  # of the tokens before it, where a row sees only some


@dataclass(frozen=True)
class Layer:
    tensors: Tensors
    attention: Attention | None = None
    n_recurrent: int = 0  # values of recurrent state
    n_state_products: int = 3  # for each of those: update, read, and DeltaNet's recall


@dataclass(frozen=True)
class Shape:
    architecture: str
    n_vocab: int
    n_embd: int
    layers: list[Layer]
    recipe: Recipe
    type_of: Callable[[str, int], Type]  # a matrix's, by its name and layer
    settings: dict[str, Setting]
    is_tied: bool = True
    n_used_experts: int = 0
    others: Tensors = field(default_factory=dict)


def attention(n_embd: int, a: Attention, *, gated: bool = False, norms: bool = True) -> Tensors:
    n_q, n_kv = a.n_heads * a.head_width, a.n_kv_heads * a.head_width
    tensors: Tensors = {
        "attn_norm.weight": (n_embd,),
        "attn_q.weight": (2 * n_q if gated else n_q, n_embd),
        "attn_k.weight": (n_kv, n_embd),
        "attn_v.weight": (n_kv, n_embd),
        "attn_output.weight": (n_embd, n_q),
    }
    return tensors | {f"attn_{side}_norm.weight": (a.head_width,) for side in "qk" if norms}


def feed_forward(n_embd: int, n_hidden: int, ending: str = "", experts: Dims = ()) -> Tensors:
    return {
        f"ffn_gate{ending}.weight": (*experts, n_hidden, n_embd),
        f"ffn_up{ending}.weight": (*experts, n_hidden, n_embd),
        f"ffn_down{ending}.weight": (*experts, n_embd, n_hidden),
    }


def head_settings(a: Attention) -> dict[str, Setting]:
    return {
        "attention.head_count": a.n_heads,
        "attention.head_count_kv": a.n_kv_heads,
        "attention.key_length": a.head_width,
        "attention.value_length": a.head_width,
        "rope.freq_base": 1e6,
    }


def q4_k_m(n_layers: int) -> Callable[[str, int], Type]:
    """It spends more bits on the head, and on two tensors of half the layers."""

    def type_of(name: str, layer: int) -> Type:
        first, last = n_layers // 8, 7 * n_layers // 8
        favoured = layer < first or layer >= last or (layer - first) % 3 == 2
        if name == "token_embd" or (favoured and name in ("attn_v", "attn_qkv", "ffn_down")):
            return Type.Q6_K
        return Type.Q4_K

    return type_of


def qwen3(n_layers: int, n_embd: int, n_hidden: int, n_heads: int, recipe: Recipe) -> Shape:
    a = Attention(n_heads, 8, 128)
    tensors = attention(n_embd, a) | {"ffn_norm.weight": (n_embd,)} | feed_forward(n_embd, n_hidden)
    type_of = q4_k_m(n_layers) if recipe == Recipe.MOSTLY_Q4_K_M else lambda *_: Type.Q8_0
    settings = head_settings(a) | {"feed_forward_length": n_hidden}
    return Shape("qwen3", 151936, n_embd, [Layer(tensors, a)] * n_layers, recipe, type_of, settings)


DELTA_NET_SETTINGS: dict[str, Setting] = {
    "ssm.conv_kernel": 4,
    "ssm.state_size": 128,
    "ssm.group_count": 16,
    "ssm.time_step_rank": 32,
    "ssm.inner_size": 4096,
    "full_attention_interval": 4,
    "rope.dimension_count": 64,
}


def hybrid_layers(
    n_embd: int, a: Attention, gates: Tensors, second_half: Tensors, n_heads: int = 32
) -> list[Layer]:
    """Three of DeltaNet, with `n_heads` of values, and one of attention."""
    n_values = 128 * n_heads
    delta_net: Tensors = {
        "attn_norm.weight": (n_embd,),
        "attn_qkv.weight": (4096 + n_values, n_embd),
        "attn_gate.weight": (n_values, n_embd),
        "ssm_conv1d.weight": (4096 + n_values, 4),
        "ssm_dt.bias": (n_heads,),
        "ssm_a": (n_heads,),
        "ssm_norm.weight": (128,),
        "ssm_out.weight": (n_embd, n_values),
    }
    rest = {"post_attention_norm.weight": (n_embd,)} | second_half
    recurrent = Layer(delta_net | gates | rest, n_recurrent=n_values * 128)
    return [*[recurrent] * 3, Layer(attention(n_embd, a, gated=True) | rest, a)]


def qwen35_4b() -> Shape:
    n_embd, a = 2560, Attention(16, 4, 256)
    gates: Tensors = {"ssm_alpha.weight": (32, n_embd), "ssm_beta.weight": (32, n_embd)}
    layers = hybrid_layers(n_embd, a, gates, feed_forward(n_embd, 9216)) * 8
    settings = head_settings(a) | DELTA_NET_SETTINGS
    settings |= {"feed_forward_length": 9216, "rope.dimension_sections": [11, 11, 10, 0]}
    return Shape("qwen35", 248320, n_embd, layers, Recipe.MOSTLY_Q4_K_M, q4_k_m(32), settings)


def qwen35_08b() -> Shape:
    n_embd, a = 1024, Attention(8, 2, 256)
    gates: Tensors = {"ssm_alpha.weight": (16, n_embd), "ssm_beta.weight": (16, n_embd)}
    layers = hybrid_layers(n_embd, a, gates, feed_forward(n_embd, 3584), n_heads=16) * 6
    settings = head_settings(a) | DELTA_NET_SETTINGS
    settings |= {"ssm.time_step_rank": 16, "ssm.inner_size": 2048}
    settings |= {"feed_forward_length": 3584, "rope.dimension_sections": [11, 11, 10, 0]}
    return Shape(
        "qwen35", 248320, n_embd, layers, Recipe.MOSTLY_Q8_0, lambda *_: Type.Q8_0, settings
    )


def ud_q4_k_xl(name: str, layer: int) -> Type:
    if name == "ffn_down_exps":
        return Type.Q6_K if layer == 2 else Type.Q5_K
    return Type.Q4_K if name.endswith("_exps") else Type.Q6_K if name == "output" else Type.Q8_0


def ud_iq3_xxs(name: str, layer: int) -> Type:
    if name == "ffn_down_exps":
        return Type.IQ4_XS if layer == 2 else Type.IQ3_S
    return (Type.IQ2_S, Type.IQ3_XXS)[layer % 2] if name.endswith("_exps") else Type.Q6_K


def qwen3_coder_next(recipe: Recipe, type_of: Callable[[str, int], Type]) -> Shape:
    n_embd, a = 2048, Attention(16, 2, 256)
    experts = feed_forward(n_embd, 512, "_exps", (512,)) | feed_forward(n_embd, 512, "_shexp")
    experts |= {"ffn_gate_inp.weight": (512, n_embd), "ffn_gate_inp_shexp.weight": (n_embd,)}
    layers = hybrid_layers(n_embd, a, {"ssm_ba.weight": (64, n_embd)}, experts)
    settings = head_settings(a) | DELTA_NET_SETTINGS
    settings |= {
        "feed_forward_length": 5120,
        "expert_count": 512,
        "expert_feed_forward_length": 512,
        "expert_shared_feed_forward_length": 512,
    }
    return Shape("qwen3next", 151936, n_embd, layers, recipe, type_of, settings, False, 10)


def mixer(prefix: str, n_embd: int, *, has_gates: bool = True) -> Tensors:
    """Of four residual streams."""
    width, rank = 4 * n_embd, 320
    down, n_made = ("down_inject", rank + 4) if has_gates else ("down", rank)
    return {
        f"{prefix}_norm.weight": (width,),
        f"{prefix}_{down}.weight": (n_made, width),
        f"{prefix}_up.weight": (width, rank),
    }


def qwen4_35b() -> Shape:
    """Its table of n-grams has a million lines, and not 160 million."""
    n_embd, a, head_lines = 2048, Attention(16, 2, 256, n_chosen=2048), 65521
    rest = feed_forward(n_embd, 512, "_exps", (256,)) | feed_forward(n_embd, 512, "_shexp")
    rest |= {"ffn_gate_inp.weight": (256, n_embd), "ffn_gate_inp_shexp.weight": (n_embd,)}
    rest |= mixer("hc_attn", n_embd) | mixer("hc_ffn", n_embd)
    joined: Tensors = {
        "attn_qkv_gate.weight": (12288, n_embd),
        "ssm_beta_alpha.weight": (64, n_embd),
    }
    ngrams: Tensors = {f"ple_norm_{p}.weight": (4 * n_embd,) for p in ("key", "query", "conv")}
    ngrams |= {"ple_key.weight": (4 * n_embd, n_embd), "ple_value.weight": (n_embd, n_embd)}
    ngrams |= {"ple_conv1d.weight": (4 * n_embd, 4)}
    indexer: Tensors = {f"indexer.{side}_norm.weight": (256,) for side in "qk"}
    indexer |= {"indexer.q_proj.weight": (1024, n_embd), "indexer.k_proj.weight": (256, n_embd)}
    absent = {
        f"{name}.weight" for name in ("attn_norm", "post_attention_norm", "attn_qkv", "attn_gate")
    }
    layers = [
        replace(old, tensors={n: d for n, d in old.tensors.items() if n not in absent} | more)
        for old, more in zip(
            hybrid_layers(n_embd, a, joined, rest), ({}, ngrams, {}, indexer), strict=True
        )
    ]
    settings = head_settings(a) | DELTA_NET_SETTINGS
    settings |= {
        "rope.dimension_sections": [11, 11, 10, 0],
        "expert_count": 256,
        "expert_feed_forward_length": 512,
        "expert_shared_feed_forward_length": 512,
        "hyper_connection.count": 4,
        "hyper_connection.low_rank": 320,
        "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 256,
        "attention.indexer.top_k": a.n_chosen,
        "attention.compress_ratios": [0, 0, 0, 4],
        "embedding_length_per_layer_input": 128,
        "ple.layers": [1],
        "ple.ngram_size": 3,
        "ple.heads_per_ngram": 8,
        "ple.conv_kernel": 4,
        "ple.eos_token_id": 248319,
        "ple.layer_multipliers": (23703573157769, 20109073645365, 8052911324071),
        "ple.head_offsets": tuple(range(0, 16 * head_lines, head_lines)),
        "ple.head_vocab_sizes": (head_lines,) * 16,
    }

    others = mixer("output_hc", n_embd, has_gates=False)
    others["per_layer_token_embd.weight"] = (16 * head_lines, 128)
    recipe = Recipe.MOSTLY_Q4_K_M
    return Shape("qwen4exp", 248320, n_embd, layers, recipe, ud_q4_k_xl, settings, False, 8, others)


def gpt_oss_20b() -> Shape:
    n_embd, a = 2880, Attention(64, 8, 64)
    tensors = attention(n_embd, a, norms=False) | feed_forward(n_embd, n_embd, "_exps", (32,))
    tensors["ffn_gate_inp.weight"] = (32, n_embd)
    tensors |= {n.replace("weight", "bias"): d[:-1] for n, d in tensors.items() if len(d) > 1}
    tensors |= {"attn_sinks.weight": (64,), "post_attention_norm.weight": (n_embd,)}
    layers = [Layer(tensors, Attention(64, 8, 64, window=128)), Layer(tensors, a)] * 2
    settings = head_settings(a)
    settings |= {
        "feed_forward_length": n_embd,
        "expert_count": 32,
        "expert_feed_forward_length": n_embd,
        "attention.sliding_window": 128,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }

    def type_of(name: str, _: int) -> Type:
        return Type.MXFP4 if name.endswith("_exps") else Type.Q8_0

    recipe = Recipe.MOSTLY_MXFP4_MOE
    return Shape("gpt-oss", 201088, n_embd, layers, recipe, type_of, settings, False, 4)


def gemma4_31b() -> Shape:
    n_embd, near, far = 5376, Attention(32, 16, 256, window=1024), Attention(32, 4, 512)
    rest = feed_forward(n_embd, 21504) | {"layer_output_scale.weight": (1,)}
    rest |= {f"{name}_norm.weight": (n_embd,) for name in ("post_attention", "ffn", "post_ffw")}
    keys_as_values = {n: dims for n, dims in attention(n_embd, far).items() if "attn_v" not in n}
    layers = [*[Layer(attention(n_embd, near) | rest, near)] * 2, Layer(keys_as_values | rest, far)]
    settings = head_settings(far)
    settings |= {
        "feed_forward_length": 21504,
        "attention.head_count_kv": [16, 16, 4],
        "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": [True, True, False],
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.shared_kv_layers": 0,
        "embedding_length_per_layer_input": 0,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": 30.0,
    }

    def type_of(name: str, layer: int) -> Type:
        wider = layer == 0 and name in ("attn_v", "ffn_down")
        return Type.Q6_K if name == "token_embd" else Type.Q5_K if wider else Type.Q4_K

    recipe = Recipe.MOSTLY_Q4_K_S
    others: Tensors = {"rope_freqs.weight": (256,)}
    return Shape("gemma4", 262144, n_embd, layers, recipe, type_of, settings, others=others)


def glm47_flash() -> Shape:
    """Four of its layers with experts."""
    n_embd, a = 2048, Attention(20, 1, 576, latent_width=512)
    tensors: Tensors = {
        "attn_norm.weight": (n_embd,),
        "attn_q_a.weight": (768, n_embd),
        "attn_q_a_norm.weight": (768,),
        "attn_q_b.weight": (20 * 256, 768),
        "attn_kv_a_mqa.weight": (576, n_embd),
        "attn_kv_a_norm.weight": (512,),
        "attn_k_b.weight": (20, 512, 192),
        "attn_v_b.weight": (20, 256, 512),
        "attn_output.weight": (n_embd, 20 * 256),
        "ffn_norm.weight": (n_embd,),
        "ffn_gate_inp.weight": (64, n_embd),
        "exp_probs_b.bias": (64,),
    }
    tensors |= feed_forward(n_embd, 1536, "_exps", (64,)) | feed_forward(n_embd, 1536, "_shexp")
    settings = head_settings(a)
    settings |= {
        "vocab_size": 154880,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "attention.q_lora_rank": 768,
        "attention.kv_lora_rank": 512,
        "rope.dimension_count": 64,
        "feed_forward_length": 10240,
        "leading_dense_block_count": 0,
        "expert_count": 64,
        "expert_shared_count": 1,
        "expert_feed_forward_length": 1536,
        "expert_gating_func": 2,
        "expert_weights_norm": True,
        "expert_weights_scale": 1.8,
    }

    def type_of(name: str, layer: int) -> Type:
        if name == "output" or (name.startswith("ffn_down") and layer % 2 == 0):
            return Type.Q6_K
        return Type.Q5_0 if name == "attn_k_b" else Type.Q4_K

    layers, recipe = [Layer(tensors, a)] * 4, Recipe.MOSTLY_Q4_K_M
    return Shape("deepseek2", 154880, n_embd, layers, recipe, type_of, settings, False, 4)


def nemotron3_30b() -> Shape:
    """Its first seven layers, whose pattern then repeats."""
    n_embd, a = 2688, Attention(32, 2, 128)
    mamba: Tensors = {
        "attn_norm.weight": (n_embd,),
        "ssm_in.weight": (4096 + 6144 + 64, n_embd),
        "ssm_conv1d.weight": (6144, 4),
        "ssm_conv1d.bias": (6144,),
        "ssm_dt.bias": (64,),
        "ssm_a": (64, 1),
        "ssm_d": (64, 1),
        "ssm_norm.weight": (8, 512),
        "ssm_out.weight": (n_embd, 4096),
    }
    gated = feed_forward(n_embd, 1856, "_exps", (128,)) | feed_forward(n_embd, 3712, "_shexp")
    experts = {name: dims for name, dims in gated.items() if "gate" not in name}
    experts |= {"attn_norm.weight": (n_embd,), "ffn_gate_inp.weight": (128, n_embd)}
    kinds = {
        "M": Layer(mamba, n_recurrent=4096 * 128, n_state_products=2),
        "E": Layer(experts | {"exp_probs_b.bias": (128,)}),
        "*": Layer(attention(n_embd, a, norms=False), a),
    }
    pattern = "MEMEM*E"
    settings = head_settings(a)
    settings |= {
        "attention.head_count_kv": [a.n_kv_heads * (kind == "*") for kind in pattern],
        "attention.layer_norm_epsilon": 1e-5,
        "feed_forward_length": [1856 * (kind == "E") for kind in pattern],
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 8,
        "ssm.time_step_rank": 64,
        "ssm.inner_size": 4096,
        "expert_count": 128,
        "expert_shared_count": 1,
        "expert_feed_forward_length": 1856,
        "expert_shared_feed_forward_length": 3712,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
    }

    def type_of(name: str, layer: int) -> Type:
        """Only rows of 4,096 are whole blocks of a K-quant."""
        if name in ("ssm_out", "attn_output"):
            return Type.Q4_K
        is_wider = name in ("output", "attn_v") or (name.startswith("ffn_down") and layer == 1)
        return Type.Q8_0 if is_wider else Type.Q5_0

    layers, recipe = [kinds[kind] for kind in pattern], Recipe.MOSTLY_Q4_K_M
    return Shape("nemotron_h_moe", 131072, n_embd, layers, recipe, type_of, settings, False, 6)


SHAPES = {
    "qwen3-0.6b-q8_0": qwen3(28, 1024, 3072, 16, Recipe.MOSTLY_Q8_0),
    "qwen3-4b-q4_k_m": qwen3(36, 2560, 9728, 32, Recipe.MOSTLY_Q4_K_M),
    "qwen3.5-4b-q4_k_m": qwen35_4b(),
    "gpt-oss-20b-mxfp4": gpt_oss_20b(),
    "qwen3-coder-next-ud-q4_k_xl": qwen3_coder_next(Recipe.MOSTLY_Q4_K_M, ud_q4_k_xl),
    "qwen3-coder-next-ud-iq3_xxs": qwen3_coder_next(Recipe.MOSTLY_IQ3_XXS, ud_iq3_xxs),
    "gemma-4-31b-q4_k_s": gemma4_31b(),
    "glm-4.7-flash-q4_k_m": glm47_flash(),
    "qwen4-35b-a3b-q4_k_xl": qwen4_35b(),
    "nemotron-3-30b-a3b-q4_k_m": nemotron3_30b(),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: Dims
    kind: Type
    layer: int | None

    @property
    def n_bytes(self) -> int:
        block_values, block_bytes = GGML_QUANT_SIZES[self.kind]
        return math.prod(self.dims) // block_values * block_bytes


def tensors_of(shape: Shape) -> list[Tensor]:
    """In the order of a pass. Vectors, routers and convolutions are floats."""
    table = (shape.n_vocab, shape.n_embd)
    named: list[tuple[str, Dims, int | None]] = [("token_embd.weight", table, None)]
    for index, layer in enumerate(shape.layers):
        named += [(name, dims, index) for name, dims in layer.tensors.items()]
    last = dict(shape.others)
    last |= {} if "output_hc_norm.weight" in last else {"output_norm.weight": (shape.n_embd,)}
    last |= {} if shape.is_tied else {"output.weight": table}
    named += [(name, dims, None) for name, dims in last.items()]

    def describe(name: str, dims: Dims, layer: int | None) -> Tensor:
        stem, _, ending = name.rpartition(".")
        is_float = len(dims) == 1 or ending != "weight"
        is_float |= stem.endswith(("gate_inp", "conv1d", "norm"))
        kind = Type.F32 if is_float else shape.type_of(stem, layer or 0)
        return Tensor(name if layer is None else f"blk.{layer}.{name}", dims, kind, layer)

    return [describe(*item) for item in named]
