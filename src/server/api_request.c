/* api_request.c: JSON responses, server-sent events, and errors in each protocol's shape. */
#include "server/api_request.h"

#include <stdio.h>

#include "base/json.h"
#include "base/os.h"
#include "engine/introspect.h"
#include "server/fields.h"

#define JSON_TYPE "application/json; charset=utf-8"

#define INVALID "invalid_request_error"
#define MORE_LOSSES "..."

enum { MAX_LOSS_BYTES = 80 };

static const struct {
    int status;
    const char *type; /* llama-server's */
    const char *anthropic_type;
    const char *openai_code; /* or NULL */
} faults[] = {
    [FAULT_INVALID] = {400, INVALID, INVALID, NULL},
    [FAULT_UNSUPPORTED] = {400, "not_supported_error", INVALID, "unsupported_parameter"},
    [FAULT_CONTEXT] = {400, "exceed_context_size_error", INVALID, "context_length_exceeded"},
    [FAULT_NOT_FOUND] = {404, "not_found_error", "not_found_error", "not_found"},
    [FAULT_METHOD] = {405, INVALID, INVALID, "method_not_allowed"},
    [FAULT_HUNG_UP] = {499, "client_closed_request", INVALID, NULL},
    [FAULT_UNAVAILABLE] = {503, "unavailable_error", "overloaded_error", "server_error"},
    [FAULT_SERVER] = {500, "server_error", "api_error", "server_error"},
    [FAULT_NO_KEY] = {401, "authentication_error", "authentication_error", "invalid_api_key"},
    [FAULT_FORBIDDEN] = {403, "permission_error", "permission_error", "permission_denied"},
    [FAULT_TIMEOUT] = {408, "timeout_error", "timeout_error", "timeout"},
    [FAULT_BODY_SIZE] = {413, "request_too_large", "request_too_large", "request_too_large"},
    [FAULT_HEAD_SIZE] = {431, "request_too_large", "request_too_large", "request_too_large"},
};

static const fault_kind fault_of_code[] = {
    [ERROR_INPUT] = FAULT_INVALID,           [ERROR_LIMIT] = FAULT_INVALID,
    [ERROR_UNSUPPORTED] = FAULT_UNSUPPORTED, [ERROR_NOT_FOUND] = FAULT_NOT_FOUND,
    [ERROR_MEMORY] = FAULT_UNAVAILABLE,      [ERROR_IO] = FAULT_SERVER,
    [ERROR_INTERNAL] = FAULT_SERVER,
};

void api_request_note_loss(api_request *req, const char *what) {
    char name[MAX_LOSS_BYTES + 1] = "";
    const str given = str_trim(str_from(what));
    for (size_t i = 0; i < size_min(given.len, MAX_LOSS_BYTES); i++) {
        const char byte = given.ptr[i];
        name[i] = (char)(byte >= ' ' && byte <= '~' && byte != ',' ? byte : '?');
    }
    const str item = str_trim(str_from(name));
    bool is_due = item.len > 0;
    for (str list = str_from(req->dropped), other; is_due && http_next_item(&list, ',', &other);) {
        is_due = !str_equal(other, item) && !str_is(other, MORE_LOSSES);
    }
    if (is_due) {
        const size_t n_used = strlen(req->dropped);
        const size_t room_bytes = sizeof req->dropped - n_used;
        const bool fits = item.len + sizeof(", , " MORE_LOSSES) <= room_bytes;
        snprintf(req->dropped + n_used, room_bytes, "%s%.*s", n_used > 0 ? ", " : "",
                 STR_ARG(fits ? item : STR(MORE_LOSSES)));
    }
}

static void begin_response(api_request *req, int status, const char *content_type,
                           bool is_streamed) {
    if (req->dropped[0] != '\0') {
        http_add_header(req->exchange, API_DROPPED_HEADER, str_from(req->dropped));
    }
    req->status = status;
    http_begin(req->exchange, status, content_type, is_streamed);
}

void api_request_begin_stream(api_request *req) {
    req->last_write_ns = os_now_ns();
    begin_response(req, 200, "text/event-stream", true);
}

void api_request_send_text(api_request *req, str text) {
    http_write(req->exchange, text);
    req->last_write_ns = os_now_ns();
}

/* Sends an event if a stream has begun, and otherwise the whole response. */
static bool send_value(api_request *req, int status, const arena *mem, value v) {
    if (arena_failed(mem)) {
        return false;
    }
    const bool is_event = req->status != 0;
    strbuf text = {0};
    if (is_event && req->shape != SHAPE_LLAMA) {
        strbuf_printf(&text, "event: %.*s\n", STR_ARG(value_get(v, "type").string));
    }
    strbuf_add(&text, is_event ? STR("data: ") : STR(""));
    json_write(&text, v);
    strbuf_add(&text, is_event ? STR("\n\n") : STR(""));
    const bool is_whole = !text.failed;
    if (is_whole) {
        if (!is_event) {
            begin_response(req, status, JSON_TYPE, false);
        }
        api_request_send_text(req, strbuf_str(&text));
    }
    strbuf_free(&text);
    return is_whole;
}

error_code api_request_send_json(api_request *req, value body, error_info *err) {
    return api_request_send_event(req, req->mem, body, err);
}

error_code api_request_send_event(api_request *req, const arena *mem, value data, error_info *err) {
    return send_value(req, 200, mem, data) ? ERROR_NONE : error_memory(err);
}

error_code api_request_refuse_length(api_request *req, size_t n_prompt_tokens, error_info *err) {
    const size_t context_tokens = ls_engine_describe(req->served->engine)->context_tokens;
    req->fault = FAULT_CONTEXT;
    req->n_prompt_tokens = n_prompt_tokens;
    /* Agents know by these words that they should shorten the conversation. */
    if (req->shape == SHAPE_ANTHROPIC) {
        return error_set(err, ERROR_LIMIT, "prompt is too long: %zu tokens > %zu maximum",
                         n_prompt_tokens, size_min(context_tokens, n_prompt_tokens - 1));
    }
    return error_set(err, ERROR_LIMIT,
                     "request (%zu tokens) exceeds the available context size (%zu tokens)",
                     n_prompt_tokens, context_tokens);
}

static fault_kind fault_of(const api_request *req, error_code code) {
    return req->fault != FAULT_FROM_CODE ? req->fault : fault_of_code[code];
}

error_code api_request_check_model(api_request *req, error_info *err) {
    ls_engine *engine = req->served->engine;
    ls_error error;
    /* One that sleeps will read the file anew. */
    if (engine_is_empty(engine) || ls_engine_check(engine, &error) == LS_OK) {
        return ERROR_NONE;
    }
    return error_set(err, ERROR_IO, "%s", error.message);
}

void api_request_settle_fault(api_request *req, error_code code, error_info *err) {
    if (req->fault != FAULT_FROM_CODE) {
        return;
    }
    req->fault = fault_of_code[code];
    if (code == ERROR_MEMORY && req->mem != NULL && arena_reached_limit(req->mem)) {
        req->fault = FAULT_SERVER; /* to try again would not help */
        error_format(err, "the request needs more memory than the limit of %zu MiB",
                     API_MAX_MEMORY_BYTES >> 20);
    } else if (req->fault == FAULT_SERVER) {
        /* An engine's event has a message, and no code. */
        const bool lacks_memory = str_ends_with(str_from(err->message), STR(ERROR_MEMORY_TEXT));
        if (api_request_check_model(req, err) != ERROR_NONE || lacks_memory) {
            req->fault = FAULT_UNAVAILABLE;
        }
    }
}

int api_request_fault_status(const api_request *req) {
    return faults[req->fault].status;
}

const char *api_request_fault_name(const api_request *req) {
    return faults[req->fault].type;
}

value api_request_describe_error(const api_request *req, arena *mem, error_code code,
                                 const error_info *err) {
    const fault_kind fault = fault_of(req, code);
    const value message = value_text(err->message);
    if (req->shape == SHAPE_ANTHROPIC) {
        return OBJECT(mem, {"type", value_text(faults[fault].anthropic_type)},
                      {"message", message});
    }
    if (req->shape == SHAPE_RESPONSES) {
        const char *name = faults[fault].openai_code;
        return OBJECT(mem, {"message", message},
                      {"type", value_text(faults[fault].status < 500 ? INVALID : "server_error")},
                      {"param", value_null()},
                      {"code", name != NULL ? value_text(name) : value_null()});
    }
    const value details = OBJECT(mem, {"code", value_int(faults[fault].status)},
                                 {"message", message}, {"type", value_text(faults[fault].type)});
    if (fault == FAULT_CONTEXT) {
        const size_t context_tokens = ls_engine_describe(req->served->engine)->context_tokens;
        value_set(mem, details, "n_prompt_tokens", fields_count(req->n_prompt_tokens));
        value_set(mem, details, "n_ctx", fields_count(context_tokens));
    }
    return details;
}

static bool send_error(api_request *req, error_code code, const error_info *err) {
    arena *mem = arena_create(); /* the request's own may be what ran out */
    if (mem == NULL) {
        return false;
    }
    const bool is_typed =
        req->shape == SHAPE_ANTHROPIC || (req->shape == SHAPE_RESPONSES && req->status != 0);
    const value details = api_request_describe_error(req, mem, code, err);
    const bool is_sent = send_value(
        req, faults[fault_of(req, code)].status, mem,
        OBJECT(mem, {"type", fields_if(is_typed, value_text("error"))}, {"error", details}));
    arena_destroy(mem);
    return is_sent;
}

void api_request_send_error(api_request *req, error_code code, const error_info *err) {
    if (req->status == 0 && fault_of(req, code) == FAULT_UNAVAILABLE) {
        http_add_header(req->exchange, "Retry-After", STR("1"));
    }
    if (!req->has_sent_error && !send_error(req, code, err)) {
        req->status = req->status != 0 ? req->status : faults[FAULT_UNAVAILABLE].status;
        http_abandon(req->exchange);
    }
}
