/* tools.c: flattens tools, and remembers where each came from. */
#include "server/api/responses/tools.h"

#include "chat/tools.h"
#include "server/api/client_tools.h"
#include "server/api/custom_tool.h"
#include "server/fields.h"

enum { MAX_NAMESPACE_BYTES = 1024 };

typedef struct {
    responses_tools *tools;
    bool is_late;
    value space; /* the namespace that is being read, or undefined */
    bool has_described_space;
} reader;

static error_code flatten(arena *mem, value space, str name, str *out, error_info *err) {
    /* "functions" is OpenAI's name for the top level. */
    if (space.kind != VALUE_STRING || space.string.len == 0 || value_is_text(space, "functions")) {
        *out = name;
        return ERROR_NONE;
    }
    if (space.string.len > MAX_NAMESPACE_BYTES) {
        return error_set(err, ERROR_LIMIT, "a namespace's name exceeds the limit of %d bytes",
                         MAX_NAMESPACE_BYTES);
    }
    const char *joint = str_ends_with(space.string, STR("__")) ? "" : "__";
    const char *joined =
        arena_printf(mem, "%.*s%s%.*s", STR_ARG(space.string), joint, STR_ARG(name));
    if (joined == NULL) {
        return error_memory(err);
    }
    *out = str_from(joined);
    return ERROR_NONE;
}

static const field_choice kinds[] = {
    {"function", TOOL_FUNCTION},          {"custom", TOOL_CUSTOM},
    {RESPONSES_SEARCH_TOOL, TOOL_SEARCH}, {"shell", TOOL_SHELL},
    {"local_shell", TOOL_LOCAL_SHELL},    {"apply_patch", TOOL_PATCH},
};

/* The others are named by their type. */
static bool has_own_name(tool_kind kind) {
    return kind == TOOL_FUNCTION || kind == TOOL_CUSTOM;
}

static bool find_kind(value source, tool_kind *out) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (value_is_text(value_get(source, "type"), kinds[i].word)) {
            *out = (tool_kind)kinds[i].meaning;
            return true;
        }
    }
    return false;
}

static bool is_run_by_client(value source, tool_kind *kind) {
    const value place = value_get(value_get(source, "environment"), "type");
    return find_kind(source, kind) && (!value_is_set(place) || value_is_text(place, "local")) &&
           (*kind != TOOL_SEARCH || value_is_text(value_get(source, "execution"), "client"));
}

value responses_tools_accepted(arena *mem, value tools) {
    const value accepted = value_list_create(mem);
    for (size_t i = 0; i < value_count(tools); i++) {
        const value source = value_at(tools, i);
        tool_kind kind = TOOL_FUNCTION;
        if (is_run_by_client(source, &kind) ||
            value_is_text(value_get(source, "type"), "namespace")) {
            value_push(mem, accepted, source);
        }
    }
    return accepted;
}

error_code responses_tools_name(const responses_tools *tools, value item, str *name,
                                error_info *err) {
    TRY(field_required_text(item, "name", name, err));
    return flatten(tools->builder->req->mem, value_get(item, "namespace"), *name, name, err);
}

error_code responses_tools_choose(void *tools, value choice, str *name, error_info *err) {
    tool_kind kind = TOOL_FUNCTION;
    *name = (str){0};
    TRY(field_text(choice, "type", name, err));
    if (name->ptr != NULL && !find_kind(choice, &kind)) {
        return error_set(err, ERROR_UNSUPPORTED, "a tool of type '%.*s' cannot run here",
                         CHAT_BUILDER_NAME_ARG(*name));
    }
    return has_own_name(kind) ? responses_tools_name(tools, choice, name, err) : ERROR_NONE;
}

tool_origin responses_tools_find(const responses_tools *tools, str name) {
    const value origin = value_get_str(tools->origins, name);
    if (origin.kind != VALUE_DICT) {
        return (tool_origin){.kind = TOOL_FUNCTION, .name = name};
    }
    return (tool_origin){(tool_kind)value_get(origin, "kind").integer,
                         value_get(origin, "name").string, value_get(origin, "namespace")};
}

static void add_paragraph(arena *mem, value paragraphs, value text) {
    if (text.kind == VALUE_STRING && text.string.len > 0) {
        value_push(mem, paragraphs, text);
    }
}

static value describe(reader *r, value source, value description) {
    arena *mem = r->tools->builder->req->mem;
    const value paragraphs = value_list_create(mem);
    if (!r->has_described_space) {
        add_paragraph(mem, paragraphs, value_get(r->space, "description"));
        r->has_described_space = true;
    }
    add_paragraph(mem, paragraphs, description);
    const value skills = value_get(value_get(source, "environment"), "skills");
    if (value_count(skills) > 0) {
        add_paragraph(mem, paragraphs,
                      value_text("To use one of these skills, first read SKILL.md in its path:"));
        add_paragraph(mem, paragraphs, fields_json(mem, skills));
    }
    return fields_join(mem, paragraphs, STR("\n\n"));
}

static error_code add_tool(reader *r, value source, tool_kind kind, error_info *err) {
    chat_builder *builder = r->tools->builder;
    arena *mem = builder->req->mem;
    const value space_name = value_get(r->space, "name");
    const str type = value_get(source, "type").string;
    str name = type;
    str flat_name = {0};
    bool is_deferred = false;
    if (has_own_name(kind)) {
        TRY(field_required_text(source, "name", &name, err));
    }
    TRY(field_bool(source, "defer_loading", &is_deferred, err));
    TRY(flatten(mem, space_name, name, &flat_name, err));
    const bool is_taken = value_is_set(value_get_str(r->tools->origins, flat_name));
    const tool_origin other = responses_tools_find(r->tools, flat_name);
    if (is_taken && (!str_equal(other.name, name) || other.kind != kind)) {
        return error_set(err, ERROR_INPUT, "two tools would both be named '%.*s'",
                         STR_ARG(flat_name));
    }
    value_set_str(mem, r->tools->origins, flat_name,
                  OBJECT(mem, {"kind", value_int(kind)}, {"name", value_str(name)},
                         {"namespace", space_name}));
    client_tool given = {value_get(source, "description"), value_get(source, "parameters")};
    bool is_bound = false;
    if (kind == TOOL_CUSTOM) {
        TRY(custom_tool_read(builder, source, &given.description, &given.parameters, &is_bound,
                             err));
    }
    client_tools_find(builder->req, type, &given);
    const value tool = chat_builder_make_tool(
        mem, flat_name, describe(r, source, given.description), given.parameters);
    tools_copy_strict(mem, tool, is_bound ? OBJECT(mem, {"strict", value_bool(true)}) : source);
    /* Without a search of the client's, nothing would ever load a deferred tool. */
    if (r->is_late) {
        chat_builder_add_late_tool(builder, tool);
    } else if (!is_taken && !(is_deferred && r->tools->can_search)) {
        value_push(mem, builder->tools, tool);
    }
    return ERROR_NONE;
}

static error_code read_tool(void *context, value source, error_info *err) {
    reader *r = context;
    str type = {0};
    TRY(field_required_text(source, "type", &type, err));
    if (str_is(type, "namespace") && !value_is_set(r->space)) {
        str name = {0};
        reader members = {.tools = r->tools, .is_late = r->is_late, .space = source};
        TRY(field_required_text(source, "name", &name, err));
        return field_each(source, "tools", read_tool, &members, err);
    }
    tool_kind kind = TOOL_FUNCTION;
    if (is_run_by_client(source, &kind)) {
        return add_tool(r, source, kind, err);
    }
    chat_builder_note_loss(r->tools->builder, "tool", type);
    return ERROR_NONE;
}

error_code responses_tools_read(responses_tools *tools, value owner, bool is_late,
                                error_info *err) {
    const value list = value_get(owner, "tools");
    for (size_t i = 0; i < value_count(list); i++) {
        tool_kind kind = TOOL_FUNCTION;
        tools->can_search |= is_run_by_client(value_at(list, i), &kind) && kind == TOOL_SEARCH;
    }
    reader r = {.tools = tools, .is_late = is_late};
    return field_each(owner, "tools", read_tool, &r, err);
}
