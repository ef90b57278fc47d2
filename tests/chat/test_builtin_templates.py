"""A file without a template gets ours, which gives the prompts of the published one."""

import re

import pytest
from support.conversations import ASK, SYSTEM, say, tool
from support.families import VOCABULARY, VOCABULARY_METADATA, Family, message_with
from support.places import published_template
from support.rendering import run_jobs

STRING = {"type": "string", "description": "Where"}
ENTRY = {"type": "object", "properties": {"b": STRING, "a": {"type": "boolean"}}, "required": ["b"]}
FLAT = {
    "path": STRING,
    "mode": {"type": "string", "enum": ["r", "w"], "default": "r", "description": "How"},
    "count": {"type": "integer", "default": 3, "description": "How many"},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "Which"},
}
NESTED = {"edits": {"type": "array", "items": ENTRY}, "one": ENTRY}
CALLS = [("read", {"path": 'a"\n', "count": 2, "tags": ["x"], "one": {"a": True}}), ("read", {})]
REPLY = message_with(CALLS) | {"reasoning_content": "Hm.", "content": "So."}
LOOP = [REPLY, *(say("tool", "It\nis.", tool_call_id=call["id"]) for call in REPLY["tool_calls"])]
ANSWER = say("assistant", "Yes.", reasoning_content="Well.")
CONVERSATIONS = [
    [ASK],
    [SYSTEM, ASK, *LOOP, *LOOP],
    [ASK, *LOOP, ANSWER, ASK, *LOOP],
    [ASK, *LOOP, ASK],
]
EXPLANATIONS = r"(?m)^(You |To call|A string|String param|If thinking|Otherwise|Use only).*\n+"
PUBLISHED = {
    "deepseek4": ("deepseek-ai-DeepSeek-V4", "</s>"),
    "gemma4": ("google-gemma-4-31B-it", "<turn|>"),
    "gpt-oss": ("openai-gpt-oss-120b", "<|return|>"),
}


def metadata_of(architecture, end):
    ends = {"tokenizer.ggml.eos_token_ids": [VOCABULARY.index(end)]}
    return VOCABULARY_METADATA | ends | {"general.architecture": architecture}


def prompts(jobs):
    return [answer.get("text") or answer["error"] for answer in run_jobs(jobs, "turn_tool")]


@pytest.mark.parametrize("architecture", PUBLISHED)
@pytest.mark.parametrize("properties", [None, FLAT, NESTED], ids=["none", "flat", "nested"])
def test_its_prompts_are_those_of_the_published_template(architecture, properties):
    name, end = PUBLISHED[architecture]
    tools = [tool("read", properties, list(properties)[:1])] if properties else []
    jobs = [
        {"metadata": metadata_of(architecture, end), "messages": m, "tools": tools, "thinking": t}
        for m in CONVERSATIONS
        for t in [True, False]
    ]
    source = published_template(name) if architecture == "deepseek4" else Family(name, "").source
    ours, theirs = prompts(jobs), prompts([j | {"template": source} for j in jobs])
    if architecture == "gpt-oss" and properties is NESTED:  # it prints its own indentation there
        ours, theirs = (["".join(text.split()) for text in texts] for texts in [ours, theirs])
    if architecture == "deepseek4":  # which explains calls in our own words
        ours, theirs = ([re.sub(EXPLANATIONS, "", t) for t in texts] for texts in [ours, theirs])
    for text, wanted in zip(ours, theirs, strict=True):
        assert text.replace(",", ",\n").splitlines() == wanted.replace(",", ",\n").splitlines()


def test_the_small_sizes_of_gemma_4_get_no_empty_thought():
    metadata = metadata_of("gemma4", "<turn|>") | {"gemma4.embedding_length_per_layer_input": 256}
    [text] = prompts([{"metadata": metadata, "messages": [ASK], "thinking": False}])
    assert text.endswith("<turn|>\n<|turn>model\n")


def test_gemma_3_takes_its_instructions_in_the_first_turn():
    [text] = prompts([{"metadata": metadata_of("gemma3", "<turn|>"), "messages": [SYSTEM, ASK]}])
    body = f"{SYSTEM['content']}\n\n{ASK['content']}"
    assert text == f"<s><start_of_turn>user\n{body}<end_of_turn>\n<start_of_turn>model\n"


def test_deepseek_v4_calls_tools_in_its_own_syntax():
    job = {"metadata": metadata_of("deepseek4", "</s>"), "messages": [ASK]}
    [answer] = run_jobs([job | {"tools": [tool("read", FLAT, ["path"])]}], "turn_tool")
    assert answer["syntax"] == "dsml"


def test_a_base_model_gets_none():
    [error] = prompts([{"metadata": metadata_of("gemma4", "</s>"), "messages": [ASK]}])
    assert "the model has no chat template" in error
