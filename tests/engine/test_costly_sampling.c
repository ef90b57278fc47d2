/* test_costly_sampling.c: a request whose sampling is costly has a bounded share of each step. */
#include "engine/rig.h"
#include "support/unit.h"

enum { N_PROMPT = 5, N_REPLY = 12, N_OPTIONAL = 40000, MILLISECOND_NS = 1000000 };

/* One closure's last stage, and one collection, may pass an allowance. */
enum { MAX_STEPS_A_CALL = 2 * SAMPLER_ALLOWANCE_STEPS };

static ls_text ambiguous_grammar(arena *mem) {
    strbuf text = {0};
    strbuf_add(&text, STR("root ::= \"d\" "));
    for (size_t i = 0; i < N_OPTIONAL; i++) {
        strbuf_add(&text, STR("[b-w]? "));
    }
    strbuf_add(&text, STR("[b-w]{30}"));
    const ls_text kept = {arena_copy(mem, text.ptr, text.len), text.len};
    strbuf_free(&text);
    return kept;
}

/* The rig cannot check these replies, so they are read here. */
static client *start_costly(const rig *r, uint32_t choice, size_t max_drafts) {
    static const ls_logit_bias BANS[] = {{FAKE_NAN_TOKEN, -1e9f}, {FAKE_BREAKING_TOKEN, -1e9f}};
    client *c = client_create(r, 1, N_PROMPT, N_REPLY);
    c->options.grammar = ambiguous_grammar(r->mem);
    c->options.biases = BANS;
    c->options.n_biases = COUNT_OF(BANS);
    c->options.choice = choice;
    c->options.max_draft_tokens = max_drafts;
    return client_start(c);
}

static bool read_costly(client *c) {
    for (const ls_event *event = NULL; (event = ls_request_next(c->request, 0)) != NULL;) {
        if (event->kind == LS_EVENT_TOKEN) {
            c->tokens[c->n_tokens++] = event->token;
        }
        c->finish = event->kind == LS_EVENT_DONE ? event->finish : c->finish;
    }
    return c->finish != LS_FINISH_NONE;
}

/* Against whole masks, from a constraint that never pauses. */
static void check_reply(const rig *r, const client *c) {
    error_info err;
    constraint *rules = NULL;
    sampler *s = NULL;
    ledger *l = NULL;
    logit_row *row = NULL;
    const ls_request_options *o = &c->options;
    const sampler_options options = {
        o->sampling,           o->choice,  FAKE_VOCAB, N_PROMPT, o->biases, o->n_biases,
        (uint32_t[]){RIG_EOS}, .n_bans = 1};
    assert_ok(constraint_create(o, c->request->rules->token_index, &rules, &err));
    assert_ok(sampler_create(&options, &s, &err));
    assert_ok(ledger_create(c->tokens, N_PROMPT, N_PROMPT + N_REPLY, &l, &err));
    assert_ok(logit_row_create(r->parts.ex->n_vocab, &row, &err));
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    for (size_t n = N_PROMPT; n < N_PROMPT + N_REPLY; n++) {
        float logits[FAKE_VOCAB];
        fake_logits(c->tokens, n, logits);
        assert_ok(logit_row_load(row, logits, &err));
        constraint_look(rules, NULL, 0);
        logit_row_restrict(row, constraint_mask(rules));
        assert_int_equal(c->tokens[n], sampler_draw(s, l, row));
        constraint_follow(rules, &c->tokens[n], 1);
        ledger_append(l, c->tokens[n]);
    }
    logit_row_destroy(row);
    ledger_destroy(l);
    sampler_destroy(s);
    constraint_destroy(rules);
}

static uint64_t count_steps(client *const *clients, size_t n_clients) {
    uint64_t n_steps = 0;
    for (size_t i = 0; i < n_clients; i++) {
        n_steps += constraint_count_steps(clients[i]->request->constraint);
    }
    return n_steps;
}

TEST(test_costly_grammars_share_one_bounded_part_of_each_step) {
    rig *r = rig_create((rig_options){.max_parallel = 8});
    client *costly[5];
    for (uint32_t i = 0; i < COUNT_OF(costly); i++) {
        costly[i] = start_costly(r, i, 0);
    }
    client *other = client_create(r, 2, N_PROMPT, 500);
    other->options.max_draft_tokens = 0;
    client_start(other);
    engine_step(r->engine); /* here each has its first allowance */

    const uint64_t n_at_first = count_steps(costly, COUNT_OF(costly));
    for (size_t n_done = 0, n_steps = 1; n_done < COUNT_OF(costly); n_steps++) {
        const uint64_t n_before = count_steps(costly, COUNT_OF(costly));
        assert_true(engine_step(r->engine));
        if (n_steps > 2) {
            assert_in_range(count_steps(costly, COUNT_OF(costly)) - n_before, 0,
                            2 * MAX_STEPS_A_CALL);
        }
        client_read(other, SIZE_MAX, 0);
        assert_int_equal(other->n_tokens - N_PROMPT, size_min(n_steps + 1, 500));
        n_done = 0;
        for (size_t i = 0; i < COUNT_OF(costly); i++) {
            n_done += read_costly(costly[i]);
        }
    }
    assert_true(count_steps(costly, COUNT_OF(costly)) - n_at_first > 50 * MAX_STEPS_A_CALL);
    check_reply(r, costly[0]);
    check_reply(r, costly[4]);
    for (size_t i = 0; i < COUNT_OF(costly); i++) {
        client_destroy(costly[i]);
    }
    client_destroy(other);
    rig_destroy(r);
}

/* The older request fills the pool. Returns whether that paused the other in the middle of a draw.
 */
static bool run_in_a_small_pool(fake_kind kind, size_t n_older_prompt) {
    rig *r = rig_create(
        (rig_options){.context_tokens = 48,
                      .drafter = kind == FAKE_DENSE ? rig_lying_drafter() : rig_suffix_drafter(),
                      .fixed_draft_depth = true,
                      .kind = kind});
    client *older = client_create(r, 2, n_older_prompt, 15);
    older->options.max_draft_tokens = 0;
    client_start(older);
    client *costly = start_costly(r, 0, 8);
    bool was_paused = false;
    while (!read_costly(costly)) {
        assert_true(engine_step(r->engine));
        was_paused |= costly->request->is_drawing && costly->request->sequence == NULL;
    }
    client_finish(older);
    check_reply(r, costly);
    client_destroy(costly);
    client_destroy(older);
    rig_destroy(r);
    return was_paused;
}

TEST(test_drafts_and_pauses_do_not_change_a_costly_reply) {
    for (fake_kind kind = FAKE_DENSE; kind <= FAKE_RECURRENT; kind++) {
        size_t n_older_prompt = 30;
        while (!run_in_a_small_pool(kind, n_older_prompt)) {
            assert_true(--n_older_prompt > 24);
        }
    }
}

TEST(test_a_cancel_ends_an_unfinished_draw_in_one_step) {
    rig *r = rig_create((rig_options){0});
    client *costly = start_costly(r, 0, 8);
    for (size_t i = 0; i < 5 && !costly->request->is_drawing; i++) {
        engine_step(r->engine);
    }
    assert_true(costly->request->is_drawing);
    ls_request_cancel(costly->request);
    engine_step(r->engine);
    assert_true(read_costly(costly));
    assert_int_equal(costly->finish, LS_FINISH_CANCELLED);
    assert_false(engine_step(r->engine));
    client_destroy(costly);
    rig_destroy(r);
}

/* Slow sampling of any other kind: reading a row of logits takes time, but for the first item. */

enum { SLOW_ROW_NS = 40 * MILLISECOND_NS };

static const float *(*fake_logits_verb)(executor *ex, size_t item, size_t row);
static size_t n_slow_rows;

static const float *slow_logits(executor *ex, size_t item, size_t row) {
    n_slow_rows += item > 0;
    ((fake_executor *)ex)->now_ns += item > 0 ? SLOW_ROW_NS : 0;
    return fake_logits_verb(ex, item, row);
}

static size_t n_rows_until_stall;

static const float *stalling_logits(executor *ex, size_t item, size_t row) {
    ((fake_executor *)ex)->now_ns += n_rows_until_stall-- == 0 ? 1000 * MILLISECOND_NS : 0;
    return fake_logits_verb(ex, item, row);
}

static size_t count_drafts(size_t stalling_row) {
    rig *r = rig_create((rig_options){.drafter = rig_lying_drafter(), .fixed_draft_depth = true});
    executor_verbs verbs = *r->fake->base.verbs;
    fake_logits_verb = verbs.logits;
    verbs.logits = stalling_logits;
    r->fake->base.verbs = &verbs;
    n_rows_until_stall = stalling_row;
    client *c = client_start(client_create(r, 1, N_PROMPT, 30));
    client_finish(c);
    const size_t n_drafted = c->usage.n_drafted;
    client_destroy(c);
    rig_destroy(r);
    return n_drafted;
}

TEST(test_one_stall_while_sampling_cuts_no_draft) {
    const size_t n_wanted = count_drafts(SIZE_MAX);
    assert_true(n_wanted > 0);
    for (size_t row = 1; row < 20; row++) {
        assert_int_equal(count_drafts(row), n_wanted);
    }
}

TEST(test_slow_sampling_takes_turns_and_leaves_others_half_of_the_time) {
    rig *r = rig_create((rig_options){.drafter = rig_suffix_drafter(), .fixed_draft_depth = true});
    executor_verbs verbs = *r->fake->base.verbs;
    fake_logits_verb = verbs.logits;
    verbs.logits = slow_logits;
    r->fake->base.verbs = &verbs;
    r->fake->step_ns = 10 * MILLISECOND_NS;

    client *quick = client_create(r, 1, N_PROMPT, 600);
    quick->options.max_draft_tokens = 0;
    client_start(quick);
    client *slow[] = {client_create(r, 2, 60, 40), client_create(r, 3, 60, 40),
                      client_create(r, 4, 60, 0)};
    slow[2]->options.n_scored = 59;
    for (size_t i = 0; i < COUNT_OF(slow); i++) {
        client_start(slow[i]);
    }
    /* Until each has sampled once, nothing tells that it is slow. */
    while (slow[0]->request->sampling_ns == 0 || slow[1]->request->sampling_ns == 0) {
        engine_step(r->engine);
    }
    size_t n_all_rows = 0, n_steps = 0;
    for (; n_steps < 300; n_steps++) {
        n_slow_rows = 0;
        engine_step(r->engine);
        client_read(quick, SIZE_MAX, 0);
        assert_in_range(n_slow_rows, 0, 2);
        n_all_rows += n_slow_rows;
    }
    assert_in_range(n_all_rows, 40, n_steps * r->fake->step_ns / SLOW_ROW_NS + 2);
    for (size_t i = 0; i < COUNT_OF(slow); i++) {
        assert_true(slow[i]->request->last_turn > 20);
        client_finish(slow[i]);
        client_destroy(slow[i]);
    }
    client_destroy(quick);
    rig_destroy(r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_costly_grammars_share_one_bounded_part_of_each_step),
        cmocka_unit_test(test_drafts_and_pauses_do_not_change_a_costly_reply),
        cmocka_unit_test(test_a_cancel_ends_an_unfinished_draw_in_one_step),
        cmocka_unit_test(test_one_stall_while_sampling_cuts_no_draft),
        cmocka_unit_test(test_slow_sampling_takes_turns_and_leaves_others_half_of_the_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
