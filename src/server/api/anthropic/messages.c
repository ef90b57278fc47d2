/* messages.c: the adapter for Anthropic's Messages API. A message's parts are its blocks. */
#include "server/api/anthropic/messages.h"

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
static value usage_of(const response_writer *writer, const ls_usage *usage) {
    const value details =
        OBJECT(writer->mem, {"thinking_tokens", fields_count(writer->n_reasoning_tokens)});
    return OBJECT(writer->mem, {"input_tokens", fields_count(usage->n_prompt - usage->n_reused)},
                  {"cache_creation_input_tokens", value_int(0)},
                  {"cache_read_input_tokens", fields_count(usage->n_reused)},
                  {"output_tokens", fields_count(usage->n_generated)},
                  {"output_tokens_details", details});
}

static const char *stop_reason(const generation_event *event) {
    if (event->finish == LS_FINISH_CONTEXT) {
        return "model_context_window_exceeded";
    }
    if (!generation_event_is_complete(event)) {
        return "max_tokens";
    }
    return message_parts_outcome(event->parts).n_calls > 0 ? "tool_use"
           : event->finish == LS_FINISH_STOP               ? "stop_sequence"
                                                           : "end_turn";
}

/* `event` is NULL while the reply goes on. */
static value with_ending(const response_writer *writer, const generation_event *event,
                         value object) {
    const value reason = event != NULL ? value_text(stop_reason(event)) : value_null();
    value_set(writer->mem, object, "stop_reason", reason);
    value_set(writer->mem, object, "stop_sequence",
              event != NULL && value_is_text(reason, "stop_sequence") ? value_str(event->stop_word)
                                                                      : value_null());
    return object;
}

static value message_of(const response_writer *writer, value blocks, const ls_usage *usage) {
    return OBJECT(writer->mem, {"id", value_text(writer->id)}, {"type", value_text("message")},
                  {"role", value_text("assistant")},
                  {"model", value_text(writer->req->served->name)}, {"content", blocks},
                  {"usage", usage_of(writer, usage)});
}

static value block_of(const response_writer *writer, const message_part *part) {
    arena *mem = writer->mem;
    if (part->kind == PART_TEXT) {
        return OBJECT(mem, {"type", value_text("text")}, {"text", value_str(part->text)});
    }
    if (part->kind == PART_REASONING) {
        return OBJECT(mem, {"type", value_text("thinking")}, {"thinking", value_str(part->text)},
                      {"signature", value_text(writer->stream ? "" : SIGNATURE)});
    }
    return OBJECT(mem, {"type", value_text("tool_use")}, {"id", value_str(part->call_id)},
                  {"name", value_str(part->name)}, {"input", fields_parse_object(mem, part->text)});
}

static value whole(const response_writer *writer, const generation_event *outputs,
                   size_t n_outputs) {
    ASSERT(n_outputs == 1);
    const value blocks = value_list_create(writer->mem);
    for (size_t i = 0; i < message_parts_count(outputs->parts); i++) {
        const message_part part = message_parts_at(outputs->parts, i);
        value_push(writer->mem, blocks, block_of(writer, &part));
    }
    const value message = with_ending(writer, outputs, message_of(writer, blocks, &writer->usage));
    value_set(writer->mem, message, "timings", usage_timings(writer->mem, &writer->usage));
    return message;
}

/* The start waits for the engine's first word, which tells how much is cached. */
static void start_once(response_writer *writer, const ls_usage *usage) {
    bool *has_started = writer->adapter;
    if (!*has_started) {
        *has_started = true;
        const ls_usage so_far = {.n_prompt = usage->n_prompt, .n_reused = usage->n_reused};
        const value message =
            with_ending(writer, NULL, message_of(writer, value_list_create(writer->mem), &so_far));
        response_writer_send(writer, OBJECT(writer->mem, {"type", value_text("message_start")},
                                            {"message", message}));
    }
}

static void send_delta(response_writer *writer, size_t index, const char *type, const char *key,
                       str text) {
    const value delta = OBJECT(writer->mem, {"type", value_text(type)}, {key, value_str(text)});
    response_writer_send(writer, OBJECT(writer->mem, {"type", value_text("content_block_delta")},
                                        {"index", fields_count(index)}, {"delta", delta}));
}

static void send_step(response_writer *writer, const part_step *step) {
    static const struct {
        const char *type, *key;
    } deltas[] = {[PART_TEXT] = {"text_delta", "text"},
                  [PART_REASONING] = {"thinking_delta", "thinking"},
                  [PART_CALL] = {"input_json_delta", "partial_json"}};
    const message_part *part = &step->part;
    const value index = fields_count(part->index);
    if (step->kind == STEP_OPEN) {
        response_writer_send(writer,
                             OBJECT(writer->mem, {"type", value_text("content_block_start")},
                                    {"index", index}, {"content_block", block_of(writer, part)}));
    } else if (step->kind == STEP_ADD) {
        send_delta(writer, part->index, deltas[part->kind].type, deltas[part->kind].key,
                   step->added);
    } else {
        if (part->kind == PART_REASONING) {
            send_delta(writer, part->index, "signature_delta", "signature", STR(SIGNATURE));
        }
        response_writer_send(writer, OBJECT(writer->mem, {"type", value_text("content_block_stop")},
                                            {"index", index}));
    }
}

static void on_event(response_writer *writer, const generation_event *event) {
    start_once(writer, &event->usage);
    for (size_t i = 0; event->kind == GENERATION_TEXT && i < message_parts_step_count(event->parts);
         i++) {
        const part_step step = message_parts_step_at(event->parts, i);
        send_step(writer, &step);
    }
    if (event->kind == GENERATION_STOP) {
        const value ending = with_ending(writer, event, value_dict_create(writer->mem));
        response_writer_send(writer,
                             OBJECT(writer->mem, {"type", value_text("message_delta")},
                                    {"delta", ending}, {"usage", usage_of(writer, &writer->usage)},
                                    {"timings", usage_timings(writer->mem, &writer->usage)}));
        response_writer_send(writer, OBJECT(writer->mem, {"type", value_text("message_stop")}));
    }
}

void anthropic_keep_alive(response_writer *writer) {
    start_once(writer, &(ls_usage){.n_prompt = writer->spec.prompts->n_ids});
    response_writer_send(writer, OBJECT(writer->mem, {"type", value_text("ping")}));
}

static error_code read_stops(response_writer *writer, error_info *err) {
    const api_request *req = writer->req;
    value stops = {0};
    TRY(field_list(req->body, "stop_sequences", &stops, err));
    const error_code code =
        params_read(OBJECT(req->mem, {"stop", stops}), engine_tokenizer(req->served->engine),
                    req->mem, &writer->spec.options, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "'stop_sequences'");
}

error_code anthropic_message(api_request *req, error_info *err) {
    static const response_hooks hooks = {.id_prefix = "msg_",

                                         .whole = whole,
                                         .on_event = on_event};
    response_writer writer;
    chat_builder builder;
    bool has_started = false;
    TRY(response_writer_init(&writer, req, &hooks, err));
    writer.adapter = &has_started;
    TRY(read_stops(&writer, err));
    TRY(anthropic_input_read(req, &builder, err));
    TRY(response_writer_set_chat(&writer, &builder, err));
    return response_writer_run(&writer, err);
}

error_code anthropic_count_tokens(api_request *req, error_info *err) {
    chat_builder builder;
    chat_turn turn;
    TRY(anthropic_input_read(req, &builder, err));
    TRY(chat_builder_prepare(&builder, NULL, &turn, err));
    return api_request_send_json(
        req, OBJECT(req->mem, {"input_tokens", fields_count(turn.n_tokens)}), err);
}
