/* encoding.h: turns one image at a time into rows, in short slices, between an executor's steps
 * and on its threads or devices. On the CPU the rows are the same for any thread count, slice and
 * instruction set. Only the executor's thread may use it. */
#pragma once
#include "exec/executor.h"
#include "model/encoders/encoder.h"

typedef struct encoding encoding;

typedef struct {
    size_t n_threads;
    bool stays_on_host; /* the CPU encodes, even beside a model on devices */
    double slice_flops; /* the work of a slice; 0 for a default that suits the threads */
} encoding_options;

/* The most host memory that it ever takes, for the plan; an input and its rows are not counted. */
size_t encoding_plan_bytes(const encoder *e, const encoding_options *options);

/* Loads nothing, and takes next to no memory. Destroy it before `ex` and `e`. */
MUST_USE error_code encoding_create(executor *ex, const encoder *e, const encoding_options *options,
                                    encoding **out, error_info *err);
void encoding_destroy(encoding *job);

/* Starts on an image, and drops any other. `rows` is [the layout's n_rows][row_width]. Both are
 * used only inside encoding_advance, so to stop, just free them and call it no more. */
void encoding_begin(encoding *job, const encoder_input *input, float *rows);

typedef struct {
    bool is_done; /* all of `rows` is written, and finite */
    double share; /* of the work, from 0 to 1 */
} encoding_progress;

/* Runs one slice; those of the first image also load the weights. It may allocate, so call it
 * outside a step. After a failure, begin again. */
MUST_USE error_code encoding_advance(encoding *job, encoding_progress *progress, error_info *err);
