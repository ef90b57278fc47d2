/* reply.h: answers a call by running a job, whole or streamed, in the shapes of one protocol. */
#pragma once
#include "server/call.h"
#include "server/job.h"

typedef struct reply reply;

/* What a protocol's adapter supplies. Its functions build values in the reply's `mem`. */
typedef struct {
    const char *id_prefix;
    /* `outputs` has a JOB_STOP event for each output, with all its text and tokens. */
    value (*whole)(const reply *r, const job_event *outputs, size_t n_outputs);
    /* A list of the chunks that an event becomes in a stream. */
    value (*chunks)(const reply *r, const job_event *event);
    /* May be NULL: the chunk, if any, that follows the last output's. */
    value (*last_chunk)(const reply *r);
    const char *stream_end;
} reply_format;

struct reply {
    call *c;
    const reply_format *format;
    job_spec spec;
    bool stream;
    bool include_usage;
    bool return_progress;
    bool return_tokens;
    bool timings_per_token;

    /* Set by reply_run. */
    char id[48];
    int64_t created_seconds;
    ls_usage usage; /* of the whole job; set before `whole` and `last_chunk` */
    arena *mem;
};

/* Reads the fields that all generating routes share. The adapter adds the prompts. */
MUST_USE error_code reply_init(reply *r, call *c, const reply_format *format, error_info *err);
/* Nothing is sent until the engine has accepted every prompt. */
MUST_USE error_code reply_run(reply *r, error_info *err);
