/* input.c: an image as an encoder's program takes it. It keeps the resized pixels and small tables,
 * from which each patch's input is made when it is needed. */
#include <math.h>

#include "base/mem.h"
#include "model/encoders/family.h"

struct encoder_input {
    const encoder *e;
    image_layout layout;
    image whole;
    image overview;   /* one tile, for the last of several runs */
    size_t n_places;  /* patches along the longer side of a run */
    float *positions; /* the grid's table, or [2][n_places][width] */
    float *turns;     /* [n_places][2][head_width / 4]: cosines, then sines */
};

static error_code resize(encoder_input *in, const image *source, error_info *err) {
    const encoder *e = in->e;
    const image_filter filter = e->family->filter;
    image first = {0};
    if (e->family->first_size != NULL) {
        size_t width = source->width, height = source->height;
        e->family->first_size(e, &width, &height);
        TRY(image_resize(source, width, height, filter, &first, err));
        source = &first;
    }
    const error_code code =
        image_resize(source, in->layout.width, in->layout.height, filter, &in->whole, err);
    image_free(&first);
    if (code != ERROR_NONE || in->layout.n_runs == 1) {
        return code;
    }
    return image_resize(&in->whole, e->tile_pixels, e->tile_pixels, filter, &in->overview, err);
}

static error_code read_positions(encoder_input *in, error_info *err) {
    const tensor_info *table = in->e->positions;
    const size_t width = table->dims[0];
    const size_t n_rows =
        in->e->family->positions == POSITIONS_GRID ? table->dims[1] : in->n_places;
    in->positions = mem_resize(NULL, table->dims[2] * n_rows, width * sizeof(float));
    void *stored = mem_resize(NULL, n_rows, weight_row_bytes(table->type, width));
    error_code code = in->positions != NULL && stored != NULL ? ERROR_NONE : error_memory(err);
    for (size_t axis = 0; code == ERROR_NONE && axis < table->dims[2]; axis++) {
        const size_t begin = axis * table->dims[1];
        code = model_file_read_rows(table, begin, begin + n_rows, stored, err);
        if (code == ERROR_NONE) {
            weight_format_of(table->type)
                ->decode(stored, in->positions + axis * n_rows * width, n_rows * width);
        }
    }
    mem_free(stored);
    return code == ERROR_NONE ? encoder_check_source(in->e, err) : code;
}

static error_code compute_turns(encoder_input *in, error_info *err) {
    const size_t n_pairs = encoder_rope_width(in->e) / 8;
    in->turns = mem_alloc(in->n_places, 2 * n_pairs * sizeof *in->turns);
    if (in->turns == NULL) {
        return error_memory(err);
    }
    for (size_t pair = 0; pair < n_pairs; pair++) {
        const double frequency =
            fp_exp(-fp_log(in->e->family->rope_base) * (double)pair / (double)n_pairs);
        for (size_t place = 0; place < in->n_places; place++) {
            double sine = 0, cosine = 0;
            fp_sincos((double)place * frequency, &sine, &cosine);
            in->turns[2 * place * n_pairs + pair] = (float)cosine;
            in->turns[(2 * place + 1) * n_pairs + pair] = (float)sine;
        }
    }
    return ERROR_NONE;
}

static error_code prepare(encoder_input *in, const image *source, error_info *err) {
    encoder_layout(in->e, source->width, source->height, &in->layout);
    const image_run *run = in->layout.runs;
    in->n_places = size_max(run->grid_width, run->grid_height) * in->e->merge;
    TRY(resize(in, source, err));
    TRY(read_positions(in, err));
    return compute_turns(in, err);
}

error_code encoder_input_create(const encoder *e, const uint8_t *rgb, size_t width, size_t height,
                                encoder_input **out, error_info *err) {
    encoder_input *in = mem_alloc(1, sizeof *in);
    if (in == NULL) {
        return error_memory(err);
    }
    in->e = e;
    const error_code code = prepare(in, &(image){width, height, (uint8_t *)rgb}, err);
    if (code != ERROR_NONE) {
        encoder_input_destroy(in);
        return code;
    }
    *out = in;
    return ERROR_NONE;
}

void encoder_input_destroy(encoder_input *input) {
    if (input != NULL) {
        image_free(&input->whole);
        image_free(&input->overview);
        mem_free(input->positions);
        mem_free(input->turns);
        mem_free(input);
    }
}

const image_layout *encoder_input_layout(const encoder_input *input) {
    return &input->layout;
}

static void fill_pixels(const encoder_input *in, size_t run, size_t x, size_t y, float *values) {
    const encoder *e = in->e;
    const size_t side = e->patch_pixels;
    const bool is_tile = run + 1 < in->layout.n_runs;
    const image *from = is_tile || run == 0 ? &in->whole : &in->overview;
    const size_t n_across = is_tile ? from->width / e->tile_pixels : 1;
    const size_t left = (is_tile ? run % n_across * e->tile_pixels : 0) + x * side;
    const size_t top = (is_tile ? run / n_across * e->tile_pixels : 0) + y * side;
    for (size_t channel = 0; channel < 3; channel++) {
        for (size_t line = top; line < top + side; line++) {
            const uint8_t *levels = from->rgb + (line * from->width + left) * 3 + channel;
            for (size_t i = 0; i < side; i++) {
                *values++ = e->levels[channel][levels[3 * i]];
            }
        }
    }
}

/* The two lines of a table that lie around one of `n_places`, and the second's share. */
typedef struct {
    size_t lines[2];
    float share;
} neighbours;

static neighbours neighbours_of(size_t place, size_t n_places, size_t n_lines) {
    const size_t n_steps = size_max(n_places - 1, 1);
    const size_t scaled = place * (n_lines - 1);
    return (neighbours){{scaled / n_steps, size_min(scaled / n_steps + 1, n_lines - 1)},
                        (float)(scaled % n_steps) / (float)n_steps};
}

static void fill_position(const encoder_input *in, size_t x, size_t y, float *values) {
    const encoder *e = in->e;
    const size_t width = e->width;
    if (e->family->positions == POSITIONS_EACH_AXIS) {
        for (size_t i = 0; i < width; i++) {
            values[i] =
                in->positions[x * width + i] + in->positions[(in->n_places + y) * width + i];
        }
        return;
    }
    const size_t side = (size_t)sqrt((double)e->positions->dims[1]);
    const neighbours across = neighbours_of(x, in->layout.runs->grid_width * e->merge, side);
    const neighbours down = neighbours_of(y, in->layout.runs->grid_height * e->merge, side);
    memset(values, 0, width * sizeof *values);
    for (size_t corner = 0; corner < 4; corner++) {
        const float weight = (corner % 2 == 1 ? across.share : 1 - across.share) *
                             (corner / 2 == 1 ? down.share : 1 - down.share);
        const float *row =
            in->positions + (down.lines[corner / 2] * side + across.lines[corner % 2]) * width;
        for (size_t i = 0; weight != 0 && i < width; i++) {
            values[i] += weight * row[i];
        }
    }
}

/* Each quarter of a head turns by one axis, and is the first or the second of its pairs. */
static void fill_rope(const encoder_input *in, size_t x, size_t y, float *values) {
    const size_t n_pairs = encoder_rope_width(in->e) / 8;
    const bool is_shared = in->e->family->rope == PATCH_ROPE_SHARED;
    for (size_t quarter = 0; quarter < 4; quarter++) {
        const bool is_y = is_shared ? quarter % 2 == 0 : quarter >= 2;
        const bool is_first = is_shared ? quarter < 2 : quarter % 2 == 0;
        const float *turns = in->turns + 2 * (is_y ? y : x) * n_pairs;
        for (size_t i = 0; i < n_pairs; i++) {
            values[quarter * n_pairs + i] = turns[i];
            values[(4 + quarter) * n_pairs + i] =
                is_first ? -turns[n_pairs + i] : turns[n_pairs + i];
        }
    }
}

void encoder_input_fill(const encoder_input *input, size_t run, size_t patch, float *values) {
    const encoder *e = input->e;
    const size_t row = patch / e->network.join_rows;
    const size_t within = patch % e->network.join_rows;
    const size_t n_across = input->layout.runs[run].grid_width;
    const size_t x = row % n_across * e->merge + within % e->merge;
    const size_t y = row / n_across * e->merge + within / e->merge;
    fill_pixels(input, run, x, y, values);
    fill_position(input, x, y, values + encoder_pixel_width(e));
    fill_rope(input, x, y, values + encoder_pixel_width(e) + e->width);
}
