/* rig.h: an engine on the fake executor, and clients that check every event that they read against
 * a plain loop which computes each token from nothing. */
#pragma once
#include "engine/engine.h"
#include "engine/fake_executor.h"

enum { RIG_EOS = 2, RIG_MAX_TOKENS = 2048, RIG_MAX_PIECE_BYTES = 8 };

typedef struct {
    size_t context_tokens; /* 1024 if 0 */
    size_t batch_tokens;   /* 64 if 0 */
    size_t max_parallel;   /* 4 if 0 */
    drafter *drafter;      /* or NULL; the rig destroys it */
    bool fixed_draft_depth;
    fake_kind kind;
    size_t n_checkpoints; /* that there is room for */
} rig_options;

typedef struct {
    fake_executor *fake;
    ls_engine *engine;
    engine_parts parts;
    arena *mem;
} rig;

rig *rig_create(rig_options options);
void rig_destroy(rig *r);
void rig_run_until_idle(rig *r);

value rig_tokenizer_metadata(arena *mem);

/* With so short a history that it is often full. */
drafter *rig_suffix_drafter(void);
/* By turns right, wrong, out of range, too long, NaN, behind and failing. */
drafter *rig_lying_drafter(void);

typedef struct {
    const rig *rig;
    ls_request_options options; /* may be changed before the client starts */
    ls_request *request;
    ls_token tokens[RIG_MAX_TOKENS]; /* the prompt, then what has been read of the reply */
    size_t n_tokens;
    size_t n_scores;
    char text[RIG_MAX_TOKENS * RIG_MAX_PIECE_BYTES];
    size_t n_text_bytes;
    ls_usage usage;
    ls_finish finish;
    ls_error error;
} client;

/* With a fixed seed and no end of text. Prompts from one seed are prefixes of each other. */
client *client_create(const rig *r, uint64_t prompt_seed, size_t n_prompt, size_t max_tokens);
void client_destroy(client *c);
ls_status client_submit(client *c);
client *client_start(client *c); /* submits, which must succeed */
/* Reads up to `max_events`, and returns whether the last event has been read. */
bool client_read(client *c, size_t max_events, int timeout_ms);
/* Steps the engine until the client has read its last event. */
void client_finish(client *c);
