/* schedule.h: a record of each task's time in real steps, and its replay on any number of cores. */
#pragma once
#include "base/pool.h"
#include "base/shares.h"

enum { MAX_CORES = 64, MAX_LABEL_BYTES = 48 };

/* A job of the pool or, if it has no tasks, what the engine's thread does alone. */
typedef struct {
    char label[MAX_LABEL_BYTES];
    double n_repeats; /* in the whole model */
    bool begins_step;
    double total_ns;
    size_t n_tasks;
    float *task_ns;
} stage;

typedef struct {
    stage *stages;
    size_t n_stages;
} trace;

/* From now on, steps are cut into tasks for `n_threads`. With `is_real`, one or two threads run
 * them, and stages get only their wall-clock time. Otherwise the engine's thread runs and times
 * each task. Only while the engine is idle. */
void record_start(size_t n_threads, bool is_real, size_t n_whole_layers);
/* It lasts until the next start. */
trace record_trace(void);

trace trace_copy(trace t);
void trace_free(trace copy);
/* A copy of the first, in which each time is the median over the traces that have the same stages.
 * That leaves out interrupts and page faults. */
trace trace_median(const trace *traces, size_t n_traces);
double median_of(double *values, size_t n_values); /* sorts them */

typedef struct {
    double meeting_ns;  /* what a job of two tasks on two threads takes beyond one task */
    double transfer_ns; /* for a cache line to pass from one core to the other */
} thread_costs;

/* On two cores that have nothing else to do. */
thread_costs costs_measure(void);

typedef struct {
    size_t n_cores;
    thread_speeds believed, real;
    thread_costs costs;
} simulated_machine;

double replay_stage_ns(const simulated_machine *m, const stage *s);

/* The linker gives these names to the functions that record.c replaces. */
error_code real_pool_create(size_t n_threads, pool **out,
                            error_info *err) __asm__("__real_pool_create");
void real_pool_run(pool *p, size_t n_tasks, pool_task *run,
                   void *context) __asm__("__real_pool_run");
