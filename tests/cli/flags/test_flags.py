"""Help, bad command lines, and models that cannot be loaded."""

import re
import shutil

import pytest
from support.places import ROOT

COMMANDS = ["serve", "run", "bench", "convert", "perplexity", "completions", "manual"]


def test_version_and_the_list_of_commands(lockstep):
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+\n", lockstep("--version").stdout)
    assert lockstep("serve", "--version").stdout == lockstep("--version").stdout
    assert all(f"  {name} " in lockstep("--help").stdout for name in COMMANDS)
    assert lockstep(status=2).stderr == lockstep("--help").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_each_flag_in_the_help_has_one_meaning_and_is_documented(lockstep, command):
    text = lockstep(command, "--help-all").stdout
    rows = [row.split(", ") for row in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", text, re.M)]
    names = [name for row in rows for name in row]
    assert "--help" in names and len(names) == len(set(names))
    manual = (ROOT / "docs" / "reference" / "cli.md").read_text()
    assert [row for row in rows if not any(re.search(f"`{name}[` ]", manual) for name in row)] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sreve", "unknown command 'sreve'; did you mean 'serve'?"),
        ("-m model.gguf", "as in 'lockstep serve -m'"),
        ("serve --prot 1", "unknown flag '--prot'; did you mean '--port'?"),
        ("serve --ctx_szie 1", "did you mean '--ctx-size'?"),
        ("serve --flash-atn on", "did you mean '--flash-attn'?"),
        ("serve --threads-htt 1", "did you mean '--threads-http'?"),
        ("serve --nothing-like-it", "unknown flag '--nothing-like-it' (see"),
        ("serve -ngl most", "-ngl: expected a number of layers, auto or all, not 'most'"),
        ("serve --reasoning-effort hihg", "|high|xhigh|max, not 'hihg'"),
        ("serve -fitt 1,x", "not 'x'"),
        ("serve -sm diagonal", "expected none|layer|row|tensor"),
        ("serve --draft-p-min 2", "expected a number from 0 to 1"),
        ("serve -rea maybe", "expected on|off|auto"),
        ("serve --samplers top_k;magic", "there is no sampler 'magic'"),
        ("serve --chat-template-kwargs {enable_thinking: false}", "put it in single quotes"),
        ('serve --chat-template-kwargs {"a":False}', "expected a JSON object: "),
        ("completions csh", "expected bash|zsh|fish"),
        ("run --port 1", "this command has no flag '--port'"),
        ("serve --port", "--port needs N"),
        ("serve --port 65536", "--port: expected an integer from 0 to 65535, not '65536'"),
        ("serve --ctx_size=4k", "not '4k'"),
        ("serve -t 1.5", "not '1.5'"),
        ("serve -b 0", "not '0'"),
        ("serve --offline=no", "--offline takes no value"),
        ("serve --temp warm", "--temp: expected a number, not 'warm'"),
        ("serve --temp nan", "--temp"),
        ("serve --top-p 2", "--top-p: 'top_p' must be from 0 to 1, not 2"),
        ("serve --chat-template-kwargs {a:1}", "expected a JSON object"),
        ("serve -l 5", "expected ID+BIAS"),
        ("serve a.gguf b.gguf", "unexpected argument 'b.gguf'"),
        ("serve a.gguf -m b.gguf", "unexpected argument 'a.gguf'"),
        ("serve -hf a/b -hff m.gguf --mlock off", "unexpected argument 'off'"),
        ("run a.gguf Hello", "give a prompt with -p TEXT"),
        ("worker a.gguf", "unexpected argument 'a.gguf'"),
        ("help sreve", "unknown command 'sreve'; did you mean 'serve'?"),
        ("bench -p 1,,2", "not ''"),
        ("bench -o xml", "not 'xml'"),
    ],
)
def test_a_bad_command_line_is_explained(lockstep, line, message):
    result = lockstep(*line.split(), status=2)
    assert message in result.stderr and result.stdout == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -p a", "name one model"),
        ("run -m MODEL -hf a/b --offline", "name one model"),
        ("run -m MODEL -p a --spec-type magic", "magic"),
        ("run -m MODEL -p a -md a -hfd a/b --offline", "name one drafter"),
        ("run -m MODEL -p a --chat-template llama2", "the only built-in template is chatml"),
        ("run -m MODEL -p a --override-kv a=int:1.5", "'a=int:1.5' is not KEY=TYPE:VALUE"),
        ("serve -m MODEL --port 0 --grammar a -j {}", "one grammar or one JSON Schema"),
        ("serve -m MODEL --port 0 --grammar root::=(", "grammar"),
        ("run -m MODEL -p a -f a", "not both"),
        ("run -m MODEL -p a -l 512+1", "token id 512"),
        ("run -m MODEL -p a --quant Q9", "Q9"),
        ("run -m MODEL -p a -sys b -no-cnv", "needs a chat template"),
        ("run -m MODEL -p a --chat-template-file absent.jinja", "absent.jinja"),
        ("serve -m MODEL --port 0 -np 0", "-np"),
        ("bench -m MODEL -p 0 -n 0", "nothing to time"),
        ("convert MODEL", "-o FILE"),
        ("perplexity -m MODEL", "-f FILE"),
    ],
)
def test_flags_that_do_not_fit_together_are_explained(lockstep, model, line, message):
    args = [model if word == "MODEL" else word for word in line.split()]
    assert message in lockstep(*args, status=1).stderr


@pytest.mark.parametrize("command", ["serve --port 0", "run -p a", "bench", "convert -o OUT"])
def test_a_damaged_model_is_named(lockstep, model, tmp_path, command):
    whole = tmp_path / "whole.gguf"
    lockstep("convert", model, "-o", whole)
    data = whole.read_bytes()
    damaged = {"empty": b"", "page": b"<html>Not found</html>", "cut": data[: len(data) // 2]}
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
    shutil.copytree(model, tmp_path / "folder")
    (tmp_path / "folder" / "config.json").write_text("{")

    args = [tmp_path / "out" if word == "OUT" else word for word in command.split()]
    for name in [*damaged, "folder", "absent"]:
        result = lockstep(*args, "-m", tmp_path / name, status=1)
        assert re.search(f"error: .*{tmp_path / name}.*: .", result.stderr), result.stderr
        assert result.stdout == "" and not (tmp_path / "out").exists()
