/* The controller on simulated machines, against plain decoding and against the best fixed depth. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "draft/control/depth.h"
#include "draft/control_workloads.h"
#include "support/unit.h"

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
        const double speed = world_reply(&w, j);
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

TEST(test_keeping_to_few_shapes_costs_little) {
    const machine machines[] = {GPU, CPU};
    const drafter_costs drafters[] = {HEAD, BLOCK};
    const float skills[] = {0.5f, 0.8f, 0.97f};
    for (size_t i = 0; i < COUNT_OF(machines) * COUNT_OF(drafters) * COUNT_OF(skills); i++) {
        double speeds[2];
        for (size_t keeps_graphs = 0; keeps_graphs < 2; keeps_graphs++) {
            world w;
            world_open(&w, machines[i / 6], drafters[i / 3 % 2], skills[i % 3], false, i);
            w.ex.keeps_graphs = keeps_graphs;
            speeds[keeps_graphs] = world_reply(&w, (job){10, 4000, .n_requests = 1});
            world_close(&w);
        }
        expect_at_least(speeds[true] / speeds[false], 0.95, "case %zu", i);
    }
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
            worst =
                fmin(worst, world_reply(&w, (job){turn == 0 ? 3 : 300, .n_reply = lengths[i % 3]}));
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
            mean += world_reply(&w, j) / N_SEEDS;
            world_close(&w);
        }
        expect_at_least(mean / best_fixed_speed(CPU, drafters[n], 0.8, j), 0.8, "drafter %zu", n);
    }
    expect_no_misses();
}

TEST(test_a_long_backlog_is_caught_up_in_slices_and_only_where_that_pays) {
    world w;
    world_open(&w, CPU, MODEL, 0.85f, false, 1);
    world_reply(&w, (job){100, .n_reply = 500});
    w.learned->n_absorbed = 0;
    expect_at_least(world_reply(&w, (job){50000, 20, 49990, .n_requests = 1}), 0.97,
                    "a short reply");
    assert_true(w.learned->n_absorbed < 100);
    expect_at_least(world_reply(&w, (job){10000, 4000, 9990, .n_requests = 1}), 1.5,
                    "a long reply");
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
        world_reply(&w, j);
        w.learned->skill = 0;
        expect_at_least(world_reply(&w, j), 0.96, "drafter %zu, turning bad", n);
        expect_at_least(world_reply(&w, j), 0.98, "drafter %zu, bad", n);
        w.learned->skill = 0.8f;
        world_reply(&w, j);
        world_reply(&w, j);
        expect_at_least(world_reply(&w, j) / best, 0.85, "drafter %zu, good again", n);
        world_close(&w);
    }
    expect_no_misses();
}

TEST(test_long_and_short_contexts_each_get_their_own_depth) {
    const machine m = {.row = 0.02, .row_per_16k = 0.2};
    const job jobs[] = {{100, .n_reply = 300}, {60000, 300, 59990, .n_requests = 1}};
    world w;
    world_open(&w, m, (drafter_costs){0.02, 0.02, 0}, 0.8f, false, 1);
    double means[2] = {0};
    for (size_t turn = 0; turn < 24; turn++) {
        const double speed = world_reply(&w, jobs[turn % 2]);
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
    memcpy(w.text + 3000, w.text, 2000 * sizeof *w.text);
    world_reply(&w, (job){2500, .n_reply = 500});
    const size_t n_proposals = w.learned->n_proposals;
    assert_true(n_proposals > 50);
    assert_true(world_reply(&w, (job){3000, .n_reply = 2000}) > 7);
    assert_true(w.learned->n_proposals < n_proposals + 12);

    ls_drafter_info before[LS_MAX_DRAFTERS];
    ls_drafter_info after[LS_MAX_DRAFTERS];
    assert_int_equal(draft_control_describe(w.control, before), 2);
    assert_true(before[0].n_accepted > 1900 && before[0].depth > 20);
    world_reply(&w, (job){4000, .n_reply = 2000});
    draft_control_describe(w.control, after);
    assert_true(after[0].n_accepted > before[0].n_accepted + 900);
    assert_true(after[1].n_accepted > before[1].n_accepted + 500);
    world_close(&w);
}

TEST(test_a_drafter_that_keeps_failing_costs_next_to_nothing) {
    world w;
    world_open(&w, CPU, MODEL, 0.8f, false, 1);
    const job j = {1000, .n_reply = 2000};
    world_reply(&w, j);
    w.learned->fault = FAKE_MINUS_ONE;
    world_reply(&w, j);
    for (size_t turn = 0; turn < 5; turn++) {
        expect_at_least(world_reply(&w, j), 0.97, "turn %zu", turn);
    }
    w.learned->fault = FAKE_NO_FAULT;
    world_reply(&w, j);
    world_reply(&w, j);
    expect_at_least(world_reply(&w, j), 1.4, "once it is well");
    world_close(&w);
    expect_no_misses();
}

static const workload *workload_named(const char *name) {
    const workload *load = WORKLOADS;
    while (strcmp(load->name, name) != 0) {
        load++;
    }
    return load;
}

static double speed_on(const char *name, drafter_costs costs) {
    return workload_speed(workload_named(name), CPU, costs, 0, 40);
}

TEST(test_one_very_slow_first_call_does_not_hide_a_good_drafter) {
    expect_at_least(speed_on("cold-start", HEAD), 1.3, "a head");
    expect_no_misses();
}

TEST(test_a_slow_drafter_does_not_read_a_long_first_prompt) {
    expect_at_least(speed_on("useless-long-prompt", TWIN), 0.99, "a twin");
    expect_no_misses();
}

TEST(test_drafting_stops_when_rows_become_dear) {
    const drafter_costs drafters[] = {HEAD, BLOCK, MODEL};
    for (size_t n = 0; n < COUNT_OF(drafters); n++) {
        expect_at_least(speed_on("strain", drafters[n]), 0.97, "drafter %zu", n);
        for (uint64_t seed = 0; seed < 10; seed++) {
            expect_at_least(workload_speed(workload_named("strain"), GPU, drafters[n], seed, 1),
                            0.9, "drafter %zu, one reply with deep drafts", n);
        }
    }
    expect_at_least(speed_on("mild-strain", BLOCK), 0.97, "a little dearer");
    expect_at_least(speed_on("slow-strain", BLOCK), 0.97, "dearer by degrees");
    expect_no_misses();
}

TEST(test_finding_that_a_drafter_does_not_pay_costs_little) {
    expect_at_least(speed_on("good-first", TWIN), 0.95, "a twin's first reply");
    expect_at_least(speed_on("decline", HEAD), 0.96, "a head that turns useless");
    expect_at_least(speed_on("useless-long-prompt", HEAD), 0.94, "a head on a long first prompt");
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
        cmocka_unit_test(test_keeping_to_few_shapes_costs_little),
        cmocka_unit_test(test_a_useless_drafter_costs_next_to_nothing_even_in_short_replies),
        cmocka_unit_test(test_a_good_drafter_is_found_in_the_first_short_reply),
        cmocka_unit_test(test_a_long_backlog_is_caught_up_in_slices_and_only_where_that_pays),
        cmocka_unit_test(test_it_follows_a_drafter_that_turns_bad_and_good_again),
        cmocka_unit_test(test_long_and_short_contexts_each_get_their_own_depth),
        cmocka_unit_test(test_the_drafter_rests_while_a_copy_is_under_way_and_works_after_it),
        cmocka_unit_test(test_a_drafter_that_keeps_failing_costs_next_to_nothing),
        cmocka_unit_test(test_one_very_slow_first_call_does_not_hide_a_good_drafter),
        cmocka_unit_test(test_a_slow_drafter_does_not_read_a_long_first_prompt),
        cmocka_unit_test(test_drafting_stops_when_rows_become_dear),
        cmocka_unit_test(test_finding_that_a_drafter_does_not_pay_costs_little),
        cmocka_unit_test(test_scarce_rows_go_to_the_likeliest_drafts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
