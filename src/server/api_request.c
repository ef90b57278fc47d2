/* api_request.c: JSON responses, server-sent events, and errors. */
#include "server/api_request.h"

#include <stdio.h>

#include "base/json.h"
#include "base/os.h"
#include "engine/introspect.h"

#define JSON_TYPE "application/json; charset=utf-8"

#define MORE_LOSSES "..."

enum { MAX_LOSS_BYTES = 80 };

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

void api_request_release_images(api_request *req) {
    for (; req->images != NULL; req->images = req->images->next) {
        ls_image_release(req->images->image);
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
    if (is_event && req->protocol->names_events) {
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
    const size_t context_tokens = req->served->defaults.context_tokens;
    req->fault = FAULT_CONTEXT;
    req->n_prompt_tokens = n_prompt_tokens;
    error_info plain;
    if (req->protocol->explain_length != NULL) {
        req->protocol->explain_length(n_prompt_tokens, context_tokens, &plain);
    } else {
        error_format(&plain, "request (%zu tokens) exceeds the available context size (%zu tokens)",
                     n_prompt_tokens, context_tokens);
    }
    const bool is_models = context_tokens < ls_engine_describe(req->served->engine)->context_tokens;
    return error_set(err, ERROR_LIMIT, "%s%s", plain.message,
                     is_models ? "; that is the model's limit: for more, " API_STRETCH_ADVICE : "");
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
    req->fault = fault_of_code(code);
    if (code == ERROR_MEMORY && req->mem != NULL && arena_reached_limit(req->mem)) {
        req->fault = FAULT_SERVER; /* to try again would not help */
        error_format(err, "the request needs more memory than the limit of %zu MiB",
                     API_MAX_MEMORY_BYTES >> 20);
    } else if (req->fault == FAULT_SERVER && api_request_check_model(req, err) != ERROR_NONE) {
        req->fault = FAULT_UNAVAILABLE;
        req->log_cause = NULL;
    }
}

value api_request_describe_error(const api_request *req, arena *mem, const error_info *err) {
    api_error error = {
        .fault = req->fault, .message = err->message, .is_in_stream = req->status != 0};
    if (req->fault == FAULT_CONTEXT) {
        error.n_prompt_tokens = req->n_prompt_tokens;
        error.context_tokens = req->served->defaults.context_tokens;
    }
    return req->protocol->describe_error(mem, &error);
}

static bool send_error(api_request *req, const error_info *err) {
    arena *mem = arena_create(); /* the request's own may be what ran out */
    if (mem == NULL) {
        return false;
    }
    const bool is_sent =
        send_value(req, fault_status(req->fault), mem, api_request_describe_error(req, mem, err));
    arena_destroy(mem);
    return is_sent;
}

void api_request_send_error(api_request *req, const error_info *err) {
    if (req->status == 0 && req->fault == FAULT_UNAVAILABLE) {
        http_add_header(req->exchange, "Retry-After", STR("1"));
    }
    if (!req->has_sent_error && !send_error(req, err)) {
        req->status = req->status != 0 ? req->status : fault_status(FAULT_UNAVAILABLE);
        http_abandon(req->exchange);
    }
}
