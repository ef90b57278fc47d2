"""The real server with a script in place of the model: see tests/server/scripted_tool.c.

It has a family's own chat template, and GPT-2's vocabulary with the family's special tokens."""

import functools
import io
import json
import subprocess
import threading
from dataclasses import dataclass
from itertools import groupby

from support.places import shared_data, tool
from support.server import Server
from support.voices import VOICES

GPT2_TOKENS = 50257
CONTROL, USER_DEFINED = 3, 4
IMAGE_ROW = 1 << 31


def seen(file):
    """What a prompt shows of an opaque image: see tests/server/scripted_encoder.h."""
    from PIL import Image

    small = Image.open(io.BytesIO(file)).convert("RGB").resize((2, 2), Image.Resampling.BILINEAR)
    return "<img>#" + small.tobytes().hex("#", 3) + "</img>"


@dataclass
class Turn:
    """A prompt as the executor saw it."""

    cached: str
    computed: str
    n_cached: int
    n_computed: int
    reply: str = ""

    @property
    def prompt(self):
        return self.cached + self.computed

    def follows(self, earlier):
        """Whether all of an earlier prompt came from the cache. White space at its end may have
        become other tokens, now that text comes after it."""
        return self.cached.startswith(earlier.prompt.rstrip())


def metadata_of(voice):
    template = shared_data(f"templates/{voice.template}.jinja").read_text()
    controls, markers = voice.controls.split(), voice.markers.split()
    types = [CONTROL] * len(controls) + [USER_DEFINED] * len(markers)
    metadata = {
        "tokenizer.chat_template": template,
        "tokenizer.ggml.tokens": controls + markers,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.eos_token_id": GPT2_TOKENS,
        "tokenizer.ggml.add_bos_token": voice.bos is not None,
    }
    if voice.bos:
        metadata["tokenizer.ggml.bos_token_id"] = GPT2_TOKENS + controls.index(voice.bos)
    return metadata


def settings_of(family, context=65536, heartbeat_seconds=10, port=0, sees=False):
    return {
        "vocabulary": str(shared_data("tokenizers/ggml-vocab-gpt-2.gguf")),
        "metadata": metadata_of(VOICES[family]),
        "is_recurrent": VOICES[family].is_recurrent,
        "context": context,
        "heartbeat_ns": int(heartbeat_seconds * 1e9),
        "port": port,
        "sees": sees,
    }


class ScriptedServer(Server):
    """The model says what `play` was given, in order, and `turns` records what it was asked.

    A reply is text, or a function from the Turn to text. With none left, the step fails."""

    def __init__(self, settings):
        self.play()
        self._detokenize = functools.cache(
            lambda ids: self.post("/detokenize", tokens=ids)["content"]
        )
        super().__init__(json.dumps(settings))
        self._actor = threading.Thread(target=self._act, daemon=True)
        self._actor.start()

    def _launch(self, args, env, log):
        pipe = subprocess.PIPE
        command = [tool("scripted_tool"), *args]
        return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=log, text=True)

    def __exit__(self, *_):
        try:
            super().__exit__()
        finally:
            self._actor.join()
            self.process.stdin.close()
            self.process.stdout.close()

    def play(self, *replies):
        self._replies = list(replies)
        self.turns = []

    def _spell(self, ids):
        return "".join(
            "".join(f"#{row - IMAGE_ROW:06x}" for row in group)
            if is_image
            else self._detokenize(tuple(group))
            for is_image, group in groupby(ids, lambda entry: entry >= IMAGE_ROW)
        )

    def _answer(self, n_cached, *ids):
        parts = ids[:n_cached], ids[n_cached:]
        turn = Turn(*map(self._spell, parts), *map(len, parts))
        self.turns.append(turn)
        reply = self._replies.pop(0) if self._replies else ""
        turn.reply = reply(turn) if callable(reply) else reply
        return self.post("/tokenize", content=turn.reply)["tokens"]

    def _act(self):
        for line in self.process.stdout:
            ids = []
            try:
                ids = self._answer(*map(int, line.split()))
            finally:
                print(*ids, file=self.process.stdin, flush=True)
