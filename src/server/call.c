/* call.c: JSON responses, server-sent events, and errors in llama-server's shape. */
#include "server/call.h"

#include "base/json.h"
#include "base/os.h"

#define JSON_TYPE "application/json; charset=utf-8"

static const struct {
    int status;
    const char *type;
} faults[] = {
    [FAULT_INVALID] = {400, "invalid_request_error"},
    [FAULT_UNSUPPORTED] = {400, "not_supported_error"},
    [FAULT_CONTEXT] = {400, "exceed_context_size_error"},
    [FAULT_NOT_FOUND] = {404, "not_found_error"},
    [FAULT_METHOD] = {405, "invalid_request_error"},
    [FAULT_HUNG_UP] = {499, "client_closed_request"},
    [FAULT_UNAVAILABLE] = {503, "unavailable_error"},
    [FAULT_SERVER] = {500, "server_error"},
    [FAULT_NO_KEY] = {401, "authentication_error"},
    [FAULT_FORBIDDEN] = {403, "permission_error"},
    [FAULT_TIMEOUT] = {408, "timeout_error"},
    [FAULT_BODY_SIZE] = {413, "request_too_large"},
    [FAULT_HEAD_SIZE] = {431, "request_too_large"},
};

static const fault_kind fault_of_code[] = {
    [ERROR_INPUT] = FAULT_INVALID,           [ERROR_LIMIT] = FAULT_INVALID,
    [ERROR_UNSUPPORTED] = FAULT_UNSUPPORTED, [ERROR_NOT_FOUND] = FAULT_NOT_FOUND,
    [ERROR_MEMORY] = FAULT_SERVER,           [ERROR_IO] = FAULT_SERVER,
    [ERROR_INTERNAL] = FAULT_SERVER,
};

void call_begin_stream(call *c) {
    c->status = 200;
    c->last_write_ns = os_now_ns();
    http_begin(c->exchange, c->status, "text/event-stream", true);
}

void call_send_text(call *c, str text) {
    http_write(c->exchange, text);
    c->last_write_ns = os_now_ns();
}

/* Sends an event if a stream has begun, and otherwise the whole response. */
static bool send_value(call *c, int status, const arena *mem, value v) {
    if (arena_failed(mem)) {
        return false;
    }
    const bool is_event = c->status != 0;
    strbuf text = {0};
    strbuf_add(&text, is_event ? STR("data: ") : STR(""));
    json_write(&text, v);
    strbuf_add(&text, is_event ? STR("\n\n") : STR(""));
    const bool is_whole = !text.failed;
    if (is_whole) {
        if (!is_event) {
            c->status = status;
            http_begin(c->exchange, status, JSON_TYPE, false);
        }
        call_send_text(c, strbuf_str(&text));
    }
    strbuf_free(&text);
    return is_whole;
}

error_code call_send_json(call *c, value body, error_info *err) {
    return call_send_event(c, c->mem, body, err);
}

error_code call_send_event(call *c, const arena *mem, value data, error_info *err) {
    return send_value(c, 200, mem, data) ? ERROR_NONE : error_memory(err);
}

void call_send_error(call *c, error_code code, const error_info *err) {
    const fault_kind fault = c->fault != FAULT_FROM_CODE ? c->fault : fault_of_code[code];
    strbuf_printf(&c->summary, ": %s", fault == FAULT_SERVER ? err->message : faults[fault].type);

    arena *mem = arena_create(); /* the call's own may be what ran out */
    if (mem == NULL) {
        return;
    }
    const value details = value_dict_create(mem);
    value_set(mem, details, "code", value_int(faults[fault].status));
    value_set(mem, details, "message", value_text(err->message));
    value_set(mem, details, "type", value_text(faults[fault].type));
    if (fault == FAULT_CONTEXT) {
        const size_t context_tokens = ls_engine_describe(c->served->engine)->context_tokens;
        value_set(mem, details, "n_prompt_tokens", value_int((int64_t)c->n_prompt_tokens));
        value_set(mem, details, "n_ctx", value_int((int64_t)context_tokens));
    }
    const value body = value_dict_create(mem);
    value_set(mem, body, "error", details);
    send_value(c, faults[fault].status, mem, body);
    arena_destroy(mem);
}
