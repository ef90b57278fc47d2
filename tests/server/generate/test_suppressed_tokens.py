"""The tokens that a model's files ban from its replies."""

import json

import gguf
import pytest
from support.model_tools import convert, edited_model, rewrite_gguf, run
from support.places import LOCKSTEP
from support.server import Server
from support.tiny_models import N_TOKENS, tiny_model

KEY = "tokenizer.ggml.suppress_tokens"
TYPES = gguf.GGUFValueType


def suppressing(ids, tmp_path):
    folder = edited_model("qwen3", tmp_path)
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": ids}))
    return folder


def first_token(server, **fields):
    fields = {"prompt": "Hello", "n_predict": 1, "temperature": 0, "n_probs": 3} | fields
    return server.post("/completion", **fields)["completion_probabilities"][0]


def messages(model, status):
    command = [LOCKSTEP, "run", "-m", model, "-p", "Hello", "-n", 1, "-t", 1]
    return run(*command, status=status).stderr.decode()


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_no_request_draws_a_suppressed_token(form, tmp_path):
    with Server("-m", tiny_model("qwen3"), "-t", 1) as server:
        raw = first_token(server)["top_logprobs"]
    best, second, third = (entry["id"] for entry in raw)
    model = suppressing([best, best], tmp_path)
    if form == "gguf":
        model = convert(model, tmp_path / "model.gguf")
        field = gguf.GGUFReader(model).fields[KEY]
        assert (field.contents(), field.types) == ([best, best], [TYPES.ARRAY, TYPES.INT32])

    with Server("-m", model, "-t", 1) as server:
        drawn = first_token(server)
        assert (drawn["id"], drawn["top_logprobs"]) == (second, raw)
        assert first_token(server, logit_bias=[])["id"] == second
        assert first_token(server, logit_bias=[[best, 100]], temperature=1)["id"] != best
        assert first_token(server, logit_bias=[[second, False]])["id"] == third

        either = f"root ::= <[{best}]> | <[{third}]>"
        assert first_token(server, grammar=either, logit_bias=[[third, False]])["id"] == third
        assert first_token(server, grammar=f"root ::= <[{best}]>")["id"] == best


def test_ids_outside_the_vocabulary_get_one_warning(tmp_path):
    log = messages(suppressing([5, N_TOKENS, -1], tmp_path), 0)
    assert log.count("suppress_tokens") == 1 and f"suppress_tokens has {N_TOKENS}, but" in log


@pytest.mark.parametrize("ids", [None, []])
def test_a_folder_may_suppress_nothing(ids, tmp_path):
    path = convert(suppressing(ids, tmp_path), tmp_path / "model.gguf")
    assert KEY not in gguf.GGUFReader(path).fields


@pytest.mark.parametrize("ids", [5, ["5"], [1.5], [1 << 40], {"5": 5}])
def test_a_folder_with_something_else_than_ids_is_refused(ids, tmp_path):
    assert "generation_config.json: suppress_tokens is not" in messages(
        suppressing(ids, tmp_path), 1
    )


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ((5, TYPES.INT32), "not an array"),
        ((["5"], TYPES.ARRAY, TYPES.STRING), "not a token id"),
        ((list(range(N_TOKENS)), TYPES.ARRAY, TYPES.INT32), f"bans all {N_TOKENS} tokens"),
    ],
)
def test_a_gguf_with_an_unusable_list_is_refused(ids, cause, tmp_path):
    source = convert(tiny_model("qwen3"), tmp_path / "source.gguf", "F32")
    log = messages(rewrite_gguf(source, tmp_path / "bad.gguf", {KEY: ids}), 1)
    assert "bad.gguf" in log and KEY in log and cause in log
