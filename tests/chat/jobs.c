/* jobs.c: reading jobs, and printing answers. */
#include "chat/jobs.h"

#include <stdio.h>

#include "base/json.h"

str text_of(value dict, const char *key) {
    const value v = value_get(dict, key);
    return v.kind == VALUE_STRING ? v.string : (str){0};
}

bool flag_of(value dict, const char *key) {
    const value v = value_get(dict, key);
    return v.kind == VALUE_BOOL && v.boolean;
}

void report_text(arena *mem, value answer, str text, const uint8_t *origins) {
    char *digits = arena_alloc(mem, text.len, 1);
    ASSERT(digits != NULL && text.ptr[text.len] == '\0');
    for (size_t i = 0; i < text.len; i++) {
        digits[i] = (char)('0' + origins[i]);
    }
    value_set(mem, answer, "text", value_str(text));
    value_set(mem, answer, "origins", value_str((str){digits, text.len}));
}

void report_tokens(arena *mem, value answer, const uint32_t *ids, size_t n_ids) {
    const value list = value_list_create(mem);
    for (size_t i = 0; i < n_ids; i++) {
        value_push(mem, list, value_int(ids[i]));
    }
    value_set(mem, answer, "tokens", list);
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

chat_conversation conversation_of(arena *mem, value job) {
    const value list = value_get(job, "messages");
    chat_message *messages = arena_alloc(mem, value_count(list), sizeof *messages);
    ASSERT(messages != NULL);
    for (size_t i = 0; i < value_count(list); i++) {
        messages[i] = read_message(mem, value_at(list, i));
    }
    return (chat_conversation){.messages = messages,
                               .n_messages = value_count(list),
                               .tools = value_get(job, "tools"),
                               .variables = value_get(job, "variables"),
                               .add_generation_prompt = flag_of(job, "add_generation_prompt"),
                               .continue_last = flag_of(job, "continue_final_message")};
}

chat_options options_of(value job) {
    const value choice = value_get(job, "tool_choice");
    const value thinking = value_get(job, "thinking");
    const value budget = value_get(job, "budget");
    const value format = value_get(job, "reasoning_format");
    return (chat_options){
        .tool_choice = !value_is_set(choice)               ? CHAT_TOOLS_AUTO
                       : value_is_text(choice, "none")     ? CHAT_TOOLS_NONE
                       : value_is_text(choice, "required") ? CHAT_TOOLS_REQUIRED
                                                           : CHAT_TOOLS_NAMED,
        .tool_name = text_of(job, "tool_choice"),
        .single_call = flag_of(job, "single_call"),
        .response_schema = value_get(job, "schema"),
        .grammar = text_of(job, "grammar"),
        .thinking = !value_is_set(thinking)    ? CHAT_THINKING_DEFAULT
                    : flag_of(job, "thinking") ? CHAT_THINKING_ON
                                               : CHAT_THINKING_OFF,
        .effort = text_of(job, "effort"),
        .has_reasoning_budget = budget.kind == VALUE_INT,
        .reasoning_budget_tokens = (size_t)budget.integer,
        .reasoning_budget_message = text_of(job, "budget_message"),
        .reasoning_format = value_is_text(format, "none")   ? CHAT_REASONING_INLINE
                            : value_is_text(format, "both") ? CHAT_REASONING_BOTH
                                                            : CHAT_REASONING_SEPARATE,
        .late_tools = value_get(job, "late_tools"),
    };
}

error_code run_with_template(template_job_runner *run, arena *mem, value job, value answer,
                             error_info *err) {
    const value metadata = value_get(job, "metadata");
    tokenizer *tok = NULL;
    chat_template *tmpl = NULL;
    TRY(tokenizer_create(metadata, &tok, err));
    error_code code = chat_template_create(text_of(job, "template"), metadata, tok, &tmpl, err);
    if (code == ERROR_NONE) {
        code = run(mem, tmpl, job, answer, err);
    }
    chat_template_destroy(tmpl);
    tokenizer_destroy(tok);
    return code;
}

static void run_job(job_runner *run, value job) {
    arena *mem = arena_create();
    ASSERT(mem != NULL);
    const value answer = value_dict_create(mem);
    error_info err;
    const error_code code = run(mem, job, answer, &err);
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

int jobs_main(int argc, char **argv, job_runner *run) {
    arena *mem = arena_create();
    ASSERT(argc == 2 && mem != NULL);
    value jobs = {0};
    error_info err;
    const error_code code = json_parse_file(mem, argv[1], &jobs, &err);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
    }
    for (size_t i = 0; i < value_count(jobs); i++) {
        run_job(run, value_at(jobs, i));
    }
    arena_destroy(mem);
    return code != ERROR_NONE;
}
