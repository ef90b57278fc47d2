"""Conversations through chat.h: published templates against transformers, and what we add."""

import pytest
from support.conversations import ASK, PLAIN, TOOLS, agent_session, jobs_for, say
from support.places import hub_folder, shared_data
from support.rendering import ERROR_INPUT, METADATA, agree, render_both, run_job, run_jobs
from support.tokenizing import import_folder
from transformers import AutoTokenizer

PUBLISHED = [
    "Qwen-Qwen3-0.6B",
    "Qwen3-Coder",
    "Qwen3.5-4B",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.2-3B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "openai-gpt-oss-120b",
]


def published(name):
    return shared_data(f"templates/{name}.jinja").read_text()


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_template_renders_as_in_transformers(name):
    jobs = jobs_for(published(name))
    pairs = render_both(jobs)
    for job, (answer, expected) in zip(jobs, pairs, strict=True):
        assert agree(answer, expected), (job["messages"], answer, expected)
    assert sum(isinstance(expected, str) for _, expected in pairs) > 0.7 * len(jobs)


@pytest.mark.heavy
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_long_agent_session_renders_as_in_transformers(name):
    job = {"template": published(name), "messages": agent_session(300, 2500), "tools": TOOLS}
    [(answer, expected)] = render_both([job])
    assert len(expected) > 300_000 and answer["text"] == expected


def test_smollm2_gives_the_text_and_tokens_of_transformers():
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    theirs = AutoTokenizer.from_pretrained(folder)
    job = {"metadata": import_folder(folder, len(theirs)), "add_generation_prompt": True}
    chats = [PLAIN[0], PLAIN[5], [say("user", " Größe 日本語 🙂\n\n")]]
    answers = run_jobs([job | {"messages": chat, "tokenize": True} for chat in chats])
    for chat, answer in zip(chats, answers, strict=True):
        text = theirs.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        assert answer["text"] == text
        assert answer["tokens"] == theirs.encode(text, add_special_tokens=False)


def test_a_model_without_a_template_renders_no_chat():
    assert "no chat template" in run_job(messages=[ASK])["error"]


def test_the_template_is_chosen_as_in_transformers():
    named = {"tokenizer.chat_template": "plain", "tokenizer.chat_template.tool_use": "tools"}
    job = {"messages": [ASK], "metadata": METADATA | named}
    answers = run_jobs([job, job | {"tools": TOOLS}, job | {"tools": TOOLS, "template": "given"}])
    assert [answer["text"] for answer in answers] == ["plain", "tools", "given"]


def test_a_template_saved_on_windows_renders_the_same():
    template = "\ufeff{% if true %}\r\na\r\n{{ 'b\r\nc' }}\r\n{% endif %}\r\n"
    assert run_job(template=template, messages=[ASK])["text"] == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (" \n", "chat template: it is empty"),
        ("a\nb\0", "chat template: line 2: byte 0x00 is not UTF-8 text"),
        ("\n{{ raise_exception('No system role') }}", "chat template: line 2: No system role"),
    ],
)
def test_a_bad_template_or_a_refusal_is_an_input_error(template, message):
    answer = run_job(template=template, messages=[ASK])
    assert answer["code"] == ERROR_INPUT and answer["error"].startswith(message)


def test_variables_replace_special_tokens_but_not_the_conversation():
    answer = run_job(
        template="{{ bos_token, eos_token, pad_token, unk_token,"
        " messages|length, tools, documents }}",
        metadata=METADATA | {"tokenizer.ggml.padding_token_id": 3},
        messages=[ASK],
        tools=[],
        variables={"bos_token": "", "messages": [], "tools": [1]},
    )
    assert answer["text"] == "('', '</s>', '<|im_end|>', Undefined, 1, None, None)"


def with_arguments(*texts):
    calls = [{"function": {"name": "f", "arguments": text}} for text in texts]
    return [{"role": "assistant", "tool_calls": calls}]


def test_arguments_are_parsed_where_they_can_be_and_content_is_never_missing():
    template = "{% set m = messages[0] %}"
    template += "{{ [m.content] + m.tool_calls|map(attribute='function.arguments')|list }}"
    answer = run_job(template=template, messages=with_arguments('{"a":1}', " ", '{"a":'))
    assert answer["text"] == """['', {'a': 1}, {}, '{"a":']"""


def test_a_template_that_needs_arguments_as_text_gets_them():
    template = "{{ 'f' + messages[0].tool_calls[0].function.arguments }}"
    assert run_job(template=template, messages=with_arguments('{"a":1}'))["text"] == 'f{"a":1}'


def test_continuing_needs_the_content_in_the_prompt():
    answer = run_job(template="a", messages=[ASK], continue_final_message=True)
    assert "cannot continue the last message" in answer["error"]
