/* tower.c: a vision transformer's input, blocks and pooling. */
#include "model/encoders/tower.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_HEAD_WIDTH = 512, MAX_BLOCKS = 1024 };

tensor_name tower_name(const char *format, ...) {
    tensor_name name;
    va_list args;
    va_start(args, format);
    vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    return name;
}

static operand whole(const tower *t, size_t buffer, size_t width) {
    return builder_operand(t->b, buffer, 0, width);
}

static void read_block_keys(tower *t) {
    encoder *e = t->e;
    t->n_blocks = builder_count(t->b, "vision.block_count", NO_LAYER, 0);
    t->n_heads = builder_count(t->b, "vision.attention.head_count", NO_LAYER, 0);
    e->head_width = e->width / t->n_heads;
    if (e->width % t->n_heads != 0 || e->head_width % 4 != 0 || e->head_width > MAX_HEAD_WIDTH ||
        t->n_blocks > MAX_BLOCKS) {
        builder_fail(t->b, ERROR_UNSUPPORTED,
                     "%zu blocks of width %zu with %zu heads are not supported", t->n_blocks,
                     e->width, t->n_heads);
    }
    /* Old files have exchanged this key with the width, or give 0. */
    const tensor_info *up = builder_peek(t->b, NO_LAYER, "v.blk.0.ffn_up");
    t->n_hidden = up != NULL ? up->dims[1] : 1;
}

static void copy(tower *t, operand src, operand dst) {
    builder_emit(t->b, (op){OP_SCALE, dst, src, .scale = {.factor = 1}});
}

tower tower_begin(builder *b, encoder *e, norm_kind norm, bool has_blocks) {
    tower t = {.b = b, .e = e, .norm = norm};
    t.epsilon = (float)builder_real(b, "vision.attention.layer_norm_epsilon", 1e-6);
    e->width = builder_count(b, "vision.embedding_length", NO_LAYER, 0);
    if (e->patch_pixels > 256 || e->merge > 16) {
        builder_fail(b, ERROR_UNSUPPORTED, "rows of %zu patches of %zu pixels are not supported",
                     e->merge, e->patch_pixels);
    }
    if (has_blocks) {
        read_block_keys(&t);
    }
    const size_t n_pixels = encoder_pixel_width(e);
    const size_t input = builder_add_buffer(b);
    t.pixels = builder_operand(b, input, 0, n_pixels);
    t.position = builder_operand(b, input, n_pixels, e->width);
    t.rope = whole(&t, builder_add_buffer(b), encoder_rope_width(e));
    t.stream = whole(&t, builder_add_buffer(b), e->width);
    size_t *buffers[] = {&t.normed, &t.clamped, &t.qkv,           &t.mixed,
                         &t.hidden, &t.joined,  &t.joined_hidden, &t.result};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        *buffers[i] = builder_add_buffer(b);
    }
    e->network.first_joined_buffer = t.joined;
    e->network.join_rows = e->merge * e->merge;

    const operand rope = builder_operand(b, input, n_pixels + e->width, t.rope.width);
    builder_emit(b, (op){.kind = OP_INPUT, .dst = whole(&t, input, rope.offset + rope.width)});
    if (rope.width > 0) {
        copy(&t, rope, t.rope);
    }
    return t;
}

static op norm_op(tower *t, const char *name, norm_kind kind, size_t group_width) {
    op o = {.kind = OP_NORM, .norm = {kind, group_width, t->epsilon}};
    if (name != NULL) {
        o.norm.weight = builder_weight(t->b, NO_LAYER, name, group_width, 1);
        o.norm.bias = builder_bias(t->b, NO_LAYER, name, group_width);
    }
    return o;
}

void tower_norm(tower *t, const char *name, norm_kind kind, operand src, operand dst) {
    op o = norm_op(t, name, kind, src.width);
    o.src = src;
    o.dst = dst;
    builder_emit(t->b, o);
}

/* Emits nothing, and says so, if the file has no such bounds. */
static bool clamp(tower *t, const char *name, const char *side, operand src, size_t buffer) {
    const tensor_name lowest = tower_name("%s.%s_min", name, side);
    if (builder_optional(t->b, NO_LAYER, lowest.text, 1) == NULL) {
        return false;
    }
    const float *low = builder_read_vector(t->b, NO_LAYER, lowest.text, 1);
    const float *high =
        builder_read_vector(t->b, NO_LAYER, tower_name("%s.%s_max", name, side).text, 1);
    const operand dst = buffer == src.buffer ? src : whole(t, buffer, src.width);
    if (low != NULL && high != NULL) {
        builder_emit(t->b, (op){OP_CLAMP, dst, src, .clamp = {*low, *high}});
    }
    return true;
}

void tower_linear(tower *t, const char *name, operand src, operand dst, bool accumulate) {
    const bool is_in_block = src.buffer < t->joined && !accumulate;
    if (is_in_block && clamp(t, name, "input", src, t->clamped)) {
        src = whole(t, t->clamped, src.width);
    }
    const projection p = {builder_weight(t->b, NO_LAYER, name, src.width, dst.width),
                          builder_bias(t->b, NO_LAYER, name, dst.width), NULL};
    builder_emit(t->b,
                 (op){OP_MATMUL, dst, src, accumulate, .overflows_f16 = !is_in_block, .matmul = p});
    if (is_in_block) {
        clamp(t, name, "output", dst, dst.buffer);
    }
}

void tower_embed(tower *t) {
    copy(t, t->position, t->stream);
    tower_linear(t, "v.patch_embd", t->pixels, t->stream, true);
}

static bool has_weight(const tower *t, tensor_name name) {
    return builder_peek(t->b, NO_LAYER, name.text) != NULL;
}

static void add_to_stream(tower *t, tensor_name matrix, tensor_name post_norm, operand src) {
    if (!has_weight(t, post_norm)) {
        const projection p = {
            builder_weight(t->b, NO_LAYER, matrix.text, src.width, t->stream.width),
            builder_bias(t->b, NO_LAYER, matrix.text, t->stream.width), NULL};
        builder_emit(t->b, (op){OP_MATMUL, t->stream, src, true, .matmul = p});
        return;
    }
    const operand out = whole(t, t->normed, t->stream.width);
    tower_linear(t, matrix.text, src, out, false);
    tower_norm(t, post_norm.text, t->norm, out, out);
    builder_emit(t->b, (op){OP_SCALE, t->stream, out, true, .scale = {.factor = 1}});
}

static void project_heads(tower *t, size_t index, operand normed, const operand qkv[3]) {
    const tensor_name fused = tower_name("v.blk.%zu.attn_qkv", index);
    if (has_weight(t, fused)) {
        tower_linear(t, fused.text, normed, whole(t, t->qkv, 3 * normed.width), false);
    }
    for (size_t i = 0; i < 3 && !has_weight(t, fused); i++) {
        tower_linear(t, tower_name("v.blk.%zu.attn_%c", index, "qkv"[i]).text, normed, qkv[i],
                     false);
    }
    for (size_t i = 0; i < 3 && t->norms_heads; i++) {
        const tensor_name name = tower_name("v.blk.%zu.attn_%c_norm", index, "qkv"[i]);
        op o = norm_op(t, i < 2 ? name.text : NULL, NORM_RMS, t->e->head_width);
        o.src = o.dst = qkv[i];
        builder_emit(t->b, o);
    }
    const size_t part = t->e->head_width / (t->e->family->rope == PATCH_ROPE_APART ? 2 : 1);
    for (size_t i = 0; i < 2 && t->rope.width > 0; i++) {
        builder_emit(t->b, (op){OP_ROTATE, qkv[i], t->rope, .rotated_part = part});
    }
}

static void attend(tower *t, size_t index) {
    const size_t width = t->stream.width;
    const operand normed = whole(t, t->normed, width);
    const operand mixed = whole(t, t->mixed, width);
    operand qkv[3];
    for (size_t i = 0; i < 3; i++) {
        qkv[i] = builder_operand(t->b, t->qkv, i * width, width);
    }
    tower_norm(t, tower_name("v.blk.%zu.ln1", index).text, t->norm, t->stream, normed);
    project_heads(t, index, normed, qkv);
    const float scale =
        t->attention_scale != 0 ? t->attention_scale : 1 / sqrtf((float)t->e->head_width);
    builder_emit(t->b, (op){OP_SELF_ATTENTION, mixed, qkv[0],
                            .self_attention = {qkv[1], qkv[2], t->n_heads, scale}});
    add_to_stream(t, tower_name("v.blk.%zu.attn_out", index),
                  tower_name("v.blk.%zu.attn_post_norm", index), mixed);
}

static void feed_forward(tower *t, size_t index) {
    const operand normed = whole(t, t->normed, t->stream.width);
    const operand hidden = whole(t, t->hidden, t->n_hidden);
    const tensor_name gate = tower_name("v.blk.%zu.ffn_gate", index);
    tower_norm(t, tower_name("v.blk.%zu.ln2", index).text, t->norm, t->stream, normed);
    tower_linear(t, tower_name("v.blk.%zu.ffn_up", index).text, normed, hidden, false);
    if (has_weight(t, gate)) {
        const operand gates = builder_operand(t->b, t->hidden, t->n_hidden, t->n_hidden);
        tower_linear(t, gate.text, normed, gates, false);
        builder_emit(t->b, (op){OP_GATE, hidden, gates, .gate = ACTIVATION_GELU});
    } else {
        builder_emit(t->b, (op){OP_ACTIVATE, hidden, hidden, .activate = {ACTIVATION_GELU, false}});
    }
    add_to_stream(t, tower_name("v.blk.%zu.ffn_down", index),
                  tower_name("v.blk.%zu.ffn_post_norm", index), hidden);
}

void tower_block(tower *t, size_t index) {
    attend(t, index);
    feed_forward(t, index);
}

operand tower_join(tower *t, operand src, float factor, const tensor_info *offset) {
    const operand dst =
        whole(t, t->joined, src.width * (factor != 0 ? 1 : t->e->network.join_rows));
    builder_emit(t->b, (op){OP_JOIN_ROWS, dst, src, .join = {factor != 0 ? factor : 1, offset}});
    return dst;
}

operand tower_result(tower *t, size_t index) {
    const size_t n_embd = t->e->facts.n_embd;
    builder_set_logits(t->b, whole(t, t->result, n_embd * (1 + t->e->facts.n_deepstack)));
    return builder_operand(t->b, t->result, index * n_embd, n_embd);
}
