/* model_internal.h: what an open model holds, for the files that open it and its drafter. */
#pragma once
#include "model/model.h"

struct model {
    arena *mem; /* holds the model itself, and its draft model */
    model_file *file;
    model_facts facts;
    program prog;
    /* A drafter is a model of its own, or has a file, or is in this model's. */
    model *standalone_draft;
    model_file *draft_file;
};

/* Takes `file`, also on failure. */
MUST_USE error_code model_from_file(model_file *file, model **out, error_info *err);
/* Whether the file holds a drafter that is no model of its own. */
bool draft_model_needs_target(const model_file *file);
/* Whether this value of general.architecture is one that only drafters have. */
bool draft_model_has_architecture(value name);
