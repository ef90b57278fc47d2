/* model_rows.c: reads a tensor's rows, reordering and converting them as it goes. Any thread. */
#include "base/fp.h"
#include "base/mem.h"
#include "format/model_store.h"

/* Rows are converted in runs of about this size, which stay in cache. */
enum { RUN_BYTES = 128 << 10 };

static size_t stored_row_bytes(const stored_tensor *t) {
    return weight_row_bytes(t->stored_type, t->info.dims[0]);
}

static error_code read_bytes(const stored_tensor *t, size_t offset_bytes, void *out, size_t n_bytes,
                             error_info *err) {
    if (t->computed != NULL) {
        memcpy(out, (const uint8_t *)t->computed + offset_bytes, n_bytes);
        return ERROR_NONE;
    }
    return os_file_read(t->source, t->offset_bytes + offset_bytes, out, n_bytes, err);
}

static error_code read_split_heads(const stored_tensor *t, size_t begin, size_t end, uint8_t *out,
                                   error_info *err) {
    /* The rows of a bias are its single values. */
    const bool is_bias = t->info.n_dims == 1;
    const size_t row_bytes = weight_row_bytes(t->stored_type, is_bias ? 1 : t->info.dims[0]);
    if (is_bias) {
        end = t->info.dims[0];
    }
    for (size_t row = begin; row < end; row++, out += row_bytes) {
        const size_t within = row % t->head_rows;
        const size_t stored_row = row - within + within % 2 * (t->head_rows / 2) + within / 2;
        TRY(read_bytes(t, stored_row * row_bytes, out, row_bytes, err));
    }
    return ERROR_NONE;
}

static error_code columns_acquire(const model_file *file, const stored_tensor *t,
                                  const uint8_t **bytes, error_info *err) {
    column_cache *cache = t->columns;
    error_code code = ERROR_NONE;
    os_monitor_lock(file->monitor);
    if (cache->bytes == NULL) {
        const size_t n_bytes = stored_row_bytes(t) * t->info.dims[1];
        uint8_t *fresh = mem_resize(NULL, n_bytes, 1);
        code = fresh != NULL ? read_bytes(t, 0, fresh, n_bytes, err) : error_memory(err);
        if (code == ERROR_NONE) {
            cache->bytes = fresh;
        } else {
            mem_free(fresh);
        }
    }
    cache->n_readers += code == ERROR_NONE;
    *bytes = cache->bytes;
    os_monitor_unlock(file->monitor);
    return code;
}

static void columns_release(const model_file *file, const stored_tensor *t, size_t n_rows) {
    column_cache *cache = t->columns;
    os_monitor_lock(file->monitor);
    cache->n_rows_read += n_rows;
    if (--cache->n_readers == 0 && cache->n_rows_read >= t->info.dims[1]) {
        mem_free(cache->bytes);
        *cache = (column_cache){0};
    }
    os_monitor_unlock(file->monitor);
}

/* In square tiles, so that both sides use whole cache lines. */
static ALWAYS_INLINE void transpose(const uint8_t *columns, const tensor_info *shape, size_t begin,
                                    size_t end, uint8_t *out, size_t value_bytes) {
    const size_t tile = 16;
    const size_t width = shape->dims[0];
    const size_t height = shape->dims[1];
    for (size_t first = 0; first < width; first += tile) {
        const size_t last = size_min(first + tile, width);
        for (size_t row = begin; row < end; row++) {
            for (size_t column = first; column < last; column++) {
                memcpy(out + ((row - begin) * width + column) * value_bytes,
                       columns + (column * height + row) * value_bytes, value_bytes);
            }
        }
    }
}

static error_code read_columns(const model_file *file, const stored_tensor *t, size_t begin,
                               size_t end, uint8_t *out, error_info *err) {
    const uint8_t *columns = NULL;
    TRY(columns_acquire(file, t, &columns, err));
    if (t->stored_type == WEIGHT_F32) {
        transpose(columns, &t->info, begin, end, out, 4);
    } else {
        transpose(columns, &t->info, begin, end, out, 2);
    }
    columns_release(file, t, end - begin);
    return ERROR_NONE;
}

/* Rows in their final order, still in the stored type. */
static error_code read_stored(const model_file *file, const stored_tensor *t, size_t begin,
                              size_t end, uint8_t *out, error_info *err) {
    if (t->layout == LAYOUT_SPLIT_HEADS) {
        return read_split_heads(t, begin, end, out, err);
    }
    if (t->layout == LAYOUT_COLUMNS) {
        return read_columns(file, t, begin, end, out, err);
    }
    const size_t row_bytes = stored_row_bytes(t);
    return read_bytes(t, begin * row_bytes, out, (end - begin) * row_bytes, err);
}

/* Every block's scale is a half, so larger values cannot be quantised, nor can NaN. */
static bool fits_blocks(const float *values, size_t n_values) {
    enum { BLOCK_VALUES = 32 };
    const int32_t limit = (int32_t)fp_to_bits(65504.0f);
    int32_t beyond = 0;
    for (size_t done = 0; done < n_values; done += BLOCK_VALUES) {
        for (size_t i = 0; i < BLOCK_VALUES; i++) {
            beyond |= limit - (int32_t)(fp_to_bits(values[done + i]) & 0x7FFFFFFF);
        }
    }
    return beyond >= 0;
}

static bool convert_row(const stored_tensor *t, const uint8_t *stored, float *values,
                        uint8_t *out) {
    const weight_format *target = weight_format_of(t->info.type);
    const size_t width = t->info.dims[0];
    weight_format_of(t->stored_type)->decode(stored, values, width);
    if (target->block_values > 1 && !fits_blocks(values, width)) {
        return false;
    }
    target->encode(values, out, width);
    return true;
}

static error_code read_converted(const model_file *file, const stored_tensor *t, size_t begin,
                                 size_t end, uint8_t *out, error_info *err) {
    const size_t width = t->info.dims[0];
    const size_t row_bytes = stored_row_bytes(t);
    const size_t out_row_bytes = weight_row_bytes(t->info.type, width);
    const size_t run_rows = size_min(size_div_up(RUN_BYTES, row_bytes), end - begin);
    float *values = mem_resize(NULL, width * sizeof *values + run_rows * row_bytes, 1);
    if (values == NULL) {
        return error_memory(err);
    }
    uint8_t *run = (uint8_t *)(values + width);
    error_code code = ERROR_NONE;
    for (size_t row = begin; row < end && code == ERROR_NONE; row++, out += out_row_bytes) {
        const size_t within = (row - begin) % run_rows;
        if (within == 0) {
            code = read_stored(file, t, row, size_min(row + run_rows, end), run, err);
        }
        if (code == ERROR_NONE && !convert_row(t, run + within * row_bytes, values, out)) {
            code = error_set(err, ERROR_INPUT,
                             "%s: row %zu of tensor %s holds NaN or a value too large to quantise",
                             file->path, row, t->info.name);
        }
    }
    mem_free(values);
    return code;
}

error_code model_file_read_rows(const model_file *file, const tensor_info *tensor, size_t row_begin,
                                size_t row_end, void *out, error_info *err) {
    const stored_tensor *t = (const stored_tensor *)tensor;
    ASSERT(t >= file->tensors && t < file->tensors + file->n_tensors);
    ASSERT(row_begin <= row_end && row_end <= tensor_row_count(tensor));
    if (row_begin == row_end) {
        return ERROR_NONE;
    }
    return t->stored_type == tensor->type ? read_stored(file, t, row_begin, row_end, out, err)
                                          : read_converted(file, t, row_begin, row_end, out, err);
}

bool model_file_can_map(const tensor_info *tensor) {
    const stored_tensor *t = (const stored_tensor *)tensor;
    return t->computed == NULL && t->layout == LAYOUT_ROWS && t->stored_type == tensor->type;
}

error_code model_file_map(const tensor_info *tensor, os_mapping *out, error_info *err) {
    const stored_tensor *t = (const stored_tensor *)tensor;
    ASSERT(model_file_can_map(tensor));
    return os_file_map(t->source, t->offset_bytes, tensor_row_count(tensor) * stored_row_bytes(t),
                       out, err);
}
