/* responses.c: the adapter for OpenAI's Responses API. A message's parts are its output items. */
#include "server/api/responses/responses.h"

#include "server/api/raw_input.h"
#include "server/api/response_writer.h"
#include "server/api/responses/actions.h"
#include "server/api/responses/input.h"
#include "server/api/responses/truncation.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

typedef struct {
    responses_tools tools;
    int64_t max_output_tokens; /* the request's own, or -1 */
    bool is_stored;
    value input_items; /* to store */
    size_t n_events;
    raw_input input; /* of the custom call that is open */
} state;

typedef enum {
    ITEM_MESSAGE,
    ITEM_REASONING,
    ITEM_FUNCTION,
    ITEM_CUSTOM,
    ITEM_SEARCH,
    ITEM_SHELL,
    ITEM_LOCAL_SHELL,
    ITEM_PATCH,
} item_kind;

static const struct {
    const char *type, *id_prefix;
    const char *part_type;                /* of its content, if it has that */
    const char *delta_event, *done_event; /* NULL: its text is not streamed */
    const char *text_field;
} items[] = {
    [ITEM_MESSAGE] = {"message", "msg", "output_text", "response.output_text.delta",
                      "response.output_text.done", "text"},
    [ITEM_REASONING] = {"reasoning", "rs", "reasoning_text", "response.reasoning_text.delta",
                        "response.reasoning_text.done", "text"},
    [ITEM_FUNCTION] = {"function_call", "fc", NULL, "response.function_call_arguments.delta",
                       "response.function_call_arguments.done", "arguments"},
    [ITEM_CUSTOM] = {"custom_tool_call", "ctc", NULL, "response.custom_tool_call_input.delta",
                     "response.custom_tool_call_input.done", "input"},
    [ITEM_SEARCH] = {"tool_search_call", "tsc", NULL, NULL, NULL, "arguments"},
    [ITEM_SHELL] = {"shell_call", "sh", NULL, NULL, NULL, NULL},
    [ITEM_LOCAL_SHELL] = {"local_shell_call", "lsh", NULL, NULL, NULL, NULL},
    [ITEM_PATCH] = {"apply_patch_call", "apc", NULL, NULL, NULL, NULL},
};

static bool is_action(item_kind kind) {
    return items[kind].text_field == NULL;
}

static tool_origin origin_of(const response_writer *writer, const message_part *part) {
    return responses_tools_find(&((const state *)writer->adapter)->tools, part->name);
}

static item_kind kind_of(const response_writer *writer, const message_part *part) {
    static const item_kind calls[] = {
        [TOOL_FUNCTION] = ITEM_FUNCTION,       [TOOL_CUSTOM] = ITEM_CUSTOM,
        [TOOL_SEARCH] = ITEM_SEARCH,           [TOOL_SHELL] = ITEM_SHELL,
        [TOOL_LOCAL_SHELL] = ITEM_LOCAL_SHELL, [TOOL_PATCH] = ITEM_PATCH};
    return part->kind == PART_TEXT        ? ITEM_MESSAGE
           : part->kind == PART_REASONING ? ITEM_REASONING
                                          : calls[origin_of(writer, part).kind];
}

static value id_of(const response_writer *writer, const message_part *part) {
    const char *id = arena_printf(writer->mem, "%s_%s_%zu", items[kind_of(writer, part)].id_prefix,
                                  writer->id + strlen(writer->hooks->id_prefix), part->index);
    return value_text(id != NULL ? id : "");
}

static value text_of(const response_writer *writer, const message_part *part) {
    const item_kind kind = kind_of(writer, part);
    return kind == ITEM_CUSTOM   ? raw_input_read(&(raw_input){0}, writer->mem, part->text)
           : kind == ITEM_SEARCH ? fields_parse_object(writer->mem, part->text)
                                 : value_str(part->text);
}

static value content_of(const response_writer *writer, const message_part *part) {
    const value none = fields_if(part->kind == PART_TEXT, value_list_create(writer->mem));
    return OBJECT(writer->mem, {"type", value_text(items[kind_of(writer, part)].part_type)},
                  {"text", value_str(part->text)}, {"annotations", none}, {"logprobs", none});
}

static value item_of(const response_writer *writer, const message_part *part, bool is_done) {
    arena *mem = writer->mem;
    const item_kind kind = kind_of(writer, part);
    const char *cut_status =
        kind == ITEM_PATCH ? "in_progress" : "incomplete"; /* it has no other */
    const char *status = !is_done ? "in_progress" : part->is_cut_off ? cut_status : "completed";
    const value item =
        OBJECT(mem, {"id", id_of(writer, part)}, {"type", value_text(items[kind].type)},
               {"status", value_text(status)});
    if (part->kind != PART_CALL) {
        const value none = value_list_create(mem);
        value_set(mem, item, "role", fields_if(kind == ITEM_MESSAGE, value_text("assistant")));
        value_set(mem, item, "summary", fields_if(kind == ITEM_REASONING, none));
        value_set(mem, item, "content",
                  is_done ? fields_list_of(mem, content_of(writer, part)) : none);
        return item;
    }
    const tool_origin origin = origin_of(writer, part);
    value_set(mem, item, "call_id", value_str(part->call_id));
    if (is_action(kind)) {
        /* A shell's commands have events of their own. */
        const bool is_empty = part->is_cut_off || (!is_done && kind == ITEM_SHELL);
        const value arguments = fields_parse_object(mem, is_empty ? STR("{}") : part->text);
        value_set(mem, item, responses_action_field(origin.kind),
                  responses_action_of(mem, origin.kind, arguments));
        return item;
    }
    value_set(mem, item, "namespace", origin.namespace_name);
    value_set(mem, item, "name", fields_if(kind != ITEM_SEARCH, value_str(origin.name)));
    value_set(mem, item, "execution", fields_if(kind == ITEM_SEARCH, value_text("client")));
    value_set(mem, item, items[kind].text_field, text_of(writer, part));
    return item;
}

static value echo(const response_writer *writer, const char *name, value otherwise) {
    const value given = value_get(writer->req->body, name);
    return value_is_set(given) ? given : otherwise;
}

static value response_of(const response_writer *writer, const char *status) {
    arena *mem = writer->mem;
    const value null = value_null();
    return OBJECT(mem, {"id", value_text(writer->id)}, {"object", value_text("response")},
                  {"created_at", value_int(writer->created_seconds)},
                  {"status", value_text(status)}, {"model", value_text(writer->req->served->name)},
                  {"output", value_list_create(mem)}, {"error", null}, {"incomplete_details", null},
                  {"usage", null},
                  {"store", value_bool(((const state *)writer->adapter)->is_stored)},
                  {"previous_response_id", echo(writer, "previous_response_id", null)},
                  {"truncation", echo(writer, "truncation", value_text("disabled"))},
                  {"instructions", echo(writer, "instructions", null)},
                  {"metadata", echo(writer, "metadata", null)},
                  {"max_output_tokens", echo(writer, "max_output_tokens", null)},
                  {"parallel_tool_calls", echo(writer, "parallel_tool_calls", value_bool(true))},
                  {"tool_choice", echo(writer, "tool_choice", value_text("auto"))},
                  {"tools", responses_tools_accepted(mem, value_get(writer->req->body, "tools"))});
}

static value usage_of(const response_writer *writer) {
    const value input = OBJECT(writer->mem, {"cached_tokens", fields_count(writer->usage.n_reused)},
                               {"cache_write_tokens", value_int(0)});
    const value output =
        OBJECT(writer->mem, {"reasoning_tokens", fields_count(writer->n_reasoning_tokens)});
    return OBJECT(
        writer->mem, {"input_tokens", fields_count(writer->usage.n_prompt)},
        {"input_tokens_details", input}, {"output_tokens", fields_count(writer->usage.n_generated)},
        {"output_tokens_details", output},
        {"total_tokens", fields_count(writer->usage.n_prompt + writer->usage.n_generated)});
}

static value whole(const response_writer *writer, const generation_event *outputs,
                   size_t n_outputs) {
    ASSERT(n_outputs == 1);
    arena *mem = writer->mem;
    const bool is_complete = generation_event_is_complete(outputs);
    const value response = response_of(writer, is_complete ? "completed" : "incomplete");
    for (size_t i = 0; i < message_parts_count(outputs->parts); i++) {
        const message_part part = message_parts_at(outputs->parts, i);
        value_push(mem, value_get(response, "output"), item_of(writer, &part, true));
    }
    if (!is_complete) {
        value_set(mem, response, "incomplete_details",
                  OBJECT(mem, {"reason", value_text("max_output_tokens")}));
    }
    value_set(mem, response, "usage", usage_of(writer));
    value_set(mem, response, "timings", usage_timings(mem, &writer->usage));
    /* Before the client hears of the end, since its next request may come at once. */
    const state *s = writer->adapter;
    const bool is_stored = s->is_stored && !arena_failed(mem) &&
                           response_store_add(writer->req->responses, response, s->input_items);
    value_set(mem, response, "store", value_bool(is_stored));
    return response;
}

/* Gives the event, which may still be added to. */
static value send_event(response_writer *writer, const char *type, const char *key, value item) {
    state *s = writer->adapter;
    const value event = OBJECT(writer->mem, {"type", value_text(type)},
                               {"sequence_number", fields_count(s->n_events++)}, {key, item});
    response_writer_send(writer, event);
    return event;
}

static void send_item(response_writer *writer, const char *type, const message_part *part,
                      bool is_done) {
    const value event = send_event(writer, type, "item", item_of(writer, part, is_done));
    value_set(writer->mem, event, "output_index", fields_count(part->index));
}

static void send_inside(response_writer *writer, const char *type, const message_part *part,
                        const char *key, value item) {
    arena *mem = writer->mem;
    const value event = send_event(writer, type, key, item);
    value_set(mem, event, "item_id", id_of(writer, part));
    value_set(mem, event, "output_index", fields_count(part->index));
    value_set(mem, event, "content_index", fields_if(part->kind != PART_CALL, value_int(0)));
    value_set(
        mem, event, "logprobs",
        fields_if(part->kind == PART_TEXT && item.kind == VALUE_STRING, value_list_create(mem)));
}

static void send_command(response_writer *writer, const char *type, const message_part *part,
                         size_t index, const char *key, value text) {
    const value event = send_event(writer, type, key, text);
    value_set(writer->mem, event, "output_index", fields_count(part->index));
    value_set(writer->mem, event, "command_index", fields_count(index));
}

/* Codex runs every call that is done, and only broken JSON would show it that one was cut. */
static bool may_be_done(const response_writer *writer, const message_part *part) {
    const item_kind kind = kind_of(writer, part);
    return !part->is_cut_off || (kind != ITEM_CUSTOM && !is_action(kind)) ||
           ((const state *)writer->adapter)->max_output_tokens >= 0;
}

/* All at once, when it is whole: even its first event has the action. */
static void send_action(response_writer *writer, const message_part *part) {
    send_item(writer, "response.output_item.added", part, false);
    const value commands = value_get(value_get(item_of(writer, part, true), "action"), "commands");
    for (size_t i = 0; i < value_count(commands); i++) {
        const value command = value_at(commands, i);
        send_command(writer, "response.shell_call_command.added", part, i, "command",
                     value_text(""));
        send_command(writer, "response.shell_call_command.delta", part, i, "delta", command);
        send_command(writer, "response.shell_call_command.done", part, i, "command", command);
    }
    if (may_be_done(writer, part)) {
        send_item(writer, "response.output_item.done", part, true);
    }
}

static void send_step(response_writer *writer, const part_step *step) {
    state *s = writer->adapter;
    const message_part *part = &step->part;
    const item_kind kind = kind_of(writer, part);
    if (is_action(kind)) {
        if (step->kind == STEP_CLOSE) {
            send_action(writer, part);
        }
        return;
    }
    const bool has_content = items[kind].part_type != NULL;
    const bool is_streamed = items[kind].delta_event != NULL;
    if (step->kind == STEP_OPEN) {
        s->input = (raw_input){0};
        send_item(writer, "response.output_item.added", part, false);
        if (has_content) {
            send_inside(writer, "response.content_part.added", part, "part",
                        content_of(writer, part));
        }
    } else if (step->kind == STEP_ADD) {
        const value added = kind == ITEM_CUSTOM ? raw_input_read(&s->input, writer->mem, part->text)
                                                : value_str(step->added);
        if (is_streamed && added.string.len > 0) {
            send_inside(writer, items[kind].delta_event, part, "delta", added);
        }
    } else if (may_be_done(writer, part)) {
        if (is_streamed) {
            send_inside(writer, items[kind].done_event, part, items[kind].text_field,
                        text_of(writer, part));
        }
        if (has_content) {
            send_inside(writer, "response.content_part.done", part, "part",
                        content_of(writer, part));
        }
        send_item(writer, "response.output_item.done", part, true);
    }
}

/* Codex counts only events as signs of life. */
void responses_keep_alive(response_writer *writer) {
    send_event(writer, "response.in_progress", "response", response_of(writer, "in_progress"));
}

static void on_begin(response_writer *writer) {
    send_event(writer, "response.created", "response", response_of(writer, "in_progress"));
    responses_keep_alive(writer);
}

static void on_event(response_writer *writer, const generation_event *event) {
    for (size_t i = 0; event->kind == GENERATION_TEXT && i < message_parts_step_count(event->parts);
         i++) {
        const part_step step = message_parts_step_at(event->parts, i);
        send_step(writer, &step);
    }
    if (event->kind == GENERATION_STOP) {
        /* Codex sets no limit. It takes `response.incomplete` for a broken stream, and would ask
         * for the same reply again. */
        const state *s = writer->adapter;
        const bool is_own_limit = s->max_output_tokens >= 0 && !generation_event_is_complete(event);
        send_event(writer, is_own_limit ? "response.incomplete" : "response.completed", "response",
                   whole(writer, event, 1));
    }
}

void responses_fail_stream(response_writer *writer, value error) {
    const value response = response_of(writer, "failed");
    value_set(writer->mem, response, "error", error);
    send_event(writer, "response.failed", "response", response);
}

error_code responses_create(api_request *req, error_info *err) {
    static const response_hooks hooks = {.id_prefix = "resp_",

                                         .whole = whole,
                                         .on_begin = on_begin,
                                         .on_event = on_event};
    response_writer writer;
    chat_builder builder;
    state s = {.max_output_tokens = -1, .is_stored = true};
    TRY(response_writer_init(&writer, req, &hooks, err));
    writer.adapter = &s;
    TRY(field_int(req->body, "max_output_tokens", 0, INT64_MAX, &s.max_output_tokens, err));
    if (s.max_output_tokens >= 0) {
        writer.spec.options.max_tokens = (size_t)s.max_output_tokens;
    }
    TRY(field_bool(req->body, "store", &s.is_stored, err));
    responses_items input;
    TRY(responses_items_read(req, &input, err));
    const value all = input.list;
    TRY(responses_truncate(req, writer.spec.options.max_tokens, &input, err));
    /* A chain forgets what was cut, and so can go on for ever. Other clients may refer to it. */
    s.input_items = value_is_set(value_get(req->body, "previous_response_id")) ? input.list : all;
    TRY(responses_input_read(req, input, &builder, &s.tools, err));
    TRY(response_writer_set_chat(&writer, &builder, err));
    return response_writer_run(&writer, err);
}

error_code responses_count_tokens(api_request *req, error_info *err) {
    chat_builder builder;
    responses_tools tools;
    chat_turn turn;
    responses_items input;
    TRY(responses_items_read(req, &input, err));
    TRY(responses_truncate(req, req->served->defaults.max_tokens, &input, err));
    TRY(responses_input_read(req, input, &builder, &tools, err));
    TRY(chat_builder_prepare(&builder, NULL, &turn, err));
    const value body = OBJECT(req->mem, {"object", value_text("response.input_tokens")},
                              {"input_tokens", fields_count(turn.n_tokens)});
    return api_request_send_json(req, body, err);
}
