/* trace.c: keeps traces, and joins those of repeated steps. */
#include <stdlib.h>
#include <string.h>

#include "schedule.h"

static void *allocate(size_t n_items, size_t item_bytes) {
    void *items = calloc(n_items + 1, item_bytes);
    ASSERT(items != NULL);
    return items;
}

trace trace_copy(trace t) {
    const trace copy = {allocate(t.n_stages, sizeof(stage)), t.n_stages};
    for (size_t i = 0; i < t.n_stages; i++) {
        const size_t n_tasks = t.stages[i].n_tasks;
        copy.stages[i] = t.stages[i];
        if (n_tasks > 0) {
            copy.stages[i].task_ns = memcpy(allocate(n_tasks, sizeof(float)), t.stages[i].task_ns,
                                            n_tasks * sizeof(float));
        }
    }
    return copy;
}

void trace_free(trace copy) {
    for (size_t i = 0; i < copy.n_stages; i++) {
        free(copy.stages[i].task_ns);
    }
    free(copy.stages);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_of(double *values, size_t n_values) {
    qsort(values, n_values, sizeof *values, compare);
    return values[(n_values - 1) / 2];
}

/* Of a task, or of the whole if the stage has none. */
static double median_ns(const trace *traces, size_t n_traces, size_t index, size_t task,
                        double *times_ns) {
    const size_t n_tasks = traces->stages[index].n_tasks;
    size_t n_alike = 0;
    for (const trace *t = traces; t < traces + n_traces; t++) {
        if (t->n_stages == traces->n_stages && t->stages[index].n_tasks == n_tasks) {
            const stage *s = &t->stages[index];
            times_ns[n_alike++] = n_tasks > 0 ? s->task_ns[task] : s->total_ns;
        }
    }
    return median_of(times_ns, n_alike);
}

trace trace_median(const trace *traces, size_t n_traces) {
    const trace joined = trace_copy(traces[0]);
    double *times_ns = allocate(n_traces, sizeof *times_ns);
    for (size_t i = 0; i < joined.n_stages; i++) {
        stage *s = &joined.stages[i];
        s->total_ns = s->n_tasks > 0 ? 0 : median_ns(traces, n_traces, i, 0, times_ns);
        for (size_t task = 0; task < s->n_tasks; task++) {
            s->task_ns[task] = (float)median_ns(traces, n_traces, i, task, times_ns);
            s->total_ns += s->task_ns[task];
        }
    }
    free(times_ns);
    return joined;
}
