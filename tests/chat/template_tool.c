/* template_tool.c: renders the jobs in a JSON file, and prints a line of JSON for each.
 *
 * A job with "messages" goes through chat.h, with the tokenizer in its "metadata". Any other gives
 * its "variables" to the engine, as a user's text. The answer has "text", "origins" (a digit a
 * byte) and "tokens", or "error" and "code". */
#include <stdio.h>

#include "base/json.h"
#include "chat/chat.h"
#include "chat/jinja/jinja.h"

static str text_of(value dict, const char *key) {
    const value v = value_get(dict, key);
    return v.kind == VALUE_STRING ? v.string : (str){0};
}

static bool flag_of(value dict, const char *key) {
    const value v = value_get(dict, key);
    return v.kind == VALUE_BOOL && v.boolean;
}

static size_t limit_of(value job, const char *key, size_t fallback) {
    const value v = value_get(job, key);
    return v.kind == VALUE_INT ? (size_t)v.integer : fallback;
}

static void report_text(arena *mem, value answer, str text, const uint8_t *origins) {
    char *digits = arena_alloc(mem, text.len, 1);
    ASSERT(digits != NULL && text.ptr[text.len] == '\0');
    for (size_t i = 0; i < text.len; i++) {
        digits[i] = (char)('0' + origins[i]);
    }
    value_set(mem, answer, "text", value_str(text));
    value_set(mem, answer, "origins", value_str((str){digits, text.len}));
}

static value as_user_text(arena *mem, value v) {
    value out = v.kind == VALUE_LIST   ? value_list_create(mem)
                : v.kind == VALUE_DICT ? value_dict_create(mem)
                                       : v;
    for (size_t i = 0; i < value_count(v); i++) {
        const value item = as_user_text(mem, value_at(v, i));
        value_push(mem, out, item);
        value_set_key(mem, out, as_user_text(mem, value_key_at(v, i)), item);
    }
    out.origin = ORIGIN_USER;
    return out;
}

static error_code run_engine(arena *mem, value job, value answer, error_info *err) {
    jinja_limits limits = JINJA_DEFAULT_LIMITS;
    limits.n_steps = limit_of(job, "n_steps", limits.n_steps);
    limits.memory_bytes = limit_of(job, "memory_bytes", limits.memory_bytes);
    limits.string_bytes = limit_of(job, "string_bytes", limits.string_bytes);
    const jinja_program *program = NULL;
    value out = {0};
    TRY(jinja_compile(mem, text_of(job, "template"), &program, err));
    const value variables = as_user_text(mem, value_get(job, "variables"));
    TRY(jinja_render(program, variables, limits, mem, &out, err));
    report_text(mem, answer, out.string, out.origins);
    return ERROR_NONE;
}

static chat_message read_message(arena *mem, value message) {
    const value calls = value_get(message, "tool_calls");
    chat_tool_call *tool_calls = arena_alloc(mem, value_count(calls), sizeof *tool_calls);
    ASSERT(tool_calls != NULL);
    for (size_t i = 0; i < value_count(calls); i++) {
        const value function = value_get(value_at(calls, i), "function");
        tool_calls[i] = (chat_tool_call){text_of(value_at(calls, i), "id"),
                                         text_of(function, "name"), text_of(function, "arguments")};
    }
    return (chat_message){.role = text_of(message, "role"),
                          .content = text_of(message, "content"),
                          .reasoning = text_of(message, "reasoning_content"),
                          .name = text_of(message, "name"),
                          .tool_call_id = text_of(message, "tool_call_id"),
                          .tool_calls = tool_calls,
                          .n_tool_calls = value_count(calls)};
}

static error_code converse(arena *mem, const chat_template *tmpl, value job, value answer,
                           error_info *err) {
    const value list = value_get(job, "messages");
    chat_message *messages = arena_alloc(mem, value_count(list), sizeof *messages);
    ASSERT(messages != NULL);
    for (size_t i = 0; i < value_count(list); i++) {
        messages[i] = read_message(mem, value_at(list, i));
    }
    const chat_conversation conversation = {
        .messages = messages,
        .n_messages = value_count(list),
        .tools = value_get(job, "tools"),
        .variables = value_get(job, "variables"),
        .add_generation_prompt = flag_of(job, "add_generation_prompt"),
        .continue_last = flag_of(job, "continue_final_message")};
    chat_prompt prompt = {0};
    TRY(chat_render(tmpl, &conversation, mem, &prompt, err));
    report_text(mem, answer, prompt.text, prompt.origins);

    token_list tokens = {0};
    const error_code code =
        flag_of(job, "tokenize") ? chat_tokenize(tmpl, &prompt, &tokens, err) : ERROR_NONE;
    const value ids = value_list_create(mem);
    for (size_t i = 0; i < tokens.n_ids; i++) {
        value_push(mem, ids, value_int(tokens.ids[i]));
    }
    value_set(mem, answer, "tokens", ids);
    token_list_free(&tokens);
    return code;
}

static error_code run_chat(arena *mem, value job, value answer, error_info *err) {
    const value metadata = value_get(job, "metadata");
    tokenizer *tok = NULL;
    chat_template *tmpl = NULL;
    TRY(tokenizer_create(metadata, &tok, err));
    error_code code = chat_template_create(text_of(job, "template"), metadata, tok, &tmpl, err);
    if (code == ERROR_NONE) {
        code = converse(mem, tmpl, job, answer, err);
    }
    chat_template_destroy(tmpl);
    tokenizer_destroy(tok);
    return code;
}

static void run_job(value job) {
    arena *mem = arena_create();
    ASSERT(mem != NULL);
    const value answer = value_dict_create(mem);
    error_info err;
    const bool is_chat = value_is_set(value_get(job, "messages"));
    const error_code code = (is_chat ? run_chat : run_engine)(mem, job, answer, &err);
    if (code != ERROR_NONE) {
        value_set(mem, answer, "error", value_text(err.message));
        value_set(mem, answer, "code", value_int(code));
    }
    strbuf line = {0};
    json_write(&line, answer);
    puts(strbuf_str(&line).ptr);
    strbuf_free(&line);
    arena_destroy(mem);
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    ASSERT(argc == 2 && mem != NULL);
    value jobs = {0};
    error_info err;
    const error_code code = json_parse_file(mem, argv[1], &jobs, &err);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
    }
    for (size_t i = 0; i < value_count(jobs); i++) {
        run_job(value_at(jobs, i));
    }
    arena_destroy(mem);
    return code != ERROR_NONE;
}
