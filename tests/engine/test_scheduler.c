/* test_scheduler.c: no request waits for another without need, and none reuses another scope's
 * work. The rig's clients compare every token with a cold run. */
#include "support/unit.h"

#include "engine/rig.h"

static rig *rig_of(fake_kind kind) {
    return rig_create((rig_options){.kind = kind, .n_checkpoints = 64, .batch_tokens = 32});
}

static void run_steps(rig *r, size_t n_steps) {
    for (size_t i = 0; i < n_steps; i++) {
        engine_step(r->engine);
    }
}

static void assert_short_request_ends_at_once(rig *r, uint64_t seed) {
    client *c = client_start(client_create(r, seed, 20, 1));
    run_steps(r, 4);
    assert_true(client_read(c, SIZE_MAX, 0));
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    client_destroy(c);
}

TEST(test_requests_that_await_a_shared_prefix_hold_no_places) {
    enum { N_PROMPT = 700, N_SHARING = 6 };
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        rig *r = rig_of(kind);
        client *sharing[N_SHARING];
        for (size_t i = 0; i < N_SHARING; i++) {
            sharing[i] = client_create(r, 1, N_PROMPT, 1);
            sharing[i]->tokens[N_PROMPT - 100 + 10 * i] = 63;
            client_start(sharing[i]);
        }
        run_steps(r, 2);
        assert_short_request_ends_at_once(r, 2);
        for (size_t i = 0; i < N_SHARING; i++) {
            client_finish(sharing[i]);
            assert_true(i == 0 || sharing[i]->usage.n_reused >= N_PROMPT - 100);
            client_destroy(sharing[i]);
        }
        rig_destroy(r);
    }
}

TEST(test_a_waiting_request_gets_its_checkpoint_while_all_places_are_taken) {
    rig *r =
        rig_create((rig_options){.kind = FAKE_RECURRENT, .n_checkpoints = 64, .max_parallel = 2});
    client *first = client_start(client_create(r, 1, 500, 100));
    client *waiting = client_create(r, 1, 500, 1);
    waiting->tokens[333] = 63;
    client_start(waiting);
    client *later = client_start(client_create(r, 2, 10, 100));
    client_finish(waiting);
    assert_int_equal(waiting->usage.n_reused, 333);
    client_destroy(first);
    client_destroy(waiting);
    client_destroy(later);
    rig_destroy(r);
}

TEST(test_a_request_that_is_paused_for_memory_keeps_out_none_that_fits) {
    for (size_t hangs_up = 0; hangs_up < 2; hangs_up++) {
        rig *r = rig_of(FAKE_DENSE);
        client *older = client_start(client_create(r, 1, 600, 200));
        client *paused = client_start(client_create(r, 2, 600, 5));
        run_steps(r, 50);
        assert_int_equal(r->fake->n_sequences, 1);
        if (hangs_up) {
            ls_request_cancel(paused->request);
        }
        assert_short_request_ends_at_once(r, 3);
        assert_false(client_read(older, SIZE_MAX, 0));
        client_finish(older);
        client_finish(paused);
        assert_int_equal(paused->finish, hangs_up ? LS_FINISH_CANCELLED : LS_FINISH_LENGTH);
        client_destroy(older);
        client_destroy(paused);
        rig_destroy(r);
    }
}

TEST(test_a_stream_of_short_requests_does_not_starve_a_paused_one) {
    rig *r = rig_of(FAKE_DENSE);
    client *older = client_start(client_create(r, 1, 600, 30));
    client *paused = client_start(client_create(r, 2, 900, 5));
    size_t n_short = 0;
    for (; !client_read(paused, SIZE_MAX, 0); n_short++) {
        assert_in_range(n_short, 0, 60);
        client *c = client_start(client_create(r, 3 + n_short, 20, 3));
        client_finish(c);
        client_destroy(c);
    }
    assert_int_equal(paused->usage.n_generated, 5);
    client_destroy(older);
    client_destroy(paused);
    rig_destroy(r);
}

TEST(test_the_choices_of_one_request_make_way_for_another_client) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        rig *r = rig_of(kind);
        client *choices[6];
        for (size_t i = 0; i < COUNT_OF(choices); i++) {
            choices[i] = client_create(r, 1, 50, 100);
            choices[i]->options.choice = (uint32_t)i;
            choices[i]->options.group = 7;
            client_start(choices[i]);
        }
        run_steps(r, 10);
        assert_int_equal(r->fake->n_sequences, 4);
        assert_short_request_ends_at_once(r, 2);
        for (size_t i = 0; i < COUNT_OF(choices); i++) {
            client_finish(choices[i]);
            assert_int_equal(choices[i]->usage.n_generated, 100);
            client_destroy(choices[i]);
        }
        assert_in_range(r->fake->n_rows_run, 0, 50 + 20 + 100 * COUNT_OF(choices));
        rig_destroy(r);
    }
}

static client *start_in(rig *r, uint64_t scope) {
    client *c = client_create(r, 1, 200, 60);
    c->options.scope = scope;
    return client_start(c);
}

static ls_usage finish(client *c) {
    client_finish(c);
    const ls_usage usage = c->usage;
    client_destroy(c);
    return usage;
}

TEST(test_a_scope_finds_nothing_of_another) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        rig *r = rig_create((rig_options){.kind = kind,
                                          .n_checkpoints = 64,
                                          .drafter = rig_suffix_drafter(),
                                          .fixed_draft_depth = true});
        const ls_usage cold = finish(start_in(r, 1));
        client *running = start_in(r, 2);
        const ls_usage beside = finish(start_in(r, UINT64_MAX));
        const ls_usage after = finish(running);
        assert_int_equal(beside.n_shared + after.n_shared, 0);
        assert_int_equal(beside.miss, LS_MISS_NOTHING_CACHED);
        assert_int_equal(after.n_accepted, cold.n_accepted);

        const ls_usage again = finish(start_in(r, 1));
        assert_int_equal(again.n_reused, 199);
        assert_true(again.n_accepted > cold.n_accepted + 10);

        ls_slot_info slots[4];
        ls_scope_slots_describe(r->engine, 7, slots);
        assert_int_equal(slots[again.slot].n_tokens, 0);
        ls_slot_result result;
        assert_int_equal(ls_scope_slot_erase(r->engine, 1, again.slot, &result, NULL), LS_OK);
        const ls_usage erased = finish(start_in(r, 1));
        assert_int_equal(erased.n_reused, 0);
        assert_int_equal(erased.n_accepted, cold.n_accepted);
        assert_int_equal(finish(start_in(r, 2)).n_reused, 199);
        rig_destroy(r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests_that_await_a_shared_prefix_hold_no_places),
        cmocka_unit_test(test_a_waiting_request_gets_its_checkpoint_while_all_places_are_taken),
        cmocka_unit_test(test_a_request_that_is_paused_for_memory_keeps_out_none_that_fits),
        cmocka_unit_test(test_a_stream_of_short_requests_does_not_starve_a_paused_one),
        cmocka_unit_test(test_the_choices_of_one_request_make_way_for_another_client),
        cmocka_unit_test(test_a_scope_finds_nothing_of_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
