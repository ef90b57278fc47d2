/* next_turn.c: a reply as the client will send it back, today and after midnight. */
#include "server/api/next_turn.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/os.h"
#include "chat/forecast.h"

enum {
    HOUR_SECONDS = 3600,
    DAY_SECONDS = 24 * HOUR_SECONDS,
    /* A shorter conversation is not worth waking up for at midnight. */
    MIN_OVERNIGHT_TOKENS = 1024,
};

static str append(arena *mem, str first, str second) {
    char *both = first.len > 0 ? arena_alloc(mem, first.len + second.len, 1) : NULL;
    if (both == NULL) {
        return second;
    }
    memcpy(both, first.ptr, first.len);
    memcpy(both + first.len, second.ptr, second.len);
    return (str){both, first.len + second.len};
}

static error_code to_message(arena *mem, const message_parts *parts, chat_message *out,
                             error_info *err) {
    chat_tool_call *calls = arena_alloc(mem, message_parts_count(parts) + 1, sizeof *calls);
    if (calls == NULL) {
        return error_memory(err);
    }
    *out = (chat_message){.role = STR("assistant"), .content = STR(""), .tool_calls = calls};
    for (size_t i = 0; i < message_parts_count(parts); i++) {
        const message_part part = message_parts_at(parts, i);
        if (part.kind == PART_CALL) {
            calls[out->n_tool_calls++] = (chat_tool_call){part.call_id, part.name, part.text};
        } else {
            str *text = part.kind == PART_TEXT ? &out->content : &out->reasoning;
            *text = append(mem, *text, part.text);
        }
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

static int64_t seconds_until_midnight(int64_t unix_seconds) {
    char text[16] = "";
    int hours = 0, minutes = 0, seconds = 0;
    os_format_local_time(unix_seconds, "%H %M %S", text, sizeof text);
    sscanf(text, "%d %d %d", &hours, &minutes, &seconds);
    return DAY_SECONDS - hours * HOUR_SECONDS - minutes * 60 - size_min(seconds, 59);
}

/* With a delay, it is for a prompt that is rendered then. */
static error_code submit(const chat_builder *builder, chat_message reply, ls_forecast forecast,
                         error_info *err) {
    const served_model *served = builder->req->served;
    chat_conversation conversation = builder->conversation;
    /* A day may be an hour longer than it seems. */
    conversation.later_seconds =
        forecast.delay_ms > 0 ? (int64_t)forecast.delay_ms / 1000 + HOUR_SECONDS : 0;
    token_list tokens = {0};
    const error_code code =
        chat_forecast(served->tmpl, &conversation, &builder->options, reply, &tokens, err);
    forecast.tokens = tokens.ids;
    forecast.n_tokens = tokens.n_ids;
    if (code == ERROR_NONE) {
        ls_precompute(served->engine, &forecast,
                      NULL); /* which refuses one that is empty or too long */
    }
    token_list_free(&tokens);
    return code;
}

static error_code forecast_turn(const chat_builder *builder, const chat_turn *turn,
                                const message_parts *parts, uint64_t scope, error_info *err) {
    chat_message reply;
    TRY(to_message(builder->req->mem, parts, &reply, err));
    ls_forecast forecast;
    ls_forecast_init(&forecast);
    forecast.earlier = turn->tokens;
    forecast.n_earlier = turn->n_tokens;
    forecast.scope = scope;
    forecast.images = builder->images.shown;
    forecast.n_images = builder->images.n_shown;
    /* This one goes first, so that today's replaces it if the date turns out not to show. */
    if (reply.n_tool_calls == 0 && turn->n_tokens >= MIN_OVERNIGHT_TOKENS &&
        chat_may_show_date(builder->req->served->tmpl)) {
        ls_forecast tomorrow = forecast;
        tomorrow.delay_ms = 1000 * (uint64_t)seconds_until_midnight(os_unix_seconds());
        TRY(submit(builder, reply, tomorrow, err));
    }
    return submit(builder, reply, forecast, err);
}

void next_turn_forecast(const chat_builder *builder, const chat_turn *turn,
                        const message_parts *reply, uint64_t scope) {
    error_info err;
    if (builder->conversation.add_generation_prompt && !message_parts_outcome(reply).is_cut_off &&
        forecast_turn(builder, turn, reply, scope, &err) != ERROR_NONE) {
        log_write(LOG_DEBUG, "the next prompt could not be foreseen: %s", err.message);
    }
}
