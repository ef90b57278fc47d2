/* decoder.h: the pre-norm transformer that every family is a variant of, and its pieces.
 *
 *   x = embedding
 *   each layer:   x += mixer(norm(x));   x += feed_forward(norm(x))
 *   logits = head(norm(x))
 *
 * The mixer is attention or DeltaNet, and the feed-forward is dense or has experts. Biases, fused
 * matrices and an untied head are used where the file has them. */
#pragma once
#include "model/model.h"
#include "program/builder.h"

typedef struct decoder decoder;

/* Where a piece puts its result. */
typedef struct {
    operand dst;
    bool accumulate;
} destination;

/* The keys that a row attends to. Only drafters have other than the first. */
typedef enum {
    MASK_CAUSAL,
    MASK_BLOCK,                /* the later rows of its block too */
    MASK_BLOCK_WITHOUT_WINDOW, /* the same, but for layers with a window */
    MASK_SOURCE,               /* the target's, and none of its own */
} attention_mask;

typedef struct {
    norm_kind norm;
    double epsilon;         /* without a key; 0 makes that required */
    bool scaled_embedding;  /* by the root of its width */
    bool learned_positions; /* in place of RoPE */
    rope_pairing pairing;
    bool exact_ramp; /* see rope_request */
    /* Without a key, the last of so many layers has no RoPE, or with the flag those that see all
     * keys. */
    size_t rope_gap_period;
    bool only_windows_rotate;

    bool head_norms;   /* each query and key head is normalised before RoPE */
    bool wide_norms;   /* or all of the queries, and all of the keys, at once */
    bool value_norms;  /* each value head too, with no weight; without attn_v, attn_k makes them */
    bool gated_heads;  /* attn_q gives a gate after each head, for the head's result */
    bool gated_output; /* or attn_gate does, for each head or each value */
    activation_kind output_gate;
    bool sinks;
    bool latent;            /* see latent_attention.c, which takes no other field of this group */
    bool indexed;           /* that reads only what an indexer chooses: see latent_indexer.c */
    size_t indexer_period;  /* without a key, so many layers share a choice; 0 for none */
    bool compressed;        /* see compressed_attention.c, which takes none either */
    double attention_scale; /* without a key; 0 for the inverse root of the head's width */
    /* Without a key, the last of so many layers sees all keys and the others have the file's
     * window. With 0, all have it. */
    size_t window_period;
    bool global_first; /* it is the first of them that does */
    bool local_heads;  /* windowed layers have their own RoPE, and may have their own width */
    attention_mask mask;
    bool sees_runs[2]; /* by whether a layer has a window: an image's rows see each other */

    bool recurrent;    /* most layers mix with DeltaNet */
    bool heads_tiled;  /* see the op */
    bool sigmoid_gate; /* of DeltaNet's output, in place of SiLU */

    bool streams;           /* several residuals, which streams.c mixes where others have a norm */
    bool hyper_connections; /* or which hyper_connections.c mixes, before the norm */
    const char *feed_forward_norm; /* NULL for "ffn_norm" */
    activation_kind activation;
    bool gated;
    bool clamped;         /* by each layer's `swiglu_clamp_exp` and `swiglu_clamp_shexp` */
    bool experts;         /* in the layers after `leading_dense_block_count` */
    bool shared_expert;   /* behind a gate; one without a gate is used where the file has it */
    bool sigmoid_routing; /* without a key; otherwise a softmax */
    bool raw_routing;     /* without a key, the experts' weights are not divided by their sum */

    bool overflows_f16;        /* in the sums of what a layer adds to the residual */
    bool experts_overflow_f16; /* in what their last matrix takes */
    bool scaled_logits;        /* by `logit_scale`, before any cap */
    bool deepstack;           /* an image's rows bring more to add after each of the first layers */
    bool has_mtp;             /* the blocks after the last layer are a head that mtp.c runs */
    bool mtp_without_streams; /* that head takes the final norm, and has one residual */

    /* For a family whose layers differ from the outline. Either may be NULL. */
    void (*emit_prelude)(decoder *d);                /* follows the embedding */
    void (*emit_branches)(decoder *d, size_t layer); /* a layer, after its first norm */
    /* With hyper-connections: the layer's attention, or what it has in place of that. */
    void (*emit_mixer)(decoder *d, size_t layer, destination to);
} decoder_style;

/* What the layers with a window have in common, or those without. */
typedef struct {
    size_t head_width;
    size_t rope;
    size_t cache;      /* the latest such layer's */
    size_t n_kv_heads; /* of that cache; 0 before the first */
} attention_kind;

struct decoder {
    builder *b;
    const decoder_style *style;
    const model_facts *facts;
    float epsilon;
    attention_kind kinds[2]; /* indexed by whether the layer is windowed */
    operand residual;
    operand normed;   /* its buffer also takes a mixer's result, once the projections are made */
    operand attended; /* what attention projects; `normed`, but in some drafters */
    operand carried;  /* what the last layer needs beside the residual; the residual if nothing */
    size_t scratch_buffer; /* any piece may overwrite it */
    size_t branch_buffer;  /* for results that are not added to the residual at once */

    /* With streams, the residual only takes each piece's result. Otherwise these have no width. */
    operand streams;
    operand stream_gates; /* what the ops before a piece make for those after it */
    /* For the next attention, if an indexer has come before it. */
    operand chosen;
    size_t block_rows;
};

/* Where the parts of a model's program are. */
struct decoder_outline {
    decoder_style style;
    attention_kind kinds[2];
    operand residual, streams;
    /* The op that each layer begins with. One more item is the final norm, which the head follows.
     */
    const size_t *layer_begins;
    const tensor_info *embedding;
    float embedding_scale; /* 0 for none */
    projection head;
    float logit_scale;
    float cap; /* 0 for none */
};

void decoder_build(builder *b, const decoder_style *style, model_facts *facts);

/* For a drafter, which puts the pieces together in its own way. This makes the buffers. */
decoder decoder_start(builder *b, const decoder_style *style, const model_facts *facts);
void decoder_emit_layer(decoder *d, size_t layer);
void decoder_emit_branches(decoder *d, size_t layer);
/* The file's cap on logits, or 0. */
float decoder_read_cap(builder *b);

static inline destination into(operand dst) {
    return (destination){dst, false};
}

static inline destination added_to(operand dst) {
    return (destination){dst, true};
}

static inline operand decoder_scratch(const decoder *d, size_t offset, size_t width) {
    return builder_operand(d->b, d->scratch_buffer, offset, width);
}

static inline operand decoder_scratch_after(const decoder *d, operand before, size_t width) {
    return decoder_scratch(d, before.offset + before.width, width);
}

/* Branches are as wide as the residual. */
static inline operand decoder_branch(const decoder *d, size_t index) {
    return builder_operand(d->b, d->branch_buffer, index * d->residual.width, d->residual.width);
}

/* Without a name, the norm has no weight. */
op decoder_norm_op(const decoder *d, size_t layer, const char *name, destination to, operand src,
                   size_t group_width);
void decoder_emit_norm(const decoder *d, size_t layer, const char *name, destination to,
                       operand src);
void decoder_emit_matmul(const decoder *d, size_t layer, const char *name, destination to,
                         operand src);
void decoder_emit_add(const decoder *d, operand dst, operand src);
/* Fills `dst` with `n_groups` equal runs: from each such part of `src`, the one at `offset`. */
void decoder_emit_gather(const decoder *d, operand dst, operand src, size_t n_groups,
                         size_t offset);
/* Goes between a layer's halves. In the last layer, it drops the rows that give no logits. */
void decoder_emit_midpoint(const decoder *d, size_t layer);

/* The pieces of a layer read `d->normed`, and the mixers overwrite it. */

void attention_prepare(decoder *d);
void attention_emit(decoder *d, size_t layer, destination to);
/* Only caches the layer's keys and values. */
void attention_emit_caching(decoder *d, size_t layer);

query_temperature attention_read_temperature(const decoder *d);

/* What those three do for a style with `latent`. */
void latent_attention_prepare(decoder *d);
void latent_attention_emit(decoder *d, size_t layer, destination to);
void latent_attention_emit_caching(decoder *d, size_t layer);

/* Likewise with `compressed`. */
void compressed_attention_prepare(decoder *d);
void compressed_attention_emit(decoder *d, size_t layer, destination to);
void compressed_attention_emit_caching(decoder *d, size_t layer);

/* The keys that begin with "ssm.". Messages call the layer by `name`. */
recurrent_shape decoder_read_recurrent_shape(builder *b, const char *name);
void decoder_check_recurrent_shape(builder *b, const char *name, const recurrent_shape *s);
bool delta_net_has_layer(const decoder *d, size_t layer);
void delta_net_emit(const decoder *d, size_t layer, destination to);
void kda_emit(const decoder *d, size_t layer, destination to);
void mamba_emit(const decoder *d, size_t layer, destination to);

void feed_forward_emit_dense(const decoder *d, size_t layer, destination to);
/* Returns the scores, which are in the scratch buffer. The route goes after them and a gate. */
operand feed_forward_emit_router(const decoder *d, size_t layer, operand src);
void feed_forward_emit_experts(const decoder *d, size_t layer, operand scores, destination to);
void feed_forward_emit_shared(const decoder *d, size_t layer, destination to);
/* The kind that the style names. A gated shared expert overwrites branch 0. */
void feed_forward_emit(const decoder *d, size_t layer, destination to);
/* In the first `hash_layer_count` layers, gives the route each token's experts from a table. */
void expert_table_emit(const decoder *d, size_t layer, op *route);

/* Makes the buffers of the streams. */
void streams_prepare(decoder *d);
/* Each stream becomes a copy of the residual. */
void streams_emit_copies(const decoder *d);
/* The RMS norm of each stream, with a weight that spans them all. */
void streams_emit_norm(const decoder *d, size_t layer, const char *name, operand dst, operand src);
/* Mixes the streams into `d->normed`, with the tensors whose names begin with `prefix`. */
void streams_emit_mix(const decoder *d, size_t layer, const char *prefix, bool has_gates);
void streams_emit_layer(decoder *d, size_t layer);
/* Only caches what the layer's attention keeps. */
void streams_emit_caching(decoder *d, size_t layer);

void hyper_connections_prepare(decoder *d);
/* Mixes the streams into `d->residual`, with the tensors whose names begin with `prefix`. The last
 * mix of a pass makes no weights for a piece's result. */
void hyper_connections_emit_mix(const decoder *d, size_t layer, const char *prefix, bool is_last);
/* Makes `d->normed` for the layer's mixer. */
void hyper_connections_emit_input(const decoder *d, size_t layer);
void hyper_connections_emit_layer(decoder *d, size_t layer);
/* What the final norm reads: the file's last mix, or else the mean. */
void hyper_connections_emit_output(const decoder *d);

/* Before an attention layer: chooses the blocks that it reads. */
void indexer_emit(decoder *d, size_t layer, bool only_caches);
void indexer_check_blocks(builder *b, size_t block_rows, size_t n_tokens);
void indexer_check_sharing(builder *b, size_t n_heads);
/* The same inside latent attention, in the scratch that follows `after`. Without a width of the
 * layer's low-rank queries, it only caches. */
void latent_indexer_emit(decoder *d, size_t layer, operand narrow_queries, operand after);
size_t latent_indexer_block_rows(const decoder *d); /* 0 without an indexer */
/* Adds the embeddings of n-grams to the streams, if this is the layer for them. */
void ngrams_emit(const decoder *d, size_t layer);
