/* openai.c: the adapters for OpenAI's chat and text completions. */
#include "engine/introspect.h"
#include "server/fields.h"
#include "server/logprobs.h"
#include "server/openai_messages.h"
#include "server/prompts.h"
#include "server/reply.h"
#include "server/routes.h"
#include "server/usage.h"

#define STREAM_END "data: [DONE]\n\n"

static const reply_format chat_format;

static bool is_chat(const reply *r) {
    return r->format == &chat_format;
}

static value envelope(const reply *r, value choices) {
    const char *object = !is_chat(r) ? "text_completion"
                         : r->stream ? "chat.completion.chunk"
                                     : "chat.completion";
    return OBJECT(
        r->mem, {"id", value_text(r->id)}, {"object", value_text(object)},
        {"created", value_int(r->created_seconds)}, {"model", value_text(r->c->served->name)},
        {"system_fingerprint", value_text("lockstep-" LOCKSTEP_VERSION)}, {"choices", choices});
}

static value with_usage(const reply *r, value body) {
    arena *mem = r->mem;
    const value details = OBJECT(mem, {"cached_tokens", fields_count(r->usage.n_reused)});
    value_set(mem, body, "usage",
              OBJECT(mem, {"prompt_tokens", fields_count(r->usage.n_prompt)},
                     {"completion_tokens", fields_count(r->usage.n_generated)},
                     {"total_tokens", fields_count(r->usage.n_prompt + r->usage.n_generated)},
                     {"prompt_tokens_details", details}));
    value_set(mem, body, "timings", usage_timings(mem, &r->usage));
    return body;
}

static value finish_reason(const job_event *event) {
    if (event->kind != JOB_STOP) {
        return value_null();
    }
    const bool is_complete = event->finish == LS_FINISH_EOS || event->finish == LS_FINISH_STOP;
    return value_text(is_complete ? "stop" : "length");
}

static value logprobs_of(const reply *r, const job_event *event) {
    if (!r->spec.options.logprobs || event->n_tokens == 0) {
        return value_null();
    }
    const tokenizer *tok = engine_tokenizer(r->c->served->engine);
    if (!is_chat(r)) {
        return logprobs_columns(r->mem, tok, event);
    }
    const value content = logprobs_content(r->mem, tok, event);
    return OBJECT(r->mem, {"content", content});
}

static value choice_of(const reply *r, const job_event *event) {
    const char *key = "text";
    value content = value_str(event->text);
    if (is_chat(r)) {
        key = r->stream ? "delta" : "message";
        content = OBJECT(
            r->mem, {"role", fields_if(!r->stream || event->is_first, value_text("assistant"))},
            {"content", fields_if(!r->stream || event->kind == JOB_TEXT, content)});
    }
    return OBJECT(r->mem, {"index", fields_count(event->output)}, {key, content},
                  {"logprobs", logprobs_of(r, event)}, {"finish_reason", finish_reason(event)});
}

static value whole(const reply *r, const job_event *outputs, size_t n_outputs) {
    const value choices = value_list_create(r->mem);
    for (size_t i = 0; i < n_outputs; i++) {
        value_push(r->mem, choices, choice_of(r, &outputs[i]));
    }
    return with_usage(r, envelope(r, choices));
}

static value chunk_of(const reply *r, const job_event *event) {
    const value chunk = envelope(r, fields_list_of(r->mem, choice_of(r, event)));
    if (event->kind == JOB_PROGRESS) {
        value_set(r->mem, chunk, "prompt_progress", usage_progress(r->mem, &event->usage));
    }
    if (event->kind == JOB_STOP || r->timings_per_token) {
        value_set(r->mem, chunk, "timings", usage_timings(r->mem, &event->usage));
    }
    return chunk;
}

static value chunks(const reply *r, const job_event *event) {
    const value list = value_list_create(r->mem);
    job_event rest = *event;
    rest.is_first = false;
    /* The role comes in a chunk of its own, as OpenAI sends it: the SDK's accumulator would count
     * a first chunk's log-probabilities twice. */
    if (event->is_first && is_chat(r)) {
        const job_event opening = {.kind = JOB_TEXT, .output = event->output, .is_first = true};
        value_push(r->mem, list, envelope(r, fields_list_of(r->mem, choice_of(r, &opening))));
    }
    if (event->kind != JOB_TEXT || event->text.len > 0 || r->spec.options.logprobs) {
        value_push(r->mem, list, chunk_of(r, &rest));
    }
    return list;
}

static value last_chunk(const reply *r) {
    return r->include_usage ? with_usage(r, envelope(r, value_list_create(r->mem))) : value_null();
}

static const reply_format chat_format = {"chatcmpl-", whole, chunks, last_chunk, STREAM_END};
static const reply_format text_format = {"cmpl-", whole, chunks, last_chunk, STREAM_END};

/* A field that holds how many alternatives to list; to give it turns log-probabilities on. */
static error_code read_top_count(reply *r, const char *name, error_info *err) {
    int64_t n_top = -1;
    TRY(field_int(r->c->body, name, 0, INT32_MAX, &n_top, err));
    if (n_top >= 0) {
        r->spec.options.logprobs = true;
        r->spec.options.n_top_logprobs = (size_t)n_top;
    }
    return ERROR_NONE;
}

error_code openai_chat(call *c, error_info *err) {
    reply r;
    TRY(reply_init(&r, c, &chat_format, err));
    TRY(read_top_count(&r, "top_logprobs", err));
    r.spec.options.logprobs = r.spec.options.n_top_logprobs > 0;
    TRY(field_bool(c->body, "logprobs", &r.spec.options.logprobs, err));

    chat_prompt rendered;
    TRY(openai_messages_render(c, &rendered, err));
    TRY(prompts_from_chat(c, &rendered, &r.spec, err));
    return reply_run(&r, err);
}

static error_code refuse_legacy_modes(const reply *r, error_info *err) {
    bool echo = false;
    str suffix = {0};
    int64_t best_of = 1;
    TRY(field_bool(r->c->body, "echo", &echo, err));
    TRY(field_text(r->c->body, "suffix", &suffix, err));
    TRY(field_int(r->c->body, "best_of", 1, INT32_MAX, &best_of, err));
    const char *name = echo                                  ? "echo"
                       : suffix.len > 0                      ? "suffix"
                       : (size_t)best_of > r->spec.n_choices ? "best_of"
                                                             : NULL;
    return name == NULL ? ERROR_NONE
                        : error_set(err, ERROR_UNSUPPORTED, "'%s' is not supported", name);
}

error_code openai_completion(call *c, error_info *err) {
    reply r;
    TRY(reply_init(&r, c, &text_format, err));
    TRY(refuse_legacy_modes(&r, err));
    TRY(read_top_count(&r, "logprobs", err));
    TRY(prompts_read_raw(c, &r.spec, err));
    return reply_run(&r, err);
}
