/* route.c: chooses a row's experts and weighs them. Whatever the scores are, NaN included, the
 * experts exist, and unless they are given they differ. */
#include "exec/cpu/route.h"

#include "exec/numerics/elements.h"

/* Affinities, ranks, and for each group a rank and a place among the best. */
size_t route_scratch_width(const op *o) {
    return 2 * o->src.width + 2 * o->route.n_groups;
}

/* The indices of the highest values, highest first. Ties go to the lower index. */
static void find_best(const float *values, size_t n_values, size_t n_best, float *best) {
    float lowest = 0; /* of the best so far */
    for (size_t i = 0; i < n_values; i++) {
        if (i >= n_best && !(values[i] > lowest)) {
            continue;
        }
        const size_t last = size_min(i, n_best - 1);
        size_t place = last;
        for (; place > 0 && values[i] > values[(size_t)best[place - 1]]; place--) {
            best[place] = best[place - 1];
        }
        best[place] = (float)i;
        lowest = values[(size_t)best[last]];
    }
}

static void softmax(const kernels *k, const float *scores, size_t n, float *out) {
    float highest = 0;
    find_best(scores, n, 1, &highest);
    float total = 0;
    for (size_t i = 0; i < n; i++) {
        out[i] = element_exp(scores[i] - scores[(size_t)highest]);
        total += out[i];
    }
    k->scale(out, 1.0f / total, NULL, false, n, out);
}

static void find_affinities(const kernels *k, route_function function, const float *scores,
                            size_t n, float *out) {
    if (function == ROUTE_SOFTMAX) {
        softmax(k, scores, n, out);
    } else if (function == ROUTE_SIGMOID) {
        k->activate(ACTIVATION_SIGMOID, scores, NULL, n, out);
    } else {
        k->activate(ACTIVATION_SOFTPLUS, scores, NULL, n, out);
        for (size_t i = 0; i < n; i++) {
            out[i] = sqrtf(out[i]);
        }
    }
}

static void drop_worst_groups(const op *o, float *ranks, float *scratch) {
    const size_t n_groups = o->route.n_groups;
    const size_t width = o->src.width / n_groups;
    for (size_t g = 0; g < n_groups; g++) {
        const float *group = ranks + g * width;
        float two[2] = {0};
        find_best(group, width, 2, two);
        scratch[g] = group[(size_t)two[0]] + group[(size_t)two[1]];
    }
    float *order = scratch + n_groups;
    find_best(scratch, n_groups, n_groups, order);
    for (size_t place = o->route.n_groups_used; place < n_groups; place++) {
        for (size_t i = 0; i < width; i++) {
            ranks[(size_t)order[place] * width + i] = -INFINITY;
        }
    }
}

static void choose_by_affinity(const kernels *k, const op *o, const float *bias,
                               const float *scores, float *scratch, float *route) {
    const size_t n_experts = o->src.width;
    const size_t n_used = o->dst.width / 2;
    float *affinities = scratch;
    float *ranks = scratch + n_experts;
    find_affinities(k, o->route.function, scores, n_experts, affinities);
    memcpy(ranks, affinities, n_experts * sizeof *ranks);
    if (bias != NULL) {
        k->add(bias, n_experts, ranks);
    }
    if (o->route.n_groups > 0) {
        drop_worst_groups(o, ranks, ranks + n_experts);
    }
    find_best(ranks, n_experts, n_used, route);
    for (size_t i = 0; i < n_used; i++) {
        route[n_used + i] = affinities[(size_t)route[i]];
    }
}

static void weigh_given(const kernels *k, const op *o, const float *scores, float *affinities,
                        float *route) {
    const size_t n_used = o->dst.width / 2;
    const size_t n_experts = route_scores(o).width;
    const float *given = scores + n_experts;
    find_affinities(k, o->route.function, scores, n_experts, affinities);
    for (size_t i = 0; i < n_used; i++) {
        /* The table was checked, but its file may have changed since. */
        route[i] = given[i] >= 0 && given[i] < (float)n_experts ? given[i] : 0;
        route[n_used + i] = affinities[(size_t)route[i]];
    }
}

static void choose_by_score(const op *o, const float *scores, float *route) {
    const size_t n_used = o->dst.width / 2;
    find_best(scores, o->src.width, n_used, route);
    for (size_t i = 0; i < n_used; i++) {
        route[n_used + i] = element_exp(scores[(size_t)route[i]] - scores[(size_t)route[0]]);
    }
}

void route_row(const kernels *k, const op *o, const op_weights *w, const float *scores,
               float *scratch, float *route) {
    const bool is_by_score = o->route.function == ROUTE_SOFTMAX_OF_CHOSEN;
    if (is_by_score) {
        choose_by_score(o, scores, route);
    } else if (o->route.is_given) {
        weigh_given(k, o, scores, scratch, route);
    } else {
        choose_by_affinity(k, o, w->route.bias, scores, scratch, route);
    }
    const size_t n_used = o->dst.width / 2;
    float *shares = route + n_used;
    float total = 0;
    for (size_t i = 0; i < n_used; i++) {
        total += shares[i];
    }
    const float divisor = is_by_score || o->route.normalised ? fmaxf(total, ROUTE_LEAST_SUM) : 1;
    for (size_t i = 0; i < n_used; i++) {
        const float own = w->route.scales != NULL ? w->route.scales[(size_t)route[i]] : 1.0f;
        shares[i] *= o->route.scale * own / divisor;
    }
}
