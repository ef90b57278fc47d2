"""The official SDKs complete tool loops in each protocol and each family's syntax."""

import json

import jsonschema
import pytest
from support.places import hub_folder
from support.protocols import CLIENTS
from support.server import Server
from support.voices import VOICES, each_family

TOOLS = {
    "write": {
        "type": "object",
        "properties": {
            "path": {"type": "string"},
            "text": {"type": "string", "maxLength": 524288},
            "mode": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["path", "text"],
    },
    "weather": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
WRITE = (
    "write",
    {"mode": 644, "path": "12", "tags": ["a", "b"], "text": '  if x < 1:\n\tsay("é🦀\\n")\n\n'},
)
PARIS, ROME = (("weather", {"city": city}) for city in ("Paris", "Rome"))
THINK = {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}

each_protocol = pytest.mark.parametrize("protocol", CLIENTS)
each_way = pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])


def without_ids(reply):
    return [call[1:] for call in reply.calls]


def count_tokens(server, text):
    return len(server.post("/tokenize", content=text)["tokens"])


@each_way
@each_protocol
@each_family
def test_a_tool_loop(scripted, family, protocol, is_streamed):
    server, voice = scripted(family), VOICES[family]
    rounds = [[WRITE], [PARIS, ROME] if voice.calls_in_parallel else [PARIS], []]
    server.play(
        *[voice.reply("" if calls else "Sunny.", *calls, thought="Hm.") for calls in rounds]
    )
    fields = THINK if voice.thinks else {}
    with CLIENTS[protocol](server, is_streamed, TOOLS, **fields) as client:
        replies = [client.say(f"A task for {protocol}, {is_streamed}.")]
        for results in ["Written."], ["Warm.", "Hot."]:
            calls = replies[-1].calls
            replies.append(client.give(calls[::-1], results[: len(calls)][::-1]))

    assert [without_ids(reply) for reply in replies] == rounds
    assert [(r.ending, r.text) for r in replies] == [("calls", "")] * 2 + [("stop", "Sunny.")]
    assert [reply.thought.strip() for reply in replies] == ["Hm." if voice.thinks else ""] * 3
    ids = [call[0] for reply in replies for call in reply.calls]
    assert len(set(ids)) == len(ids)
    for reply, turn in zip(replies, server.turns, strict=True):
        assert (reply.n_prompt, reply.n_cached) == (turn.n_cached + turn.n_computed, turn.n_cached)
        assert reply.n_reply == count_tokens(server, turn.reply)
    first, second, third = server.turns
    assert "Written." in second.computed and "Warm." in third.computed
    assert "Hot." not in third.computed.partition("Warm.")[0], "results follow their calls' order"
    assert second.follows(first) and third.follows(second)


@each_way
@each_protocol
def test_a_call_that_is_cut_off_can_be_sent_back(scripted, protocol, is_streamed):
    server, voice = scripted(), VOICES["qwen3"]
    whole = voice.reply("Writing.", WRITE)
    server.play(whole, voice.reply("Sorry."))
    limit = "max_output_tokens" if protocol == "responses" else "max_tokens"
    with CLIENTS[protocol](server, is_streamed, TOOLS) as client:
        cut = client.say("Write.", **{limit: count_tokens(server, whole) - 12})
        assert (cut.ending, cut.text, [c[1] for c in cut.calls]) == (
            "length",
            "Writing.",
            ["write"],
        )
        assert client.give(cut.calls, ["The arguments were not whole."]).text == "Sorry."


@each_protocol
@each_family
def test_a_required_call_is_made_by_a_model_that_would_rather_talk(scripted, family, protocol):
    server = scripted(family)
    off = {"extra_body": {"reasoning_effort": "none", "seed": 1, "temperature": 0}}
    with CLIENTS[protocol](server, True, TOOLS, **off) as client:
        server.play("I would rather not.")
        reply = client.say("Weather?", tool_choice=client.named("weather"))
    assert (reply.ending, reply.text) == ("calls", "")
    assert without_ids(reply)[0] in (PARIS, ROME)


@each_protocol
def test_a_schema_applies_after_reasoning(scripted, protocol):
    server = scripted("qwen3.5")
    server.play(VOICES["qwen3.5"].reply("Rome, I think.", thought="Free text {["))
    with CLIENTS[protocol](server, False, {}) as client:
        reply = client.say("Where?", **client.schema(TOOLS["weather"]))
    assert (reply.thought, reply.ending) == ("Free text {[", "stop")
    jsonschema.validate(json.loads(reply.text), TOOLS["weather"])


@pytest.fixture(scope="module")
def real_server():
    with Server("-m", hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), "-c", 2048) as server:
        yield server


@pytest.mark.heavy
@each_way
@each_protocol
def test_a_tool_loop_on_real_weights(real_server, protocol, is_streamed):
    tools = {"weather": TOOLS["weather"]}
    greedy = {"extra_body": {"temperature": 0, "n_predict": 60, "parallel_tool_calls": False}}
    with CLIENTS[protocol](real_server, is_streamed, tools, **greedy) as client:
        first = client.say("What is the weather in Rome?", tool_choice=client.REQUIRED)
        assert (first.ending, without_ids(first)) == ("calls", [ROME])
        none = {"type": "none"} if protocol == "messages" else "none"
        second = client.give(first.calls, ["Rome: snowing, 3 degrees"], tool_choice=none)
    assert "snow" in second.text and not second.calls
