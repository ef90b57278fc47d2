/* tokenizer_pipeline.h: recognises tokenizer.json's normalizer, pre-tokenizer and model. */
#pragma once
#include "base/error.h"
#include "base/value.h"

enum { HF_MAX_STEPS = 8 };

typedef struct {
    value at[HF_MAX_STEPS];
    size_t n_steps;
} hf_steps;

/* Appends `step`, or the steps that a Sequence holds under `list_key`. */
MUST_USE error_code hf_steps_flatten(value step, const char *list_key, hf_steps *out,
                                     error_info *err);

static inline bool hf_step_is(value step, const char *type) {
    return value_is_text(value_get(step, "type"), type);
}

static inline bool hf_flag(value object, const char *key, bool otherwise) {
    const value flag = value_get(object, key);
    return flag.kind == VALUE_BOOL ? flag.boolean : otherwise;
}

typedef struct {
    bool byte_level;      /* otherwise SentencePiece's style */
    bool splits_at_space; /* in SentencePiece's style: no merge crosses the start of a space */
} hf_pipeline;

/* Sets the keys that say how text is prepared. A pipeline that we would not reproduce is an error.
 */
MUST_USE error_code hf_pipeline_import(arena *mem, value tokenizer_json, value metadata,
                                       hf_pipeline *out, error_info *err);
