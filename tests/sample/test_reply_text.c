/* Streamed text and stop strings, under any cut, against a search of the whole text. */
#include <stdlib.h>

#include "base/utf8.h"
#include "sample/reply_text.h"
#include "support/unit.h"

enum { MAX_PIECE_BYTES = 6, N_STOPS = 3 };

/* The last few are ill-formed, or the start of a character. */
static const char *const ATOMS[] = {"a", "a", "b", "é", "🙂", "\xEF\xBF\xBD", "\xF0\x9F", "\x80"};

static void random_text(strbuf *out, size_t n_atoms, size_t n_kinds, uint64_t *seed) {
    strbuf_truncate(out, 0);
    for (size_t i = 0; i < n_atoms; i++) {
        strbuf_add(out, str_from(ATOMS[unit_random_below(seed, n_kinds)]));
    }
}

/* The text that is final after `bytes`. Returns the stop that ended it, or SIZE_MAX. */
static size_t reference(str bytes, const strbuf *stops, bool is_last, strbuf *out) {
    bytes.len -= is_last ? 0 : utf8_incomplete_bytes(bytes);
    strbuf_truncate(out, 0);
    size_t n_held = 0;
    size_t found = SIZE_MAX;
    for (size_t offset = 0; offset < bytes.len && found == SIZE_MAX;) {
        uint32_t code_point = 0;
        const size_t n_bytes = utf8_decode(bytes, offset, &code_point);
        strbuf_add(out, code_point == UTF8_REPLACEMENT
                            ? STR("\xEF\xBF\xBD")
                            : str_slice(bytes, offset, offset + n_bytes));
        offset += n_bytes;
        for (size_t i = 0; i < N_STOPS; i++) {
            const str stop = strbuf_str(&stops[i]);
            if (stop.len > n_held && str_ends_with(strbuf_str(out), stop)) {
                n_held = stop.len;
                found = i;
            }
        }
    }
    for (size_t i = 0; i < N_STOPS && found == SIZE_MAX && !is_last; i++) {
        for (size_t n = n_held + 1; n < stops[i].len; n++) {
            n_held = str_ends_with(strbuf_str(out), (str){stops[i].ptr, n}) ? n : n_held;
        }
    }
    strbuf_truncate(out, out->len - n_held);
    return found;
}

/* Returns whether a stop ended the text. */
static bool check_stream(str bytes, const strbuf *stops, uint64_t *seed) {
    ls_text given[N_STOPS];
    for (size_t i = 0; i < N_STOPS; i++) {
        given[i] = (ls_text){stops[i].ptr, stops[i].len};
    }
    reply_text *text = NULL;
    error_info err;
    assert_ok(reply_text_create(given, N_STOPS, MAX_PIECE_BYTES, &text, &err));
    char *out = malloc(reply_text_max_bytes(text));
    strbuf got = {0};
    strbuf wanted = {0};
    size_t stop_index = SIZE_MAX;
    for (size_t begin = 0, is_last = false; !is_last;) {
        is_last = begin == bytes.len;
        const size_t end =
            size_min(begin + unit_random_below(seed, MAX_PIECE_BYTES + 1), bytes.len);
        const str fresh = {out, is_last ? reply_text_finish(text, out)
                                        : reply_text_add(text, str_slice(bytes, begin, end), out)};
        assert_true(fresh.len <= reply_text_max_bytes(text) && utf8_is_valid(fresh));
        strbuf_add(&got, fresh);
        reply_text_stopped(text, &stop_index);
        assert_int_equal(stop_index, reference(str_slice(bytes, 0, end), stops, is_last, &wanted));
        assert_true(str_equal(strbuf_str(&got), strbuf_str(&wanted)));
        begin = end;
    }
    strbuf_free(&got);
    strbuf_free(&wanted);
    free(out);
    reply_text_destroy(text);
    return stop_index != SIZE_MAX;
}

TEST(test_any_cut_releases_all_that_is_final_and_no_more) {
    enum { N_ROUNDS = 10000 };
    strbuf stops[N_STOPS] = {0};
    strbuf bytes = {0};
    uint64_t seed = 1;
    size_t n_stopped = 0;
    for (size_t round = 0; round < N_ROUNDS; round++) {
        const size_t n_kinds = 3 + round % (COUNT_OF(ATOMS) - 2);
        for (size_t i = 0; i < N_STOPS; i++) {
            random_text(&stops[i], unit_random_below(&seed, 9), size_min(n_kinds, 6), &seed);
        }
        random_text(&bytes, 25, n_kinds, &seed);
        n_stopped += check_stream(strbuf_str(&bytes), stops, &seed);
    }
    assert_in_range(n_stopped, N_ROUNDS / 4, N_ROUNDS * 9 / 10);
    for (size_t i = 0; i < N_STOPS; i++) {
        strbuf_free(&stops[i]);
    }
    strbuf_free(&bytes);
}

TEST(test_a_stop_that_is_part_of_a_character_never_matches) {
    reply_text *text = NULL;
    error_info err;
    assert_ok(reply_text_create(&(ls_text){"\xC3", 1}, 1, MAX_PIECE_BYTES, &text, &err));
    char out[64];
    assert_int_equal(reply_text_add(text, STR("é"), out), 2);
    reply_text_destroy(text);
}

/* Anything quadratic would take hours here. */
TEST(test_a_huge_stop_that_nearly_matches_takes_linear_time) {
    enum { N_BYTES = 1 << 20 };
    strbuf stop = {0};
    memset(strbuf_extend(&stop, N_BYTES), 'a', N_BYTES);
    strbuf_add_char(&stop, 'b');
    reply_text *text = NULL;
    error_info err;
    assert_ok(reply_text_create(&(ls_text){stop.ptr, stop.len}, 1, 1, &text, &err));
    size_t n_released = 0;
    for (size_t i = 0; i < 2 * N_BYTES; i++) {
        n_released += reply_text_add(text, STR("a"), stop.ptr);
    }
    assert_int_equal(n_released, N_BYTES);
    assert_int_equal(reply_text_finish(text, stop.ptr), N_BYTES);
    reply_text_destroy(text);
    strbuf_free(&stop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_cut_releases_all_that_is_final_and_no_more),
        cmocka_unit_test(test_a_stop_that_is_part_of_a_character_never_matches),
        cmocka_unit_test(test_a_huge_stop_that_nearly_matches_takes_linear_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
