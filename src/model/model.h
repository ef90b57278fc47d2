/* model.h: a model file, read by its family into a program. Immutable once open. */
#pragma once
#include "program/program.h"

typedef struct model model;
typedef struct decoder_outline decoder_outline;

typedef struct {
    const char *architecture;
    size_t n_vocab;
    size_t n_embd;
    size_t n_layers;
    size_t trained_tokens; /* the context length that it was trained for */
    size_t max_tokens;     /* past this it has no positions; SIZE_MAX with RoPE */
    uint64_t n_parameters;
    uint64_t weights_bytes;
    const decoder_outline *outline; /* what a drafter taps and borrows */
} model_facts;

/* `path` and `quant` are as for model_file_open. An error names the file and the cause. */
MUST_USE error_code model_open(const char *path, const char *quant, model **out, error_info *err);
/* With `overrides` as for model_file_override. */
MUST_USE error_code model_open_overridden(const char *path, const char *quant,
                                          const char *overrides, model **out, error_info *err);
void model_close(model *m);
/* Only the file: model_file_open, with all families. */
MUST_USE error_code model_open_file(const char *path, const char *quant, model_file **out,
                                    error_info *err);
/* Whether the general.architecture of `metadata` is one that runs. */
MUST_USE error_code model_check_architecture(value metadata, bool may_be_drafter, error_info *err);

const model_file *model_source(const model *m);
const model_facts *model_facts_of(const model *m);
const program *model_program(const model *m);
