"""Tiny whole models that see, as Hugging Face folders, and what transformers and lockstep make of a
prompt with images. A prompt is a list of texts and of Pillow's images."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from support import tiny_models as tiny
from support.agreement import assert_agree
from support.devices import FLOAT_TOLERANCE
from support.pictures import noise, saved
from support.places import tool

N_VOCAB = tiny.N_TOKENS + 32
FIRST = tiny.N_TOKENS + 1  # the ids of a family's markers begin here
N_REPLY = 8
_LINES = tiny.TRAINING_TEXT.splitlines(keepends=True)
PROMPT = [_LINES[0], noise(200, 130), _LINES[1], noise(100, 333, seed=1), _LINES[2] + _LINES[1]]


@dataclass(frozen=True)
class Family:
    markers: list  # the placeholder first
    ids: dict
    processor: dict
    sizes: tuple  # of two images that it takes as they are
    limits: tuple = (0, 0)  # of rows, as --image-min-tokens and --image-max-tokens


QWEN = Family(
    ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"],
    {
        "image_token_id": FIRST,
        "vision_start_token_id": FIRST + 1,
        "vision_end_token_id": FIRST + 2,
        "video_token_id": FIRST + 3,
    },
    {
        "patch_size": 16,
        "size": {"shortest_edge": 8 * 32 * 32, "longest_edge": 64 * 32 * 32},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    },
    ((192, 128), (96, 320)),
    (8, 64),
)
GEMMA3 = Family(
    ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
    {"image_token_index": FIRST, "boi_token_index": FIRST + 1, "eoi_token_index": FIRST + 2},
    {"size": {"height": 64, "width": 64}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    ((64, 64), (64, 64)),
)
GEMMA4 = Family(
    ["<|image|>", "<|image>", "<image|>"],
    {"image_token_id": FIRST, "boi_token_id": FIRST + 1, "eoi_token_id": FIRST + 2},
    {"max_soft_tokens": 70},
    ((480, 336), (480, 336)),  # llama.cpp gets two shapes of the same row count wrong
    (70, 70),
)
SMOLVLM = Family(
    ["<image>", "<fake_token_around_image>", "<global-img>"]
    + [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)],
    {"image_token_id": FIRST},
    {
        "size": {"longest_edge": 128},
        "max_image_size": {"longest_edge": 64},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    },
    ((128, 128), (64, 128)),
)


@dataclass(frozen=True)
class Sighted:
    model_type: str
    family: Family
    text_kind: str  # the tiny model whose settings its text model has
    vision: dict
    text: dict = field(default_factory=dict)
    outer: dict = field(default_factory=dict)

    def pick(self, distances):
        """The worst row's; but where blocks' scores nearly tie, a row may choose either."""
        return np.quantile(distances, 0.9 if self.model_type == "qwen4_exp" else 1)


_TOWER = {"hidden_size": 64, "intermediate_size": 96}
_QWEN = _TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 36}
_DEEP = _QWEN | {"depth": 3, "deepstack_visual_indexes": [0, 1, 2]}
_SIGLIP = _TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64}
_GEMMA4 = _TOWER | {
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "position_embedding_size": 256,
}
_UNIFIED = {"mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 80}
_MUTUAL = {"use_bidirectional_attention": "vision", "pad_token_id": 0}


def _rope(share, sections):
    """A low base, so that every axis shows."""
    rope = {"rope_theta": 30.0, "partial_rotary_factor": share, "mrope_section": sections}
    return {"rope_parameters": rope | {"rope_type": "default"}}


SIGHTED = {
    "qwen35": Sighted("qwen3_5", QWEN, "qwen35", _QWEN, _rope(0.5, [3, 3, 2])),
    "qwen3vl": Sighted(
        "qwen3_vl", QWEN, "qwen3", _DEEP, _rope(1, [11, 11, 10]) | {"num_hidden_layers": 4}
    ),
    "qwen4": Sighted(
        "qwen4_exp",
        QWEN,
        "qwen4",
        _QWEN,
        _rope(0.5, [3, 3, 2]) | {"num_experts_per_tok": 6, "indexer_budget": 48},
    ),
    "gemma3": Sighted(
        "gemma3", GEMMA3, "gemma3", _SIGLIP | {"patch_size": 4}, {}, {"mm_tokens_per_image": 64}
    ),
    "gemma4": Sighted("gemma4", GEMMA4, "gemma4", _GEMMA4, _MUTUAL),
    "gemma4e": Sighted(
        "gemma4", GEMMA4, "gemma4e", _GEMMA4, {"vocab_size_per_layer_input": N_VOCAB}
    ),
    "gemma4u": Sighted("gemma4_unified", GEMMA4, "gemma4", _UNIFIED, _MUTUAL),
    "smolvlm": Sighted(
        "idefics3",
        SMOLVLM,
        "llama",
        _SIGLIP | {"patch_size": 8},
        {
            "model_type": "llama",
            "hidden_size": 128,
            "tie_word_embeddings": False,
            "pad_token_id": 0,
        },
    ),
}


# llama.cpp knows Gemma 4's causal sizes by their widths.
LLAMA_CPP_KINDS = [kind for kind in SIGHTED if kind != "gemma4e"]
LLAMA_CPP_RECORD = Path(__file__).parents[1] / "engine" / "sight_of_llama_cpp.json"


def fitted_prompt(kind):
    """As PROMPT, but nothing in it needs resizing."""
    first, second = SIGHTED[kind].family.sizes
    return [PROMPT[0], noise(*first), PROMPT[2], noise(*second, seed=1), "Hello, world!"]


def _text_settings(sighted):
    return tiny.settings_of(sighted.text_kind) | sighted.text | {"vocab_size": N_VOCAB}


def _finish(family, folder):
    from tokenizers import Tokenizer

    # Two line breaks make one token, also where only one of them is a marker's.
    settings = json.loads((folder / "tokenizer.json").read_text())
    settings["model"]["vocab"]["ĊĊ"] = tiny.N_TOKENS
    settings["model"]["merges"].append(["Ċ", "Ċ"])
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    tokenizer.add_special_tokens(family.markers)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "preprocessor_config.json").write_text(json.dumps(family.processor))


def _adjust(model):
    """A norm makes Gemma 4's scores sharp, as in tiny_models.py. Patches have many values."""
    for name, parameter in model.named_parameters():
        if name.endswith("q_norm.weight") and model.config.model_type.startswith("gemma4"):
            parameter.data *= 0.2
        elif "patch" in name and parameter.ndim > 1 and "pos" not in name:
            parameter.data *= (64 / parameter[0].numel()) ** 0.5


def sighted_model(kind):
    """The folder of a kind. It is shared, so copy it before changing it."""
    sighted = SIGHTED[kind]
    settings = {"text_config": _text_settings(sighted), "vision_config": sighted.vision}
    settings |= sighted.outer | sighted.family.ids
    recipe = (
        sighted.model_type,
        "float32",
        settings,
        _adjust,
        lambda at: _finish(sighted.family, at),
    )
    return tiny.made_model(f"sighted-{kind}", recipe, [Path(__file__), Path(tiny.__file__)])


def _process_qwen(settings, picture):
    from transformers import Qwen2VLImageProcessorPil, Qwen3VLProcessor

    processor = Qwen2VLImageProcessorPil(**settings)
    inputs = processor(picture, return_tensors="pt")
    rows = Qwen3VLProcessor.replace_image_token(
        SimpleNamespace(image_processor=processor, image_token=QWEN.markers[0]), inputs, 0
    )
    return f"<|vision_start|>{rows}<|vision_end|>", inputs


def _process_gemma3(settings, picture):
    from transformers import Gemma3ImageProcessorPil

    inputs = Gemma3ImageProcessorPil(**settings)(picture, return_tensors="pt")
    text = f"\n\n<start_of_image>{GEMMA3.markers[0] * 64}<end_of_image>\n\n"
    return text, {"pixel_values": inputs["pixel_values"]}


def _process_gemma4(settings, picture):
    from transformers import Gemma4ImageProcessorPil

    inputs = Gemma4ImageProcessorPil(**settings)(picture, return_tensors="pt")
    n_rows = int(inputs.pop("num_soft_tokens_per_image")[0])
    return f"<|image>{GEMMA4.markers[0] * n_rows}<image|>", inputs


def _process_smolvlm(settings, picture):
    from transformers import Idefics3ImageProcessorPil, Idefics3Processor

    processor = Idefics3ImageProcessorPil(**settings)
    inputs = processor(picture, return_row_col_info=True, return_tensors="pt")
    names = ["image_token", "fake_image_token", "global_image_tag"]
    owner = SimpleNamespace(**dict(zip(names, SMOLVLM.markers, strict=False)), image_seq_len=16)
    text = Idefics3Processor.replace_image_token(owner, inputs, 0)
    return text, {"pixel_values": inputs["pixel_values"][0]}


def _process(sighted, picture):
    """Only the processors' Pillow classes, since the others need torchvision."""
    settings = sighted.family.processor
    if sighted.model_type == "gemma4_unified":  # its patches are those of a whole row
        return _process_gemma4(settings | {"patch_size": 48, "pooling_kernel_size": 1}, picture)
    ways = [(QWEN, _process_qwen), (GEMMA3, _process_gemma3), (GEMMA4, _process_gemma4)]
    process = next((way for family, way in ways if family is sighted.family), _process_smolvlm)
    return process(settings, picture)


def transformers_sees(kind, prompt, reply):
    """The prompt's ids with -1 for each row of an image, and the logits after each of those and of
    `reply`."""
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForImageTextToText

    sighted, folder = SIGHTED[kind], sighted_model(kind)
    parts = [(part, None) if isinstance(part, str) else _process(sighted, part) for part in prompt]
    text = "".join(text for text, _ in parts)
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    each = [inputs for _, inputs in parts if inputs is not None]
    inputs = {name: torch.cat([one[name] for one in each]) for name in each[0]}
    inputs["input_ids"] = torch.tensor([ids + list(reply)])
    if sighted.family is SMOLVLM:
        inputs["pixel_values"] = inputs["pixel_values"][None]
    else:
        name = "token_type_ids" if sighted.family is GEMMA3 else "mm_token_type_ids"
        inputs[name] = (inputs["input_ids"] == FIRST).long()
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        if sighted.model_type == "gemma4_unified":
            # As in generate(). A bare forward() alone lets global layers see ahead too.
            embedded = model.get_input_embeddings()(inputs["input_ids"])
            inputs["attention_mask"] = model.create_masks_for_generate(
                model.config, embedded, None, None, None, inputs["mm_token_type_ids"]
            )
        logits = model(**inputs).logits[0].numpy()
    return [-1 if token == FIRST else token for token in ids], logits


def lockstep_sees(kind, prompt, folder, model=None, env=None, **settings):
    """What sight_tool says, with `tokens` and `logprobs`. Images are saved in `folder`."""
    least, most = SIGHTED[kind].family.limits
    settings = {"min_tokens": least, "max_tokens": most} | settings
    command = [tool("sight_tool"), model or sighted_model(kind)]
    command += [f"{name}={value}" for name, value in settings.items()]
    for index, part in enumerate(prompt):
        if not isinstance(part, str):
            (folder / f"{index}.png").write_bytes(saved(part))
        command.append(f"text={part}" if isinstance(part, str) else f"image={folder}/{index}.png")
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert result.returncode == 0, result.stderr
    said = json.loads(result.stdout)
    rows = said.pop("rows")
    logprobs = [[row["logprobs"][str(token)] for token in range(N_VOCAB)] for row in rows]
    tokens = [row["token"] for row in rows]
    return SimpleNamespace(**said, tokens=tokens, logprobs=np.array(logprobs), log=result.stderr)


def assert_sees_the_same(kind, env, folder):
    """On the devices of `env` as on the native executor, in steps shorter than an image."""
    native, other = (
        lockstep_sees(kind, PROMPT, folder, env=where, predict=1, batch=17) for where in (None, env)
    )
    assert_agree(other.logprobs, native.logprobs, kind, FLOAT_TOLERANCE, SIGHTED[kind].pick)
