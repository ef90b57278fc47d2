"""GGUF vocabularies with keys that are missing, or are as Ollama writes them."""

import json

import pytest
from support import tokenizing as t
from support.places import hub_folder
from tokenizers import Tokenizer

PRE = "tokenizer.ggml.pre"
NORMAL, CONTROL, USER_DEFINED = 1, 3, 4
TEXTS = [text for text in t.SAMPLES + t.random_texts(200, seed=4) if "▁" not in text]


def imported(reference, folder, n_vocab=None):
    return t.import_folder(t.write_folder(folder, reference), n_vocab or reference.get_vocab_size())


def check(reference, metadata, scratch, architecture="llama"):
    results = t.encode_from_gguf(metadata, TEXTS, scratch, architecture)
    for text, result in zip(TEXTS, results, strict=True):
        assert result["framed"] == reference.encode(text).ids, repr(text)
    return results


@pytest.mark.parametrize(
    ("pre", "place", "spelling", "pattern", "options"),
    [
        (None, 128009, "<|eot_id|>", t.LLAMA3, {"whole_words": True}),
        ("default", 151643, "<|endoftext|>", t.QWEN2, {"nfc": True}),
        (None, 248044, "<|endoftext|>", t.QWEN35, {"nfc": True}),
        ("default", 200002, "<|return|>", t.O200K, {"whole_words": True}),
    ],
    ids=["llama3", "qwen2", "qwen35", "gpt-oss"],
)
def test_a_known_vocabulary_gets_its_split_rule(pre, place, spelling, pattern, options, tmp_path):
    reference = t.byte_level(pattern, **options)
    metadata = imported(reference, tmp_path, place + 1) | {PRE: pre}
    metadata["tokenizer.ggml.tokens"][place] = spelling
    check(reference, metadata, tmp_path)


def test_gpt2_without_its_split_rule(tmp_path):
    folder = hub_folder("openai-community/gpt2", weights=False)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    check(reference, t.import_folder(folder, 50257) | {PRE: None}, tmp_path, "gpt2")


@pytest.mark.parametrize("pre", [None, "default"])
def test_an_unknown_vocabulary_is_refused_with_what_to_pass(pre, tmp_path):
    metadata = imported(t.byte_level(t.CASED, whole_words=True), tmp_path)
    with pytest.raises(t.ToolError, match=f"--override-kv {PRE}=str:NAME .*tekken"):
        t.encode_from_gguf(metadata | {PRE: pre}, ["a"], tmp_path)


def test_ollamas_gemma4(tmp_path):
    reference = t.gemma()
    spec = json.loads(reference.to_str())
    tokens = sorted(reference.get_vocab(), key=reference.token_to_id)
    added = {t["content"]: CONTROL if t["special"] else USER_DEFINED for t in spec["added_tokens"]}
    keys = {
        "model": "llama",
        "pre": "gemma4",
        "tokens": tokens,
        "scores": list(range(len(tokens))),
        "token_type": [added.get(token, NORMAL) for token in tokens],
        "merges": [" ".join(pair) for pair in spec["model"]["merges"]],
        "bos_token_id": 1,
        "eos_token_id": 2,
        "add_bos_token": False,
    }
    metadata = {f"tokenizer.ggml.{key}": item for key, item in keys.items()}
    results = check(reference, metadata, tmp_path, "gemma4")
    assert [result["text"] for result in results] == TEXTS


def test_gemma3_gets_no_space_before_its_text(tmp_path):
    reference = t.gemma()
    metadata = imported(reference, tmp_path) | {"tokenizer.ggml.add_space_prefix": None}
    check(reference, metadata, tmp_path, "gemma3")
