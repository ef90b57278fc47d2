/* latent_attention.c: attention whose cache holds one vector for each token, a latent and then a
 * few values that RoPE has turned. A head's keys and values are linear in the latent, so they are
 * never made: attn_k_b takes the head's query into the latent, and attn_v_b takes its result back.
 */
#include <math.h>

#include "model/layers/decoder.h"
#include "model/layers/rope.h"

enum { LATENT_UNIT = 32, MAX_LATENT_WIDTH = 512, TURNED_UNIT = 8 };

typedef struct {
    size_t latent, turned;
    size_t query, value; /* of a head; a query ends with its turned part */
} head_widths;

static head_widths read_widths(const decoder *d) {
    builder *b = d->b;
    const bool never_rotates = d->style->rope_gap_period == 1;
    const head_widths w = {
        builder_count(b, "attention.kv_lora_rank", NO_LAYER, 0),
        never_rotates ? builder_count_or_zero(b, "rope.dimension_count", NO_LAYER)
                      : builder_count(b, "rope.dimension_count", NO_LAYER, 0),
        builder_count(b, "attention.key_length_mla", NO_LAYER, 0),
        builder_count(b, "attention.value_length_mla", NO_LAYER, 0),
    };
    if (w.latent % LATENT_UNIT != 0 || w.latent > MAX_LATENT_WIDTH || w.turned % TURNED_UNIT != 0 ||
        w.turned > MAX_LATENT_TAIL) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "a latent of %zu values with %zu for RoPE is not supported: they must be "
                     "multiples of %d and %d, up to %d and %d",
                     w.latent, w.turned, LATENT_UNIT, TURNED_UNIT, MAX_LATENT_WIDTH,
                     MAX_LATENT_TAIL);
    }
    if (w.turned >= w.query || (never_rotates && w.turned > 0)) {
        builder_fail(b, ERROR_INPUT, "RoPE cannot turn %zu values of a latent head of %zu",
                     w.turned, w.query);
    }
    return w;
}

void latent_attention_prepare(decoder *d) {
    const rope_request r = {read_widths(d).turned, d->facts->trained_tokens, d->style->pairing,
                            .usual_base = 10000, .is_latent = true};
    d->kinds[0] = (attention_kind){.head_width = r.head_width,
                                   .rope = r.head_width > 0 ? rope_add_table(d->b, &r) : 0};
    d->kinds[1] = d->kinds[0];
}

static void emit_rope(const decoder *d, operand turned) {
    builder_emit(d->b,
                 (op){OP_ROPE, turned, turned, .rope = {d->kinds[0].rope, d->kinds[0].head_width}});
}

static operand emit_raw_key(const decoder *d, size_t layer, head_widths w) {
    const operand key = decoder_scratch(d, 0, w.latent + w.turned);
    decoder_emit_matmul(d, layer, "attn_kv_a_mqa", into(key), d->attended);
    return key;
}

/* Returns the attention op that caches the key, without queries. */
static op finish_key(const decoder *d, size_t layer, head_widths w, operand key) {
    const operand latent = decoder_scratch(d, 0, w.latent);
    decoder_emit_norm(d, layer, "attn_kv_a_norm", into(latent), latent);
    if (w.turned > 0) {
        emit_rope(d, decoder_scratch_after(d, latent, w.turned));
    }
    /* Files may hold scales for an 8-bit cache under these names. */
    builder_skip_weight(d->b, layer, "attn_k");
    builder_skip_weight(d->b, layer, "attn_v");
    const operand none = {d->normed.buffer, 0, 0};
    const size_t cache =
        builder_add_cache(d->b, (kv_shape){1, key.width, .latent_width = w.latent,
                                           .block_rows = latent_indexer_block_rows(d)});
    const size_t n_heads = builder_count(d->b, "attention.head_count", layer, 0);
    return (op){OP_ATTENTION, none, none, .attention = {cache, key, none, n_heads, .scale = 1}};
}

void latent_attention_emit_caching(decoder *d, size_t layer) {
    const head_widths w = read_widths(d);
    const op caching = finish_key(d, layer, w, emit_raw_key(d, layer, w));
    if (d->style->indexed) {
        latent_indexer_emit(d, layer, (operand){0}, caching.attention.k);
    }
    builder_emit(d->b, caching);
}

/* Any low-rank queries that they come from stay between `after` and them. */
static operand emit_queries(const decoder *d, size_t layer, operand after, size_t width) {
    if (!d->style->indexed && builder_peek(d->b, layer, "attn_q") != NULL) {
        const operand queries = decoder_scratch_after(d, after, width);
        decoder_emit_matmul(d, layer, "attn_q", into(queries), d->attended);
        return queries;
    }
    const operand narrow =
        decoder_scratch_after(d, after, builder_count(d->b, "attention.q_lora_rank", NO_LAYER, 0));
    const operand queries = decoder_scratch_after(d, narrow, width);
    decoder_emit_matmul(d, layer, "attn_q_a", into(narrow), d->attended);
    decoder_emit_norm(d, layer, "attn_q_a_norm", into(narrow), narrow);
    decoder_emit_matmul(d, layer, "attn_q_b", into(queries), narrow);
    return queries;
}

static const tensor_info *read_head_matrices(builder *b, size_t layer, const char *name,
                                             size_t n_inputs, size_t n_outputs, size_t n_heads) {
    const projection p = builder_experts(b, layer, name, n_inputs, n_outputs, n_heads);
    const tensor_info *extra = p.bias != NULL ? p.bias : p.scale;
    if (extra != NULL) {
        builder_fail(b, ERROR_UNSUPPORTED, "tensor %s is not supported", extra->name);
    }
    return p.weight;
}

void latent_attention_emit(decoder *d, size_t layer, destination to) {
    builder *b = d->b;
    const head_widths w = read_widths(d);
    const size_t n_heads = builder_count(b, "attention.head_count", layer, 0);
    const size_t n_plain = w.query - size_min(w.turned, w.query);
    const operand key = emit_raw_key(d, layer, w);
    const operand queries = emit_queries(d, layer, key, n_heads * w.query);
    const operand turned = decoder_scratch_after(d, queries, n_heads * w.turned);
    op attention = finish_key(d, layer, w, key);
    if (w.turned > 0) {
        decoder_emit_gather(d, turned, queries, n_heads, n_plain);
        emit_rope(d, turned);
    }
    if (d->style->indexed) {
        const operand narrow = decoder_scratch_after(d, key, queries.offset - key.width);
        latent_indexer_emit(d, layer, narrow, turned);
        attention.attention.chosen = d->chosen;
    }

    attention.src = decoder_scratch_after(d, turned, n_heads * key.width);
    attention.dst = builder_operand(b, d->normed.buffer, 0, n_heads * w.latent);
    const double magnitude = rope_latent_magnitude(b);
    attention.attention.scale = (float)(magnitude * magnitude / sqrt((double)w.query));
    attention.attention.temperature = attention_read_temperature(d);
    const operand values = decoder_scratch(d, 0, n_heads * w.value);
    const tensor_info *inward =
        read_head_matrices(b, layer, "attn_k_b", n_plain, w.latent, n_heads);
    const tensor_info *back = read_head_matrices(b, layer, "attn_v_b", w.latent, w.value, n_heads);
    builder_emit(b, (op){OP_HEAD_MATMUL, attention.src, queries, .head_matmul = {inward, turned}});
    builder_emit(b, attention);
    builder_emit(b, (op){OP_HEAD_MATMUL, values, attention.dst, .head_matmul = {.weight = back}});
    decoder_emit_matmul(d, layer, "attn_output", to, values);
}
