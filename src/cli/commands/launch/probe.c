/* probe.c: GET /agents, through libcurl. */
#include "cli/commands/launch/probe.h"

#include <curl/curl.h>

#include "base/json.h"
#include "base/log.h"
#include "base/os.h"
#include "server/keys.h"

enum { TIMEOUT_SECONDS = 5, LOADING_PAUSE_MS = 250, MAX_BODY_BYTES = 1 << 16 };

typedef struct {
    bool has_connected;
    long status;
    value body; /* undefined unless it is JSON */
} answer;

static size_t collect(char *bytes, size_t item_bytes, size_t n_items, void *context) {
    strbuf *body = context;
    strbuf_add(body, (str){bytes, item_bytes * n_items});
    return body->len <= MAX_BODY_BYTES ? item_bytes * n_items : 0;
}

static error_code ask(arena *mem, const char *url, const char *key, answer *out, error_info *err) {
    const char *address = arena_printf(mem, "%s/agents", url);
    CURL *curl = address != NULL ? curl_easy_init() : NULL;
    if (curl == NULL) {
        return error_memory(err);
    }
    strbuf body = {0};
    curl_easy_setopt(curl, CURLOPT_URL, address);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
    if (key != NULL) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key);
    }
    const CURLcode result = curl_easy_perform(curl);
    *out = (answer){.has_connected =
                        result != CURLE_COULDNT_CONNECT && result != CURLE_COULDNT_RESOLVE_HOST};
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &out->status);
    if (json_parse(mem, strbuf_str(&body), &out->body, err) != ERROR_NONE) {
        out->body = (value){0};
    }
    strbuf_free(&body);
    curl_easy_cleanup(curl);
    return ERROR_NONE;
}

static bool is_error(const answer *a, long status, const char *message) {
    return a->status == status &&
           value_is_text(value_get(value_get(a->body, "error"), "message"), message);
}

static error_code ask_once_loaded(arena *mem, const char *url, const char *key, answer *out,
                                  error_info *err) {
    TRY(ask(mem, url, key, out, err));
    for (bool is_first = true; is_error(out, 503, "Loading model"); is_first = false) {
        if (is_first) {
            log_write(LOG_INFO, "waiting for the server at %s, which is loading a model", url);
        }
        os_sleep_ms(LOADING_PAUSE_MS);
        TRY(ask(mem, url, key, out, err));
    }
    return ERROR_NONE;
}

static const char *text_of(value body, const char *name) {
    const value text = value_get(body, name);
    return text.kind == VALUE_STRING ? text.string.ptr : "";
}

error_code probe_server(arena *mem, const char *url, const char *key, probe_result *out,
                        error_info *err) {
    answer a;
    TRY(ask_once_loaded(mem, url, NULL, &a, err));
    error_info own_refusal;
    keys_explain_refusal(&(http_request){.headers = STR("")}, &own_refusal);
    const bool needs_key = is_error(&a, 401, own_refusal.message);
    if (needs_key && key != NULL) {
        TRY(ask_once_loaded(mem, url, key, &a, err));
    }
    const value n_tokens = value_get(a.body, "context_tokens");
    if (a.status == 200 && value_is_text(value_get(a.body, "server"), "lockstep") &&
        n_tokens.kind == VALUE_INT) {
        const value sees = value_get(a.body, "sees_images");
        const agent_server target = {url, text_of(a.body, "model"), (size_t)n_tokens.integer,
                                     sees.kind == VALUE_BOOL && sees.boolean};
        *out = (probe_result){PROBE_READY, target, text_of(a.body, "model_path"),
                              text_of(a.body, "weight_type"), needs_key};
    } else {
        *out = (probe_result){.state = needs_key         ? PROBE_LOCKED
                                       : a.has_connected ? PROBE_OTHER
                                                         : PROBE_NOTHING};
    }
    return ERROR_NONE;
}
