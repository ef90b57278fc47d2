/* control_world.c: times drift, jitter and spike. Spikes and cold calls are left out of the
 * account, where they only add luck. */
#include "draft/control_world.h"

#include <math.h>
#include <stdlib.h>

#include "base/mem.h"
#include "support/unit.h"

enum { N_VOCAB = 1 << 16, MAX_REQUESTS = 8, PROMPT_ROWS = 512, BUSY_STEPS = 100 };

static ledger_entry text[MAX_TEXT], guesses[MAX_TEXT];
static float confidences[MAX_TEXT];

static double load_of(const world *w) {
    return w->is_crowded ? 2 * w->load : w->load;
}

static double noise(world *w) {
    return unit_random_below(&w->seed, w->spike_rarity) == 0
               ? 10
               : 1 + w->jitter * unit_random_float(&w->seed);
}

static uint64_t clock_of(void *context) {
    world *w = context;
    if (w->drafter_ns > 0) {
        const double own_ns = (double)w->drafter_ns * (w->is_drafter_noisy ? load_of(w) : 1);
        w->spent_ns += own_ns;
        w->now_ns += (uint64_t)(own_ns * (w->is_drafter_noisy ? noise(w) : 1) + w->cold_ns);
        w->drafter_ns = 0;
        w->cold_ns = 0;
    }
    return w->now_ns;
}

void world_open(world *w, machine m, drafter_costs costs, float skill, bool has_suffix,
                uint64_t seed) {
    *w = (world){m,
                 .learned = fake_drafter_create(),
                 .text = text,
                 .jitter = 0.1,
                 .spike_rarity = 50,
                 .seed = seed,
                 .load = 1};
    for (size_t i = 0; i < MAX_TEXT; i++) {
        text[i] = (ledger_entry)unit_random_below(&w->seed, N_VOCAB);
    }
    fake_drafter *f = w->learned;
    f->truth = text;
    f->skill = skill;
    f->confidence = fmaxf(skill, 0.9f); /* it boasts */
    f->luck = seed;
    f->clock_ns = &w->drafter_ns;
    f->call_ns = (uint64_t)(costs.call * STEP_NS);
    f->token_ns = (uint64_t)(costs.token * STEP_NS);
    f->entry_ns = (uint64_t)(costs.entry * STEP_NS);
    error_info err;
    drafter_choice choice;
    assert_ok(drafter_choice_read(has_suffix ? "ngram-simple,draft" : "draft", &choice, &err));
    assert_ok(drafter_list_create(&choice, &f->base, &w->drafters, &err));
    static const executor_verbs NO_VERBS = {0};
    w->ex = (executor){.verbs = &NO_VERBS};
    const draft_control_options options = {w->drafters, N_VOCAB, MAX_REQUESTS, 64, false,
                                           clock_of,    w,       &w->ex};
    assert_ok(draft_control_create(&options, &w->control, &err));
}

void world_close(world *w) {
    draft_control_destroy(w->control);
    drafter_list_destroy(&w->drafters);
}

void world_set_skill(world *w, ledger_range range, float skill) {
    for (size_t i = range.begin; i < range.end; i++) {
        /* The mean of u^k is 1 / (k + 1). */
        const float chance = powf(fabsf(unit_random_float(&w->seed)), 1 / skill - 1);
        guesses[i] = text[i] ^ (fabsf(unit_random_float(&w->seed)) >= chance);
        confidences[i] = 0.7f * chance + 0.3f * fabsf(unit_random_float(&w->seed));
    }
    w->learned->truth = guesses;
    w->learned->skill = 1;
    w->learned->confidences = confidences;
}

static double step_cost(machine m, size_t n_rows, size_t n_entries) {
    const size_t n_more_tiles = (n_rows - 1) / 8;
    return 1 + (m.row + m.row_per_16k * (double)n_entries / 16384) * (double)(n_rows - 1) +
           m.tile * (double)n_more_tiles + m.experts * (1 - pow(15.0 / 16, (double)(n_rows - 1)));
}

static void run_step(world *w, request_drafts *const *requests, ledger *const *ledgers,
                     size_t n_requests) {
    const uint64_t started_ns = w->now_ns;
    size_t n_rows = 0;
    size_t n_tokens = 0;
    mem_forbid(true);
    draft_control_propose(w->control, requests, n_requests, 64);
    for (size_t i = 0; i < n_requests; i++) {
        ledger *l = ledgers[i];
        const size_t n_hits = ledger_common_count(requests[i]->chosen->tokens,
                                                  text + ledger_count(l), requests[i]->n_drafts);
        for (size_t k = 0; k <= n_hits; k++) {
            ledger_append(l, text[ledger_count(l)]);
        }
        ledger_commit(l, 1 + n_hits);
        n_rows += 1 + requests[i]->n_drafts;
        n_tokens += 1 + n_hits;
    }
    w->load *= 1 + 0.01 * unit_random_float(&w->seed) - 0.002 * (w->load - 1);
    w->is_crowded ^= w->is_busy && unit_random_below(&w->seed, BUSY_STEPS) == 0;
    const size_t n_entries = ledger_count(ledgers[0]);
    const double step_ns = STEP_NS * load_of(w) * step_cost(w->machine, n_rows, n_entries);
    const double own_ns = (double)(w->now_ns - started_ns);
    w->spent_ns += step_ns;
    w->plain_ns += STEP_NS * load_of(w) * step_cost(w->machine, n_requests, n_entries) *
                   (double)n_tokens / (double)n_requests;
    w->longest_gap_ns = fmax(w->longest_gap_ns, own_ns);
    const uint64_t seen_ns = (uint64_t)(step_ns * noise(w));
    w->now_ns += seen_ns;
    draft_control_observe(w->control, requests, n_requests, n_rows, seen_ns);
    mem_forbid(false);
}

/* A drafter's time in the prompt counts against the replies. */
static void run_prompt(world *w, request_drafts *request, ledger *l) {
    for (size_t n_left = 0; (n_left = ledger_range_count(ledger_pending(l))) > 0;) {
        draft_control_propose(w->control, &request, 1, 64);
        const size_t n_rows = size_min(n_left, PROMPT_ROWS);
        const uint64_t step_ns = (uint64_t)(STEP_NS * step_cost(w->machine, n_rows, 0));
        w->now_ns += step_ns;
        ledger_commit(l, n_rows);
        draft_control_observe(w->control, &request, 1, n_rows, step_ns);
    }
    ledger_append(l, text[ledger_count(l)]);
    request->is_decoding = true;
}

double world_reply(world *w, job j) {
    const size_t n_requests = size_max(j.n_requests, 1);
    request_drafts *all = calloc(n_requests, sizeof *all);
    assert_non_null(all);
    request_drafts *requests[MAX_REQUESTS];
    ledger *ledgers[MAX_REQUESTS];
    w->spent_ns = w->plain_ns = w->longest_gap_ns = 0;
    for (size_t i = 0; i < n_requests; i++) {
        error_info err;
        assert_ok(ledger_create(text, j.n_prompt, j.n_prompt + j.n_reply + j.n_unused, &ledgers[i],
                                &err));
        ledger_commit(ledgers[i], j.n_cached);
        all[i] = (request_drafts){ledgers[i], .is_later_turn = j.n_cached > 0};
        requests[i] = &all[i];
        all[i].max_tokens = size_min(j.n_reply - 1, 64);
        run_prompt(w, requests[i], ledgers[i]);
    }
    for (bool is_over = false; !is_over;) {
        for (size_t i = 0; i < n_requests; i++) {
            all[i].max_tokens = size_min(ledger_room(ledgers[i]) - j.n_unused - 1, 64);
            all[i].n_generated = ledger_count(ledgers[i]) - j.n_prompt;
        }
        run_step(w, requests, ledgers, n_requests);
        for (size_t i = 0; i < n_requests; i++) {
            is_over |= ledger_room(ledgers[i]) <= j.n_unused;
        }
    }
    w->gain = all[0].gain;
    for (size_t i = 0; i < n_requests; i++) {
        draft_control_leave(w->control, requests[i], true);
        ledger_destroy(ledgers[i]);
    }
    free(all);
    return w->plain_ns / w->spent_ns;
}

double best_fixed_speed(machine m, drafter_costs costs, double skill, job j) {
    const size_t n_requests = size_max(j.n_requests, 1);
    double best = 1;
    for (size_t depth = 1; depth <= 16; depth++) {
        const double n_tokens = (1 - pow(skill, (double)depth + 1)) / (1 - skill);
        const double own =
            costs.call + costs.token * (double)depth + costs.entry * n_tokens * (double)n_requests;
        best = fmax(best, n_tokens * step_cost(m, n_requests, j.n_prompt) /
                              (step_cost(m, n_requests * (1 + depth), j.n_prompt) + own));
    }
    return best;
}
