/* test_slot_commands.c: slots on each kind of fake model, short of memory and of checkpoints. The
 * rig's clients compare every token with a cold run. */
#include "support/unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/mem.h"
#include "engine/rig.h"

enum { N_PROMPT = 300, N_REPLY = 10, N_SAVED = N_PROMPT + N_REPLY - 1 };

static char path[] = "/tmp/lockstep-XXXXXX";
static ls_slot_result result;
static ls_error error;
static ls_token saved[N_SAVED + 1];

static rig *rig_of(fake_kind kind, size_t n_checkpoints) {
    return rig_create((rig_options){
        .kind = kind, .n_checkpoints = n_checkpoints, .context_tokens = 400, .max_parallel = 2});
}

/* How much is reused of the first `n_prompt` saved tokens. */
static size_t reused(rig *r, size_t n_prompt) {
    client *c = client_create(r, 1, n_prompt, 3);
    memcpy(c->tokens, saved, n_prompt * sizeof *saved);
    c->options.slot = 1;
    client_finish(client_start(c));
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    const size_t n_reused = c->usage.n_reused;
    client_destroy(c);
    return n_reused;
}

static void save_conversation(fake_kind kind) {
    rig *r = rig_of(kind, 8);
    client *c = client_create(r, 1, N_PROMPT, N_REPLY);
    c->options.slot = 0;
    client_finish(client_start(c));
    memcpy(saved, c->tokens, sizeof saved);
    client_destroy(c);
    for (long n_successes = 0;; n_successes++) {
        mem_fail_after(n_successes);
        const ls_status status = ls_slot_save(r->engine, 0, path, &result, &error);
        mem_fail_after(-1);
        if (status == LS_OK) {
            break;
        }
        assert_int_equal(status, LS_ERROR_MEMORY);
    }
    assert_int_equal(result.n_tokens, N_SAVED);
    rig_destroy(r);
}

TEST(test_a_restored_slot_resumes_at_its_end_and_before_its_reply) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        save_conversation(kind);
        rig *r = rig_of(kind, 8);
        assert_int_equal(ls_slot_restore(r->engine, 0, path, &result, &error), LS_OK);
        assert_int_equal(r->fake->n_rows_run, 0);
        assert_int_equal(reused(r, N_PROMPT), N_PROMPT - 1);
        assert_int_equal(reused(r, N_SAVED + 1), N_SAVED);
        assert_int_equal(ls_slot_erase(r->engine, 1, &result, &error), LS_OK);
        assert_int_equal(reused(r, N_SAVED + 1), N_SAVED); /* slot 0 still needed it */
        rig_destroy(r);
    }
}

TEST(test_room_for_one_checkpoint_goes_to_the_latest) {
    save_conversation(FAKE_RECURRENT);
    for (size_t n_room = 0; n_room < 2; n_room++) {
        rig *r = rig_of(FAKE_RECURRENT, n_room);
        assert_int_equal(ls_slot_restore(r->engine, 0, path, &result, &error), LS_OK);
        assert_int_equal(reused(r, N_SAVED + 1), n_room * N_SAVED);
        rig_destroy(r);
    }
}

TEST(test_a_restore_pauses_the_requests_that_fill_the_pool) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        save_conversation(kind);
        rig *r = rig_of(kind, 8);
        client *others[] = {client_start(client_create(r, 2, 150, 30)),
                            client_start(client_create(r, 3, 150, 30))};
        for (size_t i = 0; i < 10; i++) {
            engine_step(r->engine);
        }
        assert_int_equal(r->fake->n_sequences, 2);
        assert_int_equal(ls_slot_restore(r->engine, 0, path, &result, &error), LS_OK);
        for (size_t i = 0; i < COUNT_OF(others); i++) {
            client_finish(others[i]);
            assert_int_equal(others[i]->usage.n_generated, 30);
            client_destroy(others[i]);
        }
        rig_destroy(r);
    }
}

TEST(test_a_restore_survives_each_failed_allocation) {
    save_conversation(FAKE_RECURRENT);
    for (long n_successes = 0; n_successes < 60; n_successes++) {
        rig *r = rig_of(FAKE_RECURRENT, 8);
        error_info err;
        assert_ok(engine_start_thread(r->engine, &err)); /* it computes what could not be kept */
        mem_fail_after(n_successes);
        const ls_status status = ls_slot_restore(r->engine, 0, path, &result, &error);
        mem_fail_after(-1);
        assert_true(status == LS_OK || strstr(error.message, "memory") != NULL);
        client *c = client_create(r, 1, N_SAVED + 1, 3);
        memcpy(c->tokens, saved, sizeof saved);
        client_start(c);
        while (!client_read(c, SIZE_MAX, -1)) {
        }
        assert_int_equal(c->finish, LS_FINISH_LENGTH);
        client_destroy(c);
        rig_destroy(r);
    }
}

int main(void) {
    close(mkstemp(path));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_restored_slot_resumes_at_its_end_and_before_its_reply),
        cmocka_unit_test(test_room_for_one_checkpoint_goes_to_the_latest),
        cmocka_unit_test(test_a_restore_pauses_the_requests_that_fill_the_pool),
        cmocka_unit_test(test_a_restore_survives_each_failed_allocation),
    };
    const int status = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return status;
}
