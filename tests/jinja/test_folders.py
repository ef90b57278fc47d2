"""The folders of src/jinja depend on each other one way only."""

import re

import pytest
from support.places import ROOT

ORDER = ["python", "builtins", "syntax", "eval"]
FOLDERS = sorted(path for path in (ROOT / "src" / "jinja").iterdir() if path.is_dir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_folder_includes_only_those_before_it(folder):
    text = "".join(path.read_text() for path in folder.iterdir())
    included = set(re.findall(r'#include "jinja/(\w+)/', text))
    assert included <= set(ORDER[: ORDER.index(folder.name) + 1])
