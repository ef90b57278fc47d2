/* routes.c: the route table. */
#include "server/routes.h"

static const route routes[] = {
    {"GET", "/health", health_report, SHAPE_LLAMA, ROUTE_PUBLIC | ROUTE_POLLED},
    {"GET", "/v1/health", health_report, SHAPE_LLAMA, ROUTE_PUBLIC | ROUTE_POLLED},
    {"GET", "/metrics", metrics_list, SHAPE_LLAMA, ROUTE_POLLED},
    {"GET", "/live", live_view, SHAPE_LLAMA, ROUTE_POLLED},
    {"GET", "/models", info_models, SHAPE_LLAMA, 0},
    {"GET", "/v1/models", info_models, SHAPE_LLAMA, 0},
    {"GET", "/props", info_props, SHAPE_LLAMA, 0},
    {"GET", "/slots", slots_list, SHAPE_LLAMA, ROUTE_SLOTS},
    {"POST", "/slots/", slots_act, SHAPE_LLAMA, ROUTE_BODY_OPTIONAL},
    {"POST", "/tokenize", text_tokenize, SHAPE_LLAMA, 0},
    {"POST", "/detokenize", text_detokenize, SHAPE_LLAMA, 0},
    {"POST", "/apply-template", text_apply_template, SHAPE_LLAMA, 0},
    {"POST", "/completion", llama_completion, SHAPE_LLAMA, ROUTE_GENERATES},
    {"POST", "/completions", llama_completion, SHAPE_LLAMA, ROUTE_GENERATES},
    {"POST", "/infill", llama_infill, SHAPE_LLAMA, ROUTE_GENERATES},
    {"POST", "/v1/completions", openai_completion, SHAPE_LLAMA, ROUTE_GENERATES},
    {"POST", "/chat/completions", openai_chat, SHAPE_LLAMA, ROUTE_GENERATES},
    {"POST", "/v1/chat/completions", openai_chat, SHAPE_LLAMA, ROUTE_GENERATES},
    {"POST", "/responses", responses_create, SHAPE_RESPONSES, ROUTE_GENERATES},
    {"POST", "/v1/responses", responses_create, SHAPE_RESPONSES, ROUTE_GENERATES},
    {"POST", "/v1/responses/input_tokens", responses_count_tokens, SHAPE_RESPONSES, 0},
    {"POST", "/v1/messages", anthropic_message, SHAPE_ANTHROPIC, ROUTE_GENERATES},
    {"POST", "/v1/messages/count_tokens", anthropic_count_tokens, SHAPE_ANTHROPIC, 0},
};

const route *routes_find(const char *path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        const str own = str_from(routes[i].path);
        if (str_is(own, path) ||
            (str_ends_with(own, STR("/")) && str_starts_with(str_from(path), own))) {
            return &routes[i];
        }
    }
    return NULL;
}
