/* response_writer.c: the loop between a generation and its client. It runs on the request's thread,
 * and reads the next event only once the last is written, so the engine holds back a request whose
 * client is slow. */
#include "server/api/response_writer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/os.h"
#include "engine/introspect.h"
#include "server/api/next_turn.h"
#include "server/api/params.h"
#include "server/api/prompts.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/monitor/request_log.h"

enum { MAX_CHOICES = 128, MAX_OUTPUTS = 1024 };

/* An output of a reply that is not streamed. */
typedef struct {
    strbuf text;
    strbuf tokens; /* of generation_token */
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

error_code response_writer_init(response_writer *writer, api_request *req,
                                const response_hooks *hooks, error_info *err) {
    *writer = (response_writer){.req = req, .hooks = hooks, .spec.options = req->served->defaults};
    TRY(params_read(req->body, engine_tokenizer(req->served->engine), req->mem,
                    &writer->spec.options, err));
    TRY(read_speculation(req->body, &writer->spec.options, err));

    TRY(field_bool(req->body, "post_sampling_probs", &writer->spec.options.logprobs_after_sampler,
                   err));

    const int64_t max_choices = req->protocol->has_choices ? MAX_CHOICES : 1;
    str any_model = {0};
    value stream_options = {0};
    int64_t n_choices = 1;
    int64_t n_probs = 0;
    int64_t slot = -1;
    TRY(field_text(req->body, "model", &any_model, err));
    TRY(field_bool(req->body, "stream", &writer->stream, err));
    TRY(field_dict(req->body, "stream_options", &stream_options, err));
    TRY(field_bool(stream_options, "include_usage", &writer->include_usage, err));
    TRY(field_bool(req->body, "return_progress", &writer->return_progress, err));
    TRY(field_bool(req->body, "return_tokens", &writer->return_tokens, err));
    TRY(field_bool(req->body, "return_drafters", &writer->return_drafters, err));
    TRY(field_bool(req->body, "timings_per_token", &writer->timings_per_token, err));
    TRY(field_int(req->body, "n", 1, max_choices, &n_choices, err));
    TRY(field_int(req->body, "n_cmpl", 1, max_choices, &n_choices, err));
    TRY(field_int(req->body, "n_probs", 0, INT32_MAX, &n_probs, err));
    TRY(field_int(req->body, "id_slot", -1, INT32_MAX, &slot, err));
    const size_t n_slots = ls_engine_describe(req->served->engine)->max_parallel;
    writer->spec.options.slot = slot >= 0 ? (size_t)slot % n_slots : LS_SLOT_ANY;
    writer->spec.n_choices = (size_t)n_choices;
    writer->spec.options.logprobs = n_probs > 0;
    writer->spec.options.n_top_logprobs = (size_t)n_probs;
    return ERROR_NONE;
}

error_code response_writer_set_chat(response_writer *writer, chat_builder *builder,
                                    error_info *err) {
    chat_turn *turn = arena_alloc(writer->req->mem, 1, sizeof *turn);
    generation_prompt *prompt = arena_alloc(writer->req->mem, 1, sizeof *prompt);
    if (turn == NULL || prompt == NULL) {
        return error_memory(err);
    }
    builder->options.enough_tokens = prompts_enough_tokens(writer->req);
    const error_code code = chat_builder_prepare(builder, &writer->spec.options, turn, err);
    TRY(code == ERROR_LIMIT ? prompts_explain_limit(writer->req, err) : code);
    TRY(prompts_check_count(writer->req, turn->n_tokens, err));
    *prompt = (generation_prompt){turn->tokens, turn->n_tokens, builder->images.shown,
                                  builder->images.n_shown};
    writer->spec.prompts = prompt;
    writer->spec.n_prompts = 1;
    writer->spec.turn = turn;
    writer->chat = builder;
    writer->spec.call_prefix = writer->req->protocol->call_prefix;
    return ERROR_NONE;
}

/* Each output has its own copy of these, and goes through them for each token on the engine's
 * thread. Unlimited, a small request could exhaust memory and stall all others. */
static error_code check_size(const generation_spec *spec, error_info *err) {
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

static error_code start(response_writer *writer, generation **out, error_info *err) {
    const ls_engine_info *info = ls_engine_describe(writer->req->served->engine);
    snprintf(writer->id, sizeof writer->id, "%s%016" PRIx64, writer->hooks->id_prefix,
             os_random_seed());
    writer->created_seconds = os_unix_seconds();
    writer->spec.options.n_top_logprobs =
        size_min(writer->spec.options.n_top_logprobs, info->n_vocab);
    writer->spec.options.scope = writer->req->who.scope;
    writer->spec.options.on_ready = http_wake;
    writer->spec.options.context = writer->req->exchange;
    TRY(check_size(&writer->spec, err));

    const error_code code = generation_create(writer->req->served->engine, &writer->spec, out, err);
    if (code != ERROR_LIMIT) {
        return code;
    }
    size_t n_longest = 0;
    for (size_t i = 0; i < writer->spec.n_prompts; i++) {
        n_longest = size_max(n_longest, writer->spec.prompts[i].n_ids);
    }
    /* A grammar can be too large as well. */
    return n_longest >= writer->spec.options.context_tokens
               ? api_request_refuse_length(writer->req, n_longest, err)
               : code;
}

void response_writer_send(response_writer *writer, value chunk) {
    value_push(writer->mem, writer->chunks, chunk);
}

/* What one hook sends has an arena of its own, so chunks do not pile up in memory. */
static error_code open_batch(response_writer *writer, error_info *err) {
    arena *mem = arena_create();
    if (mem == NULL) {
        return error_memory(err);
    }
    writer->mem = mem;
    writer->chunks = value_list_create(mem);
    return ERROR_NONE;
}

static error_code send_batch(response_writer *writer, error_info *err) {
    error_code code = arena_failed(writer->mem) ? error_memory(err) : ERROR_NONE;
    for (size_t i = 0; i < value_count(writer->chunks) && code == ERROR_NONE; i++) {
        code = api_request_send_event(writer->req, writer->mem, value_at(writer->chunks, i), err);
    }
    arena_destroy(writer->mem);
    writer->mem = writer->req->mem;
    return code;
}

static error_code run_hook(response_writer *writer, void (*hook)(response_writer *writer),
                           error_info *err) {
    if (hook == NULL) {
        return ERROR_NONE;
    }
    TRY(open_batch(writer, err));
    hook(writer);
    return send_batch(writer, err);
}

static error_code keep_alive(response_writer *writer, error_info *err) {
    if (writer->req->protocol->keep_alive == NULL) {
        api_request_send_text(writer->req, STR(":\n\n"));
    }
    return run_hook(writer, writer->req->protocol->keep_alive, err);
}

static void sum_up(response_writer *writer, const generation *gen) {
    writer->usage = generation_usage(gen);
    writer->n_reasoning_tokens = generation_reasoning_tokens(gen);
}

static request_ending ending_of(const generation_event *stop) {
    const chat_outcome outcome =
        stop->parts != NULL ? message_parts_outcome(stop->parts) : (chat_outcome){0};
    if (stop->finish == LS_FINISH_EOS) {
        return outcome.n_calls > (size_t)outcome.is_cut_off ? ENDING_TOOL_CALL : ENDING_STOP;
    }
    return stop->finish == LS_FINISH_STOP      ? ENDING_STOP_STRING
           : stop->finish == LS_FINISH_CONTEXT ? ENDING_CONTEXT
                                               : ENDING_LENGTH;
}

static void note_ending(api_request *req, const generation_event *event) {
    if (event->kind == GENERATION_STOP) {
        const bool is_cut = event->parts != NULL && message_parts_outcome(event->parts).is_cut_off;
        req->endings |= 1u << ending_of(event) | (unsigned)is_cut << ENDING_CUT_CALL;
    }
}

/* A period of 0 never comes round. */
static uint64_t due_ns(uint64_t last_ns, uint64_t period_ns) {
    return period_ns > 0 ? last_ns + period_ns : INT64_MAX;
}

/* Waits for the generation's next event. Meanwhile it keeps a stream alive, and logs the progress.
 */
static error_code next_event(response_writer *writer, generation *gen,
                             const generation_event **event, error_info *err) {
    api_request *req = writer->req;
    const uint64_t heartbeat_ns = writer->stream ? req->served->heartbeat_ns : 0;
    const uint64_t progress_ns = req->served->progress_ns;
    for (;;) {
        const http_state state = http_state_of(req->exchange);
        if (state != HTTP_OPEN) {
            req->fault = state == HTTP_GONE ? FAULT_HUNG_UP : FAULT_UNAVAILABLE;
            return error_set(err, ERROR_IO, "%s",
                             state == HTTP_GONE ? "the client hung up"
                                                : "the server is shutting down");
        }
        const uint64_t now_ns = os_now_ns();
        if (now_ns >= due_ns(req->last_write_ns, heartbeat_ns)) {
            TRY(keep_alive(writer, err));
        }
        if (now_ns >= due_ns(req->last_progress_ns, progress_ns)) {
            const ls_usage usage = generation_usage(gen);
            request_log_progress(req, &usage);
            req->last_progress_ns = now_ns;
        }
        TRY(generation_poll(gen, event, err));
        if (*event != NULL) {
            note_ending(req, *event);
            return ERROR_NONE;
        }
        const uint64_t beat_ns = due_ns(req->last_write_ns, heartbeat_ns);
        const uint64_t line_ns = due_ns(req->last_progress_ns, progress_ns);
        http_wait(req->exchange, beat_ns < line_ns ? beat_ns : line_ns);
    }
}

static error_code begin_stream(response_writer *writer, error_info *err) {
    api_request_begin_stream(writer->req);
    return run_hook(writer, writer->hooks->on_begin, err);
}

static error_code run_streamed(response_writer *writer, generation *gen, error_info *err) {
    TRY(begin_stream(writer, err));
    while (!generation_is_done(gen)) {
        const generation_event *event = NULL;
        TRY(next_event(writer, gen, &event, err));
        if (event->kind == GENERATION_STOP) {
            sum_up(writer, gen);
        }
        TRY(open_batch(writer, err));
        writer->hooks->on_event(writer, event);
        TRY(send_batch(writer, err));
    }
    TRY(run_hook(writer, writer->hooks->on_end, err));
    if (writer->req->protocol->stream_end != NULL) {
        api_request_send_text(writer->req, str_from(writer->req->protocol->stream_end));
    }
    return ERROR_NONE;
}

/* Where this fails in turn, the caller's plain error event is all that the client gets. */
static void report_in_stream(response_writer *writer, const error_info *err) {
    api_request *req = writer->req;
    error_info ignored;
    const bool is_due = writer->stream && req->protocol->fail_stream != NULL &&
                        (req->status != 0 || req->fault == FAULT_CONTEXT);
    if (is_due && (req->status != 0 || begin_stream(writer, &ignored) == ERROR_NONE) &&
        open_batch(writer, &ignored) == ERROR_NONE) {
        const value body = api_request_describe_error(req, writer->mem, err);
        req->protocol->fail_stream(writer, value_get(body, "error"));
        req->has_sent_error = send_batch(writer, &ignored) == ERROR_NONE;
    }
}

static error_code gather(response_writer *writer, generation *gen, gathered *buffers,
                         generation_event *outputs, error_info *err) {
    while (!generation_is_done(gen)) {
        const generation_event *event = NULL;
        TRY(next_event(writer, gen, &event, err));
        gathered *buffer = &buffers[event->output];
        strbuf_add(&buffer->text, event->text);
        for (size_t i = 0; i < event->n_tokens; i++) {
            generation_token token = event->tokens[i];
            if (token.n_top > 0) {
                token.top = arena_copy(writer->mem, token.top, token.n_top * sizeof *token.top);
            }
            strbuf_add(&buffer->tokens, (str){(const char *)&token, sizeof token});
        }
        if (buffer->text.failed || buffer->tokens.failed || arena_failed(writer->mem)) {
            return error_memory(err);
        }
        generation_event *whole = &outputs[event->output];
        *whole = *event;
        whole->text = strbuf_str(&buffer->text);
        whole->tokens = (const void *)buffer->tokens.ptr;
        whole->n_tokens = buffer->tokens.len / sizeof *whole->tokens;
    }
    sum_up(writer, gen);
    return ERROR_NONE;
}

static error_code run_whole(response_writer *writer, generation *gen, error_info *err) {
    const size_t n_outputs = writer->spec.n_prompts * writer->spec.n_choices;
    gathered *buffers = arena_alloc(writer->mem, n_outputs, sizeof *buffers);
    generation_event *outputs = arena_alloc(writer->mem, n_outputs, sizeof *outputs);
    if (buffers == NULL || outputs == NULL) {
        return error_memory(err);
    }
    error_code code = gather(writer, gen, buffers, outputs, err);
    if (code == ERROR_NONE) {
        code = api_request_send_json(writer->req, writer->hooks->whole(writer, outputs, n_outputs),
                                     err);
    }
    for (size_t i = 0; i < n_outputs; i++) {
        strbuf_free(&buffers[i].text);
        strbuf_free(&buffers[i].tokens);
    }
    return code;
}

static error_code run_generation(response_writer *writer, error_info *err) {
    generation *gen = NULL;
    TRY(start(writer, &gen, err));
    const error_code code =
        writer->stream ? run_streamed(writer, gen, err) : run_whole(writer, gen, err);
    if (code != ERROR_NONE) {
        writer->req->endings |=
            1u << (writer->req->fault == FAULT_HUNG_UP ? ENDING_HANG_UP : ENDING_ERROR);
    }
    if (generation_has_failed_check(gen)) {
        writer->req->log_cause = "the reply fails the check of its schema or its strict tools; "
                                 "only the client is told where";
    }
    sum_up(writer, gen);
    writer->req->usage = writer->usage;
    const generation_spec *spec = &writer->spec;
    if (code == ERROR_NONE && writer->chat != NULL && spec->n_choices == 1 &&
        spec->options.reuse_cache && writer->req->served->precomputes) {
        next_turn_forecast(writer->chat, spec->turn, generation_parts(gen, 0), spec->options.scope);
    }
    generation_destroy(gen);
    strbuf_add(&writer->req->summary, STR(": "));
    usage_summarize(&writer->usage, &writer->req->summary);
    return code;
}

error_code response_writer_run(response_writer *writer, error_info *err) {
    writer->mem = writer->req->mem;
    const error_code code = run_generation(writer, err);
    if (code != ERROR_NONE) {
        api_request_settle_fault(writer->req, code, err);
        report_in_stream(writer, err);
    }
    return code;
}
