/* cost_filter.c: a Kalman filter whose state is the costs. Drift is noise along the state itself,
 * so it scales the costs and leaves their ratios alone. */
#include "draft/control/cost_filter.h"

#include <math.h>

static const double FIRST_JITTER = 0.08, MIN_JITTER = 0.02, MAX_JITTER = 0.5;
static const double JITTER_RATE = 0.03;
static const double DRIFT_PER_JITTER = 0.3;
/* A time further than this from its prediction teaches no more than if it were this far. */
static const double MAX_DEVIATIONS = 2.5;
/* The first piece of work finds caches cold and pages unmapped. */
static const double COLD_JUMP = 0.5;
/* However the times fall, the first term keeps this part of one. */
static const double MIN_FIRST_SHARE = 0.005;

static double dot(const double *a, const double *b, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

void cost_filter_init(cost_filter *f, const cost_prior *prior) {
    ASSERT(prior->n_terms >= 2 && prior->n_terms <= MAX_COST_TERMS);
    *f = (cost_filter){.prior = prior, .jitter = FIRST_JITTER};
}

void cost_filter_forget(cost_filter *f, double share) {
    const cost_prior *p = f->prior;
    const double unit = f->costs_ns[0] + fmax(f->costs_ns[1], 0);
    const double scale = share * unit * unit;
    const double common = scale * p->common_stddev * p->common_stddev;
    for (size_t i = 0; i < p->n_terms; i++) {
        for (size_t j = 0; j < p->n_terms; j++) {
            f->covariance[i][j] = (1 - share) * f->covariance[i][j] + (i > 0 && j > 0 ? common : 0);
        }
        f->covariance[i][i] += scale * p->own_stddevs[i] * p->own_stddevs[i];
    }
}

void cost_filter_restart(cost_filter *f, const double *amounts, double duration_ns) {
    const cost_prior *p = f->prior;
    const double unit = duration_ns / dot(p->shares, amounts, p->n_terms);
    for (size_t i = 0; i < p->n_terms; i++) {
        f->costs_ns[i] = unit * p->shares[i];
    }
    f->jump = 0;
    cost_filter_forget(f, 1);
}

/* Adds weight * v * v' to the covariance. */
static void add_outer(cost_filter *f, const double *v, double weight) {
    for (size_t i = 0; i < f->prior->n_terms; i++) {
        for (size_t j = 0; j < f->prior->n_terms; j++) {
            f->covariance[i][j] += weight * (v[i] * v[j]);
        }
    }
}

void cost_filter_observe(cost_filter *f, const double *amounts, double duration_ns) {
    const size_t n = f->prior->n_terms;
    duration_ns = fmax(duration_ns, 1);
    /* A second time that is far shorter shows that the first was mostly warm-up. */
    if (f->n_times == 0 || (f->n_times == 1 && duration_ns < cost_filter_predict(f, amounts) / 2)) {
        cost_filter_restart(f, amounts, duration_ns);
    }
    const double drift = DRIFT_PER_JITTER * f->jitter;
    cost_filter_forget(f, f->prior->forgetting);
    add_outer(f, f->costs_ns, drift * drift + f->jump * f->jump);

    double gain[MAX_COST_TERMS];
    for (size_t i = 0; i < n; i++) {
        gain[i] = dot(f->covariance[i], amounts, n);
    }
    const double predicted = cost_filter_predict(f, amounts);
    const double size = fmax(predicted, f->costs_ns[0]);
    const double variance = fmax(dot(gain, amounts, n), 0) + f->jitter * size * f->jitter * size;
    const double error = duration_ns - predicted;
    const double limit = MAX_DEVIATIONS * sqrt(variance);
    const double clipped = fmin(fmax(error, -limit), limit);
    for (size_t i = 0; i < n; i++) {
        f->costs_ns[i] += gain[i] / variance * clipped;
    }
    f->costs_ns[0] = fmax(f->costs_ns[0], MIN_FIRST_SHARE * fmin(duration_ns, size));

    /* After an outlier, the next time tells an interruption from a lasting change. */
    const bool is_outlier = fabs(error) > limit;
    add_outer(f, gain, is_outlier ? 0 : -1 / variance);
    f->jump = f->n_times == 0 ? COLD_JUMP : is_outlier ? fmin(fabs(error) / size, 1) / 2 : 0;
    f->jitter *= 1 + JITTER_RATE * (clipped * clipped / variance - 1);
    f->jitter = fmin(fmax(f->jitter, MIN_JITTER), MAX_JITTER);
    f->n_times++;
}

double cost_filter_predict(const cost_filter *f, const double *amounts) {
    return dot(f->costs_ns, amounts, f->prior->n_terms);
}

double cost_filter_stddev(const cost_filter *f, const double *amounts) {
    double variance = 0;
    for (size_t i = 0; i < f->prior->n_terms; i++) {
        variance += amounts[i] * dot(f->covariance[i], amounts, f->prior->n_terms);
    }
    return sqrt(fmax(variance, 0));
}
