/* model_store.c: what the readers share while they fill in a model_file, and its release. */
#include "format/model_store.h"

#include "base/json.h"
#include "base/mem.h"

static const char WEB_PAGE[] = "this is a web page, not a model; the download failed";
static const char SERVER_ERROR[] =
    "this is a server's error message, not a model; the download failed";

static const struct {
    const char *start;
    const char *cause;
} IMPOSTORS[] = {
    {"version https://git-lfs", "this is a Git LFS pointer, not a model; run `git lfs pull`"},
    {"<!DOCTYPE", WEB_PAGE},
    {"<!doctype", WEB_PAGE},
    {"<html", WEB_PAGE},
    {"<HTML", WEB_PAGE},
    {"<?xml", WEB_PAGE},
    {"{\"error\"", SERVER_ERROR},
    {"Entry not found", SERVER_ERROR},
    {"Invalid username or password", SERVER_ERROR},
    {"Access to model", SERVER_ERROR},
};

static error_code refuse_impostor(const os_file *source, const char *path, error_info *err) {
    char start[64];
    const size_t n_bytes = size_min(sizeof start, os_file_size_bytes(source));
    TRY(os_file_read(source, 0, start, n_bytes, err));
    if (n_bytes == 0) {
        return error_set(err, ERROR_INPUT, "%s: the file is empty", path);
    }
    for (size_t i = 0; i < COUNT_OF(IMPOSTORS); i++) {
        if (str_starts_with(str_trim((str){start, n_bytes}), str_from(IMPOSTORS[i].start))) {
            return error_set(err, ERROR_INPUT, "%s: %s", path, IMPOSTORS[i].cause);
        }
    }
    return ERROR_NONE;
}

error_code model_store_open_source(model_file *file, const char *path, const os_file **out,
                                   error_info *err) {
    model_source_file *link = arena_alloc(file->mem, 1, sizeof *link);
    if (link == NULL || (link->path = arena_printf(file->mem, "%s", path)) == NULL) {
        return error_memory(err);
    }
    TRY(os_file_open(path, OS_FILE_READ, &link->file, err));
    link->stamp = os_file_stamp_of(link->file);
    link->next = file->sources;
    file->sources = link;
    TRY(refuse_impostor(link->file, path, err));
    *out = link->file;
    return ERROR_NONE;
}

error_code model_store_read_json(arena *mem, const char *path, value *out, error_info *err) {
    os_file *source = NULL;
    TRY(os_file_open(path, OS_FILE_READ, &source, err));
    const error_code code = refuse_impostor(source, path, err);
    os_file_close(source);
    return code == ERROR_NONE ? json_parse_file(mem, path, out, err) : code;
}

error_code model_store_add(model_file *file, const stored_tensor *tensor, error_info *err) {
    if (model_file_find(file, tensor->info.name) != NULL) {
        return error_set(err, ERROR_INPUT, "tensor %s appears twice", tensor->info.name);
    }
    if (file->n_tensors == file->capacity_tensors) {
        const size_t capacity = size_max(2 * file->capacity_tensors, 64);
        stored_tensor *grown = mem_resize(file->tensors, capacity, sizeof *grown);
        if (grown == NULL) {
            return error_memory(err);
        }
        file->tensors = grown;
        file->capacity_tensors = capacity;
    }
    value_set(file->mem, file->tensor_index, tensor->info.name,
              value_int((int64_t)file->n_tensors));
    file->tensors[file->n_tensors] = *tensor;
    file->tensors[file->n_tensors++].file = file;
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

error_code model_store_rename(model_file *file,
                              const char *(*rename)(void *context, const char *name), void *context,
                              error_info *err) {
    const size_t n_tensors = file->n_tensors;
    file->n_tensors = 0;
    file->tensor_index = value_dict_create(file->mem);
    for (size_t i = 0; i < n_tensors; i++) {
        stored_tensor tensor = file->tensors[i];
        tensor.info.name = rename(context, tensor.info.name);
        if (tensor.info.name != NULL) {
            TRY(model_store_add(file, &tensor, err));
        }
    }
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

error_code model_store_read_ids(model_file *file, stored_tensor *tensor, bool are_offsets,
                                error_info *err) {
    const size_t n_ids = tensor->info.dims[0] * tensor_row_count(&tensor->info);
    void *stored = arena_alloc(file->mem, n_ids, tensor->integer_bytes);
    float *ids = arena_alloc(file->mem, n_ids, sizeof *ids);
    if (stored == NULL || ids == NULL) {
        return error_memory(err);
    }
    TRY(os_file_read(tensor->source, tensor->offset_bytes, stored, n_ids * tensor->integer_bytes,
                     err));
    for (size_t i = 0; i < n_ids; i++) {
        const int64_t id = tensor->integer_bytes == sizeof(int64_t) ? ((const int64_t *)stored)[i]
                                                                    : ((const int32_t *)stored)[i];
        ids[i] = (float)((double)id + (are_offsets ? (double)i : 0));
    }
    tensor->computed = ids;
    tensor->integer_bytes = 0;
    return ERROR_NONE;
}

error_code model_store_measure(const tensor_info *tensor, uint64_t *n_bytes, error_info *err) {
    const uint64_t max_values = (uint64_t)1 << 48;
    uint64_t n_values = 1;
    for (size_t i = 0; i < TENSOR_MAX_DIMS; i++) {
        if (tensor->dims[i] == 0 || tensor->dims[i] > max_values / n_values) {
            return error_set(err, ERROR_INPUT, "tensor %s has an impossible dimension of %zu",
                             tensor->name, tensor->dims[i]);
        }
        n_values *= tensor->dims[i];
    }
    const weight_format *format = weight_format_of(tensor->type);
    if (tensor->dims[0] % format->block_values != 0) {
        return error_set(err, ERROR_INPUT,
                         "tensor %s has rows of %zu values, but %s comes in blocks of %zu",
                         tensor->name, tensor->dims[0], format->name, format->block_values);
    }
    *n_bytes = weight_row_bytes(tensor->type, n_values);
    return ERROR_NONE;
}

bool model_store_is_matrix(const tensor_info *tensor) {
    static const char *const endings[] = {"position_embd.weight",
                                          ".bias",
                                          "_conv_base",
                                          ".ssm_conv1d.weight",
                                          ".ssm_conv1d_q.weight",
                                          ".ssm_conv1d_k.weight",
                                          ".ssm_conv1d_v.weight",
                                          "hc_attn_fn.weight",
                                          "hc_ffn_fn.weight",
                                          "output_hc_fn.weight",
                                          ".ffn_gate_inp.weight",
                                          ".ffn_gate_inp_shexp.weight",
                                          "conf_proj.weight",
                                          ".ple_conv1d.weight",
                                          "_compressor_ape.weight",
                                          ".ffn_gate_tid2eid.weight",
                                          ".ssm_a",
                                          ".ssm_d",
                                          ".ssm_norm.weight"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (str_ends_with(str_from(tensor->name), str_from(endings[i]))) {
            return false;
        }
    }
    return tensor->n_dims > 1;
}

static void release_columns(const stored_tensor *t) {
    if (t->columns != NULL) {
        mem_free(t->columns->bytes);
    }
}

void model_file_close(model_file *file) {
    if (file == NULL) {
        return;
    }
    for (size_t i = 0; i < file->n_tensors; i++) {
        const stored_tensor *t = &file->tensors[i];
        release_columns(t);
        for (size_t part = 0; t->parts != NULL && part < t->info.dims[2]; part++) {
            release_columns(&t->parts[part]);
        }
    }
    for (const model_source_file *link = file->sources; link != NULL; link = link->next) {
        os_file_close(link->file);
    }
    os_monitor_destroy(file->monitor);
    mem_free(file->tensors);
    arena_destroy(file->mem);
    mem_free(file);
}
