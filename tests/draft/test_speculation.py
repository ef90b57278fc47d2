"""Every drafter changes only the speed, and drafts the same however its state came to be.

Most weights are random. Drafts are still often right, since a drafter draws with the request's
biases and noise; and which are right depends on every bit of its state.
"""

import contextlib
import functools
import random
import re
import shutil

import pytest
from safetensors.numpy import load_file, save_file
from support.model_tools import convert
from support.server import Server
from support.tiny_drafters import Pair, tiny_drafter
from support.tiny_models import N_TOKENS, tiny_model
from support.trained_drafters import KINDS, PROMPT_TOKENS, REPLY_TOKENS, sentences, trained_drafter

DENSE, RECURRENT, WINDOWED = "qwen3", "qwen35", "gemma3"
FIXED = ("--no-spec-dm-adaptive", "--spec-draft-n-max", 4)
REQUEST = {"n_predict": 64, "n_probs": 3, "ignore_eos": True, "seed": 3}
REQUEST |= {"return_tokens": True, "return_drafters": True}
SAMPLED = {"temperature": 2.5, "top_k": 0, "top_p": 1, "min_p": 0}
FEW_TOKENS = {"logit_bias": [[token, 30] for token in (70, 71, 72)]}
PENALTIES = {"repeat_penalty": 1.02, "frequency_penalty": 0.3, "presence_penalty": 0.2}
SAMPLINGS = {
    "greedy": FEW_TOKENS | {"temperature": 0},
    "greedy with penalties": FEW_TOKENS | PENALTIES | {"temperature": 0, "repeat_last_n": 12},
    "sampled with penalties": FEW_TOKENS | PENALTIES | {"temperature": 0.8},
}

# A drafter and its target. A second model is the drafter's own kind.
LEARNED = [
    *(
        (kind, target)
        for kind in ("model", "dflash", "dspark", "eagle3")
        for target in (DENSE, RECURRENT, WINDOWED)
    ),
    (RECURRENT, DENSE),
    (WINDOWED, RECURRENT),
    ("mtp", "qwen35"),
    ("mtp", "qwen3next"),
    ("assistant", "gemma4"),
    ("assistant", "gemma4e"),
    ("dflash-window", "gemma4"),
    ("dflash2-wide", RECURRENT),
    ("eagle3", "gptoss"),
]
MATCHING = [("suffix", target) for target in (DENSE, RECURRENT, WINDOWED)]


def cases(rows):
    return pytest.mark.parametrize("case", rows, ids="-".join)


def pair_of(case):
    kind, target = case
    if kind == "suffix":
        return Pair(tiny_model(target), None)
    if kind in (RECURRENT, WINDOWED):
        return Pair(tiny_model(target), tiny_model(kind))
    return tiny_drafter(kind, target)


@contextlib.contextmanager
def serve(case, *args, types=None):
    """With the case's drafter alone, by default. The log must be quiet once the server is ready."""
    pair = pair_of(case)
    drafter = () if pair.drafter is None else ("-md", pair.drafter)
    types = types or {"suffix": "suffix", "mtp": "draft-mtp"}.get(case[0], "draft-simple")
    with Server(
        "-m", pair.target, *drafter, "--spec-type", types, "-t", 1, "-c", 2048, *args
    ) as server:
        yield server
        assert not re.search("warning|error", server.log().partition("Ready at")[2]), server.log()


def text(n_tokens, seed=0):
    return random.Random(seed).choices(range(3, N_TOKENS), k=n_tokens)


def ask(server, prompt, sampling=SAMPLED, **fields):
    return server.post("/completion", REQUEST | sampling, prompt=prompt, **fields)


def said(reply):
    return reply["tokens"], reply["content"], reply["completion_probabilities"]


def drafted(reply):
    """Which tokens were guessed, and how many guesses were made."""
    return reply["tokens"], reply["drafters"], reply["timings"]["draft_n"]


@functools.cache
def plain_replies(target):
    with Server("-m", target, "--spec-type", "none", "-t", 1, "-c", 2048) as server:
        replies = {name: ask(server, text(100), sampling) for name, sampling in SAMPLINGS.items()}
    assert not any("draft_n" in reply["timings"] for reply in replies.values())
    return replies


def first_stop_inside_a_draft(reply):
    """A stop string that first appears at a guessed token with another after it, and its index."""
    pieces = [entry["token"] for entry in reply["completion_probabilities"]]
    for i in range(len(pieces) - 1):
        if reply["drafters"][i] and reply["drafters"][i + 1]:
            return "".join(pieces[: i + 1]), i
    raise AssertionError("no two drafts in a row were accepted")


@cases(LEARNED + MATCHING)
@pytest.mark.parametrize("depth", [FIXED, ()], ids=["fixed", "adaptive"])
@pytest.mark.sampled
def test_a_drafter_changes_no_token_and_no_bit_of_a_log_probability(case, depth):
    plain = plain_replies(pair_of(case).target)
    with serve(case, *depth, types="auto") as server:
        for name, sampling in SAMPLINGS.items():
            reply = ask(server, text(100), sampling)
            assert said(reply) == said(plain[name]), name
            if depth and "penalties" in name:  # without, a random model is soon in a rut
                assert reply["timings"]["draft_n_accepted"] > 0, name

        # One request with many prompts, so that they are sure to share steps.
        prompts = [text(100), text(30, 1), text(300, 2), text(70), text(100)]
        together = ask(server, prompts, sampling, cache_prompt=False)
        assert said(together[0]) == said(together[-1]) == said(plain[name])


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_drafter_is_mostly_right_and_changes_nothing(kind):
    pair = trained_drafter(kind)
    drafter = () if pair.drafter is None else ("-md", pair.drafter)
    prompts = sentences(4, PROMPT_TOKENS, seed=1)
    with Server("-m", pair.target, *drafter, "-t", 1, "-c", 512, *FIXED) as server:
        for temperature in (0, 0.8):
            request = (server, prompts, {"temperature": temperature, "n_predict": REPLY_TOKENS})
            replies = ask(*request)
            plain = ask(*request, **{"speculative.n_max": 0})
            assert list(map(said, replies)) == list(map(said, plain))
            n_accepted = sum(reply["timings"]["draft_n_accepted"] for reply in replies)
            assert n_accepted > 0.4 * REPLY_TOKENS * len(prompts)


@pytest.mark.parametrize("quant", ["F16", "Q8_0", "Q4_K_M"])
def test_a_quantised_model_takes_a_drafter_of_any_type(quant, tmp_path):
    pair = pair_of(("model", DENSE))
    drafter = convert(pair.drafter, tmp_path / "drafter.gguf", quant)
    with Server("-m", pair.target, "--quant", "Q4_0", "-md", drafter, "-c", 512, *FIXED) as server:
        assert "draft-simple" in ask(server, text(100))["drafters"]


@pytest.mark.heavy
@cases(LEARNED[::2] + MATCHING)
def test_a_stop_inside_a_draft_leaves_nothing_behind(case):
    sampling = SAMPLINGS["sampled with penalties"]
    tokens, _, probabilities = said(plain_replies(pair_of(case).target)["sampled with penalties"])
    with serve(case, *FIXED, types="ngram-simple,auto") as server:
        stop, index = first_stop_inside_a_draft(ask(server, text(100), sampling))
        stopped = ask(server, text(100), sampling, stop=[stop])
        assert stopped["stop_type"] == "word" and stopped["tokens"] == tokens[: index + 1]
        following = ask(server, text(100) + tokens[: index + 1], sampling, n_predict=1)
        assert following["timings"]["prompt_n"] == 1
    [first] = following["completion_probabilities"]
    assert first["top_logprobs"] == probabilities[index + 1]["top_logprobs"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case, window",
    [(case, 0) for case in LEARNED] + [(case, 96) for case in LEARNED[::4]],
    ids=lambda value: "-".join(value) if isinstance(value, tuple) else f"cd{value}",
)
def test_acceptance_is_that_of_a_cold_start(case, window, tmp_path):
    # A floor that often cuts drafts, so that their count shows the confidences too.
    floor = 0.15 if case[0] == "dspark" else 0.9
    flags = (*FIXED, "-cd", window, "--spec-draft-p-min", floor)
    first = text(200)

    @functools.cache
    def cold(*prompt):
        with serve(case, *flags) as server:
            reply = ask(server, list(prompt))
        assert 0 < reply["timings"]["draft_n_accepted"] < reply["timings"]["draft_n"]
        return drafted(reply)

    def check(server, prompt, tier=None):
        reply = ask(server, prompt)
        assert drafted(reply) == cold(*prompt)
        if tier is not None:
            assert reply["timings"]["cache_tier"] == tier and reply["timings"]["cache_n"] > 100
        return reply["tokens"]

    with serve(case, *flags, "--cache-dir", tmp_path) as server:
        second = first + check(server, first) + text(40, 1)
        check(server, second, "memory")  # the next turn
        check(server, first, "memory")  # a rewind
        check(server, second[:-10] + text(20, 2))  # the end of a prompt is rewritten
        check(server, first[:150] + text(20, 3))  # an edit further back
    with serve(case, *flags, "--cache-dir", tmp_path) as server:
        check(server, second, "disk")


@cases([("model", DENSE), (RECURRENT, DENSE), ("eagle3", RECURRENT), ("dspark", WINDOWED)])
def test_acceptance_is_the_same_beside_running_requests_that_share_a_prefix(case):
    prompts = [text(200), text(200) + text(30, 1), text(150) + text(30, 2), text(200)]
    with serve(case, *FIXED, "-np", 1) as server:
        alone = [drafted(ask(server, prompt)) for prompt in prompts]
    with serve(case, *FIXED) as server:
        assert [drafted(reply) for reply in ask(server, prompts)] == alone


def test_saved_state_serves_only_the_drafter_whose_features_it_holds(tmp_path):
    def run(kind):
        with serve((kind, DENSE), *FIXED, "--cache-dir", tmp_path) as server:
            reply = ask(server, text(200))
        return said(reply), reply["timings"]["cache_n"] > 0

    # A draft model reads no features, so it goes on from what was saved without a learned drafter.
    kinds = ["dflash", "eagle3", "suffix", "model", "dflash"]
    replies, hits = zip(*map(run, kinds), strict=True)
    assert all(reply == replies[0] for reply in replies)
    assert hits == (False, False, False, True, True)


def assert_drafts_throughout(reply, name):
    guessed = reply["drafters"]
    assert set(guessed) == {None, name}
    assert all(any(guessed[i : i + 16]) for i in range(0, len(guessed), 16))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case, window", [(("dflash", RECURRENT), 0), (("mtp", RECURRENT), 4096)], ids=["whole", "4096"]
)
def test_drafting_holds_across_16384_and_32768(case, window):
    with serve(case, *FIXED, "-c", 33000, "-np", 1, "-cd", window) as server:
        for boundary in (16384, 32768):
            reply = ask(server, text(boundary - 48), n_predict=96)
            assert_drafts_throughout(reply, f"draft-{case[0]}")


@pytest.mark.heavy
def test_eagle3_on_gpt_oss_drafts_through_a_context_shift_at_32768():
    flags = (*FIXED, "-c", 32768, "-np", 1, "-cd", 4096, "--context-shift")
    with serve(("eagle3", "gptoss"), *flags) as server:
        for boundary in (16384, 32768):
            reply = ask(server, text(boundary - 48), n_predict=96)
            assert_drafts_throughout(reply, "draft-eagle3")
    assert reply["truncated"] and len(reply["tokens"]) == 96


@cases([("model", DENSE), ("eagle3", "gptoss"), ("dflash", RECURRENT), ("assistant", "gemma4")])
def test_context_shifts_change_nothing(case):
    flags = ("-c", 128, "--context-shift")
    with serve(case, *flags, *FIXED) as server:
        plain = ask(server, text(100), n_predict=256, **{"speculative.n_max": 0})
        reply = ask(server, text(100), n_predict=256)
    assert said(reply) == said(plain)
    assert_drafts_throughout(reply, next(filter(None, reply["drafters"])))


def test_a_request_limits_its_own_drafts():
    def counts(**fields):
        sampling = SAMPLINGS["sampled with penalties"]
        limits = {f"speculative.{name}": limit for name, limit in fields.items()}
        timings = ask(server, text(100), sampling, **limits)["timings"]
        return timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)

    with serve(("model", DENSE), *FIXED) as server:
        n_drafted, n_accepted = counts()
        assert counts(n_max=100) == (n_drafted, n_accepted)
        assert counts(n_max=0) == counts(n_min=5) == counts(p_min=1) == (0, 0)
        n_single, n_single_accepted = counts(n_max=1)
        assert n_single + n_single_accepted in (62, 63)  # one in each step that has room
        n_sure, n_sure_accepted = counts(p_min=0.7)
        assert 0 < n_sure < n_drafted and n_sure_accepted / n_sure > n_accepted / n_drafted


def test_what_a_grammar_forces_is_drafted_without_a_drafter():
    grammar = 'root ::= ([ab] "functions should do one thing, and do it well")+'
    fields = {"grammar": grammar, "ignore_eos": False}
    with serve(("suffix", DENSE), *FIXED, types="none") as server:
        plain = ask(server, text(10), **fields, **{"speculative.n_max": 0})
        reply = ask(server, text(10), **fields)
    assert said(reply) == said(plain)
    assert set(reply["drafters"]) == {None, "grammar"} and set(plain["drafters"]) == {None}


@pytest.mark.parametrize("kind", ["dflash2", "dflash2-wide"])
def test_a_grammar_may_forbid_some_or_all_of_dflash2s_candidates(kind):
    def replies(server):
        hot = {"temperature": 50, "top_k": 0, "top_p": 1, "min_p": 0}
        fields = {"grammar": "root ::= [a-z]{90}", "n_predict": 24}
        return [ask(server, text(30), one, **fields) for one in ({"temperature": 0}, hot)]

    with serve(("suffix", DENSE), types="none") as server:
        plain = replies(server)
    with serve((kind, DENSE), *FIXED, types="draft-dflash2") as server:
        got = replies(server)
    assert list(map(said, got)) == list(map(said, plain))
    assert kind == "dflash2" or "draft-dflash" in got[1]["drafters"]


@pytest.mark.parametrize(("kind", "depth"), [("dflash", FIXED), ("dflash", ()), ("dflash2", FIXED)])
def test_a_draft_model_that_gives_nan_costs_one_log_line(kind, depth, tmp_path):
    pair = tiny_drafter(kind, DENSE)
    weights = shutil.copytree(pair.drafter, tmp_path / "drafter") / "model.safetensors"
    tensors = load_file(weights)
    tensors["fc.weight"][:] = 3e38  # finite, or it would not load; its sums overflow
    save_file(tensors, weights)
    with Server("-m", pair.target, "-md", weights.parent, "-t", 1, "-c", 2048, *depth) as server:
        for name, sampling in SAMPLINGS.items():
            assert said(ask(server, text(100), sampling)) == said(plain_replies(pair.target)[name])
        ask(server, text(10), n_predict=1000)  # long enough to be worth a trial
        [line] = re.findall(".*(?:warning|error).*", server.log().partition("Ready at")[2])
    assert "draft-dflash" in line and "nan" in line


def test_the_log_has_acceptance_and_gain_for_each_request():
    with serve(("suffix", DENSE)) as server:
        ask(server, text(100), n_predict=400)
        since = server.wait_for_log(r" reused, .*\n").end()
        timings = ask(server, text(100), n_predict=400)["timings"]  # the same reply again
        pattern = r"(\d+) of (\d+) drafts accepted \(\d+%\), gain \d+\.\d\dx"
        line = server.wait_for_log(pattern, since)
    assert (int(line[1]), int(line[2])) == (timings["draft_n_accepted"], timings["draft_n"])
