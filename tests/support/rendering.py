"""template_tool's interface, and transformers' rendering of the same jobs."""

import copy
import functools
import json
import subprocess
import tempfile
from datetime import date

from tokenizers.pre_tokenizers import ByteLevel
from transformers.utils.chat_template_utils import _compile_jinja_template, render_jinja_template

from support.places import tool

ERROR_INPUT, ERROR_LIMIT = 1, 2
CONTROL, USER_DEFINED = 3, 4
SPECIALS = {
    "<s>": CONTROL,
    "</s>": CONTROL,
    "<|im_start|>": CONTROL,
    "<|im_end|>": CONTROL,
    "<|user|>": CONTROL,
    "<|assistant|>": CONTROL,
    "<|root|>": CONTROL,
    "<think>": USER_DEFINED,
    "<tool_call>": USER_DEFINED,
}
TOKENS = [*SPECIALS, *sorted(ByteLevel.alphabet())]
METADATA = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [SPECIALS.get(token, 1) for token in TOKENS],
    "tokenizer.ggml.merges": [],
    "tokenizer.ggml.bos_token_id": 0,
    "tokenizer.ggml.eos_token_id": 1,
}


def run_jobs(jobs, program="template_tool"):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(
            [{"metadata": METADATA} | job if "messages" in job else job for job in jobs], file
        )
        file.flush()
        done = subprocess.run([tool(program), file.name], capture_output=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0, (str(jobs[len(answers) :][:1])[:500], done.stderr.decode())
    return answers


def run_job(**job):
    return run_jobs([job])[0]


def with_parsed_arguments(message):
    def parsed(call):
        arguments = json.loads(call["function"]["arguments"])
        return call | {"function": call["function"] | {"arguments": arguments}}

    calls = message.get("tool_calls")
    return message | {"tool_calls": [parsed(call) for call in calls]} if calls else message


def render_chat(job, messages):
    return render_jinja_template(
        [messages],
        chat_template=job["template"],
        tools=job.get("tools"),
        add_generation_prompt=job.get("add_generation_prompt", False),
        continue_final_message=job.get("continue_final_message", False),
        **{"bos_token": "<s>", "eos_token": "</s>"} | job.get("variables", {}),
    )[0][0]


compiled = functools.cache(_compile_jinja_template)


def reference(job):
    """transformers' text, or the exception that it raises."""
    try:
        if "messages" in job:
            return render_chat(job, [with_parsed_arguments(m) for m in job["messages"]])
        return compiled(job["template"]).render(copy.deepcopy(job.get("variables", {})))
    except Exception as error:
        return error


def render_both(jobs):
    """Pairs of our answer and the reference, made on the same day."""
    day = date.today()
    pairs = list(zip(run_jobs(jobs), map(reference, jobs), strict=True))
    return pairs if date.today() == day else render_both(jobs)


def agree(answer, expected):
    return "error" in answer if isinstance(expected, Exception) else answer.get("text") == expected


def text_from(answer, origin):
    """The output, with a dot for each byte of another origin."""
    pairs = zip(answer["text"].encode(), answer["origins"], strict=True)
    return bytes(byte if mark == str(origin) else ord(".") for byte, mark in pairs).decode()
