/* draws.c: every draw is a hash of its place, so two programs get the same ones. */
#include "draws.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { POPULARITY, TOPIC, NOISE, TOKEN, PASSAGE, EASE, GUESS, FLOOR };

enum {
    N_QUANTILES = 4096,
    TOPIC_ROWS = 48,
    PASSAGE_TOKENS = 32,
    N_CANDIDATES = 8,
    N_BYTE_TOKENS = 257, /* never drawn, since a lone byte may be half a character */
};

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 31) * 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 29) * 0xD1B54A32D192ED03u;
    return x ^ x >> 32;
}

static uint64_t hash(uint64_t kind, uint64_t a, uint64_t b) {
    return mix(mix(mix(kind + 1) + a) + b);
}

static float uniform(uint64_t kind, uint64_t a, uint64_t b) {
    return (float)(hash(kind, a, b) >> 40) / (1 << 24);
}

/* The best k of Gumbel noise plus log weights are k draws by weight. */
static float gumbel(uint64_t bits) {
    static float quantiles[N_QUANTILES];
    for (size_t i = 0; quantiles[N_QUANTILES - 1] == 0; i++) {
        quantiles[i] = -logf(-logf(((float)i + 0.5f) / N_QUANTILES));
    }
    return quantiles[bits % N_QUANTILES];
}

void draw_scores(size_t layer, size_t row, float *scores, size_t n_experts) {
    const uint64_t popularity = hash(POPULARITY, layer, 0);
    const uint64_t topic = hash(TOPIC, layer, 0);
    const uint64_t noise = hash(NOISE, layer, row);
    for (size_t e = 0; e < n_experts; e++) {
        const uint64_t own = mix(popularity + e);
        const size_t n_topics = (row + (own >> 32) % TOPIC_ROWS) / TOPIC_ROWS;
        scores[e] = 0.7f * gumbel(own) + 0.7f * gumbel(mix(topic + n_topics * n_experts + e)) +
                    gumbel(mix(noise + e));
    }
}

static size_t candidate(int32_t position, size_t rank, size_t n_vocab) {
    const size_t first = n_vocab > 2 * (size_t)N_BYTE_TOKENS ? N_BYTE_TOKENS : n_vocab / 4;
    /* The last token ends a reply. */
    return first + (hash(TOKEN, (uint64_t)position, 0) + 7 * rank) % (n_vocab - 1 - first);
}

static void fill_floor(float *logits, size_t n_vocab) {
    static float *floor_logits;
    static size_t n_known;
    if (floor_logits == NULL || n_known != n_vocab) {
        free(floor_logits);
        floor_logits = malloc(n_vocab * sizeof *floor_logits);
        for (n_known = 0; n_known < n_vocab; n_known++) {
            floor_logits[n_known] = 6 * uniform(FLOOR, n_known, 0) - 6;
        }
    }
    memcpy(logits, floor_logits, n_vocab * sizeof *logits);
}

static void fill_logits(int32_t position, size_t best, float lead, float *logits, size_t n_vocab) {
    fill_floor(logits, n_vocab);
    for (size_t rank = 0; rank < N_CANDIDATES; rank++) {
        logits[candidate(position, rank, n_vocab)] = rank == best ? 15 + lead : 15 - (float)rank;
    }
}

/* Passages differ as prose, code and quotations do. */
static bool is_easy(int32_t position) {
    const float share = 0.55f + 0.45f * uniform(PASSAGE, (uint64_t)position / PASSAGE_TOKENS, 0);
    return uniform(EASE, (uint64_t)position, 0) < share;
}

void draw_target_logits(int32_t position, float *logits, size_t n_vocab) {
    fill_logits(position, 0, is_easy(position) ? 5 : 0.5f, logits, n_vocab);
}

void draw_draft_logits(int32_t position, int32_t depth, float *logits, size_t n_vocab) {
    const float odds = (is_easy(position) ? 0.99f : 0.3f) - 0.01f * (float)depth;
    const bool is_right = uniform(GUESS, (uint64_t)position, (uint64_t)depth) < odds;
    fill_logits(position, !is_right, is_easy(position) ? 3 : 0.5f, logits, n_vocab);
}
