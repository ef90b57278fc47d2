/* encoder.c: opens a projector, hands it to its family, and checks that it fits the text model. */
#include <math.h>
#include <stdio.h>

#include "format/projector.h"
#include "model/encoders/family.h"

static const encoder_family *const FAMILIES[] = {
    &ENCODER_QWEN, &ENCODER_GEMMA4, &ENCODER_GEMMA4_UNIFIED, &ENCODER_GEMMA3, &ENCODER_SMOLVLM};

static error_code find_family(value metadata, const encoder_family **out, error_info *err) {
    const value architecture = value_get(metadata, "general.architecture");
    if (!value_is_text(architecture, "clip")) {
        return error_set(err, ERROR_INPUT,
                         "this is no projector; give the file with \"mmproj\" in its name");
    }
    const value sees = value_get(metadata, "clip.has_vision_encoder");
    if (sees.kind != VALUE_BOOL || !sees.boolean) {
        return error_set(err, ERROR_UNSUPPORTED, "this projector has no encoder of images");
    }
    const str type = projector_type(metadata);
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (str_is(type, FAMILIES[i]->type)) {
            *out = FAMILIES[i];
            return ERROR_NONE;
        }
    }
    error_format(err, "the projector type \"%.64s\" is not supported, only %s", type.ptr,
                 FAMILIES[0]->type);
    for (size_t i = 1; i < COUNT_OF(FAMILIES); i++) {
        error_format(err, "%s, %s", err->message, FAMILIES[i]->type);
    }
    return ERROR_UNSUPPORTED;
}

static bool serves(const encoder_family *family, const char *architecture) {
    char barred[80];
    snprintf(barred, sizeof barred, "|%s|", architecture);
    return strstr(family->architectures, barred) != NULL;
}

error_code encoder_check_architecture(const char *architecture, error_info *err) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (serves(FAMILIES[i], architecture)) {
            return ERROR_NONE;
        }
    }
    return error_set(err, ERROR_UNSUPPORTED, "no image encoder of %s models is supported",
                     architecture);
}

static void check_text_model(builder *b, const encoder *e, const model_facts *text) {
    if (!serves(e->family, text->architecture)) {
        builder_fail(b, ERROR_INPUT,
                     "it belongs to another model: it is of type %s, and the model is %s",
                     e->family->type, text->architecture);
    } else if (e->facts.n_embd != text->n_embd) {
        builder_fail(b, ERROR_INPUT,
                     "it belongs to another size of the model: its rows have %zu values, and the "
                     "model's have %zu",
                     e->facts.n_embd, text->n_embd);
    }
}

static void read_levels(builder *b, encoder *e) {
    for (size_t channel = 0; channel < 3; channel++) {
        double mean = NAN, deviation = NAN;
        (void)value_to_double(value_at(builder_key(b, "vision.image_mean"), channel), &mean);
        (void)value_to_double(value_at(builder_key(b, "vision.image_std"), channel), &deviation);
        if (!(fabs(mean) < 1e6 && deviation > 1e-6)) {
            builder_fail(b, ERROR_INPUT,
                         "clip.vision.image_mean and image_std need a number for each colour");
            return;
        }
        for (size_t level = 0; level < 256; level++) {
            e->levels[channel][level] = (float)(((double)level / 255 - mean) / deviation);
        }
    }
}

static void take_positions(builder *b, encoder *e) {
    e->positions = builder_peek(b, NO_LAYER, "v.position_embd");
    const size_t *dims = e->positions != NULL ? e->positions->dims : (const size_t[4]){0};
    const size_t side = (size_t)sqrt((double)dims[1]);
    const bool fits = e->family->positions == POSITIONS_GRID
                          ? dims[2] == 1 && side * side == dims[1]
                          : dims[2] == 2 && dims[1] >= MIN_RUN_ROWS * e->merge;
    if (!fits || dims[0] != e->width || dims[3] != 1) {
        builder_fail(b, ERROR_INPUT, "tensor v.position_embd.weight is missing or misshapen");
    }
}

static bool is_used(const encoder *e, const tensor_info *tensor) {
    const str name = str_from(tensor->name);
    bool found = tensor == e->positions || str_starts_with(name, STR("a.")) ||
                 str_starts_with(name, STR("mm.a.")) || str_ends_with(name, STR("put_min")) ||
                 str_ends_with(name, STR("put_max"));
    for (size_t i = 0; !found && i < e->network.prog.n_ops; i++) {
        op_tensor tensors[MAX_OP_TENSORS];
        for (size_t n = op_tensors(&e->network.prog.ops[i], tensors); n-- > 0;) {
            found |= tensors[n].tensor == tensor;
        }
    }
    return found;
}

/* A tensor that the program lacks would leave the rows wrong, and nothing would show it. */
static error_code check_all_used(const encoder *e, error_info *err) {
    for (size_t i = 0; i < model_file_tensor_count(e->file); i++) {
        const tensor_info *tensor = model_file_tensor_at(e->file, i);
        if (!is_used(e, tensor)) {
            return error_set(err, ERROR_UNSUPPORTED, "tensor %.100s has no place in a %s encoder",
                             tensor->name, e->family->type);
        }
    }
    return ERROR_NONE;
}

static error_code build(encoder *e, const model *text, error_info *err) {
    TRY(find_family(model_file_metadata(e->file), &e->family, err));
    builder *b = builder_create(e->mem, e->file, "clip", err);
    if (b == NULL) {
        return error_memory(err);
    }
    e->facts.type = e->family->type;
    e->facts.row_token = e->family->row_token;
    e->facts.n_embd = builder_count(b, "vision.projection_dim", NO_LAYER, 0);
    if (text != NULL) {
        check_text_model(b, e, model_facts_of(text));
    }
    read_levels(b, e);
    e->family->build(b, e, text);
    take_positions(b, e);
    builder_skip_rest(b);
    TRY(builder_finish(b, &e->network.prog));
    e->facts.row_width = e->network.prog.logits.width;
    e->network.max_rows = e->facts.max_run_rows * e->network.join_rows;
    if (e->network.max_rows > MAX_RUN_PATCHES) {
        return error_set(err, ERROR_LIMIT, "images of %zu patches are too large",
                         e->network.max_rows);
    }
    return check_all_used(e, err);
}

static error_code fill(encoder *e, const char *path, const model *text, error_info *err) {
    e->key = arena_alloc(e->mem, 1, sizeof *e->key);
    if (e->key == NULL || (e->key->monitor = os_monitor_create()) == NULL) {
        return error_memory(err);
    }
    TRY(projector_open(path, PROJECTOR_TO_RUN, &e->file, err));
    TRY(encoder_note_source(e, err));
    const error_code code = build(e, text, err);
    return code != ERROR_NONE ? error_wrap(err, code, "%s", path) : ERROR_NONE;
}

error_code encoder_check_limits(encoder_limits limits, error_info *err) {
    if (limits.max_tokens > 0 && limits.min_tokens > limits.max_tokens) {
        return error_set(err, ERROR_INPUT,
                         "--image-min-tokens is %zu, which is above --image-max-tokens, %zu",
                         limits.min_tokens, limits.max_tokens);
    }
    return ERROR_NONE;
}

error_code encoder_open(const char *path, const model *text, encoder_limits limits, encoder **out,
                        error_info *err) {
    TRY(encoder_check_limits(limits, err));
    arena *mem = arena_create();
    encoder *e = mem != NULL ? arena_alloc(mem, 1, sizeof *e) : NULL;
    if (e == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    e->mem = mem;
    e->limits = (encoder_limits){size_min(limits.min_tokens, MAX_IMAGE_ROWS),
                                 size_min(limits.max_tokens, MAX_IMAGE_ROWS)};
    const error_code code = fill(e, path, text, err);
    if (code != ERROR_NONE) {
        encoder_close(e);
        return code;
    }
    *out = e;
    return ERROR_NONE;
}

void encoder_close(encoder *e) {
    if (e != NULL) {
        os_monitor_destroy(e->key != NULL ? e->key->monitor : NULL);
        model_file_close(e->file);
        arena_destroy(e->mem);
    }
}

const encoder_facts *encoder_facts_of(const encoder *e) {
    return &e->facts;
}

const encoder_program *encoder_program_of(const encoder *e) {
    return &e->network;
}

void encoder_settle_limits(encoder *e, size_t usual_min, size_t usual_max) {
    const encoder_limits asked = e->limits;
    size_t most = asked.max_tokens > 0 ? asked.max_tokens : size_max(usual_max, asked.min_tokens);
    most = size_min(size_max(most, MIN_RUN_ROWS), MAX_IMAGE_ROWS);
    const size_t least = asked.min_tokens > 0 ? asked.min_tokens : usual_min;
    e->limits = (encoder_limits){size_min(size_max(least, MIN_RUN_ROWS), most), most};
    e->facts.max_rows = e->facts.max_run_rows = most;
}

void encoder_lay_out_run(const encoder *e, size_t grid_width, size_t grid_height,
                         const char *before, const char *after, image_layout *out) {
    image_run *run = out->runs;
    *run = (image_run){"", size_max(grid_height, 1), size_max(grid_width, 1)};
    size_t *longer = run->grid_width >= run->grid_height ? &run->grid_width : &run->grid_height;
    const size_t shorter = size_min(run->grid_width, run->grid_height);
    *longer = size_max(size_min(*longer, e->facts.max_run_rows / shorter),
                       size_div_up(MIN_RUN_ROWS, shorter));
    snprintf(run->before, sizeof run->before, "%s", before);
    snprintf(out->after, sizeof out->after, "%s", after);
    out->n_runs = 1;
    out->width = run->grid_width * e->merge * e->patch_pixels;
    out->height = run->grid_height * e->merge * e->patch_pixels;
}

void encoder_layout(const encoder *e, size_t width, size_t height, image_layout *out) {
    ASSERT(width > 0 && height > 0);
    *out = (image_layout){0};
    e->family->lay_out(e, width, height, out);
    for (size_t i = 0; i < out->n_runs; i++) {
        out->n_rows += out->runs[i].grid_height * out->runs[i].grid_width;
    }
    ASSERT(out->n_rows <= e->facts.max_rows);
}
