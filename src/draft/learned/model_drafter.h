/* model_drafter.h: the drafter for every kind of draft model, on an executor of its own. */
#pragma once
#include "draft/drafter.h"
#include "model/drafters/draft_model.h"

typedef struct {
    const draft_model *dm;
    exec_limits target;    /* the limits of the target's executor */
    size_t n_vocab;        /* the target's */
    size_t context_tokens; /* the most that it looks back on; 0 for all */
} model_drafter_options;

/* "draft-dflash". */
const char *model_drafter_name(draft_model_kind kind);

/* The limits of its executor, which keeps checkpoints of `one_checkpoint_bytes`. */
exec_limits model_drafter_limits(const model_drafter_options *options, size_t one_checkpoint_bytes);
/* What it takes beside its executor. */
size_t model_drafter_bytes(const model_drafter_options *options);

/* `ex` runs the draft model's program within those limits. It and the draft model are borrowed. */
MUST_USE error_code model_drafter_create(const model_drafter_options *options, executor *ex,
                                         drafter **out, error_info *err);
