"""Writes the smallest useful recurrent and sliding-window models, as GGUFs of random weights.

What a cache reuses depends on tokens and not on weights, so these stand in for real models in the
cache benchmarks, and hold a conversation of 131,072 tokens in seconds. Both have a byte-level BPE
over made-up words, and a ChatML template that rewrites history as those of Qwen3.5 do.
"""

import argparse
import itertools
import random
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

WIDTH = 32
HEAD_WIDTH = 16
CONTEXT_TOKENS = 262144
WINDOW_TOKENS = 512
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS = ["<think>", "</think>"]
FIRST_WORD_TOKEN = len(CONTROLS) + len(MARKERS) + 256
WORDS = [
    "".join(letters)
    for letters in itertools.product("bdklmrst", "aeiou", ["la", "nt", "ro", "sk", "ven"])
]
SPACE = "Ġ"  # byte-level BPE's spelling

# Only replies after the last question keep their reasoning, and the prompt ends in an open block.
# Without a syntax for calls, lockstep would turn each tool result into a question.
TEMPLATE = """\
{%- set last = namespace(question=0) %}
{%- for message in messages %}
    {%- if message.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}
{%- endfor %}
{%- if tools %}{{ '<|im_start|>system\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.role == 'assistant' and loop.index0 > last.question %}
        {{- '<think>\\n' + (message.reasoning_content or '') + '\\n</think>\\n\\n' }}
    {%- endif %}
    {{- (message.content or '') | trim }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"""

Shapes = dict[str, tuple[int, ...]]

FEED_FORWARD: Shapes = {
    "attn_norm.weight": (WIDTH,),
    "post_attention_norm.weight": (WIDTH,),
    "ffn_gate.weight": (WIDTH, WIDTH),
    "ffn_up.weight": (WIDTH, WIDTH),
    "ffn_down.weight": (WIDTH, WIDTH),
}
ATTENTION: Shapes = {
    "attn_q.weight": (HEAD_WIDTH, WIDTH),
    "attn_k.weight": (HEAD_WIDTH, WIDTH),
    "attn_v.weight": (HEAD_WIDTH, WIDTH),
    "attn_q_norm.weight": (HEAD_WIDTH,),
    "attn_k_norm.weight": (HEAD_WIDTH,),
    "attn_output.weight": (WIDTH, HEAD_WIDTH),
}
DELTANET: Shapes = {
    "attn_qkv.weight": (3 * WIDTH, WIDTH),
    "attn_gate.weight": (WIDTH, WIDTH),
    "ssm_conv1d.weight": (3 * WIDTH, 4),
    "ssm_alpha.weight": (1, WIDTH),
    "ssm_beta.weight": (1, WIDTH),
    "ssm_dt.bias": (1,),
    "ssm_a": (1,),
    "ssm_norm.weight": (WIDTH,),
    "ssm_out.weight": (WIDTH, WIDTH),
}


def prose(rng: random.Random, n_tokens: int) -> str:
    """Text of about that many tokens."""
    return " ".join(rng.choices(WORDS, k=max(n_tokens - 3, 1)))


def add_vocabulary(writer: gguf.GGUFWriter, n_least: int = 0) -> int:
    """Each word, after a space, is merged letter by letter into one token."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    pieces = [chr(code) for code in printable + list(range(256, 512 - len(printable)))]
    merged = sorted({SPACE + word[:n] for word in WORDS for n in range(1, len(word) + 1)})
    types = [gguf.TokenType.CONTROL] * len(CONTROLS) + [gguf.TokenType.USER_DEFINED] * len(MARKERS)
    tokens = CONTROLS + MARKERS + pieces + merged
    tokens += [f"w{index}" for index in range(len(tokens), n_least)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types(types + [gguf.TokenType.NORMAL] * (len(tokens) - len(types)))
    writer.add_token_merges([f"{piece[:-1]} {piece[-1]}" for piece in merged])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(CONTROLS.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    return len(tokens)


def recurrent_layers(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_uint32("qwen35.full_attention_interval", 2)
    writer.add_rope_dimension_count(HEAD_WIDTH // 2)
    writer.add_rope_dimension_sections([2, 1, 1, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_state_size(WIDTH)
    writer.add_ssm_inner_size(WIDTH)
    writer.add_ssm_group_count(1)
    writer.add_ssm_time_step_rank(1)
    gated: Shapes = {"attn_q.weight": (2 * HEAD_WIDTH, WIDTH)}
    return [FEED_FORWARD | DELTANET, FEED_FORWARD | ATTENTION | gated]


def windowed_layers(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_sliding_window(WINDOW_TOKENS)
    norms: Shapes = {"ffn_norm.weight": (WIDTH,), "post_ffw_norm.weight": (WIDTH,)}
    return [FEED_FORWARD | ATTENTION | norms] * 6  # the sixth sees everything


KINDS: dict[str, tuple[str, Callable[[gguf.GGUFWriter], list[Shapes]]]] = {
    "recurrent": ("qwen35", recurrent_layers),
    "windowed": ("gemma3", windowed_layers),
}


def add_tensors(writer: gguf.GGUFWriter, shapes: Shapes) -> None:
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        if name.endswith("ssm_a"):
            values = np.full(shape, -0.01)  # a slow decay, so that wrong state lasts
        elif len(shape) == 1:
            values = np.ones(shape)
        else:
            values = rng.standard_normal(shape) / shape[1] ** 0.5
        writer.add_tensor(name, values.astype(np.float32))


def write_model(kind: str, path: Path) -> None:
    architecture, describe_layers = KINDS[kind]
    writer = gguf.GGUFWriter(path, architecture)
    layers = describe_layers(writer)
    writer.add_block_count(len(layers))
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_key_length(HEAD_WIDTH)
    writer.add_value_length(HEAD_WIDTH)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    table = (add_vocabulary(writer), WIDTH)
    shapes: Shapes = {"token_embd.weight": table, "output.weight": table}
    shapes["output_norm.weight"] = (WIDTH,)
    for index, layer in enumerate(layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    add_tensors(writer, shapes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_path(kind: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"minimal-{kind}.gguf"
    write_model(kind, path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    print(model_path(arguments.kind, arguments.folder))
