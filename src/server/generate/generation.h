/* generation.h: what every protocol asks for, and the one stream of events that answers it.
 *
 * A generation has an output for each choice of each prompt, numbered prompt by prompt. The outputs
 * run side by side, and their events interleave. One thread at a time. */
#pragma once
#include "server/generate/line_limit.h"
#include "server/generate/message_parts.h"

typedef struct generation generation;

typedef struct {
    const ls_token *ids;
    size_t n_ids;
    ls_image *const *images; /* whose rows are among them */
    size_t n_images;
} generation_prompt;

typedef struct {
    const generation_prompt *prompts;
    size_t n_prompts;
    size_t n_choices;
    ls_request_options options; /* all but the prompt and the choice */
    line_limit lines;
    value schema; /* that the finished text of a raw prompt must satisfy; or undefined */
    /* In a chat, each output's text is parsed into message parts. */
    const chat_turn *turn;
    const char *call_prefix;
} generation_spec;

typedef struct {
    ls_token id;
    str piece;           /* what it adds to the text */
    size_t offset_chars; /* the characters in the pieces before it */
    float logprob;
    const ls_logprob *top;
    size_t n_top;
    bool is_after_sampler; /* both are those of the draw, and not of the raw logits */
    const char *drafter;   /* that guessed it, or NULL */
} generation_token;

typedef enum {
    GENERATION_PROGRESS, /* more of the prompt is computed */
    GENERATION_TEXT,
    GENERATION_STOP, /* an output's last event */
} generation_event_kind;

typedef struct {
    generation_event_kind kind;
    size_t output;
    bool is_first; /* the output's first event after its progress */
    str text;
    const message_parts *parts; /* in a chat; its steps are those of a GENERATION_TEXT */
    const generation_token *tokens;
    size_t n_tokens;
    ls_usage usage;
    ls_finish finish; /* GENERATION_STOP; never an error */
    str stop_word;
    bool has_new_line; /* anywhere in the output */
} generation_event;

/* Whether a GENERATION_STOP is that of a reply that came to its end, and not to a limit or a halt
 * in the middle of a call. */
bool generation_event_is_complete(const generation_event *event);

/* `spec` must outlive the generation. ERROR_LIMIT means that a prompt does not fit in the context.
 */
MUST_USE error_code generation_create(ls_engine *engine, const generation_spec *spec,
                                      generation **out, error_info *err);
/* Cancels what still runs. */
void generation_destroy(generation *gen);

bool generation_is_done(const generation *gen);
/* Gives the next event, good until the next poll, or NULL if there is none yet. Then
 * `spec->options.on_ready` is called when there is. */
MUST_USE error_code generation_poll(generation *gen, const generation_event **out, error_info *err);
/* Whether the last poll failed because a reply breaks its schema or its strict tools. That error's
 * message quotes the reply. */
bool generation_has_failed_check(const generation *gen);
/* Of all outputs so far. A prompt counts once, however many choices it has. The tier is the
 * slowest, and the miss is the first. */
ls_usage generation_usage(const generation *gen);
size_t generation_reasoning_tokens(const generation *gen);
const message_parts *generation_parts(const generation *gen, size_t index); /* in a chat */
