"""The folders of src/ depend on each other one way, and only base/os knows the system."""

import re
import subprocess
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from support.places import BUILD, LOCKSTEP, ROOT

# For each folder, its subfolders. One may include only those before it, and its parent's own files.
ORDER = {
    ".": """base quant format hub tokenizer image ledger program model exec cache grammar sample
            draft engine jinja chat http server cli""",
    "base": "os",
    "base/os": "posix linux",
    "format": "hf gguf",
    "model": "layers families drafters encoders",
    "exec": "numerics state cpu ggml",
    "exec/cpu": "simd avx2 avx_vnni avx512 amx neon i8mm encoder",
    "exec/ggml": "plugin",
    "cache": "tiers tree",
    "grammar": "schema",
    "draft": "suffix learned control",
    "jinja": "python builtins syntax eval",
    "chat": "parse syntax",
    "server": "generate monitor api",
    "server/api": "openai responses anthropic llama",
    "cli": "flags load commands",
    "cli/commands": "bench check launch",
}
PUBLIC_HEADER = "lockstep.h"  # it stands alone, so any folder may use its types
ISO_HEADERS = [
    *[
        "assert",
        "ctype",
        "errno",
        "float",
        "inttypes",
        "limits",
        "locale",
        "math",
        "setjmp",
        "stdalign",
    ],
    *["stdarg", "stdatomic", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string", "time"],
]
PORTABLE = re.compile(
    r"curl/|event2/|ggml|histedit|nettle/|pcre2|utf8proc|xxhash|zlib|zstd"
    r"|gif_lib|jerror|jpeglib|png|webp/"
    r"|immintrin|arm_neon|cpuid|strings"
)
EVERYWHERE = {"memmem", "strcasecmp", "strncasecmp"}  # POSIX, and a few lines on Windows
SRC = ROOT / "src"
FOLDERS = sorted(str(path.relative_to(SRC)) for path in SRC.rglob("*") if path.is_dir())


def includes(path):
    """The project's own headers that a file includes, in quotes or not."""
    found = re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', path.read_text(), re.MULTILINE)
    return [name for mark, name in found if mark == '"' or name.split("/")[0] in ORDER["."].split()]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_before_it(folder):
    parent, name = Path(folder).parent, Path(folder).name
    siblings = ORDER.get(str(parent), "").split()
    assert name in siblings, "a new folder needs a place in the order"
    later = [parent / sibling for sibling in siblings[siblings.index(name) + 1 :]]
    files = [path for path in (SRC / folder).rglob("*") if path.is_file()]
    wrong = [
        f"{path.relative_to(ROOT)} includes {header}"
        for path in files
        for header in set(includes(path)) - {PUBLIC_HEADER}
        if not (SRC / header).exists()
        or ".." in header
        or any(map(Path(header).is_relative_to, later))
    ]
    assert files and wrong == []


def test_the_tests_have_the_folders_of_the_source():
    tests = ROOT / "tests"
    found = {
        str(path.parent.relative_to(tests))
        for path in tests.rglob("test_*.*[cy]")
        if path.suffix != ".pyc"
    }
    assert found - set(FOLDERS) == {".", "fuzz", "sim", "web"}


def test_the_public_header_stands_alone():
    assert includes(ROOT / "include" / PUBLIC_HEADER) == []


def test_only_the_os_files_include_the_systems_headers_or_name_its_paths():
    wrong = []
    for path in (ROOT / "src").rglob("*.[ch]"):
        text = path.read_text()
        headers = re.findall(r"^\s*#\s*include\s*<([^>]+)\.h>", text, re.MULTILINE)
        found = [name for name in headers if name not in ISO_HEADERS and not PORTABLE.match(name)]
        found += re.findall(r'"/(?:proc|sys|dev|etc|tmp)\b|__linux', text)
        wrong += (
            []
            if path.is_relative_to(SRC / "base/os")
            else [f"{path.name}: {name}" for name in found]
        )
    assert wrong == []


def symbols(*args):
    return subprocess.check_output(["nm", "-A", *args], text=True, stderr=subprocess.DEVNULL)


def object_symbols(kind):
    """The symbols of one of nm's kinds, each with its file, such as "cache/tree/spill"."""
    objects = BUILD / "CMakeFiles/lockstep_core.dir/src"
    paths = [objects / f"{source.relative_to(SRC)}.o" for source in SRC.rglob("*.c")]
    listing = symbols(*[path for path in paths if path.exists()])
    return re.findall(rf"^{re.escape(str(objects))}/(\S+)\.c\.o:\w* +{kind} (\w+)", listing, re.M)


@pytest.mark.heavy  # sanitizers add calls of their own
def test_only_the_os_files_call_the_c_library_beyond_the_standard():
    source = "".join(f"#include <{name}.h>\n" for name in ISO_HEADERS)
    standard = subprocess.check_output(["cc", "-std=c11", "-E", "-"], input=source, text=True)
    allowed = set(re.findall(r"\w+", standard)) | EVERYWHERE
    # The symbols of the C library are those with its version.
    used = set(re.findall(r" ([a-z]\w*)@GLIBC", symbols("-D", LOCKSTEP))) - allowed
    callers = {file for file, name in object_symbols("U") if name in used}
    assert "base/os/posix/file" in callers
    assert [file for file in callers if not file.startswith("base/os/")] == []


@pytest.mark.parametrize("folder", ["cache/", "engine/", "chat/"])
def test_files_do_not_call_each_other_in_a_ring(folder):
    homes = {name: file for file, name in object_symbols("T") if file.startswith(folder)}
    graph = TopologicalSorter()
    for file, name in object_symbols("U"):
        if name in homes:
            graph.add(file, homes[name])
    assert len(list(graph.static_order())) > 10  # a ring raises, and names its files
