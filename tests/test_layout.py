"""A folder of src/ includes only the folders before it."""

import re

import pytest
from support.places import ROOT

ORDER = [
    "base",
    "format",
    "tokenizer",
    "ledger",
    "model",
    "cpu",
    "gpu",
    "cache",
    "sample",
    "draft",
    "engine",
    "chat",
    "server",
    "cli",
]
PUBLIC_HEADER = "lockstep.h"  # it stands alone, so any folder may use its types
FOLDERS = sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


def includes(path):
    """The project's own headers that a file includes, in quotes or not."""
    found = re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', path.read_text(), re.MULTILINE)
    return [name for mark, name in found if mark == '"' or name.split("/")[0] in ORDER]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_before_it(folder):
    assert folder in ORDER, "a new folder needs a place in the order"
    allowed = [PUBLIC_HEADER, *ORDER[: ORDER.index(folder) + 1]]
    files = [path for path in (ROOT / "src" / folder).rglob("*") if path.is_file()]
    wrong = [
        f"{path.relative_to(ROOT)} includes {header}"
        for path in files
        for header in includes(path)
        if header.split("/")[0] not in allowed or ".." in header
    ]
    assert files and wrong == []


def test_the_public_header_stands_alone():
    assert includes(ROOT / "include" / PUBLIC_HEADER) == []
