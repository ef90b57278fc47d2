"""Trains the tiny targets and drafters in trained/, with their authors' own modules.

    PYTHONPATH=tests python tests/model/train_drafters.py --dflash DIR --deepspec DIR [NAME...]

It takes about two minutes of one core. Run record_drafters.py afterwards.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import torch
from support import reference_drafters as reference
from support.tiny_drafters import add_shard, save_drafter, write_drafter
from support.tiny_models import LONG_CONTEXT_TOKENS, N_TOKENS, tiny_model
from support.trained_drafters import FOLDER, KINDS, SEQUENCE_TOKENS, sentences
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM

N_SEQUENCES = 1024
N_CHAINED = 3  # drafts in a row, for a network that is fed its own output
N_BLOCKS = 12  # in each sequence
LINEAR, SLIDING, FULL = "linear_attention", "sliding_attention", "full_attention"
COMMON = {
    "vocab_size": N_TOKENS,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": LONG_CONTEXT_TOKENS,
    "tie_word_embeddings": True,
    "initializer_range": 0.08,
}
MODELS = {
    "qwen3": {"model_type": "qwen3", "num_hidden_layers": 4},
    "qwen35": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 3,
        "layer_types": [LINEAR, LINEAR, FULL],
        "head_dim": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
    },
    "gemma4": {
        "model_type": "gemma4_text",
        "num_hidden_layers": 3,
        "layer_types": [SLIDING, SLIDING, FULL],
        "sliding_window": 16,
        "global_head_dim": 32,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
    },
    "model": {
        "model_type": "qwen3",
        "num_hidden_layers": 2,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
}
IDS = torch.tensor(sentences(N_SEQUENCES, SEQUENCE_TOKENS, seed=1))


def fit(name, module, loss_of, n_steps):
    """`loss_of` takes the indices of a batch's sequences."""
    parameters = [p for p in module.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, n_steps, pct_start=0.1)
    for _ in range(n_steps):
        loss = loss_of(torch.randint(N_SEQUENCES, (8,)))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        schedule.step()
    print(f"{name}: loss {loss.item():.3f}", flush=True)


def token_loss(logits, ids):
    return cross_entropy(logits.flatten(0, -2), ids.flatten())


def halves(weights):
    return {name: weight.detach().half().numpy() for name, weight in weights.items()}


def soften_scores(module):
    """Gemma does not scale them, so it would start with a hard attention that learns slowly."""
    for name, parameter in module.named_parameters():
        if "q_norm" in name and "gemma4" in module.config.model_type:
            parameter.data *= 0.3


def train_model(name, out, n_steps):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**COMMON | MODELS[name]))
    soften_scores(model)

    def loss_of(batch):
        return token_loss(model(IDS[batch, :-1], use_cache=False).logits, IDS[batch, 1:])

    fit(name, model, loss_of, n_steps)
    shutil.rmtree(out / name, ignore_errors=True)
    model.half().save_pretrained(out / name)
    for file in ["tokenizer.json", "tokenizer_config.json"]:
        text = json.dumps(json.loads((tiny_model("qwen3") / file).read_text()))
        (out / name / file).write_text(text + "\n")


def chain_loss(step, states, ids):
    """`step(ids, states)` gives logits and the next states. Each row takes the state before it."""
    loss = 0
    for first in range(1, N_CHAINED + 1):
        logits, states = step(ids[:, first:-1], states[:, : SEQUENCE_TOKENS - first - 1])
        loss += token_loss(logits, ids[:, first + 1 :]) / N_CHAINED
    return loss


def mtp_loss(target, head, seen, batch):
    def step(ids, states):
        states = reference.run_mtp(target, head, ids, states)
        return target.lm_head(states), states

    return chain_loss(step, seen.hidden_states[-1][batch], IDS[batch])


def taps_of(drafter, seen, batch):
    return torch.cat([seen.hidden_states[i + 1][batch] for i in drafter.target_layer_ids], -1)


def eagle3_loss(_, drafter, seen, batch):
    def step(ids, states):
        states = drafter(hidden_states=states, input_ids=ids)
        return drafter.compute_logits(states), states

    return chain_loss(step, taps_of(drafter, seen, batch), IDS[batch])


def assistant_loss(target, assistant, seen, batch):
    shared = {kind: (k[batch], v[batch]) for kind, (k, v) in seen.shared_kv_states.items()}

    def step(ids, states):
        anchors = torch.arange(1, ids.shape[1] + 1)
        distances = (anchors[:, None] - torch.arange(SEQUENCE_TOKENS))[None, None]
        near = distances < target.config.sliding_window
        final = assistant.model(
            inputs_embeds=assistant.pre_projection(
                torch.cat([target.model.embed_tokens(ids), states], -1)
            ),
            attention_mask={FULL: distances > 0, SLIDING: (distances > 0) & near},
            position_ids=anchors[None],
            shared_kv_states=shared,
            use_cache=False,
        ).last_hidden_state
        return assistant.lm_head(final), assistant.post_projection(final)

    return chain_loss(step, seen.hidden_states[-1][batch], IDS[batch])


def run_blocks(target, drafter, seen, batch):
    """Many blocks at once, each of which sees itself and the context before its anchor. Returns
    their final states, [batch][block][row][width], and the rows' positions."""
    n_rows = drafter.block_size
    anchors = torch.randint(1, SEQUENCE_TOKENS - n_rows, (N_BLOCKS,))
    positions = anchors[:, None] + torch.arange(n_rows)
    ids = IDS[batch][:, positions]
    ids[:, :, 1:] = drafter.mask_token_id
    blocks, context = (
        torch.arange(N_BLOCKS).repeat_interleave(n_rows),
        torch.arange(SEQUENCE_TOKENS),
    )
    sight = torch.cat([context < anchors[blocks, None], blocks[:, None] == blocks], 1)
    inputs = {
        "position_ids": torch.cat([context, positions.flatten()])[None],
        "attention_mask": sight[None, None],
        "noise_embedding": target.model.embed_tokens(ids.flatten(1)),
    }
    taps = taps_of(drafter, seen, batch)
    if hasattr(drafter, "markov_head"):
        states = drafter._forward_backbone(target_hidden_states=taps, **inputs)
    else:
        states = drafter(target_hidden=taps, **inputs)
    return states.unflatten(1, positions.shape), positions


def dflash_loss(target, drafter, seen, batch):
    states, positions = run_blocks(target, drafter, seen, batch)
    return token_loss(target.lm_head(states[:, :, 1:]), IDS[batch][:, positions[:, 1:]])


def dspark_loss(target, drafter, seen, batch):
    states, positions = run_blocks(target, drafter, seen, batch)
    before, wanted = IDS[batch][:, positions], IDS[batch][:, positions + 1]
    logits = drafter.markov_head.apply_block_logits(
        drafter.compute_logits(states), token_ids=before, hidden_states=states
    )
    confidences = drafter.predict_confidence_step(states, before)
    passes = (logits.argmax(-1) == wanted).float()
    return token_loss(logits, wanted) + binary_cross_entropy_with_logits(confidences, passes)


# kind: its layout among the tiny drafters, and its loss
DRAFTERS = {
    "mtp": (None, mtp_loss),
    "assistant": ("assistant", assistant_loss),
    "eagle3": ("eagle3-deepspec", eagle3_loss),
    "dflash": ("dflash", dflash_loss),
    "dspark": ("dspark", dspark_loss),
}


def new_drafter(layout, target, target_folder):
    with tempfile.TemporaryDirectory() as scratch:
        write_drafter(layout, target_folder, Path(scratch))
        config = json.loads(Path(scratch, "config.json").read_text())
        drafter = reference.new_drafter(Path(scratch))
    soften_scores(drafter)
    if hasattr(drafter, "initialize_embeddings_and_head"):
        tables = {"embed_tokens": target.model.embed_tokens, "lm_head": target.lm_head}
        drafter.initialize_embeddings_and_head(**tables)
    return config, drafter


def train_drafter(kind, out, n_steps):
    folder = out / KINDS[kind][0]
    target = reference.load_model(folder).requires_grad_(False)
    extras = {"return_shared_kv_states": True} if kind == "assistant" else {}
    seen = target.model(IDS, use_cache=False, output_hidden_states=True, **extras)
    layout, loss = DRAFTERS[kind]
    config, drafter = (
        new_drafter(layout, target, folder) if layout else (None, reference.new_mtp(target))
    )
    fit(kind, drafter, lambda batch: loss(target, drafter, seen, batch), n_steps)
    if kind == "mtp":
        add_shard(folder, halves(reference.mtp_file_weights(drafter)))
    else:  # without the copies of the target's tables, which it then borrows
        save_drafter(
            out / kind,
            config,
            halves(
                {name: w for name, w in drafter.named_parameters() if w.requires_grad}
                | {name: w for name, w in drafter.named_buffers() if "layer_scalar" in name}
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    reference.add_checkout_options(parser)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", type=Path, default=FOLDER)
    parser.add_argument("names", nargs="*", help="a drafter comes after its target; mtp at once")
    arguments = parser.parse_args()
    reference.use_checkouts(arguments)
    for name in arguments.names or [*MODELS, *DRAFTERS]:
        torch.manual_seed(0)
        (train_model if name in MODELS else train_drafter)(name, arguments.out, arguments.steps)


if __name__ == "__main__":
    main()
