/* codec.h: what image.c needs of each format. The codecs' messages name no format. */
#pragma once
#include "image/image.h"

#define IMAGE_DAMAGED "is damaged"
#define IMAGE_CUT_SHORT "is cut short"

/* As the file stores it. */
typedef struct {
    size_t width, height;
    str exif; /* a part of the file; or empty */
} image_header;

/* Starts all transparent, at the header's size. */
typedef struct {
    size_t width, height;
    uint8_t *rgba; /* [height][width][4], not premultiplied */
} image_canvas;

typedef struct {
    error_code (*read_header)(str file, image_header *out, error_info *err);
    error_code (*read_pixels)(str file, const image_canvas *canvas, error_info *err);
} image_codec;

extern const image_codec IMAGE_PNG, IMAGE_JPEG, IMAGE_WEBP, IMAGE_GIF;

/* An unsigned integer of up to 4 bytes; 0 if it lies outside `bytes`. */
static inline uint32_t image_read_uint(str bytes, size_t offset, size_t n_bytes, bool big_endian) {
    uint32_t number = 0;
    for (size_t i = 0; offset <= bytes.len && n_bytes <= bytes.len - offset && i < n_bytes; i++) {
        number = number << 8 | (uint8_t)bytes.ptr[offset + (big_endian ? i : n_bytes - 1 - i)];
    }
    return number;
}
