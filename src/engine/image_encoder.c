/* image_encoder.c: finds a model's encoder, and joins it to the decoders and the executor. */
#include "engine/image_encoder.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"
#include "format/projector.h"
#include "image/image.h"

/* Encoded rows are kept for a history that is rewritten before an image: those of so many of the
 * largest images, but within these bytes and this part of free memory. */
enum { KEPT_IMAGES = 16, MAX_KEPT_BYTES = 256 * MIB, KEPT_SHARE = 32 };

typedef struct {
    image_encoder base;
    encoder *description;
    encoding_options options;
    encoding *job;
} model_encoder;

static const encoder *description_of(const image_encoder *e) {
    return ((const model_encoder *)e)->description;
}

static error_code key_of(const image_encoder *e, uint8_t key[ENCODER_KEY_BYTES], error_info *err) {
    return encoder_key(description_of(e), key, err);
}

static error_code probe(const image_encoder *e, str file, ls_image_info *size, image_layout *layout,
                        error_info *err) {
    image_info found;
    TRY(image_probe(file, &found, err));
    *size = (ls_image_info){.width = found.width, .height = found.height};
    encoder_layout(description_of(e), found.width, found.height, layout);
    return ERROR_NONE;
}

static void discard(const image_encoder *e, encoder_input *input) {
    (void)e;
    encoder_input_destroy(input);
}

static error_code decode(const image_encoder *e, str file, encoder_input **out, error_info *err) {
    image picture;
    TRY(image_decode(file, &picture, err));
    const error_code code = out != NULL
                                ? encoder_input_create(description_of(e), picture.rgb,
                                                       picture.width, picture.height, out, err)
                                : ERROR_NONE;
    image_free(&picture);
    return code;
}

static void begin(image_encoder *e, const encoder_input *input, float *rows) {
    encoding_begin(((model_encoder *)e)->job, input, rows);
}

static error_code advance(image_encoder *e, encoding_progress *progress, error_info *err) {
    return encoding_advance(((model_encoder *)e)->job, progress, err);
}

/* A model still serves text if its own encoder cannot run. */
static error_code find(const ls_engine_options *options, const model *text, encoder **out,
                       error_info *err) {
    const encoder_limits limits = {options->image_min_tokens, options->image_max_tokens};
    if (options->encoder_path != NULL) {
        return encoder_open(options->encoder_path, text, limits, out, err);
    }
    const bool may_hold_one = os_path_kind_of(options->model_path) == OS_PATH_FOLDER ||
                              projector_is_inside(model_source(text));
    const error_code code =
        may_hold_one ? encoder_open(options->model_path, text, limits, out, err) : ERROR_NOT_FOUND;
    if (code != ERROR_NONE && code != ERROR_NOT_FOUND) {
        log_write(LOG_WARNING, "the model will not see images: %s", err->message);
    }
    return code == ERROR_MEMORY ? code : ERROR_NONE;
}

static image_encoder describe(const encoder_facts *facts, const model *text, const tokenizer *tok) {
    static const image_encoder_verbs VERBS = {key_of, probe, discard, decode, begin, advance};
    const uint32_t row_token = tokenizer_find_special(tok, str_from(facts->row_token));
    const size_t image_bytes = facts->max_rows * facts->row_width * sizeof(float);
    const size_t spare_bytes = size_min(MAX_KEPT_BYTES, os_available_memory_bytes() / KEPT_SHARE);
    return (image_encoder){
        .verbs = &VERBS,
        .row_width = facts->row_width,
        .has_grid_positions = facts->has_grid_positions,
        .whole_run_rows = image_encoder_sees_runs(model_program(text)) ? facts->max_run_rows : 0,
        .stand_in = row_token != TOKEN_NONE ? row_token : 0,
        .rows_bytes = size_max(image_bytes, size_min(KEPT_IMAGES * image_bytes, spare_bytes)),
    };
}

static error_code check_fit(const encoder_facts *facts, const model *text, error_info *err) {
    if (facts->n_deepstack > MAX_IMAGE_PARTS) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "the image encoder has %zu deepstack layers, but the most is %d",
                         facts->n_deepstack, MAX_IMAGE_PARTS);
    }
    if (facts->has_grid_positions && !program_has_grid_positions(model_program(text))) {
        return error_set(err, ERROR_INPUT,
                         "the image encoder needs M-RoPE, but %s has no rope.dimension_sections",
                         model_file_path(model_source(text)));
    }
    return ERROR_NONE;
}

error_code image_encoder_open(const ls_engine_options *options, const model *text,
                              const tokenizer *tok, size_t n_threads, image_encoder **out,
                              error_info *err) {
    encoder *description = NULL;
    TRY(options->no_encoder ? ERROR_NONE : find(options, text, &description, err));
    if (description == NULL) {
        return ERROR_NONE;
    }
    const error_code code = check_fit(encoder_facts_of(description), text, err);
    model_encoder *e = code == ERROR_NONE ? mem_alloc(1, sizeof *e) : NULL;
    if (e == NULL) {
        encoder_close(description);
        return code != ERROR_NONE ? code : error_memory(err);
    }
    *e = (model_encoder){describe(encoder_facts_of(description), text, tok), description,
                         .options = {n_threads, .stays_on_host = options->encoder_on_cpu}};
    *out = &e->base;
    return ERROR_NONE;
}

void image_encoder_close(image_encoder *e) {
    if (e != NULL) {
        encoder_close(((model_encoder *)e)->description);
        mem_free(e);
    }
}

size_t image_encoder_plan_bytes(const image_encoder *e, bool is_on_device) {
    if (e == NULL) {
        return 0;
    }
    const model_encoder *own = (const model_encoder *)e;
    return e->rows_bytes +
           (is_on_device ? 0 : encoding_plan_bytes(own->description, &own->options));
}

const encoder_program *image_encoder_for_devices(const image_encoder *e) {
    const model_encoder *own = (const model_encoder *)e;
    return e != NULL && !own->options.stays_on_host ? encoder_program_of(own->description) : NULL;
}

error_code image_encoder_attach(image_encoder *e, executor *ex, error_info *err) {
    model_encoder *own = (model_encoder *)e;
    return e != NULL ? encoding_create(ex, own->description, &own->options, &own->job, err)
                     : ERROR_NONE;
}

void image_encoder_detach(image_encoder *e) {
    if (e != NULL) {
        encoding_destroy(((model_encoder *)e)->job);
        ((model_encoder *)e)->job = NULL;
    }
}
