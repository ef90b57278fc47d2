/* input.c: input items to the neutral conversation. Reasoning, text and calls that follow
 * one another are one turn of the assistant. */
#include "server/api/responses/input.h"

#include "server/api/constraint.h"
#include "server/api/content.h"
#include "server/api/custom_tool.h"
#include "server/api/responses/actions.h"
#include "server/api/tool_choice.h"
#include "server/fields.h"

typedef error_code item_reader(responses_tools *tools, value item, error_info *err);

static error_code read_message(responses_tools *tools, value item, error_info *err) {
    str role = {0};
    TRY(field_required_text(item, "role", &role, err));
    TRY(field_require(item, "content", err));
    TRY(str_is(role, "assistant") ? chat_builder_join_assistant(tools->builder, err)
                                  : chat_builder_begin_role(tools->builder, role, err));
    return content_add(tools->builder, item, "content", err);
}

/* What another of Codex's agents has sent. */
static error_code read_agent_message(responses_tools *tools, value item, error_info *err) {
    TRY(chat_builder_begin_role(tools->builder, STR("user"), err));
    return content_add(tools->builder, item, "content", err);
}

static error_code read_thought(chat_builder *builder, value block, void *context, error_info *err) {
    (void)context;
    str text = {0};
    TRY(field_text(block, "text", &text, err));
    chat_builder_add_reasoning(builder, text);
    return ERROR_NONE;
}

static error_code read_reasoning(responses_tools *tools, value item, error_info *err) {
    const char *name = value_count(value_get(item, "content")) > 0 ? "content" : "summary";
    if (value_count(value_get(item, name)) == 0) {
        if (value_is_set(value_get(item, "encrypted_content"))) { /* only its maker can read it */
            chat_builder_note_loss(tools->builder, "item", STR("reasoning"));
        }
        return ERROR_NONE;
    }
    TRY(chat_builder_join_assistant(tools->builder, err));
    return content_each(tools->builder, item, name, read_thought, NULL, err);
}

static error_code add_call(chat_builder *builder, value item, str name, value arguments,
                           error_info *err) {
    str call_id = {0};
    TRY(field_text(item, "call_id", &call_id, err));
    TRY(chat_builder_join_assistant(builder, err));
    chat_builder_add_call(builder, call_id, name, arguments);
    return ERROR_NONE;
}

static error_code read_function_call(responses_tools *tools, value item, error_info *err) {
    str name = {0};
    TRY(responses_tools_name(tools, item, &name, err));
    return add_call(tools->builder, item, name, value_get(item, "arguments"), err);
}

static error_code read_custom_call(responses_tools *tools, value item, error_info *err) {
    str name = {0};
    value arguments = {0};
    TRY(responses_tools_name(tools, item, &name, err));
    TRY(custom_tool_arguments(tools->builder->req->mem, item, &arguments, err));
    return add_call(tools->builder, item, name, arguments, err);
}

static error_code read_search_call(responses_tools *tools, value item, error_info *err) {
    return add_call(tools->builder, item, STR(RESPONSES_SEARCH_TOOL), value_get(item, "arguments"),
                    err);
}

static error_code read_action_call(responses_tools *tools, value item, error_info *err) {
    str name = value_get(item, "type").string;
    str_strip_suffix(&name, "_call");
    const char *key = responses_action_field(str_is(name, "apply_patch") ? TOOL_PATCH : TOOL_SHELL);
    value action = {0};
    TRY(field_require(item, key, err));
    TRY(field_dict(item, key, &action, err));
    return add_call(tools->builder, item, name,
                    responses_action_arguments(tools->builder->req, name, action), err);
}

static error_code begin_result(chat_builder *builder, value item, error_info *err) {
    str call_id = {0};
    if (value_is_text(value_get(item, "type"), "local_shell_call_output")) {
        TRY(field_text(item, "id", &call_id, err)); /* as its SDK has it */
    }
    TRY(field_text(item, "call_id", &call_id, err));
    return chat_builder_begin_result(builder, call_id, err);
}

static error_code read_output(responses_tools *tools, value item, error_info *err) {
    TRY(begin_result(tools->builder, item, err));
    return content_add(tools->builder, item, "output", err);
}

static error_code read_shell_output(responses_tools *tools, value item, error_info *err) {
    TRY(begin_result(tools->builder, item, err));
    return responses_add_shell_output(tools->builder, item, err);
}

static error_code read_patch_output(responses_tools *tools, value item, error_info *err) {
    TRY(begin_result(tools->builder, item, err));
    return responses_add_patch_output(tools->builder, item, err);
}

static error_code read_time(responses_tools *tools, value item, error_info *err) {
    TRY(chat_builder_begin_role(tools->builder, STR("developer"), err));
    chat_builder_add_text(tools->builder, STR("The time is now:"));
    return content_add(tools->builder, item, "current_time", err);
}

static error_code read_search_output(responses_tools *tools, value item, error_info *err) {
    TRY(begin_result(tools->builder, item, err));
    if (value_count(value_get(item, "tools")) == 0) {
        chat_builder_add_text(tools->builder, STR("No tool was found."));
    }
    return responses_tools_read(tools, item, true, err);
}

static error_code read_additional_tools(responses_tools *tools, value item, error_info *err) {
    const bool is_late =
        tools->builder->n_messages > 0 && !chat_builder_is_in(tools->builder, "system");
    if (is_late) {
        TRY(chat_builder_begin_role(tools->builder, STR("developer"), err));
    }
    return responses_tools_read(tools, item, is_late, err);
}

/* What OpenAI's own tools did may be anywhere in a history. Any other item that cannot be read is
 * refused if it is what the model should answer. */
static error_code pass_over(chat_builder *builder, str type, error_info *err) {
    if (builder->is_in_newest && !str_ends_with(type, STR("_call")) &&
        !str_is(type, "configuration_update")) {
        return error_set(err, ERROR_UNSUPPORTED, "an item of type '%.*s' is not supported",
                         CHAT_BUILDER_NAME_ARG(type));
    }
    chat_builder_note_loss(builder, "item", type);
    return ERROR_NONE;
}

static error_code read_item(void *tools, value item, error_info *err) {
    static const struct {
        const char *type;
        item_reader *read;
    } readers[] = {
        {"message", read_message},
        {"agent_message", read_agent_message},
        {"reasoning", read_reasoning},
        {"function_call", read_function_call},
        {"function_call_output", read_output},
        {"custom_tool_call", read_custom_call},
        {"custom_tool_call_output", read_output},
        {"tool_search_call", read_search_call},
        {"tool_search_output", read_search_output},
        {"shell_call", read_action_call},
        {"shell_call_output", read_shell_output},
        {"local_shell_call", read_action_call},
        {"local_shell_call_output", read_output},
        {"apply_patch_call", read_action_call},
        {"apply_patch_call_output", read_patch_output},
        {"current_time_reminder", read_time},
        {"additional_tools", read_additional_tools},
    };
    str type = STR("message");
    TRY(field_text(item, "type", &type, err));
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        if (str_is(type, readers[i].type)) {
            return readers[i].read(tools, item, err);
        }
    }
    return pass_over(((responses_tools *)tools)->builder, type, err);
}

static error_code refuse_hosted_state(value body, error_info *err) {
    static const char *const names[] = {"conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (value_is_set(value_get(body, names[i]))) {
            return error_set(
                err, ERROR_UNSUPPORTED,
                "'%s' is not supported: send the whole conversation, or 'previous_response_id'",
                names[i]);
        }
    }
    bool is_background = false;
    TRY(field_bool(body, "background", &is_background, err));
    return is_background ? error_set(err, ERROR_UNSUPPORTED, "'background' is not supported")
                         : ERROR_NONE;
}

static error_code read_input(responses_tools *tools, responses_items items, error_info *err) {
    chat_builder *builder = tools->builder;
    arena *mem = builder->req->mem;
    str instructions = {0};
    TRY(field_text(builder->req->body, "instructions", &instructions, err));
    if (instructions.len > 0) {
        TRY(chat_builder_begin_role(builder, STR("system"), err));
        chat_builder_add_text(builder, instructions);
    }
    const value earlier = value_list_slice(mem, items.list, 0, items.n_earlier);
    const value own = value_list_slice(mem, items.list, items.n_earlier, value_count(items.list));
    const value lists = OBJECT(mem, {"the previous response's items", earlier}, {"input", own});
    TRY(field_each(lists, "the previous response's items", read_item, tools, err));
    return chat_builder_read_each(builder, lists, "input", read_item, tools, err);
}

error_code responses_input_read(api_request *req, responses_items items, chat_builder *out,
                                responses_tools *tools, error_info *err) {
    *tools = (responses_tools){.builder = out, .origins = value_dict_create(req->mem)};
    value text = {0};
    TRY(refuse_hosted_state(req->body, err));
    TRY(chat_builder_init(out, req, err));
    TRY(field_dict(req->body, "text", &text, err));
    TRY(constraint_read_format(req->mem, text, "format", &out->options, err));
    content_note_field(out, value_get(text, "format"), "description", "text.format.description");
    TRY(responses_tools_read(tools, req->body, false, err));
    TRY(read_input(tools, items, err));
    const value included = value_get(req->body, "include");
    for (size_t i = 0; i < value_count(included); i++) {
        if (value_is_text(value_at(included, i), "message.output_text.logprobs")) {
            chat_builder_note_loss(out, "include", value_at(included, i).string);
        }
    }
    return tool_choice_read(out, responses_tools_choose, tools, err);
}
