"""llama-server's own /completion."""

import math
import struct

import pytest
from support.server import Server

PROMPT = "The lighthouse keeper counted the ships"
REQUEST = {"prompt": PROMPT, "n_predict": 24, "seed": 7, "ignore_eos": True, "return_tokens": True}
END = 2


def complete(server, **fields):
    return server.post("/completion", REQUEST, **fields)


def test_a_reply_has_its_text_tokens_and_counts(server, tokenizer):
    reply = complete(server, cache_prompt=False)
    n_prompt = len(tokenizer.encode(PROMPT))
    assert reply["content"] == tokenizer.decode(reply["tokens"])
    assert len(reply["tokens"]) == reply["tokens_predicted"] == 24
    assert (reply["stop"], reply["stop_type"], reply["truncated"]) == (True, "limit", False)
    assert (reply["prompt"], reply["tokens_evaluated"]) == (PROMPT, n_prompt)
    assert reply["generation_settings"]["seed"] == 7
    timings = reply["timings"]
    assert (timings["cache_n"], timings["prompt_n"], timings["predicted_n"]) == (0, n_prompt, 24)
    assert 0 < timings["model_ms"] <= timings["prompt_ms"] + timings["predicted_ms"]
    assert complete(server, return_tokens=False)["tokens"] == []
    assert server.post("/completions", REQUEST)["tokens"] == reply["tokens"]


def test_text_ids_and_mixed_prompts_agree(server, tokenizer):
    head, tail = "The lighthouse", " keeper counted the ships"
    prompts = [tokenizer.encode(PROMPT).ids, [head, *tokenizer.encode(tail).ids], [PROMPT]]
    for prompt in prompts:
        assert complete(server, prompt=prompt)["tokens"] == complete(server)["tokens"]


def test_lists_of_prompts_and_choices_give_a_list(server):
    replies = complete(server, prompt=["Hello", [40, 41]], n=2)
    assert [reply["index"] for reply in replies] == [0, 1, 2, 3]
    assert replies[0]["tokens"] == complete(server, prompt="Hello")["tokens"]
    assert replies[2]["tokens"] == complete(server, prompt=[40, 41])["tokens"]
    assert len({tuple(reply["tokens"]) for reply in replies}) == 4


def test_choices_share_the_work_of_their_prompt(server):
    replies = complete(server, prompt=list(range(500, 100, -1)), n=3)
    assert [reply["timings"]["prompt_n"] for reply in replies] == [400, 1, 1]


@pytest.mark.parametrize("fields", [{}, {"stop": ["e never occurs", "tt"]}, {"n_predict": 0}])
def test_streamed_equals_whole(server, fields):
    whole = complete(server, n_probs=3, **fields)
    *parts, last = server.stream("/completion", REQUEST, n_probs=3, **fields)
    assert "".join(part["content"] for part in parts) == whole["content"]
    assert [token for part in parts for token in part["tokens"]] == whole["tokens"]
    probabilities = [p for part in parts for p in part.get("completion_probabilities", [])]
    assert probabilities == whole.get("completion_probabilities", [])
    assert not any(part["stop"] for part in parts)
    assert (last["stop"], last["content"], last["stop_type"]) == (True, "", whole["stop_type"])


def test_text_held_for_a_stop_string_comes_out_at_the_end(server, tokenizer):
    only_x = {"logit_bias": [[tokenizer.token_to_id("x"), 100]], "n_predict": 3, "stop": "xxxx"}
    assert complete(server, **only_x)["content"] == "xxx"
    events = server.stream("/completion", REQUEST, **only_x)
    assert [event["content"] for event in events] == ["", "", "", "xxx", ""]


def test_a_stop_string_ends_the_reply_and_is_left_out(server):
    text = complete(server)["content"]
    word = next(text[i : i + 2] for i in range(5, len(text)) if text[i : i + 2].isascii())
    reply = complete(server, stop=["", "never occurs", word])
    assert reply["content"] == text[: text.index(word)]
    assert (reply["stop_type"], reply["stopping_word"]) == ("word", word)


def test_the_end_token_ends_the_reply_unless_it_is_ignored(server):
    reply = complete(server, logit_bias=[[END, 100]], ignore_eos=False)
    assert (reply["content"], reply["tokens"], reply["stop_type"]) == ("", [END], "eos")
    assert END not in complete(server, logit_bias=[[END, 100]])["tokens"]


def test_every_form_of_logit_bias(server, tokenizer):
    x = tokenizer.token_to_id("x")
    for bias in [[x, 100]], [["x", 100.0]], {str(x): 100}, {"x": 100}:
        assert complete(server, logit_bias=bias)["content"] == "x" * 24
    best = complete(server, temperature=0)["tokens"][0]
    for ban in [[best, False]], {str(best): False}:
        assert best not in complete(server, temperature=0, logit_bias=ban)["tokens"]


def test_probabilities_are_the_raw_softmax_in_exact_floats(server):
    (entry,) = complete(server, n_predict=1, n_probs=10**6, temperature=2, logit_bias=[[50, 100]])[
        "completion_probabilities"
    ]
    logprobs = [top["logprob"] for top in entry["top_logprobs"]]
    assert len(logprobs) == 512 and logprobs == sorted(logprobs, reverse=True)
    assert sum(map(math.exp, logprobs)) == pytest.approx(1, abs=1e-4)
    assert all(struct.unpack("f", struct.pack("f", x))[0] == x for x in logprobs)
    (same,) = [top for top in entry["top_logprobs"] if top["id"] == 50]
    assert entry == same | {"top_logprobs": entry["top_logprobs"]}
    assert bytes(entry["bytes"]).decode() == entry["token"]


def test_the_cache_is_reused_only_when_allowed(server):
    prompt = list(range(100, 200))
    replies = [complete(server, prompt=prompt, cache_prompt=use) for use in (True, True, False)]
    counts = [(reply["timings"]["cache_n"], reply["timings"]["prompt_n"]) for reply in replies]
    assert counts == [(0, 100), (99, 1), (0, 100)]
    assert replies[0]["tokens"] == replies[1]["tokens"] == replies[2]["tokens"]


def test_a_full_context_ends_the_reply(server):
    reply = complete(server, prompt=[9] * 1020, n_predict=-1)
    assert (reply["stop_type"], reply["truncated"]) == ("limit", True)
    assert 4 <= reply["tokens_predicted"] <= 5


def test_a_random_seed_is_reported_and_replays(server):
    first, second = complete(server, seed=-1), complete(server, seed=2**32 - 1)
    assert first["tokens"] != second["tokens"]
    assert complete(server, seed=first["generation_settings"]["seed"])["tokens"] == first["tokens"]


def test_progress_is_streamed_on_request(model):
    with Server("-m", model, "-t", 1, "-b", 64, "-ub", 16) as server:
        events = server.stream("/completion", REQUEST, prompt=[9] * 200, return_progress=True)
        steps = [event["prompt_progress"] for event in events if "prompt_progress" in event]
        processed = [step["processed"] for step in steps]
        assert steps and all((step["total"], step["cache"]) == (200, 0) for step in steps)
        assert processed == sorted(processed) and all(n % 16 == 0 or n == 200 for n in processed)
        assert not any("prompt_progress" in e for e in server.stream("/completion", REQUEST))


def test_drafts_are_counted_and_change_nothing(model):
    cycle = {"prompt": [50] * 40, "logit_bias": [[50, 100]]}
    with Server("-m", model, "-t", 1, "--no-spec-dm-adaptive", "--draft-max", 4) as server:
        drafted = complete(server, **cycle)
    with Server("-m", model, "-t", 1, "--spec-type", "none") as server:
        plain = complete(server, **cycle)
    assert drafted["tokens"] == plain["tokens"]
    assert drafted["timings"]["draft_n"] >= drafted["timings"]["draft_n_accepted"] > 0
    assert "draft_n" not in plain["timings"]


def test_flags_are_defaults_that_a_request_overrides(model):
    flags = ["-n", 5, "--temp", 0.5, "--top_k", 3, "--seed", 11, "-l", "50+100", "--ignore-eos"]
    with Server("-m", model, "-t", 1, *flags) as server:
        reply = server.post("/completion", prompt="a", return_tokens=True, n_predict=-1)
        assert reply["tokens"] == [50] * 5
        settings = reply["generation_settings"]
        assert (settings["temperature"], settings["top_k"], settings["seed"]) == (0.5, 3, 11)
        reply = server.post("/completion", REQUEST, logit_bias=[], temperature=1)
        assert len(reply["tokens"]) == 24 and set(reply["tokens"]) != {50}
        assert reply["generation_settings"]["temperature"] == 1


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", "/v1/chat/completions"])
@pytest.mark.parametrize(
    "constraint",
    [
        {"grammar": 'root ::= "\\"yes\\"" | "\\"no\\""'},
        {"json_schema": {"enum": ["yes", "no"]}},
        {"response_format": {"type": "json_object", "schema": {"enum": ["yes", "no"]}}},
    ],
    ids=lambda constraint: next(iter(constraint)),
)
def test_a_constraint_binds_the_reply(server, path, constraint):
    messages = [{"role": "user", "content": "Hi"}]
    reply = server.post(path, constraint, prompt="Hi", messages=messages, seed=1, max_tokens=99)
    result = reply.get("choices", [reply])[0]
    text = result.get("text") or result.get("message", result)["content"]
    assert text.strip() in ('"yes"', '"no"')


def test_a_lazy_grammar_starts_at_its_trigger(scripted):
    server = scripted()
    server.play("Free text, then CALL(no)")
    lazy = {"grammar_lazy": True, "grammar_triggers": [{"type": 1, "value": " CALL"}]}
    reply = server.post("/completion", lazy, prompt="Hi", grammar='root ::= " CALL(yes)"')
    assert reply["content"] == "Free text, then CALL(yes)"


def test_a_request_may_limit_its_drafts(model):
    body = {"prompt": "a a a a a", "logit_bias": [[" a", 100]], "n_predict": 40}
    with Server("-m", model, "-t", 1, "--no-spec-dm-adaptive") as server:
        limits = {}, {"speculative.n_max": 1}, {"speculative": {"n_max": 0}}
        free, short, off = (server.post("/completion", body | limit) for limit in limits)
        drafters = server.post("/completion", body, return_drafters=True)["drafters"]
    assert free["content"] == short["content"] == off["content"]
    assert free["timings"]["draft_n_accepted"] > 20 >= short["timings"]["draft_n_accepted"] > 0
    assert "draft_n" not in off["timings"]
    assert len(drafters) == 40 and drafters[0] is None and sum(map(bool, drafters)) > 20
