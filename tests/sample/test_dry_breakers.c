/* test_dry_breakers.c: DRY's breakers, against a plain search of the text. */
#include "engine/rig.h"
#include "sample/dry.h"
#include "support/unit.h"

enum { MAX_PERIOD = 700, N_BREAKERS = 5 };

/* Spelled "d", "db", "bb", "bc", "cb" and "cc". */
static const ledger_entry TOKENS[] = {3, 29, 27, 53, 28, 54};

static bool ends_with_any(str text, const ls_text *breakers) {
    for (const ls_text *b = breakers; b < breakers + N_BREAKERS; b++) {
        if (b->n_bytes > 0 && str_ends_with(text, (str){b->bytes, b->n_bytes})) {
            return true;
        }
    }
    return false;
}

/* The entries after the last one in which a breaker ends. */
static size_t count_since_breaker(const tokenizer *tok, const ledger_entry *entries, size_t count,
                                  const ls_text *breakers) {
    strbuf text = {0};
    size_t n_before = 0;
    for (size_t i = 0; i < count; i++) {
        const str piece = tokenizer_piece(tok, entries[i]);
        for (size_t k = 0; k < piece.len; k++) {
            strbuf_add_char(&text, piece.ptr[k]);
            n_before = ends_with_any(strbuf_str(&text), breakers) ? i + 1 : n_before;
        }
    }
    strbuf_free(&text);
    return count - n_before;
}

/* The text is one part twice, so its first token would prolong a repetition as long as the part. */
TEST(test_a_repetition_reaches_back_to_the_last_breaker) {
    arena *mem = arena_create();
    tokenizer *tok = NULL;
    error_info err;
    assert_ok(tokenizer_create(rig_tokenizer_metadata(mem), &tok, &err));
    uint64_t seed = 1;
    for (size_t round = 0; round < 1000; round++) {
        ledger_entry entries[2 * MAX_PERIOD];
        const size_t period = 2 + unit_random_below(&seed, MAX_PERIOD - 2);
        for (size_t i = 0; i < period; i++) {
            entries[i] = entries[period + i] =
                i == 0 ? 10 : TOKENS[unit_random_below(&seed, COUNT_OF(TOKENS))];
        }
        char letters[N_BREAKERS][9];
        ls_text breakers[N_BREAKERS];
        for (size_t i = 0; i < N_BREAKERS; i++) {
            for (size_t k = 0; k < sizeof letters[i]; k++) {
                letters[i][k] = "bcdk"[unit_random_below(&seed, round % 10 == 0 ? 4 : 3)];
            }
            breakers[i] = (ls_text){letters[i], round % 7 + unit_random_below(&seed, 4)};
        }
        const dry_options options = {FAKE_VOCAB, SIZE_MAX, 1, breakers, N_BREAKERS, tok};
        dry *d = NULL;
        ledger *l = NULL;
        const dry_repeat *repeats = NULL;
        assert_ok(dry_create(&options, &d, &err));
        assert_ok(ledger_create(entries, 2 * period, 2 * period, &l, &err));
        size_t found = 0;
        for (size_t i = dry_search(d, l, NULL, 0, &repeats); i > 0; i--) {
            found = repeats[i - 1].token == entries[0] ? repeats[i - 1].length : found;
        }
        const bool holds_a_breaker = count_since_breaker(tok, entries, 1, breakers) == 0;
        const size_t n_since = count_since_breaker(tok, entries, 2 * period, breakers);
        assert_int_equal(found, holds_a_breaker ? 0 : size_min(n_since, period));
        ledger_destroy(l);
        dry_destroy(d);
    }
    tokenizer_destroy(tok);
    arena_destroy(mem);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_repetition_reaches_back_to_the_last_breaker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
