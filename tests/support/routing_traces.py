"""Seeded routing of several kinds, and its replay through our expert cache and llama.cpp's.

A trace is int32 [steps][layers][experts used by the step's rows].
"""

import json
import subprocess

import numpy as np

N_LAYERS, N_EXPERTS, N_USED, N_TOKENS = 8, 256, 8, 1600

# For each kind, how much of a score's deviation is: fixed, of a topic that changes every 200
# tokens, drifting over about 100 tokens, and lasting about 3. The rest is noise of deviation 1.
KINDS = {
    "skewed": (1.0, 0, 0, 0),
    "drifting": (0.3, 0, 1.2, 0),
    "topics": (0.3, 1.2, 0, 0),
    "bursts": (0.2, 0, 0.3, 2.0),
    "mixed": (0.6, 0.6, 0.6, 1.0),
    "uneven": (0.6, 0.6, 0.6, 1.0),  # from a flat first layer to a steep last one
}


def wander(draws, n_tokens):
    keep = np.exp(-1 / n_tokens)
    for t in range(1, len(draws)):
        draws[t] = keep * draws[t - 1] + np.sqrt(1 - keep**2) * draws[t]
    return draws


def make_trace(kind):
    random = np.random.RandomState(1)

    def draw(n):
        return (random.rand(n, N_LAYERS, N_EXPERTS) - 0.5) * 12**0.5

    fixed, topic, slow, fast = KINDS[kind]
    scores = fixed * random.randn(N_LAYERS, N_EXPERTS)
    scores = scores + topic * random.randn(N_TOKENS // 200, N_LAYERS, N_EXPERTS).repeat(200, 0)
    for deviation, n_tokens in (slow, 100), (fast, 3):
        scores += deviation * wander(draw(N_TOKENS), n_tokens) if deviation else 0
    if kind == "uneven":
        scores *= np.linspace(0, 2, N_LAYERS)[:, None]
    scores += random.logistic(0, 0.55, scores.shape)
    return np.sort(np.argpartition(-scores, N_USED)[..., :N_USED]).astype(np.int32)


def in_steps(trace, n_rows):
    """The same tokens, `n_rows` to a step, as with drafts."""
    rows = trace.reshape(-1, n_rows, *trace.shape[1:])
    return rows.transpose(0, 2, 1, 3).reshape(len(rows), trace.shape[1], -1)


def replay(program, trace, n_experts, n_slots, *others):
    command = [program, *map(str, [trace.shape[1], n_experts, trace.shape[2], n_slots, *others])]
    result = subprocess.run(command, input=trace.tobytes(), capture_output=True, check=True)
    return json.loads(result.stdout)


# Takes the arguments of expert_policy_tool, but for the last.
PEER_DRIVER = r"""
int main(int, char **argv) {
    const int n_layers = atoi(argv[1]), n_experts = atoi(argv[2]), n_slots = atoi(argv[4]);
    const int n_used = atoi(argv[5]);
    std::vector<int32_t> ids(atoi(argv[3])), maps(n_layers * n_experts, n_slots);
    moe_cache_lru cache;
    cache.init(n_layers, n_experts, n_slots);
    for (int i = 0; i < n_layers; i++) cache.slot_map[i] = &maps[i * n_experts];
    std::vector<moe_cache_lru::fill> fills, on_cpu;
    size_t hits = 0, misses = 0, n = 0;
    for (int i = 0; fread(ids.data(), 4, ids.size(), stdin) == ids.size(); i++) {
        GGML_ASSERT(cache.plan(i % n_layers, ids.data(), ids.size(), ids.size() / n_used, n_used,
                               0, [](size_t) { return size_t(0); }, fills, on_cpu, n));
        hits += n;
        misses += fills.size();
    }
    printf("{\"hits\": %zu, \"misses\": %zu}\n", hits, misses);
}
"""


def build_peer(source, folder):
    """Compiles the policy in a checkout of llama.cpp, as it runs with its default flags."""
    text = (source / "src" / "llama-moe-cache.cpp").read_text()
    begin = text.index("struct moe_cache_lru {")
    headers = ["algorithm", "cmath", "cstdint", "cstdio", "cstdlib", "vector"]
    code = "".join(f"#include <{name}>\n" for name in headers)
    code += "#define GGML_ABORT(why) abort()\n#define GGML_ASSERT(x) if (!(x)) abort()\n"
    code += text[begin : text.index("\n};", begin) + 3] + PEER_DRIVER
    program = folder / "peer_policy"
    subprocess.run(["c++", "-O1", "-xc++", "-", "-o", program], input=code, text=True, check=True)
    return program
