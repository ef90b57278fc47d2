/* compressed_attention.c: attention in which one vector is both key and value for all heads. A row
 * sees a window of such vectors, and in most layers also entries that each pool a block of rows:
 * those that an indexer chooses if blocks are short, and otherwise all. RoPE turns the end of that
 * vector, so each head's result is turned back, before a matrix for each group of heads. */
#include <math.h>

#include "model/layers/decoder.h"
#include "model/layers/rope.h"

enum {
    CHOSEN_RATIO = 4, /* such blocks overlap, too */
    WIDTH_UNIT = 32,
    MAX_WIDTH = 512,
    MAX_CHOSEN = 1 << 18,
};

/* The tables that compressed_attention_prepare adds, in their order. */
enum { PLAIN, PLAIN_BACK, SCALED, SCALED_BACK, INDEX, N_TABLES };

static size_t read_width(builder *b, const char *key) {
    const size_t width = builder_count(b, key, NO_LAYER, 0);
    if (width % WIDTH_UNIT != 0 || width > MAX_WIDTH) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "%s of %zu is not supported: it must be a multiple of %d up to %d", key, width,
                     WIDTH_UNIT, MAX_WIDTH);
        return WIDTH_UNIT;
    }
    return width;
}

void compressed_attention_prepare(decoder *d) {
    builder *b = d->b;
    const size_t width = read_width(b, "attention.key_length");
    for (size_t i = 0; i < N_TABLES; i++) {
        const rope_request r = {
            i == INDEX ? read_width(b, "attention.indexer.key_length") : width,
            d->facts->trained_tokens,
            d->style->pairing,
            .usual_base = i < SCALED ? 10000 : 0,
            .base_key = i < SCALED ? NULL : "attention.compress_rope_freq_base",
            .is_unscaled = i < SCALED,
            .turns_end = true,
            .turns_back = i == PLAIN_BACK || i == SCALED_BACK,
        };
        const size_t table = rope_add_table(b, &r);
        if (i == PLAIN) {
            d->kinds[0] = d->kinds[1] = (attention_kind){.head_width = width, .rope = table};
        }
    }
}

static size_t read_ratio(builder *b, size_t layer) {
    const char *key = "attention.compress_ratios";
    if (builder_key(b, key).kind != VALUE_LIST || layer >= value_count(builder_key(b, key))) {
        builder_fail(b, ERROR_INPUT, "%s has no item for layer %zu", key, layer);
    }
    const size_t ratio = builder_count_or_zero(b, key, layer);
    if (ratio != 0 && ratio != CHOSEN_RATIO && ratio != MAX_COMPRESSION) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "a compression of %zu is not supported, only %d and %d, or 0 for none", ratio,
                     CHOSEN_RATIO, MAX_COMPRESSION);
    }
    return builder_ok(b) ? ratio : 0;
}

static void emit_rope(const decoder *d, operand heads, size_t width, size_t table) {
    builder_emit(d->b, (op){OP_ROPE, heads, heads, .rope = {d->kinds[0].rope + table, width}});
}

/* Returns the attention op that caches the vector, without queries. */
static op finish_key(const decoder *d, size_t layer, operand key, size_t table) {
    builder *b = d->b;
    decoder_emit_norm(d, layer, "attn_kv_a_norm", into(key), key);
    emit_rope(d, key, key.width, table);
    const kv_shape shape = {1, key.width, builder_count(b, "attention.sliding_window", NO_LAYER, 0),
                            .latent_width = key.width};
    const operand none = {d->normed.buffer, 0, 0};
    const size_t n_heads = builder_count(b, "attention.head_count", layer, 0);
    return (op){OP_ATTENTION, none, none,
                .attention = {builder_add_cache(b, shape), key, none, n_heads,
                              .scale = 1 / sqrtf((float)key.width)}};
}

static operand emit_projection(const decoder *d, size_t layer, const char *name, operand after,
                               size_t width, operand src) {
    const operand result = decoder_scratch_after(d, after, width);
    decoder_emit_matmul(d, layer, name, into(result), src);
    return result;
}

static operand emit_raw_key(const decoder *d, size_t layer) {
    return emit_projection(d, layer, "attn_kv", (operand){0}, d->kinds[0].head_width, d->attended);
}

void compressed_attention_emit_caching(decoder *d, size_t layer) {
    if (read_ratio(d->b, layer) != 0) {
        builder_fail(d->b, ERROR_UNSUPPORTED, "a drafter with compression is not supported");
    }
    builder_emit(d->b, finish_key(d, layer, emit_raw_key(d, layer), PLAIN));
}

typedef struct {
    const char *values, *gates, *bias, *norm;
    size_t table;
} compressor_names;

static const compressor_names KEY_NAMES = {"attn_compressor_kv", "attn_compressor_gate",
                                           "attn_compressor_ape", "attn_compressor_norm", SCALED};
static const compressor_names INDEX_NAMES = {"indexer_compressor_kv", "indexer_compressor_gate",
                                             "indexer_compressor_ape", "indexer_compressor_norm",
                                             INDEX};

/* Emits its matrices, and returns the op for the caller to emit. */
static op prepare_compressor(const decoder *d, size_t layer, const compressor_names *names,
                             operand after, kv_shape shape) {
    builder *b = d->b;
    const bool overlaps = shape.ratio == CHOSEN_RATIO;
    const size_t half = (overlaps ? 2 : 1) * shape.head_width;
    const operand values = emit_projection(d, layer, names->values, after, half, d->attended);
    emit_projection(d, layer, names->gates, values, half, d->attended);
    op o = {OP_COMPRESS, .src = decoder_scratch_after(d, after, 2 * half),
            .compress = {builder_add_cache(b, shape), .overlaps = overlaps, .epsilon = d->epsilon}};
    o.compress.state = builder_add_state(b, compress_state_shape(&shape, overlaps));
    o.compress.bias = builder_weight(b, layer, names->bias, half, shape.ratio);
    o.compress.norm = builder_weight(b, layer, names->norm, shape.head_width, 1);
    o.compress.rope = d->kinds[0].rope + names->table;
    return o;
}

/* Returns the chosen entries. Scores are not scaled, which would change no choice. */
static operand emit_indexer(const decoder *d, size_t layer, operand after, operand narrow) {
    builder *b = d->b;
    const size_t n_heads = builder_count(b, "attention.indexer.head_count", NO_LAYER, 0);
    const size_t width = read_width(b, "attention.indexer.key_length");
    const size_t n_chosen = builder_count(b, "attention.indexer.top_k", NO_LAYER, 0);
    if (n_heads > MAX_CHOOSING_HEADS || n_chosen > MAX_CHOSEN) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "an indexer of %zu heads that chooses %zu entries is not supported, only up "
                     "to %d and %d",
                     n_heads, n_chosen, MAX_CHOOSING_HEADS, MAX_CHOSEN);
    }
    const kv_shape index = {1, width, .block_rows = CHOSEN_RATIO, .is_index = true,
                            .ratio = CHOSEN_RATIO};
    const op compress = prepare_compressor(d, layer, &INDEX_NAMES, after, index);
    op o = {OP_CHOOSE, builder_operand(b, d->branch_buffer, 0, n_chosen),
            .choose = {.cache = compress.compress.cache, .pooling = POOLING_DONE}};
    o.choose.weights =
        emit_projection(d, layer, "indexer.proj", compress.src, n_heads, d->attended);
    const operand padded = {0, o.choose.weights.offset, size_round_up(n_heads, WIDTH_UNIT)};
    o.src = emit_projection(d, layer, "indexer.attn_q_b", padded, n_heads * width, narrow);
    emit_rope(d, o.src, width, INDEX);
    builder_emit(b, compress);
    builder_emit(b, o);
    return o.dst;
}

static void emit_output(const decoder *d, size_t layer, operand heads, destination to) {
    builder *b = d->b;
    const size_t n_groups = builder_count(b, "attention.output_group_count", NO_LAYER, 0);
    const size_t rank = builder_count(b, "attention.output_lora_rank", NO_LAYER, 0);
    if (heads.width / d->kinds[0].head_width % n_groups != 0 || rank % STACKED_ROW_UNIT != 0) {
        builder_fail(b, ERROR_UNSUPPORTED,
                     "%zu output groups of rank %zu are not supported: they must divide the heads, "
                     "and the rank be a multiple of %d",
                     n_groups, rank, STACKED_ROW_UNIT);
    }
    const operand narrow = decoder_scratch(d, 0, n_groups * rank);
    const tensor_info *stored = builder_peek(b, layer, "attn_output_a");
    const size_t n_stored = stored != NULL && stored->dims[2] > 1 ? n_groups : 1;
    const projection p = builder_experts(b, layer, "attn_output_a", heads.width / n_groups,
                                         narrow.width / n_stored, n_stored);
    if (p.bias != NULL || p.scale != NULL) {
        builder_fail(b, ERROR_UNSUPPORTED, "tensor %s is not supported",
                     (p.bias != NULL ? p.bias : p.scale)->name);
    }
    builder_emit(b, (op){OP_HEAD_MATMUL, narrow, heads,
                         .head_matmul = {p.weight, .n_stacked = n_stored == 1 ? n_groups : 0}});
    decoder_emit_matmul(d, layer, "attn_output_b", to, narrow);
}

void compressed_attention_emit(decoder *d, size_t layer, destination to) {
    builder *b = d->b;
    const size_t ratio = read_ratio(b, layer);
    const size_t width = d->kinds[0].head_width;
    const size_t table = ratio > 0 ? SCALED : PLAIN;
    const size_t rank = builder_count(b, "attention.q_lora_rank", NO_LAYER, 0);
    const operand key = emit_raw_key(d, layer);
    const operand narrow = emit_projection(d, layer, "attn_q_a", key, rank, d->attended);
    op compress = {.src = narrow};
    if (ratio > 0) {
        const kv_shape shape = {1, width, .latent_width = width, .ratio = ratio};
        compress = prepare_compressor(d, layer, &KEY_NAMES, narrow, shape);
    }
    decoder_emit_norm(d, layer, "attn_q_a_norm", into(narrow), narrow);
    const operand chosen =
        ratio == CHOSEN_RATIO ? emit_indexer(d, layer, compress.src, narrow) : (operand){0};
    const size_t n_heads = builder_count(b, "attention.head_count", layer, 0);
    const operand queries =
        emit_projection(d, layer, "attn_q_b", compress.src, n_heads * width, narrow);
    builder_emit(b, decoder_norm_op(d, layer, NULL, into(queries), queries, width));
    emit_rope(d, queries, width, table);
    op o = finish_key(d, layer, key, table);
    if (ratio > 0) {
        builder_emit(b, o);
        builder_emit(b, compress);
        o.attention.k.width = 0;
        o.attention.has_compressed = true;
        o.attention.compressed = compress.compress.cache;
        o.attention.chosen = chosen;
    }
    o.src = queries;
    o.dst = builder_operand(b, d->normed.buffer, 0, queries.width);
    o.attention.sinks = builder_weight(b, layer, "attn_sinks", n_heads, 1);
    builder_emit(b, o);
    emit_rope(d, o.dst, width, table + 1);
    emit_output(d, layer, o.dst, to);
}
