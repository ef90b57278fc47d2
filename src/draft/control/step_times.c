/* step_times.c: one learned curve for each class of load and of length.
 *
 * Each of the first drafts has a cost of its own, since kernels work on tiles of rows; later ones
 * share costs in groups. A class starts from the curve that was last in use.
 *
 * When steps with drafts slow down, their times cannot tell whether plain steps did too, and the
 * filter assumes so. A plain step checks that, and if it was wrong the curve is learned anew. */
#include "draft/control/step_times.h"

#include <math.h>

#include "base/mem.h"
#include "draft/control/cost_filter.h"

enum {
    N_SINGLE_DRAFTS = 16,
    GROUP_DRAFTS = 8,
    N_LOADS = 7,
    N_LENGTHS = 9,
    FIRST_LENGTH = 1024, /* each further class is twice as long */
    N_FIRST_PLAIN_STEPS = 2,
    PROMPT_ROWS_PER_STEP = 8, /* that take about as long as a decode step */
};

/* In plain steps. */
static const double FIRST_ROW_COST = 0.12, MIN_ROW_COST = 0.002;
/* What a new class forgets of the curve that it starts from. */
static const double NEW_CLASS_FORGETTING = 0.1;
/* Two times differ if they are this many times the usual jitter apart. */
static const double N_JITTERS = 4;
/* After a step that took this many times its prediction, the next has half the drafts. */
static const double SLOW_STEP = 2;

typedef struct {
    cost_filter filter;
    double checked_ns; /* the estimate of a plain step, when one last agreed with it */
} step_curve;

struct step_times {
    cost_prior prior;
    step_curve *curves; /* [N_LOADS * N_LENGTHS], touched only as they are used */
    bool is_started[N_LOADS * N_LENGTHS];
    step_curve *curve;
    size_t n_sequences;
    size_t max_drafts; /* of the next step */
    double guessed_ns;
};

static size_t term_of(size_t n_drafts) {
    return n_drafts <= N_SINGLE_DRAFTS
               ? n_drafts
               : N_SINGLE_DRAFTS + size_div_up(n_drafts - N_SINGLE_DRAFTS, GROUP_DRAFTS);
}

error_code step_times_create(size_t max_drafts, step_times **out, error_info *err) {
    ASSERT(max_drafts <= DRAFT_MAX_TOKENS);
    step_times *t = mem_alloc(1, sizeof *t);
    step_curve *curves = mem_resize(NULL, COUNT_OF(t->is_started), sizeof *curves);
    if (t == NULL || curves == NULL) {
        mem_free(t);
        mem_free(curves);
        return error_memory(err);
    }
    t->prior = (cost_prior){1 + term_of(size_max(max_drafts, 1)), .shares = {1},
                            .own_stddevs = {0.1}, .common_stddev = 0.3, .forgetting = 1e-4};
    for (size_t i = 1; i < t->prior.n_terms; i++) {
        t->prior.shares[i] = FIRST_ROW_COST;
        t->prior.own_stddevs[i] = i <= N_SINGLE_DRAFTS ? 0.12 : 0.04;
    }
    t->curve = t->curves = curves;
    t->is_started[0] = true;
    t->guessed_ns = 1;
    t->curve->checked_ns = 0;
    cost_filter_init(&t->curve->filter, &t->prior);
    *out = t;
    return ERROR_NONE;
}

void step_times_destroy(step_times *t) {
    if (t != NULL) {
        mem_free(t->curves);
        mem_free(t);
    }
}

static size_t class_of(size_t n_sequences, size_t n_entries) {
    static const size_t MOST_SEQUENCES[N_LOADS] = {1, 2, 3, 4, 8, 16, SIZE_MAX};
    size_t load = 0;
    while (n_sequences > MOST_SEQUENCES[load]) {
        load++;
    }
    size_t length = 0;
    while (length + 1 < N_LENGTHS && n_entries >= (size_t)FIRST_LENGTH << length) {
        length++;
    }
    return load * N_LENGTHS + length;
}

void step_times_select(step_times *t, size_t n_sequences, size_t n_entries) {
    const size_t index = class_of(n_sequences, n_entries);
    step_curve *curve = &t->curves[index];
    if (!t->is_started[index] || (curve != t->curve && curve->filter.n_times == 0)) {
        t->is_started[index] = true;
        *curve = *t->curve;
        cost_filter_forget(&curve->filter, NEW_CLASS_FORGETTING);
    }
    t->curve = curve;
    t->n_sequences = n_sequences;
}

void step_times_predict(const step_times *t, size_t max_drafts, step_costs *out) {
    const cost_filter *curve = &t->curve->filter;
    out->n_sequences = t->n_sequences;
    out->max_drafts =
        curve->n_times >= N_FIRST_PLAIN_STEPS ? size_min(max_drafts, t->max_drafts) : 0;
    double sum_ns = out->ns[0] = curve->n_times > 0 ? curve->costs_ns[0] : t->guessed_ns;
    for (size_t n = 1; n <= max_drafts; n++) {
        sum_ns += curve->costs_ns[term_of(n)];
        out->ns[n] = fmax(sum_ns, out->ns[n - 1] + MIN_ROW_COST * out->ns[0]);
    }
}

static void add_amounts(size_t n_drafts, double weight, double *amounts) {
    for (size_t n = 0; n <= n_drafts; n++) {
        amounts[term_of(n)] += weight;
    }
}

static double time_of(const cost_filter *curve, size_t n_drafts) {
    double amounts[MAX_COST_TERMS] = {0};
    add_amounts(n_drafts, 1, amounts);
    return fmax(cost_filter_predict(curve, amounts), curve->costs_ns[0]);
}

double step_times_stddev(const step_times *t, size_t n_drafts, size_t n_others) {
    double slopes[MAX_COST_TERMS] = {0}; /* of the logarithm of the ratio */
    add_amounts(n_drafts, 1 / time_of(&t->curve->filter, n_drafts), slopes);
    add_amounts(n_others, -1 / time_of(&t->curve->filter, n_others), slopes);
    return cost_filter_stddev(&t->curve->filter, slopes);
}

static bool is_longer(const cost_filter *f, double ns, double other_ns) {
    return ns > (1 + N_JITTERS * f->jitter) * other_ns;
}

static bool needs_check(const step_curve *curve) {
    return is_longer(&curve->filter, curve->filter.costs_ns[0], curve->checked_ns);
}

void step_times_observe(step_times *t, size_t n_drafts, uint64_t duration_ns) {
    double amounts[MAX_COST_TERMS] = {0};
    add_amounts(n_drafts, 1, amounts);
    step_curve *curve = t->curve;
    cost_filter *f = &curve->filter;
    const double ns = (double)duration_ns;
    const bool is_slow = n_drafts > 0 && ns > SLOW_STEP * time_of(f, n_drafts);
    if (n_drafts == 0 && needs_check(curve) && is_longer(f, f->costs_ns[0], ns)) {
        cost_filter_restart(f, amounts, ns);
    }
    cost_filter_observe(f, amounts, ns);
    const bool agrees = n_drafts == 0 && !is_longer(f, ns, f->costs_ns[0]);
    curve->checked_ns = agrees ? f->costs_ns[0] : fmin(curve->checked_ns, f->costs_ns[0]);
    t->max_drafts = needs_check(curve) ? 0 : is_slow ? n_drafts / 2 : SIZE_MAX;
}

void step_times_observe_prompt(step_times *t, size_t n_rows, uint64_t duration_ns) {
    t->guessed_ns = 1 + (double)duration_ns / (1 + (double)n_rows / PROMPT_ROWS_PER_STEP);
    t->max_drafts = SIZE_MAX; /* such steps can check nothing */
}
