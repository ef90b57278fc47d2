/* image_encoder.h: what the engine needs to see: a model's encoder, or a test's. */
#pragma once
#include "exec/encoding.h"
#include "lockstep.h"
#include "tokenizer/tokenizer.h"

typedef struct image_encoder image_encoder;

typedef struct {
    /* Any thread. The first three also while the engine is empty. */
    error_code (*key)(const image_encoder *e, uint8_t key[ENCODER_KEY_BYTES], error_info *err);
    /* From the file's header: its picture's size, and what stands for it in a prompt. */
    error_code (*probe)(const image_encoder *e, str file, ls_image_info *size, image_layout *layout,
                        error_info *err);
    void (*discard)(const image_encoder *e, encoder_input *input); /* accepts NULL */
    /* Decodes the file, and unless `out` is NULL resizes it. */
    error_code (*decode)(const image_encoder *e, str file, encoder_input **out, error_info *err);

    /* Engine thread: encoding_begin and encoding_advance. */
    void (*begin)(image_encoder *e, const encoder_input *input, float *rows);
    error_code (*advance)(image_encoder *e, encoding_progress *progress, error_info *err);
} image_encoder_verbs;

/* The first member of each encoder's own struct. */
struct image_encoder {
    const image_encoder_verbs *verbs;
    size_t row_width;
    bool has_grid_positions;
    size_t whole_run_rows; /* where no step may cut a run, the longest; otherwise 0 */
    uint32_t stand_in;     /* ledger_map */
    size_t rows_bytes;     /* that encoded rows may take; the largest image's fit */
};

/* Whether any of its ops lets an image's rows see each other. */
static inline bool image_encoder_sees_runs(const program *prog) {
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        if (o->kind == OP_ATTENTION && o->attention.sees_run) {
            return true;
        }
    }
    return false;
}

/* Makes room in `limits` for the images of `e`, which may be NULL. */
static inline void image_encoder_widen(const image_encoder *e, exec_limits *limits) {
    if (e != NULL) {
        limits->image_width = e->row_width;
        limits->max_step_rows =
            size_max(limits->max_step_rows, e->whole_run_rows + limits->max_sequences - 1);
    }
}

/* Reads no weights. `*out` stays NULL if there is no encoder, or none is wanted. */
MUST_USE error_code image_encoder_open(const ls_engine_options *options, const model *text,
                                       const tokenizer *tok, size_t n_threads, image_encoder **out,
                                       error_info *err);
/* The rest accept NULL. */
void image_encoder_close(image_encoder *e);
/* The most host memory that seeing takes, beside decoding. */
size_t image_encoder_plan_bytes(const image_encoder *e, bool is_on_device);
/* Its program, unless it is to stay on the CPU. */
const encoder_program *image_encoder_for_devices(const image_encoder *e);
MUST_USE error_code image_encoder_attach(image_encoder *e, executor *ex, error_info *err);
void image_encoder_detach(image_encoder *e); /* before that executor goes; frees the weights */
