/* orientation.c: finds the orientation tag in EXIF's first directory, and turns pixels by it. */
#include "image/orientation.h"

#include "base/mem.h"
#include "image/codec.h"

enum { ORIENTATION_TAG = 0x112, TYPE_LONG = 4, ENTRY_BYTES = 12, BAND_ROWS = 32 };

static const image_orientation BY_VALUE[] = {
    [2] = {.reverses_x = true},
    [3] = {.reverses_x = true, .reverses_y = true},
    [4] = {.reverses_y = true},
    [5] = {.transposes = true},
    [6] = {.reverses_y = true, .transposes = true},
    [7] = {.reverses_x = true, .reverses_y = true, .transposes = true},
    [8] = {.reverses_x = true, .transposes = true},
};

image_orientation image_orientation_read(str exif) {
    /* JPEG's prefix, which some programs write in the other formats too. */
    if (str_starts_with(exif, STR("Exif\0\0"))) {
        exif = str_slice(exif, sizeof "Exif\0\0" - 1, exif.len);
    }
    const bool big_endian = str_starts_with(exif, STR("MM"));
    if (!big_endian && !str_starts_with(exif, STR("II"))) {
        return BY_VALUE[0];
    }
    const size_t directory = image_read_uint(exif, 4, 4, big_endian);
    const size_t n_entries = image_read_uint(exif, directory, 2, big_endian);
    for (size_t i = 0; i < size_min(n_entries, exif.len / ENTRY_BYTES); i++) {
        const size_t entry = directory + 2 + i * ENTRY_BYTES;
        if (image_read_uint(exif, entry, 2, big_endian) == ORIENTATION_TAG) {
            const bool is_long = image_read_uint(exif, entry + 2, 2, big_endian) == TYPE_LONG;
            const uint32_t number = image_read_uint(exif, entry + 8, is_long ? 4 : 2, big_endian);
            return BY_VALUE[number < COUNT_OF(BY_VALUE) ? number : 0];
        }
    }
    return BY_VALUE[0];
}

/* A band of rows goes column by column, so that a transposition writes whole cache lines. */
static void turn_band(image_orientation turn, const image *from, size_t begin, const image *to) {
    const size_t end = size_min(begin + BAND_ROWS, from->height);
    const size_t x_step = turn.transposes ? to->width : 1;
    const size_t y_step = turn.transposes ? 1 : to->width;
    for (size_t x = 0; x < from->width; x++) {
        const size_t column = (turn.reverses_x ? from->width - 1 - x : x) * x_step;
        for (size_t y = begin; y < end; y++) {
            const size_t row = (turn.reverses_y ? from->height - 1 - y : y) * y_step;
            memcpy(to->rgb + (row + column) * 3, from->rgb + (y * from->width + x) * 3, 3);
        }
    }
}

error_code image_orientation_apply(image_orientation turn, image *picture, error_info *err) {
    if (!turn.reverses_x && !turn.reverses_y && !turn.transposes) {
        return ERROR_NONE;
    }
    const image turned = {.width = turn.transposes ? picture->height : picture->width,
                          .height = turn.transposes ? picture->width : picture->height,
                          .rgb = mem_alloc(picture->width * picture->height, 3)};
    if (turned.rgb == NULL) {
        return error_memory(err);
    }
    for (size_t begin = 0; begin < picture->height; begin += BAND_ROWS) {
        turn_band(turn, picture, begin, &turned);
    }
    mem_free(picture->rgb);
    *picture = turned;
    return ERROR_NONE;
}
