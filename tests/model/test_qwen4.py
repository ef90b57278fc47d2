"""What only Qwen4 has: chosen blocks, n-grams from a table on disk, and an MTP head on streams.
test_families.py has the checks that every family gets."""

import functools
import os
import re
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.agreement import TINY_IDS, assert_agree, distance, transformers_logits
from support.drafting import draft
from support.exactness import assert_same_rows, row_hashes, simulate
from support.model_changes import ASK, bits, n_cached
from support.model_tools import convert, edited_model, logits, refusal, rewrite_gguf, tensors_of
from support.models import pick_of
from support.models.qwen4 import BLOCK_TOKENS, BUDGET_TOKENS, N_SHARDS
from support.server import Server
from support.tiny_drafters import Pair, tiny_drafter
from support.tiny_models import tiny_model

TABLE = "per_layer_token_embd.weight"
SHARD = "model.layers.1.ple.ple_embedding.ngram_embedding.shard_{}.weight"
ALL_EXPERTS = {"num_experts_per_tok": 6}
IDS = TINY_IDS[:120]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return convert(tiny_model("qwen4"), tmp_path_factory.mktemp("qwen4") / "model.gguf")


def with_keys(converted, tmp_path, keys, tensors=None):
    keys = {f"qwen4exp.{key}": value for key, value in keys.items()}
    return rewrite_gguf(converted, tmp_path / "edited.gguf", keys, tensors)


def change_tensors(folder, change):
    stored = load_file(folder / "model.safetensors")
    change(stored)
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder


def serve(model, *flags):
    return Server("-m", model, "-c", 2048, "-t", 1, *flags)


def test_rows_choose_once_a_whole_block_is_past_the_budget(converted, tmp_path):
    dense = logits(with_keys(converted, tmp_path, {"attention.indexer.top_k": 1024}), IDS)
    sparse = logits(converted, IDS)
    assert distance(sparse[-20:], dense[-20:], np.median) > 2e-2  # which other tests would notice
    differs = (sparse != dense).any(axis=1)
    assert list(differs) == [row + 1 >= BUDGET_TOKENS + BLOCK_TOKENS for row in range(len(IDS))]


def test_layers_that_the_converter_gave_no_block_size_still_choose(converted, tmp_path):
    path = with_keys(converted, tmp_path, {"attention.compress_ratios": [0, 0, 0]})
    assert logits(path, IDS).tobytes() == logits(converted, IDS).tobytes()


@pytest.mark.heavy
def test_of_blocks_that_tie_the_first_are_chosen(tmp_path, monkeypatch):
    from transformers.models.qwen4_exp import modeling_qwen4_exp as theirs

    def silence(stored):
        stored["model.layers.2.self_attn.indexer.q_layernorm.weight"][:] = -1

    folder = change_tensors(edited_model("qwen4", tmp_path, **ALL_EXPERTS), silence)
    stable = functools.partial(theirs.select_topk_indices, deterministic=True)
    monkeypatch.setattr(theirs, "select_topk_indices", stable)
    assert_agree(logits(folder, TINY_IDS), transformers_logits(folder, TINY_IDS), "ties")


@pytest.mark.heavy
def test_the_other_type_of_folder_and_gate_agree_with_transformers(tmp_path):
    settings = {"model_type": "qwen4_moe_text", "output_gate_type": ..., "indexer_budget": ...}
    folder = edited_model("qwen4", tmp_path, **settings, **ALL_EXPERTS)
    assert_agree(logits(folder, IDS), transformers_logits(folder, IDS), "qwen4_moe")


@pytest.mark.parametrize(
    "cache", [("q8_0", "q5_1"), pytest.param(("q4_0", "bf16"), marks=pytest.mark.heavy)]
)
def test_chosen_blocks_of_any_cache_type_are_as_exact(cache):
    wanted = row_hashes("qwen4-mtp", "-", 150, 1, 0, cache=cache)
    assert_same_rows(row_hashes("qwen4-mtp", "-", 150, 2, 5, cache=cache), wanted)


def reference_drafts(folder, ids, drafts):
    """The logits of each draft after `ids`, from transformers' MTP layer. Each row after the first
    takes the streams of the one before it."""
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.modeling_layers import MtpModel

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.config.num_mtp_layers, model.config.mtp_layer_types = 1, ["indexed_attention"]
    head = MtpModel.from_pretrained(model)
    streams = []
    for layer in (model.model.layers[-1], head.layers[0].mtp_block):
        layer.register_forward_hook(lambda _, __, output: streams.append(output))
    with torch.no_grad():
        model(torch.tensor([ids[:-1]]))
        [features] = streams
        for n_drafts in range(len(drafts)):
            tokens = torch.tensor([ids[1:] + drafts[:n_drafts]])
            positions = torch.arange(tokens.shape[1])[None]
            mixed = head.forward_layer(0, features, positions, None, input_ids=tokens)
            features = torch.cat([features, streams[-1][:, -1:]], dim=1)
            yield model.lm_head(mixed)[0, -1].numpy()


@pytest.mark.heavy
def test_the_mtp_head_agrees_with_transformers_and_leaves_the_targets_bits():
    folder, prompt = tiny_model("qwen4-mtp"), IDS.tolist()
    ours = draft(Pair(folder, None), prompt, 1, 5)
    theirs = np.array(list(reference_drafts(folder, prompt, ours.drafts[0])))
    assert_agree(ours.logits[:5], theirs, "MTP", pick=pick_of("qwen4-mtp"))
    assert ours.target_logits[0].tobytes() == logits(folder, prompt)[-1].tobytes()


def test_a_head_in_a_file_of_its_own_drafts_the_same(tmp_path):
    whole = convert(tiny_model("qwen4-mtp"), tmp_path / "whole.gguf")
    trunk = [name for name in tensors_of(whole) if re.match(r"blk\.[012]\.|per_layer", name)]
    head = with_keys(whole, tmp_path, {"ple.layers": None}, dict.fromkeys(trunk))
    wanted = draft(Pair(tiny_model("qwen4-mtp"), None), IDS, 4, 3)
    assert draft(Pair(whole, head), IDS, 4, 3).logits.tobytes() == wanted.logits.tobytes()


def test_a_drafter_that_taps_the_streams_leaves_the_targets_bits():
    pair = tiny_drafter("dflash", "qwen4")
    ours = draft(pair, IDS, 3, 2)
    plain = logits(pair.target, [*IDS, *ours.tokens[:-1]])[len(IDS) - 1 :]
    assert ours.target_logits.tobytes() == plain.tobytes()


def test_as_its_own_drafter_it_is_always_right():
    """So the n-grams of drafts have the right tokens before them."""
    ours = draft(Pair(tiny_model("qwen4"), tiny_model("qwen4")), IDS[:30], 6, 5)
    assert distance(ours.logits[:5], ours.target_logits[:5], np.median) < 2e-2


@pytest.mark.heavy
def test_the_mtp_head_drafts_through_every_event():
    tally = simulate("--model", tiny_model("qwen4-mtp"), "--seed", 3, "--steps", 1)
    assert tally["accepted_guesses"] > 0 and tally["memory_hits"] > 0


def test_a_table_in_uneven_shards_or_one_tensor_gives_the_same_bits(converted, tmp_path):
    def recut(stored, ends):
        table = np.concatenate([stored.pop(SHARD.format(i)) for i in range(N_SHARDS)])
        for i, rows in enumerate(np.split(table, ends)):
            stored[SHARD.format(i) if ends else SHARD.replace(".shard_{}", "")] = rows

    for ends in ([], [1, 7, 90, 91]):
        folder = edited_model("qwen4", tmp_path / str(len(ends)), split_ngram_parts=5)
        change_tensors(folder, functools.partial(recut, ends=ends))
        assert logits(folder, IDS).tobytes() == logits(converted, IDS).tobytes()


@pytest.mark.parametrize(
    ("shard", "message"),
    [(1, "shard 1 of the n-gram table is missing"), (N_SHARDS - 1, "does not lie within")],
)
def test_a_missing_shard_is_refused(shard, message, tmp_path):
    folder = change_tensors(edited_model("qwen4", tmp_path), lambda s: s.pop(SHARD.format(shard)))
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ple.head_vocab_sizes": [53, 0, 61, 67]}, "n-gram head 1 does not lie within"),
        ({"ple.head_offsets": [0, 53]}, "ple.head_offsets is not a list of 4"),
        ({"ple.ngram_size": 5}, "n-grams of 5 tokens"),
        ({"ple.layers": [0, 1]}, "n-grams in 2 layers"),
        ({"ple.layers": [7]}, "has no place"),
        ({"ple.eos_token_id": None}, "ple.eos_token_id is missing"),
        ({"attention.compress_ratios": 3}, "in blocks of 3"),
        ({"attention.indexer.key_length": 24}, "an indexer of width 24"),
        ({"attention.sliding_window": 24}, "beside a sliding window"),
        ({"hyper_connection.count": 1}, "1 residual streams"),
    ],
)
def test_bad_keys_are_refused(keys, message, converted, tmp_path):
    assert message in refusal(with_keys(converted, tmp_path, keys))


def test_a_quantised_table_is_read_as_its_values_times_its_scale(tmp_path):
    source = convert(tiny_model("qwen4-mtp"), tmp_path / "source.gguf")
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(tensors_of(source)[TABLE].data * 4, kind)
    scaled = {TABLE: (blocks, kind), "per_layer_token_embd.scale": np.float32([0.25])}
    found = logits(with_keys(source, tmp_path, {}, scaled), IDS)
    plain = with_keys(source, tmp_path, {}, {TABLE: gguf.dequantize(blocks, kind) / 4})
    assert found.tobytes() == logits(plain, IDS).tobytes()


@pytest.mark.heavy
def test_the_key_covers_every_shard_also_once_their_digest_is_remembered(tmp_path):
    """The last shard is padded with rows that no hash reaches, until it is worth remembering."""
    last = SHARD.format(N_SHARDS - 1)

    def pad(stored):
        stored[last] = np.pad(stored[last], [(0, 300_000), (0, 0)])

    def touch(stored):
        stored[last][-1] = 1

    folder = change_tensors(edited_model("qwen4", tmp_path), pad)
    time.sleep(2.1)  # after which a file's stamp vouches for its bytes
    flags = ["--cache-dir", tmp_path / "cache", "--quant", "F16"]
    n_read = []
    for is_warm in (False, True):
        with serve(folder, *flags) as server:
            assert (n_cached(server) > 0) == is_warm
            n_read.append(process_figure(server, "io", "rchar"))
    assert n_read[1] < n_read[0] - 300_000 * 60
    with serve(change_tensors(folder, touch), *flags) as server:
        assert n_cached(server) == 0


def process_figure(server, file, name):
    text = Path(f"/proc/{server.process.pid}/{file}").read_text()
    return int(re.search(rf"{name}:\s*(\d+)", text)[1])


def with_huge_table(converted, tmp_path, n_rows):
    """Its zeros are a hole at the file's end, and the hashes reach all of them."""
    keys = {"ple.head_offsets": [0] * 4, "ple.head_vocab_sizes": [n_rows - i for i in range(4)]}
    table = tensors_of(converted)[TABLE].data
    path = rewrite_gguf(converted, tmp_path / "without.gguf", tensors={TABLE: None})
    path = with_keys(path, tmp_path, keys, {TABLE: table})
    dims = next(t for t in gguf.GGUFReader(path, "r+").tensors if t.name == TABLE).field.parts[3]
    dims[1] = n_rows
    dims.flush()
    os.truncate(path, path.stat().st_size + n_rows * table[0].nbytes)
    return path


@pytest.mark.heavy
def test_a_huge_table_takes_no_memory_and_no_time_at_the_start(converted, tmp_path):
    path = with_huge_table(converted, tmp_path, 1 << 29)  # 32 GiB
    with serve(path, "--no-mmap", "--mlock") as server:
        assert "in the background" in server.log()
        assert "do not fit" not in server.log()
        bits(server)
        assert process_figure(server, "status", "VmHWM") < 100_000  # KiB


def test_a_damaged_row_of_the_table_is_named(converted, tmp_path):
    table = np.full_like(tensors_of(converted)[TABLE].data, np.nan)
    with pytest.raises(AssertionError, match=f"of tensor {TABLE} holds NaN"):
        logits(with_keys(converted, tmp_path, {}, {TABLE: table}), IDS)


def test_the_server_gives_the_logits_of_the_executor(converted):
    """So the engine hands each step the tokens before it."""
    with serve(converted, "-b", 32, "-ub", 32) as server:
        reply = server.post("/completion", ASK | {"temperature": 0, "return_tokens": True})
    rows = logits(converted, ASK["prompt"] + reply["tokens"])[len(ASK["prompt"]) - 1 : -1]
    for row, given in zip(rows, reply["completion_probabilities"], strict=True):
        first, second = given["top_logprobs"][:2]
        gap = row[first["id"]] - row[second["id"]]
        assert first["logprob"] - second["logprob"] == pytest.approx(gap, abs=1e-4)
