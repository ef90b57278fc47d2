/* latent.c: DeepSeek's files from before latent caches, and ik_llama.cpp's. They have attn_kv_b,
 * which holds each head's key rows and then its value rows, and their keys describe whole heads.
 * Those rows become attn_k_b, transposed, and attn_v_b. */
#include "format/gguf/gguf.h"

static const char JOINED[] = "attn_kv_b.weight";

typedef struct {
    size_t n_heads, latent_width, n_turned;
    size_t query_width, value_width;
} latent_shape;

/* 0 unless it is a count of a likely size. */
static size_t count_of(const model_file *file, const char *key) {
    const value v = value_get(file->metadata, key);
    return v.kind == VALUE_INT && v.integer > 0 && v.integer <= UINT16_MAX ? (size_t)v.integer : 0;
}

static void set_count(model_file *file, const char *key, size_t count) {
    value_set(file->mem, file->metadata, key, value_int((int64_t)count));
    value_set(file->mem, file->key_types, key, value_null());
}

/* `first` is the first head's matrix. */
static error_code add_stack(model_file *file, const char *name, stored_tensor first, size_t n_heads,
                            size_t stride_bytes, error_info *err) {
    stored_tensor *parts = arena_alloc(file->mem, n_heads, sizeof *parts);
    column_cache *columns = arena_alloc(file->mem, n_heads, sizeof *columns);
    if (name == NULL || parts == NULL || columns == NULL) {
        return error_memory(err);
    }
    for (size_t head = 0; head < n_heads; head++) {
        parts[head] = first;
        parts[head].offset_bytes += head * stride_bytes;
        parts[head].columns = first.layout == LAYOUT_COLUMNS ? &columns[head] : NULL;
    }
    const stored_tensor stack = {
        {name, first.info.type, 3, {first.info.dims[0], first.info.dims[1], n_heads, 1}},
        first.stored_type,
        .layout = LAYOUT_STACKED,
        .parts = parts,
    };
    return model_store_add(file, &stack, err);
}

static stored_tensor transposed_keys(stored_tensor t, size_t n_rows) {
    const weight_format *format = weight_format_of(t.stored_type);
    t.info.dims[1] = t.info.dims[0];
    t.info.dims[0] = n_rows;
    t.layout = LAYOUT_COLUMNS;
    /* Its blocks run the other way, or we cannot write its type, so it is rounded anew. */
    if (format->block_values > 1 || format->encode == NULL) {
        t.blocks = format;
        t.stored_type = WEIGHT_F32;
        t.info.type =
            n_rows % weight_format_of(WEIGHT_Q8_0)->block_values == 0 ? WEIGHT_Q8_0 : WEIGHT_F16;
    }
    return t;
}

static error_code split(model_file *file, stored_tensor joined, latent_shape s, error_info *err) {
    const size_t n_key_rows = s.query_width - size_min(s.n_turned, s.query_width);
    const size_t head_rows = n_key_rows + s.value_width;
    if (n_key_rows == 0 || s.value_width == 0 || joined.info.n_dims != 2 ||
        joined.info.dims[1] != s.n_heads * head_rows) {
        return error_set(
            err, ERROR_INPUT,
            "tensor %.100s has %zu rows, but the metadata calls for %zu heads with %zu "
            "for keys and %zu for values",
            joined.info.name, tensor_row_count(&joined.info), s.n_heads, n_key_rows, s.value_width);
    }
    const size_t row_bytes = weight_row_bytes(joined.stored_type, joined.info.dims[0]);
    const int prefix_length = (int)(strlen(joined.info.name) - strlen(JOINED));
    stored_tensor values = joined;
    values.info.dims[1] = s.value_width;
    values.offset_bytes += n_key_rows * row_bytes;
    TRY(add_stack(file,
                  arena_printf(file->mem, "%.*sattn_k_b.weight", prefix_length, joined.info.name),
                  transposed_keys(joined, n_key_rows), s.n_heads, head_rows * row_bytes, err));
    return add_stack(
        file, arena_printf(file->mem, "%.*sattn_v_b.weight", prefix_length, joined.info.name),
        values, s.n_heads, head_rows * row_bytes, err);
}

static bool has_ending(const char *name, const char *ending) {
    return str_ends_with(str_from(name), str_from(ending));
}

static const char *unless_joined(void *context, const char *name) {
    (void)context;
    return has_ending(name, JOINED) ? NULL : name;
}

/* ik_llama.cpp's own forms of these have other shapes. */
static const char *unless_split(void *context, const char *name) {
    (void)context;
    return has_ending(name, "attn_k_b.weight") || has_ending(name, "attn_v_b.weight") ? NULL : name;
}

static error_code split_all(model_file *file, error_info *err) {
    const latent_shape s = {
        count_of(file, "deepseek2.attention.head_count"),
        count_of(file, "deepseek2.attention.kv_lora_rank"),
        count_of(file, "deepseek2.rope.dimension_count"),
        count_of(file, "deepseek2.attention.key_length"),
        count_of(file, "deepseek2.attention.value_length"),
    };
    TRY(model_store_rename(file, unless_split, NULL, err));
    for (size_t i = file->n_tensors; i-- > 0;) {
        if (has_ending(file->tensors[i].info.name, JOINED)) {
            TRY(split(file, file->tensors[i], s, err));
        }
    }
    set_count(file, "deepseek2.attention.head_count_kv", 1);
    set_count(file, "deepseek2.attention.key_length", s.latent_width + s.n_turned);
    set_count(file, "deepseek2.attention.value_length", s.latent_width);
    set_count(file, "deepseek2.attention.key_length_mla", s.query_width);
    set_count(file, "deepseek2.attention.value_length_mla", s.value_width);
    return ERROR_NONE;
}

error_code gguf_latent_translate(model_file *file, error_info *err) {
    if (!value_is_text(value_get(file->metadata, "general.architecture"), "deepseek2") ||
        model_file_find(file, "blk.0.attn_kv_b.weight") == NULL) {
        return ERROR_NONE;
    }
    if (!value_is_set(value_get(file->metadata, "deepseek2.attention.key_length_mla"))) {
        TRY(split_all(file, err));
    }
    return model_store_rename(file, unless_joined, NULL, err);
}
