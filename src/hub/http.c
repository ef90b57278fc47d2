/* http.c: libcurl. The token goes only into requests for the endpoint's own addresses, and
 * libcurl drops it when a redirect changes the host, the port or the scheme. */
#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <strings.h>

#include "base/json.h"
#include "base/log.h"
#include "base/os.h"

enum {
    JSON_ATTEMPTS = 3,
    FILE_ATTEMPTS = 6, /* in a row that bring nothing new */
    FIRST_PAUSE_MS = 500,
    MAX_WAIT_S = 600, /* twice the hub's window for counting requests */
    CONNECT_TIMEOUT_S = 15,
    STALL_TIMEOUT_S = 60,
    MAX_JSON_BYTES = 64 << 20,
    MAX_PAGES = 1000,
};

struct hub_http {
    arena *mem;
    CURL *curl;
    struct curl_slist *authorization; /* or NULL */
    const char *endpoint;             /* ends in a slash */
    char curl_message[CURL_ERROR_SIZE];
};

typedef struct {
    hub_http *http;
    hub_sink sink;
    bool resumable;        /* otherwise `sink.context` is a strbuf, emptied for each attempt */
    uint64_t offset_bytes; /* of the next byte that the sink wants */
    uint64_t skip_bytes;   /* left of what a server that ignores ranges sends again */
    const char *next_page;
    int64_t reset_s; /* until the last answer's RateLimit allows more requests; -1 if it does now */
    error_code sink_code;
    error_info *err;
} transfer;

static const char *first_env(const char *const *names) {
    while (*names != NULL && os_env(*names) == NULL) {
        names++;
    }
    return *names != NULL ? os_env(*names) : NULL;
}

static error_code load_token(hub_http *http, const char *own, const char *token_path,
                             error_info *err) {
    const char *given =
        own != NULL ? own : first_env((const char *[]){"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", NULL});
    str token = str_from(given != NULL ? given : "");
    if (given == NULL && os_path_kind_of(token_path) == OS_PATH_FILE) {
        TRY(os_read_whole(http->mem, token_path, &token, err));
        str_strip_prefix(&token, "\xEF\xBB\xBF");
    }
    token = str_trim(token);
    for (size_t i = 0; i < token.len; i++) {
        if (!isgraph((uint8_t)token.ptr[i])) {
            return error_set(err, ERROR_INPUT, "the token in %s holds a space or a control byte",
                             own != NULL     ? "--hf-token"
                             : given != NULL ? "HF_TOKEN"
                                             : token_path);
        }
    }
    if (token.len == 0) {
        return ERROR_NONE;
    }
    const char *header = arena_printf(http->mem, "Authorization: Bearer %.*s", STR_ARG(token));
    http->authorization = header != NULL ? curl_slist_append(NULL, header) : NULL;
    return http->authorization != NULL ? ERROR_NONE : error_memory(err);
}

str hub_http_endpoint(void) {
    const char *given = first_env((const char *[]){"MODEL_ENDPOINT", "HF_ENDPOINT", NULL});
    str endpoint = str_from(given != NULL ? given : "https://huggingface.co");
    while (str_strip_suffix(&endpoint, "/")) {
    }
    return endpoint;
}

static error_code load_endpoint(hub_http *http, error_info *err) {
    const str endpoint = hub_http_endpoint();
    if (!str_starts_with(endpoint, STR("https://")) && !str_starts_with(endpoint, STR("http://"))) {
        return error_set(err, ERROR_INPUT, "the hub's endpoint \"%s\" is not an http(s) address",
                         endpoint.ptr);
    }
    http->endpoint = arena_printf(http->mem, "%.*s/", STR_ARG(endpoint));
    return http->endpoint != NULL ? ERROR_NONE : error_memory(err);
}

static long status_of(const hub_http *http) {
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *bytes, size_t item_bytes, size_t n_items, void *context) {
    transfer *t = context;
    const str body = {bytes, item_bytes * n_items};
    const long status = status_of(t->http);
    if (status != 200 && status != 206) {
        return 0;
    }
    const size_t n_skipped = status == 200 ? size_min(body.len, t->skip_bytes) : 0;
    t->skip_bytes -= n_skipped;
    t->offset_bytes += body.len - n_skipped;
    t->sink_code = t->sink.write(t->sink.context, str_slice(body, n_skipped, body.len), t->err);
    return t->sink_code == ERROR_NONE ? body.len : 0;
}

/* Reads `"api";r=0;t=55`: no requests remain, for 55 seconds. Commas part several such limits. */
static void read_rate_limit(transfer *t, str text) {
    int64_t n_remaining = -1;
    int64_t reset_s = -1;
    for (size_t begin = 0, end = 0; end <= text.len; end++) {
        if (end < text.len && text.ptr[end] != ';' && text.ptr[end] != ',') {
            continue;
        }
        str parameter = str_trim(str_slice(text, begin, end));
        if (str_strip_prefix(&parameter, "r=")) {
            (void)json_read_int(parameter, &n_remaining);
        } else if (str_strip_prefix(&parameter, "t=")) {
            (void)json_read_int(parameter, &reset_s);
        }
        if (end == text.len || text.ptr[end] == ',') {
            t->reset_s = n_remaining == 0 && reset_s > t->reset_s ? reset_s : t->reset_s;
            n_remaining = reset_s = -1;
        }
        begin = end + 1;
    }
}

static bool is_header(str line, const char *name) {
    return line.len > strlen(name) && strncasecmp(line.ptr, name, strlen(name)) == 0;
}

/* Looks for RateLimit, and for `Link: <address>; rel="next"`. */
static size_t on_header(char *bytes, size_t item_bytes, size_t n_items, void *context) {
    transfer *t = context;
    const str line = {bytes, item_bytes * n_items};
    if (is_header(line, "HTTP/")) {
        t->reset_s = -1; /* another answer, after a redirect or a failure */
    } else if (is_header(line, "ratelimit:")) {
        read_rate_limit(t, str_slice(line, strlen("ratelimit:"), line.len));
    }
    const bool is_link = is_header(line, "link:");
    const size_t end = is_link ? str_find(line, STR(">; rel=\"next\""), 0) : SIZE_MAX;
    if (end != SIZE_MAX) {
        size_t begin = end;
        while (begin > 0 && line.ptr[begin - 1] != '<') {
            begin--;
        }
        t->next_page = arena_copy(t->http->mem, line.ptr + begin, end - begin);
        return t->next_page != NULL ? line.len : 0;
    }
    return line.len;
}

static void configure(hub_http *http) {
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->curl_message);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    const bool secure = str_starts_with(str_from(http->endpoint), STR("https:"));
#if LIBCURL_VERSION_NUM >= 0x075500
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, CURLPROTO_HTTPS | (secure ? 0L : CURLPROTO_HTTP));
#endif
    const char *bundle =
        first_env((const char *[]){"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", NULL});
    if (bundle != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    }
    if (os_env("SSL_CERT_DIR") != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, os_env("SSL_CERT_DIR"));
    }
}

error_code hub_http_create(arena *mem, const char *token, const char *token_path, hub_http **out,
                           error_info *err) {
    hub_http *http = arena_alloc(mem, 1, sizeof *http);
    if (http == NULL) {
        return error_memory(err);
    }
    http->mem = mem;
    TRY(load_endpoint(http, err));
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        return error_set(err, ERROR_INTERNAL, "cannot start libcurl");
    }
    http->curl = curl_easy_init();
    const error_code code =
        http->curl != NULL ? load_token(http, token, token_path, err) : error_memory(err);
    if (code != ERROR_NONE) {
        hub_http_destroy(http);
        return code;
    }
    configure(http);
    *out = http;
    return ERROR_NONE;
}

void hub_http_destroy(hub_http *http) {
    if (http != NULL) {
        curl_easy_cleanup(http->curl);
        curl_slist_free_all(http->authorization);
        curl_global_cleanup();
    }
}

static error_code explain_status(const hub_http *http, long status, const char *url,
                                 error_info *err) {
    const char *why = "the hub failed";
    if (status == 401) {
        why = http->authorization != NULL
                  ? "the hub rejects the token, or the repository does not exist"
                  : "the repository does not exist, or it is private or gated and needs HF_TOKEN";
    } else if (status == 403) {
        why = "access is refused; for a gated model, accept its terms on the hub and set HF_TOKEN";
    } else if (status == 404) {
        why = "there is no such repository or file";
    } else if (status == 429) {
        why = "the hub limits requests; try later, or set HF_TOKEN";
    }
    return error_set(err, status == 404 ? ERROR_NOT_FOUND : ERROR_IO, "%s (HTTP %ld from %s)", why,
                     status, url);
}

static bool is_transient(CURLcode result) {
    static const CURLcode TRANSIENT[] = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
        CURLE_SSL_CONNECT_ERROR,    CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,
        CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
        CURLE_HTTP2_STREAM,
    };
    for (size_t i = 0; i < COUNT_OF(TRANSIENT); i++) {
        if (result == TRANSIENT[i]) {
            return true;
        }
    }
    return false;
}

static error_code attempt(transfer *t, const char *url, bool *may_retry) {
    hub_http *http = t->http;
    if (!t->resumable) {
        strbuf_truncate(t->sink.context, 0);
        t->offset_bytes = 0;
    }
    t->skip_bytes = t->offset_bytes;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", t->offset_bytes);
    const bool is_hub = str_starts_with(str_from(url), str_from(http->endpoint));
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, t->offset_bytes > 0 ? range : NULL);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, is_hub ? http->authorization : NULL);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(http->curl, CURLOPT_HEADERDATA, t);
    const CURLcode result = curl_easy_perform(http->curl);
    const long status = status_of(http);
    *may_retry = false;
    TRY(t->sink_code);
    if (status >= 400 || (result == CURLE_OK && status != 200 && status != 206)) {
        *may_retry = status == 408 || status == 429 || status >= 500;
        return explain_status(http, status, url, t->err);
    }
    if (result != CURLE_OK) {
        *may_retry = is_transient(result);
        return error_set(t->err, ERROR_IO, "cannot get %s: %s", url,
                         http->curl_message[0] ? http->curl_message : curl_easy_strerror(result));
    }
    return ERROR_NONE;
}

/* The pause that the last answer asks for, or 0. */
static int64_t asked_pause_s(const transfer *t) {
    if (status_of(t->http) == 429 && t->reset_s >= 0) {
        return t->reset_s + (t->reset_s < MAX_WAIT_S); /* the hub rounds down */
    }
    curl_off_t asked_s = 0;
    curl_easy_getinfo(t->http->curl, CURLINFO_RETRY_AFTER, &asked_s);
    return asked_s > 0 ? asked_s : 0;
}

static error_code get(transfer *t, const char *url) {
    if (url == NULL) {
        return error_memory(t->err);
    }
    for (unsigned n_failures = 1;; n_failures++) {
        const uint64_t before_bytes = t->offset_bytes;
        bool may_retry = false;
        const error_code code = attempt(t, url, &may_retry);
        if (t->resumable && t->offset_bytes > before_bytes) {
            n_failures = 1;
        }
        if (!may_retry || n_failures == (t->resumable ? FILE_ATTEMPTS : JSON_ATTEMPTS)) {
            return code;
        }
        const int64_t asked_s = asked_pause_s(t);
        if (asked_s > MAX_WAIT_S) {
            return error_wrap(t->err, code, "try again in %" PRId64 " s", asked_s);
        }
        const size_t pause_ms =
            size_max((size_t)asked_s * 1000, (size_t)FIRST_PAUSE_MS << (n_failures - 1));
        log_write(LOG_WARNING, "%s; trying again in %g s", t->err->message,
                  (double)pause_ms / 1000);
        os_sleep_ms(pause_ms);
    }
}

static error_code collect(void *context, str bytes, error_info *err) {
    strbuf *body = context;
    if (body->len + bytes.len > MAX_JSON_BYTES) {
        return error_set(err, ERROR_LIMIT, "the hub's answer exceeds %d bytes", MAX_JSON_BYTES);
    }
    strbuf_add(body, bytes);
    return body->failed ? error_memory(err) : ERROR_NONE;
}

static error_code get_page(hub_http *http, const char *url, value *out, const char **next_url,
                           error_info *err) {
    strbuf body = {0};
    transfer t = {.http = http, .sink = {collect, &body}, .err = err};
    error_code code = get(&t, url);
    if (code == ERROR_NONE && json_parse(http->mem, strbuf_str(&body), out, err) != ERROR_NONE) {
        code = error_wrap(err, ERROR_IO, "the answer from %s is not JSON", url);
    }
    *next_url = t.next_page;
    strbuf_free(&body);
    return code;
}

error_code hub_http_get_json(hub_http *http, const char *path, value *out, error_info *err) {
    const char *url = arena_printf(http->mem, "%s%s", http->endpoint, path);
    TRY(get_page(http, url, out, &url, err));
    for (size_t n_pages = 1; url != NULL && out->kind == VALUE_LIST; n_pages++) {
        if (n_pages == MAX_PAGES) {
            return error_set(err, ERROR_LIMIT, "%s has more than %d pages", path, MAX_PAGES);
        }
        value page = {0};
        TRY(get_page(http, url, &page, &url, err));
        for (size_t i = 0; i < value_count(page); i++) {
            value_push(http->mem, *out, value_at(page, i));
        }
    }
    return arena_failed(http->mem) ? error_memory(err) : ERROR_NONE;
}

error_code hub_http_get_file(hub_http *http, const char *path, uint64_t offset_bytes, hub_sink sink,
                             error_info *err) {
    strbuf url = {0};
    strbuf_add(&url, str_from(http->endpoint));
    for (const char *c = path; *c != '\0'; c++) {
        const bool plain = (uint8_t)*c < 0x80 && (isalnum(*c) || strchr("/-._~", *c) != NULL);
        strbuf_printf(&url, plain ? "%c" : "%%%02X", (uint8_t)*c);
    }
    transfer t = {
        .http = http, .sink = sink, .resumable = true, .offset_bytes = offset_bytes, .err = err};
    const error_code code = get(&t, url.failed ? NULL : url.ptr);
    strbuf_free(&url);
    return code;
}
