/* resize.c: separable resampling in fixed point, with the rounding that makes it equal Pillow's,
 * on which the models were trained. A filter widens by as much as the image shrinks.
 *
 * One kernel weighs lines of LINE_BYTES, each byte on its own, which compilers vectorise. For the
 * horizontal pass, a band of rows is transposed so that a column of its pixels is such a line. */
#include <math.h>

#include "base/mem.h"
#include "image/image.h"

#define PI 3.14159265358979323846

enum { WEIGHT_BITS = 22, BAND_ROWS = 16, LINE_BYTES = BAND_ROWS * 3 };

/* The inputs of one output. */
typedef struct {
    size_t begin, n_inputs;
    const int32_t *weights;
} window;

typedef struct {
    window *windows; /* [n_outputs] */
    int32_t *weights;
} axis;

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * PI) / (x * PI);
}

/* In pixels, on each side. */
static double filter_radius(image_filter filter) {
    return filter == IMAGE_BILINEAR ? 1 : filter == IMAGE_BICUBIC ? 2 : 3;
}

static double filter_at(image_filter filter, double offset) {
    const double x = fabs(offset);
    if (x >= filter_radius(filter)) {
        return 0;
    }
    if (filter == IMAGE_BICUBIC) { /* Catmull and Rom's */
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    }
    return filter == IMAGE_BILINEAR ? 1 - x : sinc(x) * sinc(x / 3);
}

static window make_window(image_filter filter, double centre, double widening, size_t n_inputs,
                          int32_t *weights) {
    const double radius = filter_radius(filter) * widening;
    const size_t begin = (size_t)fmax(centre - radius + 0.5, 0);
    const size_t end = size_min((size_t)(centre + radius + 0.5), n_inputs);
    const double step = 1 / widening;
    double sum = 0;
    for (size_t i = begin; i < end; i++) {
        sum += filter_at(filter, ((double)i - centre + 0.5) * step);
    }
    for (size_t i = begin; i < end; i++) {
        const double weight = filter_at(filter, ((double)i - centre + 0.5) * step) / sum;
        weights[i - begin] = (int32_t)(weight * (1 << WEIGHT_BITS) + copysign(0.5, weight));
    }
    return (window){begin, end - begin, weights};
}

static bool make_axis(image_filter filter, size_t n_inputs, size_t n_outputs, axis *out) {
    const double scale = (double)n_inputs / (double)n_outputs;
    const double widening = fmax(scale, 1);
    const size_t max_inputs = (size_t)ceil(filter_radius(filter) * widening) * 2 + 1;
    out->windows = mem_alloc(n_outputs, sizeof *out->windows);
    out->weights = mem_alloc(n_outputs * max_inputs, sizeof *out->weights);
    if (out->windows == NULL || out->weights == NULL) {
        return false;
    }
    for (size_t i = 0; i < n_outputs; i++) {
        out->windows[i] = make_window(filter, ((double)i + 0.5) * scale, widening, n_inputs,
                                      out->weights + i * max_inputs);
    }
    return true;
}

/* A weight is split in two, so that all products are of 16-bit numbers, which every CPU has vector
 * instructions for. */
static ALWAYS_INLINE void weigh(const window *w, const uint8_t *lines, size_t stride_bytes,
                                size_t n_bytes, uint8_t *restrict out) {
    int32_t sums[LINE_BYTES];
    for (size_t i = 0; i < n_bytes; i++) {
        sums[i] = 1 << (WEIGHT_BITS - 1);
    }
    for (size_t k = 0; k < w->n_inputs; k++) {
        const uint8_t *line = lines + (w->begin + k) * stride_bytes;
        const int16_t high = (int16_t)(w->weights[k] >> 8);
        const uint8_t low = (uint8_t)w->weights[k];
        for (size_t i = 0; i < n_bytes; i++) {
            sums[i] += (int16_t)line[i] * high * 256 + (uint16_t)(line[i] * low);
        }
    }
    for (size_t i = 0; i < n_bytes; i++) {
        const int32_t level = sums[i] >> WEIGHT_BITS;
        out[i] = (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
    }
}

static void weigh_line(const window *w, const uint8_t *lines, size_t stride_bytes, uint8_t *out) {
    weigh(w, lines, stride_bytes, LINE_BYTES, out);
}

static void resize_height(const image *from, const axis *rows, const image *to) {
    const size_t row_bytes = from->width * 3;
    for (size_t y = 0; y < to->height; y++) {
        uint8_t *row = to->rgb + y * row_bytes;
        size_t x = 0;
        for (; x + LINE_BYTES <= row_bytes; x += LINE_BYTES) {
            weigh_line(&rows->windows[y], from->rgb + x, row_bytes, row + x);
        }
        weigh(&rows->windows[y], from->rgb + x, row_bytes, row_bytes - x, row + x);
    }
}

/* `band` is [from->width][BAND_ROWS][3]. */
static void resize_width(const image *from, const axis *columns, uint8_t *band, const image *to) {
    for (size_t top = 0; top < from->height; top += BAND_ROWS) {
        const size_t n_rows = size_min(BAND_ROWS, from->height - top);
        for (size_t y = 0; y < n_rows; y++) {
            const uint8_t *row = from->rgb + (top + y) * from->width * 3;
            for (size_t x = 0, width = from->width; x < width; x++) {
                memcpy(band + x * LINE_BYTES + y * 3, row + x * 3, 3);
            }
        }
        const size_t row_bytes = to->width * 3;
        for (size_t x = 0; x < to->width; x++) {
            uint8_t line[LINE_BYTES];
            uint8_t *column = to->rgb + top * row_bytes + x * 3;
            weigh_line(&columns->windows[x], band, LINE_BYTES, line);
            for (size_t y = 0; y < n_rows; y++) {
                memcpy(column + y * row_bytes, line + y * 3, 3);
            }
        }
    }
}

/* At most one side changes. */
static bool resize_side(const image *from, size_t width, size_t height, image_filter filter,
                        image *out) {
    image to = {width, height, mem_alloc(width * height, 3)};
    axis side = {0};
    uint8_t *band = mem_alloc(from->width, LINE_BYTES);
    bool is_done = to.rgb != NULL && band != NULL;
    if (is_done && width != from->width) {
        is_done = make_axis(filter, from->width, width, &side);
        if (is_done) {
            resize_width(from, &side, band, &to);
        }
    } else if (is_done && height != from->height) {
        is_done = make_axis(filter, from->height, height, &side);
        if (is_done) {
            resize_height(from, &side, &to);
        }
    } else if (is_done) {
        memcpy(to.rgb, from->rgb, width * height * 3);
    }
    mem_free(band);
    mem_free(side.windows);
    mem_free(side.weights);
    if (is_done) {
        *out = to;
    } else {
        image_free(&to);
    }
    return is_done;
}

error_code image_resize(const image *source, size_t width, size_t height, image_filter filter,
                        image *out, error_info *err) {
    ASSERT(width > 0 && height > 0 && source->width > 0 && source->height > 0);
    if (width == source->width || height == source->height) {
        return resize_side(source, width, height, filter, out) ? ERROR_NONE : error_memory(err);
    }
    /* The order shows in the rounding. */
    const bool height_is_first =
        height < source->height && source->height - height + 2 * width > 2 * source->width;
    image half = {0};
    const bool is_done = resize_side(source, height_is_first ? source->width : width,
                                     height_is_first ? height : source->height, filter, &half) &&
                         resize_side(&half, width, height, filter, out);
    image_free(&half);
    return is_done ? ERROR_NONE : error_memory(err);
}
