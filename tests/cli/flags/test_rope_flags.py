"""The RoPE and YaRN flags change a model's perplexity as they change llama-perplexity's."""

import pytest
from support.model_tools import run
from support.perplexity import estimate, peer_estimate
from support.places import LOCKSTEP
from support.server import Server
from support.tiny_models import TRAINING_TEXT, tiny_model

YARN = "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 64"
CASES = [
    ("llama", "--rope-freq-base 500"),
    ("llama", "--rope-scaling linear --rope-scale 3"),
    ("llama", "--rope-freq-scale 0.4 --yarn-attn-factor 1.3"),
    ("llama", YARN),
    ("llama", f"{YARN} --yarn-beta-fast 4 --yarn-beta-slow 0.1 --yarn-attn-factor 2"),
    ("llama", f"{YARN} --yarn-ext-factor 0.5"),
    ("llama", "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.01"),
    ("qwen2", "--rope-scaling none"),
    ("gemma3", "--rope-freq-base 2000 --rope-scale 2"),
]


@pytest.mark.heavy
@pytest.mark.parametrize(("kind", "line"), CASES)
def test_a_flag_does_what_it_does_in_llama_cpp(kind, line, tmp_path):
    model, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    run(LOCKSTEP, "convert", tiny_model(kind), "-o", model)
    text.write_text(TRAINING_TEXT * 3)
    flags = ["-m", model, "-f", text, "-c", 128, "--chunks", 1, "-t", 1]
    theirs, _ = peer_estimate(*flags, *line.split(), "--no-escape", "--no-warmup")
    ours, plain = (
        estimate(run(LOCKSTEP, "perplexity", *flags, *more).stdout.decode())[0]
        for more in (line.split(), [])
    )
    print(f"{ours} against {theirs}, and {plain} without the flags")
    assert abs(ours - theirs) < abs(plain - theirs) / 10


def test_yarn_lengthens_the_context_and_keys_saved_state(model, tmp_path):
    ask = {"prompt": list(range(3, 300)), "n_predict": 1}
    stretched = ["--rope-scaling", "yarn", "--rope-scale", 2, "--yarn-orig-ctx", 4096]
    for flags, n_ctx, is_known in [([], 4096, 0), (stretched, 8192, 0), (stretched, 8192, 1)]:
        with Server("-m", model, "--cache-dir", tmp_path, *flags) as server:
            assert server.get("/props")["default_generation_settings"]["n_ctx"] == n_ctx
            assert (server.post("/completion", ask)["timings"]["cache_n"] > 0) == is_known
