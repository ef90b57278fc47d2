/* orientation.h: how EXIF says that a stored image is to be turned. */
#pragma once
#include "image/image.h"

/* The stored axes are reversed first, and then exchanged. */
typedef struct {
    bool reverses_x, reverses_y, transposes;
} image_orientation;

/* Damaged EXIF data turns nothing. */
image_orientation image_orientation_read(str exif);
/* Replaces the pixels. After a failure they are as they were. */
MUST_USE error_code image_orientation_apply(image_orientation turn, image *picture,
                                            error_info *err);
