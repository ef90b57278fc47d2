"""Routes and fields that programs written for llama-server rely on."""

import math

import openai
import pytest
from support.server import Server

NAME = "org/a model:Q8_0"
MESSAGES = [{"role": "user", "content": "Hello"}]
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
ASK = {"prompt": "Hello", "n_predict": 4, "seed": 1, "ignore_eos": True}


@pytest.fixture(scope="module")
def named(model):
    flags = ["-a", f"{NAME},second", "--cors-origins", "localhost"]
    with Server("-m", model, "-t", 1, "-c", 512, *flags) as running:
        yield running


def test_a_model_is_found_by_each_of_its_names(named):
    (listed,) = named.get("/v1/models")["data"]
    assert listed["aliases"] == [NAME, "second"]
    for path in ["org/a%20model:Q8_0", "org%2fa%20model%3AQ8_0", "second"]:
        assert named.get(f"/v1/models/{path}") | {"created": 0} == listed | {"created": 0}
    with named.openai() as client, named.anthropic() as other:
        assert client.models.retrieve(NAME).id == other.models.retrieve(NAME).id == NAME
        with pytest.raises(openai.NotFoundError, match=NAME):
            client.models.retrieve("org")
    for path in ["", "second%00x", "%", "%ff"]:
        assert named.request("GET", f"/v1/models/{path}")[0] == 404


def test_props_say_that_tools_work(server):
    caps = server.get("/props")["chat_template_caps"]
    assert caps["supports_tools"] is caps["supports_tool_calls"] is True


@pytest.mark.parametrize("prefix", ["", "/v1"])
@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/chat/completions", {"messages": MESSAGES, "tools": [TOOL]}, "prompt_tokens"),
        ("/responses", {"input": MESSAGES}, "input_tokens"),
    ],
)
def test_input_tokens_are_those_that_the_request_has(server, prefix, path, body, field):
    n_tokens = server.post(path, body, n_predict=1)["usage"][field]
    counted = server.post(f"{prefix}{path}/input_tokens", body)
    assert counted == {"object": "response.input_tokens", "input_tokens": n_tokens}


def test_a_top_level_enable_thinking_yields_to_the_templates_own(scripted):
    def prompt(**fields):
        return scripted().post("/apply-template", messages=MESSAGES, **fields)["prompt"]

    on, off = (prompt(chat_template_kwargs={"enable_thinking": value}) for value in (True, False))
    assert on != off
    assert (prompt(enable_thinking=True), prompt(enable_thinking=False)) == (on, off)
    assert prompt(enable_thinking=False, chat_template_kwargs={"enable_thinking": True}) == on
    body = {"messages": MESSAGES, "enable_thinking": "no"}
    status, reply = scripted().request("POST", "/apply-template", body)
    assert status == 400 and "'enable_thinking'" in reply["error"]["message"]


def test_response_fields_pick_by_path(server):
    whole = server.post("/completion", ASK)
    paths = ["content", "generation_settings/n_predict", "absent", "content/deeper", ""]
    response = server.fetch("POST", "/completion", ASK | {"response_fields": paths})
    assert response.getheader("Lockstep-Dropped") is None
    expected = {"content": whole["content"], "generation_settings/n_predict": 4}
    assert server.post("/completion", ASK, response_fields=paths) == expected
    *pieces, last = server.stream("/completion", ASK, response_fields=["stop_type"])
    assert "".join(piece["content"] for piece in pieces) == whole["content"]
    assert last == {"stop_type": "limit"}


@pytest.mark.parametrize(("text", "expected"), [("ab", False), (r"a\nb", True)])
def test_has_new_line_is_of_the_whole_reply(server, text, expected):
    body = {"prompt": "One\nTwo", "grammar": f'root ::= "{text}"'}
    assert server.post("/completion", body)["has_new_line"] is expected
    assert server.stream("/completion", body)[-1]["has_new_line"] is expected


def test_the_settings_list_the_biases(server):
    reply = server.post("/completion", ASK, logit_bias=[[5, 1.5], [6, False]])
    expected = [{"token": 5, "bias": 1.5}, {"token": 6, "bias": None}]
    assert reply["generation_settings"]["logit_bias"] == expected


def test_a_prompt_may_be_wrapped_in_an_object(server):
    wrapped = {"prompt_string": ASK["prompt"], "multimodal_data": []}
    expected = server.post("/completion", ASK)["content"]
    replies = server.post("/completion", ASK, prompt=[wrapped, ASK["prompt"]])
    assert [reply["content"] for reply in replies] == [expected] * 2
    for prompt in [wrapped | {"multimodal_data": ["AAAA"]}, {}, {"prompt_string": 1}]:
        assert server.request("POST", "/completion", {"prompt": prompt})[0] == 400


@pytest.mark.parametrize("more", [{}, {"min_keep": 2}], ids=["fused", "step by step"])
def test_probabilities_after_the_sampler_are_those_of_what_is_left(server, more):
    body = ASK | more | {"n_probs": 5, "top_k": 3, "top_p": 1, "min_p": 0, "temperature": 2}
    raw, drawn = (
        server.post("/completion", body, post_sampling_probs=value)["completion_probabilities"]
        for value in (False, True)
    )
    assert [token["id"] for token in drawn] == [token["id"] for token in raw]
    for before, after in zip(raw, drawn, strict=True):
        weights = {top["id"]: math.exp(top["logprob"] / 2) for top in before["top_logprobs"][:3]}
        expected = {key: weight / sum(weights.values()) for key, weight in weights.items()}
        assert [top["id"] for top in after["top_probs"]] == list(expected)
        assert {t["id"]: t["prob"] for t in after["top_probs"]} == pytest.approx(expected, rel=1e-4)
        assert after["prob"] == pytest.approx(expected[after["id"]], rel=1e-4)


def test_a_greedy_draw_is_certain(server):
    reply = server.post("/completion", ASK, n_probs=5, temperature=0, post_sampling_probs=True)
    for token in reply["completion_probabilities"]:
        assert [(top["id"], top["prob"]) for top in token["top_probs"]] == [(token["id"], 1)]


def test_every_delta_has_a_list_of_log_probabilities(server):
    body = {"messages": MESSAGES, "logprobs": True, "grammar": 'root ::= "a b "', "stop": ["b c"]}
    choices = [chunk["choices"][0] for chunk in server.stream("/v1/chat/completions", body)[:-1]]
    deltas = [choice for choice in choices if choice["finish_reason"] is None]
    assert "".join(t["token"] for c in deltas for t in c["logprobs"]["content"]) == "a b "


def test_metrics_count_the_cached_tokens(named):
    n_cached = sum(named.post("/completion", ASK)["timings"]["cache_n"] for _ in range(3))
    text = named.fetch("GET", "/metrics").body.decode()
    assert n_cached > 0 and f"\nllamacpp:prompt_tokens_cached_total {n_cached}\n" in text


@pytest.mark.parametrize("origin", ["http://localhost:3000", "null"])
def test_localhost_among_the_origins_lets_no_other_page_in(named, origin):
    assert named.fetch("GET", "/props", headers={"Origin": origin}).status == 403
    assert named.fetch("GET", "/props", headers={"Origin": named.url}).status == 200
