/* protocol.h: what holds for all routes of one protocol. Each folder in api/ defines one, and each
 * row of the route table points to one. */
#pragma once
#include "base/value.h"
#include "server/fault.h"

typedef struct response_writer response_writer;
typedef struct client_tool_row client_tool_row;

typedef struct {
    fault_kind fault;
    const char *message;
    bool is_in_stream;
    size_t n_prompt_tokens, context_tokens; /* with FAULT_CONTEXT */
} api_error;

typedef struct {
    /* The body of an error response, or a stream's last event. It has the key "error". */
    value (*describe_error)(arena *mem, const api_error *error);
    /* The words by which agents know that they should shorten the conversation. NULL:
     * llama-server's. */
    void (*explain_length)(size_t n_prompt_tokens, size_t context_tokens, error_info *err);

    bool names_events;                           /* an "event:" line repeats each one's "type" */
    void (*keep_alive)(response_writer *writer); /* NULL: a comment line */
    const char *stream_end;                      /* follows the last event; or NULL */
    /* If set, it ends a failed stream in place of the error event, and a prompt that is too long is
     * reported inside the stream too. `error` is what describe_error puts under "error". */
    void (*fail_stream)(response_writer *writer, value error);

    const char *call_prefix; /* of the ids of tool calls */
    bool has_choices;        /* a response has a place for several replies */
    bool has_blocks;         /* reasoning and text are blocks that come one after another */
    const client_tool_row *client_tools;
    size_t n_client_tools;
} protocol;
