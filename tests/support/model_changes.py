"""Models that differ in one row, and ways to put one in another's place."""

import os
import shutil

import gguf

PROMPT = [10 + i * 7 % 300 for i in range(300)]
ASK = {"prompt": PROMPT, "n_predict": 4, "n_probs": 3, "seed": 1, "ignore_eos": True}
EMBEDDING = "token_embd.weight"


def edit_row(path, name=EMBEDDING, row=PROMPT[1], factor=-1):
    """In place, in an F32 tensor. The size and the modification time stay."""
    before = os.stat(path)
    [tensor] = [t for t in gguf.GGUFReader(path).tensors if t.name == name]
    values = tensor.data.reshape(-1, tensor.data.shape[-1])[row]
    with open(path, "r+b") as file:
        file.seek(tensor.data_offset + row * values.nbytes)
        file.write((values * factor).astype(values.dtype).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return path


def edited_copy(path):
    return edit_row(shutil.copyfile(path, path.with_name("other.gguf")))


def bits(server, **fields):
    return server.post("/completion", ASK | fields)["completion_probabilities"]


def n_cached(server):
    return server.post("/completion", ASK)["timings"]["cache_n"]


def refusal(server):
    """The message of a request that cannot be served."""
    status, reply = server.request("POST", "/completion", ASK)
    assert status == 503, reply
    return reply["error"]["message"]
