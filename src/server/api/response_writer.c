/* response_writer.c: the loop between a job and its client. It runs on the call's thread, and reads
 * the next event only once the last is written, so the engine holds back a request whose client is
 * slow. */
#include "server/api/response_writer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/os.h"
#include "engine/introspect.h"
#include "server/api/params.h"
#include "server/api/prompts.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/monitor/request_log.h"

enum { MAX_CHOICES = 128, MAX_OUTPUTS = 1024 };

/* An output of a reply that is not streamed. */
typedef struct {
    strbuf text;
    strbuf tokens; /* of job_token */
} gathered;

/* llama-server takes these as "speculative.n_max", and some clients nest them. */
static error_code read_speculation(value body, ls_request_options *options, error_info *err) {
    static const char *const names[][3] = {
        {"speculative.n_max", "speculative.n_min", "speculative.p_min"},
        {"n_max", "n_min", "p_min"},
    };
    value owners[] = {body, {0}};
    TRY(field_dict(body, "speculative", &owners[1], err));
    int64_t n_max = (int64_t)options->max_draft_tokens;
    int64_t n_min = (int64_t)options->min_draft_tokens;
    double p_min = options->draft_p_min;
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        TRY(field_int(owners[i], names[i][0], 0, INT32_MAX, &n_max, err));
        TRY(field_int(owners[i], names[i][1], 0, INT32_MAX, &n_min, err));
        TRY(field_float(owners[i], names[i][2], 0, 1, &p_min, err));
    }
    const bool is_off = value_is_text(value_get(body, "speculative.type"), "none") ||
                        value_is_text(value_get(owners[1], "type"), "none");
    options->max_draft_tokens = is_off ? 0 : (size_t)n_max;
    options->min_draft_tokens = (size_t)n_min;
    options->draft_p_min = (float)p_min;
    return ERROR_NONE;
}

error_code reply_init(reply *r, call *c, const reply_format *format, error_info *err) {
    *r = (reply){.c = c, .format = format, .spec.options = c->served->defaults};
    TRY(params_read(c->body, engine_tokenizer(c->served->engine), c->mem, &r->spec.options, err));
    TRY(read_speculation(c->body, &r->spec.options, err));

    bool post_sampling = false;
    TRY(field_bool(c->body, "post_sampling_probs", &post_sampling, err));
    if (post_sampling) {
        return error_set(err, ERROR_UNSUPPORTED, "'post_sampling_probs' is not supported");
    }

    const int64_t max_choices = format->is_single ? 1 : MAX_CHOICES;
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
    TRY(field_bool(c->body, "return_drafters", &r->return_drafters, err));
    TRY(field_bool(c->body, "timings_per_token", &r->timings_per_token, err));
    TRY(field_int(c->body, "n", 1, max_choices, &n_choices, err));
    TRY(field_int(c->body, "n_cmpl", 1, max_choices, &n_choices, err));
    TRY(field_int(c->body, "n_probs", 0, INT32_MAX, &n_probs, err));
    TRY(field_int(c->body, "id_slot", -1, INT32_MAX, &slot, err));
    const size_t n_slots = ls_engine_describe(c->served->engine)->max_parallel;
    r->spec.options.slot = slot >= 0 ? (size_t)slot % n_slots : LS_SLOT_ANY;
    r->spec.n_choices = (size_t)n_choices;
    r->spec.options.logprobs = n_probs > 0;
    r->spec.options.n_top_logprobs = (size_t)n_probs;
    return ERROR_NONE;
}

error_code reply_to_dialog(reply *r, dialog *d, error_info *err) {
    chat_turn *turn = arena_alloc(r->c->mem, 1, sizeof *turn);
    job_prompt *prompt = arena_alloc(r->c->mem, 1, sizeof *prompt);
    if (turn == NULL || prompt == NULL) {
        return error_memory(err);
    }
    d->options.enough_tokens = prompts_enough_tokens(r->c);
    const error_code code = dialog_prepare(d, &r->spec.options, turn, err);
    TRY(code == ERROR_LIMIT ? prompts_explain_limit(r->c, err) : code);
    TRY(prompts_check_count(r->c, turn->n_tokens, err));
    *prompt = (job_prompt){turn->tokens, turn->n_tokens};
    r->spec.prompts = prompt;
    r->spec.n_prompts = 1;
    r->spec.turn = turn;
    r->spec.call_prefix = r->format->call_prefix;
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
    r->spec.options.scope = r->c->who.scope;
    r->spec.options.on_ready = http_wake;
    r->spec.options.context = r->c->exchange;
    TRY(check_size(&r->spec, err));

    const error_code code = job_create(r->c->served->engine, &r->spec, out, err);
    if (code != ERROR_LIMIT) {
        return code;
    }
    size_t n_longest = 0;
    for (size_t i = 0; i < r->spec.n_prompts; i++) {
        n_longest = size_max(n_longest, r->spec.prompts[i].n_ids);
    }
    /* A grammar can be too large as well. */
    return n_longest >= info->context_tokens ? call_refuse_length(r->c, n_longest, err) : code;
}

void reply_send(reply *r, value chunk) {
    value_push(r->mem, r->chunks, chunk);
}

/* What one hook sends has an arena of its own, so chunks do not pile up in memory. */
static error_code open_batch(reply *r, error_info *err) {
    arena *mem = arena_create();
    if (mem == NULL) {
        return error_memory(err);
    }
    r->mem = mem;
    r->chunks = value_list_create(mem);
    return ERROR_NONE;
}

static error_code send_batch(reply *r, error_info *err) {
    error_code code = arena_failed(r->mem) ? error_memory(err) : ERROR_NONE;
    for (size_t i = 0; i < value_count(r->chunks) && code == ERROR_NONE; i++) {
        code = call_send_event(r->c, r->mem, value_at(r->chunks, i), err);
    }
    arena_destroy(r->mem);
    r->mem = r->c->mem;
    return code;
}

static error_code run_hook(reply *r, void (*hook)(reply *r), error_info *err) {
    if (hook == NULL) {
        return ERROR_NONE;
    }
    TRY(open_batch(r, err));
    hook(r);
    return send_batch(r, err);
}

static error_code keep_alive(reply *r, error_info *err) {
    if (r->format->on_silence == NULL) {
        call_send_text(r->c, STR(":\n\n"));
    }
    return run_hook(r, r->format->on_silence, err);
}

static void sum_up(reply *r, const job *j) {
    r->usage = job_usage(j);
    r->n_reasoning_tokens = job_reasoning_tokens(j);
}

static call_ending ending_of(const job_event *stop) {
    const chat_outcome outcome =
        stop->answer != NULL ? answer_outcome(stop->answer) : (chat_outcome){0};
    if (stop->finish == LS_FINISH_EOS) {
        return outcome.n_calls > (size_t)outcome.is_cut_off ? ENDING_TOOL_CALL : ENDING_STOP;
    }
    return stop->finish == LS_FINISH_STOP      ? ENDING_STOP_STRING
           : stop->finish == LS_FINISH_CONTEXT ? ENDING_CONTEXT
                                               : ENDING_LENGTH;
}

static void note_ending(call *c, const job_event *event) {
    if (event->kind == JOB_STOP) {
        const bool is_cut = event->answer != NULL && answer_outcome(event->answer).is_cut_off;
        c->endings |= 1u << ending_of(event) | (unsigned)is_cut << ENDING_CUT_CALL;
    }
}

/* A period of 0 never comes round. */
static uint64_t due_ns(uint64_t last_ns, uint64_t period_ns) {
    return period_ns > 0 ? last_ns + period_ns : INT64_MAX;
}

/* Waits for the job's next event. Meanwhile it keeps a stream alive, and logs the progress. */
static error_code next_event(reply *r, job *j, const job_event **event, error_info *err) {
    call *c = r->c;
    const uint64_t heartbeat_ns = r->stream ? c->served->heartbeat_ns : 0;
    const uint64_t progress_ns = c->served->progress_ns;
    for (;;) {
        const http_state state = http_state_of(c->exchange);
        if (state != HTTP_OPEN) {
            c->fault = state == HTTP_GONE ? FAULT_HUNG_UP : FAULT_UNAVAILABLE;
            return error_set(err, ERROR_IO, "%s",
                             state == HTTP_GONE ? "the client hung up"
                                                : "the server is shutting down");
        }
        const uint64_t now_ns = os_now_ns();
        if (now_ns >= due_ns(c->last_write_ns, heartbeat_ns)) {
            TRY(keep_alive(r, err));
        }
        if (now_ns >= due_ns(c->last_progress_ns, progress_ns)) {
            const ls_usage usage = job_usage(j);
            call_log_progress(c, &usage);
            c->last_progress_ns = now_ns;
        }
        TRY(job_poll(j, event, err));
        if (*event != NULL) {
            note_ending(c, *event);
            return ERROR_NONE;
        }
        const uint64_t beat_ns = due_ns(c->last_write_ns, heartbeat_ns);
        const uint64_t line_ns = due_ns(c->last_progress_ns, progress_ns);
        http_wait(c->exchange, beat_ns < line_ns ? beat_ns : line_ns);
    }
}

static error_code begin_stream(reply *r, error_info *err) {
    call_begin_stream(r->c);
    return run_hook(r, r->format->on_begin, err);
}

static error_code run_streamed(reply *r, job *j, error_info *err) {
    TRY(begin_stream(r, err));
    while (!job_is_done(j)) {
        const job_event *event = NULL;
        TRY(next_event(r, j, &event, err));
        if (event->kind == JOB_STOP) {
            sum_up(r, j);
        }
        TRY(open_batch(r, err));
        r->format->on_event(r, event);
        TRY(send_batch(r, err));
    }
    TRY(run_hook(r, r->format->on_end, err));
    if (r->format->stream_end != NULL) {
        call_send_text(r->c, str_from(r->format->stream_end));
    }
    return ERROR_NONE;
}

/* Where this fails in turn, the caller's plain error event is all that the client gets. */
static void report_in_stream(reply *r, error_code code, const error_info *err) {
    call *c = r->c;
    error_info ignored;
    const bool is_due =
        r->stream && r->format->on_failure != NULL && (c->status != 0 || c->fault == FAULT_CONTEXT);
    if (is_due && (c->status != 0 || begin_stream(r, &ignored) == ERROR_NONE) &&
        open_batch(r, &ignored) == ERROR_NONE) {
        r->format->on_failure(r, call_describe_error(c, r->mem, code, err));
        c->has_sent_error = send_batch(r, &ignored) == ERROR_NONE;
    }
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
    sum_up(r, j);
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

static error_code run_job(reply *r, error_info *err) {
    job *j = NULL;
    TRY(start(r, &j, err));
    const error_code code = r->stream ? run_streamed(r, j, err) : run_whole(r, j, err);
    if (code != ERROR_NONE) {
        r->c->endings |= 1u << (r->c->fault == FAULT_HUNG_UP ? ENDING_HANG_UP : ENDING_ERROR);
    }
    sum_up(r, j);
    r->c->usage = r->usage;
    job_destroy(j);
    strbuf_add(&r->c->summary, STR(": "));
    usage_summarize(&r->usage, &r->c->summary);
    return code;
}

error_code reply_run(reply *r, error_info *err) {
    r->mem = r->c->mem;
    const error_code code = run_job(r, err);
    if (code != ERROR_NONE) {
        call_settle_fault(r->c, code, err);
        report_in_stream(r, code, err);
    }
    return code;
}
