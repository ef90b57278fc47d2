"""SmolVLM names a colour and reads a word, through the official SDKs and `lockstep run`."""

import os
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support.pictures import damaged_png, data_url, saved, to_base64, word
from support.places import LOCKSTEP, ROOT, hub_folder, wide
from support.server import Server

pytestmark = pytest.mark.heavy

COLOUR, WORD = "What color is this image?", "What word is written in this image?"
RED = saved(Image.new("RGB", (300, 200), "red"), "JPEG")
ON_NOTHING = saved(word("HELLO", ground=(0, 0, 0, 0)))


@pytest.fixture(scope="module")
def flags():
    folder = hub_folder("HuggingFaceTB/SmolVLM-256M-Instruct")
    return ["-m", folder, "-c", "1024", "--image-max-tokens", "64", "--temp", "0", "-n", "20"]


@pytest.fixture(scope="module")
def server(flags):
    with Server(*flags) as running:
        yield running


def by_chat(server, file, question):
    image = {"type": "image_url", "image_url": {"url": data_url(file)}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
    with server.openai() as client:
        reply = client.chat.completions.create(model="any", messages=messages)
    return reply.choices[0].message.content


def by_responses(server, file, question):
    image = {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
    items = [{"role": "user", "content": [image, {"type": "input_text", "text": question}]}]
    with server.openai() as client:
        return client.responses.create(model="any", input=items).output_text


def by_messages(server, file, question):
    source = {"type": "base64", "media_type": "image/png", "data": to_base64(file)}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": question}]
    with server.anthropic() as client:
        reply = client.messages.create(
            model="any", max_tokens=20, messages=[{"role": "user", "content": blocks}]
        )
    return reply.content[0].text


@pytest.mark.parametrize("ask", [by_chat, by_responses, by_messages])
@pytest.mark.parametrize("answer", ["hello", pytest.param("red", marks=wide)])
def test_it_reads_a_word_and_names_a_colour(server, ask, answer):
    file, question = (RED, COLOUR) if answer == "red" else (ON_NOTHING, WORD)
    assert answer in ask(server, file, question).lower()


@wide
def test_it_reads_a_photo_that_is_stored_on_its_side(server):
    exif = Image.Exif()
    exif[0x112] = 6
    photo = word("RIVER").convert("RGB").transpose(Image.Transpose.ROTATE_90)
    assert "river" in by_chat(server, saved(photo, "WEBP", exif=exif), WORD).lower()


def real_picture(kind):
    if kind == "screenshot":
        return ROOT / "docs" / "page.png"
    if "LLAMA_CPP_SOURCE" not in os.environ:
        pytest.skip("LLAMA_CPP_SOURCE names no llama.cpp")
    return Path(os.environ["LLAMA_CPP_SOURCE"]) / "tools" / "mtmd" / "test-1.jpeg"


@wide
@pytest.mark.parametrize("kind", ["screenshot", "photo"])
def test_its_logits_are_those_of_transformers_on_a_real_picture(kind, flags):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    path, folder, question = real_picture(kind), flags[1], "Describe this image."
    image = {"type": "image_url", "image_url": {"url": data_url(path.read_bytes())}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
    with Server("-m", folder, "-c", 2048) as server:
        settings = {"temperature": 0, "max_tokens": 16, "logprobs": True, "top_logprobs": 10}
        reply = server.post("/v1/chat/completions", settings, messages=messages)
    rows = reply["choices"][0]["logprobs"]["content"]

    processor = AutoProcessor.from_pretrained(folder)
    messages[0]["content"][0] = {"type": "image"}
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=text, images=[Image.open(path).convert("RGB")], return_tensors="pt")
    assert inputs["input_ids"].shape[1] == reply["usage"]["prompt_tokens"]
    ids = torch.cat([inputs["input_ids"], torch.tensor([[row["id"] for row in rows[:-1]]])], 1)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(input_ids=ids, pixel_values=inputs["pixel_values"]).logits[0, -len(rows) :]
    worst = max(
        abs(top["logprob"] - theirs[top["id"]].item())
        for row, theirs in zip(rows, logits.log_softmax(-1), strict=True)
        for top in row["top_logprobs"]
    )
    print(f"\n{kind}: {reply['choices'][0]['message']['content']!r}, at most {worst:.4f} apart")
    assert worst < 0.05


@wide
def test_run_reads_a_file(flags, tmp_path):
    (tmp_path / "May 5, 2026.png").write_bytes(ON_NOTHING)
    command = [LOCKSTEP, "run", *flags, "--image", tmp_path / "May 5, 2026.png", "-p", WORD]
    assert "hello" in subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True).lower()
    (tmp_path / "May 5, 2026.png").write_bytes(damaged_png())
    refused = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert refused.returncode != 0 and "2026.png: the PNG file is damaged" in refused.stderr
