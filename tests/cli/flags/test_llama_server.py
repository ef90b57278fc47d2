"""llama-server's command lines and variables, through a link of that name."""

import os
import re
import shlex
import subprocess

import pytest
from support.drafter_files import as_gguf
from support.model_tools import run
from support.places import LOCKSTEP, ROOT, llama_cpp
from support.server import Server
from support.tiny_drafters import tiny_drafter
from support.tiny_models import tiny_model

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 6, "ignore_eos": True}
DFLASH_LINE = """-m gemma4.gguf --spec-draft-model dflash.gguf --spec-type dflash
    --spec-dflash-cross-ctx 1024 -np 1 --kv-unified -ngl all --spec-draft-ngl all -b 2048 -ub 512
    --ctx-size 32768 --cache-type-k q5_0 --cache-type-v q4_1 --flash-attn on --cache-ram 0 --jinja
    --no-mmap --mlock --no-host --reasoning on --temp 1.0 --top-k 64 --top-p 0.95 --min-p 0.0"""
HUB_LINES = [
    (
        "qwen3next",
        """-hf unsloth/Qwen3-Coder-Next-GGUF:UD-Q4_K_XL --jinja --parallel 1 --ctx-size 200000
        --batch-size 256 --ubatch-size 128 --temp 1.0 --min-p 0.01 --top-p 0.95 --top-k 40
        -fitt 1""",
        {"min_p": 0.01, "temperature": 1},
    ),
    (
        "qwen3next",
        """-hf unsloth/Qwen3-Coder-Next-GGUF:UD-IQ3_XXS --repeat-penalty 1.10 --no-mmap -fa on
        -b 2048 -ub 2048 -cram 32768 --seed 3407 --ctx-checkpoints 256""",
        {"repeat_penalty": 1.1, "seed": 3407},
    ),
    (
        "qwen35moe",
        """-hf unsloth/Qwen3.5-122B-A10B-GGUF:MXFP4_MOE --temp 0.6 --top-k 20 --min-p 0.00
        --threads 16 --chat-template-kwargs '{"enable_thinking": false}' -np 1""",
        {"top_k": 20, "min_p": 0},
    ),
]


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    path = tmp_path_factory.mktemp("bin") / "llama-server"
    path.symlink_to(LOCKSTEP)
    return [path]


def settings_of(server, wanted):
    params = server.get("/props")["default_generation_settings"]["params"]
    return {name: params[name] for name in wanted}


def answers(server):
    return server.post("/v1/chat/completions", HELLO)["usage"]["completion_tokens"] == 6


def test_the_line_of_a_dflash_user(link, tmp_path):
    target, drafter = as_gguf(tiny_drafter("dflash", "gemma4"), tmp_path, "dflash-draft")
    paths = {"gemma4.gguf": target, "dflash.gguf": drafter}
    with Server(*[paths.get(word, word) for word in DFLASH_LINE.split()], program=link) as server:
        assert answers(server) and settings_of(server, ["top_k"]) == {"top_k": 64}
        log = server.log()
    assert re.search("drafter .*dflash", log) and "context 32768 tokens" in log
    ignored = re.findall(r"warning: (\S+) is ignored: .", log)
    assert ignored == ["--kv-unified", "--flash-attn", "--no-host"]


@pytest.mark.parametrize(("kind", "line", "wanted"), HUB_LINES, ids=["XL", "XXS", "MXFP4"])
def test_the_lines_of_hub_users(link, kind, line, wanted, hub, env, tmp_path):
    args = shlex.split(line)
    hub.repo, tag = args[1].split(":")
    run(LOCKSTEP, "convert", tiny_model(kind), "-o", tmp_path / "model.gguf", "--quant", "Q8_0")
    name = f"{tag}/model-{tag}.gguf"
    hub.publish({"model-Q4_K_M.gguf": b"", name: (tmp_path / "model.gguf").read_bytes()})
    with Server(*args, env=env, program=link) as server:
        assert answers(server) and settings_of(server, wanted) == pytest.approx(wanted)
        assert int(re.search(r"threads (\d+)", server.log())[1]) <= os.cpu_count()
    assert hub.downloads() == [(name, None)]


def test_a_file_and_a_drafter_come_from_the_hub(model, hub, env, tmp_path):
    drafter = tiny_drafter("dflash", "qwen3").drafter
    hub.publish({path.name: path.read_bytes() for path in drafter.iterdir()})
    with Server("-m", model, "-hfd", hub.repo, "-hft", "secret", env=env) as server:
        assert answers(server) and re.search("drafter .*dflash", server.log())
    assert {headers["Authorization"] for _, _, headers in hub.requests} == {"Bearer secret"}

    run(LOCKSTEP, "convert", model, "-o", tmp_path / "a.gguf")
    hub.publish({"0-a.gguf": b"", "a.gguf": (tmp_path / "a.gguf").read_bytes()})
    with Server("-hfr", hub.repo, "-hff", "a.gguf", env=env) as server:
        assert answers(server)


def parsed(*args, env=None):
    """What parsing alone says: with no model, a line that is good fails with status 1."""
    command = [LOCKSTEP, "serve", "--port", "0", *args]
    result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    return result.returncode, result.stderr


@pytest.mark.heavy
def test_every_flag_and_variable_of_llama_server_is_known():
    text = run(llama_cpp("llama-server"), "--help").stdout.decode()
    own = run(LOCKSTEP, "serve", "--help-all").stdout.decode()
    manual = (ROOT / "docs" / "guides" / "llama-server.md").read_text()
    entries = re.findall(r"^(-[\w.-]+(?:, +-[\w.-]+)*)(?: (\S.*?))?(?:  |$)", text, re.M)
    assert len(entries) > 200
    for names, values in entries:
        for name in re.findall(r"-[\w.-]+", names) if "-----" not in names else []:
            if re.search(f"[ ,]{name}[ ,\n]", own):
                continue
            n_values = 2 if values == "START END" else int(values != "" and values[0] != " ")
            status, log = parsed(name, *["7"] * n_values)
            wanted = "is ignored" if status == 1 else "is not supported"
            assert f"{name} {wanted}: " in log
            assert status == 1 or any(f"`{n.strip(',')[:10]}" in manual for n in names.split()), (
                name
            )

    tables = "".join((ROOT / "src/cli/flags" / f).read_text() for f in ["table.c", "foreign.c"])
    variables = re.findall(r"\(env: (?=LLAMA_)(?:LLAMA_ARG_)?(\w+)\)", text)
    assert [name for name in variables if not re.search(rf"\b{name}\b", tables)] == []


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("-fa -c 512", 1, "-fa is ignored"),
        ("-fa off --flash_attn=auto -cb", 1, "-cb is ignored"),
        ("--mirostat 0 --adaptive-target -1", 1, "--adaptive-target is ignored"),
        ("--spec-ngram-mod-n-max 64 --spec-replace a b", 1, "--spec-replace is ignored"),
        ("--mirostat 2", 2, "--mirostat is not supported"),
        ("--lora a.gguf", 2, "--lora is not supported: adapters"),
        ("--ssl-key-file key.pem", 2, "in the clear"),
        ("--prio", 2, "--prio needs a value"),
        ("--numa everywhere", 2, "distribute|isolate|numactl"),
        ("LLAMA_ARG_SSL_CERT_FILE=a", 2, "LLAMA_ARG_SSL_CERT_FILE is not supported"),
        ("LLAMA_ARG_EMBEDDINGS=0 LLAMA_ARG_FLASH_ATTN=1", 1, "LLAMA_ARG_FLASH_ATTN is ignored"),
        ("LLAMA_ARG_PREFILL_ASSISTANT=false", 2, "always continued"),
        ("LLAMA_ARG_CTX_SIZE=big", 2, "LLAMA_ARG_CTX_SIZE: expected an integer"),
        ("LLAMA_ARG_CTX_SIZE=big -c 512", 1, "name one model"),
    ],
)
def test_what_has_no_meaning_here_is_ignored_or_refused(line, status, message):
    env = dict(word.split("=") for word in line.split() if word.startswith("LLAMA_"))
    result = parsed(*[word for word in line.split() if not word.startswith("LLAMA_")], env=env)
    assert result[0] == status and message in result[1]


def test_a_flag_that_is_repeated_gets_one_notice():
    assert parsed("-cb", "-cb")[1].count("is ignored") == 1


def test_variables_stand_in_for_flags_that_are_absent(link, model, tmp_path):
    env = {
        "LLAMA_ARG_HF_REPO": "never/asked",
        "LLAMA_ARG_OFFLINE": "1",
        "LLAMA_ARG_PORT": "1",
        "LLAMA_ARG_CTX_SIZE": "640",
        "LLAMA_ARG_TOP_K": "7",
        "LLAMA_ARG_TOP_P": "0.25",
        "LLAMA_ARG_ALIAS": "first,second",
        "LLAMA_ARG_ENDPOINT_SLOTS": "false",
        "LLAMA_ARG_NO_CACHE_PROMPT": "1",
        "LLAMA_LOG_FILE": str(tmp_path / "log"),
    }
    with Server("-m", model, "--top-p", 0.5, env=env, program=link) as server:
        wanted = {"top_k": 7, "top_p": 0.5, "cache_prompt": False}
        assert settings_of(server, wanted) == wanted
        assert server.get("/v1/models")["data"][0]["id"] == "first"
        assert server.get("/props")["default_generation_settings"]["n_ctx"] == 640
        assert "turned off" in server.request("GET", "/slots")[1]["error"]["message"]
    assert "GET /slots" in (tmp_path / "log").read_text()


def test_the_whole_sampler_chain_has_flags(model):
    line = """--dry-multiplier 0.5 --dry-base 2 --dry-allowed-length 3 --dry-penalty-last-n 9
        --top-nsigma 1.5 --typical 0.25 --xtc-probability 0.5 --xtc-threshold 0.125
        -s 1 --dynatemp-range 0.75 --dynatemp-exp 2 --samplers dry;top-k;temp -r a\\nb -r never"""
    wanted = {
        **{"dry_multiplier": 0.5, "dry_base": 2, "dry_allowed_length": 3, "dry_penalty_last_n": 9},
        **{"top_n_sigma": 1.5, "typical_p": 0.25, "xtc_probability": 0.5, "xtc_threshold": 0.125},
        **{"dynatemp_range": 0.75, "dynatemp_exponent": 2, "stop": ["a\nb", "never"]},
        "samplers": ["dry", "top_k", "temperature"],
    }
    with Server("-m", model, *line.split()) as server:
        assert settings_of(server, wanted) == wanted and answers(server)


@pytest.mark.parametrize(
    ("line", "drafts"),
    [
        ("--draft-max 3", True),
        ("--draft-max 3 --draft-min 4", False),
        ("--spec-draft-p-min 1", False),
        ("--spec-draft-n-max 0", False),
        ("--spec-type none", False),
    ],
)
def test_drafting_flags_are_the_defaults_of_requests(model, line, drafts):
    flags = ["-m", model, "-md", model, "--no-spec-dm-adaptive", "-t", 1, *line.split()]
    with Server(*flags, *([] if "type" in line else ["--spec-type", "draft-simple"])) as server:
        reply = server.post("/completion", prompt=[5, 6], n_predict=9, ignore_eos=True, seed=1)
    assert (reply["timings"].get("draft_n", 0) > 0) == drafts


def test_files_may_have_a_byte_order_mark_and_crlf(model, tmp_path):
    files = {
        "--chat-template-file": "{% for m in messages %}\n<{{ m.content }}>\n{% endfor %}\n",
        "--api-key-file": "key\n# a comment\n",
        "--grammar-file": 'root ::= (\n  "yes"\n)\n',
        "--json-schema-file": '{\n"const": "yes"\n}\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    for constraint, wanted in [("--grammar-file", "yes"), ("--json-schema-file", '"yes"')]:
        names = ["--chat-template-file", "--api-key-file", constraint]
        with Server("-m", model, *[x for name in names for x in (name, tmp_path / name)]) as server:
            assert server.request("POST", "/apply-template", HELLO)[0] == 401
            client = server.openai().with_options(api_key="key")
            assert client.post(f"{server.url}/apply-template", body=HELLO, cast_to=object) == {
                "prompt": "<Hello>\n"
            }
            reply = client.chat.completions.create(model="", messages=HELLO["messages"])
            assert reply.choices[0].message.content.strip() == wanted


def test_reasoning_flags_reach_the_template(model):
    template = "{{ enable_thinking }} {{ preserve_thinking }} {{ clear_thinking }} {{ mine }}"
    flags = ["--chat-template", template, "--chat-template-kwargs", '{"mine": 1}', "-rea", "off"]
    with Server("-m", model, *flags, "--reasoning-preserve") as server:
        assert server.post("/apply-template", HELLO)["prompt"] == "False True False 1"


def test_all_interfaces_without_a_key_get_a_warning(model):
    alone = ["unshare", "--map-root-user", "--net"]  # so that nothing else can connect
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    for flags, warns in [([], True), (["--api-key", "key"], False)]:
        program = [*alone, LOCKSTEP, "serve"]
        with Server("-m", model, "--host", "0.0.0.0", *flags, program=program) as server:
            assert bool(re.search("warning: .*key", server.log())) == warns
            assert "Ready at http://127.0.0.1:" in server.log()
