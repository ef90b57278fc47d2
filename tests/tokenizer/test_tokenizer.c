/* test_tokenizer.c: special tokens and origins, hostile text, bad metadata and exhausted memory,
 * on small vocabularies. test_tokenizer_ids.py compares ids with other implementations. */
#include "support/unit.h"

#include <stdio.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/os.h"
#include "base/utf8.h"
#include "format/hf/tokenizer_rules.h"
#include "tokenizer/markers.h"
#include "tokenizer/tokenizer.h"

static error_info err;
static arena *mem;

/* Byte b has the id b, and these follow. */
static const struct {
    const char *spelling;
    token_type type;
} TOKENS[] = {
    {"<|im_start|>", TOKEN_CONTROL},
    {"<|im_end|>", TOKEN_USER_DEFINED},
    {"<s>", TOKEN_CONTROL},
    {"[THINK]", TOKEN_CONTROL},
    {"<|old|>", TOKEN_NORMAL},
    {"<think>", TOKEN_USER_DEFINED},
    {"</tool_call>", TOKEN_USER_DEFINED},
    {"<tool_response>", TOKEN_USER_DEFINED},
    {"\n\n", TOKEN_USER_DEFINED},
    {"\n\n\n", TOKEN_USER_DEFINED},
    {"<td>", TOKEN_USER_DEFINED},
    {"</s>", TOKEN_USER_DEFINED},
    {"<td><think>", TOKEN_USER_DEFINED},
    {"[PAD]", TOKEN_UNUSED},
    {"aa", TOKEN_NORMAL},
    {"aaaa", TOKEN_NORMAL},
    {"<s", TOKEN_NORMAL},
    {"abc", TOKEN_NORMAL},
};

static uint32_t id_of(const char *spelling) {
    for (uint32_t i = 0; i < COUNT_OF(TOKENS); i++) {
        if (strcmp(TOKENS[i].spelling, spelling) == 0) {
            return 256 + i;
        }
    }
    return TOKEN_NONE;
}

/* `overrides` is the inside of a JSON object, whose keys leave out "tokenizer.ggml.". */
static value metadata_with(const char *overrides) {
    const bool spm = strstr(overrides, "llama\"") != NULL || strstr(overrides, "gemma4") != NULL;
    const value tokens = value_list_create(mem);
    const value types = value_list_create(mem);
    for (uint32_t byte = 0, n_moved = 0; byte < 256; byte++) {
        const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        const bool is_byte = spm && !(byte > 32 && byte < 127);
        char text[8];
        const size_t length = is_byte ? (size_t)snprintf(text, sizeof text, "<0x%02X>", byte)
                                      : utf8_encode(printable ? byte : 256 + n_moved++, text);
        value_push(mem, tokens, value_str_copy(mem, (str){text, length}));
        value_push(mem, types, value_int(is_byte ? TOKEN_BYTE : TOKEN_NORMAL));
    }
    for (size_t i = 0; i < COUNT_OF(TOKENS); i++) {
        value_push(mem, tokens, value_text(TOKENS[i].spelling));
        value_push(mem, types, value_int(TOKENS[i].type));
    }
    const value metadata = value_dict_create(mem);
    value_set(mem, metadata, "tokenizer.ggml.tokens", tokens);
    value_set(mem, metadata, "tokenizer.ggml.token_type", types);
    const char *text =
        arena_printf(mem,
                     "{\"model\": \"gpt2\", \"pre\": \"gpt-2\", \"bos_token_id\": 258, "
                     "\"eos_token_id\": 257, \"add_space_prefix\": false, "
                     "\"merges\": [\"a a\", \"aa aa\", \"< s\", \"<s >\"], %s}",
                     overrides);
    value keys = {0};
    assert_ok(json_parse(mem, str_from(text), &keys, &err));
    for (size_t i = 0; i < value_count(keys); i++) {
        const char *key = arena_printf(mem, "tokenizer.ggml.%s", value_key_at(keys, i).string.ptr);
        value_set(mem, metadata, key, value_at(keys, i));
    }
    return metadata;
}

#define QWEN2 "\"pre\": \"qwen2\""
#define LLAMA3 "\"pre\": \"llama-bpe\""
#define SPM "\"model\": \"llama\", \"merges\": null"
#define GEMMA4 "\"model\": \"gemma4\", \"add_bos_token\": false"
static const char *const KINDS[] = {
    QWEN2,
    LLAMA3,
    SPM,
    "\"pre\": \"gpt-2\"",
    "\"pre\": \"smollm\"",
    "\"pre\": \"tekken\"",
    "\"pre\": \"gpt-4o\"",
    GEMMA4,
};

static tokenizer *create(const char *overrides) {
    tokenizer *tok = NULL;
    assert_ok(tokenizer_create(metadata_with(overrides), &tok, &err));
    return tok;
}

/* The pieces of `text`, each with a comma after it. `origins` has a digit for each byte. */
static const char *pieces(const tokenizer *tok, const char *text, const char *origins,
                          encode_options options) {
    uint8_t bytes[64];
    for (size_t i = 0; i < strlen(text); i++) {
        bytes[i] = (uint8_t)(origins[size_min(i, strlen(origins) - 1)] - '0');
    }
    options.origins = bytes;
    token_list list = {0};
    assert_ok(tokenizer_encode(tok, str_from(text), &options, &list, &err));
    const char *shown = "";
    for (size_t i = 0; i < list.n_ids; i++) {
        shown = arena_printf(mem, "%s%.*s,", shown, STR_ARG(tokenizer_piece(tok, list.ids[i])));
    }
    token_list_free(&list);
    return shown;
}

static const encode_options PARSE = {.parse_special = true};

static bool matches(const tokenizer *tok, const char *text, const char *origins,
                    encode_options options) {
    return strlen(pieces(tok, text, origins, options)) == strlen(text) + 1;
}

TEST(test_each_origin_allows_its_own_tokens) {
    static const struct {
        const char *spelling;
        const char *allowed; /* from the template, the assistant, the user; without parse_special */
    } CASES[] = {
        {"<|im_start|>", "ynnn"},    {"<|im_end|>", "ynnn"}, {"<s>", "ynnn"},
        {"<|old|>", "ynnn"},         {"[THINK]", "yynn"},    {"<think>", "yyny"},
        {"</tool_call>", "yyny"},    {"\n\n", "yyyy"},       {"<td>", "yyyy"},
        {"<tool_response>", "ynny"}, {"[PAD]", "nnnn"},
    };
    for (size_t k = 0; k < COUNT_OF(KINDS); k++) {
        tokenizer *tok = create(KINDS[k]);
        for (size_t i = 0; i < COUNT_OF(CASES); i++) {
            const char *text = CASES[i].spelling;
            const char got[] = {
                "ny"[matches(tok, text, "0", PARSE)],
                "ny"[matches(tok, text, "1", PARSE)],
                "ny"[matches(tok, text, "2", PARSE)],
                "ny"[matches(tok, text, "0", (encode_options){0})],
                '\0',
            };
            assert_string_equal(arena_printf(mem, "%s %s", text, got),
                                arena_printf(mem, "%s %s", text, CASES[i].allowed));
        }
        tokenizer_destroy(tok);
    }
}

TEST(test_one_user_byte_stops_a_marker_but_never_a_merge) {
    tokenizer *tok = create(QWEN2);
    assert_string_equal(pieces(tok, "<s>", "200", PARSE), "<s,>,");
    assert_string_equal(pieces(tok, "<s>", "020", PARSE), "<s,>,");
    assert_string_equal(pieces(tok, "<s>", "002", PARSE), "<s,>,");
    assert_string_equal(pieces(tok, "a<s>a", "20002", PARSE), "a,<s>,a,");
    assert_string_equal(pieces(tok, "aaaa", "0212", PARSE), "aaaa,");
    tokenizer_destroy(tok);
}

TEST(test_the_longest_allowed_token_wins) {
    tokenizer *tok = create(QWEN2);
    assert_string_equal(pieces(tok, "\n\n\n\n\n", "2", PARSE), "\n\n\n,\n\n,");
    assert_string_equal(pieces(tok, "<td><think>", "0", PARSE), "<td><think>,");
    assert_string_equal(pieces(tok, "<td><think>", "22220", PARSE), "<td>,<think>,");
    assert_int_equal(tokenizer_find_special(tok, STR("<td>")), id_of("<td>"));
    assert_int_equal(tokenizer_find_special(tok, STR("<td><")), TOKEN_NONE);
    assert_int_equal(tokenizer_find_special(tok, STR("")), TOKEN_NONE);
    tokenizer_destroy(tok);
}

TEST(test_bos_and_eos_are_added_once) {
    tokenizer *tok = create(LLAMA3 ", \"add_eos_token\": true");
    const encode_options add = {.add_special = true, .parse_special = true};
    assert_string_equal(pieces(tok, "", "0", add), "<s>,<|im_end|>,");
    assert_string_equal(pieces(tok, "abc", "0", add), "<s>,abc,<|im_end|>,");
    assert_string_equal(pieces(tok, "<s>b<|im_end|>", "0", add), "<s>,b,<|im_end|>,");
    assert_string_equal(pieces(tok, "<s>", "2", add), "<s>,<s,>,<|im_end|>,");
    tokenizer_destroy(tok);
}

TEST(test_replies_end_by_id_and_by_spelling) {
    tokenizer *tok = create("\"eos_token_id\": 97, \"eot_token_id\": 98, \"eom_token_id\": 99, "
                            "\"eos_token_ids\": [100, 101]");
    for (uint32_t id = 0; id < 300; id++) {
        assert_int_equal(tokenizer_is_end(tok, id),
                         (id >= 97 && id <= 101) || id == id_of("<|im_end|>"));
    }
    tokenizer_destroy(tok);
}

/* Each marker is a control token in its file. The letters say whether it ends a reply, whether a
 * reply shows it, and whether it matches in the text of the assistant and of the user. */
static void check_markers(const char *kind, const char *const (*markers)[2], size_t n_markers) {
    const value metadata = metadata_with(kind);
    const value spellings = value_get(metadata, "tokenizer.ggml.tokens");
    const uint32_t first = (uint32_t)value_count(spellings);
    for (size_t i = 0; i < n_markers; i++) {
        value_push(mem, spellings, value_text(markers[i][0]));
        value_push(mem, value_get(metadata, "tokenizer.ggml.token_type"), value_int(TOKEN_CONTROL));
    }
    value_set(mem, metadata, "tokenizer.ggml.eot_token_id", value_int(first));
    tokenizer *tok = NULL;
    assert_ok(tokenizer_create(metadata, &tok, &err));
    for (uint32_t i = 0; i < n_markers; i++) {
        const char *text = markers[i][0];
        assert_int_equal(tokenizer_find_special(tok, str_from(text)), first + i);
        assert_string_equal(arena_printf(mem, "%s %c%c%c%c", text,
                                         "ny"[tokenizer_is_end(tok, first + i)],
                                         "yn"[tokenizer_is_control(tok, first + i)],
                                         "ny"[matches(tok, text, "1", PARSE)],
                                         "ny"[matches(tok, text, "2", PARSE)]),
                            arena_printf(mem, "%s %s", text, markers[i][1]));
    }
    tokenizer_destroy(tok);
}

TEST(test_gpt_oss_shows_its_headers_and_goes_on_after_a_message) {
    static const char *const MARKERS[][2] = {
        {"<|end|>", "nynn"},       {"<|return|>", "ynnn"},  {"<|call|>", "ynnn"},
        {"<|start|>", "nynn"},     {"<|channel|>", "nyyn"}, {"<|message|>", "nyyn"},
        {"<|constrain|>", "nyyn"},
    };
    check_markers("\"pre\": \"gpt-4o\"", MARKERS, COUNT_OF(MARKERS));
    static const char *const ELSEWHERE[][2] = {{"<|end|>", "ynnn"}};
    check_markers(LLAMA3, ELSEWHERE, COUNT_OF(ELSEWHERE));
}

TEST(test_gemma4_shows_its_markers_and_stops_for_a_tool) {
    static const char *const MARKERS[][2] = {
        {"<turn|>", "ynnn"},          {"<eos>", "ynnn"},
        {"<|tool_response>", "ynnn"}, {"<|turn>", "nnnn"},
        {"<|think|>", "nnnn"},        {"<|tool>", "nnnn"},
        {"<|channel>", "nyyn"},       {"<channel|>", "nyyn"},
        {"<|tool_call>", "nyyn"},     {"<tool_call|>", "nyyn"},
        {"<tool_response|>", "nynn"}, {"<|\"|>", "nyyn"},
    };
    check_markers(GEMMA4, MARKERS, COUNT_OF(MARKERS));
}

TEST(test_glm_muse_and_solar_end_a_reply_where_their_templates_do) {
    static const char *const GLM[][2] = {
        {"<|user|>", "ynnn"}, {"<|observation|>", "ynnn"}, {"<|assistant|>", "nnnn"}};
    check_markers("\"pre\": \"glm4\"", GLM, COUNT_OF(GLM));
    static const char *const NOT_GLM[][2] = {{"<|root|>", "ynnn"}, {"<|user|>", "nnnn"}};
    check_markers(LLAMA3, NOT_GLM, COUNT_OF(NOT_GLM));
    static const char *const MUSE[][2] = {
        {"<|eom|>", "nynn"}, {"<|eot|>", "ynnn"}, {"<|start|>", "nynn"}, {"<|message|>", "nyyn"}};
    check_markers("\"pre\": \"llama4\"", MUSE, COUNT_OF(MUSE));
    static const char *const SOLAR[][2] = {
        {"<|end|>", "nynn"}, {"<|calls|>", "ynnn"}, {"<|flush|>", "ynnn"}};
    check_markers("\"pre\": \"solar-open\"", SOLAR, COUNT_OF(SOLAR));
}

TEST(test_no_user_can_write_a_marker_of_any_shape) {
    static const struct {
        const char *spelling;
        bool is_end;
        text_origin max_origin;
    } MARKERS[] = {
        {"[e~[", true, ORIGIN_TEMPLATE},
        {"]~b]", false, ORIGIN_TEMPLATE},
        {"]~!b[", false, ORIGIN_TEMPLATE},
        {"</assistant>", true, ORIGIN_TEMPLATE},
        {"<assistant>", false, ORIGIN_TEMPLATE},
        {"\u3008|EOS|\u3009", false, ORIGIN_TEMPLATE},
        {"<｜end▁of▁sentence｜>", true, ORIGIN_TEMPLATE},
        {"<｜User｜>", false, ORIGIN_TEMPLATE},
        {"[EOS]", true, ORIGIN_TEMPLATE},
        {"｜DSML｜", false, ORIGIN_ASSISTANT},
        {"<minimax:tool_call>", false, ORIGIN_ASSISTANT},
        {"<arg_value>", false, ORIGIN_ASSISTANT},
        {"<｜tool▁sep｜>", false, ORIGIN_ASSISTANT},
    };
    for (size_t i = 0; i < COUNT_OF(MARKERS); i++) {
        const str spelling = str_from(MARKERS[i].spelling);
        assert_int_equal(marker_ends_reply(spelling, TOKEN_USER_DEFINED), MARKERS[i].is_end);
        assert_int_equal(marker_max_origin(spelling, TOKEN_USER_DEFINED), MARKERS[i].max_origin);
    }
}

TEST(test_gemma4_forces_bos_and_takes_line_breaks_whole) {
    const value metadata = metadata_with(GEMMA4);
    value_push(mem, value_get(metadata, "tokenizer.ggml.tokens"), value_text("\n"));
    value_push(mem, value_get(metadata, "tokenizer.ggml.token_type"), value_int(TOKEN_NORMAL));
    const value types = value_list_create(mem);
    const value before = value_get(metadata, "tokenizer.ggml.token_type");
    for (uint32_t id = 0; id < value_count(before); id++) {
        const bool is_run = id == id_of("\n\n") || id == id_of("\n\n\n");
        value_push(mem, types, is_run ? value_int(TOKEN_NORMAL) : value_at(before, id));
    }
    value_set(mem, metadata, "tokenizer.ggml.token_type", types);
    tokenizer *tok = NULL;
    assert_ok(tokenizer_create(metadata, &tok, &err));
    assert_string_equal(pieces(tok, "abc\n\n\naa", "2", (encode_options){.add_special = true}),
                        "<s>,a,b,c,\n\n\n,aa,");
    assert_false(tokenizer_is_end(tok, id_of("</s>")));
    tokenizer_destroy(tok);
}

TEST(test_decoding_hides_control_tokens_and_checks_ids) {
    tokenizer *tok = create(SPM ", \"add_space_prefix\": true");
    const uint32_t ids[] = {id_of("<s>"), ' ', ' ', id_of("<think>"), id_of("[PAD]"), 'x', 999};
    strbuf text = {0};
    assert_fails(tokenizer_decode(tok, ids, 7, false, &text, &err), ERROR_INPUT, "999");
    assert_ok(tokenizer_decode(tok, ids, 6, false, &text, &err));
    assert_ok(tokenizer_decode(tok, ids, 2, true, &text, &err));
    assert_string_equal(text.ptr, " <think>x<s> ");
    strbuf_free(&text);
    tokenizer_destroy(tok);
}

static void check_round_trip(const tokenizer *tok, str text, str wanted) {
    token_list list = {0};
    strbuf back = {0};
    assert_ok(tokenizer_encode(tok, text, &PARSE, &list, &err));
    assert_ok(tokenizer_decode(tok, list.ids, list.n_ids, true, &back, &err));
    assert_true(str_equal(strbuf_str(&back), wanted));
    strbuf_free(&back);
    token_list_free(&list);
}

static void repeat(strbuf *out, const char *unit, size_t n_times) {
    for (size_t i = 0; i < n_times; i++) {
        strbuf_add(out, str_from(unit));
    }
}

/* Quadratic time would take minutes for each of these, and a stack for each repeat would overflow.
 */
TEST(test_long_runs_survive) {
    static const char *const UNITS[] = {"a", "A", " ", "\r", " \n", "7", "<", "\xFF", "a\xE8\xAA"};
    for (size_t k = 0; k < COUNT_OF(KINDS); k++) {
        tokenizer *tok = create(KINDS[k]);
        for (size_t i = 0; i < COUNT_OF(UNITS); i++) {
            strbuf text = {0};
            repeat(&text, UNITS[i], 300000 / strlen(UNITS[i]));
            strbuf_add_char(&text, 'x');
            check_round_trip(tok, strbuf_str(&text), strbuf_str(&text));
            strbuf_free(&text);
        }
        tokenizer_destroy(tok);
    }
}

TEST(test_a_long_run_of_marks_is_put_in_order) {
    tokenizer *tok = create(QWEN2);
    strbuf text = {0};
    strbuf ordered = {0};
    repeat(&text, "\u0301\u0323", 200000);
    repeat(&ordered, "\u0323", 200000);
    repeat(&ordered, "\u0301", 200000);
    check_round_trip(tok, strbuf_str(&text), strbuf_str(&ordered));
    strbuf_free(&text);
    strbuf_free(&ordered);
    tokenizer_destroy(tok);
}

static void round_trip_random_bytes(void *tok) {
    uint64_t seed = 1;
    char bytes[24];
    for (size_t round = 0; round < 2000; round++) {
        const str text = {bytes, unit_random_below(&seed, sizeof bytes)};
        for (size_t i = 0; i < text.len; i++) {
            bytes[i] = (char)(unit_random(&seed) % 2 ? unit_random(&seed) : 'a');
        }
        check_round_trip(tok, text, text);
    }
}

TEST(test_any_bytes_come_back_on_two_threads) {
    for (size_t k = 1; k < COUNT_OF(KINDS); k++) { /* all but the one that normalises */
        tokenizer *tok = create(KINDS[k]);
        os_thread *other = NULL;
        assert_ok(os_thread_start(round_trip_random_bytes, tok, &other, &err));
        round_trip_random_bytes(tok);
        os_thread_join(other);
        tokenizer_destroy(tok);
    }
}

TEST(test_bad_metadata_is_named) {
    static const struct {
        const char *overrides;
        error_code code;
        const char *message;
    } CASES[] = {
        {"\"pre\": \"novel\"", ERROR_UNSUPPORTED, "pre-tokenizer \"novel\""},
        {"\"pre\": null", ERROR_INPUT, "--override-kv tokenizer.ggml.pre=str:"},
        {"\"pre\": \"default\"", ERROR_INPUT, "--override-kv tokenizer.ggml.pre=str:"},
        {"\"model\": \"bert\"", ERROR_UNSUPPORTED, "tokenizer \"bert\""},
        {"\"model\": null", ERROR_INPUT, "tokenizer.ggml.model"},
        {"\"tokens\": []", ERROR_INPUT, "0 tokens"},
        {"\"tokens\": \"abc\"", ERROR_INPUT, "tokens is a string"},
        {"\"token_type\": [1]", ERROR_INPUT, "token_type has 1 entries"},
        {"\"merges\": null", ERROR_INPUT, "merges is missing"},
        {"\"merges\": [\"a a\", \"aa\"]", ERROR_INPUT, "merge 1"},
        {"\"eos_token_id\": 5000", ERROR_INPUT, "eos_token_id is 5000"},
        {"\"bos_token_id\": \"1\"", ERROR_INPUT, "bos_token_id is a string"},
        {SPM ", \"scores\": [0]", ERROR_INPUT, "scores has 1 entries"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        tokenizer *tok = NULL;
        assert_fails(tokenizer_create(metadata_with(CASES[i].overrides), &tok, &err), CASES[i].code,
                     CASES[i].message);
    }
}

TEST(test_exhausted_memory_is_an_error_that_changes_nothing) {
    for (size_t k = 0; k < COUNT_OF(KINDS); k++) {
        const value metadata = metadata_with(KINDS[k]);
        error_code code = ERROR_MEMORY;
        for (long n_successes = 0; code != ERROR_NONE; n_successes++) {
            tokenizer *tok = NULL;
            token_list list = {0};
            mem_fail_after(n_successes);
            code = tokenizer_create(metadata, &tok, &err);
            if (code == ERROR_NONE) {
                code = tokenizer_encode(tok, STR("<s>aaa e\u0301<think>x"), &PARSE, &list, &err);
            }
            mem_fail_after(-1);
            assert_true(code == ERROR_NONE ? n_successes > 3 : code == ERROR_MEMORY);
            assert_int_equal(list.n_ids == 0, code != ERROR_NONE);
            token_list_free(&list);
            tokenizer_destroy(tok);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_origin_allows_its_own_tokens),
        cmocka_unit_test(test_one_user_byte_stops_a_marker_but_never_a_merge),
        cmocka_unit_test(test_the_longest_allowed_token_wins),
        cmocka_unit_test(test_bos_and_eos_are_added_once),
        cmocka_unit_test(test_replies_end_by_id_and_by_spelling),
        cmocka_unit_test(test_gpt_oss_shows_its_headers_and_goes_on_after_a_message),
        cmocka_unit_test(test_gemma4_shows_its_markers_and_stops_for_a_tool),
        cmocka_unit_test(test_glm_muse_and_solar_end_a_reply_where_their_templates_do),
        cmocka_unit_test(test_no_user_can_write_a_marker_of_any_shape),
        cmocka_unit_test(test_gemma4_forces_bos_and_takes_line_breaks_whole),
        cmocka_unit_test(test_decoding_hides_control_tokens_and_checks_ids),
        cmocka_unit_test(test_long_runs_survive),
        cmocka_unit_test(test_a_long_run_of_marks_is_put_in_order),
        cmocka_unit_test(test_any_bytes_come_back_on_two_threads),
        cmocka_unit_test(test_bad_metadata_is_named),
        cmocka_unit_test(test_exhausted_memory_is_an_error_that_changes_nothing),
    };
    mem = arena_create();
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_destroy(mem);
    return n_failed;
}
