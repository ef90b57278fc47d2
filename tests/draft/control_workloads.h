/* control_workloads.h: what users do with a drafter, as series of replies in a control_world. */
#pragma once
#include "draft/control_world.h"

typedef struct workload workload;
struct workload {
    const char *name;
    double (*run)(world *w, const workload *load); /* returns the speed over plain decoding */
    float skill;
    size_t size; /* as `run` reads it */
    bool is_busy;
};

extern const workload WORKLOADS[]; /* until one has no name */

/* The mean over `n_seeds` worlds, whose drafter starts cold and is timed with noise. */
double workload_speed(const workload *load, machine m, drafter_costs costs, uint64_t first_seed,
                      size_t n_seeds);
