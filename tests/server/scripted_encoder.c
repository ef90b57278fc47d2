/* scripted_encoder.c: its input is the small image's pixels. */
#include "server/scripted_encoder.h"

#include "base/mem.h"
#include "image/image.h"

enum { SIDE = 2, N_ROWS = SIDE * SIDE };

static error_code key(const image_encoder *e, uint8_t out[ENCODER_KEY_BYTES], error_info *err) {
    (void)e, (void)err;
    memset(out, 1, ENCODER_KEY_BYTES);
    return ERROR_NONE;
}

static error_code probe(const image_encoder *e, str file, ls_image_info *size, image_layout *layout,
                        error_info *err) {
    (void)e;
    image_info info;
    TRY(image_probe(file, &info, err));
    *size = (ls_image_info){.width = info.width, .height = info.height};
    *layout = (image_layout){
        .n_rows = N_ROWS, .n_runs = 1, .runs = {{"<img>", SIDE, SIDE}}, .after = "</img>"};
    return ERROR_NONE;
}

static void discard(const image_encoder *e, encoder_input *input) {
    (void)e;
    mem_free(input);
}

static error_code decode(const image_encoder *e, str file, encoder_input **out, error_info *err) {
    (void)e;
    image whole = {0}, small = {0};
    TRY(image_decode(file, &whole, err));
    const error_code code =
        out != NULL ? image_resize(&whole, SIDE, SIDE, IMAGE_BILINEAR, &small, err) : ERROR_NONE;
    image_free(&whole);
    if (out != NULL) {
        *out = (encoder_input *)small.rgb;
    }
    return code;
}

static void begin(image_encoder *e, const encoder_input *input, float *rows) {
    ((scripted_encoder *)e)->input = input;
    ((scripted_encoder *)e)->rows = rows;
}

static error_code advance(image_encoder *e, encoding_progress *progress, error_info *err) {
    (void)err;
    const scripted_encoder *own = (scripted_encoder *)e;
    for (size_t i = 0; i < N_ROWS; i++) {
        const uint8_t *pixel = (const uint8_t *)own->input + 3 * i;
        own->rows[i] = (float)(pixel[0] << 16 | pixel[1] << 8 | pixel[2]);
    }
    *progress = (encoding_progress){.is_done = true, .share = 1};
    return ERROR_NONE;
}

scripted_encoder scripted_encoder_make(void) {
    static const image_encoder_verbs VERBS = {key, probe, discard, decode, begin, advance};
    return (scripted_encoder){.base = {.verbs = &VERBS, .row_width = 1, .rows_bytes = MIB}};
}
