/* acceptance.c: moving counts of hits. A drafter starts with little trust, and earns it within a
 * few guesses. */
#include "draft/control/acceptance.h"

#include <math.h>

/* Rare misses take more trials to measure. */
static const struct {
    float ceiling, memory;
} BINS[N_CONFIDENCE_BINS] = {{0.06f, 96},  {0.15f, 64},   {0.28f, 64},  {0.42f, 64},
                             {0.56f, 64},  {0.70f, 64},   {0.82f, 64},  {0.90f, 96},
                             {0.95f, 128}, {0.975f, 192}, {0.99f, 256}, {1, 384}};

static const float SPAN_MEMORIES[N_SPANS] = {[SPAN_RECENT] = 16, [SPAN_USUAL] = 128};
static const float TRUST_MEMORY = 64, FORM_MEMORY = 16;
static const float LUCK_DEVIATIONS = 2;
static const float FIRST_TRUST = 0.1f;
/* What is believed without evidence counts as this many trials. */
static const float PRIOR_TRIALS = 3;
/* What a step without a guess leaves of a count, down to this many trials. */
static const float AGEING = 0.98f, MIN_AGED_TRIALS = 3;

static size_t bin_of(float confidence) {
    size_t bin = 0;
    while (bin + 1 < N_CONFIDENCE_BINS && confidence > BINS[bin].ceiling) {
        bin++;
    }
    return bin;
}

static float blend(hit_tally t, float prior, float n_prior_trials) {
    return (t.n_hits + prior * n_prior_trials) / (t.n_expected + n_prior_trials);
}

static void scale(hit_tally *t, float factor) {
    *t = (hit_tally){t->n_hits * factor, t->n_expected * factor};
}

static void count(hit_tally *t, bool is_hit, float expected, float memory) {
    scale(t, 1 - 1 / memory);
    t->n_hits += (float)is_hit;
    t->n_expected += expected;
}

/* The hits beyond those expected, less what luck would explain. A moving count of n varies as a
 * plain one of n / 2. */
static float surplus(float n_hits, float n_expected, float variance) {
    const float excess = n_hits - n_expected;
    const float luck = LUCK_DEVIATIONS * LUCK_DEVIATIONS * variance / 2;
    return excess * excess > luck ? excess - luck / excess : 0;
}

static float recent_chance(hit_tally t, float usual) {
    const float n_expected = usual * t.n_expected;
    return usual + surplus(t.n_hits, n_expected, n_expected * (1 - usual)) / (t.n_expected + 1);
}

static float binned_chance(const acceptance *c, float confidence) {
    const float trust = fminf(blend(c->trust, FIRST_TRUST, 1), 1);
    return blend(c->bins[bin_of(confidence)], confidence * trust, PRIOR_TRIALS);
}

float acceptance_chance(const acceptance *c, size_t index, float confidence) {
    /* The first token gates the rest, so a run of misses need lower no other. */
    const float n_expected = c->form.n_expected;
    const float n_missing = index == 0 ? -surplus(c->form.n_hits, n_expected, n_expected / 2) : 0;
    const float form = 1 - fmaxf(n_missing, 0) / (n_expected + 1);
    return form * binned_chance(c, confidence);
}

void acceptance_forecast(const acceptance *c, hit_span span, size_t n_tokens, draft *out) {
    float first = blend(c->firsts[SPAN_USUAL], FIRST_TRUST, 1);
    float later = blend(c->laters[SPAN_USUAL], first, PRIOR_TRIALS);
    if (span == SPAN_RECENT) {
        first = recent_chance(c->firsts[span], first);
        later = recent_chance(c->laters[span], later);
    }
    out->n_tokens = n_tokens;
    for (size_t i = 0; i < n_tokens; i++) {
        out->confidences[i] = i == 0 ? first : later;
    }
}

float acceptance_best_chance(const acceptance *c) {
    float best = 0;
    for (size_t bin = 0; bin < N_CONFIDENCE_BINS; bin++) {
        best = fmaxf(best, blend(c->bins[bin], 0, 1));
    }
    return best;
}

void acceptance_observe(acceptance *c, const draft *claimed, size_t n_hits, bool has_miss) {
    for (size_t i = 0; i < n_hits + has_miss; i++) {
        const float confidence = claimed->confidences[i];
        const size_t bin = bin_of(confidence);
        if (i == 0) {
            count(&c->form, i < n_hits, binned_chance(c, confidence), FORM_MEMORY);
        }
        count(&c->bins[bin], i < n_hits, 1, BINS[bin].memory);
        count(&c->trust, i < n_hits, confidence, TRUST_MEMORY);
        for (size_t span = 0; span < N_SPANS; span++) {
            count(i == 0 ? &c->firsts[span] : &c->laters[span], i < n_hits, 1, SPAN_MEMORIES[span]);
        }
    }
}

static void age(hit_tally *tallies, size_t n_tallies, float min_trials) {
    for (size_t i = 0; i < n_tallies; i++) {
        scale(&tallies[i], tallies[i].n_expected > min_trials ? AGEING : 1);
    }
}

void acceptance_age(acceptance *c) {
    age(c->bins, N_CONFIDENCE_BINS, MIN_AGED_TRIALS);
    age(&c->trust, 1, MIN_AGED_TRIALS);
    age(c->firsts, N_SPANS, MIN_AGED_TRIALS);
    age(c->laters, N_SPANS, MIN_AGED_TRIALS);
    age(&c->form, 1, 0.1f);
}
