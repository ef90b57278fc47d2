/* protocol.c: llama-server's own routes. */
#include "server/api/openai/protocol.h"

#include "server/routes.h"

const protocol llama_protocol = {
    .describe_error = openai_describe_error,
    .has_choices = true,
};
