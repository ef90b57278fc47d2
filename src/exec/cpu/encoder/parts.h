/* parts.h: the inside of the CPU's runner of encoders.
 *
 * A *chunk* of rows goes through all ops from one attention up to the next. Only the buffers that
 * cross an attention hold all rows; the others hold one chunk, and so stay in cache. */
#pragma once
#include "base/pool.h"
#include "exec/encoder_runner.h"
#include "exec/numerics/kernels.h"
#include "exec/numerics/pair_kernels.h"
#include "exec/state/region.h"

/* The rows of one task of a product. */
enum { TASK_ROWS = 32 * PAIR_ROWS };

/* Blocks of int16, and a scale for each. */
typedef struct {
    value_pair *pairs;
    float *scales;
} pair_blocks;

typedef struct {
    pair_blocks matrix; /* [panel][block][pair][lane], and [panel][block][lane] */
    float *vectors[2];  /* a matrix's bias, or else as in op_info */
} encoder_weights;

typedef struct {
    float *values;
    size_t width;
    bool is_kept;
} encoder_buffer;

/* One thread's own. */
typedef struct {
    float *sums;         /* [TASK_ROWS, or a head's values][PAIR_LANES] */
    float *scores;       /* [PAIR_KEYS][PAIR_LANES] */
    value_pair *weights; /* [PAIR_KEYS / 2][PAIR_LANES] */
    value_pair *queries; /* [a head's pairs][PAIR_LANES] */
    float *row;          /* as wide as any operand */
    void *stored;        /* likewise */
} encoder_scratch;

typedef struct {
    encoder_runner base;
    const encoder_program *p;
    pool *workers;
    const kernels *kernels;
    const pair_kernels *pair_kernels;
    double slice_flops;
    size_t chunk_rows;
    size_t n_loaded_ops;

    region memory;
    encoder_weights *weights; /* for each op */
    encoder_buffer *buffers;
    encoder_scratch *threads;
    pair_blocks inputs; /* of a matrix: [block][row][pair], and [block][row] */
    pair_blocks keys;   /* [head][key][pair], and [head][key] */
    pair_blocks values; /* [head][tile][column][pair of keys], and [head][tile][column] */

    const encoder_pass *pass;
    size_t chunk_begin, chunk_end; /* among the input's rows */
} cpu_encoder;

/* The chunk's rows in a buffer. */
static inline size_t chunk_row_count(const cpu_encoder *c, operand o) {
    return (c->chunk_end - c->chunk_begin) / encoder_buffer_divisor(c->p, o.buffer);
}

/* `row` counts from the start of a kept buffer. */
static inline float *buffer_row(const cpu_encoder *c, operand o, size_t row) {
    return c->buffers[o.buffer].values + row * c->buffers[o.buffer].width + o.offset;
}

/* `row` counts from the start of the chunk. */
static inline float *chunk_row(const cpu_encoder *c, operand o, size_t row) {
    const size_t first = c->chunk_begin / encoder_buffer_divisor(c->p, o.buffer);
    return buffer_row(c, o, c->buffers[o.buffer].is_kept ? first + row : row);
}

static inline size_t pair_count(size_t n_values) {
    return size_div_up(n_values, 2);
}

static inline size_t block_count(size_t n_values) {
    return size_div_up(n_values, PAIR_BLOCK_VALUES);
}

/* Puts one block into a lane of a panel. */
static inline void panel_set_lane(value_pair *panel, size_t lane, const void *pairs,
                                  size_t n_pairs) {
    for (size_t i = 0; i < n_pairs; i++) {
        memcpy(panel[i * PAIR_LANES + lane], (const value_pair *)pairs + i, sizeof *panel);
    }
}

/* weights.c */
void encoder_weights_carve(cpu_encoder *c, const op *o, encoder_weights *out);
MUST_USE error_code encoder_weights_load(const cpu_encoder *c, size_t op_index, error_info *err);

/* row_ops.c: one row of the chunk, counted in the op's dst. */
void encoder_run_row_op(const cpu_encoder *c, size_t op_index, size_t row);

/* products.c: rounds a row of the chunk for the next matrices, and multiplies all by one. */
void encoder_prepare_row(const cpu_encoder *c, operand src, size_t row);
void encoder_multiply(const cpu_encoder *c, size_t op_index);

/* attention.c: rounds the keys and values of all rows, and attends with the chunk's queries. */
void encoder_attention_carve(cpu_encoder *c);
void encoder_prepare_keys(const cpu_encoder *c, const op *o);
void encoder_attend(const cpu_encoder *c, const op *o);
