"""A template gets the nearest reasoning effort that it takes, and says what it supports."""

import pytest
from support.families import HARMONY, HERMES, LLAMA, PLAIN

LEVELS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
SHOW = "[{{ reasoning_effort }}]"
REST = (
    "{% for m in messages %}{{ m.reasoning_content if preserve_thinking }}"
    "{{ m.content }}{% endfor %}"
)


def refusing(*known):
    unknown = f"reasoning_effort is defined and reasoning_effort not in {list(known)}"
    return "{% if " + unknown + " %}{{ raise_exception('effort') }}{% endif %}" + SHOW + REST


def passing_over(*known):
    return "{% if reasoning_effort in " + str(list(known)) + " %}" + SHOW + "{% endif %}" + REST


@pytest.mark.parametrize("as_variable", [False, True])
@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (refusing("low", "medium", "xhigh"), "low low low medium xhigh xhigh xhigh"),
        (refusing("none", "high"), "none high high high high high high"),
        (refusing("deep"), "- - - - - - -"),
        (passing_over("low", "high"), "low low low - high high high"),
        (passing_over("max"), "- - - - - - max"),
        (SHOW + REST, "low minimal low medium high xhigh max"),
    ],
    ids=["three", "two", "own words", "passes over", "only max", "prints any"],
)
def test_each_effort_becomes_the_nearest_that_the_template_takes(template, wanted, as_variable):
    jobs = [
        {"variables": {"reasoning_effort": level}} if as_variable else {"effort": level}
        for level in LEVELS
    ]
    answers = PLAIN.turns([job | {"template": template} for job in jobs])
    assert [a["text"].removesuffix("Hi?").strip("[]") or "-" for a in answers] == wanted.split()


def test_a_templates_own_word_for_an_effort_reaches_it():
    answer = PLAIN.turn(template=refusing("deep"), variables={"reasoning_effort": "deep"})
    assert answer["text"] == "[deep]Hi?"


def test_caps_tell_templates_apart():
    def lacking(family, **job):
        caps = family.turn(**job)["caps"]
        return {name.removeprefix("supports_") for name in caps if not caps[name]}

    assert lacking(PLAIN, template=refusing("low")) == set()
    assert lacking(PLAIN) == {"preserve_reasoning", "reasoning_effort"}
    assert "reasoning_effort" in lacking(HERMES)
    assert lacking(HARMONY) == {"preserve_reasoning", "parallel_tool_calls"}
    assert "parallel_tool_calls" in lacking(LLAMA)
