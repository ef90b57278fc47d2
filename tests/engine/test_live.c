/* test_live.c: what others can see of a running engine. */
#include "engine/live.h"
#include "engine/rig.h"
#include "support/unit.h"

static void run_to_end(client *c) {
    client_finish(client_start(c));
    client_destroy(c);
}

TEST(test_an_engine_is_unwell_from_a_repeated_failure_until_a_step_succeeds) {
    rig *r = rig_create((rig_options){0});
    error_info err;
    r->fake->n_steps_until_error = 1;
    client *lucky = client_start(client_create(r, 1, 20, 5));
    engine_step(r->engine);
    assert_int_equal(live_check(r->engine, &err), ERROR_NONE);
    client_finish(lucky);
    client_destroy(lucky);

    client *bad = client_create(r, 2, 20, 5);
    bad->tokens[19] = FAKE_BREAKING_TOKEN;
    run_to_end(bad);
    assert_int_equal(live_check(r->engine, &err), ERROR_INTERNAL);
    assert_non_null(strstr(err.message, "the breaking token"));
    assert_int_equal(live_read(r->engine, 0, 0, r->mem)->activity.n_failed_steps, 3);

    run_to_end(client_create(r, 3, 20, 5));
    assert_int_equal(live_check(r->engine, &err), ERROR_NONE);
    rig_destroy(r);
}

TEST(test_any_part_of_the_outline_is_a_tree) {
    rig *r = rig_create((rig_options){0});
    for (size_t i = 0; i < 12; i++) {
        run_to_end(client_create(r, 1 + i % 3, 10 + 7 * i, 3));
    }
    const size_t n_all = live_read(r->engine, 0, 0, r->mem)->tree.n_all_branches;
    assert_true(n_all > 12);
    for (size_t capacity = 1; capacity <= n_all + 1; capacity++) {
        const prefix_outline *tree = &live_read(r->engine, 0, capacity, r->mem)->tree;
        assert_int_equal(tree->n_branches, size_min(capacity, n_all));
        size_t n_tokens = 0;
        for (size_t i = 0; i < tree->n_branches; i++) {
            const prefix_branch *b = &tree->branches[i];
            assert_true(b->parent == SIZE_MAX || b->parent < i);
            assert_int_equal(b->range.begin,
                             b->parent != SIZE_MAX ? tree->branches[b->parent].range.end : 0);
            n_tokens += ledger_range_count(b->range);
        }
        assert_int_equal(n_tokens == tree->n_tokens, capacity >= n_all);
    }
    rig_destroy(r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_engine_is_unwell_from_a_repeated_failure_until_a_step_succeeds),
        cmocka_unit_test(test_any_part_of_the_outline_is_a_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
