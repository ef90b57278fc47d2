/* test_constrained.c: grammars and the reasoning budget through the engine, with any drafter. */
#include "engine/rig.h"
#include "support/unit.h"

enum { MAX_REPLY = 200 };

typedef struct {
    ls_token tokens[MAX_REPLY];
    size_t n_tokens;
    char text[MAX_REPLY * RIG_MAX_PIECE_BYTES];
    ls_finish finish;
    ls_usage usage;
    ls_error error;
} reply;

static ls_text text(const char *bytes) {
    return (ls_text){bytes, strlen(bytes)};
}

/* Reasoning ends at "zz" or after 9 tokens, and the context is shifted many times. */
static reply generate(const rig *r, const char *gbnf, uint64_t seed, size_t max_drafts) {
    ls_request_options options;
    ls_request_options_init(r->engine, &options);
    options.prompt = (const ls_token[]){5, 6, 7};
    options.n_prompt = 3;
    options.max_tokens = MAX_REPLY;
    options.sampling.seed = seed;
    options.sampling.repeat_penalty = 1.1f;
    options.max_draft_tokens = max_drafts;
    options.context_shift = true;
    options.grammar = text(gbnf);
    options.reasoning_end = text("zz");
    options.starts_in_reasoning = options.has_reasoning_budget = true;
    options.reasoning_budget_tokens = 9;
    /* The fake model fails after these two. */
    options.biases = (const ls_logit_bias[]){{FAKE_NAN_TOKEN, -1e9f}, {FAKE_BREAKING_TOKEN, -1e9f}};
    options.n_biases = 2;

    reply out = {0};
    ls_request *request = NULL;
    assert_int_equal(ls_submit(r->engine, &options, &request, &out.error), LS_OK);
    while (out.finish == LS_FINISH_NONE) {
        const ls_event *event = engine_await_event(r->engine, request);
        if (event->kind == LS_EVENT_TOKEN) {
            out.tokens[out.n_tokens++] = event->token;
            strncat(out.text, event->text.bytes, event->text.n_bytes);
        } else if (event->kind == LS_EVENT_DONE) {
            out.finish = event->finish;
            out.usage = event->usage;
            strncat(out.error.message, event->message, sizeof out.error.message - 1);
        }
    }
    ls_request_release(request);
    return out;
}

static const char LIST[] = "root ::= (\"keyword\" [a-f]{1,3} (\"yes\" | \"no\")){8} \"end\"";

static void check_against_no_drafter(drafter *d) {
    rig *r =
        rig_create((rig_options){.context_tokens = 48, .drafter = d, .fixed_draft_depth = true});
    size_t n_accepted = 0;
    for (uint64_t seed = 0; seed < 10; seed++) {
        const reply wanted = generate(r, LIST, seed, 0), got = generate(r, LIST, seed, 8);
        assert_int_equal(wanted.finish, LS_FINISH_EOS);
        assert_true(wanted.usage.n_shifts > 0 && wanted.usage.n_drafted == 0);
        assert_non_null(strstr(wanted.text, "zzkeyword"));
        assert_true(str_ends_with(str_from(wanted.text), STR("end")));
        assert_memory_equal(got.tokens, wanted.tokens, sizeof got.tokens);
        n_accepted += got.usage.n_accepted;
    }
    assert_true(n_accepted > 0);
    rig_destroy(r);
}

TEST(test_drafts_do_not_change_a_constrained_reply) {
    check_against_no_drafter(NULL); /* what the grammar forces is still drafted */
    check_against_no_drafter(rig_suffix_drafter());
    check_against_no_drafter(rig_lying_drafter());
}

TEST(test_a_grammar_that_no_token_can_go_on_with_fails_only_its_request) {
    rig *r = rig_create((rig_options){0});
    const reply stuck = generate(r, "root ::= \"go\" <[2]> \"on\"", 1, 8);
    assert_int_equal(stuck.finish, LS_FINISH_ERROR);
    assert_int_equal(stuck.usage.n_generated, stuck.n_tokens);
    assert_non_null(strstr(stuck.error.message, "no token of the model spells"));
    assert_int_equal(generate(r, LIST, 1, 8).finish, LS_FINISH_EOS);
    rig_destroy(r);
}

/* It has "b" only inside longer tokens. */
TEST(test_branches_that_the_vocabulary_cannot_spell_are_never_entered) {
    rig *r = rig_create((rig_options){0});
    for (uint64_t seed = 0; seed < 10; seed++) {
        const reply got = generate(r, "root ::= [a-y] [!b] | \"z\"", seed, 8);
        assert_int_equal(got.finish, LS_FINISH_EOS);
    }
    rig_destroy(r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_drafts_do_not_change_a_constrained_reply),
        cmocka_unit_test(test_a_grammar_that_no_token_can_go_on_with_fails_only_its_request),
        cmocka_unit_test(test_branches_that_the_vocabulary_cannot_spell_are_never_entered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
