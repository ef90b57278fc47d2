/* How the caches of a draft model share its executor: its rows, its sequences and its memory. */
#include "draft/control/runner.h"
#include "draft/learned/parts.h"
#include "engine/fake_executor.h"
#include "support/unit.h"

enum { CONTEXT_TOKENS = 1024, MAX_TOKENS = 800, MAX_REQUESTS = 5 };

typedef struct {
    program prog;
    draft_model dm;
    fake_executor *fake;
    runner_tools tools;
    drafter_runner runner;
    request_drafts requests[MAX_REQUESTS];
    ledger *ledgers[MAX_REQUESTS];
} room;

static uint64_t stopped_clock(void *context) {
    (void)context;
    return 0;
}

static void room_open(room *r, fake_kind kind, size_t n_parallel) {
    *r = (room){.dm = {DRAFT_MODEL_STANDALONE, &r->prog, .max_tokens = SIZE_MAX},
                .tools.now_ns = stopped_clock};
    const model_drafter_options options = {
        &r->dm,
        {.max_sequences = n_parallel, .max_step_rows = 16, .context_tokens = CONTEXT_TOKENS},
        FAKE_VOCAB,
        0};
    const exec_limits limits = model_drafter_limits(&options, FAKE_CHECKPOINT_BYTES);
    r->fake = fake_executor_create_as(kind, &limits);
    drafter *d = NULL;
    error_info err;
    assert_ok(model_drafter_create(&options, &r->fake->base, &d, &err));
    runner_init(&r->runner, d, 0, &r->tools);
}

/* A request whose prompt has been computed. Its first `n_common` tokens are those of all others. */
static void enter(room *r, size_t request, size_t n_common, size_t n_tokens) {
    ledger_entry entries[MAX_TOKENS];
    for (size_t i = 0; i < n_tokens; i++) {
        entries[i] = (ledger_entry)(i % 50 + (i < n_common ? 0 : 1 + request));
    }
    error_info err;
    assert_ok(ledger_create(entries, n_tokens, CONTEXT_TOKENS, &r->ledgers[request], &err));
    ledger_commit(r->ledgers[request], n_tokens - 1);
    r->requests[request] = (request_drafts){.ledger = r->ledgers[request]};
    assert_true(runner_begin_step(&r->runner, &r->requests[request]));
}

static void leave(room *r, size_t request) {
    runner_leave(&r->runner, &r->requests[request]);
    ledger_destroy(r->ledgers[request]);
    r->ledgers[request] = NULL;
}

static void room_close(room *r) {
    for (size_t request = 0; request < MAX_REQUESTS; request++) {
        leave(r, request);
    }
    r->runner.drafter->verbs->destroy(r->runner.drafter);
    r->fake->base.verbs->destroy(&r->fake->base);
}

/* Returns the rows that it took. */
static size_t catch_up(room *r, size_t request) {
    const size_t n_before = r->fake->n_rows_run;
    assert_true(runner_begin_step(&r->runner, &r->requests[request]));
    assert_true(runner_catch_up(&r->runner, &r->requests[request], SIZE_MAX));
    const draft_cache *state = (const draft_cache *)r->requests[request].links[0].state;
    const ledger *l = r->ledgers[request];
    assert_true(fake_holds(state->sequence, ledger_entries(l), ledger_count(l) - 1));
    assert_true(r->fake->n_sequences <= r->fake->base.limits.max_sequences);
    return r->fake->n_rows_run - n_before;
}

static void test_requests_that_start_together_take_in_their_common_prefix_once(void **unused) {
    (void)unused;
    for (fake_kind kind = FAKE_DENSE; kind <= FAKE_RECURRENT; kind++) {
        room r;
        room_open(&r, kind, 4);
        for (size_t request = 0; request < 4; request++) {
            enter(&r, request, 700, 721);
        }
        assert_int_equal(catch_up(&r, 0), 720);
        for (size_t request = 1; request < 4; request++) {
            /* The checkpoint lies 32 tokens before the prompt's end. */
            assert_int_equal(catch_up(&r, request), kind == FAKE_DENSE ? 20 : 31);
        }
        room_close(&r);
    }
}

static void test_a_state_is_rebuilt_from_its_own_entries_after_a_fault(void **unused) {
    (void)unused;
    room r;
    room_open(&r, FAKE_DENSE, 2);
    enter(&r, 0, 101, 101);
    enter(&r, 1, 101, 101);
    assert_int_equal(catch_up(&r, 0) + catch_up(&r, 1), 100);
    r.runner.drafter->verbs->reset(r.runner.drafter, r.requests[1].links[0].state);
    assert_int_equal(catch_up(&r, 1), 100);
    room_close(&r);
}

static void test_a_state_that_does_not_fit_leaves_its_room_to_the_others(void **unused) {
    (void)unused;
    room r;
    room_open(&r, FAKE_RECURRENT, 2);
    enter(&r, 0, 600, 701);
    enter(&r, 1, 600, 701);
    catch_up(&r, 0);
    assert_false(runner_catch_up(&r.runner, &r.requests[1], SIZE_MAX));
    for (size_t i = 0; i < 100; i++) {
        ledger_append(r.ledgers[0], 7);
        ledger_commit(r.ledgers[0], 1);
        assert_int_equal(catch_up(&r, 0), 1);
    }
    room_close(&r);
}

static void test_a_conversation_outlasts_a_side_request_in_every_slot(void **unused) {
    (void)unused;
    for (size_t n_parallel = 1; n_parallel < MAX_REQUESTS; n_parallel++) {
        room r;
        room_open(&r, FAKE_DENSE, n_parallel);
        for (size_t turn = 0; turn < 4; turn++) {
            /* The last five tokens of each turn are rewritten in the next. */
            enter(&r, 0, 495 + 20 * turn, 501 + 20 * turn);
            assert_int_equal(catch_up(&r, 0), turn == 0 ? 500 : 25);
            leave(&r, 0);
            for (size_t request = 1; request <= n_parallel; request++) {
                enter(&r, request, turn, 41);
                catch_up(&r, request);
            }
            for (size_t request = 1; request <= n_parallel; request++) {
                leave(&r, request);
            }
        }
        room_close(&r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests_that_start_together_take_in_their_common_prefix_once),
        cmocka_unit_test(test_a_state_is_rebuilt_from_its_own_entries_after_a_fault),
        cmocka_unit_test(test_a_state_that_does_not_fit_leaves_its_room_to_the_others),
        cmocka_unit_test(test_a_conversation_outlasts_a_side_request_in_every_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
