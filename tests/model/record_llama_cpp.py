"""Records what the current llama.cpp makes of the tiny models in support/models.

    PYTHONPATH=tests python tests/model/record_llama_cpp.py LLAMA_CPP_SOURCE [KIND...]

It needs that source's converter, and the `llama_cpp` package of the same release. That takes its
libraries from LLAMA_CPP_LIB_PATH, if it is set. A record holds llama.cpp's logits for our
conversion of the folder and for its own, and all in which its own differs from ours. So the tests
can make that file again without the converter.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from support.agreement import TINY_IDS, distance
from support.model_tools import convert, logits, tensors_of
from support.models import KEPT_LOGITS, RECORDS, tiny_kinds
from support.models.deepseek4 import copy_as_published
from support.tiny_models import tiny_model

# The tiny tokenizer is none that the converter knows, and has no part in the logits.
CONVERT = """
import json, sys
sys.path.insert(0, sys.argv[1])
import convert_hf_to_gguf
from conversion import base, deepseek

base.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
base.TextModel._set_vocab_glm = base.TextModel._set_vocab_gpt2
# It expects Qwen4's layers under the name that folders have, which this transformers changes.
load = base.ModelBase.load_hparams
def as_stored(folder, *rest, **options):
    settings = load(folder, *rest, **options)
    if settings.get("model_type") == "qwen4_exp_text":
        settings["layer_types"] = [t.replace("indexed", "full") for t in settings["layer_types"]]
    if settings.get("model_type") == "nemotron_h" and "moe" not in settings["layers_block_type"]:
        return json.loads((folder / "config.json").read_text())  # without the defaults of experts
    return settings
base.ModelBase.load_hparams = staticmethod(as_stored)
# It takes DeepSeek V4's experts only as FP4.
def write_floats(self, layer, part, key):
    count = self.hparams["n_routed_experts"]
    names = [f"layers.{layer}.ffn.experts.{i}.{part}.weight" for i in range(count)]
    matrices = [base.LazyTorchTensor.to_eager(self.model_tensors[name]()) for name in names]
    stack = base.torch.stack(matrices).numpy()
    self.gguf_writer.add_tensor(self.format_tensor_name(key, layer), stack)
    return names
deepseek.DeepseekV4Model._write_mxfp4_expert_tensor = write_floats
for folder, out in zip(sys.argv[2::2], sys.argv[3::2]):
    folder, _, target = folder.partition(" for ")
    sys.argv = ["", folder, "--outtype", "f32", "--outfile", out]
    sys.argv += ["--target-model-dir", target] if target else []
    sys.argv += ["--no-mtp"] * folder.endswith(("qwen4", "qwen35"))
    convert_hf_to_gguf.main()
"""


def their_logits(path):
    from llama_cpp import Llama

    f32 = int(gguf.GGMLQuantizationType.F32)
    from_file = dict.fromkeys(["yarn_attn_factor", "yarn_beta_fast", "yarn_beta_slow"], -1)
    options = {"n_threads": 1, "n_threads_batch": 1, "type_k": f32, "type_v": f32, **from_file}
    # llama.cpp knows by their layer counts which models need no such key.
    rank = "deepseek2.attention.q_lora_rank"
    options["kv_overrides"] = None if rank in gguf.GGUFReader(path).fields else {rank: 0}
    model = Llama(str(path), logits_all=True, verbose="-v" in sys.argv, **options)
    model.eval(TINY_IDS.tolist())
    return np.array(model.scores[: len(TINY_IDS)])


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    architecture = fields["general.architecture"].contents()
    return {"general.architecture": architecture} | {
        name: (field.contents(), *map(int, field.types))
        for name, field in fields.items()
        if name.startswith(f"{architecture}.")
    }


def find_joins(own, other):
    """Their matrices that are two of ours, one after the other."""
    spare = [name for name in own if name not in other and own[name].ndim == 2]
    return {
        name: pair
        for name in other.keys() - own.keys()
        for pair in itertools.permutations(spare, 2)
        if np.array_equal(np.concatenate([own[part].ravel() for part in pair]), other[name].ravel())
    }


def record(kind, ours, theirs):
    own = {name: tensor.data for name, tensor in tensors_of(ours).items()}
    other = {name: tensor.data for name, tensor in tensors_of(theirs).items()}
    joins = find_joins(own, other)
    own |= {name: other[name] for name in joins}
    differing = {
        name: data
        for name, data in other.items()
        if name not in own or own[name].shape != data.shape or not np.allclose(own[name], data)
    }
    copies = {
        name: source
        for name, data in differing.items()
        for source in own
        if np.array_equal(own[source], data)
    }
    differing = {name: data for name, data in differing.items() if name not in copies}
    layout = {"keys": keys_of(theirs), "tensors": sorted(other), "copies": copies, "joins": joins}
    results = {"ours": their_logits(ours), "theirs": their_logits(theirs)}
    for (name, result), path in zip(results.items(), (ours, theirs), strict=True):
        found = distance(logits(path, TINY_IDS), result, np.median)
        print(f"{kind}, {name}: the median row is {found:.1e} from llama.cpp's")
    out = RECORDS / f"{kind}.npz"
    np.savez_compressed(
        out,
        layout=json.dumps(layout).encode(),
        **{name: result[KEPT_LOGITS].astype(np.float16) for name, result in results.items()},
        **differing,
    )
    print(f"{out.name}: {out.stat().st_size} bytes; tensors that differ: {sorted(differing)}")


def folder_for_converter(kind, scratch):
    folder = tiny_model(kind)
    return copy_as_published(folder, Path(scratch) / kind) if kind == "deepseek4" else folder


def main():
    source, *kinds = (argument for argument in sys.argv[1:] if argument != "-v")
    with tempfile.TemporaryDirectory() as scratch:
        files = {kind: Path(scratch) / f"{kind}.gguf" for kind in kinds or tiny_kinds()}
        pairs = [
            str(path)
            for kind, out in files.items()
            for path in (folder_for_converter(kind, scratch), out)
        ]
        done = subprocess.run([sys.executable, "-c", CONVERT, source, *pairs], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-3000:]
        for kind, theirs in files.items():
            record(kind, convert(tiny_model(kind), theirs.with_suffix(".ours"), "F32"), theirs)


if __name__ == "__main__":
    main()
