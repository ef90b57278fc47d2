/* request_log.c: the words of a request's log lines. */
#include "server/monitor/request_log.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/os.h"
#include "server/generate/usage.h"

enum { MAX_LINE_BYTES = 1600 };

static const char *const ENDINGS[ENDING_COUNT] = {
    [ENDING_STOP] = "stop",
    [ENDING_STOP_STRING] = "stop string",
    [ENDING_TOOL_CALL] = "tool call",
    [ENDING_LENGTH] = "length",
    [ENDING_CONTEXT] = "full context",
    [ENDING_CUT_CALL] = "cut call",
    [ENDING_HANG_UP] = "hang-up",
    [ENDING_ERROR] = "error",
};

/* Appends what fits. */
static PRINTF_LIKE(3) void append(char *text, size_t capacity_bytes, const char *format, ...) {
    char *end = text + strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(end, capacity_bytes - (size_t)(end - text), format, args);
    va_end(args);
    for (; *end != '\0'; end++) {
        *end = (char)(*end >= ' ' && *end <= '~' ? *end : '?');
    }
}

#define APPEND(array, ...) append((array), sizeof(array), __VA_ARGS__)

typedef struct {
    char text[MAX_LINE_BYTES];
} line;

static line begin_line(const api_request *req) {
    line l = {""};
    if (req->number > 0) {
        APPEND(l.text, "#%" PRIu64 " ", req->number);
    }
    if (req->who.is_isolated) {
        APPEND(l.text, "(key %zu) ", req->who.owner + 1);
    }
    APPEND(l.text, "%.20s %.80s", req->http->method, req->whole_path);
    return l;
}

void request_log_progress(const api_request *req, const ls_usage *usage) {
    line l = begin_line(req);
    APPEND(l.text, " after %.0f s: ", (double)(os_now_ns() - req->begin_ns) * 1e-9);
    const size_t n_read = usage->n_reused + usage->n_computed;
    if (usage->n_generated > 0) {
        APPEND(l.text, "reply %zu so far at %.1f t/s", usage->n_generated, usage_reply_rate(usage));
    } else if (usage->image_progress > 0) {
        APPEND(l.text, "encoding image %zu of %zu (%.0f%%)",
               usage->n_images_encoded + usage->n_images_reused + 1, usage->n_images,
               100 * (double)usage->image_progress);
    } else if (usage->n_computed > 0) {
        APPEND(l.text, "prompt %zu of %zu (%zu%%) at %.1f t/s", n_read, usage->n_prompt,
               100 * n_read / usage->n_prompt, usage_prompt_rate(usage));
    } else {
        APPEND(l.text, "prompt of %zu waits for its first step", usage->n_prompt);
    }
    log_write(LOG_INFO, "%s", l.text);
}

void request_log_describe(const api_request *req, const char *cause, request_stats_entry *entry) {
    APPEND(entry->route, "%s", req->http->path);
    APPEND(entry->cause, "%s", cause != NULL ? cause : "");
    for (size_t i = 0; i < ENDING_COUNT; i++) {
        if ((req->endings >> i & 1) != 0) {
            APPEND(entry->ending, "%s%s", entry->ending[0] != '\0' ? " and " : "", ENDINGS[i]);
        }
    }
}

void request_log_end(const api_request *req, log_level level, const char *cause,
                     const request_stats_entry *entry) {
    line l = begin_line(req);
    APPEND(l.text, " %d in %.3f s", req->status, (double)entry->duration_ns * 1e-9);
    if (entry->ending[0] != '\0') {
        APPEND(l.text, ", ended by %s", entry->ending);
    }
    APPEND(l.text, "%.*s", STR_ARG(strbuf_str(&req->summary)));
    if (req->dropped[0] != '\0') {
        APPEND(l.text, "; dropped: %s", req->dropped);
    }
    if (cause != NULL) {
        APPEND(l.text, "; %s: %s", fault_name(req->fault), cause);
    }
    log_write(level, "%s", l.text);
}
