/* model_rows.c: reads a tensor's rows, reordering and converting them as it goes. Any thread. */
#include "base/fp.h"
#include "base/mem.h"
#include "format/fp8_matrix.h"
#include "format/model_store.h"

/* Rows are converted in runs of about this size, which stay in cache. */
enum { RUN_BYTES = 128 << 10 };

enum { MXFP4_BLOCK_VALUES = 32, MXFP4_CODE_BYTES = 16, MXFP4_RUN_BLOCKS = 1024 };

static size_t stored_width(const stored_tensor *t) {
    return t->column_order.sources != NULL ? t->column_order.n_stored : t->info.dims[0];
}

static size_t stored_height(const stored_tensor *t) {
    return t->row_order.sources != NULL ? t->row_order.n_stored : t->info.dims[1];
}

static size_t source_index(const reordering *order, size_t index) {
    return order->sources != NULL ? order->sources[index] : index;
}

static size_t stored_row_bytes(const stored_tensor *t) {
    return weight_row_bytes(t->stored_type, stored_width(t));
}

/* Whether its rows hold the bytes that it shows, in whatever order. */
static bool keeps_rows(const stored_tensor *t) {
    return t->stored_type == t->info.type && t->column_order.sources == NULL &&
           t->change == CHANGE_NONE;
}

static error_code read_bytes(const stored_tensor *t, size_t offset_bytes, void *out, size_t n_bytes,
                             error_info *err) {
    if (t->computed != NULL) {
        memcpy(out, (const uint8_t *)t->computed + offset_bytes, n_bytes);
        return ERROR_NONE;
    }
    if (t->fp8 != NULL) {
        return fp8_matrix_read(t->fp8, t->offset_bytes + offset_bytes, out, n_bytes, err);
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

static error_code read_blocks(const stored_tensor *t, float *out, size_t n_values,
                              error_info *err) {
    const size_t n_bytes = n_values / t->blocks->block_values * t->blocks->block_bytes;
    uint8_t *blocks = mem_resize(NULL, n_bytes, 1);
    const error_code code =
        blocks != NULL ? read_bytes(t, 0, blocks, n_bytes, err) : error_memory(err);
    if (code == ERROR_NONE) {
        t->blocks->decode(blocks, out, n_values);
    }
    mem_free(blocks);
    return code;
}

static error_code columns_acquire(const model_file *file, const stored_tensor *t,
                                  const uint8_t **bytes, error_info *err) {
    column_cache *cache = t->columns;
    error_code code = ERROR_NONE;
    os_monitor_lock(file->monitor);
    if (cache->bytes == NULL) {
        const size_t n_bytes = stored_row_bytes(t) * stored_height(t);
        uint8_t *fresh = mem_resize(NULL, n_bytes, 1);
        code = fresh == NULL       ? error_memory(err)
               : t->blocks != NULL ? read_blocks(t, (float *)fresh, n_bytes / sizeof(float), err)
                                   : read_bytes(t, 0, fresh, n_bytes, err);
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
static ALWAYS_INLINE void transpose(const uint8_t *columns, const stored_tensor *t, size_t begin,
                                    size_t end, uint8_t *out, size_t value_bytes) {
    const size_t tile = 16;
    const size_t width = t->info.dims[0];
    const size_t height = stored_height(t);
    for (size_t first = 0; first < width; first += tile) {
        const size_t last = size_min(first + tile, width);
        for (size_t row = begin; row < end; row++) {
            const size_t source = source_index(&t->row_order, row);
            for (size_t column = first; column < last; column++) {
                memcpy(out + ((row - begin) * width + column) * value_bytes,
                       columns + (column * height + source) * value_bytes, value_bytes);
            }
        }
    }
}

static error_code read_columns(const model_file *file, const stored_tensor *t, size_t begin,
                               size_t end, uint8_t *out, error_info *err) {
    const uint8_t *columns = NULL;
    TRY(columns_acquire(file, t, &columns, err));
    if (t->stored_type == WEIGHT_F32) {
        transpose(columns, t, begin, end, out, 4);
    } else {
        transpose(columns, t, begin, end, out, 2);
    }
    columns_release(file, t, end - begin);
    return ERROR_NONE;
}

/* A stored byte holds codes 2j and 2j + 1, and a block's byte codes j and j + 16. */
static void join_mxfp4(uint8_t exponent, const uint8_t *codes, uint8_t *block) {
    block[0] = exponent;
    for (size_t j = 0; j < MXFP4_CODE_BYTES / 2; j++) {
        const uint8_t low = codes[j];
        const uint8_t high = codes[j + MXFP4_CODE_BYTES / 2];
        block[1 + 2 * j] = (uint8_t)((low & 0x0F) | high << 4);
        block[2 + 2 * j] = (uint8_t)(low >> 4 | (high & 0xF0));
    }
}

static error_code read_mxfp4(const stored_tensor *t, size_t first_row, size_t n_rows, uint8_t *out,
                             error_info *err) {
    uint8_t exponents[MXFP4_RUN_BLOCKS];
    uint8_t codes[MXFP4_RUN_BLOCKS][MXFP4_CODE_BYTES];
    const size_t row_blocks = t->info.dims[0] / MXFP4_BLOCK_VALUES;
    const size_t end = (first_row + n_rows) * row_blocks;
    for (size_t begin = first_row * row_blocks; begin < end; begin += MXFP4_RUN_BLOCKS) {
        const size_t n_blocks = size_min(MXFP4_RUN_BLOCKS, end - begin);
        TRY(os_file_read(t->exponents_source, t->exponents_offset_bytes + begin, exponents,
                         n_blocks, err));
        TRY(read_bytes(t, begin * sizeof *codes, codes, n_blocks * sizeof *codes, err));
        for (size_t i = 0; i < n_blocks; i++, out += 1 + sizeof *codes) {
            join_mxfp4(exponents[i], codes[i], out);
        }
    }
    return ERROR_NONE;
}

/* Rows that are neighbours in the file are read at once. */
static error_code read_runs(const stored_tensor *t, size_t begin, size_t end, uint8_t *out,
                            error_info *err) {
    const size_t row_bytes = stored_row_bytes(t);
    while (begin < end) {
        const size_t first = source_index(&t->row_order, begin);
        size_t n_rows = 1;
        while (begin + n_rows < end &&
               source_index(&t->row_order, begin + n_rows) == first + n_rows) {
            n_rows++;
        }
        TRY(t->layout == LAYOUT_MXFP4_APART
                ? read_mxfp4(t, first, n_rows, out, err)
                : read_bytes(t, first * row_bytes, out, n_rows * row_bytes, err));
        begin += n_rows;
        out += n_rows * row_bytes;
    }
    return ERROR_NONE;
}

static error_code read_part(const model_file *file, const stored_tensor *t, size_t begin,
                            size_t end, uint8_t *out, error_info *err) {
    if (t->layout == LAYOUT_SPLIT_HEADS) {
        return read_split_heads(t, begin, end, out, err);
    }
    return t->layout == LAYOUT_COLUMNS ? read_columns(file, t, begin, end, out, err)
                                       : read_runs(t, begin, end, out, err);
}

/* The shard that holds a row, which becomes the row's number there. */
static const stored_tensor *shard_of(const stored_tensor *t, size_t *row) {
    if (t->layout != LAYOUT_SHARDS) {
        return t;
    }
    const stored_tensor *shard = t->shards;
    for (size_t n_left = t->n_shards; n_left > 1; n_left -= n_left / 2) {
        shard += shard[n_left / 2].first_row <= *row ? n_left / 2 : 0;
    }
    *row -= shard->first_row;
    return shard;
}

static error_code read_shards(const stored_tensor *t, size_t begin, size_t end, uint8_t *out,
                              error_info *err) {
    while (begin < end) {
        size_t first = begin;
        const stored_tensor *shard = shard_of(t, &first);
        const size_t n_rows = size_min(shard->info.dims[1] - first, end - begin);
        TRY(read_runs(shard, first, first + n_rows, out, err));
        begin += n_rows;
        out += n_rows * stored_row_bytes(t);
    }
    return ERROR_NONE;
}

static error_code read_beside(const stored_tensor *t, size_t begin, size_t end, uint8_t *out,
                              error_info *err) {
    for (size_t row = begin; row < end; row++) {
        for (const stored_tensor *shard = t->shards; shard < t->shards + t->n_shards; shard++) {
            TRY(read_runs(shard, row, row + 1, out, err));
            out += stored_row_bytes(shard);
        }
    }
    return ERROR_NONE;
}

/* Rows in their final order, still in the stored type. */
static error_code read_stored(const model_file *file, const stored_tensor *t, size_t begin,
                              size_t end, uint8_t *out, error_info *err) {
    if (t->shards != NULL) {
        return (t->layout == LAYOUT_SHARDS ? read_shards : read_beside)(t, begin, end, out, err);
    }
    if (t->layout != LAYOUT_STACKED) {
        return read_part(file, t, begin, end, out, err);
    }
    const size_t height = t->info.dims[1];
    while (begin < end) {
        const size_t first = begin % height;
        const size_t n_rows = size_min(height - first, end - begin);
        TRY(read_part(file, &t->parts[begin / height], first, first + n_rows, out, err));
        begin += n_rows;
        out += n_rows * stored_row_bytes(t);
    }
    return ERROR_NONE;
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

static void change_values(value_change change, float *values, size_t n_values) {
    for (size_t i = 0; change != CHANGE_NONE && i < n_values; i++) {
        values[i] = change == CHANGE_ADD_ONE ? values[i] + 1 : -(float)fp_exp(values[i]);
    }
}

/* `values` has room for the row twice: as shown, and as stored. */
static bool convert_row(const stored_tensor *t, const uint8_t *stored, float *values,
                        uint8_t *out) {
    const weight_format *target = weight_format_of(t->info.type);
    const size_t width = t->info.dims[0];
    const uint32_t *sources = t->column_order.sources;
    float *decoded = sources != NULL ? values + width : values;
    weight_format_of(t->stored_type)->decode(stored, decoded, stored_width(t));
    for (size_t i = 0; sources != NULL && i < width; i++) {
        values[i] = decoded[sources[i]];
    }
    change_values(t->change, values, width);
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
    const size_t n_values = width + stored_width(t);
    float *values = mem_resize(NULL, n_values * sizeof *values + run_rows * row_bytes, 1);
    if (values == NULL) {
        return error_memory(err);
    }
    uint8_t *run = (uint8_t *)(values + n_values);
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

static error_code check_finite(const stored_tensor *t, size_t begin, size_t end,
                               const uint8_t *rows, error_info *err) {
    const weight_type type = t->info.type;
    const size_t width = t->info.dims[0];
    if (weight_is_finite(type, rows, (end - begin) * width)) {
        return ERROR_NONE;
    }
    for (; weight_is_finite(type, rows, width); rows += weight_row_bytes(type, width)) {
        begin++;
    }
    return error_set(err, ERROR_INPUT,
                     "%s: row %zu of tensor %s holds NaN or infinity; the file is damaged",
                     t->file->path, begin, t->info.name);
}

error_code model_store_read_rows(const stored_tensor *t, size_t begin, size_t end, void *out,
                                 error_info *err) {
    ASSERT(begin <= end && end <= tensor_row_count(&t->info));
    if (begin == end) {
        return ERROR_NONE;
    }
    TRY(keeps_rows(t) ? read_stored(t->file, t, begin, end, out, err)
                      : read_converted(t->file, t, begin, end, out, err));
    return check_finite(t, begin, end, out, err);
}

error_code model_file_read_rows(const tensor_info *tensor, size_t row_begin, size_t row_end,
                                void *out, error_info *err) {
    const stored_tensor *t = (const stored_tensor *)tensor;
    TRY(model_store_read_rows(t, row_begin, row_end, out, err));
    model_digest_add_rows(t, row_begin, row_end, out);
    return ERROR_NONE;
}

bool model_file_can_map(const tensor_info *tensor) {
    const stored_tensor *t = (const stored_tensor *)tensor;
    return t->computed == NULL && t->fp8 == NULL && t->layout == LAYOUT_ROWS &&
           t->row_order.sources == NULL && keeps_rows(t);
}

error_code model_file_map(const tensor_info *tensor, os_mapping *out, error_info *err) {
    const stored_tensor *t = (const stored_tensor *)tensor;
    ASSERT(model_file_can_map(tensor));
    return os_file_map(t->source, t->offset_bytes, tensor_row_count(tensor) * stored_row_bytes(t),
                       model_digest_add_mapping(t), out, err);
}

stored_tensor model_store_as_stored(const stored_tensor *t) {
    stored_tensor stored = *t;
    stored.info.type = t->stored_type;
    return stored;
}

void model_file_keep_on_disk(const tensor_info *table) {
    model_digest_add_table((const stored_tensor *)table);
}

/* A mapping would keep whole runs of pages around each row resident, and wait for one at a time. */
error_code model_file_look_up(const tensor_info *table, const size_t *rows, size_t n_rows,
                              float *out, error_info *err) {
    const stored_tensor t = model_store_as_stored((const stored_tensor *)table);
    const size_t width = table->dims[0];
    ASSERT(width <= MAX_LOOKUP_WIDTH && keeps_rows(&t));
    for (size_t i = 0; i < n_rows; i++) {
        size_t row = rows[i];
        const stored_tensor *shard = shard_of(&t, &row);
        os_file_prefetch(shard->source, shard->offset_bytes + row * stored_row_bytes(&t),
                         stored_row_bytes(&t));
    }
    for (size_t i = 0; i < n_rows; i++, out += width) {
        float stored[MAX_LOOKUP_WIDTH];
        TRY(model_store_read_rows(&t, rows[i], rows[i] + 1, stored, err));
        weight_format_of(t.stored_type)->decode(stored, out, width);
    }
    return ERROR_NONE;
}
