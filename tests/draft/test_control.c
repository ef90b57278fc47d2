/* The controller on simulated machines, against plain decoding and against the best fixed depth. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/mem.h"
#include "draft/control/control.h"
#include "draft/control/depth.h"
#include "draft/fake_drafter.h"
#include "support/unit.h"

enum {
    N_VOCAB = 1 << 16,
    MAX_TEXT = 1 << 16,
    MAX_REQUESTS = 4,
    PROMPT_ROWS = 512,
    STEP_NS = 20000000
};

/* Costs are in plain steps. */
typedef struct {
    double row, tile;   /* each further row, and each further tile of 8 */
    double row_per_16k; /* what a context of 16k tokens adds to a row */
} machine;

typedef struct {
    double call, token, entry;
} drafter_costs;

static const machine GPU = {0.01, 0, 0}, CPU = {0.08, 0, 0}, SLOW = {0.21, 0, 0}, DEAR = {1, 0, 0},
                     TILED = {0.02, 0.8, 0};
static const drafter_costs HEAD = {0.02, 0.08, 0.002}, BLOCK = {0.3, 0.005, 0.002},
                           MODEL = {0.05, 0.2, 0.02}, TWIN = {0.1, 0.9, 0.08};

static ledger_entry text[MAX_TEXT];

typedef struct {
    machine machine;
    drafter_list drafters;
    fake_drafter *learned;
    draft_control *control;
    uint64_t now_ns, seed;
    double load;
    /* Of the last replies: what they took, and would have taken without drafts. */
    double spent_ns, plain_ns, longest_gap_ns;
    float gain;
} world;

static uint64_t clock_of(void *context) {
    return ((const world *)context)->now_ns;
}

static void world_open(world *w, machine m, drafter_costs costs, float skill, bool has_suffix,
                       uint64_t seed) {
    *w = (world){m, .learned = fake_drafter_create(), .seed = seed, .load = 1};
    for (size_t i = 0; i < MAX_TEXT; i++) {
        text[i] = (ledger_entry)unit_random_below(&w->seed, N_VOCAB);
    }
    fake_drafter *f = w->learned;
    f->truth = text;
    f->skill = skill;
    f->confidence = fmaxf(skill, 0.9f); /* it boasts */
    f->luck = seed;
    f->clock_ns = &w->now_ns;
    f->call_ns = (uint64_t)(costs.call * STEP_NS);
    f->token_ns = (uint64_t)(costs.token * STEP_NS);
    f->entry_ns = (uint64_t)(costs.entry * STEP_NS);
    error_info err;
    drafter_choice choice;
    assert_ok(drafter_choice_read(has_suffix ? "ngram-simple,draft" : "draft", &choice, &err));
    assert_ok(drafter_list_create(&choice, &f->base, &w->drafters, &err));
    const draft_control_options options = {w->drafters, N_VOCAB, MAX_REQUESTS, 64, false,
                                           clock_of,    w};
    assert_ok(draft_control_create(&options, &w->control, &err));
}

static void world_close(world *w) {
    draft_control_destroy(w->control);
    drafter_list_destroy(&w->drafters);
}

static double step_cost(machine m, size_t n_rows, size_t n_entries) {
    const size_t n_more_tiles = (n_rows - 1) / 8;
    return 1 + (m.row + m.row_per_16k * (double)n_entries / 16384) * (double)(n_rows - 1) +
           m.tile * (double)n_more_tiles;
}

/* Times drift, jitter and spike. The spikes are left out of the account, where they only add luck.
 */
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
    const size_t n_entries = ledger_count(ledgers[0]);
    const double step_ns = STEP_NS * w->load * step_cost(w->machine, n_rows, n_entries);
    const double own_ns = (double)(w->now_ns - started_ns);
    w->spent_ns += step_ns + own_ns;
    w->plain_ns += STEP_NS * w->load * step_cost(w->machine, n_requests, n_entries) *
                   (double)n_tokens / (double)n_requests;
    w->longest_gap_ns = fmax(w->longest_gap_ns, own_ns);
    const double noise =
        unit_random_below(&w->seed, 50) == 0 ? 10 : 1 + 0.1 * unit_random_float(&w->seed);
    w->now_ns += (uint64_t)(step_ns * noise);
    draft_control_observe(w->control, requests, n_requests, n_rows, (uint64_t)(step_ns * noise));
    mem_forbid(false);
}

/* A drafter's time in the prompt counts against the replies. */
static void run_prompt(world *w, request_drafts *request, ledger *l) {
    for (size_t n_left = 0; (n_left = ledger_range_count(ledger_pending(l))) > 0;) {
        const uint64_t started_ns = w->now_ns;
        draft_control_propose(w->control, &request, 1, 64);
        w->spent_ns += (double)(w->now_ns - started_ns);
        const size_t n_rows = size_min(n_left, PROMPT_ROWS);
        const uint64_t step_ns = (uint64_t)(STEP_NS * step_cost(w->machine, n_rows, 0));
        w->now_ns += step_ns;
        ledger_commit(l, n_rows);
        draft_control_observe(w->control, &request, 1, n_rows, step_ns);
    }
    ledger_append(l, text[ledger_count(l)]);
    request->is_decoding = true;
}

typedef struct {
    size_t n_prompt, n_reply;
    size_t n_cached;   /* of the prompt */
    size_t n_requests; /* 1 if 0 */
} job;

/* Returns the speed over that of plain decoding, until the first reply ends. */
static double reply(world *w, job j) {
    const size_t n_requests = size_max(j.n_requests, 1);
    request_drafts *all = calloc(n_requests, sizeof *all);
    assert_non_null(all);
    request_drafts *requests[MAX_REQUESTS];
    ledger *ledgers[MAX_REQUESTS];
    w->spent_ns = w->plain_ns = w->longest_gap_ns = 0;
    for (size_t i = 0; i < n_requests; i++) {
        error_info err;
        assert_ok(ledger_create(text, j.n_prompt, j.n_prompt + j.n_reply, &ledgers[i], &err));
        ledger_commit(ledgers[i], j.n_cached);
        all[i] = (request_drafts){ledgers[i], .is_later_turn = j.n_cached > 0};
        requests[i] = &all[i];
        all[i].max_tokens = size_min(j.n_reply - 1, 64);
        run_prompt(w, requests[i], ledgers[i]);
    }
    for (bool is_over = false; !is_over;) {
        for (size_t i = 0; i < n_requests; i++) {
            all[i].max_tokens = size_min(ledger_room(ledgers[i]) - 1, 64);
            all[i].n_generated = ledger_count(ledgers[i]) - j.n_prompt;
        }
        run_step(w, requests, ledgers, n_requests);
        for (size_t i = 0; i < n_requests; i++) {
            is_over |= ledger_room(ledgers[i]) == 0;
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

static double best_fixed_speed(machine m, drafter_costs n, double skill, job j) {
    const size_t n_requests = size_max(j.n_requests, 1);
    double best = 1;
    for (size_t depth = 1; depth <= 16; depth++) {
        const double n_tokens = (1 - pow(skill, (double)depth + 1)) / (1 - skill);
        const double own =
            n.call + n.token * (double)depth + n.entry * n_tokens * (double)n_requests;
        best = fmax(best, n_tokens * step_cost(m, n_requests, j.n_prompt) /
                              (step_cost(m, n_requests * (1 + depth), j.n_prompt) + own));
    }
    return best;
}

static size_t n_misses;

/* Reports every case that falls short, and with LOCKSTEP_TRACE every case. */
#define expect_at_least(got, least, ...)                                                           \
    do {                                                                                           \
        const double speed_got = (got);                                                            \
        n_misses += !(speed_got >= (least));                                                       \
        if (!(speed_got >= (least)) || getenv("LOCKSTEP_TRACE") != NULL) {                         \
            printf("%.3f, of at least %.3f: ", speed_got, (least));                                \
            printf(__VA_ARGS__);                                                                   \
            putchar('\n');                                                                         \
        }                                                                                          \
    } while (0)

static void expect_no_misses(void) {
    const size_t n = n_misses;
    n_misses = 0;
    assert_int_equal(n, 0);
}

TEST(test_it_comes_close_to_the_best_fixed_depth) {
    const machine machines[] = {GPU, CPU, SLOW, DEAR, TILED};
    const drafter_costs drafters[] = {HEAD, BLOCK, MODEL, TWIN};
    const float skills[] = {0.15f, 0.5f, 0.8f, 0.97f};
    enum { N_CASES = COUNT_OF(machines) * COUNT_OF(drafters) * COUNT_OF(skills) };
    double mean = 0;
    for (size_t i = 0; i < N_CASES; i++) {
        const size_t m = i / 16, n = i / 4 % 4;
        const job j = {10, 8000, .n_requests = i % 3 == 0 ? 3 : 1};
        world w;
        world_open(&w, machines[m], drafters[n], skills[i % 4], false, i);
        const double best = best_fixed_speed(machines[m], drafters[n], skills[i % 4], j);
        const double speed = reply(&w, j);
        expect_at_least(speed / best, 0.85,
                        "machine %zu, drafter %zu, skill %g, %zu requests, best %.2f", m, n,
                        skills[i % 4], j.n_requests, best);
        expect_at_least(speed, 0.97, "the same, against plain decoding");
        expect_at_least(fmin(w.gain / speed, speed / w.gain), 0.8, "the gain that it reports");
        mean += speed / best / N_CASES;
        world_close(&w);
    }
    expect_at_least(mean, 0.97, "the mean");
    expect_no_misses();
}

TEST(test_a_useless_drafter_costs_next_to_nothing_even_in_short_replies) {
    const machine machines[] = {GPU, CPU, DEAR};
    const drafter_costs drafters[] = {HEAD, BLOCK, MODEL, TWIN};
    const size_t lengths[] = {50, 128, 1000};
    for (size_t i = 0; i < COUNT_OF(machines) * COUNT_OF(drafters) * COUNT_OF(lengths); i++) {
        const size_t m = i / 12, n = i / 3 % 4;
        world w;
        world_open(&w, machines[m], drafters[n], 0, true, i);
        double worst = 1;
        for (size_t turn = 0; turn < 8; turn++) {
            worst = fmin(worst, reply(&w, (job){turn == 0 ? 3 : 300, .n_reply = lengths[i % 3]}));
        }
        expect_at_least(worst, 0.97, "machine %zu, drafter %zu, %zu tokens", m, n, lengths[i % 3]);
        world_close(&w);
    }
    expect_no_misses();
}

TEST(test_a_good_drafter_is_found_in_the_first_short_reply) {
    const drafter_costs drafters[] = {HEAD, BLOCK, MODEL};
    for (size_t n = 0; n < COUNT_OF(drafters); n++) {
        enum { N_SEEDS = 20 };
        const job j = {200, .n_reply = 128};
        double mean = 0;
        for (uint64_t seed = 0; seed < N_SEEDS; seed++) {
            world w;
            world_open(&w, CPU, drafters[n], 0.8f, true, seed);
            mean += reply(&w, j) / N_SEEDS;
            world_close(&w);
        }
        expect_at_least(mean / best_fixed_speed(CPU, drafters[n], 0.8, j), 0.8, "drafter %zu", n);
    }
    expect_no_misses();
}

TEST(test_a_long_backlog_is_caught_up_in_slices_and_only_where_that_pays) {
    world w;
    world_open(&w, CPU, MODEL, 0.85f, false, 1);
    reply(&w, (job){100, .n_reply = 500});
    w.learned->n_absorbed = 0;
    expect_at_least(reply(&w, (job){50000, 20, 49990, 1}), 0.97, "a short reply");
    assert_true(w.learned->n_absorbed < 100);
    expect_at_least(reply(&w, (job){10000, 4000, 9990, 1}), 1.5, "a long reply");
    assert_true(w.longest_gap_ns < 8 * STEP_NS);
    world_close(&w);
    expect_no_misses();
}

TEST(test_it_follows_a_drafter_that_turns_bad_and_good_again) {
    const drafter_costs drafters[] = {HEAD, BLOCK, MODEL};
    for (size_t n = 0; n < COUNT_OF(drafters); n++) {
        const job j = {100, .n_reply = 1000};
        const double best = best_fixed_speed(CPU, drafters[n], 0.8, j);
        world w;
        world_open(&w, CPU, drafters[n], 0.8f, false, n);
        reply(&w, j);
        w.learned->skill = 0;
        expect_at_least(reply(&w, j), 0.96, "drafter %zu, turning bad", n);
        expect_at_least(reply(&w, j), 0.98, "drafter %zu, bad", n);
        w.learned->skill = 0.8f;
        reply(&w, j);
        reply(&w, j);
        expect_at_least(reply(&w, j) / best, 0.85, "drafter %zu, good again", n);
        world_close(&w);
    }
    expect_no_misses();
}

TEST(test_long_and_short_contexts_each_get_their_own_depth) {
    const machine m = {0.02, 0, 0.2};
    const job jobs[] = {{100, .n_reply = 300}, {60000, 300, 59990, 1}};
    world w;
    world_open(&w, m, (drafter_costs){0.02, 0.02, 0}, 0.8f, false, 1);
    double means[2] = {0};
    for (size_t turn = 0; turn < 24; turn++) {
        const double speed = reply(&w, jobs[turn % 2]);
        means[turn % 2] += turn >= 4 ? speed / 10 : 0;
    }
    for (size_t i = 0; i < 2; i++) {
        const double best = best_fixed_speed(m, (drafter_costs){0.02, 0.02, 0}, 0.8, jobs[i]);
        expect_at_least(means[i] / best, 0.92, "context %zu", jobs[i].n_prompt);
    }
    world_close(&w);
    expect_no_misses();
}

TEST(test_the_drafter_rests_while_a_copy_is_under_way_and_works_after_it) {
    world w;
    world_open(&w, CPU, MODEL, 0.8f, true, 1);
    memcpy(text + 3000, text, 2000 * sizeof *text);
    reply(&w, (job){2500, .n_reply = 500});
    const size_t n_proposals = w.learned->n_proposals;
    assert_true(n_proposals > 50);
    assert_true(reply(&w, (job){3000, .n_reply = 2000}) > 7);
    assert_true(w.learned->n_proposals < n_proposals + 12);

    ls_drafter_info before[LS_MAX_DRAFTERS];
    ls_drafter_info after[LS_MAX_DRAFTERS];
    assert_int_equal(draft_control_describe(w.control, before), 2);
    assert_true(before[0].n_accepted > 1900 && before[0].depth > 20);
    reply(&w, (job){4000, .n_reply = 2000});
    draft_control_describe(w.control, after);
    assert_true(after[0].n_accepted > before[0].n_accepted + 900);
    assert_true(after[1].n_accepted > before[1].n_accepted + 500);
    world_close(&w);
}

TEST(test_a_drafter_that_keeps_failing_costs_next_to_nothing) {
    world w;
    world_open(&w, CPU, MODEL, 0.8f, false, 1);
    const job j = {1000, .n_reply = 2000};
    reply(&w, j);
    w.learned->fault = FAKE_MINUS_ONE;
    reply(&w, j);
    for (size_t turn = 0; turn < 5; turn++) {
        expect_at_least(reply(&w, j), 0.97, "turn %zu", turn);
    }
    w.learned->fault = FAKE_NO_FAULT;
    reply(&w, j);
    reply(&w, j);
    expect_at_least(reply(&w, j), 1.4, "once it is well");
    world_close(&w);
    expect_no_misses();
}

TEST(test_scarce_rows_go_to_the_likeliest_drafts) {
    draft drafts[] = {{.n_tokens = 8}, {0}, {.n_tokens = 8}};
    for (size_t i = 0; i < 8; i++) {
        drafts[0].confidences[i] = 0.5f;
        drafts[2].confidences[i] = 0.8f;
    }
    depth_offer offers[] = {{.draft = &drafts[0]}, {.draft = &drafts[1]}, {.draft = &drafts[2]}};
    depth_ranking ranking;
    depth_rank(offers, 3, 10, &ranking);
    depth_take(&ranking, 6); /* 0.8, 0.64, 0.51, then 0.5, then 0.41, 0.33 */
    assert_int_equal(offers[0].n_taken, 1);
    assert_int_equal(offers[1].n_taken, 0);
    assert_int_equal(offers[2].n_taken, 5);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_comes_close_to_the_best_fixed_depth),
        cmocka_unit_test(test_a_useless_drafter_costs_next_to_nothing_even_in_short_replies),
        cmocka_unit_test(test_a_good_drafter_is_found_in_the_first_short_reply),
        cmocka_unit_test(test_a_long_backlog_is_caught_up_in_slices_and_only_where_that_pays),
        cmocka_unit_test(test_it_follows_a_drafter_that_turns_bad_and_good_again),
        cmocka_unit_test(test_long_and_short_contexts_each_get_their_own_depth),
        cmocka_unit_test(test_the_drafter_rests_while_a_copy_is_under_way_and_works_after_it),
        cmocka_unit_test(test_a_drafter_that_keeps_failing_costs_next_to_nothing),
        cmocka_unit_test(test_scarce_rows_go_to_the_likeliest_drafts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
