/* test_precompute.c: forecasts spare the next request its prefill, and cost nobody anything. The
 * rig's clients compare every token with a cold run. */
#include "support/unit.h"

#include "base/mem.h"
#include "engine/rig.h"

enum { N_KEPT = 100, N_LOOP = 500, N_FORECAST = 400, N_QUESTION = 20, OTHER_WORD = 63 };

static rig *rig_of(fake_kind kind) {
    return rig_create((rig_options){.kind = kind, .n_checkpoints = 64, .max_parallel = 1});
}

static size_t reused_by(client *c) {
    client_finish(client_start(c));
    const size_t n_reused = c->usage.n_reused;
    client_destroy(c);
    return n_reused;
}

/* It leaves the conversation of seed 1 after N_KEPT tokens. */
static client *create_question(rig *r) {
    client *c = client_create(r, 1, N_FORECAST + N_QUESTION, 2);
    c->tokens[N_KEPT] = OTHER_WORD;
    return c;
}

static void foresee(rig *r, size_t n_tokens, uint64_t delay_ms) {
    client *loop = client_create(r, 1, N_LOOP, 0);
    client *question = create_question(r);
    ls_forecast forecast;
    ls_forecast_init(&forecast);
    forecast.tokens = question->tokens;
    forecast.n_tokens = n_tokens;
    forecast.earlier = loop->tokens;
    forecast.n_earlier = N_LOOP;
    forecast.delay_ms = delay_ms;
    assert_int_equal(ls_precompute(r->engine, &forecast, NULL), LS_OK);
    client_destroy(loop);
    client_destroy(question);
}

static void run_loop(rig *r) {
    reused_by(client_create(r, 1, N_KEPT, 0));
    reused_by(client_create(r, 1, N_LOOP, 0));
}

TEST(test_the_next_question_computes_only_itself) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        rig *r = rig_of(kind);
        run_loop(r);
        foresee(r, N_FORECAST, 0);
        rig_run_until_idle(r);
        assert_int_equal(r->fake->n_rows_run, N_LOOP + N_FORECAST - N_KEPT);
        assert_int_equal(reused_by(create_question(r)), N_FORECAST);
        rig_destroy(r);
    }
}

static void submit_once(void *context) {
    client *c = context;
    if (c->request == NULL) {
        mem_forbid(false); /* as on another thread */
        client_start(c);
        mem_forbid(true);
    }
}

TEST(test_a_forecast_gives_way_within_its_step_and_goes_on_afterwards) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        rig *r = rig_of(kind);
        run_loop(r);
        foresee(r, N_FORECAST, 0);
        engine_step(r->engine);
        engine_step(r->engine);
        assert_true(r->fake->n_rows_run > N_LOOP);
        client *aside = client_create(r, 2, 30, 1);
        r->fake->during_step = submit_once;
        r->fake->context = aside;
        engine_step(r->engine);
        r->fake->during_step = NULL;
        assert_int_equal(r->fake->n_abandoned_steps, 1);

        const size_t n_rows_before = r->fake->n_rows_run;
        client_finish(aside);
        assert_int_equal(r->fake->n_rows_run, n_rows_before + 30);
        client_destroy(aside);
        rig_run_until_idle(r);
        assert_int_equal(r->fake->n_rows_run, N_LOOP + 30 + N_FORECAST - N_KEPT);
        assert_int_equal(reused_by(create_question(r)), N_FORECAST);
        rig_destroy(r);
    }
}

TEST(test_a_full_pool_costs_the_superseded_branch_and_no_other_conversation) {
    for (fake_kind kind = FAKE_DENSE; kind <= FAKE_RECURRENT; kind++) {
        rig *r = rig_of(kind);
        reused_by(client_create(r, 2, 450, 0));
        run_loop(r);
        foresee(r, N_FORECAST, 0);
        rig_run_until_idle(r);
        assert_int_equal(reused_by(client_create(r, 2, 451, 0)), 450);
        assert_int_equal(reused_by(create_question(r)), N_FORECAST);
        rig_destroy(r);
    }
}

TEST(test_a_forecast_that_finds_no_room_is_dropped) {
    rig *r = rig_of(FAKE_DENSE);
    reused_by(client_create(r, 2, 800, 0));
    reused_by(client_create(r, 1, N_KEPT, 0));
    foresee(r, N_FORECAST, 0);
    rig_run_until_idle(r);
    assert_int_equal(reused_by(client_create(r, 2, 801, 0)), 800);
    assert_in_range(reused_by(create_question(r)), N_KEPT + 1, N_FORECAST - 1);
    rig_destroy(r);
}

TEST(test_a_delayed_forecast_waits_for_its_time) {
    rig *r = rig_of(FAKE_RECURRENT);
    run_loop(r);
    foresee(r, N_FORECAST, 5000);
    rig_run_until_idle(r);
    assert_int_equal(r->fake->n_rows_run, N_LOOP);
    r->fake->now_ns += 5000000000;
    rig_run_until_idle(r);
    assert_int_equal(reused_by(create_question(r)), N_FORECAST);
    rig_destroy(r);
}

TEST(test_erasing_a_slot_or_closing_drops_forecasts) {
    rig *r = rig_of(FAKE_RECURRENT);
    run_loop(r);
    foresee(r, N_FORECAST, 0);
    engine_step(r->engine);
    ls_slot_result result;
    assert_int_equal(ls_slot_erase(r->engine, 0, &result, NULL), LS_OK);
    const size_t n_rows = r->fake->n_rows_run;
    rig_run_until_idle(r);
    assert_int_equal(r->fake->n_rows_run, n_rows);
    foresee(r, N_FORECAST, 0);
    engine_step(r->engine);
    rig_destroy(r); /* asserts that all state is back */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_next_question_computes_only_itself),
        cmocka_unit_test(test_a_forecast_gives_way_within_its_step_and_goes_on_afterwards),
        cmocka_unit_test(test_a_full_pool_costs_the_superseded_branch_and_no_other_conversation),
        cmocka_unit_test(test_a_forecast_that_finds_no_room_is_dropped),
        cmocka_unit_test(test_a_delayed_forecast_waits_for_its_time),
        cmocka_unit_test(test_erasing_a_slot_or_closing_drops_forecasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
