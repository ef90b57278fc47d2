"""Drafters as their authors run them, at temperature 0: z-lab's dflash and DeepSeek's DeepSpec,
from checkouts, and transformers for the others. Only the scripts that record results need this."""

import sys
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.generation.candidate_generator import SinglePositionMultiTokenCandidateGenerator
from transformers.modeling_layers import MtpLayer
from transformers.models.gemma4.modeling_gemma4 import Gemma4TextRotaryEmbedding

from support.tiny_drafters import read_config

# What DeepSpec imports for its reports and its data sets.
_UNUSED = ["matplotlib", "matplotlib.pyplot", "prettytable", "datasets", "triton.language"]
_MTP_NAMES = {
    "mtp.fc": "eh_proj",
    "mtp.pre_fc_norm_embedding": "enorm",
    "mtp.pre_fc_norm_hidden": "hnorm",
    "mtp.norm": "post_norm",
    "mtp.layers.0": "mtp_block",
}


class Round(NamedTuple):
    logits: torch.Tensor  # of each draft
    confidences: torch.Tensor | None = None


class Decoding(NamedTuple):
    tokens: list[int]  # with the prompt; the first anchor is the one after it
    rounds: list[Round]
    lengths: list[int]  # the tokens that each round gave


def add_checkout_options(parser):
    parser.add_argument("--dflash", required=True, help="a checkout of z-lab/dflash")
    parser.add_argument("--deepspec", required=True, help="a checkout of deepseek-ai/DeepSpec")


def use_checkouts(arguments):
    sys.path[:0] = [arguments.dflash, arguments.deepspec]
    sys.modules.update({name: mock.MagicMock() for name in _UNUSED})
    # Both were written when `crop` took the length to keep, and Gemma's RoPE a kind of layer.
    start = Gemma4TextRotaryEmbedding.__init__
    Gemma4TextRotaryEmbedding.__init__ = lambda rope, config, **_: start(rope, config)
    crop = transformers.DynamicCache.crop
    transformers.DynamicCache.crop = lambda cache, n: crop(cache, n - cache.get_seq_length())


def load_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def drafter_class(name):
    if name == "DFlashDraftModel":
        from dflash import model as module
    elif "DSpark" in name:
        from deepspec.modeling import dspark as module
    elif "Eagle3" in name:
        from deepspec.modeling import eagle3 as module
    else:
        module = transformers
    return getattr(module, name)


def new_drafter(folder):
    """With fresh weights."""
    config = AutoConfig.from_pretrained(folder)
    config._attn_implementation = "sdpa"
    for setting, value in read_config(folder).items():
        if "global" in setting:  # which transformers has since moved into per_layer_config
            setattr(config, setting, value)
    return drafter_class(config.architectures[0])(config)


def new_mtp(target):
    block = next(layer for layer in target.model.layers if hasattr(layer, "self_attn"))
    index = block.self_attn.layer_idx
    return MtpLayer(target.config, type(block), type(target.model.norm), index)


def mtp_file_weights(head):
    return {
        ours + name.removeprefix(theirs): weight
        for name, weight in head.state_dict().items()
        for ours, theirs in _MTP_NAMES.items()
        if name.startswith(theirs)
    }


def _load_mtp(target, folder):
    head = new_mtp(target)
    stored = load_file(folder / "model-2.safetensors")
    for name, weight in mtp_file_weights(head).items():
        stem, _, last = name.rpartition(".")
        if stem.endswith("experts"):
            parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
            for i, expert in enumerate(weight):
                expert.copy_(torch.cat([stored[f"{stem}.{i}.{part}.weight"] for part in parts]))
        else:
            weight.copy_(stored[name])
    return head.eval()


def _load_drafter(target, folder):
    drafter = new_drafter(folder)
    weights = load_file(folder / "model.safetensors")
    if hasattr(drafter, "initialize_embeddings_and_head"):  # where the file leaves them out
        tables = {"embed_tokens": target.model.embed_tokens, "lm_head": target.lm_head}
        weights = {f"{name}.weight": table.weight for name, table in tables.items()} | weights
    elif "model.embed_tokens.weight" in weights:
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    drafter.load_state_dict(weights)
    return drafter.eval()


def _recording(function, results):
    def record(logits, *rest):
        results.append(logits[0])
        return function(logits, *rest)

    return record


def _decode_dflash(target, drafter, ids, n_tokens):
    from dflash import model

    sampled = []
    with (
        mock.patch.object(model, "sample", _recording(model.sample, sampled)),
        mock.patch.object(model, "_cuda_time", lambda: 0),
    ):
        out = model.dflash_generate(drafter, target, ids, n_tokens, None, 0, return_stats=True)
    cap = getattr(target.config, "final_logit_softcapping", None)  # which it has no need of
    rounds = [Round(cap * (x / cap).tanh() if cap else x) for x in sampled[1::2]]
    return Decoding(out.output_ids[0].tolist(), rounds, out.acceptance_lengths)


def _decode_deepspec(target, drafter, ids, n_tokens):
    from deepspec.eval import dspark, eagle3

    is_block = hasattr(drafter, "block_size")
    module = dspark.draft_ops if is_block else eagle3.evaluator
    evaluator = object.__new__(
        dspark.Qwen3DSparkEvaluator if is_block else eagle3.Qwen3Eagle3Evaluator
    )
    evaluator.target_model, evaluator.draft_model = target, drafter
    evaluator.args = SimpleNamespace(max_new_tokens=n_tokens, temperature=0, confidence_threshold=0)
    logits, confidences = [], []

    def note_confidences(proposal, _):
        found = proposal.confidence_logits
        confidences.append(None if found is None else found[0].sigmoid())

    evaluator._post_verify = note_confidences
    with mock.patch.object(module, "logits_to_probs", _recording(module.logits_to_probs, logits)):
        out = evaluator.generate_one_sample(input_ids=ids, stop_token_ids=None)
    rounds = [Round(x, confidences[i] if is_block else None) for i, x in enumerate(logits)]
    return Decoding(out.output_ids[0].tolist(), rounds, out.acceptance_lengths)


def run_mtp(target, head, ids, states):
    """Row i takes ids[i] and the state before it."""
    positions = torch.arange(ids.shape[1])[None].expand(len(ids), -1)
    is_sectioned = hasattr(target.model.rotary_emb, "mrope_section")
    turns = target.model.rotary_emb(
        states, positions.expand(3, -1, -1) if is_sectioned else positions
    )
    return head(target.model.embed_tokens(ids), states, turns, None, positions, None)


def propose_mtp(target, head, ids, depth):
    states = target.model(ids[:, :-1], use_cache=False).last_hidden_state
    ids, rows = ids[:, 1:], []
    for _ in range(depth):
        state = run_mtp(target, head, ids, states)[:, -1:]
        rows.append(target.lm_head(state)[0])
        ids, states = torch.cat([ids, rows[-1].argmax(1)[None]], 1), torch.cat([states, state], 1)
    return torch.cat(rows)


def _propose_assistant(target, assistant, ids, depth):
    outputs = target(
        ids[:, :-1], use_cache=False, output_hidden_states=True, return_shared_kv_states=True
    )
    # As much of the window as a cache holds beside the anchor's own place.
    n_kept = target.config.sliding_window - 1
    shared = outputs.shared_kv_states
    shared["sliding_attention"] = tuple(x[:, :, -n_kept:] for x in shared["sliding_attention"])
    generator = object.__new__(SinglePositionMultiTokenCandidateGenerator)
    generator.assistant_model = assistant
    generator.target_model_input_embeddings = target.get_input_embeddings()
    generator.num_assistant_tokens, generator.main_model_max_length = depth, 1 << 20
    generator.is_main_model_prefill = True
    return generator.get_candidates(ids, {}, outputs, False, 0)[1][0]


def _propose_model(_, model, ids, depth):
    rows = []
    for _ in range(depth):
        rows.append(model(ids, use_cache=False).logits[:, -1])
        ids = torch.cat([ids, rows[-1].argmax(1)[None]], 1)
    return torch.cat(rows)


def _decode_in_rounds(target, propose, ids, n_tokens):
    """Keeps nothing between rounds, so it also serves targets that cannot be cut back."""
    tokens = [*ids[0].tolist(), int(target(ids, use_cache=False).logits[0, -1].argmax())]
    rounds, lengths = [], []
    while len(tokens) <= ids.shape[1] + n_tokens:
        rounds.append(Round(propose(torch.tensor([tokens]))))
        drafts = rounds[-1].logits.argmax(1).tolist()
        logits = target(torch.tensor([tokens + drafts]), use_cache=False).logits
        chosen = logits[0, len(tokens) - 1 :].argmax(1).tolist()
        lengths.append(next(i for i, x in enumerate([*drafts, None]) if x != chosen[i]) + 1)
        tokens += chosen[: lengths[-1]]
    return Decoding(tokens, rounds, lengths)


@torch.no_grad()
def decoder_for(pair, depth):
    """Returns a function of a prompt and a count. Only some kinds can be told a depth."""
    target = load_model(pair.target)
    name = read_config(pair.drafter)["architectures"][0] if pair.drafter else None
    if name is None:
        drafter, propose = _load_mtp(target, pair.target), propose_mtp
    elif "Assistant" in name:
        drafter, propose = _load_drafter(target, pair.drafter), _propose_assistant
    elif name.endswith("ForCausalLM"):
        drafter, propose = load_model(pair.drafter), _propose_model
    else:
        drafter, propose = _load_drafter(target, pair.drafter), None

    @torch.no_grad()
    def decode(prompt, n_tokens):
        ids = torch.tensor([prompt])
        if propose is not None:
            return _decode_in_rounds(
                target, lambda ids: propose(target, drafter, ids, depth), ids, n_tokens
            )
        whole = _decode_dflash if name == "DFlashDraftModel" else _decode_deepspec
        return whole(target, drafter, ids, n_tokens)

    return decode
