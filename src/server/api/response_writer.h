/* response_writer.h: answers a request by running a generation, whole or streamed, in the shapes of
 * one protocol. */
#pragma once
#include "server/api/chat_builder.h"
#include "server/generate/generation.h"

/* What a generating route supplies. Its functions build values in the writer's `mem`. */
typedef struct {
    const char *id_prefix;
    /* `outputs` has a GENERATION_STOP event for each output, with all its text and tokens. */
    value (*whole)(const response_writer *writer, const generation_event *outputs,
                   size_t n_outputs);

    /* A stream is what these give to response_writer_send. All but `on_event` may be NULL. */
    void (*on_begin)(response_writer *writer);
    void (*on_event)(response_writer *writer, const generation_event *event);
    void (*on_end)(response_writer *writer);
} response_hooks;

struct response_writer {
    api_request *req;
    const response_hooks *hooks;
    void *adapter; /* the hooks' own state */
    generation_spec spec;
    const chat_builder *chat; /* or NULL */
    bool stream;
    bool include_usage;
    bool return_progress;
    bool return_tokens;
    bool return_drafters;
    bool timings_per_token;

    /* Set by response_writer_run. */
    char id[48];
    int64_t created_seconds;
    /* Of the whole generation; set before `whole`, `on_end` and an output's GENERATION_STOP. */
    ls_usage usage;
    size_t n_reasoning_tokens;
    arena *mem;
    value chunks;
};

/* Reads the fields that all generating routes share. The adapter adds the prompts. */
MUST_USE error_code response_writer_init(response_writer *writer, api_request *req,
                                         const response_hooks *hooks, error_info *err);
/* Makes the conversation's next turn the generation's one prompt. `builder` must outlive the run.
 */
MUST_USE error_code response_writer_set_chat(response_writer *writer, chat_builder *builder,
                                             error_info *err);
/* Nothing is sent until the engine has accepted every prompt. */
MUST_USE error_code response_writer_run(response_writer *writer, error_info *err);
void response_writer_send(response_writer *writer, value chunk);
