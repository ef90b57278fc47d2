/* gemma4.c: Gemma 4's encoders, which scale an image to the area of a budget of rows: a tower like
 * the text model, and the 12B's, which only embeds large patches. */
#include <math.h>

#include "model/encoders/tower.h"

/* The model was trained on these. transformers' default is the third, at which a 1920x1080
 * screenshot keeps 55% of its width; at the fourth it keeps 78%. */
static const size_t BUDGETS[] = {70, 140, 280, 560, 1120};
enum { USUAL_MIN_ROWS = 280, USUAL_MAX_ROWS = 560 };

static void read_sizes(builder *b, encoder *e, const model *text) {
    e->patch_pixels = builder_count(b, "vision.patch_size", NO_LAYER, 0);
    e->merge = builder_count(b, "vision.projector.scale_factor", NO_LAYER, 3);
    encoder_settle_limits(e, USUAL_MIN_ROWS, USUAL_MAX_ROWS);
    /* No key tells the causal sizes, but they are those with inputs for each layer. */
    const value layer_inputs = text != NULL ? value_get(model_file_metadata(model_source(text)),
                                                        "gemma4.embedding_length_per_layer_input")
                                            : value_null();
    const bool is_causal = layer_inputs.kind == VALUE_INT && layer_inputs.integer > 0;
    e->facts.attention = is_causal ? IMAGE_CAUSAL : IMAGE_WHOLE_IN_WINDOW;
}

static void project(tower *t, operand joined) {
    tower_norm(t, NULL, NORM_RMS, joined, joined);
    tower_linear(t, "mm.input_projection", joined, tower_result(t, 0), false);
}

static void build(builder *b, encoder *e, const model *text) {
    read_sizes(b, e, text);
    for (size_t i = 0; i < sizeof e->levels / sizeof(float); i++) {
        e->levels[i / 256][i % 256] = 2 * (e->levels[i / 256][i % 256] - 0.5f);
    }
    tower t = tower_begin(b, e, NORM_RMS, true);
    t.attention_scale = 1;
    t.norms_heads = true;
    tower_embed(&t);
    for (size_t i = 0; i < t.n_blocks && builder_ok(b); i++) {
        tower_block(&t, i);
    }
    const float factor = sqrtf((float)e->width) / (float)e->network.join_rows;
    const tensor_info *mean = builder_optional(b, NO_LAYER, "v.std_bias", e->width);
    const operand pooled = tower_join(&t, t.stream, factor, mean);
    if (mean != NULL) {
        const tensor_info *scale = builder_required(b, NO_LAYER, "v.std_scale", e->width);
        builder_emit(b, (op){OP_SCALE, pooled, pooled, .scale = {1, scale}});
    }
    project(&t, pooled);
}

static void build_unified(builder *b, encoder *e, const model *text) {
    read_sizes(b, e, text);
    e->patch_pixels *= e->merge;
    e->merge = 1;
    tower t = tower_begin(b, e, NORM_LAYER, false);
    const float last_epsilon = t.epsilon;
    const operand normed = builder_operand(b, t.normed, 0, t.pixels.width);
    t.epsilon = 1e-5f;
    tower_norm(&t, "v.patch_norm.1", NORM_LAYER, t.pixels, normed);
    tower_linear(&t, "v.patch_embd", normed, t.stream, false);
    tower_norm(&t, "v.patch_norm.2", NORM_LAYER, t.stream, t.stream);
    builder_emit(b, (op){OP_SCALE, t.stream, t.position, true, .scale = {.factor = 1}});
    tower_norm(&t, "v.patch_norm.3", NORM_LAYER, t.stream, t.stream);
    t.epsilon = last_epsilon;
    project(&t, tower_join(&t, t.stream, 0, NULL));
}

/* The least of the budgets that holds the image's own pixels, within the limits. */
static size_t budget_of(const encoder *e, size_t n_pixels) {
    const size_t side = e->patch_pixels * e->merge;
    size_t budget = size_max(size_div_up(n_pixels, side * side), e->limits.min_tokens);
    for (size_t i = 0; i < COUNT_OF(BUDGETS); i++) {
        if (BUDGETS[i] >= budget) {
            budget = BUDGETS[i];
            break;
        }
    }
    return size_min(budget, e->limits.max_tokens);
}

static void lay_out(const encoder *e, size_t width, size_t height, image_layout *out) {
    const size_t budget = budget_of(e, width * height);
    const double side = (double)(e->patch_pixels * e->merge);
    const double factor = sqrt((double)budget * side * side / ((double)height * (double)width));
    size_t across = (size_t)(factor * (double)width / side);
    size_t down = (size_t)(factor * (double)height / side);
    if (down == 0) {
        across = size_min(width / height, budget);
    } else if (across == 0) {
        down = size_min(height / width, budget);
    }
    const size_t most = e->positions->dims[1] / e->merge;
    encoder_lay_out_run(e, size_min(across, most), size_min(down, most), "<|image>", "<image|>",
                        out);
}

const encoder_family ENCODER_GEMMA4 = {
    .type = "gemma4v",
    .architectures = "|gemma4|",
    .row_token = "<|image|>",
    .filter = IMAGE_BICUBIC,
    .positions = POSITIONS_EACH_AXIS,
    .rope = PATCH_ROPE_APART,
    .rope_base = 100,
    .build = build,
    .lay_out = lay_out,
};

const encoder_family ENCODER_GEMMA4_UNIFIED = {
    .type = "gemma4uv",
    .architectures = "|gemma4|",
    .row_token = "<|image|>",
    .filter = IMAGE_BICUBIC,
    .positions = POSITIONS_EACH_AXIS,
    .build = build_unified,
    .lay_out = lay_out,
};
