"""Quoted markers, missing ones and other spellings: the grammar allows each reply, and the parser
reads it, however it is cut."""

import json

from support.conversations import ASK, say
from support.families import (
    GEMMA,
    HERMES,
    LLAMA,
    MISTRAL,
    XML,
    calls_of,
    each_family,
    with_later_families,
)
from support.irregular_replies import LS, REMOVE, TOKEN_BREAK, TOOLS, cases_of, spelled


@with_later_families
def test_an_irregular_reply_is_allowed_and_read(family):
    cases = list(cases_of(family))
    replies = family.play(*(case.reply for case in cases), tools=TOOLS)
    got, wanted = {}, {}
    for i, (case, reply) in enumerate(zip(cases, replies, strict=True)):
        calls = [(c.name, c.has_ended and json.loads(c.arguments)) for c in reply["calls"]]
        is_sound = reply["is_accepted"] and (reply["tokens_agree"] or TOKEN_BREAK in case.reply)
        got[i, case.name] = is_sound, reply["reasoning"], reply["content"], calls
        wanted[i, case.name] = True, case.reasoning, case.content, list(case.calls)
    assert got == wanted


@each_family
def test_a_call_after_closed_code_must_fit_a_tool(family):
    wrong = spelled(family, ("bash", {"other": 1}))
    starts = [f"```\n{spelled(family, REMOVE)}\n```", "Run `ls`.", "A stray `one\n"]
    replies = family.play(*(family.answer(s) + wrong for s in starts), tools=TOOLS, thinking=False)
    assert [reply["is_accepted"] for reply in replies] == [False] * 3


@each_family
def test_an_example_that_is_cut_off_is_no_call(family):
    text = f"So:\n```\nls\n{spelled(family, REMOVE)}"
    [reply] = family.play(family.answer(text), tools=TOOLS, thinking=False, is_cut_off=True)
    assert (reply["content"], reply["calls"]) == (text, [])


def test_a_continued_message_may_leave_a_fence_open():
    text = spelled(HERMES, ("bash", {"other": 1})) + "\n```"
    job = {"messages": [ASK, say("assistant", "So:\n```\n")], "continue_final_message": True}
    [reply] = HERMES.play(text, tools=TOOLS, **job)
    assert (reply["is_accepted"], reply["content"], reply["calls"]) == (True, text, [])


def test_a_call_in_think_is_recovered_in_the_models_own_syntax():
    for family in [LLAMA, MISTRAL]:
        job = {"template": family.source + "{# <think> #}", "tools": TOOLS}
        [reply] = family.play("<think>\nLook.\n" + spelled(family, LS), **job)
        assert (reply["reasoning"], calls_of(reply)) == ("Look.", [LS])


def test_only_the_syntaxs_own_closer_is_dropped():
    [reply] = MISTRAL.play(spelled(MISTRAL, LS) + "</tool_call>", tools=TOOLS)
    assert (calls_of(reply), reply["content"]) == ([LS], "</tool_call>")


def test_a_missing_tag_does_not_excuse_a_missing_parameter():
    text = "<tool_call>\n<function=bash>\n<parameter=timeout>\n5\n</function>\n</tool_call>"
    assert not XML.play(text, tools=TOOLS, thinking=False)[0]["is_accepted"]


def test_gemmas_open_string_is_not_closed_by_a_guess():
    start = '<|tool_call>call:bash{command:<|"|>ls'
    two, short = GEMMA.play(
        start + ",timeout:5}<tool_call|>", start + "}", tools=TOOLS, thinking=False
    )
    assert two["is_accepted"] and two["is_cut_off"] and not short["is_accepted"]
