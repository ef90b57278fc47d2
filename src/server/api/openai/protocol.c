/* protocol.c: OpenAI's Chat Completions and Completions, as llama-server speaks them. */
#include "server/api/openai/protocol.h"

#include "server/fields.h"
#include "server/routes.h"

value openai_describe_error(arena *mem, const api_error *error) {
    const bool is_length = error->fault == FAULT_CONTEXT;
    const value details = OBJECT(
        mem, {"code", value_int(fault_status(error->fault))},
        {"message", value_text(error->message)}, {"type", value_text(fault_name(error->fault))},
        {"n_prompt_tokens", fields_if(is_length, fields_count(error->n_prompt_tokens))},
        {"n_ctx", fields_if(is_length, fields_count(error->context_tokens))});
    return OBJECT(mem, {"error", details});
}

const protocol openai_protocol = {
    .describe_error = openai_describe_error,
    .stream_end = "data: [DONE]\n\n",
    .call_prefix = "call_",
    .has_choices = true,
};
