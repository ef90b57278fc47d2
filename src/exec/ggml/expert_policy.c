/* expert_policy.c: rates of use, their weights by least squares, and the choice of victims. */
#include "exec/ggml/expert_policy.h"

#include <math.h>
#include <string.h>

#include "base/arena.h"

enum {
    N_SPANS = 6,
    /* Fitting costs more than all the rest, so only some visits feed it. A prime, so that every
     * layer gets its turn. */
    VISITS_PER_FIT = 7,
    FITS_REMEMBERED = 2048,
    SWEEPS_PER_FIT = 4,
};

/* In visits to the layer. The first rate says only whether the last visit used the expert. */
static const float SPANS[N_SPANS] = {1, 3, 10, 40, 200, 2000};
/* A slot is held for a while, so what predicts only the next few visits is worth less. */
static const float HORIZON_VISITS = 1;
/* A miss must beat its victim by this factor, which spares the bus swaps that gain nothing. */
static const float ADMISSION_MARGIN = 1.3f;

typedef struct {
    float rates[N_SPANS];
    float worth;
    int32_t slot;
    bool is_filling;
} expert_record;

typedef struct {
    expert_record *experts;
    size_t n_visits;
    expert_record *weakest; /* of those that may be evicted; or NULL */
} layer_record;

struct expert_policy {
    arena *mem;
    layer_record *layers;
    size_t n_layers, n_experts, n_slots, n_given;
    size_t n_used;      /* by one row */
    int32_t *stand_ins; /* [n_used] */

    layer_record *visited;
    bool *is_used; /* by the last visit, for each expert */
    size_t *misses;
    size_t n_misses, n_visits;

    /* The normal equations of predicting a use from the rates before it. */
    double products[N_SPANS][N_SPANS], targets[N_SPANS];
    double weights[N_SPANS];
    expert_tally tally;
};

expert_policy *expert_policy_create(size_t n_layers, size_t n_experts, size_t n_slots,
                                    size_t n_used) {
    ASSERT(n_slots > n_used);
    arena *mem = arena_create();
    if (mem == NULL) {
        return NULL;
    }
    expert_policy *p = arena_alloc(mem, 1, sizeof *p);
    layer_record *layers = arena_alloc(mem, n_layers, sizeof *layers);
    expert_record *experts = arena_alloc(mem, n_layers * n_experts, sizeof *experts);
    bool *is_used = arena_alloc(mem, n_experts, sizeof *is_used);
    size_t *misses = arena_alloc(mem, n_experts, sizeof *misses);
    int32_t *stand_ins = arena_alloc(mem, n_used, sizeof *stand_ins);
    if (arena_failed(mem)) {
        arena_destroy(mem);
        return NULL;
    }
    *p = (expert_policy){mem,
                         layers,
                         n_layers,
                         n_experts,
                         n_slots,
                         .n_used = n_used,
                         .stand_ins = stand_ins,
                         .visited = layers,
                         .is_used = is_used,
                         .misses = misses};
    for (size_t k = 0; k < N_SPANS; k++) {
        p->weights[k] = 1.0 / N_SPANS;
    }
    for (size_t i = 0; i < n_used; i++) {
        stand_ins[i] = (int32_t)(n_slots - 1 - i);
    }
    for (size_t i = 0; i < n_layers * n_experts; i++) {
        experts[i].slot = NO_SLOT;
    }
    for (size_t i = 0; i < n_layers; i++) {
        layers[i].experts = experts + i * n_experts;
    }
    return p;
}

void expert_policy_destroy(expert_policy *p) {
    if (p != NULL) {
        arena_destroy(p->mem);
    }
}

static bool is_held(const expert_record *e) {
    return e->slot != NO_SLOT && !e->is_filling;
}

int32_t expert_policy_slot(const expert_policy *p, size_t layer, size_t expert) {
    const expert_record *e = &p->layers[layer].experts[expert];
    return is_held(e) ? e->slot : NO_SLOT;
}

const int32_t *expert_policy_stand_ins(const expert_policy *p) {
    return p->stand_ins;
}

/* Each counts by the inverse of its variance, which is about its chance. Otherwise the most used
 * experts would decide the fit, and those are held in any case. */
static void add_observations(expert_policy *p) {
    const float mean_chance = (float)p->n_used / (float)p->n_experts;
    float products[N_SPANS][N_SPANS] = {0};
    float targets[N_SPANS] = {0};
    for (size_t i = 0; i < p->n_experts; i++) {
        const float *rates = p->visited->experts[i].rates;
        const float trust = 1 / (p->visited->experts[i].worth + mean_chance);
        for (size_t k = 0; k < N_SPANS; k++) {
            targets[k] += p->is_used[i] ? trust * rates[k] : 0;
            for (size_t j = 0; j < N_SPANS; j++) {
                products[k][j] += trust * rates[k] * rates[j];
            }
        }
    }
    for (size_t k = 0; k < N_SPANS; k++) {
        p->targets[k] += targets[k] - p->targets[k] / FITS_REMEMBERED;
        for (size_t j = 0; j < N_SPANS; j++) {
            p->products[k][j] += products[k][j] - p->products[k][j] / FITS_REMEMBERED;
        }
    }
}

/* Coordinate descent, from the last solution. A use never counts against an expert. */
static void fit_weights(expert_policy *p) {
    for (size_t i = 0; i < SWEEPS_PER_FIT * N_SPANS; i++) {
        const size_t k = i % N_SPANS;
        double residual = p->targets[k];
        for (size_t j = 0; j < N_SPANS; j++) {
            residual -= p->products[k][j] * p->weights[j];
        }
        if (p->products[k][k] > 0) {
            p->weights[k] = fmax(p->weights[k] + residual / p->products[k][k], 0);
        }
    }
}

static void update_rates(expert_policy *p) {
    const float n_visits = (float)++p->visited->n_visits;
    float shares[N_SPANS];
    float weights[N_SPANS];
    for (size_t k = 0; k < N_SPANS; k++) {
        shares[k] = 1 / fminf(SPANS[k], n_visits);
        weights[k] = (float)p->weights[k] * SPANS[k] / (SPANS[k] + HORIZON_VISITS);
    }
    for (size_t i = 0; i < p->n_experts; i++) {
        expert_record *e = &p->visited->experts[i];
        /* Not 0, or rates and their products would sink into denormals, which are slow. */
        const float use = p->is_used[i] ? 1 : 1e-9f;
        float worth = 0;
        for (size_t k = 0; k < N_SPANS; k++) {
            e->rates[k] = e->rates[k] * (1 - shares[k]) + use * shares[k];
            worth += weights[k] * e->rates[k];
        }
        e->worth = worth;
    }
}

static expert_record *weaker(expert_record *a, expert_record *b) {
    return a == NULL || (b != NULL && b->worth < a->worth) ? b : a;
}

static void find_weakest(const expert_policy *p, layer_record *layer) {
    layer->weakest = NULL;
    for (size_t i = 0; i < p->n_experts; i++) {
        if (is_held(&layer->experts[i]) && !(layer == p->visited && p->is_used[i])) {
            layer->weakest = weaker(layer->weakest, &layer->experts[i]);
        }
    }
}

static void mark_uses(expert_policy *p, const int32_t *experts, size_t n_experts) {
    memset(p->is_used, 0, p->n_experts * sizeof *p->is_used);
    p->n_misses = 0;
    for (size_t i = 0; i < n_experts; i++) {
        const size_t expert = (size_t)experts[i];
        ASSERT(expert < p->n_experts);
        const expert_record *e = &p->visited->experts[expert];
        if (!p->is_used[expert]) {
            p->is_used[expert] = true;
            *(is_held(e) ? &p->tally.n_hits : &p->tally.n_misses) += 1;
            if (e->slot == NO_SLOT) {
                p->misses[p->n_misses++] = expert;
            }
        }
    }
}

void expert_policy_visit(expert_policy *p, size_t layer, const int32_t *experts, size_t n_experts) {
    layer_record *last = p->visited;
    p->visited = &p->layers[layer];
    find_weakest(p, last); /* its hits may go again */
    mark_uses(p, experts, n_experts);
    if (++p->n_visits % VISITS_PER_FIT == 0) {
        add_observations(p);
        fit_weights(p);
    }
    update_rates(p);
    find_weakest(p, p->visited);
}

static int32_t *find_stand_in(const expert_policy *p, int32_t slot) {
    for (size_t i = 0; i < p->n_used; i++) {
        if (p->stand_ins[i] == slot) {
            return &p->stand_ins[i];
        }
    }
    return NULL;
}

/* The device may be reading a stand-in. So the expert that is least likely to go takes its place,
 * and the slot is given in a later visit. */
static bool may_give(expert_policy *p, int32_t slot) {
    int32_t *stand_in = find_stand_in(p, slot);
    if (stand_in == NULL) {
        return true;
    }
    const expert_record *all = p->layers->experts;
    const expert_record *best = NULL;
    for (const expert_record *e = all; e < all + p->n_layers * p->n_experts; e++) {
        if (is_held(e) && (best == NULL || e->worth > best->worth) &&
            find_stand_in(p, e->slot) == NULL) {
            best = e;
        }
    }
    *stand_in = best != NULL ? best->slot : slot;
    p->n_misses = 0;
    return false;
}

/* An empty one, or that of an expert which is much weaker than this; or NO_SLOT. */
static int32_t take_slot(expert_policy *p, float worth) {
    if (p->n_given < p->n_slots) {
        return may_give(p, (int32_t)p->n_given) ? (int32_t)p->n_given++ : NO_SLOT;
    }
    layer_record *from = p->layers;
    for (layer_record *l = p->layers; l < p->layers + p->n_layers; l++) {
        from = weaker(from->weakest, l->weakest) != from->weakest ? l : from;
    }
    expert_record *victim = from->weakest;
    if (victim == NULL || victim->worth * ADMISSION_MARGIN >= worth || !may_give(p, victim->slot)) {
        return NO_SLOT;
    }
    const int32_t slot = victim->slot;
    victim->slot = NO_SLOT;
    find_weakest(p, from);
    p->tally.n_evictions++;
    return slot;
}

bool expert_policy_admit(expert_policy *p, expert_fill *out) {
    if (p->n_misses == 0) {
        return false;
    }
    expert_record *experts = p->visited->experts;
    size_t *best = p->misses;
    for (size_t *miss = p->misses; miss < p->misses + p->n_misses; miss++) {
        best = experts[*miss].worth > experts[*best].worth ? miss : best;
    }
    expert_record *e = &experts[*best];
    e->slot = take_slot(p, e->worth);
    if (e->slot == NO_SLOT) {
        return false;
    }
    e->is_filling = true;
    *out = (expert_fill){(size_t)(p->visited - p->layers), *best, (size_t)e->slot};
    *best = p->misses[--p->n_misses];
    p->tally.n_fills++;
    return true;
}

void expert_policy_filled(expert_policy *p, expert_fill fill) {
    expert_record *e = &p->layers[fill.layer].experts[fill.expert];
    ASSERT(e->is_filling && (size_t)e->slot == fill.slot);
    e->is_filling = false;
}

expert_tally expert_policy_tally(const expert_policy *p) {
    return p->tally;
}
