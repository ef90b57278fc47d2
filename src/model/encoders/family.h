/* family.h: what an open encoder holds, and what each family of encoders supplies.
 *
 * An image is cut into square *patches*, and `merge` x `merge` of them make one row. Patches go
 * through the program row's patches by row's patches, each line by line, so that joining rows takes
 * neighbours. A patch's input is [its pixels by channel | its position's embedding | its RoPE]. */
#pragma once
#include "base/digest.h"
#include "image/image.h"
#include "model/encoders/encoder.h"
#include "program/builder.h"

/* Patches and rows stay within what a device can index. */
enum { MIN_RUN_ROWS = 4, MAX_IMAGE_ROWS = 16384, MAX_RUN_PATCHES = 1 << 18 };

typedef enum {
    POSITIONS_GRID,      /* a square table, stretched over the patches with corners aligned */
    POSITIONS_EACH_AXIS, /* the sum of a row of a table for x, and of one for y */
} position_kind;

typedef enum {
    PATCH_ROPE_NONE,
    PATCH_ROPE_SHARED, /* a head is paired in halves: its first pairs turn by y, and the rest by x
                        */
    PATCH_ROPE_APART,  /* a head's first half turns by x, and its second by y */
} patch_rope;

typedef struct {
    const char *type;
    const char *architectures; /* of its text models, between bars */
    const char *row_token;
    image_filter filter;
    position_kind positions;
    patch_rope rope;
    double rope_base;
    /* Emits the program, and sets the sizes and the facts but for those above. */
    void (*build)(builder *b, encoder *e, const model *text);
    /* Sets all of a zeroed layout but `n_rows`. */
    void (*lay_out)(const encoder *e, size_t width, size_t height, image_layout *out);
    /* May be NULL. The size that an image takes on its way to the layout's. */
    void (*first_size)(const encoder *e, size_t *width, size_t *height);
} encoder_family;

typedef struct {
    os_monitor *monitor;
    bool is_known; /* from the first call of encoder_key on */
    uint8_t bytes[ENCODER_KEY_BYTES];
    /* Digests of the files' stamps when they were last found unchanged, and of their headers. */
    uint8_t stamps[DIGEST_MAX_BYTES], headers[DIGEST_MAX_BYTES];
} key_cache;

/* Once the file is open. */
MUST_USE error_code encoder_note_source(const encoder *e, error_info *err);

struct encoder {
    arena *mem; /* holds the encoder itself */
    model_file *file;
    const encoder_family *family;
    encoder_facts facts;
    encoder_program network;
    encoder_limits limits; /* as asked for, until the family settles them */
    size_t patch_pixels, merge;
    size_t tile_pixels, longest_pixels; /* where images are cut into tiles of one size */
    size_t width, head_width;
    const tensor_info *positions;
    float levels[3][256]; /* what each value of each channel becomes */
    key_cache *key;
};

extern const encoder_family ENCODER_QWEN, ENCODER_SMOLVLM, ENCODER_GEMMA3, ENCODER_GEMMA4,
    ENCODER_GEMMA4_UNIFIED;

static inline size_t encoder_pixel_width(const encoder *e) {
    return 3 * e->patch_pixels * e->patch_pixels;
}

static inline size_t encoder_rope_width(const encoder *e) {
    return e->family->rope != PATCH_ROPE_NONE ? 2 * e->head_width : 0;
}

/* Gives each limit that was not asked for its default, as far as the other allows. */
void encoder_settle_limits(encoder *e, size_t usual_min, size_t usual_max);
/* Writes the layout of one run between two markers. Its sides, in rows, are cut or grown to hold
 * from MIN_RUN_ROWS to the limit. */
void encoder_lay_out_run(const encoder *e, size_t grid_width, size_t grid_height,
                         const char *before, const char *after, image_layout *out);
