/* test_turns.c: where the first reply begins, in each family's way to mark its messages. */
#include "support/unit.h"

#include "engine/turns.h"
#include "format/hf/tokenizer_rules.h"

static error_info err;

/* ASCII's bytes and the markers, which end with NULL. */
static tokenizer *create(arena *mem, const char *const *markers) {
    const value tokens = value_list_create(mem), types = value_list_create(mem);
    for (unsigned byte = 0; byte < 128; byte++) {
        value_push(mem, tokens, value_text(arena_printf(mem, "<0x%02X>", byte)));
        value_push(mem, types, value_int(TOKEN_BYTE));
    }
    for (; *markers != NULL; markers++) {
        value_push(mem, tokens, value_text(*markers));
        value_push(mem, types, value_int(TOKEN_CONTROL));
    }
    const value metadata = value_dict_create(mem);
    value_set(mem, metadata, "tokenizer.ggml.model", value_text("llama"));
    value_set(mem, metadata, "tokenizer.ggml.add_space_prefix", value_bool(false));
    value_set(mem, metadata, "tokenizer.ggml.tokens", tokens);
    value_set(mem, metadata, "tokenizer.ggml.token_type", types);
    tokenizer *tok = NULL;
    assert_ok(tokenizer_create(metadata, &tok, &err));
    return tok;
}

TEST(test_a_users_message_is_told_from_a_reply_and_a_result) {
    static const struct {
        const char *markers[4];
        const char *opening, *loop, *question;
    } CASES[] = {
        {{"<|user|>", "<|assistant|>", "<|observation|>"},
         "<|user|>Hi",
         "<|assistant|>a<|observation|>b",
         "<|user|>So"},
        {{"<｜User｜>", "<｜Assistant｜>"},
         "<｜User｜>Hi",
         "<｜Assistant｜>a<｜User｜><tool_result>b",
         "<｜User｜>So"},
        {{"]~b]"}, "]~b]system\nx]~b]user\nHi", "]~b]ai\na]~b]tool\nb", "]~b]user\nSo"},
        {{"<|im_user|>", "<|im_assistant|>", "<|im_system|>"},
         "<|im_user|>userHi",
         "<|im_assistant|>a<|im_system|>tool",
         "<|im_user|>userSo"},
        {{"<SPECIAL_11>"},
         "<SPECIAL_11>User\nHi",
         "<SPECIAL_11>Assistant\na<SPECIAL_11>User\n<TOOL_RESPONSE>",
         "<SPECIAL_11>User\nSo"},
        {{"<assistant>", "</assistant>"},
         "<user>Hi</user>\n",
         "<assistant>a</assistant>\n<tool_response>b<assistant>c",
         "</assistant>\n<user>So"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        arena *mem = arena_create();
        tokenizer *tok = create(mem, CASES[i].markers);
        const encode_options options = {.parse_special = true};
        token_list list = {0};
        assert_ok(tokenizer_encode(tok, str_from(CASES[i].opening), &options, &list, &err));
        const size_t n_opening = list.n_ids;
        assert_ok(tokenizer_encode(tok, str_from(CASES[i].loop), &options, &list, &err));
        assert_int_equal(turns_count_opening(tok, list.ids, list.n_ids), n_opening);
        assert_false(turns_has_users_from(tok, list.ids, list.n_ids, n_opening));
        assert_ok(tokenizer_encode(tok, str_from(CASES[i].question), &options, &list, &err));
        assert_true(turns_has_users_from(tok, list.ids, list.n_ids, n_opening));
        token_list_free(&list);
        tokenizer_destroy(tok);
        arena_destroy(mem);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_users_message_is_told_from_a_reply_and_a_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
