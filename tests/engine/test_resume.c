/* Where requests resume and what they report, on models with and without checkpoints; and shifts
 * of a full context. Every reply is compared with a cold run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/rig.h"
#include "sample/sampler.h"
#include "sim/disk.h"
#include "sim/request.h"
#include "support/unit.h"

enum { CONTEXT = 1024, N_TEXTS = 3, MESSAGE_TOKENS = 50, OTHER_WORD = 63 };

static sim_model fake_model;
/* Each has a message every MESSAGE_TOKENS, and no two begin alike. */
static ls_token texts[N_TEXTS][CONTEXT];

static machine_options options_for(fake_kind kind) {
    return (machine_options){.kind = kind,
                             .context_tokens = CONTEXT,
                             .batch_tokens = 64,
                             .max_parallel = 4,
                             .max_checkpoints = 128,
                             .n_affordable = 128};
}

static sim_request *submit(machine *m, sim_request *c) {
    assert_int_equal(sim_request_submit(c, m), LS_OK);
    return c;
}

static ls_usage finish(machine *m, sim_request *c) {
    sim_request_finish(c, m);
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    sim_request_compare(c, m);
    const ls_usage usage = c->usage;
    sim_request_destroy(c);
    return usage;
}

/* The token at `edited`, if the prompt has one there, is not the text's. */
static sim_request *create_edited(machine *m, size_t text, size_t n_prompt, size_t edited) {
    sim_request *c = sim_request_create(m, texts[text], n_prompt, 1);
    if (edited < n_prompt) {
        c->tokens[edited] = OTHER_WORD;
    }
    return c;
}

static ls_usage ask_edited(machine *m, size_t text, size_t n_prompt, size_t edited) {
    return finish(m, submit(m, create_edited(m, text, n_prompt, edited)));
}

static ls_usage ask(machine *m, size_t text, size_t n_prompt) {
    return ask_edited(m, text, n_prompt, SIZE_MAX);
}

#define assert_usage(usage, reused, shared, reason, served_by)                                     \
    do {                                                                                           \
        const ls_usage got = (usage);                                                              \
        assert_int_equal(got.n_reused, reused);                                                    \
        assert_int_equal(got.n_shared, shared);                                                    \
        assert_string_equal(ls_miss_name(got.miss), reason);                                       \
        assert_string_equal(ls_tier_name(got.tier), served_by);                                    \
    } while (0)

static const fake_executor *fake_of(const machine *m) {
    return (const fake_executor *)m->parts.ex;
}

TEST(test_each_miss_has_its_reason) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    assert_usage(ask(m, 0, 200), 0, 0, "nothing_cached", "none");
    assert_usage(ask(m, 0, 200), 199, 200, "none", "memory");
    assert_usage(ask(m, 0, 300), 200, 200, "extends", "memory");
    assert_usage(ask_edited(m, 0, 300, 120), 120, 120, "diverges", "memory");
    sim_request *c = sim_request_create(m, texts[0], 300, 1);
    c->options.max_reused_tokens = 10;
    assert_usage(finish(m, submit(m, c)), 10, 300, "reuse_off", "memory");
    ask(m, 1, CONTEXT - 1);
    ask(m, 2, CONTEXT - 1);
    assert_usage(ask(m, 1, 300), 0, 0, "evicted", "none");
    machine_stop(m);
}

TEST(test_a_hit_resumes_at_the_last_checkpoint_of_the_shared_part) {
    for (fake_kind kind = FAKE_RECURRENT; kind < FAKE_KIND_COUNT; kind++) {
        machine *m = machine_start(&fake_model, options_for(kind));
        ask(m, 0, 303);
        assert_usage(ask(m, 0, 303), 302, 303, "none", "memory");
        assert_usage(ask_edited(m, 0, 310, 301), 300, 301, "no_checkpoint", "memory");
        assert_usage(ask_edited(m, 0, 220, 200), 200, 200, "diverges", "memory");
        assert_usage(ask_edited(m, 0, 220, 199), 150, 199, "no_checkpoint", "memory");
        sim_request *c = sim_request_create(m, texts[0], 220, 1);
        c->tokens[199] = OTHER_WORD + 1; /* where the last prompt left the tree */
        assert_usage(finish(m, submit(m, c)), 199, 199, "diverges", "memory");
        machine_stop(m);
    }
}

TEST(test_a_reply_and_a_cancelled_prompt_are_resumed_at_their_ends) {
    machine *m = machine_start(&fake_model, options_for(FAKE_RECURRENT));
    sim_request *first = submit(m, sim_request_create(m, texts[0], 103, 200));
    sim_request_finish(first, m);
    assert_int_equal(finish(m, submit(m, sim_request_create(m, first->tokens, 303, 1))).n_reused,
                     302);
    first->tokens[290] = OTHER_WORD;
    assert_int_equal(finish(m, submit(m, sim_request_create(m, first->tokens, 303, 1))).n_reused,
                     231);
    sim_request_destroy(first);

    sim_request *cancelled = sim_request_create(m, texts[1], 400, 1);
    cancelled->options.n_turn_starts = 0;
    submit(m, cancelled);
    machine_step(m);
    sim_request_destroy(cancelled);
    assert_int_equal(ask(m, 1, 400).n_reused, 64);
    machine_stop(m);
}

TEST(test_without_checkpoints_nothing_is_reused_and_no_step_is_cut) {
    machine_options options = options_for(FAKE_RECURRENT);
    options.max_checkpoints = 0;
    machine *m = machine_start(&fake_model, options);
    ask(m, 0, 256);
    assert_int_equal(m->n_steps, 4);
    assert_usage(ask(m, 0, 256), 0, 256, "no_checkpoint", "none");
    machine_stop(m);
}

TEST(test_requests_that_arrive_together_compute_their_common_prefix_once) {
    machine *m = machine_start(&fake_model, options_for(FAKE_RECURRENT));
    sim_request *calls[] = {
        submit(m, create_edited(m, 0, 240, SIZE_MAX)), submit(m, create_edited(m, 0, 240, 187)),
        submit(m, create_edited(m, 0, 240, 140)), submit(m, create_edited(m, 0, 240, SIZE_MAX))};
    const size_t n_reused[] = {0, 187, 140, 239};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        assert_int_equal(finish(m, calls[i]).n_reused, n_reused[i]);
    }
    machine_stop(m);
}

TEST(test_side_requests_leave_a_conversation_its_place_among_four_checkpoints) {
    machine_options options = options_for(FAKE_RECURRENT);
    options.max_parallel = 1;
    options.max_checkpoints = 4;
    machine *m = machine_start(&fake_model, options);
    ask(m, 0, 303);
    for (size_t n_prompt = 403; n_prompt < 700; n_prompt += 100) {
        ask_edited(m, 1, 53, n_prompt / 100);
        ask_edited(m, 2, 53, n_prompt / 100);
        assert_in_range(ask(m, 0, n_prompt).n_reused, n_prompt - 103, n_prompt - 100);
    }
    machine_stop(m);
}

TEST(test_a_checkpoint_of_more_worth_makes_way_only_if_the_ram_tier_keeps_it) {
    for (size_t has_ram = 0; has_ram < 2; has_ram++) {
        machine_options options = options_for(FAKE_RECURRENT);
        options.n_affordable = 1;
        options.ram_contexts = 100 * (double)has_ram;
        machine *m = machine_start(&fake_model, options);
        ask(m, 0, 603);
        ask(m, 0, 703);
        ask(m, 1, 53);
        assert_int_equal(ask(m, 1, 55).n_reused, has_ram * 50);
        assert_int_equal(ask(m, 0, 803).n_reused, 700);
        machine_stop(m);
    }
}

TEST(test_a_tail_past_the_last_checkpoint_is_evicted_before_an_older_branch) {
    machine *m = machine_start(&fake_model, options_for(FAKE_RECURRENT));
    executor *ex = m->parts.ex;
    prefix_tree *tree = NULL;
    error_info err;
    assert_ok(prefix_tree_create(ex, 4, NULL, &tree, &err));
    for (size_t text = 0; text < 2; text++) {
        exec_sequence *sequence = NULL;
        assert_ok(ex->verbs->sequence_create(ex, &sequence, &err));
        assert_true(fake_feed((fake_executor *)ex, sequence, texts[text], (ledger_range){0, 40}));
        prefix_tree_checkpoint(tree, sequence, (ledger_key){texts[text], 0},
                               (checkpoint_place){40, PLACE_END},
                               prefix_tree_begin_turn(tree, (ledger_key){texts[text], 0}, 0));
        assert_true(fake_feed((fake_executor *)ex, sequence, texts[text], (ledger_range){40, 60}));
        prefix_tree_insert(tree, sequence, (ledger_key){texts[text], 0}, text == 1 ? 60 : 40);
        ex->verbs->sequence_destroy(ex, sequence);
    }
    assert_true(prefix_tree_evict(tree, 1, prefix_tree_now(tree)));
    assert_int_equal(prefix_tree_match(tree, (ledger_key){texts[0], 0}, 60).n_usable, 40);
    assert_int_equal(prefix_tree_match(tree, (ledger_key){texts[1], 0}, 60).n_shared, 40);
    assert_true(prefix_tree_evict(tree, 1, prefix_tree_now(tree)));
    assert_int_equal(prefix_tree_match(tree, (ledger_key){texts[0], 0}, 60).n_shared, 0);
    prefix_tree_destroy(tree);
    machine_stop(m);
}

TEST(test_a_paused_request_computes_nothing_twice_with_a_ram_tier) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        machine_options options = options_for(kind);
        options.ram_contexts = 100;
        machine *m = machine_start(&fake_model, options);
        sim_request *older = submit(m, sim_request_create(m, texts[0], 600, 200));
        sim_request *younger = submit(m, sim_request_create(m, texts[1], 300, 200));
        finish(m, older);
        finish(m, younger);
        assert_int_equal(fake_of(m)->n_rows_run, 799 + 499);
        machine_stop(m);
    }
}

TEST(test_an_evicted_conversation_comes_back_from_ram) {
    for (fake_kind kind = FAKE_DENSE; kind <= FAKE_RECURRENT; kind++) {
        machine_options options = options_for(kind);
        options.ram_contexts = 100;
        machine *m = machine_start(&fake_model, options);
        ask(m, 0, 503);
        ask(m, 1, 603);
        assert_usage(ask(m, 0, 603), 503, 503, "extends", "ram");
        assert_in_range(fake_of(m)->n_imported_entries, 50, 502); /* the tree had its head */
        machine_stop(m);
    }
}

TEST(test_a_turn_is_on_disk_once_the_engine_is_idle_or_closed) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        char folder[] = "/tmp/lockstep-resume-XXXXXX";
        assert_non_null(mkdtemp(folder));
        machine_options options = options_for(kind);
        options.folder = folder;
        options.disk_contexts = 100;
        machine *first = machine_start(&fake_model, options);
        ask(first, 0, 303);
        while (machine_step(first)) {
        }
        assert_true(tiers_measure(first->parts.tiers).disk_bytes > 0);
        ask(first, 1, 303);
        machine_stop(first);

        machine *m = machine_start(&fake_model, options);
        assert_usage(ask(m, 0, 303), 302, 303, "none", "disk");
        assert_usage(ask_edited(m, 1, 350, 301), kind == FAKE_DENSE ? 301 : 300, 301,
                     kind == FAKE_DENSE ? "diverges" : "no_checkpoint", "disk");
        machine_stop(m);

        m = machine_start(&fake_model, options);
        disk_remove(folder);
        assert_usage(ask(m, 0, 303), 0, 303, "evicted", "none");
        machine_stop(m);
        disk_remove(folder);
    }
}

TEST(test_a_turn_reaches_the_disk_on_a_server_that_is_never_idle) {
    char folder[] = "/tmp/lockstep-resume-XXXXXX";
    assert_non_null(mkdtemp(folder));
    machine_options options = options_for(FAKE_RECURRENT);
    options.folder = folder;
    options.disk_contexts = 100;
    machine *m = machine_start(&fake_model, options);
    sim_request *busy = submit(m, sim_request_create(m, texts[1], 10, 200));
    ask(m, 0, 303);
    assert_true(machine_step(m));
    assert_int_equal(tiers_measure(m->parts.tiers).disk_bytes, 0);
    m->now_ns += 10000000000;
    assert_true(machine_step(m));
    assert_true(tiers_measure(m->parts.tiers).disk_bytes > 0);
    finish(m, busy);
    machine_stop(m);
    disk_remove(folder);
}

TEST(test_the_debug_log_shows_both_sides_of_a_divergence) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    const ls_token cached[] = {SIM_TURN_START, 7, 4, 11, 15};
    const ls_token prompt[] = {SIM_TURN_START, 7, 4, 17, 4};
    finish(m, submit(m, sim_request_create(m, cached, COUNT_OF(cached), 1)));
    sim_request *c = submit(m, sim_request_create(m, prompt, COUNT_OF(prompt), 1));
    FILE *log = tmpfile();
    const int saved = dup(STDERR_FILENO);
    assert_true(log != NULL && saved >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
    log_set_level(LOG_DEBUG);
    sim_request_finish(c, m);
    log_set_level(LOG_WARNING);
    assert_true(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0);
    char line[512] = "";
    assert_true(fseek(log, 0, SEEK_SET) == 0 && fgets(line, sizeof line, log) != NULL);
    assert_non_null(strstr(line, "reused 3 of 5 tokens (diverges); the prompt leaves the cache at "
                                 "3, after \"<s>he\": cached \"lp\", prompt \"re\""));
    fclose(log);
    sim_request_destroy(c);
    machine_stop(m);
}

TEST(test_a_conversation_keeps_its_slot_and_a_request_may_name_one) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    assert_int_equal(ask(m, 0, 100).slot, 0);
    assert_int_equal(ask(m, 1, 100).slot, 1);
    assert_int_equal(ask(m, 0, 150).slot, 0);
    sim_request *c = sim_request_create(m, texts[1], 150, 1);
    c->options.slot = 4;
    assert_int_equal(sim_request_submit(c, m), LS_ERROR_INPUT);
    assert_non_null(strstr(c->error.message, "the slot is 4"));
    c->options.slot = 3;
    assert_int_equal(finish(m, submit(m, c)).slot, 3);
    machine_stop(m);
}

/* The token at `index` in a reply, from a new sampler and the logits of `seen` alone. */
static ls_token draw_after(const sim_request *c, const ls_token *seen, size_t n_seen,
                           size_t index) {
    static const uint32_t ENDS[] = {RIG_EOS};
    const sampler_options options = {.settings = c->options.sampling,
                                     .n_vocab = FAKE_VOCAB,
                                     .n_prompt = n_seen - index, /* may wrap, and wraps back */
                                     .bans = ENDS,
                                     .n_bans = COUNT_OF(ENDS)};
    float logits[FAKE_VOCAB];
    fake_logits(seen, n_seen, logits);
    logit_row *row = NULL;
    sampler *s = NULL;
    ledger *l = NULL;
    error_info err;
    assert_ok(logit_row_create(FAKE_VOCAB, &row, &err));
    assert_ok(logit_row_load(row, logits, &err));
    assert_ok(sampler_create(&options, &s, &err));
    assert_ok(ledger_create(seen, n_seen, n_seen, &l, &err));
    const ls_token token = sampler_draw(s, l, row);
    ledger_destroy(l);
    sampler_destroy(s);
    logit_row_destroy(row);
    return token;
}

static void assert_shifted(const sim_request *c, size_t n_context, size_t n_kept) {
    ls_token seen[CONTEXT];
    size_t n_seen = c->options.n_prompt;
    size_t n_shifts = 0;
    memcpy(seen, c->tokens, n_seen * sizeof *seen);
    for (size_t i = 0; i < c->options.max_tokens; i++) {
        if (n_seen == n_context) {
            const size_t n_dropped = (n_seen - n_kept) / 2;
            n_seen -= n_dropped;
            memmove(seen + n_kept, seen + n_kept + n_dropped, (n_seen - n_kept) * sizeof *seen);
            n_shifts++;
        }
        seen[n_seen] = draw_after(c, seen, n_seen, i);
        assert_int_equal(c->tokens[c->options.n_prompt + i], seen[n_seen++]);
    }
    assert_true(n_shifts > 2);
    assert_int_equal(c->usage.n_shifts, n_shifts);
}

TEST(test_a_shift_keeps_the_head_and_the_later_half_of_the_rest) {
    const struct { size_t asked, kept; } keeps[] = {{0, 1}, {10, 10}, {SIZE_MAX, 40}, {500, 96}};
    for (size_t i = 0; i < COUNT_OF(keeps) * FAKE_KIND_COUNT * 2; i++) {
        machine_options options = options_for(i / 2 % FAKE_KIND_COUNT);
        options.context_tokens = 100;
        options.learned = i % 2 ? rig_lying_drafter() : NULL;
        options.fixed_draft_depth = true;
        machine *m = machine_start(&fake_model, options);
        sim_request *c = sim_request_create(m, texts[0], 40, 300);
        c->options.context_shift = true;
        c->options.n_keep = keeps[i / 2 / FAKE_KIND_COUNT].asked;
        c->options.sampling.repeat_penalty = 1.2f;
        c->options.sampling.repeat_last_n = 70;
        log_set_level(LOG_ERROR);
        sim_request_finish(submit(m, c), m);
        log_set_level(LOG_WARNING);
        assert_int_equal(c->finish, LS_FINISH_LENGTH);
        assert_int_equal(c->usage.n_accepted > 0, i % 2);
        assert_shifted(c, 100, keeps[i / 2 / FAKE_KIND_COUNT].kept);
        sim_request_destroy(c);
        machine_stop(m);
    }
}

int main(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i < (size_t)N_TEXTS * CONTEXT; i++) {
        const ls_token word = (ls_token)(3 + unit_random_below(&seed, 60));
        texts[i / CONTEXT][i % CONTEXT] = i % CONTEXT % MESSAGE_TOKENS ? word : SIM_TURN_START;
    }
    texts[1][0] = 5;
    texts[2][0] = 6;
    fake_model = sim_model_open(NULL, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_miss_has_its_reason),
        cmocka_unit_test(test_a_hit_resumes_at_the_last_checkpoint_of_the_shared_part),
        cmocka_unit_test(test_a_reply_and_a_cancelled_prompt_are_resumed_at_their_ends),
        cmocka_unit_test(test_without_checkpoints_nothing_is_reused_and_no_step_is_cut),
        cmocka_unit_test(test_requests_that_arrive_together_compute_their_common_prefix_once),
        cmocka_unit_test(test_side_requests_leave_a_conversation_its_place_among_four_checkpoints),
        cmocka_unit_test(test_a_checkpoint_of_more_worth_makes_way_only_if_the_ram_tier_keeps_it),
        cmocka_unit_test(test_a_tail_past_the_last_checkpoint_is_evicted_before_an_older_branch),
        cmocka_unit_test(test_a_paused_request_computes_nothing_twice_with_a_ram_tier),
        cmocka_unit_test(test_an_evicted_conversation_comes_back_from_ram),
        cmocka_unit_test(test_a_turn_is_on_disk_once_the_engine_is_idle_or_closed),
        cmocka_unit_test(test_a_turn_reaches_the_disk_on_a_server_that_is_never_idle),
        cmocka_unit_test(test_the_debug_log_shows_both_sides_of_a_divergence),
        cmocka_unit_test(test_a_conversation_keeps_its_slot_and_a_request_may_name_one),
        cmocka_unit_test(test_a_shift_keeps_the_head_and_the_later_half_of_the_rest),
    };
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    sim_model_close(&fake_model);
    return n_failed;
}
