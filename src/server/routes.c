/* routes.c: the route table. */
#include "server/routes.h"

static const route routes[] = {
    {"GET", "/health", health_report, &llama_protocol, ROUTE_PUBLIC | ROUTE_POLLED},
    {"GET", "/v1/health", health_report, &llama_protocol, ROUTE_PUBLIC | ROUTE_POLLED},
    {"GET", "/metrics", metrics_list, &llama_protocol, ROUTE_POLLED},
    {"GET", "/live", live_view, &llama_protocol, ROUTE_POLLED},
    {"GET", "/models", info_models, &llama_protocol, 0},
    {"GET", "/v1/models", info_models, &llama_protocol, 0},
    {"GET", "/v1/models/", info_model, &llama_protocol, 0},
    {"GET", "/props", info_props, &llama_protocol, 0},
    {"GET", "/agents", agents_describe, &llama_protocol, ROUTE_POLLED},
    {"GET", "/slots", slots_list, &llama_protocol, ROUTE_SLOTS},
    {"POST", "/slots/", slots_act, &llama_protocol, ROUTE_BODY_OPTIONAL},
    {"POST", "/tokenize", text_tokenize, &llama_protocol, 0},
    {"POST", "/detokenize", text_detokenize, &llama_protocol, 0},
    {"POST", "/apply-template", text_apply_template, &llama_protocol, ROUTE_CHAT},
    {"POST", "/completion", llama_completion, &llama_protocol, ROUTE_GENERATES},
    {"POST", "/completions", llama_completion, &llama_protocol, ROUTE_GENERATES},
    {"POST", "/infill", llama_infill, &llama_protocol, ROUTE_GENERATES},
    {"POST", "/v1/completions", openai_completion, &openai_protocol, ROUTE_GENERATES},
    {"POST", "/chat/completions", openai_chat, &openai_protocol, ROUTE_GENERATES | ROUTE_CHAT},
    {"POST", "/v1/chat/completions", openai_chat, &openai_protocol, ROUTE_GENERATES | ROUTE_CHAT},
    {"POST", "/chat/completions/input_tokens", text_count_chat, &openai_protocol, ROUTE_CHAT},
    {"POST", "/v1/chat/completions/input_tokens", text_count_chat, &openai_protocol, ROUTE_CHAT},
    {"POST", "/responses/input_tokens", responses_count_tokens, &responses_protocol, ROUTE_CHAT},
    {"POST", "/responses", responses_create, &responses_protocol, ROUTE_GENERATES | ROUTE_CHAT},
    {"POST", "/v1/responses", responses_create, &responses_protocol, ROUTE_GENERATES | ROUTE_CHAT},
    {"POST", "/v1/responses/input_tokens", responses_count_tokens, &responses_protocol, ROUTE_CHAT},
    {"GET", "/responses/", responses_retrieve, &responses_protocol, 0},
    {"DELETE", "/responses/", responses_delete, &responses_protocol, 0},
    {"GET", "/v1/responses/", responses_retrieve, &responses_protocol, 0},
    {"DELETE", "/v1/responses/", responses_delete, &responses_protocol, 0},
    {"POST", "/v1/messages", anthropic_message, &anthropic_protocol, ROUTE_GENERATES | ROUTE_CHAT},
    {"POST", "/v1/messages/count_tokens", anthropic_count_tokens, &anthropic_protocol, ROUTE_CHAT},
};

const route *routes_find(const char *method, const char *path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        const str own = str_from(routes[i].path);
        if (str_is(own, path) ||
            (str_ends_with(own, STR("/")) && str_starts_with(str_from(path), own))) {
            const bool is_next = i + 1 < COUNT_OF(routes) && str_is(own, routes[i + 1].path) &&
                                 strcmp(method, routes[i + 1].method) == 0;
            return &routes[i + is_next];
        }
    }
    return NULL;
}
