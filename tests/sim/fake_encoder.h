/* fake_encoder.h: an encoder for any model, and the images that it knows. An image's file is its
 * number, in one byte, and is damaged if more follows. Each value of a row is fake_image_value. */
#pragma once
#include "engine/image_encoder.h"

enum {
    ALBUM_IMAGES = 100, /* 2n and 2n + 1 have the same size */
    FAKE_MAX_IMAGE_ROWS = 40,
    FAKE_IMAGE_SLICES = 4,
    FAKE_SLICE_NS = 40000000,
};

typedef struct {
    ls_image *images[ALBUM_IMAGES];
} album;

typedef struct {
    image_encoder base;
    const album *known;
    uint64_t *now_ns;
    uint8_t version; /* of its key */
    size_t n_decodes, n_slices, n_encodes;

    const ls_image_info *image;
    float *rows;
    size_t n_image_slices;
} fake_encoder;

/* `text` is NULL for the fake executor. */
fake_encoder fake_encoder_for(const model *text, const album *known, uint64_t *now_ns);
