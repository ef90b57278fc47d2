"""A GGUF that lacks its template or its split rule, and the flags that the errors name."""

import pytest
from support.model_tools import convert, rewrite_gguf
from support.server import Server

RUN = ["run", "-p", "Hello", "-n", "8", "-s", "1", "--ignore-eos"]
MESSAGES = [{"role": "user", "content": "Hi?"}]


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    return convert(model, tmp_path_factory.mktemp("whole") / "m.gguf", "F32")


@pytest.fixture(scope="module")
def bare(whole):
    return rewrite_gguf(whole, whole.with_name("bare.gguf"), {"tokenizer.chat_template": None})


def test_without_a_template_the_server_completes_and_refuses_chats(bare):
    with Server("-m", bare) as server:
        assert "chat requests are refused" in server.log()
        reply = server.post("/completion", prompt="Hi", n_predict=3, ignore_eos=True)
        assert reply["tokens_predicted"] == 3
        chat = {"messages": MESSAGES, "max_tokens": 3}
        for path, body in [
            ("/v1/chat/completions", chat),
            ("/v1/messages", chat),
            ("/v1/responses", {"input": "Hi?"}),
            ("/apply-template", chat),
        ]:
            response = server.send("POST", path, body).getresponse()
            assert response.status == 400 and b"--chat-template-file" in response.read()
    with Server("-m", bare, "--chat-template", "chatml") as server:
        prompt = server.post("/apply-template", messages=MESSAGES)["prompt"]
        assert prompt == "<|im_start|>user\nHi?<|im_end|>\n<|im_start|>assistant\n"


def test_run_names_flags_that_work(lockstep, model, whole, bare):
    message = lockstep(*RUN, "-m", bare, status=1).stderr
    assert "-no-cnv" in message and "tokenizer_config.json" in message
    given = lockstep(*RUN, "-m", bare, "--chat-template-file", model / "tokenizer_config.json")
    assert given.stdout == lockstep(*RUN, "-m", whole).stdout
    raw = lockstep(*RUN, "-m", bare, "-no-cnv")
    assert raw.stdout == lockstep(*RUN, "-m", whole, "-no-cnv").stdout != given.stdout


@pytest.mark.parametrize("text", ["Entry not found", '{"eos_token": "{{"}', "<!doctype html>"])
def test_a_file_that_is_no_template_is_refused(lockstep, whole, tmp_path, text):
    (tmp_path / "t.jinja").write_text(text)
    flags = ["-m", whole, "--chat-template-file", tmp_path / "t.jinja"]
    assert "t.jinja holds no chat template" in lockstep(*RUN, *flags, status=1).stderr


def test_the_split_rule_can_be_passed(lockstep, whole, tmp_path):
    old = rewrite_gguf(whole, tmp_path / "old.gguf", {"tokenizer.ggml.pre": None})
    flags = ["-m", old, "--override-kv", "tokenizer.ggml.pre=str:gpt-2"]
    assert "--override-kv" in lockstep(*RUN, "-m", old, status=1).stderr
    assert lockstep(*RUN, *flags).stdout == lockstep(*RUN, "-m", whole).stdout
    lockstep("bench", *flags, "-p", 4, "-n", 0, "-r", 1)
