/* attention.c: the ops of an attention layer, with its window, gates and shared cache. */
#include <math.h>

#include "model/layers/decoder.h"
#include "model/layers/rope.h"

enum { HEAD_WIDTH_UNIT = 8, MAX_HEAD_WIDTH = 512 };

typedef struct {
    size_t layer;
    const attention_kind *kind;
    size_t n_heads;
    bool rotates;
    bool only_caches;
    operand q, gates;
    operand k, v; /* of width 0 in a layer that reads an earlier one's cache */
} heads;

static size_t read_head_width(builder *b, const char *key, const char *value_key, size_t usual) {
    const size_t width = builder_count(b, key, NO_LAYER, usual);
    const size_t value_width = builder_count(b, value_key, NO_LAYER, width);
    if (width % HEAD_WIDTH_UNIT != 0 || width > MAX_HEAD_WIDTH || value_width != width) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "heads with keys of %zu values and values of %zu are not supported: both "
                     "must be the same multiple of %d, up to %d",
                     width, value_width, HEAD_WIDTH_UNIT, MAX_HEAD_WIDTH);
    }
    return width;
}

void attention_prepare(decoder *d) {
    builder *b = d->b;
    const decoder_style *style = d->style;
    if (style->latent) {
        latent_attention_prepare(d);
        return;
    }
    if (style->compressed) {
        compressed_attention_prepare(d);
        return;
    }
    const size_t n_heads = size_max(builder_count_or_zero(b, "attention.head_count", 0), 1);
    rope_request r = {
        .head_width = read_head_width(b, "attention.key_length", "attention.value_length",
                                      d->facts->n_embd / n_heads),
        .trained_tokens = d->facts->trained_tokens,
        .pairing = style->pairing,
        .usual_base = style->local_heads ? 0 : 10000,
        .exact_ramp = style->exact_ramp,
    };
    d->kinds[0].head_width = r.head_width;
    const bool never_rotates = style->learned_positions || style->rope_gap_period == 1;
    d->kinds[0].rope = never_rotates ? 0 : rope_add_table(b, &r);
    d->kinds[1] = d->kinds[0];
    if (style->local_heads) {
        r.head_width = read_head_width(b, "attention.key_length_swa", "attention.value_length_swa",
                                       r.head_width);
        r.usual_base = 10000;
        r.is_local = true;
        d->kinds[1] = (attention_kind){.head_width = r.head_width, .rope = rope_add_table(b, &r)};
    }
}

/* 0 for a layer that sees all keys. */
static size_t read_window(const decoder *d, size_t layer) {
    const char *key = "attention.sliding_window_pattern";
    const value pattern = builder_key(d->b, key);
    const size_t window = builder_count_or_zero(d->b, "attention.sliding_window", NO_LAYER);
    if (pattern.kind == VALUE_LIST) {
        return builder_layer_flag(d->b, key, layer) ? window : 0;
    }
    const size_t period = value_is_set(pattern) ? builder_count_or_zero(d->b, key, NO_LAYER)
                                                : d->style->window_period;
    return period == 0 || (layer + !d->style->global_first) % period != 0 ? window : 0;
}

static bool layer_rotates(const decoder *d, size_t layer, size_t window) {
    const char *key = "attention.rope_pattern";
    const size_t period = d->style->rope_gap_period;
    if (d->style->learned_positions || period == 1) {
        return false;
    }
    if (value_is_set(builder_key(d->b, key))) {
        return builder_layer_flag(d->b, key, layer);
    }
    return d->style->only_windows_rotate ? window > 0 : period == 0 || (layer + 1) % period != 0;
}

query_temperature attention_read_temperature(const decoder *d) {
    const double strength = builder_real_or_zero(d->b, "attention.temperature_scale");
    if (strength == 0) {
        return (query_temperature){0};
    }
    const size_t period = builder_count(d->b, "rope.scaling.original_context_length", NO_LAYER,
                                        d->facts->trained_tokens);
    return (query_temperature){
        (float)strength, builder_count(d->b, "attention.temperature_length", NO_LAYER, period)};
}

static void emit_output_gates(const decoder *d, heads *h) {
    const tensor_info *weight = builder_peek(d->b, h->layer, "attn_gate");
    const bool is_by_head = weight != NULL && weight->dims[1] == h->n_heads;
    h->gates = decoder_scratch_after(d, h->v, is_by_head ? h->n_heads : h->q.width);
    decoder_emit_matmul(d, h->layer, "attn_gate", into(h->gates), d->attended);
}

static void emit_projections(const decoder *d, heads *h, size_t kv_width) {
    const size_t q_width = h->n_heads * h->kind->head_width;
    const operand first = decoder_scratch(d, 0, (d->style->gated_heads ? 2 : 1) * q_width);
    h->q = first;
    h->k = decoder_scratch_after(d, first, kv_width);
    h->v = decoder_scratch_after(d, h->k, kv_width);
    if (builder_peek(d->b, h->layer, "attn_qkv") != NULL) {
        const operand all = decoder_scratch(d, 0, first.width + 2 * kv_width);
        decoder_emit_matmul(d, h->layer, "attn_qkv", into(all), d->attended);
    } else if (kv_width == 0) {
        decoder_emit_matmul(d, h->layer, "attn_q", into(first), d->attended);
    } else {
        if (!h->only_caches) {
            decoder_emit_matmul(d, h->layer, "attn_q", into(first), d->attended);
        }
        decoder_emit_matmul(d, h->layer, "attn_k", into(h->k), d->attended);
        if (d->style->value_norms && builder_peek(d->b, h->layer, "attn_v") == NULL) {
            decoder_emit_gather(d, h->v, h->k, 1, 0);
        } else {
            decoder_emit_matmul(d, h->layer, "attn_v", into(h->v), d->attended);
        }
    }
    if (d->style->gated_output && !h->only_caches) {
        emit_output_gates(d, h);
    }
    if (d->style->gated_heads && !h->only_caches) {
        h->q = decoder_scratch_after(d, h->v, q_width);
        h->gates = decoder_scratch_after(d, h->q, q_width);
        decoder_emit_gather(d, h->q, first, h->n_heads, 0);
        decoder_emit_gather(d, h->gates, first, h->n_heads, h->kind->head_width);
    }
}

static void emit_norm_and_rope(const decoder *d, const heads *h, const char *norm, operand x) {
    const size_t width = h->kind->head_width;
    if (d->style->head_norms) {
        builder_emit(d->b, decoder_norm_op(d, h->layer, norm, into(x), x, width));
    } else if (d->style->wide_norms) {
        decoder_emit_norm(d, h->layer, norm, into(x), x);
    }
    if (h->rotates) {
        builder_emit(d->b, (op){OP_ROPE, x, x, .rope = {h->kind->rope, width}});
    }
}

static void emit_own_keys(const decoder *d, heads *h, attention_kind *kind, size_t window) {
    const size_t width = kind->head_width;
    /* A window as long as the trained context never moves, and needs no checkpoints. */
    const kv_shape shape = {builder_count(d->b, "attention.head_count_kv", h->layer, h->n_heads),
                            width, .window = window < d->facts->trained_tokens ? window : 0,
                            .block_rows = d->block_rows};
    kind->n_kv_heads = shape.n_heads;
    kind->cache = builder_add_cache(d->b, shape);
    if (h->n_heads % shape.n_heads == 0) {
        emit_projections(d, h, shape.n_heads * width);
        emit_norm_and_rope(d, h, "attn_k_norm", h->k);
    }
    if (d->style->value_norms) {
        builder_emit(d->b, decoder_norm_op(d, h->layer, NULL, into(h->v), h->v, width));
    }
}

static void emit_shared_keys(const decoder *d, heads *h) {
    static const char *const unused[] = {"attn_k", "attn_v", "attn_k_norm"};
    if (h->kind->n_kv_heads == 0) {
        builder_fail(d->b, ERROR_INPUT,
                     "layer %zu shares its keys and values, but no layer of its kind has any",
                     h->layer);
    }
    for (size_t i = 0; i < COUNT_OF(unused); i++) {
        builder_skip_weight(d->b, h->layer, unused[i]);
    }
    emit_projections(d, h, 0);
}

void attention_emit_caching(decoder *d, size_t layer) {
    if (d->style->latent) {
        latent_attention_emit_caching(d, layer);
        return;
    }
    const size_t window = read_window(d, layer);
    attention_kind *kind = &d->kinds[window > 0];
    heads h = {layer, kind, builder_count(d->b, "attention.head_count", layer, 0),
               layer_rotates(d, layer, window), .only_caches = true};
    emit_own_keys(d, &h, kind, window);
    const operand none = {d->normed.buffer, 0, 0};
    builder_emit(d->b, (op){OP_ATTENTION, none, none,
                            .attention = {kind->cache, h.k, h.v, h.n_heads, .scale = 1}});
}

void attention_emit(decoder *d, size_t layer, destination to) {
    builder *b = d->b;
    if (d->style->latent) {
        latent_attention_emit(d, layer, to);
        return;
    }
    const size_t window = read_window(d, layer);
    attention_kind *kind = &d->kinds[window > 0];
    heads h = {layer, kind, builder_count(b, "attention.head_count", layer, 0),
               .rotates = layer_rotates(d, layer, window)};
    const size_t n_sharing = builder_count_or_zero(b, "attention.shared_kv_layers", NO_LAYER);
    const attention_mask mask = d->style->mask;
    if (mask != MASK_SOURCE && layer + n_sharing < d->facts->n_layers) {
        emit_own_keys(d, &h, kind, window);
    } else {
        emit_shared_keys(d, &h);
    }
    if (kind->n_kv_heads > 0 && h.n_heads % kind->n_kv_heads != 0) {
        builder_fail(b, ERROR_INPUT, "%zu query heads cannot share %zu key heads evenly", h.n_heads,
                     kind->n_kv_heads);
    }
    emit_norm_and_rope(d, &h, "attn_q_norm", h.q);

    const double usual_scale = d->style->attention_scale > 0 ? d->style->attention_scale
                                                             : 1 / sqrt((double)kind->head_width);
    const float scale = (float)builder_real(b, "attention.scale", usual_scale);
    const tensor_info *sinks =
        d->style->sinks ? builder_weight(b, layer, "attn_sinks", h.n_heads, 1) : NULL;
    const operand mixed = builder_operand(b, d->normed.buffer, 0, h.q.width);
    const bool sees_ahead =
        mask == MASK_BLOCK || (mask == MASK_BLOCK_WITHOUT_WINDOW && window == 0);
    builder_emit(b, (op){OP_ATTENTION, mixed, h.q,
                         .attention = {kind->cache, h.k, h.v, h.n_heads, scale, sinks,
                                       attention_read_temperature(d), sees_ahead,
                                       .reads_source = mask == MASK_SOURCE, .chosen = d->chosen,
                                       .sees_run = d->style->sees_runs[window > 0]}});
    if (h.gates.width > 0) {
        const activation_kind gate =
            d->style->gated_output ? d->style->output_gate : ACTIVATION_SIGMOID;
        builder_emit(b, (op){OP_GATE, mixed, h.gates, .gate = gate});
    }
    decoder_emit_matmul(d, layer, "attn_output", to, mixed);
}
