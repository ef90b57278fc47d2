/* actions.c: arguments to actions and back, and results as text. */
#include "server/api/responses/actions.h"

#include <inttypes.h>

#include "server/api/client_tools.h"
#include "server/api/content.h"
#include "server/fields.h"

const char *responses_action_field(tool_kind kind) {
    return kind == TOOL_PATCH ? "operation" : "action";
}

static value get_or(value object, const char *name, value otherwise) {
    const value given = value_get(object, name);
    return value_is_set(given) ? given : otherwise;
}

value responses_action_of(arena *mem, tool_kind kind, value arguments) {
    const value null = value_null();
    if (kind == TOOL_SHELL) {
        return OBJECT(mem, {"commands", get_or(arguments, "commands", value_list_create(mem))},
                      {"timeout_ms", get_or(arguments, "timeout_ms", null)},
                      {"max_output_length", get_or(arguments, "max_output_length", null)});
    }
    if (kind == TOOL_LOCAL_SHELL) {
        return OBJECT(mem, {"type", value_text("exec")},
                      {"command", get_or(arguments, "command", value_list_create(mem))},
                      {"working_directory", value_get(arguments, "working_directory")},
                      {"timeout_ms", value_get(arguments, "timeout_ms")},
                      {"env", get_or(arguments, "env", value_dict_create(mem))},
                      {"user", value_get(arguments, "user")});
    }
    const value type = get_or(arguments, "type", value_text("update_file"));
    const value diff = get_or(arguments, "diff", value_text(""));
    return OBJECT(mem, {"type", type}, {"path", get_or(arguments, "path", value_text(""))},
                  {"diff", fields_if(!value_is_text(type, "delete_file"), diff)});
}

/* Clients reorder the keys and fill in defaults. Either would cost the cache. */
value responses_action_arguments(const api_request *req, str tool_type, value action) {
    client_tool tool = {0};
    client_tools_find(req, tool_type, &tool);
    const value properties = value_get(tool.parameters, "properties");
    const value arguments = value_dict_create(req->mem);
    for (size_t i = 0; i < value_count(properties); i++) {
        const value key = value_key_at(properties, i);
        const value given = value_get_str(action, key.string);
        if (value_is_set(given) && (given.kind != VALUE_DICT || value_count(given) > 0)) {
            value_set_key(req->mem, arguments, key, given);
        }
    }
    return arguments;
}

static error_code add_command_output(void *context, value output, error_info *err) {
    chat_builder *builder = context;
    str printed = {0};
    str errors = {0};
    value outcome = {0};
    int64_t exit_code = 0;
    TRY(field_text(output, "stdout", &printed, err));
    TRY(field_text(output, "stderr", &errors, err));
    TRY(field_dict(output, "outcome", &outcome, err));
    TRY(field_int(outcome, "exit_code", INT64_MIN, INT64_MAX, &exit_code, err));
    if (printed.len > 0) {
        chat_builder_add_text(builder, printed);
    }
    if (errors.len > 0) {
        chat_builder_add_text(builder, STR("Standard error:"));
        chat_builder_add_text(builder, errors);
    }
    if (value_is_text(value_get(outcome, "type"), "timeout")) {
        chat_builder_add_text(builder, STR("The command timed out."));
    } else if (value_is_set(value_get(outcome, "exit_code"))) {
        const char *line = arena_printf(builder->req->mem, "Exit code: %" PRId64, exit_code);
        chat_builder_add_text(builder, str_from(line != NULL ? line : ""));
    }
    return ERROR_NONE;
}

error_code responses_add_shell_output(chat_builder *builder, value item, error_info *err) {
    return field_each(item, "output", add_command_output, builder, err);
}

error_code responses_add_patch_output(chat_builder *builder, value item, error_info *err) {
    const bool has_failed = value_is_text(value_get(item, "status"), "failed");
    chat_builder_add_text(builder,
                          has_failed ? STR("The patch failed.") : STR("The patch was applied."));
    return content_add(builder, item, "output", err);
}
