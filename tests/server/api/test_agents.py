"""Real agents edit a file, under `lockstep launch` or set up as docs/guides/agents.md says."""

import json
import os
import re
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest
from support import agent_task, key_spy
from support.pictures import noise, saved
from support.places import LOCKSTEP, ROOT
from support.scripted import seen, settings_of
from support.voices import VOICES

pytestmark = pytest.mark.heavy

GUIDE = (ROOT / "docs" / "guides" / "agents.md").read_text()
PORT = 8080
BROKEN = 'def add(a, b):\n    """Adds "a" to b. 🦀"""\n    return a - b\n'
FIXED = BROKEN.replace("a - b", "a + b")
PATCH = (
    "*** Begin Patch\n*** Update File: add.py\n@@\n"
    "-    return a - b\n+    return a + b\n*** End Patch\n"
)
LOGO = saved(noise())

CLOUD = "http://127.0.0.1:9"  # in the namespace, where nothing listens
SECRET = "sk-secret"
CLOUD_KEYS = {
    **dict.fromkeys(["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"], SECRET),
    **dict.fromkeys(["CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "AIDER_OPENAI_API_KEY"], SECRET),
    **dict.fromkeys(["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE"], CLOUD),
    "ANTHROPIC_CUSTOM_HEADERS": f"X-Gateway-Key: {SECRET}",
    "CLAUDE_CODE_USE_BEDROCK": "1",
}
CLOUD_VARIABLES = CLOUD_KEYS | {"http_proxy": CLOUD, "HTTP_PROXY": CLOUD, "LLAMA_API_KEY": SECRET}
CLOUD_FILES = {
    ".claude/settings.json": json.dumps(
        {"env": CLOUD_KEYS, "apiKeyHelper": f"echo {SECRET}", "model": "claude-opus-x"}
    ),
    ".claude/.credentials.json": json.dumps(
        {"claudeAiOauth": {"accessToken": SECRET, "scopes": ["user:inference"]}}
    ),
    ".codex/auth.json": json.dumps({"OPENAI_API_KEY": SECRET}),
    ".codex/config.toml": 'model = "gpt-5.5"\nmodel_provider = "openai"\n',
    ".aider.conf.yml": f"model: gpt-4o\nopenai-api-key: {SECRET}\n",
    ".env": "".join(f"{name}='{text}'\n" for name, text in CLOUD_KEYS.items()),
}
ARGUMENTS = {
    "claude": ["-p", "Fix add.py", "--permission-mode", "acceptEdits"],
    "codex": [
        *["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"],
        *["-c", "hide_agent_reasoning=false", "Fix add.py"],
    ],
    "aider": ["--no-git", "--no-check-update", "--no-analytics", "-m", "Fix it", "add.py"],
}


def program(package, path):
    spec = find_spec(package)
    if spec is None:
        pytest.skip(f"the package {package} is not installed")
    return Path(spec.origin).parent / path


def find_agent(name):
    if name == "claude":
        return program("claude_agent_sdk", "_bundled/claude")
    if name == "codex":
        return program("codex_cli_bin", "bin/codex")
    path = Path(os.environ.get("AIDER_BIN", ROOT / "build/aider/bin/aider"))
    if not path.exists():
        pytest.skip(f"there is no {path}: run scripts/test_tools.sh aider, or set AIDER_BIN")
    return path


class Task:
    def __init__(self, folder):
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        self.file = self.work / "add.py"
        self.file.write_text(BROKEN)
        self.sees = False

    def _run(self, family, replies, commands, env, context):
        env |= {"HOME": self.home, "TMPDIR": self.home, "PATH": f"{self.home}:/usr/bin:/bin"}
        settings = settings_of(family, context, port=PORT, sees=self.sees)
        turns, self.outputs, self.log = agent_task.run(settings, replies, commands, env, self.work)
        assert [turn.reply for turn in turns] == replies, (self.outputs, self.log)
        return turns

    def launch(self, agent, replies, *flags, before=()):
        """As a user whose variables and files all hold keys for the cloud."""
        (self.home / agent).symlink_to(find_agent(agent))
        files = {self.home / name: text for name, text in CLOUD_FILES.items()}
        for path, text in files.items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        # Claude Code keeps its own state here, so this file does change.
        (self.home / ".claude.json").write_text(json.dumps({"primaryApiKey": SECRET}))
        command = [*before, LOCKSTEP, "launch", agent, *flags, "--", *ARGUMENTS[agent]]
        turns = self._run("qwen3-coder", replies, [command], dict(CLOUD_VARIABLES), 50000)
        assert {path: path.read_text() for path in files} == files
        return turns

    def claude(self, family, replies, *prompts, context=65536, flags=()):
        claude = find_agent("claude")
        env = dict(re.findall(r"^export (\w+)=(\S+)$", GUIDE, re.MULTILINE))
        commands = [
            [
                claude,
                "-p",
                prompt,
                "--permission-mode",
                "acceptEdits",
                *flags,
                *["--continue"][:index],
            ]
            for index, prompt in enumerate(prompts)
        ]
        return self._run(family, replies, commands, env, context)

    def codex(self, family, replies, *prompts, model="local", context=65536, told=65536):
        codex = find_agent("codex")
        (self.home / ".codex").mkdir()
        config = re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1]
        config = config.replace('"local"', f'"{model}"').replace("65536", str(told))
        (self.home / ".codex" / "config.toml").write_text(config)
        # Codex's own sandbox needs namespaces inside ours, which not every kernel allows.
        start = [codex, "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]
        commands = [
            [*start, *(["resume", "--last"] if index else []), prompt]
            for index, prompt in enumerate(prompts)
        ]
        return self._run(family, replies, commands, {}, context)


@pytest.fixture
def task(tmp_path):
    return Task(tmp_path)


def assert_computed_once(turns):
    """All of each prompt came from the cache in the next turn."""
    for before, turn in pairwise(turns):
        assert turn.follows(before)


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4"])
def test_claude_code_edits_a_file(task, family):
    voice, path = VOICES[family], str(task.file)
    (task.work / "logo.png").write_bytes(LOGO)
    task.sees = family == "gemma4"
    edit = {
        "file_path": path,
        "old_string": "    return a - b\n",
        "new_string": "    return a + b\n",
    }
    replies = [
        voice.reply(
            "I will look.",
            ("Read", {"file_path": path, "limit": 20}),
            ("Read", {"file_path": str(task.work / "logo.png")}),
            thought="First the file.",
        ),
        voice.reply("", ("ToolSearch", {"query": "select:CronList"}), thought="Now a late tool."),
        voice.reply("", ("CronList", {})),
        voice.reply("", ("Edit", edit), thought="The sign is wrong."),
        voice.reply("It adds now."),
    ]
    turns = task.claude(family, replies, "Fix add.py")
    assert task.file.read_text() == FIXED
    assert task.outputs[0].strip().endswith("It adds now.")
    assert_computed_once(turns)
    assert "billing" not in turns[0].prompt
    assert "return a - b" in turns[1].computed
    assert (seen(LOGO) if task.sees else "takes only text") in turns[1].computed
    assert "First the file." in turns[-1].cached
    assert '"name":"CronList"' in turns[2].computed and "error" not in turns[3].computed.lower()


def test_claude_codes_web_search_fails_and_is_not_made_up(task):
    voice = VOICES["qwen3-coder"]
    replies = [
        voice.reply("", ("ToolSearch", {"query": "select:WebSearch"})),
        voice.reply("", ("WebSearch", {"query": "weather"})),
        voice.reply("I cannot search."),
    ]
    turns = task.claude("qwen3-coder", replies, "Search", flags=["--allowedTools", "WebSearch"])
    assert "cannot search the web" in turns[-1].computed
    assert_computed_once(turns)


def test_claude_code_compacts_when_the_prompt_is_too_long(task):
    voice = VOICES["qwen3-coder"]
    replies = [
        voice.reply("", ("Read", {"file_path": str(task.work / "one.txt")})),
        voice.reply("", ("Read", {"file_path": str(task.work / "two.txt")})),
        voice.reply("<summary>We read them.</summary>"),
        voice.reply("There is room now."),
    ]
    for name in "one", "two":
        (task.work / f"{name}.txt").write_text(f"{name} " * 6000)
    turns = task.claude("qwen3-coder", replies, "Read both", context=23000)
    assert "exceed_context_size_error" in task.log
    assert "There is room now." in task.outputs[-1]
    assert "We read them." in turns[-1].prompt


@pytest.mark.parametrize("family", ["qwen3", "gpt-oss"])
def test_codex_edits_a_file_through_the_shell(task, family):
    voice = VOICES[family]
    replies = [
        voice.reply("", ("exec_command", {"cmd": "cat add.py"}), thought="First the file."),
        voice.reply("", ("exec_command", {"cmd": "sed -i 's/a - b/a + b/' add.py"})),
        voice.reply("It adds now."),
    ]
    turns = task.codex(family, replies, "Fix add.py")
    assert task.file.read_text() == FIXED and "It adds now." in task.outputs[0]
    assert_computed_once(turns)
    assert "return a - b" in turns[1].computed and "First the file." in turns[-1].cached


def test_codex_views_an_image(task):
    voice, path = VOICES["qwen3.5"], task.work / "logo.png"
    path.write_bytes(LOGO)
    task.sees = True
    replies = [voice.reply("", ("view_image", {"path": str(path)})) for _ in range(2)]
    turns = task.codex("qwen3.5", [*replies, voice.reply("It is noise.")], "Look at logo.png")
    assert seen(LOGO) in turns[1].computed and seen(LOGO) in turns[2].cached
    assert_computed_once(turns)


def test_codex_uses_custom_namespaced_and_late_tools(task):
    voice = VOICES["qwen3-coder"]
    replies = [
        voice.reply("Searching.", ("tool_search", {"query": "close agent", "limit": 2})),
        voice.reply("", ("multi_agent_v1__close_agent", {"target": "404"})),
        voice.reply("", ("apply_patch", {"input": PATCH})),
        voice.reply("It adds now."),
        voice.reply("You are welcome."),
    ]
    turns = task.codex("qwen3-coder", replies, "Fix add.py", "Thanks", model="gpt-5.5")
    assert task.file.read_text() == FIXED and "You are welcome." in task.outputs[1]
    assert_computed_once(turns)
    assert "multi_agent_v1__close_agent" in turns[1].computed
    assert "invalid agent id 404" in turns[2].computed
    assert "x-lark" in turns[0].prompt and "format of tool" not in task.log


COUNT = VOICES["qwen3-coder"].reply("", ("exec_command", {"cmd": "seq 2000"}))


def test_codex_knows_a_prompt_that_is_too_long(task):
    task.codex("qwen3-coder", [COUNT], "Count", context=12000)
    assert "ran out of room in the model's context window" in task.outputs[0]


def test_codex_compacts_when_it_was_told_the_context_size(task):
    replies = [COUNT, *map(VOICES["qwen3-coder"].reply, ["We counted.", "There is room now."])]
    turns = task.codex("qwen3-coder", replies, "Count", context=13000, told=13000)
    assert "There is room now." in task.outputs[0] and "We counted." in turns[-1].prompt


# Runs what --print shows, in a shell that has no proxy.
PASTED = ["sh", "-c", 'text=$("$@") && unset http_proxy HTTP_PROXY && eval "$text"', "sh"]


@pytest.mark.parametrize(
    ("agent", "is_pasted"), [("claude", False), ("codex", False), ("codex", True), ("aider", True)]
)
def test_a_launched_agent_edits_a_file(task, agent, is_pasted):
    voice, path = VOICES["qwen3-coder"], str(task.file)
    edit = {"file_path": path, "old_string": "a - b", "new_string": "a + b"}
    steps = {
        "claude": [("Read", {"file_path": path}), ("Edit", edit)],
        "codex": [("exec_command", {"cmd": "sed -i 's/a - b/a + b/' add.py"})],
        "aider": [],
    }
    last = f"It adds now.\n\nadd.py\n```\n{FIXED}```\n"
    replies = [*(voice.reply("", step) for step in steps[agent]), voice.reply(last)]
    flags, before = (["--print"], PASTED) if is_pasted else ([], [])
    assert_computed_once(task.launch(agent, replies, *flags, before=before))
    assert task.file.read_text() == FIXED and "It adds now." in task.outputs[0]
    assert "Unknown context window" not in task.outputs[0]


@pytest.mark.parametrize("agent", ARGUMENTS)
def test_a_launched_agent_sends_none_of_the_users_keys(task, agent):
    task.launch(agent, [], "--port", str(key_spy.PORT), before=[sys.executable, key_spy.__file__])
    requests, output = json.loads(task.outputs[0])
    assert any("/v1/" in path and "Bearer none" in headers for path, headers in requests), output
    assert SECRET not in str(requests)
