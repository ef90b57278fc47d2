"""Words are cut as the `tokenizers` library cuts them, from a folder and from a GGUF's name alone.

In these vocabularies each word that the library finds is a token, so a cut in another place shows.
"""

import json
import os
import unicodedata
from pathlib import Path

import pytest
from support import tokenizing as t
from tokenizers import Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

DIGITS = pre.Digits(individual_digits=True)
LINE_BREAKS = pre.Split(Regex(r"(?:\r?\n)+(?!\r?\n)"), "merged_with_next")
KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
KIMI = r"[\p{Han}]+|" + t.O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"\n/]", r"\n]")
RULES = {
    "llama-bpe": [t.LLAMA3],
    "minimax-m2": [pre.Split(Regex(t.O200K), "removed", invert=True)],
    "kimi-k2": [KIMI],
    "laguna": [LINE_BREAKS, t.QWEN2],
    "tekken-num3": [
        t.CASED.replace(r"|\p{N}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")
    ],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        KANA,
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?"
        "[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
    "deepseek-coder": [
        *["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"],
        DIGITS,
    ],
    "minicpm5": [r"\p{N}{1,3}", t.LLAMA3.replace("{1,3}", "+")],
    "seed-coder": [t.LLAMA3.replace("{1,3}", "{1}").replace(r"]+[\r\n]*", "\r\n]+")],
    "ufakzeka": [t.QWEN2.split(")|", 1)[1]],
    "viking": [r" ?[^(\s|.,!?" + "\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+", DIGITS],
}
ALIASES = {"llama-bpe": ["glm4", "glm5", "chatglm-bpe"], "deepseek-v3": ["joyai-llm"]}
TEXTS = [
    *t.SAMPLES,
    *t.random_texts(300, seed=6),
    "1 12 123 1234 12345 123456 1234567x",
    "a.\r\n\r\nb\n\r\r\n c \n\n\n",
    "漢字a々〆ー、。「」漢Ab's ⺀",
]


def with_each_word(name):
    steps = [pre.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in RULES[name]]
    splitter = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    normalizer = normalizers.NFC() if name == "minimax-m2" else normalizers.Sequence([])
    cuts = [splitter.pre_tokenize_str(normalizer.normalize_str(text)) for text in TEXTS]
    words = sorted({word for cut in cuts for word, _ in cut} | {*pre.ByteLevel.alphabet()})
    tokenizer = Tokenizer(models.BPE({w: i for i, w in enumerate(words)}, [], ignore_merges=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    return tokenizer


@pytest.mark.parametrize("name", RULES)
def test_a_rule_cuts_as_its_published_steps(name, tmp_path):
    reference = with_each_word(name)
    wanted = [each.ids for each in reference.encode_batch(TEXTS)]
    metadata = t.import_folder(t.write_folder(tmp_path, reference), reference.get_vocab_size())
    named = {key: v for key, v in metadata.items() if not key.startswith("tokenizer.lockstep.")}
    named["tokenizer.lockstep.whole_words"] = True
    forms = [named | {"tokenizer.ggml.pre": each} for each in [name, *ALIASES.get(name, [])]]
    for form in [metadata, *forms]:
        assert [result["ids"] for result in t.encode(form, TEXTS, tmp_path)] == wanted


@pytest.mark.parametrize("name", ["minimax-m2", "kimi-k2", "laguna", "deepseek-v3"])
def test_a_converted_folder_gets_the_name_that_llama_cpp_knows(name, tmp_path):
    spec = json.loads(with_each_word(name).to_str())
    spec["model"]["ignore_merges"] = name == "kimi-k2"
    metadata = t.import_folder(t.write_folder(tmp_path, spec), len(spec["model"]["vocab"]))
    assert metadata["tokenizer.ggml.pre"] == name
    assert not [key for key in metadata if key.startswith("tokenizer.lockstep.")]


def test_a_split_that_would_drop_text_is_refused(tmp_path):
    spec = json.loads(with_each_word("deepseek-v3").to_str())
    spec["pre_tokenizer"]["pretokenizers"][2] |= {"behavior": "Removed", "invert": True}
    with pytest.raises(t.ToolError, match="unsupported pre-tokenizer"):
        t.import_folder(t.write_folder(tmp_path, spec), len(spec["model"]["vocab"]))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["kimi-k2", "laguna", "tekken-num3", "deepseek-llm"])
def test_a_long_run_takes_no_stack(name, tmp_path):
    tokens = sorted(pre.ByteLevel.alphabet())
    keys = {"model": "gpt2", "pre": name, "tokens": tokens, "merges": []}
    texts = [unit * 50_000 + "x" for unit in ["7", "\r\n", " ", "A"]]
    results = t.encode({f"tokenizer.ggml.{key}": v for key, v in keys.items()}, texts, tmp_path)
    assert [result["text"] for result in results] == texts


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name",
    [
        "command-r",
        "deepseek-coder",
        "deepseek-llm",
        "gemma-4",
        "gpt-2",
        "llama-bpe",
        "llama-spm",
        "mpt",
        "qwen2",
        "qwen35",
        "refact",
        "starcoder",
    ],
)
def test_llama_cpps_vocabulary_gives_its_recorded_ids(name, tmp_path):
    if "LLAMA_CPP_SOURCE" not in os.environ:
        pytest.skip("LLAMA_CPP_SOURCE names no llama.cpp")
    path = Path(os.environ["LLAMA_CPP_SOURCE"]) / "models" / f"ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    got = [result["ids"] for result in t.run_tool("encode", path, tmp_path / "texts.json")]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(lines) > 40
    for text, ids, line in zip(texts, got, lines, strict=False):
        if name != "qwen35" or unicodedata.is_normalized("NFC", text):  # llama.cpp has no NFC
            assert ids == [int(word) for word in line.split()], repr(text)
