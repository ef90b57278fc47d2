/* noise.c: most tokens lose on a bound, without the two logarithms of their noise. */
#include "sample/noise.h"

#include <math.h>

#include "base/fp.h"
#include "base/random.h"

uint64_t noise_key(uint64_t seed, uint32_t choice, size_t index) {
    uint64_t state = seed;
    state = random_next(&state) ^ choice;
    state = random_next(&state) ^ index;
    return random_next(&state);
}

static uint64_t noise_bits(uint64_t key, uint32_t token) {
    return random_mix(key + token * 0x9e3779b97f4a7c15u);
}

static double uniform(uint64_t bits) {
    return ((double)(bits >> 12) + 0.5) * 0x1p-52;
}

static double gumbel(uint64_t bits) {
    return -fp_log(-fp_log(uniform(bits)));
}

/* With n leading ones, 1 - uniform is above 2^-(n + 1), and the noise below -log of that. */
static double gumbel_bound(uint64_t bits) {
    return (__builtin_clzll(~bits | 1) + 1) * 0.6932;
}

double noise_uniform(uint64_t key, uint32_t token) {
    return uniform(noise_bits(key, token));
}

double noise_gumbel(uint64_t key, uint32_t token) {
    return gumbel(noise_bits(key, token));
}

uint32_t noise_draw(uint64_t key, const shortlist *list, double top, double floor) {
    const double coldness = 1.0 / list->temperature;
    uint32_t winner = UINT32_MAX;
    double best = -INFINITY;
    for (const candidate *c = list->items; c < list->items + list->n_items; c++) {
        const uint64_t bits = noise_bits(key, c->token);
        const double base = (c->logit - top) * coldness;
        if (c->logit < floor || base + gumbel_bound(bits) < best) {
            continue;
        }
        const double score = base + gumbel(bits);
        if (score > best || (score == best && c->token < winner)) {
            best = score;
            winner = c->token;
        }
    }
    ASSERT(winner != UINT32_MAX);
    return winner;
}

bool noise_has_rival(uint64_t key, const shortlist *list, double top, uint32_t winner,
                     float logit) {
    const double coldness = 1.0 / list->temperature;
    const double best =
        (logit_row_at(list->row, winner) - top) * coldness + noise_gumbel(key, winner);
    const double base = (logit - top) * coldness;
    const size_t n_vocab = logit_row_count(list->row);
    for (uint32_t token = 0; token < n_vocab; token++) {
        const uint64_t bits = noise_bits(key, token);
        if (base + gumbel_bound(bits) >= best && base + gumbel(bits) >= best &&
            logit_row_at(list->row, token) <= logit) {
            return true;
        }
    }
    return false;
}
