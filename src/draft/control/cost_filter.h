/* cost_filter.h: learns what each part of a piece of work costs, from the times of whole pieces.
 *
 * A time is the sum of amount * cost over a few terms. All costs drift together with the machine's
 * load, and now and then the system interrupts a piece; neither is taken for a change of one cost.
 * A plain value, which never allocates. */
#pragma once
#include "base/common.h"

enum { MAX_COST_TERMS = 32 };

/* What is assumed before anything is timed, in units of the first two terms together. */
typedef struct {
    size_t n_terms;
    double shares[MAX_COST_TERMS];
    double own_stddevs[MAX_COST_TERMS]; /* standard deviations */
    double common_stddev;               /* of an error that all terms but the first share */
    double forgetting;                  /* the share of uncertainty that each time brings back */
} cost_prior;

typedef struct {
    const cost_prior *prior;
    size_t n_times;
    double costs_ns[MAX_COST_TERMS]; /* noise can take one below 0 */
    double covariance[MAX_COST_TERMS][MAX_COST_TERMS];
    double jitter; /* the usual relative error of a time */
    double jump;   /* how far all costs may have moved since the last time, relatively */
} cost_filter;

/* `prior` must outlive it. Until the first time, all costs are 0. */
void cost_filter_init(cost_filter *f, const cost_prior *prior);
void cost_filter_observe(cost_filter *f, const double *amounts, double duration_ns);
/* Goes back to the prior, scaled to fit this time. */
void cost_filter_restart(cost_filter *f, const double *amounts, double duration_ns);
/* Brings back `share` of the first uncertainty about each cost. */
void cost_filter_forget(cost_filter *f, double share);

double cost_filter_predict(const cost_filter *f, const double *amounts);
/* The standard deviation of that prediction. */
double cost_filter_stddev(const cost_filter *f, const double *amounts);
