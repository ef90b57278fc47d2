/* request_defaults.c: the flags that are defaults of requests: sampling, templates and reasoning.
 */
#include "base/json.h"
#include "base/log.h"
#include "base/os.h"
#include "base/text_file.h"
#include "cli/load/load.h"
#include "engine/introspect.h"
#include "server/api/info.h"
#include "server/api/params.h"
#include "server/api_request.h"

error_code load_decode(arena *mem, const char *name, str bytes, str *out, error_info *err) {
    const text_file file = text_file_decode(mem, bytes, false);
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    if (file.bad_line > 0) {
        return error_set(err, ERROR_INPUT, "%s: line %zu is not UTF-8 text; save it as UTF-8", name,
                         file.bad_line);
    }
    *out = file.text;
    return ERROR_NONE;
}

static error_code refuse_empty(const char *name, str text, error_info *err) {
    return str_trim(text).len > 0 ? ERROR_NONE : error_set(err, ERROR_INPUT, "%s is empty", name);
}

error_code load_text(arena *mem, const char *path, str *out, error_info *err) {
    str bytes;
    TRY(os_read_whole(mem, path, &bytes, err));
    TRY(load_decode(mem, path, bytes, out, err));
    return refuse_empty(path, *out, err);
}

static str text_or_none(const char *text) {
    return text != NULL ? str_from(text) : (str){0};
}

/* Jinja would print any other file as it is, in place of every conversation. */
static error_code read_template_file(arena *mem, const char *path, str *out, error_info *err) {
    TRY(load_text(mem, path, out, err));
    value settings = {0};
    error_info not_json;
    if (json_parse(mem, *out, &settings, &not_json) == ERROR_NONE) {
        const value source = value_get(settings, "chat_template");
        *out = source.kind == VALUE_STRING ? source.string : STR("");
    } else if (str_ends_with(str_from(path), STR(".json"))) {
        return error_set(err, ERROR_INPUT, "%s: %s", path, not_json.message);
    }
    if (str_find(*out, STR("{{"), 0) == SIZE_MAX && str_find(*out, STR("{%"), 0) == SIZE_MAX) {
        return error_set(err, ERROR_INPUT,
                         "%s holds no chat template: it is neither Jinja in UTF-8 nor JSON with "
                         "a chat_template string",
                         path);
    }
    return ERROR_NONE;
}

static error_code read_template(arena *mem, const flags *f, chat_setup *out, error_info *err) {
    if (f->template_file != NULL) {
        out->template_name = f->template_file;
        return read_template_file(mem, f->template_file, &out->template_source, err);
    }
    if (f->template_text == NULL) {
        return ERROR_NONE;
    }
    out->template_name = "--chat-template";
    if (strchr(f->template_text, '{') != NULL) {
        out->template_source = str_from(f->template_text);
    } else if (strcmp(f->template_text, "chatml") == 0) {
        out->template_source = str_from(chat_chatml_source);
    } else {
        return error_set(err, ERROR_UNSUPPORTED,
                         "--chat-template: the only built-in template is chatml, not '%.64s'; drop "
                         "the flag to use the model's own, or give --chat-template-file",
                         f->template_text);
    }
    return ERROR_NONE;
}

static error_code read_constraint(arena *mem, const flags *f, chat_options *out, error_info *err) {
    const int n_given = (f->grammar != NULL) + (f->grammar_file != NULL) + value_is_set(f->schema) +
                        (f->schema_file != NULL);
    if (n_given > 1) {
        return error_set(err, ERROR_INPUT, "give one grammar or one JSON Schema, not %d", n_given);
    }
    out->grammar = text_or_none(f->grammar);
    out->response_schema = f->schema;
    if (f->grammar_file != NULL) {
        return load_text(mem, f->grammar_file, &out->grammar, err);
    }
    if (f->schema_file == NULL) {
        return f->grammar != NULL ? refuse_empty("--grammar", out->grammar, err) : ERROR_NONE;
    }
    str text;
    TRY(load_text(mem, f->schema_file, &text, err));
    error_code code = json_parse(mem, text, &out->response_schema, err);
    const value schema = out->response_schema;
    if (code == ERROR_NONE && schema.kind != VALUE_DICT && schema.kind != VALUE_BOOL) {
        code =
            error_set(err, ERROR_INPUT, "expected a JSON Schema, not %s", value_kind_name(schema));
    }
    return code == ERROR_NONE ? code : error_wrap(err, code, "%s", f->schema_file);
}

/* Templates have several names for it. Variables that the user gave win. */
static value with_preserved_reasoning(arena *mem, value given, bool is_preserved) {
    static const char *const DROPPERS[] = {"clear_thinking", "truncate_history_thinking",
                                           "drop_thinking"};
    const value variables = value_dict_create(mem);
    value_set(mem, variables, "preserve_thinking", value_bool(is_preserved));
    for (size_t i = 0; i < COUNT_OF(DROPPERS); i++) {
        value_set(mem, variables, DROPPERS[i], value_bool(!is_preserved));
    }
    for (size_t i = 0; i < value_count(given); i++) {
        value_set_key(mem, variables, value_key_at(given, i), value_at(given, i));
    }
    return variables;
}

static void read_reasoning(arena *mem, const flags *f, chat_setup *out) {
    chat_options *o = &out->options;
    o->thinking = f->reasoning == FLAG_AUTO ? CHAT_THINKING_DEFAULT
                  : f->reasoning            ? CHAT_THINKING_ON
                                            : CHAT_THINKING_OFF;
    o->effort =
        text_or_none(strcmp(f->reasoning_effort, "default") != 0 ? f->reasoning_effort : NULL);
    o->has_reasoning_budget = f->reasoning_budget >= 0;
    o->reasoning_budget_tokens = o->has_reasoning_budget ? (size_t)f->reasoning_budget : 0;
    o->reasoning_budget_message = text_or_none(f->reasoning_budget_message);
    const str format = str_from(f->reasoning_format);
    o->reasoning_format = str_is(format, "none")              ? CHAT_REASONING_INLINE
                          : str_is(format, "deepseek-legacy") ? CHAT_REASONING_BOTH
                                                              : CHAT_REASONING_SEPARATE;
    if (f->reasoning_preserve != FLAG_AUTO) {
        out->variables = with_preserved_reasoning(mem, out->variables, f->reasoning_preserve);
    }
}

error_code load_chat(arena *mem, const flags *f, chat_setup *out, error_info *err) {
    *out = (chat_setup){.variables = f->template_variables};
    TRY(read_template(mem, f, out, err));
    TRY(read_constraint(mem, f, &out->options, err));
    if (f->reasoning_format != NULL) { /* the command has these flags */
        read_reasoning(mem, f, out);
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code load_template(const chat_setup *setup, const ls_engine *engine, chat_template **out,
                         error_info *err) {
    const error_code code = chat_template_create(setup->template_source, engine_metadata(engine),
                                                 engine_tokenizer(engine), out, err);
    const char *name = setup->template_name != NULL ? setup->template_name
                                                    : ls_engine_describe(engine)->model_path;
    return code == ERROR_NONE ? code : error_wrap(err, code, "%s", name);
}

static value unescaped(arena *mem, str text) {
    static const char ESCAPES[] = "nrt\\'\"";
    static const char MEANINGS[] = "\n\r\t\\'\"";
    char *plain = arena_alloc(mem, text.len + 1, 1);
    size_t n_bytes = 0;
    for (size_t i = 0; i < text.len && plain != NULL; i++) {
        const char *escape =
            text.ptr[i] == '\\' && i + 1 < text.len ? strchr(ESCAPES, text.ptr[i + 1]) : NULL;
        plain[n_bytes++] = *(escape != NULL ? &MEANINGS[escape - ESCAPES] : &text.ptr[i]);
        i += escape != NULL;
    }
    return value_str((str){plain, n_bytes});
}

/* The request's fields, with escapes read in lists of texts, and "none" as no breaker. */
static value finished_request(arena *mem, const flags *f) {
    const value request = value_dict_create(mem);
    for (size_t i = 0; i < value_count(f->request); i++) {
        const value name = value_key_at(f->request, i);
        const value given = value_at(f->request, i);
        const bool is_breakers = value_is_text(name, "dry_sequence_breakers");
        const bool is_texts = is_breakers || value_is_text(name, "stop");
        value texts = value_list_create(mem);
        for (size_t j = 0; is_texts && j < value_count(given); j++) {
            const value text = value_at(given, j);
            if (is_breakers && value_is_text(text, "none")) {
                texts = value_list_create(mem);
            } else {
                value_push(mem, texts, f->escape ? unescaped(mem, text.string) : text);
            }
        }
        value_set_key(mem, request, name, is_texts ? texts : given);
    }
    return request;
}

error_code load_defaults(arena *mem, const flags *f, const ls_engine *engine,
                         ls_request_options *out, error_info *err) {
    ls_request_options_init(engine, out);
    out->context_tokens = info_usable_context(engine);
    if (out->context_tokens < ls_engine_describe(engine)->context_tokens) {
        log_write(LOG_INFO,
                  "one conversation holds %zu tokens, and the rest of -c is room for others; "
                  "for longer ones, " API_STRETCH_ADVICE,
                  out->context_tokens);
    }
    out->context_shift = f->context_shift;
    out->show_control = f->show_control;
    out->min_draft_tokens = (size_t)f->min_draft_tokens;
    out->draft_p_min = (float)f->draft_p_min;
    const value request = finished_request(mem, f);
    return arena_failed(mem) ? error_memory(err)
                             : params_read(request, engine_tokenizer(engine), mem, out, err);
}
