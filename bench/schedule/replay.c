/* replay.c: one job of the pool, as src/base/pool.c would run it on a simulated machine.
 *
 * Half of a meeting's measured cost comes before the tasks, and half after. Past two threads, these
 * are added, in transfers of a cache line:
 *   - a quarter for each further share or tally that the driving thread writes, as stores overlap;
 *   - one for each report, during which other reports to that tally wait;
 *   - one to look at a tally or at another's share;
 *   - one to take from that share, during which other takers wait.
 * A stolen task has no prefetched weights, and costs as much more as the first of a share did. */
#include <math.h>

#include "schedule.h"

typedef struct {
    double now_ns; /* infinite once it has nothing left to look at */
    double slowness;
    size_t n_least;
    size_t n_passed; /* shares, its own first */
    size_t n_unreported;
    size_t begin, end; /* of its share */
    bool is_closed;
    double share_free_ns;
} core;

typedef struct {
    size_t n_unfinished;
    double free_ns;
} tally;

typedef struct {
    const simulated_machine *machine;
    const stage *stage;
    core cores[MAX_CORES];
    tally tallies[MAX_CORES / SHARES_PER_TALLY];
    double cold_ns;
    double reported_ns; /* when the last report so far arrived */
} job;

static double cold_start_ns(const job *j) {
    double extra_ns = 0;
    size_t n_shares = 0;
    for (const core *c = j->cores; c < j->cores + j->machine->n_cores; c++) {
        if (c->end - c->begin >= 2) {
            extra_ns += j->stage->task_ns[c->begin] - j->stage->task_ns[c->begin + 1];
            n_shares++;
        }
    }
    return extra_ns > 0 ? extra_ns / (double)n_shares : 0;
}

static void report(job *j, core *c, tally *t) {
    const double transfer_ns = j->machine->n_cores > 2 ? j->machine->costs.transfer_ns : 0;
    c->now_ns = t->free_ns = fmax(c->now_ns, t->free_ns) + transfer_ns;
    t->n_unfinished -= c->n_unreported;
    c->n_unreported = 0;
    c->is_closed |= c->n_passed == 0;
    j->reported_ns = fmax(j->reported_ns, c->now_ns);
}

static void steal(job *j, core *c, core *owner) {
    const double transfer_ns = j->machine->costs.transfer_ns;
    c->now_ns = owner->share_free_ns =
        fmax(c->now_ns + transfer_ns, owner->share_free_ns) + transfer_ns;
    c->now_ns += (j->stage->task_ns[--owner->end] + j->cold_ns) * c->slowness;
    c->n_unreported++;
}

static void advance(job *j, core *c) {
    const size_t n_cores = j->machine->n_cores;
    const size_t index = ((size_t)(c - j->cores) + c->n_passed) % n_cores;
    core *owner = &j->cores[index];
    tally *t = &j->tallies[index / SHARES_PER_TALLY];
    if (owner == c && c->begin < c->end) {
        c->now_ns += j->stage->task_ns[c->begin++] * c->slowness;
        c->n_unreported++;
    } else if (owner != c && owner->end - owner->begin >= c->n_least) {
        steal(j, c, owner);
    } else if (c->n_unreported > 0) {
        report(j, c, t);
    } else {
        const bool is_open = owner != c && !owner->is_closed && t->n_unfinished > 0;
        const bool has_next_tally = (index + 1) % n_cores % SHARES_PER_TALLY == 0;
        c->now_ns += (is_open + has_next_tally) * j->machine->costs.transfer_ns;
        c->now_ns = ++c->n_passed < n_cores ? c->now_ns : INFINITY;
    }
}

static core *earliest(job *j) {
    core *first = j->cores;
    for (core *c = j->cores; c < j->cores + j->machine->n_cores; c++) {
        first = c->now_ns < first->now_ns ? c : first;
    }
    return first;
}

double replay_stage_ns(const simulated_machine *m, const stage *s) {
    if (s->n_tasks == 0 || m->n_cores == 1) {
        return s->total_ns;
    }
    job j = {.machine = m, .stage = s};
    uint32_t ends[MAX_CORES];
    shares_cut(&m->believed, s->n_tasks, ends);
    const size_t n_shares = size_min(m->n_cores, s->n_tasks);
    const double n_further = (double)(n_shares + size_div_up(n_shares, SHARES_PER_TALLY) - 3);
    for (size_t i = 0; i < m->n_cores; i++) {
        j.cores[i] = (core){
            .now_ns = m->costs.meeting_ns / 2 + n_further * m->costs.transfer_ns / 4,
            .slowness = (double)FULL_SPEED / shares_speed_of(&m->real, i),
            .n_least = shares_least_to_steal(shares_speed_of(&m->believed, i)),
            .begin = i > 0 ? ends[i - 1] : 0,
            .end = ends[i],
        };
        j.tallies[i / SHARES_PER_TALLY].n_unfinished += j.cores[i].end - j.cores[i].begin;
    }
    j.cold_ns = cold_start_ns(&j);
    for (core *c = earliest(&j); isfinite(c->now_ns); c = earliest(&j)) {
        advance(&j, c);
    }
    return j.reported_ns + m->costs.meeting_ns / 2;
}
