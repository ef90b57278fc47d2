/* image.c: tells formats apart, holds files to the limits, and makes a codec's pixels opaque. */
#include "image/image.h"

#include <stdatomic.h>

#include "base/mem.h"
#include "base/os.h"
#include "image/codec.h"
#include "image/orientation.h"

#define READ_FORMATS "only PNG, JPEG, WebP and GIF are read"

enum { WHITE = 255, GREY = 128, LIGHT = 184, HALF_OPAQUE = 128, SVG_SEARCH_BYTES = 1024 };
enum { MAX_DECODING_PIXELS = IMAGE_MAX_PIXELS / 2 * 3, PAUSE_MS = 5 };

typedef struct {
    const char *name;
    const char *signature; /* '?' is any byte, and '_' is a zero */
    const image_codec *codec;
} format;

static const format FORMATS[] = {
    {"PNG", "\x89PNG\r\n\x1a\n", &IMAGE_PNG},
    {"JPEG", "\xff\xd8\xff", &IMAGE_JPEG},
    {"WebP", "RIFF????WEBP", &IMAGE_WEBP},
    {"GIF", "GIF87a", &IMAGE_GIF},
    {"GIF", "GIF89a", &IMAGE_GIF},
    {"AVIF", "___?ftypavi", NULL},
    {"HEIC", "___?ftyphe", NULL},
    {"HEIC", "___?ftypmif1", NULL},
    {"BMP", "BM????____", NULL},
    {"TIFF", "II*_", NULL},
    {"TIFF", "MM_*", NULL},
    {"JPEG XL", "\xff\n", NULL},
    {"JPEG XL", "___\fJXL ", NULL},
    {"ICO", "__\x01_?_", NULL},
};
static const format SVG = {.name = "SVG"};

static bool has_signature(str file, const char *signature) {
    for (size_t i = 0; signature[i] != '\0'; i++) {
        if (i == file.len ||
            (signature[i] != '?' && file.ptr[i] != (signature[i] == '_' ? '\0' : signature[i]))) {
            return false;
        }
    }
    return true;
}

static const format *find_format(str file) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (has_signature(file, FORMATS[i].signature)) {
            return &FORMATS[i];
        }
    }
    str start = str_slice(file, 0, size_min(file.len, SVG_SEARCH_BYTES));
    str_strip_prefix(&start, "\xef\xbb\xbf");
    const bool is_markup = str_starts_with(str_trim(start), STR("<"));
    return is_markup && str_find(start, STR("<svg"), 0) != SIZE_MAX ? &SVG : NULL;
}

const char *image_format_name(str file) {
    const format *found = find_format(file);
    return found != NULL ? found->name : NULL;
}

static error_code name_format(const format *kind, error_code code, error_info *err) {
    if (code == ERROR_NONE || code == ERROR_MEMORY) {
        return code;
    }
    const error_info cause = *err;
    return error_set(err, code, "the %s file %s", kind->name, cause.message);
}

static error_code read_header(str file, const format **kind, image_header *out, error_info *err) {
    *kind = find_format(file);
    if (*kind == NULL) {
        return error_set(err, ERROR_INPUT, "%s",
                         file.len == 0 ? "the file is empty"
                                       : "the file is in no known format, and " READ_FORMATS);
    }
    if ((*kind)->codec == NULL) {
        return error_set(err, ERROR_UNSUPPORTED, "the file is %s, and " READ_FORMATS,
                         (*kind)->name);
    }
    if (file.len > IMAGE_MAX_BYTES) {
        return error_set(err, ERROR_LIMIT, "the file has %zu bytes, and the limit is %d MiB",
                         file.len, IMAGE_MAX_BYTES / MIB);
    }
    TRY(name_format(*kind, (*kind)->codec->read_header(file, out, err), err));
    if (out->width == 0 || out->height == 0) {
        return error_set(err, ERROR_INPUT, "the %s file has no pixels", (*kind)->name);
    }
    if (size_max(out->width, out->height) > IMAGE_MAX_SIDE ||
        out->width * out->height > IMAGE_MAX_PIXELS) {
        return error_set(err, ERROR_LIMIT,
                         "the image has %zu x %zu pixels, and the limits are %d in all and %d on a "
                         "side",
                         out->width, out->height, IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE);
    }
    return ERROR_NONE;
}

error_code image_probe(str file, image_info *out, error_info *err) {
    const format *kind = NULL;
    image_header header = {0};
    TRY(read_header(file, &kind, &header, err));
    const bool transposes = image_orientation_read(header.exif).transposes;
    *out = (image_info){.format = kind->name,
                        .width = transposes ? header.height : header.width,
                        .height = transposes ? header.width : header.height};
    return ERROR_NONE;
}

/* White, unless a tenth of the outline of what is opaque is light, as text for a dark page is. On
 * grey, both light and dark shapes show. */
static uint8_t choose_ground(const image_canvas *canvas) {
    size_t n_outline = 0;
    size_t n_light = 0;
    for (size_t i = 1; i < canvas->width * canvas->height; i++) {
        const uint8_t *left = canvas->rgba + (i - 1) * 4;
        const uint8_t *right = left + 4;
        if ((left[3] >= HALF_OPAQUE) != (right[3] >= HALF_OPAQUE)) {
            const uint8_t *shown = left[3] > right[3] ? left : right;
            n_outline++;
            n_light += 3 * shown[0] + 6 * shown[1] + shown[2] >= 10 * LIGHT;
        }
    }
    return n_light * 10 > n_outline ? GREY : WHITE;
}

/* In place, to three bytes a pixel. */
static void flatten(const image_canvas *canvas) {
    const unsigned ground = choose_ground(canvas);
    const size_t n_pixels = canvas->width * canvas->height;
    uint8_t *bytes = canvas->rgba;
    for (size_t i = 0; i < n_pixels; i++) {
        uint8_t pixel[4];
        memcpy(pixel, bytes + i * 4, 4);
        const unsigned alpha = pixel[3];
        for (size_t c = 0; alpha < 255 && c < 3; c++) {
            bytes[i * 3 + c] = (uint8_t)((pixel[c] * alpha + ground * (255 - alpha) + 127) / 255);
        }
        if (alpha == 255) {
            memcpy(bytes + i * 3, pixel, 3);
        }
    }
}

static error_code decode(str file, const format *kind, image_header header, image *out,
                         error_info *err) {
    const image_canvas canvas = {header.width, header.height,
                                 mem_alloc(header.width * header.height, 4)};
    if (canvas.rgba == NULL) {
        return error_memory(err);
    }
    image picture = {canvas.width, canvas.height, canvas.rgba};
    error_code code = name_format(kind, kind->codec->read_pixels(file, &canvas, err), err);
    if (code == ERROR_NONE) {
        flatten(&canvas);
        code = image_orientation_apply(image_orientation_read(header.exif), &picture, err);
    }
    if (code != ERROR_NONE) {
        image_free(&picture);
        return code;
    }
    *out = picture;
    return ERROR_NONE;
}

/* A small file can hold many pixels, and many requests can come at once. */
static atomic_size_t n_decoding_pixels;

static void wait_for_room(size_t n_pixels) {
    while (atomic_fetch_add(&n_decoding_pixels, n_pixels) + n_pixels > MAX_DECODING_PIXELS) {
        atomic_fetch_sub(&n_decoding_pixels, n_pixels);
        os_sleep_ms(PAUSE_MS);
    }
}

error_code image_decode(str file, image *out, error_info *err) {
    const format *kind = NULL;
    image_header header = {0};
    TRY(read_header(file, &kind, &header, err));
    wait_for_room(header.width * header.height);
    const error_code code = decode(file, kind, header, out, err);
    atomic_fetch_sub(&n_decoding_pixels, header.width * header.height);
    return code;
}

void image_free(image *picture) {
    mem_free(picture->rgb);
    *picture = (image){0};
}
