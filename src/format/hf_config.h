/* hf_config.h: config.json and generation_config.json, as GGUF metadata. */
#pragma once
#include "format/hf_family.h"

/* What reading the tensors needs to know. */
typedef struct {
    const hf_family *family;
    size_t head_width;
    bool is_tied;
} hf_model;

/* Adds the architecture's keys, and the tensor `rope_freqs` where the scaling calls for it. */
MUST_USE error_code hf_config_import(model_file *file, value config, hf_model *out,
                                     error_info *err);
/* Adds the `general.sampling.*` keys. Settings of the wrong type are passed over. */
void hf_config_import_sampling(model_file *file, value generation_config);
