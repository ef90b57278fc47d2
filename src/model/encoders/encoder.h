/* encoder.h: an image encoder's description: its program, and how an image of some size becomes
 * text and rows. It reads no matrix and runs nothing; exec/encoding.h does. Once open, any number
 * of threads may use it. */
#pragma once
#include "base/str.h"
#include "model/model.h"
#include "program/encoder_program.h"

typedef struct encoder encoder;
typedef struct encoder_input encoder_input;

/* The rows that one image may become. 0 is the family's default. */
typedef struct {
    size_t min_tokens, max_tokens;
} encoder_limits;

/* How a run's rows see each other in the text model. */
typedef enum {
    IMAGE_CAUSAL,          /* as text */
    IMAGE_WHOLE_IN_WINDOW, /* windowed layers see the whole run; global layers stay causal */
    IMAGE_WHOLE,           /* all layers do */
} image_attention;

typedef struct {
    const char *type; /* as in clip.projector_type */
    /* A row has n_embd values that replace the token's embedding as they are, unscaled. Then come
     * n_embd more for each k < n_deepstack, which are added to the row after text layer k. */
    size_t n_embd, n_deepstack;
    size_t row_width; /* n_embd * (1 + n_deepstack) */
    size_t max_rows;  /* of any image, within the limits */
    size_t max_run_rows;
    image_attention attention;
    bool has_grid_positions; /* M-RoPE; otherwise each row takes one position */
    const char *row_token;   /* the text of the token that stands for a row: "<|image_pad|>" */
} encoder_facts;

/* `path` is a projector's GGUF, or a Hugging Face folder. It fails if that is no encoder that runs,
 * or belongs to another model than `text`, which may be NULL and is not kept. A folder that has no
 * encoder is ERROR_NOT_FOUND. An error names the file and the cause. */
MUST_USE error_code encoder_open(const char *path, const model *text, encoder_limits limits,
                                 encoder **out, error_info *err);
/* Parts of that check, which need no file. `architecture` is a text model's. */
MUST_USE error_code encoder_check_limits(encoder_limits limits, error_info *err);
MUST_USE error_code encoder_check_architecture(const char *architecture, error_info *err);
void encoder_close(encoder *e);
const encoder_facts *encoder_facts_of(const encoder *e);

enum { ENCODER_KEY_BYTES = 16 };

/* A hash of all but the image that rows depend on: weights, preprocessing and limits. The first
 * call reads the whole file, so make it when the first image comes, off the engine's thread. */
MUST_USE error_code encoder_key(const encoder *e, uint8_t key[ENCODER_KEY_BYTES], error_info *err);

enum { MAX_IMAGE_RUNS = 65, MAX_MARKER_BYTES = 64 };

/* Rows that follow each other in the prompt, line by line of their grid. */
typedef struct {
    char before[MAX_MARKER_BYTES]; /* template text, in which special tokens match */
    size_t grid_height, grid_width;
} image_run;

/* What stands in a prompt for an image, outer markers included: each run's text and rows, and then
 * `after`. Tokenize a marker together with the text that it touches. */
typedef struct {
    size_t n_rows; /* of all runs */
    size_t n_runs;
    image_run runs[MAX_IMAGE_RUNS];
    char after[MAX_MARKER_BYTES];
    size_t width, height; /* in pixels, as the encoder sees it */
} image_layout;

/* For any size from 1x1, after orientation. It is quick, and allocates nothing. */
void encoder_layout(const encoder *e, size_t width, size_t height, image_layout *out);

/* Resizes an image for exec/encoding.h, which takes a while: not for the engine's thread. `rgb` is
 * [height][width][3], and is not kept. */
MUST_USE error_code encoder_input_create(const encoder *e, const uint8_t *rgb, size_t width,
                                         size_t height, encoder_input **out, error_info *err);
void encoder_input_destroy(encoder_input *input);

/* The rest is for those who place and run it. */

const encoder_program *encoder_program_of(const encoder *e);
/* Fails if the open file no longer holds what it did. A new stamp makes it hash the weights again.
 */
MUST_USE error_code encoder_check_source(const encoder *e, error_info *err);
const image_layout *encoder_input_layout(const encoder_input *input);
/* What the program takes for one patch of a run. */
void encoder_input_fill(const encoder_input *input, size_t run, size_t patch, float *values);
