/* What the n-gram drafter proposes, and how sure it is. */
#include "base/mem.h"
#include "draft/ngram.h"
#include "support/unit.h"

enum { N_VOCAB = 50000 };

typedef struct {
    drafter *drafter;
    draft_state *state;
    ledger *ledger;
    draft draft;
} writer;

static writer writer_create(const ledger_entry *entries, size_t n_entries, size_t capacity) {
    writer w = {0};
    error_info err;
    assert_ok(ngram_drafter_create(&w.drafter, &err));
    assert_ok(ledger_create(entries, n_entries, capacity, &w.ledger, &err));
    assert_ok(w.drafter->verbs->state_create(w.drafter, w.ledger, &w.state, &err));
    return w;
}

static void writer_destroy(writer *w) {
    w->drafter->verbs->state_destroy(w->drafter, w->state, w->ledger);
    ledger_destroy(w->ledger);
    w->drafter->verbs->destroy(w->drafter);
}

static void propose(writer *w, size_t max_tokens) {
    mem_forbid(true);
    const draft_job job = {w->state, w->ledger, NULL, max_tokens, .out = &w->draft};
    error_info err;
    assert_ok(w->drafter->verbs->propose(w->drafter, &job, 1, &err));
    mem_forbid(false);
}

/* Each letter is a token. */
static void expect_draft(const char *context, const char *wanted) {
    writer w = writer_create(NULL, 0, 100);
    for (const char *c = context; *c != '\0'; c++) {
        ledger_append(w.ledger, (ledger_entry)*c);
    }
    propose(&w, 4);
    char got[5] = {0};
    for (size_t i = 0; i < w.draft.n_tokens; i++) {
        got[i] = (char)w.draft.tokens[i];
    }
    assert_string_equal(got, wanted);
    writer_destroy(&w);
}

TEST(test_it_copies_what_followed_the_longest_and_latest_match) {
    expect_draft("", "");
    expect_draft("abcdef", "");
    expect_draft("abcdefa", "bcde");
    expect_draft("ab1234ab5678ab", "5678");
    expect_draft("xab1234ab5678xab", "1234");
    expect_draft("ABCDEFGHIJKLMN1234BCDEFGHIJKLMN5678ABCDEFGHIJKLMN", "1234");
}

TEST(test_it_continues_a_repetition_past_the_end) {
    expect_draft("xaa", "aaaa");
    expect_draft("abcab", "cabc");
}

TEST(test_any_earlier_passage_is_found_as_the_index_grows) {
    enum { N_TOKENS = 70000, N_QUOTED = 14, N_ROUND = 100 + N_QUOTED };
    writer w = writer_create(NULL, 0, N_TOKENS);
    const ledger_entry *entries = ledger_entries(w.ledger);
    uint64_t seed = 1;
    while (ledger_room(w.ledger) > 200) {
        /* A passage from halfway back, which has not been quoted before. */
        const size_t source = ledger_count(w.ledger) / N_ROUND / 2 * N_ROUND +
                              20 * (ledger_count(w.ledger) / N_ROUND % 2);
        for (size_t i = 0; i < 100; i++) { /* few kinds of token, so short matches mislead */
            ledger_append(w.ledger, (ledger_entry)unit_random_below(&seed, 20));
            propose(&w, 1);
        }
        for (size_t i = 0; i < N_QUOTED; i++) {
            ledger_append(w.ledger, entries[source + i]);
        }
        propose(&w, 8);
        assert_int_equal(w.draft.n_tokens, 8);
        assert_memory_equal(w.draft.tokens, entries + source + N_QUOTED, 8 * sizeof *entries);
    }
    writer_destroy(&w);
}

TEST(test_confidence_is_how_often_it_has_been_right) {
    const size_t percents[] = {0, 50, 95};
    for (size_t p = 0; p < COUNT_OF(percents); p++) {
        writer w = writer_create((ledger_entry[]){0}, 1, 6000);
        uint64_t seed = 2;
        double promised = 0;
        double kept = 0;
        while (ledger_room(w.ledger) > 0) {
            propose(&w, 1);
            const bool obeys = w.draft.n_tokens > 0 && unit_random_below(&seed, 100) < percents[p];
            const ledger_entry next =
                obeys ? w.draft.tokens[0] : (ledger_entry)unit_random_below(&seed, 300);
            promised += w.draft.n_tokens > 0 ? w.draft.confidences[0] : 0;
            kept += w.draft.n_tokens > 0 && next == w.draft.tokens[0];
            ledger_append(w.ledger, next);
        }
        assert_float_equal(promised / 6000, kept / 6000, 0.02);
        writer_destroy(&w);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_copies_what_followed_the_longest_and_latest_match),
        cmocka_unit_test(test_it_continues_a_repetition_past_the_end),
        cmocka_unit_test(test_any_earlier_passage_is_found_as_the_index_grows),
        cmocka_unit_test(test_confidence_is_how_often_it_has_been_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
