/* image.h: PNG, JPEG, WebP and GIF files as 8-bit RGB, and resizing. Any thread.
 *
 * A file is known by its bytes, never by a name or a media type. An image is always upright: its
 * EXIF orientation has been applied, to its size too. */
#pragma once
#include "base/error.h"
#include "base/str.h"

enum { IMAGE_MAX_BYTES = 32 * MIB, IMAGE_MAX_PIXELS = 1 << 26, IMAGE_MAX_SIDE = 1 << 15 };
/* Raised when a file decodes or resizes to other pixels than before. Part of an encoder's key. */
enum { IMAGE_VERSION = 1 };

typedef struct {
    const char *format; /* "PNG", "JPEG", "WebP" or "GIF" */
    size_t width, height;
} image_info;

typedef struct {
    size_t width, height;
    uint8_t *rgb; /* [height][width][3] */
} image;

typedef enum { IMAGE_BILINEAR, IMAGE_BICUBIC, IMAGE_LANCZOS } image_filter;

/* The format that a file's first bytes announce, also one that is not read, such as "HEIC"; NULL if
 * they are not an image's. */
const char *image_format_name(str file);

/* Reads the headers, and no pixel. ERROR_UNSUPPORTED is a format that is not read, ERROR_LIMIT a
 * file past the limits above, and ERROR_INPUT a damaged one. A message depends only on the file,
 * quotes none of it, and reads as a cause: "the PNG file is cut short". */
MUST_USE error_code image_probe(str file, image_info *out, error_info *err);

/* Probes, and decodes the first frame, at the size that image_probe gives. What is transparent
 * becomes white, or grey behind light shapes. Its time is linear in bytes and pixels, and it takes
 * at most 12 bytes of memory for a pixel, so it waits while other threads decode large images.
 * Pass `out` to image_free. */
MUST_USE error_code image_decode(str file, image *out, error_info *err);

/* The very pixels of Pillow's Image.resize. Pass `out` to image_free. */
MUST_USE error_code image_resize(const image *source, size_t width, size_t height,
                                 image_filter filter, image *out, error_info *err);

/* Leaves it empty, and accepts one that is. */
void image_free(image *picture);
