/* acceptance.c: a new drafter is taken to be poor, and a few hits change that. */
#include "draft/control/acceptance.h"

#include <math.h>

static const float BIN_CEILINGS[N_CONFIDENCE_BINS] = {0.06f, 0.15f, 0.28f, 0.42f,  0.56f, 0.70f,
                                                      0.82f, 0.90f, 0.95f, 0.975f, 0.99f, 1};
/* The trials that a moving sum spans. */
static const float N_REMEMBERED = 96;
static const float FIRST_RATE = 0.1f;
/* A bin's prior counts as this many trials, and decay leaves a sum as many. */
static const float FEW_TRIALS = 3;
static const float DECAY = 0.98f;

static size_t bin_of(float confidence) {
    size_t bin = 0;
    while (bin + 1 < N_CONFIDENCE_BINS && confidence > BIN_CEILINGS[bin]) {
        bin++;
    }
    return bin;
}

static float blend(hit_count c, float prior, float n_prior_trials) {
    return (c.n_hits + prior * n_prior_trials) / (c.n_trials + n_prior_trials);
}

static void count(hit_count *c, bool is_hit, float weight) {
    const float kept = 1 - 1 / N_REMEMBERED;
    *c = (hit_count){kept * c->n_hits + (float)is_hit, kept * c->n_trials + weight};
}

float acceptance_rate(const acceptance *a) {
    return blend(a->overall, FIRST_RATE, 1);
}

float acceptance_chance(const acceptance *a, float confidence) {
    const float prior = confidence * fminf(blend(a->claims, FIRST_RATE, 1), 1);
    return blend(a->bins[bin_of(confidence)], prior, FEW_TRIALS);
}

float acceptance_best_chance(const acceptance *a) {
    float best = 0;
    for (size_t bin = 0; bin < N_CONFIDENCE_BINS; bin++) {
        best = fmaxf(best, blend(a->bins[bin], 0, 1));
    }
    return best;
}

void acceptance_observe(acceptance *a, const draft *claimed, size_t n_hits, bool has_miss) {
    for (size_t i = 0; i < n_hits + has_miss; i++) {
        count(&a->overall, i < n_hits, 1);
        count(&a->bins[bin_of(claimed->confidences[i])], i < n_hits, 1);
        count(&a->claims, i < n_hits, claimed->confidences[i]);
    }
}

static void decay(hit_count *c) {
    if (c->n_trials > FEW_TRIALS) {
        *c = (hit_count){DECAY * c->n_hits, DECAY * c->n_trials};
    }
}

void acceptance_decay(acceptance *a) {
    decay(&a->overall);
    decay(&a->claims);
    for (size_t bin = 0; bin < N_CONFIDENCE_BINS; bin++) {
        decay(&a->bins[bin]);
    }
}
