"""The drafts of llama.cpp's server at temperature 0, read from its verbose log."""

import os
import re
import socket
import subprocess
import tempfile
import time

import requests


def _wait_until_ready(url, process, log):
    while process.poll() is None:
        try:
            if requests.get(f"{url}/health", timeout=5).ok:
                return
        except requests.ConnectionError:
            pass
        time.sleep(0.05)
    log.seek(0)
    raise RuntimeError(log.read()[-3000:])


def _logged_drafts(log):
    rounds = []
    for row, token in re.findall(r"candidate +0, pos +(\d+): +(\d+)", log):
        rounds += [[]] if row == "0" else []
        rounds[-1].append(int(token))
    return rounds


def _verified_drafts(log, depth):
    """DFlash2 logs no draft, so these are the rows of the batch that follows each."""
    rows = (re.findall(r": id = +(\d+) ", part) for part in log.split("generate_draft:")[1:])
    return [[int(token) for token in ids[1 : depth + 1]] for ids in rows]


def llama_cpp_drafts(server, pair, spec_type, depth, prompts, n_tokens):
    """For each prompt: the tokens that follow it, and each round's drafts."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [server, "-m", pair.target, "--port", port, "--spec-type", spec_type, "-v"]
    command += ["--spec-draft-n-max", depth, "--spec-draft-p-min", 0, "-c", 2048, "-np", 1, "-t", 1]
    command += ["-fa", "off", "--no-spec-draft-backend-sampling"]
    command += ["-md", pair.drafter] if pair.drafter else []
    url, results = f"http://127.0.0.1:{port}", []
    with tempfile.NamedTemporaryFile("w+", errors="replace") as log, open(log.name, "a") as sink:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdout=sink,
            stderr=sink,
            env=os.environ | {"LLAMA_BATCH_DEBUG": "2"},
        )
        try:
            _wait_until_ready(url, process, log)
            for prompt in prompts:
                request = {"prompt": prompt, "n_predict": n_tokens, "temperature": 0}
                request |= {"return_tokens": True, "cache_prompt": False}
                reply = requests.post(f"{url}/completion", json=request, timeout=60)
                reply.raise_for_status()
                time.sleep(0.2)  # its log is written by another thread
                text = log.read()
                rounds = _logged_drafts(text) or _verified_drafts(text, depth)
                results.append((reply.json()["tokens"], rounds))
        finally:
            process.terminate()
            process.wait()
    return results
