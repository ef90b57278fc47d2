/* The depth controller on simulated machines, against the best fixed depth for each. */
#include <math.h>

#include "draft/depth.h"
#include "support/unit.h"

enum { MAX_DEPTH = 16, MAX_ROWS = 64, N_STEPS = 3000 };

static draft draft_of(size_t n_tokens, float confidence) {
    draft d = {.n_tokens = n_tokens};
    for (size_t i = 0; i < n_tokens; i++) {
        d.confidences[i] = confidence;
    }
    return d;
}

static depth_controller *create(bool is_fixed) {
    depth_controller *c = NULL;
    error_info err;
    assert_ok(depth_create(MAX_ROWS, is_fixed, &c, &err));
    return c;
}

typedef struct {
    double row_cost;  /* of each row after the first */
    double tile_cost; /* of each further tile of 8 rows */
} machine;

static double time_of(machine m, size_t depth) {
    const size_t n_more_tiles = depth / 8;
    return 1 + m.row_cost * (double)depth + m.tile_cost * (double)n_more_tiles;
}

static double tokens_of(double confidence, size_t depth) {
    return (1 - pow(confidence, (double)depth + 1)) / (1 - confidence);
}

/* Its speed as a share of the best fixed depth's, while step times drift, jitter and spike. */
static double efficiency(machine m, float confidence) {
    depth_controller *c = create(false);
    uint64_t seed = 1;
    double n_tokens = 0;
    double time = 0;
    for (size_t step = 0; step < N_STEPS; step++) {
        draft d = draft_of(MAX_DEPTH, confidence);
        depth_choose(c, &d, 1, MAX_ROWS);
        n_tokens += tokens_of(confidence, d.n_tokens);
        time += time_of(m, d.n_tokens);
        const double drift = 1 + 3.0 * (double)step / N_STEPS;
        const double noise =
            unit_random_below(&seed, 50) == 0 ? 10 : 1 + 0.05 * unit_random_float(&seed);
        depth_observe(c, 1 + d.n_tokens, (uint64_t)(1e7 * drift * noise * time_of(m, d.n_tokens)));
    }
    depth_destroy(c);
    double best = 0;
    for (size_t depth = 0; depth <= MAX_DEPTH; depth++) {
        best = fmax(best, tokens_of(confidence, depth) / time_of(m, depth));
    }
    return n_tokens / time / best;
}

TEST(test_it_comes_close_to_the_best_fixed_depth) {
    const machine machines[] = {{0.04, 0}, {0.21, 0}, {1, 0}, {0.02, 0.8}};
    const float confidences[] = {0.01f, 0.15f, 0.5f, 0.8f, 0.97f};
    for (size_t m = 0; m < COUNT_OF(machines); m++) {
        for (size_t i = 0; i < COUNT_OF(confidences); i++) {
            const double share = efficiency(machines[m], confidences[i]);
            /* Where each row costs a whole step, the hopeful start takes long to unlearn. */
            if (share < (machines[m].row_cost < 1 ? 0.97 : 0.85)) {
                fail_msg("machine %zu at confidence %g: %.3f", m, confidences[i], share);
            }
        }
    }
}

TEST(test_scarce_rows_go_to_the_likeliest_drafts) {
    depth_controller *c = create(true);
    draft drafts[] = {draft_of(8, 0.5f), draft_of(0, 0), draft_of(8, 0.8f)};
    depth_choose(c, drafts, 3, 3 + 6); /* 0.8, 0.64, 0.51, then 0.5, then 0.41, 0.33 */
    assert_int_equal(drafts[0].n_tokens, 1);
    assert_int_equal(drafts[1].n_tokens, 0);
    assert_int_equal(drafts[2].n_tokens, 5);
    depth_destroy(c);
}

TEST(test_only_a_fixed_depth_verifies_hopeless_drafts) {
    for (int is_fixed = 0; is_fixed < 2; is_fixed++) {
        depth_controller *c = create(is_fixed);
        draft d = draft_of(5, 0);
        depth_choose(c, &d, 1, MAX_ROWS);
        assert_int_equal(d.n_tokens, is_fixed ? 5 : 0);
        depth_destroy(c);
    }
}

TEST(test_steps_across_an_interruption_are_not_compared) {
    depth_controller *c = create(false);
    const double before = depth_cost(c, 4);
    depth_observe(c, 1, 1000);
    depth_interrupt(c);
    depth_observe(c, 4, 9000);
    assert_true(depth_cost(c, 4) == before);
    depth_observe(c, 1, 1000);
    assert_true(depth_cost(c, 4) > before);
    depth_destroy(c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_comes_close_to_the_best_fixed_depth),
        cmocka_unit_test(test_scarce_rows_go_to_the_likeliest_drafts),
        cmocka_unit_test(test_only_a_fixed_depth_verifies_hopeless_drafts),
        cmocka_unit_test(test_steps_across_an_interruption_are_not_compared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
