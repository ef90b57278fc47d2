/* runner.c: the calls on a drafter. */
#include "draft/control/runner.h"

#include <float.h>
#include <math.h>

#include "base/mem.h"

/* A call takes time once, for each token of its longest draft, and for each entry of backlog. */
enum { TERM_CALL, TERM_TOKEN, TERM_ENTRY, N_TERMS };

enum { N_FIRST_TIMED = 4, MAX_UNTIMED = 31 };

static const cost_prior COST_PRIOR = {N_TERMS, .shares = {0.5, 0.5, 0.04},
                                      .own_stddevs = {0.5, 0.5, 0.06}, .forgetting = 1e-3};

/* A job's context. The drafter is shown measured chances, which tell it when to stop. */
struct runner_pick {
    drafter_runner *runner;
    float min_confidence;
    float claimed[DRAFT_MAX_TOKENS], shown[DRAFT_MAX_TOKENS];
    size_t n_picked;
};

error_code runner_tools_init(runner_tools *tools, size_t max_sequences, error_info *err) {
    TRY(logit_row_create(tools->n_vocab, &tools->row, err));
    tools->jobs = mem_alloc(max_sequences, sizeof *tools->jobs);
    tools->picks = mem_alloc(max_sequences, sizeof *tools->picks);
    return tools->jobs != NULL && tools->picks != NULL ? ERROR_NONE : error_memory(err);
}

void runner_tools_free(runner_tools *tools) {
    logit_row_destroy(tools->row);
    mem_free(tools->jobs);
    mem_free(tools->picks);
}

void runner_init(drafter_runner *r, drafter *d, size_t index, runner_tools *tools) {
    *r = (drafter_runner){.drafter = d, .index = index, .tools = tools};
    cost_filter_init(&r->costs, &COST_PRIOR);
}

static void handle_fault(drafter_runner *r, request_drafts *request, const error_info *cause) {
    draft_link *link = &request->links[r->index];
    health_note_fault(&r->health, &link->health, r->drafter->name, cause);
    if (link->state != NULL) {
        r->drafter->verbs->reset(r->drafter, link->state);
    }
    link->claimed.n_tokens = 0;
    link->is_catching_up = link->has_had_trial = link->was_right = false;
    link->n_trial_probes = 0;
}

/* Returns whether the call succeeded. */
static bool take_result(drafter_runner *r, request_drafts *request, error_code code,
                        const error_info *err) {
    if (code == ERROR_MEMORY) {
        request->links[r->index].n_states_freed = r->n_states_freed + 1;
    } else if (code != ERROR_NONE) {
        handle_fault(r, request, err);
    }
    return code == ERROR_NONE;
}

static draft_job job_for(const drafter_runner *r, const request_drafts *request) {
    return (draft_job){.state = request->links[r->index].state,
                       .ledger = request->ledger,
                       .source = request->source,
                       .sampler = request->sampler};
}

bool runner_begin_step(drafter_runner *r, request_drafts *request) {
    draft_link *link = &request->links[r->index];
    if (link->health.n_paused_steps > 0) {
        link->health.n_paused_steps--;
        return false;
    }
    const bool is_skipped = r->index > 0 && (request->skipped_drafters >> (r->index - 1) & 1);
    if (is_skipped || r->n_states_freed < link->n_states_freed || r->drafter->max_tokens == 0) {
        return false;
    }
    if (link->state != NULL && r->drafter->verbs->share != NULL) {
        const draft_job job = job_for(r, request);
        r->drafter->verbs->share(r->drafter, &job);
    }
    if (link->state != NULL) {
        return true;
    }
    error_info err;
    const error_code code =
        r->drafter->verbs->state_create(r->drafter, request->ledger, &link->state, &err);
    return take_result(r, request, code, &err);
}

void runner_leave(drafter_runner *r, request_drafts *request) {
    draft_link *link = &request->links[r->index];
    if (link->state != NULL) {
        r->drafter->verbs->state_destroy(r->drafter, link->state, request->ledger);
        r->n_states_freed++;
    }
    link->state = NULL;
    link->n_states_freed = 0;
    link->is_catching_up = link->has_had_trial = false;
}

size_t runner_backlog(const drafter_runner *r, const request_drafts *request) {
    const draft_job job = job_for(r, request);
    return r->drafter->verbs->backlog != NULL ? r->drafter->verbs->backlog(r->drafter, &job) : 0;
}

static uint64_t now_ns(const drafter_runner *r) {
    return r->drafter->is_free ? 0 : r->tools->now_ns(r->tools->context);
}

/* Returns the time since `started_ns`, less any interruption by the system. */
static double stop_clock(drafter_runner *r, uint64_t started_ns, const double *amounts,
                         bool is_sample) {
    const double duration_ns = (double)(now_ns(r) - started_ns);
    r->tools->spent_ns += duration_ns;
    if (is_sample && !r->drafter->is_free) {
        cost_filter_observe(&r->costs, amounts, duration_ns);
        return fmin(duration_ns, fmax(cost_filter_predict(&r->costs, amounts), 0));
    }
    return duration_ns;
}

static bool runs_ahead(const drafter_runner *r) {
    return r->tools->ex != NULL && r->tools->ex->verbs->wait != NULL;
}

static void wait_for_devices(const drafter_runner *r) {
    if (runs_ahead(r)) {
        r->tools->ex->verbs->wait(r->tools->ex);
    }
}

/* A call can be timed only between two waits, which would keep a prompt's steps from overlapping.
 */
static bool should_time(drafter_runner *r, const request_drafts *request) {
    const bool is_timed = !runs_ahead(r) || request->is_decoding ||
                          r->costs.n_times < N_FIRST_TIMED || r->n_untimed == MAX_UNTIMED;
    r->n_untimed = is_timed ? 0 : r->n_untimed + 1;
    return is_timed;
}

bool runner_catch_up(drafter_runner *r, request_drafts *request, size_t max_entries) {
    const size_t n_entries = size_min(runner_backlog(r, request), max_entries);
    if (n_entries == 0) {
        return true;
    }
    const draft_job job = job_for(r, request);
    const double amounts[N_TERMS] = {[TERM_CALL] = 1, [TERM_ENTRY] = (double)n_entries};
    error_info err;
    if (!should_time(r, request)) {
        r->tools->spent_ns += fmax(cost_filter_predict(&r->costs, amounts), 0);
        return take_result(r, request,
                           r->drafter->verbs->catch_up(r->drafter, &job, n_entries, &err), &err);
    }
    wait_for_devices(r);
    const uint64_t started_ns = now_ns(r);
    const error_code code = r->drafter->verbs->catch_up(r->drafter, &job, n_entries, &err);
    wait_for_devices(r);
    stop_clock(r, started_ns, amounts, code == ERROR_NONE);
    return take_result(r, request, code, &err);
}

/* From the row that is loaded. */
static error_code guess(const draft_job *job, error_info *err) {
    runner_pick *p = job->context;
    logit_row *row = p->runner->tools->row;
    draft *out = job->out;
    const size_t i = out->n_tokens;
    if (i >= job->max_tokens) {
        return error_set(err, ERROR_INTERNAL, "more than the %zu tokens that were asked for",
                         job->max_tokens);
    }
    out->tokens[i] = sampler_guess(job->sampler, job->ledger, out->tokens, i, row, &p->claimed[i]);
    out->confidences[i] = p->shown[i] =
        p->claimed[i] < p->min_confidence
            ? 0
            : acceptance_chance(&p->runner->acceptance, p->claimed[i]);
    p->n_picked = ++out->n_tokens;
    return ERROR_NONE;
}

static error_code pick(const draft_job *job, const float *logits, error_info *err) {
    const runner_pick *p = job->context;
    TRY(logit_row_load_draft(p->runner->tools->row, logits, err));
    return guess(job, err);
}

static error_code pick_among(const draft_job *job, const best_logits *best, error_info *err) {
    const runner_pick *p = job->context;
    logit_row_load_draft_best(p->runner->tools->row, best);
    return guess(job, err);
}

static draft_job prepare(drafter_runner *r, const runner_order *order, runner_pick *p) {
    request_drafts *request = order->request;
    p->runner = r;
    p->min_confidence = fmaxf(request->min_confidence, r->drafter->min_confidence);
    p->n_picked = 0;
    draft_job job = job_for(r, request);
    job.max_tokens = order->max_tokens;
    job.min_chance = fmaxf(order->min_chance, p->min_confidence > 0 ? FLT_MIN : 0);
    job.pick = pick;
    job.pick_among = job.sampler != NULL && sampler_takes_best(job.sampler) ? pick_among : NULL;
    job.context = p;
    job.out = &request->links[r->index].claimed;
    job.out->n_tokens = 0;
    return job;
}

static void offer(const drafter_runner *r, request_drafts *request, const runner_pick *p) {
    draft *claimed = &request->links[r->index].claimed;
    draft *offered = &request->links[r->index].offered;
    for (size_t i = 0; i < size_min(claimed->n_tokens, p->n_picked); i++) {
        /* A drafter with a confidence of its own has written that over ours. */
        if (claimed->confidences[i] == p->shown[i]) {
            claimed->confidences[i] = p->claimed[i];
        }
    }
    size_t n = 0;
    for (; n < claimed->n_tokens && claimed->confidences[n] >= p->min_confidence; n++) {
        offered->tokens[n] = claimed->tokens[n];
        offered->confidences[n] = acceptance_chance(&r->acceptance, claimed->confidences[n]);
    }
    if (request->sampler != NULL) {
        n = sampler_count_allowed(request->sampler, request->ledger, offered->tokens, n);
    }
    offered->n_tokens = n >= size_max(request->min_tokens, r->drafter->min_tokens) ? n : 0;
}

static void call(drafter_runner *r, const runner_order *orders, size_t n_orders) {
    runner_tools *tools = r->tools;
    double amounts[N_TERMS] = {[TERM_CALL] = 1};
    for (size_t i = 0; i < n_orders; i++) {
        tools->jobs[i] = prepare(r, &orders[i], &tools->picks[i]);
        amounts[TERM_ENTRY] += (double)runner_backlog(r, orders[i].request);
    }
    const uint64_t started_ns = now_ns(r);
    error_info err;
    const error_code code = r->drafter->verbs->propose(r->drafter, tools->jobs, n_orders, &err);
    for (size_t i = 0; i < n_orders; i++) {
        const size_t n_made = size_min(tools->jobs[i].out->n_tokens, orders[i].max_tokens);
        amounts[TERM_TOKEN] = fmax(amounts[TERM_TOKEN], (double)n_made);
    }
    const double duration_ns =
        stop_clock(r, started_ns, amounts, code == ERROR_NONE && amounts[TERM_TOKEN] > 0);

    for (size_t i = 0; i < n_orders; i++) {
        request_drafts *request = orders[i].request;
        draft_link *link = &request->links[r->index];
        link->spent_ns += duration_ns / (double)n_orders;
        if (code != ERROR_NONE ||
            draft_check(&link->claimed, orders[i].max_tokens, tools->n_vocab, &err) != ERROR_NONE) {
            handle_fault(r, request, &err);
        } else if (link->claimed.n_tokens > 0) {
            health_note_proposal(&r->health, &link->health, r->drafter->name);
            offer(r, request, &tools->picks[i]);
        }
    }
}

void runner_propose(drafter_runner *r, runner_order *orders, size_t n_orders) {
    /* An error may be any job's, so a state that has just failed goes alone. */
    size_t n_together = 0;
    for (size_t i = 0; i < n_orders; i++) {
        const state_health *health = &orders[i].request->links[r->index].health;
        if (health->n_faults > 0) {
            call(r, &orders[i], 1);
        } else {
            orders[n_together++] = orders[i];
        }
    }
    if (n_together > 0) {
        call(r, orders, n_together);
    }
}

void runner_score(drafter_runner *r, request_drafts *request) {
    draft_link *link = &request->links[r->index];
    const size_t n_known =
        size_min(link->claimed.n_tokens, ledger_count(request->ledger) - request->n_entries);
    if (n_known > 0) {
        const size_t n_hits = ledger_common_count(
            link->claimed.tokens, ledger_entries(request->ledger) + request->n_entries, n_known);
        acceptance_observe(&r->acceptance, &link->claimed, n_hits, n_hits < n_known);
        link->was_right = n_hits > 0;
        r->n_scored++;
    }
}

draft_cost runner_cost(const drafter_runner *r, size_t n_jobs) {
    /* Each token that is gained comes back as an entry to take in. */
    const double *costs = r->costs.costs_ns;
    const double entries_ns = (double)n_jobs * runner_entry_ns(r);
    return (draft_cost){costs[TERM_CALL] + entries_ns, fmax(costs[TERM_TOKEN], 0) + entries_ns / 2};
}

double runner_entry_ns(const drafter_runner *r) {
    return r->drafter->verbs->backlog != NULL ? fmax(r->costs.costs_ns[TERM_ENTRY], 0) : 0;
}
