/* api_request.h: one API request as its handler sees it, and the ways to answer it: a JSON body, a
 * stream of server-sent events, or an error. It belongs to the handler's thread. */
#pragma once
#include "http/server.h"
#include "server/monitor/request_stats.h"
#include "server/protocol.h"
#include "server/response_store.h"
#include "server/server.h"

/* How an output ended. */
typedef enum {
    ENDING_STOP,
    ENDING_STOP_STRING,
    ENDING_TOOL_CALL,
    ENDING_LENGTH,
    ENDING_CONTEXT,
    ENDING_CUT_CALL,
    ENDING_HANG_UP,
    ENDING_ERROR,
    ENDING_COUNT,
} request_ending;

/* Who sent a request, and what it may learn of others. */
typedef struct {
    uint64_t scope; /* of its requests and slots */
    size_t owner; /* of its entries in the request stats; REQUEST_STATS_ALL if there is no other */
    bool is_isolated;     /* there are other keys, and it may see nothing of their work */
    bool has_all_metrics; /* but for /metrics */
} requester;

#define API_DROPPED_HEADER "Lockstep-Dropped"
#define API_STRETCH_ADVICE "stretch the model with --rope-scaling yarn --rope-scale N"
#define API_MAX_MEMORY_BYTES ((size_t)2 << 30)
enum { API_DROPPED_BYTES = 512 };

typedef struct held_image {
    ls_image *image;
    struct held_image *next;
} held_image;

typedef struct {
    const served_model *served; /* NULL in an error before the model has loaded */
    request_stats *stats;
    requester who;
    response_store *responses; /* its key's */
    const http_request *http;
    const char *whole_path; /* with the prefix, which that of `http` lacks */
    uint64_t number;        /* in the log, from 1, if it is to generate */
    uint64_t begin_ns;
    http_exchange *exchange;
    arena *mem; /* lives as long as the request */
    value body;
    const protocol *protocol;
    const char *media_marker; /* stands for an image in a raw prompt; new at each start */
    held_image *images;       /* that it has opened */

    int status; /* 0 until the response begins */
    uint64_t last_write_ns, last_progress_ns;
    unsigned endings;                /* a bit for each request_ending that its generation had */
    fault_kind fault;                /* a handler may set this before it fails */
    size_t n_prompt_tokens;          /* with FAULT_CONTEXT */
    const char *log_cause;           /* stands in for an error's message that quotes the reply */
    bool has_sent_error;             /* in an event of the protocol's own; only the log is left */
    strbuf summary;                  /* the end of the log line; never prompt or reply text */
    ls_usage usage;                  /* of its generation, whether that ran to its end or not */
    char dropped[API_DROPPED_BYTES]; /* a list, in printable ASCII */
} api_request;

/* Records something that the request sent and the model does not get, such as "image_url". The
 * response's Lockstep-Dropped header and the log list each once. `what` is copied; it may hold a
 * name from the request, but no text of a prompt. Before the response begins. */
void api_request_note_loss(api_request *req, const char *what);

/* Before its arena goes. */
void api_request_release_images(api_request *req);

/* The whole response. `body` was built in the request's arena. */
MUST_USE error_code api_request_send_json(api_request *req, value body, error_info *err);

void api_request_begin_stream(api_request *req);
void api_request_send_text(api_request *req, str text);
/* One event, named by its "type" where the protocol names events. `data` was built in `mem`. */
MUST_USE error_code api_request_send_event(api_request *req, const arena *mem, value data,
                                           error_info *err);

/* The error for a prompt that does not fit. */
MUST_USE error_code api_request_refuse_length(api_request *req, size_t n_prompt_tokens,
                                              error_info *err);
/* Fails, for good, once the model's file has changed under the engine. */
MUST_USE error_code api_request_check_model(api_request *req, error_info *err);
/* Gives a request that has failed its fault, and the true cause if the model has changed. */
void api_request_settle_fault(api_request *req, error_code code, error_info *err);
/* In the protocol's shape. This and the next need a settled fault. */
value api_request_describe_error(const api_request *req, arena *mem, const error_info *err);
/* As the whole response or, once a stream has begun, as its last event. */
void api_request_send_error(api_request *req, const error_info *err);
