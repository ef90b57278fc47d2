/* learned.h: an engine's learned drafter, from its options through the memory plan to its executor.
 * Every function does nothing where no network was chosen. */
#pragma once
#include "draft/control/choice.h"
#include "draft/learned/model_drafter.h"
#include "exec/select.h"
#include "format/model_digest.h"

/* Starts as {0}. */
typedef struct {
    const draft_model *net; /* or NULL */
    size_t n_vocab;
    size_t context_tokens;
    executor *ex;
} learned_drafter;

/* Opens the network that the options ask for, which changes the model's program. */
MUST_USE error_code learned_open(const ls_engine_options *options, const drafter_choice *choice,
                                 model *m, learned_drafter *out, error_info *err);
/* Adds the network to what is to be placed. */
void learned_place(const learned_drafter *d, placement_request *request);
/* Sets `memory->companion_bytes`, for a target with these limits. */
MUST_USE error_code learned_measure(const learned_drafter *d, const exec_select *where,
                                    const exec_limits *limits, exec_memory *memory,
                                    error_info *err);
/* Loads it beside `target`. `*out` may stay NULL. */
MUST_USE error_code learned_load(learned_drafter *d, const exec_select *where, executor *target,
                                 drafter **out, error_info *err);
/* NULL unless the network has files apart from the target's. */
const model_file *learned_own_file(const learned_drafter *d, const model *target);
/* Gives the target's features their key. `own` is the digest of that file, or NULL. */
MUST_USE error_code learned_name_features(const learned_drafter *d, const model_digest *own,
                                          executor *target, error_info *err);
/* After its drafter, and before the target's executor. */
void learned_unload(learned_drafter *d);
