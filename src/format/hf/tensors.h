/* tensors.h: a folder's tensors, under GGUF's names and in GGUF's order. Nothing is read here:
 * each tensor only records how its bytes differ from what it shows. */
#pragma once
#include "format/hf/config.h"
#include "format/hf/safetensors.h"

/* Stored tensors that become one. Those that have not been seen are zeroed. */
typedef struct {
    stored_tensor *items;
    size_t count;        /* that have been seen */
    stored_tensor first; /* of those */
} hf_parts;

typedef struct {
    model_file *file;
    hf_model model;
    stored_tensor tied_head; /* a head that was stored although the settings tie it, if any */
    size_t n_mtp_blocks;
    bool mtp_is_broken;
    error_info mtp_fault;
    hf_parts table_shards, mtp_halves;
} hf_tensors;

MUST_USE error_code hf_tensors_read(hf_tensors *all, arena *scratch, error_info *err);

/* The rest is for the functions that handle each hf_role. */

/* One stored tensor, which becomes one or two of the model's, or a part of one. */
typedef struct {
    hf_tensors *all;
    hf_role role;
    str layer;             /* its number; empty outside the layers */
    const char *gguf_name; /* whole, but for the layer's prefix; may be NULL, see hf_role */
    size_t expert;
    stored_tensor tensor; /* as stored, and under its stored name */
} hf_source;

/* NULL without memory. */
const char *hf_source_full_name(const hf_source *s, const char *gguf_name);
MUST_USE error_code hf_source_add(const hf_source *s, const char *gguf_name, stored_tensor tensor,
                                  error_info *err);
MUST_USE error_code hf_source_misshapen(const hf_source *s, error_info *err);
/* Makes dimension `dim` of `t` show `n_shown` of its indices, which the caller fills in.
 * NULL without memory. */
uint32_t *hf_source_reorder(const hf_source *s, stored_tensor *t, size_t dim, size_t n_shown);
/* Swaps the dimensions of a matrix. */
MUST_USE error_code hf_source_transpose(const hf_source *s, stored_tensor *t, error_info *err);

MUST_USE error_code hf_delta_net_add(const hf_source *s, error_info *err);
MUST_USE error_code hf_mamba_add(const hf_source *s, error_info *err);
MUST_USE error_code hf_experts_add(const hf_source *s, error_info *err);
MUST_USE error_code hf_streams_add(const hf_source *s, error_info *err);
MUST_USE error_code hf_streams_add_key(const hf_source *s, const safetensors_entry *entry,
                                       error_info *err);
/* Joins the n-gram table's shards, if there are any. */
MUST_USE error_code hf_streams_finish(hf_tensors *all, error_info *err);
/* The number of the block that the model's MTP layer `index` becomes; empty without memory. */
str hf_mtp_block(hf_tensors *all, size_t index);
/* Counts those blocks in the metadata, or drops them if one of their tensors was faulty. */
MUST_USE error_code hf_mtp_finish(hf_tensors *all, error_info *err);
/* Qwen's and Nemotron's, after "mtp.", and DeepSeek's, after the number of a layer. */
extern const hf_names HF_MTP_NAMES, HF_MTP_PART_NAMES, HF_MTP_LAYER_NAMES;

/* Fails if a tensor that comes in parts lacks one. */
MUST_USE error_code hf_experts_check(const model_file *file, error_info *err);
