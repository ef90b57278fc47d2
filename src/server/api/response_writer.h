/* response_writer.h: answers a call by running a job, whole or streamed, in the shapes of one
 * protocol. */
#pragma once
#include "server/api/chat_builder.h"
#include "server/generate/generation.h"

typedef struct reply reply;

/* What a protocol's adapter supplies. Its functions build values in the reply's `mem`. */
typedef struct {
    const char *id_prefix;
    const char *call_prefix; /* of the ids of tool calls */
    bool is_single;          /* the protocol has no place for several choices */
    /* `outputs` has a JOB_STOP event for each output, with all its text and tokens. */
    value (*whole)(const reply *r, const job_event *outputs, size_t n_outputs);

    /* A stream is what these give to reply_send. All but `on_event` may be NULL. */
    void (*on_begin)(reply *r);
    void (*on_event)(reply *r, const job_event *event);
    void (*on_silence)(reply *r); /* the keep-alive; NULL: a comment line */
    void (*on_end)(reply *r);
    /* With this, a prompt that is too long is reported inside the stream too. */
    void (*on_failure)(reply *r, value error);
    const char *stream_end;
} reply_format;

struct reply {
    call *c;
    const reply_format *format;
    void *adapter; /* the format's own state */
    job_spec spec;
    bool stream;
    bool include_usage;
    bool return_progress;
    bool return_tokens;
    bool return_drafters;
    bool timings_per_token;

    /* Set by reply_run. */
    char id[48];
    int64_t created_seconds;
    /* Of the whole job; set before `whole`, `on_end` and an output's JOB_STOP. */
    ls_usage usage;
    size_t n_reasoning_tokens;
    arena *mem;
    value chunks;
};

/* Reads the fields that all generating routes share. The adapter adds the prompts. */
MUST_USE error_code reply_init(reply *r, call *c, const reply_format *format, error_info *err);
/* Makes the conversation's next turn the job's one prompt. */
MUST_USE error_code reply_to_dialog(reply *r, dialog *d, error_info *err);
/* Nothing is sent until the engine has accepted every prompt. */
MUST_USE error_code reply_run(reply *r, error_info *err);
void reply_send(reply *r, value chunk);
