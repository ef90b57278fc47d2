/* graph_cache.h: a step as ggml's graphs, built once for each shape and then reused.
 *
 * A step is a run of *segments*, each a graph for one device. What later ops need passes through
 * the device's handoff buffer, and so do the experts that the host runs in between. All graphs
 * share one scratch buffer on each device, which is sized at load for the largest. */
#pragma once
#include "exec/ggml/plugin/handoff.h"

/* Neighbouring rows of a step, which attend over the same cells. */
typedef struct {
    size_t n_rows;
    ledger_range cells[2][POOL_RECURRENT]; /* its own, and its source's */
    /* Where the global cells include others', a padded list picks its own, one for each entry. */
    size_t n_listed[2];
} attention_group;

/* ggml 0.12 lacks it. */
__attribute__((weak, visibility("default"))) tensor *
ggml_flash_attn_ext_rows(ggml_context *ctx, tensor *q, tensor *k, tensor *v, tensor *mask,
                         tensor *kv_rows, float scale, float max_bias, float logit_softcap);

static inline bool attention_group_is_listed(const attention_group *g, bool is_source,
                                             pool_kind kind) {
    return kind == POOL_GLOBAL && g->n_listed[is_source] > 0;
}

/* Of its mask. */
static inline size_t attention_group_columns(const attention_group *g, bool is_source,
                                             pool_kind kind) {
    return attention_group_is_listed(g, is_source, kind)
               ? g->n_listed[is_source]
               : ledger_range_count(g->cells[is_source][kind]);
}

/* All that a step's graphs depend on. Everything else reaches them as an input. */
typedef struct {
    size_t pass;
    size_t n_rows, n_logits;
    attention_group groups[MAX_ATTENTION_GROUPS];
    size_t n_groups;
    size_t pads_groups; /* whether each repeats its last row, up to its `n_rows` */
    size_t n_recurrences;
    size_t holds_logits;
    size_t n_best; /* of each row's logits, which are read in place of all; or 0 */
    uint32_t takes_features, takes_inputs, offloads, is_replay;
    uint32_t adds_images; /* some rows have parts for OP_IMAGE */
    uint32_t has_axes;    /* some positions differ by axis, so each input of them has four rows */
} step_shape;

typedef enum {
    INPUT_EMBEDDING, /* of the op `which` */
    INPUT_NGRAMS,    /* likewise */
    INPUT_IMAGE,     /* part `which` of an image's rows, and zeros for tokens */
    INPUT_GIVEN,     /* an item's own inputs, or zeros */
    INPUT_FEATURE_CELLS,
    INPUT_FEATURE_FLAGS, /* 1 for a row that takes a feature */
    INPUT_HELD_ROWS,
    INPUT_POSITIONS,
    INPUT_TEMPERATURES,    /* of the queries of the attention op `which` */
    INPUT_CELLS,           /* that rows are written to, in the pool `which` */
    INPUT_BLOCK_CELLS,     /* of each row's block, which has `which` rows */
    INPUT_BLOCK_ENDS,      /* the last of those */
    INPUT_BLOCK_POSITIONS, /* of the first */
    INPUT_MASK,            /* `which` is the attention op * MAX_ATTENTION_GROUPS + the group */
    INPUT_CELL_LIST,       /* `which` is the group, plus MAX_ATTENTION_GROUPS for its source */
    INPUT_PADDED_ROWS,     /* for each row of the padded groups, the step's */
    INPUT_UNPADDED_ROWS,   /* and the reverse */
    INPUT_COMPRESSED,      /* see compress_inputs.h */
    INPUT_OUTPUT_ROWS,
} input_kind;

typedef struct {
    input_kind kind;
    size_t which;
    size_t device, offset_bytes;
    tensor *values;
} graph_input;

enum { MAX_GRAPH_INPUTS = (16 + 6 * MAX_ATTENTION_GROUPS) * GPU_MAX_DEVICES };

typedef struct {
    step_shape shape;
    recurrence *recurrences; /* [max_sequences], which are part of the shape */
    ggml_context *ctx;
    segment *segments; /* [n_ops + 1] */
    size_t n_segments;
    graph_input inputs[MAX_GRAPH_INPUTS];
    size_t n_inputs;
    size_t input_bytes[GPU_MAX_DEVICES], max_handoff_bytes;
    tensor *logits, *extra; /* of the last segment; or NULL */
    tensor *best_tokens, *best_values, *sums;
    size_t n_runs;
    uint64_t used_at; /* 0 while its graphs cannot be run again */
} step_graphs;

/* Also sets the sizes of the network's areas, which must then be allocated. */
MUST_USE error_code graph_cache_create(network *net, error_info *err);
MUST_USE error_code graph_cache_reserve(network *net, error_info *err);
/* Raises each device's size to the scratch buffer that graph_cache_reserve would take there. */
void graph_cache_measure(network *net, size_t scratch_bytes[GPU_MAX_DEVICES]);
void graph_cache_destroy(graph_cache *cache);

MUST_USE error_code graph_cache_run(network *net, const batch_item *items, size_t n_items,
                                    batch_result *out, error_info *err);
void graph_cache_fetch(network *net, size_t row);
MUST_USE error_code graph_cache_replay(network *net, recurrence kept, error_info *err);

/* graph.c */
/* The most nodes that ops [begin, end) can take, and the most segments in a step. */
size_t graph_node_bound(const network *net, size_t begin, size_t end, size_t n_recurrences);
/* Builds a step's graphs from its shape. Where the network's areas do not exist yet, it only
 * measures. */
void graph_build(const network *net, step_graphs *p);

/* attention_groups.c. These set the groups of a shape that has all else. */
void attention_groups_find(const network *net, const batch_item *items, size_t n_items,
                           step_shape *shape);
void attention_groups_set_largest(const network *net, bool are_several, step_shape *shape);
/* From a largest step's graphs: learns whether the devices take lists of cells, and adds room for
 * them to its inputs. */
void attention_groups_allow_lists(network *net, step_graphs *p);
ledger_range attention_group_items(const step_shape *shape, size_t group, size_t n_items);

/* inputs.c */
step_shape inputs_shape(const network *net, const batch_item *items, size_t n_items);
/* Each device's inputs go from its base on. */
MUST_USE error_code inputs_fill(const network *net, const step_graphs *p, const batch_item *items,
                                size_t n_items, uint8_t *const bases[GPU_MAX_DEVICES],
                                error_info *err);

/* compress_inputs.c */
void compress_inputs_fill(const network *net, const step_graphs *p, size_t which,
                          const batch_item *items, void *out);
/* What some step's inputs may take beyond those of the largest. */
size_t compress_inputs_spare_bytes(const layout *l);

/* queue.c */
void queue_create(network *net);
void queue_destroy(network *net);
/* Prepares a step's inputs while earlier steps may still run, and sends them after those. */
MUST_USE error_code queue_inputs(network *net, const step_graphs *p, const batch_item *items,
                                 size_t n_items, error_info *err);
/* The step has been launched, and is not waited for. */
void queue_leave_running(network *net, const step_graphs *p);
void queue_wait(backend_set *set);
void queue_drain(backend_set *set); /* waits only if a step was left running */

/* outputs.c */
size_t outputs_bytes(const network *net);
/* How many of a row's best logits its device can pick; or 0. */
size_t outputs_count_best(const network *net);
bool outputs_want_best(const network *net, const batch_item *items, size_t n_items);
void outputs_build_best(step_graphs *p, struct ggml_cgraph *graph);
/* These two wait for the step. */
batch_result outputs_read(network *net, const step_graphs *p);
void outputs_read_row(network *net, const step_graphs *p, size_t row);
