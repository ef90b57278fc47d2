"""Tokenizers trained with the published pipelines, awkward text, and tokenizer_tool's interface."""

import json
import random
import subprocess

import gguf
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from support.places import tool

SAMPLES = [
    "",
    " ",
    "Hello, world! It's 3.14159; they'RE sure we'd've won 1234567 times, it'ſ so.",
    "  leading, trailing and   inner spaces \t\n \r\n\n   end  ",
    "def parseHTTPReply(self, x_1):\n\tif x_1 >= 0x1F:\n        return {'a': [1, 2]}  # ok/\n/\n",
    "Die Größe der Straße, l'été à Noël, ¿dónde está el niño? İstanbul ǅungla",
    "Съешь же ещё этих мягких французских булок. Ελληνικά γράμματα. и\u0306 е\u0308",
    "我想在明天下午三点开会。日本語のテキスト、カタカナ。한국어",
    "\u1112\u1161\u11ab\u1100\u1173\u11af",
    "مرحبا بالعالم ١٢٣٤ שָׁלוֹם नमस्ते दुनिया क़िला สวัสดีครับ Tiếng Việt",
    "🙂 👩‍👩‍👧‍👦 🇩🇪 ❤️‍🔥 ½ Ⅻ ² \ufffd \U0010ffff",
    "e\u0301 a\u0323\u0307 q\u0307\u0323 \u212b \u2126 \u0344 \ufb2c \u0958",
    "\U0001d160 \u1f82 \uf900",
    "a\u00a0b \u180e c\u2028\u2029d\u3000\u3000e\u0085f\x1c\x1f\x0b\x0c\u200b\ufeff",
    "\x00\x04\x7f\xad",
    "a▁b ▁▁c",
]

CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = CASED.replace(r"]+|[^", r"]+@|[^").replace(r"]*|\p{N}", r"]*@|\p{N}{1,3}")
O200K = O200K.replace("@", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?")
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
SPECIALS = ["<unk>", "<s>", "</s>", "<|im_start|>"]
ADDED = ["<think>", "\n\n\n", "\n\n\n\n\n"]


def random_texts(n_texts, seed, specials=()):
    """Cuttings of the samples, single characters and special tokens, in random order."""
    rng = random.Random(seed)
    whole = "".join(SAMPLES)

    def part():
        start = rng.randrange(len(whole))
        return rng.choice(
            [
                whole[start : start + rng.randrange(1, 30)],
                whole[start] * rng.randrange(1, 6),
                "".join(rng.choices(" \n\r\t'sA1.", k=rng.randrange(1, 6))),
                chr(rng.randrange(0x530)),
                rng.choice([" ", *specials]),
            ]
        )

    return ["".join(part() for _ in range(rng.randrange(1, 20))) for _ in range(n_texts)]


def train(tokenizer, **options):
    trainer = trainers.BpeTrainer(show_progress=False, special_tokens=SPECIALS, **options)
    # llama.cpp cannot load a vocabulary with NUL bytes in it.
    texts = [text.replace("\0", "") for text in SAMPLES + random_texts(300, seed=1)]
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())


def finish(spec, add_bos):
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(ADDED)
    if add_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 1)]
        )
    return tokenizer


def without_normalized_tokens(tokenizer):
    spec = json.loads(tokenizer.to_str())
    for token in spec["added_tokens"]:
        token["normalized"] = False
    return Tokenizer.from_str(json.dumps(spec))


def byte_level(pattern, nfc=False, whole_words=False):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC() if nfc else None
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(Regex(pattern), "isolated"),
            pre.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    spec = train(tokenizer, vocab_size=2000, initial_alphabet=pre.ByteLevel.alphabet())
    # As in Llama 3, some words are in the vocabulary although no merge gives them.
    del spec["model"]["merges"][40::5]
    spec["model"]["ignore_merges"] = whole_words
    return finish(spec, add_bos=whole_words)


def sentencepiece(scheme=None, split=False, byte_fallback=True):
    """Llama 2's normalizer, or with `scheme` the Metaspace step that Mistral has."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    if scheme is None:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=False)
    spec = train(tokenizer, vocab_size=2000)
    if split:
        spec["pre_tokenizer"]["split"] = True
    vocab = spec["model"]["vocab"]
    for byte in range(256 * byte_fallback):
        vocab[f"<0x{byte:02X}>"] = len(vocab)
    return without_normalized_tokens(finish(spec, add_bos=True))


def gemma(lists_spaces=False):
    """As in the published vocabularies, no token joins a line break to anything else. With
    `lists_spaces`, runs of spaces are added tokens too, as in Gemma 3."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(Regex("\n+"), "isolated")
    spec = train(tokenizer, vocab_size=2000)
    vocab = spec["model"]["vocab"]
    for byte in range(256):
        vocab[f"<0x{byte:02X}>"] = len(vocab)
    tokenizer = finish(spec, add_bos=True)
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    if lists_spaces:
        tokenizer.add_tokens([token for token in vocab if set(token) == {"▁"} and len(token) > 1])
    return without_normalized_tokens(tokenizer)


def write_folder(folder, tokenizer, **files):
    """`tokenizer` is a Tokenizer or its JSON; each keyword gives another JSON file."""
    spec = tokenizer if isinstance(tokenizer, dict) else json.loads(tokenizer.to_str())
    for name, content in {"tokenizer": spec, "config": {}, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_vocabulary(path, metadata, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    sizes = ["context_length", "embedding_length", "block_count", "feed_forward_length"]
    for name in [*sizes, "attention.head_count"]:
        writer.add_uint32(f"{architecture}.{name}", 8)
    writer.add_layer_norm_rms_eps(1e-5)
    adders = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        str: writer.add_string,
        list: writer.add_array,
    }
    for key, item in metadata.items():
        adders[type(item)](key, [float(x) for x in item] if key.endswith("scores") else item)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


class ToolError(Exception):
    pass


def run_tool(*args):
    done = subprocess.run([tool("tokenizer_tool"), *map(str, args)], capture_output=True)
    if done.returncode != 0:
        assert done.returncode == 1, done.stderr
        raise ToolError(done.stderr.decode(errors="replace"))
    return [json.loads(line) for line in done.stdout.splitlines()]


def import_folder(folder, n_vocab):
    return run_tool("import", folder, n_vocab)[0]


def encode(metadata, texts, scratch):
    (scratch / "metadata.json").write_text(json.dumps(metadata))
    (scratch / "texts.json").write_text(json.dumps(texts))
    return run_tool("encode", scratch / "metadata.json", scratch / "texts.json")


def encode_from_gguf(metadata, texts, scratch, architecture="llama"):
    """As `encode`, through a GGUF file. Keys whose value is None are left out."""
    kept = {key: item for key, item in metadata.items() if item is not None}
    write_vocabulary(scratch / "vocab.gguf", kept, architecture)
    (scratch / "texts.json").write_text(json.dumps(texts))
    return run_tool("encode", scratch / "vocab.gguf", scratch / "texts.json")
