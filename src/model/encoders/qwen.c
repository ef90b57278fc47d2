/* qwen.c: the encoder of Qwen3-VL, and of Qwen3.5 to Qwen4, which keeps an image's own size. */
#include <math.h>

#include "model/encoders/tower.h"

/* At the second, a 1920x1080 screenshot keeps 70% of its width. */
enum { USUAL_MIN_ROWS = 64, USUAL_MAX_ROWS = 1024 };

static void merge(tower *t, const char *first, const char *second, operand joined, size_t part) {
    const operand hidden = builder_operand(t->b, t->joined_hidden, 0, joined.width);
    tower_linear(t, first, joined, hidden, false);
    builder_emit(t->b, (op){OP_ACTIVATE, hidden, hidden, .activate = {ACTIVATION_GELU, true}});
    tower_linear(t, second, hidden, tower_result(t, part), false);
}

static bool feeds_deepstack(const builder *b, size_t block) {
    return builder_peek(b, NO_LAYER, tower_name("v.deepstack.%zu.fc1", block).text) != NULL;
}

static void add_deepstack(tower *t, size_t block, size_t part) {
    const operand joined = tower_join(t, t->stream, 0, NULL);
    tower_norm(t, tower_name("v.deepstack.%zu.norm", block).text, NORM_LAYER, joined, joined);
    merge(t, tower_name("v.deepstack.%zu.fc1", block).text,
          tower_name("v.deepstack.%zu.fc2", block).text, joined, part);
}

/* A still image fills both frames of the convolution. */
static void embed(tower *t) {
    tower_embed(t);
    const tensor_info *second = model_file_find(t->e->file, "v.patch_embd.weight.1");
    if (second == NULL || second->dims[0] != t->pixels.width ||
        second->dims[1] != t->stream.width || second->n_dims != 2) {
        builder_fail(t->b, ERROR_INPUT, "tensor v.patch_embd.weight.1 is missing or misshapen");
    }
    builder_emit(t->b, (op){OP_MATMUL, t->stream, t->pixels, true, true, .matmul = {second}});
}

static void settle_limits(builder *b, encoder *e) {
    const size_t side = e->patch_pixels * e->merge;
    const size_t least = builder_count_or_zero(b, "vision.image_min_pixels", NO_LAYER);
    const size_t most = builder_count_or_zero(b, "vision.image_max_pixels", NO_LAYER);
    /* Room above a minimum, since sides are rounded up to reach it. */
    const size_t usual_max = size_max(USUAL_MAX_ROWS, 2 * e->limits.min_tokens);
    encoder_settle_limits(e, least > 0 ? least / side / side : USUAL_MIN_ROWS,
                          most > 0 ? size_min(most / side / side, usual_max) : usual_max);
}

/* Only Qwen3-VL adds such rows, and some sizes are as wide as Qwen3.5's. */
static void check_deepstack(builder *b, const encoder *e, const model *text) {
    const char *architecture = text != NULL ? model_facts_of(text)->architecture : NULL;
    if (architecture != NULL &&
        (e->facts.n_deepstack > 0) != str_starts_with(str_from(architecture), STR("qwen3vl"))) {
        builder_fail(b, ERROR_INPUT, "it belongs to another model: it is %s, and the model is %s",
                     e->facts.n_deepstack > 0 ? "Qwen3-VL's" : "for Qwen3.5 or later",
                     architecture);
    }
}

static void build(builder *b, encoder *e, const model *text) {
    e->patch_pixels = builder_count(b, "vision.patch_size", NO_LAYER, 0);
    e->merge = builder_count(b, "vision.spatial_merge_size", NO_LAYER, 2);
    e->facts.has_grid_positions = true;
    settle_limits(b, e);
    tower t = tower_begin(b, e, NORM_LAYER, true);
    for (size_t i = 0; i < t.n_blocks && builder_ok(b); i++) {
        e->facts.n_deepstack += feeds_deepstack(b, i);
    }
    check_deepstack(b, e, text);
    embed(&t);
    for (size_t i = 0, part = 0; i < t.n_blocks && builder_ok(b); i++) {
        tower_block(&t, i);
        if (feeds_deepstack(b, i)) {
            add_deepstack(&t, i, ++part);
        }
    }
    tower_norm(&t, "v.post_ln", NORM_LAYER, t.stream, t.stream);
    merge(&t, "mm.0", "mm.2", tower_join(&t, t.stream, 0, NULL), 0);
}

/* transformers' smart_resize, in the same steps, so that it rounds alike. */
static void lay_out(const encoder *e, size_t width, size_t height, image_layout *out) {
    const double side = (double)(e->patch_pixels * e->merge);
    const double w = (double)width, h = (double)height;
    const double least = (double)e->limits.min_tokens, most = (double)e->limits.max_tokens;
    double across = rint(w / side), down = rint(h / side);
    if (across * down < least) {
        const double growth = sqrt(least * side * side / (h * w));
        across = ceil(w * growth / side);
        down = ceil(h * growth / side);
    }
    if (across * down > most) {
        const double shrinkage = sqrt(h * w / (most * side * side));
        across = floor(w / shrinkage / side);
        down = floor(h / shrinkage / side);
    }
    encoder_lay_out_run(e, (size_t)across, (size_t)down, "<|vision_start|>", "<|vision_end|>", out);
}

const encoder_family ENCODER_QWEN = {
    .type = "qwen3vl_merger",
    .architectures = "|qwen3vl|qwen3vlmoe|qwen35|qwen35moe|qwen4exp|",
    .row_token = "<|image_pad|>",
    .filter = IMAGE_BICUBIC,
    .rope = PATCH_ROPE_SHARED,
    .rope_base = 10000,
    .build = build,
    .lay_out = lay_out,
};
