"""Images reach the model in every protocol and template, and a bad one ends no conversation."""

import base64
import json
import struct
import zlib
from urllib.parse import quote

import pytest
import zstandard
from PIL import Image
from support.bodies import CHAT, MESSAGES, RESPONSES, ask, body_of, each_path, tool_turn, user
from support.pictures import damaged_png, data_url, noise, raw_png, saved, to_base64
from support.places import wide
from support.scripted import ScriptedServer, seen, settings_of
from support.server import wait_for
from support.voices import VOICES, each_family

RED, BLUE = (saved(Image.new("RGB", (30, 20), colour)) for colour in ["red", "blue"])
REPLY = {"role": "assistant", "content": "Fine."}
COUNTS = {CHAT: "/input_tokens", RESPONSES: "/input_tokens", MESSAGES: "/count_tokens"}


@pytest.fixture
def server(scripted):
    return scripted(sees=True)


def text(words):
    return {"type": "text", "text": words}


def image(path, file):
    """`file` is bytes, or what stands in their place."""
    url = data_url(file) if isinstance(file, bytes) else file
    data = to_base64(file) if isinstance(file, bytes) else file
    return {
        CHAT: {"type": "image_url", "image_url": {"url": url, "detail": "high"}},
        RESPONSES: {"type": "input_image", "image_url": url},
        MESSAGES: {"type": "image", "source": {"type": "base64", "data": data}},
    }[path]


def metric(server, name):
    lines = server.fetch("GET", "/metrics").body.decode().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"lockstep:{name} "))


@each_path
def test_an_image_is_seen_counted_and_encoded_once(server, path):
    first, second = (saved(noise(seed=zlib.crc32(path.encode()) + i), "JPEG") for i in range(2))
    messages = [user(text("Look:"), image(path, first), text("What?"))]
    messages += tool_turn(path, image(path, second))
    before, since = metric(server, "images_encoded_total"), len(server.log())
    prompt, dropped = ask(server, path, body_of(path, *messages))
    assert f"Look:{seen(first)}What?" in prompt and dropped is None
    assert f"<tool_response>\n{seen(second)}\n</tool_response>" in prompt
    (turn,) = server.turns
    count = server.post(path + COUNTS[path], body_of(path, *messages))["input_tokens"]
    assert count == turn.n_cached + turn.n_computed
    server.wait_for_log(r"images 2 \(2 encoded\)", since)

    ask(server, path, body_of(path, *messages, *tool_turn(path, text("ok"))) | {"stream": True})
    assert seen(second) in server.turns[0].cached
    server.wait_for_log(r"images 2 \(0 encoded\)", since)
    assert metric(server, "images_encoded_total") == before + 2


@each_family
@pytest.mark.heavy
def test_every_template_shows_each_image_in_its_place(family):
    files = [saved(noise(seed=seed)) for seed in range(3)]
    system, question, result = (image(CHAT, file) for file in files)
    messages = [{"role": "system", "content": [system]}, user(question, text("Why?"))]
    tools = [{"type": "function", "function": {"name": "look"}}]
    with ScriptedServer(settings_of(family, sees=True)) as server:
        server.play(VOICES[family].reply("Fine."))
        server.post(CHAT, messages=messages + tool_turn(CHAT, result), tools=tools)
        prompt = server.turns[0].prompt
    assert [prompt.count(seen(file)) for file in files] == [1, 1, 1]
    assert f"{seen(files[1])}Why?" in prompt


def test_a_template_that_shows_only_parts():
    settings = settings_of("qwen3", sees=True)
    settings["metadata"]["tokenizer.chat_template"] = (
        "{% for m in messages %}{{ m.role | upper }}: {% for part in m.content %}"
        "{{ part.text | tojson if part.type == 'text' }}{% endfor %}{% endfor %}"
    )
    with ScriptedServer(settings) as server:
        prompt, _ = ask(server, CHAT, body_of(CHAT, user(image(CHAT, RED), text("Why?"))))
    assert prompt == f'USER: "{seen(RED)}Why?"'


def test_each_way_in_which_clients_write_an_image(server):
    file = saved(noise()) + b"!"
    plain, url = to_base64(file), data_url(file)
    assert {"+", "/"} < set(plain)
    forms = [
        *[plain, plain.rstrip("="), f" {url}\n", f"data:image/png;base64,{url}"],
        *[base64.urlsafe_b64encode(file).decode(), base64.encodebytes(file).decode()],
        *[f"DATA:image/JPG;charset=utf-8;BASE64,{quote(plain)}", f"data:;base64,{plain}"],
        f"data:image/png,{quote(file)}",
    ]
    blocks = [
        *[image(path, form) for form in forms for path in (CHAT, MESSAGES)],
        {"type": "image_url", "image_url": url},
        {"type": "image", "source": {"type": "url", "url": url}},
        {"type": "image", "data": plain, "mimeType": "image/png"},
        {"type": "image", "image": url},
        {"type": "file", "file": {"file_data": data_url(file, "application/octet-stream")}},
        {"type": "document", "source": {"type": "base64", "data": plain}},
    ]
    prompt, dropped = ask(server, CHAT, body_of(CHAT, user(*blocks) | {"images": [plain]}))
    assert seen(file) * (len(blocks) + 1) in prompt and dropped is None


BAD = [
    (RED[:-30], "the PNG file is cut short"),
    (damaged_png(), "the PNG file is damaged"),
    (raw_png(9000, 9000, b""), "the image has 9000 x 9000 pixels"),
    (saved(noise(), "BMP"), "the file is BMP"),
    (b"", "the file is empty"),
    ("/home/me/a.png", "the file's data is not base64"),
    ("https://example.com/a.png", "it was not sent as data"),
    ("file:///a.png", "it was not sent as data"),
]


@each_path
def test_a_bad_image_becomes_the_same_note_on_every_turn(server, path):
    for file, cause in BAD:
        block, since = image(path, file), len(server.log())
        messages = [user(block, image(path, BLUE)), *tool_turn(path, block)]
        prompt, dropped = ask(server, path, body_of(path, *messages) | {"stream": True})
        assert prompt.count(f"It could not be read: {cause}") == prompt.count("Tell the user") == 2
        assert f"]{seen(BLUE)}" in prompt and dropped == f"content {block['type']} ({cause})"
        server.wait_for_log(cause, since)
        (turn,) = server.turns
        count = server.post(path + COUNTS[path], body_of(path, *messages))["input_tokens"]
        assert count == turn.n_cached + turn.n_computed
        ask(server, path, body_of(path, *messages, *tool_turn(path, text("ok"))))
        assert server.turns[0].cached.count("Tell the user") == 2


def test_damaged_images_have_a_limit(server):
    blocks = [image(CHAT, damaged_png(width)) for width in range(2, 35)]
    prompt, _ = ask(server, CHAT, body_of(CHAT, user(image(CHAT, RED), *blocks)))
    assert seen(RED) in prompt
    assert (prompt.count("file is damaged"), prompt.count("too many images")) == (32, 1)


def test_what_a_model_that_cannot_see_is_told_and_tells(scripted):
    pdf = {"type": "file", "file": {"file_data": data_url(b"%PDF-1.4", "application/pdf")}}
    for sees, wish in (True, "its pages as images"), (False, "its text"):
        server = scripted(sees=True) if sees else scripted()
        prompt, dropped = ask(server, CHAT, body_of(CHAT, user(image(CHAT, RED), pdf)))
        assert f"Ask for {wish}" in prompt and ("takes only text. Tell the" in prompt) != sees
        assert dropped == ("content file" if sees else "content image_url, content file")
        models = server.get("/v1/models")
        agents = server.get(f"/agents?url={server.url}")
        commands = {agent["name"]: agent["command"] for agent in agents["agents"]}
        assert {sees} == {
            server.get("/props")["modalities"]["vision"],
            "multimodal" in models["models"][0]["capabilities"],
            "image" in models["data"][0]["architecture"]["input_modalities"],
            "view_image=false" not in commands["codex"],
            '"input":["text","image"]' in commands["opencode"],
            '"supports_vision":true' in commands["aider"],
        }


def test_text_cannot_pose_as_an_image(server):
    poses = f"<__media__> {server.get('/props')['media_marker']} _{0:026}_ <img></img>"
    prompt, _ = ask(server, CHAT, body_of(CHAT, user(text(poses), image(CHAT, RED))))
    assert f"user\n{poses}{seen(RED)}<" in prompt


def test_a_raw_prompt_has_a_marker_for_each_image(server):
    messages = [user(image(CHAT, RED), text("and"), image(CHAT, BLUE))]
    expected, _ = ask(server, CHAT, body_of(CHAT, *messages))
    marked = server.post("/apply-template", messages=messages)["prompt"]
    fixed = marked.replace(server.get("/props")["media_marker"], "<__media__>")

    def complete(string, *files):
        server.play(VOICES["qwen3"].reply("Fine."))
        prompt = {"prompt_string": string, "multimodal_data": list(map(to_base64, files))}
        return server.request("POST", "/completion", {"prompt": prompt})

    for string in marked, fixed:
        status, reply = complete(string, RED, BLUE)
        assert status == 200 and server.turns[0].prompt == expected
        assert "<img></img>and<img></img>" in reply["prompt"]
    for files, cause in [
        ([RED], "1 images, but 'prompt_string' has 2 markers"),
        ([RED, b"no"], "multimodal_data[1]: the file is in no known format"),
        ([RED, damaged_png()], "the PNG file is damaged"),
        ([RED] * 1025, "the limit of 1024 images"),
    ]:
        status, reply = complete(marked, *files)
        assert status == 400 and cause in reply["error"]["message"]


def test_a_stored_response_keeps_its_images(server):
    server.play(VOICES["qwen3"].reply("Fine."))
    first = server.post(RESPONSES, input=[user(image(RESPONSES, RED))])
    body = {"previous_response_id": first["id"], "input": [user(image(RESPONSES, BLUE))]}
    assert seen(BLUE) in ask(server, RESPONSES, body)[0] and seen(RED) in server.turns[0].cached


def test_the_next_prompt_is_computed_ahead_past_an_image():
    with ScriptedServer(settings_of("qwen3", sees=True) | {"precomputes": True}) as server:
        answer = "Fine." * 50
        server.play(VOICES["qwen3"].reply(answer, thought="Hm."), VOICES["qwen3"].reply("Yes."))
        messages = [user(image(CHAT, RED))]
        server.post(CHAT, messages=messages)
        server.wait_for_log("images 1")  # by when the forecast has been given
        wait_for(lambda: metric(server, "forecasts_pending") == 0, "the forecast")
        server.post(CHAT, messages=[*messages, REPLY | {"content": answer}, user()])
        assert seen(RED) in server.turns[1].cached and answer in server.turns[1].cached


@wide
def test_truncation_counts_images_and_so_cuts_seldom(scripted):
    server, items, n_cuts = scripted(sees=True, context=1024), [], 0
    for seed in range(30):
        items += [user(*[image(RESPONSES, saved(noise(seed=seed)))] * 6)]
        ask(server, RESPONSES, {"input": items, "truncation": "auto", "store": False})
        n_cuts += server.turns[0].n_computed > 200
        items += [REPLY]
    assert 1 <= n_cuts <= 5


@pytest.mark.heavy
def test_past_the_limit_of_images_the_oldest_go_half_at_a_time(server):
    def count_left_out(n_images):
        prompt, dropped = ask(server, CHAT, body_of(CHAT, user(*[image(CHAT, RED)] * n_images)))
        n_left_out = prompt.count("has been left out")
        assert prompt.count(seen(RED)) == n_images - n_left_out
        assert ("left out" in (dropped or "")) == (n_left_out > 0)
        return n_left_out

    assert list(map(count_left_out, [1024, 1025, 1536, 1537])) == [0, 512, 512, 1024]


def padded(file, n_mib):
    return file[:-12] + struct.pack(">I4s", n_mib << 20, b"paDd") + b"\xff" * ((n_mib << 20) + 4)


@pytest.mark.heavy
def test_past_the_limit_of_a_body_the_oldest_images_go(server):
    def left_out(path, n_images, encoding=None):
        data = to_base64(padded(RED, 15)).encode()  # 20 MiB
        quoted = json.dumps(image(path, "iVBORw0K" + "A" * 4096))
        block = image(path, "@" if path == MESSAGES else "data:image/png;base64,@")
        body = json.dumps(body_of(path, user(text(quoted), *[block] * n_images)) | {"store": False})
        body = body.encode().replace(b"@", data)
        server.play(VOICES["qwen3"].reply("Fine."))
        sent = zstandard.compress(body, 1) if encoding else body
        response = server.fetch("POST", path, sent, {"Content-Encoding": encoding or "identity"})
        prompt = server.turns[0].prompt
        assert "left out" in response.getheader("Lockstep-Dropped") and quoted in prompt
        assert f"]{seen(RED) * (n_images - prompt.count('left out'))}<|im_end|>" in prompt
        return prompt.count("left out")

    assert [left_out(MESSAGES, 7), left_out(RESPONSES, 10, "zstd")] == [4, 4]
    status, reply = server.request("POST", CHAT, b'{"data": "' + b"A" * (129 << 20))
    assert status == 413 and "128 MiB" in reply["error"]["message"]


@wide
def test_a_chain_of_stored_responses_outlives_its_store(server):
    body, counts = {"input": [user(image(RESPONSES, padded(BLUE, 10)))]}, []
    for _ in range(6):
        server.play(VOICES["qwen3"].reply("Fine."))
        body["previous_response_id"] = server.post(RESPONSES, body)["id"]
        counts.append(server.turns[0].prompt.count(seen(BLUE)))
    assert counts == [1, 2, 3, 1, 2, 3]
