/* read.c: reads GGUF headers. Files are untrusted: every count is checked against the bytes
 * that remain before anything is allocated for it. */
#include <inttypes.h>

#include "base/fp.h"
#include "format/gguf/gguf.h"
#include "format/gguf/refusals.h"

enum { MAX_PARTS = 99999, MAX_ALIGNMENT = 1 << 20 };

/* One file's keys. Those of a split model's first part are the model's. */
typedef struct {
    value metadata;
    value types;
} key_set;

typedef struct {
    model_file *file;
    const os_file *source;
    uint64_t size_bytes;
    uint64_t position;
    uint64_t buffer_begin, buffer_end; /* the range of the file that `buffer` holds */
    uint8_t buffer[32 << 10];
} cursor;

static uint64_t remaining_bytes(const cursor *c) {
    return c->size_bytes - c->position;
}

static error_code take(cursor *c, void *out, size_t n_bytes, error_info *err) {
    if (n_bytes > remaining_bytes(c)) {
        return error_set(err, ERROR_INPUT,
                         "the file ends inside its header, after %" PRIu64
                         " bytes; the download is incomplete",
                         c->size_bytes);
    }
    if (n_bytes > sizeof c->buffer) {
        TRY(os_file_read(c->source, c->position, out, n_bytes, err));
    } else {
        if (c->position + n_bytes > c->buffer_end) {
            const size_t n_buffered = size_min(sizeof c->buffer, remaining_bytes(c));
            TRY(os_file_read(c->source, c->position, c->buffer, n_buffered, err));
            c->buffer_begin = c->position;
            c->buffer_end = c->position + n_buffered;
        }
        memcpy(out, c->buffer + (c->position - c->buffer_begin), n_bytes);
    }
    c->position += n_bytes;
    return ERROR_NONE;
}

/* A count of things that each take at least `item_bytes`. */
static error_code take_count(cursor *c, size_t item_bytes, const char *things, uint64_t *count,
                             error_info *err) {
    TRY(take(c, count, sizeof *count, err));
    if (*count > remaining_bytes(c) / item_bytes) {
        return error_set(err, ERROR_INPUT,
                         "%" PRIu64 " %s do not fit in the remaining %" PRIu64
                         " bytes; the file is incomplete or damaged",
                         *count, things, remaining_bytes(c));
    }
    return ERROR_NONE;
}

static error_code take_string(cursor *c, str *out, error_info *err) {
    uint64_t len = 0;
    TRY(take_count(c, 1, "bytes of text", &len, err));
    char *text = arena_alloc(c->file->mem, len + 1, 1);
    if (text == NULL) {
        return error_memory(err);
    }
    *out = (str){text, len};
    return take(c, text, len, err);
}

static error_code take_type(cursor *c, gguf_type *out, error_info *err) {
    uint32_t id = 0;
    TRY(take(c, &id, sizeof id, err));
    if (id >= GGUF_TYPE_COUNT) {
        return error_set(err, ERROR_INPUT, "unknown value type %" PRIu32, id);
    }
    *out = (gguf_type)id;
    return ERROR_NONE;
}

static value number_from(arena *mem, gguf_type type, uint64_t bits) {
    switch (type) {
    case GGUF_I8:
    case GGUF_I16:
    case GGUF_I32:
    case GGUF_I64: {
        const uint64_t sign = (uint64_t)1 << (8 * gguf_type_bytes(type) - 1);
        return value_int((int64_t)((bits ^ sign) - sign));
    }
    case GGUF_F32:
        return value_float(fp_from_bits((uint32_t)bits));
    case GGUF_F64: {
        double real;
        memcpy(&real, &bits, sizeof real);
        return value_float(real);
    }
    case GGUF_BOOL:
        return value_bool(bits != 0);
    default:
        if (bits <= INT64_MAX) {
            return value_int((int64_t)bits);
        }
        const char *digits = arena_printf(mem, "%" PRIu64, bits);
        return digits != NULL ? (value){.kind = VALUE_BIGINT, .string = str_from(digits)}
                              : value_null();
    }
}

static error_code take_item(cursor *c, gguf_type type, value *out, error_info *err) {
    if (type == GGUF_STRING) {
        *out = value_str(STR(""));
        return take_string(c, &out->string, err);
    }
    uint64_t bits = 0;
    TRY(take(c, &bits, gguf_type_bytes(type), err));
    *out = number_from(c->file->mem, type, bits);
    return ERROR_NONE;
}

/* For an array, `type` becomes that of its items. */
static error_code take_value(cursor *c, gguf_type *type, value *out, error_info *err) {
    TRY(take_type(c, type, err));
    if (*type != GGUF_ARRAY) {
        return take_item(c, *type, out, err);
    }
    TRY(take_type(c, type, err));
    if (*type == GGUF_ARRAY) {
        return error_set(err, ERROR_UNSUPPORTED, "an array of arrays is not supported");
    }
    uint64_t n_items = 0;
    TRY(take_count(c, gguf_type_bytes(*type), "items", &n_items, err));
    arena *mem = c->file->mem;
    *out = value_list_create(mem);
    for (uint64_t i = 0; i < n_items && !arena_failed(mem); i++) {
        value item;
        TRY(take_item(c, *type, &item, err));
        value_push(mem, *out, item);
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

static error_code take_key(cursor *c, key_set keys, error_info *err) {
    str key;
    TRY(take_string(c, &key, err));
    if (value_is_set(value_get_str(keys.metadata, key))) {
        return error_set(err, ERROR_INPUT, "key %.100s appears twice", key.ptr);
    }
    gguf_type type = GGUF_U8;
    value item;
    const error_code code = take_value(c, &type, &item, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "key %.100s", key.ptr);
    }
    value_set_str(c->file->mem, keys.metadata, key, item);
    value_set_str(c->file->mem, keys.types, key, value_int(type));
    return arena_failed(c->file->mem) ? error_memory(err) : ERROR_NONE;
}

static error_code take_version(cursor *c, error_info *err) {
    char magic[sizeof GGUF_MAGIC - 1];
    TRY(take(c, magic, sizeof magic, err));
    if (memcmp(magic, GGUF_MAGIC, sizeof magic) != 0) {
        const str path = str_from(c->file->path);
        const bool in_folder =
            str_ends_with(path, STR(".safetensors")) || str_ends_with(path, STR(".json"));
        return error_set(err, ERROR_INPUT, "this is not a GGUF file%s",
                         in_folder ? "; for a Hugging Face model, give its folder" : "");
    }
    uint32_t version = 0;
    TRY(take(c, &version, sizeof version, err));
    if (version != 0 && version << 8 == 0) {
        return error_set(err, ERROR_UNSUPPORTED, "big-endian GGUF is not supported");
    }
    if (version != 2 && version != GGUF_VERSION) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "GGUF version %" PRIu32 " is not supported, only 2 and 3", version);
    }
    return ERROR_NONE;
}

/* The size of a value in one of the few tensors that hold ids; 0 for any other. */
static size_t integer_bytes_of(str name, uint32_t type) {
    const bool holds_ids = str_is(name, "d2t") || str_ends_with(name, STR(GGUF_EXPERT_TABLE)) ||
                           str_find(name, STR("_ordering"), 0) != SIZE_MAX;
    if (!holds_ids || (type != TENSOR_I32 && type != TENSOR_I64)) {
        return 0;
    }
    return type == TENSOR_I32 ? sizeof(int32_t) : sizeof(int64_t);
}

static error_code take_tensor(cursor *c, error_info *err) {
    stored_tensor t = {.info.dims = {1, 1, 1, 1}, .source = c->source};
    str name;
    uint32_t n_dims = 0;
    TRY(take_string(c, &name, err));
    TRY(take(c, &n_dims, sizeof n_dims, err));
    if (n_dims == 0 || n_dims > TENSOR_MAX_DIMS) {
        return error_set(err, ERROR_INPUT, "tensor %.100s has %" PRIu32 " dimensions", name.ptr,
                         n_dims);
    }
    _Static_assert(sizeof *t.info.dims == sizeof(uint64_t), "dimensions are read in place");
    uint32_t type = 0;
    TRY(take(c, t.info.dims, n_dims * sizeof *t.info.dims, err));
    TRY(take(c, &type, sizeof type, err));
    TRY(take(c, &t.offset_bytes, sizeof t.offset_bytes, err));
    t.integer_bytes = integer_bytes_of(name, type);
    type = t.integer_bytes > 0 ? WEIGHT_F32 : type;
    TRY(gguf_check_type(name.ptr, type, err));
    t.info.name = name.ptr;
    t.info.n_dims = n_dims;
    t.info.type = t.stored_type = (weight_type)type;
    return model_store_add(c->file, &t, err);
}

static int64_t integer_or(value metadata, const char *key, int64_t fallback) {
    const value v = value_get(metadata, key);
    return v.kind == VALUE_INT ? v.integer : fallback;
}

/* Checks that the tensors from `first` on lie in the data, and makes their offsets absolute. */
static error_code place_tensors(const cursor *c, size_t first, value metadata, error_info *err) {
    const int64_t alignment = integer_or(metadata, "general.alignment", GGUF_DEFAULT_ALIGNMENT);
    if (alignment < 1 || alignment > MAX_ALIGNMENT || (alignment & (alignment - 1)) != 0) {
        return error_set(err, ERROR_INPUT, "general.alignment cannot be %" PRId64, alignment);
    }
    const uint64_t data_begin = size_round_up(c->position, (size_t)alignment);
    const uint64_t data_bytes = c->size_bytes - size_min(data_begin, c->size_bytes);
    uint64_t used_bytes = 0;
    for (size_t i = first; i < c->file->n_tensors; i++) {
        stored_tensor *t = &c->file->tensors[i];
        uint64_t n_bytes = 0;
        TRY(model_store_measure(&t->info, &n_bytes, err));
        n_bytes = t->integer_bytes > 0 ? n_bytes / sizeof(float) * t->integer_bytes : n_bytes;
        if (t->offset_bytes > data_bytes || n_bytes > data_bytes - t->offset_bytes) {
            return error_set(err, ERROR_INPUT,
                             "tensor %.100s lies past the end of the file's %" PRIu64
                             " bytes; the download is incomplete",
                             t->info.name, c->size_bytes);
        }
        used_bytes += n_bytes;
        if (t->offset_bytes % (uint64_t)alignment != 0 || used_bytes > data_bytes) {
            return error_set(err, ERROR_INPUT, "tensor %.100s is misplaced at offset %" PRIu64,
                             t->info.name, t->offset_bytes);
        }
        t->offset_bytes += data_begin;
        if (t->integer_bytes > 0) {
            TRY(model_store_read_ids(c->file, t, false, err));
        }
    }
    return ERROR_NONE;
}

static error_code take_header(cursor *c, key_set keys, error_info *err) {
    uint64_t n_tensors = 0;
    uint64_t n_keys = 0;
    TRY(take_version(c, err));
    TRY(take_count(c, 32, "tensors", &n_tensors, err));
    TRY(take_count(c, 13, "keys", &n_keys, err));
    for (uint64_t i = 0; i < n_keys; i++) {
        TRY(take_key(c, keys, err));
    }
    TRY(gguf_check_rotation(keys.metadata, err));
    const size_t first = c->file->n_tensors;
    for (uint64_t i = 0; i < n_tensors; i++) {
        TRY(take_tensor(c, err));
    }
    return place_tensors(c, first, keys.metadata, err);
}

/* Adds one file's tensors to the model, and its keys to `keys`. */
static error_code read_part(model_file *file, const char *path, key_set keys, error_info *err) {
    cursor c = {.file = file};
    TRY(model_store_open_source(file, path, &c.source, err));
    c.size_bytes = os_file_size_bytes(c.source);
    const error_code code = take_header(&c, keys, err);
    return code == ERROR_NONE ? ERROR_NONE : error_wrap(err, code, "%s", path);
}

/* Parts are numbered from 0 inside, and from 1 in their names. */
static const char *part_path(arena *mem, str stem, int64_t part, int64_t n_parts) {
    return arena_printf(mem, "%.*s-%05" PRId64 "-of-%05" PRId64 ".gguf", STR_ARG(stem), part + 1,
                        n_parts);
}

static error_code read_numbered_part(model_file *file, str stem, int64_t part, int64_t n_parts,
                                     error_info *err) {
    const char *path = part_path(file->mem, stem, part, n_parts);
    const key_set keys = {value_dict_create(file->mem), value_dict_create(file->mem)};
    if (arena_failed(file->mem)) {
        return error_memory(err);
    }
    if (os_path_kind_of(path) == OS_PATH_MISSING) {
        return error_set(err, ERROR_NOT_FOUND, "%s: part %" PRId64 " of %" PRId64 " is missing",
                         path, part + 1, n_parts);
    }
    TRY(read_part(file, path, keys, err));
    if (integer_or(keys.metadata, "split.no", -1) != part ||
        integer_or(keys.metadata, "split.count", -1) != n_parts) {
        return error_set(err, ERROR_INPUT, "%s: it does not hold part %" PRId64 " of %" PRId64,
                         path, part + 1, n_parts);
    }
    if (part == 0) {
        file->metadata = keys.metadata;
        file->key_types = keys.types;
    }
    return ERROR_NONE;
}

/* The file at the model's path has been read, and is one part of several. */
static error_code read_all_parts(model_file *file, int64_t n_parts, error_info *err) {
    const int64_t given = integer_or(file->metadata, "split.no", -1);
    if (n_parts > MAX_PARTS || given < 0 || given >= n_parts) {
        return error_set(err, ERROR_INPUT,
                         "%s: split.no is %" PRId64 " and split.count is %" PRId64, file->path,
                         given, n_parts);
    }
    const char *suffix = part_path(file->mem, STR(""), given, n_parts);
    if (suffix == NULL) {
        return error_memory(err);
    }
    const str path = str_from(file->path);
    if (!str_ends_with(path, str_from(suffix))) {
        return error_set(err, ERROR_INPUT,
                         "%s: this is one part of a split model, so its name must end in %s",
                         file->path, suffix);
    }
    if (given != 0) { /* start again, so that the tensors have one order */
        file->n_tensors = 0;
        file->tensor_index = value_dict_create(file->mem);
    }
    const str stem = str_slice(path, 0, path.len - strlen(suffix));
    for (int64_t part = given == 0 ? 1 : 0; part < n_parts; part++) {
        TRY(read_numbered_part(file, stem, part, n_parts, err));
    }
    const int64_t n_found = (int64_t)file->n_tensors;
    const int64_t n_declared = integer_or(file->metadata, "split.tensors.count", n_found);
    if (n_found != n_declared) {
        return error_set(err, ERROR_INPUT, "%s: its parts hold %" PRId64 " tensors, not %" PRId64,
                         file->path, n_found, n_declared);
    }
    return ERROR_NONE;
}

error_code gguf_read(model_file *file, error_info *err) {
    TRY(read_part(file, file->path, (key_set){file->metadata, file->key_types}, err));
    const int64_t n_parts = integer_or(file->metadata, "split.count", 1);
    if (n_parts > 1) {
        TRY(read_all_parts(file, n_parts, err));
    }
    error_code code = gguf_ollama_translate(file, err);
    code = code == ERROR_NONE ? gguf_latent_translate(file, err) : code;
    code = code == ERROR_NONE ? gguf_dialect_translate(file, err) : code;
    return code == ERROR_NONE ? ERROR_NONE : error_wrap(err, code, "%s", file->path);
}
