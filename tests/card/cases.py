"""The cards, models and requests of `make test-cuda`."""

from dataclasses import dataclass, replace

from card.models import MODELS, blank_model
from card.running import prompt_of, serve

SHORT_PROMPT_TOKENS = 1900
SHORT_REPLY_TOKENS = 100


@dataclass(frozen=True)
class Case:
    mib: int
    capability: int
    model: str
    flags: str
    n_prompt_tokens: int
    n_reply_tokens: int
    drafter: str | None = None
    has_neighbours: bool = False
    peer_flags: str = ""


GEMMA = Case(23000, 89, "gemma-4-31b", "-c 32768 -ctk q5_0 -ctv q4_1", 16000, 100)
GPT_OSS = Case(15800, 89, "gpt-oss-20b", "", 4096, 100)
# Experts in host memory really compute, so these cases are short. llama-server gets the context
# that lockstep picks.
SMALL = Case(7900, 89, "gpt-oss-20b", "", 1024, 24, peer_flags="-c 32768")
QWEN = Case(10900, 61, "qwen3-coder-next", "-c 200000 -b 256 -ub 128", 256, 24)
DRAFTED = {"drafter": "gpt-oss-20b-dflash"}
# llama-server's fit leaves DFlash out and then runs out of memory, so its margin is raised.
CASES = {
    "gemma-dflash": replace(
        GEMMA, drafter="gemma-4-31b-dflash", n_reply_tokens=1500, has_neighbours=True
    ),
    "gemma": GEMMA,
    "qwen": QWEN,
    "gpt-oss-dflash": replace(GPT_OSS, **DRAFTED, n_reply_tokens=1500, peer_flags="-fitt 3072"),
    "gpt-oss": GPT_OSS,
    "small-gpt-oss-dflash": replace(
        SMALL, **DRAFTED, n_reply_tokens=60, peer_flags="-c 32768 -fitt 2200"
    ),
    "small-gpt-oss": SMALL,
}


@dataclass
class Result:
    traces: dict
    tokens: list
    log: str


def command_of(case, program, models):
    command = [program, "serve"]
    if program.name == "llama-server":
        command = [program, "--no-warmup", "-lv", 4, *case.peer_flags.split()]
    command += ["-m", blank_model(case.model, models), *case.flags.split()]
    if case.drafter is None:
        return [*command, "--spec-type", "none"]
    return [*command, "-md", blank_model(case.drafter, models), "--spec-type", "draft-dflash"]


def make_requests(case, run, n_vocab):
    traces = {"load": run.end_phase("load")}
    short = [prompt_of(SHORT_PROMPT_TOKENS, seed, n_vocab) for seed in range(1, 4)]
    if case.has_neighbours:
        run.complete(short[0], SHORT_REPLY_TOKENS)
        traces["alone"] = run.end_phase("alone")
    prompt = prompt_of(case.n_prompt_tokens, 0, n_vocab)
    prompt += run.complete(prompt, 1)["tokens"]
    traces["prompt"] = run.end_phase("prompt")
    tokens = run.complete(prompt, case.n_reply_tokens)["tokens"]
    traces["reply"] = run.end_phase("reply")
    if case.has_neighbours:
        run.complete_together(short[1:], SHORT_REPLY_TOKENS)
        traces["together"] = run.end_phase("together")
    return Result(traces, tokens, run.log)


def run_case(case, card, program, models, folder, env=None):
    shape = MODELS[case.model]
    card = replace(card, mib=case.mib, capability=case.capability)
    command = command_of(case, program, models)
    env = (env or {}) | {"XDG_CACHE_HOME": str(models)}  # for the weights' digests
    n_experts = shape.settings.get("expert_count", 0)
    with serve(card, command, shape.n_vocab, n_experts, folder, env) as run:
        return make_requests(case, run, shape.n_vocab)
