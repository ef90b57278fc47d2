/* chat_settings.c: request fields to chat_options. */
#include "server/api/chat_settings.h"

#include "server/api/constraint.h"
#include "server/fields.h"

static error_code read_budget(value owner, const char *name, chat_options *options,
                              error_info *err) {
    int64_t n_tokens = INT64_MIN;
    TRY(field_int(owner, name, -1, INT64_MAX, &n_tokens, err));
    if (n_tokens != INT64_MIN) {
        options->has_reasoning_budget = n_tokens >= 0;
        options->reasoning_budget_tokens = n_tokens >= 0 ? (size_t)n_tokens : 0;
    }
    return ERROR_NONE;
}

/* Fills `own`, which starts empty, with what the request says about whether to think. */
static error_code read_switch(value body, value variables, chat_options *own, error_info *err) {
    value reasoning = {0};
    value thinking = {0};
    str type = {0};
    TRY(field_dict(body, "reasoning", &reasoning, err));
    TRY(field_dict(body, "thinking", &thinking, err));
    TRY(field_text(thinking, "type", &type, err));
    TRY(field_text(body, "reasoning_effort", &own->effort, err));
    TRY(field_text(reasoning, "effort", &own->effort, err));
    if (type.ptr != NULL) { /* Anthropic's effort does not turn thinking on by itself */
        TRY(field_text(value_get(body, "output_config"), "effort", &own->effort, err));
    }
    TRY(field_bool(body, "enable_thinking", &(bool){false}, err));
    TRY(field_bool(variables, "enable_thinking", &(bool){false}, err));
    const value inner = value_get(variables, "enable_thinking");
    const value enabled = value_is_set(inner) ? inner : value_get(body, "enable_thinking");
    if (str_is(own->effort, "default") || str_is(own->effort, "auto")) {
        own->effort = (str){0};
    }
    if (enabled.kind == VALUE_BOOL) {
        own->thinking = enabled.boolean ? CHAT_THINKING_ON : CHAT_THINKING_OFF;
    }
    if (type.ptr != NULL) {
        own->thinking = str_is(type, "disabled") ? CHAT_THINKING_OFF : CHAT_THINKING_ON;
    }
    return ERROR_NONE;
}

static error_code read_thinking(value body, value variables, chat_options *options,
                                error_info *err) {
    chat_options own = {0};
    TRY(read_switch(body, variables, &own, err));
    if (own.effort.len > 0 || own.thinking != CHAT_THINKING_DEFAULT) {
        options->thinking = own.thinking;
        options->has_reasoning_budget &= options->reasoning_budget_tokens > 0;
        options->effort = str_is(options->effort, "none") ? (str){0} : options->effort;
    }
    if (own.effort.len > 0 || value_is_set(value_get(variables, "reasoning_effort"))) {
        options->effort = own.effort.len > 0 ? own.effort : (str){0};
    }
    TRY(read_budget(body, "thinking_budget_tokens", options, err));
    TRY(read_budget(body, "reasoning_budget_tokens", options, err));
    TRY(read_budget(value_get(body, "thinking"), "budget_tokens", options, err));
    return field_text(body, "reasoning_budget_message", &options->reasoning_budget_message, err);
}

static error_code read_reasoning_format(value body, chat_options *options, error_info *err) {
    static const field_choice formats[] = {{"auto", CHAT_REASONING_SEPARATE},
                                           {"deepseek", CHAT_REASONING_SEPARATE},
                                           {"deepseek-legacy", CHAT_REASONING_BOTH},
                                           {"none", CHAT_REASONING_INLINE},
                                           {0}};
    int format = (int)options->reasoning_format;
    TRY(field_one_of(body, "reasoning_format", formats, &format, err));
    options->reasoning_format = (chat_reasoning_format)format;
    return ERROR_NONE;
}

error_code chat_settings_read(const api_request *req, chat_options *options, value *variables,
                              error_info *err) {
    *options = req->served->chat_defaults;
    value own = {0};
    TRY(field_dict(req->body, "chat_template_kwargs", &own, err));
    *variables = value_dict_create(req->mem);
    const value layers[] = {req->served->template_variables, own};
    for (size_t layer = 0; layer < COUNT_OF(layers); layer++) {
        for (size_t i = 0; i < value_count(layers[layer]); i++) {
            value_set_key(req->mem, *variables, value_key_at(layers[layer], i),
                          value_at(layers[layer], i));
        }
    }
    bool is_parallel = !options->single_call;
    TRY(field_bool(req->body, "parallel_tool_calls", &is_parallel, err));
    options->single_call = !is_parallel;
    TRY(read_thinking(req->body, own, options, err));
    TRY(read_reasoning_format(req->body, options, err));
    /* Blocks come one after another, so two that grow together would alternate at each token. */
    if (req->protocol->has_blocks && options->reasoning_format == CHAT_REASONING_BOTH) {
        options->reasoning_format = CHAT_REASONING_SEPARATE;
    }
    bool is_lazy = false;
    TRY(field_bool(req->body, "grammar_lazy", &is_lazy, err));
    TRY(constraint_read(req, options, err));
    return is_lazy && options->grammar.len > 0
               ? error_set(err, ERROR_UNSUPPORTED,
                           "'grammar_lazy' is not supported in a chat, only in a text completion")
               : ERROR_NONE;
}
