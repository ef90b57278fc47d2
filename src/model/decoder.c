/* decoder.c: the ops of a dense transformer. */
#include "model/decoder.h"

#include <math.h>

#include "model/rope.h"

enum { HEAD_WIDTH_UNIT = 8, MAX_HEAD_WIDTH = 512 };

typedef struct {
    builder *b;
    const decoder_style *style;
    float epsilon;
    size_t head_width;
    size_t rope;
    operand residual;
    operand normed; /* its buffer also takes attention's output, once q, k and v are made */
    size_t qkv_buffer;
} decoder;

typedef struct {
    operand q, k, v;
} heads;

static void emit_norm(const decoder *d, size_t layer, const char *name, operand dst, operand src,
                      size_t group_width) {
    op o = {OP_NORM, dst, src, .norm = {d->style->norm, group_width, d->epsilon, NULL, NULL}};
    o.norm.weight = builder_weight(d->b, layer, name, group_width, 1);
    o.norm.bias = builder_bias(d->b, layer, name, group_width);
    builder_emit(d->b, o);
}

static void emit_stream_norm(const decoder *d, size_t layer, const char *name) {
    emit_norm(d, layer, name, d->normed, d->residual, d->residual.width);
}

static void emit_matmul(const decoder *d, size_t layer, const char *name, operand dst, operand src,
                        bool accumulate) {
    const projection p = builder_projection(d->b, layer, name, src.width, dst.width);
    builder_emit(d->b, (op){OP_MATMUL, dst, src, accumulate, .matmul = p});
}

static heads emit_heads(const decoder *d, size_t layer, size_t q_width, size_t kv_width) {
    const heads h = {
        builder_operand(d->b, d->qkv_buffer, 0, q_width),
        builder_operand(d->b, d->qkv_buffer, q_width, kv_width),
        builder_operand(d->b, d->qkv_buffer, q_width + kv_width, kv_width),
    };
    if (builder_peek(d->b, layer, "attn_qkv") != NULL) {
        const operand all = builder_operand(d->b, d->qkv_buffer, 0, q_width + 2 * kv_width);
        emit_matmul(d, layer, "attn_qkv", all, d->normed, false);
    } else {
        emit_matmul(d, layer, "attn_q", h.q, d->normed, false);
        emit_matmul(d, layer, "attn_k", h.k, d->normed, false);
        emit_matmul(d, layer, "attn_v", h.v, d->normed, false);
    }
    if (d->style->head_norms) {
        emit_norm(d, layer, "attn_q_norm", h.q, h.q, d->head_width);
        emit_norm(d, layer, "attn_k_norm", h.k, h.k, d->head_width);
    }
    if (!d->style->learned_positions) {
        builder_emit(d->b, (op){OP_ROPE, h.q, h.q, .rope = {d->rope, d->head_width}});
        builder_emit(d->b, (op){OP_ROPE, h.k, h.k, .rope = {d->rope, d->head_width}});
    }
    return h;
}

static void emit_attention(const decoder *d, size_t layer) {
    builder *b = d->b;
    const size_t n_heads = builder_count(b, "attention.head_count", layer, 0);
    const size_t n_kv_heads = builder_count(b, "attention.head_count_kv", layer, n_heads);
    if (n_heads % n_kv_heads != 0) {
        builder_fail(b, ERROR_INPUT, "%zu query heads cannot share %zu key heads evenly", n_heads,
                     n_kv_heads);
    }
    emit_stream_norm(d, layer, "attn_norm");
    const heads h = emit_heads(d, layer, n_heads * d->head_width, n_kv_heads * d->head_width);
    const size_t cache = builder_add_cache(b, (kv_shape){n_kv_heads, d->head_width, 0});
    const float scale = (float)builder_real(b, "attention.scale", 1 / sqrt((double)d->head_width));
    const operand mixed = builder_operand(b, d->normed.buffer, 0, h.q.width);
    builder_emit(b, (op){OP_ATTENTION, mixed, h.q, .attention = {cache, h.k, h.v, n_heads, scale}});
    emit_matmul(d, layer, "attn_output", d->residual, mixed, true);
}

static void emit_feed_forward(const decoder *d, size_t layer) {
    builder *b = d->b;
    const size_t n_embd = d->residual.width;
    const size_t n_hidden = builder_count(b, "feed_forward_length", layer, 0);
    emit_stream_norm(d, layer, "ffn_norm");
    op o = {OP_FEED_FORWARD, d->residual, d->normed, true,
            .feed_forward = {.activation = d->style->activation}};
    if (d->style->gated) {
        o.feed_forward.gate = builder_projection(b, layer, "ffn_gate", n_embd, n_hidden);
    }
    o.feed_forward.up = builder_projection(b, layer, "ffn_up", n_embd, n_hidden);
    o.feed_forward.down = builder_projection(b, layer, "ffn_down", n_hidden, n_embd);
    builder_emit(b, o);
}

/* Writes the facts that the embeddings decide. */
static void emit_embedding(const decoder *d, model_facts *facts) {
    const tensor_info *tokens = builder_peek(d->b, NO_LAYER, "token_embd");
    facts->n_vocab = tokens != NULL ? tokens->dims[1] : 1;
    op o = {OP_EMBED, d->residual, d->residual, .embed = {NULL, NULL}};
    o.embed.tokens = builder_weight(d->b, NO_LAYER, "token_embd", facts->n_embd, facts->n_vocab);
    if (d->style->learned_positions) {
        facts->max_tokens = size_min(facts->max_tokens, facts->trained_tokens);
        o.embed.positions =
            builder_weight(d->b, NO_LAYER, "position_embd", facts->n_embd, facts->trained_tokens);
    }
    builder_emit(d->b, o);
}

static void emit_head(const decoder *d, size_t n_vocab) {
    const bool is_tied = builder_peek(d->b, NO_LAYER, "output") == NULL;
    const operand logits = builder_operand(d->b, builder_add_buffer(d->b), 0, n_vocab);
    emit_stream_norm(d, NO_LAYER, "output_norm");
    emit_matmul(d, NO_LAYER, is_tied ? "token_embd" : "output", logits, d->normed, false);
    builder_set_logits(d->b, logits);
}

static size_t read_head_width(builder *b, size_t n_embd) {
    const size_t n_heads = builder_count(b, "attention.head_count", 0, 0);
    const size_t width = builder_count(b, "attention.key_length", NO_LAYER, n_embd / n_heads);
    const size_t value_width = builder_count(b, "attention.value_length", NO_LAYER, width);
    if (width % HEAD_WIDTH_UNIT != 0 || width > MAX_HEAD_WIDTH || value_width != width) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "heads with keys of %zu values and values of %zu are not supported: both "
                     "must be the same multiple of %d, up to %d",
                     width, value_width, HEAD_WIDTH_UNIT, MAX_HEAD_WIDTH);
    }
    return width;
}

static bool is_positive(value v) {
    return v.kind == VALUE_INT && v.integer > 0;
}

static void refuse_other_variants(builder *b) {
    const value causal = builder_key(b, "attention.causal");
    if (causal.kind == VALUE_BOOL && !causal.boolean) {
        builder_fail(b, ERROR_UNSUPPORTED, "attention that is not causal is not supported");
    }
    if (is_positive(builder_key(b, "expert_count"))) {
        builder_fail(b, ERROR_UNSUPPORTED, "a mixture of %zu experts is not supported",
                     builder_count(b, "expert_count", NO_LAYER, 0));
    }
}

static void read_facts(builder *b, model_facts *facts) {
    facts->n_embd = builder_count(b, "embedding_length", NO_LAYER, 0);
    facts->n_layers = builder_count(b, "block_count", NO_LAYER, 0);
    facts->trained_tokens = builder_count(b, "context_length", NO_LAYER, 0);
    facts->max_tokens = SIZE_MAX;
    /* Until a sequence outgrows a sliding window, full attention gives the same result. */
    if (is_positive(builder_key(b, "attention.sliding_window"))) {
        const size_t window = builder_count(b, "attention.sliding_window", NO_LAYER, 0);
        facts->max_tokens = window < facts->trained_tokens ? window : SIZE_MAX;
    }
}

void decoder_build(builder *b, const decoder_style *style, model_facts *facts) {
    refuse_other_variants(b);
    read_facts(b, facts);
    const char *epsilon_key = style->norm == NORM_RMS ? "attention.layer_norm_rms_epsilon"
                                                      : "attention.layer_norm_epsilon";
    decoder d = {.b = b, .style = style};
    d.epsilon = (float)builder_real(b, epsilon_key, 0);
    d.head_width = read_head_width(b, facts->n_embd);
    d.residual = builder_operand(b, builder_add_buffer(b), 0, facts->n_embd);
    d.normed = builder_operand(b, builder_add_buffer(b), 0, facts->n_embd);
    d.qkv_buffer = builder_add_buffer(b);
    if (!style->learned_positions) {
        d.rope = rope_add_table(b, d.head_width, facts->trained_tokens, style->pairing);
    }

    emit_embedding(&d, facts);
    for (size_t layer = 0; layer < facts->n_layers && builder_ok(b); layer++) {
        emit_attention(&d, layer);
        if (layer + 1 == facts->n_layers) {
            builder_emit(b, (op){.kind = OP_KEEP_OUTPUTS, .dst = d.residual, .src = d.residual});
        }
        emit_feed_forward(&d, layer);
    }
    emit_head(&d, facts->n_vocab);
}
