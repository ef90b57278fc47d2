"""Where the tests find the build, and the outside material that they skip without."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build")).resolve()
LOCKSTEP = BUILD / "lockstep"
# Tests get the native executor, also on a machine with a GPU, unless they name the plug-in.
os.environ["LOCKSTEP_GPU_PLUGIN"] = "none"
wide = pytest.mark.skipif("LOCKSTEP_WIDE" not in os.environ, reason="LOCKSTEP_WIDE=1 runs it")


def tool(name):
    """A program built from a C file in tests/."""
    return BUILD / "tests" / name


def shared_data(relative):
    """Other projects' test files, which are read in place and never copied here."""
    path = Path(os.environ.get("LOCKSTEP_SHARED", ROOT.parent / "shared")) / "data" / relative
    if not path.exists():
        pytest.skip(f"no shared test data at {path}")
    return path


def published_template(name):
    if "LLAMA_CPP_SOURCE" not in os.environ:
        pytest.skip("LLAMA_CPP_SOURCE names no llama.cpp")
    folder = Path(os.environ["LLAMA_CPP_SOURCE"]) / "models" / "templates"
    return (folder / f"{name}.jinja").read_text()


def hub_folder(repo, weights=True):
    """A published model's folder, fetched by the official client."""
    hub = pytest.importorskip("huggingface_hub")
    patterns = ["*.json", "*.txt", "*.jinja", "*.model"] + (["*.safetensors"] if weights else [])
    try:
        return Path(hub.snapshot_download(repo, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as cause:
        pytest.skip(f"cannot download {repo}: {cause}")


def llama_cpp(name):
    """One of llama.cpp's programs, from LLAMA_CPP_BIN, the test set-up or the PATH."""
    folders = [os.environ.get("LLAMA_CPP_BIN"), ROOT / "build" / "llama.cpp" / "bin"]
    search = os.pathsep.join([str(f) for f in folders if f] + [os.environ["PATH"]])
    path = shutil.which(name, path=search)
    if path is None:
        pytest.skip(f"llama.cpp's {name} is not installed")
    return Path(path)
