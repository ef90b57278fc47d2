/* config.h: config.json and generation_config.json, as GGUF metadata. */
#pragma once
#include "format/hf/family.h"
#include "format/hf/fp8.h"

/* What reading the tensors needs to know. */
typedef struct {
    const hf_family *family;
    value config; /* the language model's settings, with the family's defaults */
    bool is_tied;
    size_t head_width;
    size_t n_experts;
    struct {
        size_t n_heads;
        size_t key_width, value_width; /* without the part of a key that RoPE turns */
    } latent;
    struct {
        size_t n_key_heads, n_value_heads;
        size_t key_width, value_width;
    } delta_net;
    hf_fp8 fp8;
} hf_model;

/* Adds the architecture's keys, and the tensor `rope_freqs` where the scaling calls for it. */
MUST_USE error_code hf_config_import(model_file *file, hf_family_table *families, value config,
                                     hf_model *out, error_info *err);
/* Adds the `general.sampling.*` keys. */
MUST_USE error_code hf_config_import_sampling(model_file *file, value generation_config,
                                              error_info *err);
