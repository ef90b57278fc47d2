/* constraint.c: reads a constraint in any of its spellings. */
#include "server/api/constraint.h"

#include "grammar/schema/compare.h"
#include "grammar/schema/schema.h"
#include "server/fields.h"

/* llama-server's kinds of trigger that are plain text; the higher ones are patterns. */
enum { TRIGGER_TOKEN, TRIGGER_WORD };

static error_code read_schema(value owner, const char *name, chat_options *options,
                              error_info *err) {
    const value schema = value_get(owner, name);
    if (!value_is_set(schema)) {
        return ERROR_NONE;
    }
    if (schema.kind != VALUE_DICT && schema.kind != VALUE_BOOL) {
        return field_mismatch(err, name, "a JSON Schema", schema);
    }
    options->response_schema = schema;
    options->grammar = (str){0};
    return ERROR_NONE;
}

/* Sets `is_json`, and the schema if the format has one. */
static error_code read_format(value format, bool *is_json, chat_options *options, error_info *err) {
    static const field_choice types[] = {
        {"text", false}, {"json_object", true}, {"json_schema", true}, {0}};
    value wrapper = {0};
    TRY(field_dict(format, "json_schema", &wrapper, err));
    int wants_json = value_is_set(wrapper) || value_is_set(value_get(format, "schema"));
    TRY(field_one_of(format, "type", types, &wants_json, err));
    *is_json = wants_json;
    if (!wants_json) {
        return ERROR_NONE;
    }
    if (!value_is_set(value_get(wrapper, "schema")) &&
        (value_is_set(value_get(wrapper, "type")) ||
         value_is_set(value_get(wrapper, "properties")))) {
        return error_set(err, ERROR_INPUT, "the schema belongs in 'json_schema.schema'");
    }
    TRY(read_schema(format, "schema", options, err));
    return read_schema(wrapper, "schema", options, err);
}

/* Without a schema of its own, a format asks for `otherwise`, or else for any object. */
static error_code read_format_field(arena *mem, value owner, const char *name, value otherwise,
                                    chat_options *options, error_info *err) {
    value format = {0};
    bool is_json = false;
    chat_options own = {.response_schema = otherwise};
    TRY(field_dict(owner, name, &format, err));
    const error_code code = read_format(format, &is_json, &own, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "'%s'", name);
    }
    if (is_json) {
        options->response_schema = value_is_set(own.response_schema)
                                       ? own.response_schema
                                       : OBJECT(mem, {"type", value_text("object")});
        options->grammar = (str){0};
    }
    return ERROR_NONE;
}

error_code constraint_read_format(arena *mem, value owner, const char *name, chat_options *options,
                                  error_info *err) {
    return read_format_field(mem, owner, name, (value){0}, options, err);
}

error_code constraint_read(const api_request *req, chat_options *options, error_info *err) {
    chat_options own = {0};
    str grammar = {0};
    TRY(field_text(req->body, "grammar", &grammar, err));
    TRY(read_schema(req->body, "json_schema", &own, err));
    const value first = own.response_schema;
    TRY(read_format_field(req->mem, req->body, "response_format", first, &own, err));
    if (value_is_set(first) && !schema_values_equal(first, own.response_schema, &(size_t){0})) {
        return error_set(err, ERROR_INPUT,
                         "'json_schema' and 'response_format' give different schemas");
    }
    if (grammar.len > 0 && value_is_set(own.response_schema)) {
        return error_set(err, ERROR_INPUT,
                         "give 'grammar' or a schema ('json_schema', 'response_format'), not both");
    }
    if (grammar.len > 0 || value_is_set(own.response_schema)) {
        options->grammar = grammar.len > 0 ? grammar : (str){0};
        options->response_schema = own.response_schema;
    }
    return ERROR_NONE;
}

static error_code read_trigger(value source, ls_text *out, error_info *err) {
    int64_t type = TRIGGER_WORD;
    str text = {0};
    TRY(field_int(source, "type", 0, INT32_MAX, &type, err));
    TRY(field_required_text(source, "value", &text, err));
    if (type != TRIGGER_TOKEN && type != TRIGGER_WORD) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "a pattern is not supported, only a word or token");
    }
    *out = (ls_text){text.ptr, text.len};
    return ERROR_NONE;
}

static error_code read_triggers(const api_request *req, ls_request_options *request,
                                error_info *err) {
    bool is_lazy = false;
    value sources = {0};
    TRY(field_bool(req->body, "grammar_lazy", &is_lazy, err));
    TRY(field_list(req->body, "grammar_triggers", &sources, err));
    if (!is_lazy) {
        return ERROR_NONE;
    }
    if (value_count(sources) == 0) {
        return error_set(err, ERROR_INPUT, "'grammar_lazy' needs 'grammar_triggers'");
    }
    ls_text *triggers = arena_alloc(req->mem, value_count(sources), sizeof *triggers);
    if (triggers == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < value_count(sources); i++) {
        const error_code code = read_trigger(value_at(sources, i), &triggers[i], err);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "grammar_triggers[%zu]", i);
        }
    }
    request->grammar_triggers = triggers;
    request->n_grammar_triggers = value_count(sources);
    return ERROR_NONE;
}

static error_code translate_schema(arena *mem, value schema, str *out, error_info *err) {
    strbuf grammar = {0};
    const error_code code = schema_write_grammar(&grammar, schema, err);
    *out = fields_keep(mem, &grammar).string;
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "'json_schema'");
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code constraint_apply(const api_request *req, generation_spec *spec, error_info *err) {
    chat_options options = req->served->chat_defaults;
    TRY(constraint_read(req, &options, err));
    if (value_is_set(options.response_schema)) {
        TRY(translate_schema(req->mem, options.response_schema, &options.grammar, err));
    }
    spec->schema = options.response_schema;
    spec->options.grammar = (ls_text){options.grammar.ptr, options.grammar.len};
    return read_triggers(req, &spec->options, err);
}
