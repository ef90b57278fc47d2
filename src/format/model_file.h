/* model_file.h: a model's metadata and tensors, in GGUF's terms whatever the files hold.
 *
 * A Hugging Face folder appears as the GGUF that `lockstep convert` would write from it, so nothing
 * above this module knows of safetensors. Once open, any number of threads may read it. */
#pragma once
#include "base/os.h"
#include "base/value.h"
#include "quant/weight_type.h"

typedef struct model_file model_file;
typedef struct hf_family hf_family;
/* The kinds of Hugging Face folder that can be read, one for each index; zeroed past the last. */
typedef hf_family hf_family_table(size_t index);

enum { TENSOR_MAX_DIMS = 4 };

typedef struct {
    const char *name; /* "blk.0.attn_q.weight" */
    weight_type type;
    size_t n_dims;
    size_t dims[TENSOR_MAX_DIMS]; /* the row length first; 1 past `n_dims` */
} tensor_info;

static inline size_t tensor_row_count(const tensor_info *tensor) {
    return tensor->dims[1] * tensor->dims[2] * tensor->dims[3];
}

/* `path` is a GGUF file, a part of a split one, or a Hugging Face folder. `quant` names a type or a
 * recipe ("Q8_0", "Q4_K_M") for matrices that are stored as floats; NULL keeps them as they are.
 * An error names the file and the cause. */
MUST_USE error_code model_file_open(const char *path, const char *quant, hf_family_table *families,
                                    model_file **out, error_info *err);
void model_file_close(model_file *file);
/* As `quant` above, right after opening, but a file that is quantised otherwise stays as it is. */
MUST_USE error_code model_file_quantise_floats(model_file *file, const char *quant,
                                               error_info *err);
/* Before any other thread reads it. `overrides` is as in ls_engine_options, and may be NULL. */
MUST_USE error_code model_file_override(model_file *file, const char *overrides, error_info *err);

const char *model_file_path(const model_file *file);
/* A dict from GGUF's keys ("general.architecture"). Its strings have a NUL byte after them. */
value model_file_metadata(const model_file *file);
/* The name of its type or recipe: "Q4_K_M", "BF16". */
const char *model_file_type_name(const model_file *file);

/* A file that holds some of the model's tensors. It stays open as long as the model. */
typedef struct model_source_file {
    const struct model_source_file *next;
    os_file *file;
    const char *path;
    os_file_stamp stamp; /* from before its first byte was read */
} model_source_file;

const model_source_file *model_file_sources(const model_file *file);
/* One whose stamp is no longer that; or NULL. */
const model_source_file *model_file_changed_source(const model_file *file);

size_t model_file_tensor_count(const model_file *file);
const tensor_info *model_file_tensor_at(const model_file *file, size_t index);
const tensor_info *model_file_find(const model_file *file, const char *name); /* or NULL */

/* A tensor can be mapped if its file holds it exactly as it is shown. */
bool model_file_can_map(const tensor_info *tensor);
MUST_USE error_code model_file_map(const tensor_info *tensor, os_mapping *out, error_info *err);

/* Writes rows [row_begin, row_end), encoded as `tensor->type`. Reads go around the process's
 * memory, so a caller that repacks weights holds them only once. NaN or infinity is ERROR_INPUT. */
MUST_USE error_code model_file_read_rows(const tensor_info *tensor, size_t row_begin,
                                         size_t row_end, void *out, error_info *err);

enum { MAX_LOOKUP_WIDTH = 1024 };

/* For a table that is never loaded or mapped. It is read as it is stored, whatever type it shows,
 * and its file is in use from this call on. */
void model_file_keep_on_disk(const tensor_info *table);
/* Writes these rows of such a table side by side, as floats. It never allocates. */
MUST_USE error_code model_file_look_up(const tensor_info *table, const size_t *rows, size_t n_rows,
                                       float *out, error_info *err);
