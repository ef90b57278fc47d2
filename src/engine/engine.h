/* engine.h: an engine put together from its parts, and driven by a thread or a step at a time.
 * ls_engine_open does this with a real model; tests and simulators bring their own parts. */
#pragma once
#include "draft/control/choice.h"
#include "engine/activity.h"
#include "engine/scheduler.h"
#include "engine/status.h"
#include "exec/executor.h"
#include "lockstep.h"
#include "tokenizer/tokenizer.h"

/* All are borrowed, and must outlive the engine. */
typedef struct {
    executor *ex;                    /* max_sequences <= max_step_logits <= max_step_rows */
    const struct exec_select *where; /* or NULL */
    const tokenizer *tok;
    drafter_list drafters;
    value metadata;
    ls_engine_info info; /* the engine reads `batch_tokens`, which is at most max_step_rows */
    size_t max_draft_tokens;
    bool fixed_draft_depth;
    uint64_t (*now_ns)(void *context);
    void (*on_closed)(void *context); /* or NULL; the last thing that ls_engine_close does */
    void *context;
    size_t max_checkpoints;            /* in all; their bytes are limited by the executor */
    tiers *tiers;                      /* or NULL */
    void (*on_emptied)(void *context); /* or NULL; `ex`, `drafters` and `tiers` are not needed */
    activity *activity;                /* the engine sets this in its own copy */
    /* These three may be NULL. The first is weight_watch_check; any thread. */
    error_code (*check_weights)(void *context, size_t *n_doubts, error_info *err);
    /* For slots' files. It may wait for the weights to be hashed; any thread. */
    error_code (*model_key)(void *context, tier_key *out, error_info *err);
    /* False while the tiers lack that key, and so cannot write. Engine thread. */
    bool (*prepare_disk)(void *context, bool waits);
    image_rows_options images; /* the engine sets all but the encoder in its own copy */
} engine_parts;

/* After a failure, `on_closed` is not called. */
MUST_USE error_code engine_create(const engine_parts *parts, ls_engine **out, error_info *err);
MUST_USE error_code engine_start_thread(ls_engine *engine, error_info *err);
/* For an engine without a thread. False if nothing can be done until a request is submitted,
 * read or cancelled. */
bool engine_step(ls_engine *engine);

/* Runs `command` on the engine's thread between two steps, and waits for it. An engine without a
 * thread runs it at once. */
void engine_run(ls_engine *engine, void (*command)(scheduler *s, void *context), void *context);

/* ls_submit, once the images are checked. The entries of a slot's file, which `is_restored`, come
 * without their images: such a request ends at the first one that is not cached. */
ls_status engine_submit(ls_engine *engine, const ls_request_options *options, bool is_restored,
                        ls_request **out, ls_error *error);

const engine_parts *engine_parts_of(const ls_engine *engine);
MUST_USE error_code engine_model_key(const ls_engine *engine, tier_key *out, error_info *err);

/* The next event of a request that has not ended. An engine without a thread steps until then. */
const ls_event *engine_await_event(ls_engine *engine, ls_request *request);
