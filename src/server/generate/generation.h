/* generation.h: what every protocol asks for, and the one stream of events that answers it.
 *
 * A job has an output for each choice of each prompt, numbered prompt by prompt. The outputs run
 * side by side, and their events interleave. One thread at a time. */
#pragma once
#include "server/generate/line_limit.h"
#include "server/generate/message_parts.h"

typedef struct job job;

typedef struct {
    const ls_token *ids;
    size_t n_ids;
} job_prompt;

typedef struct {
    const job_prompt *prompts;
    size_t n_prompts;
    size_t n_choices;
    ls_request_options options; /* all but the prompt and the choice */
    line_limit lines;
    value schema; /* that the finished text of a raw prompt must satisfy; or undefined */
    /* In a chat, each output's text is parsed into an answer. */
    const chat_turn *turn;
    const char *call_prefix;
} job_spec;

typedef struct {
    ls_token id;
    str piece;           /* what it adds to the text */
    size_t offset_chars; /* the characters in the pieces before it */
    float logprob;
    const ls_logprob *top;
    size_t n_top;
    const char *drafter; /* that guessed it, or NULL */
} job_token;

typedef enum {
    JOB_PROGRESS, /* more of the prompt is computed */
    JOB_TEXT,
    JOB_STOP, /* an output's last event */
} job_event_kind;

typedef struct {
    job_event_kind kind;
    size_t output;
    bool is_first; /* the output's first event after its progress */
    str text;
    const answer *answer; /* in a chat; its steps are those of a JOB_TEXT */
    const job_token *tokens;
    size_t n_tokens;
    ls_usage usage;
    ls_finish finish; /* JOB_STOP; never an error */
    str stop_word;
} job_event;

/* Whether a JOB_STOP is that of a reply that came to its end, and not to a limit or a halt in the
 * middle of a call. */
bool job_event_is_complete(const job_event *event);

/* `spec` must outlive the job. ERROR_LIMIT means that a prompt does not fit in the context. */
MUST_USE error_code job_create(ls_engine *engine, const job_spec *spec, job **out, error_info *err);
/* Cancels what still runs. */
void job_destroy(job *j);

bool job_is_done(const job *j);
/* Gives the next event, good until the next call, or NULL if there is none yet. Then
 * `spec->options.on_ready` is called when there is. */
MUST_USE error_code job_poll(job *j, const job_event **out, error_info *err);
/* Of all outputs so far. A prompt counts once, however many choices it has. The tier is the
 * slowest, and the miss is the first. */
ls_usage job_usage(const job *j);
size_t job_reasoning_tokens(const job *j);
