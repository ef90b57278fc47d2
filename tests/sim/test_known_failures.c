/* The simulator's fixed cases: the three failures that other servers are known for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "draft/fake_drafter.h"
#include "sim/request.h"
#include "support/unit.h"

enum { CONTEXT_TOKENS = 48000, N_CHECKPOINTS = 512 /* so many that none is evicted */ };

static sim_model fake_model;
static ls_token text[CONTEXT_TOKENS];

static machine *start(fake_kind kind, drafter *d, bool is_fixed) {
    return machine_start(&fake_model, (machine_options){.kind = kind,
                                                        .context_tokens = CONTEXT_TOKENS,
                                                        .batch_tokens = 512,
                                                        .max_parallel = 1,
                                                        .max_checkpoints = N_CHECKPOINTS,
                                                        .n_affordable = N_CHECKPOINTS,
                                                        .learned = d,
                                                        .fixed_draft_depth = is_fixed});
}

/* The reply to the first tokens of `text` must equal a cold run. */
static ls_usage ask(machine *m, size_t n_prompt, size_t max_tokens) {
    sim_request *c = sim_request_create(m, text, n_prompt, max_tokens);
    assert_int_equal(sim_request_submit(c, m), LS_OK);
    sim_request_finish(c, m);
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    sim_request_compare(c, m);
    const ls_usage usage = c->usage;
    sim_request_destroy(c);
    return usage;
}

TEST(test_a_restore_resumes_at_43686_43687_and_43688) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        machine *m = start(kind, NULL, true);
        ask(m, 43686, 1);
        assert_int_equal(ask(m, 43687, 1).n_reused, 43686);
        assert_int_equal(ask(m, 43688, 1).n_reused, 43687);
        assert_int_equal(ask(m, 44000, 1).n_reused, 43688);
        assert_int_equal(ask(m, 43695, 20).n_reused, kind == FAKE_DENSE ? 43694 : 43688);
        for (size_t n_kept = 43686; n_kept <= 43688; n_kept++) {
            const ls_token original = text[n_kept];
            text[n_kept] = 63;
            assert_int_equal(ask(m, 43700, 20).n_reused, n_kept);
            text[n_kept] = original;
        }
        assert_int_equal(ask(m, 44001, 20).n_reused, 44000);
        machine_stop(m);
    }
}

TEST(test_a_drafter_left_behind_at_16382_catches_up_and_drafts_on) {
    for (int is_fixed = 0; is_fixed < 2; is_fixed++) {
        fake_drafter *d = fake_drafter_create();
        d->stumble_at = 16382;
        machine *m = start(FAKE_RECURRENT, &d->base, is_fixed);
        const ls_usage usage = ask(m, 16376, 200);
        assert_true(d->stumble_at == SIZE_MAX);
        assert_in_range(usage.n_accepted, 30, usage.n_drafted - 1);
        machine_stop(m);
    }
}

typedef struct {
    ls_usage usage;
    ls_drafter_info drafter;
    char log[2000];
    size_t n_lines;
} hearing;

static hearing ask_and_listen(machine *m, size_t n_prompt, size_t max_tokens) {
    hearing h = {0};
    FILE *log = tmpfile();
    assert_non_null(log);
    const int real_stderr = dup(STDERR_FILENO);
    dup2(fileno(log), STDERR_FILENO);
    log_set_level(LOG_INFO);
    h.usage = ask(m, n_prompt, max_tokens);
    log_set_level(LOG_WARNING);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    assert_int_equal(fseek(log, 0, SEEK_SET), 0);
    const size_t n_bytes = fread(h.log, 1, sizeof h.log - 1, log);
    fclose(log);
    for (size_t i = 0; i < n_bytes; i++) {
        h.n_lines += h.log[i] == '\n';
    }
    ls_drafter_info drafters[LS_MAX_DRAFTERS];
    assert_int_equal(ls_drafters_describe(m->engine, drafters), 1);
    h.drafter = drafters[0];
    return h;
}

static const char *const CAUSES[FAKE_FAULT_COUNT] = {
    [FAKE_MINUS_ONE] = "token -1 in a vocabulary of 70",
    [FAKE_PAST_VOCABULARY] = "token 16777216",
    [FAKE_NAN_CONFIDENCE] = "a confidence of nan",
    [FAKE_TOO_LONG] = "were asked for",
    [FAKE_FAILING] = "it gave up",
    [FAKE_FAILING_TO_FOLLOW] = "it lost its place",
    [FAKE_NAN_LOGITS] = "nan",
};

TEST(test_a_sick_drafter_costs_one_log_line_and_resumes_once_it_is_well) {
    for (int i = 2; i < 2 * FAKE_FAULT_COUNT; i++) {
        fake_drafter *d = fake_drafter_create();
        d->fault = (fake_fault)(i / 2);
        machine *m = start(FAKE_RECURRENT, &d->base, i % 2);
        hearing h = ask_and_listen(m, 386, 400);
        assert_int_equal(h.usage.n_drafted, 0);
        assert_int_equal(h.n_lines, 1);
        assert_non_null(strstr(h.log, CAUSES[d->fault]));
        assert_non_null(strstr(h.drafter.cause, CAUSES[d->fault]));
        assert_int_equal(h.drafter.health, LS_HEALTH_RESTING);
        /* A rebuild, then pauses of 16, 32, 64, 128 and 256 steps. */
        assert_in_range(h.drafter.n_faults, 2, 6);
        assert_int_equal(h.drafter.n_faults, d->n_resets);
        assert_int_equal(ask_and_listen(m, 400, 100).n_lines, 0);

        d->fault = FAKE_NO_FAULT;
        h = ask_and_listen(m, 400, 400);
        assert_true(h.usage.n_accepted > 50);
        assert_int_equal(h.n_lines, 1);
        assert_non_null(strstr(h.log, "works again"));
        assert_int_equal(h.drafter.health, LS_HEALTH_WELL);
        machine_stop(m);
    }
}

TEST(test_a_poisoned_state_is_rebuilt_and_drafts_on_at_once) {
    fake_drafter *d = fake_drafter_create();
    machine *m = start(FAKE_DENSE, &d->base, true);
    const size_t n_accepted = ask(m, 386, 200).n_accepted;
    d->fault = FAKE_NAN_LOGITS;
    d->is_cured_by_reset = true;
    const hearing h = ask_and_listen(m, 386, 200);
    assert_in_range(h.usage.n_accepted, n_accepted - 1, n_accepted);
    assert_int_equal(h.n_lines, 2);
    assert_int_equal(h.drafter.n_faults, 1);
    assert_int_equal(h.drafter.health, LS_HEALTH_WELL);
    machine_stop(m);
}

TEST(test_a_drafter_that_fails_now_and_then_does_not_fill_the_log) {
    fake_drafter *d = fake_drafter_create();
    d->is_erratic = true;
    machine *m = start(FAKE_SPANLESS, &d->base, true);
    const hearing h = ask_and_listen(m, 10, 20000);
    assert_true(h.drafter.n_faults > 50 && h.usage.n_accepted > 1000);
    assert_in_range(h.n_lines, 1, 12);
    machine_stop(m);
}

int main(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i < CONTEXT_TOKENS; i++) {
        text[i] = (ls_token)(3 + unit_random_below(&seed, 60));
    }
    fake_model = sim_model_open(NULL, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_restore_resumes_at_43686_43687_and_43688),
        cmocka_unit_test(test_a_drafter_left_behind_at_16382_catches_up_and_drafts_on),
        cmocka_unit_test(test_a_sick_drafter_costs_one_log_line_and_resumes_once_it_is_well),
        cmocka_unit_test(test_a_poisoned_state_is_rebuilt_and_drafts_on_at_once),
        cmocka_unit_test(test_a_drafter_that_fails_now_and_then_does_not_fill_the_log),
    };
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    sim_model_close(&fake_model);
    return n_failed;
}
