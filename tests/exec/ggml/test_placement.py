"""Which device gets what, for the flags and the free memory. No ggml is needed."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.model_tools import run
from support.places import tool
from support.tiny_models import tiny_model

AMPLE = 1 << 40


def place(kind, *free, **settings):
    pairs = [*(("free", n_bytes) for n_bytes in free), *settings.items()]
    arguments = [part for pair in pairs for part in pair]
    return json.loads(run(tool("placement_tool"), tiny_model(kind), *arguments).stdout)


def layers(placed):
    """The device of each layer, and of the head."""
    return [
        device
        for name, device in placed.items()
        if name.endswith("_norm.weight") and name.split(".")[-2] in ("attn_norm", "output_norm")
    ]


def experts(placed):
    return [device for name, device in placed.items() if name.endswith("down_exps.weight")]


def test_ngl_counts_from_the_head_down():
    assert layers(place("gemma4", AMPLE)) == ["GPU0"] * 4
    assert layers(place("gemma4", AMPLE, ngl=99)) == ["GPU0"] * 4
    assert layers(place("gemma4", AMPLE, ngl=2)) == ["CPU", "CPU", "GPU0", "GPU0"]


@pytest.mark.parametrize(
    ("shares", "wanted"),
    [("1,1", "0011"), ("3/1", "0001"), ("1", "0000"), ("0,1", "1111"), ("1,0,1", "0022")],
)
def test_ts_shares_out_layers(shares, wanted):
    placed = place("gemma4", AMPLE, AMPLE, AMPLE, ts=shares)
    assert layers(placed) == [f"GPU{digit}" for digit in wanted]


def test_without_ts_layers_follow_free_memory():
    need = place("gemma4e", AMPLE, c=256)["loads"][0]
    small, large = place("gemma4e", need // 2, need, c=256, ngl=99)["loads"]
    assert 0 < small <= need // 2 and small < large <= need


def test_cpu_moe_and_overrides():
    assert experts(place("qwen3next", AMPLE, ncmoe=2)) == ["native", "native", "GPU0"]
    assert experts(place("qwen3next", AMPLE, ot="up_exps=CPU")) == ["native"] * 3
    rules = r"blk\.1\.ffn_.*_exps=GPU1,exps=CPU,blk\.2\.attn_q=cpu"
    placed = place("qwen3next", AMPLE, AMPLE, ts="1", ot=rules)
    assert experts(placed) == ["native", "GPU1", "native"]
    assert (placed["blk.2.attn_q.weight"], placed["blk.2.attn_k.weight"]) == ("CPU", "GPU0")


def test_fit_gives_up_context_then_experts_then_layers():
    at_10k = place("qwen3next", AMPLE, c=10240)["loads"][0]
    shortened = place("qwen3next", at_10k)
    assert shortened["context"] == 10240 and experts(shortened) == ["GPU0"] * 3

    spilled = place("qwen3next", at_10k - 1, c=10240)
    assert experts(spilled) == ["GPU0", "GPU0", "native"] and layers(spilled) == ["GPU0"] * 4
    more = place("qwen3next", spilled["loads"][0] - 1, c=10240)
    assert experts(more) == ["native", "GPU0", "native"]
    assert place("qwen3next", more["loads"][0], c=10240, ncmoe=1) == more

    dense = place("qwen3next", AMPLE, c=10240, ncmoe=99)["loads"][0]
    least = place("qwen3next", dense - 1, c=10240)
    assert layers(least) == ["CPU", "GPU0", "GPU0", "GPU0"]
    assert experts(least) == ["CPU", "native", "native"] and least["loads"][0] < dense


@pytest.mark.parametrize("kind", ["gemma4", "qwen3next"])
def test_an_automatic_np_is_lowered_before_anything_else(kind):
    for n_parallel in (4, 3, 2, 1):
        wanted = place(kind, AMPLE, c=1024, np=n_parallel)
        assert place(kind, wanted["loads"][0], c=1024, most_np=4) == wanted
    given = place(kind, wanted["loads"][0], c=1024, np=4)
    assert given["np"] == 4 and {"CPU", "native"} & set(map(str, given.values()))


def test_an_automatic_np_stays_where_a_lower_one_gains_little():
    useful = place("gemma4", AMPLE, c=32768, np=4)["loads"][0]
    assert place("gemma4", useful, most_np=4) == place("gemma4", useful, np=4)
    spilled = place("qwen3moe", AMPLE, c=1024, np=4, ncmoe=2)
    assert place("qwen3moe", spilled["loads"][0], c=1024, most_np=4) == spilled


def test_buffers_count_as_the_device_measures_them():
    need = place("gemma4", AMPLE, c=1024, ub=512, buffers=1)["loads"][0]
    assert layers(place("gemma4", need, c=1024, ub=512, buffers=1)) == ["GPU0"] * 4
    assert "CPU" in layers(place("gemma4", need, c=1024, ub=512, buffers=2))


def test_no_room_is_kept_for_experts_that_no_step_would_send():
    """It takes 32 rows."""
    a, b, c = (place("gemma4moe", AMPLE, c=256, ncmoe=99, ub=n)["loads"][0] for n in (30, 31, 32))
    assert c - b > 10 * (b - a) > 0


@pytest.mark.parametrize("taps", [4, 6])
def test_a_deltanet_that_would_abort_cuda_is_refused(taps, tmp_path):
    folder = shutil.copytree(tiny_model("qwen35"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["linear_conv_kernel_dim"] = taps
    (folder / "config.json").write_text(json.dumps(config))
    for path in folder.glob("*.safetensors"):
        tensors = load_file(path)
        for name in [name for name in tensors if "conv1d" in name]:
            tensors[name] = np.resize(tensors[name], (*tensors[name].shape[:-1], taps))
        save_file(tensors, path)
    on_cuda, elsewhere = (
        json.loads(run(tool("placement_tool"), folder, device, AMPLE).stdout)
        for device in ("cuda", "free")
    )
    assert ("with 6 taps; use -ngl 0" in on_cuda.get("error", "")) == (taps == 6)
    assert "error" not in elsewhere


def test_the_margin_stays_free_unless_layers_were_asked_for():
    need = place("qwen3next", AMPLE, c=1024)["loads"][0]
    assert "native" in experts(place("qwen3next", need, c=1024, margin=1))
    assert "native" not in experts(place("qwen3next", need, c=1024, margin=1, ngl=99))


def test_what_cannot_fit_is_refused_with_its_numbers():
    message = place("qwen3next", 1 << 20, c=65536, ngl=99)["error"]
    assert "GPU0 is too small: a context of 65536 tokens" in message and "1 MiB are free" in message
    assert "error" not in place("qwen3next", 1 << 20, c=65536, ngl=99, fit=0)


@pytest.mark.parametrize(
    ("setting", "text", "message"),
    [
        ("ts", "1,x", "'x' is not a share"),
        ("ts", "-1", "'-1' is not a share"),
        ("ts", "0", "gives no device a share"),
        ("ts", "1,1", "needs 2 devices, and there are 1"),
        ("ot", "exps", "is not PATTERN=DEVICE"),
        ("ot", "exps=GPU7", "there is no device 'GPU7'"),
        ("ot", "(=CPU", "missing closing parenthesis"),
    ],
)
def test_bad_flags(setting, text, message):
    assert message in place("qwen3next", AMPLE, **{setting: text})["error"]
