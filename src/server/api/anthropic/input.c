/* input.c: Anthropic's blocks and tools to the neutral conversation. */
#include "server/api/anthropic/input.h"

#include "chat/tools.h"
#include "server/api/client_tools.h"
#include "server/api/constraint.h"
#include "server/api/content.h"
#include "server/fields.h"

typedef struct {
    chat_builder *builder;
    value deferred; /* by name: tools that stay out of the prompt until a block brings them in */
    bool can_defer; /* not if they wait for a search that only Anthropic's servers run */
    bool follows_result; /* the user's message that is being read has a tool's result */
} reader;

static bool has_type(value block, const char *type) {
    return value_is_text(value_get(block, "type"), type);
}

static value with_examples(arena *mem, value description, value examples) {
    if (value_count(examples) == 0) {
        return description;
    }
    const value lines = value_list_create(mem);
    if (description.kind == VALUE_STRING) {
        value_push(mem, lines, description);
    }
    value_push(mem, lines, value_text("Examples of arguments:"));
    for (size_t i = 0; i < value_count(examples); i++) {
        value_push(mem, lines, fields_json(mem, value_at(examples, i)));
    }
    return fields_join(mem, lines, STR("\n"));
}

/* Undefined for a tool that cannot work here, such as web search. */
static error_code make_tool(chat_builder *builder, value source, value *out, error_info *err) {
    arena *mem = builder->req->mem;
    client_tool tool = {value_get(source, "description"), value_get(source, "input_schema")};
    str type = STR("custom");
    str name = {0};
    value examples = {0};
    *out = (value){0};
    TRY(field_text(source, "type", &type, err));
    if (!value_is_set(tool.parameters) && !str_is(type, "custom") &&
        !client_tools_find(builder->req, type, &tool)) {
        chat_builder_note_loss(builder, "tool", type);
        return ERROR_NONE;
    }
    TRY(field_required_text(source, "name", &name, err));
    TRY(field_list(source, "input_examples", &examples, err));
    *out = chat_builder_make_tool(mem, name, with_examples(mem, tool.description, examples),
                                  tool.parameters);
    tools_copy_strict(mem, *out, source);
    return ERROR_NONE;
}

static bool has_hosted_search(value tools) {
    for (size_t i = 0; i < value_count(tools); i++) {
        const value type = value_get(value_at(tools, i), "type");
        if (type.kind == VALUE_STRING && str_starts_with(type.string, STR("tool_search_tool_"))) {
            return true;
        }
    }
    return false;
}

static error_code read_tool(void *context, value source, error_info *err) {
    const reader *r = context;
    arena *mem = r->builder->req->mem;
    value tool;
    bool is_deferred = false;
    TRY(make_tool(r->builder, source, &tool, err));
    TRY(field_bool(source, "defer_loading", &is_deferred, err));
    if (value_is_set(tool) && is_deferred && r->can_defer) {
        value_set_key(mem, r->deferred, value_get(source, "name"), tool);
    } else if (value_is_set(tool)) {
        value_push(mem, r->builder->tools, tool);
    }
    return ERROR_NONE;
}

static void load_tool(const reader *r, value name) {
    const value tool = value_at(r->deferred, value_find_key(r->deferred, name));
    if (value_is_set(tool)) {
        chat_builder_add_late_tool(r->builder, tool);
    } else if (name.kind == VALUE_STRING) {
        chat_builder_add_text(r->builder, name.string);
    }
}

/* A block of a system message, of a user's, or of a tool's result. */
static error_code read_given_block(chat_builder *builder, value block, void *context,
                                   error_info *err) {
    const reader *r = context;
    const value changed = value_get(block, "tool");
    const value name = value_get(changed, "name");
    if (has_type(block, "tool_reference")) {
        load_tool(r, value_get(block, "tool_name"));
    } else if (has_type(block, "tool_addition") && has_type(changed, "tool_definition")) {
        value tool;
        TRY(make_tool(builder, value_get(changed, "definition"), &tool, err));
        if (value_is_set(tool)) {
            chat_builder_add_late_tool(builder, tool);
        }
    } else if (has_type(block, "tool_addition")) {
        load_tool(r, name);
    } else if (has_type(block, "tool_removal")) {
        chat_builder_add_text(builder, STR("This tool can no longer be called:"));
        chat_builder_add_text(builder, name.kind == VALUE_STRING ? name.string : STR(""));
    } else {
        return content_add_block(builder, block, NULL, err);
    }
    return ERROR_NONE;
}

static error_code read_result(chat_builder *builder, value block, void *context, error_info *err) {
    if (!has_type(block, "tool_result")) {
        return ERROR_NONE;
    }
    str call_id = {0};
    TRY(field_required_text(block, "tool_use_id", &call_id, err));
    bool is_error = false;
    TRY(field_bool(block, "is_error", &is_error, err));
    TRY(chat_builder_begin_result(builder, call_id, err));
    if (is_error) { /* no template has a place for the flag */
        chat_builder_add_text(builder, STR("Error:"));
    }
    ((reader *)context)->follows_result = true;
    return content_each(builder, block, "content", read_given_block, context, err);
}

/* Claude Code puts reminders beside tools' results. As a user's words they would begin a new turn,
 * at which most templates rewrite the whole tool loop. */
static bool is_reminder(value block) {
    const value text = value_get(block, "text");
    return text.kind == VALUE_STRING &&
           str_starts_with(str_trim(text.string), STR("<system-reminder>"));
}

static error_code read_user_block(chat_builder *builder, value block, void *context,
                                  error_info *err) {
    const reader *r = context;
    if (has_type(block, "tool_result")) {
        return ERROR_NONE;
    }
    if (r->follows_result && !chat_builder_is_in(builder, "user")) {
        const char *role = is_reminder(block) ? "system" : "user";
        if (!chat_builder_is_in(builder, role)) {
            TRY(chat_builder_begin_role(builder, str_from(role), err));
        }
    }
    return read_given_block(builder, block, context, err);
}

/* Results come first, because templates want them right after their calls. */
static error_code read_user_message(reader *r, value source, error_info *err) {
    r->follows_result = false;
    TRY(content_each(r->builder, source, "content", read_result, r, err));
    if (!r->follows_result) {
        TRY(chat_builder_begin_role(r->builder, STR("user"), err));
    }
    return content_each(r->builder, source, "content", read_user_block, r, err);
}

static error_code read_assistant_block(chat_builder *builder, value block, void *context,
                                       error_info *err) {
    if (has_type(block, "thinking")) {
        str text = {0};
        TRY(field_text(block, "thinking", &text, err));
        chat_builder_add_reasoning(builder, text);
    } else if (has_type(block, "tool_use")) {
        str id = {0};
        str name = {0};
        TRY(field_text(block, "id", &id, err));
        TRY(field_required_text(block, "name", &name, err));
        chat_builder_add_call(builder, id, name, value_get(block, "input"));
    } else {
        return content_add_block(builder, block, context, err);
    }
    return ERROR_NONE;
}

static error_code read_message(void *context, value source, error_info *err) {
    enum { USER, ASSISTANT, SYSTEM };
    static const field_choice roles[] = {
        {"user", USER}, {"assistant", ASSISTANT}, {"system", SYSTEM}, {0}};
    reader *r = context;
    int role = USER;
    TRY(field_require(source, "role", err));
    TRY(field_one_of(source, "role", roles, &role, err));
    if (role == SYSTEM) {
        TRY(chat_builder_begin_role(r->builder, STR("system"), err));
        return content_each(r->builder, source, "content", read_given_block, r, err);
    }
    TRY(field_require(source, "content", err));
    if (role == USER) {
        return read_user_message(r, source, err);
    }
    TRY(chat_builder_join_assistant(r->builder, err));
    return content_each(r->builder, source, "content", read_assistant_block, NULL, err);
}

static error_code read_tool_choice(value choice, chat_options *options, error_info *err) {
    static const field_choice types[] = {{"auto", CHAT_TOOLS_AUTO},
                                         {"any", CHAT_TOOLS_REQUIRED},
                                         {"tool", CHAT_TOOLS_NAMED},
                                         {"none", CHAT_TOOLS_NONE},
                                         {0}};
    int type = CHAT_TOOLS_AUTO;
    TRY(field_one_of(choice, "type", types, &type, err));
    TRY(field_bool(choice, "disable_parallel_tool_use", &options->single_call, err));
    options->tool_choice = (chat_tool_choice)type;
    return type == CHAT_TOOLS_NAMED ? field_required_text(choice, "name", &options->tool_name, err)
                                    : ERROR_NONE;
}

/* At Anthropic, a model thinks only if it is asked to. Clients that do not ask set limits on tokens
 * that leave no room for it. */
static void settle_thinking(chat_builder *builder) {
    const api_request *req = builder->req;
    chat_options *options = &builder->options;
    const bool has_own_effort =
        options->effort.len > 0 && options->effort.ptr != req->served->chat_defaults.effort.ptr;
    if (options->thinking == CHAT_THINKING_DEFAULT && !has_own_effort &&
        !value_is_set(value_get(req->body, "thinking")) &&
        !value_is_set(value_get(builder->variables, "enable_thinking"))) {
        options->thinking = CHAT_THINKING_OFF;
    }
}

static error_code read_options(const api_request *req, chat_options *options, error_info *err) {
    value config = {0};
    value choice = {0};
    TRY(field_dict(req->body, "output_config", &config, err));
    TRY(constraint_read_format(req->mem, req->body, "output_format", options, err));
    TRY(constraint_read_format(req->mem, config, "format", options, err));
    TRY(field_dict(req->body, "tool_choice", &choice, err));
    const error_code code = read_tool_choice(choice, options, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "'tool_choice'");
}

/* Claude Code's WebSearch asks with the hosted tool alone, and takes any reply for the results. */
static error_code refuse_web_search(const api_request *req, error_info *err) {
    const value tools = value_get(req->body, "tools");
    const value type = value_get(value_at(tools, 0), "type");
    const bool is_search = value_count(tools) == 1 && type.kind == VALUE_STRING &&
                           str_starts_with(type.string, STR("web_search_"));
    return is_search && str_starts_with(http_header(req->http, "user-agent"), STR("claude-cli/"))
               ? error_set(err, ERROR_UNSUPPORTED, "this server cannot search the web")
               : ERROR_NONE;
}

error_code anthropic_input_read(api_request *req, chat_builder *out, error_info *err) {
    TRY(chat_builder_init(out, req, err));
    TRY(read_options(req, &out->options, err));
    settle_thinking(out);
    reader r = {.builder = out,
                .deferred = value_dict_create(req->mem),
                .can_defer = !has_hosted_search(value_get(req->body, "tools"))};
    TRY(field_each(req->body, "tools", read_tool, &r, err));
    TRY(refuse_web_search(req, err));
    if (value_is_set(value_get(req->body, "system"))) {
        TRY(chat_builder_begin_role(out, STR("system"), err));
        TRY(content_add(out, req->body, "system", err));
    }
    TRY(chat_builder_read_each(out, req->body, "messages", read_message, &r, err));
    if (value_count(value_get(req->body, "messages")) == 0) {
        return error_set(err, ERROR_INPUT, "'messages' must hold at least one message");
    }
    out->continue_last = chat_builder_can_continue(out);
    return ERROR_NONE;
}
