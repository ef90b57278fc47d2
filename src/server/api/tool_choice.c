/* tool_choice.c: a mode, one tool, or a subset of the tools. */
#include "server/api/tool_choice.h"

#include "server/fields.h"

typedef struct {
    arena *mem;
    tool_namer *name_of;
    void *context;
    value names; /* a dict, as a set */
} subset;

static error_code read_mode(chat_builder *builder, value owner, const char *name, error_info *err) {
    static const field_choice modes[] = {{"auto", CHAT_TOOLS_AUTO},
                                         {"none", CHAT_TOOLS_NONE},
                                         {"required", CHAT_TOOLS_REQUIRED},
                                         {0}};
    int mode = CHAT_TOOLS_AUTO;
    TRY(field_one_of(owner, name, modes, &mode, err));
    builder->options.tool_choice = (chat_tool_choice)mode;
    return ERROR_NONE;
}

static error_code allow(void *context, value choice, error_info *err) {
    const subset *allowed = context;
    str name = {0};
    TRY(allowed->name_of(allowed->context, choice, &name, err));
    value_set_str(allowed->mem, allowed->names, name, value_bool(true));
    return ERROR_NONE;
}

static error_code read_subset(chat_builder *builder, value choice, subset *allowed,
                              error_info *err) {
    TRY(field_dict(choice, "allowed_tools", &choice, err));
    TRY(read_mode(builder, choice, "mode", err));
    TRY(field_each(choice, "tools", allow, allowed, err));
    const value kept = value_list_create(allowed->mem);
    for (size_t i = 0; i < value_count(builder->tools); i++) {
        const value tool = value_at(builder->tools, i);
        const value name = value_get(value_get(tool, "function"), "name");
        if (value_find_key(allowed->names, name) != SIZE_MAX) {
            value_push(allowed->mem, kept, tool);
        }
    }
    builder->tools = kept;
    return ERROR_NONE;
}

error_code tool_choice_read(chat_builder *builder, tool_namer *name_of, void *context,
                            error_info *err) {
    const value choice = value_get(builder->req->body, "tool_choice");
    if (choice.kind != VALUE_DICT) {
        return read_mode(builder, builder->req->body, "tool_choice", err);
    }
    error_code code = ERROR_NONE;
    if (value_is_text(value_get(choice, "type"), "allowed_tools")) {
        subset allowed = {builder->req->mem, name_of, context,
                          value_dict_create(builder->req->mem)};
        code = read_subset(builder, choice, &allowed, err);
    } else {
        builder->options.tool_choice = CHAT_TOOLS_NAMED;
        code = name_of(context, choice, &builder->options.tool_name, err);
    }
    return code == ERROR_NONE ? code : error_wrap(err, code, "'tool_choice'");
}
