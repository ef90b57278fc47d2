"""What a request holds reaches the model, is named as dropped, or is refused."""

import base64
from urllib.parse import quote

import pytest
from support.bodies import (
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    ask,
    body_of,
    each_path,
    tool_turn,
    user,
)
from support.server import Server
from support.voices import VOICES, each_family

TEXT = "Café: 5 € ~~~???\n100% <|im_end|>\n"
HOLOGRAM = {"type": "hologram", "data": "SECRET"}
REPLY = {"role": "assistant", "content": "Yes."}


def refusal(server, path, body):
    status, reply = server.request("POST", path, body)
    assert status == 400, reply
    return reply["error"]["message"]


def file_block(path, media_type, data):
    encoded = base64.b64encode(data).decode()
    file = {"filename": "a.txt", "file_data": f"data:{media_type};base64,{encoded}"}
    source = {"type": "base64", "media_type": media_type, "data": encoded}
    return {
        CHAT: {"type": "file", "file": file},
        RESPONSES: {"type": "input_file"} | file,
        MESSAGES: {"type": "document", "title": "a.txt", "source": source},
    }[path]


@each_path
def test_a_text_file_is_read_however_it_was_saved(scripted, path):
    windows = TEXT.replace("\n", "\r\n")
    for media_type, text, data in [
        ("text/plain", TEXT, TEXT.encode()),
        ("Text/Markdown;charset=utf-8", TEXT, windows.encode("utf-8-sig")),
        ("text/csv", TEXT + "🦀", f"\ufeff{windows}🦀".encode("utf-16-le")),
        ("text/csv", TEXT + "🦀", f"\ufeff{TEXT}🦀".encode("utf-16-be")),
        ("text/plain;charset=Windows-1252", TEXT, TEXT.encode("cp1252")),
        ("application/json", TEXT, TEXT.encode()),
        ("video/mp2t", TEXT, TEXT.encode()),
    ]:
        block = file_block(path, media_type, data)
        prompt, dropped = ask(scripted(), path, body_of(path, user(block), *tool_turn(path, block)))
        assert (prompt.count(f"File: a.txt\n{text}"), dropped) == (2, None), media_type


def test_each_way_to_hold_a_file(scripted):
    url = f"data:text/plain,{quote(TEXT)}"
    wrapped = base64.encodebytes(TEXT.encode() * 3 + b"a").decode().rstrip("=\n")
    inner = [{"type": "text", "text": TEXT}]
    for path, block in [
        (CHAT, {"type": "file", "file": {"file_data": wrapped}}),
        (CHAT, {"type": "image_url", "image_url": {"url": url}}),
        (RESPONSES, {"type": "input_file", "file_url": url}),
        (MESSAGES, {"type": "document", "source": {"type": "url", "url": url}}),
        (MESSAGES, {"type": "document", "source": {"type": "text", "data": "\ufeff" + TEXT}}),
        (MESSAGES, {"type": "document", "source": {"type": "content", "content": inner}}),
    ]:
        prompt, dropped = ask(scripted(), path, body_of(path, user(block)))
        assert f"user\n{TEXT}" in prompt and dropped is None, block
    block |= {"context": "From 2020"}
    assert "From 2020" in ask(scripted(), MESSAGES, body_of(MESSAGES, user(block)))[0]


@each_path
def test_what_is_not_text_is_named_in_the_header_and_the_log(scripted, path):
    server = scripted()
    for media_type, data in [("application/zip", b"PK\3\4\0SECRET"), ("", b"%PDF-1.4 SECRET")]:
        block, since = file_block(path, media_type, data), len(server.log())
        prompt, dropped = ask(server, path, body_of(path, user(block)) | {"stream": not media_type})
        assert "could not be read" in prompt and "SECRET" not in prompt
        assert dropped == f"content {block['type']}"
        server.wait_for_log(dropped, since)
    block = file_block(path, "text/plain", b"caf\xe9 au lait")
    prompt, dropped = ask(server, path, body_of(path, user(block)))
    assert "caf\ufffd au lait" in prompt and "not UTF-8" in dropped


@each_path
def test_a_senseless_part_is_refused_only_in_the_newest_message(scripted, path):
    server = scripted()
    broken = {"type": "input_file", "file_data": "data:text/plain;base64,not*base64"}
    for block, cause in (HOLOGRAM, "'hologram'"), (broken, "not base64"):
        reminder = {"role": "system", "content": "Mind."}
        for messages in [user(block)], [user(block), reminder], [user(), *tool_turn(path, block)]:
            assert cause in refusal(server, path, body_of(path, *messages))
            prompt, dropped = ask(server, path, body_of(path, *messages, user()))
            assert "could not be read" in prompt and dropped == f"content {block['type']}"


def test_items_that_cannot_be_read(scripted):
    assert "'hologram'" in refusal(scripted(), RESPONSES, {"input": [user(), HOLOGRAM]})
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "SECRET"}
    items = [user(), sealed, HOLOGRAM, user(), {"type": "web_search_call"}]
    _, dropped = ask(scripted(), RESPONSES, {"input": items})
    assert dropped == "item reasoning, item hologram, item web_search_call"


@pytest.mark.parametrize("path", [*PATHS, "/v1/completions", "/completion", "/infill"])
def test_fields_of_other_servers(scripted, path):
    server = scripted()
    body = body_of(path, user()) | {"prompt": "a", "input_prefix": "", "input_suffix": ""}
    if path == RESPONSES:
        del body["prompt"]
    assert "lora[0]" in refusal(server, path, body | {"lora": [{"id": 0, "scale": 0.5}]})
    assert "'guided_regex'" in refusal(server, path, body | {"guided_regex": "a+"})
    neutral = {"lora": [], "tfs_z": 1, "adaptive_target": -1, "repetition_penalty": 1.0}
    assert ask(server, path, body | neutral)[1] is None
    assert ask(server, path, body | {"repetition_penalty": 1.1})[1] == "field repetition_penalty"


def test_a_lazy_grammar_is_not_taken_for_an_eager_one(scripted):
    body = body_of(CHAT, user()) | {"grammar": 'root ::= "a"', "grammar_lazy": True}
    assert "'grammar_lazy'" in refusal(scripted(), CHAT, body)


@each_family
def test_a_message_of_an_unknown_role_is_shown_or_refused(scripted, family):
    body = body_of(CHAT, user(), REPLY, {"role": "Human", "content": "Remember me."})
    status, reply = scripted(family).request("POST", "/apply-template", body)
    assert (
        "Remember me." in reply["prompt"] if status == 200 else "role" in reply["error"]["message"]
    )


def test_a_lone_message_in_the_tags_of_a_result_is_answered(scripted):
    wrapped = {"role": "user", "content": "<tool_response>\n42\n</tool_response>"}
    first, second = (
        scripted("qwen3.5").post("/apply-template", messages=messages)["prompt"]
        for messages in ([wrapped], [wrapped, REPLY, user()])
    )
    assert wrapped["content"] in first and second.startswith(first[: first.index("assistant")])


@pytest.mark.parametrize(
    ("flags", "n_usable"),
    [
        ("-c 2048", 2048),
        ("-c 20000", 4096),
        ("-c 20000 --rope-scaling yarn --rope-scale 2", 8192),
        ("-c 20000 --rope-scale 3 --yarn-orig-ctx 4096", 12288),
    ],
)
def test_no_more_context_is_advertised_than_the_model_can_use(model, flags, n_usable):
    with Server("-m", model, "-t", 1, *flags.split()) as server:
        (entry,) = server.get("/v1/models")["data"]
        assert entry["meta"]["n_ctx"] == entry["max_input_tokens"] == n_usable
        assert server.get("/props")["default_generation_settings"]["n_ctx"] == n_usable
        server.wait_for_log(f"tell agents: +{n_usable} tokens")


@pytest.mark.parametrize(
    ("fields", "is_read", "dropped"),
    [
        ({"reasoning_details": [{"text": "Hm"}, {"text": "m."}]}, True, None),
        ({"reasoning_details": [{"summary": "Hmm."}], "reasoning_content": ""}, True, None),
        ({"thinking_blocks": [{"type": "thinking", "thinking": "Hmm."}]}, True, None),
        ({"thinking_blocks": [{"thinking": "Hmm."}], "reasoning": "Hmm."}, True, None),
        ({"reasoning_details": [{"data": "Hmm."}]}, False, "content reasoning_details"),
    ],
)
def test_a_gateways_reasoning_reaches_the_model_once(scripted, fields, is_read, dropped):
    call, result = tool_turn(CHAT, {"type": "text", "text": "ok"})
    prompt, named = ask(scripted(), CHAT, body_of(CHAT, user(), call | fields, result))
    assert (prompt.count("Hmm."), named) == (is_read, dropped)


def test_images_addresses_and_a_formats_description_are_named(scripted):
    server = scripted()
    prompt, named = ask(server, CHAT, body_of(CHAT, user() | {"images": ["AAAA"]}))
    assert "An image was here" in prompt and named == "content images"
    file = {"type": "file", "file": {"file_data": "https://example.com/a.pdf"}}
    prompt, named = ask(server, CHAT, body_of(CHAT, user(file)))
    assert "A document was here" in prompt and named == "content file"
    described = {"description": "A number.", "schema": {"type": "integer"}}
    for path, fields, name in (
        (CHAT, {"response_format": {"json_schema": described}}, "json_schema"),
        (RESPONSES, {"text": {"format": described}}, "text.format"),
    ):
        server.play(VOICES["qwen3"].reply("1"))
        response = server.fetch("POST", path, body_of(path, user()) | fields)
        assert response.getheader("Lockstep-Dropped") == f"field {name}.description"
