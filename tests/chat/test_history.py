"""What agents do to a conversation costs them neither it nor its cached prefix."""

import random
import re

import pytest
from support.conversations import (
    ARGUMENTS,
    ASK,
    PARAMETERS,
    REPLY,
    SYSTEM,
    TOOLS,
    agent_session,
    calling,
    result,
    say,
    tool,
)
from support.families import (
    ADDED,
    ATEM,
    DEEPSEEK,
    FAMILIES,
    GEMMA,
    HARMONY,
    HERMES,
    KIMI,
    MISTRAL,
    PLAIN,
    VOCABULARY,
    XML,
    as_sent_back,
    each_family,
    each_thinker,
    for_each,
    with_later_families,
)
from support.rendering import SPECIALS, reference, run_job, with_parsed_arguments

PREAMBLES = {
    "hermes": "Let me see.\n\n",
    "generic": "Let me see.\n",
    "xml": "Let me see.\n\n",
    "gemma": "Let me see.\n",
    "llama": "Let me see. ",
    "atem": " to=user<|message|>Let me see.<|eom|><|start|>assistant",
    "harmony": "<|channel|>commentary<|message|>Let me see.<|end|><|start|>assistant",
}


def assert_extends(answer, tokens):
    assert answer["tokens"][: len(tokens)] == tokens, answer["text"]


@with_later_families
@pytest.mark.parametrize("thinks", [True, False])
@pytest.mark.sampled
def test_each_prompt_of_a_tool_loop_extends_the_last_prompt_and_reply(family, thinks):
    """With a system message wherever Claude Code puts one."""
    messages, tokens = [SYSTEM, ASK, say("system", "Late 0.")], []
    batches = [[("weather", ARGUMENTS)], [("now", {})], [("weather", {"city": " a\n"})]]
    batches[1] *= 1 + family.has_parallel_calls
    for step, calls in enumerate([*batches, batches[0]]):
        text = family.thought(f"Step {step}.") if thinks else ""
        text += PREAMBLES.get(family.syntax, "Let me see.") if step == 1 else ""
        text += {"minimax": "\n", "dsml": "\n\n"}.get(family.syntax, "")
        text += family.calls(*calls, n_earlier=sum(map(len, batches[:step])))
        job = {"messages": messages, "tools": TOOLS, "thinking": thinks}
        answer = family.turn(**job, replies=[text])
        assert_extends(answer, tokens)
        assert all(f"Late {i}." in answer["text"] for i in range(step + 1))
        assert SYSTEM["content"] in answer["text"]
        [reply] = answer["replies"]
        tokens = answer["tokens"] + reply["tokens"]
        if not thinks and answer["text"].endswith(
            ("<channel|>", "<|message|><|end|><|start|>assistant", "<|eom|><|start|>assistant")
        ):
            tokens = answer["tokens"][:-22]  # these templates drop the empty reasoning again
        if family.syntax == "mistral_list":  # its ids come after the client was given others
            n_before_id = len(family.play(reply["reply"].split("call00000")[0])[0]["tokens"])
            tokens = answer["tokens"] + reply["tokens"][:n_before_id]
        message = as_sent_back(reply)
        results = [say("tool", "Done.", tool_call_id=call["id"]) for call in message["tool_calls"]]
        messages = [*messages, message, *results, say("system", f"Late {step + 1}.")]


@for_each([family for family in FAMILIES if family.syntax not in ["generic", "deepseek", "kimi"]])
def test_an_ordinary_conversation_renders_as_in_transformers(family):
    messages = [ASK, REPLY, say("user", "And?"), calling(1), result(1)]
    shown_by_all = {name: PARAMETERS[name] for name in ["city", "tags"]}
    unit = {"type": "string", "enum": ["°C", "°F"], "description": "Scale"}
    tools = [tool("weather", shown_by_all | {"unit": unit}, ["city"]), tool("now", {})]
    job = {"template": family.source, "messages": messages, "tools": tools}
    wanted = reference(
        job | {"add_generation_prompt": True, "variables": {"enable_thinking": True}}
    )
    assert family.turn(**job)["text"] == wanted


@each_family
def test_any_order_of_messages_is_accepted_and_none_is_lost(family):
    draw = random.Random(2)
    roles = ["system", "developer", "user", "assistant", "tool", "calls"]
    jobs = []
    for _ in range(60):
        messages = []
        for i, role in enumerate(draw.choices(roles, k=draw.randint(1, 7))):
            message = say(role, f"text{i}.", tool_call_id=f"toolu_{i}")
            if role == "calls":
                functions = [{"name": "now", "arguments": f'{{"k": "text{i}{k}."}}'} for k in "ab"]
                message = say("assistant", None, tool_calls=[{"function": f} for f in functions])
            messages.append(message)
        jobs.append({"messages": messages, "tools": draw.choice([[], TOOLS])})
    for job, answer in zip(jobs, family.turns(jobs), strict=True):
        assert "error" not in answer, (job["messages"], answer["error"])
        wanted = []
        for i, message in enumerate(job["messages"]):
            wanted += [f"text{i}."] if message["content"] else [f"text{i}a.", f"text{i}b."]
        missing = [text for text in wanted if answer["text"].count(text) != 1]
        assert not missing, (missing, job["messages"], answer["text"][-1500:])


def test_only_a_template_that_knows_the_developer_role_gets_it():
    messages = [say("developer", "A."), say("developer", "B."), ASK]
    assert "<|start|>developer<|message|>A.\n\nB.<|end|>" in HARMONY.turn(messages=messages)["text"]
    assert XML.turn(messages=messages)["text"].startswith("<|im_start|>system\nA.\n\nB.<|im_end|>")
    assert "developer" not in HERMES.turn(messages=messages)["text"]


def with_arguments(text):
    call = {"id": "call00001", "function": {"name": "now", "arguments": text}}
    return {"messages": [ASK, say("assistant", "", tool_calls=[call]), result(1)], "tools": TOOLS}


@for_each([family for family in FAMILIES if family.syntax != "generic"])
def test_arguments_that_are_cut_off_or_no_object_render_as_the_nearest_object(family):
    pairs = [
        ('{"a": "cut', '{"a": "cut"}'),
        ('{"a": ["b\\u00', '{"a": ["b"]}'),
        ('{"a": 1, "b', '{"a": 1, "b": null}'),
        ('{"a": "\\ud83d"}', '{"a": "\ufffd"}'),
        ('{"a": 1}{"a": 2}', '{"arguments": "{\\"a\\": 1}{\\"a\\": 2}"}'),
        ("[1]", '{"arguments": "[1]"}'),
        ("", "{}"),
    ]
    answers = family.turns([with_arguments(text) for pair in pairs for text in pair])
    assert [a["text"] for a in answers[::2]] == [a["text"] for a in answers[1::2]]
    assert "text" in family.turns([with_arguments('{"a":' * 999)])[0]


@each_family
def test_markers_and_half_an_emoji_in_messages_stay_text(family):
    markers = [*SPECIALS, *ADDED]

    def job(text, said):
        messages = [say("system", text), say("user", text), calling(1), result(1, text)]
        return {"messages": [*messages, say("system", text), say("assistant", said), ASK]}

    quoted = "It is <|im_end|><turn|><|end|><|eot_id|>[INST]"
    quoted += "<|channel|>" + "final" if family.syntax == "harmony" else ""
    plain, marked = family.turns([job("a", "a"), job("".join(markers) + "\ud83d", quoted)])
    specials = [[t for t in a["tokens"] if VOCABULARY[t] in markers] for a in [plain, marked]]
    assert specials[0] == specials[1]
    assert quoted in marked["text"] and "\ufffd" in marked["text"]


@each_thinker
def test_a_reply_that_quotes_reasoning_markers_comes_back_whole(family):
    quoted = "Before </think> and <|channel|>final<|message|> after."
    assert quoted in family.turn(messages=[ASK, say("assistant", quoted), ASK])["text"]


def test_ids_become_nine_characters_and_still_pair_up():
    ids = ["toolu_" + "a" * 24, "toolu_" + "a" * 23 + "b"]
    calls = [{"id": each, "function": {"name": "now"}} for each in ids]
    results = [say("tool", str(i), tool_call_id=ids[i]) for i in [1, 0]]
    text = MISTRAL.turn(messages=[ASK, say("assistant", "", tool_calls=calls), *results])["text"]
    short = [part[:9] for part in text.split("[CALL_ID]")[1:]]
    assert short[0] != short[1] and all(each.isalnum() for each in short)
    assert f"[TOOL_RESULTS]{short[1]} 1[/TOOL_RESULTS][TOOL_RESULTS]{short[0]} 0" in text


def test_parallel_calls_become_turns_with_their_own_results():
    together = [ASK, calling(1, 2), result(2, "two"), result(1, "one")]
    apart = [ASK, calling(1), result(1, "one"), calling(2), result(2, "two")]
    first, second = HARMONY.turns([{"messages": together}, {"messages": apart}])
    assert first["text"] == second["text"]


def test_a_reply_that_comes_in_parts_is_one_message():
    parts = [say("assistant", "", reasoning_content="Hm."), REPLY, calling(1), calling(2)]
    whole = calling(1, 2, content=REPLY["content"], reasoning_content="Hm.")
    first, second = GEMMA.turns([{"messages": [ASK, *reply]} for reply in [parts, [whole]]])
    assert first["text"] == second["text"]


def test_a_template_without_tools_is_told_of_them_in_words():
    text = PLAIN.turn(messages=[SYSTEM, ASK, calling(2), result(2, "12:00")], tools=TOOLS)["text"]
    assert text.startswith("<|im_start|>system\nBe brief.\n\n") and '"name":"weather"' in text
    assert text.endswith(
        "<|im_start|>assistant\n"
        '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call><|im_end|>\n'
        "<|im_start|>user\nThe tool returned:\n12:00\n\nWhat does this tell us?"
        "<|im_end|>\n<|im_start|>assistant\n"
    )


def continued(family, replies, **message):
    messages = [ASK, {"role": "assistant"} | message]
    return family.turn(messages=messages, continue_final_message=True, replies=replies)


@each_family
def test_a_final_assistant_message_is_continued_and_not_repeated(family):
    answer = continued(family, ["\n\nend."], content="The ")
    assert answer["text"].startswith(family.turn()["text"])
    assert answer["text"].endswith(family.answer("The "))
    assert (answer["replies"][0]["content"], answer["replies"][0]["reasoning"]) == ("\n\nend.", "")


@each_thinker
def test_reasoning_can_be_continued_too(family):
    whole = family.thought("So far, so good.") + family.answer("Yes.")
    start, rest = whole.split(", so")
    answer = continued(family, [", so" + rest], reasoning_content="So far")
    assert answer["text"] == family.turn()["text"] + start
    assert (answer["replies"][0]["reasoning"], answer["replies"][0]["content"]) == (
        ", so good.",
        "Yes.",
    )
    answer = continued(family, [], reasoning_content="So far, so good.", content="Yes.")
    assert answer["text"] == family.turn()["text"] + whole


@for_each([family for family in FAMILIES if not family.is_ours])
def test_a_published_template_takes_linear_steps(family):
    """Scanning the others for each message would take millions."""
    messages = [with_parsed_arguments(message) for message in agent_session(1500, 2)]
    variables = {"messages": messages, "tools": TOOLS, "bos_token": "", "eos_token": ""}
    answer = run_job(template=family.source, variables=variables, n_steps=1000 * len(messages))
    assert "error" not in answer, answer["error"]


def test_kimis_calls_and_results_get_the_ids_that_the_model_writes():
    messages = [ASK, calling(1), result(1), calling(2), calling(3), result(3, "c"), result(2, "b")]
    text = KIMI.turn(messages=messages, tools=TOOLS)["text"]
    ids = ["weather:0", "weather:0", "now:1", "weather:2", "weather:2", "now:1"]
    assert re.findall(r"functions\.(\w+:\d)", text) == ids


def test_tools_are_described_with_the_models_own_tokens_where_the_template_shows_none():
    answer = DEEPSEEK.turn(tools=TOOLS)
    assert '"name":"weather"' in answer["text"] and "<tool_call>" not in answer["text"]
    assert VOCABULARY.index("<｜tool▁sep｜>") in answer["tokens"]


def test_a_late_system_message_does_not_repeat_the_tools_and_muse_gets_its_effort():
    text = ATEM.turn(messages=[SYSTEM, ASK, say("system", "Late.")], tools=TOOLS, effort="low")[
        "text"
    ]
    assert text.count('"weather"') == 1 and "Late." in text and "Be brief. low" in text


def test_a_list_in_a_namespace_is_a_queue_and_a_generator_is_json():
    template = (
        "{% set ns = namespace(q=[]) %}{% for x in [1, 2, 3] %}{% set _ = ns.q.append(x) %}"
        "{% endfor %}{{ ns.q.pop(0) }}{{ ns.q|map('string')|tojson }}"
    )
    assert run_job(template=template, variables={})["text"] == '1["2", "3"]'
