import functools
from contextlib import ExitStack

import pytest
from support.scripted import ScriptedServer, settings_of
from support.server import Server
from support.tiny_models import tiny_model
from tokenizers import Tokenizer


@pytest.fixture(scope="session")
def model():
    return tiny_model("qwen3")


@pytest.fixture(scope="session")
def tokenizer(model):
    return Tokenizer.from_file(str(model / "tokenizer.json"))


@pytest.fixture(scope="module")
def server(model):
    with Server("-m", model, "-c", 1024, "-t", 1, "-a", "tiny") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as opened:
        yield opened


@pytest.fixture(scope="session")
def scripted():
    """From a family's name and settings to its server, which starts once."""
    with ExitStack() as stack:

        @functools.cache
        def start(family="qwen3", **settings):
            return stack.enter_context(ScriptedServer(settings_of(family, **settings)))

        yield start
