/* program.h: a model as data, a short list of coarse ops. Families write programs and executors
 * run them; neither knows the other.
 *
 * An op acts on every row of a step, and only those with state look at other rows.
 * Activations are f32, in numbered buffers of [n_rows][width] that ops reuse. Shapes have been
 * checked against the file, so an executor may trust them. */
#pragma once
#include "base/fp.h"
#include "format/model_file.h"
#include "program/kinds.h"

/* Columns [offset, offset + width) of a buffer. */
typedef struct {
    size_t buffer;
    size_t offset;
    size_t width;
} operand;

/* Each has a row in op_table.c. */
typedef enum {
    /* Within one row. But for OP_COPY and OP_ROUTE, dst may be src. */
    OP_EMBED, /* dst = scale * tokens[id], plus positions[position] */
    OP_IMAGE, /* dst += a later part of an image's row, if it has that part; nothing for a token */
    OP_NORM,  /* dst = scale * weight * normalise(src) + bias, in groups */
    OP_ROPE,  /* dst, in place: each head rotated by the row's position */
    OP_SCALE, /* dst = factor * weight * src; with `accumulate`, the way to add */
    OP_GATE,  /* dst *= activation(src), where src has a value for each equal part of dst */
    OP_SOFTCAP, /* dst = cap * tanh(src / cap) */
    OP_COPY,    /* dst = groups of values that lie apart in src, side by side */
    OP_INPUT,   /* dst = the row's input: what its item gives, or a feature of the item's source */
    OP_FEATURE, /* keeps src, rounded to bf16, as the entry's feature */
    OP_NGRAMS,  /* dst = lines of a table on disk, picked by hashes of the latest tokens */
    /* Likewise, on *streams*, which lie side by side. dst overlaps no other operand. */
    OP_MERGE,   /* dst = the mean of src's streams, each times sigmoid(its stream of `other`) */
    OP_SPREAD,  /* each stream of dst = factor * sigmoid(its value of `other`) * src */
    OP_MATCH,   /* with g = (src . other) / sqrt(width) of each stream, dst = sign(g) * sqrt(|g|) */
    OP_BALANCE, /* dst = the weights of hyper-connections, from their scores in src */
    OP_BLEND,   /* each stream of dst = a weighted sum of src's, which it may overwrite */
    OP_ROUTE,   /* dst = the experts that the scores in src choose, then their weights */
    /* With matrices or state. dst overlaps no other operand. */
    OP_MATMUL,       /* dst = weight . src + bias */
    OP_HEAD_MATMUL,  /* each head of dst = [its own matrix . its head of src | its tail] */
    OP_FEED_FORWARD, /* dst = down . (activation(gate . src) * (up . src)) */
    OP_EXPERTS,      /* dst = the weighted sum of some feed-forwards of src */
    OP_ATTENTION,    /* caches k and v, then dst = attention of the queries in src, if it has any */
    OP_DELTANET,     /* dst = Gated DeltaNet over src, which is [q | k | v] before convolution */
    OP_CONVOLVE,     /* dst = silu(each column's convolution over the last rows of src + bias) */
    OP_SCAN,         /* dst = Mamba-2 over src, which is [x | B | C] after convolution */
    OP_COMPRESS,     /* pools blocks of rows of src into the entries of a compressed cache */
    OP_CHOOSE,       /* caches an index key, then dst = the blocks that src's queries like best */
    /* dst = each column's convolution over the rows of src in the same item. It has no state. */
    OP_BLOCK_CONVOLVE,
    /* Only in an encoder's program: see encoder_program.h. The first three are row ops. */
    OP_ACTIVATE,       /* dst, in place, through an activation */
    OP_CLAMP,          /* dst = src, kept between two bounds */
    OP_ROTATE,         /* dst, in place: each head rotated by the cosines, then sines, in src */
    OP_JOIN_ROWS,      /* a row of dst = a run of src's rows, side by side or summed */
    OP_SELF_ATTENTION, /* dst = attention of the queries in src over all rows; nothing is cached */
    /* Only rows whose logits are wanted go on, and only the buffers of dst and src stay live.
     * No op follows that has state, or needs a row's token, position or input. */
    OP_KEEP_OUTPUTS,
} op_kind;

/* How the scores of all experts become their affinities. */
typedef enum {
    ROUTE_SOFTMAX,
    ROUTE_SIGMOID,
    ROUTE_SQRT_SOFTPLUS,
    ROUTE_SOFTMAX_OF_CHOSEN, /* it has no bias and no groups, and its weights always sum to 1 */
} route_function;

/* How the keys of a block's rows become the block's. */
typedef enum {
    POOLING_MEAN,    /* then an RMS norm, and a rotation by the position of its first row */
    POOLING_SOFTMAX, /* a row has [key | gates]; each column is weighted by softmax(gates + bias) */
    POOLING_LAST,    /* it is that of its last row */
    POOLING_DONE,    /* the index is compressed, and rows have no key; heads have weights */
} block_pooling;

/* A matrix of dims {n_inputs, n_outputs}, and a bias of {n_outputs} or NULL. For experts, both
 * have one more dimension, the expert. */
typedef struct {
    const tensor_info *weight;
    const tensor_info *bias;
    const tensor_info *scale; /* or NULL; each matrix's product is times this, before the bias */
} projection;

/* Pair i rotates by position * frequencies[i]; cosine and sine are multiplied by `magnitude`. */
typedef struct {
    size_t n_pairs; /* the first 2 * n_pairs values of a head rotate */
    const float *frequencies;
    float magnitude;
    rope_pairing pairing;
    /* M-RoPE: so many of the pairs 1, 4, 7, ... take a row's position in height, and of 2, 5, 8,
     * ... that in width. All others take its time. */
    size_t n_height_pairs, n_width_pairs;
} rope_table;

/* The OP_IMAGE that a program may have. */
enum { MAX_IMAGE_PARTS = 3 };

/* Queries grow with their position, so that attention stays sharp in a long context. */
typedef struct {
    float strength; /* 0 for none */
    size_t period;
} query_temperature;

static inline float query_temperature_at(query_temperature t, size_t position) {
    const size_t n_periods = t.strength != 0 ? position / t.period : 0;
    return n_periods > 0 ? (float)(1 + t.strength * fp_log((double)n_periods + 1)) : 1.0f;
}

enum { MAX_BALANCED_STREAMS = 8 };
enum { MAX_NGRAM_TOKENS = 4, MAX_NGRAM_HEADS = 64 };

/* With t[0] a row's token and t[i] the one i rows before it, the hash of n tokens is the XOR of
 * t[i] * multipliers[i] over i < n. From a `boundary` backwards, and before the sequence, all
 * earlier tokens count as `boundary`. Each head takes line offset + hash % size of the table; an
 * equal share of them has each n from 2 to `n_tokens`. */
typedef struct {
    size_t n_tokens, n_heads;
    uint32_t boundary;
    uint64_t multipliers[MAX_NGRAM_TOKENS];
    uint64_t offsets[MAX_NGRAM_HEADS], sizes[MAX_NGRAM_HEADS];
} ngram_hash;

typedef struct {
    op_kind kind;
    operand dst, src;
    bool accumulate;    /* norm, scale, spread, matmul, feed-forward and experts: add to dst */
    bool overflows_f16; /* matmul, feed-forward and experts: values may be too large for f16 */
    union {
        struct {
            const tensor_info *tokens;
            const tensor_info *positions; /* or NULL */
            float scale;                  /* 0 for none */
            /* An image's row takes its own first part, unscaled. Otherwise it takes token 0. */
            bool takes_images;
        } embed;
        size_t image_part; /* from 1; each is as wide as dst */
        struct {
            norm_kind kind;
            size_t group_width; /* the operand's width, a head's or a stream's */
            float epsilon;
            /* Or NULL. As wide as the operand, or as a group, perhaps with a row for each. */
            const tensor_info *weight;
            const tensor_info *bias; /* or NULL */
            float scale;             /* 0 for none */
        } norm;
        struct {
            float factor;
            const tensor_info *weight; /* as wide as dst, or one value, or NULL */
        } scale;
        activation_kind gate;
        float cap;
        struct {
            activation_kind kind;
            bool is_exact; /* GELU through erf */
        } activate;
        struct {
            float lowest, highest;
        } clamp;
        /* A head is cut into parts, each paired in halves. src is twice as wide as a head, and the
         * sines of a part's first half are negated. */
        size_t rotated_part;
        /* Where dst is as wide as src, it is factor * the sum - offset. */
        struct {
            float factor;
            const tensor_info *offset; /* or NULL */
        } join;
        struct {
            operand k, v; /* as wide as src */
            size_t n_heads;
            float scale;
        } self_attention;
        struct {
            size_t group_width; /* group g is src[g * stride, g * stride + group_width) */
            size_t stride;
        } copy;
        projection matmul;
        struct {
            /* {n_inputs, n_outputs, n_heads}. A head of src may be wider: its first values count.
             */
            const tensor_info *weight;
            operand tails; /* an equal part for each head; may have no width */
            /* Or 0. The weight has two dimensions, and the rows of so many heads follow each other.
             * Each has a multiple of STACKED_ROW_UNIT. */
            size_t n_stacked;
        } head_matmul;
        struct {
            const tensor_info *table; /* never loaded: see model_file_look_up */
            const ngram_hash *hash;
        } ngrams;
        struct {
            operand other; /* where it has no width, the sigmoid is left out */
            float factor;
        } streams;
        /* src is [a | b | c], of n, n and n * n values, or a alone. With each part times its scale,
         * plus the bias:  dst = [sigmoid(a) + epsilon | 2 * sigmoid(b) | M].
         * M starts as the softmax of each row of c, plus epsilon. Each round divides its rows (but
         * for the first round) and then its columns by their sums plus epsilon. */
        struct {
            size_t n_streams, n_rounds;
            float epsilon;
            const tensor_info *scales, *bias;
        } balance;
        /* Stream j of dst = gains[j] * added + the sum over i of shares[i][j] * stream i of src */
        struct {
            size_t n_streams; /* of src */
            operand shares;
            operand added, gains; /* both may have no width */
        } blend;
        struct {
            size_t state;               /* among the program's */
            const tensor_info *weights; /* {taps, channels}, the oldest tap first */
            size_t dilation;            /* rows from one tap to the next */
            const tensor_info *bias;    /* or NULL */
        } convolve;
        /* The weight of the row t before is the kernel's row t, plus the row's own term t for the
         * column's group. Rows before the item count as 0. It may `accumulate`. */
        struct {
            const tensor_info *kernels; /* {width, taps, any number} */
            size_t kernel;              /* among those */
            operand terms;              /* [taps][groups] */
            size_t block_rows;          /* of every item */
        } block_convolve;
        /* A complete block's score is the sum over the heads of weight * relu(query . its key).
         * dst begins with the numbers of the best blocks, or of all if there are no more than it
         * holds. Ties go to the lower number. Without queries, dst has no width either. */
        struct {
            size_t cache; /* an index */
            operand key;
            operand weights; /* one for each head; without a width, all are 1 */
            block_pooling pooling;
            const tensor_info *gate_bias; /* for a softmax: {the key's width, block_rows} */
            const tensor_info *norm;      /* this and the next two are for a mean */
            float epsilon;
            size_t rope;
        } choose;
        /* src is [values | gates]. Each column of an entry is the mean of its block's values, by
         * the softmax of their gates + bias. The entry gets an RMS norm, and is rotated by the
         * position of the block's first row. There is no dst: the ops that read the cache come
         * before the next OP_COMPRESS, with no experts in between. */
        struct {
            size_t cache, state;
            /* Values and gates are twice as wide as an entry. It pools the second halves of its own
             * block together with the first halves of the block before. */
            bool overlaps;
            const tensor_info *bias; /* a row for each place in a block */
            const tensor_info *norm;
            float epsilon;
            size_t rope;
        } compress;
        struct {
            size_t table; /* among the program's */
            size_t head_width;
        } rope;
        struct {
            size_t cache;   /* among the program's */
            operand k, v;   /* of width 0 to read what an earlier op of this pass has cached */
            size_t n_heads; /* a multiple of the cache's; neighbours share a KV head */
            float scale;
            const tensor_info *sinks;      /* or NULL; for each head, a score that has no value */
            query_temperature temperature; /* the same in all that have one mask */
            /* A row also sees the later rows of its item. A window still limits the earlier. */
            bool sees_ahead;
            /* `cache` is among the target's, and a row sees only what the item's source has
             * committed. k and v have no width. */
            bool reads_source;
            /* In a cache with blocks, what OP_CHOOSE gave. A row sees those, and the rows of its
             * own block if that is not complete. */
            operand chosen;
            bool sees_run; /* an image's row also sees the later rows of its run */
            /* Beside a latent window that an earlier op has cached, a row sees the complete entries
             * of this compressed cache: those in `chosen`, or all if that has no width. */
            bool has_compressed;
            size_t compressed;
        } attention;
        struct {
            activation_kind activation;
            projection gate; /* without its weight, dst = down . activation(up . src) */
            projection up, down;
            float limit; /* or 0; a gate is cut to at most this, and up to at most this size */
        } feed_forward;
        /* The experts with the highest affinity + bias are chosen, best first, ties going to the
         * lower index. Each is weighted by its affinity alone. */
        struct {
            route_function function;
            const tensor_info *bias; /* or NULL */
            /* Or both 0. A group is a run of experts, which ranks by the sum of its best two, and
             * experts are chosen only from the `n_groups_used` best groups. */
            size_t n_groups, n_groups_used;
            bool normalised;           /* the weights are divided by their sum */
            float scale;               /* and then multiplied by this */
            const tensor_info *scales; /* or NULL; and by a factor for each expert */
            bool is_given;   /* src ends with the experts to use, and there are no groups */
            bool may_repeat; /* some row is given an expert twice */
        } route;
        struct {
            activation_kind activation;
            /* As in a feed-forward. If gate is up, each expert's gate rows come first. */
            projection gate, up, down;
            operand route; /* the dst of an OP_ROUTE, which nothing else reads */
            size_t n_used; /* half its width */
            float limit;
        } experts;
        /*   [q, k, v] = silu(conv over the last rows of src), q and k of unit length in each head
         *   decay = exp(decay_rate * softplus(a + a_bias)), or with a lowest logarithm L,
         *           exp(L * sigmoid(-decay_rate * (a + a_bias)))
         *   S = decay * S;  S += sigmoid(b) * k (v - S'k)';  dst = S'q / sqrt(key_width) */
        struct {
            size_t state; /* among the program's */
            operand a, b; /* one value for each value head; but see `decays_by_channel` */
            const tensor_info *conv; /* {conv_taps, channels}, the oldest tap first */
            /* Or both NULL. Otherwise each of the three is {conv_taps, 1, a third of the channels}.
             */
            const tensor_info *key_conv, *value_conv;
            float lowest_log_decay; /* or 0; only with `decays_by_channel` */
            const tensor_info *decay_rate;
            const tensor_info *a_bias;
            /* Value head j reads key head j % n_key_heads; otherwise neighbours share one. */
            bool heads_tiled;
        } deltanet;
        /* x has a value head for each step, and B and C have the key heads, which neighbours share.
         *   t = softplus(step + step_bias)
         *   S = exp(decay_rate * t) * S + t * B x';  dst = S'C + skip * x */
        struct {
            size_t state; /* among the program's; it has one tap, and so keeps no rows */
            operand steps;
            const tensor_info *step_bias;
            const tensor_info *decay_rate, *skip; /* {1, heads} */
        } scan;
    };
} op;

/* Of a block's key, and so of each query. */
static inline size_t op_index_width(const op *choose) {
    if (choose->choose.pooling == POOLING_DONE) {
        return choose->src.width / choose->choose.weights.width;
    }
    return choose->choose.key.width / (choose->choose.pooling == POOLING_SOFTMAX ? 2 : 1);
}

/* The halves of a route: the experts' indices, as floats, and their weights. */
static inline operand route_experts(operand route) {
    return (operand){route.buffer, route.offset, route.width / 2};
}

static inline operand route_weights(operand route) {
    return (operand){route.buffer, route.offset + route.width / 2, route.width / 2};
}

static inline operand route_scores(const op *route) {
    const size_t n_given = route->route.is_given ? route->dst.width / 2 : 0;
    return (operand){route->src.buffer, route->src.offset, route->src.width - n_given};
}

/* A sum of weights counts as at least this. */
#define ROUTE_LEAST_SUM 1e-20f

enum { STACKED_ROW_UNIT = 32 };

static inline size_t op_head_count(const op *head_matmul) {
    const size_t n_stacked = head_matmul->head_matmul.n_stacked;
    return n_stacked > 0 ? n_stacked : head_matmul->head_matmul.weight->dims[2];
}

static inline size_t op_expert_count(const op *experts) {
    return experts->experts.down.weight->dims[2];
}

/* The second bounds the queries of a row that share a head of a cache with blocks. */
enum { MAX_BLOCK_KEYS = 16, MAX_CHOOSING_HEADS = 64 };

/* The keys and values that one attention layer keeps for each token. */
typedef struct {
    size_t n_heads;
    size_t head_width; /* a multiple of 8, up to 512 */
    size_t window;     /* a query sees this many keys, its own included; 0 for all */
    /* Or 0. Otherwise there is one head, which keeps no value: the first so many values of its key,
     * a multiple of 32 up to 512, serve as that. Up to MAX_LATENT_TAIL more make the key. */
    size_t latent_width;
    /* Where rows choose what they see, the rows of a block: a power of two, up to MAX_BLOCK_KEYS.
     * Heads are then a multiple of 16 wide, and there is no window. Otherwise 0. */
    size_t block_rows;
    /* For OP_CHOOSE: one head of keys in f16, and no values. A block's last row has the block's
     * key in place of its own, so the cache can be cut anywhere. */
    bool is_index;
    /* Or 0. In a *compressed* cache, a latent one without a tail or an index, so many rows make one
     * entry: a power of two from 2 to MAX_COMPRESSION. Each row keeps a *slice* of the entry of the
     * block before its own. So it too can be cut anywhere, and the state of OP_COMPRESS has the
     * rest. */
    size_t ratio;
} kv_shape;

/* The fixed state of a recurrent op: a matrix for each value head, and the last rows of its input.
 * OP_DELTANET has both, OP_SCAN only the first, and OP_CONVOLVE only the second. */
typedef struct {
    size_t n_key_heads;
    size_t n_value_heads; /* a multiple of n_key_heads */
    size_t key_width;
    size_t value_width;      /* a multiple of 16 */
    size_t conv_taps;        /* the rows from the first tap to the last */
    size_t n_plain_channels; /* that belong to no head */
    bool decays_by_channel;  /* in OP_DELTANET, `a` and its bias have a value for each row of each S
                              */
    size_t n_sums;           /* or 0; an executor may keep so many values in place of the rows */
} recurrent_shape;

enum { MAX_COMPRESSION = 128, COMPRESS_SUMS = 5 /* for each column of an entry */ };

/* The rows reach back to the first that the entry before a row's block pools. */
static inline recurrent_shape compress_state_shape(const kv_shape *cache, bool overlaps) {
    const size_t n_blocks = overlaps ? 2 : 1;
    return (recurrent_shape){.conv_taps = (n_blocks + 1) * cache->ratio,
                             .n_plain_channels = 2 * n_blocks * cache->head_width,
                             .n_sums = COMPRESS_SUMS * cache->head_width};
}

static inline bool recurrent_is_deltanet(const recurrent_shape *shape) {
    return shape->n_value_heads > 0 && shape->conv_taps > 1;
}

static inline size_t recurrent_channels(const recurrent_shape *shape) {
    return 2 * shape->n_key_heads * shape->key_width + shape->n_value_heads * shape->value_width +
           shape->n_plain_channels;
}

/* A step runs one pass. Only a drafter's program has more than the first. */
typedef enum {
    PASS_FULL,
    PASS_CONTEXT, /* only caches its rows, and gives no logits */
    PASS_STATELESS,
    PASS_COUNT,
} pass_kind;

typedef struct {
    size_t op_begin, op_end; /* equal in a pass that the program lacks */
    /* Read beside each row of logits; of width 0 for nothing. It is written after
     * OP_KEEP_OUTPUTS, or is in a buffer that stays live there. */
    operand extra;
} pass;

typedef struct program program;

struct program {
    /* For a drafter: the program whose features it takes and whose caches it reads. A tensor that
     * both use is the same tensor_info in both, and is loaded once. Otherwise NULL. */
    const program *target;
    const op *ops;
    size_t n_ops;
    const size_t *buffer_widths;
    size_t n_buffers;
    const kv_shape *caches;
    size_t n_caches;
    const recurrent_shape *states;
    size_t n_states;
    const rope_table *ropes;
    size_t n_ropes;
    pass passes[PASS_COUNT];
    operand logits;       /* a whole buffer, which only ops after OP_KEEP_OUTPUTS touch */
    size_t feature_width; /* of OP_FEATURE, which a program has once or not at all */
};

static inline bool program_has_grid_positions(const program *prog) {
    return prog->n_ropes > 0 && prog->ropes->n_height_pairs + prog->ropes->n_width_pairs > 0;
}

static inline const kv_shape *program_cache_of(const program *prog, const op *attention) {
    const program *owner = attention->attention.reads_source ? prog->target : prog;
    return &owner->caches[attention->attention.cache];
}
