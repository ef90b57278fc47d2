/* openai_messages.c: Chat Completions messages to the neutral conversation. */
#include "server/openai_messages.h"

#include "base/json.h"
#include "server/fields.h"

/* Moves `text` into `mem`. */
static error_code keep(arena *mem, strbuf *text, str *out, error_info *err) {
    const value copy = value_str_copy(mem, strbuf_str(text));
    const bool failed = text->failed || copy.kind != VALUE_STRING;
    strbuf_free(text);
    *out = copy.string;
    return failed ? error_memory(err) : ERROR_NONE;
}

static error_code read_part(value part, str *text, error_info *err) {
    if (part.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "a part of 'content' must be an object, not %s",
                         value_kind_name(part));
    }
    str type = STR("text");
    TRY(field_text(part, "type", &type, err));
    const char *key = str_is(type, "text") ? "text" : str_is(type, "refusal") ? "refusal" : NULL;
    if (key == NULL) {
        return error_set(err, ERROR_UNSUPPORTED, "'content' of type '%.*s' is not supported",
                         STR_ARG(type));
    }
    TRY(field_require(part, key, err));
    return field_text(part, key, text, err);
}

static error_code read_content(arena *mem, value content, str *out, error_info *err) {
    if (content.kind == VALUE_STRING) {
        *out = content.string;
        return ERROR_NONE;
    }
    if (content.kind != VALUE_LIST) {
        return value_is_set(content)
                   ? field_mismatch(err, "content", "a string or an array", content)
                   : ERROR_NONE;
    }
    strbuf joined = {0};
    for (size_t i = 0; i < value_count(content); i++) {
        str text = {0};
        const error_code code = read_part(value_at(content, i), &text, err);
        if (code != ERROR_NONE) {
            strbuf_free(&joined);
            return code;
        }
        strbuf_add(&joined, i > 0 ? STR("\n") : STR(""));
        strbuf_add(&joined, text);
    }
    return keep(mem, &joined, out, err);
}

static error_code read_tool_call(arena *mem, value source, chat_tool_call *out, error_info *err) {
    value function = {0};
    TRY(field_text(source, "id", &out->id, err));
    TRY(field_require(source, "function", err));
    TRY(field_dict(source, "function", &function, err));
    TRY(field_require(function, "name", err));
    TRY(field_text(function, "name", &out->name, err));
    const value arguments = value_get(function, "arguments");
    if (arguments.kind == VALUE_DICT) {
        strbuf text = {0};
        json_write(&text, arguments);
        return keep(mem, &text, &out->arguments, err);
    }
    out->arguments = STR("{}");
    return field_text(function, "arguments", &out->arguments, err);
}

static error_code read_message(arena *mem, value source, chat_message *out, error_info *err) {
    if (source.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "expected an object, not %s", value_kind_name(source));
    }
    TRY(field_require(source, "role", err));
    TRY(field_text(source, "role", &out->role, err));
    TRY(read_content(mem, value_get(source, "content"), &out->content, err));
    TRY(field_text(source, "reasoning_content", &out->reasoning, err));
    TRY(field_text(source, "name", &out->name, err));
    TRY(field_text(source, "tool_call_id", &out->tool_call_id, err));
    if (!str_is(out->role, "assistant")) {
        TRY(field_require(source, "content", err));
    }

    value sources = {0};
    TRY(field_list(source, "tool_calls", &sources, err));
    chat_tool_call *calls = arena_alloc(mem, value_count(sources), sizeof *calls);
    if (calls == NULL) {
        return error_memory(err);
    }
    out->tool_calls = calls;
    out->n_tool_calls = value_count(sources);
    for (size_t i = 0; i < out->n_tool_calls; i++) {
        const error_code code = read_tool_call(mem, value_at(sources, i), &calls[i], err);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "tool_calls[%zu]", i);
        }
    }
    return ERROR_NONE;
}

static error_code read_messages(const call *c, chat_conversation *out, error_info *err) {
    value sources = {0};
    TRY(field_require(c->body, "messages", err));
    TRY(field_list(c->body, "messages", &sources, err));
    out->n_messages = value_count(sources);
    if (out->n_messages == 0) {
        return error_set(err, ERROR_INPUT, "'messages' must not be empty");
    }
    chat_message *messages = arena_alloc(c->mem, out->n_messages, sizeof *messages);
    if (messages == NULL) {
        return error_memory(err);
    }
    out->messages = messages;
    for (size_t i = 0; i < out->n_messages; i++) {
        const error_code code = read_message(c->mem, value_at(sources, i), &messages[i], err);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "messages[%zu]", i);
        }
    }

    /* A final assistant message is the start of the reply, unless the request says otherwise. */
    const chat_message *last = &messages[out->n_messages - 1];
    out->add_generation_prompt = true;
    TRY(field_bool(c->body, "add_generation_prompt", &out->add_generation_prompt, err));
    out->continue_last =
        out->add_generation_prompt && str_is(last->role, "assistant") && last->n_tool_calls == 0;
    TRY(field_bool(c->body, "continue_final_message", &out->continue_last, err));
    out->add_generation_prompt &= !out->continue_last;
    return ERROR_NONE;
}

static error_code read_tools(value body, value *out, error_info *err) {
    value tools = {0};
    TRY(field_list(body, "tools", &tools, err));
    for (size_t i = 0; i < value_count(tools); i++) {
        if (value_at(tools, i).kind != VALUE_DICT) {
            return field_mismatch(err, "tools", "an array of objects", value_at(tools, i));
        }
    }
    const value choice = value_get(body, "tool_choice");
    if (choice.kind == VALUE_DICT || value_is_text(choice, "required")) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "a 'tool_choice' that forces a call is not supported");
    }
    const bool is_off = value_is_text(choice, "none");
    if (value_is_set(choice) && !is_off && !value_is_text(choice, "auto")) {
        return error_set(err, ERROR_INPUT, "'tool_choice' must be \"auto\" or \"none\"");
    }
    *out = fields_if(!is_off && value_count(tools) > 0, tools);
    return ERROR_NONE;
}

static error_code read_variables(const call *c, value *out, error_info *err) {
    value layers[] = {c->served->template_variables, {0}};
    TRY(field_dict(c->body, "chat_template_kwargs", &layers[1], err));
    *out = value_dict_create(c->mem);
    for (size_t layer = 0; layer < COUNT_OF(layers); layer++) {
        for (size_t i = 0; i < value_count(layers[layer]); i++) {
            value_set_str(c->mem, *out, value_key_at(layers[layer], i).string,
                          value_at(layers[layer], i));
        }
    }
    return arena_failed(c->mem) ? error_memory(err) : ERROR_NONE;
}

error_code openai_messages_render(const call *c, chat_prompt *out, error_info *err) {
    chat_conversation conversation = {0};
    TRY(read_messages(c, &conversation, err));
    TRY(read_tools(c->body, &conversation.tools, err));
    TRY(read_variables(c, &conversation.variables, err));
    return chat_render(c->served->tmpl, &conversation, c->mem, out, err);
}
