/* safetensors.h: the tensors of a Hugging Face folder, in one file or in shards with an index. */
#pragma once
#include "format/model_store.h"

/* A tensor as its file declares it. Nothing but the name has been checked. */
typedef struct {
    const char *name;
    value description;
    const os_file *source;
    uint64_t data_begin, data_bytes; /* of the whole file's data */
} safetensors_entry;

typedef error_code safetensors_visitor(void *context, const safetensors_entry *entry,
                                       error_info *err);

/* Visits each tensor of the folder at the model's path. Entries live in `scratch`, and their files
 * as long as the model. Errors, the visitor's too, get the name of the file. */
MUST_USE error_code safetensors_scan(model_file *file, arena *scratch, safetensors_visitor *visit,
                                     void *context, error_info *err);

/* Checks an entry's type, shape and place, and describes it under the entry's name. */
MUST_USE error_code safetensors_describe(const safetensors_entry *entry, stored_tensor *out,
                                         error_info *err);
/* The same, and it may be of F8_E4M3. */
MUST_USE error_code safetensors_describe_fp8(const safetensors_entry *entry, stored_tensor *out,
                                             error_info *err);
/* The same for floats, which may be a single one without dimensions, or integer exponents. */
MUST_USE error_code safetensors_describe_scales(const safetensors_entry *entry, stored_tensor *out,
                                                error_info *err);
/* The same for a tensor of bytes. Its types are left for the caller to set. */
MUST_USE error_code safetensors_describe_bytes(const safetensors_entry *entry, stored_tensor *out,
                                               error_info *err);
/* The same for a tensor of token ids, for model_store_read_ids. */
MUST_USE error_code safetensors_describe_ids(const safetensors_entry *entry, stored_tensor *out,
                                             error_info *err);
