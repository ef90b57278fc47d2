/* fake_encoder.c: small images of one or two runs, encoded in a few slices. */
#include "sim/fake_encoder.h"

#include "base/mem.h"
#include "engine/fake_executor.h"

static error_code key_of(const image_encoder *e, uint8_t key[ENCODER_KEY_BYTES], error_info *err) {
    (void)err;
    memset(key, ((const fake_encoder *)e)->version, ENCODER_KEY_BYTES);
    return ERROR_NONE;
}

static error_code probe(const image_encoder *e, str file, ls_image_info *size, image_layout *layout,
                        error_info *err) {
    static const struct {
        size_t n_runs, height, width;
    } SHAPES[] = {{1, 5, 8}, {1, 2, 2}, {2, 3, 3}, {1, 7, 1}};
    (void)e;
    if (file.len == 0) {
        return error_set(err, ERROR_INPUT, "the file is empty");
    }
    const size_t shape = (uint8_t)file.ptr[0] / 2 % COUNT_OF(SHAPES);
    *size = (ls_image_info){.width = SHAPES[shape].width, .height = SHAPES[shape].height};
    *layout = (image_layout){.n_runs = SHAPES[shape].n_runs, .after = "e"};
    for (size_t i = 0; i < layout->n_runs; i++) {
        layout->runs[i] = (image_run){"d", size->height, size->width};
        layout->n_rows += size->height * size->width;
    }
    return ERROR_NONE;
}

static void discard(const image_encoder *e, encoder_input *input) {
    (void)e;
    mem_free(input);
}

static error_code decode(const image_encoder *e, str file, encoder_input **out, error_info *err) {
    ((fake_encoder *)e)->n_decodes++;
    if (file.len > 1) {
        return error_set(err, ERROR_INPUT, "the file is damaged");
    }
    if (out != NULL) {
        char *input = mem_alloc(1, 1);
        TRY(input != NULL ? ERROR_NONE : error_memory(err));
        *input = file.ptr[0];
        *out = (encoder_input *)input;
    }
    return ERROR_NONE;
}

static void begin(image_encoder *e, const encoder_input *input, float *rows) {
    fake_encoder *fake = (fake_encoder *)e;
    fake->image = ls_image_describe(fake->known->images[*(const uint8_t *)input]);
    fake->rows = rows;
    fake->n_image_slices = 0;
}

static error_code advance(image_encoder *e, encoding_progress *progress, error_info *err) {
    (void)err;
    fake_encoder *fake = (fake_encoder *)e;
    const ls_image_run *runs = fake->image->runs;
    const size_t n_values = fake->image->n_runs * runs->n_rows * e->row_width;
    for (size_t i = fake->n_image_slices++; i < n_values; i += FAKE_IMAGE_SLICES) {
        const size_t row = i / e->row_width;
        fake->rows[i] =
            fake_image_value(runs[row / runs->n_rows].rows[row % runs->n_rows], i % e->row_width);
    }
    *fake->now_ns += FAKE_SLICE_NS;
    *progress = (encoding_progress){fake->n_image_slices == FAKE_IMAGE_SLICES,
                                    (double)fake->n_image_slices / FAKE_IMAGE_SLICES};
    fake->n_slices++;
    fake->n_encodes += progress->is_done;
    return ERROR_NONE;
}

fake_encoder fake_encoder_for(const model *text, const album *known, uint64_t *now_ns) {
    static const image_encoder_verbs VERBS = {key_of, probe, discard, decode, begin, advance};
    image_encoder base = {&VERBS, .row_width = 2, .has_grid_positions = true, .stand_in = 4};
    if (text != NULL) {
        base.row_width = (1 + MAX_IMAGE_PARTS) * model_facts_of(text)->n_embd;
        base.has_grid_positions = program_has_grid_positions(model_program(text));
        base.whole_run_rows =
            image_encoder_sees_runs(model_program(text)) ? FAKE_MAX_IMAGE_ROWS : 0;
    }
    return (fake_encoder){.base = base, .known = known, .now_ns = now_ns};
}
