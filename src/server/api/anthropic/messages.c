/* messages.c: the adapter for Anthropic's Messages API. An answer's parts are its blocks. */
#include "engine/introspect.h"
#include "server/api/anthropic/input.h"
#include "server/api/params.h"
#include "server/api/response_writer.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

/* Clients drop thinking that has no signature. Any is accepted back. */
#define SIGNATURE "bG9ja3N0ZXA="

/* Clients add the three input counts up. */
static value usage_of(const reply *r, const ls_usage *usage) {
    const value details = OBJECT(r->mem, {"thinking_tokens", fields_count(r->n_reasoning_tokens)});
    return OBJECT(r->mem, {"input_tokens", fields_count(usage->n_prompt - usage->n_reused)},
                  {"cache_creation_input_tokens", value_int(0)},
                  {"cache_read_input_tokens", fields_count(usage->n_reused)},
                  {"output_tokens", fields_count(usage->n_generated)},
                  {"output_tokens_details", details});
}

static const char *stop_reason(const job_event *event) {
    if (event->finish == LS_FINISH_CONTEXT) {
        return "model_context_window_exceeded";
    }
    if (!job_event_is_complete(event)) {
        return "max_tokens";
    }
    return answer_outcome(event->answer).n_calls > 0 ? "tool_use"
           : event->finish == LS_FINISH_STOP         ? "stop_sequence"
                                                     : "end_turn";
}

/* `event` is NULL while the reply goes on. */
static value with_ending(const reply *r, const job_event *event, value object) {
    const value reason = event != NULL ? value_text(stop_reason(event)) : value_null();
    value_set(r->mem, object, "stop_reason", reason);
    value_set(r->mem, object, "stop_sequence",
              event != NULL && value_is_text(reason, "stop_sequence") ? value_str(event->stop_word)
                                                                      : value_null());
    return object;
}

static value message_of(const reply *r, value blocks, const ls_usage *usage) {
    return OBJECT(r->mem, {"id", value_text(r->id)}, {"type", value_text("message")},
                  {"role", value_text("assistant")}, {"model", value_text(r->c->served->name)},
                  {"content", blocks}, {"usage", usage_of(r, usage)});
}

static value block_of(const reply *r, const answer_part *part) {
    arena *mem = r->mem;
    if (part->kind == PART_TEXT) {
        return OBJECT(mem, {"type", value_text("text")}, {"text", value_str(part->text)});
    }
    if (part->kind == PART_REASONING) {
        return OBJECT(mem, {"type", value_text("thinking")}, {"thinking", value_str(part->text)},
                      {"signature", value_text(r->stream ? "" : SIGNATURE)});
    }
    return OBJECT(mem, {"type", value_text("tool_use")}, {"id", value_str(part->call_id)},
                  {"name", value_str(part->name)}, {"input", fields_parse_object(mem, part->text)});
}

static value whole(const reply *r, const job_event *outputs, size_t n_outputs) {
    ASSERT(n_outputs == 1);
    const value blocks = value_list_create(r->mem);
    for (size_t i = 0; i < answer_part_count(outputs->answer); i++) {
        const answer_part part = answer_part_at(outputs->answer, i);
        value_push(r->mem, blocks, block_of(r, &part));
    }
    const value message = with_ending(r, outputs, message_of(r, blocks, &r->usage));
    value_set(r->mem, message, "timings", usage_timings(r->mem, &r->usage));
    return message;
}

/* The start waits for the engine's first word, which tells how much is cached. */
static void start_once(reply *r, const ls_usage *usage) {
    bool *has_started = r->adapter;
    if (!*has_started) {
        *has_started = true;
        const ls_usage so_far = {.n_prompt = usage->n_prompt, .n_reused = usage->n_reused};
        const value message =
            with_ending(r, NULL, message_of(r, value_list_create(r->mem), &so_far));
        reply_send(r, OBJECT(r->mem, {"type", value_text("message_start")}, {"message", message}));
    }
}

static void send_delta(reply *r, size_t index, const char *type, const char *key, str text) {
    const value delta = OBJECT(r->mem, {"type", value_text(type)}, {key, value_str(text)});
    reply_send(r, OBJECT(r->mem, {"type", value_text("content_block_delta")},
                         {"index", fields_count(index)}, {"delta", delta}));
}

static void send_step(reply *r, const answer_step *step) {
    static const struct {
        const char *type, *key;
    } deltas[] = {[PART_TEXT] = {"text_delta", "text"},
                  [PART_REASONING] = {"thinking_delta", "thinking"},
                  [PART_CALL] = {"input_json_delta", "partial_json"}};
    const answer_part *part = &step->part;
    const value index = fields_count(part->index);
    if (step->kind == STEP_OPEN) {
        reply_send(r, OBJECT(r->mem, {"type", value_text("content_block_start")}, {"index", index},
                             {"content_block", block_of(r, part)}));
    } else if (step->kind == STEP_ADD) {
        send_delta(r, part->index, deltas[part->kind].type, deltas[part->kind].key, step->added);
    } else {
        if (part->kind == PART_REASONING) {
            send_delta(r, part->index, "signature_delta", "signature", STR(SIGNATURE));
        }
        reply_send(r, OBJECT(r->mem, {"type", value_text("content_block_stop")}, {"index", index}));
    }
}

static void on_event(reply *r, const job_event *event) {
    start_once(r, &event->usage);
    for (size_t i = 0; event->kind == JOB_TEXT && i < answer_step_count(event->answer); i++) {
        const answer_step step = answer_step_at(event->answer, i);
        send_step(r, &step);
    }
    if (event->kind == JOB_STOP) {
        const value ending = with_ending(r, event, value_dict_create(r->mem));
        reply_send(r, OBJECT(r->mem, {"type", value_text("message_delta")}, {"delta", ending},
                             {"usage", usage_of(r, &r->usage)},
                             {"timings", usage_timings(r->mem, &r->usage)}));
        reply_send(r, OBJECT(r->mem, {"type", value_text("message_stop")}));
    }
}

static void on_silence(reply *r) {
    start_once(r, &(ls_usage){.n_prompt = r->spec.prompts->n_ids});
    reply_send(r, OBJECT(r->mem, {"type", value_text("ping")}));
}

static error_code read_stops(reply *r, error_info *err) {
    const call *c = r->c;
    value stops = {0};
    TRY(field_list(c->body, "stop_sequences", &stops, err));
    const error_code code =
        params_read(OBJECT(c->mem, {"stop", stops}), engine_tokenizer(c->served->engine), c->mem,
                    &r->spec.options, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "'stop_sequences'");
}

error_code anthropic_message(call *c, error_info *err) {
    static const reply_format format = {.id_prefix = "msg_",
                                        .call_prefix = "toolu_",
                                        .is_single = true,
                                        .whole = whole,
                                        .on_event = on_event,
                                        .on_silence = on_silence};
    reply r;
    dialog d;
    bool has_started = false;
    TRY(reply_init(&r, c, &format, err));
    r.adapter = &has_started;
    TRY(read_stops(&r, err));
    TRY(anthropic_messages_read(c, &d, err));
    TRY(reply_to_dialog(&r, &d, err));
    return reply_run(&r, err);
}

error_code anthropic_count_tokens(call *c, error_info *err) {
    dialog d;
    chat_turn turn;
    TRY(anthropic_messages_read(c, &d, err));
    TRY(dialog_prepare(&d, NULL, &turn, err));
    return call_send_json(c, OBJECT(c->mem, {"input_tokens", fields_count(turn.n_tokens)}), err);
}
