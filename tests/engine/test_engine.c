/* The engine's behaviours, one by one. The rig checks each reply against a cold computation. */
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "engine/rig.h"
#include "support/unit.h"

/* Runs a client to its end, destroys it, and returns its usage. */
static ls_usage serve(client *c) {
    client_finish(client_start(c));
    assert_true(c->finish != LS_FINISH_ERROR && c->finish != LS_FINISH_CANCELLED);
    const ls_usage usage = c->usage;
    client_destroy(c);
    return usage;
}

static void finish_and_destroy(client *c, ls_finish wanted) {
    client_finish(c);
    assert_int_equal(c->finish, wanted);
    client_destroy(c);
}

static void step_times(rig *r, size_t n_steps) {
    for (size_t i = 0; i < n_steps; i++) {
        assert_true(engine_step(r->engine));
    }
}

TEST(test_a_lone_prompt_takes_whole_batches_and_is_timed) {
    rig *r = rig_create((rig_options){0});
    const ls_usage usage = serve(client_create(r, 1, 150, 5));
    assert_int_equal(r->fake->n_steps, 3 + 4);
    assert_int_equal(usage.prompt_ns, 3 * r->fake->step_ns + 150 * r->fake->row_ns);
    assert_int_equal(usage.generate_ns, 4 * (r->fake->step_ns + r->fake->row_ns));
    assert_int_equal(usage.model_ns, r->fake->now_ns);
    assert_false(engine_step(r->engine));
    rig_destroy(r);
}

TEST(test_the_cache_is_matched_to_the_token) {
    rig *r = rig_create((rig_options){0});
    assert_int_equal(serve(client_create(r, 1, 100, 0)).n_reused, 0);
    assert_int_equal(serve(client_create(r, 1, 100, 3)).n_reused, 99);
    assert_int_equal(serve(client_create(r, 1, 130, 0)).n_reused, 100);
    client *c = client_create(r, 1, 130, 3);
    c->tokens[37]++;
    assert_int_equal(serve(c).n_reused, 37);
    c = client_create(r, 1, 130, 3);
    c->options.max_reused_tokens = 21;
    assert_int_equal(serve(c).n_reused, 21);
    c = client_create(r, 1, 130, 3);
    c->options.reuse_cache = false;
    assert_int_equal(serve(c).n_reused, 0);
    rig_destroy(r);
}

TEST(test_the_next_turn_reuses_the_reply_but_no_rejected_draft) {
    rig *r = rig_create((rig_options){.drafter = rig_suffix_drafter(), .fixed_draft_depth = true});
    client *first = client_start(client_create(r, 1, 50, 120));
    client_finish(first);
    assert_in_range(first->usage.n_accepted, 1, first->usage.n_drafted - 1);
    assert_int_equal(r->fake->n_steps, 120 - first->usage.n_accepted);
    client *second = client_create(r, 1, 200, 4);
    memcpy(second->tokens, first->tokens, first->n_tokens * sizeof *first->tokens);
    assert_int_equal(serve(second).n_reused, 50 + 120 - 1);
    client_destroy(first);
    rig_destroy(r);
}

TEST(test_requests_that_arrive_together_compute_their_prefix_once) {
    rig *r = rig_create((rig_options){0});
    client *clients[4];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = client_create(r, 1, 310, 10);
        clients[i]->tokens[300] = (ls_token)(3 + i);
        client_start(clients[i]);
    }
    rig_run_until_idle(r);
    assert_int_equal(r->fake->n_rows_run, 300 + 4 * (10 + 9));
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        finish_and_destroy(clients[i], LS_FINISH_LENGTH);
    }
    rig_destroy(r);
}

TEST(test_a_short_prompt_does_not_wait_for_a_long_one) {
    rig *r = rig_create((rig_options){0});
    client *longer = client_start(client_create(r, 1, 900, 1));
    client *shorter = client_start(client_create(r, 2, 20, 1));
    step_times(r, 1);
    assert_int_equal(r->fake->n_last_rows, 64);
    assert_true(client_read(shorter, SIZE_MAX, 0));
    client_destroy(shorter);
    finish_and_destroy(longer, LS_FINISH_LENGTH);
    rig_destroy(r);
}

TEST(test_a_prompt_is_sliced_by_time_while_another_request_streams) {
    rig *r = rig_create((rig_options){.batch_tokens = 512});
    r->fake->row_ns = 5000000;
    client *stream = client_start(client_create(r, 1, 10, 100));
    step_times(r, 3);
    client *prompt = client_start(client_create(r, 2, 800, 1));
    step_times(r, 10);
    assert_in_range(r->fake->n_last_rows, 15, 21); /* about 100 ms */
    assert_false(client_read(stream, SIZE_MAX, 0));
    assert_int_equal(stream->usage.n_generated, 13);
    client_destroy(stream);
    step_times(r, 1);
    assert_int_equal(r->fake->n_last_rows, 512);
    finish_and_destroy(prompt, LS_FINISH_LENGTH);
    rig_destroy(r);
}

TEST(test_a_side_request_trims_only_the_tail_of_a_conversation) {
    rig *r = rig_create((rig_options){0});
    serve(client_create(r, 1, 1000, 1));
    serve(client_create(r, 2, 100, 1));
    assert_in_range(serve(client_create(r, 1, 1000, 1)).n_reused, 1024 - 100 - 80, 1024 - 100);
    rig_destroy(r);
}

TEST(test_eviction_spares_the_prefix_that_a_running_request_shares) {
    rig *r = rig_create((rig_options){0});
    serve(client_create(r, 1, 512, 0));
    client *running = client_start(client_create(r, 1, 513, 100));
    step_times(r, 1);
    serve(client_create(r, 2, 400, 0));
    serve(client_create(r, 3, 400, 0)); /* it evicts the last prompt, although that is newer */
    assert_int_equal(r->fake->n_handles, 1 + 1 + 2); /* a sequence, its span, and two prompts */
    finish_and_destroy(running, LS_FINISH_LENGTH);
    rig_destroy(r);
}

TEST(test_requests_that_overfill_the_pool_all_finish) {
    rig *r = rig_create((rig_options){.context_tokens = 256, .drafter = rig_suffix_drafter()});
    client *clients[6];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = client_start(client_create(r, i, 40, SIZE_MAX));
    }
    rig_run_until_idle(r);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_true(client_read(clients[i], SIZE_MAX, 0));
        assert_int_equal(clients[i]->usage.n_reused, 0);
        finish_and_destroy(clients[i], LS_FINISH_CONTEXT);
    }
    rig_destroy(r);
}

TEST(test_a_slow_reader_holds_back_only_itself) {
    const rig_options short_of[] = {{.max_parallel = 1}, {.context_tokens = 512}};
    for (size_t i = 0; i < COUNT_OF(short_of); i++) {
        rig *r = rig_create(short_of[i]);
        client *slow = client_start(client_create(r, 1, 10, 500));
        rig_run_until_idle(r);
        assert_int_equal(r->fake->n_steps, 256);
        serve(client_create(r, 2, 300, 100));
        finish_and_destroy(slow, LS_FINISH_LENGTH);
        rig_destroy(r);
    }
}

static void cancel_client(void *context) {
    ls_request_cancel(((client *)context)->request);
}

TEST(test_a_cancel_abandons_the_step_and_keeps_what_was_computed) {
    rig *r = rig_create((rig_options){.max_parallel = 1});
    client *c = client_start(client_create(r, 1, 500, 10));
    client *waiting = client_start(client_create(r, 2, 10, 10));
    step_times(r, 2);
    ls_request_cancel(waiting->request);
    r->fake->during_step = cancel_client;
    r->fake->context = c;
    step_times(r, 1);
    r->fake->during_step = NULL;
    assert_int_equal(r->fake->n_abandoned_steps, 1);
    assert_false(engine_step(r->engine));
    finish_and_destroy(c, LS_FINISH_CANCELLED);
    finish_and_destroy(waiting, LS_FINISH_CANCELLED);
    assert_int_equal(serve(client_create(r, 1, 500, 1)).n_reused, 128);
    rig_destroy(r);
}

TEST(test_a_step_that_fails_once_is_run_again) {
    rig *r = rig_create((rig_options){0});
    for (size_t i = 1; i <= 6; i++) {
        r->fake->n_steps_until_error = i;
        serve(client_create(r, i, 100, 5));
        assert_int_equal(r->fake->n_steps, i * (2 + 4 + 1));
    }
    rig_destroy(r);
}

TEST(test_a_request_that_breaks_the_model_fails_alone) {
    const struct {
        ls_token token;
        const char *message;
    } cases[] = {{FAKE_NAN_TOKEN, "the logit nan"}, {FAKE_BREAKING_TOKEN, "the breaking token"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rig *r = rig_create((rig_options){0});
        client *before = client_start(client_create(r, 1, 20, 30));
        client *bad = client_create(r, 2, 100, 30);
        bad->tokens[99] = cases[i].token;
        client_start(bad);
        client *after = client_start(client_create(r, 3, 20, 30));
        client_finish(bad);
        assert_non_null(strstr(bad->error.message, cases[i].message));
        finish_and_destroy(bad, LS_FINISH_ERROR);
        finish_and_destroy(before, LS_FINISH_LENGTH);
        finish_and_destroy(after, LS_FINISH_LENGTH);
        assert_in_range(serve(client_create(r, 2, 100, 1)).n_reused, 1, 99);
        rig_destroy(r);
    }
}

TEST(test_scores_cover_the_prompt_even_when_it_is_cached) {
    rig *r = rig_create((rig_options){0});
    const size_t wanted[][2] = {{SIZE_MAX, 0}, {599, 0}, {100, 499}, {1, 598}};
    for (size_t i = 0; i < 2 * COUNT_OF(wanted); i++) {
        client *c = client_create(r, 1, 600, i % 2);
        c->options.n_scored = wanted[i / 2][0];
        c->options.n_top_logprobs = i * 20;
        assert_int_equal(serve(c).n_reused, wanted[i / 2][1]);
    }
    rig_destroy(r);
}

TEST(test_an_end_token_ends_the_reply_unless_it_is_ignored) {
    rig *r = rig_create((rig_options){0});
    const ls_logit_bias eager = {RIG_EOS, 100};
    for (int i = 0; i < 3; i++) {
        client *c = client_create(r, 1, 10, 5);
        c->options.biases = &eager;
        c->options.n_biases = 1;
        c->options.ignore_eos = i == 0;
        c->options.show_control = i == 2;
        client_finish(client_start(c));
        assert_int_equal(strcmp(c->text, "</s>") == 0, i == 2);
        finish_and_destroy(c, i == 0 ? LS_FINISH_LENGTH : LS_FINISH_EOS);
    }
    rig_destroy(r);
}

TEST(test_a_random_seed_is_reported_and_replays) {
    rig *r = rig_create((rig_options){0});
    uint64_t seeds[3];
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        client *c = client_create(r, 1, 10, 20);
        c->options.sampling.seed = LS_SEED_RANDOM;
        seeds[i] = serve(c).seed; /* the rig replays it */
    }
    assert_true(seeds[0] != seeds[1] || seeds[1] != seeds[2]);
    rig_destroy(r);
}

static void expect_refusal(client *c, ls_status status, const char *message) {
    assert_int_equal(client_submit(c), status);
    assert_null(c->request);
    if (strstr(c->error.message, message) == NULL) {
        fail_msg("\"%s\" lacks \"%s\"", c->error.message, message);
    }
    client_destroy(c);
}

TEST(test_bad_requests_are_refused_with_the_reason) {
    rig *r = rig_create((rig_options){.context_tokens = 64});
    expect_refusal(client_create(r, 1, 0, 1), LS_ERROR_INPUT, "empty");
    expect_refusal(client_create(r, 1, 64, 1), LS_ERROR_CONTEXT, "has 64 tokens");
    expect_refusal(client_create(r, 1, 65, 0), LS_ERROR_CONTEXT, "context holds 64");
    client *c = client_create(r, 1, 10, 1);
    c->tokens[4] = FAKE_VOCAB;
    expect_refusal(c, LS_ERROR_INPUT, "token 70 at index 4");
    c = client_create(r, 1, 10, 1);
    c->options.sampling.temperature = NAN;
    expect_refusal(c, LS_ERROR_INPUT, "temperature is nan");
    assert_int_equal(serve(client_create(r, 1, 64, 0)).n_computed, 64);
    assert_int_equal(serve(client_create(r, 1, 63, 9)).n_generated, 1);
    rig_destroy(r);
}

TEST(test_bad_engine_options_are_refused_with_the_reason) {
    const char *const messages[] = {"no model path", "batch size is 0", "requests is 1000",
                                    "\"oracle\"; the choices are auto, none, suffix",
                                    "no-such-model.gguf"};
    ls_engine_options options[COUNT_OF(messages)];
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        ls_engine_options_init(&options[i]);
        options[i].model_path = i > 0 ? "no-such-model.gguf" : NULL;
    }
    options[1].batch_tokens = 0;
    options[2].max_parallel = 1000;
    options[3].drafter = "oracle";
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        ls_engine *engine = NULL;
        ls_error error;
        assert_int_not_equal(ls_engine_open(&options[i], &engine, &error), LS_OK);
        assert_non_null(strstr(error.message, messages[i]));
        assert_null(engine);
    }
}

TEST(test_creation_survives_any_failed_allocation) {
    rig *r = rig_create((rig_options){0});
    ls_engine *engine = NULL;
    error_info err;
    for (long n = 0; engine == NULL; n++) {
        mem_fail_after(n);
        const error_code code = engine_create(&r->parts, &engine, &err);
        assert_int_equal(code, engine != NULL ? ERROR_NONE : ERROR_MEMORY);
    }
    ls_engine_close(engine);
    client *c = client_create(r, 1, 10, 5);
    const ls_text stop = {"never", 5};
    c->options.stops = &stop;
    c->options.n_stops = 1;
    c->options.sampling.presence_penalty = 1;
    for (long n = 0; c->request == NULL; n++) {
        mem_fail_after(n);
        const ls_status status = client_submit(c);
        assert_int_equal(status, c->request != NULL ? LS_OK : LS_ERROR_MEMORY);
    }
    mem_fail_after(-1);
    finish_and_destroy(c, LS_FINISH_LENGTH);
    rig_destroy(r);
}

TEST(test_depth_follows_what_rows_cost) {
    size_t n_drafted[2];
    for (size_t are_dear = 0; are_dear < 2; are_dear++) {
        rig *r = rig_create((rig_options){.drafter = rig_suffix_drafter()});
        r->fake->step_ns = are_dear ? 0 : 1000000;
        r->fake->row_ns = 10000;
        n_drafted[are_dear] = serve(client_create(r, 1, 10, 1000)).n_drafted;
        rig_destroy(r);
    }
    assert_true(n_drafted[0] > 1000 && n_drafted[1] < 200);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lone_prompt_takes_whole_batches_and_is_timed),
        cmocka_unit_test(test_the_cache_is_matched_to_the_token),
        cmocka_unit_test(test_the_next_turn_reuses_the_reply_but_no_rejected_draft),
        cmocka_unit_test(test_requests_that_arrive_together_compute_their_prefix_once),
        cmocka_unit_test(test_a_short_prompt_does_not_wait_for_a_long_one),
        cmocka_unit_test(test_a_prompt_is_sliced_by_time_while_another_request_streams),
        cmocka_unit_test(test_a_side_request_trims_only_the_tail_of_a_conversation),
        cmocka_unit_test(test_eviction_spares_the_prefix_that_a_running_request_shares),
        cmocka_unit_test(test_requests_that_overfill_the_pool_all_finish),
        cmocka_unit_test(test_a_slow_reader_holds_back_only_itself),
        cmocka_unit_test(test_a_cancel_abandons_the_step_and_keeps_what_was_computed),
        cmocka_unit_test(test_a_step_that_fails_once_is_run_again),
        cmocka_unit_test(test_a_request_that_breaks_the_model_fails_alone),
        cmocka_unit_test(test_scores_cover_the_prompt_even_when_it_is_cached),
        cmocka_unit_test(test_an_end_token_ends_the_reply_unless_it_is_ignored),
        cmocka_unit_test(test_a_random_seed_is_reported_and_replays),
        cmocka_unit_test(test_bad_requests_are_refused_with_the_reason),
        cmocka_unit_test(test_bad_engine_options_are_refused_with_the_reason),
        cmocka_unit_test(test_creation_survives_any_failed_allocation),
        cmocka_unit_test(test_depth_follows_what_rows_cost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
