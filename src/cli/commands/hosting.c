/* hosting.c: to sleep is to empty the engine, and to wake is to open another in its place. */
#include "cli/commands/hosting.h"

#include "base/log.h"
#include "base/os.h"
#include "engine/introspect.h"
#include "grammar/schema/schema.h"

static error_code prepare(void *context, error_info *err) {
    hosting *h = context;
    TRY(load_open(&h->options, &h->next_engine, err));
    const error_code code = load_template(&h->chat, h->next_engine, &h->next_tmpl, err);
    if (code != ERROR_NONE) {
        ls_engine_close(h->next_engine);
    }
    return code;
}

static void resume(void *context) {
    hosting *h = context;
    if (h->served.engine != NULL) {
        engine_inherit(h->next_engine, h->served.engine);
        hosting_unload(h);
    }
    h->served.engine = h->next_engine;
    h->served.tmpl = h->tmpl = h->next_tmpl;
}

/* One that is wrong would fail every request, and so must stop the start. */
static error_code check_constraint(const hosting *h, error_info *err) {
    const chat_options *chat = &h->chat.options;
    strbuf written = {0};
    error_code code = value_is_set(chat->response_schema)
                          ? schema_write_grammar(&written, chat->response_schema, err)
                          : ERROR_NONE;
    const str grammar = written.len > 0 ? strbuf_str(&written) : chat->grammar;
    if (code == ERROR_NONE && grammar.len > 0) {
        ls_request_options options = h->served.defaults;
        options.prompt = &(ls_token){0};
        options.n_prompt = 1;
        options.grammar = (ls_text){grammar.ptr, grammar.len};
        ls_request *request = NULL;
        ls_error error;
        if (ls_submit(h->served.engine, &options, &request, &error) != LS_OK) {
            code = error_set(err, ERROR_INPUT, "%s", error.message);
        }
        ls_request_release(request);
    }
    strbuf_free(&written);
    return code == ERROR_NONE ? code : error_wrap(err, code, "the grammar or schema of the flags");
}

error_code hosting_load(hosting *h, arena *mem, const flags *f, error_info *err) {
    TRY(load_options(mem, f, &h->options, err));
    TRY(prepare(h, err));
    resume(h);
    if (chat_template_source(h->tmpl).len == 0) {
        log_write(LOG_WARNING, "the model has no chat template, so chat requests are refused; "
                               "start it with " CHAT_TEMPLATE_ADVICE);
    }
    /* Agents have been told this size, so waking must not fit another. */
    h->options.context_tokens = ls_engine_describe(h->served.engine)->context_tokens;
    TRY(load_defaults(mem, f, h->served.engine, &h->served.defaults, err));
    return check_constraint(h, err);
}

static void fall_asleep(void *context) {
    const hosting *h = context;
    engine_empty(h->served.engine);
    os_heap_trim();
    log_write(LOG_INFO, "asleep: the model is unloaded until the next request");
}

static error_code wake(void *context, error_info *err) {
    log_write(LOG_INFO, "waking: loading the model");
    const error_code code = prepare(context, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "the model cannot be loaded again");
}

idle_unload_options hosting_idle_options(hosting *h, double idle_seconds) {
    return (idle_unload_options){(uint64_t)(idle_seconds * 1e9), fall_asleep, wake, resume, h};
}

void hosting_unload(hosting *h) {
    chat_template_destroy(h->tmpl);
    ls_engine_close(h->served.engine);
}
