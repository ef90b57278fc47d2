/* fp8_matrix.c: decodes a run of one row at a time, with the scales that it needs. */
#include "format/fp8_matrix.h"

#include <math.h>

enum { RUN_VALUES = 2048, BF16_BYTES = 2 };

static error_code read_floats(const stored_tensor *t, size_t first, size_t n_values, float *out,
                              error_info *err) {
    const weight_format *format = weight_format_of(t->stored_type);
    uint8_t bytes[RUN_VALUES * sizeof(float)];
    if (t->integer_bytes > 0) { /* F8_E8M0, whose highest code is no number */
        TRY(os_file_read(t->source, t->offset_bytes + first, bytes, n_values, err));
        for (size_t i = 0; i < n_values; i++) {
            out[i] = ldexpf(1, bytes[i] - 127);
        }
        return ERROR_NONE;
    }
    TRY(os_file_read(t->source, t->offset_bytes + first * format->block_bytes, bytes,
                     n_values * format->block_bytes, err));
    format->decode(bytes, out, n_values);
    return ERROR_NONE;
}

/* `row` counts through all experts. */
static size_t first_scale_of(const fp8_matrix *m, size_t row) {
    const size_t height = m->values.info.dims[1];
    const size_t *counts = m->scales.info.dims;
    return (row / height / m->block[2] * counts[1] + row % height / m->block[1]) * counts[0];
}

static error_code read_run(const fp8_matrix *m, size_t first, size_t n_values, uint8_t *out,
                           error_info *err) {
    const size_t width = m->values.info.dims[0];
    const size_t begin = first % width;
    const size_t first_block = begin / m->block[0];
    const size_t n_blocks = size_div_up(begin + n_values, m->block[0]) - first_block;
    float values[RUN_VALUES];
    float scales[RUN_VALUES];
    TRY(read_floats(&m->values, first, n_values, values, err));
    TRY(read_floats(&m->scales, first_scale_of(m, first / width) + first_block, n_blocks, scales,
                    err));
    for (size_t b = 0, i = 0; b < n_blocks; b++) {
        for (const size_t end = size_min((first_block + b + 1) * m->block[0] - begin, n_values);
             i < end; i++) {
            values[i] *= scales[b];
        }
    }
    weight_format_of(WEIGHT_BF16)->encode(values, out, n_values);
    return ERROR_NONE;
}

error_code fp8_matrix_read(const fp8_matrix *m, uint64_t offset_bytes, void *out, size_t n_bytes,
                           error_info *err) {
    const size_t width = m->values.info.dims[0];
    const size_t first = (offset_bytes - m->values.offset_bytes) / BF16_BYTES;
    const size_t n_all = n_bytes / BF16_BYTES;
    for (size_t done = 0, n_values = 0; done < n_all; done += n_values) {
        n_values = size_min(size_min(RUN_VALUES, n_all - done), width - (first + done) % width);
        TRY(read_run(m, first + done, n_values, (uint8_t *)out + done * BF16_BYTES, err));
    }
    return ERROR_NONE;
}
