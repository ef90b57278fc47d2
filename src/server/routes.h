/* routes.h: the route table and its handlers. One that succeeds has sent its response; one that
 * fails leaves the error response to its caller. */
#pragma once
#include "server/api_request.h"

typedef error_code route_handler(api_request *req, error_info *err);

enum {
    ROUTE_PUBLIC = 1,        /* needs no API key */
    ROUTE_GENERATES = 2,     /* counts towards the limit of the queue */
    ROUTE_BODY_OPTIONAL = 4, /* a POST that may come without one */
    ROUTE_SLOTS = 8,         /* can be turned off with `has_slots` */
    ROUTE_POLLED = 16,       /* its successes are logged only with -v */
    ROUTE_PAGE = 32,         /* needs no model, and any site may link to it */
    ROUTE_CHAT = 64,         /* its body may lose old images to fit */
};

typedef struct {
    const char *method;
    const char *path; /* one that ends in a slash takes an argument after it */
    route_handler *handle;
    const protocol *protocol;
    unsigned flags;
} route;

/* NULL if there is none. Of two rows for one path, the second needs its own method. */
const route *routes_find(const char *method, const char *path);

/* Fails, with the cause, if the model cannot run requests. */
MUST_USE error_code health_check(api_request *req, error_info *err);

extern const protocol openai_protocol, responses_protocol, anthropic_protocol, llama_protocol;
/* For a path that no protocol has. */
#define ROUTES_DEFAULT_PROTOCOL (&llama_protocol)

route_handler health_report, info_models, info_model, info_props;
route_handler agents_describe;
route_handler metrics_list, live_view;
route_handler text_tokenize, text_detokenize, text_apply_template, text_count_chat;
route_handler llama_completion, llama_infill;
route_handler slots_list, slots_act;
route_handler openai_chat, openai_completion;
route_handler anthropic_message, anthropic_count_tokens;
route_handler responses_create, responses_count_tokens, responses_retrieve, responses_delete;
