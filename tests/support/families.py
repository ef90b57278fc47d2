"""Each family's templates, ours and the published ones, and turn_tool's interface."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.conversations import ASK, TOOLS, say
from support.places import ROOT, shared_data
from support.rendering import CONTROL, METADATA, TOKENS, USER_DEFINED, reference, run_jobs

ENDS = ["<|im_end|>", "<|tool_response>", "<turn|>", "<|call|>", "<|return|>", "<|eot_id|>", "</s>"]
ENDS += ["<|eot|>"]
MARKERS = {
    USER_DEFINED: '</think> </tool_call> <|"|> <|tool_call> <tool_call|> <|channel> <channel|> '
    "<arg_key> </arg_key> <arg_value> </arg_value> <minimax:tool_call> </minimax:tool_call>",
    CONTROL: "<|turn> <turn|> <|think|> <|tool_response> <tool_response|> <|start|> <|end|> "
    "<|channel|> <|message|> <|constrain|> <|call|> <|return|> <|start_header_id|> "
    "<|end_header_id|> <|eot_id|> <|python_tag|> [INST] [/INST] [TOOL_CALLS] [CALL_ID] [ARGS] "
    "[TOOL_RESULTS] [/TOOL_RESULTS] [THINK] [/THINK] <|system|> <|observation|> "
    "｜DSML｜ <|eom|> <|eot|> <|tool_calls_section_begin|> <|tool_calls_section_end|> "
    "<|tool_call_begin|> <|tool_call_end|> <|tool_call_argument_begin|> <｜tool▁sep｜> "
    "<｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜>",
}
ADDED = {marker: kind for kind, markers in MARKERS.items() for marker in markers.split()}
VOCABULARY = [*TOKENS, *ADDED]
VOCABULARY_METADATA = METADATA | {
    "tokenizer.ggml.tokens": VOCABULARY,
    "tokenizer.ggml.token_type": [*METADATA["tokenizer.ggml.token_type"], *ADDED.values()],
}
THOUGHT = {
    "tags": "<think>\n{}\n</think>\n\n",
    "opened": "{}\n</think>\n\n",
    "gemma": "<|channel>thought\n{}\n<channel|>",
    "harmony": "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
    "dense": "{}</think>",
    "atem": " to=self<|message|>{}<|eom|><|start|>assistant",
}
ANSWER = {"harmony": "<|channel|>final<|message|>", "atem": " to=user<|message|>"}
OPENERS = [
    "<tool_call>",
    "<|tool_call>",
    "[TOOL_CALLS]",
    '{"name"',
    "<minimax:",
    "<｜",
    "<TOOLCALL>",
]
OPENERS += ["<|tool_calls_section_begin|>"]
# With it, the tests that go over all syntaxes take the later ones too.
IS_WIDE = "LOCKSTEP_WIDE" in os.environ


@dataclass(frozen=True)
class Family:
    name: str
    syntax: str
    reasoning: str | None = None
    is_ours: bool = False

    @property
    def source(self):
        ours = ROOT / "tests" / "chat" / "templates" / f"{self.name}.jinja"
        return Path(
            ours if self.is_ours else shared_data(f"templates/{self.name}.jinja")
        ).read_text()

    @property
    def has_parallel_calls(self):
        return self.syntax not in ["harmony", "llama"]

    @property
    def has_headers(self):
        return self.syntax in ANSWER

    def thought(self, text):
        """How a reply begins that reasons so."""
        return THOUGHT[self.reasoning].format(text) if self.reasoning else ""

    def answer(self, text):
        return ANSWER.get(self.syntax, "") + text

    def calls(self, *calls, tools=TOOLS, n_earlier=0):
        """The text of these calls, each a name and arguments, as Jinja2 renders the template."""
        source = HERMES.source if self.syntax == "generic" else self.source
        message = message_with(calls)
        for i, call in enumerate(message["tool_calls"] if self.syntax == "kimi" else []):
            call["id"] = f"functions.{call['function']['name']}:{n_earlier + i}"
        job = {"template": source, "tools": tools, "messages": [ASK, message]}
        text = reference(job).split(ASK["content"])[1]
        openers = [" to="] if self.has_headers else OPENERS
        begin = min(text.find(opener) for opener in openers if opener in text)
        return text[begin : None if self.syntax == "glm" else max(text.rfind(end) for end in ENDS)]

    def turns(self, jobs):
        base = {"template": self.source, "metadata": VOCABULARY_METADATA, "messages": [ASK]}
        answers = run_jobs([base | job for job in jobs], "turn_tool")
        for reply in (reply for answer in answers for reply in answer.get("replies", [])):
            assert reply["cuts_agree"], reply
            reply["calls"] = [Call.read(text) for text in reply["calls"].split("\1")[1:]]
        return answers

    def turn(self, **job):
        [answer] = self.turns([job])
        assert "error" not in answer, answer["error"]
        return answer

    def play(self, *replies, **job):
        return self.turn(**{"tools": TOOLS} | job, replies=replies)["replies"]


@dataclass
class Call:
    name: str
    id: str
    arguments: str
    has_ended: bool

    @staticmethod
    def read(text):
        name, call_id, arguments = text.split("\2")
        return Call(name, call_id, arguments.removesuffix("\3"), arguments.endswith("\3"))


def message_with(calls):
    functions = [{"name": n, "arguments": json.dumps(a, ensure_ascii=False)} for n, a in calls]
    listed = [{"id": f"call{i:05}", "function": f} for i, f in enumerate(functions)]
    return say("assistant", "", tool_calls=listed)


def calls_of(reply):
    assert all(call.has_ended for call in reply["calls"]) and not reply["is_cut_off"], reply
    return [(call.name, json.loads(call.arguments)) for call in reply["calls"]]


def as_sent_back(reply):
    calls = [
        {
            "id": call.id or f"toolu_{i}",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for i, call in enumerate(reply["calls"])
    ]
    reasoning = {"reasoning_content": reply["reasoning"]} if reply["reasoning"] else {}
    return say("assistant", reply["content"], tool_calls=calls, **reasoning)


HERMES = Family("hermes", "hermes", "tags", True)
XML = Family("xml", "xml", "opened", True)
GEMMA = Family("gemma", "gemma", "gemma", True)
HARMONY = Family("harmony", "harmony", "harmony", True)
LLAMA = Family("llama", "llama", None, True)
MISTRAL = Family("mistral", "mistral", None, True)
MISTRAL_LIST = Family("mistral_list", "mistral_list", None, True)
PLAIN = Family("plain", "generic", None, True)
GLM = Family("glm", "glm", "dense", True)
MINIMAX = Family("minimax", "minimax", "opened", True)
DSML = Family("dsml", "dsml", "dense", True)
ATEM = Family("atem", "atem", "atem", True)
KIMI = Family("kimi", "kimi", None, True)
DEEPSEEK = Family("deepseek", "deepseek", None, True)
NEMOTRON = Family("nemotron", "nemotron", None, True)
LATER = [GLM, MINIMAX, DSML, ATEM, KIMI, DEEPSEEK, NEMOTRON]
FAMILIES = [
    *(LATER if IS_WIDE else []),
    *[HERMES, XML, GEMMA, HARMONY, LLAMA, MISTRAL, MISTRAL_LIST, PLAIN],
    Family("Qwen-Qwen3-0.6B", "hermes", "tags"),
    Family("Qwen3-Coder", "xml"),
    Family("Qwen3.5-4B", "xml", "opened"),
    Family("google-gemma-4-31B-it", "gemma", "gemma"),
    Family("openai-gpt-oss-120b", "harmony", "harmony"),
    Family("meta-llama-Llama-3.2-3B-Instruct", "llama"),
    Family("mistralai-Mistral-Nemo-Instruct-2407", "mistral_list"),
]


def for_each(families):
    return pytest.mark.parametrize("family", families, ids=lambda family: family.name)


each_family = for_each(FAMILIES)
# Under a sanitizer, the later ones have the fuzzer's seeds.
HEAVY = [] if IS_WIDE else [pytest.param(family, marks=pytest.mark.heavy) for family in LATER]
with_later_families = for_each(FAMILIES + HEAVY)
each_thinker = for_each([family for family in FAMILIES if family.reasoning])
