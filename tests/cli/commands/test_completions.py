"""The completions and the man page, read by the programs that they are for."""

import shutil
import subprocess

import pytest


def read_by(program, *args, stdin=""):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")
    result = subprocess.run([program, *args], input=stdin, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


CASES = [
    ("lockstep se", ["serve"]),
    ("lockstep serve --no-mma", ["--no-mmap"]),
    ("lockstep run -ctk q5", ["q5_0", "q5_1"]),
    ("lockstep run --help-", ["--help-all"]),
    ("lockstep bench --rep", ["--repetitions"]),
]


@pytest.mark.parametrize(("line", "wanted"), [*CASES, ("llama-server --api-p", ["--api-prefix"])])
def test_bash(lockstep, line, wanted):
    words = line.split()
    script = f"""{lockstep("completions", "bash").stdout}
        COMP_WORDS=({line}) COMP_CWORD={len(words) - 1}
        _lockstep {words[0]} {words[-1]} {words[-2]}
        echo "${{COMPREPLY[@]}}"
    """
    assert read_by("bash", stdin=script).split() == wanted


@pytest.mark.parametrize(("line", "wanted"), CASES)
def test_fish(lockstep, line, wanted, tmp_path):
    (tmp_path / "script").write_text(lockstep("completions", "fish").stdout)
    script = f"source {tmp_path}/script; complete -C '{line}'"
    offered = read_by("fish", "--no-config", "-c", script).splitlines()
    assert [offer.split("\t")[0] for offer in offered] == wanted


def test_zsh(lockstep):
    script = f"""_arguments() {{ printf '%s\\n' "$@" }}
        words=(lockstep serve -) CURRENT=3
        {lockstep("completions", "zsh").stdout}"""
    offered = read_by("zsh", "-f", stdin=script).splitlines()
    assert "*-m[the model\\: a file, a folder or an address]:path:_files" in offered
    assert "*-a[the model's name in the API]:value: " in offered


def test_the_man_page(lockstep):
    page = read_by("groff", "-man", "-ww", "-Tascii", "-P-cbou", stdin=lockstep("manual").stdout)
    assert "--cache-type-k f16|bf16" in page and "LLAMA_ARG_CTX_SIZE" in page
