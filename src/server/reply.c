/* reply.c: the loop between a job and its client. It runs on the call's thread, and reads the next
 * event only once the last is written, so the engine holds back a request whose client is slow. */
#include "server/reply.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/os.h"
#include "engine/introspect.h"
#include "server/fields.h"
#include "server/params.h"
#include "server/usage.h"

enum { MAX_CHOICES = 128, MAX_OUTPUTS = 1024 };

/* An output of a reply that is not streamed. */
typedef struct {
    strbuf text;
    strbuf tokens; /* of job_token */
} gathered;

static bool is_empty_text(value v) {
    return v.kind == VALUE_STRING && v.string.len == 0;
}

/* To ignore one of these would give a reply that is not what the client was promised. */
static error_code refuse_constraints(value body, error_info *err) {
    static const char *const names[] = {"grammar", "json_schema"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const value constraint = value_get(body, names[i]);
        if (value_is_set(constraint) && !is_empty_text(constraint)) {
            return error_set(err, ERROR_UNSUPPORTED, "'%s' is not supported", names[i]);
        }
    }
    value format = {0};
    str type = STR("text");
    bool post_sampling = false;
    TRY(field_dict(body, "response_format", &format, err));
    TRY(field_text(format, "type", &type, err));
    TRY(field_bool(body, "post_sampling_probs", &post_sampling, err));
    if (!str_is(type, "text")) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "'response_format' of type '%.*s' is not supported", STR_ARG(type));
    }
    return post_sampling
               ? error_set(err, ERROR_UNSUPPORTED, "'post_sampling_probs' is not supported")
               : ERROR_NONE;
}

error_code reply_init(reply *r, call *c, const reply_format *format, error_info *err) {
    *r = (reply){.c = c, .format = format, .spec.options = c->served->defaults};
    TRY(refuse_constraints(c->body, err));
    TRY(params_read(c->body, engine_tokenizer(c->served->engine), c->mem, &r->spec.options, err));

    str any_model = {0};
    value stream_options = {0};
    int64_t n_choices = 1;
    int64_t n_probs = 0;
    int64_t slot = -1;
    TRY(field_text(c->body, "model", &any_model, err));
    TRY(field_bool(c->body, "stream", &r->stream, err));
    TRY(field_dict(c->body, "stream_options", &stream_options, err));
    TRY(field_bool(stream_options, "include_usage", &r->include_usage, err));
    TRY(field_bool(c->body, "return_progress", &r->return_progress, err));
    TRY(field_bool(c->body, "return_tokens", &r->return_tokens, err));
    TRY(field_bool(c->body, "timings_per_token", &r->timings_per_token, err));
    TRY(field_int(c->body, "n", 1, MAX_CHOICES, &n_choices, err));
    TRY(field_int(c->body, "n_cmpl", 1, MAX_CHOICES, &n_choices, err));
    TRY(field_int(c->body, "n_probs", 0, INT32_MAX, &n_probs, err));
    TRY(field_int(c->body, "id_slot", -1, INT32_MAX, &slot, err));
    const size_t n_slots = ls_engine_describe(c->served->engine)->max_parallel;
    r->spec.options.slot = slot >= 0 ? (size_t)slot % n_slots : LS_SLOT_ANY;
    r->spec.n_choices = (size_t)n_choices;
    r->spec.options.logprobs = n_probs > 0;
    r->spec.options.n_top_logprobs = (size_t)n_probs;
    return ERROR_NONE;
}

/* Each output has its own copy of these, and goes through them for each token on the engine's
 * thread. Unlimited, a small request could exhaust memory and stall all others. */
static error_code check_size(const job_spec *spec, error_info *err) {
    const size_t n_outputs = spec->n_prompts * spec->n_choices;
    if (n_outputs > MAX_OUTPUTS) {
        return error_set(err, ERROR_LIMIT, "'prompt' and 'n' ask for %zu replies; the limit is %d",
                         n_outputs, MAX_OUTPUTS);
    }
    const ls_request_options *options = &spec->options;
    size_t stop_bytes = 0;
    for (size_t i = 0; i < options->n_stops; i++) {
        stop_bytes += options->stops[i].n_bytes;
    }
    const struct {
        const char *what;
        size_t count, limit;
    } sizes[] = {
        {"strings in 'stop'", options->n_stops, 1 << 16},
        {"bytes in 'stop'", stop_bytes, 1 << 22},
        {"tokens in 'logit_bias'", options->n_biases, 1 << 20},
        {"alternatives ('n_probs')", options->logprobs ? options->n_top_logprobs : 0, 500000},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (sizes[i].count > sizes[i].limit / n_outputs) {
            return error_set(err, ERROR_LIMIT, "%zu %s, times %zu replies, exceed the limit of %zu",
                             sizes[i].count, sizes[i].what, n_outputs, sizes[i].limit);
        }
    }
    return ERROR_NONE;
}

static error_code start(reply *r, job **out, error_info *err) {
    const ls_engine_info *info = ls_engine_describe(r->c->served->engine);
    snprintf(r->id, sizeof r->id, "%s%016" PRIx64, r->format->id_prefix, os_random_seed());
    r->created_seconds = os_unix_seconds();
    r->spec.options.n_top_logprobs = size_min(r->spec.options.n_top_logprobs, info->n_vocab);
    r->spec.options.on_ready = http_wake;
    r->spec.options.context = r->c->exchange;
    TRY(check_size(&r->spec, err));

    const error_code code = job_create(r->c->served->engine, &r->spec, out, err);
    if (code == ERROR_LIMIT) {
        r->c->fault = FAULT_CONTEXT;
        for (size_t i = 0; i < r->spec.n_prompts; i++) {
            r->c->n_prompt_tokens = size_max(r->c->n_prompt_tokens, r->spec.prompts[i].n_ids);
        }
        /* Agents know by these words that they should shorten the conversation. */
        error_format(err, "request (%zu tokens) exceeds the available context size (%zu tokens)",
                     r->c->n_prompt_tokens, info->context_tokens);
    }
    return code;
}

/* Waits for the job's next event, and keeps a stream alive meanwhile. */
static error_code next_event(const reply *r, job *j, const job_event **event, error_info *err) {
    call *c = r->c;
    const uint64_t heartbeat_ns = r->stream ? c->served->heartbeat_ns : 0;
    for (;;) {
        const http_state state = http_state_of(c->exchange);
        if (state != HTTP_OPEN) {
            c->fault = state == HTTP_GONE ? FAULT_HUNG_UP : FAULT_UNAVAILABLE;
            return error_set(err, ERROR_IO, "the server is shutting down");
        }
        if (heartbeat_ns > 0 && os_now_ns() - c->last_write_ns >= heartbeat_ns) {
            call_send_text(c, STR(":\n\n"));
        }
        TRY(job_poll(j, event, err));
        if (*event != NULL) {
            return ERROR_NONE;
        }
        http_wait(c->exchange, heartbeat_ns > 0 ? c->last_write_ns + heartbeat_ns : INT64_MAX);
    }
}

/* Each event has an arena of its own, so a stream's memory does not grow with its length. */
static error_code send_chunks(reply *r, const job_event *event, error_info *err) {
    r->mem = arena_create();
    if (r->mem == NULL) {
        return error_memory(err);
    }
    const value chunks = r->format->chunks(r, event);
    error_code code = arena_failed(r->mem) ? error_memory(err) : ERROR_NONE;
    for (size_t i = 0; i < value_count(chunks) && code == ERROR_NONE; i++) {
        code = call_send_event(r->c, r->mem, value_at(chunks, i), err);
    }
    arena_destroy(r->mem);
    r->mem = r->c->mem;
    return code;
}

static error_code run_streamed(reply *r, job *j, error_info *err) {
    call_begin_stream(r->c);
    while (!job_is_done(j)) {
        const job_event *event = NULL;
        TRY(next_event(r, j, &event, err));
        if (event->kind != JOB_PROGRESS || r->return_progress) {
            TRY(send_chunks(r, event, err));
        }
    }
    r->usage = job_usage(j);
    const value last = r->format->last_chunk != NULL ? r->format->last_chunk(r) : value_null();
    if (value_is_set(last)) {
        TRY(call_send_event(r->c, r->mem, last, err));
    }
    call_send_text(r->c, str_from(r->format->stream_end));
    return ERROR_NONE;
}

static error_code gather(reply *r, job *j, gathered *parts, job_event *outputs, error_info *err) {
    while (!job_is_done(j)) {
        const job_event *event = NULL;
        TRY(next_event(r, j, &event, err));
        gathered *part = &parts[event->output];
        strbuf_add(&part->text, event->text);
        for (size_t i = 0; i < event->n_tokens; i++) {
            job_token token = event->tokens[i];
            if (token.n_top > 0) {
                token.top = arena_copy(r->mem, token.top, token.n_top * sizeof *token.top);
            }
            strbuf_add(&part->tokens, (str){(const char *)&token, sizeof token});
        }
        if (part->text.failed || part->tokens.failed || arena_failed(r->mem)) {
            return error_memory(err);
        }
        job_event *whole = &outputs[event->output];
        *whole = *event;
        whole->text = strbuf_str(&part->text);
        whole->tokens = (const void *)part->tokens.ptr;
        whole->n_tokens = part->tokens.len / sizeof *whole->tokens;
    }
    r->usage = job_usage(j);
    return ERROR_NONE;
}

static error_code run_whole(reply *r, job *j, error_info *err) {
    const size_t n_outputs = r->spec.n_prompts * r->spec.n_choices;
    gathered *parts = arena_alloc(r->mem, n_outputs, sizeof *parts);
    job_event *outputs = arena_alloc(r->mem, n_outputs, sizeof *outputs);
    if (parts == NULL || outputs == NULL) {
        return error_memory(err);
    }
    error_code code = gather(r, j, parts, outputs, err);
    if (code == ERROR_NONE) {
        code = call_send_json(r->c, r->format->whole(r, outputs, n_outputs), err);
    }
    for (size_t i = 0; i < n_outputs; i++) {
        strbuf_free(&parts[i].text);
        strbuf_free(&parts[i].tokens);
    }
    return code;
}

error_code reply_run(reply *r, error_info *err) {
    job *j = NULL;
    r->mem = r->c->mem;
    TRY(start(r, &j, err));
    const error_code code = r->stream ? run_streamed(r, j, err) : run_whole(r, j, err);
    r->usage = job_usage(j);
    r->c->usage = r->usage;
    r->c->has_usage = true;
    job_destroy(j);
    strbuf_add(&r->c->summary, STR(": "));
    usage_summarize(&r->usage, &r->c->summary);
    return code;
}
