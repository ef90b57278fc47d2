"""Times a request with a 1920x1080 screenshot up to its first token, beside llama-server.

Both servers stay up and take turns, with a new screenshot in each round. The first round also
loads lockstep's encoder, so it is shown apart. Then lockstep's next turn is timed, beside the same
turn with as many tokens of text in the image's place. The exit status is 1 if a target is missed.
"""

import argparse
import base64
import contextlib
import io
import random
import statistics
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
from minimal_model import prose
from PIL import Image, ImageDraw, ImageFont
from random_model import add_setting, write_model
from serving import LOCKSTEP, Client, Json, serve
from shapes import qwen35_08b

TARGET_RATIO = 1.5
TARGET_EXTRA_MS = 50
QWEN_TOKENS = 1024
N_NEXT_TURNS = 5
Type = gguf.GGMLQuantizationType


def qwen_tensors(n_blocks: int, n_embd: int) -> dict[str, tuple[int, ...]]:
    """The encoder of Qwen3.5 from 9B up, and of Qwen4."""
    width, hidden = 1152, 4304
    modules: dict[str, tuple[int, ...]] = {
        "v.patch_embd": (width, 3, 16, 16),
        "v.post_ln": (width,),
    }
    modules |= {"mm.0": (4 * width, 4 * width), "mm.2": (n_embd, 4 * width)}
    block: dict[str, tuple[int, ...]] = {"ln1": (width,), "ln2": (width,)}
    block |= {"attn_qkv": (3 * width, width), "attn_out": (width, width)}
    block |= {"ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    modules |= {f"v.blk.{i}.{name}": dims for i in range(n_blocks) for name, dims in block.items()}
    tensors = {f"{name}.weight": dims for name, dims in modules.items()}
    tensors |= {f"{name}.bias": dims[:1] for name, dims in modules.items()}
    tensors["v.patch_embd.weight.1"] = modules["v.patch_embd"]
    return tensors | {"v.position_embd.weight": (48 * 48, width)}


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tensor(writer: gguf.GGUFWriter, name: str, values: np.ndarray, kind: Type) -> None:
    kind = kind if values.ndim == 2 and "position" not in name else Type.F32
    writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)


def write_qwen_projector(path: Path, n_blocks: int, kind: Type) -> None:
    n_embd = qwen35_08b().n_embd
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", "qwen3vl_merger")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    counts = {"embedding_length": 1152, "feed_forward_length": 4304, "block_count": n_blocks}
    counts |= {"projection_dim": n_embd, "image_size": 768, "patch_size": 16}
    for key, count in (counts | {"attention.head_count": 16, "spatial_merge_size": 2}).items():
        add_setting(writer, f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    writer.add_array("clip.vision.image_mean", [0.5] * 3)
    writer.add_array("clip.vision.image_std", [0.5] * 3)
    rng = np.random.default_rng(0)
    for name, dims in qwen_tensors(n_blocks, n_embd).items():
        values = (rng.random(dims, np.float32) - 0.5) / 16
        add_tensor(
            writer, name, values + 1 if len(dims) == 1 and "weight" in name else values, kind
        )
    finish(writer)


def write_retyped(source: Path, path: Path, kind: Type) -> None:
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "clip")
    for name, field in reader.fields.items():
        if name.startswith("clip."):
            writer.add_key_value(name, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        add_tensor(writer, tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type), kind)
    finish(writer)


def prepare(arguments: argparse.Namespace) -> list[str | Path]:
    """Writes the files that are missing, and gives the flags that both servers take."""
    folder, kind = arguments.models, getattr(Type, arguments.type)
    folder.mkdir(parents=True, exist_ok=True)
    flags: list[str | Path] = ["-t", str(arguments.threads), "-c", "4096", "-np", "1", "-ngl", "0"]
    if arguments.smolvlm is None:
        model = folder / "qwen3.5-0.8b-q8_0.gguf"
        if not model.exists():
            write_model(qwen35_08b(), model)
        projector = folder / f"mmproj-qwen3.5-{arguments.blocks}-{kind.name}.gguf"
        if not projector.exists():
            write_qwen_projector(projector, arguments.blocks, kind)
        flags += ["--image-max-tokens", str(QWEN_TOKENS), "--chat-template", "chatml"]
    else:
        model, projector = folder / "smolvlm.gguf", folder / f"mmproj-smolvlm-{kind.name}.gguf"
        if not model.exists():
            convert = [str(LOCKSTEP), "convert", str(arguments.smolvlm), "--quant", "Q8_0"]
            subprocess.run([*convert, "-o", str(model)], check=True)
        if not projector.exists():
            write_retyped(folder / "mmproj-smolvlm.gguf", projector, kind)
    return [*flags, "-m", model, "--mmproj", projector, "--no-mmproj-offload"]


def screenshot(seed: int) -> Json:
    picture = Image.new("RGB", (1920, 1080), "white")
    draw, font, rng = ImageDraw.Draw(picture), ImageFont.load_default(18), random.Random(seed)
    for top in range(0, 1080, 24):
        draw.text((8, top), prose(rng, 60), "black", font)
    file = io.BytesIO()
    picture.save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def question(part: Json) -> Json:
    return {"role": "user", "content": [part, {"type": "text", "text": "What does this show?"}]}


def ask(client: Client, messages: list[Json]) -> tuple[int, float]:
    """The prompt's tokens, and the milliseconds to a reply of one token."""
    reply, ms = client.timed_post("/v1/chat/completions", {"messages": messages, "max_tokens": 1})
    return int(reply["usage"]["prompt_tokens"]), ms


def extra_ms_of_next_turn(client: Client, image: Json) -> float:
    n_tokens, _ = ask(client, [question(image)])
    tokens = client.post("/tokenize", {"content": prose(random.Random(0), 2 * n_tokens)})["tokens"]
    text = client.post("/detokenize", {"tokens": tokens[:n_tokens]})["content"]
    chats = [[question(image)], [question({"type": "text", "text": text})]]
    ask(client, chats[1])
    times: list[list[float]] = [[], []]
    for turn in range(N_NEXT_TURNS):
        for chat, found in zip(chats, times, strict=True):
            chat += [
                {"role": "assistant", "content": "Text."},
                {"role": "user", "content": f"{turn}?"},
            ]
            found.append(ask(client, chat)[1])
    with_image, with_text = map(statistics.median, times)
    print(f"next turn: {with_image:.0f} ms with the image, {with_text:.0f} ms with text")
    return with_image - with_text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="llama-server; without it, only write the files")
    parser.add_argument(
        "--smolvlm", type=Path, help="its folder; otherwise Qwen3.5, with random weights"
    )
    parser.add_argument("--blocks", type=int, default=27, help="of Qwen3.5's encoder")
    parser.add_argument("--type", choices=["F16", "BF16"], default="F16", help="of the projector")
    parser.add_argument("--models", type=Path, default=LOCKSTEP.parent / "models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="after the first")
    arguments = parser.parse_args()
    flags = prepare(arguments)
    if arguments.peer is None:
        return 0
    ratios = []
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(serve([LOCKSTEP, "serve", "--spec-type", "none", *flags]))
        theirs = stack.enter_context(serve([arguments.peer, *flags]))
        for number in range(1 + arguments.rounds):
            image = screenshot(number)
            (n_ours, ours_ms), (n_theirs, theirs_ms) = (
                ask(client, [question(image)]) for client in (ours, theirs)
            )
            ratios.append(theirs_ms / ours_ms)
            print(
                f"round {number}: lockstep {ours_ms:.0f} ms for {n_ours} tokens, "
                f"llama.cpp {theirs_ms:.0f} ms for {n_theirs}: {ratios[-1]:.2f}x",
                flush=True,
            )
        extra_ms = extra_ms_of_next_turn(ours, image)
    ratio = statistics.median(ratios[1:] or ratios)
    print(f"{ratio:.2f}x llama.cpp's speed (target {TARGET_RATIO}), next turn {extra_ms:+.0f} ms")
    return int(ratio < TARGET_RATIO or extra_ms >= TARGET_EXTRA_MS)


if __name__ == "__main__":
    sys.exit(main())
