/* responses.c: the adapter for OpenAI's Responses API. An answer's parts are its output items. */
#include "server/api/response_writer.h"
#include "server/api/responses/actions.h"
#include "server/api/responses/input.h"
#include "server/api/responses/raw_input.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

typedef struct {
    responses_tools tools;
    int64_t max_output_tokens; /* the request's own, or -1 */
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

static tool_origin origin_of(const reply *r, const answer_part *part) {
    return responses_tools_find(&((const state *)r->adapter)->tools, part->name);
}

static item_kind kind_of(const reply *r, const answer_part *part) {
    static const item_kind calls[] = {
        [TOOL_FUNCTION] = ITEM_FUNCTION,       [TOOL_CUSTOM] = ITEM_CUSTOM,
        [TOOL_SEARCH] = ITEM_SEARCH,           [TOOL_SHELL] = ITEM_SHELL,
        [TOOL_LOCAL_SHELL] = ITEM_LOCAL_SHELL, [TOOL_PATCH] = ITEM_PATCH};
    return part->kind == PART_TEXT        ? ITEM_MESSAGE
           : part->kind == PART_REASONING ? ITEM_REASONING
                                          : calls[origin_of(r, part).kind];
}

static value id_of(const reply *r, const answer_part *part) {
    const char *id = arena_printf(r->mem, "%s_%s_%zu", items[kind_of(r, part)].id_prefix,
                                  r->id + strlen(r->format->id_prefix), part->index);
    return value_text(id != NULL ? id : "");
}

static value text_of(const reply *r, const answer_part *part) {
    const item_kind kind = kind_of(r, part);
    return kind == ITEM_CUSTOM   ? raw_input_read(&(raw_input){0}, r->mem, part->text)
           : kind == ITEM_SEARCH ? fields_parse_object(r->mem, part->text)
                                 : value_str(part->text);
}

static value content_of(const reply *r, const answer_part *part) {
    const value none = fields_if(part->kind == PART_TEXT, value_list_create(r->mem));
    return OBJECT(r->mem, {"type", value_text(items[kind_of(r, part)].part_type)},
                  {"text", value_str(part->text)}, {"annotations", none}, {"logprobs", none});
}

static value item_of(const reply *r, const answer_part *part, bool is_done) {
    arena *mem = r->mem;
    const item_kind kind = kind_of(r, part);
    const char *cut_status =
        kind == ITEM_PATCH ? "in_progress" : "incomplete"; /* it has no other */
    const char *status = !is_done ? "in_progress" : part->is_cut_off ? cut_status : "completed";
    const value item = OBJECT(mem, {"id", id_of(r, part)}, {"type", value_text(items[kind].type)},
                              {"status", value_text(status)});
    if (part->kind != PART_CALL) {
        const value none = value_list_create(mem);
        value_set(mem, item, "role", fields_if(kind == ITEM_MESSAGE, value_text("assistant")));
        value_set(mem, item, "summary", fields_if(kind == ITEM_REASONING, none));
        value_set(mem, item, "content", is_done ? fields_list_of(mem, content_of(r, part)) : none);
        return item;
    }
    const tool_origin origin = origin_of(r, part);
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
    value_set(mem, item, items[kind].text_field, text_of(r, part));
    return item;
}

static value echo(const reply *r, const char *name, value otherwise) {
    const value given = value_get(r->c->body, name);
    return value_is_set(given) ? given : otherwise;
}

static value response_of(const reply *r, const char *status) {
    arena *mem = r->mem;
    const value null = value_null();
    return OBJECT(mem, {"id", value_text(r->id)}, {"object", value_text("response")},
                  {"created_at", value_int(r->created_seconds)}, {"status", value_text(status)},
                  {"model", value_text(r->c->served->name)}, {"output", value_list_create(mem)},
                  {"error", null}, {"incomplete_details", null}, {"usage", null},
                  {"store", value_bool(false)}, {"metadata", echo(r, "metadata", null)},
                  {"max_output_tokens", echo(r, "max_output_tokens", null)},
                  {"parallel_tool_calls", echo(r, "parallel_tool_calls", value_bool(true))},
                  {"tool_choice", echo(r, "tool_choice", value_text("auto"))},
                  {"tools", responses_tools_accepted(mem, value_get(r->c->body, "tools"))});
}

static value usage_of(const reply *r) {
    const value input = OBJECT(r->mem, {"cached_tokens", fields_count(r->usage.n_reused)},
                               {"cache_write_tokens", value_int(0)});
    const value output = OBJECT(r->mem, {"reasoning_tokens", fields_count(r->n_reasoning_tokens)});
    return OBJECT(
        r->mem, {"input_tokens", fields_count(r->usage.n_prompt)}, {"input_tokens_details", input},
        {"output_tokens", fields_count(r->usage.n_generated)}, {"output_tokens_details", output},
        {"total_tokens", fields_count(r->usage.n_prompt + r->usage.n_generated)});
}

static value whole(const reply *r, const job_event *outputs, size_t n_outputs) {
    ASSERT(n_outputs == 1);
    arena *mem = r->mem;
    const bool is_complete = job_event_is_complete(outputs);
    const value response = response_of(r, is_complete ? "completed" : "incomplete");
    for (size_t i = 0; i < answer_part_count(outputs->answer); i++) {
        const answer_part part = answer_part_at(outputs->answer, i);
        value_push(mem, value_get(response, "output"), item_of(r, &part, true));
    }
    if (!is_complete) {
        value_set(mem, response, "incomplete_details",
                  OBJECT(mem, {"reason", value_text("max_output_tokens")}));
    }
    value_set(mem, response, "usage", usage_of(r));
    value_set(mem, response, "timings", usage_timings(mem, &r->usage));
    return response;
}

/* Gives the event, which may still be added to. */
static value send_event(reply *r, const char *type, const char *key, value item) {
    state *s = r->adapter;
    const value event = OBJECT(r->mem, {"type", value_text(type)},
                               {"sequence_number", fields_count(s->n_events++)}, {key, item});
    reply_send(r, event);
    return event;
}

static void send_item(reply *r, const char *type, const answer_part *part, bool is_done) {
    const value event = send_event(r, type, "item", item_of(r, part, is_done));
    value_set(r->mem, event, "output_index", fields_count(part->index));
}

static void send_inside(reply *r, const char *type, const answer_part *part, const char *key,
                        value item) {
    arena *mem = r->mem;
    const value event = send_event(r, type, key, item);
    value_set(mem, event, "item_id", id_of(r, part));
    value_set(mem, event, "output_index", fields_count(part->index));
    value_set(mem, event, "content_index", fields_if(part->kind != PART_CALL, value_int(0)));
    value_set(
        mem, event, "logprobs",
        fields_if(part->kind == PART_TEXT && item.kind == VALUE_STRING, value_list_create(mem)));
}

static void send_command(reply *r, const char *type, const answer_part *part, size_t index,
                         const char *key, value text) {
    const value event = send_event(r, type, key, text);
    value_set(r->mem, event, "output_index", fields_count(part->index));
    value_set(r->mem, event, "command_index", fields_count(index));
}

/* Codex runs every call that is done, and only broken JSON would show it that one was cut. */
static bool may_be_done(const reply *r, const answer_part *part) {
    const item_kind kind = kind_of(r, part);
    return !part->is_cut_off || (kind != ITEM_CUSTOM && !is_action(kind)) ||
           ((const state *)r->adapter)->max_output_tokens >= 0;
}

/* All at once, when it is whole: even its first event has the action. */
static void send_action(reply *r, const answer_part *part) {
    send_item(r, "response.output_item.added", part, false);
    const value commands = value_get(value_get(item_of(r, part, true), "action"), "commands");
    for (size_t i = 0; i < value_count(commands); i++) {
        const value command = value_at(commands, i);
        send_command(r, "response.shell_call_command.added", part, i, "command", value_text(""));
        send_command(r, "response.shell_call_command.delta", part, i, "delta", command);
        send_command(r, "response.shell_call_command.done", part, i, "command", command);
    }
    if (may_be_done(r, part)) {
        send_item(r, "response.output_item.done", part, true);
    }
}

static void send_step(reply *r, const answer_step *step) {
    state *s = r->adapter;
    const answer_part *part = &step->part;
    const item_kind kind = kind_of(r, part);
    if (is_action(kind)) {
        if (step->kind == STEP_CLOSE) {
            send_action(r, part);
        }
        return;
    }
    const bool has_content = items[kind].part_type != NULL;
    const bool is_streamed = items[kind].delta_event != NULL;
    if (step->kind == STEP_OPEN) {
        s->input = (raw_input){0};
        send_item(r, "response.output_item.added", part, false);
        if (has_content) {
            send_inside(r, "response.content_part.added", part, "part", content_of(r, part));
        }
    } else if (step->kind == STEP_ADD) {
        const value added = kind == ITEM_CUSTOM ? raw_input_read(&s->input, r->mem, part->text)
                                                : value_str(step->added);
        if (is_streamed && added.string.len > 0) {
            send_inside(r, items[kind].delta_event, part, "delta", added);
        }
    } else if (may_be_done(r, part)) {
        if (is_streamed) {
            send_inside(r, items[kind].done_event, part, items[kind].text_field, text_of(r, part));
        }
        if (has_content) {
            send_inside(r, "response.content_part.done", part, "part", content_of(r, part));
        }
        send_item(r, "response.output_item.done", part, true);
    }
}

/* Codex counts only events as signs of life. */
static void on_silence(reply *r) {
    send_event(r, "response.in_progress", "response", response_of(r, "in_progress"));
}

static void on_begin(reply *r) {
    send_event(r, "response.created", "response", response_of(r, "in_progress"));
    on_silence(r);
}

static void on_event(reply *r, const job_event *event) {
    for (size_t i = 0; event->kind == JOB_TEXT && i < answer_step_count(event->answer); i++) {
        const answer_step step = answer_step_at(event->answer, i);
        send_step(r, &step);
    }
    if (event->kind == JOB_STOP) {
        /* Codex sets no limit. It takes `response.incomplete` for a broken stream, and would ask
         * for the same reply again. */
        const state *s = r->adapter;
        const bool is_own_limit = s->max_output_tokens >= 0 && !job_event_is_complete(event);
        send_event(r, is_own_limit ? "response.incomplete" : "response.completed", "response",
                   whole(r, event, 1));
    }
}

static void on_failure(reply *r, value error) {
    const value response = response_of(r, "failed");
    value_set(r->mem, response, "error", error);
    send_event(r, "response.failed", "response", response);
}

error_code responses_create(call *c, error_info *err) {
    static const reply_format format = {.id_prefix = "resp_",
                                        .call_prefix = "call_",
                                        .is_single = true,
                                        .whole = whole,
                                        .on_begin = on_begin,
                                        .on_event = on_event,
                                        .on_silence = on_silence,
                                        .on_failure = on_failure};
    reply r;
    dialog d;
    state s = {.max_output_tokens = -1};
    TRY(reply_init(&r, c, &format, err));
    r.adapter = &s;
    TRY(field_int(c->body, "max_output_tokens", 0, INT64_MAX, &s.max_output_tokens, err));
    if (s.max_output_tokens >= 0) {
        r.spec.options.max_tokens = (size_t)s.max_output_tokens;
    }
    TRY(responses_input_read(c, &d, &s.tools, err));
    TRY(reply_to_dialog(&r, &d, err));
    return reply_run(&r, err);
}

error_code responses_count_tokens(call *c, error_info *err) {
    dialog d;
    responses_tools tools;
    chat_turn turn;
    TRY(responses_input_read(c, &d, &tools, err));
    TRY(dialog_prepare(&d, NULL, &turn, err));
    const value body = OBJECT(c->mem, {"object", value_text("response.input_tokens")},
                              {"input_tokens", fields_count(turn.n_tokens)});
    return call_send_json(c, body, err);
}
