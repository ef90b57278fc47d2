/* test_constraint.c: masks, the phases of a reply and forced tokens, on a made-up vocabulary. */
#include <math.h>

#include "base/json.h"
#include "base/mem.h"
#include "grammar/schema/schema.h"
#include "sample/constraint.h"
#include "sample/sampler.h"
#include "sample/settings.h"
#include "support/unit.h"

enum { EOS = 2, THINK, END_THINK, CALL, FIRST_BYTE, FIRST_WORD = FIRST_BYTE + 256 };
enum { N_TOKENS = 3000, N_VOCAB = N_TOKENS + 70, MAX_REPLY = 64 };

static const char *const CONTROLS[] = {"<unk>", "<s>", "</s>", "<think>", "</think>", "<call>"};
static const char *const WORDS[] = {"colour", "\":", "=x", "=7", "!no", "!yes"};

static arena *mem;
static tokenizer *tok;
static token_index *vocabulary;

static const char *random_word(uint64_t *seed) {
    static const char *const PARTS[] = {"a",  "b",  "c", "z",       "\xE2\x96\x81", "Q",
                                        "7",  ".",  "é", "語",      "🙂",         "\"",
                                        "\\", "\n", "<", "\xE8\xAA"};
    const size_t n_kinds = 1 + unit_random_below(seed, COUNT_OF(PARTS));
    const char *word = "";
    for (size_t n = 1 + unit_random_below(seed, 1 + unit_random_below(seed, 22)); n > 0; n--) {
        word = arena_printf(mem, "%s%s", word, PARTS[unit_random_below(seed, n_kinds)]);
    }
    return word;
}

static int set_up(__attribute__((unused)) void **state) {
    mem = arena_create();
    const value metadata = value_dict_create(mem), tokens = value_list_create(mem);
    const value types = value_list_create(mem), scores = value_list_create(mem);
    uint64_t seed = 1;
    for (size_t id = 0; id < N_TOKENS; id++) {
        const char *piece = id < FIRST_BYTE   ? CONTROLS[id]
                            : id < FIRST_WORD ? arena_printf(mem, "<0x%02zX>", id - FIRST_BYTE)
                            : id < FIRST_WORD + COUNT_OF(WORDS) ? WORDS[id - FIRST_WORD]
                                                                : random_word(&seed);
        value_push(mem, tokens, value_text(piece));
        value_push(mem, types, value_int(id < FIRST_BYTE ? 3 : id < FIRST_WORD ? 6 : 1));
        value_push(mem, scores, value_float(0));
    }
    value_set(mem, metadata, "tokenizer.ggml.model", value_text("llama"));
    value_set(mem, metadata, "tokenizer.ggml.add_space_prefix", value_bool(false));
    value_set(mem, metadata, "tokenizer.ggml.tokens", tokens);
    value_set(mem, metadata, "tokenizer.ggml.token_type", types);
    value_set(mem, metadata, "tokenizer.ggml.scores", scores);
    error_info err;
    assert_ok(tokenizer_create(metadata, &tok, &err));
    assert_ok(token_index_create(tok, N_VOCAB, &vocabulary, &err));
    return 0;
}

static int tear_down(__attribute__((unused)) void **state) {
    token_index_destroy(vocabulary);
    tokenizer_destroy(tok);
    arena_destroy(mem);
    return 0;
}

static ls_text text(const char *bytes) {
    return (ls_text){bytes, strlen(bytes)};
}

static constraint *create(ls_request_options options) {
    error_info err;
    constraint *c = NULL;
    assert_ok(constraint_create(&options, vocabulary, &c, &err));
    return c;
}

static ls_request_options thinking(const char *gbnf) {
    return (ls_request_options){.grammar = text(gbnf),
                                .reasoning_start = text("<think>"),
                                .reasoning_end = text("</think>")};
}

static uint32_t byte(char c) {
    return FIRST_BYTE + (uint8_t)c;
}

static uint32_t word(const char *piece) {
    return token_index_longest(vocabulary, str_from(piece));
}

static bool has(const uint64_t *mask, uint32_t token) {
    return mask == NULL || (mask[token / 64] >> token % 64 & 1) != 0;
}

static bool allows(constraint *c, uint32_t token) {
    constraint_look(c, NULL, 0);
    return has(constraint_mask(c), token) && constraint_confirm(c, token);
}

static void follow(constraint *c, uint32_t token) {
    assert_true(allows(c, token));
    constraint_follow(c, &token, 1);
}

static void follow_bytes(constraint *c, const char *bytes) {
    for (; *bytes != '\0'; bytes++) {
        follow(c, byte(*bytes));
    }
}

/* Along a random reply, which must never be left without a token. */
static void check_masks(const char *gbnf, size_t n_steps, uint64_t seed) {
    constraint *c = create((ls_request_options){.grammar = text(gbnf)});
    mem_forbid(true);
    for (uint32_t token = 0; n_steps > 0 && token != EOS; n_steps--) {
        uint64_t mask[N_VOCAB / 64 + 1];
        uint32_t allowed[N_VOCAB];
        size_t n_allowed = 0;
        constraint_look(c, NULL, 0);
        memcpy(mask, constraint_mask(c), vocabulary->n_words * sizeof *mask);
        for (uint32_t t = 0; t < N_VOCAB; t++) {
            assert_int_equal(has(mask, t), constraint_look(c, &t, 1));
            allowed[n_allowed] = t;
            n_allowed += has(mask, t);
        }
        assert_true(n_allowed > 0);
        token = allowed[unit_random_below(&seed, n_allowed)];
        constraint_follow(c, &token, 1);
    }
    mem_forbid(false);
    constraint_destroy(c);
}

TEST(test_masks_equal_trying_each_token) {
    strbuf json = {0};
    error_info err;
    assert_ok(schema_write_grammar(&json, value_bool(true), &err));
    const char *const grammars[] = {
        json.ptr,
        "root ::= [^\"\\\\\\n]{5,40} \"\\\"\" [a-z ]{0,19} \".\" [a-zA-Z]{3,} \"7\"",
        "root ::= ([a-z]+ \" \")* [^a]{9} [\\u8000-\\u8AFF]+",
        "root ::= ([^é]{2} | \"é\" .{1,17}){4}",
        "root ::= (!<[3,300-2000]> | \"ab\"){3} <[60-130,2900-9000]> .* <think> </s>",
        "root ::= x x\nx ::= \"a\" x \"b\" | \"a\" x \"c\" | \"a\" [^ab]? | \"z\" root",
    };
    for (size_t i = 0; i < COUNT_OF(grammars); i++) {
        for (uint64_t seed = 0; seed < 2; seed++) {
            check_masks(grammars[i], 25, seed);
        }
    }
    strbuf_free(&json);
}

/* Nearly every node of the vocabulary's trie is a state of its own here, with many items. */
static const char *crowding_grammar(void) {
    const char *gbnf =
        "root ::= c* ([a7é\\n] c{30} | [bQ é] c{31} | [c.語\\n ] c{32} | [z🙂.7Q] c{33})\n"
        "c ::= [^<]";
    for (size_t i = 0; i < 30; i++) {
        gbnf = arena_printf(mem, "%s | [^<]", gbnf);
    }
    return gbnf;
}

TEST(test_masks_are_exact_when_states_do_not_fit) {
    check_masks(crowding_grammar(), 1, 1);
}

/* Repeats a call, each time with a small allowance, until it does not pause. */
#define IN_PARTS(c, n_steps, n_pauses, call)                                                       \
    do {                                                                                           \
        constraint_allow(c, n_steps);                                                              \
        call;                                                                                      \
    } while (constraint_is_paused(c) && ++(n_pauses))

static void check_pauses(ls_request_options options, uint64_t n_steps, size_t n_tokens) {
    constraint *whole = create(options), *parts = create(options);
    size_t n_pauses = 0;
    uint64_t seed = 1;
    mem_forbid(true);
    for (uint32_t token = 0; n_tokens > 0 && token != EOS; n_tokens--) {
        /* Work that is begun and left changes nothing. */
        const uint32_t draft = (uint32_t)unit_random_below(&seed, N_TOKENS);
        constraint_allow(parts, n_steps);
        constraint_look(parts, &draft, 1);
        constraint_mask(parts);

        constraint_look(whole, NULL, 0);
        constraint_look(parts, NULL, 0);
        bool is_allowed = false;
        for (uint32_t t = draft; constraint_is_in_grammar(whole) && t < draft + 20; t++) {
            IN_PARTS(parts, n_steps, n_pauses, is_allowed = constraint_try(parts, t));
            assert_int_equal(is_allowed, constraint_try(whole, t));
        }
        do {
            const uint64_t *wanted = constraint_mask(whole), *mask = NULL;
            IN_PARTS(parts, n_steps, n_pauses, mask = constraint_mask(parts));
            for (uint32_t t = 0; t < N_VOCAB; t++) {
                assert_int_equal(has(mask, t), has(wanted, t));
            }
            do {
                token = (uint32_t)unit_random_below(&seed, N_TOKENS);
            } while (!has(wanted, token));
            IN_PARTS(parts, n_steps, n_pauses, is_allowed = constraint_confirm(parts, token));
            assert_int_equal(is_allowed, constraint_confirm(whole, token));
        } while (!is_allowed);
        constraint_follow(whole, &token, 1);
        IN_PARTS(parts, n_steps, n_pauses, constraint_follow(parts, &token, 1));
    }
    mem_forbid(false);
    assert_true(n_pauses > 0);
    constraint_destroy(whole);
    constraint_destroy(parts);
}

TEST(test_work_that_pauses_gives_the_same_answers) {
    const char *const grammars[] = {
        "root ::= ([a-z]+ \" \")* [^a]{9} [\\u8000-\\u8AFF]+",
        "root ::= (!<[3,300-2000]> | \"ab\"){3} <[60-130,2900-9000]> .{0,20} <think> </s>",
        "root ::= x x\nx ::= \"a\" x \"b\" | \"a\" x \"c\" | \"a\" [^ab]? | \"z\" root",
    };
    const ls_text triggers[] = {text("cab"), text("ab"), text("bc"), text("zz")};
    for (uint64_t n_steps = 0; n_steps < 20; n_steps += 9) {
        for (size_t i = 0; i < COUNT_OF(grammars); i++) {
            check_pauses(thinking(grammars[i]), n_steps, 20);
        }
        ls_request_options lazy = thinking("root ::= \"ca\" \"x\" | (\"ab\" | \"zz\") [^a]{50} .*");
        lazy.grammar_triggers = triggers;
        lazy.n_grammar_triggers = COUNT_OF(triggers);
        check_pauses(lazy, n_steps, 40);
    }
    check_pauses((ls_request_options){.grammar = text(crowding_grammar())}, 1000, 1);
}

TEST(test_a_long_reply_outlives_the_automatons_memory) {
    constraint *c =
        create((ls_request_options){.grammar = text("root ::= \"(\" [a-z]{70000} \")\"")});
    const uint32_t letter = byte('a');
    follow(c, byte('('));
    for (size_t i = 0; i < 69999; i++) {
        constraint_follow(c, &letter, 1);
    }
    assert_false(allows(c, byte(')')));
    follow_bytes(c, "a)");
    assert_true(allows(c, EOS));
    constraint_destroy(c);
}

TEST(test_nesting_past_the_limit_is_explained) {
    constraint *c = create((ls_request_options){.grammar = text("root ::= \"(\" root? \")\"")});
    static uint32_t opens[140000];
    for (size_t i = 0; i < COUNT_OF(opens); i++) {
        opens[i] = byte('(');
    }
    constraint_follow(c, opens, COUNT_OF(opens));
    assert_false(allows(c, byte(')')));
    error_info err;
    constraint_explain(c, &err);
    assert_non_null(strstr(err.message, "131072 open rules"));
    constraint_destroy(c);
}

TEST(test_the_grammar_begins_after_reasoning) {
    constraint *c = create(thinking("root ::= \"yes\""));
    assert_true(allows(c, byte('y')));
    assert_false(allows(c, byte('n')));
    follow(c, THINK);
    follow_bytes(c, "no");
    assert_false(allows(c, EOS));
    follow(c, END_THINK);
    assert_false(allows(c, THINK) || allows(c, byte('n')) || allows(c, EOS));
    follow_bytes(c, "yes");
    assert_true(allows(c, EOS));
    constraint_destroy(c);
}

TEST(test_the_start_marker_may_share_its_beginning_with_the_grammar) {
    ls_request_options options = thinking("root ::= <call> \"f\"");
    options.reasoning_start = text("<call>t");
    options.reasoning_end = text("!");
    constraint *c = create(options);
    follow(c, CALL);
    assert_true(allows(c, byte('f')));
    assert_false(allows(c, byte('x')));
    follow_bytes(c, "tx!");
    assert_false(allows(c, byte('f')));
    follow(c, CALL);
    assert_false(allows(c, byte('t')));
    constraint_destroy(c);
}

TEST(test_text_past_a_marker_in_one_token_must_match) {
    ls_request_options options = thinking("root ::= \"yes\"");
    options.reasoning_end = text("!");
    options.starts_in_reasoning = true;
    constraint *c = create(options);
    assert_false(allows(c, word("!no")));
    assert_false(has(constraint_mask(c), word("!no")));
    follow(c, word("!yes"));
    assert_true(allows(c, EOS));
    constraint_destroy(c);
}

TEST(test_a_lazy_grammar_starts_at_a_trigger_outside_reasoning) {
    const ls_text triggers[] = {text("<call>"), text("<f=")};
    ls_request_options options = thinking("root ::= <call> \"a\" | \"<f=\" [0-9]");
    options.grammar_triggers = triggers;
    options.n_grammar_triggers = COUNT_OF(triggers);
    constraint *c = create(options);
    follow(c, THINK);
    follow(c, CALL);
    follow(c, END_THINK);
    follow_bytes(c, "<call> is only spelled");
    assert_true(allows(c, EOS));
    assert_int_equal(constraint_look(c, (uint32_t[]){CALL, byte('a'), byte('a')}, 3), 2);
    for (size_t i = 0; i < 600; i++) {
        follow_bytes(c, "<f");
        assert_false(allows(c, word("=x")));
    }
    follow(c, word("=7"));
    assert_false(allows(c, byte('7')));
    assert_true(allows(c, EOS));
    constraint_destroy(c);
}

static void assert_forced(constraint *c, const uint32_t *wanted, size_t n_wanted) {
    uint32_t tokens[MAX_REPLY];
    constraint_look(c, NULL, 0);
    assert_int_equal(constraint_forced(c, MAX_REPLY, tokens), n_wanted);
    assert_memory_equal(tokens, wanted, n_wanted * sizeof *tokens);
}

TEST(test_the_budget_forces_the_message_and_the_end_marker) {
    ls_request_options options = thinking("");
    options.has_reasoning_budget = true;
    options.reasoning_budget_tokens = 3;
    options.reasoning_budget_message = text("?");
    constraint *c = create(options);
    follow_bytes(c, "free");
    follow(c, THINK);
    follow_bytes(c, "ab\xC3");
    assert_forced(c, (uint32_t[]){0}, 0);
    follow_bytes(c, "\xA9");
    assert_forced(c, (uint32_t[]){byte('?'), END_THINK}, 2);
    assert_false(allows(c, END_THINK) || allows(c, EOS));
    follow_bytes(c, "?");
    follow(c, END_THINK);
    follow_bytes(c, "free");
    follow(c, THINK);
    assert_forced(c, (uint32_t[]){byte('?'), END_THINK}, 2);
    constraint_destroy(c);
}

TEST(test_forced_tokens_are_the_longest_and_stop_at_a_choice) {
    constraint *c = create(thinking("root ::= [xy] <call> \"colour\\\":\" [xy] \"colour,\" [xy]"));
    assert_forced(c, (uint32_t[]){0}, 0);
    follow_bytes(c, "x");
    assert_forced(c, (uint32_t[]){CALL, word("colour"), word("\":")}, 3);
    follow(c, CALL);
    follow_bytes(c, "colour\":y");
    assert_forced(c, (uint32_t[]){word("colour")}, 1);
    constraint_destroy(c);
}

/* The first token under a grammar, from logits that fall with the id. */
static uint32_t draw(const char *gbnf, const ls_logit_bias *biases, size_t n_biases) {
    static float logits[N_VOCAB];
    for (size_t i = 0; i < N_VOCAB; i++) {
        logits[i] = -(float)i;
    }
    error_info err;
    sampler_options options = {
        .settings = sampling_defaults((value){0}),
        .n_vocab = N_VOCAB,
        .n_prompt = 1,
        .biases = biases,
        .n_biases = n_biases,
        .constraint = create((ls_request_options){.grammar = text(gbnf)}),
    };
    options.settings.top_k = 1;
    sampler *s = NULL;
    ledger *l = NULL;
    logit_row *row = NULL;
    float confidence = 0;
    assert_ok(sampler_create(&options, &s, &err));
    assert_ok(ledger_create((ledger_entry[]){1}, 1, 2, &l, &err));
    assert_ok(logit_row_create(N_VOCAB, &row, &err));
    assert_ok(logit_row_load(row, logits, &err));
    const uint32_t guess = sampler_guess(s, l, NULL, 0, row, &confidence);
    assert_ok(logit_row_load(row, logits, &err));
    const uint32_t token = sampler_draw(s, l, row);
    assert_true(guess == token || confidence == 0);
    logit_row_destroy(row);
    ledger_destroy(l);
    sampler_destroy(s);
    constraint_destroy(options.constraint);
    return token;
}

TEST(test_the_mask_comes_before_top_k_and_outranks_biases) {
    const ls_logit_bias biases[] = {{byte('a'), 1e6f}, {0, 1e6f}, {byte('x'), -INFINITY}};
    assert_int_equal(draw("root ::= [xy]", NULL, 0), byte('x'));
    assert_int_equal(draw("root ::= [xy]", biases, 3), byte('y'));
    assert_int_equal(draw("root ::= [x]", biases, 3), byte('x'));
    assert_int_equal(draw("root ::= </s> \"a\"", NULL, 0), TOKEN_NONE);
}

/* The reference has no grammar, and gets logits from which the mask's bans are already gone. */
static void check_draws(int32_t top_k, float temperature) {
    static float logits[N_VOCAB];
    error_info err;
    sampler_options options = {
        .settings = sampling_defaults((value){0}), .n_vocab = N_VOCAB, .n_prompt = 1};
    options.settings.top_k = top_k;
    options.settings.temperature = temperature;
    options.settings.repeat_penalty = 1.5f;
    sampler *reference = NULL, *constrained = NULL;
    ledger *l = NULL;
    logit_row *row = NULL;
    assert_ok(sampler_create(&options, &reference, &err));
    options.constraint =
        create((ls_request_options){.grammar = text("root ::= ([^zQ]{40} [a-c]{9} \"7\"){99}")});
    assert_ok(sampler_create(&options, &constrained, &err));
    assert_ok(ledger_create((ledger_entry[]){1}, 1, 100, &l, &err));
    assert_ok(logit_row_create(N_VOCAB, &row, &err));
    for (uint64_t seed = 1; ledger_room(l) > 0;) {
        for (size_t i = 0; i < N_VOCAB; i++) {
            logits[i] = unit_random_float(&seed);
        }
        assert_ok(logit_row_load(row, logits, &err));
        const uint32_t token = sampler_draw(constrained, l, row);
        const uint64_t *mask = constraint_mask(options.constraint);
        for (uint32_t t = 0; t < N_VOCAB; t++) {
            logits[t] = has(mask, t) ? logits[t] : -INFINITY;
        }
        assert_ok(logit_row_load_draft(row, logits, &err));
        assert_int_equal(token, sampler_draw(reference, l, row));
        ledger_append(l, token);
    }
    logit_row_destroy(row);
    ledger_destroy(l);
    sampler_destroy(reference);
    sampler_destroy(constrained);
    constraint_destroy(options.constraint);
}

TEST(test_trying_only_the_best_tokens_draws_what_the_whole_mask_does) {
    check_draws(40, 0);
    check_draws(5, 2);
    check_draws(40, 1);
    check_draws(0, 1);
}

static error_code compile_schema(value schema, error_info *err) {
    strbuf gbnf = {0};
    token_index *index = NULL;
    constraint *c = NULL;
    error_code code = schema_write_grammar(&gbnf, schema, err);
    code = code == ERROR_NONE && gbnf.failed ? error_memory(err) : code;
    code = code == ERROR_NONE ? token_index_create(tok, N_VOCAB, &index, err) : code;
    if (code == ERROR_NONE) {
        const ls_request_options options = thinking(gbnf.ptr);
        code = constraint_create(&options, index, &c, err);
    }
    constraint_destroy(c);
    token_index_destroy(index);
    strbuf_free(&gbnf);
    return code;
}

TEST(test_each_failed_allocation_is_reported_and_leaks_nothing) {
    error_info err;
    value schema;
    assert_ok(json_parse(mem,
                         STR("{\"properties\": {\"a\": {\"pattern\": \"x[a-c]+\"}, \"b\": "
                             "{\"items\": {\"const\": 1}}}, \"additionalProperties\": true}"),
                         &schema, &err));
    const size_t n_blocks = mem_count_blocks();
    error_code code = ERROR_MEMORY;
    for (long n = 0; code == ERROR_MEMORY; n++) {
        mem_fail_after(n);
        code = compile_schema(schema, &err);
        mem_fail_after(-1);
        assert_int_equal(mem_count_blocks(), n_blocks);
    }
    assert_ok(code);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_masks_equal_trying_each_token),
        cmocka_unit_test(test_masks_are_exact_when_states_do_not_fit),
        cmocka_unit_test(test_work_that_pauses_gives_the_same_answers),
        cmocka_unit_test(test_a_long_reply_outlives_the_automatons_memory),
        cmocka_unit_test(test_nesting_past_the_limit_is_explained),
        cmocka_unit_test(test_the_grammar_begins_after_reasoning),
        cmocka_unit_test(test_the_start_marker_may_share_its_beginning_with_the_grammar),
        cmocka_unit_test(test_text_past_a_marker_in_one_token_must_match),
        cmocka_unit_test(test_a_lazy_grammar_starts_at_a_trigger_outside_reasoning),
        cmocka_unit_test(test_the_budget_forces_the_message_and_the_end_marker),
        cmocka_unit_test(test_forced_tokens_are_the_longest_and_stop_at_a_choice),
        cmocka_unit_test(test_the_mask_comes_before_top_k_and_outranks_biases),
        cmocka_unit_test(test_trying_only_the_best_tokens_draws_what_the_whole_mask_does),
        cmocka_unit_test(test_each_failed_allocation_is_reported_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
