"""Token ids equal those of the `tokenizers` library, and those recorded for GGUF vocabularies."""

import base64
import json
import sys
import unicodedata
from types import SimpleNamespace
from unittest import mock

import gguf
import pytest
from support import tokenizing as t
from support.places import hub_folder, shared_data
from tokenizers import Tokenizer, normalizers

PIPELINES = {
    "llama3": lambda: t.byte_level(t.LLAMA3, whole_words=True),
    "llama3-always-merging": lambda: t.byte_level(t.LLAMA3),
    "qwen2": lambda: t.byte_level(t.QWEN2, nfc=True),
    "qwen35": lambda: t.byte_level(t.QWEN35, nfc=True),
    "tekken": lambda: t.byte_level(t.CASED, whole_words=True),
    "tekken-with-nfc-and-merging": lambda: t.byte_level(t.CASED, nfc=True),
    "gpt-oss": lambda: t.byte_level(t.O200K, whole_words=True),
    "gemma3": t.gemma,
    "llama2": t.sentencepiece,
    "llama2-without-bytes": lambda: t.sentencepiece(byte_fallback=False),
    "mistral": lambda: t.sentencepiece("first"),
    "metaspace-splitting": lambda: t.sentencepiece("always", split=True),
    "metaspace-without-prefix": lambda: t.sentencepiece("never"),
}


def check_against(reference, folder, scratch):
    specials = [token.content for token in reference.get_added_tokens_decoder().values()]
    runs = [unit * 3000 for unit in ("a", "A", " ", "\n", " \n", "7", "語", "\u0301\u0323")]
    texts = t.SAMPLES + runs + ["<0x41>"] + t.random_texts(1000, seed=2, specials=specials)
    results = t.encode(t.import_folder(folder, reference.get_vocab_size()), texts, scratch)
    for text, result in zip(texts, results, strict=True):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert result["ids"] == ids, repr(text)
        framed = reference.encode(text).ids
        doubled = len(framed) > len(ids) > 0 and framed[0] == framed[1]
        assert result["framed"] == framed[doubled:], repr(text)
        if reference.decoder is not None:
            assert result["text"] == reference.decode(ids, skip_special_tokens=False), repr(text)


@pytest.mark.parametrize("name", PIPELINES)
def test_trained_pipeline_gives_the_same_ids(name, tmp_path):
    reference = PIPELINES[name]()
    check_against(reference, t.write_folder(tmp_path, reference), tmp_path)


def tiktoken_folder(folder, model_type):
    """A trained vocabulary in tiktoken's form, and what transformers makes of that."""
    from transformers.convert_slow_tokenizer import TikTokenConverter, bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    trained = t.byte_level(t.QWEN35).get_vocab(with_added_tokens=False)
    tokens = [token for token in sorted(trained, key=trained.get) if token not in t.SPECIALS]
    ranks = {bytes(map(byte_of.get, token)): rank for rank, token in enumerate(tokens)}
    lines = [base64.b64encode(token) + b" %d\r\n" % rank for token, rank in ranks.items()]
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    added = {
        len(ranks) + i: {"content": text, "special": True} for i, text in enumerate(t.SPECIALS)
    }
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    loader = SimpleNamespace(load_tiktoken_bpe=lambda _: ranks)
    with mock.patch.dict(sys.modules, {"tiktoken": loader, "tiktoken.load": loader}):
        reference = TikTokenConverter(pattern=t.QWEN35, extra_special_tokens=t.SPECIALS).converted()
    reference.normalizer = normalizers.NFC()
    return reference


@pytest.mark.heavy
def test_a_folder_with_tiktokens_file_gives_the_same_ids(tmp_path):
    check_against(tiktoken_folder(tmp_path, "qwen4_exp"), tmp_path, tmp_path)


def test_tiktokens_file_needs_a_known_family_and_whole_lines(tmp_path):
    def imported(model_type, text):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
        (tmp_path / "tiktoken.model").write_text(text)
        return t.import_folder(tmp_path, 4)

    added = {"added_tokens_decoder": {3: {"content": "[BOS]", "special": True}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(added))
    metadata = imported("kimi_k2", "IA== 0\nYQ== 1\nIGE= 2\n\n")
    assert metadata["tokenizer.ggml.pre"] == "kimi-k2"
    assert metadata["tokenizer.ggml.merges"] == ["Ġ a"]
    with pytest.raises(t.ToolError, match="does not say how this model splits text"):
        imported("llama", "IA== 0\n")
    with pytest.raises(t.ToolError, match="has 2 tokens.*cut short"):
        imported("kimi_k2", "IA== 0\nYQ== 1\n")
    for text in ["", "IA== 1", "IA= 0", "version https://git-lfs.github.com/spec/v1", "IA=="]:
        with pytest.raises(t.ToolError, match="line 1 is not a token"):
            imported("kimi_k2", text)


@pytest.mark.parametrize("name", ["qwen2", "llama2", "mistral"])
def test_added_tokens_take_in_white_space(name, tmp_path):
    spec = json.loads(PIPELINES[name]().to_str())
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"].strip()]
    for index, token in enumerate(spec["added_tokens"]):
        token |= {"lstrip": index % 2 == 0, "rstrip": index >= 2}
    reference = Tokenizer.from_str(json.dumps(spec))
    metadata = t.import_folder(t.write_folder(tmp_path, reference), reference.get_vocab_size())
    specials = [f"\u3000 {token['content']}\n\x85" for token in spec["added_tokens"]]
    texts = t.random_texts(500, seed=5, specials=specials + t.SPECIALS)
    for text, result in zip(texts, t.encode_from_gguf(metadata, texts, tmp_path), strict=True):
        assert result["ids"] == reference.encode(text, add_special_tokens=False).ids, repr(text)


def test_gemma4_gives_the_same_ids_and_always_a_bos(tmp_path):
    reference = t.gemma()
    spec = json.loads(reference.to_str()) | {"post_processor": None}
    config = {"model_type": "gemma4_text", "bos_token_id": 1}
    t.write_folder(tmp_path, spec, config=config)
    metadata = t.import_folder(tmp_path, reference.get_vocab_size())
    assert metadata["tokenizer.ggml.model"] == "gemma4"
    check_against(reference, tmp_path, tmp_path)


def test_gemma3_merges_the_runs_of_spaces_that_it_lists(tmp_path):
    reference = t.gemma(lists_spaces=True)
    texts = [text for text in t.random_texts(500, seed=3) if "▁" not in text]
    metadata = t.import_folder(t.write_folder(tmp_path, reference), reference.get_vocab_size())
    for text, result in zip(texts, t.encode(metadata, texts, tmp_path), strict=True):
        assert result["ids"] == reference.encode(text, add_special_tokens=False).ids, repr(text)


@pytest.mark.parametrize("repo", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_tokenizer_gives_the_same_ids(repo, tmp_path):
    folder = hub_folder(repo, weights=False)
    check_against(Tokenizer.from_file(str(folder / "tokenizer.json")), folder, tmp_path)


def test_nfc_equals_pythons_on_every_composing_character(tmp_path):
    # Unicode 3.2 is old enough for every library, and normal forms never change.
    old = unicodedata.ucd_3_2_0
    letters = [chr(c) for c in range(0x30000) if old.category(chr(c)) not in ("Cn", "Cs", "Co")]
    changing = [c for c in letters if unicodedata.normalize("NFD", c) != c or old.combining(c)]
    texts = [
        " ".join(changing),
        unicodedata.normalize("NFD", "".join(changing)),
        "".join(c + "\u0301\u0323" for c in letters[:2000]),
    ]
    reference = PIPELINES["qwen2"]()
    metadata = t.import_folder(t.write_folder(tmp_path, reference), reference.get_vocab_size())
    for text, result in zip(texts, t.encode(metadata, texts, tmp_path), strict=True):
        assert result["text"] == unicodedata.normalize("NFC", text)


def check_recorded(path, scratch):
    fields = gguf.GGUFReader(path).fields
    metadata = {key: fields[key].contents() for key in fields if key.startswith("tokenizer.")}
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode()
    texts = inputs.split("\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line, result in zip(texts, lines, t.encode(metadata, texts, scratch), strict=True):
        assert result["ids"] == [int(word) for word in line.split()], repr(text)
        assert result["text"] == text


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_gguf_vocabulary_gives_the_recorded_ids(name, tmp_path):
    check_recorded(shared_data(f"tokenizers/ggml-vocab-{name}.gguf"), tmp_path)
