/* How the states of a network share its executor: its rows, its sequences and its memory. */
#include "draft/lane.h"
#include "draft/network_parts.h"
#include "engine/fake_executor.h"
#include "support/unit.h"

enum { CONTEXT_TOKENS = 1024, MAX_TOKENS = 800, MAX_SEATS = 5 };

typedef struct {
    program prog;
    draft_model net;
    fake_executor *fake;
    lane_tools tools;
    lane lane;
    draft_seat seats[MAX_SEATS];
    ledger *ledgers[MAX_SEATS];
} room;

static uint64_t stopped_clock(void *context) {
    (void)context;
    return 0;
}

static void room_open(room *r, fake_kind kind, size_t n_parallel) {
    *r = (room){.net = {DRAFT_MODEL_STANDALONE, &r->prog, .max_tokens = SIZE_MAX},
                .tools.now_ns = stopped_clock};
    const network_drafter_options options = {
        &r->net,
        {.max_sequences = n_parallel, .max_step_rows = 16, .context_tokens = CONTEXT_TOKENS},
        FAKE_VOCAB,
        0};
    const exec_limits limits = network_drafter_limits(&options, FAKE_CHECKPOINT_BYTES);
    r->fake = fake_executor_create_as(kind, &limits);
    drafter *d = NULL;
    error_info err;
    assert_ok(network_drafter_create(&options, &r->fake->base, &d, &err));
    lane_init(&r->lane, d, 0, &r->tools);
}

/* A request whose prompt has been computed. Its first `n_common` tokens are those of all others. */
static void enter(room *r, size_t seat, size_t n_common, size_t n_tokens) {
    ledger_entry entries[MAX_TOKENS];
    for (size_t i = 0; i < n_tokens; i++) {
        entries[i] = (ledger_entry)(i % 50 + (i < n_common ? 0 : 1 + seat));
    }
    error_info err;
    assert_ok(ledger_create(entries, n_tokens, CONTEXT_TOKENS, &r->ledgers[seat], &err));
    ledger_commit(r->ledgers[seat], n_tokens - 1);
    r->seats[seat] = (draft_seat){.ledger = r->ledgers[seat]};
    assert_true(lane_wake(&r->lane, &r->seats[seat]));
}

static void leave(room *r, size_t seat) {
    lane_leave(&r->lane, &r->seats[seat]);
    ledger_destroy(r->ledgers[seat]);
    r->ledgers[seat] = NULL;
}

static void room_close(room *r) {
    for (size_t seat = 0; seat < MAX_SEATS; seat++) {
        leave(r, seat);
    }
    r->lane.drafter->verbs->destroy(r->lane.drafter);
    r->fake->base.verbs->destroy(&r->fake->base);
}

/* Returns the rows that it took. */
static size_t catch_up(room *r, size_t seat) {
    const size_t n_before = r->fake->n_rows_run;
    assert_true(lane_wake(&r->lane, &r->seats[seat]));
    assert_true(lane_catch_up(&r->lane, &r->seats[seat], SIZE_MAX));
    const network_state *state = (const network_state *)r->seats[seat].links[0].state;
    const ledger *l = r->ledgers[seat];
    assert_true(fake_holds(state->sequence, ledger_entries(l), ledger_count(l) - 1));
    assert_true(r->fake->n_sequences <= r->fake->base.limits.max_sequences);
    return r->fake->n_rows_run - n_before;
}

static void test_requests_that_start_together_take_in_their_common_prefix_once(void **unused) {
    (void)unused;
    for (fake_kind kind = FAKE_DENSE; kind <= FAKE_RECURRENT; kind++) {
        room r;
        room_open(&r, kind, 4);
        for (size_t seat = 0; seat < 4; seat++) {
            enter(&r, seat, 700, 721);
        }
        assert_int_equal(catch_up(&r, 0), 720);
        for (size_t seat = 1; seat < 4; seat++) {
            /* The checkpoint lies 32 tokens before the prompt's end. */
            assert_int_equal(catch_up(&r, seat), kind == FAKE_DENSE ? 20 : 31);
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
    r.lane.drafter->verbs->reset(r.lane.drafter, r.seats[1].links[0].state);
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
    assert_false(lane_catch_up(&r.lane, &r.seats[1], SIZE_MAX));
    for (size_t i = 0; i < 100; i++) {
        ledger_append(r.ledgers[0], 7);
        ledger_commit(r.ledgers[0], 1);
        assert_int_equal(catch_up(&r, 0), 1);
    }
    room_close(&r);
}

static void test_a_conversation_outlasts_a_side_request_in_every_slot(void **unused) {
    (void)unused;
    for (size_t n_parallel = 1; n_parallel < MAX_SEATS; n_parallel++) {
        room r;
        room_open(&r, FAKE_DENSE, n_parallel);
        for (size_t turn = 0; turn < 4; turn++) {
            /* The last five tokens of each turn are rewritten in the next. */
            enter(&r, 0, 495 + 20 * turn, 501 + 20 * turn);
            assert_int_equal(catch_up(&r, 0), turn == 0 ? 500 : 25);
            leave(&r, 0);
            for (size_t seat = 1; seat <= n_parallel; seat++) {
                enter(&r, seat, turn, 41);
                catch_up(&r, seat);
            }
            for (size_t seat = 1; seat <= n_parallel; seat++) {
                leave(&r, seat);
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
