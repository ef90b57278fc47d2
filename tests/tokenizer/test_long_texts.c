/* test_long_texts.c: a text that is merged or normalised in parts, or only until there is enough.
 */
#include "support/unit.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "tokenizer/merger.h"
#include "tokenizer/nfc.h"

enum { N_MERGES = 30, MAX_WORD_BYTES = 600 };

static error_info err;

/* The letters a to c, and merges of them in any order. With `has_list`, as byte-level BPE. */
static value random_vocabulary(arena *mem, bool has_list, uint64_t *seed) {
    const value tokens = value_list_create(mem), types = value_list_create(mem);
    const value scores = value_list_create(mem), merges = value_list_create(mem);
    const char *pieces[4 + N_MERGES] = {"<unk>", "a", "b", "c"};
    const char *pairs[N_MERGES];
    for (size_t i = 0; i < N_MERGES; i++) {
        const char *left = pieces[1 + unit_random_below(seed, 1 + unit_random_below(seed, 3 + i))];
        const char *right = pieces[1 + unit_random_below(seed, 3 + i / 4)];
        pieces[4 + i] = arena_printf(mem, "%s%s", left, right);
        const size_t place = unit_random_below(seed, i + 1);
        pairs[i] = place < i ? pairs[place] : NULL;
        pairs[place] = arena_printf(mem, "%s %s", left, right);
    }
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        value_push(mem, tokens, value_text(pieces[i]));
        value_push(mem, types, value_int(i == 0 ? TOKEN_UNKNOWN : TOKEN_NORMAL));
        value_push(mem, scores, value_float(unit_random_float(seed)));
    }
    for (size_t i = 0; i < N_MERGES; i++) {
        value_push(mem, merges, value_text(pairs[i]));
    }
    const value metadata = value_dict_create(mem);
    value_set(mem, metadata, "tokenizer.ggml.model", value_text(has_list ? "gpt2" : "llama"));
    value_set(mem, metadata, "tokenizer.ggml.pre", value_text("qwen2"));
    value_set(mem, metadata, "tokenizer.ggml.tokens", tokens);
    value_set(mem, metadata, "tokenizer.ggml.token_type", types);
    value_set(mem, metadata, has_list ? "tokenizer.ggml.merges" : "tokenizer.ggml.scores",
              has_list ? merges : scores);
    return metadata;
}

/* Returns the symbols that it had to keep at once. */
static size_t merge(const vocab *v, str word, size_t window_bytes, token_list *out) {
    atomic_bool is_whole[4 + N_MERGES] = {0};
    merger m = {v, is_whole, false, out, .window_bytes = window_bytes};
    out->n_ids = 0;
    assert_ok(merger_encode(&m, word, &err));
    const size_t n_symbols = m.capacity_symbols;
    merger_free(&m);
    return n_symbols;
}

TEST(test_windows_give_the_tokens_of_the_whole_word) {
    uint64_t seed = 1;
    token_list wanted = {0}, got = {0};
    size_t n_in_windows = 0;
    for (size_t round = 0; round < 4000; round++) {
        arena *mem = arena_create();
        vocab v;
        assert_ok(vocab_load(mem, random_vocabulary(mem, round % 2 == 0, &seed), &v, &err));
        char word[MAX_WORD_BYTES] = {0};
        const size_t period = 1 + unit_random_below(&seed, round % 3 == 0 ? 4 : sizeof word);
        for (size_t i = 0; i < sizeof word; i++) {
            /* The last three bytes have no token, and may form a character. */
            word[i] = i >= period ? word[i - period]
                                  : "abc?\xC3\xA9"[unit_random_below(&seed, round % 5 ? 3 : 6)];
        }
        const str text = {word, sizeof word - unit_random_below(&seed, 50)};
        merge(&v, text, sizeof word, &wanted);
        n_in_windows += merge(&v, text, 8 + unit_random_below(&seed, 40), &got) < text.len;
        assert_int_equal(got.n_ids, wanted.n_ids);
        assert_true(got.n_ids == 0 ||
                    memcmp(got.ids, wanted.ids, got.n_ids * sizeof *got.ids) == 0);
        arena_destroy(mem);
    }
    assert_true(n_in_windows > 3000);
    token_list_free(&wanted);
    token_list_free(&got);
}

static size_t count_tokens(const tokenizer *tok, str text, size_t enough_tokens) {
    token_list ids = {0};
    assert_ok(
        tokenizer_encode(tok, text, &(encode_options){.enough_tokens = enough_tokens}, &ids, &err));
    const size_t n_ids = ids.n_ids;
    token_list_free(&ids);
    return n_ids;
}

TEST(test_encoding_stops_soon_after_enough_and_never_before) {
    static char text[1 << 20];
    uint64_t seed = 2;
    for (int has_list = 0; has_list < 2; has_list++) {
        arena *mem = arena_create();
        tokenizer *tok = NULL;
        assert_ok(tokenizer_create(random_vocabulary(mem, has_list, &seed), &tok, &err));
        memset(text, 'a', sizeof text);
        assert_in_range(count_tokens(tok, (str){text, sizeof text}, 100), 101, 400);

        /* What the vocabulary lacks is dropped, or is one token. */
        memset(text + 20, '?', sizeof text - 40);
        const size_t n_all = count_tokens(tok, (str){text, sizeof text}, 0);
        assert_in_range(n_all, 2, 50);
        assert_int_equal(count_tokens(tok, (str){text, sizeof text}, 50), n_all);
        tokenizer_destroy(tok);
        arena_destroy(mem);
    }
}

/* Each character that has parts, in its parts, where a long run of Greek letters would be cut. */
TEST(test_a_long_text_is_cut_only_where_normalising_allows) {
    strbuf text = {0}, got = {0};
    for (int32_t c = 0xC0; c < 0x20000; c += c >= 0xAC00 && c < 0xD700 ? 101 : 1) {
        int32_t parts[8];
        const utf8proc_ssize_t n_parts =
            utf8proc_decompose_char(c, parts, COUNT_OF(parts), UTF8PROC_DECOMPOSE, NULL);
        if (n_parts < 2) {
            continue;
        }
        strbuf spelled = {0};
        size_t n_last_bytes = 0;
        for (utf8proc_ssize_t i = 0; i < n_parts; i++) {
            char bytes[UTF8_MAX_BYTES];
            n_last_bytes = utf8_encode((uint32_t)parts[i], bytes);
            strbuf_add(&spelled, (str){bytes, n_last_bytes});
        }
        strbuf_truncate(&text, 0);
        while (text.len + spelled.len - n_last_bytes < 4096) {
            strbuf_add(&text, STR("α"));
        }
        strbuf_add(&text, strbuf_str(&spelled));
        strbuf_truncate(&got, 0);
        nfc_append(&got, strbuf_str(&text));
        char *wanted = (char *)utf8proc_NFC((const utf8proc_uint8_t *)text.ptr);
        assert_string_equal(got.ptr, wanted);
        free(wanted);
        strbuf_free(&spelled);
    }
    strbuf_free(&text);
    strbuf_free(&got);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_windows_give_the_tokens_of_the_whole_word),
        cmocka_unit_test(test_encoding_stops_soon_after_enough_and_never_before),
        cmocka_unit_test(test_a_long_text_is_cut_only_where_normalising_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
