/* What the suffix drafter proposes, and how sure it is. */
#include <string.h>

#include "base/mem.h"
#include "draft/suffix/suffix.h"
#include "support/unit.h"

enum { N_VOCAB = 50000, HISTORY_TOKENS = 1000 };

typedef struct {
    drafter *drafter;
    draft_state *state;
    ledger *ledger;
    draft draft;
} writer;

static writer writer_create(const ledger_entry *entries, size_t n_entries, size_t capacity) {
    writer w = {0};
    error_info err;
    assert_ok(suffix_drafter_create(HISTORY_TOKENS, &w.drafter, &err));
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

/* Ends the request, and starts another. */
static void next_request(writer *w, const ledger_entry *prompt, size_t n_prompt, size_t capacity) {
    w->drafter->verbs->state_destroy(w->drafter, w->state, w->ledger);
    ledger_destroy(w->ledger);
    error_info err;
    assert_ok(ledger_create(prompt, n_prompt, capacity, &w->ledger, &err));
    assert_ok(w->drafter->verbs->state_create(w->drafter, w->ledger, &w->state, &err));
}

/* Writes `text` as an engine would, and returns the steps that it took. */
static size_t write_out(writer *w, const ledger_entry *text, size_t n_tokens) {
    size_t n_steps = 0;
    for (size_t n_written = 0; n_written < n_tokens; n_steps++) {
        propose(w, DRAFT_MAX_TOKENS);
        const size_t n_hits =
            ledger_common_count(w->draft.tokens, text + n_written,
                                size_min(w->draft.n_tokens, n_tokens - n_written - 1));
        for (size_t i = 0; i <= n_hits; i++) {
            ledger_append(w->ledger, text[n_written++]);
        }
    }
    return n_steps;
}

static void fill(ledger_entry *text, size_t n_tokens, size_t n_kinds, uint64_t seed) {
    for (size_t i = 0; i < n_tokens; i++) {
        text[i] = (ledger_entry)unit_random_below(&seed, n_kinds);
    }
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
    expect_draft("a", "");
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

TEST(test_a_copy_resumes_within_two_tokens_of_an_edit) {
    enum { N_FILE = 5000, N_EDITS = 30, N_BETWEEN = 100 };
    static const struct {
        size_t n_removed, n_added;
        double most_steps; /* for each edit: one finds it, and one writes each token that is new */
    } EDITS[] = {{1, 1, 1.1}, {0, 5, 6.6}, {7, 0, 2.3}, {3, 6, 7.8}};
    static ledger_entry file[N_FILE], edited[2 * N_FILE];
    fill(file, N_FILE, 100, 1); /* few kinds of token, so short matches mislead */
    for (size_t e = 0; e < COUNT_OF(EDITS); e++) {
        size_t n_edited = 0;
        for (size_t i = 0; i < N_EDITS; i++) {
            memcpy(edited + n_edited, file + i * (N_BETWEEN + EDITS[e].n_removed),
                   N_BETWEEN * sizeof *file);
            n_edited += N_BETWEEN;
            for (size_t k = 0; k < EDITS[e].n_added; k++, n_edited++) {
                edited[n_edited] = (ledger_entry)(1000 + n_edited);
            }
        }
        writer w = writer_create(file, N_FILE, N_FILE + n_edited);
        write_out(&w, edited, 20);
        const size_t n_steps = write_out(&w, edited + 20, n_edited - 20);
        assert_in_range(n_steps, N_EDITS, (size_t)(N_EDITS * EDITS[e].most_steps));
        writer_destroy(&w);
    }
}

TEST(test_a_renaming_is_learned_and_unlearned) {
    enum { N_FILE = 4000, N_APART = 25, OLD_NAME = 1000, NEW_NAME = 1001 };
    static ledger_entry file[N_FILE], edited[N_FILE];
    fill(file, N_FILE, 100, 1);
    for (size_t i = 0; i < N_FILE; i++) {
        const bool is_name = i % N_APART == N_APART - 1;
        file[i] = is_name ? OLD_NAME : file[i];
        edited[i] = is_name && i < N_FILE / 2 ? NEW_NAME : file[i];
    }
    writer w = writer_create(file, N_FILE, (size_t)2 * N_FILE);
    assert_in_range(write_out(&w, edited, N_FILE), 1, N_FILE / DRAFT_MAX_TOKENS + 10);
    writer_destroy(&w);
}

TEST(test_a_copy_keeps_to_its_source_through_passages_that_repeat) {
    enum {
        N_PASSAGES = 20,
        N_COMMON = 100,
        N_PASSAGE = N_COMMON + 10,
        N_FILE = N_PASSAGES * N_PASSAGE
    };
    static ledger_entry file[N_FILE];
    fill(file, N_FILE, N_VOCAB, 1);
    for (size_t i = 1; i < N_PASSAGES; i++) {
        memcpy(file + i * N_PASSAGE + 10, file + 10, N_COMMON * sizeof *file);
    }
    writer w = writer_create(file, N_FILE, (size_t)2 * N_FILE);
    assert_in_range(write_out(&w, file, N_FILE), 1, N_FILE / DRAFT_MAX_TOKENS + 6);
    writer_destroy(&w);
}

TEST(test_it_copies_from_the_last_replies_of_other_requests_but_not_from_their_prompts) {
    enum { N_REPLY = 120, N_REPLIES = 30 };
    static ledger_entry replies[N_REPLIES + 1][N_REPLY];
    writer w = writer_create((ledger_entry[]){0}, 1, 1);
    for (size_t i = 0; i <= N_REPLIES; i++) {
        fill(replies[i], N_REPLY, N_VOCAB, i);
    }
    for (size_t i = 0; i < N_REPLIES; i++) {
        next_request(&w, replies[N_REPLIES], N_REPLY, 1000);
        assert_true(write_out(&w, replies[i], N_REPLY) > N_REPLY - 5);
    }
    next_request(&w, replies[N_REPLIES - 3], 5, 1000);
    propose(&w, DRAFT_MAX_TOKENS);
    assert_int_equal(w.draft.n_tokens, N_REPLY - 5); /* it ends where that reply did */
    assert_memory_equal(w.draft.tokens, replies[N_REPLIES - 3] + 5,
                        (N_REPLY - 5) * sizeof **replies);

    const size_t forgotten[] = {N_REPLIES - 10, N_REPLIES};
    for (size_t i = 0; i < COUNT_OF(forgotten); i++) {
        next_request(&w, replies[forgotten[i]], 5, 1000);
        propose(&w, DRAFT_MAX_TOKENS);
        assert_true(w.draft.n_tokens == 0 || w.draft.tokens[0] != replies[forgotten[i]][5]);
    }
    writer_destroy(&w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_copies_what_followed_the_longest_and_latest_match),
        cmocka_unit_test(test_it_continues_a_repetition_past_the_end),
        cmocka_unit_test(test_any_earlier_passage_is_found_as_the_index_grows),
        cmocka_unit_test(test_confidence_is_how_often_it_has_been_right),
        cmocka_unit_test(test_a_copy_resumes_within_two_tokens_of_an_edit),
        cmocka_unit_test(test_a_renaming_is_learned_and_unlearned),
        cmocka_unit_test(test_a_copy_keeps_to_its_source_through_passages_that_repeat),
        cmocka_unit_test(
            test_it_copies_from_the_last_replies_of_other_requests_but_not_from_their_prompts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
