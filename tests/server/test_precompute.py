"""While the user reads or a tool runs, the server computes what the template will rewrite."""

import datetime
import random
import re

import pytest
from minimal_model import model_path, prose
from support.protocols import CLIENTS
from support.scripted import ScriptedServer, settings_of
from support.server import Server, wait_for
from support.voices import VOICES, each_family

TOOLS = {"read": {"type": "object", "properties": {"path": {"type": "string"}}}}
THINK = {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}
RESULT = "A line of the file. " * 30
QUESTION = "And what about the tests?"


def scripted(family, **more):
    return ScriptedServer(settings_of(family) | {"precomputes": True} | more)


def pause(server):
    def is_idle():
        metrics = server.fetch("GET", "/metrics").body.decode()
        return re.search(r"^lockstep:forecasts_pending 0$", metrics, re.MULTILINE)

    # A client may have its whole stream before the request ends, with its forecast and its line.
    n_requests = len(getattr(server, "turns", []))
    wait_for(lambda: len(re.findall(r"POST /v1/\S+ 200", server.log())) >= n_requests, "the log")
    wait_for(is_idle, "the forecasts")


def assert_computes_only(turn, text):
    before, found, after = turn.computed.partition(text)
    assert found and len(before) < 60 and len(after) < 80, turn.computed


@pytest.mark.parametrize("protocol", CLIENTS)
@each_family
def test_after_a_pause_the_next_question_computes_only_itself(family, protocol):
    voice = VOICES[family]
    calls = [voice.reply("", ("read", {"path": f"{n}.c"}), thought="I should read.") for n in "abc"]
    with scripted(family) as server:
        server.play(
            *calls, *[voice.reply("It is all in order, as far as I see.", thought="So.")] * 2
        )
        with CLIENTS[protocol](server, True, TOOLS, **(THINK if voice.thinks else {})) as client:
            reply = client.say("Read the code.")
            while reply.calls:
                pause(server)
                reply = client.give(reply.calls, [RESULT])
                assert "path" not in server.turns[-1].computed
            pause(server)
            client.say(QUESTION)
        assert len(server.turns) == 5
        assert_computes_only(server.turns[-1], QUESTION)


def test_a_call_that_the_template_spells_otherwise_is_computed_while_the_tool_runs():
    path = "a/long/way/down/to/the/file.c"
    call = f'<tool_call>\n{{"name": "read", "arguments": {{"path":"{path}"}}}}\n</tool_call>'
    with scripted("qwen3") as server:
        server.play(f"<think>\nHm.\n</think>\n\n{call}<|im_end|>", "Done.<|im_end|>")
        with CLIENTS["chat"](server, False, TOOLS, **THINK) as client:
            reply = client.say("Read it.")
            pause(server)
            client.give(reply.calls, [RESULT])
        assert_computes_only(server.turns[-1], RESULT)
        assert path in server.turns[-1].cached


@pytest.mark.heavy
def test_a_prompt_with_the_date_is_computed_again_at_midnight(monkeypatch):
    voice = VOICES["gpt-oss"]
    # A time zone in which the day ends in five seconds.
    now = datetime.datetime.now(datetime.UTC)
    seconds = (now.hour * 3600 + now.minute * 60 + now.second + 5) % 86400
    monkeypatch.setenv("TZ", f"AAA{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}")
    with scripted("gpt-oss") as server:
        server.play(*[voice.reply("It is in order, as far as I can see.", thought="So.")] * 2)
        with CLIENTS["chat"](server, False, TOOLS) as client:
            client.say(RESULT * 8)
            if datetime.datetime.now(datetime.UTC) - now > datetime.timedelta(seconds=4):
                pytest.skip("the first reply came too close to midnight")
            server.wait_for_log(r"computed \d{4} tokens ahead")
            client.say(QUESTION)
        dates = [re.search(r"Current date: (\S+)", turn.prompt)[1] for turn in server.turns]
        assert dates[0] < dates[1]
        assert_computes_only(server.turns[-1], QUESTION)


@pytest.mark.parametrize("kind", ["recurrent", "windowed"])
def test_it_is_on_by_default_and_changes_no_bit(kind, tmp_path):
    rng = random.Random(1)
    history = [{"role": "user", "content": prose(rng, 50)}]
    for _ in range(3):
        history += [{"role": "assistant", "content": "", "reasoning_content": prose(rng, 50)}]
        history += [{"role": "tool", "content": prose(rng, 200), "tool_call_id": "call"}]

    def last_reply(*flags):
        fields = {"max_tokens": 8, "seed": 1, "logprobs": True}
        with Server("-m", model_path(kind, tmp_path), "-t", 1, *flags) as server:
            first = server.post("/v1/chat/completions", fields, messages=history)
            pause(server)
            more = [first["choices"][0]["message"], {"role": "user", "content": "the end"}]
            return server.post("/v1/chat/completions", fields, messages=history + more)

    ahead, plain = last_reply(), last_reply("--no-precompute")
    assert ahead["timings"]["prompt_n"] < 40 < 600 < plain["timings"]["prompt_n"]
    assert ahead["choices"] == plain["choices"]
