/* safetensors.c: a file is the length of a JSON header, the header, and then the data. */
#include "format/hf/safetensors.h"

#include <inttypes.h>

#include "base/json.h"

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; /* the format's own limit */

static const weight_type DTYPES[] = {WEIGHT_F32, WEIGHT_F16, WEIGHT_BF16};

typedef struct {
    model_file *file;
    arena *scratch;
    safetensors_visitor *visit;
    void *context;
} scan;

static bool to_size(value v, size_t *out) {
    *out = v.kind == VALUE_INT && v.integer >= 0 ? (size_t)v.integer : SIZE_MAX;
    return *out != SIZE_MAX;
}

static error_code describe_type(const safetensors_entry *entry, weight_type *out, error_info *err) {
    const value dtype = value_get(entry->description, "dtype");
    for (size_t i = 0; i < COUNT_OF(DTYPES); i++) {
        if (value_is_text(dtype, weight_format_of(DTYPES[i])->name)) {
            *out = DTYPES[i];
            return ERROR_NONE;
        }
    }
    return error_set(
        err, ERROR_UNSUPPORTED,
        "tensor %.100s: %.32s is not supported; download the model in BF16, or as a GGUF",
        entry->name, dtype.kind == VALUE_STRING ? dtype.string.ptr : "a missing dtype");
}

/* A tensor of integers, of `integer_bytes` each, is measured as one of F32. */
static error_code describe(const safetensors_entry *entry, weight_type type, size_t integer_bytes,
                           bool may_be_scalar, stored_tensor *out, error_info *err) {
    const value shape = value_get(entry->description, "shape");
    const value offsets = value_get(entry->description, "data_offsets");
    tensor_info info = {entry->name, type, .n_dims = value_count(shape), .dims = {1, 1, 1, 1}};
    size_t begin = 0;
    size_t end = 0;
    bool valid = (info.n_dims >= 1 || (may_be_scalar && shape.kind == VALUE_LIST)) &&
                 info.n_dims <= TENSOR_MAX_DIMS && to_size(value_at(offsets, 0), &begin) &&
                 to_size(value_at(offsets, 1), &end);
    for (size_t i = 0; valid && i < info.n_dims; i++) {
        valid = to_size(value_at(shape, info.n_dims - 1 - i), &info.dims[i]);
    }
    if (!valid) {
        return error_set(err, ERROR_INPUT, "tensor %.100s has no valid shape and data_offsets",
                         entry->name);
    }
    uint64_t n_bytes = 0;
    TRY(model_store_measure(&info, &n_bytes, err));
    n_bytes = integer_bytes > 0 ? n_bytes / sizeof(float) * integer_bytes : n_bytes;
    if (end < begin || end - begin != n_bytes) {
        return error_set(err, ERROR_INPUT,
                         "tensor %.100s needs %" PRIu64 " bytes, but has those from %zu to %zu",
                         entry->name, n_bytes, begin, end);
    }
    if (end > entry->data_bytes) {
        return error_set(err, ERROR_INPUT,
                         "tensor %.100s lies past the end of the file's %" PRIu64
                         " bytes; the download is incomplete",
                         entry->name, entry->data_begin + entry->data_bytes);
    }
    *out = (stored_tensor){info, info.type, .source = entry->source,
                           .offset_bytes = entry->data_begin + begin};
    return ERROR_NONE;
}

error_code safetensors_describe(const safetensors_entry *entry, stored_tensor *out,
                                error_info *err) {
    weight_type type = WEIGHT_F32;
    TRY(describe_type(entry, &type, err));
    return describe(entry, type, 0, false, out, err);
}

error_code safetensors_describe_fp8(const safetensors_entry *entry, stored_tensor *out,
                                    error_info *err) {
    return value_is_text(value_get(entry->description, "dtype"), "F8_E4M3")
               ? describe(entry, WEIGHT_F8_E4M3, 0, false, out, err)
               : safetensors_describe(entry, out, err);
}

static bool holds_bytes(const safetensors_entry *entry) {
    const value dtype = value_get(entry->description, "dtype");
    return value_is_text(dtype, "U8") || value_is_text(dtype, "I8") ||
           value_is_text(dtype, "F8_E8M0");
}

error_code safetensors_describe_scales(const safetensors_entry *entry, stored_tensor *out,
                                       error_info *err) {
    if (value_is_text(value_get(entry->description, "dtype"), "F8_E8M0")) {
        TRY(describe(entry, WEIGHT_F32, 1, true, out, err));
        out->integer_bytes = 1;
        return ERROR_NONE;
    }
    weight_type type = WEIGHT_F32;
    TRY(describe_type(entry, &type, err));
    return describe(entry, type, 0, true, out, err);
}

error_code safetensors_describe_bytes(const safetensors_entry *entry, stored_tensor *out,
                                      error_info *err) {
    if (!holds_bytes(entry)) {
        return error_set(err, ERROR_UNSUPPORTED, "tensor %.100s is not of U8", entry->name);
    }
    return describe(entry, WEIGHT_F32, 1, false, out, err);
}

error_code safetensors_describe_ids(const safetensors_entry *entry, stored_tensor *out,
                                    error_info *err) {
    const value dtype = value_get(entry->description, "dtype");
    if (!value_is_text(dtype, "I64") && !value_is_text(dtype, "I32")) {
        return error_set(err, ERROR_UNSUPPORTED, "tensor %.100s is not of I64 or I32", entry->name);
    }
    const size_t integer_bytes = value_is_text(dtype, "I64") ? sizeof(int64_t) : sizeof(int32_t);
    TRY(describe(entry, WEIGHT_F32, integer_bytes, false, out, err));
    out->integer_bytes = integer_bytes;
    return ERROR_NONE;
}

static error_code scan_source(const scan *s, const os_file *source, error_info *err) {
    const uint64_t size_bytes = os_file_size_bytes(source);
    uint64_t header_bytes = UINT64_MAX;
    if (size_bytes >= sizeof header_bytes) {
        TRY(os_file_read(source, 0, &header_bytes, sizeof header_bytes, err));
    }
    if (header_bytes > MAX_HEADER_BYTES) {
        return error_set(err, ERROR_INPUT, "this is not a safetensors file");
    }
    const uint64_t data_begin = sizeof header_bytes + header_bytes;
    if (data_begin > size_bytes) {
        return error_set(err, ERROR_INPUT,
                         "the file ends inside its header, after %" PRIu64
                         " bytes; the download is incomplete",
                         size_bytes);
    }
    char *text = arena_alloc(s->scratch, header_bytes, 1);
    if (text == NULL) {
        return error_memory(err);
    }
    value header;
    TRY(os_file_read(source, sizeof header_bytes, text, header_bytes, err));
    TRY(json_parse(s->scratch, (str){text, header_bytes}, &header, err));
    if (header.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "the header is %s, not an object",
                         value_kind_name(header));
    }
    for (size_t i = 0; i < value_count(header); i++) {
        const safetensors_entry entry = {value_key_at(header, i).string.ptr, value_at(header, i),
                                         source, data_begin, size_bytes - data_begin};
        if (strcmp(entry.name, "__metadata__") != 0) {
            TRY(s->visit(s->context, &entry, err));
        }
    }
    return ERROR_NONE;
}

static error_code scan_file(const scan *s, const char *path, error_info *err) {
    const os_file *source = NULL;
    TRY(model_store_open_source(s->file, path, &source, err));
    const error_code code = scan_source(s, source, err);
    return code == ERROR_NONE ? ERROR_NONE : error_wrap(err, code, "%s", path);
}

static error_code scan_shards(const scan *s, const char *index_path, error_info *err) {
    value index;
    TRY(model_store_read_json(s->scratch, index_path, &index, err));
    const value shard_names = value_get(index, "weight_map");
    if (shard_names.kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "%s: weight_map is missing", index_path);
    }
    const value seen = value_dict_create(s->scratch);
    for (size_t i = 0; i < value_count(shard_names); i++) {
        const value name = value_at(shard_names, i);
        if (name.kind != VALUE_STRING || strchr(name.string.ptr, '/') != NULL) {
            return error_set(err, ERROR_INPUT, "%s: tensor %.100s is not in a file of this folder",
                             index_path, value_key_at(shard_names, i).string.ptr);
        }
        if (value_is_set(value_get_str(seen, name.string))) {
            continue;
        }
        value_set_str(s->scratch, seen, name.string, value_bool(true));
        const char *path = arena_printf(s->scratch, "%s/%s", s->file->path, name.string.ptr);
        if (arena_failed(s->scratch)) {
            return error_memory(err);
        }
        if (os_path_kind_of(path) == OS_PATH_MISSING) {
            return error_set(err, ERROR_NOT_FOUND, "%s: this shard is missing", path);
        }
        TRY(scan_file(s, path, err));
    }
    return ERROR_NONE;
}

error_code safetensors_scan(model_file *file, arena *scratch, safetensors_visitor *visit,
                            void *context, error_info *err) {
    const scan s = {file, scratch, visit, context};
    const char *single = arena_printf(scratch, "%s/model.safetensors", file->path);
    const char *index = arena_printf(scratch, "%s/model.safetensors.index.json", file->path);
    if (single == NULL || index == NULL) {
        return error_memory(err);
    }
    if (os_path_kind_of(single) != OS_PATH_MISSING) {
        return scan_file(&s, single, err);
    }
    if (os_path_kind_of(index) != OS_PATH_MISSING) {
        return scan_shards(&s, index, err);
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "%s: the folder has no model.safetensors and no model.safetensors.index.json",
                     file->path);
}
