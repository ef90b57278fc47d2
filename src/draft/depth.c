/* depth.c: a learned curve of step time by row count, and the choice of drafts on it.
 *
 * Step time drifts with the context's length and the machine's load, and only ratios matter to the
 * choice. So the curve is learned from the ratio of two steps in a row, in which drift cancels.
 * It starts out hopeful and slowly returns there, so that no depth stays untried for ever. */
#include "draft/depth.h"

#include <math.h>

#include "base/mem.h"

static const double HOPEFUL_ROW_COST = 0.05;
static const double MIN_ROW_COST = 0.005;
static const double LEARNING_RATE = 0.2;
static const double FORGETTING_RATE = 0.001;
/* A step that the system interrupted teaches no more than one that was off by this factor. */
static const double MAX_SURPRISE = 1.5;

/* A sequence's part in the search. */
typedef struct {
    size_t n_taken;
    double reach; /* the chance that all the drafts taken are accepted */
} progress;

struct depth_controller {
    bool is_fixed;
    size_t max_rows;
    double *row_costs;   /* [i]: what a row adds to a step of i rows; [0] is 1 */
    progress *sequences; /* [max_rows] */
    size_t *takers;      /* [max_rows]: whose draft each row would be, likeliest first */
    size_t last_rows;    /* 0 if there is no step to compare with */
    uint64_t last_ns;
};

error_code depth_create(size_t max_rows, bool is_fixed, depth_controller **out, error_info *err) {
    depth_controller *c = mem_alloc(1, sizeof *c);
    if (c == NULL) {
        return error_memory(err);
    }
    c->is_fixed = is_fixed;
    c->max_rows = max_rows;
    c->row_costs = mem_alloc(max_rows, sizeof *c->row_costs);
    c->sequences = mem_alloc(max_rows, sizeof *c->sequences);
    c->takers = mem_alloc(max_rows, sizeof *c->takers);
    if (c->row_costs == NULL || c->sequences == NULL || c->takers == NULL) {
        depth_destroy(c);
        return error_memory(err);
    }
    for (size_t i = 0; i < max_rows; i++) {
        c->row_costs[i] = i == 0 ? 1 : HOPEFUL_ROW_COST;
    }
    *out = c;
    return ERROR_NONE;
}

void depth_destroy(depth_controller *c) {
    if (c != NULL) {
        mem_free(c->row_costs);
        mem_free(c->sequences);
        mem_free(c->takers);
        mem_free(c);
    }
}

double depth_cost(const depth_controller *c, size_t n_rows) {
    ASSERT(n_rows <= c->max_rows);
    double cost = 0;
    for (size_t i = 0; i < n_rows; i++) {
        cost += c->row_costs[i];
    }
    return cost;
}

/* Takes the next draft that is likeliest to be accepted. Returns its sequence, or SIZE_MAX. */
static size_t take_likeliest(depth_controller *c, const draft *drafts, size_t n_sequences) {
    size_t taker = SIZE_MAX;
    double best = -1;
    for (size_t i = 0; i < n_sequences; i++) {
        const progress *p = &c->sequences[i];
        if (p->n_taken < drafts[i].n_tokens &&
            p->reach * drafts[i].confidences[p->n_taken] > best) {
            best = p->reach * drafts[i].confidences[p->n_taken];
            taker = i;
        }
    }
    if (taker != SIZE_MAX) {
        c->sequences[taker].n_taken++;
        c->sequences[taker].reach = best;
    }
    return taker;
}

void depth_choose(depth_controller *c, draft *drafts, size_t n_sequences, size_t max_rows) {
    ASSERT(n_sequences > 0 && n_sequences <= max_rows && max_rows <= c->max_rows);
    for (size_t i = 0; i < n_sequences; i++) {
        c->sequences[i] = (progress){.reach = 1};
    }
    double expected_tokens = (double)n_sequences;
    double cost = depth_cost(c, n_sequences);
    double best_speed = expected_tokens / cost;
    size_t n_best_rows = n_sequences;
    for (size_t row = n_sequences; row < max_rows; row++) {
        c->takers[row] = take_likeliest(c, drafts, n_sequences);
        if (c->takers[row] == SIZE_MAX) {
            break;
        }
        expected_tokens += c->sequences[c->takers[row]].reach;
        cost += c->row_costs[row];
        if (c->is_fixed || expected_tokens / cost > best_speed) {
            best_speed = expected_tokens / cost;
            n_best_rows = row + 1;
        }
    }
    for (size_t i = 0; i < n_sequences; i++) {
        drafts[i].n_tokens = 0;
    }
    for (size_t row = n_sequences; row < n_best_rows; row++) {
        drafts[c->takers[row]].n_tokens++;
    }
}

/* A step of `n_more` rows took `ratio` times as long as one of `n_fewer`. */
static void learn(depth_controller *c, size_t n_fewer, size_t n_more, double ratio) {
    const double expected = depth_cost(c, n_more);
    const double measured = depth_cost(c, n_fewer) * ratio;
    /* This form treats "twice as slow" and "twice as fast" alike, so noise cancels. */
    const double surprise = fmin(fmax(measured / expected, 1 / MAX_SURPRISE), MAX_SURPRISE);
    const double error = expected * 2 * (surprise - 1) / (surprise + 1);
    const double change = LEARNING_RATE * error / (double)(n_more - n_fewer);
    for (size_t i = n_fewer; i < n_more; i++) {
        c->row_costs[i] = fmax(c->row_costs[i] + change, MIN_ROW_COST);
    }
}

void depth_observe(depth_controller *c, size_t n_rows, uint64_t duration_ns) {
    duration_ns += duration_ns == 0;
    if (c->last_rows > n_rows) {
        learn(c, n_rows, c->last_rows, (double)c->last_ns / (double)duration_ns);
    } else if (c->last_rows > 0 && c->last_rows < n_rows) {
        learn(c, c->last_rows, n_rows, (double)duration_ns / (double)c->last_ns);
    }
    for (size_t i = n_rows; i < c->max_rows; i++) {
        c->row_costs[i] += FORGETTING_RATE * (HOPEFUL_ROW_COST - c->row_costs[i]);
    }
    c->last_rows = n_rows;
    c->last_ns = duration_ns;
}

void depth_interrupt(depth_controller *c) {
    c->last_rows = 0;
}
