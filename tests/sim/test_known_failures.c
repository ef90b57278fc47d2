/* The simulator's fixed cases: the three failures that other servers are known for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sim/call.h"
#include "support/unit.h"

enum { CONTEXT_TOKENS = 48000, N_CHECKPOINTS = 512 /* so many that none is evicted */ };

static sim_model fake_model;
static ls_token text[CONTEXT_TOKENS];

static machine *start(fake_kind kind, drafter *d) {
    return machine_start(&fake_model, (machine_options){.kind = kind,
                                                        .context_tokens = CONTEXT_TOKENS,
                                                        .batch_tokens = 512,
                                                        .max_parallel = 1,
                                                        .max_checkpoints = N_CHECKPOINTS,
                                                        .n_affordable = N_CHECKPOINTS,
                                                        .drafter = d,
                                                        .fixed_draft_depth = true});
}

/* The reply to the first tokens of `text` must equal a cold run. */
static ls_usage ask(machine *m, size_t n_prompt, size_t max_tokens) {
    call *c = call_create(m, text, n_prompt, max_tokens);
    assert_int_equal(call_submit(c, m), LS_OK);
    call_finish(c, m);
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    call_compare(c, m);
    const ls_usage usage = c->usage;
    call_destroy(c);
    return usage;
}

TEST(test_a_restore_resumes_at_43686_43687_and_43688) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        machine *m = start(kind, NULL);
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

/* A drafter with its own copy of the sequence, as a draft model has. It guesses the fake model's
 * habit, or else always says -1. */
typedef struct {
    drafter base;
    bool is_sick;
    size_t stumble_at; /* it absorbs no further than this, once */
    size_t n_proposals;
} mirror;

typedef struct {
    draft_state base;
    mirror *owner;
    ledger_entry copy[CONTEXT_TOKENS];
} mirror_state;

static size_t mirror_absorb(follower *f, const ledger_entry *entries, ledger_range range) {
    mirror_state *s = (mirror_state *)f;
    if (range.begin <= s->owner->stumble_at && s->owner->stumble_at < range.end) {
        range.end = s->owner->stumble_at;
        s->owner->stumble_at = SIZE_MAX;
    }
    memcpy(s->copy + range.begin, entries + range.begin,
           ledger_range_count(range) * sizeof *entries);
    return ledger_range_count(range);
}

static error_code mirror_state_create(drafter *d, const ledger *l, draft_state **out,
                                      error_info *err) {
    (void)l, (void)err;
    static const follower_verbs VERBS = {.absorb = mirror_absorb};
    mirror_state *s = calloc(1, sizeof *s);
    ASSERT(s != NULL);
    s->base.follower = (follower){.verbs = &VERBS, .window = SIZE_MAX};
    s->owner = (mirror *)d;
    *out = &s->base;
    return ERROR_NONE;
}

static void mirror_state_destroy(drafter *d, draft_state *s, const ledger *l) {
    (void)d, (void)l;
    free(s);
}

static error_code mirror_propose(drafter *d, const draft_job *jobs, size_t n_jobs,
                                 error_info *err) {
    (void)n_jobs, (void)err;
    const ledger *l = jobs->ledger;
    draft_state *s = jobs->state;
    draft *out = jobs->out;
    if (!ledger_follow(l, ledger_count(l), &s->follower)) {
        return ERROR_NONE;
    }
    mirror *m = (mirror *)d;
    const ledger_entry *copy = ((const mirror_state *)s)->copy;
    const size_t n_entries = ledger_count(l);
    assert_int_equal(s->follower.held.end, n_entries);
    assert_int_equal(memcmp(copy, ledger_entries(l), n_entries * sizeof *copy), 0);
    out->n_tokens = 1;
    out->tokens[0] = m->is_sick ? (ledger_entry)-1 : fake_habit(copy[n_entries - 1]);
    out->confidences[0] = 1;
    m->n_proposals += n_entries > 16384;
    return ERROR_NONE;
}

static void mirror_destroy(drafter *d) {
    (void)d;
}

static const drafter_verbs MIRROR_VERBS = {mirror_destroy, mirror_state_create,
                                           mirror_state_destroy, .propose = mirror_propose};

TEST(test_a_drafter_left_behind_at_16382_catches_up_and_drafts_on) {
    mirror d = {{&MIRROR_VERBS, "the mirror", .max_tokens = 1}, .stumble_at = 16382};
    machine *m = start(FAKE_RECURRENT, &d.base);
    const ls_usage usage = ask(m, 16376, 200);
    assert_true(d.stumble_at == SIZE_MAX);
    assert_true(d.n_proposals > 80);
    assert_in_range(usage.n_accepted, 30, usage.n_drafted - 1);
    machine_stop(m);
}

static size_t count_lines(FILE *file) {
    size_t n_lines = 0;
    rewind(file);
    for (int byte = 0; (byte = fgetc(file)) != EOF;) {
        n_lines += byte == '\n';
    }
    return n_lines;
}

TEST(test_a_drafter_that_says_minus_one_for_ever_costs_one_log_line) {
    mirror d = {
        {&MIRROR_VERBS, "the mirror", .max_tokens = 1}, .is_sick = true, .stumble_at = SIZE_MAX};
    machine *m = start(FAKE_RECURRENT, &d.base);
    FILE *log = tmpfile();
    assert_non_null(log);
    const int real_stderr = dup(STDERR_FILENO);
    dup2(fileno(log), STDERR_FILENO);
    const ls_usage usage = ask(m, 16400, 200);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    assert_true(d.n_proposals > 0);
    assert_int_equal(usage.n_drafted, 0);
    assert_int_equal(count_lines(log), 1);
    fclose(log);

    d.is_sick = false;
    assert_true(ask(m, 16400, 200).n_accepted > 0);
    machine_stop(m);
}

int main(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i < CONTEXT_TOKENS; i++) {
        text[i] = (ls_token)(3 + unit_random_below(&seed, 60));
    }
    fake_model = sim_model_open(NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_restore_resumes_at_43686_43687_and_43688),
        cmocka_unit_test(test_a_drafter_left_behind_at_16382_catches_up_and_drafts_on),
        cmocka_unit_test(test_a_drafter_that_says_minus_one_for_ever_costs_one_log_line),
    };
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    sim_model_close(&fake_model);
    return n_failed;
}
