"""The OpenAI routes, through the official SDK."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support.places import hub_folder
from support.server import Server
from support.voices import VOICES

# The SDK warns of its own text completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello!"}]
SETTINGS = {"model": "any", "max_tokens": 20, "seed": 3, "extra_body": {"ignore_eos": True}}


def chat(client, **fields):
    return client.chat.completions.create(**{"messages": MESSAGES} | SETTINGS | fields)


def complete(client, **fields):
    return client.completions.create(**{"prompt": "The keeper"} | SETTINGS | fields)


def test_chat_is_a_completion_of_the_rendered_template(server, client, tokenizer):
    prompt = server.post("/apply-template", messages=MESSAGES)["prompt"]
    reply = chat(client)
    (choice,) = reply.choices
    assert choice.message.content == complete(client, prompt=prompt).choices[0].text
    assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
    assert choice.logprobs is None and reply.model == "tiny"
    n_prompt = len(tokenizer.encode(prompt))
    usage = chat(client).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (n_prompt, 20)
    assert usage.total_tokens == n_prompt + 20
    assert usage.prompt_tokens_details.cached_tokens == n_prompt - 1


def test_replies_pass_the_sdks_strict_validation(server):
    request = {"messages": MESSAGES, "max_tokens": 4, "logprobs": True, "top_logprobs": 2}
    ChatCompletion.model_validate(server.post("/chat/completions", request))
    Completion.model_validate(server.post("/v1/completions", prompt="a", max_tokens=4, logprobs=2))
    *chunks, done = server.stream(
        "/v1/chat/completions", request, stream_options={"include_usage": True}
    )
    assert done == "[DONE]"
    assert len({ChatCompletionChunk.model_validate(chunk).id for chunk in chunks}) == 1


def test_streamed_chat_equals_whole(client):
    fields = {"n": 3, "logprobs": True, "top_logprobs": 2}
    whole = chat(client, **fields)
    with client.chat.completions.stream(
        messages=MESSAGES, stream_options={"include_usage": True}, **SETTINGS, **fields
    ) as stream:
        stream.until_done()
        joined = stream.current_completion_snapshot
    assert len({choice.message.content for choice in whole.choices}) == 3
    for got, wanted in zip(joined.choices, whole.choices, strict=True):
        assert (got.message.role, got.message.content) == ("assistant", wanted.message.content)
        assert (got.logprobs, got.finish_reason) == (wanted.logprobs, wanted.finish_reason)
    assert joined.usage.completion_tokens == whole.usage.completion_tokens == 60
    assert joined.usage.prompt_tokens == chat(client).usage.prompt_tokens


def test_usage_is_streamed_only_on_request(client):
    assert all(chunk.usage is None and chunk.choices for chunk in chat(client, stream=True))
    *_, last = chat(client, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 20)


def test_chat_logprobs_spell_the_reply(client):
    (choice,) = chat(client, logprobs=True, top_logprobs=3, temperature=0).choices
    content = choice.logprobs.content
    spelled = b"".join(bytes(entry.bytes) for entry in content)
    assert spelled.decode(errors="replace") == choice.message.content
    assert [len(entry.top_logprobs) for entry in content] == [3] * 20
    assert chat(client, logprobs=True).choices[0].logprobs.content[0].top_logprobs == []


def test_finish_reasons_and_limits(client):
    (ended,) = chat(client, logit_bias={"2": 100}, extra_body={}).choices
    assert (ended.message.content, ended.finish_reason) == ("", "stop")
    (stopped,) = chat(client, logit_bias={"x": 100}, stop="xxx").choices
    assert (stopped.message.content, stopped.finish_reason) == ("", "stop")
    assert chat(client, max_completion_tokens=2).usage.completion_tokens == 2


def test_streamed_text_equals_whole_for_a_list_of_prompts(client):
    fields = {"prompt": ["The keeper", "Hello"], "n": 2, "logprobs": 2}
    whole = complete(client, **fields)
    parts = [chunk.choices[0] for chunk in complete(client, stream=True, **fields)]
    assert [choice.index for choice in whole.choices] == [0, 1, 2, 3]
    assert whole.choices[2].text == complete(client, prompt="Hello").choices[0].text
    for choice in whole.choices:
        own = [part for part in parts if part.index == choice.index]
        assert "".join(part.text for part in own) == choice.text
        assert [part.finish_reason for part in own] == [None] * (len(own) - 1) + ["length"]
        for name in "tokens", "token_logprobs", "top_logprobs", "text_offset":
            column = [x for part in own if part.logprobs for x in getattr(part.logprobs, name)]
            assert column == getattr(choice.logprobs, name)
        assert [len(top) for top in choice.logprobs.top_logprobs] == [2] * 20


def test_text_offsets_count_characters(client):
    (choice,) = complete(client, logprobs=0, logit_bias={" the": 100}, max_tokens=3).choices
    assert (choice.logprobs.tokens, choice.logprobs.text_offset) == ([" the"] * 3, [0, 4, 8])


def test_models(client):
    assert [model.id for model in client.models.list()] == ["tiny"]


def test_a_prompt_that_is_too_long_raises(client):
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        chat(client, messages=[{"role": "user", "content": "z" * 2000}], stream=True)


@pytest.mark.heavy
def test_a_real_model_answers():
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": "any", "messages": question, "temperature": 0, "max_tokens": 200}
    with Server("-m", folder, "-c", 512) as server, server.openai() as client:
        (choice,) = client.chat.completions.create(**request).choices
        chunks = list(client.chat.completions.create(stream=True, **request))
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == choice.message.content


def test_each_choice_has_its_own_calls_and_logprobs(scripted):
    server, voice = scripted(), VOICES["qwen3"]
    server.play(*[voice.reply("Yes.", ("add", {"x": 1}), ("add", {"x": 2}), thought="Hm.")] * 4)
    tools = [{"type": "function", "function": {"name": "add"}}]
    request = {"model": "any", "messages": MESSAGES, "tools": tools, "n": 2, "logprobs": True}
    with server.openai() as client:
        whole = client.chat.completions.create(**request)
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(stream=True, **request):
            state.handle_chunk(chunk)
    choices = whole.choices + state.get_final_completion().choices
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 8
    for choice in choices:
        message = choice.message
        assert (message.content, message.reasoning_content) == ("Yes.", "Hm.")
        assert [json.loads(call.function.arguments)["x"] for call in message.tool_calls] == [1, 2]
        assert len(choice.logprobs.content) == whole.usage.completion_tokens // 2
    assert 0 < whole.usage.completion_tokens_details.reasoning_tokens < 20


def test_reasoning_may_stay_in_the_text(scripted):
    server = scripted()
    server.play(VOICES["qwen3"].reply("Yes.", thought="Hm."))
    reply = server.post("/v1/chat/completions", messages=MESSAGES, reasoning_format="none")
    message = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}
    assert reply["choices"][0]["message"] == message
