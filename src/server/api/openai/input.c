/* input.c: Chat Completions messages and tools to the neutral conversation. */
#include "server/api/openai/input.h"

#include "server/api/content.h"
#include "server/api/tool_choice.h"
#include "server/fields.h"

static error_code read_function(value owner, value *function, str *name, error_info *err) {
    if (value_is_text(value_get(owner, "type"), "custom")) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "a custom tool is not supported here, only in /v1/responses");
    }
    TRY(field_require(owner, "function", err));
    TRY(field_dict(owner, "function", function, err));
    return field_required_text(*function, "name", name, err);
}

static error_code read_call(void *context, value source, error_info *err) {
    value function = {0};
    str id = {0};
    str name = {0};
    TRY(field_text(source, "id", &id, err));
    TRY(read_function(source, &function, &name, err));
    chat_builder_add_call(context, id, name, value_get(function, "arguments"));
    return ERROR_NONE;
}

/* Ignored, the first form of function calling would silently lose its tools and calls. */
static error_code refuse_old_form(value owner, const char *old, const char *name, error_info *err) {
    const value given = value_get(owner, old);
    const bool is_used =
        given.kind == VALUE_DICT || (given.kind == VALUE_LIST && value_count(given) > 0);
    return is_used && !value_is_set(value_get(owner, name))
               ? error_set(err, ERROR_UNSUPPORTED, "'%s' is not supported: use '%s'", old, name)
               : ERROR_NONE;
}

static error_code read_message(void *context, value source, error_info *err) {
    chat_builder *builder = context;
    str role = {0};
    str name = {0};
    str call_id = {0};
    TRY(field_required_text(source, "role", &role, err));
    TRY(refuse_old_form(source, "function_call", "tool_calls", err));
    TRY(field_text(source, "name", &name, err));
    TRY(field_text(source, "tool_call_id", &call_id, err));
    if (!str_is(role, "assistant") && !str_is(role, "tool")) {
        TRY(field_require(source, "content", err));
    }
    TRY(chat_builder_begin(builder, role, name, call_id, err));
    TRY(content_add(builder, source, "content", err));
    TRY(content_add(builder, source, "refusal", err));
    if (value_is_set(value_get(source, "audio"))) {
        chat_builder_note_loss(builder, "content", STR("audio"));
    }

    const value other_spelling = value_get(source, "reasoning");
    str reasoning = other_spelling.kind == VALUE_STRING ? other_spelling.string : STR("");
    TRY(field_text(source, "reasoning_content", &reasoning, err));
    chat_builder_add_reasoning(builder, reasoning);
    return field_each(source, "tool_calls", read_call, builder, err);
}

/* The template gets it as the client wrote it. */
static error_code read_tool(void *context, value source, error_info *err) {
    const chat_builder *builder = context;
    value function = {0};
    str name = {0};
    TRY(read_function(source, &function, &name, err));
    value_push(builder->req->mem, builder->tools, source);
    return ERROR_NONE;
}

static error_code name_of_choice(void *context, value choice, str *name, error_info *err) {
    (void)context;
    value function = {0};
    return read_function(choice, &function, name, err);
}

error_code openai_input_read(api_request *req, chat_builder *out, error_info *err) {
    TRY(chat_builder_init(out, req, err));
    TRY(field_require(req->body, "messages", err));
    TRY(chat_builder_read_each(out, "messages", read_message, out, err));
    if (out->n_messages == 0) {
        return error_set(err, ERROR_INPUT, "'messages' must not be empty");
    }
    if (value_is_set(value_get(req->body, "system"))) { /* as Anthropic's API has it */
        chat_builder_note_loss(out, "field", STR("system"));
    }
    TRY(refuse_old_form(req->body, "functions", "tools", err));
    TRY(field_each(req->body, "tools", read_tool, out, err));
    TRY(tool_choice_read(out, name_of_choice, NULL, err));

    /* A final assistant message is the start of the reply, unless the request says otherwise. */
    TRY(field_bool(req->body, "add_generation_prompt", &out->add_generation_prompt, err));
    out->continue_last = out->add_generation_prompt && chat_builder_can_continue(out);
    return field_bool(req->body, "continue_final_message", &out->continue_last, err);
}
