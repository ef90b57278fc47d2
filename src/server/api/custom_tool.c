/* custom_tool.c: a format becomes a keyword of the input's schema. */
#include "server/api/custom_tool.h"

#include "grammar/schema/schema.h"

/* A format describes all of the text, and a schema's pattern any part of it. */
static value whole_pattern(arena *mem, str regex) {
    strbuf pattern = {0};
    str_strip_prefix(&regex, "^");
    if (!str_ends_with(regex, STR("\\$"))) {
        str_strip_suffix(&regex, "$");
    }
    strbuf_add(&pattern, STR("^(?:"));
    strbuf_add(&pattern, regex);
    strbuf_add(&pattern, STR(")$"));
    return fields_keep(mem, &pattern);
}

static value parameters_of(arena *mem, value lark, value pattern) {
    const value input = OBJECT(mem, {"type", value_text("string")},
                               {"description", value_text("The tool's input, as plain text")});
    if (value_is_set(lark) || value_is_set(pattern)) {
        value_set(mem, input, value_is_set(lark) ? "x-lark" : "pattern",
                  value_is_set(lark) ? lark : pattern);
    }
    const value properties = OBJECT(mem, {"input", input});
    return OBJECT(mem, {"type", value_text("object")}, {"properties", properties},
                  {"required", fields_list_of(mem, value_text("input"))},
                  {"additionalProperties", value_bool(false)});
}

/* Leaves `out` alone if the grammar cannot be enforced. */
static error_code bind_input(arena *mem, str syntax, str definition, value *out, error_info *err) {
    const bool is_lark = str_is(syntax, "lark");
    if (!is_lark && !str_is(syntax, "regex")) {
        return ERROR_NONE;
    }
    const value parameters = is_lark
                                 ? parameters_of(mem, value_str(definition), (value){0})
                                 : parameters_of(mem, (value){0}, whole_pattern(mem, definition));
    strbuf discarded = {0};
    const error_code code = schema_write_grammar(&discarded, parameters, err);
    strbuf_free(&discarded);
    *out = code == ERROR_NONE ? parameters : *out;
    return code == ERROR_MEMORY ? code : ERROR_NONE;
}

error_code custom_tool_read(chat_builder *builder, value source, value *description,
                            value *parameters, bool *is_strict, error_info *err) {
    arena *mem = builder->req->mem;
    value format = {0};
    value bound = {0};
    str name = {0};
    str syntax = {0};
    str definition = {0};
    TRY(field_required_text(source, "name", &name, err));
    TRY(field_dict(source, "format", &format, err));
    const bool is_free = !value_is_set(format) || value_is_text(value_get(format, "type"), "text");
    TRY(field_dict(format, "grammar", &format, err)); /* Chat Completions nests it */
    TRY(field_text(format, "syntax", &syntax, err));
    TRY(field_text(format, "definition", &definition, err));
    *description = value_get(source, "description");
    if (definition.ptr != NULL) {
        TRY(bind_input(mem, syntax, definition, &bound, err));
        /* Many templates show no more of a parameter than its type and description. */
        const value paragraphs = value_list_create(mem);
        if (description->kind == VALUE_STRING && description->string.len > 0) {
            value_push(mem, paragraphs, *description);
        }
        value_push(mem, paragraphs, value_text("The text of `input` must follow this grammar:"));
        value_push(mem, paragraphs, value_str(definition));
        *description = fields_join(mem, paragraphs, STR("\n\n"));
    }
    *is_strict = value_is_set(bound);
    *parameters = *is_strict ? bound : parameters_of(mem, (value){0}, (value){0});
    if (!is_free && !*is_strict) {
        chat_builder_note_loss(builder, "format of tool", name);
    }
    return ERROR_NONE;
}

error_code custom_tool_arguments(arena *mem, value call, value *out, error_info *err) {
    str input = STR("");
    TRY(field_text(call, "input", &input, err));
    *out = OBJECT(mem, {"input", value_str(input)});
    return ERROR_NONE;
}
