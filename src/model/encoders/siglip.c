/* siglip.c: the encoders on SigLIP, which takes squares of one size: SmolVLM's and Gemma 3's. */
#include <stdio.h>

#include "model/encoders/tower.h"

/* SmolVLM's vocabulary names so many rows and columns. */
enum { MAX_TILES_ACROSS = 6 };

static size_t tile_side_rows(const encoder *e) {
    return e->tile_pixels / e->patch_pixels / e->merge;
}

static tower build_tower(builder *b, encoder *e, size_t usual_merge) {
    e->patch_pixels = builder_count(b, "vision.patch_size", NO_LAYER, 0);
    e->merge = builder_count(b, "vision.projector.scale_factor", NO_LAYER, usual_merge);
    e->tile_pixels = builder_count(b, "vision.image_size", NO_LAYER, 0);
    const size_t side = tile_side_rows(e);
    e->facts.max_run_rows = e->facts.max_rows = side * side;
    if (side < 2 || e->tile_pixels > 4096 || side * e->merge != e->tile_pixels / e->patch_pixels) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "tiles of %zu pixels do not fit rows of %zu x %zu pixels", e->tile_pixels,
                     e->merge, e->patch_pixels);
    }
    tower t = tower_begin(b, e, NORM_LAYER, true);
    tower_embed(&t);
    for (size_t i = 0; i < t.n_blocks && builder_ok(b); i++) {
        tower_block(&t, i);
    }
    tower_norm(&t, "v.post_ln", NORM_LAYER, t.stream, t.stream);
    return t;
}

static void build_gemma3(builder *b, encoder *e, const model *text) {
    (void)text;
    e->facts.attention = IMAGE_WHOLE;
    e->limits = (encoder_limits){0};
    tower t = build_tower(b, e, 4);
    const operand pooled = tower_join(&t, t.stream, 1.0f / (float)e->network.join_rows, NULL);
    tower_norm(&t, "mm.soft_emb_norm", NORM_RMS, pooled, pooled);
    tower_linear(&t, "mm.input_projection", pooled, tower_result(&t, 0), false);
}

static void lay_out_gemma3(const encoder *e, size_t width, size_t height, image_layout *out) {
    (void)width;
    (void)height;
    const size_t side = tile_side_rows(e);
    encoder_lay_out_run(e, side, side, "\n\n<start_of_image>", "<end_of_image>\n\n", out);
    out->width = out->height = e->tile_pixels;
}

const encoder_family ENCODER_GEMMA3 = {
    .type = "gemma3",
    .architectures = "|gemma3|",
    .row_token = "<image_soft_token>",
    .filter = IMAGE_BILINEAR,
    .build = build_gemma3,
    .lay_out = lay_out_gemma3,
};

static void build_smolvlm(builder *b, encoder *e, const model *text) {
    (void)text;
    tower t = build_tower(b, e, 2);
    tower_linear(&t, "mm.model.fc", tower_join(&t, t.stream, 0, NULL), tower_result(&t, 0), false);
    /* Files from before that key have the models' own four tiles. */
    e->longest_pixels =
        size_min(builder_count(b, "vision.preproc_image_size", NO_LAYER, 4 * e->tile_pixels),
                 size_min(MAX_TILES_ACROSS * e->tile_pixels, 4096));
    const size_t across = size_div_up(e->longest_pixels, e->tile_pixels);
    const size_t n_rows = (across * across + (across > 1)) * e->facts.max_run_rows;
    const size_t asked = e->limits.max_tokens > 0 ? e->limits.max_tokens : n_rows;
    e->facts.max_rows = size_max(size_min(asked, n_rows), e->facts.max_run_rows);
    e->limits = (encoder_limits){0, e->facts.max_rows};
}

/* The other side follows the longer one, in transformers' very steps. */
static size_t shorter_side(size_t longer, size_t width, size_t height) {
    const double aspect = (double)width / (double)height;
    return (size_t)(width >= height ? (double)longer / aspect : (double)longer * aspect);
}

typedef struct {
    size_t width, height;    /* with the longer side scaled */
    size_t n_across, n_down; /* the tiles that this is stretched over */
} tiling;

static tiling tile_within(const encoder *e, size_t longest, size_t width, size_t height) {
    const bool is_wide = width >= height;
    const size_t other = size_max(size_round_up(shorter_side(longest, width, height), 2), 1);
    tiling t = {.width = is_wide ? longest : other, .height = is_wide ? other : longest};
    const size_t n_long = size_div_up(longest, e->tile_pixels);
    const size_t stretched = shorter_side(n_long * e->tile_pixels, t.width, t.height);
    const size_t n_short = size_min(size_max(size_div_up(stretched, e->tile_pixels), 1), n_long);
    t.n_across = is_wide ? n_long : n_short;
    t.n_down = is_wide ? n_short : n_long;
    return t;
}

/* The longer side gives up a tile at a time, until the rows are within the limit. */
static tiling tile(const encoder *e, size_t width, size_t height) {
    for (size_t longest = e->longest_pixels;;) {
        const tiling t = tile_within(e, longest, width, height);
        const size_t n_tiles = t.n_across * t.n_down;
        if (n_tiles == 1 || (n_tiles + 1) * e->facts.max_run_rows <= e->facts.max_rows) {
            return t;
        }
        longest = (size_max(t.n_across, t.n_down) - 1) * e->tile_pixels;
    }
}

static void first_size_smolvlm(const encoder *e, size_t *width, size_t *height) {
    const tiling t = tile(e, *width, *height);
    *width = t.width;
    *height = t.height;
}

static void lay_out_smolvlm(const encoder *e, size_t width, size_t height, image_layout *out) {
    static const char EDGE[] = "<fake_token_around_image>";
    const tiling t = tile(e, width, height);
    const size_t n_tiles = t.n_across * t.n_down > 1 ? t.n_across * t.n_down : 0;
    out->width = t.n_across * e->tile_pixels;
    out->height = t.n_down * e->tile_pixels;
    out->n_runs = n_tiles + 1;
    for (size_t i = 0; i <= n_tiles; i++) {
        image_run *run = &out->runs[i];
        run->grid_height = run->grid_width = tile_side_rows(e);
        if (i < n_tiles) {
            snprintf(run->before, sizeof run->before, "%s%s<row_%d_col_%d>",
                     i > 0 && i % t.n_across == 0 ? "\n" : "", EDGE, (int)(i / t.n_across + 1),
                     (int)(i % t.n_across + 1));
        } else {
            snprintf(run->before, sizeof run->before, "%s%s<global-img>", i > 0 ? "\n\n" : "",
                     EDGE);
        }
    }
    snprintf(out->after, sizeof out->after, "%s", EDGE);
}

const encoder_family ENCODER_SMOLVLM = {
    .type = "idefics3",
    .architectures = "|llama|",
    .row_token = "<image>",
    .filter = IMAGE_LANCZOS,
    .build = build_smolvlm,
    .lay_out = lay_out_smolvlm,
    .first_size = first_size_smolvlm,
};
