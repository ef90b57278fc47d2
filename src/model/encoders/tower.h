/* tower.h: the layers that image encoders share. Names of tensors are whole but for their ending.
 */
#pragma once
#include "model/encoders/family.h"

typedef struct {
    builder *b;
    encoder *e;
    norm_kind norm;
    float epsilon;
    size_t n_blocks, n_heads, n_hidden;
    float attention_scale; /* 0 for the usual one */
    bool norms_heads;      /* queries, keys and values have an RMS norm in each head */
    operand pixels, position, rope, stream; /* the first two are parts of the input */
    size_t normed, clamped, qkv, mixed, hidden, joined, joined_hidden, result; /* buffers */
} tower;

typedef struct {
    char text[96];
} tensor_name;

tensor_name tower_name(const char *format, ...) PRINTF_LIKE(1);

/* Reads the keys, and emits the input. `patch_pixels` and `merge` must be set. */
tower tower_begin(builder *b, encoder *e, norm_kind norm, bool has_blocks);
/* A weight is required where `name` is not NULL. */
void tower_norm(tower *t, const char *name, norm_kind kind, operand src, operand dst);
/* With its bias and its bounds, if it has any. */
void tower_linear(tower *t, const char *name, operand src, operand dst, bool accumulate);
/* The stream becomes the patches' embeddings, with their positions'. */
void tower_embed(tower *t);
/* With norms after each sublayer where the file has them. */
void tower_block(tower *t, size_t index);
/* Each row's patches side by side; or with a factor, their sum times that, less `offset`. */
operand tower_join(tower *t, operand src, float factor, const tensor_info *offset);
/* Part `index` of the result, as wide as the text model. */
operand tower_result(tower *t, size_t index);
