/* encoder_runner.h: what runs an encoder's program, a slice at a time. Each executor has one kind.
 * It knows nothing of images. One thread at a time. */
#pragma once
#include "program/encoder_program.h"

/* One input on its way through the program. A runner holds the values of one pass at a time. */
typedef struct {
    size_t n_rows;
    /* Writes OP_INPUT's values for one row. Any thread may call it, several at once. */
    void (*fill)(const void *context, size_t row, float *values);
    const void *context;
    float *outputs; /* [n_rows / join_rows][the result's width], written by the last slice */
    /* Both start at 0. All rows have passed the ops before `next_op`, and those before `next_row`
     * have gone on to the next attention. It is done when no op is left. */
    size_t next_op, next_row;
} encoder_pass;

typedef struct encoder_runner encoder_runner;

/* The first member of each runner's own struct. */
struct encoder_runner {
    void (*destroy)(encoder_runner *r);
    /* Takes its memory and loads a slice of the weights, until it sets `is_loaded`. */
    error_code (*load)(encoder_runner *r, error_info *err);
    error_code (*advance)(encoder_runner *r, encoder_pass *run, error_info *err);
    bool is_loaded;
};

/* About so many bytes of weights are loaded in a slice. */
enum { ENCODER_LOAD_SLICE_BYTES = 32 * MIB };
