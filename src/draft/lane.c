/* lane.c: the calls on a drafter. */
#include "draft/lane.h"

#include <float.h>
#include <math.h>

#include "base/mem.h"

/* A call pays once, for each token of its longest draft, for each entry of backlog, and for each
 * job after the first. */
enum { TERM_CALL, TERM_TOKEN, TERM_ENTRY, TERM_JOB, N_TERMS };

static const cost_prior COST_PRIOR = {N_TERMS, .shares = {0.5, 0.5, 0.04, 0.2},
                                      .own_doubts = {0.5, 0.5, 0.06, 0.3}, .forgetting = 1e-3};

/* A job's context. The drafter is shown calibrated confidences, which tell it when to stop. */
struct lane_pick {
    lane *lane;
    float min_confidence;
    float claimed[DRAFT_MAX_TOKENS], shown[DRAFT_MAX_TOKENS];
    size_t n_picked;
};

error_code lane_tools_init(lane_tools *tools, size_t max_sequences, error_info *err) {
    TRY(logit_row_create(tools->n_vocab, &tools->row, err));
    tools->jobs = mem_alloc(max_sequences, sizeof *tools->jobs);
    tools->picks = mem_alloc(max_sequences, sizeof *tools->picks);
    return tools->jobs != NULL && tools->picks != NULL ? ERROR_NONE : error_memory(err);
}

void lane_tools_free(lane_tools *tools) {
    logit_row_destroy(tools->row);
    mem_free(tools->jobs);
    mem_free(tools->picks);
}

void lane_init(lane *l, drafter *d, size_t index, lane_tools *tools) {
    *l = (lane){.drafter = d, .index = index, .tools = tools};
    cost_filter_init(&l->costs, &COST_PRIOR);
}

static void treat(lane *l, draft_seat *seat, const error_info *cause) {
    draft_link *link = &seat->links[l->index];
    health_note_fault(&l->health, &link->health, l->drafter->name, cause);
    if (link->state != NULL) {
        l->drafter->verbs->reset(l->drafter, link->state);
    }
    link->claimed.n_tokens = 0;
    link->is_catching_up = link->has_had_trial = link->was_right = false;
    link->n_trial_probes = 0;
}

/* Whether all went well. */
static bool take_result(lane *l, draft_seat *seat, error_code code, const error_info *err) {
    if (code == ERROR_MEMORY) {
        seat->links[l->index].n_departures = l->n_departures + 1;
    } else if (code != ERROR_NONE) {
        treat(l, seat, err);
    }
    return code == ERROR_NONE;
}

static draft_job job_for(const lane *l, const draft_seat *seat) {
    return (draft_job){.state = seat->links[l->index].state,
                       .ledger = seat->ledger,
                       .source = seat->source,
                       .sampler = seat->sampler};
}

bool lane_wake(lane *l, draft_seat *seat) {
    draft_link *link = &seat->links[l->index];
    if (link->health.n_resting_steps > 0) {
        link->health.n_resting_steps--;
        return false;
    }
    const bool is_skipped = l->index > 0 && (seat->skipped_drafters >> (l->index - 1) & 1);
    if (is_skipped || l->n_departures < link->n_departures || l->drafter->max_tokens == 0) {
        return false;
    }
    if (link->state != NULL && l->drafter->verbs->share != NULL) {
        const draft_job job = job_for(l, seat);
        l->drafter->verbs->share(l->drafter, &job);
    }
    error_info err;
    return link->state != NULL ||
           take_result(
               l, seat,
               l->drafter->verbs->state_create(l->drafter, seat->ledger, &link->state, &err), &err);
}

void lane_leave(lane *l, draft_seat *seat) {
    draft_link *link = &seat->links[l->index];
    if (link->state != NULL) {
        l->drafter->verbs->state_destroy(l->drafter, link->state, seat->ledger);
        l->n_departures++;
    }
    link->state = NULL;
    link->n_departures = 0;
    link->is_catching_up = link->has_had_trial = false;
}

size_t lane_backlog(const lane *l, const draft_seat *seat) {
    const draft_job job = job_for(l, seat);
    return l->drafter->verbs->backlog != NULL ? l->drafter->verbs->backlog(l->drafter, &job) : 0;
}

static uint64_t now_ns(const lane *l) {
    return l->drafter->is_free ? 0 : l->tools->now_ns(l->tools->context);
}

/* Returns the time since `started_ns`, less any interruption by the system. */
static double stop_clock(lane *l, uint64_t started_ns, const double *amounts, bool teaches) {
    const double duration_ns = (double)(now_ns(l) - started_ns);
    l->tools->spent_ns += duration_ns;
    if (teaches && !l->drafter->is_free) {
        cost_filter_observe(&l->costs, amounts, duration_ns);
        return fmin(duration_ns, fmax(cost_filter_predict(&l->costs, amounts), 0));
    }
    return duration_ns;
}

bool lane_catch_up(lane *l, draft_seat *seat, size_t max_entries) {
    const size_t n_entries = size_min(lane_backlog(l, seat), max_entries);
    if (n_entries == 0) {
        return true;
    }
    const draft_job job = job_for(l, seat);
    const double amounts[N_TERMS] = {[TERM_CALL] = 1, [TERM_ENTRY] = (double)n_entries};
    const uint64_t started_ns = now_ns(l);
    error_info err;
    const error_code code = l->drafter->verbs->catch_up(l->drafter, &job, n_entries, &err);
    stop_clock(l, started_ns, amounts, code == ERROR_NONE);
    return take_result(l, seat, code, &err);
}

static error_code pick(const draft_job *job, const float *logits, error_info *err) {
    lane_pick *p = job->context;
    logit_row *row = p->lane->tools->row;
    draft *out = job->out;
    const size_t i = out->n_tokens;
    if (i >= job->max_tokens) {
        return error_set(err, ERROR_INTERNAL, "more than the %zu tokens that were asked for",
                         job->max_tokens);
    }
    TRY(logit_row_load_draft(row, logits, err));
    out->tokens[i] = sampler_guess(job->sampler, job->ledger, out->tokens, i, row, &p->claimed[i]);
    out->confidences[i] = p->shown[i] =
        p->claimed[i] < p->min_confidence
            ? 0
            : calibration_chance(&p->lane->calibration, i, p->claimed[i]);
    p->n_picked = ++out->n_tokens;
    return ERROR_NONE;
}

static draft_job prepare(lane *l, const lane_order *order, lane_pick *p) {
    draft_seat *seat = order->seat;
    p->lane = l;
    p->min_confidence = fmaxf(seat->min_confidence, l->drafter->min_confidence);
    p->n_picked = 0;
    draft_job job = job_for(l, seat);
    job.max_tokens = order->max_tokens;
    job.min_chance = fmaxf(order->min_chance, p->min_confidence > 0 ? FLT_MIN : 0);
    job.pick = pick;
    job.context = p;
    job.out = &seat->links[l->index].claimed;
    job.out->n_tokens = 0;
    return job;
}

static void offer(const lane *l, draft_seat *seat, const lane_pick *p) {
    draft *claimed = &seat->links[l->index].claimed;
    draft *offered = &seat->links[l->index].offered;
    for (size_t i = 0; i < size_min(claimed->n_tokens, p->n_picked); i++) {
        /* A drafter with a confidence of its own has written that over ours. */
        if (claimed->confidences[i] == p->shown[i]) {
            claimed->confidences[i] = p->claimed[i];
        }
    }
    size_t n = 0;
    for (; n < claimed->n_tokens && claimed->confidences[n] >= p->min_confidence; n++) {
        offered->tokens[n] = claimed->tokens[n];
        offered->confidences[n] = calibration_chance(&l->calibration, n, claimed->confidences[n]);
    }
    if (seat->sampler != NULL) {
        n = sampler_count_allowed(seat->sampler, seat->ledger, offered->tokens, n);
    }
    offered->n_tokens = n >= size_max(seat->min_tokens, l->drafter->min_tokens) ? n : 0;
}

static void call(lane *l, const lane_order *orders, size_t n_orders) {
    lane_tools *tools = l->tools;
    double amounts[N_TERMS] = {[TERM_CALL] = 1, [TERM_JOB] = (double)(n_orders - 1)};
    for (size_t i = 0; i < n_orders; i++) {
        tools->jobs[i] = prepare(l, &orders[i], &tools->picks[i]);
        amounts[TERM_ENTRY] += (double)lane_backlog(l, orders[i].seat);
    }
    const uint64_t started_ns = now_ns(l);
    error_info err;
    const error_code code = l->drafter->verbs->propose(l->drafter, tools->jobs, n_orders, &err);
    for (size_t i = 0; i < n_orders; i++) {
        const size_t n_made = size_min(tools->jobs[i].out->n_tokens, orders[i].max_tokens);
        amounts[TERM_TOKEN] = fmax(amounts[TERM_TOKEN], (double)n_made);
    }
    const double duration_ns =
        stop_clock(l, started_ns, amounts, code == ERROR_NONE && amounts[TERM_TOKEN] > 0);

    for (size_t i = 0; i < n_orders; i++) {
        draft_seat *seat = orders[i].seat;
        draft_link *link = &seat->links[l->index];
        link->spent_ns += duration_ns / (double)n_orders;
        if (code != ERROR_NONE ||
            draft_check(&link->claimed, orders[i].max_tokens, tools->n_vocab, &err) != ERROR_NONE) {
            treat(l, seat, &err);
        } else if (link->claimed.n_tokens > 0) {
            health_note_proposal(&l->health, &link->health, l->drafter->name);
            offer(l, seat, &tools->picks[i]);
        }
    }
}

void lane_propose(lane *l, lane_order *orders, size_t n_orders) {
    /* An error may be any job's, so a state that has just failed goes alone. */
    size_t n_together = 0;
    for (size_t i = 0; i < n_orders; i++) {
        const state_health *health = &orders[i].seat->links[l->index].health;
        if (health->n_faults > 0) {
            call(l, &orders[i], 1);
        } else {
            orders[n_together++] = orders[i];
        }
    }
    if (n_together > 0) {
        call(l, orders, n_together);
    }
}

void lane_judge(lane *l, draft_seat *seat) {
    draft_link *link = &seat->links[l->index];
    const size_t n_known =
        size_min(link->claimed.n_tokens, ledger_count(seat->ledger) - seat->n_entries);
    if (n_known > 0) {
        const size_t n_hits = ledger_common_count(
            link->claimed.tokens, ledger_entries(seat->ledger) + seat->n_entries, n_known);
        calibration_observe(&l->calibration, &link->claimed, n_hits, n_hits < n_known);
        link->was_right = n_hits > 0;
        l->n_judged++;
    }
}

draft_price lane_price(const lane *l, size_t n_jobs) {
    /* Each token that is gained comes back as an entry to take in. */
    const double *costs = l->costs.costs_ns;
    const double entries_ns = (double)n_jobs * lane_entry_ns(l);
    return (draft_price){costs[TERM_CALL] + (double)(n_jobs - 1) * fmax(costs[TERM_JOB], 0) +
                             entries_ns,
                         fmax(costs[TERM_TOKEN], 0) + entries_ns / 2};
}

double lane_entry_ns(const lane *l) {
    return l->drafter->verbs->backlog != NULL ? fmax(l->costs.costs_ns[TERM_ENTRY], 0) : 0;
}
