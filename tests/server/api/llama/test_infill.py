"""/infill lays out its prompt as llama-server does, and fits it to the context."""

import pytest

FILES = [{"filename": "a.py", "text": "import os\n"}, {"text": "x = 1\n"}]


def test_the_layout(scripted):
    server = scripted()
    server.play("urn a<|file_sep|>never")
    reply = server.post(
        "/infill",
        input_prefix="def f(a):\n",
        prompt="  ret",
        input_suffix="\n# <|im_end|>",
        input_extra=FILES,
    )
    assert (reply["content"], reply["stop_type"], reply["truncated"]) == ("urn a", "eos", False)
    assert server.turns[0].prompt == (
        "<|repo_name|>myproject\n<|file_sep|>a.py\nimport os\n<|file_sep|>tmp\nx = 1\n"
        "<|file_sep|>filename\n<|fim_prefix|>def f(a):\n  ret"
        "<|fim_suffix|>\n# <|im_end|><|fim_middle|>"
    )


def test_what_lies_furthest_from_the_gap_is_left_out(scripted):
    server = scripted(context=512, heartbeat_seconds=0.02)
    server.play("x")
    prefix, suffix = "far" + " a" * 900 + " near", " close" + " b" * 900 + " away"
    body = {"input_prefix": prefix, "input_suffix": suffix, "input_extra": FILES, "n_predict": 8}
    assert server.post("/infill", body)["truncated"]
    prompt = "<|fim_prefix|>" + " a" * 374 + " near<|fim_suffix|> close" + " b" * 124
    assert server.turns[0].prompt == prompt + "<|fim_middle|>"
    server.play("x")
    body |= {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": prefix}]}
    assert server.stream("/infill", body)[-1]["truncated"]


def test_a_model_without_the_tokens_is_refused(scripted):
    body = {"input_prefix": "a", "input_suffix": "b"}
    status, reply = scripted("llama3").request("POST", "/infill", body)
    assert (status, reply["error"]["type"]) == (400, "not_supported_error")
    assert "<|fim_prefix|>" in reply["error"]["message"]


def test_an_editor_can_cut_the_reply_short(scripted):
    server = scripted()
    body = {"input_prefix": "if a:\n    ", "input_suffix": ""}
    server.play(*["b()\n    c()\n  d()\ne()"] * 2, " b" * 200 + "\n" + " c" * 9)
    whole = server.post("/infill", body, n_indent=4)
    assert (whole["content"], whole["stop_type"]) == ("b()\n    c()\n  ", "limit")
    chunks = server.stream("/infill", body, n_indent=2)
    assert "".join(chunk["content"] for chunk in chunks) == "b()\n    c()\n  d()\n"
    assert server.post("/infill", body, t_max_predict_ms=1)["content"] == " b" * 200 + "\n"


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_completion_with_a_suffix_fills_the_gap(scripted):
    server = scripted()
    server.play(*["b<|file_sep|>never"] * 4)
    server.post("/infill", input_prefix="a", input_suffix="c")
    with server.openai() as client:
        create = client.completions.create
        assert create(model="m", prompt="a", suffix="c").choices[0].text == "b"
        assert len(create(model="m", prompt=["a", "a"], suffix="c").choices) == 2
    assert [turn.prompt for turn in server.turns] == [server.turns[0].prompt] * 4
    status, reply = scripted("llama3").request(
        "POST", "/v1/completions", {"prompt": "a", "suffix": "c"}
    )
    assert status == 400 and "'suffix'" in reply["error"]["message"]
