"""Quoted markers, missing ones and other spellings, from the model's tokens to the client."""

from support.families import FAMILIES, IS_WIDE
from support.irregular_replies import LS, TOKEN_BREAK, TOOLS, cases_of, spelled
from support.protocols import CLIENTS
from support.voices import VOICES, each_family

SCHEMAS = {"bash": TOOLS[0]["function"]["parameters"]}


def syntax_of(name):
    return next(family for family in FAMILIES if family.name == VOICES[name].template)


def script(name, reply):
    """Each part is tokenized apart."""
    return (reply + VOICES[name].controls.split()[0]).split(TOKEN_BREAK)


def check(reply, case):
    calls = tuple(call[1:] for call in reply.calls)
    assert (reply.thought, reply.text, calls) == (case.reasoning, case.content, case.calls)
    assert reply.ending == ("calls" if case.calls else "stop"), case.name


@each_family
def test_an_irregular_reply_reaches_the_client(scripted, family):
    """tests/chat has every case, cut in every way. Here they take turns, whole and streamed."""
    server, cases = scripted(family), list(cases_of(syntax_of(family)))
    cases = [c for i, c in enumerate(cases) if IS_WIDE or i % 5 == 0 or TOKEN_BREAK in c.reply]
    # The start of a stop string holds text back from the event of its token.
    stops = {"stop": ["<tool_call>\n!", "<|tool_call>!", "</think>!"]}
    for is_streamed, fields in [(False, {}), (True, stops)]:
        with CLIENTS["chat"](server, is_streamed, SCHEMAS, max_tokens=600, **fields) as client:
            for i, case in enumerate(cases):
                if IS_WIDE or i % 2 == is_streamed or TOKEN_BREAK in case.reply:
                    server.play(script(family, case.reply))
                    client.history = []
                    check(client.say("Go."), case)


@each_family
def test_a_recovered_call_is_checked(scripted, family):
    server, syntax = scripted(family), syntax_of(family)
    call = spelled(syntax, LS)
    end = "<|end|>" if syntax.syntax == "harmony" else ""
    replies = [syntax.thought("Hm.") + syntax.answer(f"So:\n```\nls\n{end}{call}")]
    replies += [syntax.thought("\0").split("\0")[0] + call] if syntax.reasoning else []
    tools = [{"function": {"name": "bash", "strict": True}}]
    for reply in replies:
        server.play(script(family, reply))
        body = {"messages": [{"role": "user", "content": "Go."}], "tools": tools}
        connection = server.send("POST", "/v1/chat/completions", body)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        assert response.status == 500 and "the call does not satisfy its schema" in text, text
