/* input.c: Chat Completions messages and tools to the neutral conversation. */
#include "server/api/openai/input.h"

#include "chat/tools.h"
#include "server/api/content.h"
#include "server/api/custom_tool.h"
#include "server/api/tool_choice.h"
#include "server/fields.h"

static bool is_custom(value owner) {
    return value_is_text(value_get(owner, "type"), "custom");
}

/* Of a tool, a call or a choice: the object that its type names. */
static error_code read_function(value owner, value *function, str *name, error_info *err) {
    const char *key = is_custom(owner) ? "custom" : "function";
    TRY(field_require(owner, key, err));
    TRY(field_dict(owner, key, function, err));
    return field_required_text(*function, "name", name, err);
}

static error_code read_call(void *context, value source, error_info *err) {
    chat_builder *builder = context;
    value function = {0};
    str id = {0};
    str name = {0};
    TRY(field_text(source, "id", &id, err));
    TRY(read_function(source, &function, &name, err));
    value arguments = value_get(function, "arguments");
    if (is_custom(source)) {
        TRY(custom_tool_arguments(builder->req->mem, function, &arguments, err));
    }
    chat_builder_add_call(builder, id, name, arguments);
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

typedef struct {
    chat_builder *builder;
    const char *list_name;
    strbuf text;
} thoughts;

static error_code read_thought(void *context, value block, error_info *err) {
    thoughts *t = context;
    str text = {0};
    TRY(field_text(block, "summary", &text, err));
    TRY(field_text(block, "thinking", &text, err));
    TRY(field_text(block, "text", &text, err));
    if (text.ptr == NULL) { /* encrypted: only its maker can read it */
        chat_builder_note_loss(t->builder, "content", str_from(t->list_name));
    }
    strbuf_add(&t->text, text.ptr != NULL ? text : STR(""));
    return ERROR_NONE;
}

/* Gateways send the same reasoning in several fields, so the first that has any counts. Their
 * blocks may be the pieces of a stream. */
static error_code read_reasoning(chat_builder *builder, value message, error_info *err) {
    static const char *const lists[] = {"reasoning_details", "thinking_blocks"};
    const value other_spelling = value_get(message, "reasoning");
    str text = {0};
    TRY(field_text(message, "reasoning_content", &text, err));
    text = text.len == 0 && other_spelling.kind == VALUE_STRING ? other_spelling.string : text;
    for (size_t i = 0; i < COUNT_OF(lists) && text.len == 0; i++) {
        thoughts t = {.builder = builder, .list_name = lists[i]};
        const error_code code = field_each(message, lists[i], read_thought, &t, err);
        text = fields_keep(builder->req->mem, &t.text).string;
        TRY(code);
    }
    chat_builder_add_reasoning(builder, text);
    return ERROR_NONE;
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
    TRY(content_add_images(builder, source, err));
    TRY(content_add(builder, source, "refusal", err));
    if (value_is_set(value_get(source, "audio"))) {
        chat_builder_note_loss(builder, "content", STR("audio"));
    }
    TRY(read_reasoning(builder, source, err));
    return field_each(source, "tool_calls", read_call, builder, err);
}

/* The template gets a function as the client wrote it. */
static error_code read_tool(void *context, value source, error_info *err) {
    chat_builder *builder = context;
    arena *mem = builder->req->mem;
    value function = {0};
    str name = {0};
    TRY(read_function(source, &function, &name, err));
    if (is_custom(source)) {
        value description = {0};
        value parameters = {0};
        bool is_strict = false;
        TRY(custom_tool_read(builder, function, &description, &parameters, &is_strict, err));
        source = chat_builder_make_tool(mem, name, description, parameters);
        tools_copy_strict(mem, source, OBJECT(mem, {"strict", value_bool(is_strict)}));
    }
    value_push(mem, builder->tools, source);
    return ERROR_NONE;
}

bool openai_input_is_custom(const api_request *req, str name) {
    const value tools = value_get(req->body, "tools");
    for (size_t i = 0; i < value_count(tools); i++) {
        const value tool = value_at(tools, i);
        const value own =
            value_get(value_get(tool, is_custom(tool) ? "custom" : "function"), "name");
        if (str_equal(own.string, name)) {
            return is_custom(tool);
        }
    }
    return false;
}

static error_code name_of_choice(void *context, value choice, str *name, error_info *err) {
    (void)context;
    value function = {0};
    return read_function(choice, &function, name, err);
}

error_code openai_input_read(api_request *req, chat_builder *out, error_info *err) {
    TRY(chat_builder_init(out, req, err));
    TRY(field_require(req->body, "messages", err));
    TRY(chat_builder_read_each(out, req->body, "messages", read_message, out, err));
    if (out->n_messages == 0) {
        return error_set(err, ERROR_INPUT, "'messages' must not be empty");
    }
    if (value_is_set(value_get(req->body, "system"))) { /* as Anthropic's API has it */
        chat_builder_note_loss(out, "field", STR("system"));
    }
    content_note_field(out, value_get(value_get(req->body, "response_format"), "json_schema"),
                       "description", "json_schema.description");
    TRY(refuse_old_form(req->body, "functions", "tools", err));
    TRY(field_each(req->body, "tools", read_tool, out, err));
    TRY(tool_choice_read(out, name_of_choice, NULL, err));

    /* A final assistant message is the start of the reply, unless the request says otherwise. */
    TRY(field_bool(req->body, "add_generation_prompt", &out->add_generation_prompt, err));
    out->continue_last = out->add_generation_prompt && chat_builder_can_continue(out);
    return field_bool(req->body, "continue_final_message", &out->continue_last, err);
}
