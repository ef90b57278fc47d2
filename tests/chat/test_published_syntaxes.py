"""The published templates of the families that we load have their own syntax, and under each a
conversation is computed once. LLAMA_CPP_SOURCE names a checkout of llama.cpp, which has them."""

import json
import re

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from support.conversations import ASK, SYSTEM, say, tool
from support.families import (
    ADDED,
    OPENERS,
    PLAIN,
    VOCABULARY,
    VOCABULARY_METADATA,
    as_sent_back,
    calls_of,
    message_with,
)
from support.places import published_template
from support.rendering import CONTROL, reference

SYNTAXES = {
    "apriel": "Apriel-1.6-15b-Thinker-fixed unsloth-Apriel-1.5",
    "atem": "muse-glimmer muse-spark",
    "deepseek": "deepseek-ai-DeepSeek-V3.1",
    "deepseek_fenced": "llama-cpp-deepseek-r1",
    "dsml": "deepseek-ai-DeepSeek-V4 deepseek-ai-DeepSeek-V4-Flash-0731",
    "dsml_functions": "deepseek-ai-DeepSeek-V3.2",
    "gemma": "google-gemma-4-31B-it",
    "glm": "GLM-4.6 GLM-4.7-Flash poolside-Laguna-S-2.1 poolside-Laguna-XS-2.1 "
    "poolside-Laguna-XS.2",
    "harmony": "openai-gpt-oss-120b llm-jp-llm-jp-4.1-8b-thinking",
    "hermes": "Qwen-QwQ-32B Qwen-Qwen2.5-7B-Instruct Qwen-Qwen3-0.6B Bielik-11B-v3.0-Instruct "
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use "
    "Reka-Edge",
    "kimi": "Kimi-K2-Instruct Kimi-K2-Thinking moonshotai-Kimi-K2",
    "llama": "meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.3-70B-Instruct",
    "minimax": "MiniMax-M2",
    "mistral": "Mistral-Small-3.2-24B-Instruct-2506 mistralai-Ministral-3-14B-Reasoning-2512 "
    "unsloth-mistral-Devstral-Small-2507",
    "mistral_list": "mistralai-Mistral-Nemo-Instruct-2407",
    "nemotron": "NVIDIA-Nemotron-Nano-v2",
    "smollm": "HuggingFaceTB-SmolLM3-3B",
    "xml": "Qwen3-Coder Qwen3.5-4B NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "deepseek_first": "deepseek-ai-DeepSeek-R1-Distill-Llama-8B "
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "firefunction": "fireworks-ai-llama-3-firefunction-v2",
    "functionary": "meetkai-functionary-medium-v3.2",
    "functionary_tags": "meetkai-functionary-medium-v3.1",
    "gigachat": "GigaChat3.1-10B-A1.8B",
    "gigachat_role": "GigaChat3-10B-A1.8B",
    "minicpm": "openbmb-MiniCPM5-1B",
    "solar": "upstage-Solar-Open-100B",
}
SYNTAX_OF = {name: syntax for syntax, names in SYNTAXES.items() for name in names.split()}
# A reply comes back in another form, which is computed ahead.
REWRITERS = re.compile("V3.1|deepseek-r1|Nano-v2|Nemo-Instruct|QwQ|Distill|Apriel")
ENDS = ["<|im_end|>", "</s>", "<|eot|>", "<|eot_id|>", "<|call|>", "<|tool_response>", "[e~["]
ENDS += ["<｜end▁of▁sentence｜>", "<|observation|>", "</assistant>", "<SPECIAL_12>", "<|eom_id|>"]
ENDS += ["<|calls|>", "<|message_sep|>\n\nfunction result", "\n<|end|>", "\n\n<sep>"]
STARTS = ["<｜User｜>", "<｜Assistant｜>", "]~b]", "<assistant>", "<SPECIAL_11>", "<|im_middle|>"]
STARTS += ["<｜tool▁output▁begin｜>"]
STARTS += ["<|message_sep|>\n\n", "<|role_sep|>\n", "<|function_call|>", "<|begin|>", "<|content|>"]
STARTS += [
    "<|tool_calls|>",
    *(f"<|tool_call:{part}|>" for part in ["begin", "name", "args", "end"]),
]
STARTS += ["<|begin_assistant|>", "<sep>"]
MORE = [marker for marker in ENDS[:-3] + STARTS if marker not in VOCABULARY]
TYPES = VOCABULARY_METADATA["tokenizer.ggml.token_type"]
METADATA = VOCABULARY_METADATA | {
    "tokenizer.ggml.tokens": VOCABULARY + MORE,
    "tokenizer.ggml.token_type": TYPES + [CONTROL] * len(MORE),
}
ABOUT = {"description": "So"}
PROPERTIES = {"days": {"type": "integer"} | ABOUT, "path": {"type": "string"} | ABOUT}
TOOLS = [tool("read", PROPERTIES, ["path"])]
CALLS = [("read", {"days": 3, "path": ' a "b"\n<é> '}), ("read", {"path": "12"})]

each_template = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.heavy) for name in SYNTAX_OF]
)


@pytest.fixture
def source(name, monkeypatch):
    if name.startswith("Kimi"):  # which appends to a list
        monkeypatch.setattr(ImmutableSandboxedEnvironment, "is_safe_attribute", lambda *_: True)
    return published_template(name)


def turn(source, messages, **job):
    return PLAIN.turn(
        template=source, metadata=METADATA, messages=messages, **{"tools": TOOLS} | job
    )


def rendered(source, messages):
    source = source.replace("'function') | tojson", "'function') | list | tojson")
    job = {"template": source, "messages": messages, "tools": TOOLS, "add_generation_prompt": True}
    functions = json.dumps([tool["function"] for tool in TOOLS], separators=(",", ":"))
    variables = {"enable_thinking": True, "functions": functions, "datetime": "today"}
    if ">>>all" in source:  # which takes arguments as text
        job["template"] = source.replace("['arguments']", "['arguments'] | tojson")
    text = reference(job | {"variables": variables})
    assert isinstance(text, str), text
    return text


def with_results(message):
    for call in message["tool_calls"]:
        call["type"] = "function"
    return [message, *(say("tool", "Done.", tool_call_id=c["id"]) for c in message["tool_calls"])]


def generated(name, source, calls):
    """What the model writes for these calls, as Jinja2 renders the template."""
    if SYNTAX_OF[name] == "smollm":
        return PLAIN.calls(*calls, tools=TOOLS)
    if SYNTAX_OF[name] == "deepseek_first":
        source = published_template("llama-cpp-deepseek-r1")
    reply = message_with(calls) | dict.fromkeys(
        ["reasoning_content", "thinking", "reasoning"], "Hm."
    )
    header, text = (
        rendered(source, messages).split(ASK["content"])[1]
        for messages in [[ASK], [ASK, *with_results(reply)]]
    )
    if text.startswith(header):
        text = text.removeprefix(header)
    elif SYNTAX_OF[name] == "apriel":
        text = "Hm.\n[BEGIN FINAL RESPONSE]" + text[text.index("\n<tool_calls>") :]
    else:
        begin = min(
            text.find(opener)
            for opener in OPENERS + ["<｜tool"]
            if opener in text[20:] and opener != "<｜"
        )
        text = ("Hm.\n</think>\n\n" if header.strip().endswith("<think>") else "") + text[begin:]
    return text[: min(text.find(end) for end in ENDS if end in text)]


@each_template
def test_it_has_its_syntax_and_renders_as_in_jinja2(name, source):
    reply = message_with(CALLS[:1])
    reply["tool_calls"][0]["id"] = "functions.read:0" if SYNTAX_OF[name] == "kimi" else "call00000"
    messages = [ASK, say("assistant", "Hello."), say("user", "And?"), *with_results(reply)]
    answer = turn(source, messages)
    assert answer["syntax"] == SYNTAX_OF[name]
    if SYNTAX_OF[name] in ["smollm", "deepseek_first", "deepseek", "firefunction"]:  # our own JSON
        assert '"name":"read"' in answer["text"]
    elif not name.startswith("meta-llama"):  # which get today's date
        assert answer["text"] == rendered(source, messages)


@each_template
def test_a_reply_is_parsed_and_its_conversation_is_computed_once(name, source):
    calls = CALLS[
        : 1 if SYNTAX_OF[name] in ["harmony", "llama", "gigachat", "gigachat_role"] else 2
    ]
    messages, text = [SYSTEM, ASK], generated(name, source, calls)
    first = turn(source, messages, replies=[text])
    [reply] = first["replies"]
    [forced] = turn(source, messages, replies=[text], tool_choice="required")["replies"]
    assert calls_of(reply) == calls and reply["content"] == "", text
    assert reply["reasoning"].strip() == ("Hm." if "Hm." in text else "")
    assert reply["is_accepted"] and forced["is_accepted"] and reply["tokens_agree"], text

    known = first["tokens"] + reply["tokens"]
    answer = say("assistant", "Yes.", reasoning_content=reply["reasoning"])
    for sent, *following in [with_results(as_sent_back(reply)), [answer, say("user", "Done.")]]:
        foreseen = turn(source, [*messages, sent], is_foreseen=True)["tokens"]
        messages = [*messages, sent, *following]
        prompt = turn(source, messages)
        if sent is not answer and not REWRITERS.search(name):
            assert prompt["tokens"][: len(known)] == known, (text, prompt["text"][-700:])
        assert prompt["tokens"][: len(foreseen)] == foreseen
        rest = prompt["text"][prompt["text"].rindex("Yes." if sent is answer else "3") :]
        assert len(prompt["tokens"]) - len(foreseen) <= len(rest.encode())


@pytest.mark.heavy
@pytest.mark.parametrize("name", [names.split()[0] for names in SYNTAXES.values()])
def test_whatever_its_grammar_allows_is_parsed_to_calls(name, source):
    phrases = ['"', "}", "]", "</param>", "</parameter>", "</arg_value>", "</function>", "</s>"]
    job = {"tool_choice": "required", "thinking": False, "n_samples": 20, "phrases": phrases}
    tools = [tool("read", {"days": PROPERTIES["days"]}, ["days"])]
    replies = turn(source, [ASK], tools=tools, **job)["replies"]
    assert len(replies) > 10
    for reply in replies:
        assert reply["calls"] and reply["content"] == "", reply["reply"]
        assert all(type(given["days"]) is int for _, given in calls_of(reply)), reply["reply"]


@each_template
def test_no_text_of_a_user_or_a_tool_becomes_a_marker(name, source):
    markers = [*ADDED, *MORE]

    def specials(text):
        call, result = with_results(message_with(CALLS[:1]))
        messages = [say("system", text), say("user", text), call, result | {"content": text}]
        spelled = [METADATA["tokenizer.ggml.tokens"][t] for t in turn(source, messages)["tokens"]]
        return [token for token in spelled if token in markers]

    assert specials(json.dumps(markers, ensure_ascii=False)) == specials("a")


READ = ("read", {"path": "a"})
ARGUMENTS = '{"path": "a"}'
CALL = f'{{"name": "read", "arguments": {ARGUMENTS}}}'
SOLAR_CALL = f"<|tool_call:begin|>k3<|tool_call:name|>read<|tool_call:args|>{ARGUMENTS}"
# A reply, and its reasoning, text and calls.
REPLIES = {
    "unsloth-Apriel-1.5": [
        (
            "Here are my reasoning steps:\nHm.\n[BEGIN FINAL RESPONSE]\nYes.\n"
            "[END FINAL RESPONSE]\n<|end|>\n",
            ("Hm.", "Yes.", []),
        ),
        (f"So.\n<tool_calls>[{CALL}]</tool_calls>\n[END FINAL RESPONSE]", ("", "So.", [READ])),
        ("It ends with `[END FINAL RESPONSE]`.", None),
    ],
    "fireworks-ai-llama-3-firefunction-v2": [
        (f"So. functools[{CALL}, {CALL}]", ("", "So.", [READ, READ])),
        ("import functools\n[1] or functools[0]", None),
    ],
    "meetkai-functionary-medium-v3.1": [
        (f"So.<function=read>{ARGUMENTS}</function>", ("", "So.", [READ])),
        ("Write <function=read> first.", None),
    ],
    "meetkai-functionary-medium-v3.2": [
        ("all\nTry:\n>>> read\n>>>x\n{1}", ("", "Try:\n>>> read\n>>>x\n{1}", [])),
        (f"all\nSo.>>>read\n{ARGUMENTS}>>>read\n{ARGUMENTS}", ("", "So.", [READ, READ])),
        (f"all\nSo.\n>>>read\n{ARGUMENTS}", ("", "So.\n", [READ])),
    ],
    "GigaChat3-10B-A1.8B": [
        (f"So.<|message_sep|>\n\nfunction call<|role_sep|>\n{CALL}", ("", "So.", [READ])),
    ],
    "GigaChat3.1-10B-A1.8B": [("Yes.<|message_sep|>\n\n", ("", "Yes.", []))],
    "openbmb-MiniCPM5-1B": [
        (
            '</think>\n\n<function name="read"><param name="path">'
            f"<![CDATA[{text}]]></param></function>",
            ("", "", [("read", {"path": text})]),
        )
        for text in ["12", "", "a]]>b]", "a\n</param></function> & <"]
    ],
    "upstage-Solar-Open-100B": [
        ("<|think|>Hm.<|end|><|begin|>assistant<|content|>Yes.<|end|>", ("Hm.", "Yes.", [])),
        (
            f"<|content|>So.<|end|><|begin|>assistant<|tool_calls|>{SOLAR_CALL}<|tool_call:end|>",
            ("", "So.", [READ]),
        ),
    ],
}


@pytest.mark.parametrize("name", REPLIES)
def test_text_and_calls_are_told_apart(name, source):
    replies = turn(source, [ASK], replies=[text for text, _ in REPLIES[name]])["replies"]
    for reply, (text, parts) in zip(replies, REPLIES[name], strict=True):
        assert (reply["reasoning"], reply["content"], calls_of(reply)) == (parts or ("", text, []))
        assert reply["is_accepted"], text


@pytest.mark.parametrize("options", [{"effort": "low"}, {"effort": "none"}, {"thinking": False}])
def test_solar_skips_its_reasoning_once(options):
    text = turn(published_template("upstage-Solar-Open-100B"), [ASK], **options)["text"]
    assert text.endswith("<|think|><|end|><|begin|>assistant") and text.count("<|think|>") == 1


def test_functionary_continues_a_reply_to_all():
    messages = [ASK, say("assistant", "It is")]
    answer = turn(
        published_template("meetkai-functionary-medium-v3.2"), messages, continue_final_message=True
    )
    assert answer["text"].endswith("\n\n>>>all\nIt is")
