/* completions.c: the adapters for OpenAI's chat and text completions. */
#include "engine/introspect.h"
#include "server/api/constraint.h"
#include "server/api/foreign_fields.h"
#include "server/api/logprobs.h"
#include "server/api/openai/input.h"
#include "server/api/prompts.h"
#include "server/api/response_writer.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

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
    const value reply_details =
        OBJECT(mem, {"reasoning_tokens", fields_count(r->n_reasoning_tokens)});
    value_set(mem, body, "usage",
              OBJECT(mem, {"prompt_tokens", fields_count(r->usage.n_prompt)},
                     {"completion_tokens", fields_count(r->usage.n_generated)},
                     {"total_tokens", fields_count(r->usage.n_prompt + r->usage.n_generated)},
                     {"prompt_tokens_details", details},
                     {"completion_tokens_details", fields_if(is_chat(r), reply_details)}));
    value_set(mem, body, "timings", usage_timings(mem, &r->usage));
    return body;
}

static value finish_reason(const job_event *event) {
    if (event->kind != JOB_STOP) {
        return value_null();
    }
    if (!job_event_is_complete(event)) {
        return value_text("length");
    }
    const bool has_calls = event->answer != NULL && answer_outcome(event->answer).n_calls > 0;
    return value_text(has_calls ? "tool_calls" : "stop");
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

static value choice_of(const reply *r, const job_event *event, value content) {
    const char *key = !is_chat(r) ? "text" : r->stream ? "delta" : "message";
    return OBJECT(r->mem, {"index", fields_count(event->output)}, {key, content},
                  {"logprobs", logprobs_of(r, event)}, {"finish_reason", finish_reason(event)});
}

static value tool_call_of(const reply *r, const answer_part *part) {
    const value function =
        OBJECT(r->mem, {"name", value_str(part->name)}, {"arguments", value_str(part->text)});
    return OBJECT(r->mem, {"index", fields_if(r->stream, fields_count(part->call_index))},
                  {"id", value_str(part->call_id)}, {"type", value_text("function")},
                  {"function", function});
}

static value message_of(const reply *r, const answer *a) {
    arena *mem = r->mem;
    const value parts[] = {[PART_TEXT] = value_list_create(mem),
                           [PART_REASONING] = value_list_create(mem),
                           [PART_CALL] = value_list_create(mem)};
    for (size_t i = 0; i < answer_part_count(a); i++) {
        const answer_part part = answer_part_at(a, i);
        value_push(mem, parts[part.kind],
                   part.kind == PART_CALL ? tool_call_of(r, &part) : value_str(part.text));
    }
    const bool has_calls = value_count(parts[PART_CALL]) > 0;
    const bool has_text = value_count(parts[PART_TEXT]) > 0 || !has_calls;
    const value text = fields_join(mem, parts[PART_TEXT], STR(""));
    const value reasoning = fields_join(mem, parts[PART_REASONING], STR(""));
    return OBJECT(
        mem, {"role", value_text("assistant")}, {"content", has_text ? text : value_null()},
        {"reasoning_content", fields_if(value_count(parts[PART_REASONING]) > 0, reasoning)},
        {"tool_calls", fields_if(has_calls, parts[PART_CALL])});
}

static value whole(const reply *r, const job_event *outputs, size_t n_outputs) {
    const value choices = value_list_create(r->mem);
    for (size_t i = 0; i < n_outputs; i++) {
        const value content =
            is_chat(r) ? message_of(r, outputs[i].answer) : value_str(outputs[i].text);
        value_push(r->mem, choices, choice_of(r, &outputs[i], content));
    }
    return with_usage(r, envelope(r, choices));
}

static value chunk_of(const reply *r, const job_event *event, value content) {
    return envelope(r, fields_list_of(r->mem, choice_of(r, event, content)));
}

/* The chunk that has the event's own data, of those that it becomes. */
static void send_last_chunk(reply *r, const job_event *event, value content) {
    const value chunk = chunk_of(r, event, content);
    if (event->kind == JOB_PROGRESS) {
        value_set(r->mem, chunk, "prompt_progress", usage_progress(r->mem, &event->usage));
    }
    if (event->kind == JOB_STOP || r->timings_per_token) {
        value_set(r->mem, chunk, "timings", usage_timings(r->mem, &event->usage));
    }
    if (r->return_drafters) {
        value_set(r->mem, chunk, "drafters", usage_drafters(r->mem, event));
    }
    reply_send(r, chunk);
}

/* Whether the event needs a chunk even if it adds no text. */
static bool is_wanted(const reply *r, const job_event *event) {
    return event->kind == JOB_PROGRESS
               ? r->return_progress
               : event->kind == JOB_STOP || r->spec.options.logprobs || r->return_drafters;
}

static void on_text_event(reply *r, const job_event *event) {
    if (event->text.len > 0 || is_wanted(r, event)) {
        send_last_chunk(r, event, value_str(event->text));
    }
}

/* Undefined for a step that this protocol does not show. */
static value delta_of(const reply *r, const answer_step *step) {
    arena *mem = r->mem;
    const value added = value_str(step->added);
    if (step->part.kind != PART_CALL) {
        const char *key = step->part.kind == PART_TEXT ? "content" : "reasoning_content";
        return fields_if(step->kind == STEP_ADD, OBJECT(mem, {key, added}));
    }
    const value function = OBJECT(mem, {"arguments", added});
    const value piece =
        step->kind == STEP_OPEN
            ? tool_call_of(r, &step->part)
            : OBJECT(mem, {"index", fields_count(step->part.call_index)}, {"function", function});
    const value calls = fields_list_of(mem, piece);
    return fields_if(step->kind != STEP_CLOSE, OBJECT(mem, {"tool_calls", calls}));
}

static void on_chat_event(reply *r, const job_event *event) {
    const job_event bare = {.kind = JOB_TEXT, .output = event->output};
    /* The role comes in a chunk of its own, as OpenAI sends it: the SDK's accumulator would count
     * a first chunk's log-probabilities twice. */
    if (event->is_first) {
        const value opening =
            OBJECT(r->mem, {"role", value_text("assistant")}, {"content", value_null()});
        reply_send(r, chunk_of(r, &bare, opening));
    }
    value held = {0};
    for (size_t i = 0; event->kind == JOB_TEXT && i < answer_step_count(event->answer); i++) {
        const answer_step step = answer_step_at(event->answer, i);
        const value delta = delta_of(r, &step);
        if (value_is_set(delta) && value_is_set(held)) {
            reply_send(r, chunk_of(r, &bare, held));
        }
        held = value_is_set(delta) ? delta : held;
    }
    if (value_is_set(held) || is_wanted(r, event)) {
        send_last_chunk(r, event, value_is_set(held) ? held : value_dict_create(r->mem));
    }
}

static void on_end(reply *r) {
    if (r->include_usage) {
        reply_send(r, with_usage(r, envelope(r, value_list_create(r->mem))));
    }
}

static const reply_format chat_format = {.id_prefix = "chatcmpl-",
                                         .call_prefix = "call_",
                                         .whole = whole,
                                         .on_event = on_chat_event,
                                         .on_end = on_end,
                                         .stream_end = STREAM_END};
static const reply_format text_format = {.id_prefix = "cmpl-",
                                         .whole = whole,
                                         .on_event = on_text_event,
                                         .on_end = on_end,
                                         .stream_end = STREAM_END};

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

    dialog d;
    TRY(openai_messages_read(c, &d, err));
    TRY(reply_to_dialog(&r, &d, err));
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
    TRY(foreign_fields_check(c, err));
    TRY(read_top_count(&r, "logprobs", err));
    TRY(constraint_apply(c, &r.spec, err));
    TRY(prompts_read_raw(c, &r.spec, err));
    return reply_run(&r, err);
}
