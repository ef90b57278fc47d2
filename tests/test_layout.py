"""A folder of src/ includes only the folders before it, and only src/base/os* knows the system."""

import re
import subprocess

import pytest
from support.places import BUILD, LOCKSTEP, ROOT

ORDER = [
    "base",
    "format",
    "tokenizer",
    "ledger",
    "program",
    "model",
    "cpu",
    "gpu",
    "cache",
    "sample",
    "draft",
    "engine",
    "jinja",
    "chat",
    "server",
    "cli",
]
PUBLIC_HEADER = "lockstep.h"  # it stands alone, so any folder may use its types
ISO_HEADERS = [
    *["assert", "ctype", "errno", "float", "inttypes", "limits", "math", "setjmp", "stdalign"],
    *["stdarg", "stdatomic", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string", "time"],
]
PORTABLE = re.compile(
    r"curl/|event2/|ggml|nettle/|pcre2|utf8proc|xxhash|immintrin|arm_neon|cpuid|strings"
)
EVERYWHERE = {"memmem", "strcasecmp", "strncasecmp"}  # POSIX, and a few lines on Windows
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


def test_only_the_os_files_include_the_systems_headers_or_name_its_paths():
    wrong = []
    for path in (ROOT / "src").rglob("*.[ch]"):
        text = path.read_text()
        headers = re.findall(r"^\s*#\s*include\s*<([^>]+)\.h>", text, re.MULTILINE)
        found = [name for name in headers if name not in ISO_HEADERS and not PORTABLE.match(name)]
        found += re.findall(r'"/(?:proc|sys|dev|etc|tmp)\b|__linux', text)
        wrong += [] if path.match("base/os*") else [f"{path.name}: {name}" for name in found]
    assert wrong == []


def symbols(*args):
    return subprocess.check_output(["nm", "-A", *args], text=True, stderr=subprocess.DEVNULL)


@pytest.mark.heavy  # sanitizers add calls of their own
def test_only_the_os_files_call_the_c_library_beyond_the_standard():
    source = "".join(f"#include <{name}.h>\n" for name in ISO_HEADERS)
    standard = subprocess.check_output(["cc", "-std=c11", "-E", "-"], input=source, text=True)
    allowed = set(re.findall(r"\w+", standard)) | EVERYWHERE
    # The symbols of the C library are those with its version.
    used = set(re.findall(r" ([a-z]\w*)@GLIBC", symbols("-D", LOCKSTEP))) - allowed
    calls = re.findall(r":(\w+)\.c\.o: +U (\w+)", symbols(BUILD / "liblockstep_core.a"))
    callers = {file for file, name in calls if name in used}
    assert "os_file" in callers
    assert [call for call in calls if call[1] in used and not call[0].startswith("os_")] == []
