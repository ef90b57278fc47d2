/* depth.c: a learned curve of step time by row count, and the choice of drafts on it.
 *
 * Step time drifts with the context's length and the machine's load, and only ratios matter to the
 * choice. So the curve is learned from the ratio of two steps in a row, in which drift cancels.
 * The curve starts out hopeful, and unused rows slowly return there, so none is shunned for ever;
 * and a run of equal steps, which teaches nothing, is broken by a probe. */
#include "draft/depth.h"

#include <math.h>

#include "base/mem.h"

/* Costs are in units of a one-row step. */
static const double HOPEFUL_ROW_COST = 0.05;
static const double MIN_ROW_COST = 0.005;
static const double FIRST_DOUBT = 0.2 * 0.2;
static const double FORGETTING_RATE = 0.0002; /* for each step */
/* The usual relative error of a ratio of two steps. */
static const double JITTER = 0.1;
/* A step that the system interrupted teaches no more than this many deviations. */
static const double MAX_DEVIATIONS = 1.5;

/* Equal steps before a probe: few at first, then enough that probes cost next to nothing. */
enum { MIN_PROBE_GAP = 2, MAX_PROBE_GAP = 32 };

/* A sequence's part in the search. */
typedef struct {
    size_t n_taken;
    double reach; /* the chance that all the drafts taken are accepted */
} progress;

struct depth_controller {
    bool is_fixed;
    size_t max_rows;
    double *row_costs;   /* [i]: what a row adds to a step of i rows; [0] is 1 */
    double *doubts;      /* [i]: the variance of that estimate */
    progress *sequences; /* [max_rows] */
    size_t *takers;      /* [max_rows]: whose draft each row would be, likeliest first */
    size_t last_rows;    /* 0 if there is no step to compare with */
    uint64_t last_ns;
    size_t n_equal_steps; /* in a row, up to the last */
    size_t n_probes;
};

error_code depth_create(size_t max_rows, bool is_fixed, depth_controller **out, error_info *err) {
    depth_controller *c = mem_alloc(1, sizeof *c);
    if (c == NULL) {
        return error_memory(err);
    }
    c->is_fixed = is_fixed;
    c->max_rows = max_rows;
    c->row_costs = mem_alloc(max_rows, sizeof *c->row_costs);
    c->doubts = mem_alloc(max_rows, sizeof *c->doubts);
    c->sequences = mem_alloc(max_rows, sizeof *c->sequences);
    c->takers = mem_alloc(max_rows, sizeof *c->takers);
    if (c->row_costs == NULL || c->doubts == NULL || c->sequences == NULL || c->takers == NULL) {
        depth_destroy(c);
        return error_memory(err);
    }
    for (size_t i = 0; i < max_rows; i++) {
        c->row_costs[i] = i == 0 ? 1 : HOPEFUL_ROW_COST;
        c->doubts[i] = FIRST_DOUBT;
    }
    *out = c;
    return ERROR_NONE;
}

void depth_destroy(depth_controller *c) {
    if (c != NULL) {
        mem_free(c->row_costs);
        mem_free(c->doubts);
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

/* The best number of drafts, or now and then another, so as to learn what they cost. */
static size_t probe(depth_controller *c, size_t n_sequences, size_t n_best, size_t n_offered) {
    const size_t gap = size_min(MIN_PROBE_GAP + c->n_probes / 2, MAX_PROBE_GAP);
    if (c->is_fixed || n_best == 0 || n_sequences + n_best != c->last_rows ||
        c->n_equal_steps < gap) {
        return n_best;
    }
    /* The neighbours find the row that starts a new tile in the kernels. */
    const size_t others[] = {n_best / 2, n_best + 1, n_best - 1, 0, n_best + 1, n_best - 1};
    return size_min(others[c->n_probes++ % COUNT_OF(others)], n_offered);
}

void depth_choose(depth_controller *c, draft *drafts, size_t n_sequences, size_t max_rows) {
    ASSERT(n_sequences > 0 && n_sequences <= max_rows && max_rows <= c->max_rows);
    for (size_t i = 0; i < n_sequences; i++) {
        c->sequences[i] = (progress){.reach = 1};
    }
    double expected_tokens = (double)n_sequences;
    double cost = depth_cost(c, n_sequences);
    double best_speed = expected_tokens / cost;
    size_t n_best = 0;
    size_t n_offered = 0;
    for (size_t row = n_sequences; row < max_rows; row++) {
        c->takers[row] = take_likeliest(c, drafts, n_sequences);
        if (c->takers[row] == SIZE_MAX) {
            break;
        }
        n_offered++;
        expected_tokens += c->sequences[c->takers[row]].reach;
        cost += c->row_costs[row];
        if (c->is_fixed || expected_tokens / cost > best_speed) {
            best_speed = expected_tokens / cost;
            n_best = n_offered;
        }
    }
    for (size_t i = 0; i < n_sequences; i++) {
        drafts[i].n_tokens = 0;
    }
    const size_t n_drafts = probe(c, n_sequences, n_best, n_offered);
    for (size_t i = 0; i < n_drafts; i++) {
        drafts[c->takers[n_sequences + i]].n_tokens++;
    }
}

/* A step of `n_more` rows took `ratio` times as long as one of `n_fewer`. As in a Kalman filter,
 * the rows between them share the error in proportion to their doubt. */
static void learn(depth_controller *c, size_t n_fewer, size_t n_more, double ratio) {
    const double expected = depth_cost(c, n_more);
    double doubt = JITTER * expected * JITTER * expected;
    for (size_t i = n_fewer; i < n_more; i++) {
        doubt += c->doubts[i];
    }
    const double limit = MAX_DEVIATIONS * sqrt(doubt);
    const double error = depth_cost(c, n_fewer) * ratio - expected;
    for (size_t i = n_fewer; i < n_more; i++) {
        const double gain = c->doubts[i] / doubt;
        c->row_costs[i] =
            fmax(c->row_costs[i] + gain * fmin(fmax(error, -limit), limit), MIN_ROW_COST);
        c->doubts[i] *= fabs(error) < limit ? 1 - gain : 1;
    }
}

void depth_observe(depth_controller *c, size_t n_rows, uint64_t duration_ns) {
    duration_ns += duration_ns == 0;
    if (c->last_rows > n_rows) {
        learn(c, n_rows, c->last_rows, (double)c->last_ns / (double)duration_ns);
    } else if (c->last_rows > 0 && c->last_rows < n_rows) {
        learn(c, c->last_rows, n_rows, (double)duration_ns / (double)c->last_ns);
    }
    for (size_t i = 1; i < c->max_rows; i++) {
        c->row_costs[i] += i < n_rows ? 0 : FORGETTING_RATE * (HOPEFUL_ROW_COST - c->row_costs[i]);
        c->doubts[i] += FORGETTING_RATE * (FIRST_DOUBT - c->doubts[i]);
    }
    c->n_equal_steps = n_rows == c->last_rows ? c->n_equal_steps + 1 : 1;
    c->last_rows = n_rows;
    c->last_ns = duration_ns;
}

void depth_interrupt(depth_controller *c) {
    c->last_rows = 0;
}
