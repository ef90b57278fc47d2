/* model_store.h: the inside of a model_file, which the GGUF and Hugging Face readers fill in:
 * metadata, and for each tensor where its bytes are and how they differ from what it shows. */
#pragma once
#include <stdatomic.h>

#include "base/os.h"
#include "format/model_file.h"

/* Files are little-endian, and are read without conversion. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a little-endian machine is needed");

typedef enum {
    LAYOUT_ROWS,
    LAYOUT_SPLIT_HEADS, /* each head's even rows are stored before its odd rows */
    LAYOUT_COLUMNS,     /* transposed */
    LAYOUT_STACKED,     /* each expert's matrix is a tensor of its own */
    LAYOUT_MXFP4_APART, /* exponents lie apart from the codes, which are in the values' order */
    LAYOUT_SHARDS,      /* each run of rows is a tensor of its own */
    LAYOUT_BESIDE,      /* each run of columns is */
} tensor_layout;

typedef enum { CHANGE_NONE, CHANGE_ADD_ONE, CHANGE_NEGATIVE_EXP } value_change;

/* Along one dimension, index i shows the stored index `sources[i]`. Zeroed, nothing moves. */
typedef struct {
    const uint32_t *sources;
    size_t n_stored;
} reordering;

/* A transposed tensor's bytes, kept from its first read until all its rows have been read.
 * Guarded by the file's monitor. */
typedef struct {
    uint8_t *bytes;
    size_t n_readers;
    size_t n_rows_read;
} column_cache;

typedef struct tensor_digest tensor_digest;
typedef struct fp8_matrix fp8_matrix;

typedef struct stored_tensor {
    tensor_info info; /* first, so that a tensor_info leads back here */
    weight_type stored_type;
    tensor_layout layout;
    size_t head_rows;      /* for LAYOUT_SPLIT_HEADS */
    column_cache *columns; /* for LAYOUT_COLUMNS */
    /* For that too, or NULL. The file has it in these blocks, which are read as its stored F32. */
    const weight_format *blocks;
    const os_file *source;
    uint64_t offset_bytes;
    const void *computed; /* the bytes, when no file holds them */
    const fp8_matrix
        *fp8; /* or NULL; the file has these values, which are read as its stored BF16 */
    reordering row_order, column_order;
    value_change change;
    struct stored_tensor *parts;  /* for LAYOUT_STACKED: [dims[2]] */
    struct stored_tensor *shards; /* for LAYOUT_SHARDS and LAYOUT_BESIDE */
    size_t n_shards;
    size_t first_row;                /* of one of LAYOUT_SHARDS, in the whole */
    const os_file *exponents_source; /* for LAYOUT_MXFP4_APART */
    uint64_t exponents_offset_bytes;
    size_t integer_bytes;   /* of each value, until a tensor of integers has been read */
    const model_file *file; /* set when it is added */
    tensor_digest *digest;  /* while a model_digest follows the file */
} stored_tensor;

/* Those of LAYOUT_SHARDS, or else the tensor itself. */
static inline const stored_tensor *model_store_shards(const stored_tensor *t, size_t *n_shards) {
    *n_shards = t->layout == LAYOUT_SHARDS ? t->n_shards : 1;
    return t->layout == LAYOUT_SHARDS ? t->shards : t;
}

struct model_file {
    arena *mem;
    const char *path;
    const char *type_name;
    value metadata;
    value key_types;    /* for keys read from a GGUF: the gguf_type of the value or its items */
    value tensor_index; /* from name to position */
    stored_tensor *tensors;
    size_t n_tensors;
    size_t capacity_tensors;
    const model_source_file *sources;
    os_monitor *monitor;
};

/* One without keys or tensors, for a reader to fill in. */
MUST_USE error_code model_store_create(const char *path, model_file **out, error_info *err);
/* Opens a file that stays open as long as the model. What a failed download leaves in place of a
 * model is refused here. Errors name the path. */
MUST_USE error_code model_store_open_source(model_file *file, const char *path, const os_file **out,
                                            error_info *err);
/* As json_parse_file, and it names what a failed download left. */
MUST_USE error_code model_store_read_json(arena *mem, const char *path, value *out,
                                          error_info *err);
/* Copies `tensor`, whose name must live as long as the model. */
MUST_USE error_code model_store_add(model_file *file, const stored_tensor *tensor, error_info *err);
/* Gives each tensor the name that `rename` returns, and drops it for NULL. */
MUST_USE error_code model_store_rename(model_file *file,
                                       const char *(*rename)(void *context, const char *name),
                                       void *context, error_info *err);
/* Reads a tensor of token ids, which then shows them as F32, where they are exact. With
 * `are_offsets`, each is stored less its own index. */
MUST_USE error_code model_store_read_ids(model_file *file, stored_tensor *tensor, bool are_offsets,
                                         error_info *err);
/* The size of a tensor whose shape is not yet trusted; an error if it is empty or absurd. */
MUST_USE error_code model_store_measure(const tensor_info *tensor, uint64_t *n_bytes,
                                        error_info *err);
/* Whether a tensor may have a narrow type. The others are small, and are kept as F32. */
bool model_store_is_matrix(const tensor_info *tensor);

/* As model_file_read_rows, but the digest does not hear of it. */
MUST_USE error_code model_store_read_rows(const stored_tensor *t, size_t begin, size_t end,
                                          void *out, error_info *err);
/* The tensor in the type that its file has. */
stored_tensor model_store_as_stored(const stored_tensor *t);
/* These tell the digest, if there is one. The second returns its flag for os_file_map, or NULL. */
void model_digest_add_rows(const stored_tensor *t, size_t begin, size_t end, const uint8_t *rows);
atomic_bool *model_digest_add_mapping(const stored_tensor *t);
void model_digest_add_table(const stored_tensor *t);
