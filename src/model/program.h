/* program.h: a network as data, a short list of coarse ops. Families write programs and executors
 * run them; neither knows the other.
 *
 * An op acts on every row of a step, and only attention looks at other rows. Activations are f32,
 * in numbered buffers of [n_rows][width] that ops reuse. Shapes have been checked against the
 * file, so an executor may trust them. */
#pragma once
#include "format/model_file.h"

/* Columns [offset, offset + width) of a buffer. */
typedef struct {
    size_t buffer;
    size_t offset;
    size_t width;
} operand;

typedef enum {
    OP_EMBED,        /* dst = tokens[id], plus positions[position] */
    OP_NORM,         /* dst = weight * normalise(src) + bias, in groups; may be in place */
    OP_MATMUL,       /* dst = weight . src + bias */
    OP_ROPE,         /* dst, in place: each head turned by the row's position */
    OP_ATTENTION,    /* caches k and v, then dst = causal attention of the queries in src */
    OP_FEED_FORWARD, /* dst = down . (activation(gate . src) * (up . src)) */
    OP_KEEP_OUTPUTS, /* only rows whose logits are wanted go on; dst is the one live buffer */
} op_kind;

typedef enum { NORM_RMS, NORM_LAYER } norm_kind;
typedef enum { ACTIVATION_SILU, ACTIVATION_GELU /* the tanh form */ } activation_kind;
typedef enum {
    ROPE_HALVES /* pairs (i, i + n/2) */,
    ROPE_ADJACENT /* (2i, 2i + 1) */
} rope_pairing;

/* A matrix of dims {n_inputs, n_outputs}, and a bias of {n_outputs} or NULL. */
typedef struct {
    const tensor_info *weight;
    const tensor_info *bias;
} projection;

/* Pair i turns by position * frequencies[i]; cosine and sine are multiplied by `magnitude`. */
typedef struct {
    size_t n_pairs; /* the first 2 * n_pairs values of a head turn */
    const float *frequencies;
    float magnitude;
    rope_pairing pairing;
} rope_table;

typedef struct {
    op_kind kind;
    operand dst, src;
    bool accumulate; /* matmul and feed-forward: add to dst, the residual stream */
    union {
        struct {
            const tensor_info *tokens;
            const tensor_info *positions; /* or NULL */
        } embed;
        struct {
            norm_kind kind;
            size_t group_width; /* the operand's width, or a head's; also the weight's length */
            float epsilon;
            const tensor_info *weight;
            const tensor_info *bias; /* or NULL */
        } norm;
        projection matmul;
        struct {
            size_t table; /* among the program's */
            size_t head_width;
        } rope;
        struct {
            size_t cache; /* among the program's */
            operand k, v;
            size_t n_heads; /* a multiple of the cache's; neighbours share a KV head */
            float scale;
        } attention;
        struct {
            activation_kind activation;
            projection gate; /* without its weight, dst = down . activation(up . src) */
            projection up, down;
        } feed_forward;
    };
} op;

/* The keys and values that one attention layer keeps for each token. */
typedef struct {
    size_t n_heads;
    size_t head_width;
} kv_shape;

typedef struct {
    const model_file *file; /* holds the tensors */
    const op *ops;
    size_t n_ops;
    const size_t *buffer_widths;
    size_t n_buffers;
    const kv_shape *caches;
    size_t n_caches;
    const rope_table *ropes;
    size_t n_ropes;
    operand logits; /* a whole buffer, which only ops after OP_KEEP_OUTPUTS touch */
} program;
