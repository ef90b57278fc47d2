"""How each family of models writes a reply, for a script to imitate."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Voice:
    template: str
    controls: str  # with spaces between them; the first is EOS
    markers: str  # user-defined tokens
    write: Callable  # (thought, text, [(name, arguments)]) to the reply, with its end token
    thinks: bool = False
    calls_in_parallel: bool = True
    is_recurrent: bool = False  # or windowed: it resumes only at checkpoints
    bos: str | None = None

    def reply(self, text="", *calls, thought="Let me think."):
        return self.write(thought, text, calls)


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def hermes(thought, text, calls):
    spelled = [
        f"<tool_call>\n{dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
        for name, arguments in calls
    ]
    body = "\n".join(filter(None, [text, *spelled]))
    return f"<think>\n{thought}\n</think>\n\n{body}<|im_end|>"


def xml_call(name, arguments):
    parameters = "".join(
        f"<parameter={key}>\n{value if isinstance(value, str) else dumps(value)}\n</parameter>\n"
        for key, value in arguments.items()
    )
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def coder(_, text, calls):
    spelled = "\n".join(xml_call(*call) for call in calls)
    return "\n\n".join(filter(None, [text, spelled])) + "<|im_end|>"


def qwen35(thought, text, calls):
    return f"{thought}\n</think>\n\n{coder(thought, text, calls)}"


def gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_value(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else dumps(value)


def gemma4(thought, text, calls):
    spelled = "".join(f"<|tool_call>call:{n}{gemma_value(a)}<tool_call|>" for n, a in calls)
    end = "<|tool_response>" if calls else "<turn|>"
    return f"<|channel>thought\n{thought}\n<channel|>{text}{spelled}{end}"


def harmony(thought, text, calls):
    opening = f"<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>"
    if not calls:
        return f"{opening}final<|message|>{text}<|return|>"
    ((name, arguments),) = calls
    header = f"commentary to=functions.{name} <|constrain|>json"
    return f"{opening}{header}<|message|>{dumps(arguments)}<|call|>"


def llama3(_, text, calls):
    spelled = "".join(dumps({"name": name, "parameters": arguments}) for name, arguments in calls)
    return f"{spelled or text}<|eot_id|>"


def mistral(_, text, calls):
    spelled = dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    return f"[TOOL_CALLS]{spelled}</s>" if calls else f"{text}</s>"


QWEN = (
    "<|im_end|> <|im_start|> <|fim_prefix|> <|fim_suffix|> <|fim_middle|> "
    "<|repo_name|> <|file_sep|>",
    "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>",
)

VOICES = {
    "qwen3": Voice("Qwen-Qwen3-0.6B", *QWEN, hermes, thinks=True),
    "qwen3-coder": Voice("Qwen3-Coder", *QWEN, coder, is_recurrent=True),
    "qwen3.5": Voice("Qwen3.5-4B", *QWEN, qwen35, thinks=True, is_recurrent=True),
    "gemma4": Voice(
        "google-gemma-4-31B-it",
        "<turn|> <|turn> <bos> <|think|> <|tool> <tool|>",
        '<|channel> <channel|> <|tool_call> <tool_call|> <|"|> <|tool_response> <tool_response|>',
        gemma4,
        thinks=True,
        is_recurrent=True,
        bos="<bos>",
    ),
    "gpt-oss": Voice(
        "openai-gpt-oss-120b",
        "<|return|> <|start|> <|end|> <|call|> <|channel|> <|message|> <|constrain|>",
        "",
        harmony,
        thinks=True,
        calls_in_parallel=False,
        is_recurrent=True,
    ),
    "llama3": Voice(
        "meta-llama-Llama-3.2-3B-Instruct",
        "<|eot_id|> <|begin_of_text|> <|start_header_id|> <|end_header_id|> <|python_tag|>",
        "",
        llama3,
        calls_in_parallel=False,
        bos="<|begin_of_text|>",
    ),
    "mistral": Voice(
        "mistralai-Mistral-Nemo-Instruct-2407",
        "</s> <s> [INST] [/INST] [TOOL_CALLS] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] "
        "[TOOL_RESULTS] [/TOOL_RESULTS]",
        "",
        mistral,
        bos="<s>",
    ),
}

# The adapters know no family, so one is enough under a sanitizer.
each_family = pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=[] if name == "qwen3.5" else pytest.mark.heavy) for name in VOICES],
)
