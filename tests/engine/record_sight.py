"""Records what llama-server says after the images of the tiny models that see.

    PYTHONPATH=tests:bench python tests/engine/record_sight.py LLAMA_SERVER

The two programs resize differently, so the images have the sizes that each encoder takes.
"""

import json
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from serving import free_port
from support.model_tools import run
from support.pictures import saved, to_base64
from support.places import LOCKSTEP
from support.server import wait_for
from support.sighted_models import (
    GEMMA3,
    LLAMA_CPP_KINDS,
    LLAMA_CPP_RECORD,
    SIGHTED,
    fitted_prompt,
    sighted_model,
)


def ask(port, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)
    except urllib.error.URLError:
        if body is not None:
            raise
        return None


def complete(port, kind):
    marker = wait_for(lambda: ask(port, "/props"), "llama-server")["media_marker"]
    if SIGHTED[kind].family is GEMMA3:
        marker = f"\n\n{marker}\n\n"  # which llama.cpp leaves out
    parts = fitted_prompt(kind)
    prompt = {
        "prompt_string": "".join(part if isinstance(part, str) else marker for part in parts),
        "multimodal_data": [to_base64(saved(part)) for part in parts if not isinstance(part, str)],
    }
    # It lists alternatives, as they were before any bias, only for a token that is whole text.
    options = {"n_predict": 1, "n_probs": 40, "logit_bias": [["a", 100]]}
    reply = ask(port, "/completion", {"prompt": prompt, **options})
    likeliest = reply["completion_probabilities"][0]["top_logprobs"]
    return {
        "n_prompt": reply["tokens_evaluated"],
        "logprobs": {top["id"]: round(top["logprob"], 4) for top in likeliest},
    }


def record(server, kind, folder):
    model, port = folder / f"{kind}.gguf", free_port()
    run(LOCKSTEP, "convert", sighted_model(kind), "-o", model, "--quant", "F32")
    command = [server, "-m", model, "--mmproj", folder / f"mmproj-{kind}.gguf", "--port", port]
    command += ["-t", 1, "-c", 1024, "-np", 1, "-fa", "off", "--no-warmup", "--no-jinja"]
    least, most = SIGHTED[kind].family.limits
    command += ["--image-min-tokens", least, "--image-max-tokens", most] if most > 0 else []
    with subprocess.Popen([*map(str, command), "--chat-template", "chatml", "-lv", "1"]) as process:
        try:
            return complete(port, kind)
        finally:
            process.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        records = {kind: record(sys.argv[1], kind, Path(scratch)) for kind in LLAMA_CPP_KINDS}
    lines = [f"{json.dumps(kind)}: {json.dumps(said)}" for kind, said in records.items()]
    LLAMA_CPP_RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
