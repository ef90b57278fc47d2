"""What the importer makes of a folder's special tokens and templates, and of broken files."""

import copy
import json
import subprocess

import gguf
import pytest
from support import tokenizing as t
from support.places import hub_folder, llama_cpp, shared_data

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
N_VOCAB = 2400


@pytest.fixture(scope="module")
def trained():
    return json.loads(t.byte_level(t.QWEN2, nfc=True).to_str())


@pytest.fixture
def spec(trained):
    return copy.deepcopy(trained)


def load(folder, spec, **files):
    metadata = t.import_folder(t.write_folder(folder, spec, **files), N_VOCAB)
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): metadata[key] for key in metadata}


def test_both_forms_of_merges_give_the_same(spec, tmp_path):
    from_pairs = load(tmp_path, spec)
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    assert from_pairs["merges"] == spec["model"]["merges"]
    assert load(tmp_path, spec) == from_pairs


def test_added_tokens_get_their_types_and_the_rest_is_padding(spec, tmp_path):
    listed = {"2300": {"content": "<|fim_prefix|>"}, "2301": {"content": "<tool_call>"}}
    keys = load(tmp_path, spec, tokenizer_config={"added_tokens_decoder": listed})
    types = dict(zip(keys["tokens"], keys["token_type"], strict=True))
    assert len(types) == N_VOCAB
    assert [types[s] for s in ("a", "<s>", "<think>", "<|fim_prefix|>", "<tool_call>")] == [
        NORMAL,
        CONTROL,
        USER_DEFINED,
        CONTROL,
        USER_DEFINED,
    ]
    assert types["[PAD2399]"] == UNUSED


def test_special_ids_come_from_every_file(spec, tmp_path):
    keys = load(
        tmp_path,
        spec,
        tokenizer_config={"eos_token": {"content": "</s>"}, "bos_token": None},
        special_tokens_map={"pad_token": "<unk>"},
        generation_config={"eos_token_id": [3, 2, 7]},
        config={"bos_token_id": 1, "eos_token_id": [50256, 8]},
    )
    roles = ["bos", "eos", "eot", "eom", "padding"]
    assert [keys[f"{role}_token_id"] for role in roles] == [1, 2, 3, 7, 0]
    assert keys["lockstep.end_token_ids"] == [2, 3, 7, 8]
    assert not keys["add_bos_token"]
    assert load(tmp_path, spec, tokenizer_config={"add_bos_token": True})["add_bos_token"]


def test_a_template_file_wins_over_the_settings(spec, tmp_path):
    assert load(tmp_path, spec, tokenizer_config={"chat_template": "A"})["chat_template"] == "A"
    named = [{"name": "tool_use", "template": "B"}, {"name": "default", "template": "C"}]
    keys = load(tmp_path, spec, tokenizer_config={"chat_template": named})
    assert (keys["chat_template.tool_use"], keys["chat_template"]) == ("B", "C")
    keys = load(tmp_path, spec, tokenizer_config={"chat_template": {"default": "E"}})
    assert keys["chat_template"] == "E"
    (tmp_path / "chat_template.jinja").write_text("{{ d }}\n", encoding="utf-8-sig")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("{{ t }}")
    keys = load(tmp_path, spec)
    assert (keys["chat_template.tool_use"], keys["chat_template"]) == ("{{ t }}", "{{ d }}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("chat_template.jinja", b"", "holds no Jinja template"),
        ("chat_template.jinja", b"Entry not found", "holds no Jinja template"),
        ("chat_template.jinja", "{{ d }}".encode("utf-16"), "in UTF-8"),
        ("tokenizer_config.json", b"[]", "not an object"),
        ("tokenizer_config.json", b'{"add_bos_token": "true"}', "add_bos_token is a string"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(spec, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(t.ToolError, match=f"{name}.*{message}"):
        load(tmp_path, spec)


@pytest.mark.parametrize(
    ("path", "wrong", "message"),
    [
        (["model", "type"], "Unigram", 'unsupported tokenizer model "Unigram"'),
        (["model", "vocab"], [], "lacks a BPE vocab"),
        (["model", "vocab", "a"], N_VOCAB, 'token "a" is not among'),
        (["model", "vocab", "a"], -1, 'token "a" is not among'),
        (["model", "merges", 5], ["a"], "merge 5 is not a pair"),
        (["model", "merges", 5], "qqq zzz", '"qqq zzz" gives no token'),
        (["model", "end_of_word_suffix"], "</w>", "unsupported end_of_word_suffix"),
        (["normalizer"], {"type": "Lowercase"}, "unsupported normalizer.*Lowercase"),
        (["pre_tokenizer", "pretokenizers", 0, "pattern", "Regex"], "x+", "pre-tokenizer.*x\\+"),
        (["pre_tokenizer", "pretokenizers", 1, "add_prefix_space"], True, "add_prefix_space"),
        (["added_tokens", 0, "single_word"], True, "unsupported single_word"),
        (["added_tokens", 0], 7, "an added token lacks"),
    ],
)
def test_what_we_would_not_reproduce_is_refused(spec, tmp_path, path, wrong, message):
    parent = spec
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = wrong
    with pytest.raises(t.ToolError, match=f"tokenizer.json: .*{message}"):
        load(tmp_path, spec)


def test_a_folder_without_tokenizer_json_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(t.ToolError, match="has no tokenizer.json"):
        t.import_folder(tmp_path, N_VOCAB)


def test_gpt2_imports_as_the_published_gguf_has_it():
    fields = gguf.GGUFReader(shared_data("tokenizers/ggml-vocab-gpt-2.gguf")).fields
    ours = t.import_folder(hub_folder("openai-community/gpt2", weights=False), 50257)
    keys = [key for key in fields if key.startswith("tokenizer.")]
    assert len(keys) == 7
    for key in keys:
        assert ours[key] == fields[key].contents(), key


@pytest.mark.parametrize(
    ("pre", "make"),
    [
        ("llama-bpe", lambda: t.byte_level(t.LLAMA3, whole_words=True)),
        ("qwen2", lambda: t.byte_level(t.QWEN2, nfc=True)),
        ("tekken", lambda: t.byte_level(t.CASED, whole_words=True)),
        ("gpt-4o", lambda: t.byte_level(t.O200K)),
        ("default", t.sentencepiece),
        ("default", t.gemma),
        ("gemma4", t.gemma),
    ],
)
def test_llama_cpp_gives_the_same_ids_from_our_keys(pre, make, tmp_path):
    program = llama_cpp("llama-tokenize")
    reference = make()
    folder = t.write_folder(tmp_path, reference, config={"model_type": pre})
    metadata = t.import_folder(folder, N_VOCAB)
    assert metadata["tokenizer.ggml.pre"] == pre
    t.write_vocabulary(tmp_path / "vocab.gguf", metadata)
    text = f"{t.SAMPLES[4]}<|im_start|>Hello, world 1234567 ☃<think>"
    command = [program, "-m", tmp_path / "vocab.gguf", "--ids", "--no-escape", "-p", text]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == reference.encode(text).ids
