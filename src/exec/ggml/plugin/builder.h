/* builder.h: turns ops into ggml's nodes.
 *
 * A program overwrites columns of its buffers, and a graph never overwrites anything. So the
 * builder tracks which node holds each run of columns, a *piece*. */
#pragma once
#include "exec/ggml/plugin/graph_cache.h"

enum { MAX_PIECES = 512 };

/* Where in the handoff buffer a whole piece lies. */
typedef enum { HOME_NONE, HOME_FIRST_HALF, HOME_SECOND_HALF, HOME_LASTING } piece_home;

typedef struct {
    operand place;
    tensor *values;      /* [width, rows], or [group_width, groups, rows] */
    size_t width;        /* of `values`, which may be more than the place's */
    size_t first_column; /* of the place, in `values` */
    piece_home home;
} piece;

typedef struct {
    const network *net;
    step_graphs *p;
    ggml_context *ctx;
    segment *current;
    size_t index; /* of the op */
    int64_t n_rows;
    piece pieces[MAX_PIECES];
    size_t n_pieces;
    size_t half_bytes, lasting_bytes; /* of the handoff buffer, so far */
} builder;

static inline const op *builder_op(const builder *b) {
    return &b->net->l->prog->ops[b->index];
}

/* Puts a node, and all that it needs, next in the segment. */
static inline tensor *builder_add(const builder *b, tensor *node) {
    ggml_build_forward_expand(b->current->graph, node);
    return node;
}

static inline tensor *builder_dense(const builder *b, tensor *x) {
    return ggml_is_contiguous(x) ? x : ggml_cont(b->ctx, x);
}

static inline tensor *as_type(const builder *b, tensor *x, enum ggml_type type) {
    return x->type == type ? x : ggml_cast(b->ctx, x, type);
}

/* graph.c. An input is made once for each device. */
tensor *builder_input(builder *b, input_kind kind, size_t which, enum ggml_type type, int64_t width,
                      int64_t n_rows);
tensor *builder_weight(const builder *b, const tensor_info *source); /* of the op; NULL for NULL */
tensor *area_place(const area *a, size_t offset_bytes, tensor *t);
/* Where the ops from `begin` on leave the device, or reach the host's experts. */
size_t graph_segment_end(const builder *b, size_t begin, size_t device);
void graph_open_segment(builder *b, size_t begin, size_t end, size_t device);
void graph_build_on_device(builder *b, const op *o);

/* handoff_nodes.c */
/* Ends the segment before the current op, unless it is on that device. */
void handoff_move_to(builder *b, size_t device);
/* If the host's experts can start now, builds all ops that run beside them, and stops on the last.
 */
bool handoff_build_experts(builder *b);
/* A matrix of the current op's experts. If they are sent, a segment has only one. */
tensor *handoff_matrix(builder *b, const tensor_info *source);
/* Comes between two such matrices, and returns the values for use with the second. */
tensor *handoff_carry(builder *b, tensor *values);

static inline bool operands_overlap(operand a, operand b) {
    return a.buffer == b.buffer &&
           size_max(a.offset, b.offset) < size_min(a.offset + a.width, b.offset + b.width);
}

/* pieces.c. Reading gives [width, rows] or [group_width, groups, rows], whose rows may lie apart.
 */
tensor *pieces_read(builder *b, operand o);
tensor *pieces_read_groups(builder *b, operand o, size_t group_width);
void pieces_write(builder *b, operand o, tensor *values);
/* Writes the op's result, or adds it if the op accumulates. */
void pieces_store(builder *b, tensor *values);
/* Drops what ops from `begin` on do not read, and makes each piece a whole [width, rows]. */
void pieces_keep_live(builder *b, size_t begin);

/* row_nodes.c and matrix_nodes.c: each returns the result of the current op. */
tensor *build_embed(builder *b, const op *o);
void build_image(builder *b, const op *o);
tensor *build_ngrams(builder *b, const op *o);
tensor *build_norm(builder *b, const op *o);
tensor *build_rope(builder *b, const op *o);
tensor *build_scale(builder *b, const op *o);
tensor *build_gate(builder *b, const op *o);
tensor *build_softcap(builder *b, const op *o);
tensor *build_copy(builder *b, const op *o);
tensor *build_input(builder *b, const op *o);
tensor *build_matmul(builder *b, const op *o);
tensor *build_feed_forward(builder *b, const op *o);
tensor *build_experts(builder *b, const op *o);

typedef struct {
    tensor *slots, *ids; /* I32 [n_used, rows]: where in the matrices, and which of the op's */
    tensor *shares;      /* [1, n_used, rows] */
    tensor *hits;        /* likewise, 0 where a slot stands in for a miss and else 1; or NULL */
} chosen_experts;

tensor *build_chosen_experts(builder *b, const op *o, const chosen_experts *c);

/* block_nodes.c */
tensor *build_block_convolve(builder *b, const op *o);

/* head_nodes.c */
tensor *build_head_matmul(builder *b, const op *o);
tensor *build_head_gate(builder *b, const op *o); /* OP_GATE, with a value for each head */

/* route_nodes.c. A route is two pieces, of which the first may be I32. */
void build_route(builder *b, const op *o);
tensor *route_read_experts(builder *b, operand route); /* I32 [n_used, rows] */
tensor *route_read_weights(builder *b, operand route); /* [1, n_used, rows] */

/* stream_nodes.c */
tensor *build_merge(builder *b, const op *o);
void build_spread(builder *b, const op *o);
tensor *build_match(builder *b, const op *o);
tensor *build_group_sum(const builder *b, tensor *x); /* [width, groups, rows] to [width, rows] */
bool streams_may_fuse(const builder *b);
bool builder_runs_here(const builder *b, const tensor *node);

/* hyper_nodes.c */
void build_balance(builder *b, const op *o);
tensor *build_blend(builder *b, const op *o);
size_t hyper_nodes_bound(const op *o); /* 0 for other ops */

/* choose_nodes.c. The chosen blocks are one piece, which may be I32. */
void build_choose(builder *b, const op *o);
/* F32 [keys, rows], of keys [width, keys] and queries [width, heads, rows]. `weights` is NULL or
 * has a value for each query, and `mask` has a half for each score. Masked keys score below all
 * others. */
tensor *choose_scores(const builder *b, tensor *keys, tensor *queries, tensor *weights,
                      tensor *mask);
/* These two are for any attention op. */
tensor *choose_narrow_mask(builder *b, size_t group, tensor *mask);
void choose_bound_cells(const builder *b, tensor *attention);

/* ggml 0.12 lacks it. */
__attribute__((weak, visibility("default"))) void
ggml_flash_attn_ext_set_n_kv_max(tensor *a, int32_t n_kv_max);

/* compress_nodes.c */
void build_compress(builder *b, const op *o);
void build_compress_replay(builder *b);
void build_compressed_choice(builder *b, const op *o);
void build_compressed_attention(builder *b, const op *o);

/* state_nodes.c: the node of this segment that last wrote the plane, or else the plane. */
tensor *builder_latest(const builder *b, tensor *whole);

/* state_nodes.c: a step's attention groups. `heads` are [width, heads, rows]. */
tensor *groups_pad(builder *b, tensor *heads);
tensor *groups_unpad(builder *b, tensor *heads);
tensor *groups_rows(const builder *b, tensor *padded_heads, size_t group);
tensor *groups_mask(builder *b, const op *attention, size_t group);

/* state_nodes.c: each builds the current op, and stores any result. */
void build_attention(builder *b);
void build_feature(builder *b);
void build_deltanet(builder *b);
void build_convolve(builder *b);
void build_scan(builder *b);
void build_replay(builder *b);

tensor *build_scaled(const builder *b, tensor *x, float factor);
/* By the program's table `rope`, whose frequencies are the op's constant. */
tensor *build_rotation(builder *b, size_t rope, tensor *heads, input_kind kind, size_t which);
tensor *build_rotation_at(const builder *b, size_t rope, tensor *heads, tensor *positions);

/* activation(gate) * up, or without `up` the activation alone. */
tensor *build_activation(const builder *b, activation_kind kind, tensor *gate, tensor *up);
