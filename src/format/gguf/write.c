/* write.c: writes the header from memory, then streams the tensors in batches of rows. */
#include "format/gguf/write.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/fp.h"
#include "base/mem.h"
#include "base/pool.h"
#include "format/gguf/gguf.h"

enum { TASK_BYTES = 128 << 10, BATCH_TASKS = 128 };

/* llama.cpp refuses a key of another type than it expects. These differ from a value's usual one.
 */
static const struct {
    const char *key;
    gguf_type type;
} KEY_TYPES[] = {
    {"general.sampling.top_k", GGUF_I32},         {"general.sampling.penalty_last_n", GGUF_I32},
    {"general.sampling.mirostat", GGUF_I32},      {"tokenizer.ggml.token_type", GGUF_I32},
    {"tokenizer.ggml.scores", GGUF_F32},          {"tokenizer.ggml.suppress_tokens", GGUF_I32},
    {"qwen4exp.ple.layer_multipliers", GGUF_U64}, {"qwen4exp.ple.head_offsets", GGUF_U64},
    {"qwen4exp.ple.head_vocab_sizes", GGUF_U64},
};

static gguf_type usual_type(value v) {
    switch (v.kind) {
    case VALUE_BOOL:
        return GGUF_BOOL;
    case VALUE_INT:
        return v.integer >= 0 && v.integer <= UINT32_MAX ? GGUF_U32 : GGUF_I64;
    case VALUE_FLOAT:
        return GGUF_F32;
    default:
        return GGUF_STRING;
    }
}

/* For an array, the type of its items. */
static gguf_type type_of_key(const model_file *file, str key, value v) {
    const value read_as = value_get_str(file->key_types, key);
    if (read_as.kind == VALUE_INT) {
        return (gguf_type)read_as.integer;
    }
    for (size_t i = 0; i < COUNT_OF(KEY_TYPES); i++) {
        if (str_is(key, KEY_TYPES[i].key)) {
            return KEY_TYPES[i].type;
        }
    }
    return usual_type(v.kind == VALUE_LIST ? value_at(v, 0) : v);
}

static void put_number(strbuf *out, uint64_t bits, gguf_type type) {
    strbuf_add(out, (str){(const char *)&bits, gguf_type_bytes(type)});
}

static void put_string(strbuf *out, str s) {
    put_number(out, s.len, GGUF_U64);
    strbuf_add(out, s);
}

static void put_item(strbuf *out, value v, gguf_type type) {
    if (type == GGUF_STRING) {
        ASSERT(v.kind == VALUE_STRING);
        put_string(out, v.string);
        return;
    }
    double real = 0;
    uint64_t bits = 0;
    if (type == GGUF_F32 && value_to_double(v, &real)) {
        bits = fp_to_bits((float)real);
    } else if (type == GGUF_F64 && value_to_double(v, &real)) {
        memcpy(&bits, &real, sizeof bits);
    } else if (v.kind == VALUE_BIGINT) {
        bits = strtoull(v.string.ptr, NULL, 10);
    } else {
        bits = v.kind == VALUE_BOOL ? v.boolean : (uint64_t)v.integer;
    }
    put_number(out, bits, type);
}

static void put_key(strbuf *out, const model_file *file, str key, value v) {
    const gguf_type type = type_of_key(file, key, v);
    put_string(out, key);
    if (v.kind != VALUE_LIST) {
        put_number(out, type, GGUF_U32);
        put_item(out, v, type);
        return;
    }
    put_number(out, GGUF_ARRAY, GGUF_U32);
    put_number(out, type, GGUF_U32);
    put_number(out, value_count(v), GGUF_U64);
    for (size_t i = 0; i < value_count(v); i++) {
        put_item(out, value_at(v, i), type);
    }
}

/* Keys that describe the files that were read do not describe the one that is written. */
static bool is_written(value metadata, size_t index) {
    const str key = value_key_at(metadata, index).string;
    return value_is_set(value_at(metadata, index)) && !str_starts_with(key, STR("split.")) &&
           !str_is(key, "general.alignment");
}

static size_t tensor_bytes(const tensor_info *tensor) {
    return weight_row_bytes(tensor->type, tensor->dims[0]) * tensor_row_count(tensor);
}

static bool is_expert_table(const tensor_info *tensor) {
    return tensor->type == WEIGHT_F32 &&
           str_ends_with(str_from(tensor->name), STR(GGUF_EXPERT_TABLE));
}

static void make_integers(uint8_t *values, size_t n_bytes) {
    for (size_t at = 0; at < n_bytes; at += sizeof(float)) {
        float real = 0;
        memcpy(&real, values + at, sizeof real);
        const int32_t integer = real >= 0 && real < 0x1p31f ? (int32_t)real : -1;
        memcpy(values + at, &integer, sizeof integer);
    }
}

static void put_header(strbuf *out, const model_file *file) {
    size_t n_keys = 0;
    for (size_t i = 0; i < value_count(file->metadata); i++) {
        n_keys += is_written(file->metadata, i);
    }
    strbuf_add(out, STR(GGUF_MAGIC));
    put_number(out, GGUF_VERSION, GGUF_U32);
    put_number(out, file->n_tensors, GGUF_U64);
    put_number(out, n_keys, GGUF_U64);
    for (size_t i = 0; i < value_count(file->metadata); i++) {
        if (is_written(file->metadata, i)) {
            put_key(out, file, value_key_at(file->metadata, i).string, value_at(file->metadata, i));
        }
    }
    size_t offset_bytes = 0;
    for (size_t i = 0; i < file->n_tensors; i++) {
        const tensor_info *tensor = &file->tensors[i].info;
        put_string(out, str_from(tensor->name));
        put_number(out, tensor->n_dims, GGUF_U32);
        for (size_t dim = 0; dim < tensor->n_dims; dim++) {
            put_number(out, tensor->dims[dim], GGUF_U64);
        }
        put_number(out, is_expert_table(tensor) ? TENSOR_I32 : (size_t)tensor->type, GGUF_U32);
        put_number(out, offset_bytes, GGUF_U64);
        offset_bytes += size_round_up(tensor_bytes(tensor), GGUF_DEFAULT_ALIGNMENT);
    }
}

static error_code pad_after(os_file *out, size_t n_bytes, error_info *err) {
    static const char zeros[GGUF_DEFAULT_ALIGNMENT];
    return os_file_write(out, zeros, size_round_up(n_bytes, sizeof zeros) - n_bytes, err);
}

static error_code write_header(const model_file *file, os_file *out, error_info *err) {
    strbuf header = {0};
    put_header(&header, file);
    error_code code =
        header.failed ? error_memory(err) : os_file_write(out, header.ptr, header.len, err);
    if (code == ERROR_NONE) {
        code = pad_after(out, header.len, err);
    }
    strbuf_free(&header);
    return code;
}

typedef struct {
    const tensor_info *tensor;
    size_t row_bytes, task_rows;
    size_t row_begin, row_end;
    uint8_t *rows;
    error_code codes[BATCH_TASKS];
    error_info errors[BATCH_TASKS];
} batch;

static void read_task(void *context, size_t task, size_t thread) {
    (void)thread;
    batch *b = context;
    const size_t begin = b->row_begin + task * b->task_rows;
    b->codes[task] =
        model_file_read_rows(b->tensor, begin, size_min(begin + b->task_rows, b->row_end),
                             b->rows + task * b->task_rows * b->row_bytes, &b->errors[task]);
}

static error_code write_tensor(batch *b, pool *workers, os_file *out, error_info *err) {
    const size_t n_rows = tensor_row_count(b->tensor);
    b->row_bytes = weight_row_bytes(b->tensor->type, b->tensor->dims[0]);
    b->task_rows = size_div_up(TASK_BYTES, b->row_bytes);
    const size_t batch_rows = size_min(b->task_rows * BATCH_TASKS, n_rows);
    uint8_t *rows = mem_resize(b->rows, batch_rows, b->row_bytes);
    if (rows == NULL) {
        return error_memory(err);
    }
    b->rows = rows;
    for (b->row_begin = 0; b->row_begin < n_rows; b->row_begin = b->row_end) {
        b->row_end = size_min(b->row_begin + batch_rows, n_rows);
        const size_t n_tasks = size_div_up(b->row_end - b->row_begin, b->task_rows);
        pool_run(workers, n_tasks, read_task, b);
        for (size_t task = 0; task < n_tasks; task++) {
            if (b->codes[task] != ERROR_NONE) {
                *err = b->errors[task];
                return b->codes[task];
            }
        }
        if (is_expert_table(b->tensor)) {
            make_integers(rows, (b->row_end - b->row_begin) * b->row_bytes);
        }
        TRY(os_file_write(out, rows, (b->row_end - b->row_begin) * b->row_bytes, err));
    }
    return pad_after(out, tensor_bytes(b->tensor), err);
}

static error_code write_tensors(const model_file *file, os_file *out, size_t n_threads,
                                bool (*cancelled)(void), error_info *err) {
    batch *b = mem_alloc(1, sizeof *b);
    if (b == NULL) {
        return error_memory(err);
    }
    pool *workers = NULL;
    error_code code = pool_create(size_max(n_threads, 1), &workers, err);
    for (size_t i = 0; i < file->n_tensors && code == ERROR_NONE; i++) {
        b->tensor = &file->tensors[i].info;
        code = cancelled != NULL && cancelled()
                   ? error_set(err, ERROR_IO, "interrupted; nothing was written")
                   : write_tensor(b, workers, out, err);
    }
    pool_destroy(workers);
    mem_free(b->rows);
    mem_free(b);
    return code;
}

static error_code write_whole(const model_file *file, os_file *out, size_t n_threads,
                              bool (*cancelled)(void), error_info *err) {
    TRY(write_header(file, out, err));
    TRY(write_tensors(file, out, n_threads, cancelled, err));
    return os_file_sync(out, err);
}

error_code gguf_write(const model_file *file, const char *path, size_t n_threads,
                      bool (*cancelled)(void), error_info *err) {
    if (os_path_kind_of(path) != OS_PATH_MISSING && !os_path_is_regular(path)) {
        return error_set(err, ERROR_INPUT, "cannot replace %s: it is not a regular file", path);
    }
    strbuf temporary = {0};
    strbuf_printf(&temporary, "%s.partial-%08" PRIx32, path, (uint32_t)os_random_seed());
    os_file *out = NULL;
    error_code code = temporary.failed ? error_memory(err)
                                       : os_file_open(temporary.ptr, OS_FILE_CREATE, &out, err);
    if (code == ERROR_NONE) {
        code = write_whole(file, out, n_threads, cancelled, err);
        os_file_close(out);
        if (code == ERROR_NONE) {
            code = os_rename(temporary.ptr, path, err);
        }
        if (code != ERROR_NONE) {
            os_remove(temporary.ptr);
        }
    }
    strbuf_free(&temporary);
    return code;
}
