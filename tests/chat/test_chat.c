/* test_chat.c: what Python cannot drive: exhausted memory, and one template on several threads. */
#include "support/unit.h"

#include "base/json.h"
#include "base/mem.h"
#include "base/os.h"
#include "chat/parser.h"

static error_info err;
static arena *mem;
static value metadata;
static tokenizer *tok;

static const char SOURCE[] =
    "{% macro show(m) %}{{ '<' + m.role + '>' + m.content * 900 }}{% endmacro %}"
    "{% for m in messages if m.role in ['user', 'assistant'] %}{{ show(m)[:13] }}"
    "{% for c in m.tool_calls %}{{ c.function.arguments|tojson }}{% endfor %}{% endfor %}"
    "{{ 'a long literal' + messages[0].content }}{{ (shared + [messages[0].content])|join }}";

static int set_up(__attribute__((unused)) void **state) {
    mem = arena_create();
    const str text = STR("{\"tokenizer.ggml.model\": \"llama\", \"shared\": [1, 2, 3],"
                         "\"tokenizer.ggml.tokens\": [\"<unk>\", \"<s>\", \"</s>\", \"a\"]}");
    return mem == NULL || json_parse(mem, text, &metadata, &err) != ERROR_NONE ||
           tokenizer_create(metadata, &tok, &err) != ERROR_NONE;
}

static int tear_down(__attribute__((unused)) void **state) {
    tokenizer_destroy(tok);
    arena_destroy(mem);
    return 0;
}

typedef struct {
    const chat_template *tmpl;
    str content;
    str wanted;
    error_code code;
    error_info err;
} job;

static void render(job *j) {
    const chat_tool_call call = {.name = STR("f"), .arguments = STR("{\"k\":\"\\n\"}")};
    const chat_message messages[] = {
        {.role = STR("user"), .content = j->content},
        {.role = STR("assistant"), .tool_calls = &call, .n_tool_calls = 1},
    };
    const chat_conversation conversation = {
        .messages = messages, .n_messages = 2, .variables = metadata};
    arena *out = arena_create();
    chat_prompt prompt = {0};
    j->code =
        out != NULL ? chat_render(j->tmpl, &conversation, out, &prompt, &j->err) : ERROR_MEMORY;
    if (j->code == ERROR_NONE && !str_equal(prompt.text, j->wanted)) {
        j->code = ERROR_INTERNAL;
    }
    arena_destroy(out);
}

static job job_x(const chat_template *tmpl) {
    return (job){.tmpl = tmpl,
                 .content = STR("x"),
                 .wanted = STR("<user>xxxxxxx<assistant>{\"k\": \"\\n\"}a long literalx123x")};
}

TEST(test_running_out_of_memory_anywhere_is_reported) {
    error_code code = ERROR_MEMORY;
    long n_successes = 0;
    for (; code == ERROR_MEMORY; n_successes++) {
        chat_template *tmpl = NULL;
        mem_fail_after(n_successes);
        code = chat_template_create(str_from(SOURCE), metadata, tok, &tmpl, &err);
        if (code == ERROR_NONE) {
            job j = job_x(tmpl);
            render(&j);
            code = j.code;
        }
        mem_fail_after(-1);
        chat_template_destroy(tmpl);
    }
    assert_int_equal(code, ERROR_NONE);
    assert_true(n_successes > 10);
}

static const char XML_SOURCE[] =
    "{{ tools|tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
    "<tool_call><function={{ c.function.name }}>{% for k in c.function.arguments %}"
    "<parameter={{ k }}>{% endfor %}{% endfor %}{% endfor %}<think>";

static error_code take_turn(const chat_template *tmpl, value tools, arena *scratch,
                            chat_outcome *outcome) {
    const chat_tool_call call = {.name = STR("f"), .arguments = STR("{\"k\": \"cut")};
    const chat_message messages[] = {
        {.role = STR("user"), .content = STR("a")},
        {.role = STR("assistant"), .tool_calls = &call, .n_tool_calls = 1},
        {.role = STR("tool"), .content = STR("a")},
    };
    const chat_conversation conversation = {
        .messages = messages, .n_messages = 3, .tools = tools, .add_generation_prompt = true};
    ls_request_options request = {0};
    chat_turn turn = {0};
    chat_parser *parser = NULL;
    chat_events events = {0};
    TRY(chat_prepare(tmpl, &conversation, &(chat_options){0}, scratch, &request, &turn, &err));
    TRY(chat_parser_create(&turn, &parser, &err));
    const str reply = STR("a </think>b <tool_call><function=f><parameter=k>[1]</parameter>"
                          "<parameter=j>c</parameter></function></tool_call>"
                          "<tool_call>{\"arguments\": {}, \"name\": \"f\"}");
    error_code code = chat_parser_add(parser, reply, &events, &err);
    code = code == ERROR_NONE ? chat_parser_finish(parser, true, &events, &err) : code;
    *outcome = chat_parser_outcome(parser);
    chat_parser_destroy(parser);
    return code;
}

TEST(test_running_out_of_memory_in_a_turn_is_reported_and_leaks_nothing) {
    chat_template *tmpl = NULL;
    value tools = {0};
    const str text = STR(
        "[{\"name\": \"f\", \"parameters\": {\"properties\": {\"k\": {\"type\": \"array\"}}}}]");
    assert_ok(json_parse(mem, text, &tools, &err));
    assert_ok(chat_template_create(str_from(XML_SOURCE), metadata, tok, &tmpl, &err));
    const size_t n_blocks = mem_count_blocks();
    error_code code = ERROR_MEMORY;
    chat_outcome outcome = {0};
    for (long n_successes = 0; code == ERROR_MEMORY; n_successes++) {
        arena *scratch = arena_create();
        mem_fail_after(n_successes);
        code = take_turn(tmpl, tools, scratch, &outcome);
        mem_fail_after(-1);
        arena_destroy(scratch);
        assert_int_equal(mem_count_blocks(), n_blocks);
    }
    assert_int_equal(code, ERROR_NONE);
    assert_int_equal(outcome.n_calls, 2);
    chat_template_destroy(tmpl);
}

static void render_often(void *context) {
    job *j = context;
    for (int i = 0; i < 300 && j->code == ERROR_NONE; i++) {
        render(j);
    }
}

TEST(test_threads_share_a_template_and_its_variables) {
    chat_template *tmpl = NULL;
    assert_ok(chat_template_create(str_from(SOURCE), metadata, tok, &tmpl, &err));
    job mine = job_x(tmpl);
    job other = {.tmpl = tmpl,
                 .content = STR("y"),
                 .wanted = STR("<user>yyyyyyy<assistant>{\"k\": \"\\n\"}a long literaly123y")};
    os_thread *thread = NULL;
    assert_ok(os_thread_start(render_often, &other, &thread, &err));
    render_often(&mine);
    os_thread_join(thread);
    assert_int_equal(mine.code, ERROR_NONE);
    assert_int_equal(other.code, ERROR_NONE);
    chat_template_destroy(tmpl);
}

TEST(test_a_template_in_another_encoding_is_refused) {
    chat_template *tmpl = NULL;
    assert_fails(chat_template_create(STR("a\ncaf\xE9"), metadata, tok, &tmpl, &err), ERROR_INPUT,
                 "line 2: byte 0xe9 is not UTF-8");
    assert_null(tmpl);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_running_out_of_memory_anywhere_is_reported),
        cmocka_unit_test(test_running_out_of_memory_in_a_turn_is_reported_and_leaks_nothing),
        cmocka_unit_test(test_threads_share_a_template_and_its_variables),
        cmocka_unit_test(test_a_template_in_another_encoding_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
